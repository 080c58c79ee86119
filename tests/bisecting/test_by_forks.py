"""`bisect`: the turn after which good outcomes became rare."""

import json
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import replay as library
from replay.commands.agents import Caller
from replay.commands.bisect import bisect
from replay.commands.options import Options
from replay.importers import load_run
from replay.runner.child import Interruption

from fake_model import failure
from harness import BARE_AGENT, HOSTILE, ROOT, as_json, refusal, replay, report
from scripted_model import call, say
from talk import agent

pytestmark = pytest.mark.slow

BISECT = "bisect ../run.jsonl -o forks"
CHECK = """--check 'grep -q Done "$REPLAY_CASSETTE"'"""


def slipping(chance, right="b"):
    """Reads a, b and c. If it reads the wrong file for b, it goes on for a while, and then repeats itself."""
    luck = random.Random(1)

    def brain(seen):
        turn = len(seen.steps) + 1
        if turn == 2 and luck.random() < chance:
            return [call("read", path="wrong")]
        if turn <= 3:
            return [call("read", path=("a", right, "c")[turn - 1])]
        if "wrong" not in str(seen.steps):
            return [say("Done.")]
        return [call("read", path="b")] if turn < 13 else [say("I give up.")]

    return brain


@pytest.fixture(autouse=True)
def _recorded(model):
    model.brain = slipping(1)
    with library.record("../run.jsonl"):
        agent()
    model.brain = slipping(0.1)
    model.seen.clear()


def test_the_demo_finds_the_slip_and_one_edit_beats_its_control():
    told = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py", "expenses"], text=True)
    recording, bisecting, forking = told.split("\n$ replay ")[1:]
    assert "Spiral: submit(dollars=520) 5 times, turns 8-12" in recording
    assert re.search(r"Turn 3 doomed the run.*rates-2025.*good forks.*rates-2026.*--set-args '3\.1=", bisecting, re.S)
    assert "The change helped" in forking


def test_bisect_finds_the_turn_and_its_fix_can_be_run():
    found = as_json(f"{BISECT} --html page.html")
    assert (found["turn"], found["answer"], found["probability"] >= 0.9) == (2, "turn", True)
    assert sum(row["forks"] for row in found["turns"]) == found["forks"] == len(list(Path("forks").glob("*.jsonl")))
    assert found["instead"][0]["calls"] == [{"name": "read", "args": {"path": "b"}}]
    assert "Turn 2 doomed the run" in Path("page.html").read_text()
    assert "The change helped" in report(shlex.split(found["fix"])[1:]).stdout


def test_bisect_says_first_what_it_may_cost_and_then_how_it_goes():
    said = report(f"{BISECT} --max-forks 2 --budget 5 --price 1/1", 1).stderr
    assert re.search(
        r"2 forks can cost at most \$.*fork 1, at .*Likeliest.*fork 2, at .*higher --max-forks", said, re.S
    )


def test_a_run_whose_forks_are_all_bad_was_never_going_to_work(model):
    assert as_json(f"{BISECT} --check false")["answer"] == "never going to work"
    assert report(f"{BISECT} --check false").stdout.startswith("It was never going to work")


def test_a_run_whose_forks_are_all_good_has_no_single_turn_to_blame():
    assert as_json(f"{BISECT} --check true")["answer"] == "no single turn"
    assert report(f"{BISECT} --check true").stdout.startswith("No single turn doomed the run")


@pytest.mark.parametrize("check", ["", CHECK])
def test_forks_that_cannot_be_judged_are_not_taken_for_a_hopeless_run(model, check):
    model.brain = slipping(0, right="never recorded")
    done = report(f"{BISECT} {check}", 1)
    assert re.match(r"Undecided: forks at turns? [12].* could not be judged", done.stdout), done.stdout
    assert "the recording has no result" in done.stderr


