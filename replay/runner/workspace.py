"""A run's workspace: recorded turn by turn, and copied for a fork."""

import math
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from replay.engine.plan import Plan, first_seen_turn
from replay.errors import InputError, OutputError
from replay.model.entries import MAX_WORKSPACE_BYTES, File, Snapshot
from replay.model.file_versions import Versions
from replay.model.run import Run
from replay.runner.workspace_listing import (
    MAX_PATHS,
    Lister,
    Stamp,
    check_limits,
    holds_credentials,
    is_cache,
    is_installed,
)
from replay.secrets.own_copies import require_whole_files
from replay.values import clip

LONGEST_TICK_SECONDS = 2.1  # FAT counts in steps of two seconds
LEAST_BYTES_A_FILE = 4096  # so that a host of empty files is too large to copy as well


class Workspace:
    """The folder that an agent works in: the user's own, or a copy that follows a recording.

    `gap` is set while a copy is behind its recording, which lacks the files of the turn that it was brought to.
    """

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

    def holds(self, name: str, file: File | None) -> bool:
        """Whether the folder has this version of a file, or with None, lacks the file."""
        if file is None:
            return not os.path.lexists(self.root / name)
        try:
            return (self.root / name).read_bytes() == file.content
        except OSError:
            return False

    def replace_at_start(self, name: str, file: File | None) -> Snapshot:
        """Change a file as if the copy had begun so. Gives the snapshot that says it."""
        self._change(name, partial(_put, file))
        return Snapshot(0, {name: self._watcher.assume(name, file)})

    def link(self, name: str, target: Path) -> None:
        self._change(name, partial(_link, target))

    def leave_out(self, name: str) -> None:
        """Keep a new file out of all snapshots."""
        self._watcher.leave_out(name)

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


def _link(target: Path, path: Path) -> None:
    _make_folder(path.parent)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def _make_folder(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)


def _remove_folder(path: Path) -> None:
    with suppress(OSError):  # a live tool has put something there
        path.rmdir()


class Watcher:
    """Finds what has changed in a folder since the last look, and reads a file only if `stat` cannot vouch for it.

    A file system's clock moves in ticks, and a second write within a tick can leave a file's stamp as it was.
    So a stamp vouches for a file only if the file was read after that tick was over. We know that it was if another
    file had a later stamp by then, or if we had first seen the stamp longer ago than any tick lasts.
    """

    def __init__(self, root: Path, own_files: Sequence[Path], tracked: Iterable[str] = ()) -> None:
        self._root = root
        self._lister = Lister(root, own_files, tracked)
        self._left_out: set[str] = set()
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

    def leave_out(self, path: str) -> None:
        self._left_out.add(path)
        self._lister.leave_out(path)

    def assume(self, path: str, file: File | None) -> File | None:
        """Count a version as seen, so that it is no change of the next turn's. Gives it in the form to store."""
        self._trusted.pop(path, None)
        if file is None or path in self._left_out:
            self._files.pop(path, None)
            self._versions.remove(path)
            return None
        self._files[path] = file._replace(stored=self._versions.add(path, file.content))
        return self._files[path]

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


class RunFiles:
    """The engine's `Files` port: records the workspace after each turn, and in a fork restores the recorded turns."""

    def __init__(
        self,
        plan: Plan,
        workspace: Workspace,
        write: Callable[[Snapshot], None],
        warn: Callable[[str], None],
        first_seen: int,
    ) -> None:
        self._workspace = workspace
        self._source = plan.tape.source if plan.tape else ""
        self._live_from = first_seen if plan.lets_tools_run else math.inf  # live tools make their changes again
        self._write, self._warn = write, warn
        self._in_a_gap = False

    def turn_done(self, turn: int, recorded_turn: int | None) -> None:
        if recorded_turn is not None and recorded_turn < self._live_from:
            self._workspace.restore(recorded_turn)
        snapshot = self._snapshot(turn)
        # The first whole snapshot after a gap is written even if it is empty, to show that the gap is over.
        if snapshot.files or snapshot.folders or snapshot.gap or self._in_a_gap:
            self._write(snapshot)
        self._in_a_gap = snapshot.gap is not None

    def check_restored(self) -> None:
        if gap := self._workspace.gap:
            raise InputError(
                f"{self._source} lacks the files of turn {gap.turn}, so the fork would start from older ones "
                f"({gap.gap}). Fork at an earlier turn, let the tools make the files again with --tools live, "
                "or record again"
            )

    def _snapshot(self, turn: int) -> Snapshot:
        if self._workspace.gap:
            return Snapshot(turn, {}, self._workspace.gap.gap)
        try:
            return self._workspace.changes(turn)
        except InputError as error:
            # The run itself is worth more than its files.
            if not self._in_a_gap:
                self._warn(f"turn {turn}'s files were not kept, so the run cannot be forked from there: {error}")
            return Snapshot(turn, {}, str(error))


