"""JSON values: parsing within limits, comparing, grouping, and putting into the words of a message."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

Json = Any
Object = dict[str, Any]
K = TypeVar("K")
V = TypeVar("V")

OUTCOMES = {"": None, "true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}
CONTAINERS = (dict, list)
MAX_DEPTH = 200
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
MAX_VALUES = 20_000_000  # each takes up to 100 bytes once it is parsed, however short its text is
TOO_MANY_VALUES = f"it is over the limit of {MAX_VALUES:,} values"
CHUNK = re.compile(rb".{1,1048576}\\*.?", re.DOTALL)  # it never ends inside an escape
REDACTED = "[REDACTED]"
SHORT_TEXT = 4000  # characters
SHORT_TEXTS_KEPT, LONG_TEXTS_KEPT = 1024, 8

# What code that walks JSON raises when a value has the wrong shape.
SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_sorted_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


class TooDeepError(ValueError):
    """A value is nested more than MAX_DEPTH levels deep."""


class ProjectDefault(str):
    """A name from `[tool.replay]`. It is meant for all of a project's runs, so some may have no use for it."""

    __slots__ = ()


def utf8(text: str) -> bytes:
    """Encode text. A lone surrogate becomes the escape that JSON uses for it."""
    return text.encode("utf-8", "backslashreplace")


def loads(text: str | bytes) -> Json:
    """Parse JSON. Every failure is a ValueError."""
    if len(text) > MAX_VALUES and has_too_many_values(utf8(text) if isinstance(text, str) else text):
        raise ValueError(TOO_MANY_VALUES)
    try:
        return json.loads(text)
    except RecursionError:
        raise TooDeepError(TOO_DEEP) from None


def has_too_many_values(data: bytes, marks: bytes = b",[{") -> bool:
    """Tells without parsing, by the marks outside quotes that a value comes after."""
    if len(data) <= MAX_VALUES or sum(map(data.count, marks)) <= MAX_VALUES:
        return False
    count = in_quotes = 0
    for chunk in CHUNK.finditer(data):
        pieces = chunk[0].replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        count += sum(map(b"".join(pieces[in_quotes::2]).count, marks))
        in_quotes = (in_quotes + len(pieces) - 1) % 2
        if count > MAX_VALUES:
            return True
    return False


def loads_or_text(text: str) -> Json:
    """Parse what ought to be JSON but comes from a model or a server, and so may not be."""
    try:
        value = loads(text)
        if len(text) > MAX_DEPTH and text.count("{") + text.count("[") > MAX_DEPTH:
            check_depth(value)
    except ValueError:
        return text
    return value


def unescaped(text: str) -> str:
    """A JSON text with the characters written out that it had no need to escape. Any other text stays as it is."""

    def written_out(found: re.Match[str]) -> str:
        characters: str = json.loads(f'"{found[0]}"')
        return dumps(characters)[1:-1] if characters.isprintable() else found[0]

    is_json = "\\u" in text and text.startswith(("{", "[")) and loads_or_text(text) is not text
    return re.sub(r"\\\\|(?:\\u[0-9a-fA-F]{4})+", written_out, text) if is_json else text


def check_depth(value: Json, limit: int = MAX_DEPTH) -> None:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, CONTAINERS)]
        if not containers:
            return
        level = []
        for item in containers:
            level += item.values() if isinstance(item, dict) else item
    raise TooDeepError(TOO_DEEP)


def canonical(value: Json) -> str:
    """Text that is equal for values that are equal as JSON: key order and 1 against 1.0 do not count."""
    text = _sorted_dumps(value)
    return _sorted_dumps(json.loads(text, parse_float=_whole_as_int)) if ".0" in text else text


def _whole_as_int(literal: str) -> int | float:
    number = float(literal)
    return int(number) if number.is_integer() else number


def once_per_text(work_out: Callable[[str], V]) -> Callable[[str], V]:
    """Keep a function's answers for recent texts. A spiral repeats its texts, and so do the runs of one task."""
    short, long = lru_cache(SHORT_TEXTS_KEPT)(work_out), lru_cache(LONG_TEXTS_KEPT)(work_out)
    return lambda text: short(text) if len(text) <= SHORT_TEXT else long(text)


def as_text(value: Json) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else dumps(value)


def as_count(value: Json) -> int:
    """A token count. Servers leave counts out or send null, which means none."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e15:
        raise ValueError(f"{clip(dumps(value))} is not a token count")
    return int(value)


def as_outcome(value: Json) -> bool | None:
    """Whether a run was solved, as a log or a spreadsheet writes it. None if it does not say."""
    word = as_text(value).strip().lower()
    if word in OUTCOMES:
        return OUTCOMES[word]
    with suppress(ValueError):
        if float(word) in (0, 1):
            return float(word) == 1
    raise ValueError(f"'solved' is {clip(dumps(value), 40)}, and must be true or false, yes or no, or 1 or 0")


def clip(text: str, width: int = 80) -> str:
    """One line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 1] + "…"


def each_once(names: Iterable[str]) -> str:
    """Names on one line of a message, with no repeats."""
    return clip(", ".join(dict.fromkeys(names)))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def shape_problem(error: Exception) -> str:
    """Put one of SHAPE_ERRORS into words."""
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, RecursionError):
        return TOO_DEEP
    return str(error) if isinstance(error, ValueError) else f"a field has the wrong type ({error})"


def span(first: int, last: int) -> str:
    return f"turn {first}" if first == last else f"turns {first}-{last}"


def group_by(items: Iterable[V], key: Callable[[V], K]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
