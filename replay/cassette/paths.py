"""Where cassettes go: new names, replacing an old one, the lock of one being written, and a fork's parent."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import BinaryIO

from replay.errors import OutputError
from replay.files import is_locked, private_file, written_whole
from replay.model.run import Run
from replay.values import utf8

POLL_SECONDS = 0.1
DEFAULT_FOLDER = Path("cassettes")
LEDGER = "forks.ledger"  # in a folder of forks. No command takes a file with this suffix for a run
DRAFT_MARK = ".new"
ELSEWHERE = "..."  # stands for the folders that a fork's header leaves out of its parent's path


def is_being_recorded(path: str) -> bool:
    """A cassette's writer keeps it locked, and the system unlocks it if the writer dies."""
    try:
        with Path(path).open("rb") as file:
            return is_locked(file)
    except OSError:
        return False


def next_line(file: BinaryIO, limit: int) -> bytes:
    """Like `readline`, but waits for the rest of a line for as long as the writer lives."""
    line = bytearray()
    while True:
        more_may_come = is_locked(file)  # asked first, so that a writer's last words are read
        line += file.readline(limit - len(line))
        if line.endswith(b"\n") or len(line) == limit or not more_may_come:
            return bytes(line)
        time.sleep(POLL_SECONDS)


def fresh_name(stem: str, suffix: str = ".jsonl", folder: Path = DEFAULT_FOLDER) -> Path:
    """A name for a new file or folder. Its random end keeps apart the commands that start in the same second."""
    while True:
        path = folder / f"{stem}-{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}{suffix}"
        if not path.exists():
            return path


def refuse_to_overwrite(path: Path, force: bool, inputs: Iterable[str] = ()) -> None:
    if path.is_dir():
        raise OutputError(f"{path} is a folder; name a file")
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise OutputError(f"{path} is also the input; name another file")
    if path.is_file() and not force:
        raise _exists(path)
    if path.is_file() and is_being_recorded(str(path)):
        raise OutputError(f"{path} is being recorded by another command; name another file")


def _exists(path: Path) -> OutputError:
    return OutputError(f"{path} already exists; name another file, or give --force")


def cannot_write(path: Path, error: OSError) -> OutputError:
    if isinstance(error, FileExistsError) and path.is_file():  # another command took the name a moment ago
        return _exists(path)
    return OutputError(f"{path} cannot be written: {error.strerror or error}. Free some space, or choose another path")


def write_text(path: Path, text: str | Iterable[str], force: bool, inputs: Iterable[str]) -> None:
    """Write a command's output, which may come in pieces. A failure leaves whatever was there before."""
    refuse_to_overwrite(path, force, inputs)
    try:
        with written_whole(path, replace=force) as file:
            file.writelines(map(utf8, [text] if isinstance(text, str) else text))
    except OSError as error:
        raise cannot_write(path, error) from None


class Replacement:
    """A new version of a file. It is written to `draft`, so that the old version outlives a crash."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._target = Path(os.path.realpath(path))
        self.draft = _take(self._target, self._target.name + DRAFT_MARK, "")

    def commit(self) -> None:
        """Put the new version in the old one's place."""
        try:
            with self.draft.open("rb") as file:
                os.fsync(file.fileno())  # some file systems report a full disk only now
            self.draft.replace(self._target)
        except OSError as error:
            raise cannot_write(self.path, error) from None

    def set_aside(self) -> Path:
        """Leave the old version, and give the name under which the new one stays beside it."""
        try:
            kept = self.draft.replace(_take(self._target, f"{self._target.stem}.failed", self._target.suffix))
        except OSError:
            kept = self.draft
        return kept if self.path.is_symlink() else self.path.with_name(kept.name)


def _take(neighbour: Path, stem: str, suffix: str) -> Path:
    """Create an empty file with this name, or with a number in it if the name is taken."""
    for number in count(1):
        path = neighbour.with_name(f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}")
        with suppress(FileExistsError):
            private_file(path).close()
            break
    return path


def drafts_of(path: Path) -> list[Path]:
    """The new versions of a file that are being written, or that a killed command left."""
    return sorted(each for each in path.parent.iterdir() if each.name.startswith(path.name + DRAFT_MARK))


def path_to_parent(parent: Run, fork: Path) -> str:
    """How a fork's header says where its parent is, without saying where either is on the machine."""
    file, folder = Path(os.path.realpath(parent.source)), Path(os.path.realpath(fork)).parent
    if file.parts[:2] != folder.parts[:2]:  # the way through the root would spell out the whole path
        return with_index(tail_of(str(file)), parent.index)
    return with_index(os.path.relpath(file, folder), parent.index)


def tail_of(file: str) -> str:
    return "/".join([ELSEWHERE, *file.split("/")[-2:]])


def with_index(path: str, index: int) -> str:
    return f"{path}#{index}" if index else path
