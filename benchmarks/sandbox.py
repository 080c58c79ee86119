"""What the sandbox adds to a play, in an empty folder and in a large one."""

from collections.abc import Iterator
from pathlib import Path

from measuring import AGENT, REPLAY, Row, once, side_by_side


def sandbox() -> Iterator[Row]:
    agent = f"{AGENT} 200"
    once(f"{REPLAY} record -o run.jsonl -- {agent}")
    for files in (0, 100_000):
        for number in range(files):
            file = Path(str(number // 100), f"{number}.txt")
            file.parent.mkdir(exist_ok=True)
            file.write_text(str(number))
        play = f"{REPLAY} play run.jsonl"
        live, inside = side_by_side(f"{play} --tools live -- {agent}", f"{play} -- {agent}")
        yield f"**200 turns, in a folder of {files:,} files.** `play --tools live`", f"{live.seconds:.2f} s", ""
        ratios = f"{inside.seconds / live.seconds:.2f}x, {inside.cpu_seconds / live.cpu_seconds:.2f}x"
        yield "`play` in the sandbox, and the CPU time of all its processes", ratios, "1.1x"
