"""The engine's `Sink` for a run with an agent."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from replay.apis.run_builder import run_of
from replay.cassette.paths import Replacement
from replay.cassette.writer import CassetteWriter
from replay.model.entries import Header
from replay.model.run import Entry, Run
from replay.secrets.redaction import known_secrets

Follower = Callable[[Entry], None]


class Recording:
    """Keeps a run's entries in memory, writes them to its cassette, and tells whoever follows the run."""

    def __init__(self, header: Header, path: Path | None, force: bool, own_files: bool = False) -> None:
        self.path = path
        self._secrets = known_secrets()
        self._writer = CassetteWriter(path, header, force, self._secrets, own_files) if path else None
        self._entries: list[Entry] = [header]
        self._followers: list[Follower] = []
        self._lock = threading.Lock()

    @property
    def replacement(self) -> Replacement | None:
        """Where the run waits, if `path` has an older cassette."""
        return self._writer.replacement if self._writer else None

    def write(self, entry: Entry) -> None:
        with self._lock:
            if self._writer:
                self._writer.write(entry)
            self._entries.append(entry)
            for follower in self._followers:
                follower(entry)

    def keep_secret(self, values: Iterable[str]) -> None:
        self._secrets.add(values)

    def scrub(self, text: str) -> str:
        return self._secrets.scrub(text)

    def follow(self, follower: Follower) -> None:
        """Give `follower` the entries so far, then each new one. It runs on the proxy's thread, so it must be quick."""
        with self._lock:
            for entry in self._entries:
                follower(entry)
            self._followers.append(follower)

    def run(self) -> Run:
        return run_of(list(self._entries))

    def close(self, keep: bool) -> None:
        if self._writer and keep:
            self._writer.close()
        elif self._writer:
            self._writer.discard()
