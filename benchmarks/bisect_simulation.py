"""Prints how often `bisect` is right, for docs/benchmarks.md. Each fork is a seeded draw, so no model is called.

Name parts to run only those: methods, steps, declines, flats, calibration, lengths.
"""

import statistics
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from random import Random
from typing import NamedTuple

from simulating import parsed_options, print_tables

from replay.commands.bisect.search import Answer, Search
from replay.commands.options import MAX_FORKS

TURNS = 32
SCAN_FORKS = 8
Row = tuple[str, ...]


class World(NamedTuple):
    """The chance of a good fork at each turn from 1, and at last of the fork that keeps every turn."""

    rates: list[float]
    culprit: int | None = None

    def fork(self, turn: int, random: Random) -> bool:
        return random.random() < self.rates[turn - 1]


class Trial(NamedTuple):
    culprit: int | None
    answer: Answer
    forks: int


Worlds = Callable[[Random], World]


def step(before: float, after: float, at: int | None = None, turns: int = TURNS) -> Worlds:
    def draw(random: Random) -> World:
        culprit = at or random.randint(1, turns)
        return World([before] * culprit + [after] * (turns + 1 - culprit), culprit)

    return draw


def flat(rate: float) -> Worlds:
    return lambda _: World([rate] * (TURNS + 1))


def decline(length: int) -> Worlds:
    """From 80% to 10% in equal parts over this many turns, anywhere in the run."""

    def draw(random: Random) -> World:
        start = random.randint(0, TURNS - length)
        return World([0.8 - 0.7 * min(1, max(0, (place - start) / length)) for place in range(TURNS + 1)])

    return draw


def mixture(random: Random) -> World:
    """Seven in ten are steps, with rates that are not on the search's grid. The rest have no turn to find."""
    falling = step(random.uniform(0.4, 1), random.uniform(0, 0.2))
    [worlds] = random.choices([falling, flat(random.random()), decline(random.randint(8, TURNS))], [7, 2, 1])
    return worlds(random)


def search(world: World, random: Random, jobs: int = 1) -> Trial:
    """Forks end in the order they began. Those under way when the search settles count too, and can unsettle it."""
    turns = range(1, len(world.rates) + 1)
    searching = Search(turns, {turn: len(turns) - turn for turn in turns})  # a fork costs its live turns
    pending: deque[int] = deque()
    forks = 0
    while True:
        while len(pending) < jobs and forks < MAX_FORKS and not searching.is_settled:
            pending.append(searching.next_turn(pending))
            forks += 1
        if not pending:
            return Trial(world.culprit, searching.answer(), forks)
        turn = pending.popleft()
        searching.add(turn, world.fork(turn, random))


def halve(world: World, random: Random, votes: int = 1) -> tuple[int, int]:
    """The turn that halving names, and its forks. Each step goes by the majority of `votes` forks."""
    good, bad, forks = 1, len(world.rates), 0
    while bad - good > 1:
        middle = (good + bad) // 2
        forks += votes
        if sum(world.fork(middle, random) for _ in range(votes)) > votes / 2:
            good = middle
        else:
            bad = middle
    return good, forks


def scan(world: World, random: Random) -> tuple[int, int]:
    """Forks as often at every turn, and names the step that fits with the least squared error."""
    goods = [sum(world.fork(turn, random) for _ in range(SCAN_FORKS)) for turn in range(1, TURNS + 1)]
    goods.append(0)  # a scan takes the recorded run's failure for granted, as halving does

    def fit(turn: int) -> float:
        return sum(sum(side) ** 2 / len(side) for side in (goods[:turn], goods[turn:]))

    return max(range(1, TURNS + 1), key=fit), TURNS * SCAN_FORKS


def share(hits: list[bool]) -> str:
    return f"{statistics.mean(hits):.1%}"


def head(*titles: str) -> list[Row]:
    return [titles, ("---",) * len(titles)]


def searches(worlds: Worlds, randoms: list[Random], jobs: int = 1) -> list[Trial]:
    return [search(worlds(random), random, jobs) for random in randoms]


