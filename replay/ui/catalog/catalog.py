"""Keeps the index up to date in the background, and answers from it at once."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from replay.cassette.paths import is_being_recorded
from replay.errors import InputError
from replay.importers import load_tape, split_index
from replay.importers.content import only_under
from replay.model.run import Run
from replay.ui.catalog.index import Index
from replay.ui.catalog.listing import Listing, Query
from replay.ui.catalog.open_runs import OpenedRun, OpenRuns, ReadingOptions
from replay.ui.catalog.scanning import files_now
from replay.ui.catalog.summary import ListedRun
from replay.ui.catalog.worker import Worker

QUICK_SCAN_SECONDS = 0.02  # a scan of the folders that is as quick as this is made before each answer
REST_AFTER_A_SCAN = 10  # a slower one is made in the background, which then rests this many times as long


class Catalog:
    """The runs under `paths`, which need not exist yet. Any thread may use it.

    Addresses are relative to the working folder, so that must stay the same.
    """

    def __init__(self, paths: Sequence[Path], options: ReadingOptions | None = None) -> None:
        self._options = options = options or ReadingOptions()
        self._paths = [str(Path(path)) for path in paths]
        self._roots = [os.path.realpath(split_index(path)[0]) for path in self._paths]
        self._index, self._open_runs, self._worker = Index(), OpenRuns(options), Worker(self._roots, options)
        self._state = threading.Condition()  # guards the index and the fields below
        self._scanning = threading.Lock()
        self._scan_took: float | None = None
        self._next_scan = 0.0
        self._wants_a_scan, self._closed = True, False
        self._thread = threading.Thread(target=self._work, name="catalog", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._state:
            self._closed = True
            self._state.notify()
        self._worker.stop()
        self._thread.join()
        self._open_runs.clear()

    def listing(self, query: Query) -> Listing:
        """What is known so far. Ask again until `unread` is 0, and now and then after that, to see changes."""
        self._notice_changes()
        with self._state:
            listing = self._index.listing(query)
            self._state.notify()
            return listing._replace(unread=1) if self._scan_took is None else listing

    def listed(self, address: str) -> ListedRun | None:
        """None until the run's file has been read."""
        self._notice_changes()
        with self._state:
            return self._index.runs.get(address)

    def forks_of(self, address: str) -> list[ListedRun]:
        """Those that have been read so far, oldest first."""
        self._notice_changes()
        with self._state:
            forks = [run for run in self._index.runs.values() if run.parent == address]
        return sorted(forks, key=lambda run: (run.modified, run.name))

    def open(self, address: str) -> OpenedRun:
        """The run as it is now, whether or not it is listed yet. It is read again only if its file has changed."""
        try:
            with only_under(self._roots):
                return self._open_runs.open(address)
        except (OSError, ValueError):
            raise InputError(f"{address!r:.200} is not the path of a file that can be read") from None

    def tape(self, address: str) -> Run:
        """The run as `load_tape` gives it, to be forked."""
        kept = self.open(address).kept
        if "tape" not in kept:
            with only_under(self._roots):
                kept["tape"] = load_tape(address, self._options.text_calls).with_error_text(self._options.error_text)
        tape: Run = kept["tape"]
        return tape

    def _notice_changes(self) -> None:
        with self._state:
            if self._scan_took is None:
                return
            if self._scan_took > QUICK_SCAN_SECONDS:
                self._wants_a_scan = self._wants_a_scan or time.monotonic() > self._next_scan
                self._state.notify()
                return
        self._scan()

    def _scan(self) -> None:
        with self._scanning:
            began = time.thread_time()
            with self._state:
                running = self._index.running
            ended = [path for path in running if not is_being_recorded(split_index(path)[0])]
            files = files_now(self._paths)
            with self._state:
                self._index.update(files, ended)
                self._scan_took = time.thread_time() - began
                self._next_scan = time.monotonic() + self._scan_took * REST_AFTER_A_SCAN
                self._wants_a_scan = False
                self._state.notify()

    def _work(self) -> None:
        try:
            while not self._closed:
                if self._wants_a_scan:
                    self._scan()
                self._read_some()
        finally:
            self._worker.end_process()

    def _read_some(self) -> None:
        with self._state:
            questions = self._index.next_questions()
            if not questions:
                if not (self._closed or self._wants_a_scan):
                    self._state.wait()
                return
        answers = self._worker.read(questions)
        with self._state:
            for question, facts in zip(questions, answers, strict=False):
                self._index.take(question, facts)
