"""The files that commands write."""

from collections.abc import Iterable
from pathlib import Path

from replay.cassette.paths import cannot_write, refuse_to_overwrite
from replay.cli import complain
from replay.files import written_whole
from replay.values import utf8


def save(path: Path, text: str | Iterable[str], force: bool, inputs: Iterable[str]) -> None:
    """Write a text, which may come in pieces. A failure leaves whatever was there before."""
    refuse_to_overwrite(path, force, inputs)
    try:
        with written_whole(path, replace=force) as file:
            file.writelines(map(utf8, [text] if isinstance(text, str) else text))
    except OSError as error:
        raise cannot_write(path, error) from None
    complain(f"wrote {path}")
