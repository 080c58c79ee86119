"""A table of spans as CSV, as it was exported or as a spreadsheet saved it again."""

import csv
import re
from collections.abc import Callable, Iterator
from io import StringIO
from itertools import islice
from typing import NamedTuple

from replay.errors import InputError
from replay.importers.content import MAX_FILE_BYTES, Content, check_cells, check_count
from replay.values import Json, Object, loads_or_text

JSON_START = re.compile(r"\s*[{\[]")
DELIMITERS = ",;\t|"
LINE = re.compile(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+")
HEAD = 2**14
TITLE_LINES = 10


class TableHead(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def is_table(text: str) -> bool:
    return not JSON_START.match(text)


def header_in(text: str, is_header: Callable[[list[str]], bool]) -> TableHead | None:
    for number, line in enumerate(islice(StringIO(text[:HEAD], newline=""), TITLE_LINES), 1):
        for delimiter in DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(names):
                return TableHead(number, delimiter, names)
    return None


def rows_in(content: Content, is_header: Callable[[list[str]], bool]) -> Iterator[tuple[int, Object]]:
    """Each row by its columns' names, with the line that it starts on."""
    header = header_in(content.text, is_header)
    if header is None:
        return
    csv.field_size_limit(MAX_FILE_BYTES)  # one cell holds a whole conversation
    check_cells(content.text, header.delimiter, content.source)
    check_count(max(map(content.text.count, "\r\n")), "lines", content.source)
    lines = islice((line[0] for line in LINE.finditer(content.text)), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=True)
    line = header.line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < len(header.names) or any(cells[len(header.names) :]):
                    raise csv.Error(f"it has {len(cells)} cells, and the header has {len(header.names)}")
                yield line, {name: _value(cell) for name, cell in zip(header.names, cells, strict=False)}
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        cause = "it is cut short" if "end of data" in str(error) else error
        raise InputError(f"{content.source}, line {line}: {cause}") from None


def _value(cell: str) -> Json:
    """Some exports write every cell as JSON, so that plain text has quotes of its own."""
    value = loads_or_text(cell) if cell.startswith('"') or cell == "null" else cell
    return None if value == "" else value
