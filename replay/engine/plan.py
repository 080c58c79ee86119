"""What a run is asked to do."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from replay.analysis.differences.masks import Masks
from replay.analysis.guard_trials import first_departure
from replay.dialects.text_calls.finding import pattern_in
from replay.dialects.text_calls.notations import checked_pattern
from replay.engine.live.budget import Budget
from replay.engine.states import State
from replay.entries import Edit, Header
from replay.guards.spec import Spec
from replay.guards.spending import MaxCost
from replay.run import Run, header_of
from replay.text.error_pattern import ERROR_TEXT, error_text_in
from replay.text.patterns import Searcher

Mode = Literal["record", "play", "fork"]
ToolMode = Literal["recorded", "dry-run", "live", "skip"]


class Plan(NamedTuple):
    """Record is no tape and a live model; play is a tape and no model; fork is a tape, then a live model."""

    mode: Mode
    tape: Run | None = None
    guards: Sequence[Spec] = ()
    hooks: Sequence[str] = ()
    tools: ToolMode | None = None
    masks: Masks = Masks()
    error_text: re.Pattern[str] = ERROR_TEXT
    keep_going: bool = False
    at: int | None = None
    append_system: str | None = None
    model: str | None = None
    budget: Budget | None = None
    fork_turns: int | None = None  # the live turns after which the run is ended
    text_calls: str | None = None  # the pattern that finds a call in the model's text
    copy: bool = False  # a play works in a copy of the recorded files, as a fork does
    edits: Sequence[Edit] = ()  # by the tape's turn numbers, as `with_edits` has checked them

    @property
    def tape_header(self) -> Header:
        return header_of(self.tape)

    def failure_rule(self) -> Searcher:
        """The error pattern that was given, or else the one that the tape remembers."""
        return error_text_in(self.tape_header) if self.error_text is ERROR_TEXT else self.error_text

    def call_pattern(self) -> str | None:
        """Likewise, the pattern for calls in text."""
        return checked_pattern(self.text_calls) or pattern_in(self.tape_header)

    @property
    def calls_model(self) -> bool:
        return self.mode != "play"

    @property
    def forks(self) -> bool:
        return self.mode == "fork"

    @property
    def lets_tools_run(self) -> bool:
        """Whether the tools of a replayed turn may run, if the agent gets that turn."""
        return self.tools == "live" or (self.tools == "skip" and self.forks)

    @property
    def rewrites(self) -> bool:
        return self.append_system is not None or self.model is not None

    @property
    def has_changes(self) -> bool:
        """Whether a control would differ from it."""
        return self.rewrites or bool(self.edits)

    @property
    def new_calls(self) -> set[tuple[int, int | None]]:
        """The places on the tape of the calls that get other arguments."""
        return {(edit.turn, edit.call) for edit in self.edits if edit.change == "args"}

    @property
    def limits_spending(self) -> bool:
        return self.budget is not None or any(spec.is_cap for spec in self.guards)

    @property
    def limits_listed_cost(self) -> bool:
        """Whether a limit in dollars goes by the price list."""
        caps = [spec.make() for spec in self.guards if spec.is_cap]
        return any(isinstance(each, Budget | MaxCost) and each.price is None for each in (self.budget, *caps))

    def control(self) -> "Plan":
        """The same fork from the same first live turn, without the changes whose effect is in question."""
        return self._replace(at=self.fork_turn(), append_system=None, model=None, edits=())

    def first_state(self) -> State:
        if self.tape is None:
            return State.RECORDING
        if not self.calls_model:
            return State.PLAYING_ON if self.keep_going else State.PLAYING
        return State.AWAITING_FORK if self.guards or self.fork_turn() else State.SEEKING_FORK

    def fork_turn(self) -> int | None:
        """The turn from which a fork is live at the latest, where the options settle that."""
        if self.at is None and self.edits:
            return max(edit.first_live for edit in self.edits)
        if self.at is not None or not self.rewrites or self.tape is None:
            return self.at
        # A new prompt or model is meant for live calls. A guard sets the fork point only if such calls follow its say.
        guards = [spec for spec in self.guards if not spec.is_cap]
        departure = first_departure(self.tape, guards) if guards else None
        return 1 if departure is None or departure.stops else None
