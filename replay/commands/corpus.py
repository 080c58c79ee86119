"""Many runs, from files, folders and Python: reads and labels them, one at a time or on several cores."""

import math
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby, islice, takewhile
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from replay.cassette.paths import LEDGER
from replay.commands.options import Options, PathLike, Warn
from replay.errors import InputError, UnknownFormatError, UsageError
from replay.importers import damage_in_words, read_runs, split_index
from replay.importers.folders import FoundFile, files_in, size_of
from replay.importers.known import READ
from replay.importers.labels import FileLabels, Globs, Labels
from replay.model.run import Run
from replay.values import Object, plural

WORTH_A_POOL_BYTES = 4 * 2**20
BATCH_BYTES, LARGEST_BATCH = 2**21, 50  # handing over each small file by itself would keep the main process busy
SKIPS_NAMED = 10

T = TypeVar("T")
Sources = PathLike | Run | Iterable[PathLike | Run]
Progress = Callable[[Iterator[Any], int], Iterator[Any]]  # passes on the files as they are read, and knows how many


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


class NamedRun(NamedTuple):
    """One of many runs, or in its place the reason why it cannot be read."""

    name: str  # its path below the folder that was given, with #N if its file holds several
    path: str  # what a command takes to read it again
    run: Run | None
    error: InputError | None = None


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112  # Path raises on a long name


class Corpus:
    """The runs that a command is given. Going through them, which is done once, fills in `skipped` and `damaged`."""

    def __init__(self, sources: Sources, options: Options, warn: Warn, progress: Progress | None = None) -> None:
        self.skipped = 0
        self.damaged: dict[str, str] = {}  # for each file that could not be read, why
        is_many = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
        self._sources: Any = sources if is_many else [sources]
        self._options, self._warn, self._progress = options, warn, progress
        self._labels = Labels(options.labels) if options.labels else None
        # Loaded runs split the paths into groups. A group's files are remembered only if another group follows.
        self._last_paths: Sequence[str] = ()
        self._read_before: set[str] = set()

    def map(self, work: Callable[[Run], T]) -> Iterator[T]:
        """The work's result for each run, in order. With `jobs` above 1, the work must be picklable."""
        runs = labelled = 0
        unused_globs = {*self._options.solved, *self._options.unsolved}
        files = self._results(work)
        first_two = list(islice(files, 2))
        if len(first_two) == 1 and first_two[0].damage and not first_two[0].results:
            raise InputError(first_two[0].damage)
        for file in chain(first_two, files):
            self._report(file)
            runs, labelled = runs + len(file.results), labelled + file.labels_used
            unused_globs -= file.globs_used
            yield from file.results
        self._conclude(runs, labelled, unused_globs)

    def each(self, leave_out: Path | None = None) -> Iterator[NamedRun]:
        """The runs of the paths one at a time, the damaged ones too. `leave_out` is a folder of the command's own."""
        paths = self._last_paths = list(map(_path_text, self._sources))
        runs = labelled = 0
        unused_globs = {*self._options.solved, *self._options.unsolved}
        for found in (found for path in paths for found in files_of_runs(path, self._warn)):
            if self._is_labels_file(found.path) or (leave_out and _is_under(found.path, leave_out)):
                continue
            file = FileResult[None](found.path)
            for named in self.runs_in(found, name_below(found.path, paths)):
                runs += 1
                run = named.run and _labelled(named.run, self._labels_of(found.path), self._options, file)
                yield named._replace(run=run)
            labelled += file.labels_used
            unused_globs -= file.globs_used
        self._conclude(runs, labelled, unused_globs)

    def runs_in(self, found: FoundFile, name: str) -> Iterator[NamedRun]:
        """The runs of one file, with no labels. A folder's file of an unknown format has none, and is named."""
        runs = _runs_or_errors(found.path, self._options)
        first_two = list(islice(runs, 2))
        # A cassette that has lost its first line is in no format, and must not drop out unseen.
        may_be_skipped = not found.named and not found.path.lower().endswith(".jsonl")
        if first_two and isinstance(first_two[0], UnknownFormatError) and may_be_skipped:
            self._report(FileResult(found.path, skipped=first_two[0].reason))
            return
        is_one_of_many = len(first_two) > 1
        for index, run in enumerate(chain(first_two, runs)):
            place = f"#{index}" if is_one_of_many else ""
            if isinstance(run, InputError):
                self.damaged[found.path] = str(run)
                yield NamedRun(name + place, found.path + place, None, run)
                continue
            for warning in run.warnings:
                self._warn(warning)
            yield NamedRun(name + place, found.path + place, run)

    def _conclude(self, runs: int, labelled: int, unused_globs: set[str]) -> None:
        if self.skipped > SKIPS_NAMED:
            self._warn(f"skipped {self.skipped} files in all")
        if not runs:
            raise no_runs_in(self._last_paths, self.damaged)
        if unused_globs and not self.damaged:
            raise UsageError(
                f"the glob {min(unused_globs)!r} matches no run. Check it, and quote it so that the shell leaves it be"
            )
        if self._labels:
            self._check(self._labels, runs, labelled)

    def _results(self, work: Callable[[Run], T]) -> Iterator[FileResult[T]]:
        for are_loaded, sources in groupby(self._sources, lambda source: isinstance(source, Run)):
            if not are_loaded:
                yield from self._read_paths(list(map(_path_text, sources)), work)
                continue
            for run in sources:
                file = FileResult[T](run.source)
                labelled = _labelled(self._options.load(run), self._labels_of(run.source), self._options, file)
                file.results.append(work(labelled))
                yield file

    def _read_paths(self, paths: Sequence[str], work: Callable[[Run], T]) -> Iterator[FileResult[T]]:
        read_before = self._read_before
        read_before.update(os.path.normpath(found.path) for found in files_in(self._last_paths))
        self._last_paths = paths

        def files() -> Iterator[FoundFile]:
            """Found anew for each use, since a list of them would grow with the job."""
            found = (each for each in files_in(paths) if not self._is_labels_file(each.path))
            return (each for each in found if not (read_before and os.path.normpath(each.path) in read_before))

        count, size = size_of(files())
        jobs = (partial(_read_file, each, self._labels_of(each.path), self._options, work) for each in files())
        cores = min(self._options.jobs, count)
        if cores < 2 or size < WORTH_A_POOL_BYTES:
            results: Iterator[FileResult[T]] = (job() for job in jobs)
        else:
            results = _in_parallel(jobs, cores, min(math.ceil(BATCH_BYTES * count / size), LARGEST_BATCH))
        return self._progress(results, count) if self._progress else results

    def _labels_of(self, path: str) -> FileLabels:
        return self._labels.of(path) if self._labels else {}

    def _is_labels_file(self, path: str) -> bool:
        labels = self._options.labels
        return labels is not None and path.endswith(labels.name) and Path(path).resolve() == labels.resolve()

    def _report(self, file: FileResult[Any]) -> None:
        self.skipped += bool(file.skipped)
        if file.skipped and self.skipped <= SKIPS_NAMED:
            self._warn(f"skipped {file.path}: {file.skipped}")
        if file.damage:
            self.damaged[file.path] = file.damage
        for warning in filter(None, (file.damage, *file.warnings)):
            self._warn(warning)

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


