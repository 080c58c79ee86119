"""The model APIs: how each spells requests, replies and streams, and which providers serve it."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replay.apis.base import Dialect

# The module and the class of each API, by the name that cassettes give it.
CLASSES = {
    "anthropic": ("anthropic", "Anthropic"),
    "chat": ("openai_chat", "Chat"),
    "responses": ("openai_responses", "Responses"),
    "converse": ("converse", "Converse"),
    "gemini": ("gemini", "Gemini"),
    "ollama": ("ollama", "Ollama"),
}


class _Dialects(Mapping[str, "Dialect"]):
    """Each is imported on first use. A cassette mostly needs one, and `guard-hook` none."""

    def __init__(self) -> None:
        self._loaded: dict[str, Dialect] = {}

    def __getitem__(self, name: str) -> "Dialect":
        if name not in self._loaded:
            module, kind = CLASSES[name]
            # Threads that come here together must all get the same object.
            self._loaded.setdefault(name, getattr(import_module(f"{__name__}.{module}"), kind)())
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(CLASSES)

    def __len__(self) -> int:
        return len(CLASSES)


DIALECTS: Mapping[str, "Dialect"] = _Dialects()


def dialect_for(target: str) -> "Dialect | None":
    """The dialect of a model call such as "POST /v1/messages", or None for any other endpoint."""
    path = _posted_path(target)
    return next((each for each in DIALECTS.values() if each.endpoint_in(path)), None)


def history_reader_for(target: str) -> "Dialect | None":
    """The dialect of an endpoint that takes a history and gives no turn, as to count its tokens."""
    path = _posted_path(target)
    return next((each for each in DIALECTS.values() if path.endswith(each.history_endpoints)), None)


def _posted_path(target: str) -> str:
    method, _, url = target.partition(" ")
    return url.partition("?")[0].rstrip("/") if method == "POST" else ""
