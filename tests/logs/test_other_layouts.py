"""A reader that is given another tool's layout keeps its text and calls, or refuses it."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import replay
from replay.errors import InputError

from harness import refusal
from made_up_logs import calls_of, saved

TEXTS = [
    lambda text: {"type": "text", "text": text},
    lambda text: {"text": text},
    lambda text: {"type": "output_text", "text": text},
    lambda text: {"type": "text", "content": text},
    lambda text: {"kind": "markdown", "value": text},
]
CALLS = [
    lambda id_, args: {"type": "tool_use", "id": id_, "name": "read", "input": args},
    lambda id_, args: {"type": "tool_use", "id": id_, "name": "read", "arguments": args},
    lambda id_, args: {"type": "toolCall", "id": id_, "name": "read", "arguments": args},
    lambda id_, args: {"type": "tool-call", "toolCallId": id_, "toolName": "read", "input": args},
    lambda id_, args: {"type": "tool", "callID": id_, "tool": "read", "state": {"input": args}},
    lambda id_, args: {"toolUse": {"toolUseId": id_, "name": "read", "input": args}},
    lambda id_, args: {"functionCall": {"name": "read", "args": args}},
    lambda id_, args: {"id": id_, "type": "function", "function": {"name": "read", "arguments": json.dumps(args)}},
    lambda id_, args: {"id": id_, "function": {"name": "read", "params": args}},
    lambda id_, args: {"id": id_, "name": "read", "args": args},
]
RESULTS = [
    lambda id_, text: ("user", [{"type": "tool_result", "tool_use_id": id_, "content": text}]),
    lambda id_, text: ("user", [{"type": "text", "text": text}]),
    lambda id_, text: ("user", [{"toolResult": {"toolUseId": id_, "content": [{"text": text}]}}]),
    lambda id_, text: ("user", [{"functionResponse": {"name": "read", "response": {"output": text}}}]),
    lambda id_, text: ("tool", [{"type": "tool-result", "toolCallId": id_, "output": text}]),
]
ENVELOPES = [
    lambda role, body: {"role": role, **body},
    lambda role, body: {"type": role, **body},
    lambda role, body: {"info": {"role": role}, **body},
    lambda role, body: {"role": role, "message": body},
    lambda role, body: {"type": role, "message": {"role": role, **body}},
    lambda role, body: {"type": "message", "message": {"role": role, **body}},
    lambda role, body: {"type": role, "payload": body},
]
NATIVE = {
    "envelope": ENVELOPES[0],
    "text": TEXTS[0],
    "call": CALLS[0],
    "result": RESULTS[0],
    "model": "assistant",
    "body": "content",
    "beside": None,
    "holder": "list",
}
CHOICES = {
    "envelope": ENVELOPES,
    "text": TEXTS,
    "call": CALLS,
    "result": RESULTS,
    "model": ["assistant", "model", "gemini"],
    "body": ["content", "parts", "blocks", "segments"],
    "beside": [None, "tool_calls", "toolCalls", "actions"],
    "holder": ["list", "lines", "messages"],
}


def saved_in(layout):
    def message(role, parts, **more):
        return layout["envelope"](role, {layout["body"]: parts, **more})

    messages = [message("user", [layout["text"]("Go.")])]
    for n in range(3):
        text, call = layout["text"](f"said {n}"), layout["call"](f"c{n}", {"path": n})
        parts, more = ([text], {layout["beside"]: [call]}) if layout["beside"] else ([text, call], {})
        messages += [message(layout["model"], parts, **more), message(*layout["result"](f"c{n}", f"got {n}"))]
    document = {"messages": messages} if layout["holder"] == "messages" else messages
    return saved(document, "log.jsonl" if layout["holder"] == "lines" else "log.json")


def assert_whole(run):
    assert [turn.text for turn in run.turns] == [f"said {n}" for n in range(3)]
    assert [(call.name, call.args, call.result) for call in run.calls] == [
        ("read", {"path": n}, f"got {n}") for n in range(3)
    ]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.fixed_dictionaries({}, optional={name: st.sampled_from(each) for name, each in CHOICES.items()}))
@example({"envelope": ENVELOPES[4], "holder": "lines", "result": RESULTS[1]})
def test_any_layout_is_read_whole_or_refused(changes):
    try:
        run = replay.load(saved_in(NATIVE | changes))
    except InputError:
        return
    assert_whole(run)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"envelope": ENVELOPES[4], "holder": "lines"},
        {"model": "model", "body": "parts", "text": TEXTS[1], "call": CALLS[6], "result": RESULTS[3]},
    ],
    ids=["Anthropic", "Claude Code", "Gemini"],
)
def test_a_known_layout_is_read_whole(changes):
    assert_whole(replay.load(saved_in(NATIVE | changes)))


def test_a_call_that_the_user_broke_off_and_notes_beside_a_message_are_no_cause_to_refuse():
    reply = [{"type": "redacted_thinking", "data": "x"}, CALLS[0]("a", {})]
    messages = [
        {"role": "user", "content": "Go.", "sent": "Monday"},
        {"role": "assistant", "content": reply, "stop_reason": "tool_use", "meta": {"note": "slow"}},
        {"role": "user", "content": "Stop."},
        {"role": "assistant", "content": "", "sent": "Monday"},
    ]
    assert calls_of(replay.load(saved(messages))) == [[("read", None)], []]


def test_a_reply_beside_the_messages_is_not_dropped():
    document = {"messages": [{"role": "user", "content": "Go."}], "response": "Done."}
    assert "cannot read the reply in 'response'" in refusal(["show", saved(document)])
