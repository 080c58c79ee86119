import sys
from pathlib import Path

import click

from replay.cli import completion, options
from replay.cli.inputs import open_run
from replay.cli.saving import save
from replay.commands.diff.compare import diff
from replay.commands.diff.report import show_diff
from replay.engine.matching import Masks
from replay.model.failures import error_text_for
from replay.model.prices import Price
from replay.render import documents
from replay.render.console import Terminal
from replay.secrets.shown import shown_runs


@click.command("diff")
@click.argument("a", shell_complete=completion.paths)
@click.argument("b", shell_complete=completion.paths)
@options.ignore
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
def command(
    a: str,
    b: str,
    ignore: tuple[str, ...],
    error_pattern: str | None,
    text_calls: str | None,
    price: Price | None,
    html: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Compare two runs turn by turn, starting with the first difference and its cause.

    Ids, timings, token usage and streaming are ignored. A text that differs only in a time or a duration counts as a
    difference, but other differences are reported first. The exit status is 1 if the runs differ.
    """
    first, second = shown_runs([open_run(path, error_text_for(error_pattern), text_calls) for path in (a, b)])
    found = diff(first, second, Masks(ignore))
    if html:
        from replay.commands.diff.page import diff_page

        save(html, diff_page(found, price), force, [found.a.source, found.b.source])
    if as_json:
        options.print_json(documents.of_diff(found, price))
    else:
        show_diff(Terminal(), found, price)
    sys.exit(0 if found.first is None else 1)
