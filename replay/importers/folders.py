"""Folders of runs: finds their files, reads them on every core, and does some work on each run."""

import math
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from re import Pattern
from typing import Generic, NamedTuple, TypeVar

from replay.errors import InputError, UnknownFormatError, UsageError
from replay.importers import damage_in_words, read_runs, split_index
from replay.importers.known import READ
from replay.importers.labels import FileLabels, Globs, Labels
from replay.importers.tau import files_behind
from replay.model.failures import ERROR_TEXT
from replay.model.run import Run
from replay.values import plural

# Finds the files under the paths that a user names.

USUAL_GZIP_RATIO = 5


class FoundFile(NamedTuple):
    path: str
    named: bool  # by the user, and not found in a folder


def files_in(paths: Iterable[str]) -> Iterator[FoundFile]:
    """Each file once. An index stands for the files that hold its runs."""
    seen: set[str] = set()
    for found in files_under(paths):
        for path in files_behind(found.path) or [found.path]:
            if (whole := os.path.normpath(path)) not in seen:
                seen.add(whole)
                yield FoundFile(path, found.named)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}")


def files_under(paths: Iterable[str], on_error: Callable[[OSError], None] = _unreadable) -> Iterator[FoundFile]:
    """Opens no file. `on_error` hears of each folder that cannot be read."""
    for path in dict.fromkeys(paths):
        if not Path(path).is_dir():
            yield FoundFile(path, named=True)
            continue
        for folder, folders, names in os.walk(path, onerror=on_error):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            start = str(Path(folder, "_"))[:-1]  # a Path for each file would take most of the time
            found = (start + name for name in sorted(names) if not name.startswith("."))
            yield from (FoundFile(file, named=False) for file in found if os.path.isfile(file))  # noqa: PTH113


def size_of(files: Iterable[FoundFile]) -> tuple[int, int]:
    """How many files there are, and about how many bytes they hold."""
    count = size = 0
    for found in files:
        file = Path(split_index(found.path)[0])
        packing = USUAL_GZIP_RATIO if file.suffix == ".gz" else 1
        count, size = count + 1, size + (file.stat().st_size * packing if file.exists() else 0)
    return count, size


# Reads many files on every core, labels their runs, and does some work on each.

WORTH_A_POOL_BYTES = 4 * 2**20
BATCH_BYTES, LARGEST_BATCH = 2**21, 50  # handing over each small file by itself would keep the main process busy
SKIPS_NAMED = 10

T = TypeVar("T")


class ReadingRules(NamedTuple):
    """How runs are read."""

    globs: Globs = Globs()
    error_text: Pattern[str] = ERROR_TEXT
    text_calls: str | None = None


@dataclass
class FileResult(Generic[T]):
    """What the work gave for each run of a file. A run that is damaged gives nothing."""

    path: str
    results: list[T] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: str | None = None
    damage: str | None = None
    globs_used: set[str] = field(default_factory=set)
    labels_used: int = 0


