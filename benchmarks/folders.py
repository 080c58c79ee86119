"""Whether the memory that forks a folder grows with its runs."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from measuring import ROOT, Row, own_use
from recordings import big_result, write_cassette

TURNS, RESULT = 20, 10_000  # of each run, and the characters of each result


def folder_of_forks() -> Iterator[Row]:
    write_cassette("run.jsonl", TURNS, output=lambda turn: big_result(turn, RESULT))
    used = []
    for runs in (20, 200):
        Path(f"runs-{runs}").mkdir()
        for number in range(runs):
            shutil.copy("run.jsonl", f"runs-{runs}/{number}.jsonl")
        used.append(own_use(ROOT, f"fork runs-{runs} --at {TURNS} --append-system Hurry. --control --json"))
    few, many = used
    yield (
        "**`fork --control` of a folder, with 20 turns of 10 KB in a run.** 200 runs against 20, CPU and memory",
        f"{many.cpu_seconds / few.cpu_seconds:.1f}x of {few.cpu_seconds:.1f} s, "
        f"{many.peak_memory / few.peak_memory:.2f}x of {few.peak_memory / 1024:.0f} MB",
        "11x, 1x",
    )
