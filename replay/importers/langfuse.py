"""Langfuse: a trace as its page or its API gives it, and tables of observations as JSON, JSON Lines or CSV."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from io import StringIO
from itertools import islice
from typing import NamedTuple

from replay.errors import InputError
from replay.importers.content import MAX_FILE_BYTES, Content, DamagedRun, check_cells, check_count, dollars, read_each
from replay.importers.traces.attributes import Attributes, RawSpan
from replay.importers.traces.conventions import span_of
from replay.importers.traces.fields import count_in, object_in, parsed, pick, seconds_of, usage_with_cache
from replay.importers.traces.spans import Span, SpanKind
from replay.importers.traces.steps import LoggedStep, as_model_call, as_tool_run, runs_of_steps
from replay.model.run import Run
from replay.model.usage import Usage, reported
from replay.values import Json, Object, as_text, loads_or_text

KINDS: dict[str, SpanKind] = {
    "GENERATION": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    **dict.fromkeys(("SPAN", "EVENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"), "other"),
}
TYPE = re.compile(r"[A-Z_]+")  # Langfuse adds types, and one that is not known counts as a plain span
CACHE_READ = re.compile(r"cache_?read|cached|cache_hit", re.IGNORECASE)
CACHE_WRITE = re.compile(r"cache_?(creation|write)", re.IGNORECASE)
# LangSmith's tracer for Claude's agents logs the keys of an input in place of its messages.
KEYS_FOR_MESSAGES = {"content": "role"}

DELIMITERS = ",;\t|"
LINE = re.compile(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+")
HEAD = 2**14
TITLE_LINES = 10


def recognises(content: Content) -> bool:
    if not content.starts_as_json:
        return _header_in(content.text) is not None
    return _is_from_langfuse(content.first)


def read(content: Content) -> Iterator[Run | DamagedRun]:
    steps: list[LoggedStep] = []
    if not content.starts_as_json:
        word, records = "line", _rows_in(content)
    else:
        word, records = content.record_word, content.records()
    if word == "item" and content.fields:
        steps += _steps_in(content.fields)
    else:
        read_each(word, records, lambda record: steps.extend(_steps_in(record)))
    return runs_of_steps(steps, content.source)


@lru_cache(maxsize=256)
def _column_name(name: str) -> str:
    """The page writes `traceId` where the export to storage writes `trace_id`."""
    return re.sub(r"[\s_]", "", name).lower()


def _fields(record: Json) -> Object:
    if not isinstance(record, dict):
        raise ValueError("it is not an object")
    return {_column_name(name): value for name, value in record.items()}


def _is_header(names: list[str]) -> bool:
    columns = {_column_name(name) for name in names}
    return _is_trace_row(columns) or (
        {"traceid", "starttime"} <= columns and ("type" in columns or _is_older_table(columns))
    )


def _is_older_table(columns: set[str]) -> bool:
    """It had only generations, and so no type."""
    return {"prompttokens", "model", "output"} <= columns and "type" not in columns


def _is_trace_row(columns: set[str]) -> bool:
    return {"id", "timestamp", "sessionid", "userid"} <= columns and bool(columns & {"bookmarked", "htmlpath"})


def _is_from_langfuse(record: Json) -> bool:
    fields = _fields(record) if isinstance(record, dict) else {}
    if "observations" in fields and isinstance(fields.get("trace"), dict):
        return True
    if {"traceid", "starttime"} <= fields.keys():
        return as_text(fields.get("type")).upper() in KINDS or _is_older_table(set(fields))
    inner = pick(fields, "observations", "traces", "data")
    return _is_trace_row(set(fields)) or (isinstance(inner, list) and any(map(_is_from_langfuse, inner[:1])))


def _steps_in(record: Json) -> list[LoggedStep]:
    fields = _fields(record)
    if "starttime" in fields:
        return [_observation(fields)]
    steps: list[LoggedStep] = []
    if isinstance(page := pick(fields, "traces", "data"), list):
        read_each("item", enumerate(page, 1), lambda item: steps.extend(_steps_in(item)))
        return steps
    trace = _fields(fields.get("trace", record))
    listed = parsed(fields.get("observations") or trace.get("observations")) or []
    if "observations" not in fields and "timestamp" not in trace:
        raise KeyError("startTime")
    # A list of traces gives only the ids of their observations.
    whole = (pair for pair in enumerate(listed, 1) if not isinstance(pair[1], str))
    read_each("observation", whole, lambda item: steps.append(_observation(_fields(item))))
    trace_id = as_text(trace.get("id"))
    return steps or [LoggedStep(Span(trace_id, trace_id=trace_id), trace.get("input"), trace.get("output"))]


def _observation(fields: Object) -> LoggedStep:
    kind = as_text(fields.get("type", "GENERATION")).strip().upper()
    if not kind or not fields.get("traceid"):
        raise KeyError("traceId" if kind else "type")
    if not TYPE.fullmatch(kind):
        raise ValueError(f"{fields['type']!r:.40} is no type of observation")
    metadata = object_in(fields.get("metadata"))
    failed = as_text(fields.get("level")).strip().upper() == "ERROR"
    span = Span(
        id=as_text(fields.get("id")),
        parent_id=as_text(fields.get("parentobservationid")),
        trace_id=as_text(fields["traceid"]),
        name=as_text(fields.get("name")),
        kind=KINDS.get(kind, "other"),
        start=seconds_of(fields.get("starttime")),
        end=seconds_of(fields.get("endtime")),
        error=as_text(fields.get("statusmessage")) if failed else None,
        model=as_text(pick(fields, "model", "providedmodelname")),
        call_id=as_text(metadata.get("tool_call_id")),
    )
    # What came through OpenTelemetry keeps its attributes, which may tell more than Langfuse took from them.
    original = span_of(RawSpan(span, Attributes(object_in(metadata.get("attributes"))), []))
    given, got = fields.get("input"), fields.get("output")
    if kind == "SPAN":
        span = replace(span, kind=original.kind)
    if span.kind == "model":
        span = as_model_call(span, None if parsed(given) == KEYS_FOR_MESSAGES else given, got, metadata)
        span = _completed(replace(span, usage=_usage(fields), cost=_cost(fields)), original)
    elif span.kind == "tool":
        span = replace(span, tool_name=original.tool_name, call_id=original.call_id or span.call_id)
        span = as_tool_run(span, given or original.arguments, original.result if got is None else got)
    return LoggedStep(span, given, got)


def _completed(span: Span, original: Span) -> Span:
    """The span as Langfuse has it, with what only its OpenTelemetry attributes tell."""
    sent = max(span.input, original.input, key=len)
    return replace(
        span,
        input=sent,
        output=max(span, original, key=lambda each: each.fullness).output if sent else span.output,
        model=span.model or original.model,
        tools=span.tools or original.tools,
        usage=span.usage or original.usage,
    )


def _cost(fields: Object) -> float | None:
    total = pick(fields, "totalcost", "calculatedtotalcost", "totalcostinusd")
    return dollars(object_in(fields.get("costdetails")).get("total", total))


def _usage(fields: Object) -> Usage | None:
    counts = {name: count_in(count) for name, count in object_in(fields.get("usagedetails")).items()}
    if not counts:
        older = object_in(fields.get("usage"))
        given = older.get("input", pick(fields, "inputusage", "prompttokens"))
        got = older.get("output", pick(fields, "outputusage", "completiontokens"))
        return reported(Usage(count_in(given), count_in(got)))
    # Langfuse counts each token under one name, and sums the names that have "input" or "output" in them.
    inputs = sum(count for name, count in counts.items() if "input" in name) or counts.get("prompt_tokens", 0)
    outputs = sum(count for name, count in counts.items() if "output" in name) or counts.get("completion_tokens", 0)
    if inputs + outputs > counts.get("total", inputs + outputs) and {"input", "output"} <= counts.keys():
        inputs, outputs = counts["input"], counts["output"]
    read, written = (
        max((count for name, count in counts.items() if pattern.search(name)), default=0)
        for pattern in (CACHE_READ, CACHE_WRITE)
    )
    return usage_with_cache(inputs, outputs, read, written)


# A table as CSV, as it was exported or as a spreadsheet saved it again


class TableHead(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def _header_in(text: str) -> TableHead | None:
    for number, line in enumerate(islice(StringIO(text[:HEAD], newline=""), TITLE_LINES), 1):
        for delimiter in DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if _is_header(names):
                return TableHead(number, delimiter, names)
    return None


def _rows_in(content: Content) -> Iterator[tuple[int, Object]]:
    """Each row by its columns' names, with the line that it starts on."""
    header = _header_in(content.text)
    if header is None:
        return
    csv.field_size_limit(MAX_FILE_BYTES)  # one cell holds a whole conversation
    check_cells(content.text, header.delimiter, content.source)
    check_count(max(map(content.text.count, "\r\n")), "lines", content.source)
    lines = islice((line[0] for line in LINE.finditer(content.text)), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=True)
    line = header.line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < len(header.names) or any(cells[len(header.names) :]):
                    raise csv.Error(f"it has {len(cells)} cells, and the header has {len(header.names)}")
                yield line, {name: _value(cell) for name, cell in zip(header.names, cells, strict=False)}
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        cause = "it is cut short" if "end of data" in str(error) else error
        raise InputError(f"{content.source}, line {line}: {cause}") from None


def _value(cell: str) -> Json:
    """Some exports write every cell as JSON, so that plain text has quotes of its own."""
    value = loads_or_text(cell) if cell.startswith('"') or cell == "null" else cell
    return None if value == "" else value