class Corpus:
    """The runs under some paths. Going through them fills in what could not be read."""

    def __init__(
        self, paths: Sequence[str], rules: ReadingRules, labels: Path | None, warn: Callable[[str], None]
    ) -> None:
        self.skipped = 0
        self.damaged: dict[str, str] = {}
        self._paths, self._rules, self._warn = paths, rules, warn
        self._labels = Labels(labels) if labels else None
        self.file_count, self._size = size_of(self._files())

    def _files(self) -> Iterator[FoundFile]:
        files = files_in(self._paths)
        if self._labels is None:
            return files
        own = self._labels.path
        return (
            each for each in files if not (each.path.endswith(own.name) and Path(each.path).resolve() == own.resolve())
        )

    def by_file(self, work: Callable[[Run], T]) -> Iterator[list[T]]:
        """The work's results, file by file. It may be done in other processes, so it must be picklable."""
        runs = labelled = 0
        unused = {*self._rules.globs.solved, *self._rules.globs.unsolved}
        for file in self._read(work):
            self._report(file)
            runs, labelled, unused = runs + len(file.results), labelled + file.labels_used, unused - file.globs_used
            yield file.results
        if self.skipped > SKIPS_NAMED:
            self._warn(f"skipped {self.skipped} files in all")
        if not runs:
            raise self._no_runs()
        if unused and not self.damaged:
            raise UsageError(
                f"the glob {min(unused)!r} matches no run. Check it, and quote it so that the shell leaves it be"
            )
        if self._labels:
            self._check(self._labels, runs, labelled)

    def _read(self, work: Callable[[Run], T]) -> Iterator[FileResult[T]]:
        labels = self._labels
        jobs = (
            partial(_read_file, each, labels.of(each.path) if labels else {}, self._rules, work)
            for each in self._files()
        )
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if min(cores, self.file_count) < 2 or self._size < WORTH_A_POOL_BYTES:
            return (job() for job in jobs)
        batch_size = min(math.ceil(BATCH_BYTES * self.file_count / self._size), LARGEST_BATCH)
        return _in_parallel(jobs, min(cores, self.file_count), batch_size)

    def _report(self, file: FileResult[T]) -> None:
        self.skipped += bool(file.skipped)
        if file.skipped and self.skipped <= SKIPS_NAMED:
            self._warn(f"skipped {file.path}: {file.skipped}")
        if file.damage and self.file_count == 1 and not file.results:
            raise InputError(file.damage)
        if file.damage:
            self.damaged[file.path] = file.damage
        for warning in filter(None, (file.damage, *file.warnings)):
            self._warn(warning)

    def _no_runs(self) -> InputError:
        advice = f"{plural(len(self.damaged), 'file')} could not be read" if self.damaged else f"replay reads {READ}"
        return InputError(f"no runs were found in {', '.join(self._paths):.200}. {advice}")

    def _check(self, labels: Labels, runs: int, labelled: int) -> None:
        lost = None
        if labels.missing:
            (line, name), others = labels.missing[0], len(labels.missing) - 1
            lost = f"{labels.path}, line {line}: there is no file {name!r:.100}"
            lost += f", and {plural(others, 'more row')} have none" if others else ""
            lost += ". A name is relative to the CSV's folder"
        if not labelled:
            raise InputError(lost or f"{labels.path}: none of its rows names one of these runs")
        if lost:
            self._warn(lost)
        if labelled < runs:
            self._warn(f"{labels.path} has no row for {plural(runs - labelled, 'run')}")


def _in_parallel(jobs: Iterator[Callable[[], T]], cores: int, batch_size: int) -> Iterator[T]:
    from collections import deque
    from concurrent.futures import Future, ProcessPoolExecutor

    with ProcessPoolExecutor(cores, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool:
        # Only a few batches are ahead of the reader at a time, so memory stays level.
        ahead: deque[Future[list[T]]] = deque()
        while batch := list(islice(jobs, batch_size)):
            ahead.append(pool.submit(_do_all, batch))
            if len(ahead) > 4 * cores:
                yield from ahead.popleft().result()
        for future in ahead:
            yield from future.result()


def _do_all(jobs: Iterable[Callable[[], T]]) -> list[T]:
    return [job() for job in jobs]


def _read_file(found: FoundFile, labels: FileLabels, rules: ReadingRules, work: Callable[[Run], T]) -> FileResult[T]:
    file = FileResult[T](found.path)
    damage: list[InputError] = []
    try:
        for run in read_runs(found.path, rules.text_calls, damage.append):
            if label := labels.get(run.index, labels.get(None)):
                solved = run.solved if label.solved is None else label.solved
                run = replace(run, solved=solved, task=label.task or run.task)
                file.labels_used += 1
            if globs := rules.globs.matching(run.source, run.index):
                run = replace(run, solved=rules.globs.outcome(run.source, globs))
                file.globs_used.update(globs)
            file.results.append(work(run.with_error_text(rules.error_text)))
            file.warnings += run.warnings
    except InputError as error:
        if isinstance(error, UnknownFormatError) and not found.named:
            return FileResult(found.path, skipped=error.reason)
        damage.append(error)
    if damage:
        file.damage = damage_in_words(damage, len(file.results))
    elif split_index(found.path)[1] is None:
        beyond = ((index, label) for index, label in labels.items() if index is not None and index >= len(file.results))
        file.warnings += [f"the labels, line {label.line}: {found.path} has no run #{index}" for index, label in beyond]
    return file
