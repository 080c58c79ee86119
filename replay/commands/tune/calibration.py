"""Split conformal calibration of a line of guards.

Some solved runs choose a family of lines with one knob, and the others set that knob. If it is set to the k-th highest
that any of n runs needs, a further run of the same kind needs a higher one with a chance of at most k / (n + 1).
"""

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from replay.commands.intervals import Estimate, wilson
from replay.errors import InputError
from replay.guards.spec import spec_for
from replay.guards.stall import LOWEST_LIMIT, stall_rises
from replay.guards.trials import decisions
from replay.model.entries import Exchange
from replay.model.run import Run
from replay.values import group_by, plural

SHARE_TO_CALIBRATE = Fraction(1, 2)
FOLDS = 10
MOST_SHUFFLES = 20
RUNS_TO_STEADY = 10_000  # more runs need fewer shuffles
FEWEST_TO_CHOOSE = 10
HIGHEST_PERCENT = 50
CURVE_TARGETS = [Fraction(percent, 100) for percent in (1, 2, 3, 5, 7, 10, 15, 20)]


class Profile(NamedTuple):
    """A run, reduced to what `max-turns`, `stall` and `spiral` would put at stake in it.

    `cap` and `stall` have the turns at stake for the limits 1, 2 and so on, up to the last limit that acts.
    """

    solved: bool | None
    task: str | None
    turns: int
    cap: tuple[int, ...] = ()
    stall: tuple[int, ...] = ()
    spiral: int | None = None  # None if it never acts


class Line(NamedTuple):
    """Guards that are used together."""

    cap: int | None = None
    stall: int | None = None
    spiral: bool = False

    @property
    def guards(self) -> list[str]:
        named = {"spiral": self.spiral, f"stall={self.stall}": self.stall, f"max-turns={self.cap}": self.cap}
        return [guard for guard, used in named.items() if used]

    def stake(self, run: Profile) -> int | None:
        """The turns after the first of the guards refuses or stops. None if none does."""
        stakes = [run.spiral] if self.spiral and run.spiral is not None else []
        for limit, by_limit in ((self.cap, run.cap), (self.stall, run.stall)):
            if limit and limit <= len(by_limit):
                stakes.append(by_limit[limit - 1])
        return max(stakes, default=None)


def profile_of(run: Run) -> Profile:
    if run.solved is None:
        return Profile(None, run.task, len(run.turns))
    return Profile(run.solved, run.task, len(run.turns), _cap_stakes(run), _stall_stakes(run), _spiral_stake(run))


def _stake(run: Run, turn: int, before_turn: bool) -> int:
    """How many turns follow a guard's action. `turns_after` would copy them for each limit."""
    return max(len(run.turns) - turn + before_turn, 0)


def _cap_stakes(run: Run) -> tuple[int, ...]:
    asked = [(turn.conversation, turn.number) for turn in run.turns]
    if stop := run.stop:
        unmade = (each for each in run.all(Exchange) if each.response.fault == "stopped" and each.outlook)
        asked += {(each.conversation, stop.turn) for each in unmade}
    taken: Counter[int] = Counter()
    stakes: list[int] = []
    for conversation, turn in asked:
        if taken[conversation] > len(stakes):
            stakes.append(_stake(run, turn, before_turn=True))
        taken[conversation] += 1
    return tuple(stakes)


def _stall_stakes(run: Run) -> tuple[int, ...]:
    stakes: list[int] = []
    for rise in stall_rises(run):
        stakes += [_stake(run, rise.turn, before_turn=False)] * (rise.limit - len(stakes))
    return tuple(stakes)


def _spiral_stake(run: Run) -> int | None:
    first = next((action for action in decisions(run, [spec_for("spiral")]) if action.acts), None)
    return None if first is None else _stake(run, first.turn, first.moment == "before_turn")


# Choosing a line of guards, and setting its knob.

Task = Sequence[Profile]


class Family(NamedTuple):
    """Lines with one knob. A higher setting acts on no run that a lower one leaves alone."""

    stall: bool = False  # its limit is the setting
    cap_percent: int = 0  # of the setting; 0 for no cap
    spiral_until: int = 0  # `spiral` has no limit to raise, so above this setting it is left out

    def line(self, setting: int) -> Line:
        cap = setting * self.cap_percent // 100
        return Line(cap or None, setting if self.stall else None, setting <= self.spiral_until)

    def needed_by(self, run: Profile) -> int:
        """The lowest setting that leaves this run alone."""
        return max(
            LOWEST_LIMIT,
            len(run.stall) + 1 if self.stall else 0,
            math.ceil((len(run.cap) + 1) * 100 / self.cap_percent) if self.cap_percent else 0,
            self.spiral_until + 1 if run.spiral is not None else 0,
        )

    def needs(self, runs: Sequence[Profile]) -> list[int]:
        """The setting that each run needs, highest first, so the one at index i acts on at most i of the runs."""
        return sorted(map(self.needed_by, runs), reverse=True)


