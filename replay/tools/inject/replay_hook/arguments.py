"""What a tool was given, as JSON, and which parts of that may differ between two runs of an unchanged agent."""

from __future__ import annotations

import collections
import datetime
import enum
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import FunctionType
from typing import Any

from .link import is_installed
from .values import MAX_DEPTH, WRITTEN, attributes_of, is_model, is_record, name_of

Path = tuple[Any, ...]
# Beside the arguments: the class of each object among them, and what tells the function from others of its name.
TYPES, ORIGIN = "(types)", "(origin)"
# An object that is bigger is the agent's state, which each run would store again.
MAX_PARTS, MAX_CONTEXT_PARTS, MAX_CONTEXT_TEXT = 10_000, 200, 200
LONGEST_WORD = 10

_CONTEXT = re.compile(r"(context|ctx|client|session|connection|runtime|state|deps|agent|logger|tracer)$", re.IGNORECASE)
_SECRET = re.compile(r"(api_?key|secret(_?key)?|password|token|credentials?|auth|headers)$", re.IGNORECASE)
# The model never sent what is in a context, so more of that is kept out of the cassette.
_PRIVATE = re.compile(r"key|secret|pass|pwd|token|auth|cred|dsn|cookie", re.IGNORECASE)
_LOGIN = re.compile(r"://[^/]*@")
_ID = re.compile(r"(^|_)(id|uuid|pid|port)$")
_FRESH_TEXT = re.compile(r"(?=[a-f]*\d)[0-9a-f]{8}|\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d|(localhost|127\.0\.0\.1):\d")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_PRINTED = ("datetime:timedelta", "builtins:complex", "builtins:range", "re:Pattern", *WRITTEN)


