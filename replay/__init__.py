"""Record an AI agent's run, then test loop guards against the exact spiral that happened.

Everything outside `__all__` and the adapters is private. Names load on first use, so that the command and pytest start
quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replay import langchain as langchain
    from replay import openai_agents as openai_agents
    from replay import pydantic_ai as pydantic_ai
    from replay.api import (
        actions,
        backtest,
        bisect,
        diff,
        diff_git,
        experiment,
        fork,
        load,
        play,
        play_command,
        play_folder,
        record,
        show,
        tune,
    )
    from replay.errors import BrokenSetup, Diverged, InputError, NotAllowed, ReplayError, Stopped, UsageError
    from replay.guards.base import Advise, Curate, Guard, NextTurn, Refuse, Stop
    from replay.integrations.loop import Guards
    from replay.integrations.referee import Referee, Ruling
    from replay.model.run import Action, Run
    from replay.model.turns import ToolCall, Turn
    from replay.model.usage import Usage
    from replay.session import Session
    from replay.tools.in_place import tool

    __version__: str

__all__ = [
    "Action",
    "Advise",
    "BrokenSetup",
    "Curate",
    "Diverged",
    "Guard",
    "Guards",
    "InputError",
    "NextTurn",
    "NotAllowed",
    "Referee",
    "Refuse",
    "ReplayError",
    "Ruling",
    "Run",
    "Session",
    "Stop",
    "Stopped",
    "ToolCall",
    "Turn",
    "Usage",
    "UsageError",
    "actions",
    "backtest",
    "bisect",
    "diff",
    "diff_git",
    "experiment",
    "fork",
    "load",
    "play",
    "play_command",
    "play_folder",
    "record",
    "show",
    "tool",
    "tune",
]

_HOMES = {
    "api": (
        "actions",
        "backtest",
        "bisect",
        "diff",
        "diff_git",
        "experiment",
        "fork",
        "load",
        "play",
        "play_command",
        "play_folder",
        "record",
        "show",
        "tune",
    ),
    "errors": ("BrokenSetup", "Diverged", "InputError", "NotAllowed", "ReplayError", "Stopped", "UsageError"),
    "guards.base": ("Advise", "Curate", "Guard", "NextTurn", "Refuse", "Stop"),
    "session": ("Session",),
    "tools.in_place": ("tool",),
    "integrations.loop": ("Guards",),
    "integrations.referee": ("Referee", "Ruling"),
    "model.run": ("Action", "Run"),
    "model.turns": ("ToolCall", "Turn"),
    "model.usage": ("Usage",),
}
_ADAPTERS = ("langchain", "openai_agents", "pydantic_ai")

if not TYPE_CHECKING:  # so that a type checker still catches a misspelt name

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("spiral-replay")
        if name in _ADAPTERS:
            return import_module(f"replay.{name}")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"replay.{home}"), name)
        raise AttributeError(f"module 'replay' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_ADAPTERS, "__version__"]
