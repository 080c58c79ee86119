"""Sets aside the most that a live call can cost before it is made, so that no cap and no `--budget` is passed."""

import threading
from bisect import bisect_left
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from replay.engine.estimates import ANY_MODELS_OUTPUT, LEAST_OUTPUT_TOKENS, Demand, SpendMeter, largest_output
from replay.engine.ports import Sleep
from replay.errors import UsageError
from replay.guards.base import NextTurn
from replay.guards.session import GuardSession
from replay.guards.spending import cost_to_count
from replay.guards.trials import BUDGET, FORK_TURNS
from replay.model.entries import Bound, SpendEstimate
from replay.model.prices import Price, worst_cost
from replay.model.run import Action
from replay.model.turns import Turn
from replay.values import plural

POLL_SECONDS = 0.01
ENDLESS_TOKENS = 10**9
ASSUMED_OUTPUT_TOKENS = 4096  # where nothing is known of a model's replies, and nothing can limit them
COMMON_OUTPUT_TOKENS = 8192  # a limit that the server of an unknown model is likely to take
# Where calls overlap, each gets this part of what is left, or else a limit that few replies reach.
SHARE, ROOMY_TOKENS = 4, 32_768


class Budget:
    """Dollars for live calls, shared by all the runs of one command. Unlike a cap, it ignores replayed turns."""

    def __init__(self, dollars: float, price: Price | None = None) -> None:
        self.dollars = dollars
        self.price = price
        self.queue: list[object] = []  # the calls that want money, in order. Only the first may set any aside
        self.is_shared = False  # calls have overlapped
        self.spent = 0.0
        self._set_aside: list[tuple[Bound, float]] = []  # for the calls that are under way
        self._lock = threading.Lock()

    @property
    def overspent(self) -> bool:
        return self.spent > self.dollars

    @property
    def left(self) -> float:
        return max(self.dollars - self.spent, 0)

    @property
    def set_aside(self) -> float:
        return sum(dollars for _, dollars in self._set_aside)

    def undisturbed(self) -> AbstractContextManager[None]:
        """Keeps other processes from the money during a block. Only a budget that they share has anything to do."""
        return nullcontext()

    def shortfall(self, bound: Bound, idle: bool) -> str | None:
        """Why there is not enough for a call. With `idle`, what is only set aside counts as free."""
        with self._lock:
            self.is_shared |= bool(self._set_aside)
            taken = self.spent + (0 if idle else self.set_aside)
        return self._lack(self.dollars, taken, bound)

    def _lack(self, dollars: float, taken: float, bound: Bound) -> str | None:
        most = self.at_most(bound)
        if taken + most <= dollars:
            return None
        return f"The budget is ${dollars:,.4f}: ${taken:,.4f} is spent, and the next call could take ${most:,.4f} more."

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
        with self.undisturbed(), self._lock:
            self.spent += cost
            self._set_aside.remove(next(each for each in self._set_aside if each[0] == bound))

    def at_most(self, bound: Bound) -> float:
        most = worst_cost(bound, self.price)
        if most is None:
            raise UsageError(
                f"--budget knows no price for the model {bound.model!r}. Give one, in dollars for a million tokens "
                "in and out: --price 3/15"
            )
        return most


class Expense(NamedTuple):
    """A call that needs money. If it has no output limit of its own, it gets one between `floor` and `top`."""

    demand: Demand
    conversation: int  # 0 if it will be no turn
    top: int = 0  # 0 if it is to get no limit
    floor: int | None = LEAST_OUTPUT_TOKENS  # None forces a stop, by asking for more than can be paid


class Grant(NamedTuple):
    """Money that is set aside, or else the stop for want of it."""

    estimate: SpendEstimate
    limit: int | None = None  # for the request to be sent with
    stop: Action | None = None


