"""The folders of many forks: the one that takes their cassettes, and the copies that they work in."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from replay.cassette.paths import cannot_write
from replay.errors import OutputError


@contextmanager
def held_folder(path: Path) -> Iterator[None]:
    """Keep other commands' forks out of a folder. One that is made for this, and stays empty, is removed again."""
    try:
        if path.exists() and not path.is_dir():
            raise OutputError(f"{path} is a file; name a folder")
        made = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise cannot_write(path, error) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise OutputError(f"another command is making forks in {path}. Wait for it, or name another folder") from None
    except OSError:
        pass  # a file system without locks can still take forks
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
        os.close(descriptor)


def remove_copy(root: Path) -> None:
    """Remove a fork's files, also from folders that a tool has made read-only."""
    with suppress(OSError):
        root.chmod(0o700)
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)