def no_runs_in(paths: Sequence[str], damaged: Mapping[str, str]) -> InputError:
    if not paths:
        return InputError("no runs were given. Give at least one path or run")
    advice = f"{plural(len(damaged), 'file')} could not be read" if damaged else f"replay reads {READ}"
    return InputError(f"no runs were found in {', '.join(paths):.200}. {advice}")


def unread_files(skipped: int, damaged: Mapping[str, str]) -> Object:
    """The keys of a command's JSON that tell which files it left out."""
    return {"skipped_files": skipped, "damaged_files": [{"file": file, "error": damaged[file]} for file in damaged]}


def _path_text(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"give paths, or runs from replay.load, and not {source!r:.80}")
    return os.fsdecode(source)


def files_of_runs(path: str, warn: Warn) -> Iterator[FoundFile]:
    """The files under a path. The forks of an experiment or a bisection count only if their own folder is given."""
    top, passed_over = Path(path), set[Path]()
    is_of_forks = os.path.isfile(top / LEDGER)  # noqa: PTH113  # Path raises on a long name
    for found in files_in([path]):
        file = Path(found.path)
        between = takewhile(lambda folder: folder != top and folder.is_relative_to(top), file.parents)
        of_forks = [folder for folder in between if not is_of_forks and (folder / LEDGER).is_file()]
        if of_forks:
            passed_over.add(of_forks[-1])
        elif not (is_of_forks and (file.name == LEDGER or file.suffix == ".log")):
            yield found
    if passed_over:
        warn(f"passed over {plural(len(passed_over), 'folder')} of earlier forks, such as {min(passed_over)}")


def name_below(path: str, folders: Iterable[str]) -> str:
    """A file's path below the one folder that was given. With several paths, only the whole one tells it apart."""
    only, *others = folders
    return os.path.relpath(path, only) if is_folder(only) and not others else path


def _is_under(path: str, folder: Path) -> bool:
    return Path(path).resolve().is_relative_to(folder.resolve())


def _runs_or_errors(path: str, options: Options) -> Iterator[Run | InputError]:
    """Each run of a file in its place, or what is wrong with it."""
    errors: list[InputError] = []
    try:
        for run in read_runs(path, options.text_calls, errors.append):
            yield from errors
            errors.clear()
            yield run.with_error_text(options.error_text)
    except InputError as error:
        errors.append(error)
    yield from errors


def _read_file(found: FoundFile, labels: FileLabels, options: Options, work: Callable[[Run], T]) -> FileResult[T]:
    file = FileResult[T](found.path)
    damage: list[InputError] = []
    try:
        for run in read_runs(found.path, options.text_calls, damage.append):
            file.results.append(work(_labelled(run.with_error_text(options.error_text), labels, options, file)))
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


def _labelled(run: Run, labels: FileLabels, options: Options, file: FileResult[T]) -> Run:
    """The run with the outcome that the user gave it. `file` learns which labels and globs were used."""
    if label := labels.get(run.index, labels.get(None)):
        run = replace(run, solved=run.solved if label.solved is None else label.solved, task=label.task or run.task)
        file.labels_used += 1
    globs = Globs(options.solved, options.unsolved)
    if matching := globs.matching(run.source, run.index):
        run = replace(run, solved=globs.outcome(run.source, matching))
        file.globs_used.update(matching)
    return run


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
