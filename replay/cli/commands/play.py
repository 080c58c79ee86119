import sys
from pathlib import Path

import click

from replay.apis.providers import BASE_URLS
from replay.cassette.paths import refuse_to_overwrite
from replay.cli import complain, options
from replay.cli.inputs import open_tape, with_secrets
from replay.commands.options import Options
from replay.engine.plan import Plan, ToolMode
from replay.errors import UsageError
from replay.guards.trials import try_guards, unmet
from replay.model.entries import Snapshot
from replay.model.prices import Price
from replay.model.run import Run
from replay.render import documents


@click.command("play")
@options.cassette
@options.guard
@click.option(
    "--expect",
    type=click.Choice(["acts", "quiet"], case_sensitive=False),
    help="acts: exit with status 1 unless a guard refuses a call or stops the run. quiet: exit with 1 if one does.",
)
@click.option("--keep-going", is_flag=True, help="Keep serving recorded replies after a difference or a refusal.")
@click.option("-o", "--output", type=options.FILE, metavar="OUT", help="Record this play as a cassette.")
@options.hook
@options.tools
@click.option(
    "--copy", is_flag=True, help="Run COMMAND in a temporary copy of the files that the recording started with."
)
@options.ignore
@options.restore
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
@options.force
@options.as_json
@options.agent
def command(
    cassette: str,
    guards: tuple[str, ...],
    expect: str | None,
    keep_going: bool,
    output: Path | None,
    hooks: tuple[str, ...],
    tools: ToolMode | None,
    copy: bool,
    ignore: tuple[str, ...],
    restore: tuple[str, ...],
    error_pattern: str | None,
    text_calls: str | None,
    price: Price | None,
    port: int | None,
    force: bool,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Show where guards act on a recording. No key and no network are needed.

    Example: replay play run.jsonl --guard spiral

    With COMMAND, your agent runs and gets the recorded replies. If it sends a request that differs from the recorded
    one, the play ends there with exit status 1.
    """
    agent, given = (
        command,
        Options(
            guards=guards,
            hooks=hooks,
            tools=tools,
            ignore=ignore,
            error_pattern=error_pattern,
            text_calls=text_calls,
            price=price,
            keep_going=keep_going,
            copy=copy,
        ),
    )
    tape = open_tape(cassette, given.error_text, text_calls)
    if agent or port:
        tape = with_secrets(tape, restore)
    plan = given.plan("play", tape)
    if output:
        refuse_to_overwrite(output, force, [tape.source])
    if agent or port:
        _play_with_agent(plan, agent, port, expect, output, force, as_json, price)
    if hooks or tools or copy:
        raise UsageError("--hook, --tools and --copy are for an agent; add its command, as in: -- python agent.py")
    if output:
        from replay.runner.command import play_unattended

        play_unattended(plan, output, force)
    _play_alone(plan, tape, expect, as_json, price)


def _play_with_agent(
    plan: Plan,
    agent: tuple[str, ...],
    port: int | None,
    expect: str | None,
    output: Path | None,
    force: bool,
    as_json: bool,
    price: Price | None,
) -> None:
    from replay.cli.agent_runs import conclude, launcher, watcher
    from replay.runner.live_run import Setting

    outcome = launcher(agent, as_json)(plan, Setting(BASE_URLS, output, force, port=port, watch=watcher(port)))
    if outcome.diverged and plan.tools == "live" and not plan.copy and plan.tape and plan.tape.first(Snapshot):
        hint = "The tools ran on the files as they are now. To start from the recorded ones, add --copy."
        outcome = outcome._replace(notes=(*outcome.notes, hint))
    conclude(outcome._replace(problem=outcome.problem or unmet(expect, outcome.actions)), plan, as_json, price)


def _play_alone(plan: Plan, tape: Run, expect: str | None, as_json: bool, price: Price | None) -> None:
    actions, diverged = try_guards(tape, plan.guards)
    if as_json:
        options.print_json(documents.of_play(tape, actions, diverged))
    else:
        from replay.commands.outcome import show_divergence, show_play
        from replay.render.console import Terminal
        from replay.render.terminal import show_summary

        out = Terminal()
        if diverged:
            show_divergence(out, diverged)
        show_play(out, tape, [spec.label for spec in plan.guards], actions, price)
        if not plan.guards:
            show_summary(out, tape, price)
            out.line(("To try a guard on it, add --guard spiral.", "dim"))
    if problem := unmet(expect, actions):
        complain(problem)
    sys.exit(1 if problem or diverged else 0)
