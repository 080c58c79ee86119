"""The runs that the page lists and opens. Files are read in the background, so that each answer comes at once."""

import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Self

from replay.cassette.paths import is_being_recorded
from replay.commands.kept_report import KeptReport
from replay.commands.options import Options
from replay.errors import InputError
from replay.importers import split_index
from replay.importers.content import is_inside, only_under
from replay.render.search import Hit
from replay.ui.catalog.family import Family, family_of
from replay.ui.catalog.files import OpenedRun, OpenRuns, ScannedFile, files_now
from replay.ui.catalog.listing import Query, RunList, rows_for, with_parents
from replay.ui.catalog.reader import FileFacts, ListedRun, ReaderProcess, ReadRequest
from replay.ui.catalog.reports import ListedReport, open_report

SEARCHES_KEPT = 4  # so that two pages with different searches both come to an end
FILES_A_BATCH = 64
QUICK_SCAN_SECONDS = 0.02  # a scan of the folders that is as quick as this is made before each answer
REST_AFTER_A_SCAN = 10  # a slower one is made in the background, which then rests this many times as long


class Catalog:
    """The runs under `paths`, which need not exist yet. Any thread may use it.

    Addresses are relative to the working folder, so that must stay the same.
    """

    def __init__(self, paths: Sequence[Path], options: Options | None = None) -> None:
        self._options = options = options or Options()
        self._paths = [str(Path(path)) for path in paths]
        self._roots = [os.path.realpath(split_index(path)[0]) for path in self._paths]
        self._index, self._open_runs = Index(), OpenRuns(options)
        self._state = threading.Condition()  # guards the index and the fields below
        self._scanning = threading.Lock()
        self._scan_took: float | None = None
        self._next_scan = 0.0
        self._wants_a_scan, self._closed = True, False
        self._thread = threading.Thread(target=self._work, name="catalog", daemon=True)

    def __enter__(self) -> Self:
        self._reader = ReaderProcess(self._roots, self._options)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._state:
            self._closed = True
            self._state.notify()
        self._reader.close()
        self._thread.join()
        self._open_runs.clear()

    def listing(self, query: Query) -> RunList:
        """What is known so far. Ask again until `unread` is 0, and now and then after that, to see changes."""
        self._notice_changes()
        with self._state:
            listing = self._index.listing(query)
            self._state.notify()
            return listing._replace(unread=1) if self._scan_took is None else listing

    def family(self, address: str) -> Family:
        """As far as the files have been read."""
        self._notice_changes()
        with self._state:
            is_reading = self._index.is_reading or self._wants_a_scan
            return family_of(address, self._index.runs, self._index.reports, is_reading)

    def open_report(self, folder: str) -> KeptReport:
        """The experiment or bisection in a folder, as it is now."""
        try:
            with only_under(self._roots):
                return open_report(folder)
        except (OSError, ValueError):
            raise InputError(f"{folder!r:.200} is not the path of a folder that can be read") from None

    def open(self, address: str) -> OpenedRun:
        """The run as it is now, whether or not it is listed yet. It is read again only if its file has changed."""
        try:
            with only_under(self._roots):
                return self._open_runs.open(address)
        except (OSError, ValueError):
            raise InputError(f"{address!r:.200} is not the path of a file that can be read") from None

    def covers(self, path: str) -> bool:
        """Whether a path is among the files and folders that the page may read."""
        with only_under(self._roots):
            return "\0" not in path and is_inside(path)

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
        while not self._closed:
            if self._wants_a_scan:
                self._scan()
            self._read_some()

    def _read_some(self) -> None:
        with self._state:
            requests = self._index.next_requests()
            if not requests:
                if not (self._closed or self._wants_a_scan):
                    self._state.wait()
                return
        answers = self._reader.read(requests)
        with self._state:
            for request, facts in zip(requests, answers, strict=False):
                self._index.take(request, facts)


