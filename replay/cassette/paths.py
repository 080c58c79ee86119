"""Where output may go."""

import os
from collections.abc import Container, Iterable
from datetime import datetime
from pathlib import Path

from replay.errors import OutputError

DEFAULT_FOLDER = Path("cassettes")


def fresh_name(stem: str, suffix: str = ".jsonl", folder: Path = DEFAULT_FOLDER, taken: Container[Path] = ()) -> Path:
    """A name for a new file or folder. Its random end keeps apart the commands that start in the same second."""
    while True:
        path = folder / f"{stem}-{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}{suffix}"
        if path not in taken and not path.exists():
            return path


def refuse_to_overwrite(path: Path, force: bool, inputs: Iterable[str] = ()) -> None:
    if path.is_dir():
        raise OutputError(f"{path} is a folder; name a file")
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise OutputError(f"{path} is also the input; name another file")
    if path.is_file() and not force:
        raise OutputError(f"{path} already exists; name another file, or give --force")


def cannot_write(path: Path, error: OSError) -> OutputError:
    return OutputError(f"{path} cannot be written: {error.strerror or error}. Free some space, or choose another path")
