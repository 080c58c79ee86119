"""The one redaction of what a command shows: reports, pages and the terminal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar, cast

from replay.model.entries import Request
from replay.model.run import Run, header_of
from replay.secrets.redaction import Secrets, known_secrets
from replay.secrets.roles import API_NAMES, API_OPAQUE, Role, role_of_loose
from replay.secrets.surroundings import current_command

T = TypeVar("T")


def shown_secrets() -> Secrets:
    """They last as long as the command, so that what one text gives away is hidden in the others too."""
    return _secrets_of(current_command())


@lru_cache(maxsize=1)
def _secrets_of(command: object) -> Secrets:
    return known_secrets()


def shown_text(text: str) -> str:
    if text.startswith("data:image/"):
        return text
    return shown_secrets().scrub(text, role_of_loose(text))


def shown_document(document: T) -> T:
    if isinstance(document, str):
        return cast(T, shown_text(document))
    return _redacted(document, shown_secrets(), lambda text, field: shown_text(text))


def shown_run(run: Run, secrets: Secrets | None = None) -> Run:
    """Another tool's log as `import` would keep it. A view cuts and splits texts, so this must come before it."""
    if header_of(run).created:
        return run  # a cassette
    known = secrets or shown_secrets()
    known.add(run.secrets)

    def change(text: str, field: str) -> str:
        if field in ("source", "secrets", "images") or text.startswith("data:image/"):
            return text
        is_name = (field in API_NAMES or field in API_OPAQUE) and " " not in text
        return known.label(text, Role.NAME if is_name else Role.TEXT)

    return _redacted(run, known, change)


def shown_runs(runs: Sequence[Run]) -> list[Run]:
    """What only one of them gives away is hidden in all, or they would seem to differ there."""
    known_before = shown_secrets().count
    shown = list(map(shown_run, runs))
    return shown if shown_secrets().count == known_before else list(map(shown_run, runs))


def _redacted(value: T, secrets: Secrets, change: Callable[[str, str], str]) -> T:
    known_before = secrets.count
    copy: T = _Copier(secrets, change).copy(value)
    # A value may stand by itself before the text that shows it to be a secret.
    return copy if secrets.count == known_before else _Copier(secrets, change).copy(value)


class _Copier:
    """Copies a run or a document with each text changed. What was shared stays shared."""

    def __init__(self, secrets: Secrets, change: Callable[[str, str], str]) -> None:
        self._secrets = secrets
        self._change = lru_cache(maxsize=None)(change)
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any, field: str = "") -> Any:
        if isinstance(value, str):
            changed = self._change(value, field)
            return value if changed == value else changed
        if value is None or isinstance(value, int | float | bytes) or field == "images":
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._copy_parts(value, field)
        return self._copies[id(value)]

    def _copy_parts(self, value: Any, field: str) -> Any:
        if isinstance(value, Mapping):
            self._secrets.notice_fields(value)
            return {self.copy(key, "name"): self.copy(item, str(key)) for key, item in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(*map(self.copy, value, value._fields))
        if isinstance(value, list | tuple):
            return type(value)(self.copy(item, field) for item in value)
        if isinstance(value, Request):
            parts = (value.target, value.settings, value.base, value.pieces)
            return Request(value.api, *map(self.copy, parts))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value,
                **{each.name: self.copy(getattr(value, each.name), each.name) for each in fields(value) if each.init},
            )
        return value
