"""A span's attributes by their dotted names, whether the file has them flat, nested or as OTLP's pairs."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from replay.importers.traces.fields import is_given, parsed
from replay.importers.traces.spans import Span
from replay.values import Json, Object

LONGEST_NAME = 8  # in parts. What lies deeper is content


class Attributes:
    def __init__(self, logged: Json) -> None:
        logged = parsed(logged) or {}
        self._given = from_pairs(logged) if isinstance(logged, list) else logged
        if not isinstance(self._given, dict):
            raise ValueError(f"{logged!r:.40} is not a set of attributes")

    @cached_property
    def by_name(self) -> Object:
        return dict(_dotted(self._given, "", LONGEST_NAME))

    def get(self, *names: str) -> Json:
        """The first of these that has a value."""
        return next((self.by_name[name] for name in names if name in self.by_name), None)

    def listed(self, name: str) -> list["Attributes"]:
        """The items of a list, which may be spelled out as `name.0.key`, `name.1.key` and so on."""
        if isinstance(whole := parsed(self.get(name)), list):
            return [Attributes(item) for item in whole if isinstance(item, dict)]
        items: dict[int, Object] = {}
        prefix = f"{name}."
        for key, value in self.by_name.items():
            if key.startswith(prefix):
                number, _, rest = key.removeprefix(prefix).partition(".")
                if number.isdecimal() and rest:
                    items.setdefault(int(number), {})[rest] = value
        return [Attributes(items[number]) for number in sorted(items)]


class SpanEvent(NamedTuple):
    name: str
    attributes: Attributes


class RawSpan(NamedTuple):
    """A span before its attributes are understood."""

    span: Span
    attributes: Attributes
    events: list[SpanEvent]


def _dotted(fields: Object, prefix: str, depth: int) -> Iterator[tuple[str, Json]]:
    for name, value in fields.items():
        if is_given(value):
            yield prefix + name, value
        if isinstance(value, dict) and depth:
            yield from _dotted(value, f"{prefix}{name}.", depth - 1)


def from_pairs(pairs: list[Object]) -> Object:
    return {pair["key"]: from_any_value(pair.get("value")) for pair in pairs}


def from_any_value(typed: Json) -> Json:
    """OTLP wraps each value in an object whose one key is its type."""
    if not isinstance(typed, dict) or len(typed) > 1:
        return typed
    for key, value in typed.items():
        match key.replace("_v", "V"):
            case "arrayValue":
                return [from_any_value(item) for item in value.get("values") or ()]
            case "kvlistValue":
                return from_pairs(value.get("values") or [])
            case "intValue":
                return int(value)
            case "stringValue" | "boolValue" | "doubleValue" | "bytesValue":
                return value
        raise ValueError(f"{key!r:.40} is no type of value in OTLP")
    return None
