"""The plumbing of `make bench-model`, with a scripted model in place of the real one."""

import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import replay

from harness import ROOT
from scripted_model import call

SPIRAL, RESCUE = (ROOT / "cassettes" / f"smollm2-{name}.jsonl" for name in ("spiral", "rescue"))


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return runpy.run_path(str(ROOT / "benchmarks" / "model.py"))


def answering(run, text):
    *before, last = run.turns
    answer = replace(last.calls[0], name="answer", args={"text": text})
    return replace(run, turns=(*before, replace(last, calls=(answer,))))


@pytest.mark.parametrize(
    ("path", "answer", "expected"),
    [
        (RESCUE, None, "solved"),
        (RESCUE, "It is 100 euros.", "invented"),
        (RESCUE, "I can't read it.", "gave up"),
        (SPIRAL, None, "no answer"),
        (SPIRAL, "Total: 482 euros", "invented"),  # right, but no tool gave it
    ],
    ids=["solved", "wrong", "gave-up", "no-answer", "guessed"],
)
def test_a_run_is_graded_by_its_answer(bench, path, answer, expected):
    run = replay.load(path)
    assert bench["outcome"](bench["CHOOSING"][0], answering(run, answer) if answer else run) == expected


@pytest.mark.slow
def test_the_rescue_plays_with_the_benchmarks_agent(model, bench):
    command = [sys.executable, "-m", "replay", "play", RESCUE, "--", *bench["AGENT"], bench["CHOOSING"][0].prompt]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, model.seen) == (0, []), done.stderr
    assert "agent: Total: 482 euros" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("way", "cells"), [("others-only", "1 | 0 | 0 | 0"), ("default", "0 | 0 | 0 | 1")])
def test_a_ways_words_reach_the_model(model, bench, way, cells):
    def heeds_only_one_wording(seen):
        last = seen.body["messages"][-1]["content"]
        if "482" in last:
            return [call("answer", text=last)]
        if last == "Error: that tool is not working. Call a different tool now: run_command, answer.":
            return [call("run_command", command="cat august.txt")]
        return [call("read_file", path="august.txt")]

    model.brain = heeds_only_one_wording
    runs, forks = Path("runs").absolute(), Path("forks").absolute()
    runs.mkdir()
    shutil.copy(SPIRAL, runs)
    bench["fork"](runs, bench["WAYS"][way], 1, forks)
    assert bench["row"](way, forks) == f"| {way} | {cells} | 0 | 0 | 0 | 5.0 |"
