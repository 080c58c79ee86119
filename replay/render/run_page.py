"""One run as a page: its overview, its timeline and its turns."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from replay.guards.finding import find_spirals
from replay.model.entries import ForkPoint
from replay.model.prices import Price, totals
from replay.model.run import Action, Run
from replay.model.turns import Turn
from replay.render import words
from replay.render.file_changes import FileChange, FileChanges
from replay.render.html import SOUGHT, notebook_frame, page_templates
from replay.render.html_text import Pictures, Sent, figures_of, sent_in
from replay.render.turns import Context, folded
from replay.secrets.redaction import known_secrets
from replay.secrets.shown import shown_run
from replay.values import group_by, span

MOST_COLUMNS = 250


def run_page(run: Run, price: Price | None = None, open_turn: int | None = None) -> str:
    return page_templates().get_template("run.html").render(view=RunView(run, price), open_turn=open_turn)


def run_frame(run: Run) -> str:
    """A run's page for a notebook."""
    return notebook_frame(run_page(shown_run(run, known_secrets())))


class RunView:
    """What the parts of a page need to know of a run. It is worked out once, so that each turn is quick to show."""

    def __init__(self, run: Run, price: Price | None = None) -> None:
        fork = run.first(ForkPoint)
        self.run, self.price = run, price
        self.total = totals(run.turns, price)
        self.story = words.origin_and_ending(run)
        self.loops = find_spirals(run)
        self.spirals = [(loop, words.spiral(loop, price)) for loop in self.loops]
        self.in_spiral = {turn for loop in self.loops for turn in loop.turns}
        self.actions = group_by(run.actions, lambda action: action.turn)
        self.edits = group_by(run.edits, lambda edit: edit.turn)
        self.fork_turn = fork.turn if fork else None
        self.context = Context(run)
        self._files = FileChanges(run)

    @cached_property
    def timeline(self) -> "Timeline":
        return Timeline(self.run)

    @cached_property
    def overview(self) -> "Overview":
        return overview_of(self.run, self.in_spiral, self.price)

    def took(self, action: Action) -> bool:
        """Whether the run has this action, which may otherwise be of a guard that is only being tried."""
        taken = self.actions.get(action.turn, ())
        return any((each.guard, each.action, each.call) == (action.guard, action.action, action.call) for each in taken)

    def took_all(self, actions: Mapping[int, Sequence[Action]]) -> bool:
        return all(self.took(action) for of_turn in actions.values() for action in of_turn)

    def figures_of(self, turn: Turn) -> Sequence[str]:
        clock = [] if turn.answered_at is None else [f"answered {self._after_start(turn.answered_at)} into the run"]
        return [*figures_of(turn, self.price), *clock]

    def about_conversation(self, first: Turn) -> str:
        """What a conversation beside the main one is, and when it ran, which shows those that ran at once."""
        turns = self._conversations[first.conversation]
        what = "a subagent" if self.context.prompter(first) != "user" else "a subagent, or another thread"
        if times := _times_of(turns):
            return f"{what}, from {self._after_start(min(times))} to {self._after_start(max(times))}"
        took = totals(turns, self.price).seconds
        return f"{what}, {words.seconds(took)} of model time" if took.turns else what

    @cached_property
    def _conversations(self) -> dict[int, list[Turn]]:
        return group_by(self.run.turns, lambda turn: turn.conversation)

    @cached_property
    def _start(self) -> float:
        return min(_times_of(self.run.turns))

    def _after_start(self, time: float) -> str:
        minutes, seconds = divmod(round(time - self._start), 60)
        return f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    def pictures_in(self, turn: Turn) -> Pictures:
        return Pictures(self.context.images(turn))

    def sent_in(self, turn: Turn) -> Sent | None:
        return sent_in(turn, SOUGHT.get())

    def changes_in(self, turn: Turn) -> Sequence[FileChange]:
        return list(self._files.of_turn(turn.number))


def _times_of(turns: Sequence[Turn]) -> list[float]:
    """When each model call began and ended, as far as that is known."""
    timed = ((turn.answered_at, turn.seconds or 0) for turn in turns if turn.answered_at is not None)
    return [time for end, took in timed for time in (end - took, end)]


# The order in which a page lists turns: repeats folded, and each subagent's turns together.


