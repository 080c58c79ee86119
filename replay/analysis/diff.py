"""Aligns two runs turn by turn, and says what kind of thing changed."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Indel

from replay.analysis.apply import PAST
from replay.analysis.compare import ABSENT, Difference, Masks
from replay.run import Action, Run, Setup, ToolCall, Turn, group_by
from replay.values import canonical

Pair = tuple[Turn | None, Turn | None]


class Change(NamedTuple):
    kind: str  # for programs: prompt, tools, settings, guard, model, tool-failed, tool-recovered, result or cut-off
    summary: str
    difference: Difference | None = None


class Row(NamedTuple):
    """A turn of each run side by side, or of only one. `turn` is its number in the first run that has it."""

    turn: int
    a: Turn | None
    b: Turn | None
    changes: list[Change]


class Diff(NamedTuple):
    a: Run
    b: Run
    rows: list[Row]

    @property
    def first(self) -> Row | None:
        return min((row for row in self.rows if row.changes), key=lambda row: row.turn, default=None)


def diff(a: Run, b: Run, masks: Masks) -> Diff:
    judge = _Judge(a, b, masks)
    rows = []
    for turns_a, turns_b in _paired_conversations(a, b, judge):
        left_a, left_b = len(turns_a), len(turns_b)
        for one, other in _aligned(turns_a, turns_b, [judge.whole, judge.choice]):
            turn = one or other
            assert turn is not None
            rows.append(Row(turn.number, one, other, judge.changes(one, other, not (left_b if one else left_a))))
            left_a, left_b = left_a - bool(one), left_b - bool(other)
    stop = a.stop or b.stop
    if stop and not (a.stop and b.stop) and not any(row.changes for row in rows):
        rows.append(Row(stop.turn, None, None, [_guard_change(stop)]))
    return Diff(a, b, rows)


def _paired_conversations(a: Run, b: Run, judge: "_Judge") -> Iterator[tuple[list[Turn], list[Turn]]]:
    """Equal conversations first, then those that open alike, then the rest in order."""
    left, right = dict(enumerate(a.conversations)), dict(enumerate(b.conversations))
    pairs = {}
    keys: list[Callable[[list[Turn]], Hashable]] = [
        lambda turns: (judge.system(turns[0]), *map(judge.whole, turns)),
        lambda turns: (judge.system(turns[0]), judge.text(turns[0].prompt)),
        lambda turns: judge.text(turns[0].prompt),
        lambda turns: judge.system(turns[0]),
        lambda turns: None,
    ]
    for key in keys:
        waiting = group_by(reversed(right), lambda index: key(right[index]))  # noqa: B023  # used at once
        for index in list(left):
            if candidates := waiting.get(key(left[index])):
                pairs[index] = (left.pop(index), right.pop(candidates.pop()))
    pairs |= {index: (turns, []) for index, turns in left.items()}
    yield from (pairs[index] for index in sorted(pairs))
    yield from (([], turns) for turns in right.values())


def _aligned(a: Sequence[Turn], b: Sequence[Turn], keys: Sequence[Callable[[Turn], Hashable]]) -> Iterator[Pair]:
    """Match turns by the first key, and what lies between the matches by the next."""
    if not (keys and a and b):
        yield from zip_longest(a, b)
        return
    ids: dict[Hashable, int] = {}
    tokens_a, tokens_b = ([ids.setdefault(keys[0](turn), len(ids)) for turn in turns] for turns in (a, b))
    at_a = at_b = 0
    for start_a, start_b, size in Indel.editops(tokens_a, tokens_b).as_matching_blocks():
        yield from _aligned(a[at_a:start_a], b[at_b:start_b], keys[1:])
        at_a, at_b = start_a + size, start_b + size
        yield from zip(a[start_a:at_a], b[start_b:at_b], strict=True)


def _guard_change(action: Action) -> Change:
    return Change("guard", f"a guard acted: {action.guard} {PAST[action.action]}")


class _Judge:
    def __init__(self, a: Run, b: Run, masks: Masks) -> None:
        self._runs = a, b
        self._masks = masks
        self._setups_seen: set[tuple[int, int]] = set()
        self._actions: dict[int, list[Action]] = {}
        for run in (a, b):
            for action in run.actions:
                if action.turn <= len(run.turns) and not (action.action == "stop" and action.moment == "before_turn"):
                    self._actions.setdefault(id(run.turns[action.turn - 1]), []).append(action)

    def text(self, text: str | None) -> str | None:
        return text and self._masks.apply(text)

    def system(self, turn: Turn) -> str | None:
        return self.text(turn.setup.system) if turn.setup else None

    def choice(self, turn: Turn) -> Hashable:
        server_calls = (f"{call.name} {canonical(call.args)}" for call in turn.server_calls)
        return tuple(map(self.text, (*(call.signature for call in turn.calls), *server_calls)))

    def whole(self, turn: Turn) -> Hashable:
        results = tuple((self.text(call.result), call.failed) for call in turn.calls)
        return self.text(turn.prompt), self.text(turn.text), self.choice(turn), results, *self._decisions(turn)

    def _decisions(self, turn: Turn) -> dict[Hashable, Action]:
        return {(action.action, action.call): action for action in self._actions.get(id(turn), ())}

    def changes(self, a: Turn | None, b: Turn | None, other_ended: bool) -> list[Change]:
        """What differs, causes before their effects."""
        if a is None or b is None:
            return [self._extra_turn(a, b, other_ended)]
        changes = list(self._setup_changes(a, b))
        if difference := self._masks.difference(a.prompt or ABSENT, b.prompt or ABSENT):
            changes.append(Change("prompt", "the prompt changed", difference))
        if self.choice(a) != self.choice(b):
            calls = (", ".join(map(str, turn.calls)) or turn.text for turn in (a, b))
            changes.append(Change("model", "the model chose otherwise", Difference("", *calls)))
        ours, theirs = self._decisions(a), self._decisions(b)
        changes += [
            _guard_change(action) for key, action in (ours | theirs).items() if (key in ours) != (key in theirs)
        ]
        if self.choice(a) == self.choice(b):
            changes += filter(None, map(self._result_change, a.calls, b.calls))
            if difference := self._masks.difference(a.text, b.text):
                changes.append(Change("model", "the model chose other words", difference))
        return changes

    def _extra_turn(self, a: Turn | None, b: Turn | None, other_ended: bool) -> Change:
        turn, other, side = (a, self._runs[1], "A") if a else (b, self._runs[0], "B")
        assert turn is not None
        acted = [action for action in self._actions.get(id(turn), ()) if action.acts]
        if cause := (other.stop if other_ended else None) or next(iter(acted), None):
            return _guard_change(cause)
        if other_ended and other.cut_off:
            return Change("cut-off", f"the other run was cut off, and only {side} has this turn")
        if turn.prompt is not None:
            return Change("prompt", f"the prompt changed: only {side} has this one")
        return Change("model", f"the model chose otherwise: only {side} has this turn")

    def _result_change(self, a: ToolCall, b: ToolCall) -> Change | None:
        before, after = (ABSENT if call.result is None else call.result for call in (a, b))
        difference = self._masks.difference(before, after)
        if a.refused or b.refused or (difference is None and a.failed == b.failed):
            return None
        if a.failed == b.failed or ABSENT in (before, after):
            return Change("result", f"a tool's result changed: {a}", difference)
        if b.failed:
            return Change("tool-failed", f"a tool began to fail: {a}", difference)
        return Change("tool-recovered", f"a tool stopped failing: {a}", difference)

    def _setup_changes(self, a: Turn, b: Turn) -> Iterator[Change]:
        if a.setup is None or b.setup is None or (id(a.setup), id(b.setup)) in self._setups_seen:
            return
        self._setups_seen.add((id(a.setup), id(b.setup)))
        for field, before, after in zip(Setup._fields, a.setup, b.setup, strict=True):
            # A log that lacks a part of the request has not changed it.
            unknown = (not before and not a.exchange) or (not after and not b.exchange)
            if not unknown and (difference := self._masks.difference(before, after)):
                yield _setup_change(field, difference)


def _setup_change(field: str, difference: Difference) -> Change:
    name, _, part = difference.field.partition(".")
    if field == "system":
        return Change("prompt", "the prompt changed: the system prompt", difference)
    if field != "tools":
        return Change("settings", f"a setting changed: {difference.field or field}", difference)
    if not part:
        return Change("tools", f"a tool was {'added' if difference.before is ABSENT else 'removed'}: {name}")
    return Change(
        "tools", f"a tool's {'description' if part == 'description' else 'definition'} changed: {name}", difference
    )
