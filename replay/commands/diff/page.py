"""The page of `diff`: two runs side by side."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Indel, Postfix, Prefix

from replay.commands.diff.compare import Change, Diff, DiffRow, past_times
from replay.commands.diff.report import passed_over, totals_table
from replay.engine.matching import ABSENT, Difference
from replay.model.prices import Price
from replay.model.run import Action
from replay.model.turns import ToolCall, Turn
from replay.render import words
from replay.render.html import page_templates
from replay.render.html_text import indented_json, result_as_text, without_colours
from replay.secrets.shown import shown_text
from replay.values import Json, dumps, group_by

CONTEXT = 160  # characters on each side of a difference
MOST_PAIRS = 200_000_000  # of tokens to align. Time and memory grow with their number
SPLITTERS = (re.compile(r"[^\n]*\n|[^\n]+"), re.compile(r"\w+|\W"))  # lines, then words
FEWEST_FOLDED = 3
MOST_OPEN = 12
# Characters for one side of a change. Runs that differ in thousands of turns would make a page too large to use.
ROOM, LATER_ROOM, ROWS_WITH_ROOM = 20_000, 600, 100


class RowGroup(NamedTuple):
    """Neighbouring rows of one kind. If they are folded, `kind` is written on the fold."""

    kind: str
    rows: Sequence[DiffRow]

    @property
    def is_folded(self) -> bool:
        return self.kind != "changed" and len(self.rows) >= FEWEST_FOLDED


class Panes(NamedTuple):
    """One change, with what each run has there. A side with no text has a note."""

    summary: str
    passages: Sequence["Passage | Gap"]
    notes: tuple[str, str]


class DiffView:
    """What the parts of a page need to know of a diff."""

    def __init__(self, diff: Diff, price: Price | None = None) -> None:
        self.diff = diff
        lead = diff.lead
        self.first, self.change = lead and lead.row, lead and lead.change
        self.totals = totals_table(diff, price)
        self.passed_over = passed_over(diff)
        differing = [row for row in diff.rows if row.changes]
        self.differing = len(differing)
        self._roomy = {id(row) for row in (*differing[:ROWS_WITH_ROOM], self.first)}
        self.stretches = [RowGroup(kind, list(rows)) for kind, rows in groupby(diff.rows, self._kind)]
        changed = [row for stretch in self.stretches if not stretch.is_folded for row in stretch.rows if row.changes]
        self._open = {id(row) for row in (*changed[:MOST_OPEN], self.first)}
        self._actions = [group_by(run.actions, lambda action: action.turn) for run in (diff.a, diff.b)]

    def _kind(self, row: DiffRow) -> str:
        if not row.changes:
            return "the same"
        if bool(row.a) != bool(row.b) and row is not self.first:
            return "only in A" if row.a else "only in B"
        return "changed" if id(row) in self._roomy else "with more differences"

    def is_open(self, row: DiffRow) -> bool:
        return id(row) in self._open

    def panes(self, row: DiffRow) -> Iterator[Panes]:
        room = ROOM if id(row) in self._roomy else LATER_ROOM
        for change in row.changes:
            difference = self._difference(row, change)
            shown = passages(*_texts(difference), room)
            if any(isinstance(part, Gap) and not part.same for part in shown) and not row.is_only_time(change):
                # A time on every line must not crowd out what else differs.
                timeless = past_times(difference)
                shown = shown if timeless is difference else passages(*_texts(timeless), room)
            field = f" ({difference.field})" if difference.field not in change.summary else ""
            yield Panes(change.summary + field, shown, (_note(difference.before), _note(difference.after)))

    def _difference(self, row: DiffRow, change: Change) -> Difference:
        """All that changed. A `Change` has at most the first place, and may have cut that short."""
        a, b = row.a, row.b
        if change.kind == "tools" and a and b and a.setup and b.setup and a.setup.tools != b.setup.tools:
            ours, theirs = a.setup.tools, b.setup.tools
            return Difference("", _unshared(ours, theirs), _unshared(theirs, ours))
        if change.difference and change.kind != "model":
            return change.difference.past_masks()
        if (
            a
            and b
            and change.difference
            and change.difference[:3] == ("", a.text, b.text)
            and a.server_calls == b.server_calls
        ):
            return Difference("", a.text, b.text)
        return Difference("", *(self._in_full(row, side) for side in (0, 1)))

    def _in_full(self, row: DiffRow, side: int) -> Json:
        turn, run = (row.a, row.b)[side], (self.diff.a, self.diff.b)[side]
        # A stop before a turn is why the run lacks that turn.
        if turn is None:
            return _action_text(run.stop) if run.stop else ABSENT
        actions = map(_action_text, self._actions[side].get(turn.number, ()))
        # Where both runs have the turn, another prompt is a change of its own.
        prompt = f"user: {turn.prompt}" if turn.prompt and not (row.a and row.b) else ""
        return "\n\n".join(filter(None, [prompt, *_parts_of(turn), *actions]))


def diff_page(diff: Diff, price: Price | None) -> str:
    return page_templates().get_template("diff.html").render(view=DiffView(diff, price))


def _action_text(action: Action) -> str:
    return f"{action.guard} {words.VERBS[action.action]}: {action.message}"


def _parts_of(turn: Turn) -> Iterator[str]:
    yield turn.text
    yield from (f"{call.name} {dumps(call.args)}, run by the provider" for call in turn.server_calls)
    yield from (f"{call.name} {dumps(call.args)}\n→ {_outcome(call)}" for call in turn.calls)


def _outcome(call: ToolCall) -> str:
    result = "(no result)" if call.result is None else result_as_text(call.result) or "(empty)"
    return f"{mark} {result}" if (mark := words.trouble(call)) else result


def _unshared(tools: Json, others: Json) -> Json:
    return {name: tool for name, tool in tools.items() if others.get(name, ABSENT) != tool} or ABSENT


def _texts(difference: Difference) -> tuple[str, str]:
    """Without the escapes of JSON and of colours, and without carriage returns, unless only those differ."""
    before, after = _text(difference.before), _text(difference.after)
    plain_before, plain_after = (_plain(text) for text in (before, after))
    return (before, after) if plain_before == plain_after else (plain_before, plain_after)


def _plain(text: str) -> str:
    return shown_text(without_colours(result_as_text(text)).replace("\r\n", "\n"))


def _text(value: Json) -> str:
    if value is ABSENT:
        return ""
    return value if isinstance(value, str) else indented_json(value)


def _note(value: Json) -> str:
    return "(nothing)" if value is ABSENT else "(empty)" if value == "" else ""


# Two texts side by side, cut down to the places where they differ.


class Piece(NamedTuple):
    """What each text has in one place."""

    a: str
    b: str

    @property
    def changed(self) -> bool:
        return self.a != self.b

    @property
    def size(self) -> int:
        return max(len(self.a), len(self.b))


class Gap(NamedTuple):
    """Characters that are left out."""

    size: int
    same: bool


Passage = list[Piece]


def passages(a: str, b: str, room: int) -> list[Passage | Gap]:
    """Differences that need more than `room` characters lose their middle, since an error is usually at the end."""
    parts = list(_near_changes(_joined(_pieces(a, b, SPLITTERS))))
    if sum(part.size for part in parts if isinstance(part, Piece)) > room:
        head, tail = _within(parts, room // 2, from_end=False), _within(parts, room // 2, from_end=True)
        left_out = sum(part.size for part in parts) - sum(part.size for part in (*head, *tail))
        parts = [*head, Gap(left_out, same=False), *tail]
    shown: list[Passage | Gap] = []
    for part in parts:
        if isinstance(part, Gap):
            shown.append(part)
        elif shown and isinstance(shown[-1], list):
            shown[-1].append(part)
        else:
            shown.append([part])
    return shown


def _pieces(a: str, b: str, splitters: Sequence[re.Pattern[str]]) -> Iterator[Piece]:
    """Match by the first kind of token, and what lies between the matches by the next."""
    if not (a and b and splitters):
        yield Piece(a, b)
        return
    ours, theirs = splitters[0].findall(a), splitters[0].findall(b)
    at_a = at_b = 0
    for start_a, start_b, size in _matches(ours, theirs):
        yield from _pieces("".join(ours[at_a:start_a]), "".join(theirs[at_b:start_b]), splitters[1:])
        at_a, at_b = start_a + size, start_b + size
        shared = "".join(ours[start_a:at_a])
        yield Piece(shared, shared)


def _matches(ours: Sequence[str], theirs: Sequence[str]) -> list[tuple[int, int, int]]:
    """Where each shared stretch starts in both, and its length. The last one reaches both ends."""
    head = Prefix.similarity(ours, theirs)
    tail = Postfix.similarity(ours[head:], theirs[head:])
    if (len(ours) - head - tail) * (len(theirs) - head - tail) <= MOST_PAIRS:
        return [(block.a, block.b, block.size) for block in Indel.editops(ours, theirs).as_matching_blocks()]
    # Too many to align, so a token is compared only with the one in its own place.
    matches, at = [], 0
    for same, tokens in groupby(map(str.__eq__, ours[: len(ours) - tail], theirs[: len(theirs) - tail])):
        size = len(list(tokens))
        if same:
            matches.append((at, at, size))
        at += size
    return [*matches, (len(ours) - tail, len(theirs) - tail, tail)]


def _joined(pieces: Iterator[Piece]) -> list[Piece]:
    """Joins neighbours of one kind. Two changes with only a space between them read better as one."""
    kept = [piece for piece in pieces if piece.size]
    in_change = [
        piece.changed or (piece.a == " " and 0 < at < len(kept) - 1 and kept[at - 1].changed and kept[at + 1].changed)
        for at, piece in enumerate(kept)
    ]
    groups = ([piece for _, piece in group] for _, group in groupby(zip(in_change, kept, strict=True), lambda x: x[0]))
    return [Piece("".join(each.a for each in group), "".join(each.b for each in group)) for group in groups]


def _near_changes(pieces: Sequence[Piece]) -> Iterator[Piece | Gap]:
    for at, piece in enumerate(pieces):
        if piece.changed or piece.size <= 3 * CONTEXT:
            yield piece
            continue
        head = piece.a[:CONTEXT] if at > 0 or len(pieces) == 1 else ""
        tail = piece.a[-CONTEXT:] if at < len(pieces) - 1 else ""
        # Whole lines, where there are any.
        head, tail = head[: head.rfind("\n") + 1] or head, tail[tail.find("\n") + 1 :] or tail
        parts = (Piece(head, head), Gap(piece.size - len(head) - len(tail), same=True), Piece(tail, tail))
        yield from (part for part in parts if part.size)


def _within(parts: Sequence[Piece | Gap], room: int, from_end: bool) -> list[Piece | Gap]:
    kept: list[Piece | Gap] = []
    for part in reversed(parts) if from_end else parts:
        if room <= 0:
            break
        if isinstance(part, Gap):
            kept.append(part)
            continue
        cut = slice(-room, None) if from_end else slice(room)
        kept.append(Piece(part.a[cut], part.b[cut]))
        room -= part.size
    return kept[::-1] if from_end else kept
