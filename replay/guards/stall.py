"""The `stall` guard."""

from replay.guards.base import Advise, Guard, Stop, at_least
from replay.guards.progress import TURN_WEIGHT, Waste
from replay.model.turns import ToolCall

LOWEST_LIMIT = TURN_WEIGHT + 1  # more than one turn can add, so that there is room for advice
ADVICE_FROM = 0.75  # of the limit


class Stall(Guard):
    """Advise, then stop, a run that is busy but learns little: this percentage of its last 50 or so turns is wasted.

    A turn is wholly wasted if every line of its call and its result has come before. Otherwise up to half is wasted by
    the share of the call's lines that are old, and up to half by the amount of old text in both, up to 2,000
    characters. Waiting for a job does not count, nor does the call after a sleep. The model is advised at three
    quarters of the limit. The default is cautious. Try a lower limit with `replay backtest` first.
    """

    def __init__(self, limit: int = 70) -> None:
        self.limit = at_least(LOWEST_LIMIT, limit, "the limit")
        # No turn can leap from below this to the limit, so the model always reads the advice before it is stopped.
        self._advice_at = min(ADVICE_FROM * self.limit, self.limit - TURN_WEIGHT)
        self._waste = Waste()
        self._advised = False

    def after_call(self, call: ToolCall) -> Advise | Stop | None:
        percent = self._waste.add(call)
        if percent >= self.limit:
            return Stop(f"{self.limit}% of the recent work repeats earlier calls and results.")
        if percent < self._advice_at / 2:
            self._advised = False  # it has recovered, so a later stall gets advice of its own
        if self._advised or percent < self._advice_at:
            return None
        self._advised = True
        return Advise(
            "Much of your recent work repeats earlier calls and results, and the run will be stopped if that goes on. "
            "Take stock of what you know, then change the approach or finish."
        )
