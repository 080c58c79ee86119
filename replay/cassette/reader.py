"""Reads a cassette, one line at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from io import SEEK_END
from typing import BinaryIO

from replay.apis.run_builder import EntryReader
from replay.cassette import FORMAT, MAX_LINE_BYTES
from replay.cassette.decode import Decoder
from replay.cassette.migrate import Migration
from replay.cassette.packing import FileUnpacker, Unpacker
from replay.cassette.paths import next_line
from replay.cassette.schema import AnyLine, StoredFiles, Version, checked
from replay.errors import InputError
from replay.files import is_locked
from replay.model.entries import Ending, Header
from replay.model.run import Entry, Run
from replay.model.turns import Setup, ToolCall, Turn
from replay.secrets.placeholders import OPENING, PlaceholderReader, lookalikes_in, marked
from replay.secrets.roles import LINE_DEPTH, Walk
from replay.values import SHAPE_ERRORS, Object, check_depth, loads, shape_problem

FIX = "Restore the file from a copy, or record the run again"
LINE_MARKS = "\ufeff\x1e"  # a BOM, and what `jq --seq` puts before each value


def read_cassette(file: BinaryIO, source: str) -> Run:
    was_locked = is_locked(file)  # asked first: a recorder that ends meanwhile may not be read to its ending
    lines = _Lines(file.readline, source)
    records = list(_records(lines, source))  # all of them first, so that every lookalike of a placeholder is known
    builder, reading = EntryReader(), _Reading(lines, lines.lookalikes)
    for line_number, record in records:
        try:
            builder.add(reading.entry(record))
        except SHAPE_ERRORS as error:
            raise _damaged(source, line_number, error) from None
    torn = [f"{source}, line {lines.torn}: the last line is torn, and was left out"] if lines.torn else []
    run = reading.finished(builder.run(source, torn))
    if was_locked and run.first(Ending) is None:
        run = replace(run, running=True, warnings=())  # a line that is half written is not torn
    return run


class _Reading:
    """Makes the entries of one cassette from its lines, in order: migrated, with placeholders read, and checked."""

    def __init__(self, lines: "_Lines", lookalikes: Iterable[str] = ()) -> None:
        self._lines = lines
        self._migration = Migration({"format": FORMAT})
        self._placeholders = PlaceholderReader(lookalikes)
        self._walk = Walk(lambda text, role: self._placeholders.read(self._migration.text(text)), OPENING)
        self._decoder = Decoder()

    def entry(self, record: Object) -> Entry:
        number = record["line"]
        if number == 1:
            self._migration = Migration(record)
        record = self._migration.line(record)
        return self._decoder.decode(self._walk.line(record) if self._lines.may_be_redacted else record, number)

    def finished(self, run: Run) -> Run:
        run = self._migration.run(run)
        return _with_placeholders(run, self._placeholders) if self._placeholders.by_text else run


def follow_cassette(
    file: BinaryIO, source: str, builder: EntryReader, adjusted: Callable[[Header], Header]
) -> Iterator[Entry]:
    """Each entry as it is written, once `builder` has it, until the writer is done or dead. A line is read once."""
    return _entries(_Lines(partial(next_line, file), source), source, builder, adjusted)


class GrowingCassette:
    """A cassette that is looked at again and again while it is written. A line is read once, and nothing waits."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._first_line, self._read_to = b"", 0
        self._waiting: list[bytes] = []
        self._builder = EntryReader()
        lines = _Lines(lambda limit: self._waiting.pop() if self._waiting else b"", source)
        self._entries = _entries(lines, source, self._builder, lambda header: header)

    def goes_on_in(self, file: BinaryIO) -> bool:
        """False if another recording has taken the name."""
        file.seek(0)
        return file.read(len(self._first_line)) == self._first_line and file.seek(0, SEEK_END) >= self._read_to

    def run_so_far(self, file: BinaryIO) -> Run:
        file.seek(self._read_to)
        while (line := file.readline(MAX_LINE_BYTES)).endswith(b"\n"):
            self._first_line, self._read_to = self._first_line or line, self._read_to + len(line)
            if line.strip():
                self._waiting.append(line)
                if next(self._entries, None) is None:
                    raise InputError(f"{self._source}: one of its lines is not a whole JSON object. {FIX}")
        run = self._builder.run(self._source)
        return replace(run, running=run.first(Ending) is None)


def _entries(
    lines: "_Lines", source: str, builder: EntryReader, adjusted: Callable[[Header], Header]
) -> Iterator[Entry]:
    reading = _Reading(lines)
    for line_number, record in _records(lines, source):
        try:
            entry = reading.entry(record)
            builder.add(adjusted(entry) if isinstance(entry, Header) else entry)
        except SHAPE_ERRORS as error:
            raise _damaged(source, line_number, error) from None
        yield entry


