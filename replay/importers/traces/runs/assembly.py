"""Makes a run of each trace."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from heapq import merge
from itertools import pairwise

from replay.apis.parts import Part
from replay.errors import UnknownFormatError
from replay.importers.content import DamagedRun, runs_of
from replay.importers.traces.runs.conversations import ConversationFinder
from replay.importers.traces.runs.nesting import Within, enclosures, model_calls, tool_runs
from replay.importers.traces.runs.results import AskedCall, UnpairedCalls, asked_in, take_results
from replay.importers.traces.spans import Span, said_by_user
from replay.importers.turn_builder import TurnBuilder
from replay.model.run import Run, Setup
from replay.values import SHAPE_ERRORS, Object, clip, group_by, plural

NO_MESSAGES = "holds no model messages"
RAISE_LIMIT = "Raise the exporter's limit on the length of an attribute"


def runs_of_spans(spans: Iterable[Span], source: str) -> Iterator[Run | DamagedRun]:
    """A run for each trace that holds a model's reply, in the order in which the file first names them."""
    traces = group_by(spans, lambda span: span.trace_id)
    silent = [trace_id for trace_id, trace in traces.items() if not any(map(_has_reply, trace))]
    if len(silent) == len(traces):
        models = [span for trace in traces.values() for span in trace if span.kind == "model"]
        advice = RAISE_LIMIT if any(span.is_cut for span in models) else "Turn on the capture of message content"
        cause = f"it has {plural(len(models), 'model call')} with no reply. {advice}"
        cause = cause if models else "no span is a model call"
        raise UnknownFormatError(f"{source} {NO_MESSAGES}: {cause}", "no model messages")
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


def _has_reply(span: Span) -> bool:
    try:
        return span.kind == "model" and bool(span.reply)
    except SHAPE_ERRORS as error:
        error.add_note(f"span {clip(span.id, 40)}")
        raise


def _start(span: Span) -> float:
    return span.start or 0


def _run_of(trace: list[Span], source: str) -> Run:
    # An exporter that retries sends a span twice.
    named = (span if span.id else replace(span, id=f"#{at}") for at, span in enumerate(trace))
    by_id = {span.id: span for span in named}
    spans = sorted(by_id.values(), key=_start)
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
        said[call.id] = said_by_user(take_results(asked[before.id], call) if before else call.input)
        latest[conversations[call.id]] = call

    builder, setups = TurnBuilder(), _setups_by_tools(calls, asked, conversations)
    for number, call in enumerate(calls, 1):
        conversation = conversations[call.id]
        builder.keep_images(call.input[call.echo_at + 1 :])
        for text in said[call.id]:
            builder.user(text, conversation)
        setups[conversation] = _setup(call, by_id.get(within[call.id].agent, call), setups[conversation])
        _add_turn(builder, call, asked[call.id], number, conversation, setups[conversation])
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
            if not call.reply and call.input and following.echo_at >= len(call.input):
                added = following.input[len(call.input) : following.echo_at + 1]
                if all(message.get("role") == "assistant" for message in added):
                    whole[call.id] = replace(call, output=added)
    return list(whole.values())


def _asked_and_run(
    calls: list[Span], tools: list[Span], order: Mapping[str, int], within: Mapping[str, Within]
) -> dict[str, list[AskedCall]]:
    """What each model call asked for, with the spans of the tools that then ran."""
    asked, waiting = {call.id: asked_in(call) for call in calls}, UnpairedCalls()
    for span in merge(calls, tools, key=lambda span: order[span.id]):
        if span.kind == "model":
            waiting.add(asked[span.id], within[span.id].agent)
        else:
            waiting.pair(span, within[span.id].agent)
    return asked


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


def _add_turn(
    builder: TurnBuilder, call: Span, asked: list[AskedCall], number: int, conversation: int, setup: Setup
) -> None:
    turn = builder.turn(setup.model, conversation)
    turn.usage, turn.cost, turn.setup = call.usage, call.cost, setup
    if call.start is not None and call.end is not None and call.start <= call.end:
        turn.seconds = round(call.end - call.start, 3)
    for part in call.reply:
        if not part.call:
            builder.add(turn, part)
    used: set[str] = set()
    for position, each in enumerate(asked):
        call_id = each.id if each.id and each.id not in used else f"call_{number}_{position}"
        used.add(call_id)
        # Some instrumentations log a streamed call before its arguments have come.
        args = each.ran.arguments if not each.args and each.ran and isinstance(each.ran.arguments, dict) else each.args
        builder.add(turn, Part(call=(call_id, each.name, args)))
        if each.result is not None:
            builder.result(call_id, each.result, each.failed)
