"""Sets aside the most that a call can cost before it is made, so that no cap and no budget is passed."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from replay.apis.base import Dialect
from replay.engine.budget import SpendMeter, longest_reply
from replay.engine.demands import ANY_MODELS_OUTPUT, LEAST_OUTPUT_TOKENS, Demand, largest_output
from replay.engine.plan import Plan
from replay.engine.ports import Sleep
from replay.engine.relay import Relay
from replay.guards.base import NextTurn
from replay.guards.session import GuardSession
from replay.guards.trials import BUDGET, FORK_TURNS
from replay.model.entries import Bound, Event, Response, SpendEstimate
from replay.model.run import Action, Turn
from replay.values import Object, as_text, plural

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
        self, plan: Plan, guards: GuardSession, meter: SpendMeter, sleep: Sleep | None, next_turn: Callable[[], int]
    ) -> None:
        self._plan, self._budget = plan, plan.budget
        self._guards, self._meter = guards, meter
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
        if stop := self._guards.cap_stop(turn):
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


# Sends a request that has no output limit with one of ours, in a form that the server takes.

REJECTIONS = (400, 402, 413, 422, 429)
ABOUT_THE_LIMIT = re.compile(r"max\w*tokens|output tokens|in the (completion|output)|request too large", re.IGNORECASE)
UNKNOWN_FIELD = re.compile(r"unsupported param|unrecognized|unknown|extra_forbidden|not permitted", re.IGNORECASE)


@dataclass
class Limiter:
    """What one model's server has been found to take. A request that it turns down costs nothing."""

    top: int  # the highest limit
    other_field: bool = False
    asks_for_usage: bool = True

    @classmethod
    def of(cls, model: str) -> "Limiter":
        return cls(largest_output(model) or ANY_MODELS_OUTPUT)

    async def forward(
        self, dialect: Dialect, body: Object, beta: str | None, limit: int, relay: Relay
    ) -> tuple[Response, int]:
        """The response, and the limit that the server took."""
        wanted, may_swap, top = limit, len(dialect.output_limits) > 1, self.top
        while True:
            limited = dialect.with_output_limit(body, limit, self.other_field)
            # Without its usage, the reply would count at the whole of its limit.
            asking = dialect.asking_for_usage(limited) if self.asks_for_usage else None
            if asking is None:
                response = await relay.connection.forward(limited, beta, relay.watch)
            else:
                response = await _with_usage_folded(asking, beta, relay)
            complaint = as_text(response.body) if response.status in REJECTIONS else ""
            if asking and "stream_options" in complaint:
                self.asks_for_usage = False
            elif not ABOUT_THE_LIMIT.search(complaint):
                self.top = min(self.top, top) if limit < wanted and not complaint else self.top
                return response, limit
            elif may_swap and UNKNOWN_FIELD.search(complaint):
                self.other_field, may_swap = not self.other_field, False
            elif limit > LEAST_OUTPUT_TOKENS:
                limit = 1 << (limit - 1).bit_length() - 1  # most servers' own limits are powers of two
                top = top if "context" in complaint else limit  # a shorter prompt would leave more room
            else:
                return response, limit


async def _with_usage_folded(body: Object, beta: str | None, relay: Relay) -> Response:
    """The usage comes in a chunk with no choices, which an agent that did not ask for it may not expect."""
    ending: list[Event] = []

    async def watch(head: Response, events: Sequence[Event]) -> None:
        end = 0 if ending else next((at for at, event in enumerate(events) if _finishes(event)), len(events))
        ending.extend(events[end:])
        await relay.watch(head, events[:end])

    response = await relay.connection.forward(body, beta, watch)
    if response.events is None or not ending:
        return response
    folded: list[Event] = []
    for event in ending:
        is_usage = isinstance(event.data, dict) and event.data.get("usage") and not event.data.get("choices")
        folded = [_with_usage(folded[0], event), *folded[1:]] if is_usage else [*folded, event]
    relay.queue(response._replace(events=folded))
    return response._replace(events=[*response.events[: -len(ending)], *folded])


def _finishes(event: Event) -> bool:
    choices = event.data.get("choices") if isinstance(event.data, dict) else None
    return isinstance(choices, list) and any(isinstance(each, dict) and each.get("finish_reason") for each in choices)


def _with_usage(chunk: Event, usage: Event) -> Event:
    return Event(chunk.name, {**chunk.data, "usage": usage.data["usage"]})
