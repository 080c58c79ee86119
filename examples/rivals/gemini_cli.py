"""Gemini CLI's loop detection, as of google-gemini/gemini-cli 5411f113.

Left out: the rule for repeated text, and the model that judges long runs.
"""

import json
from collections import deque

import replay

REPEATS = LONGEST_BLOCK = 5


class GeminiCli(replay.Guard):
    def __init__(self) -> None:
        self.keys: deque[str] = deque(maxlen=REPEATS * LONGEST_BLOCK)
        self.fired = False

    def before_turn(self, turn: replay.NextTurn) -> None:
        if turn.from_user:
            self.keys.clear()
            self.fired = False

    def before_call(self, call: replay.ToolCall) -> replay.Refuse | replay.Stop | None:
        self.keys.append(call.name + json.dumps(call.args))
        keys = list(self.keys)
        if not any(keys[-REPEATS * size :] == keys[-size:] * REPEATS for size in range(1, LONGEST_BLOCK + 1)):
            return None
        verdict = replay.Stop if self.fired else replay.Refuse
        self.fired = True
        return verdict("The same block of calls came five times.")
