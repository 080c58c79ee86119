"""What model calls cost, one by one and added up. An unknown price is None, never zero."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from replay.model.entries import Bound
from replay.model.patterns import lazy_regex
from replay.model.turns import Turn
from replay.model.usage import ENDPOINT, STANDARD_TERMS, Extras, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, PriceCalculation

MILLION = 1_000_000
# For each unit of `Extras`: the price list's field for its rate, and what to call it when there is none.
RATES = {
    "web_searches": ("web_searches_kcount", "web searches"),
    "storage_searches": ("storage_searches_kcount", "file searches"),
    "input_audio_tokens": ("input_audio_mtok", "the audio rate"),
    "output_audio_tokens": ("output_audio_mtok", "the audio rate"),
}
DISCOUNTS = ("flex", "batch")
REGION_MARKUP = 1.1  # Anthropic's, which the price list lacks
SAME_IN_EVERY_REGION = lazy_regex(r"claude-(3|(opus|sonnet)-4(-[01])?(-\d{8})?$)")  # on Vertex AI
PEAK_HOUR = 8  # in UTC. Some models are cheaper at night, and neither a cost nor a limit may depend on the clock
LARGEST_CONTEXT = 2**20  # for a model whose own is not listed

FREE = ":free"  # OpenRouter's variant of a model
# A model on the user's own machine: by its gateway's prefix, or by a tag that is neither OpenRouter's nor Bedrock's.
LOCAL = lazy_regex(
    r"^(ollama\w*|lm_?studio|\w*vllm|llamafile|hf\.co)/|:(?!(free|nitro|floor|exacto|online|thinking|extended|batch|\d)$)"
)
# Bedrock puts the maker before a model's name, and may put a region before that, as in "us.amazon.nova-pro-v1:0".
ON_BEDROCK = lazy_regex(r"^(?:[a-z-]+\.)?[a-z][a-z\d]*\.(?=[a-z])")
# Words that make a name another model than the one whose name it begins with.
OTHER_WEIGHTS = lazy_regex(r"\b(?:\d+x)?\d+b\b|distill|chimera|gguf|gptq|awq|mlx|\bi?q\d|\b(?:fp|int)[48]\b")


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


class Cost(NamedTuple):
    """Dollars, and what was billed but is not in them. If anything is `left_out`, the figure is a floor."""

    dollars: float
    left_out: frozenset[str] = frozenset()


class Markup(NamedTuple):
    """How many times the standard rates a call may pay."""

    input: float = 1
    output: float = 1


def cost(model: str, usage: Usage, price: Price | None = None) -> float | None:
    """What tokens cost on standard terms."""
    if price is not None:
        return price.of(usage)
    if model.endswith(FREE):
        return 0
    name = _listed_name(model)
    return None if name is None else float(_look_up(name, usage, {}, {}).total_price)


def _look_up(name: str, usage: Usage, units: Mapping[str, int], terms: Mapping[str, str]) -> "PriceCalculation":
    import genai_prices

    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
        **units,
    )
    at_peak = datetime.now(UTC).replace(hour=PEAK_HOUR)
    return genai_prices.calc_price(
        counted, name, provider_id=_seller(name), price_context=dict(terms), genai_request_timestamp=at_peak
    )


def _seller(name: str) -> str | None:
    """The price list finds most providers by the model's name, but not these."""
    if ON_BEDROCK.match(name):
        return "aws"
    return "openai" if name.startswith("text-embedding-") else None


@cache
def _listed_name(model: str) -> str | None:
    """The model's name in the price list, or None if it has no listed price."""
    # Gateways put the provider first, as in "azure/gpt-4o".
    name = model.rpartition("/")[2].lower()
    name = name.replace("@default", "").replace("@", "-")  # Vertex AI's way to give a version
    if not name or _is_local(model):  # nor has a fine-tuned model a listed price, and its name has colons
        return None
    try:
        listed = _look_up(name, Usage(), {}, {}).model
    except LookupError:
        return None
    # The list matches many names by how they begin.
    spellings = f"{listed.id} {listed.match}".lower()
    return name if all(word in spellings for word in OTHER_WEIGHTS.findall(name)) else None


