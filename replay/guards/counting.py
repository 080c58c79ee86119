"""The guards that only count."""

from collections import Counter, deque

from replay.guards.base import Guard, NextTurn, Refuse, Stop, at_least
from replay.guards.calls import only_looks
from replay.model.turns import ToolCall, Turn
from replay.values import plural


class MaxTurns(Guard):
    """Stop a conversation that is about to go past this many turns."""

    def __init__(self, limit: int = 25) -> None:
        self.limit = at_least(1, limit, "the limit")
        self.turns = 0

    def before_turn(self, turn: NextTurn) -> Stop | None:
        return Stop(f"The limit of {plural(self.limit, 'turn')} is reached.") if self.turns >= self.limit else None

    def after_turn(self, turn: Turn) -> None:
        self.turns += 1


class NoRetry(Guard):
    """Refuse a call with the same name and arguments as one that failed in an earlier turn."""

    def __init__(self) -> None:
        self.failed: set[str] = set()

    def before_call(self, call: ToolCall) -> Refuse | None:
        if call.signature in self.failed:
            return Refuse(f"{call.name} already failed with these arguments.", dead_end=True)
        return None

    def after_call(self, call: ToolCall) -> None:
        if call.failed:
            self.failed.add(call.signature)


class Repeat(Guard):
    """Refuse a call whose name and arguments are already this many times among the previous `window` calls."""

    def __init__(self, limit: int = 3, *, window: int = 10) -> None:
        self.limit = at_least(1, limit, "the limit")
        self.window = at_least(self.limit, window, "window")
        self.recent: deque[str] = deque()
        self.counts: Counter[str] = Counter()
        self.fruitless: set[str] = set()  # the recent calls that failed, or only looked

    def before_call(self, call: ToolCall) -> Refuse | None:
        repeats, looked_at = self.counts[call.signature], len(self.recent)
        self.recent.append(call.signature)
        self.counts[call.signature] += 1
        if len(self.recent) > self.window:
            oldest = self.recent.popleft()
            self.counts[oldest] -= 1
            if not self.counts[oldest]:
                self.fruitless.discard(oldest)
        if repeats < self.limit:
            return None
        message = f"{call.name} was called with these arguments in {repeats} of the last {looked_at} calls."
        return Refuse(message, dead_end=call.signature in self.fruitless)

    def after_call(self, call: ToolCall) -> None:
        if self.counts[call.signature] and (call.went_wrong or only_looks(call)):
            self.fruitless.add(call.signature)
        else:
            self.fruitless.discard(call.signature)


class MaxCalls(Guard):
    """Refuse the calls of one reply that come after this many."""

    def __init__(self, limit: int = 20) -> None:
        self.limit = at_least(1, limit, "the limit")
        self.calls = 0

    def after_turn(self, turn: Turn) -> None:
        self.calls = 0

    def before_call(self, call: ToolCall) -> Refuse | None:
        self.calls += 1
        if self.calls <= self.limit:
            return None
        return Refuse(f"One reply may make at most {plural(self.limit, 'call')}.")
