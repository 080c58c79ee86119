"""Writes a cassette. Each line reaches the operating system before the call that wrote it returns."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import jsonlines

from replay.cassette import MAX_LINE_BYTES
from replay.cassette.locks import hold, release
from replay.cassette.paths import Replacement, cannot_write, refuse_to_overwrite
from replay.cassette.secrets.known import Secrets, known_secrets
from replay.cassette.secrets.redaction import RedactedLines
from replay.dialects.run_builder import entries_of
from replay.entries import Ending, Header
from replay.errors import OutputError
from replay.files import is_special, private_file, written_whole
from replay.run import Entry, Run
from replay.values import Json, dumps, utf8


class CassetteWriter:
    """Writes a run as it happens. If the path has a cassette already, the run goes to `replacement`, beside it."""

    def __init__(self, path: Path, header: Header, force: bool = False, secrets: Secrets | None = None) -> None:
        refuse_to_overwrite(path, force)
        self.path = path
        self._secrets = secrets or known_secrets()
        self._records = RedactedLines(self._secrets)
        self._entries: list[Entry] = []
        self._failure: OutputError | None = None
        self._regular = not is_special(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.replacement = Replacement(path) if force and path.is_file() else None
            # Absolute, since an agent in this process may change the working folder.
            self._written = self.replacement.draft if self.replacement else path.absolute()
            self._file = self._written.open("wb") if self.replacement or not self._regular else private_file(path)
        except OSError as error:
            raise cannot_write(path, error) from None
        if self._regular:
            hold(self._file)
        self._lines = jsonlines.Writer(self._file, dumps=_line_bytes, flush=True)
        try:
            self.write(_dated(header))
        except OutputError:
            self.discard()
            raise

    def write(self, entry: Entry) -> None:
        if self._failure:
            raise self._failure
        number = len(self._entries) + 1
        try:
            self._lines.write(self._records.line_for(entry, number))
        except (OSError, ValueError) as error:
            self._failure = _unwritable(self.path, number, error)  # later lines would refer to this one
            raise self._failure from None
        self._entries.append(entry)

    def close(self) -> None:
        self._close_file()
        if self._regular and self._records.outdated:
            self._redact_again()

    def _redact_again(self) -> None:
        """Take a secret out of the lines that were written before it was known to be one."""
        try:
            with written_whole(self._written) as file:
                _write_all(self._entries, file, self._secrets, self.path)
        except (OSError, OutputError):
            # With no room for a second copy, the lines are written over themselves.
            try:
                with self._written.open("wb") as file:
                    _write_all(self._entries, file, self._secrets, self.path)
            except OSError as error:
                raise cannot_write(self.path, error) from None

    def discard(self) -> None:
        try:
            if self._regular:
                self._written.unlink(missing_ok=True)
        finally:
            self._close_file()  # last, so that whoever follows the file finds it gone when the lock drops

    def _close_file(self) -> None:
        release(self._file)
        with suppress(OSError):  # every line was flushed, so a failure here has been raised already
            self._file.close()


def write_run(run: Run, path: Path, force: bool = False) -> None:
    """Store a run that was read from some other file. The cassette appears whole, or not at all."""
    refuse_to_overwrite(path, force)
    header = run.first(Header) or Header(
        imported_from=f"{Path(run.source).name}#{run.index}", solved=run.solved, task=run.task
    )
    ending = run.first(Ending) or Ending("cut off" if run.cut_off else "imported")
    entries = [_dated(header), *entries_of(run), ending]
    secrets = known_secrets()
    secrets.add(run.secrets)
    try:
        with written_whole(path, replace=force) as file:
            if _write_all(entries, file, secrets, path).outdated and file.seekable():
                file.seek(0)
                file.truncate()
                _write_all(entries, file, secrets, path)
    except OSError as error:
        raise cannot_write(path, error) from None


def _write_all(entries: Iterable[Entry], file: BinaryIO, secrets: Secrets, path: Path) -> RedactedLines:
    records, lines = RedactedLines(secrets), jsonlines.Writer(file, dumps=_line_bytes)
    for number, entry in enumerate(entries, 1):
        try:
            lines.write(records.line_for(entry, number))
        except ValueError as error:
            raise _unwritable(path, number, error) from None
    return records


def _dated(header: Header) -> Header:
    return header._replace(created=datetime.now(UTC).isoformat(timespec="seconds"))


def _line_bytes(record: Json) -> bytes:
    line = utf8(dumps(record))
    if len(line) >= MAX_LINE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_LINE_BYTES >> 20} MB")
    return line


def _unwritable(path: Path, line: int, error: OSError | ValueError) -> OutputError:
    if isinstance(error, OSError):
        return cannot_write(path, error)
    return OutputError(f"{path}, line {line} cannot be written: {error}")
