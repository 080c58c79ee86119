"""Shares, means and differences, with their 95% confidence intervals."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

Z = 1.96
RISK = 0.05
RESAMPLES = 2000
RATES_TRIED = 100
HALVINGS = 30


class Estimate(NamedTuple):
    """A figure and its interval, which one sample does not have."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def below(self) -> float:
        return 0 if self.low is None else self.value - self.low

    @property
    def above(self) -> float:
        return 0 if self.high is None else self.high - self.value


def share(outcomes: Sequence[bool | None]) -> Estimate | None:
    """The share of outcomes that are true, or None if any is unknown."""
    if not outcomes or None in outcomes:
        return None
    return wilson(outcomes.count(True) / len(outcomes), len(outcomes))


def wilson(seen: float, count: int) -> Estimate:
    """Wilson's interval, which holds up for few samples and for shares near 0 or 1."""
    centre, scale = seen + Z**2 / (2 * count), 1 + Z**2 / count
    spread = Z * math.sqrt(seen * (1 - seen) / count + Z**2 / (4 * count**2))
    return Estimate(seen, max((centre - spread) / scale, 0), min((centre + spread) / scale, 1))


def mean(figures: Sequence[float | None]) -> Estimate | None:
    """The mean with a seeded bootstrap interval, or None if any figure is unknown."""
    known = [figure for figure in figures if figure is not None]
    if not known or len(known) < len(figures):
        return None
    if len(known) == 1:
        return Estimate(known[0])
    rng = random.Random(0)
    means = sorted(fmean(rng.choices(known, k=len(known))) for _ in range(RESAMPLES))
    return Estimate(fmean(known), means[RESAMPLES // 40], means[-RESAMPLES // 40])


def difference(one: Estimate, other: Estimate) -> Estimate:
    """One share less another, with Newcombe's interval."""
    value = one.value - other.value
    return Estimate(value, value - math.hypot(one.below, other.above), value + math.hypot(one.above, other.below))


@lru_cache(maxsize=4096)
def exact_difference(hits: int, count: int, other_hits: int, other_count: int) -> Estimate:
    """One share less another. Newcombe's interval, stretched to zero unless an exact test rules zero out too.

    Alone, that interval leaves out a true zero too often: one time in eight with two samples a side.
    """
    found = difference(wilson(hits / count, count), wilson(other_hits / other_count, other_count))
    low, high = found.value - found.below, found.value + found.above
    if (low > 0 or high < 0) and _chance_of_such_a_gap(hits, count, other_hits, other_count) > RISK:
        low, high = min(low, 0), max(high, 0)
    return Estimate(found.value, max(low, -1), min(high, 1))


def _chance_of_such_a_gap(hits: int, count: int, other_hits: int, other_count: int) -> float:
    """Barnard's test: how often two sides with one true rate differ as much, at the rate where that is most often."""

    def gap(one: int, other: int) -> float:
        pooled = (one + other) / (count + other_count)
        return (one / count - other / other_count) / math.sqrt(pooled * (1 - pooled)) if 0 < pooled < 1 else 0

    seen = abs(gap(hits, other_hits)) - 1e-9  # a tie must count, however it was rounded
    behind = []  # for each number of hits, how many of the other side's numbers are that far behind it
    other = 0
    for one in range(count + 1):
        while other <= other_count and gap(one, other) >= seen:
            other += 1
        behind.append(other)

    def chance_ahead(rate: float) -> float:
        fewer_than = [0, *accumulate(_binomial(other_count, rate))]
        return sum(chance * fewer_than[many] for chance, many in zip(_binomial(count, rate), behind, strict=True))

    # To be behind at one rate is to be ahead at its opposite. The rates lie closer together near 0 and 1.
    ahead = [chance_ahead(math.sin(math.pi / 2 * step / RATES_TRIED) ** 2) for step in range(1, RATES_TRIED)]
    return max(one + opposite for one, opposite in zip(ahead, reversed(ahead), strict=True))


def _binomial(count: int, rate: float) -> list[float]:
    """The chance of each number of hits, from none to all."""
    odds = math.log(rate / (1 - rate))
    steps = (odds + math.log((count - hits) / (hits + 1)) for hits in range(count))
    return [math.exp(each) for each in accumulate(steps, initial=count * math.log1p(-rate))]


def bounded_mean(figures: Sequence[float], least: float, most: float) -> Estimate:
    """The mean of figures that lie between two limits, with Gaffke's interval.

    It assumes nothing of how they are spread. Each end allows for one more figure, unseen, at its limit, so a few
    figures that happen to agree do not give a narrow interval.
    """
    low = least + _lowest_mean(frozenset(Counter([0, *(figure - least for figure in figures)]).items()))
    high = most - _lowest_mean(frozenset(Counter([0, *(most - figure for figure in figures)]).items()))
    return Estimate(fmean(figures), low, high)


@lru_cache(maxsize=4096)
def _lowest_mean(counted: frozenset[tuple[float, int]]) -> float:
    """The 2.5th percentile of a mean under random weights, by the saddlepoint method.

    `counted` has each figure's height above the limit, and how many figures have that height.
    """
    heights = dict(sorted(counted))
    if len(heights) == 1:
        return 0
    count = sum(heights.values())
    too_steep, too_flat = 0.0, 1.0
    for _ in range(HALVINGS):
        # Tilt the weights towards the low figures, until chance would tilt them so far one time in forty.
        flatness = (too_steep + too_flat) / 2
        tilted = {height: 1 / (flatness + (1 - flatness) * height) for height in heights}
        scale = count / sum(heights[height] * weight for height, weight in tilted.items())
        weights = [(height, times, scale * tilted[height]) for height, times in heights.items()]
        distance = math.sqrt(max(-2 * sum(times * math.log(weight) for _, times, weight in weights), 0))
        spread = math.sqrt(sum(times * (weight - 1) ** 2 for _, times, weight in weights))
        if distance > 1 and distance + math.log(spread / distance) / distance > Z:
            too_steep = flatness
        else:
            too_flat = flatness
    return sum(height * times * weight for height, times, weight in weights) / count
