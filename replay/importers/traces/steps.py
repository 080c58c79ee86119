"""Steps that are logged as an input and an output, whatever their kind, as Langfuse and LangSmith do."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from replay.importers.content import DamagedRun
from replay.importers.traces.fields import object_in, parsed
from replay.importers.traces.langchain_objects import is_langchain_message
from replay.importers.traces.messages import first_tools_in, messages_in, replies_in, result_text
from replay.importers.traces.runs import runs_of_spans
from replay.importers.traces.spans import Span
from replay.model.run import Run
from replay.values import Json, clip, group_by, plural

MESSAGES_AS_JSON = re.compile(r'\s*[\[{].{0,500}?"(role|messages|choices|contents|generations|object)"\s*:', re.DOTALL)
# What a tool's name may follow in the name of its span.
TOOL_PREFIX = re.compile(r"^(execute_tool|running tool|tool|function)\s*[.: ]\s*", re.IGNORECASE)
MCP_FIELDS = {"content", "isError", "is_error", "structuredContent", "_meta", "meta"}


class LoggedStep(NamedTuple):
    span: Span
    input: Json
    output: Json


def _is_cut_short(payload: Json) -> bool:
    """Servers and spreadsheets cut long text, and what is left of the messages is then no JSON."""
    return isinstance(payload, str) and bool(MESSAGES_AS_JSON.match(payload)) and isinstance(parsed(payload), str)


def as_model_call(span: Span, given: Json, got: Json, *settings: Json) -> Span:
    """`settings` are further places where the tools may be defined."""
    given, got = (None if _is_cut_short(payload) else payload for payload in (given, got))
    # A reply names tools only where it is a whole response that repeats its request.
    places = (given, {"tools": object_in(got).get("tools")}, *settings)
    return replace(span, output=replies_in(got), tools=first_tools_in(places), input=messages_in(given))


def _tool_name_of(span: Span) -> str:
    return TOOL_PREFIX.sub("", span.tool_name or span.name)


def as_tool_run(span: Span, given: Json, got: Json) -> Span:
    span = replace(span, kind="tool", tool_name=_tool_name_of(span), arguments=_arguments(given))
    fields = object_in(got)
    result: str | None
    if is_langchain_message(fields) and (told := messages_in(fields)):
        span = replace(span, call_id=told[0].call_id or span.call_id)
        result, failed = told[0].text, told[0].failed
    elif isinstance(fields.get("content"), list) and fields.keys() <= MCP_FIELDS:
        result, failed = result_text(fields["content"]), bool(fields.get("isError") or fields.get("is_error"))
    else:
        result, failed = None if got is None else result_text(got), False
    return replace(span, result=result, error=(span.error or "") if failed else span.error)


def _arguments(given: Json) -> Json:
    """Tracers wrap them as those of a Python call, or under `input`."""
    arguments = parsed(given)
    if isinstance(arguments, dict) and arguments.keys() in ({"input"}, {"args", "kwargs"}):
        return object_in(arguments.get("kwargs", arguments.get("input"))) or arguments
    return arguments


# What a trace did not log is filled in from elsewhere in it


def runs_of_steps(steps: Iterable[LoggedStep], source: str) -> Iterator[Run | DamagedRun]:
    traces = group_by(steps, lambda step: step.span.trace_id).values()
    calls = (step for trace in traces for step in trace if step.span.kind == "model")
    cut = [step.span.id for step in calls if _is_cut_short(step.input) or _is_cut_short(step.output)]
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
        if span.kind == "other" and _tool_name_of(span) in asked:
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
    found = {id_: reply for id_, reply in replies.items() if reply and reply[0].role == "assistant"}
    return [replace(call, output=found[call.id]) if call.id in found and call.error is None else call for call in calls]


def _calls_in_state(trace: list[LoggedStep]) -> list[Span]:
    """An export of root runs alone has no model calls, but a LangGraph agent's output is its whole conversation."""
    root = next((step for step in trace if not step.span.parent_id), trace[0])
    state = object_in(root.output).get("messages")
    messages = messages_in(state) if isinstance(state, list) else []
    replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
    return [
        Span(str(at), trace_id=root.span.trace_id, kind="model", input=messages[before:at], output=[messages[at]])
        for before, at in pairwise([0, *replies])
    ]
