"""What the commands that run an agent share."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

import click

from replay.apis.providers import PROVIDERS
from replay.cli import complain
from replay.cli.options import print_json
from replay.commands.experiment import share
from replay.commands.judging import BROKEN_OFF, Grade
from replay.commands.many_forks import Launch
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.model.prices import Price, cost
from replay.model.usage import Usage
from replay.render import documents
from replay.runner.command import run_command, serve_until_interrupted
from replay.runner.live_run import LiveRun, Setting

port = click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="Run the proxy on this port, at an address that stays the same from run to run. With no COMMAND, it serves "
    "an agent that you start yourself, until Ctrl-C.",
)
progress = click.option(
    "--progress/--no-progress", default=None, help="Print a line for each live turn. This is the default on a terminal."
)
fork_turns = click.option(
    "--fork-turns",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="End a fork after this many live turns. A check still judges it, and with none it is bad. For the forks of an "
    "experiment or a bisection, the default is three times the recording's turns, or 25 if that is more.",
)
keep_copies = click.option(
    "--keep-copies",
    is_flag=True,
    help="Keep the temporary folder that each of many forks worked in. A single fork's is always kept.",
)


def watcher(port: int | None, progress: bool | None = False, price: Price | None = None) -> Callable[[LiveRun], None]:
    """What tells the user of a run while it goes."""

    def watch(run: LiveRun) -> None:
        if port:
            addresses = (f"  {PROVIDERS[name].url_variable}={url}" for name, url in run.urls.items())
            complain("\n".join(("serving. Give your agent the base URL for its provider:", *addresses)))
            if run.copy:
                complain(f"the recorded files are in {run.copy}")
        if sys.stderr.isatty() if progress is None else progress:
            from replay.commands.outcome import TurnPrinter

            run.recording.follow(TurnPrinter(run, price, complain))

    return watch


def launcher(agent: Sequence[str], as_json: bool) -> Launch:
    """Runs the user's command, or with none, waits for an agent that the user starts."""

    def launch(plan: Plan, setting: Setting) -> Outcome:
        return run_command(plan, agent, setting, quiet=as_json, meanwhile=_report_loader(as_json))

    return launch if agent else serve_until_interrupted


def _report_loader(as_json: bool) -> Callable[[], None]:
    """Loads the report's libraries, which is best done while the agent starts."""

    def load() -> None:
        if not as_json:
            import_module("replay.commands.outcome")
            cost("a model that makes the price list load", Usage())

    return load


def conclude(
    outcome: Outcome,
    plan: Plan,
    as_json: bool,
    price: Price | None,
    agent_owns_stdout: bool = True,
    grade: Grade | None = None,
    changed_files: Sequence[str] = (),
) -> NoReturn:
    if as_json:
        good = share([grade.good]) if grade else None
        judged = {"good": good and good._asdict(), "why": grade.why, "changed_files": changed_files} if grade else {}
        print_json(documents.of_outcome(outcome) | judged)
    else:
        from replay.commands.outcome import show_outcome
        from replay.render.console import Terminal

        show_outcome(Terminal(stderr=agent_owns_stdout), outcome, plan, price)
    if outcome.problem and not outcome.diverged:
        complain(outcome.problem)
    sys.exit(outcome.exit_status or (130 if grade is BROKEN_OFF else 0))
