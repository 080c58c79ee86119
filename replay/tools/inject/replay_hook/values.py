"""What a tool returned or raised, as JSON for the cassette and back again.

Nothing is pickled, no constructor of the agent's runs, and a cassette names nothing to import.
"""

from __future__ import annotations

import base64
import builtins
import datetime
import decimal
import enum
import fractions
import inspect
import math
import pathlib
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from . import link
from .tracebacks import frames_of, traceback_of


def returned(value: object, for_model: bool = False) -> dict[str, Any]:
    """The outcome of a tool that returned. If the value is `for_model`, an object may be recorded as its text."""
    unrecordable = {"unrecordable": f"a {type(value).__name__}"}
    try:
        flat = Flattened(value)
    except Exception:  # the agent's own __repr__, say
        return unrecordable
    # What the agent makes of a set depends on its order, which is another in each process.
    inexact = bool(flat.lost) or isinstance(value, (set, frozenset))
    if inspect.isawaitable(value) or inspect.isgenerator(value) or (inexact and not for_model):
        return unrecordable
    extras = {"shapes": flat.shapes, "as_text": sorted({type(each).__name__ for each in flat.lost})}
    return {"value": flat.plain} | {name: extra for name, extra in extras.items() if extra}


def raised(error: BaseException) -> dict[str, Any]:
    """The outcome of a tool that raised, with the exception's arguments and attributes."""
    try:
        flat = Flattened(error)
    except Exception:
        return {"unrecordable": f"a {type(error).__name__}"}
    *shapes, own = flat.shapes
    record = {name: own[name] for name in ("type", "text", "repr", "classes")}
    return {"raised": record, "value": flat.plain, "shapes": shapes}


def replayed(outcome: dict[str, Any]) -> Any:
    """Return or raise what was recorded."""
    if not outcome.keys() & {"shapes", "raised"}:
        return outcome["value"]

    assert link.current is not None
    record = outcome.get("raised")
    try:
        rebuilt = Rebuilt(outcome["value"], outcome.get("shapes", ()))
        error = rebuilt_error(record, rebuilt.value) if record else None
    except Exception as cause:
        link.current.ask("unbuilt", cause=f"{type(cause).__name__}: {cause}")  # which ends the run
        raise
    if rebuilt.missing and link.dry_run.get() is None:
        link.current.ask("unloaded", classes=rebuilt.missing)
    if error is not None:
        context = error.__context__
        try:
            raise error
        finally:
            # Raising it here would put what the agent is handling in the place of what the tool was.
            object.__setattr__(error, "__context__", context or error.__context__)
    return rebuilt.value


# To JSON: the plain value, and beside it the shapes that are needed to make it whole again.

Shape = dict[str, Any]
MAX_DEPTH = 150
# Those of the standard library whose text says all.
WRITTEN = (
    *("datetime:datetime", "datetime:date", "datetime:time", "decimal:Decimal", "fractions:Fraction", "uuid:UUID"),
    *("pathlib:PosixPath", "pathlib:PurePosixPath", "pathlib._local:PosixPath", "pathlib._local:PurePosixPath"),
)
URLS = ("pydantic.networks:AnyUrl", "pydantic_core._pydantic_core:Url")  # as in an MCP server's resources
BASES = (str, int, float, dict, list, tuple, set, frozenset)


def is_model(kind: type) -> bool:
    return any(each.__name__ == "BaseModel" and each.__module__.startswith("pydantic") for each in kind.__mro__)


def is_record(kind: type) -> bool:
    """Whether an instance is no more than its attributes."""
    return hasattr(kind, "__dataclass_fields__") or is_model(kind) or kind is SimpleNamespace


class Flattened:
    """A value as `plain` JSON, with a shape for each part that was not JSON. A shape's `at` is that part's position."""

    def __init__(self, value: object) -> None:
        self.shapes: list[Shape] = []
        self.lost: list[object] = []  # the parts of which only the text is kept
        self._above: set[int] = set()
        self.plain = self._part(value, ())

    def _part(self, value: Any, at: tuple[int, ...]) -> Any:
        if value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
            return value
        if id(value) in self._above or len(at) > MAX_DEPTH:
            self.lost.append(value)
            return f"<{type(value).__name__}>"
        self._above.add(id(value))
        plain, shape = self._opened(value)
        if isinstance(plain, dict):
            plain = {name: self._part(item, (*at, index)) for index, (name, item) in enumerate(plain.items())}
        elif isinstance(plain, list):
            plain = [self._part(item, (*at, index)) for index, item in enumerate(plain)]
        self._above.remove(id(value))
        if shape:
            self.shapes.append({"at": list(at), **shape})
        return plain

    def _opened(self, value: Any) -> tuple[Any, Shape | None]:
        """The outermost level of a value."""
        kind = type(value)
        named = {"class": name_of(kind)}
        if isinstance(value, enum.Enum):
            return value.value, {"kind": "enum", **named}
        if isinstance(value, BaseException):
            return _opened_error(value)
        if is_record(kind):
            return _opened_record(value)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return list(value), {"kind": "namedtuple", **named}
        if named["class"] in WRITTEN:
            # A time's text has only its zone's offset.
            utc = datetime.timezone.utc  # noqa: UP017  # the agent's Python may be older
            says_all = getattr(value, "tzinfo", None) in (None, utc) and not getattr(value, "fold", 0)
            return str(value), {"kind": "written", **(named if says_all else _texts(value))}
        if named["class"] in URLS:
            return str(value), {"kind": "url", **named}
        if named["class"] == "datetime:timedelta":
            return [value.days, value.seconds, value.microseconds], {"kind": "timedelta"}
        if isinstance(value, bytes):
            return _opened_bytes(value)
        if isinstance(value, BASES):
            return _opened_built_in(value)
        self.lost.append(value)
        return str(value), {"kind": "object", **_texts(value)}


