"""Regular expressions: our own, which compile on first use, the user's, and those that a cassette remembers.

A cassette may come from a stranger, so its patterns run under a time limit.
"""

import math
import re
import time
from typing import Any, Protocol, cast

from replay.errors import InputError, UsageError

MAX_LENGTH = 2000
MAX_REPEATS = 10**5  # compiling spells out what `{n}` repeats, and no time limit covers that
REPEAT = r"\{\s*(\d[\d\s]*)"
# Each search earns time by the length of its text, and may borrow the spare seconds.
SPARE_SECONDS = 1.0
SECONDS_A_SEARCH, SECONDS_A_CHARACTER = 1e-3, 2e-6


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self._source = pattern, flags

    def __getattr__(self, name: str) -> object:
        found = getattr(re.compile(*self._source), name)
        setattr(self, name, found)
        return found


def lazy_regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern that compiles on first use, for a module that every command imports and that few need all of."""
    return cast(re.Pattern[str], _LazyPattern(pattern, flags))


class Searcher(Protocol):
    """A pattern, with or without a time limit."""

    @property
    def pattern(self) -> str: ...

    def search(self, text: str, /) -> object: ...


class TimedPattern:
    """`what` names the pattern in messages. One that cannot be used raises ValueError."""

    def __init__(self, pattern: str, what: str, flags: int = 0) -> None:
        import regex

        self.pattern = pattern
        self._what = f"{what} {pattern!r:.80}"
        self._spare = SPARE_SECONDS
        counts = (int("".join(digits.split())) or 1 for digits in re.findall(REPEAT, pattern))
        if len(pattern) > MAX_LENGTH or math.prod(counts) > MAX_REPEATS:
            raise ValueError(f"{self._what} is over the limit of {MAX_LENGTH:,} characters or {MAX_REPEATS:,} repeats")
        try:
            self._compiled = regex.compile(pattern, flags)
        except (regex.error, RecursionError) as error:
            raise ValueError(f"{self._what} is no regular expression: {error}") from None

    def search(self, text: str, start: int = 0) -> Any:
        """The first match from `start` on, or None."""
        allowed = self._spare + SECONDS_A_SEARCH + SECONDS_A_CHARACTER * (len(text) - start)
        began = time.process_time()
        try:
            found = self._compiled.search(text, start, timeout=allowed)
        except (TimeoutError, MemoryError):
            raise SlowPatternError(f"{self._what} takes too long to match. Use a simpler one") from None
        self._spare = min(SPARE_SECONDS, max(0, allowed - (time.process_time() - began)))
        return found


class SlowPatternError(InputError):
    """A pattern has used up its time."""


def users_pattern(pattern: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(f"{option} {pattern!r} is no regular expression: {error}") from None
