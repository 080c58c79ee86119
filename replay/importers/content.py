"""What every format's reader works with: a file's text and JSON, read within limits, and the items in it."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from io import BufferedIOBase, BufferedReader, BytesIO, IncrementalNewlineDecoder
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from replay.errors import InputError, UnknownFormatError
from replay.model.run import Run
from replay.model.turns import Part
from replay.values import MAX_VALUES, SHAPE_ERRORS, TOO_MANY_VALUES, Json, Object, has_too_many_values, loads

_roots: ContextVar[Sequence[str] | None] = ContextVar("roots", default=None)

MAX_FILE_BYTES = 512 * 2**20
MAX_RECORDS = 2_000_000  # the lines of JSON Lines, the items of a list, the rows of a table or the nodes of YAML
BUFFER_BYTES = 2**18  # the usual 8 KB would take several reads for one long line
GZIP_START = b"\x1f\x8b"
OPENING_BRACKET = re.compile(r"\s*[{\[]")
LINE = re.compile(r"(.*)\n?")
FILLED_LINE = re.compile(r"\S.*")
LINES_TRIED = 20  # for the first whole one, in a file that is damaged at its start
BAD_BYTE = re.compile("[\udc80-\udcff]")  # as "surrogateescape" decodes it

T = TypeVar("T")


# A file's text, and the JSON in it


class NotJsonError(ValueError):
    """Text that is neither one JSON value nor one on each line."""

    def __init__(self, cause: str, ends_early: bool = False) -> None:
        super().__init__(cause)
        self.ends_early = ends_early


class Content:
    """The text of one file. It is parsed when a format asks, and lines are parsed one at a time."""

    def __init__(self, text: str, source: str, is_utf8: bool = True) -> None:
        self.text, self.source, self._is_utf8 = text, source, is_utf8
        self.torn_line: int | None = None  # known once `lines` has come to it

    @property
    def starts_as_json(self) -> bool:
        """False for a table or for YAML."""
        return OPENING_BRACKET.match(self.text) is not None

    @cached_property
    def _whole(self) -> tuple[Json, bool]:
        """The first JSON value, and whether it is the only one."""
        try:
            return loads(self.text), True
        except json.JSONDecodeError as error:
            first = self.text[: error.pos].strip()
            if error.msg == "Extra data" and "\n" not in first:
                return loads(first), False
            if later := self._after_a_damaged_start():
                return later, False
            ends_early = _ends_early(self.text, error)
            place = f"line {error.lineno}, column {error.colno}"
            if ends_early:
                raise NotJsonError(f"it is cut short, in the value at {place}", ends_early) from None
            raise NotJsonError(f"{place} is not JSON") from None

    def _after_a_damaged_start(self) -> Object | None:
        """The first line that is a whole object, if most are."""
        first, *later = (line[0] for line in islice(FILLED_LINE.finditer(self.text), LINES_TRIED))
        whole = list(filter(None, map(_object_on, later)))
        return whole[0] if len(whole) > len(later) / 2 and first.strip() != "[" else None

    @property
    def document(self) -> Json:
        """The file's JSON, or None if it has a value on each of several lines."""
        value, is_only = self._whole
        return value if is_only else None

    @property
    def fields(self) -> Object:
        """The file's JSON if that is one object, or else an empty one."""
        return self.document if isinstance(self.document, dict) else {}

    @cached_property
    def first(self) -> Object:
        """The first of `records`, or an empty object if that is none."""
        value = self._whole[0]
        value = value[0] if isinstance(value, list) and value else value
        return value if isinstance(value, dict) else {}

    @property
    def record_word(self) -> str:
        """What to call one of `records` in a message."""
        return "line" if self.document is None else "item"

    def records(self) -> Iterator[tuple[int, Json]]:
        """The items of a list, the values of JSON Lines, or a lone value. Each has its place, counted from 1."""
        if self.document is not None:
            yield from self.records_or_errors()
            return
        yield from self.lines()
        if self.torn_line:
            raise InputError(f"{self.source}, line {self.torn_line}: it is cut short")

    def records_or_errors(self) -> Iterator[tuple[int, Json]]:
        """The same, with a ValueError in the place of a line that cannot be parsed."""
        if self.document is not None:
            items = self.document if isinstance(self.document, list) else [self.document]
            check_count(len(items), "items", self.source)
            yield from enumerate(items, 1)
            return
        text = IncrementalNewlineDecoder(None, translate=True).decode(self.text, final=True)
        end = len(text.rstrip())
        check_count(text.count("\n", 0, end) + 1, "lines", self.source)
        for number, line in enumerate(LINE.finditer(text, 0, end), 1):
            if line[1].strip():
                yield number, self._parsed(line[1], is_last=line.end() == end)

    def _parsed(self, line: str, is_last: bool) -> Json:
        if not self._is_utf8 and BAD_BYTE.search(line):
            return NotJsonError("it is not UTF-8; save it as UTF-8")
        try:
            return loads(line)
        except json.JSONDecodeError as error:
            is_closed = line.rstrip().endswith("}") and not _ends_early(line, error)
            if is_last and error.msg != "Extra data" and not is_closed:
                return NotJsonError("it is cut short", ends_early=True)
            return NotJsonError(f"it is not JSON ({error.msg})")
        except ValueError as error:
            return error

    def lines(self) -> Iterator[tuple[int, Json]]:
        """For a log that may be growing still: a torn last line is left out, and `warnings` tells of it."""
        if self.document is not None:
            yield 1, self.document
            return
        for number, value in self.records_or_errors():
            if not isinstance(value, ValueError):
                yield number, value
            elif isinstance(value, NotJsonError) and value.ends_early:
                self.torn_line = number
            else:
                raise NotJsonError(f"line {number}: {value}")

    def entries(self) -> Iterator[tuple[int, Json]]:
        """The same, for a log that may also have been saved as one list."""
        return self.records() if isinstance(self.document, list) else self.lines()

    @property
    def warnings(self) -> tuple[str, ...]:
        torn = f"{self.source}, line {self.torn_line}: the last line is torn, and was left out"
        return (torn,) if self.torn_line else ()


