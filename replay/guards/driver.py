"""Drives guards. It knows turns, calls and results, and nothing of where they come from."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from replay.errors import GuardError, ReplayError
from replay.guards.base import Advise, Curate, Guard, NextTurn, Refuse, Stop
from replay.guards.spec import Spec, crash_report
from replay.model.run import Action, Kind, Moment, ToolCall, Turn

REFUSED_TURNS_BEFORE_STOP = 3
KINDS: dict[type, Kind] = {Advise: "advise", Refuse: "refuse", Stop: "stop", Curate: "curate"}
ALLOWED: dict[str, tuple[type, ...]] = {
    "before_turn": (Stop, Curate),
    "after_turn": (),
    "before_call": (Advise, Refuse, Stop),
    "after_call": (Advise, Stop),
}


@dataclass
class _Memory:
    """All that a driver remembers. Guards are listed as their specs are."""

    labels: list[str]
    shared: dict[int, Guard]
    by_conversation: dict[int, list[Guard]] = field(default_factory=dict)
    refused_turns: dict[int, int] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    with_calls: set[int] = field(default_factory=set)  # the conversations in which a call has been judged


class Driver:
    """Asks the guards of one run, and gives their verdicts as actions.

    For each turn, call `before_turn`, `afford`, `judge`, and then `after_call` for each result. A recording, the proxy
    and the user's own loop all do so, which is why they decide alike.
    """

    def __init__(self, specs: Sequence[Spec], past_stops: bool = False) -> None:
        """With `past_stops`, the run goes on after a stop, as a recording does. Only that guard is asked no more."""
        self._specs = specs
        self._past_stops = past_stops
        shared = {at: spec.make() for at, spec in enumerate(specs) if spec.shared}
        self._memory = _Memory([spec.label for spec in specs], shared)

    def before_turn(self, turn: NextTurn) -> list[Action]:
        """Let every guard but the spending caps stop or curate the next turn."""
        if turn.from_user:
            self._reset(turn.conversation)
        return self._before(turn, caps=False)

    def afford(self, turn: NextTurn) -> list[Action]:
        """Ask the spending caps. They come last, because a curation changes what the call can cost."""
        return self._before(turn, caps=True)

    def judge(self, turn: Turn) -> list[Action]:
        """Show the guards a reply, and judge its calls in order."""
        self._ask_all("after_turn", turn, turn.number, turn.conversation)
        actions: list[Action] = []
        for call in turn.calls:
            self._memory.with_calls.add(turn.conversation)
            actions += self._ask_all("before_call", call, turn.number, turn.conversation)
            if actions and actions[-1].action == "stop":
                return self._retiring(actions)
        refusals, counts = refusals_in(actions), self._memory.refused_turns
        wholly_refused = bool(refusals) and len(refusals) == len(turn.calls)
        counts[turn.conversation] = counts.get(turn.conversation, 0) + 1 if wholly_refused else 0
        if counts[turn.conversation] >= REFUSED_TURNS_BEFORE_STOP:
            message = f"Every call of the last {counts[turn.conversation]} turns was refused."
            actions.append(Action(turn.number, refusals[0].guard, "stop", message, turn.conversation))
        return self._retiring(actions)

    def judge_another(self, conversation: int, call: ToolCall) -> list[Action]:
        """Judge a further call of the last turn, for a host that shows a reply's calls one at a time."""
        actions = self._ask_all("before_call", call, call.turn, conversation)
        if not refusals_in(actions):
            self._memory.refused_turns[conversation] = 0
        return self._retiring(actions)

    def after_call(self, conversation: int, call: ToolCall) -> list[Action]:
        """Show the guards a call that has its result."""
        if call.in_text and conversation not in self._memory.with_calls:
            # Only its result showed it to be a call. That is too late for a verdict, but guards must count it.
            self._memory.with_calls.add(conversation)
            self._ask_all("before_call", call, call.turn, conversation)
        return self._retiring(self._ask_all("after_call", call, call.turn, conversation))

    def save(self) -> bytes:
        """What the guards remember, for a driver with the same guards in another process."""
        try:
            return pickle.dumps(self._memory)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise GuardError(f"the state of the guards cannot be saved: {error}") from error

    def restore(self, saved: bytes) -> None:
        """Carry on from `save`. That is a pickle, so it must be the user's own, and never part of a cassette."""
        try:
            memory = pickle.loads(saved)
            labels = memory.labels
        except Exception as error:  # a damaged pickle may raise anything
            raise GuardError(f"the saved state of the guards cannot be read: {error}") from error
        if labels != self._memory.labels:
            raise GuardError(f"the saved state is that of other guards: {', '.join(labels)}")
        self._memory = memory

    def _reset(self, conversation: int) -> None:
        guards = self._guards_of(conversation)
        for at, spec in enumerate(self._specs):
            if spec.reset_on_user:
                guards[at] = spec.make()
                self._memory.refused_turns[conversation] = 0

    def _before(self, turn: NextTurn, caps: bool) -> list[Action]:
        actions = []
        for spec, guard in zip(self._specs, self._guards_of(turn.conversation), strict=True):
            if spec.is_cap != caps:
                continue
            if action := self._ask(spec, guard, "before_turn", turn, turn.number, turn.conversation):
                if action.action == "stop" and not self._past_stops:
                    return [action]
                actions.append(action)
        return self._retiring(actions)

    def _retiring(self, actions: list[Action]) -> list[Action]:
        if self._past_stops:
            self._memory.retired.update(action.guard for action in actions if action.action == "stop")
        return actions

    def _guards_of(self, conversation: int) -> list[Guard]:
        memory = self._memory
        if conversation not in memory.by_conversation:
            memory.by_conversation[conversation] = [
                memory.shared[at] if spec.shared else spec.make() for at, spec in enumerate(self._specs)
            ]
        return memory.by_conversation[conversation]

    def _ask_all(self, method: str, subject: Turn | ToolCall, turn: int, conversation: int) -> list[Action]:
        actions = []
        for spec, guard in zip(self._specs, self._guards_of(conversation), strict=True):
            if action := self._ask(spec, guard, method, subject, turn, conversation):
                actions.append(action)
                if action.action == "stop":
                    break
        return actions

    def _ask(
        self, spec: Spec, guard: Guard, method: str, subject: NextTurn | Turn | ToolCall, turn: int, conversation: int
    ) -> Action | None:
        call = subject if isinstance(subject, ToolCall) else None
        if (call and call.name in spec.exempt) or spec.label in self._memory.retired:
            return None
        try:
            verdict = getattr(guard, method)(subject)
        except ReplayError:
            raise
        except Exception as error:
            raise GuardError(f"guard {spec.label!r} crashed at turn {turn}: {crash_report(error)}") from error
        if verdict is None:
            return None
        if type(verdict) not in ALLOWED[method]:
            allowed = " or ".join([*(kind.__name__ for kind in ALLOWED[method]), "None"])
            raise GuardError(f"guard {spec.label!r}: {method} returned {verdict!r}, but may only return {allowed}")
        edits, summary = (dict(verdict.edits), verdict.summary) if isinstance(verdict, Curate) else ({}, None)
        where = (conversation, cast(Moment, method), call.position if call else None)
        return Action(turn, spec.label, KINDS[type(verdict)], str(verdict.message), *where, edits, summary)


def refusals_in(actions: Sequence[Action]) -> dict[int, Action]:
    """The first refusal of each refused call, by the call's position."""
    return {each.call: each for each in reversed(actions) if each.action == "refuse" and each.call is not None}


def stop_in(actions: Sequence[Action]) -> Action | None:
    return next((action for action in actions if action.action == "stop"), None)