class Arguments:
    """A call's arguments as `described`. `context` has the path to each part that is not to be compared."""

    def __init__(
        self, given: Mapping[str, Any], function: Any = None, owner: object = None, module: str | None = None
    ) -> None:
        """`owner` is the object of a method. `module` is the function's, if another has one of the same name."""
        self.context: list[Path] = []
        self._types: dict[str, str] = {}
        self._above: set[int] = set()
        self._parts = 0
        self.described = {name: self._part(value, (name,), False, False) for name, value in given.items()}
        if self._types:
            self.described[TYPES] = dict(self._types)
        if function is not None:
            origin = self._origin(function, owner) | ({"module": module} if module else {})
            self.described |= {ORIGIN: origin} if origin else {}

    def _origin(self, function: Any, owner: object) -> dict[str, Any]:
        """Where a closure was made and what it captured, or the class and the settings of a method's object."""
        factory = str(function.__qualname__).rpartition(".<locals>.")[0]
        origin: dict[str, Any] = {"made by": factory} if factory else {}
        attributes = {name: item for name, item in _captured(function) if _is_setting(item)}
        if owner is not None:
            origin["class"] = (owner if isinstance(owner, type) else type(owner)).__name__
            own = {} if isinstance(owner, type) else attributes_of(owner)
            attributes |= {name: item for name, item in own.items() if isinstance(item, (str, enum.Enum, PurePath))}
        for name, item in attributes.items():
            origin[name] = self._whole(item, (ORIGIN, name), in_context=True)
        return origin

    def _whole(self, value: Any, path: Path, in_context: bool) -> Any:
        """An object as far as it can be read."""
        outer, self._parts = self._parts, 0
        self._above.discard(id(value))
        try:
            return self._part(value, path, in_context, in_object=True)
        except Exception:  # too big, or the agent's own code has raised
            return self._unread(value, path)
        finally:
            self._parts += outer

    def _unread(self, value: object, path: Path) -> str:
        self.context.append(path)
        return f"<{type(value).__name__}>"

    def _part(self, value: Any, path: Path, in_context: bool, in_object: bool) -> Any:
        self._parts += in_object
        if in_object and self._parts > (MAX_CONTEXT_PARTS if in_context else MAX_PARTS):
            raise OverflowError
        if in_context and (_is_fresh(value, path[-1]) or _is_private(value, path[-1])):
            return self._unread(value, path)
        if isinstance(value, enum.Enum):
            return self._part(value.value, path, in_context=False, in_object=in_object)
        if isinstance(value, str):
            return _portable(_ADDRESS.sub("", value)) if in_object else value
        if value is None or isinstance(value, (int, float)):
            return value
        if isinstance(value, PurePath):
            return _portable(str(value))
        if isinstance(value, (bytes, bytearray)):
            return value.decode(errors="backslashreplace")
        if name_of(type(value)) in _PRINTED or isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat() if hasattr(value, "isoformat") else str(value)
        if id(value) in self._above or len(path) > MAX_DEPTH // 3:
            return self._unread(value, path)
        self._above.add(id(value))
        try:
            return self._opened(value, path, in_context, in_object)
        finally:
            self._above.discard(id(value))

    def _opened(self, value: Any, path: Path, in_context: bool, in_object: bool) -> Any:
        def part(item: Any, step: str | int) -> Any:
            return self._part(item, (*path, step), in_context, in_object)

        if isinstance(value, dict):
            names = (name if isinstance(name, str) else self._text(name) for name in value)
            return {name: part(item, name) for name, item in zip(names, value.values())}  # noqa: B905  # the agent's Python may be older
        if isinstance(value, (set, frozenset)):
            value = sorted(value, key=self._text)
        if isinstance(value, (list, tuple, collections.deque)):
            return [part(item, index) for index, item in enumerate(value)]
        if isinstance(value, (FunctionType, type)):
            return f"<{value.__name__}>"
        return self._object(value, path, in_context) if in_object else self._whole(value, path, in_context=False)

    def _text(self, value: object) -> str:
        described = Arguments({"": value}).described[""]
        return described if isinstance(described, str) else json.dumps(described, sort_keys=True)

    def _object(self, value: Any, path: Path, in_context: bool) -> Any:
        """An object is its public attributes. A library's own is unread, unless it is plainly data."""
        kind = type(value)
        is_data = is_record(kind) or hasattr(kind, "__attrs_attrs__") or name_of(kind) == "argparse:Namespace"
        is_context = bool(_CONTEXT.search(kind.__name__) or _CONTEXT.search(str(path[-1])))
        if _is_a_librarys(kind) and (is_context or not is_data):
            return self._unread(value, path)
        fields = _fields_of(value, is_data)
        # An SDK's reply is the model's own, with ids that each recording has anew.
        is_reply = is_model(kind) and kind.__module__.partition(".")[0] in ("anthropic", "openai", "google", "litellm")
        is_service = not is_data and any(map(_is_machinery, attributes_of(value).values()))
        if is_reply:
            self.context.append(path)
            return value.model_dump(mode="json")
        if (is_context or is_service) and not in_context:
            return self._whole(value, path, in_context=True)
        self._types[".".join(map(str, path))] = kind.__name__
        made_anew = set(_made_by_factories(value))
        return {
            name: self._unread(item, (*path, name))
            if _is_credential(item, name) or (name in made_anew and _is_fresh(item, name))
            else self._part(item, (*path, name), in_context, in_object=True)
            for name, item in fields.items()
        }


def _fields_of(value: Any, is_data: bool) -> dict[str, Any]:
    """An object's fields. A plain object's include those with a leading underscore, which its properties often read."""
    if is_model(type(value)):
        return dict(iter(value))
    attributes = attributes_of(value)
    return {name: item for name, item in attributes.items() if not name.startswith("_" if is_data else "__")}