CAP, STALL = Family(cap_percent=100), Family(stall=True)


class Fit(NamedTuple):
    """The line that was chosen, and a cap that the same runs calibrated."""

    line: Line
    cap: Line


def runs_to_calibrate(target: Fraction) -> int:
    return math.ceil(1 / target) - 1


def fit(tasks: Sequence[Task], target: Fraction) -> Fit:
    """Choose a line and calibrate it. The tasks must be shuffled, and hold `runs_to_calibrate` solved runs."""
    solved = sum(bool(run.solved) for task in tasks for run in task)
    wanted = max(runs_to_calibrate(target), math.ceil(SHARE_TO_CALIBRATE * solved))
    calibrating: list[Profile] = []
    choosing: list[Profile] = []
    for task in tasks:
        (calibrating if len(calibrating) < wanted else choosing).extend(run for run in task if run.solved)
    family = _choose(choosing, [run for task in tasks for run in task if not run.solved], target)
    return Fit(*(_calibrate(each, calibrating, choosing, target) for each in (family, CAP)))


def _calibrate(family: Family, calibrating: list[Profile], choosing: list[Profile], target: Fraction) -> Line:
    conformal = family.needs(calibrating)[math.floor(target * (len(calibrating) + 1)) - 1]
    # A higher setting keeps the guarantee, so the line can also be made to hold on all the runs that the user has.
    known = calibrating + choosing
    return family.line(max(conformal, family.needs(known)[math.floor(target * len(known))]))


def _choose(solved: list[Profile], unsolved: list[Profile], target: Fraction) -> Family:
    """The family that puts most at stake. Given the runs that calibrate, it would favour one that was lucky there."""
    # The highest needs are a matter of luck, so a family is judged at three settings, a standard deviation apart.
    allowed = math.floor(target * len(solved))
    ranks = [min(allowed + round(step * math.sqrt(allowed + 1)), len(solved) - 1) for step in range(3)]
    best, most = CAP, 0
    for family in _families(solved) if solved else ():
        needs = family.needs(solved)
        lines = [family.line(needs[rank]) for rank in ranks]
        stake = sum(line.stake(run) or 0 for line in lines for run in unsolved)
        if stake > most:
            best, most = family, stake
    return best