def _is_local(model: str) -> bool:
    return "arn:aws" not in model and bool(LOCAL.search(model.lower()))


def priced(turn: Turn, price: Price | None = None) -> Cost | None:
    """What one model call cost: at the user's price, or else as the file reports it, or else at the listed price."""
    if turn.reported_cost and not (price and turn.usage):
        return Cost(turn.reported_cost)
    if turn.usage is None:
        return None
    if price is not None:
        own = _at_users_price(turn, turn.usage, price)
    elif any(name.endswith(FREE) for name in _names(turn)):
        return Cost(0)
    elif name := _name_for(turn):
        own = _at_listed_price(name, turn.usage, turn.extras)
    else:
        return None

    dollars, left_out = own.dollars, {*own.left_out, *turn.extras.unmetered}
    for model, usage in turn.extras.advisors:
        advice = cost(model, usage)
        if advice is None:
            left_out.add("an advisor's tokens")
        dollars += advice or 0
    if turn.tokens_in is None or turn.tokens_out is None:
        left_out.add("tokens that were not reported")
    return Cost(dollars, frozenset(left_out))


def _names(turn: Turn) -> list[str]:
    """The model as the reply names it, and as it was asked for. A reply may leave a tag out."""
    return [turn.model, turn.setup.model] if turn.setup else [turn.model]


def _name_for(turn: Turn) -> str | None:
    if any(map(_is_local, _names(turn))):
        return None
    listed = list(filter(None, map(_listed_name, _names(turn))))
    # A reply names the model as its maker does, and Bedrock's price depends on the region in the name asked for.
    return next(filter(ON_BEDROCK.match, listed), listed[0] if listed else None)


def _at_users_price(turn: Turn, usage: Usage, price: Price) -> Cost:
    """The user's price is for all of the model's tokens, on any terms. Searches are still at their listed price."""
    searches = {unit: count for unit, count in turn.extras.units.items() if not unit.endswith("_tokens")}
    name = _name_for(turn) if searches else None
    if name is None:
        return Cost(price.of(usage), frozenset(RATES[unit][1] for unit in searches))
    fees = _at_listed_price(name, Usage(), Extras(units=searches))
    return fees._replace(dollars=fees.dollars + price.of(usage))


def _at_listed_price(name: str, usage: Usage, extras: Extras) -> Cost:
    terms = {term: value for term, value in extras.terms.items() if term != ENDPOINT}
    listed = _look_up(name, usage, {}, terms)
    units = {unit: count for unit, count in extras.units.items() if getattr(listed.model_price, RATES[unit][0], None)}
    if units:
        try:
            listed = _look_up(name, usage, units, terms)
        except ValueError:  # the counts do not add up, or do not say how much of the audio was cached
            units = {}
    left_out = {RATES[unit][1] for unit in extras.units if unit not in units}

    variants = [variant.when for variant in listed.model.price_variants or ()]
    for term, value in terms.items():
        if value not in DISCOUNTS and {term: value} not in variants:
            left_out.add(f"the surcharge for {term}={value}")
    return Cost(float(listed.total_price) * _endpoint_markup(name, extras.terms), frozenset(left_out))


def _endpoint_markup(name: str, terms: Mapping[str, str]) -> float:
    return REGION_MARKUP if ENDPOINT in terms and not SAME_IN_EVERY_REGION.match(name) else 1


def worst_cost(bound: Bound, price: Price | None = None) -> float | None:
    """The most that a call can cost: all of its input is written to the dearest cache. An embedding has no cache."""
    written = bound.input if bound.output else 0
    return cost(bound.model, Usage(bound.input, bound.output, 0, written, written), price)


