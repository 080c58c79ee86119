"""Fills what a trace did not log with what stands elsewhere in it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from replay.importers.content import DamagedRun
from replay.importers.traces.fields import object_in
from replay.importers.traces.messages.payloads import messages_in
from replay.importers.traces.platforms.steps import LoggedStep, as_tool_run, is_cut_short, tool_name_of
from replay.importers.traces.runs.assembly import runs_of_spans
from replay.importers.traces.spans import Span
from replay.model.run import Run
from replay.values import clip, group_by, plural


def runs_despite_gaps(steps: Iterable[LoggedStep], source: str) -> Iterator[Run | DamagedRun]:
    traces = group_by(steps, lambda step: step.span.trace_id).values()
    calls = (step for trace in traces for step in trace if step.span.kind == "model")
    cut = [step.span.id for step in calls if is_cut_short(step.input) or is_cut_short(step.output)]
    for run in runs_of_spans([span for trace in traces for span in _filled(trace)], source):
        if cut and isinstance(run, Run):
            warning = f"{source}: messages are cut short in {plural(len(cut), 'model call')}, such as {clip(cut[0])}"
            run, cut = replace(run, warnings=(*run.warnings, warning)), []
        yield run


def _filled(trace: list[LoggedStep]) -> list[Span]:
    trace = sorted(trace, key=lambda step: step.span.start or 0)
    if not any(step.span.input or step.span.output for step in trace):
        return _calls_in_state(trace) or [step.span for step in trace]
    calls = _with_replies([step.span for step in trace if step.span.kind == "model"], trace)
    asked = {part.call[1] for call in calls for part in call.reply if part.call}
    # Older tracers have no kind for a tool's span, and only name it after the tool.
    asked -= {step.span.tool_name for step in trace if step.span.kind == "tool"}
    parents, filled, spans = {step.span.parent_id for step in trace}, iter(calls), []
    for step in trace:
        span = next(filled) if step.span.kind == "model" else step.span
        if span.kind == "other" and tool_name_of(span) in asked:
            span = as_tool_run(*step)
        # Some log the end of a model call as one more call, with nothing in it.
        if span.kind != "model" or span.input or span.output or span.usage or span.id in parents:
            spans.append(span)
    return spans


def _with_replies(calls: list[Span], trace: list[LoggedStep]) -> list[Span]:
    """A reply that was not logged stands in the next input, and the last one is the answer of the agent."""
    asking = [call for call in calls if call.input]
    replies = {}
    for call, following in pairwise(asking):
        if not call.output and following.input[: len(call.input)] == call.input:
            replies[call.id] = following.input[len(call.input) :][:1]
    if asking and not any(call.output for call in calls):
        outputs = (object_in(step.output) for step in reversed(trace) if (step.span.end or 0) >= (asking[-1].end or 0))
        replies[asking[-1].id] = next((messages_in(each) for each in outputs if each.get("role") == "assistant"), [])
    found = {id_: reply for id_, reply in replies.items() if reply and reply[0]["role"] == "assistant"}
    return [replace(call, output=found[call.id]) if call.id in found and call.error is None else call for call in calls]


def _calls_in_state(trace: list[LoggedStep]) -> list[Span]:
    """An export of root runs alone has no model calls, but a LangGraph agent's output is its whole conversation."""
    root = next((step for step in trace if not step.span.parent_id), trace[0])
    state = object_in(root.output).get("messages")
    messages = messages_in(state) if isinstance(state, list) else []
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return [
        Span(str(at), trace_id=root.span.trace_id, kind="model", input=messages[before:at], output=[messages[at]])
        for before, at in pairwise([0, *replies])
    ]
