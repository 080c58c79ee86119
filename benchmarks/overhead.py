"""What `record` and `play` add to an agent, and what vcrpy adds."""

from collections.abc import Iterator
from pathlib import Path

from measuring import AGENT, REPLAY, Row, side_by_side

TURNS = 200


def agent() -> Iterator[Row]:
    run = f"{AGENT} {TURNS}"
    bare, recorded, vcr_recorded, played, sandboxed, vcr_played = side_by_side(
        run,
        f"{REPLAY} record --force -o run.jsonl -- {run}",
        f"{run} --vcr run.yaml",
        f"{REPLAY} play run.jsonl --tools live -- {run}",
        f"{REPLAY} play run.jsonl -- {run}",
        f"{run} --vcr run.yaml",  # the file exists by now, so vcrpy plays it
        before=lambda: Path("run.yaml").unlink(missing_ok=True),
    )
    ours, theirs = (f"{1000 * (each.printed - bare.printed):.1f} ms" for each in (recorded, vcr_recorded))
    yield f"**An agent of {TURNS} turns**, by itself", str(bare)
    yield "Recording it", f"{recorded} (vcrpy: {vcr_recorded})"
    yield "What recording adds to each model call", f"{ours} (vcrpy: {theirs})"
    yield "Its cassette", f"{_size('run.jsonl')} (vcrpy: {_size('run.yaml')})"
    yield "Playing it with `--tools live`", f"{played} (vcrpy: {vcr_played})"
    yield "Playing it in the sandbox", str(sandboxed)


def _size(file: str) -> str:
    return f"{Path(file).stat().st_size / 1e6:.1f} MB"
