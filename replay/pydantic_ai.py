"""Guards for pydantic-ai. Importing this does not import the framework."""

from typing import Any

from replay.guards.session import OnAction
from replay.guards.spec import GuardLike
from replay.integrations.frameworks import needing
from replay.integrations.referee import Referee

__all__ = ["guards"]


def guards(*guards: GuardLike, error_pattern: str | None = None, on_action: OnAction | None = None) -> Any:
    """A capability: `Agent(model, capabilities=[replay.pydantic_ai.guards("spiral")])`.

    Each run gets guards of its own. A stop raises `replay.Stopped`.
    """
    referee = Referee(*guards, error_pattern=error_pattern, on_action=on_action)
    with needing("pydantic-ai-slim"):
        from replay.integrations.pydantic_ai import GuardCapability
    return GuardCapability(referee)
