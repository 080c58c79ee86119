"""Writes files so that only their owner can read them, and so that a failure leaves what was there before."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

OWNER_ONLY = 0o600


def private_file(path: Path) -> BinaryIO:
    """Create a file that only its owner can read. Raises FileExistsError if the name is taken."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, OWNER_ONLY))


def is_special(path: Path) -> bool:
    """Whether this is a pipe or a device, which can be written to but not replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def written_whole(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """A file that takes its name only once the block has written all of it. Every failure is an OSError."""
    if is_special(path):
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".replay-{os.urandom(8).hex()}.part")
    try:
        with private_file(draft) as file:
            yield file
        if not replace:
            private_file(target).close()  # of two commands that want one name, only one gets past this
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
