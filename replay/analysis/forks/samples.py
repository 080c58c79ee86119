"""What repeated forks add up to."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from replay.analysis.intervals import Estimate, mean, share
from replay.analysis.spirals import find_spirals
from replay.analysis.totals import totals
from replay.prices import Price
from replay.run import Run, ToolCall, Turn

MOST_NAMES = 20


class Sample(NamedTuple):
    """One fork. Turns and cost count its live turns only. With an `error`, it counts only as good or bad."""

    output: str | None
    error: str | None = None
    escaped: bool | None = None
    finished: bool = False
    turns: int = 0
    cost: float | None = None
    cost_is_floor: bool = False
    good: bool | None = None  # None is "cannot tell"
    why: str = ""
    workspace: str | None = None
    cut: bool = False  # at the limit on live turns


class Experiment(NamedTuple):
    looping_call: ToolCall | None
    samples: list[Sample]
    controls: list[Sample] | None = None
    fork_turns: int | None = None
    changed_files: Sequence[str] = ()  # the user's own, while the forks worked in copies

    @property
    def cut(self) -> int:
        return sum(sample.cut for sample in (*self.samples, *(self.controls or ())))

    @property
    def counted(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.error is None]

    @property
    def figures(self) -> dict[str, Estimate | None]:
        counted = self.counted
        return {
            "good": share_good(self.samples),
            "escaped": share([sample.escaped for sample in counted]),
            "finished": share([sample.finished for sample in counted]),
            "turns": mean([sample.turns for sample in counted]),
            "cost": mean([sample.cost for sample in counted]),
        }

    @property
    def effect(self) -> Estimate | None:
        """The samples' share of good forks less the controls', with Newcombe's interval."""
        changed, control = share_good(self.samples), share_good(self.controls or ())
        if changed is None or control is None:
            return None
        value = changed.value - control.value
        below, above = math.hypot(changed.below, control.above), math.hypot(changed.above, control.below)
        return Estimate(value, value - below, value + above)


def some_of(names: Sequence[str]) -> str:
    """A list of files that is short enough for a sentence."""
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def share_good(samples: Sequence[Sample]) -> Estimate | None:
    return share([sample.good for sample in samples if sample.good is not None])


def looping_call(run: Run) -> ToolCall | None:
    """The main call of the longest spiral, or else the call that was made most, if more than once."""
    if spirals := find_spirals(run):
        return max(spirals, key=lambda spiral: len(spiral.calls)).main_call
    counts = Counter(call.signature for call in run.calls)
    most = max(run.calls, key=lambda call: counts[call.signature], default=None)
    return most if most and counts[most.signature] > 1 else None


def sample_of(run: Run, live: Sequence[Turn], looping: ToolCall | None, price: Price | None) -> Sample:
    # A call that a guard refused was made all the same. The first time that it is made is no repeat.
    made = [call.turn for call in run.calls if looping and call.signature == looping.signature]
    escaped = {turn.number for turn in live}.isdisjoint(made[1:]) if looping and live else None
    cost = totals(live, price).cost
    return Sample(run.source, None, escaped, run.finished, len(live), cost.whole, cost.is_floor)