class Index:
    """What is known of the files so far, and what is still to be read. It holds no run's text, and does no I/O."""

    def __init__(self) -> None:
        self._files: dict[str, ScannedFile] = {}  # newest first
        self._facts: dict[str, FileFacts] = {}  # those of a changed file stand until it is read again
        self._unread: dict[str, ScannedFile] = {}
        self._grown: dict[
            str, ScannedFile
        ] = {}  # recordings with more to read, which is no cause to keep a user waiting
        self._text = ""  # that is being searched for
        self._searches: dict[str, _TextSearch] = {}  # the latest last
        self._runs: dict[str, ListedRun] | None = None
        self._growing_is_next = False

    @property
    def running(self) -> list[str]:
        return [path for path, facts in self._facts.items() if facts.is_running]

    @property
    def is_reading(self) -> bool:
        return bool(self._unread)

    @property
    def reports(self) -> list[ListedReport]:
        """Newest first."""
        found = (facts.report for facts in self._facts.values() if facts.report)
        return sorted(found, key=lambda report: (-report.modified, report.name))

    @property
    def runs(self) -> dict[str, ListedRun]:
        if self._runs is None:
            known = (self._facts[path] for path in self._files if path in self._facts)
            self._runs = with_parents([summary for facts in known for summary in facts.summaries])
        return self._runs

    def update(self, files: Mapping[str, ScannedFile], ended: Iterable[str]) -> None:
        """Take in the files as they are now. `ended` are recordings whose recorder has gone."""
        changed = {path for path, file in files.items() if self._files.get(path) != file}
        ended = {path for path in ended if path in files}
        if not (changed or ended) and len(files) == len(self._files):
            return
        grown = (changed | set(self._grown)) & set(self.running) - ended
        unread = (changed | ended | set(self._unread)) - grown
        self._files = dict(sorted(files.items(), key=lambda item: -item[1].stamp.modified))
        self._unread = {path: file for path, file in self._files.items() if path in unread}
        self._grown = {path: files[path] for path in chain(self._grown, grown) if path in grown and path in files}
        self._facts = {path: facts for path, facts in self._facts.items() if path in files}
        self._runs = None
        for search in self._searches.values():
            search.left = {path: file for path, file in self._files.items() if path in search.left or path in changed}
            search.hits = {path: hits for path, hits in search.hits.items() if path in files}

    def next_requests(self) -> list[ReadRequest]:
        """Recordings take turns with the other files, so that neither keeps the other waiting."""
        left = self._searches[self._text].left if self._text else {}
        files = self._unread or left
        self._growing_is_next = not self._growing_is_next
        if self._grown and (self._growing_is_next or not files):
            files = self._grown
        return [ReadRequest(file, self._text, files is not left) for file in islice(files.values(), FILES_A_BATCH)]

    def take(self, request: ReadRequest, facts: FileFacts) -> None:
        """Take in an answer. A file that has changed since the request is left to be read again."""
        path = request.file.path
        if path not in self._files:
            return
        is_current = self._files[path] == request.file
        if search := self._searches.get(request.text):
            search.hits[path] = facts.hits
            if is_current:
                search.left.pop(path, None)
        if request.summarise:
            self._facts[path] = replace(facts, hits={})
            self._runs = None
            self._unread.pop(path, None)
            self._grown.pop(path, None)
            if not is_current:
                to_read = self._grown if facts.is_running else self._unread
                to_read[path] = self._files[path]

    def listing(self, query: Query) -> RunList:
        """From now on, files are searched for this query's text and no other."""
        self._text = query.text
        search = self._search_for(query.text) if query.text else _TextSearch({})
        hits = {address: hit for found in search.hits.values() for address, hit in found.items()}
        rows, matching = rows_for(query, self.runs.values(), hits)
        skipped = [self._files[path].name for path, facts in self._facts.items() if facts.is_foreign]
        unsearched = (path for path in search.left if not (path in self._grown and path in search.hits))
        reports = [each for each in self.reports if query.only in ("", "forks") and each.has_text(query.text)]
        unread = len({*self._unread, *unsearched})
        return RunList(rows, matching, len(self.runs), len(skipped), unread, skipped, reports)

    def _search_for(self, text: str) -> "_TextSearch":
        if text not in self._searches:
            foreign = {path for path, facts in self._facts.items() if facts.is_foreign} - set(self._unread)
            self._searches[text] = _TextSearch(
                {path: file for path, file in self._files.items() if path not in foreign}
            )
        search = self._searches[text] = self._searches.pop(text)
        if len(self._searches) > SEARCHES_KEPT:
            del self._searches[next(iter(self._searches))]
        return search


class _TextSearch:
    def __init__(self, left: dict[str, ScannedFile]) -> None:
        self.left = left  # the files still to search
        self.hits: dict[str, dict[str, Hit]] = {}  # by file, and then by address
