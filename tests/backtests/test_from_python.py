"""`replay.diff`, `replay.backtest` and `replay.tune` give what their commands print."""

import html
import json
import pickle
import shutil
from pathlib import Path

import pytest

import replay
from replay.commands.corpus import WORTH_A_POOL_BYTES
from replay.errors import GuardError, InputError, UsageError

from harness import ROOT, SPIRAL, as_json, message_list

HEALTHY = ROOT / "cassettes" / "invoices-healthy.jsonl"


def steps(count, path, result="page {}"):
    return message_list([[("read", {"page": turn}, result.format(turn))] for turn in range(count)], path)


@pytest.fixture
def runs():
    """Thirty short solved runs and ten long unsolved ones."""
    Path("runs").mkdir()
    names = [steps(2 + number % 4, f"runs/good-{number:02}.json") for number in range(30)]
    names += [steps(12, f"runs/long-{number}.json") for number in range(10)]
    Path("labels.csv").write_text("file,solved\n" + "".join(f"{name},{'good' in name}\n" for name in names))
    return names


def test_a_diff_is_what_the_command_prints(capsys):
    result = replay.diff(SPIRAL, replay.load(HEALTHY), price=(3, 15), ignore="invoice")
    assert capsys.readouterr() == ("", "")
    printed = as_json(["diff", SPIRAL, HEALTHY, "--price", "3/15", "--ignore", "invoice"], 1)
    assert result.to_dict() == printed
    assert (result.same, result.first_difference) == (False, printed["first_difference"])
    assert result.differences[0].summary == printed["differences"][0]["summary"]
    assert f"First difference at turn {printed['lead']['turn']}" in html.unescape(result._repr_html_())
    assert repr(replay.diff(SPIRAL, SPIRAL)) == "<Diff: the runs are the same>"


def test_a_backtest_is_what_the_command_prints_for_paths_and_loaded_runs(runs, capsys):
    printed = as_json("backtest runs --guard max-turns=4..5 --labels labels.csv")
    mixed = (replay.load(name) if at % 3 else Path(name) for at, name in enumerate(runs))
    for given in ("runs", mixed, [runs[0], replay.load(runs[1]), runs[0], *runs[2:]]):
        result = replay.backtest(given, guards="max-turns=4..5", labels="labels.csv")
        assert result.to_dict() == printed == pickle.loads(pickle.dumps(result)).to_dict()
    assert capsys.readouterr() == ("", "")
    assert [(each.acted_on_solved, each.turns_at_stake) for each in result.guards] == [(7, 80), (0, 70)]
    assert "Labelled runs" in result._repr_html_()
    assert repr(result) == "<Backtest of 2 guards on 40 runs: 30 solved, 10 not solved>"


def test_tuning_is_what_the_command_prints_and_its_guards_can_be_tried(runs):
    result = replay.tune(map(replay.load, runs), false_alarms=0.1, solved="good*", unsolved=["long*"])
    assert result.to_dict() == as_json("tune runs --false-alarms 10% --labels labels.csv")
    # The solved runs are copies of four, and the longest is stopped while it is held out.
    assert (result.guards, result.false_alarms) == (["max-turns=5"], 7 / 30)
    assert replay.backtest("runs", guards=result.guards, labels="labels.csv").guards[0].turns_at_stake == 70
    assert "--guard max-turns=5" in result._repr_html_()


def test_guards_that_cannot_be_pickled_are_scored_each_by_itself():
    class StopAt(replay.Guard):
        def __init__(self, turn=1):
            self.is_late = lambda number: number >= turn

        def before_turn(self, turn):
            return replay.Stop("late") if self.is_late(turn.number) else None

    paths = [steps(4, f"{name}.json", "x" * (WORTH_A_POOL_BYTES // 7)) for name in "ab"]
    result = replay.backtest(paths, guards=[StopAt(2), StopAt(4), StopAt, "max-turns=2"], jobs=2)
    stakes = {each.guard: each.unlabelled["turns_at_stake"] for each in result.guards}
    assert stakes == {"StopAt#1": 6, "StopAt#2": 2, "StopAt#3": 8, "max-turns=2": 4}


def test_a_cap_on_cost_counts_at_the_given_price():
    assert as_json(f"backtest {SPIRAL} --guard max-cost=1")["guards"][0]["acted"] == 0
    assert as_json(f"backtest {SPIRAL} --guard max-cost=1 --price 3000/15000")["guards"][0]["acted"] == 1


def test_a_damaged_file_is_a_warning_at_the_callers_line():
    shutil.copy(SPIRAL, "whole.jsonl")
    Path("cut.json").write_text('[{"role": "user", "con')
    with pytest.warns(UserWarning, match="cut.json: it is cut short") as caught:
        result = replay.backtest(".")
    assert (caught[0].filename, result.runs, list(result.damaged)) == (__file__, 1, ["cut.json"])


def test_a_key_that_is_set_between_two_calls_is_redacted(monkeypatch):
    secret = "quiet-Harbour-7391-lamp"
    a, b = steps(1, "a.json", secret), steps(1, "b.json")
    assert secret in json.dumps(replay.diff(a, b).to_dict())
    monkeypatch.setenv("SERVICE_API_KEY", secret)
    result = replay.diff(a, b)
    assert secret not in json.dumps(result.to_dict()) + result._repr_html_() + repr(result.differences)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: replay.backtest([]), InputError, "no runs were given"),
        (lambda: replay.backtest("nowhere"), InputError, "nowhere cannot be read"),
        (lambda: replay.backtest([SPIRAL, 7]), UsageError, "and not 7"),
        (lambda: replay.backtest(SPIRAL, guards="nothing"), GuardError, "unknown guard"),
        (lambda: replay.backtest(SPIRAL, solved="*", unsolved="*"), UsageError, "solved= and by unsolved="),
        (lambda: replay.tune(SPIRAL), InputError, "Give labels=, or solved= and unsolved="),
        (lambda: replay.tune(SPIRAL, false_alarms=2), UsageError, "false_alarms=2 could be"),
        (lambda: replay.diff(SPIRAL, SPIRAL, error_pattern="("), UsageError, "error_pattern="),
        (lambda: replay.diff(SPIRAL, None), UsageError, "and not None"),
    ],
)
def test_a_bad_argument_is_named_as_python_spells_it(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert "--" not in str(caught.value)
