"""Reading and reporting work in a Python that lacks what only POSIX has, as on Windows."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import SPIRAL, message_list
from ui import serving_ui

# The standard library and psutil choose their own code by the platform's name, so they are loaded first.
NO_POSIX = """
import asyncio, multiprocessing.resource_tracker, multiprocessing.util, os, shutil, signal, subprocess, sys, psutil

for name in "fcntl termios resource pwd grp pty tty".split():
    sys.modules[name] = None
for name in "SIGHUP SIGKILL SIGQUIT SIGALRM SIGPIPE SIGUSR1 SIGSTOP SIGTSTP SIGCONT setitimer alarm".split():
    value = vars(signal).pop(name)
    if name == "SIGKILL":  # multiprocessing ends a process with it here, and in another way on Windows
        import multiprocessing.popen_fork, types
        multiprocessing.popen_fork.signal = types.SimpleNamespace(SIGKILL=value, SIGTERM=signal.SIGTERM)
for name in "nice fork killpg getpgid setsid getuid fchmod pread sched_getaffinity O_NOFOLLOW O_NONBLOCK".split():
    vars(os).pop(name, None)
"""


@pytest.fixture(autouse=True)
def no_posix(monkeypatch):
    """Every Python that the test starts loses those names, and so does the page's reading process."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(NO_POSIX)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    shutil.copy(SPIRAL, "run.jsonl")


@pytest.mark.slow
def test_the_commands_and_the_library():
    Path("runs").mkdir()
    for number in range(20):
        message_list(["Wait."] * (2 if number < 15 else 9), f"runs/{'good' if number < 15 else 'bad'}{number}.json")
    program = """
import signal, replay
from replay.cli import main

assert not hasattr(signal, "SIGHUP")
for line in [
    "show run.jsonl --turn 2 --html show.html", "show run.jsonl --follow", "diff run.jsonl run.jsonl --html diff.html",
    "backtest run.jsonl --html backtest.html", "tune runs --solved good* --unsolved bad* --false-alarms 30%",
    "import runs -o imported", "export run.jsonl --to vcr -o run.yaml", "play run.jsonl --guard spiral", "guards",
]:
    try:
        main(line.split())
    except SystemExit as ending:
        assert not ending.code, line
run = replay.load("run.jsonl")
assert "iframe" in run._repr_html_()
print(replay.diff(run, run), replay.backtest(run), len(replay.actions(run, "spiral")) > 0)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("<Diff: the runs are the same> <Backtest of 4 guards on 1 run: 1 no label> True\n")


@pytest.mark.slow
def test_the_page():
    with serving_ui("run.jsonl") as ui:
        ui.once_it_says("turns 2-4")
        ui.once_it_says("read_file", "run?path=run.jsonl&guard=spiral")
        ui.once_it_says("the same", "compare?a=run.jsonl&b=run.jsonl")
