import sys
from collections import Counter
from pathlib import Path

import click

from replay.cassette.paths import refuse_to_overwrite
from replay.cassette.writer import write_run
from replay.cli import complain, completion, options
from replay.errors import InputError, UnknownFormatError
from replay.importers import damage_in_words, read_runs
from replay.importers.folders import files_in
from replay.importers.known import READ
from replay.model.run import Run
from replay.values import plural


@click.command("import", help=f"Convert files or folders to cassettes, one for each run.\n\nIt reads {READ}.")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...", shell_complete=completion.paths)
@click.option("-o", "--output", type=options.FILE, required=True, metavar="DIR", help="The folder for the cassettes.")
@options.text_calls
@options.force
@options.as_json
def command(paths: tuple[str, ...], output: Path, text_calls: str | None, force: bool, as_json: bool) -> None:
    written: list[Path] = []
    names, skipped, damaged = Names(output), 0, []
    for path, named in list(files_in(paths)):
        runs: list[Run] = []
        faults: list[InputError] = []
        try:
            runs.extend(read_runs(path, text_calls, faults.append))
        except InputError as error:
            if isinstance(error, UnknownFormatError) and not named:
                skipped += 1
                complain(f"skipped {path}: {error.reason}")
                continue
            faults.append(error)
        if faults:
            damaged.append({"file": path, "error": damage_in_words(faults, len(runs))})
            complain(damaged[-1]["error"])
        targets = [names.take(run, is_one_of_many=len(runs) + len(faults) > 1 or run.index > 0) for run in runs]
        for run, target in zip(runs, targets, strict=True):
            refuse_to_overwrite(target, force, [run.source])
        for run, target in zip(runs, targets, strict=True):
            for warning in run.warnings:
                complain(warning)
            write_run(run, target, force)
            written.append(target)
    if not written and not damaged:
        raise InputError(f"no runs were found in {', '.join(paths):.200}. replay reads {READ}")
    if not written and as_json:
        options.print_json({"error": damaged[0]["error"]})
    elif as_json:
        options.print_json({"cassettes": list(map(str, written)), "skipped_files": skipped, "damaged_files": damaged})
    elif written:
        left = f", and skipped {plural(skipped, 'file')}" if skipped else ""
        lost = f" {plural(len(damaged), 'file')} could not be read." if damaged else ""
        click.echo(f"Wrote {plural(len(written), 'cassette')} to {click.format_filename(output)}{left}.{lost}")
    if damaged:
        sys.exit(InputError.exit_status)


class Names:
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
