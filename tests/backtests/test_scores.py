"""`replay backtest` scores guards on many runs."""

from pathlib import Path

import pytest

from harness import as_json, message_list, refusal, report


@pytest.fixture
def runs():
    for folder, name, repeats in (("good", "a", 3), ("good", "b", 1), ("bad", "c", 12), ("new", "d", 6)):
        Path("runs", folder).mkdir(parents=True, exist_ok=True)
        message_list([[("read", {}, "same")]] * repeats + ["Done."], f"runs/{folder}/{name}.json")
    return "backtest runs --solved 'good/*' --unsolved 'runs/bad/*'"


def test_a_range_gives_a_guard_for_each_value_scored_on_labels_from_globs(runs):
    document = as_json(f"{runs} --guard repeat=2..4 --guard max-turns=10")
    assert (document["runs"], document["solved"], document["unlabelled"], document["recommended_max_turns"]) == (
        4,
        2,
        1,
        8,
    )
    assert [
        (g["guard"], g["acted"], g["acted_on_solved"], g["turns_at_stake"], g["unbeaten"]) for g in document["guards"]
    ] == [
        ("repeat=2", 3, 1, 10, True),
        ("repeat=3", 2, 0, 9, True),
        ("repeat=4", 2, 0, 8, False),
        ("max-turns=10", 1, 0, 3, False),
    ]
    assert document["guards"][0]["unlabelled"]["turns_at_stake"] == 4
    assert len(document["results"]) == 16


def test_the_runs_behind_a_figure_are_one_command_away(runs):
    lines = report(f"{runs} --guard repeat=2 --list").stdout.splitlines()
    (line,) = [line for line in lines if ", solved: " in line]
    assert "4 turns" in report(line.partition(": replay ")[2]).stdout


def test_with_no_labels_the_cap_comes_from_finished_runs(runs):
    document = as_json("backtest runs")
    assert [guard["guard"] for guard in document["guards"]] == ["spiral", "no-retry", "repeat", "max-turns"]
    assert document["recommended_max_turns"] == 26


def test_a_cap_on_cost_leaves_runs_with_no_tokens_unjudged(runs):
    assert as_json("backtest runs --guard max-cost=1")["guards"][0]["unjudged"] == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--solved 'nowhere/*'", "matches no run"),
        ("--solved '*' --unsolved 'bad/*'", "by --solved and by --unsolved"),
        ("--guard repeat=6..2", "rising range"),
    ],
)
def test_a_glob_or_range_that_cannot_be_meant_is_refused(runs, options, message):
    assert message in refusal(f"backtest runs {options}")
