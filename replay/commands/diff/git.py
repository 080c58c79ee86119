"""`diff --git`: the cassettes in a repository against their committed versions."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from replay.commands.corpus import Corpus, NamedRun, unread_files
from replay.commands.diff.folders import FolderDiff, compare_pairs, partners_by_name
from replay.commands.diff.review import Finding, Name, Review, Section, names_section, review_of
from replay.commands.options import Options, Warn
from replay.errors import InputError, UsageError
from replay.importers.folders import FoundFile
from replay.importers.known import is_cassette
from replay.model.run import header_of
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.runner.git_state import run_git
from replay.values import Object, group_by, plural

ENDINGS = (".jsonl", ".jsonl.gz")
FILE_MODES = ("100644", "100755")  # not a link or a submodule
RANGE = re.compile(r"[^/.]\.\.\.?(?:[^/.]|\Z)")
# As for `git diff`, a partial clone or Git LFS may fetch the old version.
GIT_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "0", "GIT_LFS_SKIP_SMUDGE": "0"}


def revision_and_paths(words: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The arguments of `diff --git`. The first is REV if it names a commit."""
    if not words or not (words[0] == "HEAD" or _commit_named(words[0])):
        return "HEAD", words
    if os.path.lexists(first := words[0]):
        raise UsageError(
            f"{first} is both a commit and a path. Write {first}~0 for the commit, or ./{first} for the path"
        )
    return first, words[1:]


def diff_git(revision: str, paths: Sequence[str], options: Options, warn: Warn) -> "GitDiff":
    """Compare the cassettes under the paths, or else all in the repository, with their versions in a commit."""
    tree = WorkingTree(revision, paths)
    with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        files = tree.changes(Path(scratch))
        if not (files.old or files.new or files.unchanged):
            place = ", ".join(paths) or "this repository"
            rule = "A cassette counts if it is named, or ends in .jsonl or .jsonl.gz and git does not ignore it"
            raise InputError(f"no cassettes were found in {place:.200}. {rule}")
        reader = VersionReader(revision, files, options, warn)
        partners = partners_by_name(files.old, files.new)
        partners |= reader.renamed(files.old.keys() - partners.keys(), files.new.keys() - partners.values())
        earlier_names = {new: old for old, new in partners.items()}
        pairs: list[tuple[str | None, str | None]] = [(earlier_names.get(name), name) for name in files.new]
        pairs += [(name, None) for name in files.old if name not in partners]
        versions = ((reader.old(old, new), reader.new(new)) for old, new in pairs)
        rows, deleted, added = compare_pairs(versions, options, warn)
    renamed = {old: new for old, new in partners.items() if old != new}
    unread = unread_files(files.skipped, reader.damaged)
    return GitDiff(revision, "the working tree", rows, deleted, added, unread, tree.commit, renamed, files.unchanged)


@dataclass(frozen=True, repr=False)
class GitDiff(FolderDiff):
    """How cassettes differ from those of a commit. `only_in_a` were deleted since, and `only_in_b` are new."""

    commit: str | None  # None before the first one
    renamed: dict[str, str]
    unchanged: int  # files, which have no row

    @property
    def sources(self) -> list[str]:
        return [*(row.b for row in self.runs if row.b), *self.only_in_b]

    @property
    def summary(self) -> str:
        return f"{super().summary} {plural(self.unchanged, 'cassette')} did not change."

    def review(self) -> Review:
        moves = [Finding([Name(old), " → ", Name(new)]) for old, new in self.renamed.items()]
        same = [row.name for row in self.runs if row.same and row.name not in self.renamed.values()]
        others = [
            names_section("New", self.only_in_b),
            names_section("Deleted", self.only_in_a),
            Section("Renamed", moves, "cyan"),
            names_section("Rewritten, with the same turns", same),
        ]
        review = review_of(["Cassettes compared with ", Name(self.a)], self.runs, others)
        verdict = [review.verdict] if any(row.behaviour for row in self.runs) else []
        counts = {"new": len(self.only_in_b), "deleted": len(self.only_in_a), "unchanged": self.unchanged}
        counts["not compared"] = sum(row.error is not None for row in self.runs)
        if counted := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count):
            verdict.append(f"{'Other cassettes' if verdict else 'Cassettes'}: {counted}.")
        return review._replace(verdict=" ".join(verdict))

    def to_dict(self) -> Object:
        renamed = [{"from": old, "to": new} for old, new in self.renamed.items()]
        return super().to_dict() | as_printed({"commit": self.commit, "renamed": renamed, "unchanged": self.unchanged})

    def show(self, out: Terminal) -> None:
        self.review().show(out)


