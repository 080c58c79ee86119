"""The shape of a trace: what encloses each span, which spans are one call, and which conversation a call is in."""

from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from replay.importers.traces.spans import Span, said_by_user
from replay.model.usage import reported
from replay.values import canonical, group_by

MOST_AT_ONCE = 100  # how many calls back the double of a call is looked for


class Within(NamedTuple):
    """The ids of the nearest spans around a span."""

    tool: str = ""
    agent: str = ""
    nearest: str = ""  # of a model call, a tool or an agent


def enclosures(spans: Sequence[Span]) -> dict[str, Within]:
    ids, children = {span.id for span in spans}, group_by(spans, lambda span: span.parent_id)
    found: dict[str, Within] = {}
    waiting = [(span, Within()) for span in spans if span.parent_id not in ids]
    while waiting:
        span, within = waiting.pop()
        found[span.id] = within
        if span.kind != "other":
            tool = span.id if span.kind == "tool" else within.tool
            within = Within(tool, span.id if span.kind == "agent" else within.agent, span.id)
        waiting += [(child, within) for child in children.get(span.id, ())]
    if lost := ids - found.keys():
        raise ValueError(f"the parents of span {min(lost)!r:.60} lead in a circle")
    return found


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
        ids = [part.call[0] for part in call.repeated_reply if part.call] + [each.call_id for each in call.new_input]
        yield from ((scope, "call", call_id) for scope in scopes for call_id in ids if call_id)
        if call.last_reply_at >= 0:
            text = "".join(part.text for part in call.repeated_reply).strip()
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
        if call.last_reply_at >= 0 or not _opening(call) or any(each.role == "tool" for each in call.input):
            return True
        # The input repeats no reply. Some agents write the steps so far into one prompt, or make it anew each time.
        grew = _opening(last) and _opening(call) != _opening(last) and _opening(call).startswith(_opening(last))
        same_agent = self._within[last.id].agent == self._within[call.id].agent
        waited = last.end is None or call.start is None or last.end <= call.start
        return bool(grew or (same_agent and waited and any(part.call for part in last.reply)))


def _opening(call: Span) -> str:
    return next(iter(said_by_user(call.input)), "").strip()


# A call may be logged at several levels, or by two tracers side by side


def model_calls(spans: Sequence[Span], within: dict[str, Within]) -> list[Span]:
    """One span for each call that was answered. `spans` and the result are in time order."""
    models = {span.id: span for span in spans if span.kind == "model"}
    inside = group_by(spans, lambda span: within[span.id].nearest)
    calls: dict[str, list[Span]] = {}
    for span_id in reversed(within):  # children before their parents
        if span_id in models:
            enclosed = [each for each in inside.get(span_id, []) if not _is_after(each, models[span_id])]
            inner = [call for each in enclosed for call in calls.pop(each.id, ())]
            calls[span_id] = [_until_tools(call, enclosed) for call in _as_calls(models[span_id], inner)]
    answered = {call.id: call for group in calls.values() for call in group}
    return _without_doubles([answered[span.id] for span in spans if span.id in answered])


def tool_runs(spans: Sequence[Span], within: dict[str, Within]) -> list[Span]:
    tools = {span.id: span for span in spans if span.kind == "tool"}
    for span_id in reversed(within):
        inner, outer = tools.get(span_id), tools.get(within[span_id].nearest)
        if inner and outer and inner.tool_name == outer.tool_name:
            del tools[inner.id]
            tools[outer.id] = replace(
                outer,
                call_id=outer.call_id or inner.call_id,
                result=inner.result if outer.result is None else outer.result,
                error=inner.error if outer.error is None else outer.error,
            )
    return list(tools.values())


def _is_after(child: Span, parent: Span) -> bool:
    """An instrumentation that leaves its context open makes the next call a child of one that has ended."""
    if child.start is None or parent.start is None or parent.end is None:
        return False
    return parent.start < parent.end <= child.start


def _as_calls(outer: Span, inner: list[Span]) -> list[Span]:
    if len(inner) == 1:
        return [_merged(inner[0], outer)]
    if any(call.reply for call in inner):
        return inner
    return [outer] if outer.reply or outer.error is None else []


def _until_tools(call: Span, enclosed: list[Span]) -> Span:
    """Some frameworks keep a model's span open while the tools run."""
    begun = next((span.start for span in enclosed if span.kind in ("tool", "agent")), None)
    if begun is None or call.start is None or call.end is None or not call.start < begun < call.end:
        return call
    return replace(call, end=begun)


def _merged(inner: Span, outer: Span) -> Span:
    """The inner span is nearer to what was sent, so the outer one only fills its gaps."""
    return replace(
        inner,
        model=inner.model or outer.model,
        input=outer.input if len(outer.input) > len(inner.input) else inner.input,
        output=outer.output if outer.fullness > inner.fullness else inner.output,
        tools=inner.tools or outer.tools,
        usage=reported(inner.usage) or outer.usage,
        cost=inner.cost or outer.cost,
    )


def _without_doubles(calls: list[Span]) -> list[Span]:
    """Two instrumentations that do not know of each other log a call side by side, under different names."""
    kept: list[Span] = []
    recent: deque[tuple[int, set[str]]] = deque(maxlen=MOST_AT_ONCE)  # a place in `kept`, and the names merged there
    for call in calls:
        for at, names in recent:
            if call.name not in names and _is_same_call(kept[at], call):
                kept[at] = replace(_merged(call, kept[at]), id=kept[at].id)
                names.add(call.name)
                break
        else:
            recent.append((len(kept), {call.name}))
            kept.append(call)
    return kept


def _is_same_call(first: Span, second: Span) -> bool:
    if first.end is None or second.start is None or second.end is None or (second.start + second.end) / 2 >= first.end:
        return False
    if first.reply and second.reply and _gist(first) != _gist(second):
        return False
    if first.usage and second.usage and first.usage.total and second.usage.total:
        # Not all of them count cached tokens as input.
        is_cached = any((*first.usage[2:], *second.usage[2:]))
        return first.usage[:2] == second.usage[:2] or (is_cached and first.usage[1] == second.usage[1])
    return not (first.input and second.input) or said_by_user(first.new_input) == said_by_user(second.new_input)


def _gist(call: Span) -> str:
    text = "".join(part.text for part in call.reply).strip()
    return canonical([text, [part.call[1:] for part in call.reply if part.call]])
