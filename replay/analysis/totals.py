"""Turns, tokens, time and money, added up. What a file does not say stays unknown."""

from collections.abc import Sequence
from typing import NamedTuple

from replay.prices import Price, turn_cost
from replay.run import Turn


class Sum(NamedTuple):
    """A total over the turns that have a figure, and the number that have none."""

    known: float = 0
    turns: int = 0
    missing: int = 0

    @classmethod
    def of(cls, figures: Sequence[float | None]) -> "Sum":
        known = [figure for figure in figures if figure is not None]
        return cls(sum(known), len(known), len(figures) - len(known))

    def plus(self, other: "Sum") -> "Sum":
        return Sum(self.known + other.known, self.turns + other.turns, self.missing + other.missing)

    @property
    def whole(self) -> float | None:
        return None if self.missing else self.known


class Totals(NamedTuple):
    turns: int
    calls: int
    failed: int
    refused: int
    input_tokens: Sum
    output_tokens: Sum
    seconds: Sum
    cost: Sum

    @property
    def tokens(self) -> Sum:
        return self.input_tokens._replace(known=self.input_tokens.known + self.output_tokens.known)


def totals(turns: Sequence[Turn], price: Price | None = None) -> Totals:
    calls = [call for turn in turns for call in turn.calls]
    return Totals(
        len(turns),
        len(calls),
        sum(call.failed and not call.refused for call in calls),
        sum(call.refused for call in calls),
        Sum.of([turn.usage.input_tokens if turn.usage else None for turn in turns]),
        Sum.of([turn.usage.output_tokens if turn.usage else None for turn in turns]),
        Sum.of([turn.seconds for turn in turns]),
        Sum.of([turn_cost(turn, price) for turn in turns]),
    )


def turns_after(turns: Sequence[Turn], turn: int, before_turn: bool) -> Sequence[Turn]:
    """The model calls made after a guard acted. One that acts before a turn comes before that turn's call too."""
    return turns[turn - before_turn :]
