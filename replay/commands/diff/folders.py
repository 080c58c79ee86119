"""`diff` on two folders: their runs are paired by name, and each pair becomes a row."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from replay.commands.corpus import Corpus, NamedRun, files_of_runs, is_folder, name_below, no_runs_in, unread_files
from replay.commands.diff import DiffResult, diff
from replay.commands.options import Options, PathLike, Warn
from replay.engine.matching import Masks
from replay.errors import ReplayError, UsageError
from replay.importers import split_index
from replay.importers.folders import FoundFile
from replay.model.run import Run
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.secrets.shown import shown_text
from replay.values import Object, group_by, plural

ENDING = re.compile(r"(?:\.\w+)?(?:\.gz)?\Z", re.IGNORECASE)

NamedFile = tuple[FoundFile, str]


class ComparedRuns(NamedTuple):
    """One pair's row. `a` and `b` are the runs' paths. With an `error`, `same` is None."""

    name: str
    a: str | None
    b: str | None
    same: bool | None
    summary: str
    error: str | None = None
    excerpts: Sequence[str] = ()  # what each run has at the difference that the summary names
    document: Object | None = None  # what `--json` prints for this pair alone

    @property
    def command(self) -> str:
        """The command that compares this pair alone."""
        return shlex.join(["replay", "diff", *filter(None, (self.a, self.b))])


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
    Masks(options.ignore)  # a bad pattern is refused once, and not in every row
    folders = os.fspath(a), os.fspath(b)
    corpus = Corpus(folders, options, warn)
    rows: list[ComparedRuns] = []
    alone: tuple[list[str], list[str]] = ([], [])
    for files in _paired_files(*folders, warn):
        sides = (corpus.runs_in(*file) if file else () for file in files)
        for one, other_run in zip_longest(*sides):
            for names, named, partner in zip(alone, (one, other_run), (other_run, one), strict=True):
                if partner is None:
                    names.append(named.name)
            if (one and other_run) or (one or other_run).error:
                rows.append(_row_of(one, other_run, options))
    for folder, names in zip(folders, alone, strict=True):
        if not names and not any(row.a and row.b for row in rows):
            raise no_runs_in([folder], {})
    return FolderDiff(*folders, rows, *alone, unread_files(corpus.skipped, corpus.damaged))


def _paired_files(a: str, b: str, warn: Warn) -> Iterator[tuple[NamedFile | None, NamedFile | None]]:
    """Files of the same name. Of the rest, two that differ only in their ending pair up, as a log and its cassette."""
    in_a, in_b = (
        {name_below(found.path, [folder]): found for found in files_of_runs(folder, warn)} for folder in (a, b)
    )
    partners = {name: name for name in in_a if name in in_b}
    stems_a, stems_b = (group_by(side.keys() - partners.keys(), _stem_of) for side in (in_a, in_b))
    for stem, names in stems_a.items():
        if len(names) == len(stems_b.get(stem, ())) == 1:
            partners[names[0]] = stems_b[stem][0]
    for name, found in in_a.items():
        yield (found, name), (in_b.pop(partners[name]), partners[name]) if name in partners else None
    for name, found in in_b.items():
        yield None, (found, name)


def _stem_of(name: str) -> str:
    return ENDING.sub("", name, count=1)


def _row_of(a: NamedRun | None, b: NamedRun | None, options: Options) -> ComparedRuns:
    sides = [each for each in (a, b) if each]
    name, path_a, path_b = sides[0].name, a.path if a else None, b.path if b else None
    if not (a and a.run and b and b.run):
        cause = "; ".join(str(each.error) for each in sides if each.error)
        return ComparedRuns(name, path_a, path_b, None, cause, cause)
    try:
        result = diff(a.run, b.run, options)
    except ReplayError as error:
        return ComparedRuns(name, path_a, path_b, None, str(error), str(error))
    lead = result.comparison.lead
    summary = f"turn {lead.row.turn}: {lead.change.summary}" if lead else "the same"
    excerpts = lead.change.difference.excerpts(scrub=shown_text) if lead and lead.change.difference else ()
    return ComparedRuns(name, path_a, path_b, result.same, summary, None, excerpts, result.to_dict())


@dataclass(frozen=True, repr=False)
class FolderDiff:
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
        return as_printed({"same": self.same, "runs": runs, **alone, **self.unread_files})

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

    def _repr_html_(self) -> str:
        from replay.render.html import notebook_frame

        return notebook_frame(self.page())

    def __repr__(self) -> str:
        return f"<FolderDiff: {self.summary}>"
