"""`replay tune`: its line does what it says, and its share of false alarms holds on new runs."""

import json
import random
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.commands.backtest.score import Scorer
from replay.commands.corpus import Corpus
from replay.commands.options import Options
from replay.commands.tune import calibration
from replay.commands.tune import calibration as validation
from replay.commands.tune.calibration import Family, Line, LineFigures, Profile, fit, profile_of, recommend
from replay.commands.tune.report import TuneResult
from replay.guards.spec import specs_for
from replay.guards.stall import LOWEST_LIMIT
from replay.guards.trials import decisions
from replay.importers import load_run, read_runs
from replay.model.prices import turns_after
from replay.model.run import Run
from replay.model.turns import ToolCall, Turn
from replay.render.console import Terminal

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


def write_runs(solved=60, unsolved=20, looping=True, tasks=1000, path="runs.jsonl"):
    """Unsolved runs either go round in circles, or learn all the way and are long."""
    dice, lines = random.Random(1), []
    for number in range(solved + unsolved):
        results = ["".join(dice.choices("ghijklmnop", k=12)) for _ in range(dice.randint(3, 30))]
        if number >= solved:
            more = ["".join(dice.choices("ghijklmnop", k=12)) for _ in range(30)]
            results = results[:2] * 12 if looping else results + more
        elif number % 20 == 0:
            results += results[-1:] * 6
        lines.append({"task": f"t{number % tasks}", "solved": number < solved, "messages": messages(results)})
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def driven(run, guards):
    """The turns at stake when the real driver has all of the guards at once."""
    first = next((action for action in decisions(run, specs_for(guards)) if action.acts), None)
    return None if first is None else len(turns_after(run.turns, first.turn, first.moment == "before_turn"))


def test_the_printed_line_acts_on_the_runs_that_tune_says():
    command = f"tune {write_runs()} --false-alarms 10%"
    document, printed = as_json(command), report(command).stdout
    guards = printed.splitlines()[-1].split()[1::2]
    assert guards == document["guards"] != [document["cap"]["guard"]]
    stakes = [(run.solved, driven(run, guards)) for run in read_runs("runs.jsonl")]
    assert document["given"] == {
        "acted_on_solved": sum(stake is not None for solved, stake in stakes if solved),
        "turns_at_stake": sum(stake or 0 for solved, stake in stakes if not solved),
    }
    assert 0 < document["given"]["acted_on_solved"] <= 6
    assert document["at_stake"] > 2 * document["cap"]["at_stake"]
    assert document["interval"]["low"] < document["false_alarms"] < document["interval"]["high"]


STEPS = st.tuples(st.integers(1, 2), st.lists(st.sampled_from(["apple", "pear", "Error: no"]), max_size=2))
LIMITS = st.none() | st.integers(LOWEST_LIMIT, LOWEST_LIMIT + 6)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(STEPS, min_size=4, max_size=25), st.builds(Line, LIMITS, LIMITS, st.booleans()))
def test_a_profile_agrees_with_the_driver_and_with_backtest(steps, line):
    turns = []
    for number, (conversation, texts) in enumerate(steps, 1):
        calls = (ToolCall("read", {"a": text}, "c", number, at, text, "Error" in text) for at, text in enumerate(texts))
        turns.append(Turn(number, conversation, calls=tuple(calls)))
    run = Run(tuple(turns), solved=False)
    alone = [each.stake.turns for each in Scorer(line.guards, None).score(run).verdicts if each.first_turn]
    assert line.stake(profile_of(run)) == driven(run, line.guards) == max(alone, default=None)


def test_a_cap_counts_the_turn_that_a_guard_kept_from_being_made():
    report(["play", ROOT / "cassettes" / "invoices-spiral.jsonl", "--guard", "max-turns=3", "-o", "stopped.jsonl"])
    run = replace(load_run("stopped.jsonl"), solved=True)
    stakes = [Line(cap).stake(profile_of(run)) for cap in (2, 3, 4)]
    assert stakes == [driven(run, [f"max-turns={cap}"]) for cap in (2, 3, 4)] == [1, 0, None]


def drawn(dice, solved):
    """No family is much better than another, so a choice that saw the calibrating runs would follow their luck."""
    cap, stall = (range(dice.randint(50, 400 if solved else 430), 0, -1) for _ in range(2))
    return Profile(solved, None, 500, cap, stall, 100 if dice.random() < 0.03 else None)


def chance_of_alarm(line):
    quiet = 0.97 if line.spiral else 1
    for limit in filter(None, (line.cap, line.stall)):
        quiet *= min((limit - 50) / 351, 1)
    return 1 - quiet


def simulated(trials, line_for):
    dice = random.Random(2)
    lines = [line_for([drawn(dice, at < 39) for at in range(59)]) for _ in range(trials)]
    assert len({(bool(line.cap), bool(line.stall)) for line in lines}) == 3
    return fmean(map(chance_of_alarm, lines))


def test_the_share_holds_on_new_runs_whichever_guards_are_chosen():
    def line_for(runs):
        return fit([[run] for run in runs], Fraction(1, 10)).line

    assert 0.08 < simulated(1000, line_for) < 0.102

    def peeking_line_for(runs):
        solved, unsolved = runs[:39], runs[39:]
        lines = [family.line(family.needs(solved)[3]) for family in calibration._families(solved)]
        return max(lines, key=lambda line: LineFigures().add(line, unsolved).turns_at_stake)

    assert simulated(400, peeking_line_for) > 0.11