class Purse:
    """Pays for one run's live calls. A call waits if only the money set aside for other calls is in its way."""

    def __init__(
        self,
        guards: GuardSession,
        meter: SpendMeter,
        budget: Budget | None,
        most_turns: int | None,
        sleep: Sleep | None,
    ) -> None:
        self._guards, self._meter, self._budget = guards, meter, budget
        self._most_turns, self._sleep = most_turns, sleep
        self._queue: list[object] = budget.queue if budget else []
        self._is_shared = False
        self._turns = 0

    async def ask(self, expense: Expense, check: Callable[[], None]) -> Grant:
        """Set money aside for a call, to be settled later, or give a stop. `check` raises if the run has ended."""
        self._queue.append(ticket := object())
        try:
            while True:
                check()
                with self._budget.undisturbed() if self._budget else nullcontext():
                    if self._queue[0] is ticket and (grant := self._decide(expense)):
                        return grant
                assert self._sleep is not None  # without one, calls come one at a time
                await self._sleep(POLL_SECONDS)
        finally:
            self._queue.remove(ticket)

    def settle(self, grant: Grant, used: Turn | Bound | None) -> None:
        """Release what was set aside. Charge a `Turn` its cost, a `Bound` its worst case, and None nothing."""
        self._meter.end(grant.estimate.bound)
        if isinstance(used, Bound):
            self._meter.charge(used)
        self._turns += isinstance(used, Turn)
        if self._budget:
            self._budget.settle(grant.estimate.bound, used)

    def _decide(self, expense: Expense) -> Grant | None:
        """The grant for a call, or None while that depends on calls that are under way."""
        demand, under_way = expense.demand, len(self._meter.in_flight)
        self._is_shared |= bool(under_way)
        least = demand.bound(expense.floor or self._payable(expense) + 1)
        if stop := self._out_of_turns(expense, 0) or self._out_of_money(expense, least, idle=True):
            return Grant(self._meter.estimate(least, idle=True), stop=stop)
        if self._out_of_turns(expense, under_way) or (under_way and self._out_of_money(expense, least, idle=False)):
            return None
        limit = self._limit(expense) if demand.limit is None and expense.top else None
        bound = demand.bound(limit) if limit else least
        if self._out_of_money(expense, bound, idle=False):
            return None
        estimate = self._meter.estimate(bound)
        self._meter.begin(bound)
        if self._budget:
            self._budget.reserve(bound)
        return Grant(estimate, limit)

    def _limit(self, expense: Expense) -> int:
        payable = self._payable(expense, expense.top * SHARE)
        is_shared = self._is_shared or (self._budget is not None and self._budget.is_shared)
        share = max(payable // SHARE, ROOMY_TOKENS, expense.floor or 0) if is_shared else payable
        return min(expense.top, payable, share)

    def _payable(self, expense: Expense, most: int = ENDLESS_TOKENS) -> int:
        return longest_reply(
            lambda limit: not self._out_of_money(expense, expense.demand.bound(limit), idle=True), most
        )

    def _out_of_turns(self, expense: Expense, under_way: int) -> Action | None:
        most = self._most_turns
        if most is None or not expense.conversation or self._turns + under_way < most:
            return None
        return self._stop(expense, FORK_TURNS, f"The fork has had its {plural(most, 'live turn')}.")

    def _out_of_money(self, expense: Expense, bound: Bound, idle: bool) -> Action | None:
        turn = NextTurn(self._meter.turns + 1, expense.conversation or 1, False, self._meter.estimate(bound, idle))
        if stop := self._guards.cap_stop(turn):
            return stop
        shortfall = self._budget.shortfall(bound, idle) if self._budget else None
        return self._stop(expense, BUDGET, shortfall) if shortfall else None

    def _stop(self, expense: Expense, name: str, message: str) -> Action:
        return Action(self._meter.turns + 1, name, "stop", message, expense.conversation or 1, "before_turn")


def longest_reply(can_pay: Callable[[int], bool], most: int) -> int:
    """The highest output limit up to `most` that can be paid for, given that the least one can."""
    if can_pay(most):
        return most
    limits = range(LEAST_OUTPUT_TOKENS + 1, most)
    return LEAST_OUTPUT_TOKENS + bisect_left(limits, True, key=lambda limit: not can_pay(limit))


def limit_in_own_loop(model: str, can_pay: Callable[[int], bool], share: int = 1) -> int | None:
    """The output limit for a request that has none, within a `share`th of what is left. None if it needs none.

    Outside the proxy a request cannot be sent again, so the limit must be one that the model takes.
    """
    largest = largest_output(model)
    most = largest or ANY_MODELS_OUTPUT
    payable = longest_reply(can_pay, most * share)
    limit = min(payable, max(payable // share, ASSUMED_OUTPUT_TOKENS))
    return None if limit >= most else min(limit, largest or COMMON_OUTPUT_TOKENS)
