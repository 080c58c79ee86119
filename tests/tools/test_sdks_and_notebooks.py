"""Record, play and a live guard, on agents that nobody edited for them."""

import shutil
from pathlib import Path

import pytest

from environments import FRAMEWORKS, node_modules_with, python_with
from harness import ROOT, as_json, replay
from talk import both_ways, retrying

AGENTS = ROOT / "tests" / "agents"
outside = pytest.mark.outside


def check_guarded(model, command, held=True):
    model.brain = retrying
    model.seen.clear()
    recorded = replay(["record", "-o", "run.jsonl", "--force", "--guard", "no-retry", "--", *command])
    assert (recorded.stdout, recorded.stderr.count("ran bad"), len(model.seen)) == ("Done.\n", 1, 4)
    assert {turn["conversation"] for turn in as_json("show run.jsonl")["turns"]} == {1}
    played = replay(["play", "run.jsonl", *([] if held else ["--tools", "live"]), "--", *command])
    assert (played.stdout, "ran " in played.stderr, len(model.seen)) == ("Done.\n", not held, 4)


@both_ways
@pytest.mark.slow
def test_anthropics_tool_runner_is_guarded_and_played(model, stream):
    check_guarded(model, ["python", AGENTS / "tool_runner.py", *["--stream"] * stream])


@pytest.mark.slow
def test_a_thread_that_the_server_held_can_be_forked(model):
    model.brain, command = retrying, ["--", "python", AGENTS / "tool_runner.py"]
    replay(["record", "-o", "run.jsonl", "--hook", "read", *command])
    assert [seen.body["thread"]["type"] for seen in model.seen] == ["create", *["continue"] * 5]
    for agent in (command, []):
        model.seen.clear()
        assert as_json(["fork", "run.jsonl", "--at", 5, *agent])["live_turns"] == 2
        assert [(len(seen.steps), len(seen.body["tools"])) for seen in model.seen] == [(4, 1), (5, 1)]


@outside
def test_an_anthropic_sdk_before_version_1_is_guarded_and_played(model):
    python = python_with("anthropic<1")
    for options in ([], ["--stream"]):
        check_guarded(model, [python, AGENTS / "tool_runner.py", *options])
    assert "x-api-key" in model.seen[0].headers


@outside
def test_pydantic_ai_is_guarded_and_played_on_the_other_apis(model):
    python = python_with(*FRAMEWORKS)
    for name in ("anthropic:claude-haiku-4-5", "openai-responses:gpt-4o"):
        check_guarded(model, [python, AGENTS / "with_pydantic_ai.py", name])


@outside
def test_anthropics_node_sdk_is_guarded_and_played(model):
    shutil.copy(AGENTS / "node_agent.mjs", ".")
    Path("node_modules").symlink_to(node_modules_with("@anthropic-ai/sdk"))
    for options in ([], ["--stream"]):
        check_guarded(model, ["node", "node_agent.mjs", *options], held=False)


CELLS = [
    "import anthropic, replay, talk\nclient = anthropic.Anthropic()\nran = []",
    "def run_tool(name, args):\n    ran.append(args)\n    return talk.failing(name, args)\nTOOLS = {'read': run_tool}",
    "go = lambda: talk.agent(TOOLS['read'], client=client)",
    "with replay.record('run.jsonl', client=client, hooks=['run_tool']):\n    recorded = go()\nassert len(ran) == 5",
    "with replay.play('run.jsonl', client=client):\n    assert go() == recorded\nassert len(ran) == 5",
    "with replay.fork('run.jsonl', client=client, guards=['no-retry'], output='f'):\n    go()\nassert len(ran) == 6",
    "with replay.record('guarded.jsonl', client=client, guards=['no-retry']):\n    assert len(go()) == 3",
    "replay.load('run.jsonl')",
]


@outside
@pytest.mark.filterwarnings("ignore")
def test_a_notebook_on_a_real_kernel_records_plays_and_forks(model):
    import nbclient
    from nbformat.v4 import new_code_cell, new_notebook

    model.brain = retrying
    notebook = nbclient.execute(new_notebook(cells=list(map(new_code_cell, CELLS))), cwd=".")
    assert "Spiral" in notebook.cells[-1].outputs[0]["data"]["text/html"]
    assert len(model.seen) == 6 + 2 + 4
