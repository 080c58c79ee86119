"""Takes what an agent or a check prints, and lets none of it reach a file before its secrets are out."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from replay.cassette.paths import cannot_write
from replay.files import private_file
from replay.runner.proxied_run import ProxiedRun
from replay.secrets.redaction import known_secrets
from replay.values import utf8

Scrub = Callable[[str], str]

PIECE_BYTES = 2**20
LONGEST_KEY_BYTES = 2**14


class Printed:
    """A process's output. Give it `pipe`. `take` gets the scrubbed text in large pieces, all by the block's end."""

    def __init__(self, scrub: Scrub, take: Callable[[str], object], echo: IO[bytes] | None = None) -> None:
        """`echo` gets the output at once and as it is, as if the process wrote there itself."""
        self.scrub, self._take, self._echo = scrub, take, echo
        # A process that is left running keeps the pipe open, so the end of the block is marked in it.
        self._end_mark = os.urandom(16)
        self._ended = threading.Event()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        reading, writing = os.pipe()
        self.pipe = os.fdopen(writing, "wb")
        threading.Thread(target=self._read, args=[reading], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self.pipe:
            self.pipe.write(self._end_mark)
        self._ended.wait()
        if self._failure:
            raise self._failure

    def before(self, watch: Callable[[ProxiedRun], None]) -> Callable[[ProxiedRun], None]:
        """The same watcher of a run, after which the scrubbing also knows the keys that the run's agent sends."""

        def learn_secrets(run: ProxiedRun) -> None:
            self.scrub = run.recording.scrub
            watch(run)

        return learn_secrets

    def _read(self, descriptor: int) -> None:
        waiting = bytearray()
        with os.fdopen(descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(2**16):
                waiting += chunk
                if (end := waiting.find(self._end_mark, -len(chunk) - len(self._end_mark))) >= 0:
                    self._show(waiting[len(waiting) - len(chunk) : end])
                    del waiting[end:]
                    break
                self._show(chunk)
                if len(waiting) > PIECE_BYTES:
                    end = _safe_end(waiting)
                    self._pass_on(waiting[:end])
                    del waiting[:end]
            self._pass_on(waiting)
            self._ended.set()
            while pipe.read(2**16):
                continue

    def _show(self, piece: bytes | bytearray) -> None:
        if self._echo:
            with suppress(OSError, ValueError):  # its reader has gone
                self._echo.write(piece)
                self._echo.flush()

    def _pass_on(self, piece: bytearray) -> None:
        try:
            if piece and not self._failure:
                self._take(self.scrub(piece.decode(errors="replace")))
        except Exception as error:  # the pipe must still be emptied, or its writer would wait for ever
            self._failure = error


def _safe_end(waiting: bytearray) -> int:
    """Where a piece can end without cutting a secret in two: before a key of many lines, a line, or a word."""
    places = (waiting.rfind(mark, -LONGEST_KEY_BYTES) for mark in (b"-----BEGIN", b"\n", b" "))
    return next((place for place in places if place > 0), len(waiting) - LONGEST_KEY_BYTES)


class Tail:
    """The end of a text that comes in pieces."""

    def __init__(self, length: int) -> None:
        self.text, self._length = "", length

    def add(self, piece: str) -> None:
        self.text = (self.text + piece)[-self._length :]


def printed_to_file(path: Path) -> Printed:
    """Output that is added to a file, which is made only if there is any."""

    def add(text: str) -> None:
        try:
            with path.open("ab") if path.exists() else private_file(path) as log:
                log.write(utf8(text))
        except OSError as error:
            raise cannot_write(path, error) from None

    return Printed(known_secrets().scrub, add)
