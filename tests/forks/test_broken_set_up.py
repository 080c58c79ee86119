"""A crash, a check that cannot work or a refused key gives no verdict. A failure of the model still does."""
# ruff: noqa: E501  # what programs print is kept on one line

import itertools
from pathlib import Path

import pytest

import replay as library
from replay.commands.forking.faults import SYSTEM_ERROR, last_error, why_check_cannot_work
from replay.errors import BrokenSetup
from replay.model.run import Run

from fake_model import failure
from harness import as_json, replay, report
from scripted_model import call, say
from talk import agent, endless, retrying

pytestmark = pytest.mark.slow

AGENT = """
import sys, bare_agent
turns = 0
def tool(name, args):
    global turns
    turns += 1
    if turns == 4:
        {at_the_limit}
    {in_a_tool}
    return bare_agent.run_tool(name, args)
{at_the_start}
bare_agent.loop(tool)
{at_the_end}
"""
COMPARE = "fork ../run.jsonl --at 2 --append-system Think --control"
OWN = "--tools live -- python agent.py"


def write_agent(**parts):
    parts = dict.fromkeys(("in_a_tool", "at_the_start", "at_the_end"), "pass") | {"at_the_limit": "sys.exit(1)"} | parts
    Path("agent.py").write_text(AGENT.format(**parts))


def record_up_to_the_limit():
    write_agent()
    replay("record -o run.jsonl -- python agent.py", 1)


@pytest.fixture
def gave_up(once, model):
    model.brain = endless
    once(record_up_to_the_limit)
    Path("run.jsonl").rename("../run.jsonl")
    model.seen.clear()


@pytest.fixture
def spiral(model):
    model.brain = retrying
    with library.record("../run.jsonl"):
        agent(prompt="Write solution.py.")
    model.brain = lambda seen: [say("Done.")]
    model.seen.clear()


@pytest.mark.parametrize(
    ("parts", "error", "calls"),
    [
        ({"at_the_start": "open('logs/run.log', 'a')"}, "No such file or directory: 'logs/run.log'", 0),
        ({"at_the_end": "open('logs/run.log', 'a')"}, "No such file or directory: 'logs/run.log'", 6),
        ({"in_a_tool": "turns > 1 and {}['setting']"}, "KeyError: 'setting'", 5),
        ({"at_the_end": "sys.exit(7)"}, "exit status 7", 10),
    ],
)
def test_an_agent_that_crashes_stops_the_experiment(model, gave_up, parts, error, calls):
    write_agent(**parts)
    model.brain = lambda seen: endless(seen) if len(seen.steps) < 2 else [say("Done.")]
    document = as_json(f"{COMPARE} --samples 20 {OWN}", 2)
    assert (list(document), error in document["error"], len(model.seen)) == (["error"], True, calls)


def test_a_shell_script_that_fails_stops_it_too_and_is_still_heard(model, gave_up):
    Path("run.sh").write_text("python agent.py\necho done > logs/run.log\n")
    model.brain = lambda seen: [say("Done.")]
    said = replay(f"{COMPARE} --samples 20 --check false --tools live -- sh run.sh", 2).stderr
    assert (said.count("logs/run.log"), len(model.seen)) == (3 + 1, 3)


def test_a_crash_that_only_the_samples_reach_stops_it(model, gave_up):
    write_agent(in_a_tool="name == 'save' and open('logs/run.log', 'a')")
    model.brain = lambda seen: [call("save")] if "Think" in str(seen.body) else [say("I give up.")]
    document = as_json(f"{COMPARE} --samples 20 --check false {OWN}", 2)
    assert ("logs/run.log" in document["error"], len(model.seen)) == (True, 5)


def test_a_crash_stops_a_bisection_too(model, gave_up):
    write_agent(at_the_end="open('logs/run.log', 'a')")
    model.brain = lambda seen: [say("Done.")]
    done = replay(f"bisect ../run.jsonl {OWN}", 2)
    assert ("logs/run.log" in done.stderr, "never going to work" in done.stdout + done.stderr) == (True, False)


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"at_the_limit": "raise RuntimeError('Max turns (4) exceeded')"},
        {"in_a_tool": "turns > 1 and open(args['path'] + '.txt')"},
    ],
)
def test_an_agent_that_fails_because_of_the_model_is_bad(model, gave_up, parts):
    write_agent(**parts)
    model.brain = lambda seen: [call("read", path=f"guess-{len(seen.steps)}")]
    document = as_json(f"{COMPARE} --samples 1 {OWN}")
    assert [document[name]["value"] for name in ("good", "control", "finished")] == [0, 0, 0]


def test_a_crash_among_forks_that_work_is_not_held_against_the_model(model, gave_up):
    write_agent(at_the_end="import os; os.path.exists('ran') or (open('ran', 'w'), open('logs/run.log', 'a'))")
    model.brain = lambda seen: [say("Done.")]
    document = as_json(f"fork ../run.jsonl --at 2 --samples 2 --shared-folder {OWN}")
    assert [sample["good"] for sample in document["samples"]] == [None, True]


@pytest.mark.parametrize("check", ["python -c 'import no_such_module'", "python missing.py", "python -c 'if'"])
def test_a_check_that_cannot_work_stops_the_experiment(model, spiral, check):
    with pytest.raises(BrokenSetup, match="and it cannot work"):
        library.experiment("../run.jsonl", at=2, append_system="Think", control=True, samples=20, check=check)
    assert len(model.seen) == 3


