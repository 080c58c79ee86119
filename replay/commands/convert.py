"""`import` and `export`: other tools' files to cassettes, and a run to other tools' formats."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from replay.cassette.paths import refuse_to_overwrite, write_text
from replay.cassette.writer import write_run
from replay.commands.corpus import no_runs_in, unread_files
from replay.commands.options import Options, PathLike, Warn
from replay.errors import InputError, UnknownFormatError
from replay.importers import damage_in_words, read_runs
from replay.importers.folders import files_in
from replay.model.run import Run
from replay.secrets.redaction import known_secrets
from replay.secrets.shown import shown_document
from replay.values import Object, plural


@dataclass
class ImportResult:
    """The cassettes that were written to `folder`, and the files that were left out."""

    folder: Path
    cassettes: list[Path] = field(default_factory=list)
    skipped: int = 0
    damaged: dict[str, str] = field(default_factory=dict)  # for each file that could not be read, why

    def to_dict(self) -> Object:
        return shown_document({"cassettes": list(map(str, self.cassettes)), **unread_files(self.skipped, self.damaged)})

    def __str__(self) -> str:
        skipped = f", and skipped {plural(self.skipped, 'file')}" if self.skipped else ""
        damaged = f" {plural(len(self.damaged), 'file')} could not be read." if self.damaged else ""
        return f"Wrote {plural(len(self.cassettes), 'cassette')} to {self.folder}{skipped}.{damaged}"


def import_runs(paths: Sequence[str], folder: Path, options: Options, warn: Warn) -> ImportResult:
    """Write a cassette for each run under the paths. A damaged file or run is named and left out."""
    result, names = ImportResult(folder), CassetteNames(folder)
    files = list(files_in(paths))  # before any is written, since the folder may be among the paths
    for path, named in files:
        runs: list[Run] = []
        faults: list[InputError] = []
        try:
            runs.extend(read_runs(path, options.text_calls, faults.append))
        except InputError as error:
            if isinstance(error, UnknownFormatError) and not named:
                result.skipped += 1
                warn(f"skipped {path}: {error.reason}")
                continue
            faults.append(error)
        if faults:
            result.damaged[path] = damage_in_words(faults, len(runs))
            if len(files) == 1 and not runs:
                raise InputError(result.damaged[path])
            warn(result.damaged[path])
        targets = [names.take(run, is_one_of_many=len(runs) + len(faults) > 1 or run.index > 0) for run in runs]
        for run, target in zip(runs, targets, strict=True):
            refuse_to_overwrite(target, options.force, [run.source])
        for run, target in zip(runs, targets, strict=True):
            for warning in run.warnings:
                warn(warning)
            write_run(run, target, options.force)
            result.cassettes.append(target)
    if not result.cassettes:
        raise no_runs_in(paths, result.damaged)
    return result


class CassetteNames:
    """Gives each run a file name of its own, since files in different folders may share one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies: Counter[str] = Counter()
        self._taken: set[str] = set()

    def take(self, run: Run, is_one_of_many: bool) -> Path:
        source = Path(run.source)
        unpacked = Path(source.stem) if source.suffix.lower() == ".gz" else source
        name = stem = unpacked.stem + (f"-{run.index:03}" if is_one_of_many else "")
        while name in self._taken:
            self._copies[stem] += 1
            name = f"{stem}-{self._copies[stem] + 1}"
        self._taken.add(name)
        return self._folder / f"{name}.jsonl"


@dataclass(frozen=True)
class ExportResult:
    file: Path

    def to_dict(self) -> Object:
        return shown_document({"file": str(self.file)})


def export(source: PathLike | Run, to: str, file: Path, options: Options, warn: Warn) -> ExportResult:
    """Write a run, redacted, in the format `to`, which is "vcr" or "messages"."""
    from replay.importers import messages, vcr

    run = options.load(source, warn)
    secrets = known_secrets()
    secrets.add(run.secrets)
    if to == "vcr":
        pieces = vcr.export(run, secrets.scrub_value)
    else:
        history = secrets.scrub_value(messages.export(run))
        pieces = chain(json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(history), "\n")
        if len(run.conversations) > 1:
            warn(f"{run.source} has {len(run.conversations)} conversations, and only the longest is exported")
    write_text(file, pieces, options.force, [run.source])
    return ExportResult(file)
