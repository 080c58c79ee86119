"""Reads logged values, which tracers name in many ways and may wrap in strings."""

import re
from datetime import UTC, datetime

from replay.model.usage import Usage, reported
from replay.values import Json, Object, as_count, loads_or_text

YEAR_5000 = 1e11  # in seconds. A larger time is in a smaller unit
JSON_START = re.compile(r'\s*[\[{"]')


def parsed(value: Json) -> Json:
    """Payloads are often JSON in a string, and an export may have put that in a string once more."""
    while isinstance(value, str) and JSON_START.match(value) and (inner := loads_or_text(value)) is not value:
        value = inner
    return value


def pick(fields: Object, *names: str) -> Json:
    """The first of these fields that has a value."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def object_in(value: Json) -> Object:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def is_given(value: Json) -> bool:
    """A dataframe has null or NaN in the columns that a span lacks."""
    return value is not None and value == value


def count_in(value: Json) -> int:
    """A token count, which a table has as text."""
    return as_count(int(value) if isinstance(value, str) and value.strip().isdecimal() else value)


def usage_with_cache(sent: int, received: int, read: int, written: int) -> Usage | None:
    """Cached tokens ought to count as input, but some tracers pass Anthropic's figure on as it is."""
    cached = read + written
    return reported(Usage(sent if cached <= sent else sent + cached, received, read, written))


def seconds_of(time: Json) -> float | None:
    """A time in ISO 8601, or a count of seconds, milliseconds, microseconds or nanoseconds since 1970."""
    if time is None or time == "":
        return None
    try:
        if isinstance(time, str) and not time.replace(".", "", 1).isdecimal():
            moment = datetime.fromisoformat(time)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        count = float(time)
        return next(count / unit for unit in (1, 1e3, 1e6, 1e9) if 0 <= count / unit < YEAR_5000)
    except (ValueError, TypeError, OverflowError, StopIteration):
        raise ValueError(f"{time!r:.40} is not a time") from None
