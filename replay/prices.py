"""What tokens cost. An unknown price is None, never zero."""

import math
from functools import cache
from typing import NamedTuple

from replay.entries import Bound
from replay.run import Turn, Usage

MILLION = 1_000_000


class Price(NamedTuple):
    """A user's own price, in dollars for a million tokens.

    Cache reads count at the full price, and cache writes at Anthropic's mark-ups, so the cost is not understated.
    """

    input: float
    output: float

    @classmethod
    def parse(cls, text: str) -> "Price":
        try:
            sent, received = map(float, text.split("/"))
        except ValueError:
            sent = received = math.nan
        if not (0 <= sent < math.inf and 0 <= received < math.inf):
            raise ValueError(f"{text!r} is not IN/OUT in dollars for a million tokens, such as 3/15")
        return cls(sent, received)

    def of(self, usage: Usage) -> float:
        weighted = usage.input_tokens + 0.25 * usage.cache_write + 0.75 * usage.cache_write_1h
        return (weighted * self.input + usage.output_tokens * self.output) / MILLION


def cost(model: str, usage: Usage, price: Price | None = None) -> float | None:
    if price is not None:
        return price.of(usage)
    name = _listed_name(model)
    if name is None:
        return None
    import genai_prices

    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
    )
    return float(genai_prices.calc_price(counted, name).total_price)


@cache
def _listed_name(model: str) -> str | None:
    # Gateways put the provider first, as in "azure/gpt-4o".
    name = model.rpartition("/")[2]
    if not name or name.startswith("ft:"):  # a fine-tuned model has no listed price
        return None
    import genai_prices

    try:
        genai_prices.calc_price(genai_prices.Usage(input_tokens=0, output_tokens=0), name)
    except LookupError:
        return None
    return name


def turn_cost(turn: Turn, price: Price | None = None) -> float | None:
    """The user's price comes first, then the cost that the file reports, then the listed price."""
    if turn.reported_cost and not (price and turn.usage):
        return turn.reported_cost
    if turn.usage is None:
        return None
    known = cost(turn.model, turn.usage, price)
    return cost(turn.setup.model, turn.usage) if known is None and turn.setup else known


def worst_cost(bound: Bound, price: Price | None = None) -> float | None:
    """The most that a call can cost: all of its input is written to the dearest cache."""
    return cost(bound.model, Usage(bound.input, bound.output, 0, bound.input, bound.input), price)