class ChangedFiles(NamedTuple):
    """Where each version of the changed cassettes can be read, by its path from the current folder."""

    old: dict[str, Path]
    new: dict[str, Path]
    unchanged: int
    skipped: int  # changed files that are named as cassettes are, and are none


class WorkingTree:
    """The repository around the current folder, beside one commit. Its files and its index are only read."""

    def __init__(self, revision: str, paths: Sequence[str]) -> None:
        if not shutil.which("git"):
            raise UsageError("--git needs git, which is not installed")
        if not (top := run_git(Path(), "rev-parse", "--show-toplevel")):
            raise UsageError("--git: the current folder is in no git repository, or git refuses it. See `git status`")
        self._top, self._revision = Path(top.removesuffix("\n")).resolve(), revision
        self.commit = _commit_named(revision)
        if self.commit is None and revision != "HEAD":
            raise UsageError(f"{revision} is no commit{_advice_on(revision)}")
        self._tree = self.commit or self._git("hash-object", "-t", "tree", "--stdin").strip()
        self._paths = set(map(self._from_top, paths))

    def changes(self, scratch: Path) -> ChangedFiles:
        """The committed versions are written below `scratch`."""
        committed = self._committed_versions(scratch)
        listed = self._git("ls-files", "-z", "--cached", "--", *self._paths).split("\0")
        untracked = self._git("ls-files", "-z", "--others", "--exclude-standard", "--", *self._paths).split("\0")
        # A file that the user names counts even if git ignores it.
        touched = {*committed, *untracked, *self._paths.difference(listed)}
        old: dict[str, Path] = {}
        new: dict[str, Path] = {}
        unchanged = skipped = 0
        for path in sorted(filter(self._may_be_cassette, {*touched, *listed})):
            before, now = committed.get(path), self._top / path
            present = [now] if now.is_file() and not now.is_symlink() else []
            if not (before or present):
                continue
            is_unchanged = path not in touched or bool(before and present and _same_bytes(before, now))
            if not any(is_cassette(str(file)) for file in (before, *present) if file):
                skipped += not is_unchanged
            elif is_unchanged:
                unchanged += 1
            else:
                name = os.path.relpath(now)
                old |= {name: before} if before else {}
                new |= {name: Path(name)} if present else {}
        return ChangedFiles(old, new, unchanged, skipped)

    def _may_be_cassette(self, path: str) -> bool:
        return path.lower().endswith(ENDINGS) or path in self._paths

    def _committed_versions(self, scratch: Path) -> dict[str, Path | None]:
        """For each file that may have changed, its old version as a checkout gives it, or None if it had none."""
        fields = self._git("diff-index", "-z", "--raw", "--no-renames", self._tree, "--", *self._paths).split("\0")
        versions: dict[str, Path | None] = {}
        entries = []
        for change, path in zip(fields[:-1:2], fields[1::2], strict=True):
            mode, _, blob, _, _ = change.removeprefix(":").split()
            if self._may_be_cassette(path):
                versions[path] = scratch / "files" / path if mode in FILE_MODES else None
                entries += [f"{mode} {blob}\t{path}\0"] if versions[path] else []
        if entries:
            index = scratch / "index"
            self._git("update-index", "-z", "--index-info", given="".join(entries), GIT_INDEX_FILE=str(index))
            self._git("checkout-index", "--all", f"--prefix={scratch}/files/", GIT_INDEX_FILE=str(index))
        return versions

    def _from_top(self, given: str) -> str:
        file = Path(os.path.realpath(given))
        if not file.is_relative_to(self._top):
            raise UsageError(f"{given} is outside the repository of the current folder")
        if any(os.path.lexists(each / ".git") for each in (file, *file.parents) if self._top in each.parents):
            raise UsageError(f"{given} is in a repository of its own, such as a submodule. Run the command there")
        path = file.relative_to(self._top).as_posix()
        if not given or not (os.path.lexists(file) or self._git("ls-tree", self._tree, "--", path)):
            raise UsageError(f"{given} is no commit, and no path here or in {self._revision}{_advice_on(given)}")
        return path

    def _git(self, *arguments: str, given: str = "", **variables: str) -> str:
        printed = run_git(self._top, *arguments, given=given, variables=GIT_VARIABLES | variables)
        if printed is None:
            raise InputError(f"`git {arguments[0]}` failed in {self._top}. See whether `git diff` works there")
        return printed


