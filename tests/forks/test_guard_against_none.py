"""Does this guard help? A guard beside a control that has the recording's own, and forks that cannot be judged."""

import itertools
from pathlib import Path

import pytest

import replay

from fake_model import failure
from harness import as_json, report
from scripted_model import call, say
from talk import agent, retrying, stubborn

GUARDS = """
import replay

class Hint(replay.Guard):
    def after_call(self, call):
        return replay.Advise("Think.") if call.turn == 2 else None

class Quiet(replay.Guard):
    pass
"""


def record(model, brain=retrying, **options):
    Path("mine.py").write_text(GUARDS)
    model.brain = brain
    with replay.record("run.jsonl", **options):
        agent()
    model.seen.clear()


def guards_that_acted(sample):
    return {action.guard for action in replay.load(sample["output"]).actions}


def heeds_a_guard(seen):
    return [say("I give up.")] if "refused" in seen.results[-1] else stubborn(seen)


def test_a_guard_is_compared_with_no_guard(model):
    record(model)
    model.brain = heeds_a_guard
    command = "fork run.jsonl --guard no-retry --control --samples 5 --fork-turns 2"
    document = as_json(command)
    assert [document[name]["value"] for name in ("good", "control", "effect")] == [1, 0, 1]
    assert document["sides"].endswith("the samples had the guard no-retry, and the control had no guard.")
    assert document["verdict"].startswith("The change helped")
    assert [guards_that_acted(document[side][0]) for side in ("samples", "controls")] == [{"no-retry"}, {"fork-turns"}]
    result = replay.experiment("run.jsonl", guards="no-retry", control=True, fork_turns=2)
    assert document["sides"] in result.page()
    assert document["sides"] in " ".join(report(command).stdout.split())


@pytest.mark.parametrize(
    ("guard", "turn"), [("repeat=2", 4), ("mine.py:Hint", 3), ("curate=1", 3), ("max-turns=2", 3), ("no-retry", 3)]
)
def test_both_sides_replay_the_same_turns_whatever_the_guard_does(model, guard, turn):
    record(model)
    model.brain = lambda seen: [say("Done.")]
    document = as_json(f"fork run.jsonl --guard {guard} --control")
    sides = [document[side][0] for side in ("samples", "controls")]
    assert [len(replay.load(each["output"]).turns) - each["turns"] for each in sides] == [turn - 1] * 2
    assert document["sides"].startswith(f"From turn {turn} on")
    assert (sides[1]["turns"], guards_that_acted(sides[1])) == (1, set())


@pytest.mark.parametrize(("turns_by_itself_after", "control"), [(7, 0), (3, 1)])
def test_a_fork_that_leaves_its_spiral_at_the_first_refusal_is_good(model, turns_by_itself_after, control):
    def brain(limit):
        return lambda seen: (
            [say("Done.")] if len(seen.steps) == limit or "refused" in "".join(seen.results[2:]) else stubborn(seen)
        )

    record(model, brain(7))
    model.brain = brain(turns_by_itself_after)
    document = as_json("fork run.jsonl --guard spiral --control")
    assert (document["good"]["value"], document["control"]["value"]) == (1, control)
    assert document["sides"].startswith("From turn 3 on")


def test_the_control_keeps_a_recorded_guard_that_never_had_to_act(model):
    record(model, guards=["max-turns=8"])
    model.brain = stubborn
    document = as_json("fork run.jsonl --guard no-retry --control")
    assert document["sides"].endswith("the control had the recording's own guard max-turns=8.")
    assert guards_that_acted(document["controls"][0]) == {"max-turns=8"}


def test_a_cassette_does_not_choose_the_code_of_a_guard(model):
    record(model, guards=["mine.py:Quiet"])
    again = as_json("fork run.jsonl --guard no-retry --guard mine.py:Quiet --control")
    assert again["sides"].endswith("the control had the recording's own guard mine.py:Quiet.")
    Path("mine.py").write_text("open('ran', 'w')")
    assert "mine.py:Quiet cannot be made again" in as_json("fork run.jsonl --guard no-retry --control")["sides"]
    assert not Path("ran").exists()


def test_with_an_edit_both_sides_keep_the_guards(model):
    record(model)
    model.brain = stubborn
    document = as_json("fork run.jsonl --set-result 1.1=Locked --guard max-turns=2 --control")
    assert document["sides"].endswith("1.1, and the control did not; both had the guard max-turns=2.")
    assert guards_that_acted(document["controls"][0]) == {"max-turns=2"}


@pytest.mark.parametrize(
    ("recorded", "given", "words"),
    [
        ([], "max-turns=50", "max-turns=50 never acts"),
        (["mine.py:Hint"], "max-turns=50", "max-turns=50 never acts"),
        (["mine.py:Hint"], "mine.py:Hint", "all is decided as it was"),
        (["max-turns=50"], "max-turns=50 --at 2", "was recorded with the guard"),
    ],
)
def test_a_guard_that_changes_nothing_spends_nothing(model, recorded, given, words):
    record(model, guards=recorded)
    said = report(f"fork run.jsonl --guard {given} --control --samples 3 -o forks", 1).stderr
    assert (words in said, "nothing was spent" in said, model.seen, Path("forks").exists()) == (True, True, [], False)


def test_a_cap_under_test_is_not_said_to_limit_the_control(model):
    record(model)
    assert "by max-cost" not in report("fork run.jsonl --at 2 --guard max-cost=0.01 --control").stderr


@pytest.mark.parametrize("check", ["", """--check 'grep -q Mended "$REPLAY_CASSETTE"'"""])
def test_a_fix_that_leads_past_the_recording_is_not_said_to_hurt(model, check):
    record(model)
    turns = itertools.count()

    def brain(seen):
        if "Look" not in seen.system:
            return [say("Mended.")]
        return stubborn(seen) if next(turns) % 4 == 0 else [call("read", path="elsewhere")]

    model.brain = brain
    document = as_json(f"fork run.jsonl --at 2 --append-system Look --control --samples 12 --fork-turns 1 {check}")
    assert [sample["good"] for sample in document["samples"]] == [False, None, None, None] * 3
    assert document["verdict"].startswith("There is no verdict")
    assert (document["finished"]["value"], document["effect"]["high"] > 0) == (0, True)


def test_forks_whose_model_failed_count_both_ways(model):
    record(model)
    answers = itertools.cycle([[call("read", path="bad")], failure(400)])
    model.brain = lambda seen: next(answers) if "Look" in seen.system else [say("Done.")]
    document = as_json("fork run.jsonl --at 2 --append-system Look --control --samples 6 --fork-turns 1")
    assert (document["effect"]["value"], "hurt" in document["verdict"]) == (-1, False)
