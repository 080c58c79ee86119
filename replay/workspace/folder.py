"""The folder that an agent works in: the user's own, or a copy that follows a recording."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from replay.entries import File, Snapshot
from replay.errors import InputError, OutputError
from replay.workspace.changes import Watcher


class Workspace:
    """`gap` is set while a copy is behind its recording, which lacks the files of the turn that it was brought to."""

    def __init__(self, root: Path, skip: Sequence[Path] = (), to_restore: Sequence[Snapshot] = ()) -> None:
        if not root.is_dir():
            raise InputError(f"--workspace {root}: there is no such folder")
        self.root = root.resolve()
        self.gap: Snapshot | None = None
        self._watcher = Watcher(self.root, skip, (name for snapshot in to_restore for name in snapshot.files))
        self._to_restore = list(to_restore)

    @classmethod
    def copy_of(cls, snapshots: Sequence[Snapshot]) -> "Workspace":
        """A temporary folder as the recording began."""
        root = Path(tempfile.mkdtemp(prefix="replay-fork-"))
        try:
            workspace = cls(root, to_restore=snapshots)
            workspace.restore(0)
        except BaseException:
            shutil.rmtree(root, ignore_errors=True)
            raise
        return workspace

    def restore(self, turn: int) -> None:
        """Bring the copy up to where this recorded turn left the folder."""
        while self._to_restore and self._to_restore[0].turn <= turn:
            snapshot = self._to_restore.pop(0)
            self.gap = snapshot._replace(gap=snapshot.missing) if snapshot.missing else None
            # What is gone goes first, from the inside out, since a file may take a folder's place or the reverse.
            removed = sorted((name for name, made in snapshot.folders.items() if not made), reverse=True)
            steps: list[tuple[str, Callable[[Path], None]]] = [
                *((name, partial(_put, None)) for name, file in snapshot.files.items() if file is None),
                *((name, _remove_folder) for name in removed),
                *((name, _make_folder) for name, made in snapshot.folders.items() if made),
                *((name, partial(_put, file)) for name, file in snapshot.files.items() if file),
            ]
            for name, step in steps:
                self._change(name, step)

    def _change(self, name: str, step: Callable[[Path], None]) -> None:
        try:
            # A tool may have left a link here that leads elsewhere.
            if not (self.root / name).resolve().is_relative_to(self.root):
                raise ValueError("it would land outside the folder")
            step(self.root / name)
        except (OSError, ValueError) as error:
            raise OutputError(f"{name!r} cannot be restored in {self.root}: {error}") from None

    def changes(self, turn: int) -> Snapshot:
        """What has changed since the last time."""
        return self._watcher.changes(turn)


def _put(file: File | None, path: Path) -> None:
    if file is None:
        path.unlink(missing_ok=True)
        return
    _make_folder(path.parent)
    path.write_bytes(file.content)
    path.chmod(0o755 if file.executable else 0o644)


def _make_folder(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)


def _remove_folder(path: Path) -> None:
    with suppress(OSError):  # a live tool has put something there
        path.rmdir()
