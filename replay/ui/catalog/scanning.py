"""Which files are under the paths now, and whether they have changed. None is read."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from replay.cassette.paths import is_being_recorded
from replay.importers import split_index
from replay.importers.folders import FoundFile, files_under

SET_ASIDE = re.compile(r"(.+)\.\d+\.old")  # what a recorder does with the file that it replaces


class Stamp(NamedTuple):
    """It changes when the file does."""

    modified: float = 0
    changed: int = 0
    size: int = 0
    inode: int = 0

    @classmethod
    def of(cls, path: str) -> "Stamp":
        status = os.stat(path)  # noqa: PTH116 (a Path for each of many files costs more than the call)
        return cls(status.st_mtime, status.st_ctime_ns, status.st_size, status.st_ino)


class File(NamedTuple):
    """`path` ends in `#N` if the user named one run of the file."""

    path: str
    name: str
    named: bool
    stamp: Stamp

    @property
    def real_path(self) -> str:
        return os.path.realpath(split_index(self.path)[0])


def files_now(paths: Sequence[str]) -> dict[str, File]:
    """Each file once, by its path. A folder that cannot be read stands as a file, so that its row says so."""
    files: dict[str, File] = {}
    here = Path.cwd()
    for root in paths:
        whole_root = os.path.realpath(here / root)
        for found in _found_under(root):
            below = "" if found.path == root else found.path.removeprefix(root.rstrip("/") + "/")
            try:
                stamp = Stamp.of(found.path if below else split_index(root)[0])
            except OSError:
                continue  # it is gone, or not there yet
            if not _is_set_aside(found):
                file = File(found.path, below or Path(root).name, found.named, stamp)
                files.setdefault(f"{whole_root}/{below}".rstrip("/"), file)
    return {file.path: file for file in files.values()}


def _found_under(root: str) -> Iterator[FoundFile]:
    errors: list[OSError] = []
    try:
        yield from files_under([root], errors.append)
    except OSError as error:
        errors.append(error)
    yield from (FoundFile(str(Path(error.filename)), named=True) for error in errors)


def _is_set_aside(found: FoundFile) -> bool:
    match = found.path.endswith(".old") and SET_ASIDE.fullmatch(found.path)
    return bool(match and not found.named and is_plain_file(match[1]) and is_being_recorded(match[1]))


def is_plain_file(path: str) -> bool:
    return not Path(path).is_symlink() and Path(path).is_file()
