"""Caps on what a whole run may spend. They stop before the call that could pass the cap."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from replay.errors import GuardError, UnknownUsageError
from replay.guards.base import Guard, NextTurn, Stop, at_least
from replay.model.entries import Bound
from replay.model.prices import Price, priced, worst_cost
from replay.model.turns import Turn
from replay.model.usage import Usage

BYTES_PER_TOKEN = 4


def unreported(turn: Turn) -> Bound | None:
    """What to count for a turn whose server reported no input, or no output for a reply that has some."""
    usage = turn.usage or Usage()
    if turn.outlook is None or (usage.input_tokens and usage.output_tokens):
        return None
    said = len(turn.text) + len(turn.thinking) + sum(len(call.signature) for call in turn.calls)
    if usage.input_tokens and not said:
        return None
    model, sent, received = turn.outlook.bound
    return Bound(model, usage.input_tokens or sent, usage.output_tokens or max(received, said // BYTES_PER_TOKEN))


def cost_to_count(turn: Turn, price: Price | None, at_most: Callable[[Bound], float]) -> float:
    """The dollars to count for a turn. If any of its cost is unknown, that is the most that it could have cost."""
    if assumed := unreported(turn):
        return at_most(assumed)
    cost = priced(turn, price)
    if turn.outlook and (cost is None or cost.left_out):
        return max(at_most(turn.outlook.bound), cost.dollars if cost else 0)
    return cost.dollars if cost else 0


class Cap(Guard, ABC):
    """A limit on something that every call uses up."""

    shared: ClassVar[bool] = True

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent_after: list[float] = [0]  # by the number of turns

    @abstractmethod
    def at_most(self, bound: Bound) -> float: ...

    @abstractmethod
    def used(self, turn: Turn) -> float: ...

    @abstractmethod
    def amount(self, value: float) -> str: ...

    def spent_and_ahead(self, turn: NextTurn) -> tuple[float, float]:
        """What is spent before a turn, and the most that its call and those with no answer could add."""
        if turn.outlook is None:
            raise UnknownUsageError(f"turn {turn.number} has no token counts, so a spending cap cannot judge this run")
        bound, settled, in_flight = turn.outlook
        # On a recording, turns that were still in flight when this one began may have been seen already.
        spent = self.spent_after[min(settled, len(self.spent_after) - 1)]
        spent += sum(self.at_most(each) for each in in_flight if not each.output)  # embeddings
        return spent, sum(map(self.at_most, (bound, *(each for each in in_flight if each.output))))

    def before_turn(self, turn: NextTurn) -> Stop | None:
        spent, ahead = self.spent_and_ahead(turn)
        if spent + ahead <= self.limit:
            return None
        unanswered = turn.outlook and any(each.output for each in turn.outlook.in_flight)
        calls = "the next call and those with no answer" if unanswered else "the next call"
        return Stop(
            f"The cap is {self.amount(self.limit)}: {self.amount(spent)} spent, "
            f"and {calls} could take {self.amount(ahead)} more."
        )

    def after_turn(self, turn: Turn) -> None:
        self.spent_after.append(self.spent_after[-1] + self.used(turn))


class MaxTotalTokens(Cap):
    """Stop before the call that could take the run past this many tokens, input and output together."""

    def __init__(self, tokens: int) -> None:
        super().__init__(at_least(1, tokens, "the cap"))

    def at_most(self, bound: Bound) -> float:
        return bound.input + bound.output

    def used(self, turn: Turn) -> float:
        assumed = unreported(turn)
        return self.at_most(assumed) if assumed else turn.all_tokens or 0

    def amount(self, value: float) -> str:
        return f"{value:,.0f} tokens"


class MaxCost(Cap):
    """Stop before the call that could take the run past this many dollars. `price=IN/OUT` gives your own price."""

    def __init__(self, usd: float, *, price: str | None = None) -> None:
        if isinstance(usd, bool) or not isinstance(usd, int | float) or not 0 < usd < math.inf:
            raise ValueError("the cap must be a number of dollars above 0, such as 2.50")
        super().__init__(usd)
        self.price = None if price is None else Price.parse(str(price))

    def at_most(self, bound: Bound) -> float:
        worst = worst_cost(bound, self.price)
        if worst is None:
            raise GuardError(
                f"max-cost knows no price for the model {bound.model!r}. Give one, in dollars for a million tokens "
                f"in and out: max-cost={self.limit:g},price=3/15"
            )
        return worst

    def used(self, turn: Turn) -> float:
        return cost_to_count(turn, self.price, self.at_most)

    def amount(self, value: float) -> str:
        return f"${value:,.4f}"