def _records(lines: "_Lines", source: str) -> Iterator[tuple[int, Object]]:
    """Each line's number in the file, and its object with shared texts spelt out."""
    unpacker, files, ended = Unpacker(), FileUnpacker(lines.look_at_file), False
    for number, record in enumerate(lines, 1):
        try:
            _check_place(record, number, ended, source)
            unpacked = unpacker.unpack(number, record, lines.has_pointers)
            if record["kind"] == "snapshot":
                stored = checked(unpacked, StoredFiles).files
                unpacked = unpacked | {"files": {name: files.unpack(name, file) for name, file in stored.items()}}
        except SHAPE_ERRORS as error:
            raise _damaged(source, lines.number, error) from None
        yield lines.number, unpacked
        ended = record["kind"] == "ending"
    if lines.torn and (ended or lines.torn == lines.first):
        raise InputError(f"{source}, line {lines.torn}: it is not a whole JSON object. {FIX}")


def _damaged(source: str, line_number: int, error: Exception) -> InputError:
    return InputError(f"{source}, line {line_number}: {shape_problem(error)}. {FIX}")


def _with_placeholders(run: Run, placeholders: PlaceholderReader) -> Run:
    """A turn's texts are joined from pieces, which loses the marks that a comparison needs."""
    setups: dict[int, Setup] = {}

    def mark(text: str) -> str:
        return marked(text, placeholders.by_text)

    def marked_call(call: ToolCall) -> ToolCall:
        return replace(call, signature=mark(call.signature), result=call.result and mark(call.result))

    def marked_turn(turn: Turn) -> Turn:
        if turn.setup and id(turn.setup) not in setups:
            setups[id(turn.setup)] = turn.setup._replace(system=mark(turn.setup.system))
        calls, prompt = tuple(map(marked_call, turn.calls)), turn.prompt and mark(turn.prompt)
        return replace(turn, text=mark(turn.text), prompt=prompt, calls=calls, setup=setups.get(id(turn.setup)))

    return replace(run, turns=tuple(map(marked_turn, run.turns)), secrets=frozenset(placeholders.by_text.values()))


def _check_place(record: Object, number: int, ended: bool, source: str) -> None:
    version = checked(record, Version).format if number == 1 else FORMAT
    if version > FORMAT:
        raise InputError(
            f"{source} has cassette format {version}, and this replay reads up to {FORMAT}. "
            "Upgrade it: pip install --upgrade spiral-replay"
        )
    if (found := checked(record, AnyLine).line) != number:
        cause = f"line {number} is missing" if found > number else "a line is repeated or out of order"
        raise ValueError(f"{cause} (this one is numbered {found})")
    if (record["kind"] == "header") != (number == 1) or version < 1:
        raise ValueError("a cassette has one header, on its first line, with a known format")
    if ended:
        raise ValueError("it comes after the run's ending")


class _Lines:
    """The objects on a file's lines. Only the last line may be damaged, as a killed writer leaves it."""

    def __init__(self, read_line: Callable[[int], bytes], source: str) -> None:
        self.number = self.first = self.torn = 0
        self.has_pointers = self.may_be_redacted = False
        self.lookalikes: set[str] = set()
        self._read_line = read_line
        self._source = source

    def look_at_file(self, content: bytes) -> None:
        """A line does not show the placeholders in base64 or in a delta."""
        if OPENING.encode() in content:
            self.may_be_redacted = True
            self.lookalikes.update(lookalikes_in(content.decode(errors="replace")))

    def _raw(self) -> Iterator[bytes]:
        while line := self._read_line(MAX_LINE_BYTES + 1):
            self.number += 1
            if len(line) > MAX_LINE_BYTES:
                raise InputError(
                    f"{self._source}, line {self.number}: it is over the limit of {MAX_LINE_BYTES >> 20} MB"
                )
            if line.removeprefix(b"\xef\xbb\xbf").strip():
                self.first = self.first or self.number
                yield line
            if not line.endswith(b"\n"):
                return  # what a writer adds from now on is the rest of this line, and not a new one

    def _object_on(self, line: bytes) -> Object:
        text = line.decode().lstrip(LINE_MARKS)
        self.has_pointers = 'same"' in text or "\\u0024" in text
        if OPENING in text or '"base64":' in text:
            self.may_be_redacted = True
            self.lookalikes.update(lookalikes_in(text))
        record = loads(text)
        if text.count("{") + text.count("[") > LINE_DEPTH:
            check_depth(record, LINE_DEPTH + 1)
        if not isinstance(record, dict):
            raise ValueError("it is not a JSON object")
        return record

    def __iter__(self) -> Iterator[Object]:
        raw = self._raw()
        for line in raw:
            try:
                record = self._object_on(line)
            except ValueError as error:
                number, is_unparsed = self.number, isinstance(error, json.JSONDecodeError | UnicodeDecodeError)
                if is_unparsed and "Extra data" not in str(error) and next(raw, None) is None:
                    self.torn = number
                    return
                raise InputError(f"{self._source}, line {number}: {_problem(error)}. {FIX}") from None
            yield record


def _problem(cause: ValueError) -> str:
    if isinstance(cause, UnicodeDecodeError):
        return "it is not UTF-8"
    if isinstance(cause, json.JSONDecodeError) and "}\r{" in cause.doc:
        return "its lines end in CR, and must end in LF or CRLF"
    if isinstance(cause, json.JSONDecodeError):
        return f"it is not one whole JSON object ({cause.msg}, column {cause.pos + 1})"
    return str(cause)
