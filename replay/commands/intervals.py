"""Shares and means, with their 95% confidence intervals."""

import math
import random
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

Z = 1.96
RESAMPLES = 2000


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
