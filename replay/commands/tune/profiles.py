"""A run, reduced to where each cap would stop it. The real guards are asked, so `backtest` agrees with `tune`."""

from array import array
from bisect import bisect_right
from decimal import ROUND_CEILING, Context
from hashlib import blake2b
from itertools import accumulate
from typing import NamedTuple

from replay.errors import GuardError, UnknownUsageError
from replay.guards.base import NextTurn
from replay.guards.counting import MaxTurns
from replay.guards.spec import Spec, spec_for
from replay.guards.spending import MaxCost
from replay.guards.trials import decisions
from replay.model.prices import priced
from replay.model.run import Run

TURN_CAP, COST_CAP = "max-turns", "max-cost"
ROUND_UP = Context(prec=3, rounding=ROUND_CEILING)
LOWEST_COST_CAP = 0.0001  # `max-cost` takes no 0


class Needs:
    """The limit that a run needs to begin each of its turns. Arrays keep a million runs small."""

    __slots__ = ("_limits", "_turns_made", "highest")

    def __init__(self, lowest: float) -> None:
        self.highest = lowest  # the lowest cap that leaves the whole run alone
        self._limits, self._turns_made = array("d"), array("I")

    def note(self, turn: NextTurn, limit: float) -> None:
        if limit > self.highest:
            self.highest = limit
            self._limits.append(limit)
            self._turns_made.append(turn.number - 1)

    def turns_made(self, limit: float) -> int | None:
        """How many turns a cap lets the run make. None if it never stops the run."""
        at = bisect_right(self._limits, limit)
        return self._turns_made[at] if at < len(self._limits) else None


class _TurnMeter(MaxTurns):
    def __init__(self, needs: Needs) -> None:
        super().__init__()
        self.needs = needs

    def before_turn(self, turn: NextTurn) -> None:
        self.needs.note(turn, self.turns + 1)


class _CostMeter(MaxCost):
    def __init__(self, needs: Needs) -> None:
        super().__init__(LOWEST_COST_CAP)
        self.needs = needs

    def before_turn(self, turn: NextTurn) -> None:
        spent, ahead = self.spent_and_ahead(turn)
        # Three digits are enough for a cap, and the printed one is then the very one that was scored.
        self.needs.note(turn, float(ROUND_UP.create_decimal(repr(spent + ahead))))


class Profile(NamedTuple):
    """What `tune` keeps of a labelled run."""

    solved: bool
    task: str | None
    prompt: bytes  # a digest of its first prompt, or with none, the same as `work`
    work: bytes  # a digest of its replies, calls and results, which its copies share
    turns: int
    needs: dict[str, Needs]  # for each cap that can judge the run
    spiral: int | None  # the turns made when `spiral` first refuses or stops
    spent: "array[float] | None"  # the dollars after 0, 1, 2... turns, if it is unsolved and every turn has a cost
    is_log: bool


def profile_of(run: Run) -> Profile | None:
    """None for a run with no label."""
    if run.solved is None:
        return None
    work = _digest(repr([(turn.text, [(call.signature, call.result) for call in turn.calls]) for turn in run.turns]))
    prompt = next((_digest(turn.prompt) for turn in run.turns if turn.prompt), work)
    first = next((action for action in decisions(run, [spec_for("spiral")]) if action.acts), None)
    spiral = None if first is None else first.turn - (first.moment == "before_turn")
    spent = None if run.solved else _spent_in(run)
    return Profile(run.solved, run.task, prompt, work, len(run.turns), _needs_of(run), spiral, spent, run.is_log)


def _spent_in(run: Run) -> "array[float] | None":
    costs = [cost.dollars for cost in map(priced, run.turns) if cost]
    return array("d", accumulate(costs, initial=0)) if len(costs) == len(run.turns) else None


def _needs_of(run: Run) -> dict[str, Needs]:
    turns, cost = Needs(1), Needs(LOWEST_COST_CAP)
    list(decisions(run, [Spec(TURN_CAP, lambda: _TurnMeter(turns), MaxTurns.shared)]))
    try:
        list(decisions(run, [Spec(COST_CAP, lambda: _CostMeter(cost), MaxCost.shared)]))
    except (UnknownUsageError, GuardError):  # a turn has no token counts, or its model no price
        return {TURN_CAP: turns}
    return {TURN_CAP: turns, COST_CAP: cost}


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
