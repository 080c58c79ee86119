"""Makes a run of each trace."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import merge
from itertools import pairwise, product

from replay.errors import UnknownFormatError
from replay.importers.content import DamagedRun, runs_of
from replay.importers.traces.conversations import ConversationFinder, Within, enclosures, model_calls, tool_runs
from replay.importers.traces.messages import Message
from replay.importers.traces.spans import Span, said_by_user
from replay.model.builder import OpenCalls, TurnBuilder
from replay.model.entries import Result
from replay.model.run import Run
from replay.model.turns import Part, Setup
from replay.values import Json, Object, canonical, clip, group_by, plural

RAISE_LIMIT = "Raise the exporter's limit on the length of an attribute"

# smolagents gives results back as the user's words.
OBSERVATION = re.compile(r"(Call id: .*\n)?(Observation:\s|(?=Error:))")


@dataclass
class AskedCall:
    """A call that a model asked for, with the two places in a trace that may have its result."""

    id: str
    name: str
    args: Json
    ran: Span | None = None  # the tool's span
    told: Message | None = None  # the message that brought its result to the model

    @property
    def result(self) -> str | None:
        """What the model was told, if that is known, or else what the tool gave."""
        if self.told is not None:
            return self.told.text
        if self.ran is None or self.ran.error is None:
            return self.ran.result if self.ran else None
        return self.ran.result or self.ran.error

    @property
    def failed(self) -> bool:
        return bool((self.ran and self.ran.error is not None) or (self.told and self.told.failed))


def runs_of_spans(spans: Iterable[Span], source: str) -> Iterator[Run | DamagedRun]:
    """A run for each trace that holds a model's reply, in the order in which the file first names them."""
    traces = group_by(spans, lambda span: span.trace_id)
    silent = [trace_id for trace_id, trace in traces.items() if not any(map(_is_reply, trace))]
    if len(silent) == len(traces):
        models = [span for trace in traces.values() for span in trace if span.kind == "model"]
        advice = RAISE_LIMIT if any(span.is_cut for span in models) else "Turn on the capture of message content"
        cause = f"it has {plural(len(models), 'model call')} with no reply. {advice}"
        cause = cause if models else "no span is a model call"
        raise UnknownFormatError(f"{source} holds no model messages: {cause}", "no model messages")
    warnings: tuple[str, ...] = ()
    if silent:
        left_out = f"left out {plural(len(silent), 'trace')} with no model messages, such as {clip(silent[0], 40)}"
        warnings = (f"{source}: {left_out}",)
    for trace_id in silent:
        del traces[trace_id]
    named = ((clip(trace_id, 40) or number, trace) for number, (trace_id, trace) in enumerate(traces.items(), 1))
    for run in runs_of("trace", named, lambda trace: _run_of(trace, source)):
        if isinstance(run, Run):
            run, warnings = replace(run, warnings=run.warnings + warnings), ()
        yield run


def _is_reply(span: Span) -> bool:
    return span.kind == "model" and bool(span.reply)


def _run_of(trace: list[Span], source: str) -> Run:
    # An exporter that retries sends a span twice.
    named = (span if span.id else replace(span, id=f"#{at}") for at, span in enumerate(trace))
    by_id = {span.id: span for span in named}
    spans = sorted(by_id.values(), key=lambda span: span.start or 0)
    within = enclosures(spans)
    calls, finder = model_calls(spans, within), ConversationFinder(by_id, within)
    conversations = {call.id: finder.place(call) for call in calls}
    calls = _with_lost_replies(calls, conversations)
    tools = tool_runs(spans, within)
    asked = _asked_and_run(calls, tools, {span.id: at for at, span in enumerate(spans)}, within)

    latest: dict[int, Span] = {}
    said: dict[str, list[str]] = {}
    for call in calls:
        before = latest.get(conversations[call.id])
        said[call.id] = said_by_user(_take_results(asked[before.id], call) if before else call.input)
        latest[conversations[call.id]] = call

    builder, setups = TurnBuilder(), _setups_by_tools(calls, asked, conversations)
    for call in calls:
        conversation = conversations[call.id]
        for text in said[call.id]:
            builder.user(text, conversation)
        setups[conversation] = _setup(call, by_id.get(within[call.id].agent, call), setups[conversation])
        _add_turn(builder, call, asked[call.id], conversation, setups[conversation])
    return Run(builder.turns(), source, warnings=tuple(_warnings(calls, source)))


def _warnings(calls: list[Span], source: str) -> Iterator[str]:
    place = f"{source}, trace {clip(calls[0].trace_id, 40)}" if calls[0].trace_id else source
    if cut := sum(call.is_cut for call in calls):
        yield f"{place}: messages of {plural(cut, 'model call')} are cut short, and were left out. {RAISE_LIMIT}"
    if silent := sum(not call.output for call in calls):
        yield f"{place}: no reply is logged for {plural(silent, 'turn')}"