def context_window(model: str, with_search_fee: bool = False) -> int:
    """The most tokens that a model reads at once. A search's fee is added as the tokens that cost as much."""
    name = _listed_name(model)
    if name is None:
        return LARGEST_CONTEXT
    listed = _look_up(name, Usage(), {}, {})
    fee, rate = _rate(listed.model_price, "web_searches_kcount") / 1000, _rate(listed.model_price, "input_mtok")
    fee_tokens = math.ceil(fee / rate * MILLION) if with_search_fee and rate else 0
    return (listed.model.context_window or LARGEST_CONTEXT) + fee_tokens


def markup(model: str, terms: Mapping[str, str], has_files: bool) -> Markup | None:
    """The dearest rates that a call on these terms can meet, as for sound. None if the terms have no listed price."""
    name = _listed_name(model)
    if name is None:
        return Markup()
    dearer = {term: value for term, value in terms.items() if value not in (*STANDARD_TERMS, *DISCOUNTS)}
    region = REGION_MARKUP if dearer.pop("inference_geo", "global") != "global" else 1
    region *= _endpoint_markup(name, dearer)
    dearer.pop(ENDPOINT, None)
    standard, asked = _look_up(name, Usage(), {}, {}), _look_up(name, Usage(), {}, dearer)
    variants = [variant.when for variant in standard.model.price_variants or ()]
    if any({term: value} not in variants for term, value in dearer.items()):
        return None

    def ratio(side: str, kinds: tuple[str, ...]) -> float:
        usual = _rate(standard.model_price, f"{side}_mtok")
        most = max(_rate(asked.model_price, f"{side}_{kind}mtok") for kind in ("", *kinds))
        return region * max(most / usual, 1) if usual else 1

    media = ("audio_", "image_", "video_")
    return Markup(ratio("input", media if has_files else ()), ratio("output", (*media, "reasoning_")))


def _rate(prices: "ModelPrice", field: str) -> float:
    rate = getattr(prices, field, None)
    return float(getattr(rate, "base", rate) or 0)


class Sum(NamedTuple):
    """A total over the turns that have a figure, and the number that have none."""

    known: float = 0
    turns: int = 0
    missing: int = 0
    left_out: frozenset[str] = frozenset()  # what the figures that there are do not include

    @classmethod
    def of(cls, figures: Sequence[float | None]) -> "Sum":
        known = [figure for figure in figures if figure is not None]
        return cls(sum(known), len(known), len(figures) - len(known))

    def plus(self, other: "Sum") -> "Sum":
        left_out = self.left_out | other.left_out
        return Sum(self.known + other.known, self.turns + other.turns, self.missing + other.missing, left_out)

    @property
    def whole(self) -> float | None:
        """The total, or None if any turn has no figure."""
        return None if self.missing else self.known

    @property
    def is_floor(self) -> bool:
        """Whether `known` says something, but the true total may be more."""
        return bool(self.turns and (self.missing or self.left_out))


class Totals(NamedTuple):
    """Turns, tokens, time and money, added up. What a file does not say stays unknown."""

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
        given, made = self.input_tokens, self.output_tokens
        left_out = frozenset({"tokens that were not reported"} if made.missing != given.missing else ())
        return Sum(given.known + made.known, max(given.turns, made.turns), min(given.missing, made.missing), left_out)


def totals(turns: Sequence[Turn], price: Price | None = None) -> Totals:
    calls = [call for turn in turns for call in turn.calls]
    return Totals(
        len(turns),
        len(calls),
        sum(call.went_wrong and not call.refused for call in calls),
        sum(call.refused for call in calls),
        Sum.of([turn.tokens_in for turn in turns]),
        Sum.of([turn.tokens_out for turn in turns]),
        Sum.of([turn.seconds for turn in turns]),
        _cost(turns, price),
    )


def _cost(turns: Sequence[Turn], price: Price | None) -> Sum:
    costs = [priced(turn, price) for turn in turns]
    total = Sum.of([cost.dollars if cost else None for cost in costs])
    return total._replace(left_out=frozenset(name for cost in costs if cost for name in cost.left_out))


def turns_after(turns: Sequence[Turn], turn: int, before_turn: bool) -> Sequence[Turn]:
    """The model calls made after a guard acted. One that acts before a turn comes before that turn's call too."""
    return turns[turn - before_turn :]