LACKS_ITS_DATA = """python -c 'open("expected.json")'"""


def test_a_check_that_crashes_for_lack_of_its_own_data_gives_no_verdict(model, spiral):
    with pytest.raises(BrokenSetup, match=r"never names: .*expected\.json"):
        library.experiment("../run.jsonl", at=2, append_system="Think", control=True, samples=20, check=LACKS_ITS_DATA)
    assert len(model.seen) == 10
    Path("check.py").write_text("open('expected.json')")
    done = report("bisect ../run.jsonl --check 'python check.py'", 2)
    assert ("expected.json" in done.stderr, "never going to work" in done.stdout + done.stderr) == (True, False)


@pytest.mark.parametrize("command", ["bisect runs/a.jsonl", "fork runs --at 2 --append-system Think --control"])
def test_a_report_warns_of_a_check_that_always_fails_in_silence(spiral, command):
    Path("runs").mkdir()
    Path("../run.jsonl").rename("runs/a.jsonl")
    assert "Every fork failed alike" in report(f"{command} --check false").stdout


def test_a_crash_for_lack_of_data_is_bad_once_the_check_has_passed(spiral, tmp_path):
    check = f"test -f {tmp_path}/ran || {{ touch {tmp_path}/ran; {LACKS_ITS_DATA}; }}"
    samples = library.experiment("../run.jsonl", at=2, samples=2, check=check).samples
    assert [sample.good for sample in samples] == [False, True]


@pytest.mark.parametrize(
    "check",
    ["python -c 'import solution'", "cat answer.txt", "python -c 'assert 0'", """python -c 'open("solution.py")'"""],
)
def test_a_check_that_misses_the_models_work_is_bad(spiral, check):
    assert library.experiment("../run.jsonl", at=2, samples=3, check=check).good.value == 0


@pytest.mark.parametrize(("samples", "calls"), [(20, 3), (1, 2)])
def test_a_refused_key_stops_the_experiment(model, spiral, samples, calls):
    model.brain = lambda seen: failure(401)
    assert "an error: 401" in report(f"{COMPARE} --samples {samples}", 2).stderr
    assert len(model.seen) == calls


def test_a_model_that_only_the_samples_lack_stops_it(model, spiral):
    model.brain = lambda seen: failure(404) if seen.body["model"] == "typo" else [say("Done.")]
    assert "an error: 404" in report("fork ../run.jsonl --at 2 --model typo --control --samples 20", 2).stderr
    assert len(model.seen) == 5


def test_a_fork_that_the_server_ended_says_so(model, gave_up):
    answers = iter([[say("Done.")]])
    model.brain = lambda seen: next(answers, failure(400))
    failed = as_json(f"fork ../run.jsonl --at 2 --samples 2 {OWN}")["samples"][1]
    assert (failed["good"], failed["error"]) == (None, "its last call to the model failed")


def test_a_server_that_fails_at_times_does_not(model, spiral):
    answers = itertools.cycle([failure(400)] * 4 + [[say("Done.")]])
    model.brain = lambda seen: next(answers)
    document = as_json(f"{COMPARE} --samples 3")
    assert [each["good"] for each in document["samples"] + document["controls"]] == [None, None, True] + [None] * 3


@pytest.mark.parametrize(
    "printed",
    [
        "Error: ENOENT: no such file or directory, open 'logs/a'\n    at open (node:fs:5:1) {\n  errno: -2\n}\n\nNode.js v22",
        "panic: open logs/a: no such file or directory\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:9 +0x1\nexit status 2",
        "thread 'main' panicked at a.rs:2:5:\nOs { message: \"No such file or directory\" }\nnote: run with `RUST_BACKTRACE=1`",
        "a.rb:1:in `open': No such file or directory @ rb_sysopen - logs/a (Errno::ENOENT)\n\tfrom a.rb:1:in `<main>'\n",
        "run.sh: 3: cannot create logs/a: Directory nonexistent\n",
    ],
    ids=["node", "go", "rust", "ruby", "sh"],
)  # fmt: skip
def test_the_error_is_found_in_any_language(printed):
    assert SYSTEM_ERROR.search(last_error(f"Starting.\n{printed}"))


@pytest.mark.parametrize(
    ("printed", "cannot_work"),
    [
        ("E   ModuleNotFoundError: No module named 'yaml'\n1 error in 0.1s", True),
        ("Error: Cannot find module 'jest'\nRequire stack:\n- /check.js", True),
        ("check.rb:1:in `require': cannot load such file -- rspec (LoadError)", True),
        ("check.sh: line 2: jq: command not found\nFAILED", True),
        ('  File "check.py", line 1\n    if\nSyntaxError: invalid syntax', True),
        ('  File "check.py", line 1\n  File "app.py", line 1\nSyntaxError: invalid syntax', False),
        ("FAILED test_a.py::test_sum - assert 3 == 4\n1 failed in 0.1s", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'out.csv'", False),
        ("answer.txt: not found", False),
    ],
)
def test_what_a_check_prints_tells_whether_it_could_work(printed, cannot_work):
    assert bool(why_check_cannot_work("python check.py", printed, Run(()))) == cannot_work
