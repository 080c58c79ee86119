"""The files that commands write."""

from collections.abc import Iterable
from pathlib import Path

from replay.cassette.paths import cannot_write, refuse_to_overwrite
from replay.cli import complain
from replay.values import utf8


def save(path: Path, text: str, force: bool, inputs: Iterable[str]) -> None:
    refuse_to_overwrite(path, force, inputs)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(utf8(text))
    except OSError as error:
        raise cannot_write(path, error) from None
    complain(f"wrote {path}")
