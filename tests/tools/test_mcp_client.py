"""Calls through Python's own MCP client are held with no option. The server logs each, and the tests count them."""

from pathlib import Path

import pytest

from environments import FRAMEWORKS, python_with
from harness import ROOT, as_json, lines_of, replay
from scripted_model import call, say

pytestmark = [pytest.mark.outside, pytest.mark.slow]


@pytest.fixture
def agent(tmp_path):
    """The end of a command. Its log lies outside the folder."""
    return f"-- {python_with(*FRAMEWORKS)} {ROOT / 'tests/agents/with_mcp_client.py'} {tmp_path / 'ran.log'}"


def ran():
    log = Path("../ran.log")
    paths = sorted(log.read_text().split()[1::2]) if log.exists() else []
    log.unlink(missing_ok=True)
    return paths


def scripted(*turns):
    def brain(seen):
        done = sum(message["role"] == "assistant" for message in seen.body["messages"])
        return [call(name, path=path) for name, path in turns[done]] if done < len(turns) else [say("Done.")]

    return brain


def held():
    return sorted(line["function"] for line in lines_of("run.jsonl") if line["kind"] == "tool")


def test_a_loop_of_ones_own_is_held_with_no_option(model, agent):
    model.brain = scripted([("read", "a"), ("files__read", "bad")], [("read", "b")])
    assert "read (MCP), 4 calls" in replay(f"record -o run.jsonl {agent}").stderr
    assert ran() == ["a", "b", "bad", "task"]
    assert not as_json(f"play run.jsonl {agent}").get("sandbox")
    assert ran() == []
    assert "skip" not in replay(f"fork run.jsonl --at 2 {agent}").stderr
    assert ran() == ["b"]


def test_a_fork_that_reuses_results_calls_the_server_only_for_what_is_new(model, agent):
    model.brain = scripted([("files__read", "a")], [("files__read", "b")])
    replay(f"record -o run.jsonl {agent}")
    ran()
    model.brain = scripted([("files__read", "b"), ("files__read", "new"), ("files__read", "a")])
    replay(f"fork run.jsonl --at 1 --reuse-results --allow files__read {agent}")
    assert ran() == ["new"]


def test_it_is_held_beside_a_hook_and_not_again_inside_one(model, agent):
    model.brain = scripted([("summarise", "a")], [("summarise", "b"), ("read", "c")])
    replay(f"record -o run.jsonl --hook summarise {agent}")
    assert ran() == ["a", "b", "c", "summarise", "summarise", "task"]
    assert held() == ["read (MCP)", "read (MCP)", "summarise", "summarise"]
    assert not as_json(f"play run.jsonl {agent}").get("sandbox")
    assert ran() == []


def test_a_tool_that_calls_a_server_does_not_pass_for_held(model, agent):
    model.brain = scripted([("summarise", "a")])
    replay(f"record -o run.jsonl {agent}")
    ran()
    assert "no hook holds summarise" in replay(f"fork run.jsonl --at 2 {agent}").stderr
    assert ran() == []
