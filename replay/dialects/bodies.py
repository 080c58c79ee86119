"""Parses request bodies. An agent sends its whole history each time, so only what it has added is parsed."""

from collections import deque
from typing import NamedTuple

from replay.values import Json, Object, dumps, loads, utf8

HISTORIES = ("messages", "input")
REMEMBERED = 16


class Known(NamedTuple):
    """A body, cut after the last message of its history."""

    start: bytes
    head: bytes  # up to the first message
    field: str
    history: list[Json]


class BodyParser:
    def __init__(self) -> None:
        self._known: deque[Known] = deque(maxlen=REMEMBERED)

    def parse(self, content: bytes) -> Json:
        """What `loads` would give."""
        for index, known in enumerate(self._known):
            if content.startswith(known.start) and content.startswith(b",{", len(known.start)):
                del self._known[index]
                body = loads(known.head + content[len(known.start) + 1 :])
                body[known.field] = known.history + body[known.field]
                break
        else:
            body = loads(content)
        if isinstance(body, dict):
            self._remember(content, body)
        return body

    def _remember(self, content: bytes, body: Object) -> None:
        field = next((name for name in HISTORIES if body.get(name) and isinstance(body[name], list)), None)
        if field is None:
            return
        # The history's place in the bytes follows from what surrounds it, if the SDK spells that as we do.
        before, found, after = utf8(dumps({**body, field: "\0"})).partition(utf8(f'"{field}":"\\u0000"'))
        head, tail = before + utf8(f'"{field}":['), b"]" + after
        if found and content.startswith(head) and content.endswith(tail):
            self._known.appendleft(Known(content[: -len(tail)], head, field, body[field]))
