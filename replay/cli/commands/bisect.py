import sys
from pathlib import Path
from typing import Any

import click

from replay.cassette.paths import refuse_to_overwrite
from replay.cli import agent_runs, complain, options
from replay.commands.bisect import bisect
from replay.commands.bisect.report import BisectReport
from replay.commands.options import CONFIDENCE, MAX_FORKS, Options
from replay.importers import split_index
from replay.render.words import shell_word


@click.command("bisect")
@options.cassette
@options.check
@click.option(
    "--files",
    is_flag=True,
    help="Make no forks: run --check on the recorded files, and find the turn whose changes made it fail.",
)
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=CONFIDENCE,
    metavar="P",
    help="Stop when the answer has this probability of being right. By default 0.9.",
)
@click.option(
    "--max-forks",
    type=click.IntRange(min=0),
    default=MAX_FORKS,
    metavar="N",
    help=f"Stop after this many forks, counting those already in the -o folder. By default {MAX_FORKS}.",
)
@options.jobs
@options.shared_folder
@agent_runs.keep_copies
@agent_runs.fork_turns
@options.budget
@options.guard
@options.upstream
@options.model_host
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    metavar="DIR",
    help="Keep the forks and the answer in this folder. If it has forks from an earlier bisect, carry on from them.",
)
@options.hook
@options.tools
@options.allow
@options.ignore
@options.ignore_field
@options.restore
@options.current
@options.trust
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
@options.agent
def command(cassette: str, html: Path | None, as_json: bool, **arguments: Any) -> None:
    """Find the turn that doomed a run: fork it at several turns, and see after which one good outcomes become rare.

    Example: replay bisect run.jsonl --check 'pytest -q' --budget 5 -- python agent.py

    With no --check, a fork is good if it finishes and has no spiral in any turn, replayed or live, so it is ended as
    soon as it has one. With no COMMAND, a built-in agent carries each fork on, and answers tool calls with the recorded
    results.
    """
    given = Options(**arguments) if arguments["files"] else options.given(arguments)  # no default concerns --files
    inputs = [split_index(cassette)[0]]
    if html:
        refuse_to_overwrite(html, given.force, inputs)
    report = bisect(cassette, given, agent_runs.terminal_caller(given, as_json))
    options.print_result(report, as_json)
    if html:
        options.save(html, report.page(), given.force, inputs)
    if isinstance(report, BisectReport) and report.cut_short:
        again = f"give the same command with -o {shell_word(report.folder)}{report.needed_to_carry_on}"
        complain(f"{report.cut_short}. To carry on, {again}")
    sys.exit(report.exit_status)
