"""OpenHands' stuck detector, as of OpenHands/software-agent-sdk 611629e6.

Left out: the rule for errors of the agent itself, since a recording cannot tell a tool that raised from one that
returned a failure. The window of 20 events is left out too, as no rule here looks that far back.
"""

from collections import deque

import replay


class OpenHands(replay.Guard):
    def __init__(self) -> None:
        self.steps: deque[tuple[str, str, str | None]] = deque(maxlen=6)
        self.text = ""
        self.monologue = 0

    def before_turn(self, turn: replay.NextTurn) -> replay.Stop | None:
        if turn.from_user:
            self.steps.clear()
            self.monologue = 0
        return replay.Stop("Three messages in a row with no action.") if self.monologue >= 3 else None

    def after_turn(self, turn: replay.Turn) -> None:
        self.text = turn.text
        self.monologue = 0 if turn.calls else self.monologue + 1

    def after_call(self, call: replay.ToolCall) -> replay.Stop | None:
        self.steps.append((call.signature, self.text, call.result))
        steps = list(self.steps)
        if len(steps) >= 4 and len(set(steps[-4:])) == 1:
            return replay.Stop("The same action gave the same result four times.")
        if len(steps) == 6 and steps[2:] == steps[:-2]:
            return replay.Stop("Two actions alternate with unchanged results.")
        return None
