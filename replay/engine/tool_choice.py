"""Whether a run goes into the sandbox, and its refusal where it needs one and cannot have it."""

from collections.abc import Callable, Iterator
from typing import Protocol

from replay.engine.plan import Plan
from replay.engine.unheld import Unheld, known_to, unheld
from replay.errors import HookError, UsageError
from replay.values import ProjectDefault, clip

MOST_NAMES = 8  # in the --allow that a refusal suggests


class NoSandbox(Protocol):
    """Why there is no sandbox, as a clause, and a sentence on how to get one here, if there is a way."""

    @property
    def cause(self) -> str: ...

    @property
    def remedy(self) -> str: ...


def with_tools_settled(plan: Plan, obstacle: Callable[[], NoSandbox | None], can_hook: bool = True) -> Plan:
    """The plan, which now says whether it is sandboxed. Raises if a tool would run again unasked.

    `obstacle` is asked only if a sandbox is wanted. `can_hook` says whether --hook can reach the agent's tools.
    """
    if plan.forks:
        require_tool_choice(plan, can_hook)
        return plan
    loose = unheld(plan)
    if plan.tape is None or not (loose or loose.unproven or plan.tools == "sandbox" or _may_start_programs(plan)):
        return plan
    missing = obstacle()
    if missing is None:
        return plan._replace(sandboxed=True)
    if plan.tools == "sandbox":
        raise UsageError(f"--tools sandbox cannot be had, because {missing.cause}. {missing.remedy}".strip())
    if loose:
        why = f"Nothing was run, since there is no sandbox: {missing.cause}."
        raise _refusal(plan, loose, can_hook, why, missing.remedy)
    return plan  # `NewHooks` checks each call before it is served


def _may_start_programs(plan: Plan) -> bool:
    """Whether the agent may start programs that nothing has noted, and the user has let nothing run for real."""
    assert plan.tape is not None
    is_unknown = plan.plays_a_log or plan.tape_header.from_log
    return is_unknown and not (plan.lets_tools_run or known_to(plan.tape, plan.allow))


def require_tool_choice(plan: Plan, can_hook: bool = True) -> None:
    """Raise if a fork, which has no sandbox, would run a replayed turn's tool unasked."""
    if plan.tools == "sandbox":
        raise UsageError("--tools sandbox is for a play, since the live turns of a fork must reach the world")
    if plan.tools == "skip" and plan.reuse_results:
        raise UsageError("--reuse-results needs hooks that hold the tools, so it cannot go with --tools skip")
    if loose := unheld(plan):
        raise _refusal(plan, loose, can_hook)


def allow_warnings(plan: Plan) -> Iterator[str]:
    """Such a name is no error, since one marker or command may serve many recordings."""
    if plan.reuse_results:
        return  # it may name a new tool
    known = known_to(plan.tape, plan.allow) if plan.tape else ()
    for name in plan.allow:
        if name not in known and not isinstance(name, ProjectDefault):
            yield f"--allow {clip(name)!r} names no tool or program of the recording"


def _refusal(plan: Plan, loose: Unheld, can_hook: bool, why: str = "", remedy: str = "") -> HookError:
    assert plan.tape is not None
    first = f"{plan.tape.source} has steps that no hook holds, and the agent would run them again"
    if plan.reuse_results:
        why = why or "Only a hook can give a tool its recorded result, so nothing was run or spent."
    ways_out = _ways_out(plan, loose, can_hook and not plan.masks.agents)
    sentences = [f"{first}: {loose._replace(unproven={})}.", why, *ways_out, remedy and f"Or get the sandbox. {remedy}"]
    return HookError(" ".join(filter(None, sentences)))


def _ways_out(plan: Plan, loose: Unheld, can_hook: bool) -> Iterator[str]:
    assert plan.tape is not None
    if can_hook and loose.tools:
        yield "To hold a tool, name its Python function with --hook NAME."
    if can_hook and (loose.acts_on_text or (loose.programs and not plan.tape.calls)):
        yield "To hold what it runs, describe a call with --text-calls REGEX, and name its function with --hook NAME."
    if loose.acts_on_text:
        yield "If the agent only chats, say so with --text-calls none."
    names = [*loose.tools, *loose.programs]
    if names:
        flags = " ".join(f"--allow {clip(name)!r}" for name in names[:MOST_NAMES])
        yield f"To let what is harmless run for real, give {flags}{' and so on' * (len(names) > MOST_NAMES)}."
    yield "To let everything run for real, give --tools live."
