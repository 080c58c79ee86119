"""A play of an interrupted run ends where the recording does, and a play of any run misses no request."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import anthropic
import pytest

import replay
from replay.errors import NotReachedError

import bare_agent
from harness import BARE_AGENT, lines_of, report
from harness import replay as run_replay
from scripted_model import call, say
from talk import agent, both_ways, failing, script

READS = script("a", "b", "c")


def run_tool(name, args):
    if args["path"] == os.environ.get("CTRL_C_AT"):
        raise KeyboardInterrupt
    return failing(name, args)


@contextmanager
def interrupted(monkeypatch, at=None, **options):
    """Ctrl-C comes in the tool that reads `at`, or else at the end of the block."""
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt), replay.record("run.jsonl", **options):
        patch.setenv("CTRL_C_AT", at or "")
        yield
        assert at is None
        raise KeyboardInterrupt


@contextmanager
def played_to_the_end(turns, **options):
    ends = pytest.warns(UserWarning, match=f"ends here, because the recording was interrupted after {turns} turn")
    with ends, replay.play("run.jsonl", **options) as session:
        yield
    assert (len(session.run.turns), session.actions) == (turns, [])


def test_ctrl_c_during_a_model_call(model):
    def stalling(seen):
        if len(seen.steps) < 2:
            return READS(seen)
        asked.set()
        return lambda handler: over.wait()

    asked, over, model.brain = threading.Event(), threading.Event(), stalling
    command = [sys.executable, "-m", "replay", "record", "-o", "run.jsonl", "--hook", "run_tool"]
    with subprocess.Popen([*command, "--", sys.executable, BARE_AGENT], start_new_session=True) as recorder:
        try:
            assert asked.wait(60)
            recorder.send_signal(signal.SIGINT)
            recorder.wait(60)
        finally:
            over.set()
    shown = run_replay(["play", "run.jsonl", "--", sys.executable, BARE_AGENT]).stderr
    assert shown.splitlines() == [
        "Played 2 of 2 turns.",
        "The play ends here, because the recording was interrupted after 2 turns.",
    ]


@both_ways
@pytest.mark.parametrize("tools", [None, "live"])
def test_ctrl_c_during_a_tool(model, monkeypatch, stream, tools):
    model.brain, ran = READS, []
    with interrupted(monkeypatch, "b", hooks=run_tool):
        agent(run_tool, stream=stream)
    with played_to_the_end(2, tools=tools):
        agent(lambda name, args: ran.append(args["path"]) or run_tool(name, args), stream=stream)
    assert (ran, len(model.seen)) == (["a"], 2)


@pytest.mark.parametrize(
    "change",
    [{"prompt": "Other."}, {"run_tool": lambda *_: "other"}, {"turns": 1}],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_agent_still_diverges(model, monkeypatch, change):
    model.brain = READS
    with interrupted(monkeypatch, "c"):
        agent(run_tool)
    with pytest.raises(replay.Diverged), replay.play("run.jsonl", tools="live"):
        agent(**change)


def test_a_recorder_that_was_killed_at_any_line(model):
    model.brain = script("a", "b")
    with replay.record("run.jsonl", hooks=run_tool):
        agent(run_tool)
    lines = lines_of("run.jsonl")
    for count in range([line["kind"] for line in lines].index("call") + 1, len(lines)):
        Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines[:count]))
        kinds = [line["kind"] for line in lines[:count]]
        # Until the hook has run once, nothing shows that it holds this tool.
        with played_to_the_end(kinds.count("call"), allow=() if "tool" in kinds else "read"):
            agent(run_tool)


def test_ctrl_c_inside_a_subagent(model, monkeypatch):
    def delegate(name, args):
        return str(agent(run_tool, prompt="Sub."))

    model.brain = READS
    with interrupted(monkeypatch, "b", hooks=delegate):
        agent(delegate)
    for tools in (None, "live"):
        with played_to_the_end(3, tools=tools, hooks=delegate):
            agent(delegate)


def test_answers_that_are_calls_are_handed_over_up_to_the_last(model, monkeypatch):
    def answers():
        return [agent(prompt=f"Task {number}.", turns=1)[0][1] for number in range(3)]

    model.brain = lambda seen: [call("read", path="a")]
    with interrupted(monkeypatch):
        got = answers()
    with played_to_the_end(3, tools="live"):
        assert answers() == [*got[:2], []]


def test_each_thread_ends_where_it_was(model, monkeypatch):
    def threads():
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda number: agent(run_tool, prompt=f"Task {number}."), range(3)))

    model.brain = READS
    with interrupted(monkeypatch, "b", hooks=run_tool):
        threads()
    with played_to_the_end(6):
        threads()


def test_a_fork_whose_guard_never_acts_blames_no_agent(model, monkeypatch):
    model.brain = READS
    with interrupted(monkeypatch, "b", hooks=run_tool):
        agent(run_tool)
    with (
        pytest.raises(NotReachedError, match="interrupted after 2 turns"),
        replay.fork("run.jsonl", output="fork.jsonl", guards="spiral"),
    ):
        agent(run_tool)


def test_a_copy_that_is_made_with_no_agent_stays_as_it_was(model, monkeypatch):
    model.brain = READS
    with interrupted(monkeypatch, "b", hooks=run_tool):
        agent(run_tool)
    report("play run.jsonl -o copy.jsonl")
    assert (replay.load("copy.jsonl").actions, lines_of("copy.jsonl")[-1]["outcome"]) == ((), "interrupted")


def test_under_pytest(model, monkeypatch, pytester):
    model.brain = READS
    with interrupted(monkeypatch, "b"):
        bare_agent.loop(run_tool)
    pytester.makepyfile(
        "import pytest, bare_agent\n"
        "@pytest.mark.replay('run.jsonl', tools='live')\n"
        "def test_it(): bare_agent.loop(bare_agent.run_tool)"
    )
    result = pytester.runpytest_inprocess("-W", "default")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*the recording was interrupted after 2 turns*"])


def count_tokens():
    with anthropic.Anthropic() as client:
        client.messages.count_tokens(model="claude-haiku-4-5", messages=[{"role": "user", "content": "Go."}])


def test_a_request_that_is_no_turn_may_come_after_the_end(model, monkeypatch):
    model.brain = script()
    with interrupted(monkeypatch):
        agent()
    with played_to_the_end(1):
        agent()
        count_tokens()
        pytest.fail("the request was answered")


@pytest.mark.parametrize(("first", "where"), [(True, "before turn 1"), (False, "after its last turn")])
def test_a_dropped_request_is_a_divergence(model, first, where):
    model.brain = lambda seen: [say("Done.")]
    steps = [count_tokens, agent] if first else [agent, count_tokens]
    for session in (replay.record, replay.play):
        with session("run.jsonl"):
            [step() for step in steps]
    with pytest.raises(replay.Diverged, match=f"did not make .* {where} .*count_tokens"), replay.play("run.jsonl"):
        agent()