def test_the_share_holds_when_the_cap_may_take_over(monkeypatch):
    monkeypatch.setattr(validation, "MOST_SHUFFLES", 1)
    assert simulated(200, lambda runs: recommend(runs, Fraction(1, 10)).best.line) < 0.105


@settings(max_examples=100, derandomize=True)
@given(st.builds(Family, st.booleans(), st.integers(100, 400), st.integers(0, 30)), st.randoms())
def test_a_family_acts_on_a_run_at_just_the_settings_below_its_need(family, dice):
    run = Profile(True, None, 40, (1,) * dice.randint(0, 39), (1,) * dice.randint(0, 20), dice.choice([None, 0]))
    acting = [setting for setting in range(LOWEST_LIMIT, 60) if family.line(setting).stake(run) is not None]
    assert acting == list(range(LOWEST_LIMIT, family.needed_by(run)))


def test_no_run_meets_a_line_that_its_task_had_a_part_in(monkeypatch):
    dice, seen, met = random.Random(3), [], []
    runs = [drawn(dice, at % 4 > 0)._replace(task=str(at % 25)) for at in range(100)]

    def watched_fit(tasks, target):
        seen[:] = [run.task for task in tasks for run in task]
        return fit(tasks, target)

    monkeypatch.setattr(validation, "fit", watched_fit)
    monkeypatch.setattr(LineFigures, "add", lambda self, line, runs: met.extend(run.task in seen for run in runs))
    validation.cross_validate(validation._tasks(runs), Fraction(1, 10))
    assert met
    assert not any(met)


def test_the_cap_is_recommended_when_it_wins():
    command = f"tune {write_runs(looping=False, tasks=20)} --false-alarms 0.1"
    document, printed = as_json(command), report(command).stdout
    assert document["guards"] == [document["cap"]["guard"]]
    assert document["at_stake"] == document["cap"]["at_stake"] > 0.2
    assert "A turn cap wins" in printed
    assert "The solved runs come from 20 tasks" in printed
    assert printed == report(command.replace("0.1", "10%")).stdout


def test_too_few_solved_runs_are_told_how_many_are_needed():
    message = refusal(f"tune {write_runs(solved=65)}")
    assert "2% false alarms needs at least 66 solved runs (49 to calibrate" in message
    assert "these have 65. Add runs, or use --false-alarms 3%" in message


def test_as_many_solved_runs_as_were_asked_for_are_enough():
    assert as_json(f"tune {write_runs(solved=66)}")["given"]["acted_on_solved"] <= 1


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


def test_the_page_has_both_curves_and_the_printed_line(once):
    printed, page = once(tune_a_mixed_folder), Path("page.html").read_text()
    assert [len(points.split()) for points in re.findall(r'points="(.*?)"', page)] == [6, 6]
    assert printed.splitlines()[-1] in page


def test_a_page_is_not_overwritten_without_force(once):
    once(tune_a_mixed_folder)
    assert "--force" in refusal("tune runs.jsonl --html page.html")


def test_the_manual_says_how_many_runs_are_needed():
    needed = " | ".join(str(validation.solved_needed(Fraction(aim, 100))) for aim in (1, 2, 5, 10))
    assert f"| Solved runs needed | {needed} |" in (ROOT / "docs" / "tune.md").read_text()


def public_figures():
    """The example, the table's rows and the average, as docs/tune.md has them."""
    rows, ratios, example = [], [], None
    for name, labels in (("swebench-mini", DATA / "coding" / "swebench-mini" / "labels.csv"), ("terminal-bench", None)):
        corpus = Corpus([str(DATA / "coding" / name)], Options(labels=labels), lambda warning: None)
        runs = list(corpus.map(profile_of))
        for aim in (2, 5):
            tuning = recommend(runs, Fraction(aim, 100))
            _, search, cap = tuning.validation
            example = example or TuneResult(tuning, runs, 0, {})
            ratios.append(search.at_stake / cap.at_stake)
            shares = " | ".join(f"{each.false_alarms:.1%} | {each.at_stake:.1%}" for each in (search, cap))
            rows.append(f"| `{name}` | {aim}% | {shares} | {ratios[-1]:.2f} | `{' '.join(tuning.best.line.guards)}` |")
    return example, "\n".join(rows), f"The mean of the four ratios is {fmean(ratios):.2f}."


@pytest.mark.outside
@needs_data
def test_the_figures_in_the_manual_are_current(capsys):
    example, rows, mean = public_figures()
    example.show(Terminal())
    manual = (ROOT / "docs" / "tune.md").read_text()
    for text in (rows, mean, capsys.readouterr().out):
        assert text in manual, text


def test_with_many_runs_a_guard_is_not_chosen_for_what_it_does_beyond_the_aim():
    dice = random.Random(4)
    runs = [drawn(dice, at % 3 > 0) for at in range(15_000)]  # spiral acts on 3% of them
    assert 0.012 < chance_of_alarm(fit([[run] for run in runs], Fraction(1, 50)).line) < 0.024