def test_bisect_gives_up_on_a_model_that_fails(model):
    model.brain = lambda seen: failure(400)
    assert "trouble 400" in as_json(BISECT, 2)["error"]


def test_bisect_gives_up_on_an_agent_that_cannot_start_and_keeps_its_output():
    said = replay(f"{BISECT} --tools live -- python -c 'import no_such_module'", 2).stderr
    assert "No module named 'no_such_module'" in said
    assert "Traceback" in next(Path("forks").glob("*.log")).read_text()


@pytest.mark.parametrize("budget", [0.015, 0.025])
def test_a_budget_is_never_passed_under_jobs(model, budget):
    assert "the budget is spent" in report(f"{BISECT} --jobs 4 --budget {budget} --price 0/50", 3).stderr
    paid = [
        turn.usage.output_tokens
        for path in Path("forks").glob("*.jsonl")
        for turn in load_run(str(path)).turns[int(path.stem.rpartition("-")[2]) - 1 :]
    ]
    assert len(paid) == len(model.seen)
    assert 0 < sum(paid) * 50e-6 <= budget


def test_bisect_carries_on_and_pays_for_no_fork_twice(model):
    assert as_json(f"{BISECT} {CHECK} --max-forks 4", 1)["forks"] == 4
    first = {path: path.read_bytes() for path in Path("forks").glob("*.jsonl")}
    done = report(f"{BISECT} {CHECK}")
    assert ("carrying on from 4 forks" in done.stderr, "fork 4," in done.stderr) == (True, False)
    assert first == {path: path.read_bytes() for path in first}
    model.seen.clear()
    assert (as_json(f"{BISECT} {CHECK}")["turn"], model.seen) == (2, [])


def test_a_folder_serves_one_question(model):
    report(f"{BISECT} {CHECK} --max-forks 1", 1)
    assert "another check" in refusal(f"{BISECT} --check true")
    with library.record("../other.jsonl"):
        agent()
    assert "another cassette" in refusal(f"bisect ../other.jsonl -o forks {CHECK}")


def test_a_run_that_went_well_needs_a_check(model):
    model.brain = slipping(0)
    with library.record("../other.jsonl"):
        agent()
    assert "finished with no spiral" in refusal("bisect ../other.jsonl")


def test_a_damaged_folder_of_forks_is_refused():
    report(f"{BISECT} {CHECK} --max-forks 1", 1)
    Path("forks/forks.ledger").write_text("[]")
    assert "forks.ledger cannot be read" in refusal(f"{BISECT} {CHECK}")


def held_after(model, calls):
    """Make the model hang after so many calls. Gives the event that says it does, and the one that frees it."""
    hanging, freed, brain = threading.Event(), threading.Event(), model.brain

    def held(seen):
        if len(model.seen) > calls:
            hanging.set()
            freed.wait(60)
        return brain(seen)

    model.brain = held
    return hanging, freed


def test_bisect_carries_on_after_ctrl_c_with_a_command(model):
    command = f"{BISECT} --tools live --jobs 2 --json -- python {BARE_AGENT}"
    model.brain = slipping(1)
    replay(f"record --force -o ../run.jsonl -- python {BARE_AGENT}")
    model.brain = slipping(0)
    hanging, freed = held_after(model, len(model.seen) + 12)
    with subprocess.Popen(["replay", *shlex.split(command)], stdout=subprocess.PIPE, start_new_session=True) as first:
        assert hanging.wait(60)
        first.send_signal(signal.SIGINT)
        so_far = json.loads(first.communicate(timeout=60)[0])
    freed.set()
    assert (first.returncode, so_far["turn"], so_far["unjudged"]) == (130, None, 0)
    done = replay(command)
    assert f"carrying on from {so_far['forks']} fork" in done.stderr
    assert json.loads(done.stdout)["turn"] == 2