def _is_a_librarys(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return is_installed(file) if file else kind.__module__ in sys.builtin_module_names


def _is_machinery(value: object) -> bool:
    """Whether this is a library's working object, such as a client, a lock or a file."""
    kind = type(value)
    is_plain = isinstance(value, (str, bytes, int, float, dict, list, tuple, set, frozenset, enum.Enum, PurePath))
    return not (value is None or is_plain or is_record(kind) or name_of(kind) in _PRINTED) and _is_a_librarys(kind)


def _is_setting(value: object) -> bool:
    """Whether a captured value may tell one tool from another. Lists and other objects are the agent's state."""
    settings = (str, int, float, tuple, frozenset, dict, enum.Enum, PurePath, FunctionType, type)
    return value is None or isinstance(value, settings) or is_record(type(value)) or name_of(type(value)) in _PRINTED


def _captured(function: Any) -> Iterator[tuple[str, Any]]:
    for index, cell in enumerate(getattr(function, "__closure__", None) or ()):
        try:
            yield function.__code__.co_freevars[index], cell.cell_contents
        except ValueError:
            continue  # it has no value yet


def _made_by_factories(value: Any) -> Iterator[str]:
    """The fields whose defaults are made for each instance, as an id or a time is."""
    kind = type(value)
    if is_model(kind):
        given = getattr(value, "model_fields_set", None) or ()
        fields = getattr(kind, "model_fields", {})
        yield from (name for name, field in fields.items() if field.default_factory and name not in given)
    for name, field in getattr(kind, "__dataclass_fields__", {}).items():
        if callable(field.default_factory) or not field.init:
            yield name
    yield from (field.name for field in getattr(kind, "__attrs_attrs__", ()) if hasattr(field.default, "factory"))


def _is_fresh(value: object, name: object) -> bool:
    """Whether a value looks as if each run makes it anew: an id, a time or a local address."""
    if isinstance(value, (datetime.date, datetime.time)) or name_of(type(value)) == "uuid:UUID":
        return True
    if isinstance(value, (str, PurePath)):
        text = _portable(str(value))
        return bool(_FRESH_TEXT.search(text)) or str(os.getpid()) in re.findall(r"\d+", text)
    if isinstance(value, float):
        return value > 1e9 or round(value, 4) != value  # a clock's reading, or a duration
    return isinstance(value, int) and (value > 1e9 or bool(_ID.search(str(name))))


def _is_credential(value: object, name: str) -> bool:
    """Whether a field holds a credential. A short `token` is only a word or a currency, such as "ETH"."""
    if name.lower() == "token" and isinstance(value, str) and value.isalpha() and len(value) <= LONGEST_WORD:
        return False
    return bool(_SECRET.search(name)) and isinstance(value, (str, dict))


def _is_private(value: object, name: object) -> bool:
    if isinstance(value, (str, bytes)):
        return len(value) > MAX_CONTEXT_TEXT or bool(_PRIVATE.search(str(name)) or _LOGIN.search(str(value)))
    return isinstance(value, dict) and bool(_SECRET.search(str(name)) or name in ("env", "environ"))


def _portable(text: str) -> str:
    """A path without what depends on the machine or the run. Any other text stays as it is."""
    if not text.startswith(os.sep):
        return text
    path = PurePath(text)
    for root, name in ((os.getcwd(), "."), (tempfile.gettempdir(), "<temporary>"), (os.path.expanduser("~"), "~")):  # noqa: PTH109, PTH111
        if root != os.sep and path.is_relative_to(root):
            steps = path.relative_to(root).parts
            # The folders that lead to a temporary file have random names, and pytest's are numbered.
            random = (3 if steps and steps[0].startswith("pytest-of-") else 1) if name == "<temporary>" else 0
            return "/".join((name, *steps[random:]))
    return text


def changes_in(before: Any, after: Any, path: Path = ()) -> Iterator[Path]:
    """The path to each part of the described arguments that a function changed."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in {**before, **after}:
            yield from changes_in(before.get(name, ...), after.get(name, ...), (*path, name))
    elif before != after:
        yield path
