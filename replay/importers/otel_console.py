"""OpenTelemetry spans as Python's console exporter prints them."""

import json
import re
from collections.abc import Iterator

from replay.importers.content import Content, DamagedRun, NotJsonError, read_each
from replay.importers.otel import Export
from replay.model.run import Run
from replay.values import Json

# It prints one indented object after another, which together are not JSON.
PRINTED = re.compile(r'\s*\{\s*\n\s*("name": ".*",\s*"context": \{\s*"trace_id"|"body":[\s\S]*?\n {4}"span_id":)')
SPACE = re.compile(r"\s*")
HEAD = 2**16


def recognises(content: Content) -> bool:
    return bool(PRINTED.match(content.text, 0, HEAD))


def read(content: Content) -> Iterator[Run | DamagedRun]:
    export = Export()
    read_each("line", _printed(content.text), export.add)
    return export.runs(content.source)


def _printed(text: str) -> Iterator[tuple[int, Json]]:
    decoder, line, at, size = json.JSONDecoder(), 1, 0, len(text.rstrip())
    while at < size:
        start = space.end() if (space := SPACE.match(text, at)) else at
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            ends_early = error.pos >= size or error.msg.startswith("Unterminated string")
            cause = "it is cut short" if ends_early else f"it is not JSON ({error.msg})"
            raise NotJsonError(f"line {error.lineno}: {cause}", ends_early) from None
        yield line, value
        line += text.count("\n", start, at)
