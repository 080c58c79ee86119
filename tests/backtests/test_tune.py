"""`replay tune`: its line does what it says, and its share of false alarms holds on new runs."""

import json
import random
import re
import runpy
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.commands.backtest.score import Scorer
from replay.commands.tune.calibration import Line, LineFigures, Ranking, solved_needed
from replay.commands.tune.profiles import profile_of
from replay.importers import load_run
from replay.model.run import Run
from replay.model.turns import ToolCall, Turn
from replay.model.usage import Usage

from harness import DATA, ROOT, as_json, needs_data, refusal, report


def messages(results):
    said = [{"role": "user", "content": "Go."}]
    for at, result in enumerate(results):
        call = {
            "id": f"c{at}",
            "type": "function",
            "function": {"name": "read", "arguments": json.dumps({"a": result})},
        }
        said += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{at}", "content": result},
        ]
    return said


def write_runs(solved=60, unsolved=20, tasks=1000):
    """A log with no costs. Unsolved runs go round in circles, and so does one solved run in twenty."""
    dice, lines = random.Random(1), []
    for number in range(solved + unsolved):
        results = ["".join(dice.choices("ghijklmnop", k=12)) for _ in range(dice.randint(3, 30))]
        if number >= solved or number % 20 == 0:
            results = results[:1] * 32
        lines.append({"task": f"t{number % tasks}", "solved": number < solved, "messages": messages(results)})
    Path("runs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return "runs.jsonl"


def run_of(turns, solved, prompt="Go.", tokens=None, model="gpt-4o", task=None):
    usage = tokens and Usage(tokens, 50)
    made = (
        Turn(at + 1, text=f"{tokens}", prompt=None if at else prompt, usage=usage, model=model) for at in range(turns)
    )
    return Run(tuple(made), solved=solved, task=task)


def runs_with_costs(unsolved_tokens=9000):
    dice = random.Random(1)
    solved = [run_of(dice.randint(2, 9), True, f"s{at}", dice.randint(2000, 9000)) for at in range(40)]
    return solved + [run_of(dice.randint(5, 15), False, f"u{at}", unsolved_tokens) for at in range(10)]


def agrees_with_backtest(runs, guard, figures):
    [scored] = replay.backtest(runs, guards=guard).guards
    return figures["given"] == {"acted_on_solved": scored.acted_on_solved, "turns_at_stake": scored.turns_at_stake}


def test_runs_with_no_costs_get_a_turn_cap_and_learn_what_spiral_would_add():
    command = f"tune {write_runs()} --false-alarms 10%"
    document, printed = as_json(command), report(command).stdout
    assert printed.splitlines()[-1].split()[1::2] == document["guards"] == [document["cap"]["guard"]]
    assert agrees_with_backtest("runs.jsonl", document["guards"], document)
    assert 0 < document["given"]["acted_on_solved"] < 6
    assert document["interval"]["low"] < document["false_alarms"] < document["interval"]["high"]
    assert document["cost_cap"] is document["money_at_stake"] is None
    assert document["with_spiral"]["guards"] == [*document["guards"], "spiral"]
    assert document["with_spiral"]["at_stake"] > 2 * document["at_stake"] > 0
    assert printed == report(command.replace("10%", "0.1")).stdout


def test_runs_with_costs_get_the_lowest_cost_cap_that_keeps_the_aim():
    runs = runs_with_costs()
    result = replay.tune(runs, false_alarms="10%")
    document = result.to_dict()
    assert result.guards == [document["cost_cap"]["guard"]]
    for cap in (document["cost_cap"], document["cap"]):
        assert agrees_with_backtest(runs, cap["guard"], cap)
    assert result.money_at_stake > document["cap"]["money_at_stake"] > 0
    a_step_lower = f"max-cost={float(result.guards[0].partition('=')[2]) - 0.001}"
    assert [each.acted_on_solved for each in replay.backtest(runs, guards=[*result.guards, a_step_lower]).guards] == [
        3,
        4,
    ]
    assert "whole output limit" in document["cautions"][0]
    assert result.page().count("<polyline") == 2
    assert replay.tune(runs[::-1], false_alarms="10%").guards == result.guards


def test_the_cap_is_on_turns_when_failed_runs_are_long_and_cheap():
    result = replay.tune(runs_with_costs(unsolved_tokens=100), false_alarms="10%")
    assert result.guards == ["max-turns=9"]
    assert result.money_at_stake > result.to_dict()["cost_cap"]["money_at_stake"] == 0


@pytest.mark.parametrize("lack", [{}, {"tokens": 10, "model": "our-own"}], ids=["no tokens", "no price"])
def test_one_run_that_max_cost_cannot_judge_puts_the_cap_on_turns(lack):
    result = replay.tune([*runs_with_costs(), run_of(3, True, **lack)], false_alarms="10%")
    assert result.guards == ["max-turns=9"]
    assert "for 1 of the 51 runs" in result.verdict()
    assert result.money_at_stake > 0


def test_runs_that_cost_nothing_get_a_turn_cap():
    runs = [run_of(3 if at else 9, at > 0, str(at), 100, "qwen/qwen3-8b:free") for at in range(11)]
    assert replay.tune(runs, false_alarms="10%").guards == ["max-turns=3"]


STEPS = st.tuples(st.integers(1, 2), st.integers(1, 9000), st.lists(st.sampled_from(["ok", "Error: no"]), max_size=2))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(STEPS, min_size=1, max_size=12), st.integers(1, 12), st.integers(1, 150), st.booleans())
def test_a_profile_agrees_with_backtest(steps, turn_limit, mills, spiral):
    turns = []
    for number, (conversation, tokens, texts) in enumerate(steps, 1):
        calls = (ToolCall("read", {"a": text}, "c", number, at, text, "Error" in text) for at, text in enumerate(texts))
        turns.append(Turn(number, conversation, calls=tuple(calls), usage=Usage(tokens, 100), model="gpt-4o"))
    run = Run(tuple(turns), solved=False)
    profile = profile_of(run)
    lines = [Line("max-turns", turn_limit, spiral), Line("max-cost", mills / 1000, spiral)]
    for line in (*lines, Line("max-cost", profile.needs["max-cost"].highest)):
        stakes = [each.stake for each in Scorer(line.guards, None).score(run).verdicts]
        figures = LineFigures().add(line, [profile])
        assert figures.turns_at_stake == max(stake.turns for stake in stakes)
        assert figures.cost_at_stake == pytest.approx(max(stake.cost.known for stake in stakes))


