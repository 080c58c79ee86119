from pathlib import Path

import click

from replay.cli import completion, options
from replay.cli.inputs import open_run
from replay.cli.saving import save
from replay.commands.show import search, show_file, show_matches
from replay.errors import UsageError
from replay.model.failures import error_text_for
from replay.model.patterns import TimedPattern
from replay.model.prices import Price
from replay.model.run import Run
from replay.render import documents, words
from replay.render.console import Terminal
from replay.render.file_changes import file_changes, file_history
from replay.render.terminal import show_run, show_turn
from replay.render.turns import seen_by
from replay.secrets.shown import shown_run
from replay.values import plural


@click.command("show")
@options.cassette
@click.option(
    "--turn", type=click.IntRange(min=1), metavar="N", help="Print one turn in full, with what the model was sent."
)
@click.option(
    "--grep",
    metavar="REGEX",
    help="Print the turns that have a matching line in their prompt, thinking, text, calls or results.",
)
@click.option(
    "--file",
    metavar="PATH",
    shell_complete=completion.paths,
    help="Print each turn's changes to this file. The run must have been recorded with --workspace.",
)
@click.option("--follow", is_flag=True, help="Print a recording as it grows, until it ends.")
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
def command(
    cassette: str,
    turn: int | None,
    grep: str | None,
    file: str | None,
    follow: bool,
    error_pattern: str | None,
    text_calls: str | None,
    price: Price | None,
    html: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Print a run. Failed calls and guard actions are marked, repeated turns are folded, and spirals are pointed out.

    CASSETTE may also be any log or trace that `replay import` reads. If a file holds many runs, FILE#0 is the first.
    """
    views = {"--grep": grep is not None, "--file": file is not None, "--follow": follow}
    _at_most_one(views | {"--turn": bool(turn)})
    _at_most_one(views | {"--html": bool(html)})
    _at_most_one({"--follow": follow, "--json": as_json})
    if follow:
        from replay.cli.follow import follow as follow_recording

        follow_recording(cassette, error_text_for(error_pattern), text_calls, price)
        return
    pattern = None if grep is None else _pattern(grep)
    run = shown_run(open_run(cassette, error_text_for(error_pattern), text_calls))
    if pattern:
        _print_matches(run, pattern, price, as_json)
    elif file is not None and as_json:
        options.print_json(documents.of_file(file_history(run, file)))
    elif file is not None:
        show_file(Terminal(), file_history(run, file))
    else:
        _print_run(run, turn, price, html, force, as_json)


def _at_most_one(given: dict[str, bool]) -> None:
    names = [name for name in given if given[name]]
    if len(names) > 1:
        raise UsageError(f"{names[0]} and {names[1]} do not go together. Give one of them")


def _pattern(text: str) -> TimedPattern:
    try:
        return TimedPattern(text, "--grep")
    except ValueError as error:
        raise UsageError(str(error)) from None


def _print_matches(run: Run, pattern: TimedPattern, price: Price | None, as_json: bool) -> None:
    matches = list(search(run, pattern))
    if as_json:
        options.print_json(documents.of_matches(run, matches, price))
    else:
        show_matches(Terminal(), run, matches)


def _print_run(run: Run, turn: int | None, price: Price | None, html: Path | None, force: bool, as_json: bool) -> None:
    if turn and turn > len(run.turns):
        raise UsageError(f"--turn {turn}: {words.name_of(run)} has only {plural(len(run.turns), 'turn')}")
    if html:
        from replay.render.run_page import run_page

        save(html, run_page(run, price, turn), force, [run.source])
    if as_json and turn:
        seen = [{"role": role, "text": text} for role, text in seen_by(run.turns[turn - 1])]
        files = {name: "\n".join(lines) for _, name, lines in file_changes(run, turn)}
        options.print_json(documents.of_run(run, [run.turns[turn - 1]], price) | {"seen": seen, "files": files})
    elif as_json:
        options.print_json(documents.of_run(run, run.turns, price))
    elif turn:
        show_turn(Terminal(), run, run.turns[turn - 1], price)
    elif not html:
        show_run(Terminal(), run, price)
