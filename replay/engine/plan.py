"""What a run is asked to do."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from replay.apis.text_calls import AUTOMATIC, NO_TEXT_CALLS, checked_pattern
from replay.engine.budget import Budget
from replay.engine.matching import Masks
from replay.errors import UsageError
from replay.guards.session import refusals_in, stop_in
from replay.guards.spec import Spec, name_in
from replay.guards.trials import decisions, first_departure
from replay.model.entries import Edit, Exchange, Header, Skip
from replay.model.failures import ERROR_TEXT, error_text_in
from replay.model.patterns import Searcher
from replay.model.run import Run, header_of
from replay.model.turns import ToolCall, Turn

Mode = Literal["record", "play", "fork"]
ToolMode = Literal["recorded", "dry-run", "sandbox", "live", "skip"]


class Plan(NamedTuple):
    """What a run is to do. Record has a live model, play has a tape, and fork has a tape and then a live model."""

    mode: Mode
    tape: Run | None = None
    guards: Sequence[Spec] = ()
    hooks: Sequence[str] = ()
    tools: ToolMode | None = None
    masks: Masks = Masks()
    error_text: re.Pattern[str] = ERROR_TEXT
    keep_going: bool = False
    ends_early: bool = False  # the agent must end before the tape does
    at: int | None = None
    append_system: str | None = None
    model: str | None = None
    budget: Budget | None = None
    fork_turns: int | None = None  # the live turns after which the run is ended
    text_calls: str | None = None  # the pattern that finds a call in the model's text
    copy: bool = False  # a play works in a copy of the recorded files, as a fork does
    edits: Sequence[Edit] = ()  # by the tape's turn numbers, as `with_edits` has checked them
    allow: Sequence[str] = ()  # the tools and programs that may run for real with no hook
    reuse_results: bool = False  # live turns get recorded results too, and only allowed tools run
    updates: bool = False  # a fork that is a play until it would diverge, and then takes its tape's place
    sandboxed: bool = False  # as `with_tools_settled` has decided

    @property
    def tape_header(self) -> Header:
        return header_of(self.tape)

    def failure_rule(self) -> Searcher:
        """The error pattern that was given, or else the one that the tape remembers."""
        return error_text_in(self.tape_header) if self.error_text is ERROR_TEXT else self.error_text

    def call_pattern(self) -> str | None:
        """The pattern for calls in text that was given, or else the one that the tape remembers."""
        return checked_pattern(self.text_calls) or (pattern_of(self.tape) if self.tape else None)

    @property
    def calls_model(self) -> bool:
        return self.mode != "play"

    @property
    def forks(self) -> bool:
        return self.mode == "fork"

    @property
    def plays_a_log(self) -> bool:
        return self.tape is not None and not self.calls_model and self.tape.is_log

    @property
    def runs_every_tool(self) -> bool:
        """Whether hooks hold nothing."""
        return self.tools in ("live", "sandbox")

    @property
    def lets_tools_run(self) -> bool:
        """Whether the tools of a replayed turn may run, if the agent gets that turn."""
        return self.runs_every_tool or (self.tools == "skip" and self.forks)

    @property
    def rewrites(self) -> bool:
        return self.append_system is not None or self.model is not None

    @property
    def has_changes(self) -> bool:
        """Whether the fork changes the prompt, the model or a turn."""
        return self.rewrites or bool(self.edits)

    @property
    def may_change_calls(self) -> bool:
        """Whether a guard or an edit may change what a live model is sent. Caps and limits on turns only stop."""
        steers = any(not spec.is_cap and name_in(spec.label) != "max-turns" for spec in self.guards)
        return self.calls_model and (steers or self.has_changes)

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
        return any(spec.uses_price_list for spec in self.guards) or bool(self.budget and self.budget.price is None)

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


def pattern_of(run: Run) -> str | None:
    """A run's pattern for calls in text. A log's reader that found them itself turns the search off, but we need it."""
    pattern = header_of(run).text_calls
    return AUTOMATIC if pattern == NO_TEXT_CALLS and run.is_log and any(call.in_text for call in run.calls) else pattern


# The turn at which an agent joins a run whose early turns are skipped.


def first_seen_turn(plan: Plan) -> int:
    """The tape's first turn that the agent gets. A run that skipped turns skips them again."""
    if plan.tape is None:
        return 1
    skipped = plan.tape.first(Skip)
    if skipped is None and plan.tools != "skip":
        return 1
    if skipped is None and not plan.forks:
        raise UsageError(f"--tools skip is for a fork, and {plan.tape.source} skipped no turns. Hook its tools instead")
    limits = [plan.fork_turn(), _first_turn_judged_otherwise(plan, plan.tape)] if plan.forks else []
    limits += [turn for turn, _ in plan.new_calls]  # the agent has to get a changed call, to run it
    if plan.tools == "skip" and plan.forks and not any(limits):
        why = "the guards decide nothing new on this recording" if plan.guards else "give --at TURN, or a guard"
        raise UsageError(f"--tools skip needs to know the fork point before the agent starts: {why}")
    if skipped and not (plan.tools == "skip" and plan.forks):
        limits.append(_resumed(plan.tape).turn or skipped.turn)
    return min(filter(None, limits))


def _first_turn_judged_otherwise(plan: Plan, tape: Run) -> int | None:
    """The first turn that the agent must get because the guards decide anew."""
    departure = first_departure(tape, plan.guards) if plan.guards else None
    if departure is None:
        return None
    actions = (*decisions(tape, plan.guards), *tape.actions)
    on_a_call = any(action.turn == departure.fork_turn - 1 and action.moment == "before_call" for action in actions)
    if not on_a_call:
        return departure.fork_turn
    # The calls that pass keep their recorded results, if they have them and the next turn carries on from those.
    judged, *following = tape.turns[departure.fork_turn - 2 : departure.fork_turn]
    passing = passing_calls(plan, judged)
    are_answered = passing and all(call.result is not None and not call.refused for call in passing)
    carries_on = following and following[0].conversation == judged.conversation
    return departure.fork_turn if are_answered and carries_on else judged.number


def passing_calls(plan: Plan, turn: Turn) -> list[ToolCall]:
    """The calls of a turn on the tape that the plan's guards, or else the recorded ones, let through."""
    assert plan.tape is not None
    actions = decisions(plan.tape, plan.guards) if plan.guards else plan.tape.actions
    on_calls = [action for action in actions if (action.turn, action.moment) == (turn.number, "before_call")]
    refused = refusals_in(on_calls)
    return [] if stop_in(on_calls) else [call for call in turn.calls if call.position not in refused]


def _resumed(tape: Run) -> Exchange:
    """The first exchange that the agent of a skipping run got. Another thread's may stand between it and the mark."""
    mark = next(index for index, entry in enumerate(tape.entries) if isinstance(entry, Skip))
    before, after = (
        [entry for entry in part if isinstance(entry, Exchange) and entry.request.is_model_call]
        for part in (tape.entries[:mark], tape.entries[mark:])
    )
    if not after:
        raise UsageError(f"{tape.source} ends where its agent was to join it, so there is nothing to play")
    skipped = {exchange.conversation for exchange in before}
    return next((exchange for exchange in after if exchange.conversation in skipped), after[0])
