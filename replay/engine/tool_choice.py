"""Whether a run goes into the sandbox, and its refusal where it needs one and cannot have it."""

from collections.abc import Callable

from replay.engine.plan import Plan
from replay.engine.unheld import unheld
from replay.errors import HookError, UsageError


def with_tools_settled(plan: Plan, why_no_sandbox: Callable[[], str | None]) -> Plan:
    """The plan, which now says whether it is sandboxed. Raises if a tool would run again unasked.

    `why_no_sandbox` is asked only if one is wanted, and gives None if one can be had.
    """
    if plan.tape is None:
        return plan
    if plan.forks:
        require_tool_choice(plan)
        return plan
    loose = unheld(plan)
    if not (loose or loose.unproven or plan.tools == "sandbox"):
        return plan
    obstacle = why_no_sandbox()
    if obstacle is None:
        return plan._replace(sandboxed=True)
    if plan.tools == "sandbox":
        raise UsageError(f"--tools sandbox cannot be had here: {obstacle}")
    require_tool_choice(plan)
    return plan


def require_tool_choice(plan: Plan) -> None:
    """Raise if a run with no sandbox would run a replayed turn's tool unasked."""
    if plan.forks and plan.tools == "sandbox":
        raise UsageError("--tools sandbox is for a play, since the live turns of a fork must reach the world")
    if plan.tape and (loose := unheld(plan)):
        raise HookError(
            f"{plan.tape.source} has tool calls, and the agent would run them again: {loose}. "
            "Name its tool function with --hook NAME to hold them still, or allow it with --tools live"
        )
