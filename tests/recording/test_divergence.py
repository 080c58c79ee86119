"""Play and diff notice a changed request or ending, and say what changed."""

from pathlib import Path

import pytest

import replay

from harness import BARE_AGENT, as_json, report
from harness import replay as run_replay
from talk import agent, both_ways, client_for, failing, retrying, script


def with_flags(flags):
    with client_for("anthropic", default_headers={"anthropic-beta": flags} if flags else {}) as client:
        return agent(client=client)


@pytest.mark.parametrize(("before", "after"), [("a-1,b-1", "a-2,b-1"), ("a-1,b-1", "a-1"), ("a-1", ""), ("", "a-1")])
def test_a_changed_beta_flag_is_a_difference(model, before, after):
    model.brain = script()
    for path, flags in (("a.jsonl", before), ("b.jsonl", after)):
        with replay.record(path):
            with_flags(flags)
    with pytest.raises(replay.Diverged, match="anthropic-beta header changed"), replay.play("a.jsonl"):
        with_flags(after)
    assert as_json("diff a.jsonl b.jsonl", 1)["kind"] == "settings"


def test_the_order_of_beta_flags_and_ignored_ones_do_not_count(model):
    model.brain = script()
    with replay.record("run.jsonl"):
        got = with_flags("a-1,b-1,c-1")
    with replay.play("run.jsonl", ignore="c-1"):
        assert with_flags("b-1, a-1") == got
    report("play run.jsonl -o again.jsonl")
    assert as_json("diff run.jsonl again.jsonl")["same"]


@pytest.mark.slow
@both_ways
def test_a_divergence_ends_the_agent_with_our_message_alone(model, stream):
    Path("agent.py").write_text(f"import talk\ntalk.agent(stream={stream})")
    model.brain = retrying
    with replay.record("run.jsonl", guards="repeat=2"):
        agent(failing, stream=stream)
    done = run_replay("play run.jsonl --guard repeat=5 --tools live -- python agent.py", 1)
    assert done.stderr.startswith("Diverged at turn 3")


def test_a_play_whose_command_ends_otherwise_is_not_called_exact(model):
    model.brain = script()
    run_replay(f"record -o run.jsonl -- python {BARE_AGENT}")
    done = run_replay(["play", "run.jsonl", "--", "sh", "-c", f"python {BARE_AGENT}; exit 7"], 7)
    assert "exactly as recorded" not in done.stderr
    assert "exit status was 7" in done.stderr


@pytest.mark.parametrize(
    ("before", "after", "field", "advice"),
    [
        (
            {"system": "Be very brief and kind."},
            {"system": "Be very brief and blunt."},
            "the system prompt changed",
            "blunt",
        ),
        ({"system": "Today is 2026-01-01."}, {"system": "Today is 2026-02-03."}, "the system prompt changed", "a date"),
        (
            {"prompt": "It is 2026-01-01 10:11:12."},
            {"prompt": "It is 2026-02-03 09:08:07."},
            "messages[0].content",
            "a date and a time",
        ),
        (
            {"run_tool": lambda *_: "job 7f3a9c21e4"},
            {"run_tool": lambda *_: "job 0b1d22aa90"},
            'the result of read(path="a")',
            "an id",
        ),
    ],
)
def test_a_divergence_names_the_field_and_the_flag_that_mends_it(model, before, after, field, advice):
    model.brain = script("a", "b")
    with replay.record("run.jsonl"):
        got = agent(**before)
    with pytest.raises(replay.Diverged) as diverged, replay.play("run.jsonl", tools="live"):
        agent(**after)
    assert diverged.value.turn == 1
    assert field in diverged.value.reason
    assert advice in diverged.value.reason
    if patterns := diverged.value.reason.partition("To mask it:")[2].split("'")[1::2]:
        with replay.play("run.jsonl", tools="live", ignore=patterns):
            assert agent(**after) == got
    assert bool(patterns) == (advice != "blunt")
    assert len(model.seen) == 3


def test_an_agent_that_crashed_did_not_play_exactly(model):
    model.brain = script()
    command = f"-- sh -c 'python {BARE_AGENT}; exit 1'"
    run_replay(f"record -o run.jsonl {command}", 1)
    assert "exactly" not in run_replay(f"play run.jsonl {command}", 1).stderr
