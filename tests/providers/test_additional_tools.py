"""Requests as Codex spells them, with the tools and the system prompt as the first items of the history."""

import json
from pathlib import Path

import pytest

import replay

from harness import ROOT, as_json, message_list
from scripted_model import call, say
from talk import client_for

EXEC = {"type": "custom", "name": "exec", "description": "Run a script."}
WAIT = {"type": "function", "name": "wait", "parameters": {}}
GROUPS = [
    {"type": "namespace", "name": "functions", "description": "", "tools": [EXEC, WAIT]},
    {"type": "namespace", "name": "clock", "description": "", "tools": [WAIT]},
]
EFFORT = {"type": "configuration_update", "reasoning": {"effort": "low"}}


def script_output(*printed, ending="completed"):
    return "\n".join([f"Script {ending}\nWall time 0.1 seconds\nOutput:\n", *printed])


def ran(status, output=""):
    fields = {"chunk_id": "e7b2b2", "wall_time_seconds": 5.9e-06, "exit_code": status, "original_token_count": 11}
    return json.dumps(fields | {"output": output}, separators=(",", ":"))


def like_codex(tools=GROUPS):
    history = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "You are brief."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]},
        EFFORT,
    ]
    with client_for("responses") as client:
        while (last := client.responses.create(model="gpt-5", input=history).output[-1]).type != "message":
            history += [last, {"type": "custom_tool_call_output", "call_id": last.call_id, "output": "ERROR"}]
    return last.content[0].text


def twice(seen):
    return [say("Done.") if len(seen.steps) == 2 else call("exec") | {"input": "fail()"}]


def has_its_setup(run):
    return {(turn.setup.system, *turn.setup.tools) for turn in run.turns} == {
        ("You are brief.", "exec", "wait", "clock.wait")
    }


def test_tools_and_the_system_prompt_are_read_and_a_fork_can_add_to_it(model):
    model.brain = twice
    with replay.record("run.jsonl"):
        like_codex()
    run = replay.load("run.jsonl")
    assert has_its_setup(run)
    assert [turn.prompt for turn in run.turns] == ["Go.", None, None]
    as_json(["fork", "run.jsonl", "--append-system", " Be kind.", "-o", "fork.jsonl"])
    assert model.seen[-1].system == "You are brief. Be kind."
    assert model.seen[-1].body["input"][0] == model.seen[0].body["input"][0]
    assert "instructions" not in model.seen[-1].body


def test_a_configuration_update_is_no_part_of_the_reply_after_it(model):
    class RefuseFirst(replay.Guard):
        def before_call(self, call):
            return replay.Refuse("No.") if call.turn == 1 else None

    model.brain = twice
    with replay.record("run.jsonl", guards=[RefuseFirst]):
        assert like_codex() == "Done."
    assert [seen.body["input"][3] for seen in model.seen] == [EFFORT] * 3


def test_the_credentials_of_additional_tools_are_sent_and_not_stored(model):
    model.brain = twice
    server = {"type": "mcp", "server_label": "a", "authorization": "open sesame", "headers": {"x-who": "only for me"}}
    with replay.record("run.jsonl"):
        like_codex([EXEC, server])
    assert server in model.seen[-1].body["input"][0]["tools"]
    assert not any(secret in Path("run.jsonl").read_text() for secret in ("sesame", "only for me"))


def test_a_server_tool_among_additional_tools_cannot_pass_a_cap(model):
    with pytest.raises(replay.ReplayError, match="web_search"), replay.record("run.jsonl", guards="max-cost=1"):
        like_codex([EXEC, {"type": "web_search"}])
    assert not model.seen


def test_a_cassette_of_format_2_has_its_setup_and_plays():
    old = ROOT / "tests" / "samples" / "additional-tools-format-2.jsonl"
    assert has_its_setup(replay.load(old))
    with replay.play(old, tools="live"):
        assert like_codex() == "Done."


@pytest.mark.parametrize(
    ("result", "went_wrong"),
    [
        (script_output(ran(1, "cat: a: No such file")), True),
        (script_output(ran(0, "fine"), ran(2), ran(0)), True),
        (script_output(json.dumps([{"status": "fulfilled", "value": json.loads(ran(1))}], indent=2)), True),
        (script_output("Script error:\nError: boom", ending="failed"), True),
        (script_output("Traceback (most recent call last):"), True),
        (script_output(ran(0, ran(1))), False),
        (script_output(ran(0, "Script failed"), "Exit code: 1"), False),
        (script_output("fine"), False),
        (script_output(ending="running with cell ID 3"), False),
    ],
    ids=lambda value: value[7:16] + value[45:75] if isinstance(value, str) else None,
)
def test_a_script_went_wrong_if_it_failed_or_one_of_its_commands_did(result, went_wrong):
    assert replay.load(message_list([[("exec", {}, result)]])).calls[0].went_wrong == went_wrong


@pytest.mark.parametrize(("output", "acts"), [("", False), ("Permission denied", True)])
def test_searches_that_find_nothing_are_no_spiral_and_one_error_is(output, acts):
    turns = [[("exec", {"code": f"grep {word} a"}, script_output(ran(1, output)))] for word in ("ab", "cd")]
    trial = as_json(["play", message_list([*turns, "Done."]), "--guard", "spiral"], None)
    assert ("has failed in this way before" in json.dumps(trial)) == acts
