"""The files under the page's paths: which there are now, whether they have changed, and the few that are open."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from replay.cassette.paths import is_being_recorded
from replay.cassette.reader import GrowingCassette
from replay.commands.options import Options
from replay.errors import InputError
from replay.files import is_locked
from replay.importers import load_run, split_index, with_calls_in_text
from replay.importers.content import check_inside
from replay.importers.folders import FoundFile, files_under
from replay.model.run import Run

SET_ASIDE = re.compile(r"(.+)\.\d+\.old")  # what a recorder does with the file that it replaces
RUNS_KEPT = 4


class FileVersion(NamedTuple):
    """What changes when a file does."""

    modified: float = 0
    changed: int = 0
    size: int = 0
    inode: int = 0

    @classmethod
    def of(cls, path: str) -> "FileVersion":
        status = os.stat(path)  # noqa: PTH116 (a Path for each of many files costs more than the call)
        return cls(status.st_mtime, status.st_ctime_ns, status.st_size, status.st_ino)


class ScannedFile(NamedTuple):
    """A file that a scan found. `path` ends in `#N` if the user named one run of the file."""

    path: str
    name: str
    named: bool
    stamp: FileVersion

    @property
    def real_path(self) -> str:
        return os.path.realpath(split_index(self.path)[0])


def files_now(paths: Sequence[str]) -> dict[str, ScannedFile]:
    """Each file once, by its path. A folder that cannot be read stands as a file, so that its row says so."""
    files: dict[str, ScannedFile] = {}
    here = Path.cwd()
    for root in paths:
        whole_root = os.path.realpath(here / root)
        for found in _found_under(root):
            below = "" if found.path == root else found.path.removeprefix(root.rstrip("/") + "/")
            try:
                stamp = FileVersion.of(found.path if below else split_index(root)[0])
            except OSError:
                continue  # it is gone, or not there yet
            if not _is_set_aside(found):
                file = ScannedFile(found.path, below or Path(root).name, found.named, stamp)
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


@dataclass(frozen=True, eq=False)
class OpenedRun:
    """A run as `load_run` gives it.

    `version` changes when the file does, and when its recorder ends. `kept` is for what the caller derives from this
    version of the run, and is dropped with it.
    """

    run: Run
    version: str
    kept: dict[Any, Any] = field(default_factory=dict)


class OpenRuns:
    """Keeps the few runs that were opened last, and reads one again when its file changes."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._slots: dict[str, _Slot] = {}  # the latest last
        self._lock = threading.Lock()

    def open(self, address: str) -> OpenedRun:
        path = split_index(address)[0]
        check_readable(path)
        with self._lock:
            slot = self._slots[address] = self._slots.pop(address, _Slot(address, self._options))
            if len(self._slots) > RUNS_KEPT:
                del self._slots[next(iter(self._slots))]
        try:
            return slot.current()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()


def check_readable(path: str) -> None:
    """Refuse a path outside those named, and a pipe, which would keep its reader waiting."""
    check_inside(path)
    file = Path(path)
    if file.exists() and not (file.is_file() or file.is_dir()):
        raise InputError(f"{path} is a pipe or a device. Save it as a file")


class _Slot:
    """The run at one address. Threads that want it at the same time share one load."""

    def __init__(self, address: str, options: Options) -> None:
        self._address, self._options = address, options
        self._path, self._index = split_index(address)
        self._opened: OpenedRun | None = None
        self._growing: GrowingCassette | None = None
        self._lock = threading.Lock()

    def current(self) -> OpenedRun:
        with self._lock, Path(self._path).open("rb") as file:
            locked = is_locked(file) and not self._index
            stamp = FileVersion.of(self._path)
            version = f"{stamp.changed}-{stamp.size}-{stamp.inode}-{int(locked)}"
            if self._opened and self._opened.version == version:
                return self._opened
            # Both are put back only after a read that went well.
            growing, self._growing, self._opened = self._growing, None, None
            text_calls = self._options.text_calls
            if locked:
                growing = growing if growing and growing.goes_on_in(file) else GrowingCassette(self._path)
                run, self._growing = with_calls_in_text(growing.run_so_far(file), text_calls), growing
            else:
                run = load_run(self._address, text_calls)
            self._opened = OpenedRun(run.with_error_text(self._options.error_text), version)
            return self._opened
