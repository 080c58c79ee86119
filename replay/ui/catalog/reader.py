"""Reads files for the list of runs, in a process of low priority, so that serving pages is not slowed."""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from replay.cassette.paths import is_being_recorded
from replay.commands.options import Options
from replay.errors import ReplayError, UnknownFormatError
from replay.guards.finding import find_spirals
from replay.importers import OnDamage, read_runs, split_index
from replay.importers.content import is_inside, only_under
from replay.importers.folders import files_behind
from replay.importers.known import DATA_SUFFIXES
from replay.model.entries import Edit, Ending, ForkPoint, Header
from replay.model.prices import Price, totals
from replay.model.run import Run, header_of
from replay.render.search import Hit, first_hit
from replay.secrets.shown import shown_run
from replay.ui.catalog.files import OpenRuns, ScannedFile, check_readable
from replay.ui.catalog.reports import ListedReport, is_ledger, listed_report
from replay.values import clip, dumps, span

OUTCOMES = ("running", "damaged", "crashed", "incomplete", "stopped", "unsolved", "finished", "solved")
TASK_WIDTH = 200
EDIT_WIDTH = 80
SECONDS_A_BATCH = 0.1
NICENESS = 5


@dataclass(frozen=True)
class ListedRun:
    """A run as the list shows it.

    `address` is what `replay show` takes, and `name` the part of it below the path that was named.
    `cost` and `tokens` add up the turns that have a figure. `spiral` is the longest one, and `wasted` counts the
    repeats of all. `parent` is an address, if the run that this was forked from is listed.
    """

    address: str
    name: str
    outcome: str = ""
    turns: int = 0
    cost: float | None = None
    tokens: int | None = None
    spiral: str = ""
    wasted: int = 0
    task: str = ""
    modified: float = 0
    parent: str | None = None
    fork_turn: int | None = None
    damage: str = ""
    is_floor: bool = False  # the cost, or the tokens where there is no cost, may be more than is known
    changes: str = ""  # what a fork was given, which tells it from the other forks


class RunSummary(NamedTuple):
    """A run's row, with what it takes to find its parent among the others."""

    listed: ListedRun
    real_path: str
    position: int = 0  # in its file
    parent_name: str | None = None
    parent_path: str | None = None


def outcome_of(run: Run) -> str:
    """One of OUTCOMES, or nothing where a log does not say."""
    ending = run.first(Ending)
    if run.running:
        return "running"
    if run.solved is not None:
        return "solved" if run.solved else "unsolved"
    if run.stop or (ending and ending.outcome == "stopped"):
        return "stopped"
    if ending and ending.outcome == "failed":
        return "crashed"
    if run.cut_off:
        return "incomplete"
    return "finished" if run.finished or (ending and ending.outcome == "finished") else ""


def changes_in(fork: Run) -> str:
    """A fork's edits and guards, as the options that made them."""
    shown = shown_run(fork) if fork.first(Edit) else fork
    edits = (f"{edit.option}={dumps(edit.args) if edit.change == 'args' else edit.text}" for edit in shown.all(Edit))
    return ", ".join(
        (*(clip(edit, EDIT_WIDTH) for edit in edits), *(f"--guard {name}" for name in header_of(fork).guards))
    )


def summary_of(run: Run, file: ScannedFile, price: Price | None) -> RunSummary:
    total, loops, fork = totals(run.turns, price), find_spirals(run), run.first(ForkPoint)
    longest = max(loops, key=lambda loop: len(loop.wasted), default=None)
    listed = ListedRun(
        file.path,
        file.name,
        outcome_of(run),
        total.turns,
        total.cost.known if total.cost.turns else None,
        int(total.tokens.known) if total.tokens.turns else None,
        span(longest.first_turn, longest.last_turn) if longest else "",
        len({turn.number for loop in loops for turn in loop.wasted}),
        clip(next((turn.prompt for turn in run.turns if turn.prompt), ""), TASK_WIDTH),
        file.stamp.modified,
        fork_turn=fork.turn if fork else None,
        is_floor=(total.cost if total.cost.turns else total.tokens).is_floor,
        changes=clip(changes_in(run), TASK_WIDTH) if fork else "",
    )
    # A play that was saved names a parent too. A fork that has not ended by itself may not have come to its fork point.
    header = run.first(Header)
    if header is None or not (fork or run.cut_off):
        return RunSummary(listed, file.real_path, run.index)
    return RunSummary(listed, file.real_path, run.index, header.parent, header.parent_path)


def summary_of_damage(file: ScannedFile, cause: str) -> RunSummary:
    return RunSummary(
        ListedRun(file.path, file.name, "damaged", modified=file.stamp.modified, damage=cause), file.real_path
    )


@dataclass
class FileFacts:
    """A summary of each run in one file, and by a run's address, where the sought text first occurs in it."""

    summaries: list[RunSummary] = field(default_factory=list)
    hits: dict[str, Hit] = field(default_factory=dict)
    is_foreign: bool = False  # it is in no format that replay reads
    report: ListedReport | None = None  # if it is the ledger of a folder of forks

    @property
    def is_running(self) -> bool:
        return bool(self.summaries) and self.summaries[0].listed.outcome == "running"


