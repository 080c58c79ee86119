"""Watches the user's own files while forks work in copies, since an agent can find its way back to them."""

import os
import re
import stat
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

from replay.cassette.paths import DEFAULT_FOLDER
from replay.errors import InputError, UsageError
from replay.files import private_file, shown_path, state_folder
from replay.model.entries import MAX_WORKSPACE_BYTES, Ending, Snapshot
from replay.model.run import Run, header_of
from replay.runner.child import SCRIPTS, from_here
from replay.runner.user_files import some_of
from replay.runner.workspace_listing import MAX_PATHS, Lister, Stamp, is_cache, is_installed
from replay.values import dumps

# What any `replay` command writes, such as a second bisection in the same folder.
OURS = re.compile(
    r"/replay-(?:fork|spares|starting|index|certificates)-[^/]+(?:/|$)|/(?:fork-\d+-at-\d+|sample-\d+|control-\d+)\.[^/]+$|/forks\.ledger$|/\.replay-"
)
FILE_NAME = re.compile(r"\\[nrt]|([\w.@+-]+)")  # in a call's arguments, as JSON
EARLIER_MARK = ".before-fork"


class RealFiles:
    """The user's files under `roots`. A change to one that the recorded run changed ends the forks."""

    def __init__(self, roots: Sequence[Path] = (), outputs: Sequence[Path] = ()) -> None:
        self._listers = {root: Lister(root, []) for root in roots}
        self._outputs = [output.resolve() for output in (*outputs, DEFAULT_FOLDER)]
        with suppress(OSError):
            self._outputs.append(state_folder().resolve())
        self._at_first = self._stamps()
        self._guarded: dict[Path, tuple[int, ...] | None] = {}
        self._logs: set[Path] = set()  # guarded files that may grow
        self._contents: dict[Path, bytes] = {}
        self._breach: UsageError | None = None
        self._lock = threading.Lock()

    @classmethod
    def around(cls, tape: Run, agent: Sequence[str], output: Path) -> "RealFiles":
        """The folders that an agent may go back to: this one, the recorded one, and its script's."""
        scripts = [Path(word).parent for word in from_here(agent) if word.endswith(SCRIPTS) and word.startswith("/")]
        folders = [Path(), Path(header_of(tape).workspace or ""), *scripts]
        roots = list(dict.fromkeys(folder.resolve() for folder in folders if os.path.isdir(folder)))  # noqa: PTH112  # Path raises on a long name
        files = cls(roots, [output])
        changed = _changed_by(tape, roots, files._at_first)
        files._logs = _written_during(tape, files._at_first) - changed
        files._guard(sorted(changed | files._logs))
        return files

    def breach(self) -> UsageError | None:
        """The error that ends the forks, once a guarded file has changed. Any thread may ask."""
        with self._lock:
            if self._breach is None:
                changed = [path for path, stamp in self._guarded.items() if _stamp_of(path) != stamp]
                changed = [path for path in changed if not self._only_grew(path)]
                self._breach = self._error_for(changed) if changed else None
            return self._breach

    def changes(self) -> list[str]:
        """The files that were made, changed or deleted since the watch began."""
        before, now = self._at_first, self._stamps()
        return sorted(shown_path(path) for path in before.keys() | now.keys() if before.get(path) != now.get(path))

    def _only_grew(self, path: Path) -> bool:
        """An agent's own log loses nothing by growing."""
        try:
            before, now = self._contents[path], path.read_bytes()
        except (OSError, KeyError):
            return False
        return path in self._logs and len(now) > len(before) and now.startswith(before)

    def _guard(self, paths: Iterable[Path]) -> None:
        room = MAX_WORKSPACE_BYTES
        for path in paths:
            # A recording may name any file, so only those that were listed here are read.
            if stamp := self._at_first.get(path):
                self._guarded[path] = _stamp_of(path)
                if stamp.size <= room:
                    with suppress(OSError):
                        self._contents[path] = path.read_bytes()
                        room -= stamp.size
            elif _stamp_of(path) is None and not self._is_ours(path):
                self._guarded[path] = None

    def _stamps(self) -> dict[Path, Stamp]:
        printed_to = set()
        for descriptor in (1, 2):
            with suppress(OSError):
                status = os.fstat(descriptor)
                printed_to.add((status.st_ino, status.st_dev))
        stamps: dict[Path, Stamp] = {}
        for root, lister in self._listers.items():
            stamps |= islice(_every_file(root), MAX_PATHS)
            # What git tracks comes on top, or a large ignored folder could crowd it out.
            with suppress(InputError):  # a .gitignore that cannot be understood
                stamps |= {root / name: Stamp(*stamp) for name, stamp in lister.list(MAX_PATHS).files.items()}
        return {
            path: stamp
            for path, stamp in stamps.items()
            if (stamp.inode, stamp.device) not in printed_to and not self._is_ours(path)
        }

    def _is_ours(self, path: Path) -> bool:
        name = f"{path}/"
        return bool(OURS.search(str(path))) or any(
            name.startswith(f"{output}/") for output in self._outputs if output not in self._listers
        )

    def _error_for(self, changed: Sequence[Path]) -> UsageError:
        names = [shown_path(path) for path in changed]
        others = [name for name in self.changes() if name not in names]
        rescued = [shown_path(saved) for path in changed if (saved := self._rescue(path))]
        message = f"stopped, because your own {some_of(names)} changed while a fork was to work in a copy. "
        message += f"What was there before is in {some_of(rescued)}. " if rescued else ""
        message += f"Also changed: {some_of(others)}. " if others else ""
        return UsageError(
            f"{message}Have the agent work in the folder that it is started in, and not in its script's or at a fixed "
            "path. To let forks change your files, give --shared-folder"
        )

    def _rescue(self, path: Path) -> Path | None:
        """Write what a file held beside it. It is not put back, since the change may be the user's own."""
        earlier = self._contents.get(path)
        with suppress(OSError):
            if earlier is None or (path.is_file() and path.read_bytes() == earlier):
                return None
            path.parent.mkdir(parents=True, exist_ok=True)
            names = (Path(f"{path}{EARLIER_MARK}{f'-{number}' if number > 1 else ''}") for number in count(1))
            saved = next(name for name in names if not name.exists())
            with private_file(saved) as file:
                file.write(earlier)
            return saved
        return None


