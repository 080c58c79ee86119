"""`replay.experiment` and `replay.bisect`, as a notebook or a script calls them."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import replay

from harness import BARE_AGENT, HOSTILE, SPIRAL, as_json
from scripted_model import call, say
from talk import agent, retrying, stubborn

COMMAND = [sys.executable, Path(BARE_AGENT)]


def directly(work):
    return work()


def in_an_event_loop(work):
    async def cell():
        return work()

    return asyncio.run(cell())


def on_another_thread(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()


anywhere = pytest.mark.parametrize("where", [directly, in_an_event_loop, on_another_thread])


def gives_up_when_told(seen):
    return [say("I give up.")] if "Stop." in seen.prompts else stubborn(seen)


@pytest.fixture
def spiral(model):
    model.brain = retrying
    with replay.record("run.jsonl") as session:
        agent()
    model.brain = gives_up_when_told
    return session.run


@anywhere
def test_an_experiment_gives_what_the_command_prints(spiral, where, capfd):
    options = {"say": {3: "Stop."}, "samples": 5, "control": True, "fork_turns": 4, "price": (3, 15), "output": "forks"}
    result = where(lambda: replay.experiment(spiral, **options))
    assert capfd.readouterr() == ("", "")
    assert (result.good.value, result.control.value, result.effect.value) == (1, 0, 1)
    assert repr(result) == "<Experiment: 5 of 5 samples good, 0 of 5 controls good>"
    assert "The change helped" in result._repr_html_()
    line = "fork run.jsonl --say 3=Stop. --samples 5 --control --fork-turns 4 --price 3/15 -o forks --force"
    assert result.to_dict() == as_json(line)


@pytest.mark.parametrize(
    ("where", "command"), [(directly, COMMAND), (on_another_thread, shlex.join(map(str, COMMAND)))]
)
def test_an_agents_output_goes_beside_its_fork(model, where, command, capfd):
    model.brain = retrying
    as_json(["record", "-o", "run.jsonl", "--", *COMMAND])
    options = {"at": 2, "samples": 2, "jobs": 2, "tools": "live", "check": "echo fine", "output": "forks"}
    with pytest.warns(UserWarning, match="has no workspace=, so each fork works in a copy") as caught:
        result = where(lambda: replay.experiment("run.jsonl", command=command, **options))
    assert {each.filename for each in caught} == {__file__}
    assert [sample.good for sample in result.samples] == [True, True]
    assert capfd.readouterr() == ("", "")
    assert Path("forks/sample-002.log").read_text().strip()


def test_a_first_fork_that_diverges_is_raised(spiral, model):
    model.seen.clear()
    with pytest.raises(replay.Diverged, match="turn 1"):
        replay.experiment(spiral, command=COMMAND, at=3, samples=3, tools="live", shared_folder=True)
    assert model.seen == []


def test_a_spent_budget_warns_and_keeps_what_was_paid_for(spiral):
    with pytest.warns(UserWarning, match=r"the budget is spent, after \d+ of 500 samples"):
        result = replay.experiment(spiral, say={3: "Stop."}, samples=500, budget=0.02, price=(3, 15))
    assert 0 < sum(sample.cost for sample in result.counted) <= 0.02


def test_ctrl_c_ends_the_forks_and_the_caller(spiral, model):
    def interrupting(seen):
        os.kill(os.getpid(), signal.SIGINT)
        return [say("Done.")]

    model.brain = interrupting
    with pytest.warns(UserWarning, match="interrupted.*The forks are in forks"), pytest.raises(KeyboardInterrupt):
        replay.experiment(spiral, at=3, samples=50, output="forks")
    assert len(list(Path("forks").iterdir())) < 50


@anywhere
def test_a_bisection_names_the_turn(model, where, capfd):
    def brain(second):
        def reply(seen):
            paths = ["a", second, HOSTILE][len(seen.steps) :]
            return [call("read", path=paths[0])] if paths else [say("Lost." if "slip" in str(seen.steps) else "Done.")]

        return reply

    model.brain = brain("slip")
    with replay.record("run.jsonl"):
        agent()
    model.brain = brain("a")
    check = 'grep -q Done "$REPLAY_CASSETTE"'
    with pytest.warns(UserWarning, match="with no command a fork has no files"):
        report = where(lambda: replay.bisect(replay.load("run.jsonl"), check=check, output="forks"))
    assert capfd.readouterr() == ("", "")
    assert (report.turn, repr(report).startswith("<Bisect: Turn 2 doomed the run")) == (2, True)
    assert "Turn 2 doomed" in report._repr_html_()
    assert report.to_dict() == as_json(["bisect", "run.jsonl", "--check", check, "-o", "forks"])


@pytest.mark.filterwarnings("ignore:with no command")
def test_a_bisection_with_no_answer_says_how_to_carry_on(spiral):
    with pytest.warns(UserWarning, match="no forks are left.* with output='forks' and a higher max_forks="):
        assert replay.bisect(spiral, max_forks=1, output="forks").turn is None


@anywhere
def test_a_bisection_of_files_shows_the_change_as_text(model, where):
    commands = ["echo right > total", "echo '<img src=x>' > total", "touch b"]
    model.brain = lambda seen: [call("read", path=each) for each in commands[len(seen.steps) :][:1]] or [say("Done.")]
    with replay.record("../run.jsonl", workspace="."):
        agent(lambda name, args: subprocess.getoutput(args["path"]))
    report = where(lambda: replay.bisect("../run.jsonl", files=True, check="grep -qs right total"))
    assert report.turn == 2
    assert "+&amp;lt;img src=x&amp;gt;" in report._repr_html_()
    assert report.to_dict() == as_json("bisect ../run.jsonl --files --check 'grep -qs right total'")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": "3"}, "samples= takes a whole number from 1 up, and not '3'"),
        ({"samples": 0}, "samples= takes a whole number"),
        ({"jobs": True}, "jobs= takes a whole number from 1 to 256"),
        ({"control": "no"}, "control= takes True or False"),
        ({"control": True}, "control=True needs something to compare: a guard, an edit, model= or append_system="),
        ({"command": 7}, "command= takes a list of words"),
        ({"command": "python 'agent.py"}, "quotes are closed"),
        ({"command": ["--force"], "shared_folder": True, "at": 2}, r"'--force' is not found.* command=\["),
        ({"check": len}, "check= takes a text"),
        ({"guards": 7}, "guards= takes names"),
        ({"hooks": len}, "hooks= takes a text"),
        ({"price": (3, 15, 1)}, r"price= takes .* such as \(3, 15\)"),
        ({"budget": "5"}, "budget= takes a number of dollars"),
        ({"output": 7}, "output= takes a path"),
        ({"say": 7}, "say= takes a mapping"),
        ({"set_result": {99: "x"}}, r'set_result\["99"\]: .* has only 6 turns'),
    ],
)
def test_an_argument_that_cannot_work_is_named(model, options, message):
    with pytest.raises(replay.UsageError, match=message):
        replay.experiment(SPIRAL, **options)
    assert model.seen == []
