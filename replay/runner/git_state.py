"""Asks git about the user's repository, and follows its state through a run. Nothing here writes to it."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from replay.model.entries import GitState

# A hook of git's sets these for its own repository.
OF_ANOTHER_REPOSITORY = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
)
NO_SIDE_EFFECTS = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "core.splitIndex=false")
NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_LFS_SKIP_SMUDGE": "1", "GIT_OPTIONAL_LOCKS": "0"}
BRANCHES, TAGS, STASH = "refs/heads/", "refs/tags/", "refs/stash"
SUBMODULE_MODE = "160000"
OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
INDEX_ENTRY = re.compile(rf"(?:100644|100755|120000|{SUBMODULE_MODE}) (?:{OBJECT_ID.pattern})")
NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|$)|[./]$")  # git-check-ref-format(1)


def without_repository(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment in which git uses the repository of the folder that it is run in."""
    return {name: value for name, value in environment.items() if name not in OF_ANOTHER_REPOSITORY}


def run_git(folder: Path, *arguments: str, given: str = "", variables: Mapping[str, str] = {}) -> str | None:
    """What git prints, or None if it fails or is not installed. `given` is its standard input."""
    environment = {**without_repository(os.environ), **NO_FETCHING, **variables}
    command = ["git", *(word for setting in NO_SIDE_EFFECTS for word in ("-c", setting)), *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, input=os.fsencode(given), capture_output=True)
    except (OSError, ValueError):
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def ask_git(folder: Path, *arguments: str, given: str = "") -> str:
    """What git prints, or nothing if it fails or is not installed."""
    return run_git(folder, *arguments, given=given) or ""


def is_ref(name: str) -> bool:
    """Whether a name from a cassette is that of a branch or a tag, and so is safe as a path or an argument."""
    return name.startswith((BRANCHES, TAGS)) and not NOT_IN_A_REF.search(name)


def refs_before(states: Sequence[GitState]) -> dict[str, str | None]:
    """Where each branch and tag that a run moved was at its start. None is one that the run made."""
    return {name: before for state in reversed(states) for name, (before, _) in state.refs.items() if is_ref(name)}


