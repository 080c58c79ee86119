"""Remembers which workspaces this user recorded on this machine.

A cassette holds no mark, which a stranger could copy and which could tell who made it. The user's state folder has an
empty file for each snapshot, named by a digest of it and of those before it. So a cassette is known by its files alone,
under any name and even while it is written, and is no longer known once one of them is edited.
"""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from replay.files import OWNER_ONLY, state_folder
from replay.model.entries import File, Snapshot
from replay.model.run import Run
from replay.secrets.placeholders import OPENING, SHOWN, PlaceholderReader
from replay.secrets.roles import changed_bytes

FOLDER = "own-workspaces"


class FilesDigest:
    """The digest of a cassette's snapshots so far."""

    def __init__(self, as_written: bool) -> None:
        """Placeholders are spelt in one way `as_written` in a cassette, and in another in the run that is read."""
        self._hash = hashlib.sha256()
        self._reader = PlaceholderReader() if as_written else None

    def add(self, turn: int, files: Mapping[str, File | None]) -> None:
        for name, file in files.items():
            content = file.content if file else b""
            if OPENING.encode() in content:
                content = changed_bytes(content, self._plain)
            label = (turn, self._plain(name), file and file.executable, len(content))
            self._hash.update(ascii(label).encode())
            self._hash.update(content)

    def remember(self) -> None:
        """With no state folder to write to, the run is still worth recording."""
        with suppress(OSError):
            path = self._path()
            for folder in (path.parent.parent, path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(OWNER_ONLY)

    def is_remembered(self) -> bool:
        try:
            return self._path().is_file()
        except OSError:
            return False

    def _path(self) -> Path:
        return state_folder() / FOLDER / self._hash.hexdigest()

    def _plain(self, text: str) -> str:
        """The text with its placeholders unnumbered, since a number depends on the rest of the cassette."""
        shown = self._reader.read(text) if self._reader else text
        return str(SHOWN.sub(lambda found: re.sub(r"#\d+\]$", "]", found[0]), shown))


def has_own_files(run: Run) -> bool:
    """Whether this user recorded the workspace of a run, which must be as it was read, with nothing restored."""
    snapshots, digest = run.all(Snapshot), FilesDigest(as_written=False)
    for snapshot in snapshots:
        digest.add(snapshot.turn, snapshot.files)
    return bool(snapshots) and digest.is_remembered()
