"""Lists of messages, in each API's spelling."""

import gzip
import json
from pathlib import Path

import pytest

import replay
from replay.importers import read_runs

from harness import DATA, as_json, edit, message_list, needs_data, refusal, report
from made_up_logs import calls_of, gemini_history, saved
from talk import APIS, agent, retrying


@needs_data
@pytest.mark.parametrize("name", ["terminal-bench", "openhands", "repairagent", "intercode"])
def test_every_public_line_of_messages_has_its_calls_and_outcome(name):
    path = DATA / "coding" / name / "runs.jsonl.gz"
    for line, run in zip(gzip.decompress(path.read_bytes()).splitlines(), read_runs(str(path)), strict=True):
        record = json.loads(line)
        replies = [each.get("tool_calls") or [] for each in record["messages"] if each["role"] == "assistant"]
        names = [[call["function"]["name"] for call in calls] for calls in replies]
        assert [[call.name for call in turn.calls] for turn in run.turns] == names
        assert all(call.result is not None for call in run.calls)
        assert (run.solved, run.task, run.turns[0].model) == (record["solved"], record["task"], record["model"])


@pytest.mark.parametrize("role", ["user", "tool", "function", None])
@pytest.mark.parametrize("case", ["snake", "camel"])
def test_a_gemini_chat_is_read_as_the_sdk_dumps_it(role, case):
    history = gemini_history(case)
    history[2]["role"] = role
    for document in (history, {"contents": history}):
        run = replay.load(saved(document))
        assert [(call.args, call.result) for call in run.calls] == [({"file_name": name}, name) for name in "ab"]
        assert [(turn.prompt, turn.text) for turn in run.turns] == [("Go.", ""), (None, "Done.")]


@pytest.mark.parametrize(
    "reply", [{"role": "assistant", "parts": [{"text": "Hi."}]}, {"role": "model", "content": "Hi."}]
)
def test_a_reply_that_is_half_gemini_is_refused(reply):
    assert "message 1: a reply with" in refusal(["show", saved([reply])])


def story(run):
    return [(turn.text, [(call.name, call.args, call.result) for call in turn.calls]) for turn in run.turns]


@pytest.mark.parametrize("api", APIS)
def test_a_message_list_goes_out_and_in_again(model, api):
    model.brain = retrying
    with replay.record("run.jsonl", guards="no-retry"):
        agent(api=api)
    report("export run.jsonl --to messages -o messages.json")
    assert isinstance(json.loads(Path("messages.json").read_text()), list)
    assert story(replay.load("messages.json")) == story(replay.load("run.jsonl"))
    assert {turn["input_tokens"] for turn in as_json("show messages.json")["turns"]} == {None}
    assert "Tokens: unknown" in report("show messages.json").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"assistant"', '"Assistant"', "message 2: the role 'Assistant'"),
        ('"tool_use"', '"Tool_Use"', "message 2: 'Tool_Use' must be written 'tool_use'"),
        ('"name"', '"title"', "message 2: the field 'name' is missing"),
        ('"tool_use_id": "call_0_0"', '"tool_use_id": "other"', "message 3: no call has the id 'other'"),
        ('"Go."', "Go.", "line 4, column 14 is not JSON"),
    ],
)
def test_a_message_list_is_never_silently_misread(old, new, message):
    edit(message_list([[("read", {}, "ok")]]), old, new)
    assert message in refusal("show messages.json")


@pytest.mark.parametrize(
    "foreign", [{"messages": {"hello": "Hallo"}}, {"input": "2 + 2"}, {"input": [1]}, [{"name": "x", "role": "admin"}]]
)
def test_a_file_that_only_shares_a_word_with_messages_is_foreign(foreign):
    Path("other.json").write_text(json.dumps(foreign))
    assert "is in no format that replay reads" in refusal("show other.json")


SAID = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}]


@pytest.mark.parametrize(
    "request_body",
    [
        {"system": "Be brief.", "messages": SAID},
        {"messages": [{"role": "system", "content": "Be brief."}, *SAID]},
        {"instructions": "Be brief.", "input": SAID},
    ],
    ids=["anthropic", "chat", "responses"],
)
def test_a_request_of_plain_text_keeps_its_system_prompt(request_body):
    (turn,) = replay.load(saved(request_body)).turns
    assert (turn.setup.system, turn.prompt, turn.text) == ("Be brief.", "Go.", "Done.")


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("Go.", "'messages' is not a list"),
        ([*SAID, 7], "message 3: it is not an object"),
        ([{"role": "tool", "content": "a"}, {"role": "user", "content": [{"type": "tool_result"}]}], "it mixes"),
    ],
)
def test_what_is_no_list_of_one_apis_messages_is_refused(messages, cause):
    assert cause in refusal(["show", saved({"messages": messages})])


def test_a_result_goes_to_the_newest_open_call_with_its_id():
    def asking(*names):
        calls = [{"id": "same", "type": "function", "function": {"name": name, "arguments": "{}"}} for name in names]
        return {"role": "assistant", "content": None, "tool_calls": calls}

    results = [{"role": "tool", "tool_call_id": "same", "content": text} for text in ("1", "2", "3", "4")]
    run = replay.load(saved([{"role": "user", "content": "Go."}, asking("old"), asking("a", "b"), *results], "a.json"))
    assert calls_of(run) == [[("old", "3")], [("a", "1"), ("b", "2")]]
