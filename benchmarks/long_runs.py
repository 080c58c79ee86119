"""How quickly a long run is read, compared and judged, with no agent."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from urllib.request import urlopen

from measuring import REPLAY, ROUNDS, Row, peak_memory, side_by_side
from recordings import big_result, write_cassette


def long_runs() -> Iterator[Row]:
    for turns, size, output in ((200, "2 KB", None), (2000, "2 KB", None), (500, "50 KB", big_result)):
        run, shorter = f"{turns}.jsonl", f"{turns}-shorter.jsonl"
        write_cassette(run, turns, output)
        write_cassette(shorter, turns - 7, output)
        commands = {
            f"**A run of {turns:,} turns of {size}:** `show`": f"{REPLAY} show {run}",
            "`play --guard spiral`": f"{REPLAY} play {run} --guard spiral",
            "`diff`": f"{REPLAY} diff {run} {shorter}",
        }
        for (title, command), taken in zip(commands.items(), side_by_side(*commands.values()), strict=True):
            yield title, f"{taken}, {peak_memory(command)}"
        seconds = statistics.median(_first_screen(run) for _ in range(ROUNDS))
        yield "`ui`, from its start until the run's page is served", f"{seconds:.1f} s"


def _first_screen(path: str) -> float:
    started, command = time.perf_counter(), [REPLAY, "ui", "--no-open", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            with urlopen(f"{process.stdout.readline().strip()}run?path={path}") as response:
                response.read()
            return time.perf_counter() - started
        finally:
            process.terminate()
