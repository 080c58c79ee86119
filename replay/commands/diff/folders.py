"""`diff` on two folders: their runs are paired by name, and each pair becomes a row."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from replay.commands.corpus import Corpus, NamedRun, files_of_runs, is_folder, name_below, no_runs_in, unread_files
from replay.commands.diff import DiffResult, diff
from replay.commands.diff.markdown import as_markdown
from replay.commands.diff.review import ComparedRuns, Name, Review, names_section, review_of, shared_changes
from replay.commands.options import Options, PathLike, Warn
from replay.engine.ignored_fields import fields_in
from replay.errors import ReplayError, UsageError
from replay.importers import split_index
from replay.importers.folders import FoundFile
from replay.model.run import Run
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.report import Report
from replay.values import Object, group_by, plural

ENDING = re.compile(r"(?:\.\w+)?(?:\.gz)?\Z", re.IGNORECASE)

NamedFile = tuple[FoundFile, str]


def diff_runs_or_folders(
    a: PathLike | Run, b: PathLike | Run, options: Options, warn: Warn
) -> "DiffResult | FolderDiff":
    """Compare two runs, or two folders of them."""
    if not (is_folder(a) or is_folder(b)):
        return diff(a, b, options, warn)
    if isinstance(a, Run) or isinstance(b, Run) or not (is_folder(a) and is_folder(b)):
        folder, other = (a, b) if is_folder(a) else (b, a)
        raise UsageError(f"{folder} is a folder, and {other} is not. Give two runs, or two folders")
    return diff_folders(a, b, options, warn)


def diff_folders(a: PathLike, b: PathLike, options: Options, warn: Warn) -> "FolderDiff":
    """Compare each run under one folder with its namesake under another, one pair at a time."""
    folders = os.fspath(a), os.fspath(b)
    corpus = Corpus(folders, options, warn)

    def runs_in(file: NamedFile | None) -> Iterable[NamedRun]:
        return corpus.runs_in(*file) if file else ()

    pairs = ((runs_in(one), runs_in(other)) for one, other in _paired_files(*folders, warn))
    rows, only_in_a, only_in_b = compare_pairs(pairs, options, warn)
    if not (only_in_a or any(row.a for row in rows)):
        raise no_runs_in(folders[:1], {})
    if not (only_in_b or any(row.b for row in rows)):
        raise no_runs_in(folders[1:], {})
    return FolderDiff(*folders, rows, only_in_a, only_in_b, unread_files(corpus.skipped, corpus.damaged))


def compare_pairs(
    files: Iterable[tuple[Iterable[NamedRun], Iterable[NamedRun]]], options: Options, warn: Warn
) -> tuple[list[ComparedRuns], list[str], list[str]]:
    """From the runs of paired files: a row for each pair and each damaged run, and the names of each side's others."""
    masks = options.masks()  # a bad pattern is refused once, and not in every row
    rows, only_in_a, only_in_b = [], [], []
    fields: set[str] = set()
    for runs_a, runs_b in files:
        for a, b in zip_longest(runs_a, runs_b):
            fields |= fields_in(*(each.run for each in (a, b) if each and each.run))
            if (a and b) or (a or b).error:
                rows.append(_row_of(a, b, options))
            elif a:
                only_in_a.append(a.name)
            else:
                only_in_b.append(b.name)
    for warning in masks.fields.warnings(fields) if fields else ():
        warn(warning)
    return rows, only_in_a, only_in_b


def _paired_files(a: str, b: str, warn: Warn) -> Iterator[tuple[NamedFile | None, NamedFile | None]]:
    in_a, in_b = (
        {name_below(found.path, [folder]): found for found in files_of_runs(folder, warn)} for folder in (a, b)
    )
    partners = partners_by_name(in_a, in_b)
    for name, found in in_a.items():
        yield (found, name), (in_b.pop(partners[name]), partners[name]) if name in partners else None
    for name, found in in_b.items():
        yield None, (found, name)


