"""`record`: runs the user's agent against the real model, and writes a cassette."""

from dataclasses import replace
from typing import TYPE_CHECKING

from replay.cassette.paths import fresh_name
from replay.commands.agents import Caller, require_posix, run_agent, setting_for
from replay.commands.options import Options
from replay.runner.child import check_command
from replay.runner.upstream import check_reachable

if TYPE_CHECKING:
    from replay.commands.run_result import RunResult


def record(options: Options, caller: Caller) -> "RunResult":
    """Record the agent's `command`, or with only a `port`, an agent that the user starts."""
    require_posix()
    options = replace(options, output=options.output or fresh_name("run"))
    plan = options.plan("record")
    setting = setting_for(plan, options, caller)
    if options.command:
        check_command(options.command)
    if options.upstream:
        check_reachable(options.upstream)
    outcome = run_agent(plan, setting, options, caller)
    from replay.commands.run_result import RunResult  # only now, so that the agent starts sooner

    return RunResult(outcome, plan, options.price)
