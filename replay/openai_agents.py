"""Guards for the OpenAI Agents SDK. Importing this does not import the framework."""

from typing import Any

from replay.errors import GuardError
from replay.guards.session import OnAction
from replay.guards.spec import GuardLike
from replay.integrations.frameworks import needing
from replay.integrations.referee import Referee

__all__ = ["guards"]


def guards(
    *guards: GuardLike,
    error_pattern: str | None = None,
    on_action: OnAction | None = None,
    hooks: Any = None,
) -> Any:
    """Run hooks: `Runner.run(agent, prompt, hooks=replay.openai_agents.guards("spiral"))`.

    Each run gets guards of its own. A stop raises `replay.Stopped`. Give run hooks of your own as `hooks`.
    """
    referee = Referee(*guards, error_pattern=error_pattern, on_action=on_action)
    if guard := referee.withholding_guard:
        raise GuardError(
            f"guard {guard!r} cannot run in OpenAI Agents, whose hooks cannot withhold a tool. Drop withhold=true"
        )
    with needing("openai-agents"):
        from replay.integrations.openai_agents import GuardHooks
    return GuardHooks(referee, hooks)
