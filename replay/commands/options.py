"""How the user wants runs to be made, and what a fork is to change."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from replay.engine.budget import Budget
from replay.engine.matching import Masks
from replay.engine.plan import Mode, Plan, ToolMode
from replay.guards.spec import specs_for
from replay.model.entries import Edit
from replay.model.failures import ERROR_TEXT
from replay.model.prices import Price
from replay.model.run import Run


class Options(NamedTuple):
    """What `record`, `fork`, `bisect` and `ui` have in common, as the user gave it."""

    agent: Sequence[str] = ()
    guards: Sequence[str] = ()
    hooks: Sequence[str] = ()
    tools: ToolMode | None = None
    ignore: Sequence[str] = ()
    restore: Sequence[str] = ()
    error_text: re.Pattern[str] = ERROR_TEXT
    text_calls: str | None = None
    upstream: str | None = None
    price: Price | None = None
    dollars: float | None = None
    check: str | None = None
    jobs: int = 1
    shared_folder: bool = False
    keep_copies: bool = False
    fork_turns: int | None = None

    def plan(self, mode: Mode, tape: Run | None = None) -> Plan:
        """Each plan gets a budget of its own."""
        budget = None if self.dollars is None else Budget(self.dollars, self.price)
        plan = Plan(mode, tape, specs_for(self.guards), self.hooks, self.tools, Masks(self.ignore), self.error_text)
        return plan._replace(budget=budget, text_calls=self.text_calls)


class Variation(NamedTuple):
    """How a fork is to differ from its recording, and how often it is made."""

    at: int | None = None
    edits: Sequence[Edit] = ()
    append_system: str | None = None
    model: str | None = None
    samples: int | None = None
    control: bool = False

    @property
    def repeats(self) -> int | None:
        """None for one fork that is no part of an experiment."""
        return self.samples or (1 if self.control else None)
