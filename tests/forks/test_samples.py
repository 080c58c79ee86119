"""Forks many times over."""

from pathlib import Path

import pytest

import replay

from fake_model import failure
from harness import BARE_AGENT, as_json, report
from scripted_model import call, say
from talk import agent, retrying, stubborn


@pytest.fixture
def spiral(model):
    model.brain = retrying
    with replay.record("run.jsonl"):
        agent()
    model.seen.clear()


@pytest.mark.parametrize("command", ["", f"--tools live -- python {BARE_AGENT}"])
def test_samples_give_rates_with_intervals_and_leave_out_a_fork_that_failed(model, command):
    model.brain = retrying
    as_json(f"record -o run.jsonl -- python {BARE_AGENT}")
    lines = (
        Path("run.jsonl").read_text().replace('"set":{', '"set":{' if command else '"set":{"tools":[{"name":"read"}],')
    )
    Path("run.jsonl").write_text(lines)
    replies = iter(
        [[say("I give up.")], failure(400), [call("read", path="bad")], [say("Now I do.")], [say("I give up.")]]
    )
    model.brain = lambda seen: next(replies)
    document = as_json(f"fork run.jsonl --at 3 --samples 4 -o samples --price 1/1 {command}")
    assert [bool(sample["error"]) for sample in document["samples"]] == [False, True, False, False]
    assert document["escaped"] == pytest.approx({"value": 2 / 3, "low": 0.208, "high": 0.939}, abs=0.001)
    assert (document["finished"]["value"], document["turns"]["value"]) == (1, pytest.approx(4 / 3))
    assert document["cost"]["low"] < document["cost"]["value"] < document["cost"]["high"]
    assert len(replay.load("samples/sample-004.jsonl").turns) == 3


def test_samples_say_the_most_they_can_cost_first(model, spiral):
    model.brain = stubborn
    done = report("fork run.jsonl --at 3 --samples 2 -o samples")
    most = float(done.stderr.splitlines()[0].partition("at most $")[2].partition(",")[0])
    assert 0 < sum(as_json(["show", path])["totals"]["cost"] for path in Path("samples").glob("*.jsonl")) <= most
    assert "0 of 2, 0%" in done.stdout
    assert (
        "3 samples can cost at most $0.0300" in report("fork run.jsonl --at 3 --samples 3 --guard max-cost=0.01").stderr
    )


def test_every_conversation_is_carried_on(model):
    model.brain = lambda seen: [say("A title.")] if seen.prompts == ["Name it."] else retrying(seen)
    with replay.record("run.jsonl"):
        agent(prompt="Name it.")
        agent()
    document = as_json("fork run.jsonl --append-system 'Never retry.' --samples 1 -o samples")
    assert (document["escaped"]["value"], document["turns"]["value"]) == (0, 7)
    assert "goes back to the agent's own" in report("fork samples/sample-001.jsonl --at 7").stderr
    assert as_json("fork run.jsonl --guard max-turns=2 --samples 1")["escaped"] is None


def test_controls_are_not_counted_as_samples(model, spiral):
    model.brain = stubborn
    lines = report("fork run.jsonl --at 3 --append-system Stop. --samples 2 --control -o forks").stderr.splitlines()
    assert "4 forks can cost at most" in lines[0]
    assert [line.split(": ")[1] for line in lines[-4:]] == [
        "fork 1 of 4",
        "fork 2 of 4, a control",
        "fork 3 of 4",
        "fork 4 of 4, a control",
    ]
