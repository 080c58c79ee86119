"""Server-sent events, from bytes cut anywhere and back to bytes."""

from replay.entries import Event
from replay.values import Json, as_text, loads_or_text, utf8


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


def encode(event: Event) -> bytes:
    if event.raw is not None:
        return event.raw
    name = f"event: {event.name}\n" if event.name else ""
    data = "".join(f"data: {line}\n" for line in as_text(event.data).split("\n"))
    return utf8(f"{name}{data}\n")
