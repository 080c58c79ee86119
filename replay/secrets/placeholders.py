"""What stands for a secret: `[REDACTED:NAME:digest]` in a file, and `[REDACTED:NAME]` in a run that was read.

Text that itself holds `[REDACTED:` is written with one more colon, so a file never mistakes it for a placeholder.
"""

import base64
import hmac
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self
from urllib.parse import quote, quote_plus, unquote

from replay.files import KEY_BYTES, user_key
from replay.model.marks import Redacted, wildcard
from replay.model.patterns import lazy_regex
from replay.values import REDACTED, dumps

OPENING = "[REDACTED"
# Names for what no variable held.
UNNAMED = "secret"
OF_THE_RUN = "replay"  # the proxy's address and the dummy key, which no later run needs back
FORMAT_1 = "format-1"  # a word of a secret from a cassette of that format. It reads as a bare [REDACTED]
VALUE_LENGTH = 20  # the digits of a digest that come from the value
KEY_MARK_LENGTH = 4  # and those that tell whose key made it

WRITTEN = lazy_regex(
    r"\[REDACTED:(?::|(?P<name>[\w.-]{1,200})(?::(?P<digest>[0-9a-f]{1,64}))?"
    r"(?::part=(?P<part>\d{1,4}))?(?::form=(?P<form>[a-z-]{1,20}))?(?::words=(?P<words>\d{1,9}))?\])"
)
SHOWN = lazy_regex(r"\[REDACTED(?::[\w.#-]{1,220})?\]")


def in_json(text: str) -> str:
    return dumps(text)[1:-1]


def _in_ascii_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _in_base64(text: str) -> str:
    return base64.b64encode(text.encode("utf-8", "surrogatepass")).decode().rstrip("=")


# The ways in which a program may spell a value.
FORMS: dict[str, Callable[[str], str]] = {
    "": str,
    "json": in_json,
    "ascii": _in_ascii_json,
    "ascii-capitals": lambda text: re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda code: code[0].upper(), _in_ascii_json(text)),
    "ascii-slashes": lambda text: _in_ascii_json(text).replace("/", "\\/"),
    "json-twice": lambda text: in_json(in_json(text)),
    "ascii-twice": lambda text: in_json(_in_ascii_json(text)),
    "url": lambda text: quote(text, safe="", errors="replace"),
    "web-form": lambda text: quote_plus(text, errors="replace"),
    "unquoted": unquote,
    "shell": lambda text: text.replace("'", "'\"'\"'"),
    "python": lambda text: repr(text)[1:-1],
    "html": lambda text: text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
    "encoded": _in_base64,
    "encoded-line": lambda text: _in_base64(f"{text}\n"),
}


class Placeholder(NamedTuple):
    """What a cassette holds in the place of a secret."""

    name: str
    digest: str = ""
    part: int = 0  # of the variable: 0 is its whole value, and the others are passwords inside it
    form: str = ""
    words: int = 1

    def written(self) -> str:
        fields = [OPENING, self.name]
        fields += [self.digest] if self.digest else []
        for field in ("part", "form", "words"):
            if getattr(self, field) != self._field_defaults[field]:
                fields.append(f"{field}={getattr(self, field)}")
        return ":".join(fields) + "]"


class Secret(str):
    """A value that knows its variable. It is a str, so that it can travel in `Run.secrets`."""

    name: str
    part: int

    @classmethod
    def named(cls, value: str, name: str, part: int = 0) -> Self:
        secret = cls(value)
        secret.name, secret.part = re.sub(r"[^\w.-]", "_", name)[:200] or UNNAMED, part
        return secret


class ShownPlaceholder(str):
    """How a placeholder reads in a run. In `Run.secrets`, it has a new cassette write that placeholder again."""

    placeholder: Placeholder


def short_placeholder(name: str, count: int) -> str:
    """What people are shown for a secret. `count` tells apart those with one name, from 1."""
    return f"{OPENING}:{name}#{count}]" if count > 1 else f"{OPENING}:{name}]"


def escaped(text: str) -> str:
    """Plain text as a cassette holds it, so that nothing in it reads as a placeholder."""
    return text.replace(f"{OPENING}:", f"{OPENING}::")


class PlaceholderReader:
    """The placeholders of one cassette. Each reads unlike all the others, and unlike any plain text in the file."""

    def __init__(self, lookalikes: Iterable[str] = ()) -> None:
        self.by_text: dict[str, ShownPlaceholder] = {}
        self._lookalikes = set(lookalikes)
        self._by_placeholder: dict[Placeholder, ShownPlaceholder] = {}
        self._name_counts: Counter[str] = Counter()

    def read(self, written: str) -> str:
        """A text of the file, as the run has it."""
        if OPENING not in written:
            return written
        return marked(WRITTEN.sub(self._read_match, written), self.by_text)

    def _read_match(self, found: re.Match[str]) -> str:
        if found["name"] is None:
            return f"{OPENING}:"
        part, words = int(found["part"] or 0), int(found["words"] or 1)
        return self._show(Placeholder(found["name"], found["digest"] or "", part, found["form"] or "", words))

    def _show(self, placeholder: Placeholder) -> ShownPlaceholder:
        if placeholder not in self._by_placeholder:
            shown = ShownPlaceholder(REDACTED if placeholder.name == FORMAT_1 else self._unused_text(placeholder.name))
            shown.placeholder = placeholder
            self._by_placeholder[placeholder] = self.by_text[shown] = shown
        return self._by_placeholder[placeholder]

    def _unused_text(self, name: str) -> str:
        while True:
            self._name_counts[name] += 1
            text = short_placeholder(name, self._name_counts[name])
            if text not in self._lookalikes:
                return text


def lookalikes_in(written: str) -> list[str]:
    """Plain text in a file that reads as a placeholder would."""
    return [f"{OPENING}:{name}]" for name in re.findall(r"\[REDACTED::([\w.#-]{1,220})\]", written)]


def marked(text: str, placeholders: Mapping[str, ShownPlaceholder]) -> str:
    """The text, made to tell a comparison where its placeholders are."""
    if OPENING not in text:
        return text

    def as_wildcard(found: re.Match[str]) -> str:
        return wildcard(placeholders[found[0]].placeholder.words) if found[0] in placeholders else found[0]

    return Redacted.of(text, SHOWN.sub(as_wildcard, text))


class Digests:
    """Digests that only this user can make or check, keyed by a file in the user's state folder."""

    def __init__(self, may_create_key: bool) -> None:
        self._may_create_key = may_create_key

    def of(self, value: str) -> str:
        """Its last digits mark the key. They tell a value that has changed from one that another user recorded."""
        return self._keyed(value)[:VALUE_LENGTH] + self._key_mark

    @staticmethod
    def of_value(digest: str) -> str:
        """The part to compare, which a digest with no mark has too."""
        return digest[:VALUE_LENGTH]

    def is_ours(self, digest: str) -> bool:
        return digest[VALUE_LENGTH:] == self._key_mark

    def _keyed(self, value: str) -> str:
        return hmac.new(self._key, value.encode("utf-8", "surrogatepass"), "sha256").hexdigest()

    @cached_property
    def _key_mark(self) -> str:
        return self._keyed("")[:KEY_MARK_LENGTH]

    @cached_property
    def _key(self) -> bytes:
        with suppress(OSError):
            return user_key("redaction-key", self._may_create_key)
        # A key that nobody keeps: the recording is saved, and its values can still be restored by name.
        return os.urandom(KEY_BYTES)
