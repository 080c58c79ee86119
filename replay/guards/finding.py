"""The spirals of a finished run: where the `spiral` guard would act, and what repeats there."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from replay.guards.calls import is_error
from replay.guards.progress import gist_mark
from replay.guards.rambling import Ramble
from replay.guards.spiral import Spiral
from replay.model.run import Run
from replay.model.turns import Place, ToolCall, Turn
from replay.values import group_by

LONGEST_GAP = 4  # turns of other work between two stretches of one spiral


class FoundSpiral(NamedTuple):
    """A part of a run with no progress. `wasted` are the turns that only brought what was known.

    `named` are the calls that it is named after: equal ones, or else calls of one tool. The first of them is in the
    first turn, so a link to that turn shows it. There are no calls if the model only repeats a reply. With a `ramble`,
    each wasted reply repeats itself, and that is the first one's.
    """

    calls: list[ToolCall]
    wasted: list[Turn]
    named: list[ToolCall]
    ramble: Ramble | None = None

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
        return self.named[0] if self.named else None


@dataclass
class _StaleStretch:
    """Calls with no news between them. `marks` say what they repeat."""

    calls: list[ToolCall] = field(default_factory=list)
    marks: set[str | int] = field(default_factory=set)
    is_refused: bool = False


@dataclass
class _Sightings:
    """What `spiral` sees in one conversation."""

    stretches: list[_StaleStretch] = field(default_factory=lambda: [_StaleStretch()])
    in_replies: list[FoundSpiral] = field(default_factory=list)
    # By a stale call's place, the latest call before it with the same arguments, or else the same tool and failure.
    repeated: dict[Place, ToolCall] = field(default_factory=dict)
    is_quiet: bool = True


class SpiralScan(NamedTuple):
    """The spirals of a run. If `is_quiet`, plain `spiral` is sure to refuse and stop nothing, and need not be tried."""

    spirals: list[FoundSpiral]
    is_quiet: bool


def find_spirals(run: Run) -> list[FoundSpiral]:
    return scan_for_spirals(run).spirals


def scan_for_spirals(run: Run) -> SpiralScan:
    spirals, is_quiet = [], True
    for turns in run.conversations:
        seen = _watch(turns)
        is_quiet &= seen.is_quiet
        spirals += seen.in_replies
        for stale in (each.calls for each in _joined(seen.stretches) if each.is_refused):
            lap = _first_lap(turns, stale)
            if not lap and len(stale) == 1 and stale[0].place in seen.repeated:
                lap = [seen.repeated[stale[0].place]]
            spirals.append(_named_spiral(run, lap, stale))
    return SpiralScan(sorted(spirals, key=lambda spiral: spiral.first_turn), is_quiet)


def _watch(turns: Sequence[Turn]) -> _Sightings:
    guard, seen = Spiral(), _Sightings()
    answered, by_result = dict[str, ToolCall](), dict[tuple[str, int], ToolCall]()
    for at, turn in enumerate(turns):
        guard.after_turn(turn)
        seen.is_quiet &= guard.stop_for_replies() is None
        _note_reply(seen.in_replies, guard, turns, at)
        for call, verdict in [(call, guard.before_call(call)) for call in turn.calls]:
            seen.is_quiet &= verdict is None
            if guard.ramble and guard.ramble.is_in(call):
                continue
            before = answered.get(call.signature)
            if call.result is not None and not call.refused:
                answered[call.signature] = call
            # A call that did not run is taken to give what it gave before.
            if as_run := answered.get(call.signature):
                guard.after_call(as_run)
                seen.is_quiet &= as_run is call and call.delivered  # or a trial would show the guard other results
                if as_run.went_wrong:
                    before = before or by_result.get((call.name, gist_mark(as_run)))
                    by_result[call.name, gist_mark(as_run)] = call
            if as_run and guard.stale_results:
                if guard.stale_results == 1:
                    seen.stretches.append(_StaleStretch())
                seen.stretches[-1].calls.append(call)
                seen.stretches[-1].marks.add(gist_mark(as_run) if as_run.went_wrong else call.signature)
                seen.repeated |= {call.place: before} if before else {}
            seen.stretches[-1].is_refused |= verdict is not None
    seen.stretches = [each for each in seen.stretches if each.calls]
    return seen


def _note_reply(found: list[FoundSpiral], guard: Spiral, turns: Sequence[Turn], at: int) -> None:
    """Add a reply that repeats itself, or the replies before it, to the spiral that it goes on with or to a new one."""
    turn, ramble = turns[at], guard.ramble
    last = found[-1] if found and found[-1].wasted[-1] is turns[at - 1] else None
    if ramble:
        calls = [ramble.call] if ramble.call else []
        if last and last.ramble and [call.name for call in last.calls[:1]] == [call.name for call in calls]:
            last.calls.extend(calls)
            last.wasted.append(turn)
        else:
            found.append(FoundSpiral(calls, [turn], calls[:], ramble))
    elif guard.idle_replies >= guard.patience:
        if last and not last.ramble:
            last.wasted.append(turn)
        else:
            found.append(FoundSpiral([], list(turns[at + 1 - guard.patience : at + 1]), []))


def _named_spiral(run: Run, lap: list[ToolCall], stale: list[ToolCall]) -> FoundSpiral:
    """A spiral begins with the turn of the first call that it is named after. What comes before only led up to it."""
    calls = [*lap, *stale]
    named = _most_telling(calls, stale)
    wasted = dict.fromkeys(call.turn for call in stale if call.turn >= named[0].turn)
    from_there = [call for call in calls if call.turn >= named[0].turn]
    return FoundSpiral(from_there, [run.turns[number - 1] for number in wasted], named)


def _most_telling(calls: list[ToolCall], stale: list[ToolCall]) -> list[ToolCall]:
    """The calls that say best what goes round: equal ones if most calls are repeats, or else those of one tool.

    Of several that come about as often, as in a cycle, it is those that fail, and then the earliest.
    """
    stale_places = {call.place for call in stale}
    groups = [each for each in group_by(calls, lambda call: call.signature).values() if len(each) > 1]
    if 2 * sum(map(len, groups)) <= len(calls):
        groups = list(group_by(calls, lambda call: call.name).values())
    groups = [each for each in groups if each[-1].place in stale_places] or [stale[:1]]
    most = max(map(len, groups))
    frequent = [each for each in groups if 2 * len(each) > most]
    return next((each for each in frequent if 2 * sum(call.went_wrong for call in each) > len(each)), frequent[0])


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
