"""The outcomes that a user gives for runs: a CSV as a spreadsheet saves it, and globs."""

import csv
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from replay.errors import InputError, UsageError
from replay.importers import split_index
from replay.importers.content import check_cells, check_count, opened, read_within_limit
from replay.values import as_outcome

COLUMNS = ("file", "solved", "task")
SEPARATORS = ",;\t|"
MAX_BYTES = 128 * 2**20
LINES_BEFORE_HEAD = 20  # a sheet may have a title


class Label(NamedTuple):
    line: int
    solved: bool | None
    task: str | None


FileLabels = Mapping[int | None, Label]  # by the run's index, with None for every run of the file


class Globs(NamedTuple):
    solved: Sequence[str] = ()
    unsolved: Sequence[str] = ()

    def matching(self, source: str, index: int) -> list[str]:
        """The globs that match a run: its whole path or any tail of it, with or without `#N`."""
        names = (f"./{source}", source, f"./{source}#{index}", f"{source}#{index}")
        return [
            glob
            for glob in (*self.solved, *self.unsolved)
            if any(fnmatch(name, each) for name in names for each in (glob, f"*/{glob.removeprefix('./')}"))
        ]

    def outcome(self, source: str, matching: Sequence[str]) -> bool | None:
        solved, unsolved = (any(glob in globs for glob in matching) for globs in self)
        if solved and unsolved:
            raise UsageError(f"{source} is matched by --solved and by --unsolved; narrow one of them")
        return solved if matching else None


class Labels:
    """The rows of a labels file, by the file that each names."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_file: dict[str, dict[int | None, Label]] = {}
        self.missing: list[tuple[int, str]] = []  # the line and name of each row whose file is not there
        for line, row in _rows(path):
            try:
                self._add(line, row)
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {error}") from None

    def of(self, path: str) -> FileLabels:
        return self._by_file.get(os.path.realpath(split_index(path)[0]), {})

    def _add(self, line: int, row: Mapping[str, str]) -> None:
        if not row["file"]:
            raise ValueError("'file' is empty")
        label = Label(line, as_outcome(row["solved"]), row.get("task") or None)
        file, index = _find(self.path.parent, row["file"])
        if file is None:
            self.missing.append((line, row["file"]))
            return
        earlier = self._by_file.setdefault(os.path.realpath(file), {}).setdefault(index, label)
        if earlier[1:] != label[1:]:
            raise ValueError(f"{row['file']!r:.80} has another label on line {earlier.line}")


def _find(folder: Path, name: str) -> tuple[str | None, int | None]:
    """The file and the run that a row names. Windows writes the other slash, and a file may be gzipped since."""
    for spelling in (name, name.replace("\\", "/")):
        with suppress(OSError):  # such as a name that is too long
            file, index = split_index(str(folder / spelling))
            if found := next((each for each in (file, f"{file}.gz") if Path(each).is_file()), None):
                return found, index
    return None, None


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not blank, with its line."""
    text = _text_of(path)
    separator = next((each for each in SEPARATORS if _has_head(text, each)), None)
    if separator is None:
        raise InputError(f"{path}: no row at its top names the columns 'file' and 'solved'. Add one")
    check_cells(text, separator, str(path))
    check_count(max(map(text.count, "\r\n")), "lines", str(path))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        head = next(filter(_is_head, map(_names, reader)), None)
        if head is None:
            raise csv.Error("the quotes in the row that names the columns do not pair up")
        if twice := next((name for name in COLUMNS if head.count(name) > 1), None):
            raise csv.Error(f"two columns are named {twice!r}")
        for cells in reader:
            if not any(map(str.strip, cells)) or _names(cells) == head:
                continue
            if any(map(str.strip, cells[len(head) :])):
                raise csv.Error(f"it has {len(cells)} cells, and there are {len(head)} columns")
            yield reader.line_num, dict.fromkeys(head, "") | dict(zip(head, map(str.strip, cells), strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _text_of(path: Path) -> str:
    try:
        with opened(str(path)) as file:
            data = read_within_limit(file, str(path))
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for labels; split it")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path}, line {line}: it is not UTF-8. Save it as "CSV UTF-8"') from None


def _has_head(text: str, separator: str) -> bool:
    lines = text[: 2**16].splitlines()[:LINES_BEFORE_HEAD]
    return any(_is_head(_names(line.replace('"', "").split(separator))) for line in lines)


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _is_head(names: Sequence[str]) -> bool:
    return "file" in names and "solved" in names
