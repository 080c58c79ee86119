"""Times whole processes, and takes their peak memory."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
ROUNDS = int(os.environ.get("ROUNDS", "5"))
REPLAY = str(Path(sys.executable).with_name("replay"))
AGENT = f"{sys.executable} {ROOT / 'benchmarks' / 'agent.py'}"
# A child's peak memory starts from its parent's, so a small process stands between.
METER = "import os,sys;print(os.wait4(os.spawnv(os.P_NOWAIT,sys.argv[1],sys.argv[1:]),0)[2].ru_maxrss,file=sys.stderr)"
Row = tuple[str, str]


class Taken(NamedTuple):
    seconds: float
    printed: float  # the figure on the first line of its output, if that is one

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s"


def once(command: str | list[str], one_core: bool = False) -> Taken:
    pin = (lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})) if one_core else None
    started = time.perf_counter()
    done = subprocess.run(command.split() if isinstance(command, str) else command, capture_output=True, preexec_fn=pin)
    seconds = time.perf_counter() - started
    if done.returncode > ("diff" in command):
        sys.exit(f"{command} failed:\n{done.stderr.decode()}")
    return Taken(seconds, float(done.stdout) if done.stdout.startswith(b"0.") else 0)


def side_by_side(
    *commands: str | list[str], one_core: bool = False, before: Callable[[], object] = list
) -> list[Taken]:
    """The median of each command, over rounds in which they take turns."""
    times = []
    for _ in range(ROUNDS):
        before()
        times.append([once(command, one_core) for command in commands])
    return [Taken(*map(statistics.median, zip(*taken, strict=True))) for taken in zip(*times, strict=True)]


def peak_memory(command: str) -> str:
    printed = subprocess.run([sys.executable, "-Sc", METER, *command.split()], capture_output=True).stderr
    return f"{int(printed.split()[-1]) / 1024:.0f} MB"


def cpu_seconds(command: list[str], data: bytes = b"") -> float:
    before = _children_cpu()
    subprocess.run(command, input=data, capture_output=True, check=True)
    return _children_cpu() - before


def _children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
