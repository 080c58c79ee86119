"""Whether the memory that forks a folder grows with its runs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import ROOT, Row, own_use
from recordings import big_result, write_cassette

TURNS, RESULT = 20, 10_000  # of each run, and the characters of each result


def _result_of(run: int, turn: int) -> str:
    """No two runs share a text, or a cache of texts could grow unseen."""
    return big_result(run * TURNS + turn, RESULT)


def folder_of_forks() -> Iterator[Row]:
    used = []
    for runs in (20, 200):
        Path(f"runs-{runs}").mkdir()
        for number in range(runs):
            write_cassette(f"runs-{runs}/{number}.jsonl", TURNS, output=partial(_result_of, number))
        used.append(own_use(ROOT, f"fork runs-{runs} --at {TURNS} --append-system Hurry. --control --json"))
    few, many = used
    yield (
        "**`fork --control` of a folder, with 20 turns of 10 KB in a run.** 200 runs against 20, CPU and memory",
        f"{many.cpu_seconds / few.cpu_seconds:.1f}x of {few.cpu_seconds:.1f} s, "
        f"{many.peak_memory / few.peak_memory:.2f}x of {few.peak_memory / 1024:.0f} MB",
        "11x, 1x",
    )
