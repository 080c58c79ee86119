"""How the cap that `tune` gives does on new tasks: on made-up runs, and on many splits of the public runs.

`python benchmarks/tune_simulation.py` prints the tables of docs/tune.md. All draws are seeded.
"""

import math
import random
from array import array
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from statistics import fmean, stdev

from measuring import DATA

from replay.commands.corpus import Corpus
from replay.commands.options import Options
from replay.commands.tune.calibration import LineFigures, recommend, solved_needed, tasks_of
from replay.commands.tune.profiles import COST_CAP, LOWEST_COST_CAP, TURN_CAP, Needs, Profile, profile_of
from replay.guards.base import NextTurn

TRIALS, SPLITS = 400, 1000
SHARE_TO_TUNE_ON = 0.7
HEAD = """\
| Runs | Aim | False alarms | Cost cap chosen | Turns at stake | Over a turn cap | Money at stake | Over a turn cap |
|---|--:|--:|--:|--:|--:|--:|--:|"""
PUBLIC = {
    "`swebench-mini`": ["coding/swebench-mini"],
    "`terminal-bench`": ["coding/terminal-bench"],
    "`intercode`": ["coding/intercode"],
    "`tau-bench`": ["runs/tau-bench"],
    "`tau2-bench`": ["runs/tau2-bench"],
    "`tau2-bench`, airline runs with a cost": ["runs/tau2-bench/[cg]*_airline.json"],
}

Split = tuple[list[Profile], list[Profile]]  # the runs to tune on, and new ones
World = Callable[[random.Random, bool], list[tuple[int, float]]]  # a task's runs: turns, and dollars for a first turn


def _turns(dice: random.Random, solved: bool) -> int:
    return math.ceil(dice.lognormvariate(2.5, 0.5) if solved else dice.lognormvariate(3, 0.6))


def _priced(spread: float, failed: float = 1) -> World:
    """Runs whose prices vary by this spread. A failed run's turns cost `failed` times as much."""
    return lambda dice, solved: [(_turns(dice, solved), dice.lognormvariate(-4, spread) * (1 if solved else failed))]


def _five_alike(dice: random.Random, solved: bool) -> list[tuple[int, float]]:
    turns = _turns(dice, solved)
    return [(math.ceil(turns * dice.lognormvariate(0, 0.3)), 0) for _ in range(5)]


WORLDS: dict[str, World] = {
    "No costs": lambda dice, solved: [(_turns(dice, solved), 0)],
    "No costs, many ties": lambda dice, solved: [(10 * math.ceil(_turns(dice, solved) / 10), 0)],
    "No costs, five like runs a task": _five_alike,
    "Failed runs have dearer turns": _priced(0.3, failed=2),
    "Prices vary a little": _priced(0.3),
    "Prices vary widely": _priced(1),
    "Failed runs have cheaper turns": _priced(0.3, failed=1 / 3),
}


def made_up(world: World, count: int, dice: random.Random) -> list[list[Profile]]:
    """Tasks, of which two in three are solved. A turn costs more as its run grows."""
    tasks: list[list[Profile]] = []
    for number in range(count):
        solved = number % 3 > 0
        tasks.append([])
        for turns, price in world(dice, solved):
            spent = array("d", (price * made * (1 + made / 20) for made in range(turns + 1)))
            needs = {TURN_CAP: Needs(1), COST_CAP: Needs(LOWEST_COST_CAP)}
            for turn in (NextTurn(made + 1, 1, False, None) for made in range(turns)):
                needs[TURN_CAP].note(turn, turn.number)
                needs[COST_CAP].note(turn, spent[turn.number])
            tasks[-1].append(Profile(solved, str(number), b"", b"", turns, needs, None, spent, False))
    return tasks


def made_up_splits(world: World, trials: int) -> Iterator[Split]:
    """300 runs to tune on and 300 new ones, drawn from many."""
    dice = random.Random(0)
    tasks = made_up(world, 6 * trials, dice)
    count = 300 // len(tasks[0])
    for _ in range(trials):
        yield _split(dice.sample(tasks, 2 * count), count)


def public_tasks(patterns: list[str]) -> list[list[Profile]]:
    paths = sorted(path for pattern in patterns for path in DATA.glob(pattern))
    labels = Path(paths[0], "labels.csv")
    corpus = Corpus(paths, Options(labels=labels if labels.is_file() else None), lambda warning: None)
    return tasks_of([run for run in corpus.map(profile_of) if run])


def public_splits(tasks: list[list[Profile]]) -> Iterator[Split]:
    dice = random.Random(0)
    for _ in range(SPLITS):
        yield _split(dice.sample(tasks, len(tasks)), round(SHARE_TO_TUNE_ON * len(tasks)))


def _split(tasks: list[list[Profile]], count: int) -> Split:
    return [run for task in tasks[:count] for run in task], [run for task in tasks[count:] for run in task]


class Trials:
    """What the recommended cap, and the turn cap from the same runs, did on the new runs of each split."""

    def __init__(self, splits: Iterable[Split], aim: Fraction) -> None:
        self.pairs: list[tuple[LineFigures, LineFigures]] = []
        self.cost_caps = 0
        for known, new in splits:
            if sum(run.solved for run in known) >= solved_needed(aim) and len({run.solved for run in new}) == 2:
                tuning = recommend(known, aim)
                best, turn_cap = (LineFigures().add(cap.line, new) for cap in (tuning.best, tuning.turn_cap))
                self.pairs.append((best, turn_cap))
                self.cost_caps += tuning.best is tuning.cost_cap

    def mean(self, figure: str) -> float:
        return fmean(getattr(best, figure) for best, _ in self.pairs)

    def cells(self) -> list[str]:
        cells = [f"{self.mean('false_alarms'):.1%}", f"{self.cost_caps / len(self.pairs):.0%}"]
        for figure in ("at_stake", "money_at_stake"):
            if any(getattr(best, figure) is None for best, _ in self.pairs):
                return [*cells, "", ""]
            gains = [100 * (getattr(best, figure) - getattr(cap, figure)) for best, cap in self.pairs]
            cells += [f"{self.mean(figure):.1%}", f"{fmean(gains):+.1f} ± {stdev(gains):.1f}" if any(gains) else "0"]
        return cells


def print_rows(name: str, splits: list[Split]) -> None:
    for aim in (2, 5, 10):
        trials = Trials(splits, Fraction(aim, 100))
        if 2 * len(trials.pairs) > len(splits):
            print(f"| {' | '.join([name, f'{aim}%', *trials.cells()])} |", flush=True)


if __name__ == "__main__":
    print(HEAD)
    for name, world in WORLDS.items():
        print_rows(name, list(made_up_splits(world, TRIALS)))
    if DATA.is_dir():
        print(f"\n{HEAD}")
        for name, patterns in PUBLIC.items():
            print_rows(name, list(public_splits(public_tasks(patterns))))
