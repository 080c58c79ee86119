"""Keeps secrets out of the saved state. Guards still see each event as it is, and may compare it with earlier ones."""

import pickle
import pickletools
from collections.abc import Callable
from itertools import pairwise

from replay.cassette.secrets.known import known_secrets
from replay.cassette.secrets.placeholders import WRITTEN
from replay.cassette.secrets.roles import Walk, role_of_loose
from replay.guard_hook.events import Event

TEXT_CODES = ("SHORT_BINUNICODE", "BINUNICODE")


class Hiding:
    def __init__(self, event: Event) -> None:
        self._secrets = known_secrets()
        self._values: dict[str, str] = {}  # by placeholder
        walk = Walk(lambda text, role: self._hidden(text), notice=self._secrets.notice_fields)
        walk.api([event.prompt, *([use.args, use.result] for use in event.uses)])

    def hidden(self, pickled: bytes) -> bytes:
        return _with_texts_changed(pickled, self._hidden)

    def revealed(self, pickled: bytes) -> bytes:
        """A secret that this event holds goes back, so that a repeat of a call is still equal to it."""
        if not self._values:
            return pickled
        return _with_texts_changed(pickled, lambda text: WRITTEN.sub(lambda at: self._values.get(at[0], at[0]), text))

    def _hidden(self, text: str) -> str:
        return self._secrets.replaced(text, role_of_loose(text), self._placeholder)

    def _placeholder(self, secret: str, spelling: object) -> str:
        placeholder = self._secrets.placeholder(secret, None)
        self._values[placeholder] = secret
        return placeholder


def _with_texts_changed(pickled: bytes, change: Callable[[str], str]) -> bytes:
    """A guard may keep any object, and only its pickle lists all the texts in it."""
    pieces = []
    for (code, value, start), (_, _, end) in pairwise(pickletools.genops(pickled)):
        if code.name in TEXT_CODES and isinstance(value, str):
            text = change(value).encode("utf-8", "surrogatepass")
            pieces += [pickle.BINUNICODE, len(text).to_bytes(4, "little"), text]
        elif code.name != "FRAME":  # a frame is optional, and states a length that no longer holds
            pieces.append(pickled[start:end])
    return b"".join([*pieces, pickle.STOP])
