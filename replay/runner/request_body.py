"""The JSON of a request. A model call repeats the whole history, so only the messages that are new are parsed."""

import json
import re
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from replay.values import Json, Object, loads

RECENT_HISTORIES = 8  # an agent with more conversations at once is served more slowly
SPACE = r"[ \t\n\r]*"
BEFORE_FIRST, BEFORE_NEXT = re.compile(rf"{SPACE}(?=\{{)"), re.compile(rf"{SPACE},{SPACE}(?=\{{)")
_value_at = json.JSONDecoder().raw_decode


class History(NamedTuple):
    """The messages of a body, and the bytes that spell them."""

    spelling: memoryview
    sizes: list[int]  # the bytes of no message, of the first one, of the first two, and so on
    messages: list[Object]

    def repeated_in(self, content: bytes, start: int) -> int:
        """How many of its first messages the content spells alike from `start` on."""
        least, most = 0, len(self.messages)
        while least < most:
            middle = (least + most + 1) // 2
            if content.startswith(self.spelling[self.sizes[least] : self.sizes[middle]], start + self.sizes[least]):
                least = middle
            else:
                most = middle - 1
        return least


NO_HISTORY = History(memoryview(b""), [0], [])


class BodyParser:
    """Parses model calls as `loads` would. Bodies share the messages that they repeat, so nobody may change one."""

    def __init__(self) -> None:
        self._recent: deque[History] = deque(maxlen=RECENT_HISTORIES)
        self._placeholder = secrets.token_hex(16)

    def parse(self, content: bytes, history_field: str) -> Json:
        if opening := re.search(rf'"{history_field}"{SPACE}:{SPACE}\['.encode(), content):
            with suppress(ValueError, RecursionError):
                return self._parse_around(content, history_field, opening.end())
        return loads(content)

    def _parse_around(self, content: bytes, field: str, start: int) -> Object:
        """Raises a ValueError unless the list that opens just before `start` is the body's history."""
        counts = [each.repeated_in(content, start) for each in self._recent]
        known = max(counts, default=0)
        earlier = self._recent[counts.index(known)] if known else NO_HISTORY
        sizes, messages = earlier.sizes[: known + 1], earlier.messages[:known]
        for size, message in _messages_in(content[start + sizes[-1] :], BEFORE_NEXT if known else BEFORE_FIRST):
            sizes.append(sizes[-1] + size)
            messages.append(message)
        end = start + sizes[-1]

        # The rest is parsed with a word that no agent can know in the place of the messages. If the field then holds
        # just that word, the list was the history, and not something else in the body that looked like it.
        body = loads(b'%b"%b"%b' % (content[:start], self._placeholder.encode(), content[end:]))
        if not isinstance(body, dict) or body.get(field) != [self._placeholder]:
            raise ValueError("the list is not the history")

        if known > len(earlier.messages) / 2:  # the same conversation, and not another with the same opening
            del self._recent[counts.index(known)]
        self._recent.append(History(memoryview(content)[start:end], sizes, messages))
        return body | {field: list(messages)}


def _messages_in(content: bytes, separator: re.Pattern[str]) -> Iterator[tuple[int, Object]]:
    """The objects with which the content begins, each with the bytes that it and its separator take."""
    text, start = content.decode(), 0
    while before := separator.match(text, start):
        message, end = _value_at(text, before.end())
        yield len(text[start:end].encode()), message
        start, separator = end, BEFORE_NEXT
