"""Makes a flattened value whole again. No constructor of the agent's runs, and a cassette names nothing to import."""

from __future__ import annotations

import base64
import builtins
import datetime
import decimal
import enum
import fractions
import pathlib
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..tracebacks import traceback_of
from .classes import loaded, set_attributes
from .flattening import BASES, Shape, is_model, is_record

READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: kind for kind in (*BASES, decimal.Decimal, fractions.Fraction, uuid.UUID, pathlib.PurePosixPath)},
    **{kind.__name__: kind.fromisoformat for kind in (datetime.datetime, datetime.date, datetime.time)},
    "PosixPath": pathlib.Path,
    "pairs": dict,
    "bytes": str.encode,
    "base64": base64.b64decode,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "object": lambda _: object(),
}


class Rebuilt:
    def __init__(self, plain: Any, shapes: Sequence[Shape]) -> None:
        self.missing: list[str] = []  # classes that are not loaded, for which a likeness stands in
        self._shapes = {tuple(shape["at"]): shape for shape in shapes}
        self._classes: dict[tuple[str, str], Any] = {}
        self.value = self._part(plain, ()) if shapes else plain

    def _part(self, plain: Any, at: tuple[int, ...]) -> Any:
        if isinstance(plain, dict):
            plain = {name: self._part(item, (*at, index)) for index, (name, item) in enumerate(plain.items())}
        elif isinstance(plain, list):
            plain = [self._part(item, (*at, index)) for index, item in enumerate(plain)]
        return self._shaped(plain, self._shapes[at]) if at in self._shapes else plain

    def _shaped(self, plain: Any, shape: Shape) -> Any:
        kind = shape["kind"]
        if kind == "error":
            return rebuilt_error(shape, plain)
        if kind == "written":
            value = READERS[shape["class"].partition(":")[2]](plain)
            if "repr" in shape:
                return _printing_as(shape["class"], type(value), shape["str"], shape["repr"]).fromisoformat(plain)
            return value
        if kind == "enum":
            found = self._class(shape, lambda each: issubclass(each, enum.Enum))
            return found(plain) if found else plain
        if kind == "namedtuple":
            found = self._class(shape, lambda each: issubclass(each, tuple) and hasattr(each, "_fields"))
            return tuple.__new__(found or tuple, plain)
        if kind in ("record", "model"):
            found = self._class(shape, is_record)
            return _record(found, plain, shape) if found else _likeness_of_record(plain, shape)
        value = READERS[kind](plain)
        if "repr" not in shape:
            return value
        likeness = _printing_as(shape["class"], type(value), shape["str"], shape["repr"])
        return likeness() if kind == "object" else likeness(value)

    def _class(self, shape: Shape, fits: Callable[[type], bool]) -> Any:
        key = shape["kind"], shape["class"]
        if key not in self._classes:
            self._classes[key] = loaded(shape["class"], fits)
            if self._classes[key] is None:
                self.missing.append(shape["class"])
        return self._classes[key]


def _record(kind: Any, attributes: dict[str, Any], shape: Shape) -> Any:
    value = _blank(kind)
    if is_model(kind):
        given = set(shape.get("given", ()))
        own = {"__pydantic_fields_set__": given, "__pydantic_extra__": None, "__pydantic_private__": None}
        attributes = (own if hasattr(kind, "__pydantic_fields_set__") else {"__fields_set__": given}) | attributes
    set_attributes(value, attributes)
    return value


def _blank(kind: Any, *args: Any) -> Any:
    """An instance, made by the nearest ancestor that is Python's own."""
    own = (each for each in kind.__mro__ if each.__module__ in ("builtins", "types"))
    return next(own).__new__(kind, *args)


def _likeness_of_record(attributes: dict[str, Any], shape: Shape) -> Any:
    """It reads as the record did: by attribute, as JSON and as text."""
    fields = {name: item for name, item in attributes.items() if not name.startswith("_")}
    pairs = [f"{name}={item!r}" for name, item in fields.items()]
    shown = f"{_short(shape['class'])}({', '.join(pairs)})"
    likeness = _printing_as(shape["class"], dict, " ".join(pairs) if shape["kind"] == "model" else shown, shown)(fields)
    set_attributes(likeness, fields)
    return likeness


def _short(name: str) -> str:
    return re.sub(r"\W", "_", re.split(r"[:.]", name)[-1])


def _printing_as(name: str, base: type, text: object, shown: object) -> Any:
    texts = {"__str__": lambda _: str(text), "__repr__": lambda _: str(shown)}
    return type(_short(name), (base,), {**texts, "__module__": base.__module__})


def rebuilt_error(record: Shape, state: dict[str, Any]) -> BaseException:
    """An exception that reads as the recorded one, also in a traceback, and that the same `except` catches."""
    error = _error(record, state)
    for link in ("cause", "context"):
        if isinstance(state.get(link), BaseException):
            object.__setattr__(error, f"__{link}__", state[link])
    return BaseException.with_traceback(error, traceback_of(state.get("frames", ())))


def _error(record: Shape, state: dict[str, Any]) -> BaseException:
    found = (loaded(name, lambda each: issubclass(each, Exception)) for name in record.get("classes", ()))
    base = next(filter(None, found), Exception)
    texts = record["text"], record.get("repr", record["text"])
    if "invalid" in state and hasattr(base, "from_exception_data"):
        return _validation_error(base, *state["invalid"])
    # A class of its own is the better one, as long as it says the same.
    with suppress(Exception):
        error = _filled(base, state)
        if (base.__name__, str(error), repr(error)) == (record["type"], *texts):
            return error
    try:
        return _filled(_error_class(record, base, *texts), state)
    except TypeError:  # a class written in C may allow neither
        plainer = ValueError if issubclass(base, ValueError) else Exception
        return _filled(_error_class(record, plainer, *texts), state)


def _error_class(record: Shape, base: type, text: object, shown: object) -> Any:
    kind = _printing_as(record["type"], base, text, shown)
    for name in record.get("classes", ())[:1]:
        kind.__module__, _, kind.__qualname__ = str(name).partition(":")  # as a traceback names it
    return kind


def _filled(kind: Any, state: dict[str, Any]) -> BaseException:
    args = tuple(state.get("args", ()))
    is_group = issubclass(kind, getattr(builtins, "BaseExceptionGroup", ()))
    error: BaseException = _blank(kind, *(args if is_group else ()))
    object.__setattr__(error, "args", args)
    set_attributes(error, state.get("fields", {}))
    return error


def _validation_error(kind: Any, title: str, errors: list[dict[str, Any]]) -> BaseException:
    """pydantic's is written in Rust, and frameworks catch it by name."""
    custom = loaded("pydantic_core:PydanticCustomError", lambda each: issubclass(each, ValueError))
    lines = []
    for line in errors:
        try:
            kind.from_exception_data(title, [line])
        except (KeyError, TypeError):
            line = line | {"type": custom(line["type"], line["msg"])}
        lines.append(line)
    error: BaseException = kind.from_exception_data(title, lines)
    return error
