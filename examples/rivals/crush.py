"""Crush's loop detection, as of charmbracelet/crush 37f36e93.

Left out: Crush compares the raw text of arguments, and this compares them parsed, with their keys in the order given.
"""

import json
from collections import Counter, deque

import replay

WINDOW, MOST_REPEATS = 10, 5


class Crush(replay.Guard):
    def __init__(self) -> None:
        self.steps: deque[list[tuple[str, str, str | None]]] = deque(maxlen=WINDOW)
        self.calls_in_step = 0

    def before_turn(self, turn: replay.NextTurn) -> None:
        if turn.from_user:
            self.steps.clear()

    def after_turn(self, turn: replay.Turn) -> None:
        self.steps.append([])
        self.calls_in_step = len(turn.calls)

    def after_call(self, call: replay.ToolCall) -> replay.Stop | None:
        self.steps[-1].append((call.name, json.dumps(call.args), call.result))
        if len(self.steps) < WINDOW or len(self.steps[-1]) < self.calls_in_step:
            return None
        most = max(Counter(tuple(step) for step in self.steps if step).values())
        return replay.Stop(f"One step came {most} times in the last {WINDOW}.") if most > MOST_REPEATS else None
