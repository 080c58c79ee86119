"""The user's folder as it is now, beside a recorded workspace: what has changed, and what a copy takes from it."""

import os
import stat
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from replay.cassette.paths import DEFAULT_FOLDER, LEDGER
from replay.errors import InputError, UsageError
from replay.model.entries import MAX_WORKSPACE_FILE_BYTES, Ending, File, Snapshot
from replay.model.run import Run, header_of
from replay.runner.child import SCRIPTS
from replay.runner.imported_files import imported_files
from replay.runner.named_files import named_files
from replay.runner.unrecorded_files import UnrecordedFiles
from replay.runner.workspace_listing import MAX_PATHS, SIZE, Lister, holds_credentials, is_cache, is_installed

MOST_NAMES = 20
NAMES_TO_FIND_A_FOLDER_BY = 200
CASSETTE_START = b'{"format":'


class UserFiles:
    """What the copies of one recorded workspace take from the user's folder. Forks on many threads can share it.

    Names are paths from the top of the workspace. `taken` has those that are known before the agent starts.
    """

    def __init__(
        self, tape: Run, command: Sequence[str], check: str | None, current: Sequence[Path], output: Path | None
    ) -> None:
        self._recorded, self._command = tape, command
        self._here = Path.cwd()  # an agent in this process moves to its copy
        self.first: dict[str, File | None] = {}  # the files as the recorded run found them
        self._last: dict[str, File | None] = {}  # and as it left those that it changed
        for snapshot in tape.all(Snapshot):
            (self._last if snapshot.turn else self.first).update(snapshot.files)
        self._unrecorded: UnrecordedFiles | None = None
        self._lock = threading.Lock()
        self.folder = _own_folder(tape, [*self.first, *self._last])
        self._outputs = [path.resolve() for path in (output, DEFAULT_FOLDER) if path]

        self._asked_for = [self._name_for_current(path) for path in current]
        self.taken = {name: self.file_now(name) for name in self._under(self._asked_for)}
        # Any other file that a check names is what it judges, which the user may have mended since.
        scripts = [path for path in named_files(check or ()) if _is_script(path)]
        for name in filter(None, map(self.name_of, [*named_files(command), *scripts])):
            if name not in self.taken and self.may_take(name) and (file := self.file_now(name)):
                self.taken[name] = file

    @cached_property
    def tape(self) -> Run:
        """The recording with the taken files in place of its own, from its start to its end."""

        def without_taken(snapshot: Snapshot) -> Snapshot:
            files = {name: file for name, file in snapshot.files.items() if name not in self.taken}
            folders = {name: made for name, made in snapshot.folders.items() if not _is_under(name, self._asked_for)}
            return snapshot._replace(files=files, folders=folders)

        entries = [without_taken(each) if isinstance(each, Snapshot) else each for each in self._recorded.entries]
        first = next(at for at, each in enumerate(entries) if isinstance(each, Snapshot))
        files: dict[str, File | None] = {
            name: file for name, file in self.taken.items() if file and not self.is_never_stored(name)
        }
        folders = {name: True for name in sorted(self.listing[1]) if _is_under(name, self._asked_for)}
        entries.insert(first, Snapshot(0, files, folders=folders))
        return replace(self._recorded, entries=tuple(entries))

    @cached_property
    def changed(self) -> list[str]:
        """The files that the user has edited, made or deleted since the run."""
        if not self.is_the_project:
            return []
        # A file that the run changed may be as the run left it, or as it was before.
        names = self.unlike_the_start
        return [name for name in names if name not in self._last or not self._is_now(name, self._last[name])]

    @cached_property
    def unlike_the_start(self) -> list[str]:
        """The files that are not as the recorded run found them."""
        recorded = self.first.keys() | self._last.keys()
        others = self.listing[0].keys() - recorded if self.is_the_project else ()
        names = [*recorded, *(name for name in others if not self._is_output(name))]
        return sorted(name for name in names if not self._is_now(name, self.first.get(name)))

    @cached_property
    def is_the_project(self) -> bool:
        """Whether the user's folder has anything to do with the recorded one."""
        recorded = self.first.keys() | self._last.keys()
        is_same_path = str(self.folder) == header_of(self._recorded).workspace
        return is_same_path or not recorded or not recorded.isdisjoint(self.listing[0])

    @property
    def unrecorded(self) -> UnrecordedFiles | None:
        """What the copies get besides the recorded files."""
        with self._lock:
            if self._unrecorded is None and self.is_the_project:
                left_out = [*self._outputs, self._here / self._recorded.source]
                self._unrecorded = UnrecordedFiles(self.folder, self.listing, left_out, self._is_during_the_run)
            return self._unrecorded

    @cached_property
    def imported(self) -> set[str]:
        """The agent's own modules. In a copy it finds them beside its script, which is run from the user's folder."""
        paths = imported_files((path.resolve() for path in named_files(self._command)), self.folder)
        return {name for name in map(self.name_of, paths) if name and self.may_take(name)}

    def may_take(self, name: str) -> bool:
        """Whether this can be a file of the agent's own, and not one that it works on."""
        if name in self._last:
            return False
        if name in self.first or name in self.listing[0]:
            return True
        inside = [self.folder / part for part in (Path(name), *Path(name).parents[:-1])]
        if any(each.name == ".git" or is_cache(each.name) or is_installed(each) for each in inside):
            return False
        return not self._was_written_during_the_run(name)

    def is_kept_out(self, name: str) -> bool:
        """Whether a workspace leaves this file out, so that a fork's cassette must too."""
        return name not in self.listing[0] and name not in self.first

    def is_never_stored(self, name: str) -> bool:
        """Whether a file goes from the user's folder straight to a copy, since it is secret or very large."""
        with suppress(OSError):
            return holds_credentials(name) or (self.folder / name).stat().st_size > MAX_WORKSPACE_FILE_BYTES
        return False

    def file_now(self, name: str) -> File | None:
        """The user's file, or None if there is none to read. One that `is_never_stored` is given as empty."""
        path = self.folder / name
        with suppress(OSError, ValueError):
            if stat.S_ISREG(mode := path.stat().st_mode):
                return File(b"" if self.is_never_stored(name) else path.read_bytes(), bool(mode & stat.S_IXUSR))
        return None

    def name_of(self, path: Path) -> str | None:
        """None for a path outside the user's folder."""
        absolute = Path(os.path.abspath(path))  # noqa: PTH100  # a link inside the folder keeps its own name
        inside = (each for each in (absolute, absolute.resolve()) if each.is_relative_to(self.folder))
        return next((each.relative_to(self.folder).as_posix() for each in inside), None)

    def notes(self, read_by_agent: Collection[str] = ()) -> list[str]:
        """Which changed files a copy has as they are now, and which as they were."""
        is_taken = {name: name in self.taken or name in read_by_agent for name in self.changed}
        notes = []
        if taken := [name for name in self.changed if is_taken[name]]:
            notes.append(f"Changed since the run, and taken from your folder: {some_of(self._shown(taken))}.")
        if left := [name for name in self.changed if not is_taken[name]]:
            notes.append(
                f"Changed since the run, but left as recorded: {some_of(self._shown(left))}. "
                "To use your own, give --current PATH."
            )
        return notes

    @cached_property
    def listing(self) -> tuple[dict[str, int], set[str]]:
        """The size of each file that a workspace would hold now, and its folders."""
        tape_file = [self._here / self._recorded.source] if self._recorded.source else []
        try:
            listing = Lister(self.folder, [*tape_file, *self._outputs], self.first).list(MAX_PATHS)
        except InputError:  # a .gitignore that cannot be understood
            return {}, set()
        return {name: stamp[SIZE] for name, stamp in listing.files.items()}, listing.folders

    def _is_now(self, name: str, version: File | None) -> bool:
        """Whether the user's file is this version, or with None, is not there."""
        size = self.listing[0].get(name)
        if size is None:
            now = self.file_now(name)
            return (version and version.content) == (now and now.content)
        if version is None or version.size != size:
            return False
        with suppress(OSError), open(f"{self.folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123  # quicker
            return file.readall() == version.content
        return False

    def _is_output(self, name: str) -> bool:
        """Whether `replay` wrote this file: a cassette, what an agent printed beside it, or a folder of forks."""
        path = self.folder / name
        if any(path.is_relative_to(output) for output in self._outputs if output != self.folder):
            return True
        return path.name == LEDGER or (path.suffix in (".jsonl", ".log") and _is_cassette(path.with_suffix(".jsonl")))

    def _was_written_during_the_run(self, name: str) -> bool:
        """For a file that the recording lacks, this is the only sign that the run changed it."""
        with suppress(OSError, ValueError):
            return self._is_during_the_run((self.folder / name).stat().st_mtime)
        return False

    def _is_during_the_run(self, time: float) -> bool:
        start, end = self._time_of_the_run
        return start < time <= end

    @cached_property
    def _time_of_the_run(self) -> tuple[float, float]:
        seconds = (self._recorded.first(Ending) or Ending("")).seconds or 0
        with suppress(OSError, ValueError):
            end = (self._here / self._recorded.source).stat().st_mtime
            return end - seconds, end
        return 0, 0

    def _name_for_current(self, path: Path) -> str:
        name = self.name_of(path)
        if name is None:
            raise UsageError(f"--current {path} is outside {self.folder}, which stands for the recorded workspace")
        if not os.path.exists(path) and not self._under([name]):  # noqa: PTH110  # Path raises on a long name
            raise UsageError(f"--current {path}: neither your folder nor {self._recorded.source} has such a file")
        return name

    def _under(self, tops: Sequence[str]) -> list[str]:
        """The files, of now or of the recording, that are these or lie in these folders."""
        if not tops:
            return []
        names = {*self.first, *self._last, *(name for name in self.listing[0] if not self._is_output(name))}
        names |= {top for top in tops if os.path.isfile(self.folder / top)}  # noqa: PTH113  # even if git ignores it
        return sorted(name for name in names if _is_under(name, tops))

    def _shown(self, names: Iterable[str]) -> list[str]:
        """As `--current` takes them."""
        return [os.path.relpath(self.folder / name, self._here) for name in names]


def some_of(names: Sequence[str]) -> str:
    """A list of files that is short enough for a sentence."""
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def _is_under(name: str, tops: Sequence[str]) -> bool:
    return any(top in (".", name) or name.startswith(f"{top}/") for top in tops)


def _is_script(path: Path) -> bool:
    return path.name.endswith(SCRIPTS) or os.access(path, os.X_OK)


def _is_cassette(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(CASSETTE_START)) == CASSETTE_START
    return False


def _own_folder(tape: Run, names: Sequence[str]) -> Path:
    """The user's folder that stands for the recorded workspace, in a project that may have been moved or copied.

    A stranger's cassette can name any path, so it is never followed out of the current folder.
    """
    here = Path.cwd()
    recorded = Path(header_of(tape).workspace or here)
    below = [here.joinpath(*recorded.parts[at:]) for at in range(1, len(recorded.parts))]
    paths = [recorded, here, *below] if recorded.is_relative_to(here) else [here, *below, recorded]
    folders = [path.resolve() for path in paths if os.path.isdir(path)]  # noqa: PTH112  # Path raises on a long name
    folders = [folder for folder in folders if tape.has_own_files or folder.is_relative_to(here)]
    sample = names[:NAMES_TO_FIND_A_FOLDER_BY]
    found = {folder: sum(os.path.isfile(folder / name) for name in sample) for folder in folders}  # noqa: PTH113
    likely = (folder for folder in folders if 2 * found[folder] > max(found.values()))
    return next(likely, recorded if recorded in folders else here)
