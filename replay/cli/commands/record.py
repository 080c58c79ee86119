from typing import Any

import click

from replay.cli import agent_runs, options
from replay.commands.agents import has_own_agent
from replay.commands.record import record


@click.command("record")
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    metavar="CASSETTE",
    help="The file to write. By default, a new file in cassettes/.",
)
@options.guard
@options.hook
@options.workspace
@options.upstream
@options.model_host
@options.budget
@options.error_pattern
@options.text_calls
@options.price
@agent_runs.port
@agent_runs.progress
@options.force
@options.as_json
@options.agent
def command(progress: bool | None, as_json: bool, **arguments: Any) -> None:
    """Run COMMAND against the real model, and record every model call and tool result.

    Example: replay record -o run.jsonl -- python agent.py

    Guards are enforced from outside, with no change to the agent. If one stops the run, or the budget is spent,
    the exit status is 3.
    """
    given = options.given(arguments)
    if not has_own_agent(given):
        raise click.UsageError(
            "Missing argument COMMAND, as in: -- python agent.py. Or give --port N, and start the agent yourself."
        )
    agent_runs.conclude(record(given, agent_runs.terminal_caller(given, as_json, progress)), as_json, stderr=True)
