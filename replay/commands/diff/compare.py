"""Aligns two runs turn by turn, and says what kind of thing differs between two turns."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import takewhile, zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Indel

from replay.engine.coding_agents import aside_kind
from replay.engine.matching import ABSENT, MONTH, Difference, Masks, argument_difference, beta_difference, context_in
from replay.engine.setups import turn_setup_changes
from replay.guards.trials import PAST
from replay.model.entries import Edit, Hook, ToolRun
from replay.model.run import Action, Run
from replay.model.turns import ToolCall, Turn
from replay.values import Json, canonical, dumps, group_by

SETUP_KINDS = {"system": "prompt", "tools": "tools"}  # a change of any other field is of the kind "settings"
EDITED = {"result": "set a result", "args": "changed a call", "say": "had the user say something"}


# Times and durations in text. They differ between any two runs, and are seldom why the runs differ.
NUMBER = r"\d+(?:\.\d+)?"
CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:[.,]\d+)?|(?!\]))(?: ?[AaPp][Mm]\b)?(?:Z|[+-]\d\d:?\d\d)?(?!:?\d)"
# A date counts only beside a time of day. Alone it is more often data, such as the day of a flight.
WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? "
DAY = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]|(?:{WEEKDAY})?(?:{MONTH}  ?\d\d?,?|\d\d? {MONTH})(?: \d{{4}},?)? "
UNIT = r"(?:[nuµμm]?s|(?:nano|micro|milli)?seconds?|m?secs?|min(?:ute)?s?|h(?:ou)?rs?)"
DECADE = r"(?:19|20)\d0s"
DURATION = rf"(?!{DECADE})(?:\d+h ?)?(?:\d+m ?)?{NUMBER} ?{UNIT}\b|\d+h ?\d+m\b"
SECONDS_SINCE_1970 = r"1\d{9}\.\d+"
NAMED = rf"(?i:duration|elapsed|latency|timestamp)(?:_?(?i:time|ms|s|seconds))?[\"']? ?[:=] ?{NUMBER}"
TIME = rf"(?<![\w.])(?<!\w:)(?:(?:{DAY})?{CLOCK}|{DURATION}|{SECONDS_SINCE_1970})|{NAMED}"

Pair = tuple[Turn | None, Turn | None]


class Change(NamedTuple):
    """One thing that differs between two turns.

    Its kind is edit, prompt, tools, settings, guard, model, tool-run, tool-failed, tool-recovered, result or cut-off.
    """

    kind: str
    summary: str
    difference: Difference | None = None
    topic: str | None = None  # the change in words that fit other runs too. What the model or a guard did has none


class DiffRow(NamedTuple):
    """A turn of each run side by side, or of only one. `turn` is its number in the first run that has it."""

    turn: int
    a: Turn | None
    b: Turn | None
    changes: list[Change]
    beyond_times: Sequence[Change] = ()  # what still differs when times and durations are masked

    def is_only_time(self, change: Change) -> bool:
        return all((change.kind, change.summary) != (each.kind, each.summary) for each in self.beyond_times)


class Lead(NamedTuple):
    """The difference that a report begins with."""

    row: DiffRow
    change: Change


class Diff(NamedTuple):
    """Two runs, with their turns side by side."""

    a: Run
    b: Run
    rows: list[DiffRow]

    @property
    def first(self) -> DiffRow | None:
        return min((row for row in self.rows if row.changes), key=lambda row: row.turn, default=None)

    @property
    def only_times(self) -> bool:
        return not any(row.beyond_times for row in self.rows)

    @property
    def lead(self) -> Lead | None:
        """The first difference that is more than a time or a duration, or else the first of all."""
        if self.only_times:
            return self.first and Lead(self.first, self.first.changes[0])
        row = min((row for row in self.rows if row.beyond_times), key=lambda row: row.turn)
        change = row.beyond_times[0]
        return Lead(row, change._replace(difference=change.difference and past_times(change.difference.past_masks())))

    @property
    def passed_over(self) -> list[Lead]:
        """The differences that come before the one to lead with."""
        lead = self.lead
        if lead is None or self.only_times:
            return []
        earlier = (row for row in self.rows if row.turn < lead.row.turn or row is lead.row)
        return [Lead(row, change) for row in earlier for change in takewhile(row.is_only_time, row.changes)]


def compare(a: Run, b: Run, masks: Masks) -> Diff:
    """Pair the turns of two runs, and find what differs in each pair."""
    comparer, timeless = TurnComparer(a, b, masks), TurnComparer(a, b, masks.also(TIME))
    rows = []
    for turns_a, turns_b in paired_conversations(a, b, comparer):
        left_a, left_b = len(turns_a), len(turns_b)
        for one, other in _paired_turns(turns_a, turns_b, comparer):
            turn = one or other
            assert turn is not None
            other_ended = not (left_b if one else left_a)
            changes = comparer.changes(one, other, other_ended)
            beyond_times = timeless.changes(one, other, other_ended) if changes else []
            rows.append(DiffRow(turn.number, one, other, changes, beyond_times))
            left_a, left_b = left_a - bool(one), left_b - bool(other)
    stop = a.stop or b.stop
    if stop and not (a.stop and b.stop) and not any(row.beyond_times for row in rows):
        rows.append(DiffRow(stop.turn, None, None, [guard_change(stop)], [guard_change(stop)]))
    return Diff(a, b, rows)


def paired_conversations(a: Run, b: Run, comparer: "TurnComparer") -> Iterator[tuple[list[Turn], list[Turn]]]:
    """Equal conversations first, then those that open alike, then the rest in order."""
    left, right = (dict(enumerate(comparer.without_asides(run.conversations))) for run in (a, b))
    pairs = {}
    keys: list[Callable[[list[Turn]], Hashable]] = [
        lambda turns: (comparer.system(turns[0]), *map(comparer.whole, turns)),
        lambda turns: (comparer.system(turns[0]), comparer.text(turns[0].prompt)),
        lambda turns: comparer.text(turns[0].prompt),
        lambda turns: comparer.system(turns[0]),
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


def _paired_turns(a: Sequence[Turn], b: Sequence[Turn], comparer: "TurnComparer") -> Iterator[Pair]:
    """An edited turn stands beside the one that it was made from, even if it now looks more like another."""
    edited = (at for at, pair in enumerate(zip(a, b, strict=False), 1) if comparer.edits_between(*pair))
    shared = 0
    for end in edited:
        if any(
            comparer.choice(one) != comparer.choice(other)
            for one, other in zip(a[shared : end - 1], b[shared:], strict=False)
        ):
            break
        shared = end
    yield from zip(a[:shared], b[:shared], strict=True)
    yield from _aligned(a[shared:], b[shared:], [comparer.whole, comparer.choice])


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


def past_times(difference: Difference) -> Difference:
    """Texts whose times differ get `<time>` for each one, so that an excerpt shows where else they differ."""
    return difference.past(re.compile(TIME), "<time>")


# What kind of thing differs between two turns.


def guard_change(action: Action) -> Change:
    return Change("guard", f"a guard acted: {action.guard} {PAST[action.action]}")


class TurnComparer:
    """Compares turns of run A with turns of run B."""

    def __init__(self, a: Run, b: Run, masks: Masks) -> None:
        self._runs = a, b
        self._masks = masks
        self._setups_seen: set[tuple[int, int]] = set()
        self._betas_seen: set[tuple[str | None, str | None]] = set()
        self._actions: dict[int, list[Action]] = {}
        for run in (a, b):
            for action in run.actions:
                if action.turn <= len(run.turns) and not (action.action == "stop" and action.moment == "before_turn"):
                    self._actions.setdefault(id(run.turns[action.turn - 1]), []).append(action)
        self._edits = [group_by(run.edits, lambda edit: edit.turn) for run in (a, b)]
        self._tool_runs = [group_by(run.all(ToolRun), lambda each: each.turn) for run in (a, b)]
        self._hooked = set.intersection(*({hook.function for hook in run.all(Hook)} for run in (a, b)))
        self._dispatched = {hook.function for run in (a, b) for hook in run.all(Hook) if hook.framework}
        self._context = context_in([*a.all(ToolRun), *b.all(ToolRun)])

    def text(self, text: str | None) -> str | None:
        return text and self._masks.apply(text)

    def without_asides(self, conversations: Iterable[list[Turn]]) -> list[list[Turn]]:
        return [turns for turns in conversations if not aside_kind(self._masks.agents, turns[0].setup)]

    def system(self, turn: Turn) -> str | None:
        return self.text(turn.setup.system) if turn.setup else None

    def choice(self, turn: Turn) -> Hashable:
        """A key that is equal for turns that make the same calls."""
        server_calls = (f"{call.name} {canonical(call.args)}" for call in turn.server_calls)
        return tuple(map(self.text, (*(call.signature for call in turn.calls), *server_calls)))

    def whole(self, turn: Turn) -> Hashable:
        """A key that is equal for turns that are alike in what was said, called, answered and decided."""
        results = tuple((self.text(call.result), call.failed) for call in turn.calls)
        said = self.text(turn.prompt), self.text(turn.text)
        return *said, self.choice(turn), results, turn.attachments, *self._decisions(turn)

    def _decisions(self, turn: Turn) -> dict[Hashable, Action]:
        return {(action.action, action.call): action for action in self._actions.get(id(turn), ())}

    def changes(self, a: Turn | None, b: Turn | None, other_ended: bool) -> list[Change]:
        """What differs, causes before their effects."""
        edits = self.edits_between(a, b)
        if a is None or b is None:
            return [*(_edit_change(edit, a, b) for edit in edits), self._extra_turn(a, b, other_ended)]
        changes = [*(_edit_change(edit, a, b) for edit in edits), *self._setup_changes(a, b)]
        changed = {(edit.change, edit.call) for edit in edits}
        difference = self._masks.difference(a.prompt or ABSENT, b.prompt or ABSENT)
        if difference and ("say", None) not in changed:
            changes.append(Change("prompt", "the prompt changed", difference, "the user's prompt changed"))
        if self.choice(a) != self.choice(b) and all(edit.change != "args" for edit in edits):
            before, after = (", ".join(map(str, turn.calls)) or turn.text for turn in (a, b))
            chosen = self._masks.difference(before, after) or Difference("", before, after)
            changes.append(Change("model", "the model chose otherwise", chosen))
        ours, theirs = self._decisions(a), self._decisions(b)
        changes += [guard_change(action) for key, action in (ours | theirs).items() if (key in ours) != (key in theirs)]
        changes += filter(None, (self._told_otherwise(ours[key], theirs[key]) for key in ours if key in theirs))
        if self.choice(a) == self.choice(b):
            changes += filter(None, map(self._tool_run_change, a.calls, b.calls))
            pairs = zip(a.calls, b.calls, strict=False)
            unedited = (pair for pair in pairs if ("result", pair[0].position) not in changed)
            changes += filter(None, (self._result_change(*pair) for pair in unedited))
            if difference := self._masks.difference(list(a.attachments), list(b.attachments)):
                summary = "an attachment changed, such as a screenshot"
                changes.append(Change("result", summary, difference, "an attachment changed"))
            if difference := self._masks.difference(a.text, b.text):
                changes.append(Change("model", "the model chose other words", difference))
        return changes

    def edits_between(self, a: Turn | None, b: Turn | None) -> list[Edit]:
        """The edits that only one of two turns has, one for each place."""
        ours, theirs = map(_edits_of, (a, b), self._edits)
        unshared = (edit for key, edit in (ours | theirs).items() if (key in ours) != (key in theirs))
        return list({(edit.change, edit.call): edit for edit in unshared}.values())

    def _told_otherwise(self, a: Action, b: Action) -> Change | None:
        """Where guards did the same kind of thing in both runs, and gave the model other words."""
        if a.action == "stop":
            return None
        before, after = ([*each.edits.values()] if each.action == "curate" else each.message for each in (a, b))
        difference = self._masks.difference(before, after)
        summary = f"a guard {PAST[a.action]} in other words: {b.guard}"
        return difference and Change("guard", summary, difference, f"the words of the guard {b.guard} changed")

    def _tool_run_change(self, a: ToolCall, b: ToolCall) -> Change | None:
        """How the agent ran a call, as far as both runs had the same functions hooked."""
        if a.refused or b.refused or a.result is None or b.result is None:
            return None
        before, after = (
            [run for run in runs.get(call.turn, ()) if run.call == call.position and run.function in self._hooked]
            for runs, call in zip(self._tool_runs, (a, b), strict=True)
        )
        if not (before and after) and all(run.function in self._dispatched for run in (*before, *after)):
            return None  # a subagent's tools leave no runs where the tool that started it was held
        names = [", ".join(run.function for run in runs) or ABSENT for runs in (before, after)]
        if names[0] != names[1]:
            return Change("tool-run", f"the agent ran a call otherwise: {a}", Difference("", names[0], names[1]))
        for one, other in zip(before, after, strict=True):
            if difference := argument_difference(one, a, other.args, self._context, self._masks, (a.id, b.id)):
                return Change("tool-run", f"{one.function} got other arguments for {a}", difference)
        return None

    def _extra_turn(self, a: Turn | None, b: Turn | None, other_ended: bool) -> Change:
        turn, other, side = (a, self._runs[1], "A") if a else (b, self._runs[0], "B")
        assert turn is not None
        acted = [action for action in self._actions.get(id(turn), ()) if action.acts]
        if cause := (other.stop if other_ended else None) or next(iter(acted), None):
            return guard_change(cause)
        if other_ended and other.cut_off:
            state = "is still being recorded" if other.running else "was cut off"
            return Change("cut-off", f"the other run {state}, and only {side} has this turn")
        if turn.prompt is not None:
            return Change("prompt", f"the prompt changed: only {side} has this one")
        return Change("model", f"the model chose otherwise: only {side} has this turn")

    def _result_change(self, a: ToolCall, b: ToolCall) -> Change | None:
        before, after = (ABSENT if call.result is None else call.result for call in (a, b))
        difference = self._masks.difference(before, after)
        if a.refused or b.refused or (difference is None and a.failed == b.failed):
            return None
        if a.failed == b.failed or ABSENT in (before, after):
            return Change("result", f"a tool's result changed: {a}", difference, f"the result of {a.name} changed")
        kind, what = ("tool-failed", "began to fail") if b.failed else ("tool-recovered", "stopped failing")
        return Change(kind, f"a tool {what}: {a}", difference, f"the tool {a.name} {what}")

    def _setup_changes(self, a: Turn, b: Turn) -> Iterator[Change]:
        betas = (a.exchange.betas, b.exchange.betas) if a.exchange and b.exchange else (None, None)
        if betas not in self._betas_seen and (difference := beta_difference(*betas, self._masks)):
            self._betas_seen.add(betas)
            yield Change("settings", f"a setting changed: {difference.field}", difference, "the beta flags changed")
        if a.setup is None or b.setup is None or (id(a.setup), id(b.setup)) in self._setups_seen:
            return
        self._setups_seen.add((id(a.setup), id(b.setup)))
        for change in turn_setup_changes(a, b, self._masks):
            models = Difference("", a.setup.model, b.setup.model) if change.field == "model" else None
            kind = SETUP_KINDS.get(change.field, "settings")
            yield Change(kind, change.summary, change.difference or models, change.summary)


def _edits_of(turn: Turn | None, by_turn: dict[int, list[Edit]]) -> dict[Hashable, Edit]:
    edits = by_turn.get(turn.number, []) if turn else []
    return {(edit.change, edit.call, edit.text, canonical(edit.args)): edit for edit in edits}


def _edit_change(edit: Edit, a: Turn | None, b: Turn | None) -> Change:
    def edited_part(turn: Turn | None) -> Json:
        if turn is None or (edit.call is not None and edit.call >= len(turn.calls)):
            return ABSENT
        if edit.call is None:
            return turn.prompt or ABSENT
        call = turn.calls[edit.call]
        return f"{call.name} {dumps(call.args)}" if edit.change == "args" else call.result or ""

    return Change(
        "edit", f"an edit {EDITED[edit.change]}: {edit.option}", Difference("", edited_part(a), edited_part(b))
    )
