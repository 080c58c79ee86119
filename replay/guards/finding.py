"""The spirals of a finished run: where the `spiral` guard would act, and what repeats there."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from replay.guards.calls import is_error
from replay.guards.progress import gist_mark
from replay.guards.spiral import Spiral
from replay.model.run import Run
from replay.model.turns import ToolCall, Turn

LONGEST_GAP = 4  # turns of other work between two stretches of one spiral


class FoundSpiral(NamedTuple):
    """A part of a run with no progress. `wasted` are the turns that only brought what was known.

    It has no `calls` if the model only repeats a reply.
    """

    calls: list[ToolCall]
    wasted: list[Turn]

    @property
    def turns(self) -> list[int]:
        return [call.turn for call in self.calls] or [turn.number for turn in self.wasted]

    @property
    def first_turn(self) -> int:
        return self.turns[0]

    @property
    def last_turn(self) -> int:
        return self.turns[-1]

    @property
    def main_call(self) -> ToolCall | None:
        counts = Counter(call.signature for call in self.calls)
        return max(self.calls, key=lambda call: counts[call.signature], default=None)


@dataclass
class _StaleStretch:
    """Calls with no news between them. `marks` say what they repeat."""

    calls: list[ToolCall] = field(default_factory=list)
    marks: set[str | int] = field(default_factory=set)
    is_refused: bool = False


class SpiralScan(NamedTuple):
    """The spirals of a run. If `is_quiet`, plain `spiral` is sure to refuse and stop nothing, and need not be tried."""

    spirals: list[FoundSpiral]
    is_quiet: bool


def find_spirals(run: Run) -> list[FoundSpiral]:
    return scan_for_spirals(run).spirals


def scan_for_spirals(run: Run) -> SpiralScan:
    spirals, is_quiet = [], True
    for turns in run.conversations:
        stretches, idle, was_quiet = _standstills(turns)
        is_quiet &= was_quiet
        for stale in (each.calls for each in _joined(stretches) if each.is_refused):
            wasted = [run.turns[number - 1] for number in dict.fromkeys(call.turn for call in stale)]
            spirals.append(FoundSpiral([*_first_lap(turns, stale), *stale], wasted))
        spirals += [FoundSpiral([], replies) for replies in idle]
    return SpiralScan(sorted(spirals, key=lambda spiral: spiral.first_turn), is_quiet)


def _standstills(turns: Sequence[Turn]) -> tuple[list[_StaleStretch], list[list[Turn]], bool]:
    """Where `spiral` sees calls that bring nothing, where it would stop replies with none, and whether it is quiet."""
    guard, answered = Spiral(), dict[str, ToolCall]()
    stretches, idle, is_quiet = [_StaleStretch()], list[list[Turn]](), True
    for at, turn in enumerate(turns):
        guard.after_turn(turn)
        is_quiet &= guard.stop_for_replies() is None
        if guard.idle_replies == guard.patience:
            idle.append(list(turns[at + 1 - guard.patience : at]))
        if guard.idle_replies >= guard.patience:
            idle[-1].append(turn)
        for call, verdict in [(call, guard.before_call(call)) for call in turn.calls]:
            if call.result is not None and not call.refused:
                answered[call.signature] = call
            # A call that did not run is taken to give what it gave before.
            if as_run := answered.get(call.signature):
                guard.after_call(as_run)
                is_quiet &= as_run is call and call.delivered  # or a trial would show the guard other results
            if as_run and guard.stale_results:
                if guard.stale_results == 1:
                    stretches.append(_StaleStretch())
                stretches[-1].calls.append(call)
                stretches[-1].marks.add(gist_mark(as_run) if as_run.went_wrong else call.signature)
            if verdict is not None:
                stretches[-1].is_refused, is_quiet = True, False
    return [each for each in stretches if each.calls], idle, is_quiet


def _joined(stretches: Sequence[_StaleStretch]) -> list[_StaleStretch]:
    """Join stretches that repeat the same things, since busywork cuts one spiral into several."""
    joined: list[_StaleStretch] = []
    for each in stretches:
        if (
            joined
            and each.marks & joined[-1].marks
            and each.calls[0].turn - joined[-1].calls[-1].turn <= LONGEST_GAP + 1
        ):
            joined[-1].calls += each.calls
            joined[-1].marks |= each.marks
            joined[-1].is_refused |= each.is_refused
        else:
            joined.append(each)
    return joined


def _first_lap(turns: Sequence[Turn], stale: list[ToolCall]) -> list[ToolCall]:
    """The calls just before a standstill that it goes on to repeat."""
    signatures, failing = {call.signature for call in stale}, {call.name for call in stale if is_error(call)}
    end = bisect_right(turns, stale[0].turn, key=lambda turn: turn.number)
    recent = (call for turn in turns[max(end - len(signatures) - 1, 0) : end] for call in turn.calls)
    return [
        call
        for call in recent
        if call.place < stale[0].place and (call.signature in signatures or (is_error(call) and call.name in failing))
    ]
