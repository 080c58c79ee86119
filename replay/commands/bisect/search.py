"""Finds, from noisy forks, the turn after which good outcomes became rare, and chooses where to fork next.

A fork at turn T makes T live and keeps the turns before it. Turn K is the answer when forks at K or earlier are often
good and later ones rarely are. That takes a later fork to show, so the last of the turns is never named: to let the
recording's last turn N be the answer, include N + 1, the fork that keeps everything. That the recorded run went badly
is not counted as evidence. If it were, a failure that no fork reproduces would be blamed on the last turn.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import log2
from operator import mul
from typing import Literal, NamedTuple

from replay.commands.options import CONFIDENCE

# How many of the likeliest ways in which the forks under way may end are weighed.
MOST_FUTURES = 8
# A fork takes time and one of the allowed forks even when it is free. This is that price, in mean costs of a fork.
OVERHEAD = 1.0

# What is believed before any fork. The steps share what these leave. After a change to any weight here, run
# benchmarks/bisect_simulation.py: what makes a false turn rarer makes a true one dearer.
FLAT_PRIOR = 0.2
SLOPE_PRIOR = 0.15
NEVER_PRIOR = 0.08

# Each rate with its relative weight. None is 0 or 1, so no outcome rules an answer out for good.
RATES_BEFORE = {0.3: 1, 0.5: 2, 0.7: 3, 0.85: 3, 0.98: 2}
RATES_AFTER = {0.02: 8, 0.1: 6, 0.2: 2, 0.35: 1, 0.5: 0.5}
# Middling rates weigh the most, since theirs are the streaks of luck that look like a step.
FLAT_RATES = {0.2: 1.5, 0.3: 2, 0.4: 2, 0.5: 2, 0.65: 1.5, 0.8: 0.7, 0.9: 0.3, 0.98: 0.3}
NEVER_RATES = {0.02: 2, 0.1: 1}
# Each gradual fall, by the shares of the run at which it starts and ends.
SLOPES = [(0, 1), (0, 0.5), (0.25, 0.75), (0.5, 1)]
# A fall over fewer places than this is hardly other than a step, and would keep any step from being named.
SHORTEST_SLOPE = 6

AnswerKind = Literal["turn", "no single turn", "never going to work", "undecided"]


class Answer(NamedTuple):
    """What the forks so far say.

    `turn` is set only when `kind` is "turn". `probability` is that of the answer, or of `likeliest_turn` while
    undecided. `before` and `after` are the estimated rates of good forks on either side of that turn, or at the first
    and last turns when the answer is that there is no such turn.
    """

    kind: AnswerKind
    turn: int | None
    probability: float
    before: float
    after: float
    likeliest_turn: int


class TurnEvidence(NamedTuple):
    """The probability that a turn is the answer, and the forks made at it."""

    turn: int
    probability: float
    forks: int
    good: int


class Search:
    """A search over the turns at which a fork can be made. `costs` gives the relative cost of a fork at each.

    Where `turns` has a gap, the turn before the gap stands for the turns in it.
    """

    def __init__(
        self, turns: Sequence[int], costs: Mapping[int, float] | None = None, confidence: float = CONFIDENCE
    ) -> None:
        if not turns or any(earlier >= later for earlier, later in pairwise(turns)):
            raise ValueError("a search needs at least one turn, and its turns in ascending order")
        if not 0 < confidence < 1:
            raise ValueError(f"the confidence must be above 0 and below 1, not {confidence}")
        self.turns = list(turns)
        self.confidence = confidence
        self._places = {turn: place for place, turn in enumerate(turns)}
        self._prices = _prices([costs[turn] if costs else 1.0 for turn in turns])
        self._belief = Belief.at_first(len(turns))
        self._forks: Counter[int] = Counter()
        self._good: Counter[int] = Counter()

    def add(self, turn: int, good: bool) -> None:
        """Count the outcome of one fork."""
        _, self._belief = self._belief.after(self._place(turn), good)
        self._forks[turn] += 1
        self._good[turn] += good

    def next_turn(self, pending: Sequence[int] = ()) -> int:
        """The turn where a fork should tell the most for its cost, beyond what the forks under way will tell."""
        gains = [0.0] * len(self.turns)
        for chance, belief in self._futures(pending):
            gains = [gain + chance * more for gain, more in zip(gains, belief.information(), strict=True)]
        return max(self.turns, key=lambda turn: gains[self._places[turn]] / self._prices[self._places[turn]])

    def answer(self) -> Answer:
        belief = self._belief
        spread = belief.spread()
        steps = belief.steps() or [spread._replace(probability=0.0)]  # a single turn has no step
        place = max(range(len(steps)), key=lambda place: steps[place].probability)
        turn = self.turns[place]
        likeliest = max(
            Answer("never going to work", None, *belief.never.summary(), turn),
            Answer("no single turn", None, *spread, turn),
            Answer("turn", turn, *steps[place], turn),
            key=lambda answer: answer.probability,
        )
        # A low confidence can be met by the prior alone, which says nothing about this run.
        if self._forks and likeliest.probability >= self.confidence:
            return likeliest
        return Answer("undecided", None, *steps[place], turn)

    @property
    def is_settled(self) -> bool:
        return self.answer().kind != "undecided"

    def by_turn(self) -> list[TurnEvidence]:
        """One row for each turn. What the probabilities lack of 1 belongs to the answers that name no turn."""
        probabilities = [*(step.probability for step in self._belief.steps()), 0.0]
        return [
            TurnEvidence(turn, probability, self._forks[turn], self._good[turn])
            for turn, probability in zip(self.turns, probabilities, strict=True)
        ]

    def _place(self, turn: int) -> int:
        if turn not in self._places:
            raise ValueError(f"turn {turn} is not among the turns of this search")
        return self._places[turn]

    def _futures(self, pending: Sequence[int]) -> list[tuple[float, "Belief"]]:
        """What may be believed once the forks under way have ended, each with its chance."""
        futures = [(1.0, self._belief)]
        for turn in pending:
            branches = []
            for chance, belief in futures:
                for good in (True, False):
                    chance_of_outcome, later = belief.after(self._place(turn), good)
                    branches.append((chance * chance_of_outcome, later))
            futures = sorted(branches, key=lambda branch: -branch[0])[:MOST_FUTURES]
        return futures


def _prices(costs: list[float]) -> list[float]:
    if not all(0 <= cost < float("inf") for cost in costs):
        raise ValueError("the cost of a fork must be a finite number, zero or more")
    mean = sum(costs) / len(costs)
    return [OVERHEAD + (cost / mean if mean else 0.0) for cost in costs]


# The posterior: the ways in which the rate of good forks may fall over a run, and their weights.
#
# A place is an index into the turns at which a fork can be made. Rates lie on a grid, so every sum is exact.


class FallEstimate(NamedTuple):
    """How likely a shape is, and the mean rates of good forks before and after its fall."""

    probability: float
    before: float
    after: float


class Fall(NamedTuple):
    """The rate is `before` up to the place `start`, `after` from `end` on, and falls evenly between them.

    `weights` holds the probability of this shape together with each pair of rates.
    """

    start: float
    end: float
    befores: Sequence[float]
    afters: Sequence[float]
    weights: Sequence[float]

    def fallen(self, place: int) -> float:
        """The share of the fall that lies before this place."""
        if place <= self.start:
            return 0.0
        return 1.0 if place >= self.end else (place - self.start) / (self.end - self.start)

    def times_likelihood(self, place: int, good: bool) -> "Fall":
        fallen = self.fallen(place)
        if fallen in (0, 1):
            rates = self.afters if fallen else self.befores
        else:
            rates = [
                before + (after - before) * fallen for before, after in zip(self.befores, self.afters, strict=True)
            ]
        chances = rates if good else [1 - rate for rate in rates]
        return Fall(self.start, self.end, self.befores, self.afters, list(map(mul, self.weights, chances)))

    def split(self, place: int) -> list["Fall"]:
        """A stretch of steps as those before this place and those from it on."""
        if not self.start < place < self.end:
            return [self]
        fallen = self.fallen(place)
        return [self._replace(end=place).scaled(fallen), self._replace(start=place).scaled(1 - fallen)]

    def scaled(self, factor: float) -> "Fall":
        return Fall(self.start, self.end, self.befores, self.afters, [weight * factor for weight in self.weights])

    def summary(self) -> FallEstimate:
        probability = sum(self.weights)
        if not probability:  # hundreds of forks against it can round every weight to zero
            return FallEstimate(0.0, 0.0, 0.0)
        before, after = (sum(map(mul, self.weights, rates)) / probability for rates in (self.befores, self.afters))
        return FallEstimate(min(probability, 1.0), before, after)  # rounding can carry a sum past 1


class Belief(NamedTuple):
    """A probability for each way to fall.

    No fork tells apart the steps between two neighbouring places that were tried, so they are kept as one stretch and
    share its weights evenly. The work of an update then grows with the forks, and not with the length of the run.
    """

    stretches: list[Fall]  # in order; each holds a step right after every place from `start` up to, but not, `end`
    gradual: list[Fall]  # the flat rate and the slopes
    never: Fall

    @staticmethod
    def at_first(places: int) -> "Belief":
        last = places - 1
        pairs = {
            (before, after): weight * other_weight
            for before, weight in RATES_BEFORE.items()
            for after, other_weight in RATES_AFTER.items()
            if after <= before * 0.6
        }
        slopes = [(start * last, end * last) for start, end in SLOPES if (end - start) * last >= SHORTEST_SLOPE]
        step_prior = 1 - FLAT_PRIOR - SLOPE_PRIOR - NEVER_PRIOR
        belief = Belief(
            [_fall(0, last, pairs, step_prior)] if last else [],
            [_level(FLAT_RATES, FLAT_PRIOR), *(_fall(*slope, pairs, SLOPE_PRIOR / len(slopes)) for slope in slopes)],
            _level(NEVER_RATES, NEVER_PRIOR),
        )
        return belief._normalised()[1]

    def after(self, place: int, good: bool) -> tuple[float, "Belief"]:
        """The chance of this outcome of a fork at this place, and what to believe after it."""
        return Belief(
            [part.times_likelihood(place, good) for stretch in self.stretches for part in stretch.split(place)],
            [fall.times_likelihood(place, good) for fall in self.gradual],
            self.never.times_likelihood(place, good),
        )._normalised()

    def steps(self) -> list[FallEstimate]:
        """The step right after each place but the last."""
        steps = []
        for stretch in self.stretches:
            probability, before, after = stretch.summary()
            length = round(stretch.end - stretch.start)
            steps += [FallEstimate(probability / length, before, after)] * length
        return steps

    def spread(self) -> FallEstimate:
        """The flat rate and the slopes as one answer."""
        parts = [fall.summary() for fall in self.gradual]
        shares, befores, afters = zip(*parts, strict=True)
        return Fall(0, 1, befores, afters, shares).summary()

    def information(self) -> list[float]:
        """For each place, the bits that a fork there is expected to tell about which way the rate falls.

        That is the entropy of the fork's outcome, less what would be left of it if the way were known.
        """
        stretches = [(round(stretch.end - stretch.start), stretch.summary()) for stretch in self.stretches]
        # From one place to the next only one step changes sides, so running sums keep this linear.
        rates = [sum(probability * before for _, (probability, before, _) in stretches)]
        noises = [sum(probability * _entropy(before) for _, (probability, before, _) in stretches)]
        for length, (probability, before, after) in stretches:
            rate_change = probability / length * (after - before)
            noise_change = probability / length * (_entropy(after) - _entropy(before))
            for _ in range(length):
                rates.append(rates[-1] + rate_change)
                noises.append(noises[-1] + noise_change)
        for fall in [*self.gradual, self.never]:
            probability, before, after = fall.summary()
            for place in range(len(rates)):
                rate = before + (after - before) * fall.fallen(place)
                rates[place] += probability * rate
                noises[place] += probability * _entropy(rate)
        return [_entropy(rate) - noise for rate, noise in zip(rates, noises, strict=True)]

    def _normalised(self) -> tuple[float, "Belief"]:
        total = sum(sum(fall.weights) for fall in [*self.stretches, *self.gradual, self.never])
        stretches, gradual = ([fall.scaled(1 / total) for fall in falls] for falls in (self.stretches, self.gradual))
        return total, Belief(stretches, gradual, self.never.scaled(1 / total))


def _fall(start: float, end: float, pairs: dict[tuple[float, float], float], probability: float) -> Fall:
    befores, afters = zip(*pairs, strict=True)
    return Fall(start, end, befores, afters, list(pairs.values())).scaled(probability / sum(pairs.values()))


def _level(rates: Mapping[float, float], probability: float) -> Fall:
    return _fall(0, 1, {(rate, rate): weight for rate, weight in rates.items()}, probability)


def _entropy(rate: float) -> float:
    return -rate * log2(rate) - (1 - rate) * log2(1 - rate) if 0 < rate < 1 else 0.0
