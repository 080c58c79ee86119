"""The binary frames in which Amazon Bedrock streams.

A frame is a prelude (its length, its headers' length, and a CRC32 of those), headers, JSON, and a CRC32 of all that.
It becomes one of three kinds of event:
- A `chunk` wraps the model's own event in base64. That is unwrapped, so that it can be read and redacted.
- An exception becomes an event named "error", in the shape of Anthropic's.
- Any other keeps its name and its JSON, as those of Converse do.
"""

import base64
import struct
import zlib

from replay.apis.framing import Framing, Parser
from replay.model.entries import Event
from replay.values import Json, Object, as_text, dumps, loads_or_text, utf8

PRELUDE_BYTES, CHECKSUM_BYTES = 12, 4
MAX_FRAME_BYTES = 25 * 2**20  # AWS's SDKs take a payload of 24 MB
BYTES_TYPE, TEXT_TYPE = 6, 7  # of a header's value, which then begins with its length
VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # the length of each other type


class Frames(Framing):
    content_type = "application/vnd.amazon.eventstream"

    def parser(self) -> Parser:
        return FrameParser()

    def encode(self, event: Event) -> bytes:
        if event.data is None:
            return _frame("event", "keepAlive", {})  # clients pass over a kind of event that they do not know
        if event.raw is not None:
            return event.raw
        if event.name == "error":
            return _exception_frame(event.data)
        if event.name is None or event.name == _type_of(event.data):
            return _frame("event", "chunk", {"bytes": base64.b64encode(utf8(as_text(event.data))).decode()})
        return _frame("event", event.name, event.data)

    def read(self, content: bytes) -> list[Event]:
        parser = FrameParser()
        events = parser.feed(content) + parser.close()
        if parser.damage:
            raise ValueError(parser.damage)
        return events


class FrameParser:
    """Damage ends the stream with an error event, since nothing tells where the next frame would begin."""

    def __init__(self) -> None:
        self.damage: str | None = None
        self._pending = bytearray()
        self._count = 0

    def feed(self, chunk: bytes) -> list[Event]:
        if self.damage:
            return []
        self._pending += chunk
        events = []
        try:
            while frame := self._next_frame():
                events.append(_event_in(frame))
                self._count += 1
        except ValueError as error:
            events.append(self._damaged(str(error)))
        return events

    def close(self) -> list[Event]:
        return [self._damaged("it is cut short")] if self._pending and not self.damage else []

    def _next_frame(self) -> bytes | None:
        if len(self._pending) < PRELUDE_BYTES:
            return None
        length, headers_length, checksum = struct.unpack_from(">III", self._pending)
        if zlib.crc32(self._pending[: PRELUDE_BYTES - CHECKSUM_BYTES]) != checksum:
            raise ValueError("the checksum of its lengths is wrong")
        if not PRELUDE_BYTES + headers_length + CHECKSUM_BYTES <= length <= MAX_FRAME_BYTES:
            raise ValueError(f"it cannot be {length:,} bytes long")
        if len(self._pending) < length:
            return None
        frame = bytes(self._pending[:length])
        del self._pending[:length]
        if zlib.crc32(frame[:-CHECKSUM_BYTES]) != int.from_bytes(frame[-CHECKSUM_BYTES:]):
            raise ValueError("its checksum is wrong")
        return frame

    def _damaged(self, cause: str) -> Event:
        self.damage = f"frame {self._count + 1} of Bedrock's stream is damaged: {cause}"
        return _error_event("modelStreamErrorException", {"message": f"replay: {self.damage}"})


def _event_in(frame: bytes) -> Event:
    payload_start = PRELUDE_BYTES + int.from_bytes(frame[4:8])
    headers = _text_headers(frame[PRELUDE_BYTES:payload_start])
    payload = loads_or_text(frame[payload_start:-CHECKSUM_BYTES].decode(errors="replace"))
    if isinstance(payload, dict):
        payload.pop("p", None)  # padding of random length
    if headers.get(":message-type") in ("exception", "error"):
        kind = headers.get(":exception-type") or headers.get(":error-code", "")
        details = payload if isinstance(payload, dict) else {"message": headers.get(":error-message", payload)}
        return _error_event(kind, details)._replace(raw=frame)
    if headers.get(":event-type") != "chunk":
        return Event(headers.get(":event-type"), payload, frame)
    try:
        inner = loads_or_text(base64.b64decode(payload["bytes"], validate=True).decode())
    except (KeyError, TypeError, ValueError):
        raise ValueError("its chunk holds no text in base64") from None
    name = _type_of(inner)
    return Event(None if name == "error" else name, inner, frame)  # that name stands for an exception


def _type_of(data: Json) -> str | None:
    kind = data.get("type") if isinstance(data, dict) else None
    return kind if isinstance(kind, str) else None


def _error_event(kind: str, details: Object) -> Event:
    return Event("error", {"type": "error", "error": {**details, "type": kind}})


def _text_headers(block: bytes) -> dict[str, str]:
    headers, at = {}, 0
    try:
        while at < len(block):
            name_end = at + 1 + block[at]
            name, value_type, start = block[at + 1 : name_end].decode(), block[name_end], name_end + 1
            if value_type in (BYTES_TYPE, TEXT_TYPE):
                start, length = start + 2, int.from_bytes(block[start : start + 2])
            else:
                length = VALUE_BYTES[value_type]
            at = start + length
            if value_type == TEXT_TYPE:
                headers[name] = block[start:at].decode()
    except (LookupError, UnicodeDecodeError):
        at = -1
    if at != len(block):
        raise ValueError("its headers cannot be read")
    return headers


def _exception_frame(body: Json) -> bytes:
    """Clients raise only for an exception, so any error goes as one. `body` may also be that of a failed request."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    details = dict(error) if isinstance(error, dict) else {"message": as_text(error)}
    kind = as_text(details.pop("type", None))
    if not kind.isidentifier() or "_" in kind:  # not one of AWS's names
        kind = "validationException"
    return _frame("exception", kind, details)


def _frame(message_type: str, kind: str, payload: Json) -> bytes:
    named = {f":{message_type}-type": kind, ":content-type": "application/json", ":message-type": message_type}
    headers = b"".join(_header(utf8(name), utf8(value)) for name, value in named.items())
    content = utf8(payload if isinstance(payload, str) else dumps(payload))
    lengths = struct.pack(">II", PRELUDE_BYTES + len(headers) + len(content) + CHECKSUM_BYTES, len(headers))
    return _with_checksum(_with_checksum(lengths) + headers + content)


def _header(name: bytes, value: bytes) -> bytes:
    value = value[: 2**16 - 1]
    return bytes([len(name)]) + name + struct.pack(">BH", TEXT_TYPE, len(value)) + value


def _with_checksum(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
