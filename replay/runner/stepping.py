"""Breakpoints and steps: pauses a run for a person, who decides from another thread how it goes on."""

import asyncio
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches

from replay.engine.edits import check_at
from replay.engine.plan import Plan
from replay.engine.ports import Checkpoint, Interrupted
from replay.errors import UsageError
from replay.guards.session import refusals_in, stop_in
from replay.guards.trials import USER
from replay.model.entries import Edit
from replay.model.run import Action
from replay.model.turns import ToolCall, tool_names
from replay.values import each_once, loads

PAUSE_LIMIT = "A pause can last as long as the agent waits and retries: 30 minutes with the Python SDKs' defaults."
NO_REASON = "The user did not allow it."
GUARD_DOES = {
    "refuse": "refuses a call",
    "stop": "stops the run",
    "advise": "gives advice",
    "curate": "rewrites the history",
    "withhold": "withholds its tool for a turn",
}

Changes = Sequence[Action | Edit]


@dataclass(frozen=True)
class Breakpoints:
    turns: frozenset[int] = frozenset()
    tools: frozenset[str] = frozenset()
    failures: bool = False
    guard_actions: bool = False

    def doubts_about(self, plan: Plan) -> Iterator[str]:
        """Those that will not pause a run of this plan, as far as can be seen before it starts."""
        first_live = plan.fork_turn() or 1
        if replayed := [str(turn) for turn in sorted(self.turns) if turn < first_live]:
            yield f"the turns before {first_live} are replayed, so the fork does not pause at {each_once(replayed)}"
        if self.guard_actions and not plan.guards:
            yield "no guard is chosen, so the run does not pause at a guard's action"
        if plan.tape:
            offered = {name for turn in plan.tape.turns if turn.setup for name in turn.setup.tools}
            if doubt := _unknown_tools(self, offered | {call.name for call in plan.tape.calls}, "the recording"):
                yield doubt


@dataclass(frozen=True)
class Paused:
    """A pause that is under way. The checkpoint has all calls of one reply, and `reason` follows "paused because"."""

    number: int
    checkpoint: Checkpoint
    reason: str

    def holds_back(self, call: ToolCall) -> Action | None:
        """What a guard has decided that keeps this call from running."""
        point = self.checkpoint
        if point.moment != "before_call":
            return None
        return stop_in(point.actions) or refusals_in(point.actions).get(call.position)

    @property
    def can_refuse(self) -> bool:
        return self.checkpoint.takes("refuse")

    @property
    def can_set_args(self) -> bool:
        return self.checkpoint.takes("args")

    @property
    def can_set_result(self) -> bool:
        return self.checkpoint.takes("result")

    @property
    def can_say(self) -> bool:
        return self.checkpoint.takes("say")


@dataclass(frozen=True)
class Decision:
    """What to change at a pause. Calls count from 0, and `args` are JSON texts."""

    refusals: Mapping[int, str] = field(default_factory=dict)
    args: Mapping[int, str] = field(default_factory=dict)
    results: Mapping[int, str] = field(default_factory=dict)
    say: str | None = None


NO_BREAKPOINTS, NO_CHANGE = Breakpoints(), Decision()


class Stepper:
    """The `Pause` of one run. While one thread of the agent is paused, the others wait at their next checkpoint."""

    def __init__(self, breakpoints: Breakpoints = NO_BREAKPOINTS) -> None:
        self.breakpoints = breakpoints
        self.paused: Paused | None = None
        self._waiting: dict[Future[Changes], Checkpoint] = {}  # in order of arrival, so the first is the paused one
        self._pauses = 0
        self._stepping = False
        self._released = False
        self._tools: set[str] = set()  # that the model has been offered, or has called
        self._doubted: set[str] = set()  # the breakpoints on other tools, each of which has had its one pause
        self._lock = threading.Lock()

    @property
    def doubt(self) -> str | None:
        """Says so if a breakpoint is on a tool that the run has shown no sign of."""
        with self._lock:
            return _unknown_tools(self.breakpoints, self._tools, "this run") if self._tools else None

    async def __call__(self, point: Checkpoint) -> Changes:
        answer = Future[Changes]()
        with self._lock:
            if self._released:
                raise Interrupted
            self._tools.update(point.offered, (call.name for call in point.calls))
            if not point.live:
                return ()
            self._waiting[answer] = point
            self._pause_if_due()
        try:
            return answer.result() if answer.done() else await asyncio.wrap_future(answer)
        finally:
            with self._lock:
                if answer in self._waiting:  # the agent has gone
                    self._let_go(answer, ())
                    self._pause_if_due()

    def resume(self, number: int, decision: Decision = NO_CHANGE, step: bool = False) -> None:
        """End pause `number`. With `step`, the run pauses again at the next thing that there is to see."""
        with self._lock:
            if self.paused is None or self.paused.number != number:
                now = "is paused at another place now" if self.paused else "is not paused"
                raise UsageError(f"that pause is over, and the run {now}")
            self._let_go(next(iter(self._waiting)), _changes(self.paused.checkpoint, decision))
            self._stepping = step
            self._pause_if_due()

    def pause_next(self) -> None:
        with self._lock:
            self._stepping = True

    def release(self) -> None:
        """End the run as interrupted. Calls that are paused never reach the agent, and no model call is begun."""
        with self._lock:
            self._released, self.paused = True, None
            for answer in self._waiting:
                with suppress(InvalidStateError):  # it was cancelled just now
                    answer.set_exception(Interrupted())
            self._waiting.clear()

    def _pause_if_due(self) -> None:
        while self._waiting and self.paused is None:
            answer, point = next(iter(self._waiting.items()))
            doubt = self._new_doubt_at(point)
            if reason := _breakpoint_at(point, self.breakpoints) or (self._stepping and _news_at(point)) or doubt:
                self._pauses += 1
                self.paused = Paused(self._pauses, point, reason)
            else:
                self._let_go(answer, ())

    def _new_doubt_at(self, point: Checkpoint) -> str | None:
        """A misspelt tool pauses the run once, or else the tool that was meant would run unseen."""
        if not point.offered:
            return None
        unknown = self.breakpoints.tools - self._tools - self._doubted
        self._doubted |= unknown
        return "a breakpoint may be misspelt" if unknown else None

    def _let_go(self, answer: Future[Changes], changes: Changes) -> None:
        if answer is next(iter(self._waiting)):
            self.paused = None
        del self._waiting[answer]
        with suppress(InvalidStateError):
            answer.set_result(changes)


