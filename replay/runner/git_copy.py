"""The repository of a copy. It reads the user's objects, and has its own HEAD, refs, index and settings.

It has no remote and no hook, and whatever git writes there stays there.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from replay.model.entries import GitState
from replay.runner.git_state import (
    BRANCHES,
    STASH,
    SUBMODULE_MODE,
    TAGS,
    Repository,
    ask_git,
    is_ref,
    refs_before,
    run_git,
)
from replay.values import clip

# The settings that change what git prints or commits. None of them names a remote or a folder to write to.
SETTINGS = re.compile(
    r"(?:user|author|committer|diff|status|log|format|color)\.[a-z]+|commit\.gpgsign"
    r"|core\.(?:autocrlf|eol|filemode|ignorecase|precomposeunicode|excludesfile|attributesfile|quotepath|abbrev)"
)
SHA256_LENGTH = 64
MOST_FILES_OUTSIDE = 10_000
DEFAULT_BRANCH = "main"
# With a fixed author and time, every copy's substitute for a commit has the same id.
SUBSTITUTE_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "replay"), ("EMAIL", "replay@localhost"), ("DATE", "2000-01-01T00:00:00Z"))
}


class GitCopy:
    """`recorded_ids` has the commit that each substitute stands for, and `notes` says what this machine lacks."""

    def __init__(self, top: Path, original: Repository | None, states: Sequence[GitState], is_own: bool) -> None:
        """`states` are all that the run went through. `is_own` is false for a stranger's cassette."""
        self.recorded_ids: dict[str, str] = {}
        self.notes: list[str] = []
        self._top, self._original, self._is_own = top, original, is_own
        self._repository = Repository(top, top / ".git", top / ".git")
        self._head: str | None = None
        self._stashes: Sequence[str] = ()
        self._create(next((state.commit for state in states if state.commit), ""))
        self._set_refs(refs_before(states))

    def move_to(self, state: GitState) -> None:
        """Give the repository a recorded state. The files must already be as they were then."""
        commit = state.commit and self._commit_for(state.commit, state.folder)
        branch = BRANCHES + (state.branch or "")
        self._set_refs({name: after for name, (_, after) in state.refs.items()})
        is_on_branch = is_ref(branch) and self._set_refs({branch: commit})
        if state.branch and not is_on_branch:
            self.notes.append(f"Git takes no branch named {clip(state.branch)!r} here, so the copy is not on it.")
        if commit and not is_on_branch:
            self._git("update-ref", "--no-deref", "HEAD", commit)
        else:
            self._git("symbolic-ref", "HEAD", branch if is_on_branch else BRANCHES + DEFAULT_BRANCH)
        self._set_index(commit, state)
        if commit and commit != self._head:
            self._fill_in(commit, state.folder)
        self._head = commit
        if state.stashes != self._stashes:
            self._set_stashes(state.stashes)
        self._git("update-index", "-q", "--refresh")

    def _git(self, *arguments: str, given: str = "") -> str | None:
        # Named outright, so that git never goes looking for a repository above the copy.
        places = {"GIT_DIR": str(self._repository.own), "GIT_WORK_TREE": str(self._top)}
        return run_git(self._top, *arguments, given=given, variables=places | SUBSTITUTE_AUTHOR)

    def _create(self, any_commit: str) -> None:
        own, original = self._repository.own, self._original
        for folder in ("objects/info", "info", "hooks", BRANCHES, TAGS):
            (own / folder).mkdir(parents=True, exist_ok=True)
        (own / "HEAD").write_text(f"ref: {BRANCHES}{DEFAULT_BRANCH}\n")
        listed = ask_git(original.top, "config", "--list", "-z") if original else ""
        theirs = {
            name: value if has_value else "true"
            for name, has_value, value in (each.partition("\n") for each in listed.split("\0"))
        }
        settings = {name: value for name, value in theirs.items() if SETTINGS.fullmatch(name)}
        is_sha256 = theirs.get("extensions.objectformat") == "sha256" if original else len(any_commit) == SHA256_LENGTH
        settings["core.repositoryformatversion"] = "1" if is_sha256 else "0"
        if is_sha256:
            settings["extensions.objectformat"] = "sha256"
        (own / "config").write_bytes(os.fsencode("".join(map(_setting_line, settings.items()))))
        if original:
            self._borrow_from(original)

    def _borrow_from(self, original: Repository) -> None:
        own = self._repository.own
        (own / "objects/info/alternates").write_bytes(os.fsencode(original.common / "objects") + b"\n")
        for name in ("shallow", "info/exclude", "info/attributes"):
            with suppress(FileNotFoundError):
                shutil.copyfile(original.common / name, own / name)
        fields = "--format=%(objectname) %(refname) %(symref)"
        packed = []
        for line in ask_git(original.top, "for-each-ref", fields, BRANCHES, TAGS, "refs/remotes/").split("\n")[:-1]:
            target, name, other_ref = line.split(" ")
            if other_ref:
                (own / name).parent.mkdir(parents=True, exist_ok=True)
                (own / name).write_bytes(os.fsencode(f"ref: {other_ref}\n"))
            else:
                packed.append(f"{target} {name}\n")
        (own / "packed-refs").write_bytes(os.fsencode("".join(packed)))

    def _set_refs(self, targets: Mapping[str, str | None]) -> bool:
        """A ref whose object this machine lacks is deleted. Gives whether git took the changes."""
        known = self._repository.has(targets.values(), "commit") | self._repository.has(targets.values(), "tag")
        refs = {name: target for name, target in targets.items() if is_ref(name)}
        deletions = "".join(f"delete {name}\n" for name, target in refs.items() if target not in known)
        updates = "".join(f"update {name} {target}\n" for name, target in refs.items() if target in known)
        # Apart, since `fix/one` may take the place of `fix`.
        done = [self._git("update-ref", "--no-deref", "--stdin", given=each) for each in (deletions, updates) if each]
        return None not in done

    def _commit_for(self, recorded: str, folder: str) -> str | None:
        """The recorded commit, or else a substitute that holds the files as they are."""
        if self._repository.has([recorded], "commit"):
            return recorded
        if earlier := next((made for made, each in self.recorded_ids.items() if each == recorded), None):
            return earlier
        self._git("read-tree", "--reset", self._head or "--empty")
        self._git("--literal-pathspecs", "add", "--all", "--", f"./{folder}")
        tree = (self._git("write-tree") or "").strip()
        parents = ("-p", self._head) if self._head else ()
        made = self._git("commit-tree", "--no-gpg-sign", *parents, tree, given=f"Stand in for {clip(recorded)}\n")
        if made is None:
            self.notes.append("Git could not be run, so the copy's repository is empty.")
            return None
        self.recorded_ids[made.strip()] = recorded
        self.notes.append(
            f"Your repository lacks the recorded commit {clip(recorded[:12])}, so in the copy a new commit of the "
            "recorded files stands in for it."
        )
        return made.strip()

    def _set_index(self, commit: str | None, state: GitState) -> None:
        self._git("read-tree", "--reset", commit or "--empty")
        lines, lacking = self._repository.index_lines(state)
        if lines:
            self._git("update-index", "-z", "--index-info", given=lines)
        if at_hand := [path for path in lacking if (self._top / path).is_file()]:
            self._git("update-index", "--add", "-z", "--stdin", given=_list_of(at_hand))

    def _set_stashes(self, stashes: Sequence[str]) -> None:
        self._stashes = stashes
        self._git("update-ref", "-d", STASH)
        known = self._repository.has(stashes, "commit")
        for stash in (each for each in stashes if each in known):
            subject = self._git("log", "-1", "--no-show-signature", "--format=%s", stash, "--") or ""
            self._git("stash", "store", f"--message={subject.strip()}", stash)

    def _fill_in(self, commit: str, folder: str) -> None:
        """Add what the commit has and a workspace cannot: the files outside it, and each submodule's repository."""
        inside = f"{folder}/".removeprefix("/")
        outside: list[str] = []
        left_out: list[str] = []
        for line in (self._git("ls-files", "--stage", "-z") or "").split("\0")[:-1]:
            entry, _, path = line.partition("\t")
            if not path.startswith(inside):
                is_file = entry.startswith("100")  # a link could lead to the user's own files
                (outside if is_file else left_out).append(path)
            elif entry.startswith(SUBMODULE_MODE):
                self._add_submodule(path, entry.split()[1])
        if outside and not self._may_check_out(commit):
            outside, left_out = [], left_out + outside
        elif len(outside) > MOST_FILES_OUTSIDE:  # those in the folders above hold the settings that tools look for
            above = {path for path in outside if inside.startswith(path[: path.rfind("/") + 1])}
            outside, left_out = sorted(above), left_out + [path for path in outside if path not in above]
        if outside:
            self._git("checkout-index", "--force", "--index", "-z", "--stdin", given=_list_of(outside))
        if left_out:
            self._git("update-index", "--skip-worktree", "-z", "--stdin", given=_list_of(left_out))

    def _may_check_out(self, commit: str) -> bool:
        """A stranger's cassette can name a commit that the user has only fetched, and whose files nobody agreed to."""
        if self._is_own or self._original is None:
            return self._is_own
        return run_git(self._original.top, "rev-list", "-1", commit, "--not", "--branches", "HEAD", "--") == ""

    def _add_submodule(self, path: str, commit: str) -> None:
        top = self._top / path
        if top.resolve() != top or top.is_file() or os.path.lexists(top / ".git"):
            return
        top.mkdir(parents=True, exist_ok=True)
        theirs = self._original and self._original.top / path
        original = Repository.around(theirs) if theirs and os.path.lexists(theirs / ".git") else None
        if original and original.top == theirs and any(top.iterdir()):
            state = GitState(commit)
            submodule = GitCopy(top, original, [state], self._is_own)
            submodule.move_to(state)
            self.notes += submodule.notes


def _setting_line(setting: tuple[str, str]) -> str:
    name, value = setting
    section, _, key = name.partition(".")
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{key} = "{escaped}"\n'


def _list_of(paths: Sequence[str]) -> str:
    return "".join(f"{path}\0" for path in paths)
