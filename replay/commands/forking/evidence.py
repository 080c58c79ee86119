"""Whether a change helped: what the grades of its forks and of its control's support, for one run or for many.

A fork that could not be judged is never dropped, since what kept it from being judged may depend on how it went.
Each interval reaches from where those forks all count against the change to where they all count for it.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple, Self

from replay.commands.intervals import Estimate, bounded_mean, exact_difference, wilson
from replay.values import plural

NARROW = 0.15  # an interval that stays so close to no effect is an answer in itself

Verdict = Literal["helped", "hurt", "no difference", "unjudged", "too few"]
FINDINGS: dict[Verdict, str] = {"helped": "helped", "hurt": "hurt", "no difference": "made little or no difference"}


class Counts(NamedTuple):
    """The grades of one run's forks on one side. A fork that was never made is not among them."""

    good: int = 0
    bad: int = 0
    unjudged: int = 0

    @classmethod
    def of(cls, grades: Iterable[bool | None]) -> Self:
        """Count grades, of which None is "cannot tell"."""
        listed = list(grades)
        return cls(listed.count(True), listed.count(False), listed.count(None))

    @property
    def judged(self) -> int:
        return self.good + self.bad

    @property
    def made(self) -> int:
        return self.judged + self.unjudged

    @property
    def at_worst(self) -> "Counts":
        return Counts(self.good, self.bad + self.unjudged)

    @property
    def at_best(self) -> "Counts":
        return Counts(self.good + self.unjudged, self.bad)


class Evidence(NamedTuple):
    """Each figure's value is of the judged forks, and its interval allows for the others. None is unknown."""

    good: Estimate | None
    control: Estimate | None
    effect: Estimate | None
    verdict: Verdict
    sentence: str


Sides = tuple[Counts, Counts]  # of one run: the change's forks, and the control's


def weigh(runs: Iterable[Sides]) -> Evidence:
    """Compare a change with its control. With several runs, each counts once, and the intervals are over runs."""
    every = list(runs)
    good, control = share_good(sides[0] for sides in every), share_good(sides[1] for sides in every)
    compared = [(change, without) for change, without in every if change.made and without.made]
    unjudged = sum(side.unjudged for sides in compared for side in sides)
    made = sum(side.made for sides in compared for side in sides)
    not_judged = f"{unjudged} of {plural(made, 'fork')} could not be judged"

    of_judged = _effect([(change, without) for change, without in compared if change.judged and without.judged])
    at_worst = _effect([(change.at_worst, without.at_best) for change, without in compared])
    at_best = _effect([(change.at_best, without.at_worst) for change, without in compared])
    if not (of_judged and at_worst and at_best):
        why = "the change or its control has no fork that could be judged."
        if unjudged:
            return Evidence(good, control, None, "unjudged", f"There is no verdict, because {not_judged}: {why}")
        return Evidence(good, control, None, "too few", f"There are too few samples to tell: {why}")

    effect = _spanning(of_judged.value, at_worst, at_best)
    verdict = _verdict(effect)
    if verdict == "too few" and unjudged and any(_verdict(each) in FINDINGS for each in (of_judged, at_worst, at_best)):
        verdict = "unjudged"
        sentence = (
            f"There is no verdict, because {not_judged}: as they are counted, the share of good forks moved by "
            f"{_points(at_worst.value)} to {_points(at_best.value)} points ({_interval(effect, len(compared))})."
        )
        return Evidence(good, control, effect, verdict, sentence)

    too_few = f"There are too few {'runs' if len(compared) > 1 else 'samples'} to tell"
    opening = f"The change {FINDINGS[verdict]}" if verdict in FINDINGS else too_few
    moved = f"the share of good forks moved by {_points(effect.value)} points ({_interval(effect, len(compared))})"
    caveat = f" {not_judged}, and the interval counts them both ways." if unjudged else ""
    return Evidence(good, control, effect, verdict, f"{opening}: {moved}.{caveat}")


def share_good(runs: Iterable[Counts]) -> Estimate | None:
    """The share of one side's forks that are good, or None if none was judged. Each run counts once."""
    forked = [counts for counts in runs if counts.made]
    if not any(counts.judged for counts in forked):
        return None
    at_worst, at_best = _share([each.at_worst for each in forked]), _share([each.at_best for each in forked])
    return _spanning(fmean(each.good / each.judged for each in forked if each.judged), at_worst, at_best)


def _share(runs: Sequence[Counts]) -> Estimate:
    shares = [counts.good / counts.judged for counts in runs]
    return wilson(shares[0], runs[0].judged) if len(runs) == 1 else bounded_mean(shares, 0, 1)


def _effect(runs: Sequence[Sides]) -> Estimate | None:
    if len(runs) == 1:
        change, control = runs[0]
        return exact_difference(change.good, change.judged, control.good, control.judged)
    effects = [change.good / change.judged - control.good / control.judged for change, control in runs]
    return bounded_mean(effects, -1, 1) if effects else None


def _spanning(value: float, at_worst: Estimate, at_best: Estimate) -> Estimate:
    assert at_worst.low is not None
    assert at_best.high is not None
    return Estimate(value, min(at_worst.low, value), max(at_best.high, value))


def _verdict(effect: Estimate) -> Verdict:
    assert effect.low is not None
    assert effect.high is not None
    if effect.low > 0:
        return "helped"
    if effect.high < 0:
        return "hurt"
    return "no difference" if max(-effect.low, effect.high) <= NARROW else "too few"


def _interval(effect: Estimate, runs: int) -> str:
    ends = f"{_points(effect.value - effect.below)} to {_points(effect.value + effect.above)}"
    return f"95% interval {ends}{f', over {runs} runs' if runs > 1 else ''}"


def _points(share: float) -> str:
    points = round(100 * share)
    return f"{points:+}" if points else "0"