def _breakpoint_at(point: Checkpoint, breakpoints: Breakpoints) -> str | None:
    if point.actions:
        return _news_at(point) if breakpoints.guard_actions else None
    if point.moment == "after_call":
        return _failures_at(point) if breakpoints.failures else None
    if point.moment == "before_call":
        if wanted := [call for call in point.calls if call.name in breakpoints.tools]:
            return f"it calls {tool_names(wanted)}"
        if point.turn in breakpoints.turns:
            return "it has a breakpoint"
    return None


def _news_at(point: Checkpoint) -> str | None:
    """What there is to see at a checkpoint, if anything."""
    if point.actions:
        return ", and ".join(dict.fromkeys(f"{each.guard} {GUARD_DOES[each.action]}" for each in point.actions))
    if point.moment == "before_call":
        return f"it calls {tool_names(point.calls)}" if point.calls else "it gives its answer"
    if point.moment == "after_call":
        answered = [call for call in point.calls if call.result is not None]
        return _failures_at(point) or f"{tool_names(answered)} returned"
    return None


def _failures_at(point: Checkpoint) -> str | None:
    failed = [call for call in point.calls if call.went_wrong and not call.refused]
    return f"{tool_names(failed)} failed" if failed else None


def _unknown_tools(breakpoints: Breakpoints, known: set[str], run: str) -> str | None:
    unknown = sorted(breakpoints.tools - known)
    if not unknown:
        return None
    doubt = f"a breakpoint names {each_once(unknown)}, and {run} has shown no such tool"
    by_lower_case = {name.lower(): name for name in sorted(known)}
    near = [by_lower_case[each] for name in unknown for each in get_close_matches(name.lower(), by_lower_case, 1)]
    if near:
        return f"{doubt}. You may mean {each_once(near)}"
    return f"{doubt}. It has {each_once(sorted(known))}" if known else doubt


def _changes(point: Checkpoint, decision: Decision) -> Changes:
    """Raises unless all of the decision can take effect. A value that is as it was is no edit."""
    edits = []
    for position, text in decision.args.items():
        call = _call(point, position)
        try:
            args = loads(text)
        except ValueError as error:
            raise UsageError(f"the arguments of call {position + 1} are not JSON: {error}") from None
        if args != call.args:
            edits.append(Edit(point.turn, "args", position, args=args))
    for position, text in decision.results.items():
        if text != _call(point, position).result:
            edits.append(Edit(point.turn, "result", position, text))
    if decision.say:
        edits.append(Edit(point.turn + (point.moment != "before_turn"), "say", text=decision.say))
    for edit in edits:
        check_at(point, edit)
    return [*edits, *(_refusal(point, *each) for each in sorted(decision.refusals.items()))]


def _refusal(point: Checkpoint, position: int, message: str) -> Action:
    _call(point, position)
    if not point.takes("refuse"):
        raise UsageError(f"call {position + 1} is not about to run, so it cannot be refused")
    if earlier := refusals_in(point.actions).get(position):
        raise UsageError(f"call {position + 1} is refused already, by {earlier.guard}")
    return Action(point.turn, USER, "refuse", message.strip() or NO_REASON, point.conversation, call=position)


def _call(point: Checkpoint, position: int) -> ToolCall:
    if not 0 <= position < len(point.calls):
        raise UsageError(f"there is no call {position + 1} at this pause")
    return point.calls[position]
