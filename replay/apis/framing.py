"""How a stream's bytes are cut into events, and made from them: server-sent events and JSON lines."""

from abc import ABC, abstractmethod
from typing import Protocol

from replay.model.entries import Event
from replay.values import Json, as_text, loads_or_text, utf8


class Parser(Protocol):
    """Reads one stream, from bytes cut anywhere."""

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes."""

    def close(self) -> list[Event]:
        """The events that the stream's end completes."""


class Framing(ABC):
    """One way to put events on the wire. The engine and the cassette see only the events."""

    content_type: str

    @abstractmethod
    def parser(self) -> Parser: ...

    @abstractmethod
    def encode(self, event: Event) -> bytes: ...

    @abstractmethod
    def read(self, content: bytes) -> list[Event]:
        """The events of a whole stream. Raises ValueError if it is damaged."""


# Server-sent events


class ServerSentEvents(Framing):
    content_type = "text/event-stream"

    def parser(self) -> Parser:
        return EventParser()

    def encode(self, event: Event) -> bytes:
        if event.raw is not None:
            return event.raw
        name = f"event: {event.name}\n" if event.name else ""
        data = "".join(f"data: {line}\n" for line in as_text(event.data).split("\n"))
        return utf8(f"{name}{data}\n")

    def read(self, content: bytes) -> list[Event]:
        return EventParser().feed(content + b"\n\n")


class EventParser:
    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes."""
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        searched = max(len(self._pending) - 1, 0)
        self._pending += rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = self._pending.rfind(b"\n\n", searched)
        if end < 0:
            return []
        whole = bytes(self._pending[:end])
        del self._pending[: end + 2]
        return [_parse(block) for block in whole.split(b"\n\n") if block.strip()]

    def close(self) -> list[Event]:
        """At the stream's end. A torn event counts for nothing, but a whole one may lack its blank line."""
        last = _parse(bytes(self._pending))
        return [last] if isinstance(last.data, dict) or last.data == "[DONE]" else []


def _bare_error(block: bytes) -> Json:
    """Gemini breaks off a stream with an error in plain JSON."""
    value = loads_or_text(block.decode(errors="replace")) if block.lstrip().startswith(b"{") else None
    return value if isinstance(value, dict) and "error" in value else None


def _parse(block: bytes) -> Event:
    name, data = None, []
    for line in block.decode("utf-8-sig", "replace").split("\n"):
        field, _, value = line.partition(":")
        if field == "event":
            name = value.removeprefix(" ")
        elif field == "data":
            data.append(value.removeprefix(" "))
    return Event(name, loads_or_text("\n".join(data)) if data else _bare_error(block), block.strip(b"\n") + b"\n\n")


# JSON lines


class JsonLines(Framing):
    content_type = "application/x-ndjson"

    def parser(self) -> Parser:
        return LineParser()

    def encode(self, event: Event) -> bytes:
        if event.data is None:
            return b" "  # clients fail on a comment or an empty line, but a space joins the next line's JSON
        return event.raw or utf8(f"{as_text(event.data)}\n")

    def read(self, content: bytes) -> list[Event]:
        return LineParser().feed(content + b"\n")


class LineParser:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        ending, newline, rest = chunk.rpartition(b"\n")
        if not newline:
            self._pending += chunk
            return []
        whole, self._pending = bytes(self._pending) + ending, bytearray(rest)
        return [_parse_line(line) for line in whole.split(b"\n") if line.strip()]

    def close(self) -> list[Event]:
        """A torn line counts for nothing, but a whole one may lack its line break."""
        last = _parse_line(bytes(self._pending))
        return [last] if isinstance(last.data, dict) else []


def _parse_line(line: bytes) -> Event:
    return Event(None, loads_or_text(line.decode("utf-8-sig", "replace").strip()), line + b"\n")
