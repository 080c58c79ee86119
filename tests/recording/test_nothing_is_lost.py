"""A cassette is private, has a name of its own, and is replaced only by a whole run."""

import resource
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml  # noqa: F401  # pytester unloads what an inner run loads first, and its C part cannot be loaded twice

import replay as library

from fake_model import failure
from harness import BARE_AGENT, SPIRAL, message_list, refusal, replay, report
from talk import agent, endless, script

AGENT = ["--", sys.executable, BARE_AGENT]
AGAIN = ["record", "-o", "run.jsonl", "--force"]


def started(*arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-m", "replay", *arguments], **quiet)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def files():
    return sorted(path.name for path in Path().iterdir())


def limited_on_the_second_call(seen):
    return failure(429, {"x-should-retry": "false"}) if seen.steps else script("a")(seen)


@pytest.fixture
def old():
    Path("run.jsonl").write_bytes(SPIRAL.read_bytes())
    return SPIRAL.read_bytes()


def test_recordings_that_start_together_each_get_a_private_file(model):
    model.brain = script("a")
    assert [each.wait() for each in [started("record", *AGENT) for _ in range(4)]] == [0] * 4
    cassettes = list(Path("cassettes").iterdir())
    assert [(len(library.load(path).turns), mode(path)) for path in cassettes] == [(2, 0o600)] * 4


def test_a_name_that_is_being_recorded_to_is_not_taken_even_by_force(model):
    model.brain = script()
    with library.record("run.jsonl"):
        assert "being recorded" in refusal([*AGAIN, *AGENT])
        agent()
    assert library.load("run.jsonl").finished


@pytest.mark.parametrize(("options", "status", "turns"), [([], 0, 3), (["--guard", "max-turns=1"], 3, 1)])
def test_a_whole_run_replaces_the_old_one_and_is_private(model, old, options, status, turns):
    model.brain = script("a", "b")
    replay([*AGAIN, *options, *AGENT], status)
    assert (files(), mode("run.jsonl"), len(library.load("run.jsonl").turns)) == (["run.jsonl"], 0o600, turns)


def test_a_link_to_a_cassette_stays_a_link(model):
    model.brain = script()
    Path("real.jsonl").write_text("old")
    Path("run.jsonl").symlink_to("real.jsonl")
    with library.record("run.jsonl", force=True):
        agent()
    assert Path("run.jsonl").is_symlink()
    assert library.load("real.jsonl").finished


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [(AGENT, 1, "this run failed"), (["--", "sh", "-c", f"python {BARE_AGENT}; true"], 0, "last model call failed")],
)
def test_a_failed_run_is_kept_beside_the_old_one(model, old, command, status, cause):
    model.brain = limited_on_the_second_call
    for name in ("run.failed.jsonl", "run.failed-2.jsonl"):
        said = replay([*AGAIN, *command], status).stderr
        assert cause in said
        assert f"replay show {name}" in said
        assert (len(library.load(name).turns), mode(name)) == (1, 0o600)
    assert Path("run.jsonl").read_bytes() == old


def test_a_run_that_the_budget_ended_does_not_replace_the_old_one(model, old):
    model.brain = endless
    replay([*AGAIN, "--budget", "0.01", "--price", "10/10", *AGENT], 3)
    assert Path("run.jsonl").read_bytes() == old
    assert library.load("run.failed.jsonl").stop


def test_a_full_disk_leaves_the_old_cassette(model, old, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit on file size would cut those files short
    model.brain = script(*"abcdefghijklmnop")
    done = replay([*AGAIN, *AGENT], 2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)))
    assert "cannot be written" in done.stderr
    assert Path("run.jsonl").read_bytes() == old


@pytest.mark.parametrize(("number", "kept"), [(signal.SIGINT, "run.failed.jsonl"), (signal.SIGKILL, "run.jsonl.new")])
def test_an_interrupted_or_killed_run_leaves_the_old_cassette(model, old, number, kept):
    def brain(seen):
        if seen.steps:
            recorder.send_signal(number)
            recorder.wait()
        return script("a")(seen)

    model.brain = brain
    recorder = started(*AGAIN, *AGENT)
    recorder.wait()
    assert Path("run.jsonl").read_bytes() == old
    assert len(library.load(kept).turns) == 1


@pytest.mark.slow
def test_a_killed_import_leaves_no_short_cassette():
    message_list([[("read", {"page": n}, "text")] for n in range(4000)])
    Path("out").mkdir()
    importer = started("import", "messages.json", "-o", "out")
    while importer.poll() is None and not any(Path("out").iterdir()):
        time.sleep(0.001)
    importer.kill()
    importer.wait()
    assert [len(library.load(path).turns) for path in Path("out").glob("[!.]*")] in ([], [4000])
    report("import messages.json -o out --force")
    assert mode("out/messages.jsonl") == 0o600


SUITE = """
import os, urllib.request, pytest, talk

FAULT = os.environ.get("FAULT")

def fetch(name, args):
    with urllib.request.urlopen(os.environ["TOOL_URL"] + "/" + str(FAULT)) as response:
        return response.read().decode()

@pytest.fixture
def fussy():
    if FAULT == "setup":
        talk.agent(fetch)
        raise ValueError
    yield
    assert FAULT != "teardown"

@pytest.mark.replay("run.jsonl", vcr=True, tools="live")
def test_it(fussy):
    talk.agent(fetch)
    if FAULT == "skip":
        pytest.skip()
    assert FAULT != "assert"
"""


@pytest.mark.parametrize("fault", ["setup", "assert", "skip", "teardown", "429", "none"])
def test_pytest_replaces_a_tests_files_only_if_it_passed(model, pytester, monkeypatch, fault):
    model.brain = script("a")
    monkeypatch.setenv("TOOL_URL", model.url)
    pytester.makepyfile(SUITE)
    pytester.runpytest_inprocess("--replay-mode=record").assert_outcomes(passed=1)
    paths = [Path("cassettes/run.jsonl"), Path("cassettes/run.http.yaml")]
    before = [path.read_bytes() for path in paths]

    monkeypatch.setenv("FAULT", fault)
    model.brain = limited_on_the_second_call if fault == "429" else script("b")
    said = pytester.runpytest_inprocess("--replay-mode=record").stdout.str()
    stays = fault != "none"
    assert [path.read_bytes() == was for path, was in zip(paths, before, strict=True)] == [stays, stays]
    assert ("is left as it was, because the test did not pass" in said) == stays
    assert Path("cassettes/run.failed.jsonl").exists() == stays
    assert not list(Path("cassettes").glob("*.new"))
