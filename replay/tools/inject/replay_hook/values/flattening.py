"""A Python value as plain JSON, and beside it the shapes that `rebuilding` needs to make it whole again."""

from __future__ import annotations

import base64
import datetime
import enum
import inspect
import math
from types import SimpleNamespace
from typing import Any

from ..tracebacks import frames_of
from .classes import attributes_of, name_of

Shape = dict[str, Any]
MAX_DEPTH = 150
# Those of the standard library whose text says all.
WRITTEN = (
    *("datetime:datetime", "datetime:date", "datetime:time", "decimal:Decimal", "fractions:Fraction", "uuid:UUID"),
    *("pathlib:PosixPath", "pathlib:PurePosixPath", "pathlib._local:PosixPath", "pathlib._local:PurePosixPath"),
)
BASES = (str, int, float, dict, list, tuple, set, frozenset)


def is_model(kind: type) -> bool:
    return any(each.__name__ == "BaseModel" and each.__module__.startswith("pydantic") for each in kind.__mro__)


def is_record(kind: type) -> bool:
    """Whether an instance is no more than its attributes."""
    return hasattr(kind, "__dataclass_fields__") or is_model(kind) or kind is SimpleNamespace


class Flattened:
    """A shape's `at` gives the position, at each level of `plain`, of the part that it is about."""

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
