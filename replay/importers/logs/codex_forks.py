"""Finds the copy of its parent's log that a forked Codex session begins with. Nothing in the copy marks its end."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

from replay.errors import InputError
from replay.importers.content import Content, is_inside, opened, read_within_limit
from replay.model.run import SYSTEM_ROLES
from replay.values import SHAPE_ERRORS, Object, loads

PAUSE = timedelta(seconds=1)  # a copy is written at once, and a model takes longer than this to reply
MAX_FIRST_LINE_BYTES = 2**20


def copied_items(content: Content, parent_id: str) -> int:
    """How many of the log's response items are the parent's. A prompt that has no reply in the copy is the fork's."""
    lines = [line for _, line in content.lines()]
    items = _items(lines)
    parent = _parent_items(Path(content.source), parent_id)
    count = _written_at_once(lines) if parent is None else _shared(items, parent)
    if count is None:
        if sum(line["type"] == "session_meta" for line in lines) == 1:
            return 0
        raise ValueError(
            f"it begins with a copy of the session {parent_id!r:.60}, and does not show where that ends. "
            "Put that session's log in the same folder"
        )
    while count and items[count - 1].get("role") in ("user", *SYSTEM_ROLES):
        count -= 1
    return count


def _items(lines: Sequence[Object]) -> list[Object]:
    return [line.get("payload") or {} for line in lines if line["type"] == "response_item"]


def _shared(items: Sequence[Object], parent: Sequence[Object]) -> int:
    """The copy may leave some of the parent's items out, and have instructions of its own."""
    rest = iter(parent)
    own = (at for at, item in enumerate(items) if item.get("role") not in SYSTEM_ROLES and item not in rest)
    return next(own, len(items))


def _written_at_once(lines: Sequence[Object]) -> int | None:
    """The count of items before the first pause. None if the times show no pause."""
    with suppress(*SHAPE_ERRORS):
        latest = datetime.fromisoformat(lines[0]["timestamp"])
        for at, line in enumerate(lines):
            written = datetime.fromisoformat(line["timestamp"])
            if written - latest >= PAUSE:
                return len(_items(lines[:at]))
            latest = max(latest, written)
    return None


def _parent_items(fork: Path, parent_id: str) -> list[Object] | None:
    for path in _candidates(fork.absolute(), parent_id):
        if not (is_inside(path) and path.is_file()):
            continue
        with suppress(OSError, InputError, *SHAPE_ERRORS), opened(str(path)) as file:
            if loads(file.readline(MAX_FIRST_LINE_BYTES))["payload"]["id"] == parent_id:
                file.seek(0)
                text = read_within_limit(file, str(path)).decode("utf-8-sig")
                return _items([line for _, line in Content(text, str(path)).lines()])
    return None


def _candidates(fork: Path, parent_id: str) -> Iterator[Path]:
    """Codex names a log after its session, in a folder YEAR/MONTH/DAY. Logs that were copied may have any name."""
    beside = sorted(fork.parent.glob("*.jsonl*"))
    is_dated = len(fork.parents) > 3 and all(folder.name.isdecimal() for folder in fork.parents[:3])
    on_any_day = fork.parents[3].glob("[0-9]*/[0-9]*/[0-9]*/*.jsonl*") if is_dated else ()
    yield from (path for path in chain(beside, on_any_day) if parent_id in path.name)
    yield from (path for path in beside if not path.name.startswith("rollout-"))
