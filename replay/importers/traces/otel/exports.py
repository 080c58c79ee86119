"""OpenTelemetry spans, as OTLP JSON or as flat lists, with the attributes of GenAI or of OpenInference."""

from collections.abc import Iterator

from replay.importers.content import Content, DamagedRun, read_each
from replay.importers.traces.otel.conventions import span_of
from replay.importers.traces.otel.otlp import Export, holds_spans
from replay.importers.traces.runs.assembly import runs_of_spans
from replay.importers.traces.spans import Span
from replay.model.run import Run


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