def _texts(value: object) -> Shape:
    return {"class": name_of(type(value)), "repr": repr(value), "str": str(value)}


def _opened_built_in(value: Any) -> tuple[Any, Shape | None]:
    base = next(each for each in BASES if isinstance(value, each))
    shape: Shape = {"kind": base.__name__}
    plain: Any
    if base is dict and all(type(name) is str for name in value):
        plain = dict(value)
    elif base is dict:
        plain, shape = [list(pair) for pair in value.items()], {"kind": "pairs"}
    elif base is str:
        plain = str.__str__(value)
    elif base is float and not math.isfinite(value):
        plain = str(float(value))
    else:
        plain = base(value) if base in (int, float) else list(value)
    # A subclass has its own way to print, and a set has another order in each process.
    if type(value) is not base or base in (set, frozenset):
        return plain, shape | _texts(value)
    return plain, None if shape["kind"] in ("dict", "list") else shape


def _opened_bytes(value: bytes) -> tuple[str, Shape]:
    try:
        return value.decode(), {"kind": "bytes"}  # as text where it can be, so that secrets in it are found
    except UnicodeDecodeError:
        return base64.b64encode(value).decode(), {"kind": "base64"}


def _opened_record(value: Any) -> tuple[dict[str, Any], Shape]:
    attributes, shape = attributes_of(value), {"class": name_of(type(value))}
    if not is_model(type(value)):
        return attributes, {"kind": "record", **shape}
    given = attributes.pop("__pydantic_fields_set__", None) or attributes.pop("__fields_set__", ())
    kept = {name: item for name, item in attributes.items() if item is not None or not name.startswith("__")}
    return kept, {"kind": "model", **shape, "given": sorted(given)}


def _opened_error(error: BaseException) -> tuple[dict[str, Any], Shape]:
    # Python's own classes tell an unset slot from None.
    fields = {name: item for name, item in attributes_of(error).items() if item is not None or name in vars(error)}
    if isinstance(error, AttributeError):
        fields.pop("obj", None)  # whatever lacked the attribute, which may be the agent itself
    plain: dict[str, Any] = {"args": list(error.args), "fields": fields}
    if error.__cause__ is not None:
        plain["cause"] = error.__cause__
    elif error.__context__ is not None and not error.__suppress_context__:
        plain["context"] = error.__context__
    if frames := frames_of(error):
        plain["frames"] = frames
    if type(error).__module__.startswith("pydantic_core") and inspect.isroutine(getattr(error, "errors", None)):
        plain["invalid"] = [error.title, error.errors(include_url=False)]  # type: ignore[attr-defined]
    classes = [name_of(each) for each in type(error).__mro__]
    return plain, {
        "kind": "error",
        "classes": classes,
        "type": type(error).__name__,
        "text": str(error),
        "repr": repr(error),
    }


# Back from JSON.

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
        if kind == "url":
            found = self._class(shape, lambda each: name_of(each) in URLS)
            return found(plain) if found else plain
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
    """For a record whose class is not loaded, an object that reads like it: by attribute, as JSON and as text."""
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
    for earlier in ("cause", "context"):
        if isinstance(state.get(earlier), BaseException):
            object.__setattr__(error, f"__{earlier}__", state[earlier])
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
    """A real ValidationError of pydantic's, which frameworks catch by name. It has no Python attributes to set."""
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


# The classes that a cassette names, among those that the agent has loaded.


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded(name: object, fits: Callable[[type], bool]) -> Any:
    """The loaded class of this name, if it `fits` and has no finaliser, which would act on the cassette's data."""
    module, _, path = str(name).partition(":")
    found: object = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    if isinstance(found, type):
        choices = [found]
    else:
        # It may be local to a function, and a script is `__main__` in one run and a module in the next.
        alike = [kind for kind in _every_class() if kind.__qualname__ == path]
        choices = [kind for kind in alike if kind.__module__ == module]
        choices = choices or [kind for kind in alike if "__main__" in (module, kind.__module__)]
    return next((kind for kind in reversed(choices) if fits(kind) and not hasattr(kind, "__del__")), None)


def _every_class() -> list[type]:
    found: list[type] = [object]
    seen = {id(object)}
    for kind in found:
        children: list[type] = type.__subclasses__(kind)
        for child in children:
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def attributes_of(value: object) -> dict[str, Any]:
    """What an instance holds, in its slots too."""
    attributes = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return attributes | getattr(value, "__dict__", {})


def set_attributes(value: object, attributes: dict[str, Any]) -> None:
    """Fill an instance without running code of its class, and without hiding a method or a property."""
    slots = set(_slots(type(value)))
    for name, item in attributes.items():
        inherited = next((vars(kind)[name] for kind in type(value).__mro__ if name in vars(kind)), None)
        if name in slots:
            try:
                object.__setattr__(value, name, item)
            except (AttributeError, TypeError):
                continue  # read-only, in a class written in C
        elif not hasattr(inherited, "__get__") and hasattr(value, "__dict__"):
            vars(value)[name] = item


def _slots(kind: type) -> Iterator[str]:
    for each in kind.__mro__:
        for name, member in vars(each).items():
            if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__suppress_context__"):
                yield name
