"""The money that a command may spend. Unlike a spending cap, it is no guard under test: it sees only live calls."""

import math
import threading

from replay.entries import Bound
from replay.errors import UsageError
from replay.guards.spending import cost_to_count
from replay.prices import Price, worst_cost
from replay.run import Turn


class Budget:
    """Dollars for live calls, shared by all the runs of one command."""

    def __init__(self, dollars: float, price: Price | None = None) -> None:
        if isinstance(dollars, bool) or not isinstance(dollars, int | float) or not 0 < dollars < math.inf:
            raise UsageError(f"the budget must be a number of dollars above 0, such as 2.50, and not {dollars!r}")
        self.dollars = dollars
        self.price = price
        self.line: list[object] = []  # the calls that want money, in order. Only the first may set any aside
        self.is_shared = False  # calls have overlapped
        self._spent = 0.0
        self._set_aside: list[tuple[Bound, float]] = []  # for the calls that are under way
        self._lock = threading.Lock()

    @property
    def overspent(self) -> bool:
        return self._spent > self.dollars

    @property
    def left(self) -> float:
        return max(self.dollars - self._spent, 0)

    def shortfall(self, bound: Bound, idle: bool) -> str | None:
        """Why there is not enough for a call. With `idle`, what is only set aside counts as free."""
        most = self.at_most(bound)
        with self._lock:
            self.is_shared |= bool(self._set_aside)
            taken = self._spent + (0 if idle else sum(dollars for _, dollars in self._set_aside))
        if taken + most <= self.dollars:
            return None
        return (
            f"The budget is ${self.dollars:,.4f}: ${taken:,.4f} is spent, "
            f"and the next call could take ${most:,.4f} more."
        )

    def reserve(self, bound: Bound) -> None:
        most = self.at_most(bound)
        with self._lock:
            self._set_aside.append((bound, most))

    def settle(self, bound: Bound, used: Turn | Bound | None) -> None:
        """Put a call's cost in the place of what was set aside. None cost nothing."""
        if isinstance(used, Turn):
            cost = cost_to_count(used, self.price, self.at_most)
        else:
            cost = 0.0 if used is None else self.at_most(used)
        with self._lock:
            self._spent += cost
            self._set_aside.remove(next(each for each in self._set_aside if each[0] == bound))

    def at_most(self, bound: Bound) -> float:
        most = worst_cost(bound, self.price)
        if most is None:
            raise UsageError(
                f"--budget knows no price for the model {bound.model!r}. Give one, in dollars for a million tokens "
                "in and out: --price 3/15"
            )
        return most
