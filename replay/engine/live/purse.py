"""Sets aside the most that a call can cost before it is made, so that no cap and no budget is passed."""

from collections.abc import Callable
from typing import NamedTuple

from replay.engine.live.demands import LEAST_OUTPUT_TOKENS, Demand
from replay.engine.live.meter import SpendMeter, longest_reply
from replay.engine.plan import Plan
from replay.engine.ports import Sleep
from replay.entries import Bound, Response, SpendEstimate
from replay.guards.base import NextTurn
from replay.guards.comparison import BUDGET, FORK_TURNS
from replay.guards.driver import Driver, stop_in
from replay.run import Action, Turn
from replay.values import plural

POLL_SECONDS = 0.01
ENDLESS_TOKENS = 10**9
# Where calls overlap, each gets this part of what is left, or else a limit that few replies reach.
SHARE, ROOMY_TOKENS = 4, 32_768
GATEWAY_TIMEOUTS = (504, 524)  # the model may have gone on behind them


class Wish(NamedTuple):
    """A call that wants money. `top` and `floor` frame its output limit, if it has none of its own."""

    demand: Demand
    conversation: int  # 0 if it will be no turn
    top: int = 0
    floor: int | None = LEAST_OUTPUT_TOKENS  # None asks for more than there is


class Grant(NamedTuple):
    """Money that is set aside, or else the stop for want of it."""

    estimate: SpendEstimate
    limit: int | None = None  # for the request to be sent with
    stop: Action | None = None


class Purse:
    """A run's caps, its command's budget and its live turns. A call that only others' shares keep out waits."""

    def __init__(
        self, plan: Plan, driver: Driver, meter: SpendMeter, sleep: Sleep | None, next_turn: Callable[[], int]
    ) -> None:
        self._plan, self._budget = plan, plan.budget
        self._driver, self._meter = driver, meter
        self._sleep, self._next_turn = sleep, next_turn
        self._line: list[object] = plan.budget.line if plan.budget else []
        self._is_shared = False
        self._turns = 0

    async def ask(self, wish: Wish, check: Callable[[], None]) -> Grant:
        """`check` raises if the run has ended meanwhile. A grant with no stop must be settled."""
        self._line.append(ticket := object())
        try:
            while True:
                check()
                if self._line[0] is ticket and (grant := self._decide(wish)):
                    return grant
                assert self._sleep is not None  # without one, calls come one at a time
                await self._sleep(POLL_SECONDS)
        finally:
            self._line.remove(ticket)

    def settle(self, grant: Grant, used: Turn | Bound | None) -> None:
        """Count a call at its turn, at a bound, or with None as free."""
        self._meter.end(grant.estimate.bound)
        if isinstance(used, Bound):
            self._meter.charge(used)
        self._turns += isinstance(used, Turn)
        if self._budget:
            self._budget.settle(grant.estimate.bound, used)

    def _decide(self, wish: Wish) -> Grant | None:
        """None while the answer depends on calls that are under way."""
        demand, under_way = wish.demand, len(self._meter.in_flight)
        self._is_shared |= bool(under_way)
        least = demand.bound(wish.floor or self._payable(wish) + 1)
        if stop := self._out_of_turns(wish, 0) or self._out_of_money(wish, least, idle=True):
            return Grant(self._meter.estimate(least, idle=True), stop=stop)
        if self._out_of_turns(wish, under_way) or (under_way and self._out_of_money(wish, least, idle=False)):
            return None
        limit = self._limit(wish) if demand.limit is None and self._plan.limits_spending else None
        bound = demand.bound(limit) if limit else least
        if self._out_of_money(wish, bound, idle=False):
            return None
        estimate = self._meter.estimate(bound)
        self._meter.begin(bound)
        if self._budget:
            self._budget.reserve(bound)
        return Grant(estimate, limit)

    def _limit(self, wish: Wish) -> int:
        payable = self._payable(wish, wish.top * SHARE)
        is_shared = self._is_shared or (self._budget is not None and self._budget.is_shared)
        share = max(payable // SHARE, ROOMY_TOKENS, wish.floor or 0) if is_shared else payable
        return min(wish.top, payable, share)

    def _payable(self, wish: Wish, most: int = ENDLESS_TOKENS) -> int:
        return longest_reply(lambda limit: not self._out_of_money(wish, wish.demand.bound(limit), idle=True), most)

    def _out_of_turns(self, wish: Wish, under_way: int) -> Action | None:
        most = self._plan.fork_turns
        if most is None or not wish.conversation or self._turns + under_way < most:
            return None
        return self._stop(wish, FORK_TURNS, f"The fork has had its {plural(most, 'live turn')}.")

    def _out_of_money(self, wish: Wish, bound: Bound, idle: bool) -> Action | None:
        turn = NextTurn(self._next_turn(), wish.conversation or 1, False, self._meter.estimate(bound, idle))
        if stop := stop_in(self._driver.afford(turn)):
            return stop
        shortfall = self._budget.shortfall(bound, idle) if self._budget else None
        return self._stop(wish, BUDGET, shortfall) if shortfall else None

    def _stop(self, wish: Wish, name: str, message: str) -> Action:
        return Action(self._next_turn(), name, "stop", message, wish.conversation or 1, "before_turn")


def may_be_charged(response: Response) -> bool:
    """Whether a call that gave no usage may have been billed."""
    if response.status is None:
        return response.fault != "unreachable"
    return response.status < 300 or response.status in GATEWAY_TIMEOUTS