def partners_by_name(a: Collection[str], b: Collection[str]) -> dict[str, str]:
    """Files of the same name. Of the rest, two that differ only in their ending pair up, as a log and its cassette."""
    partners = {name: name for name in a if name in b}
    stems_a, stems_b = (group_by((name for name in side if name not in partners), _stem_of) for side in (a, b))
    for stem, names in stems_a.items():
        if len(names) == len(stems_b.get(stem, ())) == 1:
            partners[names[0]] = stems_b[stem][0]
    return partners


def _stem_of(name: str) -> str:
    return ENDING.sub("", name, count=1)


def _row_of(a: NamedRun | None, b: NamedRun | None, options: Options) -> ComparedRuns:
    sides = [each for each in (a, b) if each]
    name, path_a, path_b = sides[0].name, a.path if a else None, b.path if b else None
    if not (a and a.run and b and b.run):
        cause = "; ".join(str(each.error) for each in sides if each.error)
        return ComparedRuns(name, path_a, path_b, None, cause, cause)
    try:
        return diff(a.run, b.run, options).as_row(name, path_a, path_b)
    except ReplayError as error:
        return ComparedRuns(name, path_a, path_b, None, str(error), str(error))


@dataclass(frozen=True, repr=False)
class FolderDiff(Report):
    """How the runs of two folders differ. `only_in_a` and `only_in_b` name those with no partner."""

    a: str
    b: str
    runs: list[ComparedRuns]
    only_in_a: list[str]
    only_in_b: list[str]
    unread_files: Object

    @property
    def same(self) -> bool:
        """Whether every run has a partner, and is the same as it."""
        return all(row.same for row in self.runs) and not (self.only_in_a or self.only_in_b)

    @property
    def exit_status(self) -> int:
        return 2 if any(row.error for row in self.runs) else 0 if self.same else 1

    @property
    def sources(self) -> list[str]:
        """The files that were read."""
        paths = [path for row in self.runs for path in (row.a, row.b) if path]
        paths += [str(Path(folder, name)) for name, folder in self.unpaired]
        return [split_index(path)[0] for path in paths]

    @property
    def summary(self) -> str:
        found = [row.same for row in self.runs]
        same, different, unread = found.count(True), found.count(False), found.count(None)
        sentences = [f"Compared {plural(same + different, 'pair')} of runs: {same} the same, {different} different."]
        if alone := len(self.only_in_a) + len(self.only_in_b):
            sentences.append(f"{plural(alone, 'run')} {'has' if alone == 1 else 'have'} no partner.")
        if unread:
            sentences.append(f"{unread} could not be compared.")
        return " ".join(sentences)

    @property
    def unpaired(self) -> list[tuple[str, str]]:
        """The name of each run with no partner, and the folder that has it."""
        return [*((name, self.a) for name in self.only_in_a), *((name, self.b) for name in self.only_in_b)]

    def to_dict(self) -> Object:
        """What `replay diff --json` prints."""
        runs = [
            {"name": row.name, "a": row.a, "b": row.b, "same": row.same, "error": row.error, **(row.document or {})}
            for row in self.runs
        ]
        alone = {"only_in_a": self.only_in_a, "only_in_b": self.only_in_b}
        changes = [change.to_dict() for change in shared_changes(self.runs)]
        return as_printed({"same": self.same, "changes": changes, "runs": runs, **alone, **self.unread_files})

    def review(self) -> Review:
        alone = [names_section("New", self.only_in_b), names_section("Deleted", self.only_in_a)]
        return review_of([Name(self.b), " compared with ", Name(self.a)], self.runs, alone)

    def markdown(self) -> str:
        """What `replay diff --markdown` prints."""
        return as_markdown(self.review())

    def show(self, out: Terminal) -> None:
        lines = [(row.name, row.summary, {True: "dim", False: "yellow", None: "red"}[row.same]) for row in self.runs]
        lines += [(name, f"only in {folder}", "cyan") for name, folder in self.unpaired]
        width = max(len(name) for name, _, _ in lines)
        for name, text, style in lines:
            out.line((name.ljust(width), "bold"), "  ", (text, style))
        out.line((self.summary, "bold"))

    def page(self) -> str:
        from replay.render.html import page_templates

        return page_templates().get_template("diff_folders.html").render(result=self)

    def __repr__(self) -> str:
        return f"<FolderDiff: {self.summary}>"
