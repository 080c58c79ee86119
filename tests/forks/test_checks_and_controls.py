"""Did it help? Checks, controls, and forks side by side."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import replay as library
from replay.commands.experiment import Experiment, Sample

from fake_model import failure
from harness import BARE_AGENT, as_json, refusal, replay, report
from scripted_model import call, say
from talk import endless, script, stubborn

pytestmark = pytest.mark.slow

AGENT = f"-- python {BARE_AGENT}"
WRITER = """
import bare_agent
def run_tool(name, args):
    with open("notes.txt", "a") as notes:
        notes.write(args["path"])
    return "written"
bare_agent.loop(run_tool)
"""


def record_two_reads():
    replay(f"record -o run.jsonl --hook run_tool {AGENT}")


@pytest.fixture
def recorded(once, model):
    model.brain = script("a", "b")
    once(record_two_reads)
    Path("run.jsonl").rename("../run.jsonl")
    model.seen.clear()


def grades(document):
    return [sample["good"] for sample in document["samples"]]


@pytest.mark.parametrize(
    ("brain", "options", "good"),
    [
        (script("a", "b"), "", True),
        (lambda seen: stubborn(seen) if len(seen.steps) < 6 else [say("I give up.")], "", False),
        (endless, "--guard max-turns=3", False),
        (lambda seen: [call("read", path="x")], "--check true --guard max-turns=3", True),
        (lambda seen: failure(400), "", None),
        (lambda seen: failure(400), "--check false", None),
        (endless, "--budget 0.000001 --price 1/1", None),
        (script("a", "b"), "--check 'exit 125'", None),
        (script("a", "b"), "--check 'exit 1'", False),
        (script("a", "b"), """--check 'grep -q Done "$REPLAY_CASSETTE"'""", True),
    ],
)
def test_a_fork_is_good_bad_or_neither(model, recorded, brain, options, good):
    model.brain = brain
    command = f"replay fork ../run.jsonl --at 2 --samples 1 --json {options} {AGENT}"
    assert (
        f'"good": {"null" if good is None else str(good).lower()},'
        in subprocess.getoutput(command).partition("samples")[2]
    )


def test_a_crash_is_bad(model, recorded):
    Path("crashes.py").write_text(Path(BARE_AGENT).read_text() + "    raise SystemExit(9)\n")
    document = as_json("fork ../run.jsonl --at 2 --samples 1 --tools live -- python crashes.py", 1)
    assert (grades(document), document["good"]["value"]) == ([False], 0)


def test_one_fork_is_judged_too(model, recorded):
    assert (
        "Judged bad: the check's exit status was 1: no"
        in report("fork ../run.jsonl --at 2 --check 'echo no; false'").stdout
    )


def test_a_check_that_cannot_be_run_is_named(recorded):
    assert "--check cannot be run" in report("fork ../run.jsonl --at 2 --check ./missing.sh", 2).stderr


def test_a_control_starts_at_the_same_turn_without_the_change(model, recorded):
    model.brain = lambda seen: [say("Right." if "Think" in seen.system else "Wrong.")]
    command = """fork ../run.jsonl --at 2 --append-system Think --control --check 'grep -q Right "$REPLAY_CASSETTE"'"""
    document = as_json(f"{command} --samples 6 --jobs 3 -o forks")
    assert [document[name]["value"] for name in ("good", "control", "effect")] == [1, 0, 1]
    assert 0 < document["effect"]["low"] < document["effect"]["high"] == 1
    assert (len(model.seen), {len(seen.steps) for seen in model.seen}) == (12, {1})
    assert "too few samples to tell" in report(command).stdout


def test_a_control_with_no_change_to_compare_is_refused(recorded):
    assert "--control needs something to compare" in refusal("fork ../run.jsonl --at 2 --control")


def arm(good, count):
    return [Sample(None, good=number < good) for number in range(count)]


def test_the_effect_has_newcombes_interval():
    # The worked example in Newcombe (1998), Statistics in Medicine 17.
    assert Experiment(None, arm(56, 70), arm(48, 80)).effect == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(
    ("changed", "control", "count", "words"),
    [(9, 1, 10, "helped"), (1, 9, 10, "hurt"), (6, 4, 10, "too few samples"), (100, 100, 200, "little or no")],
)
def test_the_effect_is_put_into_words(changed, control, count, words):
    assert words in Experiment(None, arm(changed, count), arm(control, count)).verdict


@pytest.mark.parametrize("workspace", ["--workspace .", ""])
def test_forks_run_side_by_side_each_in_its_own_files(model, workspace):
    Path("writer.py").write_text(WRITER)
    model.brain = script("a", "b")
    replay(f"record -o ../run.jsonl {workspace} -- python writer.py")
    Path("notes.txt").unlink()
    together, carry_on = threading.Barrier(3, timeout=60), model.brain
    model.brain = lambda seen: (together.wait(), carry_on(seen))[1]
    check = """--check 'test "$(cat notes.txt)" = ab'"""
    document = as_json(
        f"fork ../run.jsonl --at 2 --tools live --samples 3 --jobs 3 {check} -o ../f -- python writer.py"
    )
    assert (grades(document), Path("notes.txt").exists()) == ([True] * 3, False)


def test_a_budget_holds_over_all_jobs(model, recorded):
    model.brain = endless
    document = as_json(f"fork ../run.jsonl --at 2 --samples 9 --jobs 4 --budget 0.02 --price 3/15 -o forks {AGENT}", 3)
    live = [turn.usage for path in Path("forks").glob("*.jsonl") for turn in library.load(path).turns[1:]]
    assert len(live) == len(model.seen) > 4
    assert sum(3 * used.input_tokens + 15 * used.output_tokens for used in live) / 1e6 <= 0.02
    assert set(grades(document)) == {None}


def test_ctrl_c_ends_every_fork(model, recorded):
    arrived, release = threading.Barrier(3, timeout=60), threading.Event()
    model.brain = lambda seen: (arrived.wait(), release.wait(60), [say("Late.")])[2]
    command = f"{sys.executable} -m replay fork ../run.jsonl --at 2 --samples 9 --jobs 2 {AGENT}"
    with subprocess.Popen(command.split(), stderr=subprocess.DEVNULL, start_new_session=True) as forking:
        arrived.wait()
        agents = psutil.Process(forking.pid).children()
        forking.send_signal(signal.SIGINT)
    release.set()
    assert (len(agents), [agent.is_running() for agent in agents], len(model.seen)) == (2, [False, False], 2)
