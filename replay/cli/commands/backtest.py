import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import IO

import click

from replay.cassette.paths import refuse_to_overwrite
from replay.cli import complain, many_runs, options
from replay.cli.saving import save
from replay.commands.backtest.score import Tally, score
from replay.errors import InputError
from replay.guards.spec import specs_for, sweep
from replay.importers.folders import Corpus, ReadingRules
from replay.importers.labels import Globs
from replay.model.failures import error_text_for
from replay.model.prices import Price
from replay.render import documents
from replay.secrets.shown import shown_document

DEFAULT_GUARDS = ("spiral", "no-retry", "repeat", "max-turns")


@click.command("backtest")
@many_runs.paths
@options.guard
@many_runs.labels
@many_runs.solved
@many_runs.unsolved
@click.option("--list", "listed", is_flag=True, help="List each run that a guard acts on, and every kind of spiral.")
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
def command(
    paths: tuple[str, ...],
    guards: tuple[str, ...],
    labels: Path | None,
    solved: tuple[str, ...],
    unsolved: tuple[str, ...],
    listed: bool,
    error_pattern: str | None,
    text_calls: str | None,
    price: Price | None,
    html: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Try each guard by itself on many recorded runs, with no model.

    Example: replay backtest runs/ --guard spiral --labels labels.csv

    For each guard, the report counts the solved runs that it would have interrupted, and the turns at stake: those
    that unsolved runs went on to spend after the guard would have acted. It also lists the most common spirals.

    With no --guard, it compares spiral, no-retry, repeat and max-turns. --guard 'repeat=2..6' tries each value from 2
    to 6. A damaged file or run is named and left out, and the exit status is then 2.
    """
    names = tuple(dict.fromkeys(each for guard in guards or DEFAULT_GUARDS for each in sweep(guard)))
    specs_for(names)
    if html:
        refuse_to_overwrite(html, force, [*paths, str(labels)] if labels else paths)
    runs = Corpus(
        paths, ReadingRules(Globs(solved, unsolved), error_text_for(error_pattern), text_calls), labels, complain
    )
    tally = Tally(names)
    # One row for each run and guard would fill memory, so the rows wait on disk.
    with tempfile.TemporaryFile("w+") as results:
        for run in many_runs.with_progress(runs, partial(score, guards=names, price=price)):
            tally.add(run)
            results.writelines(json.dumps(row) + "\n" for row in shown_document(list(documents.of_scored(run, names))))
        tally.skipped, tally.damaged = runs.skipped, runs.damaged
        results.seek(0)
        if html:
            from replay.commands.backtest.page import backtest_page

            save(html, backtest_page(tally, map(json.loads, results) if listed else None), force, paths)
            results.seek(0)
        if as_json:
            _print_document(tally, results)
        else:
            _print_report(tally, results, listed)
    sys.exit(InputError.exit_status if runs.damaged else 0)


def _print_document(tally: Tally, results: IO[str]) -> None:
    out = options.document_stream()
    out.write(json.dumps(shown_document(documents.of_tally(tally))).removesuffix("}") + ', "results": [')
    out.writelines("," * bool(number) + row for number, row in enumerate(results))
    click.echo("]}", out)


def _print_report(tally: Tally, results: IO[str], listed: bool) -> None:
    from replay.commands.backtest.report import show_hits, show_tally
    from replay.render.console import Terminal

    show_tally(Terminal(), tally, listed)
    if listed:
        show_hits(Terminal(), map(json.loads, results))
