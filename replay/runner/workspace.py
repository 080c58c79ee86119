"""A run's workspace: recorded turn by turn, and copied for a fork."""

import math
import os
import shutil
import stat
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from replay.engine.plan import Plan, first_seen_turn
from replay.engine.relocation import COPY_PREFIX
from replay.errors import InputError, OutputError
from replay.files import remove_folder
from replay.model.entries import File, GitState, Snapshot
from replay.model.file_versions import Versions
from replay.runner.git_copy import GitCopy
from replay.runner.git_state import GitWatcher
from replay.runner.unrecorded_files import Lent, UnrecordedFiles
from replay.runner.user_files import UserFiles
from replay.runner.workspace_listing import (
    MAX_PATHS,
    Lister,
    Listing,
    Stamp,
    check_limits,
    holds_credentials,
    is_cache,
    is_never_kept,
)
from replay.secrets.own_copies import require_whole_files

LONGEST_TICK_SECONDS = 2.1  # FAT counts in steps of two seconds


class Workspace:
    """The folder that an agent works in.

    `gap` is set while a copy is behind its recording, which lacks the files of the turn that it was brought to.
    """

    def __init__(self, root: Path, skip: Sequence[Path] = (), tracked: Iterable[str] = ()) -> None:
        if not root.is_dir():
            raise InputError(f"--workspace {root}: there is no such folder")
        self.root = root.resolve()
        self.gap: Snapshot | None = None
        self._watcher = Watcher(self.root, skip, tracked)
        self._git_watcher = GitWatcher(self.root)

    def restore(self, turn: int) -> None:
        """The user's own folder follows no recording."""

    def changes(self, turn: int) -> Snapshot:
        """What has changed since the last time."""
        snapshot, git = self._watcher.changes(turn), self._git_watcher.changes()
        if git:  # a file's id would let someone test a guess at its content
            git = git._replace(
                staged={name: each for name, each in git.staged.items() if not (each and is_never_kept(name))}
            )
        return snapshot._replace(git=git)


class Copy(Workspace):
    """A temporary folder that follows a recording from its start, with a repository of its own if that had one.

    A workspace that was below the top of its repository is as far below the top of the temporary folder.
    """

    def __init__(
        self, snapshots: Sequence[Snapshot], unrecorded: UnrecordedFiles | None = None, is_own: bool = False
    ) -> None:
        self._to_restore, self._unrecorded, self._is_own = list(snapshots), unrecorded, is_own
        self._git_states = [snapshot.git for snapshot in snapshots if snapshot.git]
        self._git: GitCopy | None = None
        self._lent: dict[str, Lent] = {}
        self._credentials: list[Path] = []
        # A copy may be kept, but the user's credentials stay in it only while we need them.
        self.forget_credentials = weakref.finalize(self, _forget, self._credentials)
        files = {name for snapshot in snapshots for name in snapshot.files}
        recorded = files.union(*(snapshot.folders for snapshot in snapshots))
        self._to_bring = [name for name in (unrecorded.items if unrecorded else ()) if name not in recorded]
        self._not_yet_made = {name for snapshot in snapshots for name in snapshot.ignored}
        self._top = Path(tempfile.mkdtemp(prefix=COPY_PREFIX)).resolve()
        try:
            self.root = self._top
            below_the_top = self._git_states[0].folder if self._git_states else ""
            self._change(below_the_top, _make_folder)
            super().__init__(self._top / below_the_top, tracked=files)
            self.restore(0)
        except BaseException:
            remove_folder(self._top)
            raise

    def notes(self) -> list[str]:
        """What the copy lacks."""
        return [*(self._unrecorded.notes() if self._unrecorded else ()), *(self._git.notes if self._git else ())]

    def restore(self, turn: int) -> None:
        """Bring the copy up to where this recorded turn left the folder."""
        while self._to_restore and self._to_restore[0].turn <= turn:
            snapshot = self._to_restore.pop(0)
            self.gap = snapshot._replace(gap=snapshot.missing) if snapshot.missing else None
            # What is gone goes first, from the inside out, since a file may take a folder's place or the reverse.
            for name in (name for name, file in snapshot.files.items() if file is None):
                self._change(name, partial(_put, None))
            for name in sorted((name for name, made in snapshot.folders.items() if not made), reverse=True):
                self._change(name, _remove_folder)
            for name in (name for name, made in snapshot.folders.items() if made):
                self._change(name, _make_folder)
            self._not_yet_made.difference_update(snapshot.ignored)
            self._bring_unrecorded()
            for name in (name for name in snapshot.ignored if not os.path.lexists(self.root / name)):
                self._change(name, _make_folder)
            for name, file in snapshot.files.items():
                if file:
                    self._change(name, partial(_put, file))
            if snapshot.git:
                self._change("", partial(self._move_git, snapshot.git))

    def remove(self) -> None:
        while self._unrecorded and self._lent:
            self._unrecorded.take_back(*self._lent.popitem())
        remove_folder(self._top)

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

    def take(self, name: str, source: Path) -> None:
        """Copy a file of the user's that no cassette may hold."""
        self._change(name, partial(_copy_file, source))
        if holds_credentials(name):
            self._credentials.append(self.root / name)

    def leave_out(self, name: str) -> None:
        """Keep a new file out of all snapshots."""
        self._watcher.leave_out(name)

    def _bring_unrecorded(self) -> None:
        """Each comes once the recording has the folder that it lies in, and no sooner than the run made it."""
        waiting, self._to_bring = self._to_bring, []
        for name in waiting:
            if name in self._not_yet_made or not (self.root / name).parent.is_dir():
                self._to_bring.append(name)
            elif not os.path.lexists(self.root / name):
                self._change(name, partial(self._bring, name))

    def _bring(self, name: str, path: Path) -> None:
        unrecorded = self._unrecorded
        assert unrecorded is not None
        self.leave_out(name)
        self._credentials += [self.root / item.name for item in unrecorded.items[name] if item.is_private]
        self._lent[name] = unrecorded.bring(name, self.root)

    def _move_git(self, state: GitState, root: Path) -> None:
        if self._git is None:
            if os.path.lexists(self._top / ".git"):  # a live tool has made it
                return
            original = self._unrecorded.repository if self._unrecorded else None
            self._git = GitCopy(self._top, original, self._git_states, self._is_own)
            self._git_watcher = GitWatcher(root, self._git.recorded_ids)
        self._git.move_to(state._replace(folder=self._git_states[0].folder))

    def _change(self, name: str, step: Callable[[Path], None]) -> None:
        try:
            # A tool may have left a link here that leads elsewhere.
            if not (self.root / name).resolve().is_relative_to(self.root):
                raise ValueError("it would land outside the folder")
            step(self.root / name)
        except (OSError, ValueError) as error:
            raise OutputError(f"{name or '.git'!r} cannot be restored in {self.root}: {error}") from None


