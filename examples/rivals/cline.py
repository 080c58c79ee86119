"""Cline's loop detection and mistake counter, as of cline/cline 21cb8d25.

`mistakes` is 6 as in the SDK; the command-line app has 3. Left out: asking the user whether to go on.
"""

import replay


class Cline(replay.Guard):
    def __init__(self, mistakes: int = 6) -> None:
        self.mistakes = mistakes
        self.last = ""
        self.in_a_row = self.failed_turns = self.yet_to_fail = 0

    def after_turn(self, turn: replay.Turn) -> None:
        self.yet_to_fail = len(turn.calls)

    def before_call(self, call: replay.ToolCall) -> replay.Advise | replay.Stop | None:
        self.in_a_row = self.in_a_row + 1 if call.signature == self.last else 1
        self.last = call.signature
        if self.in_a_row >= 5:
            return replay.Stop("The same call came five times in a row.")
        return replay.Advise("This is the third identical call in a row.") if self.in_a_row == 3 else None

    def after_call(self, call: replay.ToolCall) -> replay.Stop | None:
        if not call.failed:
            self.failed_turns = 0
            return None
        self.yet_to_fail -= 1
        self.failed_turns += self.yet_to_fail == 0
        return replay.Stop("Every call failed, turn after turn.") if self.failed_turns >= self.mistakes else None
