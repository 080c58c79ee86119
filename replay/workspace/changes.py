"""What has changed in a folder since the last look. A file is read only if `stat` cannot vouch for it."""

import stat
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from replay.entries import File, Snapshot
from replay.file_versions import Versions
from replay.workspace.limits import MAX_PATHS, check_limits
from replay.workspace.listing import Lister, Stamp

LONGEST_TICK_SECONDS = 2.1  # FAT counts in steps of two seconds


class Watcher:
    """A file system's clock moves in ticks, and a second write within a tick can leave a file's stamp as it was.

    So a stamp vouches for a file only if the file was read after that tick was over. We know that it was if another
    file had a later stamp by then, or if we had first seen the stamp longer ago than any tick lasts.
    """

    def __init__(self, root: Path, own_files: Sequence[Path], tracked: Iterable[str] = ()) -> None:
        self._root = root
        self._lister = Lister(root, own_files, tracked)
        self._versions = Versions()
        self._files: dict[str, File] = {}
        self._folders: set[str] = set()
        self._trusted: dict[str, tuple[int, ...]] = {}
        self._doubted: dict[tuple[str, Stamp], float] = {}  # and when each was first seen

    def changes(self, turn: int) -> Snapshot:
        listing = self._lister.list(MAX_PATHS)
        check_limits(listing)
        trusted = self._trusted
        to_read = {path: Stamp(*stamp) for path, stamp in listing.files.items() if trusted.get(path) != stamp}
        gone, changed = self._files.keys() - listing.files.keys(), {}
        self._weigh(to_read)
        for path in _in_order(to_read):
            try:
                content = (self._root / path).read_bytes()
            except OSError:  # it is gone again, or not ours to read
                gone.add(path)
                continue
            before, executable = self._files.get(path), bool(to_read[path].mode & stat.S_IXUSR)
            if before is None or (before.content, before.executable) != (content, executable):
                changed[path] = self._files[path] = File(self._versions.add(path, content), executable)
        deleted: dict[str, File | None] = dict.fromkeys(_in_order(gone & self._files.keys()))
        for path in gone:
            self._files.pop(path, None)
            self._trusted.pop(path, None)
            self._versions.remove(path)
        folders = {path: path in listing.folders for path in sorted(listing.folders ^ self._folders)}
        self._folders = listing.folders
        return Snapshot(turn, deleted | changed, folders=folders)

    def _weigh(self, to_read: dict[str, Stamp]) -> None:
        """Decide which stamps will vouch for their files, once these have been read."""
        now, today = time.monotonic(), time.time_ns()
        latest: dict[int, int] = {}  # each device has its own clock
        for stamp in to_read.values():
            if stamp.changed <= today:  # one from before the clock was set back tells nothing
                latest[stamp.device] = max(stamp.changed, latest.get(stamp.device, 0))
        earlier, self._doubted = self._doubted, {}
        for path, stamp in to_read.items():
            first_seen = earlier.get((path, stamp), now)
            if stamp.changed < latest.get(stamp.device, 0) or now - first_seen > LONGEST_TICK_SECONDS:
                self._trusted[path] = stamp
            else:
                self._trusted.pop(path, None)
                self._doubted[path, stamp] = first_seen


def _in_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: path.split("/"))
