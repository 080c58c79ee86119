"""Writes a cassette. Each line reaches the operating system before the call that wrote it returns."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from replay.apis import DIALECTS
from replay.apis.http import credential_fields, credential_parameters, without_credentials
from replay.apis.run_builder import entries_of
from replay.cassette import FORMAT, MAX_LINE_BYTES
from replay.cassette.encode import Encoder
from replay.cassette.origin import FilesDigest
from replay.cassette.packing import FilePacker, Packer
from replay.cassette.paths import Replacement, cannot_write, refuse_to_overwrite
from replay.errors import OutputError
from replay.files import is_special, lock, private_file, unlock, written_whole
from replay.model.entries import Ending, Exchange, Header, Response, Snapshot
from replay.model.run import Entry, Run
from replay.secrets.redaction import Secrets, known_secrets
from replay.secrets.roles import Walk
from replay.values import Json, Object, dumps, utf8

STREAMED_FIELDS = ("text", "partial_json", "thinking", "content", "arguments", "delta", "input")


class CassetteWriter:
    """Writes a run as it happens. If the path has a cassette already, the run goes to `replacement`, beside it."""

    def __init__(
        self, path: Path, header: Header, force: bool = False, secrets: Secrets | None = None, own_files: bool = False
    ) -> None:
        """With `own_files`, the snapshots are remembered as this user's."""
        refuse_to_overwrite(path, force)
        self.path = path
        self._secrets = secrets or known_secrets()
        self._own_files = own_files
        self._lines = RedactedLines(self._secrets, own_files)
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
            lock(self._file)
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
            self._file.write(self._lines.line_for(entry, number))
            self._file.flush()
        except (OSError, ValueError) as error:
            self._failure = _unwritable(self.path, number, error)  # later lines would refer to this one
            raise self._failure from None
        self._entries.append(entry)

    def close(self) -> None:
        self._close_file()
        if self._regular and self._lines.outdated:
            self._redact_again()

    def _redact_again(self) -> None:
        """Take a secret out of the lines that were written before it was known to be one."""
        try:
            with written_whole(self._written) as file:
                _write_all(self._entries, file, self._secrets, self.path, self._own_files)
        except (OSError, OutputError):
            # With no room for a second copy, the lines are written over themselves.
            try:
                with self._written.open("wb") as file:
                    _write_all(self._entries, file, self._secrets, self.path, self._own_files)
            except OSError as error:
                raise cannot_write(self.path, error) from None

    def discard(self) -> None:
        try:
            if self._regular:
                self._written.unlink(missing_ok=True)
        finally:
            self._close_file()  # last, so that whoever follows the file finds it gone when the lock drops

    def _close_file(self) -> None:
        unlock(self._file)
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


class RedactedLines:
    """Makes the lines of one cassette, in order: encoded, rid of secrets, and with repeated texts shared."""

    def __init__(self, secrets: Secrets, own_files: bool = False) -> None:
        self._secrets = secrets
        self._own_files = FilesDigest(as_written=True) if own_files else None
        self._encoder = Encoder()
        self._packer, self._files = Packer(), FilePacker()
        self._walk = self._new_walk()
        self._known_to_walk = secrets.count
        self._known_at_first: int | None = None

    @property
    def outdated(self) -> bool:
        """Whether a secret has been learned since the first line after the header."""
        return self._known_at_first not in (None, self._secrets.count)

    def line_for(self, entry: Entry, number: int) -> bytes:
        if isinstance(entry, Exchange):
            entry = self._prepared(entry)
        redacted = self._redacted(self._encoder.encode(entry, number))
        if self._own_files and isinstance(entry, Snapshot):
            self._own_files.add(entry.turn, redacted["files"])
            self._own_files.remember()
        if number == 2:
            self._known_at_first = self._known_to_walk
        start = {"format": FORMAT, "line": number} if number == 1 else {"line": number}
        line = utf8(dumps(self._packer.pack(start | self._files.pack(redacted), str(number))))
        if len(line) >= MAX_LINE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_LINE_BYTES >> 20} MB")
        return line + b"\n"

    def _redacted(self, record: Object) -> Object:
        """A line is walked again if it gave a secret away, which may stand earlier in it too."""
        while True:
            if self._known_to_walk != self._secrets.count:
                # A walk remembers what it made of each text.
                self._walk, self._known_to_walk = self._new_walk(), self._secrets.count
            redacted = self._walk.line(record)
            if self._known_to_walk == self._secrets.count:
                return redacted

    def _new_walk(self) -> Walk:
        return Walk(self._secrets.redact, notice=self._secrets.notice_fields)

    def _prepared(self, exchange: Exchange) -> Exchange:
        self._secrets.add(credential_parameters(exchange.path or ""))
        if exchange.reply is None:
            self._secrets.add(credential_fields(exchange.response.body))
        path = exchange.path and without_credentials(exchange.path)
        return exchange._replace(path=path, response=self._without_split_secrets(exchange))

    def _without_split_secrets(self, exchange: Exchange) -> Response:
        """A stream can spell a secret across events, where no single one shows it."""
        response = exchange.response
        if response.events is None:
            return response
        said = "".join(text for event in response.events for text in _streamed_text(event.data))
        if self._secrets.scrub(said) == said and self._secrets.scrub_value(exchange.reply) == exchange.reply:
            return response
        if exchange.reply is None:
            return response._replace(events=(), fault=response.fault or "broken")
        return response._replace(events=DIALECTS[exchange.request.api].stream.events(exchange.reply))


def _streamed_text(value: Json, name: str = "") -> Iterator[str]:
    if isinstance(value, str) and name in STREAMED_FIELDS:
        yield value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _streamed_text(item, str(key))


def _write_all(
    entries: Iterable[Entry], file: BinaryIO, secrets: Secrets, path: Path, own_files: bool = False
) -> RedactedLines:
    lines = RedactedLines(secrets, own_files)
    for number, entry in enumerate(entries, 1):
        try:
            file.write(lines.line_for(entry, number))
        except ValueError as error:
            raise _unwritable(path, number, error) from None
    return lines


def _dated(header: Header) -> Header:
    return header._replace(created=datetime.now(UTC).isoformat(timespec="seconds"))


def _unwritable(path: Path, line: int, error: OSError | ValueError) -> OutputError:
    if isinstance(error, OSError):
        return cannot_write(path, error)
    return OutputError(f"{path}, line {line} cannot be written: {error}")
