"""Finds the files under the paths that a user names."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from replay.errors import InputError
from replay.importers import split_index
from replay.importers.tau import files_behind

USUAL_GZIP_RATIO = 5


class FoundFile(NamedTuple):
    path: str
    named: bool  # by the user, and not found in a folder


def files_in(paths: Iterable[str]) -> Iterator[FoundFile]:
    """Each file under the paths, once. An index stands for the files that hold its runs."""
    seen: set[str] = set()
    for found in files_under(paths):
        for path in files_behind(found.path) or [found.path]:
            if (whole := os.path.normpath(path)) not in seen:
                seen.add(whole)
                yield FoundFile(path, found.named)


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
