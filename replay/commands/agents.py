"""Starts the agent of a run: the user's command, an agent that the user starts, or the built-in one.

A play with no agent loads this file too, as does any command on Windows, so the runner is imported late.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from replay.commands.options import Options, Warn
from replay.errors import UsageError
from replay.model.entries import Snapshot

if TYPE_CHECKING:
    from replay.engine.budget import Budget
    from replay.engine.outcome import Outcome
    from replay.engine.plan import Plan
    from replay.engine.ports import Pause
    from replay.model.run import Run
    from replay.runner.child import Interruption
    from replay.runner.proxied_run import ProxiedRun, Setting
    from replay.runner.user_files import UserFiles


class Caller(NamedTuple):
    """How the command line, the page or Python follows and steers a command that runs an agent."""

    warn: Warn = lambda warning: None
    tell: Warn = lambda line: None  # gets each line of progress
    watch: Callable[["ProxiedRun"], None] = lambda run: None  # gets each run before its agent starts
    meanwhile: Callable[[], object] = lambda: None  # work to do while the agent starts
    interruption: "Interruption | None" = None  # stops the command. One that is not on the main thread needs it
    pause: "Pause | None" = None
    budget: "Budget | None" = None  # one that several commands share, in place of the options'
    confirm: Callable[[str], bool] | None = None  # asks whether to go on despite a warning, where a user can answer
    # The agent prints where this process does, unless one of these is set.
    prints_to_stderr: bool = False
    prints_to_file: bool = False  # beside its cassette
    prints_to: IO[bytes] | None = None


def require_posix() -> None:
    if sys.platform == "win32":
        raise UsageError("on Windows, running an agent or a check needs WSL. Reading runs and trying guards do not")


def has_own_agent(options: Options) -> bool:
    """Whether the user's agent makes the run, and not the built-in one."""
    return bool(options.command or options.port)


def fresh_output(recorded: "Run", word: str, suffix: str = "") -> Path:
    """The default name for a run's fork, or for the folder of its forks."""
    from replay.cassette.paths import fresh_name

    return fresh_name(f"{Path(recorded.source).stem or 'run'}-{word}", suffix)


def setting_for(plan: "Plan", options: Options, caller: Caller) -> "Setting":
    """Where a run's calls and files go."""
    from replay.apis.providers import BASE_URLS
    from replay.runner.proxied_run import Setting
    from replay.runner.upstream import upstreams_for

    return Setting(
        upstreams_for(options.upstream) if plan.calls_model else BASE_URLS,
        has_one_upstream=options.upstream is not None,
        model_hosts=options.model_hosts,
        output=options.output,
        force=options.force,
        workspace=None if plan.tape else options.workspace,
        port=options.port,
        pause=caller.pause,
        watch=caller.watch,
        interruption=caller.interruption,
        log=caller.prints_to,
        is_checked=options.check is not None,
        user_files=user_files_for(plan, options, caller) if has_own_agent(options) else None,
    )


def user_files_for(plan: "Plan", options: Options, caller: Caller) -> "UserFiles | None":
    """What a copy or a sandbox with the recorded files takes from the user's folder. Raises unless they may be run."""
    from replay.runner.proxied_run import works_in_a_copy

    if plan.tape and (works_in_a_copy(plan) or (plan.tape.first(Snapshot) and _is_sandboxed(plan, options))):
        from replay.commands.trust import trusted_files

        return trusted_files(plan.tape, options, caller.confirm)
    if options.current and plan.tape:
        caller.warn(f"--current changes nothing, since no files come from {plan.tape.source}")
    return None


def _is_sandboxed(plan: "Plan", options: Options) -> bool:
    from replay.runner.agent_command import settled_for

    return bool(options.command) and settled_for(options.command, plan).sandboxed


def run_agent(plan: "Plan", setting: "Setting", options: Options, caller: Caller) -> "Outcome":
    """Make one run, and return when its agent has ended."""
    from replay.runner.agent_command import run_command, serve_until_interrupted

    if caller.budget:
        plan = plan._replace(budget=caller.budget)
    if not has_own_agent(options):
        from replay.runner.builtin_agent import run_builtin

        return run_builtin(plan, setting)
    if not options.command:
        return serve_until_interrupted(plan, setting)
    if not (caller.prints_to_file and setting.output):
        return run_command(plan, options.command, setting, caller.prints_to_stderr, caller.meanwhile)
    from replay.commands.printed import printed_to_file

    with printed_to_file(setting.output.with_suffix(".log")) as printed:
        return run_command(
            plan, options.command, setting._replace(log=printed.pipe, watch=printed.before(setting.watch))
        )
