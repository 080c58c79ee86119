"""Scores guards over many runs, one run at a time and in constant memory."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from replay.errors import UnknownUsageError
from replay.guards.finding import FoundSpiral, scan_for_spirals
from replay.guards.spec import GuardLike, Spec, specs_for
from replay.guards.trials import decisions
from replay.model.failures import error_line, sounds_like_an_error
from replay.model.prices import Price, Sum, totals, turns_after
from replay.model.run import Action, Run
from replay.model.turns import ToolCall
from replay.values import clip

# What differs between two cases of one error: quoted words, paths and file names, and numbers.
PARTICULARS = re.compile(r"""(?<!\w)(['"`]).{0,200}?\1|\S*[/\\]\S*|\w+\.\w+|\S*\d\S*""")
NO_CALL = "(no call)"
RAMBLES = "the reply repeats itself until it is cut off"
EXAMPLES_KEPT = 20


class Stake(NamedTuple):
    """What a run went on to spend after a guard first acted."""

    turns: int = 0
    tokens: Sum = Sum()
    cost: Sum = Sum()

    def plus(self, other: "Stake") -> "Stake":
        return Stake(self.turns + other.turns, self.tokens.plus(other.tokens), self.cost.plus(other.cost))


class GuardScore(NamedTuple):
    first_turn: int | None = None
    stake: Stake = Stake()
    judged: bool = True
    first_refusal: int | None = None
    stop: int | None = None  # after a refusal, this assumes that the model carried on as recorded


class ScoredRun(NamedTuple):
    source: str
    number: int
    length: int  # of its longest conversation, which is what a turn cap counts
    solved: bool | None
    finished: bool
    verdicts: list[GuardScore]
    spirals: list["SpiralCase"]


@dataclass
class Scorer:
    """Scores one run at a time. Guards that are given as text let it be sent to another process."""

    guards: Sequence[GuardLike]
    price: Price | None

    @cached_property
    def _specs(self) -> list[Spec]:
        return specs_for(self.guards, self.price)

    def score(self, run: Run) -> ScoredRun:
        """Where each guard first acts on a run, what is then at stake, and the run's spirals."""
        scan = scan_for_spirals(run)
        # The scan has tried `spiral` already, and on most runs it never acts.
        verdicts = [
            GuardScore() if scan.is_quiet and guard == "spiral" else _guard_score(run, spec, self.price)
            for guard, spec in zip(self.guards, self._specs, strict=True)
        ]
        length = max(map(len, run.conversations), default=0)
        spirals = [_case_of(spiral, self.price) for spiral in scan.spirals]
        return ScoredRun(run.source, run.index, length, run.solved, run.finished, verdicts, spirals)


def _guard_score(run: Run, spec: Spec, price: Price | None) -> GuardScore:
    firsts: dict[str, Action] = {}
    try:
        for action in (action for action in decisions(run, [spec]) if action.acts):
            firsts.setdefault(action.action, action)
            if action.action == "stop":
                break
    except UnknownUsageError:
        if not firsts:
            return GuardScore(judged=False)
    if not firsts:
        return GuardScore()
    first = next(iter(firsts.values()))
    after = totals(turns_after(run.turns, first.turn, first.moment == "before_turn"), price)
    refusal, stop = (firsts[kind].turn if kind in firsts else None for kind in ("refuse", "stop"))
    return GuardScore(first.turn, Stake(after.turns, after.tokens, after.cost), True, refusal, stop)


@dataclass
class GuardTally:
    """One guard's counts of runs and stakes, by outcome: True for solved, False for not solved, None for no label."""

    guard: str
    acted: Counter[bool | None] = field(default_factory=Counter)
    refused: Counter[bool | None] = field(default_factory=Counter)
    stopped: Counter[bool | None] = field(default_factory=Counter)
    stakes: dict[bool | None, Stake] = field(default_factory=lambda: dict.fromkeys((True, False, None), Stake()))
    unjudged: int = 0
    examples: list[tuple[bool, int, str, int, int]] = field(default_factory=list)  # solved ones, then the dearest

    def add(self, run: ScoredRun, verdict: GuardScore) -> None:
        self.unjudged += not verdict.judged
        if verdict.first_turn is None:
            return
        self.acted[run.solved] += 1
        self.refused[run.solved] += verdict.first_refusal is not None
        self.stopped[run.solved] += verdict.stop is not None
        self.stakes[run.solved] = self.stakes[run.solved].plus(verdict.stake)
        heapq.heappush(
            self.examples, (bool(run.solved), verdict.stake.turns, run.source, run.number, verdict.first_turn)
        )
        if len(self.examples) > EXAMPLES_KEPT:
            heapq.heappop(self.examples)

    @property
    def standing(self) -> tuple[int, int]:
        """The guard's solved runs hit, where less is better, and turns at stake, where more is."""
        return self.acted[True], self.stakes[False].turns


class Tally:
    """The figures of a backtest, to which each run is added in turn."""

    def __init__(self, guards: Sequence[str]) -> None:
        self.guards = [GuardTally(guard) for guard in guards]
        self.outcomes: Counter[bool | None] = Counter()
        self.lengths: Counter[int] = Counter()
        self.triage = Triage()
        self.skipped = 0
        self.damaged: dict[str, str] = {}  # for each file that could not be read, why
        self._longest_solved = self._longest_finished = 0

    @property
    def runs(self) -> int:
        return self.outcomes.total()

    def add(self, run: ScoredRun) -> None:
        self.outcomes[run.solved] += 1
        self.lengths[run.length] += 1
        self.triage.add(run.spirals, run.source, run.number, run.solved)
        self._longest_solved = max(self._longest_solved, run.length if run.solved else 0)
        self._longest_finished = max(self._longest_finished, run.length if run.finished and run.solved is None else 0)
        for guard, verdict in zip(self.guards, run.verdicts, strict=True):
            guard.add(run, verdict)

    def unbeaten(self, guard: GuardTally) -> bool:
        """Whether no other guard is as good on both counts and better on one."""
        hit, stake = guard.standing
        rivals = (other.standing for other in self.guards if other.standing != guard.standing)
        return not any(other_hit <= hit and other_stake >= stake for other_hit, other_stake in rivals)

    @property
    def turn_cap(self) -> tuple[int, str] | None:
        """A cap of twice the longest solved run, or with none, finished run, and which of the two it was."""
        if self._longest_solved:
            return 2 * self._longest_solved, "solved"
        return (2 * self._longest_finished, "finished") if self._longest_finished else None

    def length_at(self, share: float) -> int:
        """The length that this share of the runs do not exceed."""
        seen = 0
        for length in sorted(self.lengths):
            seen += self.lengths[length]
            if seen >= share * self.runs:
                return length
        return 0


# What goes wrong most.


class SpiralCase(NamedTuple):
    """One spiral. With no `error`, the call succeeded and was repeated all the same."""

    tool: str
    error: str | None
    first_turn: int
    turns: int
    tokens: Sum
    cost: Sum

    @property
    def kind(self) -> tuple[str, str | None]:
        return self.tool, self.error and PARTICULARS.sub("", self.error).lower()


def _case_of(spiral: FoundSpiral, price: Price | None) -> SpiralCase:
    main, wasted = spiral.main_call, totals(spiral.wasted, price)
    failed = next((call for call in spiral.named if _tells_an_error(call)), None)
    error = clip(error_line(failed.result or ""), 200) if failed else None
    tool, error = main.name if main else NO_CALL, RAMBLES if spiral.ramble else error
    return SpiralCase(tool, error, spiral.first_turn, wasted.turns, wasted.tokens, wasted.cost)


def _tells_an_error(call: ToolCall) -> bool:
    return not call.refused and (call.went_wrong or sounds_like_an_error(call.result or ""))


@dataclass
class SpiralGroup:
    """All the spirals of one kind. The example is the longest, and `source` and `index` say where it is."""

    example: SpiralCase
    source: str
    index: int
    runs: int = 0
    solved: int = 0
    turns: int = 0
    tokens: Sum = field(default_factory=Sum)
    cost: Sum = field(default_factory=Sum)


class Triage:
    """The spirals of many runs, grouped by tool and error."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str | None], SpiralGroup] = {}

    def add(self, spirals: Iterable[SpiralCase], source: str, index: int, solved: bool | None) -> None:
        counted = set()
        for case in spirals:
            group = self._groups.setdefault(case.kind, SpiralGroup(case, source, index))
            if case.turns > group.example.turns:
                group.example, group.source, group.index = case, source, index
            if case.kind not in counted:
                group.runs, group.solved = group.runs + 1, group.solved + bool(solved)
            counted.add(case.kind)
            group.turns += case.turns
            group.tokens, group.cost = group.tokens.plus(case.tokens), group.cost.plus(case.cost)

    def worst_first(self) -> list[SpiralGroup]:
        """The groups, by the turns that their repeats took, since many logs give no cost."""
        return sorted(self._groups.values(), key=lambda group: (-group.turns, -group.cost.known, -group.runs))