def _put(file: File | None, path: Path) -> None:
    if file is None:
        path.unlink(missing_ok=True)
        return
    _make_folder(path.parent)
    path.write_bytes(file.content)
    path.chmod(0o755 if file.executable else 0o644)


def _copy_file(source: Path, path: Path) -> None:
    _make_folder(path.parent)
    path.unlink(missing_ok=True)
    shutil.copy(source, path)


def _forget(credentials: Iterable[Path]) -> None:
    for path in credentials:
        with suppress(OSError):
            if path.parent.resolve() == path.parent:  # or a tool has left a link on the way
                path.unlink()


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
        self._every_folder: set[str] | None = None  # with the outermost of those that are left out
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
        return Snapshot(turn, deleted | changed, folders=folders, ignored=self._newly_ignored(listing))

    def _newly_ignored(self, listing: Listing) -> tuple[str, ...]:
        """The ignored folders that were made. One that was there, and has only begun to be ignored, is not."""
        earlier, self._every_folder = self._every_folder, listing.folders | listing.folders_left_out
        made = () if earlier is None else sorted(listing.folders_left_out - earlier)
        return tuple(path for path in made if not (is_never_kept(path) or is_cache(path.rpartition("/")[2])))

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
        if snapshot.files or snapshot.folders or snapshot.ignored or snapshot.git or snapshot.gap or self._in_a_gap:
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


def copy_for(plan: Plan, own: UserFiles) -> Copy:
    """A copy of the workspace on the plan's tape, with any files of the user's put in."""
    require_whole_files(own.tape, first_seen_turn(plan) if plan.lets_tools_run else plan.at)
    return Copy(own.tape.all(Snapshot), own.unrecorded, own.tape.has_own_files)


class OwnFolder:
    """The current folder as it is now, for the forks of a recording that has no workspace."""

    def __init__(self, left_out: Sequence[Path]) -> None:
        self._files = Workspace(Path(), left_out).changes(0)
        listed = self._files.files.keys(), self._files.folders.keys()
        self._unrecorded = UnrecordedFiles(Path.cwd(), listed, left_out, with_credentials=True)

    def copy(self) -> Copy:
        return Copy([self._files], self._unrecorded, is_own=True)
