"""What each turn changed in the workspace."""

import difflib
from collections.abc import Iterator
from typing import NamedTuple

from replay.entries import File, Snapshot
from replay.run import Run
from replay.values import plural


class FileChange(NamedTuple):
    turn: int
    name: str
    lines: list[str]  # a heading, then a unified diff


def file_changes(run: Run, turn: int | None = None) -> Iterator[FileChange]:
    """The changes of one turn, or of all."""
    before: dict[str, File | None] = {}
    for snapshot in run.all(Snapshot):
        if snapshot.turn and turn in (None, snapshot.turn):
            for name, file in snapshot.files.items():
                yield FileChange(snapshot.turn, name, _file_diff(name, before.get(name), file))
        before |= snapshot.files


def _file_diff(name: str, before: File | None, after: File | None) -> list[str]:
    head = f"{name}: {'created' if before is None else 'deleted' if after is None else 'changed'}"
    try:
        old, new = (file.content.decode().splitlines() if file else [] for file in (before, after))
    except UnicodeDecodeError:
        return [f"{head} (binary, {plural(len(after.content) if after else 0, 'byte')})"]
    return [head, *list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]]
