"""One conversation, in the spelling of each instrumenter, is read back as the same messages."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.importers.traces.messages import Message, messages_in, tools_in
from replay.values import SHAPE_ERRORS

WORDS = st.text(min_size=1, max_size=8)
STEPS = st.lists(st.tuples(WORDS, WORDS, st.dictionaries(WORDS, st.integers() | WORDS, max_size=2), WORDS), max_size=3)
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def chat(text, id_, name, args, result):
    call = {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
    yield {"role": "assistant", "content": text, "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": id_, "content": result}


def responses(text, id_, name, args, result):
    yield {"type": "reasoning", "summary": []}
    yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    yield {"type": "function_call", "id": "fc", "call_id": id_, "name": name, "arguments": json.dumps(args)}
    yield {"type": "function_call_output", "call_id": id_, "output": result}


def anthropic(text, id_, name, args, result):
    call = {"type": "tool_use", "id": id_, "name": name, "input": args}
    yield {"role": "assistant", "content": [{"type": "text", "text": text}, call]}
    content = [{"type": "text", "text": result}]
    yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id_, "content": content}]}


def gemini(text, id_, name, args, result):
    yield {"role": "model", "parts": [{"text": text}, {"functionCall": {"id": id_, "name": name, "args": args}}]}
    yield {"role": "user", "parts": [{"function_response": {"id": id_, "name": name, "response": result}}]}


def bedrock(text, id_, name, args, result):
    yield {
        "role": "assistant",
        "content": [{"text": text}, {"toolUse": {"toolUseId": id_, "name": name, "input": args}}],
    }
    yield {"role": "user", "content": [{"toolResult": {"toolUseId": id_, "content": [{"text": result}]}}]}


def langchain(text, id_, name, args, result):
    fields = {"content": text, "tool_calls": [{"id": id_, "name": name, "args": args}]}
    yield {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", "AIMessageChunk"], "kwargs": fields}
    yield {"type": "tool", "data": {"id": "own", "content": result, "tool_call_id": id_}}


def otel(text, id_, name, args, result, role="tool", key="response"):
    call = {"type": "tool_call", "id": id_, "name": name, "arguments": args}
    yield {"role": "assistant", "parts": [{"type": "text", "content": text}, call]}
    yield {"role": role, "parts": [{"type": "tool_call_response", "id": id_, key: result}]}


def pydantic_ai(*step):
    return otel(*step, role="user", key="result")


def vercel(text, id_, name, args, result):
    names = {"toolCallId": id_, "toolName": name}
    yield {
        "role": "assistant",
        "content": [{"type": "text", "text": text}, {"type": "tool-call", "input": args} | names],
    }
    yield {"role": "tool", "content": [{"type": "tool-result", "output": {"type": "text", "value": result}} | names]}


def meaning(message):
    return message.role, message.text, message.call_id, message.calls


@pytest.mark.parametrize("spell", [chat, responses, anthropic, gemini, bedrock, langchain, otel, pydantic_ai, vercel])
@settings(max_examples=20)
@given(
    prompt=WORDS, steps=STEPS, holder=st.sampled_from([None, "messages", "input", "contents"]), layers=st.integers(0, 2)
)
def test_every_spelling_means_the_same(spell, prompt, steps, holder, layers):
    def conversation(spell):
        said = (spell(text, f"id{at}", *rest) for at, (text, *rest) in enumerate(steps))
        return [{"role": "user", "content": prompt}, *(message for step in said for message in step)]

    payload = {holder: conversation(spell), "model": "m"} if holder else conversation(spell)
    for _ in range(layers):
        payload = json.dumps(payload)
    expected = [("user", prompt, "", [])]
    for at, (text, name, args, result) in enumerate(steps):
        expected += [("assistant", text, "", [(f"id{at}", name, args)]), ("tool", result, f"id{at}", [])]
    assert list(map(meaning, messages_in(payload))) == expected


KEYS = st.sampled_from(["role", "content", "parts", "type", "messages", "tool_calls", "function", "choices", "name"])
LEAVES = st.none() | st.integers() | st.sampled_from(["tool", "ai", "assistant", "text", "tool_call", "[1]", "{"])
ANYTHING = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=10)


@given(ANYTHING)
def test_any_payload_gives_plain_messages_or_a_shape_error(payload):
    try:
        messages = messages_in(payload)
    except SHAPE_ERRORS:
        return
    assert all(each.role in ("system", "user", "assistant", "tool") for each in messages)
    assert all(isinstance(each.text, str) for each in messages)


@pytest.mark.parametrize(
    "response",
    [
        "Done.",
        {"choices": [{"message": {"role": "assistant", "content": "Done."}}, {"message": {"content": "Other."}}]},
        {"object": "response", "instructions": "Be brief.", "output": [{"role": "assistant", "content": "Done."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Done."}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Done."}]}}]},
        {"generations": [[{"text": "Done.", "type": "Generation"}]]},
        {"output": {"message": {"role": "assistant", "content": [{"text": "Done."}]}}},
    ],
)
def test_a_whole_response_gives_its_reply(response):
    assert messages_in(response, "assistant") == [Message("assistant", "Done.")]


def test_calls_with_no_type_and_results_named_as_their_tool_are_known():
    messages = messages_in([{"toolCallId": "a", "toolName": "read", "args": {}}, {"role": "read", "content": "text"}])
    assert list(map(meaning, messages)) == [("assistant", "", "", [("a", "read", {})]), ("tool", "text", "a", [])]


@pytest.mark.parametrize("answer", ['{"city": "Oslo"}', "[1, 2]"])
def test_a_structured_answer_stays_as_it_was(answer):
    assert messages_in(answer, "assistant") == [Message("assistant", answer)]


@pytest.mark.parametrize(
    "payload",
    [
        {"tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]},
        {"tools": [{"name": "read", "input_schema": SCHEMA}]},
        {"config": {"tools": [{"function_declarations": [{"name": "read", "parameters": SCHEMA}]}]}},
        [json.dumps({"type": "function", "name": "read", "inputSchema": SCHEMA})],
        [
            {"role": "user", "name": "Al", "content": "Go."},
            {"role": "tool", "content": {"name": "read", "parameters": SCHEMA}},
        ],
    ],
)
def test_tools_are_found_in_each_place(payload):
    assert tools_in(payload) == {"read": {"name": "read", "description": "", "parameters": SCHEMA}}
