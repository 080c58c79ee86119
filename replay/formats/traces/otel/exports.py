"""OpenTelemetry spans, as OTLP JSON or as flat lists, with the attributes of GenAI or of OpenInference."""

from collections.abc import Iterator

from replay.formats.content import Content
from replay.formats.places import DamagedRun, read_each
from replay.formats.traces.otel.conventions import span_of
from replay.formats.traces.otel.otlp import Export, holds_spans
from replay.formats.traces.runs.assembly import runs_of_spans
from replay.formats.traces.spans import Span
from replay.run import Run


def recognises(content: Content) -> bool:
    return holds_spans(content.first)


def read(content: Content) -> Iterator[Run | DamagedRun]:
    export = Export()
    if content.fields:
        export.add(content.fields)
    else:
        read_each(content.record_word, content.records(), export.add)
    return runs_of_export(export, content.source)


def runs_of_export(export: Export, source: str) -> Iterator[Run | DamagedRun]:
    spans: list[Span] = []
    read_each("span", enumerate(export.spans(), 1), lambda logged: spans.append(span_of(logged)))
    return runs_of_spans(spans, source)
