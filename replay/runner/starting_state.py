"""What to change in the user's folder, inside the sandbox, so that it starts as the recording did."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from replay.model.entries import File, GitState, Snapshot
from replay.runner.git_state import BRANCHES, STASH, GitWatcher, Repository, is_ref, refs_before, run_git
from replay.runner.user_files import UserFiles
from replay.values import clip


class StartingState:
    """Changes to make in this order: `remove` files and empty folders, make `folders`, and `write` files.

    Paths are absolute. Git's HEAD, refs and index are among the files. Making this changes nothing of the user's.
    """

    def __init__(self, own: UserFiles) -> None:
        self.remove: list[Path] = []
        self.folders: list[Path] = []
        self.write: dict[Path, File] = {}
        self.notes: list[str] = []
        snapshots = own.tape.all(Snapshot)
        start = [snapshot for snapshot in snapshots if not snapshot.turn]
        states = [snapshot.git for snapshot in snapshots if snapshot.git]
        made_by_the_run = {name for snapshot in snapshots for name in snapshot.ignored}
        if any(snapshot.git for snapshot in start):
            self._set_git(own.folder, states)
        elif states:
            made_by_the_run.add(".git")
        for name in sorted(made_by_the_run) if own.is_the_project else ():
            self._remove_whole(own.folder / name)
        self._set_files(own, start)

    def _remove_whole(self, folder: Path) -> None:
        if folder.resolve() == folder and folder.is_dir():
            self.remove += [*sorted(folder.rglob("*"), reverse=True), folder]

    def _set_files(self, own: UserFiles, start: Sequence[Snapshot]) -> None:
        folders_now = own.listing[1]
        folders = {name for snapshot in start for name, made in snapshot.folders.items() if made}
        the_agents = {*own.taken, *own.imported}
        differing = {name: own.first.get(name) for name in own.unlike_the_start if name not in the_agents}
        gone = [name for name, file in differing.items() if file is None]
        if own.is_the_project:
            gone += folders_now - folders
        self.remove += [own.folder / name for name in sorted(gone, reverse=True)]
        self.folders += [own.folder / name for name in sorted(folders - folders_now)]
        self.write |= {own.folder / name: file for name, file in differing.items() if file}
        # A link that has taken a folder's place would lead the files elsewhere.
        self.remove += [folder for folder in self.folders if folder.is_symlink() or folder.is_file()]

    def _set_git(self, folder: Path, states: Sequence[GitState]) -> None:
        state, repository = states[0], Repository.around(folder)
        if repository is None or (state.commit and not repository.has([state.commit], "commit")):
            what = f"the recorded commit {clip(state.commit[:12])}" if state.commit else "a repository"
            self.notes.append(f"Your folder lacks {what}, so git is as it is now.")
            return
        now = GitWatcher(folder).changes()
        if now is None or (len(states) == 1 and state == now):
            return
        if (repository.common / "reftable").is_dir():
            self.notes.append("The repository keeps its refs in a reftable, so git is as it is now.")
            return
        branch = BRANCHES + (state.branch or "")
        refs = refs_before(states)
        known = repository.has(refs.values(), "commit") | repository.has(refs.values(), "tag")
        refs = {name: target for name, target in refs.items() if target is None or target in known}
        if is_ref(branch):
            refs[branch] = state.commit
        if is_ref(branch) or state.commit:
            self._write_line(repository.own / "HEAD", f"ref: {branch}" if is_ref(branch) else str(state.commit))
        self._set_refs(repository, refs | self._without_stashes(repository, states))
        if (state.commit, state.staged) != (now.commit, now.staged):
            self._set_index(repository, state._replace(folder=now.folder))

    def _without_stashes(self, repository: Repository, states: Sequence[GitState]) -> dict[str, str | None]:
        """Take the run's own stashes off the list. Gives where the stash's ref then points, if it moves."""
        made, log = {stash for state in states for stash in state.stashes}, repository.common / "logs" / STASH
        if not made or not log.is_file():
            return {}
        lines = [line for line in log.read_bytes().splitlines(keepends=True) if line.split()[1].decode() not in made]
        self.write[log] = File(b"".join(lines))
        return {STASH: lines[-1].split()[1].decode() if lines else None}

    def _set_refs(self, repository: Repository, refs: Mapping[str, str | None]) -> None:
        """A ref's own file overrules the list of packed refs, so that list matters only for a ref that must go."""
        for name, target in refs.items():
            if target:
                self._write_line(repository.common / name, target)
            else:
                self.remove.append(repository.common / name)
        gone, packed = {name for name, target in refs.items() if target is None}, repository.common / "packed-refs"
        if gone and packed.is_file():
            # The first line vouches for the lines that begin with ^. Git works those out again if both are missing.
            lines = [line for line in packed.read_bytes().splitlines(keepends=True) if line[:1] not in b"#^"]
            self.write[packed] = File(b"".join(line for line in lines if os.fsdecode(line.split()[-1]) not in gone))

    def _set_index(self, repository: Repository, state: GitState) -> None:
        """It is made from the user's index, so that git need not read again the files that have not changed."""
        with tempfile.TemporaryDirectory(prefix="replay-index-") as scratch:
            index = Path(scratch, "index")
            with suppress(FileNotFoundError):
                shutil.copy2(repository.own / "index", index)
            variables = {"GIT_INDEX_FILE": str(index)}
            run_git(repository.top, "read-tree", "--reset", state.commit or "--empty", variables=variables)
            lines, _ = repository.index_lines(state)
            if lines:
                run_git(repository.top, "update-index", "-z", "--index-info", given=lines, variables=variables)
            with suppress(FileNotFoundError):
                self.write[repository.own / "index"] = File(index.read_bytes())

    def _write_line(self, path: Path, line: str) -> None:
        self.write[path] = File(os.fsencode(line) + b"\n")