def _every_file(root: Path) -> Iterator[tuple[Path, Stamp]]:
    """The files in a folder, with those that git ignores, but for caches, installed packages and git's own."""
    for folder, folders, names in os.walk(root):
        folders[:] = [
            name for name in folders if not (name == ".git" or is_cache(name) or is_installed(Path(folder, name)))
        ]
        for path in (Path(folder, name) for name in names):
            with suppress(OSError):
                each = path.lstat()
                if stat.S_ISREG(each.st_mode):
                    yield (
                        path,
                        Stamp(each.st_ctime_ns, each.st_mtime_ns, each.st_size, each.st_mode, each.st_ino, each.st_dev),
                    )


def _changed_by(tape: Run, roots: Collection[Path], existing: Iterable[Path]) -> set[Path]:
    """The files that the recorded run changed. Of those that its workspace lacks, any that a call names may be one."""
    snapshots = tape.all(Snapshot)
    recorded = {root / name for root in roots for snapshot in snapshots for name in snapshot.files}
    changed = {root / name for root in roots for snapshot in snapshots if snapshot.turn for name in snapshot.files}
    named = {name for call in tape.calls for name in FILE_NAME.findall(dumps(call.args))}
    return changed | {path for path in existing if path.name in named and path not in recorded}


def _written_during(tape: Run, stamps: dict[Path, Stamp]) -> set[Path]:
    """The files that were last written while the recorded run went on."""
    cassette, seconds = _stamp_of(Path(tape.source)), (tape.first(Ending) or Ending("")).seconds or 0
    end = cassette[0] if cassette else 0
    return {path for path, stamp in stamps.items() if end - seconds * 1e9 < stamp.modified <= end}


def _stamp_of(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
