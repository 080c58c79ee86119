"""The spirals of a finished run: where the `spiral` guard would act, and what repeats there."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from replay.guards.calls import fails_in_detail, is_error
from replay.guards.progress import gist_mark
from replay.guards.rambling import Ramble
from replay.guards.spiral import Spiral
from replay.model.run import Run
from replay.model.turns import Place, ToolCall, Turn
from replay.values import group_by

FEWEST_FAILURES = 3  # alike, to make a spiral with other work between them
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


class _Refusal(NamedTuple):
    """The guard would refuse a call of this tool. `failures` are the calls that fail as the tool last did."""

    tool: str
    failures: list[ToolCall]


@dataclass
class _StaleStretch:
    """Calls with no news between them. `marks` say what they repeat, and `refusals` come before the next stretch."""

    calls: list[ToolCall] = field(default_factory=list)
    marks: set[str | int] = field(default_factory=set)
    refusals: list[_Refusal] = field(default_factory=list)


class SpiralScan(NamedTuple):
    """The spirals of a run. If `is_quiet`, plain `spiral` is sure to refuse and stop nothing, and need not be tried."""

    spirals: list[FoundSpiral]
    is_quiet: bool


def find_spirals(run: Run) -> list[FoundSpiral]:
    return scan_for_spirals(run).spirals


def scan_for_spirals(run: Run) -> SpiralScan:
    spirals, is_quiet = [], True
    for turns in run.conversations:
        stretches, in_replies, was_quiet = _watch(turns)
        is_quiet &= was_quiet
        spirals += [*in_replies, *_spirals_of_calls(run, turns, stretches)]
    return SpiralScan(sorted(spirals, key=lambda spiral: spiral.first_turn), is_quiet)


def _watch(turns: Sequence[Turn]) -> tuple[list[_StaleStretch], list[FoundSpiral], bool]:
    """Where `spiral` sees calls that bring nothing, where it sees replies that repeat, and whether it is quiet."""
    guard, answered = Spiral(), dict[str, ToolCall]()
    stretches, in_replies, is_quiet = [_StaleStretch()], list[FoundSpiral](), True
    alike, last_failures = dict[tuple[str, int], list[ToolCall]](), dict[str, list[ToolCall]]()
    for at, turn in enumerate(turns):
        guard.after_turn(turn)
        is_quiet &= guard.stop_for_replies() is None
        _note_reply(in_replies, guard, turns, at)
        for call, verdict in [(call, guard.before_call(call)) for call in turn.calls]:
            is_quiet &= verdict is None
            if guard.ramble and guard.ramble.is_in(call):
                continue
            refusals = [_Refusal(call.name, last_failures.get(call.name, []))] if verdict else []
            if call.result is not None and not call.refused:
                answered[call.signature] = call
            # A call that did not run is taken to give what it gave before.
            if as_run := answered.get(call.signature):
                guard.after_call(as_run)
                is_quiet &= as_run is call and call.delivered  # or a trial would show the guard other results
            if as_run and fails_in_detail(as_run):
                last_failures[call.name] = alike.setdefault((call.name, gist_mark(as_run)), [])
                last_failures[call.name].append(call)
            if as_run and guard.stale_results:
                if guard.stale_results == 1:
                    stretches.append(_StaleStretch())
                stretches[-1].calls.append(call)
                stretches[-1].marks.add(gist_mark(as_run) if as_run.went_wrong else call.signature)
            stretches[-1].refusals += refusals
    return stretches, in_replies, is_quiet


def _spirals_of_calls(run: Run, turns: Sequence[Turn], stretches: Sequence[_StaleStretch]) -> list[FoundSpiral]:
    """What each refusal is about: the stale calls before it, or else a failure that comes back between other work."""
    spirals, recurring = [], dict[Place, list[ToolCall]]()
    for stretch in _joined(stretches):
        stale, is_spiral = Counter(call.name for call in stretch.calls), False
        for tool, failures in stretch.refusals:
            if stale[tool] < 2 and len(failures) >= FEWEST_FAILURES:
                recurring[failures[0].place] = failures
            else:
                is_spiral |= tool in stale
        if is_spiral:
            spirals.append(_named_spiral(run, _first_lap(turns, stretch.calls), stretch.calls))
    taken = {turn for spiral in spirals for turn in spiral.turns}
    for failures in recurring.values():
        if len(rest := [call for call in failures if call.turn not in taken]) >= FEWEST_FAILURES:
            spirals.append(_named_spiral(run, rest[:1], rest[1:]))
    return spirals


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
    calls = sorted([*lap, *stale], key=lambda call: call.place)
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
            joined[-1].refusals += each.refusals
        else:
            joined.append(each)
    return joined


def _first_lap(turns: Sequence[Turn], stale: list[ToolCall]) -> list[ToolCall]:
    """The calls that were still news when they came, and that a standstill goes on to repeat."""
    signatures, failing = {call.signature for call in stale}, {call.name for call in stale if is_error(call)}
    first, last = (bisect_right(turns, call.turn, key=lambda turn: turn.number) for call in (stale[0], stale[-1]))
    places = {call.place for call in stale}
    recent = (call for turn in turns[max(first - len(signatures) - 1, 0) : last] for call in turn.calls)
    return [
        call
        for call in recent
        if call.place < stale[-1].place
        and call.place not in places
        and (call.signature in signatures or (call.place < stale[0].place and is_error(call) and call.name in failing))
    ]
