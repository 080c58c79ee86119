"""Finds the files under the paths that a user names."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from replay.errors import InputError
from replay.importers import split_index, tau

USUAL_GZIP_RATIO = 5
# Some agents keep one run in two files. For the name of the lesser one, the name of the one that is read.
SAME_RUN = (
    (re.compile(r"(session-.*\.json)(\.gz)?"), r"\1l\2"),  # Gemini CLI, once an older session is resumed
    (re.compile(r"ui_messages(\.json(\.gz)?)"), r"api_conversation_history\1"),  # Cline in an editor
    (re.compile(r"(\d{13}_[\w-]+)(\.json(\.gz)?)"), r"\1.messages\2"),  # Cline's command line
    (re.compile(r"(.*)\.compaction(\.json(\.gz)?)"), r"\1.messages\2"),
    (re.compile(r"([\da-f-]{36})\.txt"), r"\1.jsonl"),  # Cursor
    (re.compile(r"([\da-f-]{36})\.(?:txt|jsonl)"), r"\1/\1.jsonl"),
)


class FoundFile(NamedTuple):
    path: str
    named: bool  # by the user, and not found in a folder


def files_in(paths: Iterable[str]) -> Iterator[FoundFile]:
    """Each file under the paths, once. An index or a copy stands for the files that hold its runs."""
    seen: set[str] = set()
    for found in files_under(paths):
        for path in files_behind(found.path) or [found.path]:
            if (whole := os.path.normpath(path)) not in seen:
                seen.add(whole)
                yield FoundFile(path, found.named)


def files_behind(path: str) -> list[str]:
    """The files that hold the runs, if this one is only an index or a lesser copy. Nothing for any other path."""
    folder, name = os.path.split(path)
    for pattern, other_name in SAME_RUN:
        if (found := pattern.fullmatch(name)) and (other := Path(folder, found.expand(other_name))).is_file():
            return files_behind(str(other)) or [str(other)]
    return tau.files_behind(path)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}")


def files_under(paths: Iterable[str], on_error: Callable[[OSError], None] = _unreadable) -> Iterator[FoundFile]:
    """The files under the paths, none of which is opened. `on_error` hears of each folder that cannot be read."""
    for path in dict.fromkeys(paths):
        if not Path(path).is_dir():
            yield FoundFile(path, named=True)
            continue
        for folder, folders, names in os.walk(path, onerror=on_error):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            start = str(Path(folder, "_"))[:-1]  # a Path for each file would take most of the time
            found = (start + name for name in sorted(names) if not name.startswith("."))
            yield from (FoundFile(file, named=False) for file in found if os.path.isfile(file))  # noqa: PTH113


def size_of(files: Iterable[FoundFile]) -> tuple[int, int]:
    """How many files there are, and about how many bytes they hold."""
    count = size = 0
    for found in files:
        file = Path(split_index(found.path)[0])
        packing = USUAL_GZIP_RATIO if file.suffix == ".gz" else 1
        count, size = count + 1, size + (file.stat().st_size * packing if file.exists() else 0)
    return count, size
