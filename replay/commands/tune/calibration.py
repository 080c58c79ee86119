"""Conformal calibration of one cap, checked by holding out one task at a time.

If a cap is the k-th highest that any of n solved runs needs, a further run of the same kind needs a higher one with a
chance of at most k / (n + 1). Ties only lower that chance.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from replay.commands.intervals import Estimate, wilson
from replay.commands.tune.profiles import COST_CAP, TURN_CAP, Profile
from replay.errors import InputError
from replay.values import group_by

HIGHEST_PERCENT = 50
CURVE_TARGETS = [Fraction(percent, 100) for percent in (1, 2, 3, 5, 7, 10, 15, 20)]

Task = Sequence[Profile]


class Line(NamedTuple):
    """A cap, with or without `spiral` beside it."""

    cap: str
    limit: float
    spiral: bool = False

    @property
    def guards(self) -> list[str]:
        return [f"{self.cap}={self.limit:.12g}", *(["spiral"] if self.spiral else [])]

    def turns_made(self, run: Profile) -> int | None:
        """How many turns the run has made when a guard first refuses or stops. None if none does."""
        made = run.needs[self.cap].turns_made(self.limit), run.spiral if self.spiral else None
        return min((min(turns, run.turns) for turns in made if turns is not None), default=None)


@dataclass
class LineFigures:
    """What guards did on runs. A false alarm is a solved run that is refused or stopped."""

    solved: int = 0
    alarms: int = 0
    unsolved_turns: int = 0
    turns_at_stake: int = 0
    unsolved_cost: float = 0
    cost_at_stake: float = 0
    unpriced: int = 0

    def add(self, line: Line, runs: Iterable[Profile]) -> "LineFigures":
        for run in runs:
            made = line.turns_made(run)
            if run.solved:
                self.solved += 1
                self.alarms += made is not None
                continue
            made = run.turns if made is None else made
            self.unsolved_turns += run.turns
            self.turns_at_stake += run.turns - made
            if run.spent is None:
                self.unpriced += 1
            else:
                self.unsolved_cost += run.spent[-1]
                self.cost_at_stake += run.spent[-1] - run.spent[made]
        return self

    @property
    def false_alarms(self) -> float:
        return self.alarms / self.solved

    @property
    def at_stake(self) -> float:
        return self.turns_at_stake / self.unsolved_turns

    @property
    def money_at_stake(self) -> float | None:
        """None unless every unsolved run has a cost."""
        return self.cost_at_stake / self.unsolved_cost if self.unsolved_cost and not self.unpriced else None


class Ranking:
    """The limits that the solved runs need of one cap, highest first."""

    def __init__(self, cap: str, tasks: Sequence[Task]) -> None:
        self.cap, self._tasks = cap, tasks
        needs = ((run.needs[cap].highest, at) for at, task in enumerate(tasks) for run in task if run.solved)
        self._needs = sorted(needs, reverse=True)

    def line(self, target: Fraction, spare: int = 0) -> Line:
        """The cap that all the solved runs give. With `spare`, a lower one that may stop so many more of them."""
        place = min(_rank(target, len(self._needs)) + spare, len(self._needs)) - 1
        return Line(self.cap, self._needs[place][0])

    def held_out(self, target: Fraction, spiral: bool = False) -> LineFigures:
        """The figures when each task meets the cap that the other tasks give."""
        figures = LineFigures()
        places = group_by(range(len(self._needs)), lambda place: self._needs[place][1])
        for at, task in enumerate(self._tasks):
            own_places = places.get(at, [])
            place = _rank(target, len(self._needs) - len(own_places)) - 1
            for own in own_places:
                place += own <= place
            figures.add(Line(self.cap, self._needs[place][0], spiral), task)
        return figures


def _rank(target: Fraction, solved: int) -> int:
    """The k of the k-th highest need. Holding out a large task can leave too few runs, which get the highest."""
    return max(target.numerator * (solved + 1) // target.denominator, 1)


class Scored(NamedTuple):
    line: Line
    held_out: LineFigures  # of the method that gave the line
    interval: Estimate  # of the held-out false alarms
    given: LineFigures  # of this very line, on all the runs


class Tuning:
    """The caps that labelled runs give for an aim, and the one to use."""

    def __init__(self, tasks: Sequence[Task], target: Fraction, unlabelled: int) -> None:
        self.target, self.unlabelled = target, unlabelled
        self.runs = [run for task in tasks for run in task]
        self._solved_by_task = [solved for solved in map(_solved_in, tasks) if solved]
        if len(self._solved_by_task) == 1:  # copies of one run, which can only be checked against each other
            tasks = [[run] for run in self.runs]
        self.solved, self.solved_tasks = sum(self._solved_by_task), len(self._solved_by_task)
        self.without_cost = sum(COST_CAP not in run.needs or not (run.solved or run.spent) for run in self.runs)
        has_cost = not self.without_cost and any(run.spent and run.spent[-1] for run in self.runs if not run.solved)
        self._rankings = {cap: Ranking(cap, tasks) for cap in ((COST_CAP, TURN_CAP) if has_cost else (TURN_CAP,))}
        self.turn_cap = self._score(TURN_CAP)
        self.cost_cap = self._score(COST_CAP) if has_cost else None
        self.best = self.cost_cap if self.cost_cap and not self._turn_cap_is_clearly_better() else self.turn_cap
        self.with_spiral = self._score(self.best.line.cap, spiral=True)

    def curve(self) -> Iterator[tuple[Fraction, dict[str, LineFigures]]]:
        """Each cap's held-out figures at this aim, and at each of the usual ones that the runs are enough for."""
        for target in sorted({self.target, *CURVE_TARGETS}):
            if self.solved >= solved_needed(target):
                yield target, {cap: ranking.held_out(target) for cap, ranking in self._rankings.items()}

    def _score(self, cap: str, spiral: bool = False) -> Scored:
        ranking = self._rankings[cap]
        line, held_out = ranking.line(self.target)._replace(spiral=spiral), ranking.held_out(self.target, spiral)
        # A task's runs may be all alike, so they count as one. Tasks of uneven size count as fewer (Kish's rule).
        independent = self.solved**2 // sum(solved**2 for solved in self._solved_by_task)
        return Scored(line, held_out, wilson(held_out.false_alarms, independent), LineFigures().add(line, self.runs))

    def _turn_cap_is_clearly_better(self) -> bool:
        """Whether it puts more money at stake than a cost cap with two standard deviations more false alarms.

        To take whichever cap is ahead would favour one that is low by luck, and that one stops too many new runs.
        """
        spare = math.ceil(2 * math.sqrt(_rank(self.target, self.solved)))
        lower = LineFigures().add(self._rankings[COST_CAP].line(self.target, spare), self.runs)
        return self.turn_cap.given.cost_at_stake > lower.cost_at_stake


