"""What the frameworks' adapters share.

All of them read results from the history just before the next model call. There, results are in the order of their
calls however the tools raced, and are what the model gets, so the guards see what they would see in a recording.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from replay.errors import UsageError
from replay.guards.base import advice_text
from replay.integrations.referee import Referee
from replay.model.turns import ToolCall
from replay.model.usage import Usage

THINKS_UNASKED = re.compile(r"claude-[a-z]+-[5-9]")
NOT_HELD_BACK = "A guard refused this call, but it could not be held back. Do not make it again."


class ResultInHistory(NamedTuple):
    """A tool's result, as the framework is about to send it to the model."""

    text: str
    failed: bool = False


class FrameworkRun:
    """One run's referee, for a framework that knows calls by their ids."""

    def __init__(self, template: Referee) -> None:
        self.referee = template.for_new_run()
        self.refusals: dict[str, str] = {}  # of the last reply
        self.tools: list[str] = []  # those that the agent offered last. Empty where the framework does not tell
        self._calls: list[ToolCall] = []

    def tools_to_cut(self, model: str, has_thinking: bool) -> list[str]:
        """The withheld tools that can be left out of the next request. A call of any other is only refused.

        Claude's thinking is signed for the list of tools, and a framework's request cannot be mended for that.
        """
        withheld = self.referee.withheld
        is_bound = "claude" in model.lower() and (has_thinking or THINKS_UNASKED.search(model))
        return [] if is_bound or set(self.tools) <= set(withheld) else withheld

    def judge(self, calls: Iterable[ToolCall], text: str, usage: Usage | None, model: str = "") -> None:
        rulings = self.referee.judge(calls, text=text, usage=usage, model=model, tools=self.tools)
        self._calls = [ruling.call for ruling in rulings]
        self.refusals = {call.id: refusal for call, refusal in rulings if refusal}

    def notes_on(self, results: Mapping[str, ResultInHistory]) -> dict[str, str]:
        """Show the guards the last reply's results, once. Gives what to add to them, by the call's id."""
        calls, self._calls = self._calls, []
        notes = {call.id: self._note_on(call, results[call.id]) for call in calls if call.id in results}
        return {call_id: note for call_id, note in notes.items() if note}

    def _note_on(self, call: ToolCall, result: ResultInHistory) -> str:
        if refusal := self.refusals.get(call.id):
            # Frameworks answer some calls by themselves, such as handoffs.
            return "" if result.failed or result.text == refusal else advice_text(NOT_HELD_BACK)
        return self.referee.result(call, result.text, failed=result.failed)


@contextmanager
def needing(package: str) -> Iterator[None]:
    """Turn a failed import of an adapter into advice to install its framework."""
    try:
        yield
    except ImportError as error:
        raise UsageError(f"these guards need a recent {package}: pip install --upgrade {package} ({error})") from None
