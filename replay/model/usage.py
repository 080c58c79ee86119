"""What a model call used: its tokens, and what else bears on its cost."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

STANDARD_TERMS = ("", "standard", "standard_only", "unspecified", "default", "auto", "on_demand")
REGIONAL_CLAUDE = re.compile(r"/locations/(?!global/)[^/]+/publishers/anthropic/")
ENDPOINT = "endpoint"  # a term of our own, for a call to one region of Vertex AI


def terms_in_path(path: str | None) -> dict[str, str]:
    """The terms that a call has by where it is sent."""
    return {ENDPOINT: "regional"} if path and REGIONAL_CLAUDE.search(path) else {}


class Usage(NamedTuple):
    """Tokens of one model call. `input_tokens` includes the cached ones, and `cache_write` the one-hour ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens


def reported(usage: Usage | None) -> Usage | None:
    """No model call is free of tokens. A server that reports none has not counted them."""
    return usage if usage and usage.total else None


class Extras(NamedTuple):
    """What bears on a model call's cost besides its own tokens. Units and terms have the price list's names."""

    advisors: tuple[tuple[str, Usage], ...] = ()  # other models that it consulted, with their tokens
    units: Mapping[str, int] = {}  # as in {"web_searches": 2}
    terms: Mapping[str, str] = {}  # as in {"service_tier": "priority"}
    unmetered: tuple[str, ...] = ()  # what is billed by a measure that the reply does not give

    @classmethod
    def of(
        cls,
        advisors: Iterable[tuple[str, Usage]],
        units: Mapping[str, int],
        terms: Mapping[str, str],
        unmetered: Iterable[str],
    ) -> "Extras":
        """Leaves out what makes no difference to the cost."""
        used = {unit: count for unit, count in units.items() if count}
        unusual = {name: value for name, value in terms.items() if value not in STANDARD_TERMS}
        return cls(tuple(advisors), used, unusual, tuple(unmetered))