def _ends_early(text: str, error: json.JSONDecodeError) -> bool:
    return error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated string")


def _object_on(line: str) -> Object | None:
    with suppress(ValueError):
        if isinstance(value := loads(line), dict):
            return value
    return None


def check_count(count: int, what: str, source: str) -> None:
    if count > MAX_RECORDS:
        raise InputError(f"{source} is over the limit of {MAX_RECORDS:,} {what}; split it")


def check_cells(text: str, separator: str, source: str) -> None:
    """A table's reader makes all the cells of a row before any can be counted."""
    if len(text) > MAX_VALUES and has_too_many_values(text.encode(), separator.encode()):
        raise InputError(f"{source}: {TOO_MANY_VALUES}; split it")


@contextmanager
def opened(source: str) -> Iterator[BufferedReader]:
    """A file's bytes, unpacked if it is gzipped."""
    check_inside(source)
    with cast(BufferedReader, Path(source).open("rb", BUFFER_BYTES)) as file:
        if not file.peek(2).startswith(GZIP_START):
            yield file
            return
        try:
            unpacked = read_within_limit(gzip.GzipFile(fileobj=file), source, "unpacks to more than")
        except EOFError:
            raise InputError(f"{source}: its gzip data is cut short") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source}: its gzip data is damaged ({error})") from None
    yield BufferedReader(BytesIO(unpacked))


def content_of(source: str) -> Content:
    """A file that belongs to the one that is being read."""
    with opened(source) as file:
        return Content(read_within_limit(file, source).decode("utf-8-sig"), source)


def read_within_limit(file: BufferedIOBase, source: str, verb: str = "is over") -> bytes:
    """In steps, because a pipe does not say its size, and one large read claims all the memory that it asks for."""
    content, size = BytesIO(), Path(source).stat().st_size
    while max(size, content.tell()) <= MAX_FILE_BYTES:
        if not (piece := file.read(2**20)):
            return _with_few_enough_values(content.getvalue(), source)
        content.write(piece)
    raise InputError(f"{source} {verb} the limit of {MAX_FILE_BYTES >> 20} MB; split it")


def _with_few_enough_values(data: bytes, source: str) -> bytes:
    if has_too_many_values(data):
        raise InputError(f"{source}: {TOO_MANY_VALUES}; split it")
    if len(data) > MAX_VALUES and max(map(data.count, b"\r\n")) > MAX_VALUES:
        raise InputError(f"{source} is over the limit of {MAX_VALUES:,} lines; split it")
    return data


# Items, read in turn so that an error says in which one it is


class DamagedRun(NamedTuple):
    """Takes the place of one run of many, so that the later ones are still read and keep their numbers."""

    error: Exception


def read_each(what: str, numbered: Iterable[tuple[int, T]], read: Callable[[T], object]) -> None:
    """Read items in turn. An error in one is noted with its place, counted from 1."""
    for number, item in numbered:
        try:
            read(item)
        except SHAPE_ERRORS as error:
            error.add_note(f"{what} {number}")
            raise


def runs_of(what: str, placed: Iterable[tuple[object, T]], read: Callable[[T], Run]) -> Iterator[Run | DamagedRun]:
    """A run for each item, as it is asked for. An item that could not be parsed comes as its error."""
    for index, (place, item) in enumerate(placed):
        try:
            if isinstance(item, ValueError):
                raise item
            run = read(item)
        except SHAPE_ERRORS as error:
            error.add_note(f"{what} {place}".strip())
            yield DamagedRun(error)
        else:
            yield replace(run, index=index)


# Values that many formats have


def no_model_messages(source: str) -> UnknownFormatError:
    return UnknownFormatError(f"{source} holds no model messages", "no model messages")


def dollars(value: Json) -> float | None:
    """A cost that a log reports. Logs write 0 where they do not know."""
    if value is None:
        return None
    with suppress(ValueError):
        if 0 <= float(value) < 1e9:
            return float(value) or None
    raise ValueError(f"{value!r:.40} is not a cost")


def call_part(call_id: Json, name: Json, args: Json) -> Part:
    if not isinstance(name, str):
        raise ValueError(f"{name!r:.40} is not a tool's name")
    return Part(call=(str(call_id or ""), name, args))


# A front end that promises to read only some files and folders keeps every reader to them


@contextmanager
def only_under(roots: Sequence[str]) -> Iterator[None]:
    """`roots` are real paths. Readers in this thread open no file outside them."""
    token = _roots.set(roots)
    try:
        yield
    finally:
        _roots.reset(token)


def is_inside(path: str | Path) -> bool:
    roots = _roots.get()
    return roots is None or any(map(Path(os.path.realpath(path)).is_relative_to, roots))


def check_inside(path: str) -> None:
    if not is_inside(path):
        raise InputError(f"{path} leads outside the files and folders that were named. Name its folder too")
