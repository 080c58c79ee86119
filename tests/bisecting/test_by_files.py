"""`bisect --files`: the turn whose changes made a check start to fail."""

import math
import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.commands.bisect.by_files import search
from replay.commands.forking.judging import Grade

from harness import SPIRAL, as_json, refusal, report
from scripted_model import call, say
from talk import agent

COMMANDS = ["ls", "echo 1 > a", "echo right > total", "echo 2 > a", "ls", "echo wrong > total", "echo 3 > a", "touch b"]


@pytest.fixture
def _recorded(model):
    model.brain = lambda seen: [call("read", path=each) for each in COMMANDS[len(seen.steps) :][:1]] or [say("Done.")]
    with replay.record("../run.jsonl", workspace="."):
        agent(lambda name, args: subprocess.getoutput(args["path"]))
    model.seen.clear()


@pytest.mark.usefixtures("_recorded")
@pytest.mark.parametrize(
    ("check", "turn", "words"),
    [
        ("! grep -qs wrong total; status=$?; echo wrong > total; exit $status", 6, "-right\n  +wrong"),
        ("grep -qs right total", 6, "Turn 6's changes made the check fail"),
        ("grep -qs 2 a && exit 125; ! grep -qs wrong total", None, "One of the turns 4, 6, 7"),
        ("true", None, "no turn to find"),
        ("false", None, "never passed"),
    ],
)
def test_bisect_finds_the_turn_in_copies_and_with_no_model(model, check, turn, words):
    command = ["bisect", "../run.jsonl", "--files", "--check", check]
    assert as_json(command, None)["turn"] == turn
    assert words in report(command, None).stdout
    assert (model.seen, Path("total").read_text(), list(Path("..").glob("replay-fork-*"))) == ([], "wrong\n", [])


def test_bisect_needs_recorded_files_and_a_check():
    assert "holds no files" in refusal(f"bisect {SPIRAL} --files --check true")
    assert "--check" in refusal(f"bisect {SPIRAL} --files")


@given(st.integers(1, 300).flatmap(lambda last: st.tuples(st.just(last), st.integers(1, last))))
def test_bisect_takes_as_few_checks_as_halving(case):
    last, broken = case
    finding = search(list(range(last + 1)), lambda turn: Grade(turn < broken, ""))
    assert finding.turn == broken
    assert len(finding.grades) <= 2 + math.ceil(math.log2(last))


def test_a_check_that_fails_one_time_in_five_names_no_wrong_turn():
    luck = random.Random(5)
    found = [search(list(range(17)), lambda turn: Grade(turn < 11 and luck.random() > 0.2, "")) for _ in range(100)]
    assert {each.turn for each in found} <= {11, None}
    assert sum(each.turn == 11 for each in found) >= 95


@pytest.mark.usefixtures("_recorded")
def test_a_flaky_check_is_reported_and_the_folder_keeps_the_report():
    count = Path("../count").resolve()
    check = f"echo >> {count}; test $(wc -l < {count}) != 3 && ! grep -qs wrong total"
    printed = report(["bisect", "../run.jsonl", "--files", "--check", check, "-o", "../kept"]).stdout
    assert printed.startswith("Turn 6's changes made the check fail")
    assert "The check is flaky: on the very same files, it passed 5 of 6 times after turn 4" in printed
    Path("../run.jsonl").unlink()
    assert (report("show ../kept").stdout, as_json("show ../kept")["flaky"]) == (printed, True)
    report("show ../kept --html ../page.html")
    assert "The check is flaky" in Path("../page.html").read_text()


@pytest.mark.usefixtures("_recorded")
def test_a_check_that_cannot_work_gives_no_answer_unless_a_turn_made_it_so():
    broken = "python -S -c 'import no_such_module'"
    assert (
        "No module named 'no_such_module'" in report(["bisect", "../run.jsonl", "--files", "--check", broken], 2).stderr
    )
    assert as_json(["bisect", "../run.jsonl", "--files", "--check", f"! grep -qs wrong total || {broken}"])["turn"] == 6
