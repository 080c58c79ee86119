"""Prints how often a verdict is false, for docs/benchmarks.md. The shipped `weigh` judges seeded draws.

Name parts to run only those: one_run, folders, power. The exit status is 1 if false verdicts pass 5% beyond noise.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from random import Random

from simulating import parsed_options, print_tables

from replay.commands.forking.evidence import Counts, Sides, Verdict, weigh
from replay.commands.intervals import RISK

EFFECT = 0.3
BASE_RATES = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)
SAMPLES = (1, 2, 3, 4, 5, 10, 20, 50)
FOLDERS = ((2, 3), (3, 10), (5, 3), (8, 1), (8, 3), (20, 3), (50, 3))  # runs, and samples a side of each

Row = tuple[str, ...]
Rates = tuple[float, float]  # a run's chance of a good fork, with the change and without
World = Callable[[Random], Rates]  # draws a run
Loss = Callable[
    [bool, bool], float
]  # the chance that a fork cannot be judged, from whether it has the change and is good

LOSSES: dict[str, Loss] = {
    "None": lambda changed, good: 0,
    "Half of the change's, at random": lambda changed, good: 0.5 * changed,
    "Half of the control's, at random": lambda changed, good: 0.5 * (not changed),
    "Half of both, at random": lambda changed, good: 0.5,
    "Half of the change's good forks": lambda changed, good: 0.5 * (changed and good),
    "All the change's good forks": lambda changed, good: changed and good,
    "All the change's bad forks": lambda changed, good: changed and not good,
    "All the control's good forks": lambda changed, good: not changed and good,
    "All the control's bad forks": lambda changed, good: not changed and not good,
}


def alike(rate: float, effect: float = 0) -> World:
    return lambda random: (rate + effect, rate)


def spread(random: Random) -> Rates:
    """Most runs nearly always fail or nearly always succeed."""
    rate = random.betavariate(0.3, 0.3)
    return rate, rate


def unrelated(random: Random) -> Rates:
    return random.random(), random.random()


def all_or_nothing(random: Random) -> Rates:
    return random.choice([(1, 0), (0, 1)])


def lopsided(random: Random) -> Rates:
    return (0, 1) if random.random() < 0.2 else (0.25, 0)


def spread_and_helped(random: Random) -> Rates:
    rate = random.uniform(0, 1 - EFFECT)
    return rate + EFFECT, rate


def some_rescued(random: Random) -> Rates:
    return (1, 0) if random.random() < EFFECT else spread(random)


NO_EFFECT: dict[str, World] = {
    "All runs at 50%": alike(0.5),
    "Runs from 0% to 100%, mostly near the ends": spread,
    "Each side of each run at a rate of its own": unrelated,
    "Half always rescued, half always broken": all_or_nothing,
    "Four in five gain 25 points, and one loses 100": lopsided,
}


def forks(random: Random, samples: int, rate: float, changed: bool, loss: Loss) -> Counts:
    outcomes = [random.random() < rate for _ in range(samples)]
    return Counts.of(None if random.random() < loss(changed, good) else good for good in outcomes)


@lru_cache(maxsize=100_000)
def verdict_on(runs: tuple[Sides, ...]) -> Verdict:
    return weigh(runs).verdict


class Simulation:
    def __init__(self, trials: int, seed: str) -> None:
        self.trials, self.seed = trials, seed
        self.most_false = 0.0

    @property
    def is_within_noise(self) -> bool:
        """Three standard errors, since the worst of hundreds of cases is taken."""
        return self.most_false <= RISK + 3 * math.sqrt(RISK * (1 - RISK) / self.trials)

    def share(self, wanted: Sequence[Verdict], world: World, runs: int, samples: int, lost: str = "None") -> float:
        """The share of experiments that end in one of these verdicts."""
        random, loss, found = Random(f"{self.seed} {runs} {samples} {lost}"), LOSSES[lost], 0
        for _ in range(self.trials):
            rates = [world(random) for _ in range(runs)]
            drawn = [
                (forks(random, samples, change, True, loss), forks(random, samples, control, False, loss))
                for change, control in rates
            ]
            found += verdict_on(tuple(sorted(drawn))) in wanted
        return found / self.trials

    def false_verdicts(self, world: World, runs: int, samples: int, lost: str = "None") -> float:
        share = self.share(("helped", "hurt"), world, runs, samples, lost)
        self.most_false = max(self.most_false, share)
        return share

    def one_run(self) -> Iterator[Row]:
        yield from head("Forks that cannot be judged", *map(str, SAMPLES))
        for lost in LOSSES:
            worst = (max(self.false_verdicts(alike(rate), 1, size, lost) for rate in BASE_RATES) for size in SAMPLES)
            yield lost, *map(percent, worst)

    def folders(self) -> Iterator[Row]:
        yield from head("Runs", *(f"{runs} x {samples}" for runs, samples in FOLDERS))
        for title, world in NO_EFFECT.items():
            yield title, *(percent(self.false_verdicts(world, *size)) for size in FOLDERS)
        for lost in (
            "Half of the change's, at random",
            "Half of the control's, at random",
            "All the change's good forks",
        ):
            shares = (self.false_verdicts(lopsided, *size, lost) for size in FOLDERS)
            yield f"The same, with unjudged forks: {lost.lower()}", *map(percent, shares)

    def power(self) -> Iterator[Row]:
        sizes = (5, 10, 20, 50, 100)
        yield from head("One run", *map(str, sizes))
        for title, rate, lost in (
            ("From 0% to 30%", 0, "None"),
            ("From 35% to 65%", 0.35, "None"),
            ("From 35% to 65%, with half of the change's forks unjudged", 0.35, "Half of the change's, at random"),
        ):
            yield title, *(percent(self.share(["helped"], alike(rate, EFFECT), 1, size, lost)) for size in sizes)
        yield ()
        folders = ((8, 3), (12, 3), (20, 1), (20, 3), (20, 10), (50, 3))
        yield from head("A folder", *(f"{runs} x {samples}" for runs, samples in folders))
        for title, world in (
            ("Each run gains 30 points, from between 0% and 70%", spread_and_helped),
            ("Three runs in ten are always rescued", some_rescued),
        ):
            yield title, *(percent(self.share(["helped"], world, *size)) for size in folders)


def head(*titles: str) -> Iterator[Row]:
    yield titles
    yield ("---",) * len(titles)


def percent(share: float) -> str:
    return f"{share:.1%}"


def main() -> None:
    options = parsed_options(__doc__, ("one_run", "folders", "power"), trials=1000)
    simulation = Simulation(options.trials, options.seed)
    for name in options.parts:
        print_tables(getattr(simulation, name)())
    if not simulation.is_within_noise:
        sys.exit(f"false verdicts reached {percent(simulation.most_false)}, and the target is {percent(RISK)}")


if __name__ == "__main__":
    main()