def copy_for(plan: Plan, tape: Run) -> Workspace:
    """A copy of the workspace on `tape`, which is the plan's with any files of the user's put in."""
    require_whole_files(tape, first_seen_turn(plan) if plan.lets_tools_run else plan.at)
    return Workspace.copy_of(tape.all(Snapshot))


# A copy of the user's folder, for the forks of a recording that has no workspace.


def copy_of_own_folder(files: Snapshot, left_out: Iterable[Path]) -> tuple[Path, str | None]:
    """A copy of the current folder, and a warning if some of it was too large to copy.

    `files` are those that a workspace would hold. The rest, such as ignored inputs and `.git`, are added as they are
    now, since an agent that lacked them would fail for no fault of the model's.
    """
    copy, home = Workspace.copy_of([files]).root, Path.cwd()
    skipped = {copy.parent, *(path.resolve() for path in left_out)}
    try:
        sizes = {path: _size_of(path, skipped) for path in _missing_from(copy, home, skipped)}
        room, too_large = MAX_WORKSPACE_BYTES, []
        for path in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[path]
            if room < 0:
                too_large.append(str(path.relative_to(home)))
            else:
                _bring(path, home, copy, skipped)
    except BaseException as error:
        shutil.rmtree(copy, ignore_errors=True)
        if isinstance(error, OSError):
            raise OutputError(f"this folder cannot be copied for a fork: {error}") from None
        raise
    warning = (
        f"The forks' copies lack {clip(', '.join(too_large), 200)}, as over {MAX_WORKSPACE_BYTES >> 20} MB of ignored "
        "files are not copied. If the agent needs that, give --shared-folder."
    )
    return copy, warning if too_large else None


def _missing_from(copy: Path, folder: Path, skipped: Container[Path]) -> Iterator[Path]:
    for path in _children(folder, skipped):
        twin = copy / path.name
        if not twin.exists():
            yield path
        elif twin.is_dir():
            yield from _missing_from(twin, path, skipped)


def _children(folder: Path, skipped: Container[Path]) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if path not in skipped and not is_cache(path.name)]
    except OSError:
        return []


def _is_shared(path: Path) -> bool:
    """Whether a copy only points to it: installed packages and git's objects are large, and credentials are secret."""
    is_git_objects = path.parts[-2:] == (".git", "objects")
    return is_git_objects or is_installed(path) or holds_credentials(path.relative_to(Path.cwd()).as_posix())


def _size_of(path: Path, skipped: Container[Path]) -> int:
    """The bytes that copying would take, counted no further than the limit."""
    size, waiting = 0, [path]
    while waiting and size <= MAX_WORKSPACE_BYTES:
        each = waiting.pop()
        size += LEAST_BYTES_A_FILE
        with suppress(OSError):
            if not each.is_symlink() and not _is_shared(each):
                size += each.stat().st_size
                waiting += _children(each, skipped)
    return size


def _bring(path: Path, home: Path, copy: Path, skipped: Container[Path]) -> None:
    twin = copy / path.relative_to(home)
    with suppress(FileNotFoundError, PermissionError):  # it is gone again, or not ours to read
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            twin.symlink_to(copy / target.relative_to(home) if target.is_relative_to(home) else target)
        elif path.parts[-2:] == (".git", "objects"):  # git reads the user's objects, and writes new ones in the copy
            (twin / "info").mkdir(parents=True)
            (twin / "info" / "alternates").write_bytes(os.fsencode(path) + b"\n")
        elif _is_shared(path):
            twin.symlink_to(path)
        elif path.is_dir():
            twin.mkdir()
            for child in _children(path, skipped):
                _bring(child, home, copy, skipped)
        elif path.is_file() and path.name != ".git":  # such a file would lead git back to the user's own history
            shutil.copy2(path, twin)
