"""`diff`: where two runs first differ, and why. Here are the command, its result and its JSON."""

from functools import cached_property
from typing import NamedTuple

from replay.commands.diff.behaviour import Behaviour, compare_behaviour
from replay.commands.diff.compare import Diff, compare
from replay.commands.diff.markdown import as_markdown
from replay.commands.diff.report import show_diff
from replay.commands.diff.review import ComparedRuns, Name, review_of, topics_of
from replay.commands.options import Options, PathLike, Warn
from replay.engine.ignored_fields import fields_in
from replay.engine.matching import ABSENT, Masks
from replay.model.prices import Price
from replay.model.run import Run
from replay.render.console import Terminal
from replay.render.documents import as_printed, of_totals
from replay.render.report import Report
from replay.render.words import name_of
from replay.secrets.shown import shown_runs, shown_text
from replay.values import Json, Object


def diff(a: PathLike | Run, b: PathLike | Run, options: Options, warn: Warn = lambda warning: None) -> "DiffResult":
    """Compare two runs turn by turn."""
    first, second = shown_runs([options.load(a, warn), options.load(b, warn)])
    masks = options.masks(first, second)
    for warning in masks.fields.warnings(fields_in(first, second)):
        warn(warning)
    return DiffResult(compare(first, second, masks), masks, options.price)


class TurnDifference(NamedTuple):
    """One thing that differs. `a` and `b` are the turn's number in each run, or None where a run lacks the turn."""

    a: int | None
    b: int | None
    kind: str
    summary: str
    values: list[Json] | None  # what each run has there
    only_time: bool


class DiffResult(Report):
    """How two runs differ. `first_difference` is a turn, and `kind` says what differs there."""

    def __init__(self, comparison: Diff, masks: Masks, price: Price | None) -> None:
        self.comparison, self._masks, self._price = comparison, masks, price
        first = comparison.first
        self.same = first is None
        self.first_difference = first.turn if first else None
        self.kind = first.changes[0].kind if first else None

    @cached_property
    def behaviour(self) -> Behaviour:
        """Whether the agent made the same calls, with turns and cost before and after."""
        return compare_behaviour(self.comparison.a, self.comparison.b, self._masks, self._price)

    @property
    def exit_status(self) -> int:
        return 0 if self.same else 1

    @property
    def sources(self) -> list[str]:
        """The files that were read."""
        return [self.comparison.a.source, self.comparison.b.source]

    @property
    def differences(self) -> list[TurnDifference]:
        return [
            TurnDifference(
                row.a.number if row.a else None,
                row.b.number if row.b else None,
                change.kind,
                change.summary,
                [None if side is ABSENT else side for side in change.difference[1:3]] if change.difference else None,
                row.is_only_time(change),
            )
            for row in self.comparison.rows
            for change in row.changes
        ]

    def to_dict(self) -> Object:
        """What `replay diff --json` prints."""
        found, lead = self.comparison, self.comparison.lead
        return as_printed(
            {
                "same": self.same,
                "first_difference": self.first_difference,
                "kind": self.kind,
                "lead": lead and {"turn": lead.row.turn, "kind": lead.change.kind, "summary": lead.change.summary},
                "passed_over": len(found.passed_over),
                "differences": [each._asdict() for each in self.differences],
                "behaviour": self.behaviour.to_dict(),
                "totals": {"a": of_totals(found.a.turns, self._price), "b": of_totals(found.b.turns, self._price)},
            }
        )

    def as_row(self, name: str, a: str | None, b: str | None) -> ComparedRuns:
        """What a diff of many runs keeps of this pair, which is not the runs themselves."""
        lead = self.comparison.lead
        summary = f"turn {lead.row.turn}: {lead.change.summary}" if lead else "the same"
        excerpts = lead.change.difference.excerpts(scrub=shown_text) if lead and lead.change.difference else ()
        topics = topics_of(self.comparison, self.behaviour)
        return ComparedRuns(name, a, b, self.same, summary, None, excerpts, self.to_dict(), self.behaviour, topics)

    def markdown(self) -> str:
        """What `replay diff --markdown` prints."""
        a, b = name_of(self.comparison.a), name_of(self.comparison.b)
        return as_markdown(review_of([Name(b), " compared with ", Name(a)], [self.as_row(b, a, b)]))

    def show(self, out: Terminal) -> None:
        show_diff(out, self.comparison, self._price)

    def page(self) -> str:
        from replay.commands.diff.page import diff_page

        return diff_page(self.comparison, self._price)

    def __repr__(self) -> str:
        lead = self.comparison.lead
        found = f"at turn {lead.row.turn}, {shown_text(lead.change.summary)!r}" if lead else "the runs are the same"
        return f"<Diff: {found}>"