def test_a_cassette_needs_room_for_each_calls_worst_case():
    run = replace(load_run(str(ROOT / "cassettes" / "invoices-spiral.jsonl")), solved=True)
    need = profile_of(run).needs["max-cost"].highest
    caps = replay.backtest([run], guards=[f"max-cost={need}", f"max-cost={need * 0.99}"]).guards
    assert [each.acted_on_solved for each in caps] == [0, 1]
    assert need > run.cost


def test_a_cap_counts_the_turn_that_a_guard_kept_from_being_made():
    report(["play", ROOT / "cassettes" / "invoices-spiral.jsonl", "--guard", "max-turns=3", "-o", "stopped.jsonl"])
    profile = profile_of(replace(load_run("stopped.jsonl"), solved=True))
    assert [Line("max-turns", limit).turns_made(profile) for limit in (2, 3, 4)] == [2, 3, None]


TASK = st.lists(st.tuples(st.integers(1, 9), st.booleans()), max_size=4).map(lambda runs: [(3, True), *runs])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(TASK, min_size=2, max_size=8), st.integers(1, 50))
def test_each_task_meets_the_cap_that_the_other_tasks_give(lengths, aim):
    tasks, target = [[profile_of(run_of(*run)) for run in task] for task in lengths], Fraction(aim, 100)
    expected = LineFigures()
    for task in tasks:
        expected.add(Ranking("max-turns", [other for other in tasks if other is not task]).line(target), task)
    assert Ranking("max-turns", tasks).held_out(target) == expected


@pytest.mark.parametrize("prompt", ["Task {}.", "Go.", ""], ids=["five prompts", "one prompt", "no prompt"])
def test_copies_of_five_runs_count_as_five(prompt):
    runs = [run_of(turns, True, prompt.format(turns)) for turns in range(3, 8)] * 30
    document = replay.tune([*runs, run_of(20, False)]).to_dict()
    assert (document["guards"], document["solved_tasks"], document["false_alarms"]) == (["max-turns=7"], 5, 0.2)
    assert document["interval"]["high"] > 0.6
    assert "The aim is missed" in document["cautions"][0]


def test_copies_of_one_run_count_as_one():
    document = replay.tune([run_of(3, True)] * 50 + [run_of(20, False)]).to_dict()
    assert (document["guards"], document["solved_tasks"]) == (["max-turns=3"], 1)
    assert document["interval"]["high"] > 0.75
    assert "copies of one run" in document["cautions"][0]


