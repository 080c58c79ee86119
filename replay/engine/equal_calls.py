"""Pairs the calls of a fork with the equal calls on its tape, in whatever turn those were made."""

import re
from collections.abc import Sequence
from functools import cached_property

from replay.engine.matching import Masks, with_sets_sorted
from replay.model.run import Run
from replay.model.turns import Place, ToolCall, Turn
from replay.values import Json, canonical, group_by


class EqualCalls:
    """The tape's calls that reached its agent. Each answers one call, so a call made more often is a new one."""

    def __init__(self, tape: Run, masks: Masks) -> None:
        self._tape, self._masks = tape, masks
        stop = tape.stop
        stopped_turn = stop.turn if stop and stop.moment == "before_call" else None
        self._free = {call.place: call for call in tape.calls if not call.refused and call.turn != stopped_turn}
        self._by_tool = group_by(self._free.values(), lambda call: call.name)
        self._by_signature = group_by(self._free.values(), lambda call: call.signature)
        self._pairs: dict[Place, ToolCall] = {}

    def of(self, call: ToolCall | None) -> ToolCall | None:
        """The tape's call that a call of this run was paired with."""
        return self._pairs.get(call.place) if call else None

    def of_tool(self, name: str, turn: Turn) -> Sequence[ToolCall]:
        """All the tape's calls of a tool that this turn has."""
        return self._by_tool.get(self._old_name(name, turn), ())

    def pair(self, turn: Turn, call: ToolCall, replayed: ToolCall | None) -> ToolCall | None:
        """Pair a call with the one that it has `replayed`, or else with the first equal one that is free."""
        was = replayed if replayed and not replayed.refused else self._first_free(turn, call)
        if was:
            self._free.pop(was.place, None)
            self._pairs[call.place] = was
        return was

    @property
    def last_whole_turn(self) -> int:
        """The tape's turn up to which every call has been made again."""
        return next((turn - 1 for turn, _ in self._free), len(self._tape.turns))

    @cached_property
    def offered(self) -> dict[str, Json]:
        """Each tool that the tape's model was offered."""
        setups = {id(turn.setup): turn.setup for turn in self._tape.turns if turn.setup}
        return {name: tool for setup in setups.values() for name, tool in setup.tools.items()}

    def _first_free(self, turn: Turn, call: ToolCall) -> ToolCall | None:
        name = self._old_name(call.name, turn)
        if name not in self.offered and turn.setup and name in turn.setup.tools:
            return None  # the tool is new, so a recorded call of it was made up, and got only an error
        exact = self._by_signature.get(ToolCall(name, call.args).signature, ())
        # Arguments may also be equal apart from what is masked or redacted.
        free = (was for some in (exact, self._by_tool.get(name, ())) for was in some if was.place in self._free)
        return next((was for was in free if self._masks.difference(was.args, call.args) is None), None)

    def _old_name(self, name: str, turn: Turn) -> str:
        """A tool's name on the tape. It counts as renamed only if nothing else changed, and no other tool fits."""
        now = turn.setup.tools if turn.setup else {}
        if name in self.offered or name not in now:
            return name
        definition = _nameless(name, now[name])
        gone, come = (
            [each for each, tool in tools.items() if each not in others and _nameless(each, tool) == definition]
            for tools, others in ((self.offered, now), (now, self.offered))
        )
        return gone[0] if len(gone) == len(come) == 1 else name


def _nameless(name: str, tool: Json) -> str:
    """A tool's definition without its name, which frameworks also put into titles."""
    if not isinstance(tool, dict):
        return name
    in_any_spelling = r"[\W_]*".join(map(re.escape, re.findall(r"[^\W_]+", name)))

    def without_name(value: Json, key: str = "") -> Json:
        if isinstance(value, dict):
            return {each: without_name(item, each) for each, item in value.items()}
        if key == "title" and isinstance(value, str):
            return re.sub(in_any_spelling, "", value, flags=re.IGNORECASE)
        return value

    return canonical(without_name(with_sets_sorted({**tool, "name": ""})))
