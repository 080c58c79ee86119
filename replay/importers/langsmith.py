"""LangSmith's runs: a tree with `child_runs`, a flat list, a page of its API, or one run or tree to a line."""

from collections.abc import Iterator
from dataclasses import replace

from replay.importers.content import Content, DamagedRun, dollars, read_each
from replay.importers.traces.fields import object_in, parsed, pick, seconds_of
from replay.importers.traces.langchain_objects import fields_of, model_of, usage_of
from replay.importers.traces.spans import Span, SpanKind
from replay.importers.traces.steps import LoggedStep, as_model_call, as_tool_run, runs_of_steps
from replay.model.run import Run
from replay.model.usage import Usage
from replay.values import Json, Object, as_text

KINDS: dict[str, SpanKind] = {"llm": "model", "chat_model": "model", "tool": "tool"}
AGENT_NAMES = ("LangGraph", "AgentExecutor")


def recognises(content: Content) -> bool:
    page = content.first.get("runs")
    first = page[0] if isinstance(page, list) and page else content.first
    return isinstance(first, dict) and "run_type" in first and bool(first.keys() & {"inputs", "outputs", "trace_id"})


def read(content: Content) -> Iterator[Run | DamagedRun]:
    steps: list[LoggedStep] = []
    read_each(content.record_word, content.records(), lambda record: _collect(record, None, steps))
    return runs_of_steps(_in_traces(steps), content.source)


def _collect(run: Json, parent: Span | None, steps: list[LoggedStep]) -> None:
    if not isinstance(run, dict):
        raise ValueError("it is not an object")
    if "runs" in run and "run_type" not in run:
        read_each("run", enumerate(run["runs"], 1), lambda item: _collect(item, None, steps))
        return
    step = _step(run, parent, f"#{len(steps)}")
    steps.append(step)
    read_each("child run", enumerate(run.get("child_runs") or (), 1), lambda child: _collect(child, step.span, steps))


def _in_traces(steps: list[LoggedStep]) -> list[LoggedStep]:
    """Runs that name no trace belong to that of their root."""
    spans = {step.span.id: step.span for step in steps}
    traces = {span.id: span.trace_id for span in spans.values() if span.trace_id}
    for step in steps:
        at, path = step.span.id, set()
        while at not in traces and at not in path and at in spans and spans[at].parent_id:
            path.add(at)
            at = spans[at].parent_id
        traces.update(dict.fromkeys((*path, at), traces.get(at, at)))
    return [step._replace(span=replace(step.span, trace_id=traces[step.span.id])) for step in steps]


def _step(run: Object, parent: Span | None, spare_id: str) -> LoggedStep:
    extra = object_in(run.get("extra"))
    metadata = object_in(extra.get("metadata") or run.get("metadata"))
    name = as_text(run.get("name"))
    is_agent = name in (*AGENT_NAMES, metadata.get("lc_agent_name"))
    span = Span(
        id=as_text(run.get("id")) or spare_id,
        parent_id=parent.id if parent else as_text(run.get("parent_run_id")),
        trace_id=as_text(run.get("trace_id")),
        name=name,
        kind=KINDS.get(as_text(run["run_type"]).strip().lower(), "agent" if is_agent else "other"),
        start=seconds_of(run.get("start_time")),
        end=seconds_of(run.get("end_time")),
        # The rest is a traceback.
        error=as_text(run["error"]).partition("Traceback (most recent")[0].strip() if run.get("error") else None,
        call_id=as_text(extra.get("tool_call_id")),
    )
    given, got = run.get("inputs"), _unwrapped(parsed(run.get("outputs")))
    if span.kind == "model":
        reply, settings = _reply(got), object_in(extra.get("invocation_params"))
        model = metadata.get("ls_model_name") or pick(settings | object_in(given), "model", "model_name")
        span = as_model_call(span, given, got, settings)
        usage = _usage(run, metadata, reply, object_in(got))
        span = replace(span, model=model_of(reply) or as_text(model), usage=usage, cost=dollars(run.get("total_cost")))
    elif span.kind == "tool":
        span = as_tool_run(span, given, got)
    return LoggedStep(span, given, got)


def _unwrapped(outputs: Json) -> Json:
    """What is not a dictionary is logged under a key."""
    is_wrapped = isinstance(outputs, dict) and outputs.keys() in ({"output"}, {"outputs"})
    return next(iter(outputs.values())) if is_wrapped else outputs


def _reply(outputs: Json) -> Object:
    """The fields of LangChain's message, or else of the provider's response."""
    first = object_in(outputs).get("generations")
    while isinstance(first, list) and first:
        first = first[0]
    return fields_of(object_in(object_in(first).get("message") or outputs))


def _usage(run: Object, metadata: Object, reply: Object, outputs: Object) -> Usage | None:
    summary = object_in(outputs.get("llm_output") or outputs.get("llmOutput"))
    places = (
        *(holder.get("usage_metadata") for holder in (reply, outputs, metadata)),
        run,
        outputs.get("usage"),
        pick(summary, "token_usage", "tokenUsage", "usage"),
    )
    return next(filter(None, (usage_of(object_in(counts)) for counts in places)), None)
