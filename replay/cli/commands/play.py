import os
import sys
from typing import Any

import click

from replay.cli import agent_runs, options
from replay.commands.agents import has_own_agent
from replay.commands.options import EXPECTATIONS, MOST_JOBS
from replay.commands.play import play


@click.command("play")
@options.cassette
@options.guard
@click.option(
    "--expect",
    type=click.Choice(EXPECTATIONS, case_sensitive=False),
    help="acts: exit with status 1 unless a guard refuses a call or stops the run. quiet: exit with 1 if one does. "
    "ends-early: exit with 1 unless COMMAND ends before the recording does.",
)
@click.option("--keep-going", is_flag=True, help="Keep serving recorded replies after a difference or a refusal.")
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    metavar="OUT",
    help="Record this play as a cassette. For a folder of runs, OUT is a folder.",
)
@options.hook
@options.model_host
@options.tools
@options.allow
@click.option(
    "--copy", is_flag=True, help="Run COMMAND in a temporary copy of the files that the recording started with."
)
@options.ignore
@options.ignore_field
@options.restore
@options.current
@options.trust
@options.error_pattern
@options.text_calls
@options.price
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="Run the proxy at the same address as record --port N. With no COMMAND, it serves an agent that you start "
    "yourself, until Ctrl-C.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, MOST_JOBS),
    default=1,
    metavar="N",
    help="For a folder, run COMMAND this many times side by side.",
)
@options.force
@options.as_json
@options.agent
def command(cassette: str, as_json: bool, **arguments: Any) -> None:
    """Show where guards act on a recording. No key and no network are needed.

    Example: replay play run.jsonl --guard spiral

    With COMMAND, your agent runs and gets the recorded replies. If it sends a request that differs from the recorded
    one, the play ends there with exit status 1. An argument that is exactly {task} becomes the run's first user
    message.

    CASSETTE may be a log or a trace. With COMMAND and -o, that becomes a cassette, and a pytest test for it is printed.

    CASSETTE may be a folder. Each run in it is then played, and gets a row.
    """
    given = options.given(arguments)
    if os.path.isdir(cassette):  # noqa: PTH112  # Path raises on a long name
        from replay.commands.play_folder import play_folder

        played = play_folder(cassette, given, agent_runs.terminal_caller(given, as_json))
        options.print_result(played, as_json)
        sys.exit(played.exit_status)
    result = play(cassette, given, agent_runs.terminal_caller(given, as_json))
    agent_runs.conclude(result, as_json, stderr=has_own_agent(given))
