"""`show --follow`."""

import re
import time
from pathlib import Path
from typing import BinaryIO

from replay.apis.run_builder import RunBuilder
from replay.cassette import MAX_LINE_BYTES
from replay.cassette.paths import POLL_SECONDS, drafts_of, is_being_recorded, is_held
from replay.cassette.reader import follow_cassette
from replay.cli import complain
from replay.cli.inputs import open_run
from replay.errors import InputError
from replay.importers import split_index
from replay.model.entries import Header
from replay.model.failures import ERROR_TEXT
from replay.model.prices import Price
from replay.render.console import Terminal
from replay.render.terminal import Following, show_run, show_summary

SECONDS_TO_BEGIN = 5.0  # for a recorder that was started a moment ago
SECONDS_TO_REPLACE = 1.0  # for one that has just ended, to put its run in the place of the old cassette


def follow(source: str, error_text: re.Pattern[str], text_calls: str | None, price: Price | None) -> None:
    out, path = Terminal(), Path(split_index(source)[0])
    file = _being_recorded(path)
    if file is None:
        show_run(out, open_run(source, error_text, text_calls), price)
        complain(f"{source} is not being recorded, so there is no more to follow")
        return

    def with_options(header: Header) -> Header:
        error_pattern = header.error_pattern if error_text is ERROR_TEXT else error_text.pattern
        return header._replace(error_pattern=error_pattern, text_calls=text_calls or header.text_calls)

    builder = RunBuilder()
    view = Following(out, builder.turn)
    with file:
        out.line((source, "bold"), ("  being recorded", "dim"))
        for entry in follow_cassette(file, source, builder, with_options):
            view.show(entry)
        out.line()
        show_summary(out, builder.run(source), price)
        if not _still_holds(path, file):
            complain(f"{source} does not hold this run: it was not kept, or was kept under another name")


def _being_recorded(path: Path) -> BinaryIO | None:
    """The file, opened, if a recorder is at work on it."""
    deadline = time.monotonic() + SECONDS_TO_BEGIN
    try:
        while (not path.exists() or (path.is_file() and not path.stat().st_size)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        if not path.is_file():
            return None
        file = next(filter(lambda each: is_being_recorded(str(each)), drafts_of(path)), path).open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path") from None
    if is_held(file):
        return file
    file.close()
    return None


def _still_holds(path: Path, followed: BinaryIO) -> bool:
    """Judged by the header, since a writer that learnt of a secret late puts a new file in the old one's place."""
    followed.seek(0)
    deadline = time.monotonic() + SECONDS_TO_REPLACE
    try:
        while drafts_of(path) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        with path.open("rb") as file:
            return file.readline(MAX_LINE_BYTES) == followed.readline(MAX_LINE_BYTES)
    except OSError:
        return False
