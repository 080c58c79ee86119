"""An experiment's folder keeps what was paid for."""

import json
from pathlib import Path

import pytest

import replay

from fake_model import failure
from harness import as_json, edit, refusal, report
from scripted_model import say
from talk import agent, retrying

COMPARE = "fork run.jsonl --guard no-retry --control -o forks --samples"


@pytest.fixture(autouse=True)
def spiral(model):
    model.brain = retrying
    with replay.record("run.jsonl"):
        agent()
    model.brain = lambda seen: [say("Done." if "refused" in seen.results[-1] else "Stuck.")]
    model.seen.clear()


def test_the_report_is_shown_again_from_the_folder_alone(model):
    printed = report(f"{COMPARE} 2 --price 1/1 --html first.html").stdout
    document = as_json(f"{COMPARE} 2 --price 1/1")
    Path("run.jsonl").unlink()
    assert (report("show forks").stdout, as_json("show forks")) == (printed, document)
    Path("forks").rename("moved")
    report("show moved --html page.html")
    assert document["sides"] in Path("page.html").read_text()
    assert Path("page.html").read_text() == Path("first.html").read_text().replace("in forks<", "in moved<")
    assert (as_json("show moved")["samples"][0]["output"], len(model.seen)) == ("moved/sample-001.jsonl", 4)
    assert (
        json.loads(Path("moved/forks.ledger").read_text().splitlines()[-1])["verdict"]["effect"] == document["effect"]
    )


def test_an_experiment_carries_on_where_the_budget_ended_it(model):
    cut = as_json(f"{COMPARE} 3 --price 1/1 --budget 0.000001", 3)
    assert (as_json("show forks"), "Not made: 5 of 6 forks" in report("show forks").stdout) == (cut, True)
    assert [each["good"] for each in as_json(f"{COMPARE} 3")["samples"]] == [True] * 3
    report(f"{COMPARE} 3")
    assert len(model.seen) == 6
    report(f"{COMPARE} 1 --force")
    assert len(model.seen) == 8


def test_an_unjudged_fork_is_not_tried_until_it_can_be_judged(model):
    answers = iter([[say("Done.")], failure(400)])
    model.brain = lambda seen: next(answers)
    assert as_json(f"{COMPARE} 1") == as_json(f"{COMPARE} 1")
    assert len(model.seen) == 2


def test_forks_of_another_question_are_not_mixed_in():
    report(f"{COMPARE} 1")
    assert "were made for another" in refusal(f"{COMPARE} 1 --append-system Think")


def test_a_mended_check_grades_the_kept_forks_again(model):
    Path("check.sh").write_text('grep -q Typo "$REPLAY_CASSETTE"')
    command = f"{COMPARE} 2 --check 'sh check.sh'"
    assert "make sure that the check can pass" in report(command).stdout
    Path("check.sh").write_text('tail -n 3 "$REPLAY_CASSETTE" | grep -q Done')
    assert (as_json(command)["effect"]["value"], as_json("show forks")["effect"]["value"], len(model.seen)) == (1, 1, 4)


def test_the_folder_of_a_broken_set_up_can_be_taken_again(model):
    working, model.brain = model.brain, lambda seen: failure(401)
    report(f"{COMPARE} 2", 2)
    assert as_json("show forks")["effect"] is None
    model.brain = working
    assert as_json(f"{COMPARE} 2")["good"]["value"] == 1


def test_a_damaged_ledger_is_named():
    report(f"{COMPARE} 1")
    edit("forks/forks.ledger", '"turns": 1', '"turns": "one"')
    assert "forks.ledger is damaged" in refusal("show forks")
