"""What a signal or the terminal does to the agent, and what is left in the cassette."""

import os
import pty
import random
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harness import BARE_AGENT, as_json, lines_of
from talk import endless, script


def start(*agent, output="run.jsonl", **options):
    command = [sys.executable, "-m", "replay", "record", "-o", output, "--", "python", *agent]
    return subprocess.Popen(
        command, **{"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True} | options
    )


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 10
    while any(map(running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(running, processes))


@pytest.mark.parametrize("victim", ["recorder", "agent"])
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_after_sigkill_every_reply_that_the_agent_saw_is_in_the_cassette(model, victim, seed):
    rng, model.brain = random.Random(seed), endless
    with start(BARE_AGENT, start_new_session=True) as recorder:
        seen = [recorder.stdout.readline() for _ in range(rng.randint(1, 15))]
        (agent,) = psutil.Process(recorder.pid).children()
        time.sleep(rng.random() / 100)
        os.kill(recorder.pid if victim == "recorder" else agent.pid, signal.SIGKILL)
        seen += recorder.stdout.readlines()
    stored = Path("run.jsonl").read_text()
    assert all(reply.strip() in stored for reply in seen)
    assert len(as_json("show run.jsonl")["turns"]) >= len(seen)
    assert recorder.returncode == (-9 if victim == "recorder" else 137)


WAITING = """
import bare_agent, subprocess, sys, time
bare_agent.ask([{"role": "user", "content": "Go."}])
subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)
print("ready", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_agent_and_leaves_an_ending_and_no_process(model, number):
    model.brain = script()
    with start(
        "-c", WAITING, start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as recorder:
        recorder.stdout.readline()
        family = psutil.Process(recorder.pid).children(recursive=True)
        recorder.send_signal(number)
    assert (recorder.returncode, len(family), alive(family)) == (128 + number, 2, [])
    assert lines_of("run.jsonl")[-1]["outcome"] == "interrupted"


ASKING = """
import bare_agent, time
bare_agent.ask([{"role": "user", "content": input("say? ")}])
try:
    print("ready", flush=True)
    for _ in range(900):  # a signal that comes just before a sleep does not end it
        time.sleep(0.1)
except KeyboardInterrupt:
    time.sleep(0.5)
    print("interrupted once")
"""


def test_an_agent_reads_the_terminal_and_gets_ctrl_c_once(model):
    shown = bytearray()

    def read_until(text):
        while text not in shown:
            assert select.select([ours], [], [], 60)[0], f"the terminal fell silent after {shown}"
            shown.extend(os.read(ours, 1024))

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(theirs)

    model.brain, (ours, theirs) = script(), pty.openpty()
    with start("-c", ASKING, stdout=None, stderr=None, preexec_fn=take_terminal) as recorder:
        os.close(theirs)
        read_until(b"say? ")
        os.write(ours, b"typed words\n")
        read_until(b"ready")
        os.write(ours, b"\x03")
        read_until(b"interrupted once")
        read_until(b"Saved")
    os.close(ours)
    assert (model.seen[0].prompts, recorder.returncode) == (["typed words"], 0)
    assert lines_of("run.jsonl")[-1]["outcome"] == "interrupted"


def test_one_ctrl_c_ends_forks_whose_agent_does_not_hear_it(model):
    model.brain = script()
    with start(BARE_AGENT) as recorder:
        assert recorder.wait(60) == 0
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); print('up', flush=True); time.sleep(600)"
    command = [sys.executable, "-m", "replay", "fork", "run.jsonl", "--at", "1", "--samples", "2"]
    with subprocess.Popen(
        [*command, "--", "python", "-c", deaf], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as forks:
        assert forks.stdout.readline() == "up\n"
        forks.send_signal(signal.SIGINT)
        assert forks.wait(60) == 130