def outcomes(trials: list[Trial]) -> Row:
    named = [trial.answer.turn == trial.culprit if trial.answer.turn else None for trial in trials]
    kinds = ("no single turn", "never going to work", "undecided")
    return (
        share([right is True for right in named]) if trials[0].culprit else "",
        share([right is False for right in named]),
        *(share([trial.answer.kind == kind for trial in trials]) for kind in kinds),
        f"{statistics.median(trial.forks for trial in trials):g}",
    )


OUTCOMES = ("Right turn", "Wrong turn", "No single turn", "Never going to work", "Undecided", "Median forks")
Seeds = Callable[[str], list[Random]]


def methods(seeds: Seeds) -> Iterator[Row]:
    yield from head("Method", "Right turn", "Wrong turn", "Median forks")
    worlds = step(0.8, 0.1)
    for title, jobs in {"`bisect`": 1, "`bisect`, 4 jobs at once": 4}.items():
        right, wrong, *_, forks = outcomes(searches(worlds, seeds(title), jobs))
        yield title, right, wrong, forks
    for title, method in {
        "Plain halving": halve,
        "Halving, by the majority of 5 forks": partial(halve, votes=5),
        f"A scan at {SCAN_FORKS} a turn": scan,
    }.items():
        hits, counts = [], []
        for random in seeds(title):
            world = worlds(random)
            turn, count = method(world, random)
            hits.append(turn == world.culprit)
            counts.append(count)
        yield title, share(hits), share([not hit for hit in hits]), f"{statistics.median(counts):g}"


def steps(seeds: Seeds) -> Iterator[Row]:
    yield from head("Good forks", *OUTCOMES)
    for title, worlds in {
        "100% to 0%": step(1, 0),
        "80% to 10% at the first turn": step(0.8, 0.1, at=1),
        "80% to 10% at the last turn": step(0.8, 0.1, at=TURNS),
        "50% to 10%": step(0.5, 0.1),
        "80% to 40%": step(0.8, 0.4),
    }.items():
        yield title, *outcomes(searches(worlds, seeds(title)))


def declines(seeds: Seeds) -> Iterator[Row]:
    yield from head("From 80% to 10%, evenly", "Names a turn", *OUTCOMES[2:])
    for length in (TURNS, 8):
        title = f"Over {length} turns"
        yield title, *outcomes(searches(decline(length), seeds(title)))[1:]


def flats(seeds: Seeds) -> Iterator[Row]:
    yield from head("Good forks at every turn", "Names a turn", *OUTCOMES[2:])
    for rate in (0, 0.1, 0.3, 0.5, 0.8, 1):
        title = f"{rate:.0%}"
        yield title, *outcomes(searches(flat(rate), seeds(title)))[1:]


def calibration(seeds: Seeds) -> Iterator[Row]:
    yield from head("Stated probability of the likeliest turn", "Searches", "Mean stated", "Right")
    trials = searches(mixture, [random for batch in "abc" for random in seeds(f"calibration {batch}")])
    guesses = [trial for trial in trials if trial.answer.kind in ("turn", "undecided")]
    for low, high in pairwise((0, 0.2, 0.5, 0.9, 1)):
        if band := [trial for trial in guesses if low <= trial.answer.probability < high]:
            stated = statistics.mean(trial.answer.probability for trial in band)
            right = share([trial.answer.likeliest_turn == trial.culprit for trial in band])
            yield f"{low:.0%} to {high:.0%}", str(len(band)), f"{stated:.1%}", right


def lengths(seeds: Seeds) -> Iterator[Row]:
    yield from head("Turns", *OUTCOMES)
    for turns in (4, 100, 500):
        randoms = seeds(f"{turns} turns")[::2]  # long searches are slow to simulate
        yield str(turns), *outcomes(searches(step(0.8, 0.1, turns=turns), randoms))


def main() -> None:
    parts = {part.__name__: part for part in (methods, steps, declines, flats, calibration, lengths)}
    options = parsed_options(__doc__, parts, trials=500)

    def seeds(title: str) -> list[Random]:
        return [Random(f"{options.seed} {title} {trial}") for trial in range(options.trials)]

    for name in options.parts:
        print_tables(parts[name](seeds))


if __name__ == "__main__":
    main()