def solved_needed(target: Fraction) -> int:
    """The solved runs that it takes to calibrate while one is held out."""
    return math.ceil(1 / target)


def percent(part: Fraction) -> str:
    return f"{float(part * 100):g}%"


def recommend(runs: Sequence[Profile | None], target: Fraction) -> Tuning:
    """The cap for these runs, of which None stands for one with no label."""
    labelled = [run for run in runs if run]
    _check(labelled, target)
    return Tuning(tasks_of(labelled), target, len(runs) - len(labelled))


def tasks_of(runs: Sequence[Profile]) -> list[list[Profile]]:
    """The runs by task, or else by first prompt. If that leaves nothing to hold out, only copies stay together."""
    tasks = {run.task or run.prompt for run in runs if run.solved}
    if len(tasks) > 1:
        return list(group_by(runs, lambda run: run.task or run.prompt).values())
    if any(run.task for run in runs if run.solved):
        raise InputError(
            "the solved runs belong to too few tasks: they all name the same one. A cap is checked on a task that it "
            "has not seen, so add runs of other tasks"
        )
    return list(group_by(runs, lambda run: run.task or run.work).values())


def _solved_in(runs: Sequence[Profile]) -> int:
    return sum(run.solved for run in runs)


def _check(labelled: Sequence[Profile], target: Fraction) -> None:
    needs = f"{percent(target)} false alarms needs at least {solved_needed(target):,} solved runs"
    if not labelled:
        raise InputError(f"no run has an outcome, and {needs}. Give --labels, or --solved and --unsolved")
    solved = _solved_in(labelled)
    if solved < solved_needed(target):
        can_aim = solved * HIGHEST_PERCENT >= 100
        higher_aim = f", or use --false-alarms {math.ceil(100 / solved)}%" if can_aim else ""
        raise InputError(f"{needs}, and these have {solved:,}. Add runs{higher_aim}")
    if not any(run.turns for run in labelled if not run.solved):
        raise InputError("no run with a turn is labelled as not solved, so nothing is at stake. Add some")
