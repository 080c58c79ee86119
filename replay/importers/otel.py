"""OpenTelemetry spans, as OTLP JSON or as flat lists, with the attributes of GenAI or of OpenInference."""

from collections.abc import Iterator

from replay.importers.content import Content, DamagedRun, read_each
from replay.importers.traces.attributes import Attributes, RawSpan, SpanEvent, from_any_value
from replay.importers.traces.conventions import span_of
from replay.importers.traces.fields import is_given, parsed, pick, seconds_of
from replay.importers.traces.runs import runs_of_spans
from replay.importers.traces.spans import Span
from replay.model.run import Run
from replay.values import Json, Object, as_text

# The lists that lead from an export to its spans and its log records.
HOLDERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
    *("resourceLogs", "resource_logs", "scopeLogs", "scope_logs", "logRecords", "log_records"),
    *("spans", "traces", "data"),
)
OF_OTLP = {"resourceSpans", "resource_spans", "resourceLogs", "resource_logs", "resourceMetrics", "resource_metrics"}
SPAN_ID = ("span_id", "spanId", "context.span_id")
TRACE_ID = ("trace_id", "traceId", "context.trace_id")
PARENT_ID = (
    *("parent_span_id", "parentSpanId", "parent_id", "parentId"),
    *("parent.span_id", "parentSpanContext.spanId"),
)
START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "start_timestamp")
END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime", "end_timestamp")
STATUS = ("status.code", "status.status_code", "status_code", "statusCode", "status")
STATUS_MESSAGE = ("status.message", "status.description", "status_message", "statusMessage")
FAILED = ("2", "ERROR", "STATUS_CODE_ERROR", "STATUSCODE.ERROR")
EVENT_NAME = ("name", "event_name", "eventName")
COLUMN = "attributes."


def recognises(content: Content) -> bool:
    return _holds_spans(content.first)


def read(content: Content) -> Iterator[Run | DamagedRun]:
    export = Export()
    if content.fields:
        export.add(content.fields)
    else:
        read_each(content.record_word, content.records(), export.add)
    return export.runs(content.source)


def _holds_spans(record: Json, depth: int = 4) -> bool:
    if not isinstance(record, dict) or not depth:
        return False
    if record.keys() & OF_OTLP or (_has_span_id(record) and ("name" in record or "body" in record)):
        return True
    return any(_holds_spans(items[0], depth - 1) for items in _lists_in(record) if items)


def _lists_in(record: Object) -> list[list[Json]]:
    return [record[name] for name in HOLDERS if isinstance(record.get(name), list)]


def _has_span_id(record: Object) -> bool:
    context = record.get("context")
    return any(name in record for name in SPAN_ID) or (isinstance(context, dict) and "span_id" in context)


class Export:
    """Collects the spans of a file, with their ids, times, status and events, however the exporter lays them out."""

    def __init__(self) -> None:
        self._spans: list[RawSpan] = []
        self._logs: dict[tuple[str, str], list[SpanEvent]] = {}

    def add(self, record: Json, is_span: bool = False) -> None:
        if not isinstance(record, dict):
            raise ValueError("it is not an object")
        if isinstance(record.get("context.span_id"), dict):
            read_each("row", enumerate(_rows(record), 1), self.add)
        elif _has_span_id(record) and "spans" not in record:
            self._add_one(record)
        elif is_span or not (_lists_in(record) or record.keys() & {*OF_OTLP, "resource", "scope"} or not record):
            raise ValueError("it has no span id")
        else:
            read_each("span", enumerate(record.get("spans") or (), 1), lambda span: self.add(span, is_span=True))
            logs = pick(record, "logRecords", "log_records") or ()
            read_each("log record", enumerate(logs, 1), self._add_log)
            for items in _lists_in(record):
                if items is not logs and items is not record.get("spans"):
                    for item in items:
                        self.add(item)

    def runs(self, source: str) -> Iterator[Run | DamagedRun]:
        spans: list[Span] = []

        def read_span(raw: RawSpan) -> None:
            logs = self._logs.get((raw.span.trace_id, raw.span.id), [])
            spans.append(span_of(raw._replace(events=raw.events + logs)))

        read_each("span", enumerate(self._spans, 1), read_span)
        return runs_of_spans(spans, source)

    def _add_one(self, record: Object) -> None:
        if "body" in record and not any(name in record for name in START):
            self._add_log(record)
            return
        fields = Attributes({name: value for name, value in record.items() if not name.startswith("attributes")})
        columns = {name.removeprefix(COLUMN): value for name, value in record.items() if name.startswith(COLUMN)}
        if is_given(kind := pick(record, "span_kind", "spanKind")):  # Phoenix takes it out of the attributes
            columns.setdefault("openinference.span.kind", kind)
        attributes = Attributes(columns | Attributes(record.get("attributes")).by_name)
        events = [_event(event) for event in parsed(fields.get("events", "span_events")) or ()]
        span = Span(
            id=as_text(fields.get(*SPAN_ID)),
            parent_id=as_text(fields.get(*PARENT_ID)),
            trace_id=as_text(fields.get(*TRACE_ID)),
            name=as_text(fields.get("name")),
            start=_time(fields, START),
            end=_time(fields, END),
            error=_error(fields, attributes, events),
        )
        self._spans.append(RawSpan(span, attributes, events))

    def _add_log(self, record: Object) -> None:
        key = as_text(pick(record, *TRACE_ID)), as_text(pick(record, *SPAN_ID))
        self._logs.setdefault(key, []).append(_event(record))


def _rows(columns: Object) -> list[Object]:
    """A dataframe as pandas writes it by default: for each column, its values by row."""
    return [{name: values.get(row) for name, values in columns.items()} for row in columns["context.span_id"]]


def _event(event: Object) -> SpanEvent:
    attributes, body = Attributes(event.get("attributes")), event.get("body")
    if isinstance(body, dict) and body.keys() & {"kvlistValue", "kvlist_value", "stringValue", "string_value"}:
        body = from_any_value(body)
    name = as_text(pick(event, *EVENT_NAME) or attributes.get("event.name"))
    body = parsed(body or attributes.get("gen_ai.event.content"))
    return SpanEvent(name, Attributes(attributes.by_name | body) if isinstance(body, dict) else attributes)


def _time(fields: Attributes, names: tuple[str, ...]) -> float | None:
    time = fields.get(*names)
    if isinstance(time, list):  # JavaScript's seconds and nanoseconds
        time = time[0] + time[1] / 1e9
    if time is not None and fields.get(*names[:2]) is not None and as_text(time).isdecimal():
        return int(time) / 10**9
    return seconds_of(time)


def _error(fields: Attributes, attributes: Attributes, events: list[SpanEvent]) -> str | None:
    kind = attributes.get("error.type")
    if as_text(fields.get(*STATUS)).strip().upper() not in FAILED and not kind:
        return None
    raised = (event.attributes.get("exception.message") for event in events if event.name == "exception")
    return as_text(fields.get(*STATUS_MESSAGE) or next(raised, None) or kind)
