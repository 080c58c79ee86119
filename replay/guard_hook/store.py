"""The files that hold state between events: a folder for each session, with a file for each agent."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from zlib import crc32

from replay.errors import InputError
from replay.files import written_whole
from replay.state_folder import state_folder
from replay.values import dumps, utf8

KEPT_SECONDS = 7 * 24 * 3600
CHECK_BYTES = 4


def name_for(*ids: str) -> str:
    """An id may hold anything, so it is never a path itself."""
    return blake2b(utf8(dumps(ids)), digest_size=16).hexdigest()


def folder_of(session: str) -> Path:
    return state_folder() / "guard-hook" / name_for(session)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Have a session's folder to oneself. The lock goes with the process, however that ends."""
    if not folder.is_dir():
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        _remove_old(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def read(path: Path) -> bytes | None:
    if not path.exists():
        return None
    content = path.read_bytes()
    check, saved = content[:CHECK_BYTES], content[CHECK_BYTES:]
    if check != _check_of(saved):
        raise InputError(f"the state in {path} is damaged")
    return saved


def write(path: Path, saved: bytes) -> None:
    """Call it under the lock. A process that is killed leaves the earlier state whole."""
    with written_whole(path) as file:
        file.write(_check_of(saved) + saved)


def _check_of(saved: bytes) -> bytes:
    return crc32(saved).to_bytes(CHECK_BYTES)


def remove(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


def _remove_old(sessions: Path) -> None:
    """A session that is killed never says that it has ended."""
    for folder in sessions.iterdir():
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < time.time() - KEPT_SECONDS:
                remove(folder)
