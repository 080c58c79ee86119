"""Tells which conversation each model call of a trace belongs to."""

from collections.abc import Hashable, Iterator, Mapping

from replay.importers.traces.runs.nesting import Within
from replay.importers.traces.spans import Span, said_by_user


class ConversationFinder:
    """Each call leaves marks, such as its reply's call ids, and joins the conversation whose marks its input has.

    The messages decide where they can, since some frameworks call every step an agent, and others nothing.
    """

    def __init__(self, spans: Mapping[str, Span], within: Mapping[str, Within]) -> None:
        self._spans, self._within = spans, within
        self._marked: dict[Hashable, int] = {}  # the conversation that last left each mark
        self._latest: dict[int, Span] = {}

    def place(self, call: Span) -> int:
        """The conversation of the next call in time, counted from 1."""
        found = (self._marked[mark] for mark in self._marks_sought(call) if mark in self._marked)
        number = next((each for each in found if self._may_follow(self._latest[each], call)), len(self._latest) + 1)
        self._latest[number] = call
        self._marked.update(dict.fromkeys(self._marks_left(call), number))
        return number

    def _scopes(self, call: Span) -> list[Hashable]:
        """From narrow to wide. An agent that runs inside a tool never carries on a conversation outside it."""
        tool, agent, _ = self._within[call.id]
        return [("agent", tool, agent), ("name", tool, self._spans[agent].name if agent else ""), ("tool", tool)]

    def _marks_left(self, call: Span) -> Iterator[Hashable]:
        text = "".join(part.text for part in call.reply).strip()
        for scope in self._scopes(call):
            yield from ((scope, "call", part.call[0]) for part in call.reply if part.call and part.call[0])
            yield scope, "opening", call.system, _opening(call)
            yield scope, "task", _opening(call)
            yield scope, "text", text
            yield scope, "system", call.system
            yield scope

    def _marks_sought(self, call: Span) -> Iterator[Hashable]:
        scopes = self._scopes(call)
        ids = [part.call[0] for part in call.echo if part.call] + [each.get("tool_call_id") for each in call.new_input]
        yield from ((scope, "call", call_id) for scope in scopes for call_id in ids if call_id)
        if call.echo_at >= 0:
            text = "".join(part.text for part in call.echo).strip()
            yield from ((scope, "opening", call.system, _opening(call)) for scope in scopes)
            yield from ((scope, "text", text) for scope in scopes if text)
            yield from ((scope, "task", _opening(call)) for scope in scopes[:2])
        if said_by_user(call.input):
            yield from ((scope, "system", call.system) for scope in scopes[:2])
        else:
            yield from scopes[:2]

    def _may_follow(self, last: Span, call: Span) -> bool:
        if last.end is not None and call.end is not None and call.end < last.end:
            return False
        if call.echo_at >= 0 or not _opening(call) or any(each.get("role") == "tool" for each in call.input):
            return True
        # The input repeats no reply. Some agents write the steps so far into one prompt, or make it anew each time.
        grew = _opening(last) and _opening(call) != _opening(last) and _opening(call).startswith(_opening(last))
        same_agent = self._within[last.id].agent == self._within[call.id].agent
        waited = last.end is None or call.start is None or last.end <= call.start
        return bool(grew or (same_agent and waited and any(part.call for part in last.reply)))


def _opening(call: Span) -> str:
    return next(iter(said_by_user(call.input)), "").strip()
