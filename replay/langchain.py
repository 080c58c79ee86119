"""Guards for LangChain. Importing this does not import the framework."""

from typing import Any

from replay.guards.session import OnAction
from replay.guards.spec import GuardLike
from replay.integrations.frameworks import needing
from replay.integrations.referee import Referee

__all__ = ["guards"]


def guards(*guards: GuardLike, error_pattern: str | None = None, on_action: OnAction | None = None) -> Any:
    """Middleware: `create_agent(model, tools, middleware=[replay.langchain.guards("spiral")])`.

    Each run gets guards of its own. A stop raises `replay.Stopped`.
    """
    referee = Referee(*guards, error_pattern=error_pattern, on_action=on_action)
    with needing("langchain"):
        from replay.integrations.langchain import GuardMiddleware
    return GuardMiddleware(referee)