class Repository(NamedTuple):
    """Where a repository's parts are. In a linked worktree, `own` has HEAD and the index, and `common` the rest."""

    top: Path
    own: Path
    common: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        if not any(os.path.lexists(each / ".git") for each in (folder, *folder.parents)):
            return None
        lines = ask_git(folder, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir").split("\n")[:-1]
        if len(lines) != len(cls._fields):
            return None
        found = cls(*((folder / line).resolve() for line in lines))
        # A repository of a whole home folder keeps its owner's settings, and is not that of each project below it.
        is_of_home = found.top != folder and str(found.top) == os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111
        return found if folder.is_relative_to(found.top) and not is_of_home else None

    def has(self, ids: Iterable[str | None], kind: str) -> set[str]:
        """Those of these objects that the repository holds, and that are of this kind, such as "commit"."""
        asked = "".join(f"{each}\n" for each in ids if each and OBJECT_ID.fullmatch(each))
        found = asked and ask_git(self.top, "cat-file", "--batch-check=%(objectname) %(objecttype)", given=asked)
        return {line.split()[0] for line in found.splitlines() if line.endswith(f" {kind}")}

    def index_lines(self, state: GitState) -> tuple[str, list[str]]:
        """What `git update-index -z --index-info` takes to stage a state's changes, and the files that it lacks."""
        entries = {name: entry for name, entry in state.staged.items() if entry and INDEX_ENTRY.fullmatch(entry)}
        blobs = self.has((entry.split()[1] for entry in entries.values()), "blob")
        lines, lacking = [], []
        for name, entry in state.staged.items():
            path = f"{state.folder}/{name}".removeprefix("/")
            if entry is None:
                lines.append(f"0 {'0' * len(state.commit or '')}\t{path}\0")
            elif name in entries and (entry.startswith(SUBMODULE_MODE) or entry.split()[1] in blobs):
                lines.append(f"{entry}\t{path}\0")
            else:
                lacking.append(path)
        return "".join(lines), lacking


class GitWatcher:
    """Finds how git's state has changed since the last look. Git is run only if one of its files has changed."""

    def __init__(self, root: Path, recorded_ids: Mapping[str, str] = {}) -> None:
        """`recorded_ids` has the commit that each substitute in a copy stands for."""
        self._root, self._recorded_ids = root, recorded_ids
        self._repository: Repository | None = None
        self._stamps: list[tuple[int, ...]] = []
        self._state: GitState | None = None
        self._refs: dict[str, str] = {}
        self._older_stashes: set[str] = set()

    def changes(self) -> GitState | None:
        if self._repository is None and (not self._stamps or os.path.lexists(self._root / ".git")):
            self._repository = Repository.around(self._root)
        stamps: list[tuple[int, ...]] = _stamps_of(self._repository) if self._repository else [()]
        is_unchanged, self._stamps = stamps == self._stamps, stamps
        if is_unchanged or self._repository is None:
            return None
        listed = run_git(self._root, "for-each-ref", "--format=%(refname) %(objectname)", BRANCHES, TAGS, STASH)
        if listed is None:
            return None
        pairs = (line.rpartition(" ") for line in listed.split("\n")[:-1])
        refs = {name: self._recorded_ids.get(target, target) for name, _, target in pairs}
        stashes = ask_git(self._root, "rev-list", "--walk-reflogs", STASH, "--").split() if refs.pop(STASH, "") else []
        if self._state is None:
            self._refs, self._older_stashes = refs, set(stashes)
        moved = sorted({name for name, _ in refs.items() ^ self._refs.items()})
        moves = {name: (self._refs.get(name), refs.get(name)) for name in moved}
        state = self._head(self._repository)._replace(
            stashes=tuple(each for each in reversed(stashes) if each not in self._older_stashes)
        )
        earlier, self._state, self._refs = self._state, state, refs
        return state._replace(refs=moves) if moves or state != earlier else None

    def _head(self, repository: Repository) -> GitState:
        root = self._root
        commit = ask_git(root, "rev-parse", "--quiet", "--verify", "HEAD").strip()
        branch = ask_git(root, "symbolic-ref", "--quiet", "HEAD").removesuffix("\n").removeprefix(BRANCHES)
        tree = commit or ask_git(root, "hash-object", "-t", "tree", "--stdin").strip()
        options = ("--cached", "--raw", "-z", "--relative", "--no-renames", "--ita-invisible-in-index")
        fields = ask_git(root, "diff-index", *options, tree, "--").split("\0")
        staged: dict[str, str | None] = {}
        for change, name in zip(fields[::2], fields[1::2], strict=False):
            _, mode, _, blob, letter = change.split()
            if letter != "U" and "\\" not in name:  # a file in conflict has no one version
                staged[name] = None if letter == "D" else f"{mode} {blob}"
        folder = "/".join(root.relative_to(repository.top).parts)
        return GitState(self._recorded_ids.get(commit, commit) or None, branch or None, folder, staged)


def _stamps_of(repository: Repository) -> list[tuple[int, ...]]:
    """Git replaces a file to change it, so the folder that holds a ref shows any change to that ref."""
    own, common = repository.own, repository.common
    paths: list[Path | str] = [own / "HEAD", own / "index", own / "logs/HEAD", own / "reftable", common / "reftable"]
    paths += [common / "packed-refs", common / "refs", common / "logs" / STASH]
    paths += [folder for refs in (BRANCHES, TAGS) for folder, _, _ in os.walk(common / refs)]
    stamps: list[tuple[int, ...]] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
            stamps.append((status.st_ctime_ns, status.st_ino, status.st_size))
        except OSError:
            stamps.append(())
    return stamps