@dataclass(frozen=True)
class TimelineRow:
    """One turn, or several that only repeat those above."""

    turns: Sequence[Turn]
    apart: bool  # it is not of the main conversation
    opens: bool  # and is the first of its own

    @cached_property
    def repeated(self) -> str:
        return words.repeated(self.turns)

    @cached_property
    def has_failures(self) -> bool:
        return any(map(has_failed, self.turns))

    def actions_in(self, actions: Mapping[int, Sequence[Action]]) -> list[Action]:
        return [action for turn in self.turns for action in actions.get(turn.number, ())] if actions else []


class Timeline:
    def __init__(self, run: Run) -> None:
        conversations = run.conversations
        main = next((turn.conversation for turn in run.turns if turn.calls), 1)
        starts = {turns[0].conversation: turns[0].number for turns in conversations}
        self.turns = sorted(
            run.turns, key=lambda turn: turn.number if turn.conversation == main else starts[turn.conversation]
        )
        self.rows: list[TimelineRow] = []
        for group in folded(self.turns, words.fold_breakers(run)):
            first = group[0]
            apart = first.conversation != main and len(conversations) > 1
            self.rows.append(TimelineRow(group, apart, apart and first.number == starts[first.conversation]))
        self._place = {turn.number: at for at, turn in enumerate(self.turns)}
        self._row = {turn.number: at for at, row in enumerate(self.rows) for turn in row.turns}
        self._failures = [at for at, turn in enumerate(self.turns) if has_failed(turn)]

    def next_failure(self, turn: int) -> int | None:
        later = bisect_right(self._failures, self._place[turn])
        return self.turns[self._failures[later]].number if later < len(self._failures) else None

    def previous_failure(self, turn: int) -> int | None:
        earlier = bisect_left(self._failures, self._place[turn])
        return self.turns[self._failures[earlier - 1]].number if earlier else None

    def row_of(self, turn: int) -> TimelineRow:
        return self.rows[self._row[turn]]

    def beside(self, turn: int, step: int) -> int | None:
        """The turn that is listed so many places further on."""
        at = self._place[turn] + step
        return self.turns[at].number if 0 <= at < len(self.turns) else None

    def rows_around(self, turn: int, reach: int) -> Sequence[TimelineRow]:
        at = self._row[turn]
        return self.rows[max(at - reach, 0) : at + reach + 1]

    def turns_around(self, row: TimelineRow, turn: int, reach: int) -> Sequence[Turn]:
        """A part of a long fold: the turns near this one, or else its nearest end."""
        at = min(max(self._place[turn] - self._place[row.turns[0].number], 0), len(row.turns) - 1)
        return row.turns[max(at - reach, 0) : at + reach + 1]


def has_failed(turn: Turn) -> bool:
    return any(call.went_wrong and not call.refused for call in turn.calls)


# A whole run in one strip: where it spent, failed and looped.


class Column(NamedTuple):
    """One turn, or in a long run several. `turn` is the one most worth a look."""

    turn: int
    title: str
    spent: float
    failed: bool
    looped: bool


class Overview(NamedTuple):
    columns: list[Column]
    turns_in_each: int
    measure: str | None  # of `spent`. None if the file has no token counts

    @property
    def tallest(self) -> float:
        return max((column.spent for column in self.columns), default=0)

    @property
    def failures(self) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.failed]

    @property
    def loops(self) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.looped]

    def columns_of(self, turns: Iterable[int]) -> list[int]:
        return sorted({min((turn - 1) // self.turns_in_each, len(self.columns) - 1) for turn in turns})


def overview_of(run: Run, in_spiral: Container[int], price: Price | None) -> Overview:
    size = math.ceil(len(run.turns) / MOST_COLUMNS) or 1
    stretches = [run.turns[start : start + size] for start in range(0, len(run.turns), size)]
    sums = [totals(turns, price) for turns in stretches]
    has_tokens = any(total.tokens.known for total in sums)
    has_costs = any(total.cost.known for total in sums)
    is_priced = has_costs and all(total.cost.turns >= total.tokens.turns for total in sums)
    columns = []
    for turns, total in zip(stretches, sums, strict=True):
        failed = [turn.number for turn in turns if has_failed(turn)]
        looped = [turn.number for turn in turns if turn.number in in_spiral]
        facts = [words.spend(total)]
        if failed:
            facts.append(f"{total.failed} failed")
        if looped:
            facts.append("in a spiral")
        title = f"{span(turns[0].number, turns[-1].number)}: {', '.join(facts)}"
        spent = total.cost.known if is_priced else total.tokens.known
        columns.append(Column([*failed, *looped, turns[0].number][0], title, spent, bool(failed), bool(looped)))
    return Overview(columns, size, "Cost" if is_priced else "Tokens" if has_tokens else None)
