"""Guards in a loop with no wire format, and what the adapters do without their frameworks."""

import subprocess
import sys

import pytest

import replay

from harness import ROOT

READ = ("read", {"path": "a.txt"})


def spin(referee):
    for _ in range(50):
        for call, refusal in referee.judge([READ]):
            if not refusal:
                referee.result(call, OSError("the disk is away"))


@pytest.mark.parametrize("name", ["invoices-spiral", "invoices-healthy", "smollm2-spiral"])
def test_a_referee_acts_as_guards_do_on_a_recording(name):
    run, referee = replay.load(ROOT / "cassettes" / f"{name}.jsonl"), replay.Referee("repeat=2", "no-retry")
    expected, stopped = replay.actions(run, "repeat=2", "no-retry"), False
    try:
        for turn in run.turns:
            referee.before_turn(turn.prompt)
            for made, (call, refusal) in zip(turn.calls, referee.judge(turn.calls, text=turn.text), strict=True):
                if not refusal and made.result is not None:
                    referee.result(call, made.result, failed=made.flagged)
    except replay.Stopped:
        stopped = True
    assert stopped == any(each.action == "stop" for each in expected)
    expected = expected[: len(referee.actions)] if stopped else expected
    assert [(each.turn, each.message) for each in referee.actions] == [(each.turn, each.message) for each in expected]


def test_a_failing_call_is_advised_refused_and_stopped():
    referee = replay.Referee("spiral")
    with pytest.raises(replay.Stopped):
        spin(referee)
    assert [(each.turn, each.action) for each in referee.actions][:2] == [(2, "advise"), (3, "refuse")]
    assert referee.for_new_run().judge([READ])[0].refusal is None


def test_a_cap_with_no_usage_counts_turns_at_their_bound():
    with pytest.raises(replay.Stopped, match="turn 3"):
        spin(replay.Referee("max-total-tokens=10000"))


@pytest.mark.parametrize("make", [replay.Referee, replay.langchain.guards, replay.openai_agents.guards])
def test_curation_is_refused_at_once(make):
    with pytest.raises(replay.ReplayError, match="'curate' rewrites the history"):
        make("spiral", "curate")


@pytest.mark.parametrize(
    ("host", "module"), [("langchain", "langchain"), ("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents")]
)
def test_a_missing_framework_is_named(host, module):
    code = f"import sys; sys.modules[{module!r}] = None; import replay; replay.{host}.guards('spiral')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install --upgrade {host.replace('_', '-')}" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: replay.Referee(), "name at least one guard"),
        (lambda: replay.Referee("spiral", error_pattern="("), "^error_pattern='\\(' is no regular expression"),
        (lambda: replay.Guards("spiral", error_pattern="("), "^error_pattern='\\(' is no regular expression"),
        (lambda: replay.Referee(7), "7 is no guard"),
        (lambda: replay.Referee("spiral").judge(["read"]), "give each call as"),
        (lambda: replay.Referee("spiral").judge([READ], usage={"input_tokens": 1}), "give usage as replay.Usage"),
        (lambda: replay.Referee("spiral").result(READ, "text"), "awaits no result"),
    ],
)
def test_a_misused_referee_says_what_it_takes(misuse, message):
    with pytest.raises(replay.ReplayError, match=message):
        misuse()
