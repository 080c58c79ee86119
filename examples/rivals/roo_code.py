"""Roo Code's repetition detector, as of RooCodeInc/Roo-Code cb836567. Left out: waiting for the user at a refusal."""

import replay


class RooCode(replay.Guard):
    def __init__(self, limit: int = 3) -> None:
        self.limit = limit
        self.last = ""
        self.repeats = 0

    def before_call(self, call: replay.ToolCall) -> replay.Refuse | None:
        self.repeats = self.repeats + 1 if call.signature == self.last else 0
        self.last = call.signature
        if not 0 < self.limit <= self.repeats:
            return None
        self.last = ""
        return replay.Refuse("The same call keeps being repeated.")