class FileReader:
    """Sums up each run of a file, and finds a text in it. `roots` are the real paths that the user named."""

    def __init__(self, options: Options, roots: Sequence[str] = ()) -> None:
        self.roots = roots
        self._options = options
        self._recordings = OpenRuns(options)

    def read(self, file: ScannedFile, text: str, summarise: bool) -> FileFacts:
        """A damaged run has a row of its own, among the others."""
        if is_ledger(file):
            return FileFacts(report=listed_report(file) if summarise else None)
        if not (file.named or file.path.endswith(DATA_SUFFIXES) or is_inside(file.path)):
            return FileFacts(is_foreign=True)
        summaries: list[RunSummary] = []
        hits: list[Hit | None] = []

        def add_damage(cause: object) -> None:
            summaries.append(summary_of_damage(file, str(cause)))
            hits.append(None)

        try:
            for run in self._runs(file.path, add_damage):
                hit = first_hit(shown_run(run), text) if text and first_hit(run, text) else None
                if summarise:
                    summaries.append(summary_of(run, file, self._options.price))
                hits.append(hit)
        except (ReplayError, OSError) as error:
            if isinstance(error, UnknownFormatError) and not file.named and not hits:
                return FileFacts(is_foreign=True)
            add_damage(f"{file.path} cannot be read: {error.strerror}" if isinstance(error, OSError) else error)
        if len(hits) == 1:
            return FileFacts(summaries, {file.path: hits[0]} if hits[0] else {})
        numbered = [_numbered(summary, index) for index, summary in enumerate(summaries)]
        return FileFacts(numbered, {f"{file.path}#{index}": hit for index, hit in enumerate(hits) if hit})

    def _runs(self, address: str, on_damage: OnDamage) -> Iterable[Run]:
        path = split_index(address)[0]
        check_readable(path)
        if is_being_recorded(path):
            return [self._recordings.open(address).run]
        behind = files_behind(address)
        if behind and all(map(is_inside, behind)):
            return []  # they have rows of their own
        runs = read_runs(address, self._options.text_calls, on_damage)
        return (run.with_error_text(self._options.error_text) for run in runs)


def _numbered(summary: RunSummary, index: int) -> RunSummary:
    listed = summary.listed
    listed = replace(listed, address=f"{listed.address}#{index}", name=f"{listed.name}#{index}")
    return summary._replace(listed=listed, position=index)


class ReadRequest(NamedTuple):
    file: ScannedFile
    text: str  # to search for
    summarise: bool


class ReaderProcess:
    """The process that reads. One thread calls `read`, and any may call `close`."""

    def __init__(self, roots: Sequence[str], options: Options) -> None:
        self._setup = roots, options
        self._closed = False
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        # A forked process would share the server's socket, and its locks on the cassettes that it records.
        context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
        with _safe_import_path():
            self._pool = ProcessPoolExecutor(1, context, _begin_reading, self._setup)
            self._pool.submit(os.getpid)  # a pool starts its process for the first job
        self._processes = set(multiprocessing.active_children()) - others

    def read(self, requests: Sequence[ReadRequest]) -> list[FileFacts]:
        """The facts for the first request, and for as many more as take a moment. A process that dies is replaced."""
        for attempt in (requests, requests[:1]):  # a file is blamed only if a new process fails on it alone
            try:
                with self._lock:
                    if self._closed:
                        return []
                    answer = self._pool.submit(_read_for_a_moment, attempt)
                return answer.result()
            except BrokenExecutor:
                with self._lock:
                    self._pool.shutdown()
                    if not self._closed:
                        self._start()
        file = requests[0].file
        return [FileFacts([summary_of_damage(file, f"{file.path} cannot be read: the process that read it ended")])]

    def close(self) -> None:
        """End the process at once, even in the middle of a large file."""
        with self._lock:
            self._closed = True
            for process in self._processes:
                process.kill()
            self._pool.shutdown()


@contextmanager
def _safe_import_path() -> Iterator[None]:
    """Keeps a Python that is started meanwhile from importing the user's own `signal.py` or `queue.py`."""
    before = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ["PYTHONSAFEPATH"]
        else:
            os.environ["PYTHONSAFEPATH"] = before


# What runs in the reading process.

_reader: FileReader


def _begin_reading(roots: Sequence[str], options: Options) -> None:
    global _reader
    _reader = FileReader(options, roots)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    gc.set_threshold(20_000)  # reading makes many objects and few cycles
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's process would otherwise outlive a server that is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _read_for_a_moment(requests: Sequence[ReadRequest]) -> list[FileFacts]:
    answers, deadline = [], time.monotonic() + SECONDS_A_BATCH
    for request in requests:
        with only_under(_reader.roots):
            answers.append(_reader.read(*request))
        if time.monotonic() > deadline:
            break
    return answers