def _commit_named(revision: str) -> str | None:
    if revision.startswith(("-", "^")):  # git would take it for an option, or for the commits to leave out
        return None
    return (run_git(Path(), "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}") or "").strip() or None


def _advice_on(revision: str) -> str:
    if RANGE.search(revision):
        return '. Give one commit, not a range. For what a branch changed, give "$(git merge-base main HEAD)"'
    return ". Check the spelling. A shallow clone must fetch the commit first"


def _same_bytes(one: Path, other: Path) -> bool:
    """Line ends aside, which a checkout may have changed."""
    try:
        return one.read_bytes().replace(b"\r\n", b"\n") == other.read_bytes().replace(b"\r\n", b"\n")
    except OSError:
        return False


class VersionReader:
    """Reads both versions of the changed cassettes. A committed one is called REV:PATH, whatever its copy's name."""

    def __init__(self, revision: str, files: ChangedFiles, options: Options, warn: Warn) -> None:
        self._revision, self._files, self._options, self._warn = revision, files, options, warn
        self.damaged: dict[str, str] = {}

    def old(self, name: str | None, new_name: str | None) -> Iterator[NamedRun]:
        """The committed runs, under the name that their file has now."""
        if name is not None:
            yield from self._runs(self._files.old[name], f"{self._revision}:{name}", new_name or name)

    def new(self, name: str | None) -> Iterator[NamedRun]:
        if name is not None:
            yield from self._runs(self._files.new[name], name, name)

    def renamed(self, deleted: set[str], added: set[str]) -> dict[str, str]:
        """Pairs a deleted file with a new one that has the same recording, or else is alone in having its task.

        Git would find few of these: it sees no file that is not added yet, and a new recording shares hardly a line.
        """
        if not (deleted and added):
            return {}
        old = {name: self._marks(self._files.old[name]) for name in sorted(deleted)}
        new = {name: self._marks(self._files.new[name]) for name in sorted(added)}
        partners = {}
        for kind in ("recording", "task"):
            olds, news = (group_by(side, lambda name: side[name].get(kind)) for side in (old, new))  # noqa: B023
            for mark, names in olds.items():
                if mark is not None and len(names) == len(news.get(mark, ())) == 1:
                    partners[names[0]] = news[mark][0]
                    del old[names[0]], new[news[mark][0]]
        return partners

    def _marks(self, file: Path) -> dict[str, int]:
        try:
            run = self._options.load(file)
        except InputError:
            return {}
        if not (task := next((turn.prompt for turn in run.turns if turn.prompt), None)):
            return {}
        calls = tuple((call.id, call.signature) for call in run.calls)
        return {"recording": hash((header_of(run).created, task, calls)), "task": hash(task)}

    def _runs(self, file: Path, label: str, name: str) -> Iterator[NamedRun]:
        def relabelled(text: object) -> str:
            return str(text).replace(str(file), label)

        corpus = Corpus([], self._options, lambda warning: self._warn(relabelled(warning)))
        for each in corpus.runs_in(FoundFile(str(file), named=True), name):
            if each.error:
                self.damaged[label] = relabelled(each.error)
            error = each.error and InputError(relabelled(each.error))
            yield NamedRun(each.name, relabelled(each.path), each.run and replace(each.run, source=label), error)
