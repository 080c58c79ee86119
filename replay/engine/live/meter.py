"""The most that a call can use, worked out before it is made, for the spending caps and the budget."""

from bisect import bisect_left
from collections.abc import Callable

from replay.dialects.base import Dialect
from replay.engine.live import demands
from replay.engine.live.demands import ANY_MODELS_OUTPUT, LEAST_OUTPUT_TOKENS, Demand, largest_output
from replay.entries import Bound, Request, SpendEstimate
from replay.prices import context_window, markup
from replay.run import Turn
from replay.values import as_text, dumps, utf8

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
