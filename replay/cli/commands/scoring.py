"""The commands about guards: `backtest` and `tune`, which score them on many runs, and `guards`, which lists them."""

import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from replay.cli import complain, completion, options
from replay.commands.options import MOST_JOBS, Options
from replay.errors import InputError
from replay.guards.spec import BUILT_IN, usage_of

T = TypeVar("T")
MORE = """\
Every guard also takes exempt=TOOL+TOOL, and one that is kept per conversation takes reset=user.
With withhold=true, spiral, no-retry and repeat keep a tool from the model for a turn if it makes a refused call again.
For a guard of your own, give file.py:Name, a subclass of replay.Guard."""

_paths = click.argument("paths", nargs=-1, required=True, metavar="PATH...", shell_complete=completion.paths)
_labels = click.option(
    "--labels",
    type=options.FILE,
    metavar="FILE",
    help="A CSV that says which runs were solved, in the columns file, solved and optionally task. Paths are relative "
    "to the CSV, and FILE#N names one run of a file that holds many.",
)
_solved = click.option(
    "--solved", multiple=True, metavar="GLOB", help="Count the runs in these files as solved. Repeatable."
)
_unsolved = click.option(
    "--unsolved", multiple=True, metavar="GLOB", help="Count the runs in these files as not solved."
)


@click.command("backtest")
@_paths
@options.guard
@_labels
@_solved
@_unsolved
@click.option("--list", "listed", is_flag=True, help="List each run that a guard acts on, and every kind of spiral.")
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
def backtest(paths: tuple[str, ...], listed: bool, html: Path | None, as_json: bool, **common: Any) -> None:
    """Try each guard by itself on many recorded runs, with no model.

    Example: replay backtest runs/ --guard spiral --labels labels.csv

    For each guard, the report counts the solved runs that it would have interrupted, and the turns at stake: those
    that unsolved runs went on to spend after the guard would have acted. It also lists the most common spirals.

    With no --guard, it compares spiral, no-retry, repeat and max-turns. --guard 'repeat=2..6' tries each value from 2
    to 6. A damaged file or run is named and left out, and the exit status is then 2.
    """
    from tempfile import TemporaryFile

    from replay.commands.backtest import backtest
    from replay.render.console import Terminal

    given = _checked_options(common, paths, html)
    with TemporaryFile("w+") as spool:
        result = backtest(paths, given, complain, _progress_bar, spool)
        if html:
            options.save(html, result.page(listed), given.force, paths)
        if as_json:
            stream = options.document_stream()
            stream.writelines(result.json_pieces())
            click.echo(file=stream)
        else:
            result.show(Terminal(), listed)
    sys.exit(InputError.exit_status if result.damaged else 0)


@click.command("tune")
@_paths
@click.option(
    "--false-alarms",
    default="2%",
    metavar="SHARE",
    help="The share of solved runs that the cap may stop, as 2% (the default) or 0.02.",
)
@_labels
@_solved
@_unsolved
@options.error_pattern
@options.text_calls
@options.html
@options.force
@options.as_json
def tune(paths: tuple[str, ...], false_alarms: str, html: Path | None, as_json: bool, **common: Any) -> None:
    """Find a cap that leaves nearly all your solved runs alone, and print the --guard option to paste.

    Example: replay tune runs/ --labels labels.csv --false-alarms 2%

    It needs runs that are labelled as solved or not. The cap is on cost if the runs have costs, and otherwise on turns.
    A false alarm is a solved run that the cap would stop. The report cross-validates both caps, and says what adding
    spiral would do. A damaged file or run is named and left out, and the exit status is then 2.
    """
    from replay.commands.tune import tune

    given = _checked_options(common, paths, html)
    result = tune(paths, false_alarms, given, complain, _progress_bar)
    if html:
        options.save(html, result.page(), given.force, paths)
    options.print_result(result, as_json)
    sys.exit(InputError.exit_status if result.damaged else 0)


def _checked_options(common: dict[str, Any], paths: Sequence[str], html: Path | None) -> Options:
    """The options, with a job for each core. A page that cannot be written is refused before the long reading."""
    from replay.cassette.paths import refuse_to_overwrite

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    given = options.given(common | {"jobs": min(cores, MOST_JOBS)})
    if html:
        refuse_to_overwrite(html, given.force, [*paths, str(given.labels)] if given.labels else paths)
    return given


def _progress_bar(files: Iterator[T], count: int) -> Iterator[T]:
    if not sys.stderr.isatty():
        yield from files
        return
    # Click's bar needs no thread, which a pool of forked workers could not live with.
    with click.progressbar(files, count, "Reading", show_pos=True, file=sys.stderr) as bar:
        yield from bar


@click.command("guards")
@options.as_json
def guards(as_json: bool) -> None:
    """List the built-in guards, with their options and defaults."""
    listed = [
        {"name": name, "usage": usage_of(name), "description": inspect.cleandoc(kind.__doc__ or "")}
        for name, kind in BUILT_IN.items()
    ]
    if as_json:
        options.print_json({"guards": listed})
        return
    for guard in listed:
        click.secho(guard["usage"], bold=True)
        click.echo(click.wrap_text(guard["description"], 100, "    ", "    ", preserve_paragraphs=True) + "\n")
    click.echo(MORE)