def test_another_thread_can_watch_a_bisect_and_stop_it(model):
    hanging, freed = held_after(model, 12)
    told, ends, caller = [], [], Caller(interruption=Interruption())
    options = Options(output="forks")
    search = threading.Thread(target=lambda: ends.append(bisect("../run.jsonl", options, caller, told.append).end))
    search.start()
    assert hanging.wait(60)
    caller.interruption.happen(signal.SIGTERM)
    freed.set()
    search.join(60)
    assert (ends, len(model.seen)) == (["stopped"], 13)
    assert [sum(row.forks for row in each.evidence) for each in told] == list(range(len(told)))
    assert len(told[-1].probes) == as_json("show forks")["forks"] > 0


def test_recorded_text_stays_text(model):
    model.brain = slipping(0, right=HOSTILE)
    shown = report(f"{BISECT} --check '! grep -q wrong $REPLAY_CASSETTE' --html page.html").stdout
    assert ("Turn 2 doomed" in shown, "\x1b" in shown, "\u202e" in shown) == (True, False, False)
    assert "<img" not in Path("page.html").read_text()


@pytest.mark.parametrize("extra", ["--jobs 2", "--budget 1", "-- python agent.py"])
def test_files_takes_no_option_for_forks(extra):
    assert "makes no forks" in refusal(f"bisect ../run.jsonl --files --check true {extra}")


def test_a_guard_that_changes_the_run_limits_where_forks_start():
    said = report(f"{BISECT} --guard repeat=2 --max-forks 1", None).stderr
    assert re.search(r"the guards change the run, so no fork can start after turn [4-8]", said), said


def test_a_run_with_one_turn_to_choose_is_refused():
    assert "needs at least two turns to choose from" in refusal(f"{BISECT} --guard max-turns=1 --check true")


def test_a_file_is_no_folder_for_forks():
    Path("forks").touch()
    assert "forks is a file; name a folder" in refusal(BISECT)


def test_a_broken_set_up_is_no_hopeless_run(model):
    done = report(f"""{BISECT} --check "python -S -c 'import no_such_module'" """, 2)
    assert ("No module named 'no_such_module'" in done.stderr, done.stdout) == (True, "")
    model.brain = lambda seen: failure(401)
    done = report(BISECT, 2)
    assert ("401" in done.stderr, done.stdout) == (True, "")


def test_an_agent_that_always_crashes_is_no_hopeless_run(model):
    Path("agent.py").write_text("import bare_agent\nbare_agent.loop(lambda name, args: 'ok')\nopen('logs/out', 'w')")
    Path("logs").mkdir()
    model.brain = slipping(1)
    replay("record --force -o ../run.jsonl -- python agent.py")
    shutil.rmtree("logs")
    model.brain = slipping(0)
    done = replay(f"{BISECT} --tools live -- python agent.py", 2)
    assert ("logs/out" in done.stderr, done.stdout) == (True, "")


def test_a_turn_is_not_blamed_because_the_good_forks_after_it_could_not_be_judged():
    count = Path("../count").resolve()
    # Half of the late forks cannot be judged, and they may all be good. Of the early ones, half are.
    late = f"echo >> {count}; test $(($(wc -l < {count}) % 2)) = 0 && exit 125; exit 1"
    early = f"echo >> {count}; test $(($(wc -l < {count}) % 2)) = 0"
    check = f"case $REPLAY_CASSETTE in *-at-[123].jsonl) {early};; *) {late};; esac"
    found = as_json(["bisect", "../run.jsonl", "-o", "forks", "--max-forks", "40", "--check", check], 1)
    assert (found["answer"], found["turn"], found["unjudged"] > 3) == ("undecided", None, True)


def test_a_few_unjudged_forks_do_not_stand_in_the_way():
    check = 'case $REPLAY_CASSETTE in *fork-00[25]-*) exit 125;; esac; grep -q Done "$REPLAY_CASSETTE"'
    found = as_json(["bisect", "../run.jsonl", "-o", "forks", "--check", check])
    assert (found["turn"], found["unjudged"] >= 2) == (2, True)
