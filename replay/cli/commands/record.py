from pathlib import Path

import click

from replay.cassette.paths import fresh_name
from replay.cli import agent_runs, options
from replay.commands.options import Options
from replay.model.prices import Price
from replay.runner.child import check_command
from replay.runner.live_run import Setting
from replay.runner.upstream import check_reachable, upstreams_for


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
@options.budget
@options.error_pattern
@options.text_calls
@options.price
@agent_runs.port
@agent_runs.progress
@options.force
@options.as_json
@options.agent
def command(
    output: Path | None,
    guards: tuple[str, ...],
    hooks: tuple[str, ...],
    workspace: Path | None,
    upstream: str | None,
    budget: float | None,
    error_pattern: str | None,
    text_calls: str | None,
    price: Price | None,
    port: int | None,
    progress: bool | None,
    force: bool,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND against the real model, and record every model call and tool result.

    Example: replay record -o run.jsonl -- python agent.py

    Guards are enforced from outside, with no change to the agent. If one stops the run, or the budget is spent,
    the exit status is 3.
    """
    agent = command
    plan = Options(
        guards=guards, hooks=hooks, error_pattern=error_pattern, text_calls=text_calls, budget=budget, price=price
    ).plan("record")
    upstreams = upstreams_for(upstream)
    if agent:
        check_command(agent)
    elif port is None:
        raise click.UsageError(
            "Missing argument COMMAND, as in: -- python agent.py. Or give --port N, and start the agent yourself."
        )
    if upstream:
        check_reachable(upstream)
    watch = agent_runs.watcher(port, progress, price)
    setting = Setting(upstreams, output or fresh_name("run"), force, workspace, port=port, watch=watch)
    agent_runs.conclude(agent_runs.launcher(agent, as_json)(plan, setting), plan, as_json, price)
