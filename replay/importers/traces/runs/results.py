"""Pairs the calls that a model asked for with the tools' spans, and with the results in the next input."""

import re
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product

from replay.apis.parts import text_of
from replay.importers.traces.spans import Span
from replay.values import Json, Object, as_text, canonical

# smolagents gives results back as the user's words.
OBSERVATION = re.compile(r"(Call id: .*\n)?(Observation:\s|(?=Error:))")


@dataclass(eq=False)
class AskedCall:
    id: str
    name: str
    args: Json
    ran: Span | None = None
    told: Object | None = None  # the message that brought its result to the model

    @property
    def result(self) -> str | None:
        """What the model was told, if that is known."""
        if self.told is not None:
            return text_of(self.told.get("content"))
        if self.ran is None or self.ran.error is None:
            return self.ran.result if self.ran else None
        return self.ran.result or self.ran.error

    @property
    def failed(self) -> bool:
        return bool((self.ran and self.ran.error is not None) or (self.told and self.told.get("is_error")))


def asked_in(call: Span) -> list[AskedCall]:
    return [AskedCall(*part.call) for part in call.reply if part.call]


class UnpairedCalls:
    """Calls that have no span yet. Ids may repeat, so a span goes to the newest turn that asked, in its agent first."""

    def __init__(self) -> None:
        self._turns: dict[Hashable, list[deque[AskedCall]]] = {}

    def add(self, calls: Sequence[AskedCall], agent: str) -> None:
        turn: dict[Hashable, deque[AskedCall]] = {}
        for call in calls:
            for key in product((agent, None), [("id", call.id), *_by_name(call.name, call.args)]):
                turn.setdefault(key, deque()).append(call)
        for wanted, queue in turn.items():
            self._turns.setdefault(wanted, []).append(queue)

    def pair(self, tool: Span, agent: str) -> None:
        has_known_id = tool.call_id and (None, ("id", tool.call_id)) in self._turns
        marks = [("id", tool.call_id)] if has_known_id else _by_name(tool.tool_name, tool.arguments)
        for key in product((agent, None), marks):
            turns = self._turns.get(key, [])
            while turns:
                if not turns[-1]:
                    turns.pop()
                elif (call := turns[-1].popleft()).ran is None:
                    call.ran = tool
                    return


def _by_name(name: str, args: Json) -> list[tuple[str, ...]]:
    return [("arguments", name, canonical(args)), ("name", name)]


def take_results(calls: Sequence[AskedCall], following: Span) -> list[Object]:
    """Give a turn's calls the results in the input that follows it. Returns the rest of what is new there."""
    names = {part.call[0]: part.call[1] for part in following.echo if part.call and part.call[0]}
    by_id: dict[str, deque[AskedCall]] = {}
    for call in calls:
        by_id.setdefault(call.id, deque()).append(call)
    rest, unpaired = [], []
    for message in following.new_input:
        call_id = as_text(message.get("tool_call_id"))
        if message.get("role") not in ("tool", "function"):
            rest.append(message)
        elif call_id and by_id.get(call_id):
            by_id[call_id].popleft().told = message
        else:
            unpaired.append((as_text(message.get("name")) or names.get(call_id, ""), message))
    _pair_by_name([call for call in calls if call.told is None], unpaired)
    if len(calls) == 1 and calls[0].told is None and rest:
        text = text_of(rest[0].get("content"))
        if found := OBSERVATION.match(text):
            calls[0].told = {"content": text[found.end() :]}
            return rest[1:]
    return rest


def _pair_by_name(calls: list[AskedCall], results: list[tuple[str, Object]]) -> None:
    by_name: dict[str, deque[AskedCall]] = {}
    for call in calls:
        by_name.setdefault(call.name, deque()).append(call)
    for name, message in results:
        if by_name.get(name):
            by_name[name].popleft().told = message
    nameless = [message for name, message in results if not name]
    for call, message in zip([call for call in calls if call.told is None], nameless, strict=False):
        call.told = message
