"""Forks of files that hold no requests: message lists, and logs that have only turns."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.apis.run_builder import run_of
from replay.engine.offline import incoming_for
from replay.model.builder import TurnBuilder
from replay.model.run import Run
from replay.model.turns import Part, Setup
from replay.model.usage import Usage
from replay.runner.log_tape import tape_of

import fake_gemini
from fake_model import Seen, read
from forking import FORK, TOOL, on_gemini, refused, trajectory
from harness import as_json, message_list, refusal, report
from made_up_logs import asks, atif, saved
from scripted_model import say
from talk import SCHEMA, agent, retrying

MODELS = {"claude-haiku-4-5": "anthropic", "gemini-3-pro-preview": "gemini", "qwen3": "chat"}


def test_a_log_with_no_tool_definitions_is_refused(model):
    message_list([[("read", {"path": "bad"}, "Error")]] * 2)
    assert "lacks the tool definitions, for read" in refusal("fork messages.json --at 1")
    trajectory("qwen3", tools=[])
    assert "lacks the tool definitions, for read" in refusal("fork log.json --at 1")
    assert not model.seen


def test_a_log_that_names_no_model_is_refused(model):
    trajectory("")
    assert "names no model; give --model" in refusal("fork log.json --at 1")
    assert not model.seen


def test_a_log_that_names_mcp_servers_is_refused(model):
    body = {"model": "gpt-5", "tools": [{"type": "mcp"}], "input": [{"role": "user", "content": "Go."}]}
    body["input"].append({"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"})
    Path("mcp.json").write_text(json.dumps(body))
    assert "names MCP servers" in refusal("fork mcp.json --at 1")
    assert not model.seen


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses", "gemini"])
def test_a_list_of_messages_is_forked_in_its_own_api(model, api):
    model.brain = retrying
    on_gemini() if api == "gemini" else agent(api=api)
    whole = {"model": "gemini-3-pro-preview"} | model.seen[-1].body
    Path("whole.json").write_text(json.dumps(whole))
    model.seen.clear()
    assert as_json(f"fork whole.json {FORK}")["live_turns"] == 2
    assert [(seen.api, seen.body["tools"]) for seen in model.seen] == [(api, whole["tools"])] * 2
    assert refused("fork.jsonl") == [False, True, False]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("system", ["Write exactly one bash code block.", "Be brief."])
def test_an_agent_that_acts_in_text_is_carried_on(model, name, system):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Go."}]
    for command in ("ls", "pwd"):
        messages.append({"role": "assistant", "content": f"```bash\n{command}\n```"})
        messages.append({"role": "user", "content": f"<output>from {command}</output>"})
    Path("text.json").write_text(json.dumps(messages))
    replies = iter(["```bash\npwd\n```", "```bash\nls\n```", "Done."])
    model.brain = lambda seen: [say(next(replies))]
    report(f"fork text.json --at 1 --model {name} -o fork.jsonl")
    last = model.seen[-1]
    assert (last.api, last.system) == (MODELS[name], system)
    assert last.prompts == ["Go.", "<output>from pwd</output>", "<output>from ls</output>"]
    assert [each.args["command"] for each in replay.load("fork.jsonl").calls] == ["pwd", "ls"]


def test_guards_see_the_calls_that_a_reader_found_in_text(model):
    messages = [{"role": "system", "content": "Write exactly one bash code block."}, {"role": "user", "content": "Go."}]
    messages += [{"role": "assistant", "content": "```bash\nls\n```"}, {"role": "user", "content": "Error: no"}] * 2
    Path("mini.json").write_text(json.dumps({"trajectory_format": "mini-swe-agent-1", "messages": messages}))
    model.brain = lambda seen: [say("Done.")]
    assert report(f"fork mini.json {FORK} --model qwen3").stderr == ""
    assert refused("fork.jsonl") == [False, True]


@pytest.mark.parametrize("name", MODELS)
def test_a_log_is_forked_in_the_api_of_its_model(model, name):
    trajectory(name, [{"name": "read", "description": "Read a file.", "input_schema": SCHEMA}])
    model.brain = retrying
    report("import log.json -o imported")
    for log in ("log.json", *Path("imported").iterdir()):
        assert "has no system prompt" in report(f"fork {log} {FORK} --force").stderr
        assert [turn.usage for turn in replay.load("fork.jsonl").turns[:2]] == [Usage(100, 7, 30), Usage(200, 7, 30)]
        assert refused("fork.jsonl") == [False, True, False]
    assert [seen.api for seen in model.seen] == [MODELS[name]] * 4
    assert json.dumps(SCHEMA) in json.dumps(model.seen[0].body["tools"])


def test_the_model_option_wins_and_a_frameworks_prefix_is_dropped(model):
    trajectory("anthropic/claude-haiku-4-5")
    model.brain = retrying
    report("fork log.json --at 4 -o one.jsonl")
    report("fork log.json --at 4 --model gpt-5 -o two.jsonl")
    assert [(seen.api, seen.body["model"]) for seen in model.seen] == [
        ("anthropic", "claude-haiku-4-5"),
        ("chat", "gpt-5"),
    ]


def log_of(turns, name):
    """A log from (conversation, text, results), where a result is (text or None, flag)."""
    script, begun = TurnBuilder(), {}
    for number, (conversation, text, results) in enumerate(turns):
        if conversation not in begun:
            script.user(f"Task {conversation}.", len(begun) + 1)
            begun[conversation] = len(begun) + 1
        draft = script.begin(name, begun[conversation])
        draft.usage = Usage(100 + number, 5, 20)
        script.add(draft, Part(text))
        for position, (result, flag) in enumerate(results):
            script.add(draft, Part(call=("", "read", {"path": f"{number}-{position}"})))
            if result is not None and all(earlier is not None for earlier, _ in results[:position]):
                script.result("", result, flag)
    return Run(script.turns(Setup(name, "Be brief.", {"read": TOOL})), "log")


RESULTS = st.lists(st.tuples(st.sampled_from(["ok", "no", None]), st.booleans()), max_size=2)
TURNS = st.lists(st.tuples(st.integers(1, 3), st.sampled_from(["", "Hm."]), RESULTS), min_size=1, max_size=6)


@settings(max_examples=100)
@given(TURNS, st.sampled_from(list(MODELS)))
def test_the_requests_made_of_a_log_are_valid_and_read_back_as_its_turns(turns, name):
    log = log_of(turns, name)
    tape, _ = tape_of(log, None, None)

    def outline(run):
        return [(t.number, t.conversation, t.text, t.usage, [each.signature for each in t.calls]) for t in run.turns]

    assert tape.turns == log.turns
    assert outline(run_of(tape.entries)) == outline(log)
    for turn in tape.turns:
        seen = Seen(MODELS[name], incoming_for(turn.exchange).body, {})
        if seen.api == "gemini":
            seen.model = seen.body.pop("model")
            fake_gemini.read(seen, {})
        else:
            read(seen, seen.body["messages"])
        before = [t for t in log.turns[: turn.number - 1] if t.conversation == turn.conversation]
        results = [each.result or "[The log has no result for this call.]" for t in before for each in t.calls]
        assert (seen.results, seen.prompts[0]) == (results, (before or [turn])[0].prompt)


@pytest.mark.parametrize("name", MODELS)
def test_what_a_log_cannot_pass_on_is_told(name):
    log = log_of([(1, "", [("no", True)]), (1, "", [(None, False)]), (1, "Done.", [])], name)
    gaps = tape_of(log, None, None)[1]
    assert "lacks the result of a call in 1 turn, first turn 2" in gaps[0]
    assert ["--error-pattern" in gap for gap in gaps[1:]] == ([True] if MODELS[name] == "chat" else [])


@pytest.mark.parametrize(
    ("tool", "gap"),
    [({"name": "write", "parameters": SCHEMA}, "the definition of read"), ({"name": "read"}, "the parameters of read")],
)
def test_a_tool_that_a_log_does_not_describe_is_told(model, tool, gap):
    trajectory("qwen3", [{"type": "function", "function": tool}])
    model.brain = retrying
    assert f"lacks {gap}" in report("fork log.json --at 4 -o fork.jsonl").stderr


def test_a_log_with_no_task_is_refused(model):
    saved(atif(steps=[asks(message="Done.")]))
    assert "lacks the task" in refusal("fork run.json --at 1")


def test_a_history_whose_start_the_server_holds_is_refused(model):
    said = [{"role": "user", "content": "Go on."}, {"type": "message", "role": "assistant", "content": "Done."}]
    saved({"model": "gpt-5", "previous_response_id": "resp_1", "input": said})
    assert "which the server keeps as 'resp_1'" in refusal("fork run.json --at 1")
