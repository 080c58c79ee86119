"""What the sandbox adds to a play, in an empty folder and in a large one."""

from collections.abc import Iterator
from pathlib import Path

from measuring import AGENT, REPLAY, Row, once, side_by_side

ROUNDS = 9


def sandbox() -> Iterator[Row]:
    agent = f"{AGENT} 200"
    once(f"{REPLAY} record -o run.jsonl -- {agent}")
    for files in (0, 100_000):
        for number in range(files):
            file = Path(str(number // 100), f"{number}.txt")
            file.parent.mkdir(exist_ok=True)
            file.write_text(str(number))
        live, default, compared = side_by_side(
            *(f"{REPLAY} play run.jsonl {tools} -- {agent}" for tools in ("--tools live", "", "--tools sandbox")),
            rounds=ROUNDS,
        )
        yield f"**200 turns, in a folder of {files:,} files.** `play --tools live`", f"{live.seconds:.2f} s", ""
        yield "`play`, in the sandbox", f"{default.seconds / live.seconds:.2f}x", "1.1x"
        yield "`play --tools sandbox`", f"{compared.seconds / live.seconds:.2f}x", "1.1x"
