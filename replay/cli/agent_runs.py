"""What the commands that run an agent share: some options, what they say while they run, and how they end."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from replay.cli import complain
from replay.cli.options import print_result
from replay.commands.agents import Caller
from replay.commands.options import MOST_FORK_TURNS, Options
from replay.errors import Diverged

if TYPE_CHECKING:
    from replay.commands.play import PlayResult
    from replay.commands.run_result import RunResult
    from replay.runner.proxied_run import ProxiedRun

# What the report of a live run needs. They take long to load, which costs nothing while the agent starts.
SLOW_LIBRARIES = ("rich.console", "genai_prices.data")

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
    type=click.IntRange(1, MOST_FORK_TURNS),
    metavar="N",
    help="End a fork after this many live turns. A check still judges it, and with none it is bad. For the forks of an "
    "experiment or a bisection, the default is three times the recording's turns, or 25 if that is more.",
)
keep_copies = click.option(
    "--keep-copies",
    is_flag=True,
    help="Keep the temporary folder that each of many forks worked in. A single fork's is always kept.",
)


def terminal_caller(given: Options, as_json: bool, progress: bool | None = False) -> Caller:
    """Tells the user of a command while it goes. With `progress` None, turns are told only on a terminal."""

    def watch(run: "ProxiedRun") -> None:
        if given.port:
            from replay.apis.providers import PROVIDERS

            addresses = (f"  {PROVIDERS[name].url_variable}={url}" for name, url in run.urls.items())
            complain("\n".join(("serving. Give your agent the base URL for its provider:", *addresses)))
            if run.copy:
                complain(f"the recorded files are in {run.copy}")
        if sys.stderr.isatty() if progress is None else progress:
            from replay.commands.run_result import TurnPrinter

            run.recording.follow(TurnPrinter(run, given.price, complain))

    def load_libraries() -> None:
        import_module("replay.commands.run_result")
        for name in () if as_json else SLOW_LIBRARIES:
            import_module(name)

    confirm = _asking_once() if all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)) else None
    return Caller(complain, complain, watch, load_libraries, prints_to_stderr=as_json, confirm=confirm)


def _asking_once() -> Callable[[str], bool]:
    """One answer holds for a whole command, which may check a run's earlier forks and then make new ones."""
    answer: str | None = None

    def confirm(warning: str) -> bool:
        nonlocal answer
        if answer is None:  # Click's own question writes to standard output, which may be a document
            complain(f"{warning}.")
            click.echo("Trust these files? [y/N] ", nl=False, err=True)
            answer = sys.stdin.readline()
        return answer.strip().lower() in ("y", "yes")

    return confirm


def conclude(result: "RunResult | PlayResult", as_json: bool, stderr: bool) -> NoReturn:
    """Report one run, and exit with its status."""
    print_result(result, as_json, stderr)
    if not as_json and (test := getattr(result, "test", None)):
        click.echo(test)
    if result.problem and not isinstance(result.problem, Diverged):  # the report has told of that
        complain(result.problem)
    sys.exit(result.exit_status)