def test_a_task_name_comes_before_the_prompt_and_the_cap_is_set_on_runs():
    runs = [run_of(at + 1, at < 39, f"p{at % 3}") for at in range(40)]
    by_prompt = replay.tune(runs, false_alarms="10%").to_dict()
    by_name = replay.tune([replace(run, task=str(at)) for at, run in enumerate(runs)], false_alarms="10%").to_dict()
    assert (by_prompt["solved_tasks"], by_name["solved_tasks"]) == (3, 39)
    assert by_prompt["guards"] == by_name["guards"] == ["max-turns=36"]
    assert by_prompt["interval"]["high"] > 2 * by_name["interval"]["high"]


def test_one_large_task_does_not_narrow_the_interval():
    runs = [run_of(3, True, str(at)) for at in range(30)] + [run_of(3, True)] * 200 + [run_of(9, False)]
    assert replay.tune(runs).to_dict()["interval"]["high"] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("world", ["No costs", "Prices vary widely", "Failed runs have cheaper turns"])
def test_the_aim_holds_on_new_runs_and_a_turn_cap_saves_no_more(world, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks" / "tune_simulation.py"))
    trials = script["Trials"](script["made_up_splits"](script["WORLDS"][world], 150), Fraction(5, 100))
    assert 0.03 < trials.mean("false_alarms") < 0.055
    assert sum(best.cost_at_stake - 0.95 * turn_cap.cost_at_stake for best, turn_cap in trials.pairs) >= 0


def test_too_few_solved_runs_are_told_how_many_are_needed():
    message = refusal(f"tune {write_runs(solved=49)}")
    assert (
        "2% false alarms needs at least 50 solved runs, and these have 49. Add runs, or use --false-alarms 3%"
        in message
    )
    assert refusal(f"tune {write_runs(solved=0)}").rstrip(".\n").endswith("these have 0. Add runs")


def test_as_many_solved_runs_as_were_asked_for_are_enough():
    assert as_json(f"tune {write_runs(solved=50)}")["given"]["acted_on_solved"] == 0


@pytest.mark.parametrize(
    ("runs", "cause"), [({"unsolved": 0}, "nothing is at stake"), ({"tasks": 1}, "belong to too few tasks")]
)
def test_runs_that_can_show_nothing_are_refused(runs, cause):
    assert cause in refusal(f"tune {write_runs(**runs)} --false-alarms 10%")


@pytest.mark.parametrize(
    ("cause", "texts"),
    [
        ("could be a share or a percentage", ["2", "1", "0.5"]),
        ("must be above 0%", ["0", "0%", "51%", "200"]),
        ("is no share", ["-1%", "nan", "2,5%", "", "2%%"]),
    ],
)
def test_a_doubtful_share_is_refused(cause, texts):
    for text in texts:
        assert cause in refusal(["tune", "runs.jsonl", f"--false-alarms={text}"])


def test_runs_with_no_outcome_are_refused():
    Path("new.json").write_text(json.dumps(messages(["a"])))
    assert "no run has an outcome" in refusal("tune new.json")


def tune_a_mixed_folder():
    Path("<b>.jsonl").write_text(Path(write_runs(solved=40)).read_text()[:100])
    Path("new.json").write_text(json.dumps(messages(["a"])))
    return report("tune runs.jsonl '<b>.jsonl' new.json --false-alarms 12% --html page.html", 2).stdout


def test_unlabelled_runs_and_damaged_files_are_left_out_and_named(once):
    assert "Left out 1 unlabelled run and 1 damaged file." in once(tune_a_mixed_folder)
    assert "&lt;b&gt;.jsonl" in Path("page.html").read_text()


def test_the_page_has_the_curve_and_the_printed_line(once):
    printed, page = once(tune_a_mixed_folder), Path("page.html").read_text()
    assert [len(points.split()) for points in re.findall(r'points="(.*?)"', page)] == [7]
    assert printed.splitlines()[-1] in page


def test_a_page_is_not_overwritten_without_force(once):
    once(tune_a_mixed_folder)
    assert "--force" in refusal("tune runs.jsonl --html page.html")


def test_the_manual_says_how_many_runs_are_needed():
    needed = " | ".join(str(solved_needed(Fraction(aim, 100))) for aim in (1, 2, 5, 10))
    assert f"| Solved runs needed | {needed} |" in (ROOT / "docs" / "tune.md").read_text()


@pytest.mark.outside
@needs_data
def test_the_example_in_the_manual_is_current():
    folder = DATA / "coding" / "swebench-mini"
    printed = report(["tune", folder, "--labels", folder / "labels.csv"]).stdout
    assert printed in (ROOT / "docs" / "tune.md").read_text(), printed
