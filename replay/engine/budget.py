"""`--budget`: the most that a live call can cost, and the money that is set aside for it."""

import math
import threading
from bisect import bisect_left
from collections.abc import Callable

from replay.apis.base import Dialect
from replay.engine import demands
from replay.engine.demands import ANY_MODELS_OUTPUT, LEAST_OUTPUT_TOKENS, Demand, largest_output
from replay.errors import UsageError
from replay.guards.spending import cost_to_count
from replay.model.entries import Bound, Request, SpendEstimate
from replay.model.prices import Price, context_window, markup, worst_cost
from replay.model.run import Turn
from replay.values import as_text, dumps, utf8

# The money that a command may spend. Unlike a spending cap, it is no guard under test: it sees only live calls.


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


# The most that a call can use, worked out before it is made, for the spending caps and the budget.

# Providers put a preamble of their own before tool definitions.
TOOL_PREAMBLE_TOKENS = 600
ASSUMED_OUTPUT_TOKENS = 4096  # where nothing is known of a model's replies, and nothing can limit them
COMMON_OUTPUT_TOKENS = 8192  # a limit that the server of an unknown model is likely to take


class SpendMeter:
    """Bounds a run's calls, and keeps those that are no turns: under way, broken off, or of another kind."""

    def __init__(self, at_listed_prices: bool = False) -> None:
        """With `at_listed_prices`, a bound allows for the rates above the standard ones that its call may pay."""
        self.in_flight: list[Bound] = []
        self._charged: list[Bound] = []
        self._settled = 0
        self._at_listed_prices = at_listed_prices

    def demand(self, dialect: Dialect, request: Request, previous: Turn | None) -> Demand:
        settings = request.settings
        model = as_text(settings.get("model"))
        size, has_files = _input_tokens(dialect, request, previous, model)
        demand = Demand(model, size, dialect.output_limit(settings), max(dialect.choices(settings), 1))
        demand = demands.with_server_work(demand, settings)
        if not self._at_listed_prices or demand.unbounded:
            return demand
        terms = demands.terms_of(settings)
        if dearer := markup(model, terms, has_files):
            return demand._replace(markup=dearer)
        asked = " and ".join(f"{name}={value}" for name, value in terms.items())
        return demand._replace(unbounded=f"{asked}, which has no listed price")

    def estimate(self, bound: Bound, idle: bool = False) -> SpendEstimate:
        """What the caps need to judge a call with this bound now. With `idle`, calls under way are left out."""
        by_kind: dict[tuple[str, bool], Bound] = {}
        for model, sent, received in self._charged if idle else (*self._charged, *self.in_flight):
            so_far = by_kind.get((model, not received), Bound(model, 0, 0))
            by_kind[model, not received] = Bound(model, so_far.input + sent, so_far.output + received)
        return SpendEstimate(bound, self._settled, tuple(by_kind.values()))

    def begin(self, bound: Bound) -> None:
        self.in_flight.append(bound)

    def end(self, bound: Bound) -> None:
        self.in_flight.remove(bound)

    def charge(self, bound: Bound) -> None:
        """Count, for the rest of the run, a call that gave no turn."""
        self._charged.append(bound)

    def count(self, turn: Turn) -> None:
        self._settled += 1


def _input_tokens(dialect: Dialect, request: Request, previous: Turn | None, model: str) -> tuple[int, bool]:
    """A token is at least a byte, so the input is at most the last turn's tokens plus the bytes added since.

    The flag says that there is content of unknown size, which may fill the model's context window.
    """
    settings, before = request.settings, previous.exchange if previous else None
    on_server = dialect.previous_reply_id(settings) is not None
    extends = before is not None and request.base is (before.sent or before.request)
    added = request.added if extends else request.messages()
    media = demands.media_in(added)
    size = len(utf8(dumps(added))) + media.tokens(model)
    if not extends or request.base is None or settings is not request.base.settings:
        size += len(utf8(dumps(settings))) + TOOL_PREAMBLE_TOKENS * ("tools" in settings)
        size += demands.built_in_tokens(settings)
    if previous and (extends or on_server):
        if previous.usage and previous.usage.input_tokens:
            size += previous.usage.total
        elif previous.outlook:
            size += previous.outlook.bound.input + previous.outlook.bound.output * on_server
    is_held = on_server or demands.names_held_context(settings) or any(map(dialect.reference, added))
    if media.files or (is_held and previous is None):
        return max(size, context_window(model)), True
    return size, False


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
