"""Keeps the few runs that were opened last, and reads one again when its file changes."""

import re
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from replay.cassette.paths import is_held
from replay.cassette.reader import GrowingCassette
from replay.errors import InputError
from replay.importers import load_run, split_index, with_all_recognised
from replay.importers.content import check_inside
from replay.model.failures import ERROR_TEXT
from replay.model.prices import Price
from replay.model.run import Run
from replay.ui.catalog.scanning import Stamp

RUNS_KEPT = 4


class ReadingOptions(NamedTuple):
    """How to read runs: --price, --error-pattern and --text-calls."""

    price: Price | None = None
    error_text: re.Pattern[str] = ERROR_TEXT
    text_calls: str | None = None


@dataclass(frozen=True, eq=False)
class OpenedRun:
    """A run as `load_run` gives it.

    `version` changes when the file does, and when its recorder ends. `kept` is for what the caller derives from this
    version of the run, and is dropped with it.
    """

    run: Run
    version: str
    kept: dict[Any, Any] = field(default_factory=dict)


class OpenRuns:
    def __init__(self, options: ReadingOptions) -> None:
        self._options = options
        self._slots: dict[str, _Slot] = {}  # the latest last
        self._lock = threading.Lock()

    def open(self, address: str) -> OpenedRun:
        path = split_index(address)[0]
        check_readable(path)
        with self._lock:
            slot = self._slots[address] = self._slots.pop(address, _Slot(address, self._options))
            if len(self._slots) > RUNS_KEPT:
                del self._slots[next(iter(self._slots))]
        try:
            return slot.current()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()


def check_readable(path: str) -> None:
    """A pipe would keep its reader waiting, and could be read only once."""
    check_inside(path)
    file = Path(path)
    if file.exists() and not (file.is_file() or file.is_dir()):
        raise InputError(f"{path} is a pipe or a device. Save it as a file")


class _Slot:
    """One address. Threads that want it at the same time share one load."""

    def __init__(self, address: str, options: ReadingOptions) -> None:
        self._address, self._options = address, options
        self._path, self._index = split_index(address)
        self._opened: OpenedRun | None = None
        self._growing: GrowingCassette | None = None
        self._lock = threading.Lock()

    def current(self) -> OpenedRun:
        with self._lock, Path(self._path).open("rb") as file:
            held = is_held(file) and not self._index
            stamp = Stamp.of(self._path)
            version = f"{stamp.changed}-{stamp.size}-{stamp.inode}-{int(held)}"
            if self._opened and self._opened.version == version:
                return self._opened
            # Both are put back only after a read that went well.
            growing, self._growing, self._opened = self._growing, None, None
            text_calls = self._options.text_calls
            if held:
                growing = growing if growing and growing.goes_on_in(file) else GrowingCassette(self._path)
                run, self._growing = with_all_recognised(growing.run_so_far(file), text_calls), growing
            else:
                run = load_run(self._address, text_calls)
            self._opened = OpenedRun(run.with_error_text(self._options.error_text), version)
            return self._opened