def _families(solved: list[Profile]) -> Iterator[Family]:
    """The families to try, simpler first. A cap beside `stall` is scaled to act on long solved runs when it does."""
    long = len(solved) // 10
    percent = max(100, 100 * CAP.needs(solved)[long] // STALL.needs(solved)[long])
    for family in (CAP, STALL, Family(stall=True, cap_percent=percent)):
        yield family
        yield family._replace(spiral_until=family.needs(solved)[0])


# Cross-validates the whole of `fit`, its choice included, and recommends a line.


class TooFewRunsError(InputError):
    """The runs cannot show that a share of false alarms holds."""


@dataclass
class LineFigures:
    """What lines did on runs. A false alarm is a solved run that is refused or stopped."""

    solved: int = 0
    alarms: int = 0
    unsolved_turns: int = 0
    turns_at_stake: int = 0

    def add(self, line: Line, runs: Sequence[Profile]) -> "LineFigures":
        for run in runs:
            stake = line.stake(run)
            if run.solved:
                self.solved += 1
                self.alarms += stake is not None
            else:
                self.unsolved_turns += run.turns
                self.turns_at_stake += stake or 0
        return self

    @property
    def false_alarms(self) -> float:
        return self.alarms / self.solved

    @property
    def at_stake(self) -> float:
        return self.turns_at_stake / self.unsolved_turns


class Validation(NamedTuple):
    """LineFigures on runs that had no part in the lines that they met."""

    target: Fraction
    search: LineFigures
    cap: LineFigures


class Recommendation(NamedTuple):
    line: Line
    held_out: LineFigures  # of the method that gave the line
    given: LineFigures  # of this very line, on all the runs

    @property
    def interval(self) -> Estimate:
        """The 95% interval of the false alarms. Shuffles meet the same runs again, so they do not narrow it."""
        return wilson(self.held_out.false_alarms, self.given.solved)


class Tuning(NamedTuple):
    validation: Validation
    best: Recommendation
    cap: Recommendation
    solved: int
    unsolved: int
    unlabelled: int
    solved_tasks: int
    shuffles: int

    @property
    def cap_wins(self) -> bool:
        return self.best.line == self.cap.line


def solved_needed(target: Fraction) -> int:
    """The solved runs that it takes to calibrate and to choose while a fold is held out."""
    return math.ceil((runs_to_calibrate(target) + FEWEST_TO_CHOOSE) * Fraction(FOLDS, FOLDS - 1))


def percent(part: Fraction) -> str:
    return f"{float(part * 100):g}%"


def recommend(runs: Sequence[Profile], target: Fraction) -> Tuning:
    """The best line of guards and the best turn cap for these runs, each with its cross-validated figures."""
    labelled, tasks = [run for run in runs if run.solved is not None], _tasks(runs)
    _check(labelled, target)
    validation = cross_validate(tasks, target)
    fitted = fit(random.Random(0).sample(tasks, len(tasks)), target)
    best = cap = Recommendation(fitted.cap, validation.cap, LineFigures().add(fitted.cap, labelled))
    if fitted.line != fitted.cap and validation.search.turns_at_stake > validation.cap.turns_at_stake:
        best = Recommendation(fitted.line, validation.search, LineFigures().add(fitted.line, labelled))
    counts = _solved_in(labelled), len(labelled) - _solved_in(labelled), len(runs) - len(labelled)
    return Tuning(validation, best, cap, *counts, sum(_solved_in(task) > 0 for task in tasks), _shuffles(tasks))


def curve(runs: Sequence[Profile], target: Fraction) -> list[Validation]:
    """The figures at this target, and at each of the usual ones that the runs are enough for."""
    tasks, points = _tasks(runs), []
    for each in sorted({target, *CURVE_TARGETS}):
        if _solved_in(runs) >= solved_needed(each):
            with suppress(TooFewRunsError):
                points.append(cross_validate(tasks, each))
    return points


def cross_validate(tasks: Sequence[Task], target: Fraction) -> Validation:
    validation, dice = Validation(target, LineFigures(), LineFigures()), random.Random(0)
    for _ in range(_shuffles(tasks)):
        folds = _folds(dice.sample(tasks, len(tasks)))
        for held_out in folds:
            others = [task for fold in folds if fold is not held_out for task in fold]
            _check_rest(others, target)
            fitted = fit(dice.sample(others, len(others)), target)
            for task in held_out:
                validation.search.add(fitted.line, task)
                validation.cap.add(fitted.cap, task)
    return validation


def _tasks(runs: Sequence[Profile]) -> list[Task]:
    """The labelled runs by task. A run that names no task is a task of its own."""
    labelled = [run for run in runs if run.solved is not None]
    named = group_by((run for run in labelled if run.task is not None), lambda run: run.task)
    return [*named.values(), *([run] for run in labelled if run.task is None)]


def _solved_in(runs: Sequence[Profile]) -> int:
    return sum(bool(run.solved) for run in runs)


def _shuffles(tasks: Sequence[Task]) -> int:
    return min(MOST_SHUFFLES, math.ceil(RUNS_TO_STEADY / sum(map(len, tasks))))


def _folds(tasks: Sequence[Task]) -> list[list[Task]]:
    """Whole tasks, dealt so that the folds have about as many solved runs each."""
    folds: list[list[Task]] = [[] for _ in range(FOLDS)]
    sizes = [(0, at) for at in range(FOLDS)]
    for number, task in enumerate(tasks):
        if solved := _solved_in(task):
            size, at = sizes[0]
            heapq.heapreplace(sizes, (size + solved, at))
        else:
            at = number % FOLDS
        folds[at].append(task)
    return folds


def _check(labelled: Sequence[Profile], target: Fraction) -> None:
    if not labelled:
        raise TooFewRunsError(
            f"no run has an outcome, and {percent(target)} false alarms needs at least {solved_needed(target):,} "
            "solved runs. Give --labels, or --solved and --unsolved"
        )
    solved = _solved_in(labelled)
    if solved < solved_needed(target):
        lowest = next(
            (each for each in range(1, HIGHEST_PERCENT + 1) if solved >= solved_needed(Fraction(each, 100))), None
        )
        raise TooFewRunsError(
            f"{percent(target)} false alarms needs at least {solved_needed(target):,} solved runs "
            f"({runs_to_calibrate(target):,} to calibrate, the rest to choose and to check), "
            f"and these have {solved:,}. " + (f"Add runs, or use --false-alarms {lowest}%" if lowest else "Add runs")
        )
    if not any(run.turns for run in labelled if not run.solved):
        raise TooFewRunsError("no run with a turn is labelled as not solved, so nothing is at stake. Add some")


def _check_rest(tasks: Sequence[Task], target: Fraction) -> None:
    solved = sum(map(_solved_in, tasks))
    if solved < runs_to_calibrate(target):
        raise TooFewRunsError(
            f"the solved runs belong to too few tasks. Runs of one task are held out together, which leaves "
            f"{plural(solved, 'solved run')}, and {percent(target)} false alarms needs {runs_to_calibrate(target):,}. "
            "Add runs of other tasks"
        )
