"""Digests that only this user can make or check, keyed by a file in the user's state folder."""

import hmac
import os
from contextlib import suppress
from functools import cached_property

from replay.state_folder import KEY_BYTES, user_key

VALUE_LENGTH = 20
KEY_MARK_LENGTH = 4


class Digests:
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