def _with_lost_replies(calls: list[Span], conversations: Mapping[str, int]) -> list[Span]:
    """A reply that was not logged is still there if the next input repeats it."""
    whole = {call.id: call for call in calls}
    for conversation in group_by(calls, lambda call: conversations[call.id]).values():
        for call, following in pairwise(conversation):
            if not call.reply and call.input and following.last_reply_at >= len(call.input):
                added = following.input[len(call.input) : following.last_reply_at + 1]
                if all(message.role == "assistant" for message in added):
                    whole[call.id] = replace(call, output=added)
    return list(whole.values())


def _setups_by_tools(
    calls: list[Span], asked: Mapping[str, list[AskedCall]], conversations: Mapping[str, int]
) -> dict[int, Setup]:
    """For a conversation whose model calls list no tools: the definitions on the spans of those that it ran."""
    tools: dict[int, dict[str, Object]] = {number: {} for number in conversations.values()}
    for call in calls:
        for each in asked[call.id]:
            tools[conversations[call.id]].update(each.ran.tools if each.ran else {})
    return {number: Setup(tools=defined) for number, defined in tools.items()}


def _setup(call: Span, agent: Span, before: Setup) -> Setup:
    """What a call's span leaves out may stand on its agent's span, or on the first call alone."""
    system = call.system or agent.system or ("" if said_by_user(call.input) else before.system)
    return Setup(call.model or agent.model or before.model, system, call.tools or agent.tools or before.tools)


def _add_turn(builder: TurnBuilder, call: Span, asked: list[AskedCall], conversation: int, setup: Setup) -> None:
    turn = builder.begin(setup.model, conversation)
    turn.usage, turn.cost, turn.setup, turn.answered_at = call.usage, call.cost, setup, call.end
    if call.start is not None and call.end is not None and call.start <= call.end:
        turn.seconds = round(call.end - call.start, 3)
    for part in call.reply:
        if not part.call:
            builder.add(turn, part)
    used: set[str] = set()
    for position, each in enumerate(asked):
        call_id = each.id if each.id and each.id not in used else f"call_{turn.number}_{position}"
        used.add(call_id)
        # Some instrumentations log a streamed call before its arguments have come.
        args = each.ran.arguments if not each.args and each.ran and isinstance(each.ran.arguments, dict) else each.args
        builder.add(turn, Part(call=(call_id, each.name, args)))
        if each.result is not None:
            builder.answer(Result(turn.number, position, each.result, each.failed))


# Calls, paired with the tools' spans and with the results in the next input


def _asked_and_run(
    calls: list[Span], tools: list[Span], order: Mapping[str, int], within: Mapping[str, Within]
) -> dict[str, list[AskedCall]]:
    """What each model call asked for, with the spans of the tools that then ran. A tool's own agent comes first."""
    turns: list[list[AskedCall]] = []
    waiting = OpenCalls()
    for span in merge(calls, tools, key=lambda span: order[span.id]):
        agents = (within[span.id].agent, None)
        if span.kind == "model":
            turns.append([AskedCall(*part.call) for part in span.reply if part.call])
            for at, call in enumerate(turns[-1]):
                waiting.add((len(turns) - 1, at), product(agents, [("id", call.id), *_by_name(call.name, call.args)]))
            continue
        has_known_id = span.call_id and waiting.knows((None, ("id", span.call_id)))
        keys = [("id", span.call_id)] if has_known_id else _by_name(span.tool_name, span.arguments)
        if place := waiting.take(product(agents, keys)):
            turns[place[0]][place[1]].ran = span
    return {call.id: asked for call, asked in zip(calls, turns, strict=True)}


def _by_name(name: str, args: Json) -> list[tuple[str, ...]]:
    return [("arguments", name, canonical(args)), ("name", name)]


def _take_results(calls: Sequence[AskedCall], following: Span) -> list[Message]:
    """Give a turn's calls the results in the next input: by id, by name, then in order. Returns what else is new."""
    waiting = OpenCalls()
    for at, call in enumerate(calls):
        waiting.add((0, at), [("id", call.id), ("name", call.name), "any"])

    def pair(result: Message, key: Hashable) -> bool:
        if place := waiting.take([key]):
            calls[place[1]].told = result
        return place is not None

    results = [message for message in following.new_input if message.role == "tool"]
    results = [result for result in results if not (result.call_id and pair(result, ("id", result.call_id)))]
    names = {part.call[0]: part.call[1] for part in following.repeated_reply if part.call and part.call[0]}
    named = [(result.tool_name or names.get(result.call_id, ""), result) for result in results]
    for name, result in sorted(named, key=lambda each: not each[0]):
        pair(result, ("name", name) if name else "any")

    rest = [message for message in following.new_input if message.role != "tool"]
    if len(calls) == 1 and calls[0].told is None and rest and (found := OBSERVATION.match(rest[0].text)):
        calls[0].told = Message("tool", rest[0].text[found.end() :])
        return rest[1:]
    return rest
