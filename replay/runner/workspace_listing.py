"""Which files belong to a workspace: what git would track, less the files of credentials, and within limits."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from replay.errors import InputError
from replay.model.entries import MAX_WORKSPACE_BYTES, MAX_WORKSPACE_FILE_BYTES
from replay.runner.git_state import ask_git
from replay.secrets.surroundings import CREDENTIAL_FILES

MAX_PATHS = 100_000
NEARLY_ALL = 0.9
NEVER_NAMES = (".git", "__pycache__", ".replay-*.part")
NEVER = GitIgnoreSpec.from_lines(NEVER_NAMES)
CREDENTIALS = GitIgnoreSpec.from_lines(CREDENTIAL_FILES.split())
# One search for what any of those patterns must contain is many times quicker than trying each of them.
SPECIAL_NAME = re.compile(
    "|".join(
        re.escape(max(re.split(r"\[.*?\]|[*?/!]", pattern), key=len))
        for pattern in (*NEVER_NAMES, *CREDENTIAL_FILES.split())
    )
)
IGNORE_FILE = ".gitignore"


class Patterns(NamedTuple):
    """The text of a file such as `.gitignore`, and the folder that it speaks of, with a closing slash."""

    folder: str
    text: str
    file: str = ""


Rules = tuple[Patterns, ...]  # a later one overrules an earlier one
ALL_IGNORED: Rules = (Patterns("/", "*"),)  # in an ignored folder, where no pattern can bring a file back


class Stamp(NamedTuple):
    """What `stat` says of a file. A program can set `modified` back, and cannot set `changed`."""

    changed: int
    modified: int
    size: int
    mode: int
    inode: int
    device: int


SIZE = Stamp._fields.index("size")


class Listing(NamedTuple):
    """Paths are from the top of the workspace. A file has the fields of a `Stamp`, in a tuple that is quicker made."""

    files: dict[str, tuple[int, int, int, int, int, int]]
    folders: set[str]
    folders_left_out: set[str]  # only the outermost


class _Verdicts(NamedTuple):
    """For the names in one folder under some rules: the path of each, or "" if it is left out."""

    rules: Rules
    files: dict[str, str]
    folders: dict[str, str]


class Lister:
    """Matching a name against the rules costs far more than `stat`, so a verdict is kept until the rules change."""

    def __init__(self, root: Path, own_files: Sequence[Path], tracked: Iterable[str] = ()) -> None:
        """`tracked` are paths to which no pattern applies, besides those that git tracks."""
        self._root = root
        self._top = _with_slash(root)
        self._own = [(_with_slash(path.parent), _names_for(path)) for path in map(Path.resolve, own_files)]
        self._verdicts: dict[str, _Verdicts] = {}
        self._exclude_files: dict[str, list[Path]] = {}  # by the top of each repository
        self._tracked: set[str] = set()  # whole paths, with the folders that lead to them
        self._left_out: set[str] = set()
        self._track(self._top, tracked)

    def list(self, most: int) -> Listing:
        """The walk stops in the folder where it has found more than `most` files and folders."""
        listing, waiting = Listing({}, set(), set()), [(self._top, self._outer_rules())]
        while waiting and len(listing.files) + len(listing.folders) <= most:
            folder, rules = waiting.pop()
            try:
                with os.scandir(folder) as found:
                    entries = {entry.name: entry for entry in found}
                if rules != ALL_IGNORED:
                    rules += self._excludes_of(folder) if ".git" in entries and folder != self._top else ()
                    rules += _rules_in(folder) if IGNORE_FILE in entries else ()
            except OSError:
                continue  # it is gone again, or not ours to read
            verdicts = self._verdicts.get(folder)
            if verdicts is None or verdicts.rules != rules:
                verdicts = self._verdicts[folder] = _Verdicts(rules, {}, {})
            for name, entry in entries.items():
                is_folder = entry.is_dir(follow_symlinks=False)
                known = verdicts.folders if is_folder else verdicts.files
                if (path := known.get(name)) is None:
                    path = known[name] = self._path_if_kept(folder, name, is_folder, rules)
                if path and is_folder:
                    listing.folders.add(path)
                    only_tracked = folder + name in self._tracked and _ignored(folder + name, True, rules)
                    waiting.append((f"{folder}{name}/", ALL_IGNORED if only_tracked else rules))
                elif is_folder:
                    listing.folders_left_out.add(folder.removeprefix(self._top) + name)
                elif path:
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except OSError:
                        continue
                    if stat.S_ISREG(mode := status.st_mode):
                        listing.files[path] = (
                            status.st_ctime_ns,
                            status.st_mtime_ns,
                            status.st_size,
                            mode,
                            status.st_ino,
                            status.st_dev,
                        )
        return listing

    def leave_out(self, path: str) -> None:
        """Never list this file, which has not been listed yet."""
        self._left_out.add(path)

    def _path_if_kept(self, folder: str, name: str, is_folder: bool, rules: Rules) -> str:
        is_ours = any(folder == home and own.fullmatch(name) for home, own in self._own)
        path = folder.removeprefix(self._top) + name
        if is_ours or path in self._left_out or is_never_kept(path):
            return ""
        return path if folder + name in self._tracked or not _ignored(folder + name, is_folder, rules) else ""

    def _track(self, top: str, paths: Iterable[str]) -> None:
        for path in paths:
            while path and top + path not in self._tracked:
                self._tracked.add(top + path)
                path = path.rpartition("/")[0]

    def _excludes_of(self, top: str) -> Rules:
        """Git is asked once for each repository."""
        if top not in self._exclude_files:
            self._exclude_files[top] = exclude_files(Path(top))
            self._track(top, tracked_though_ignored(Path(top)) if Path(top, ".git").exists() else ())
        return tuple(patterns for file in self._exclude_files[top] for patterns in _rules_in(top, file))

    def _outer_rules(self) -> Rules:
        """Git's exclude files, and the .gitignore files above the folder, up to the top of its repository."""
        folders = [self._root, *self._root.parents]
        top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), 0)
        excludes = self._excludes_of(_with_slash(folders[top]))
        rules = excludes + tuple(
            rule for folder in reversed(folders[1 : top + 1]) for rule in _rules_in(_with_slash(folder))
        )
        # A folder that the user named counts, even if the repository around it ignores it.
        if any(_ignored(str(folder), True, rules) for folder in folders[:top]):
            return tuple(patterns._replace(folder=self._top) for patterns in excludes)
        return rules


def is_never_kept(path: str) -> bool:
    """Whether a workspace leaves this out, whatever git says of it."""
    lower = path.lower()
    return "\\" in path or bool(SPECIAL_NAME.search(lower) and (NEVER.match_file(lower) or holds_credentials(lower)))


def holds_credentials(path: str) -> bool:
    return CREDENTIALS.match_file(path.lower())


def is_cache(name: str) -> bool:
    return name in ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache") or name.startswith(".replay-")


def is_installed(folder: Path) -> bool:
    """Whether a package manager filled this folder."""
    return folder.name == "node_modules" or os.path.isfile(folder / "pyvenv.cfg")  # noqa: PTH113  # Path may raise


def _names_for(output: Path) -> re.Pattern[str]:
    """An output's own name, and those of its drafts and its failed runs."""
    name, stem, suffix = map(re.escape, (output.name, output.stem, output.suffix))
    return re.compile(rf"{name}(?:\.new(?:-\d+)?)?|{stem}\.failed(?:-\d+)?{suffix}")


def _with_slash(folder: Path) -> str:
    return str(folder).removesuffix("/") + "/"


def _rules_in(folder: str, name: Path | str = IGNORE_FILE) -> Rules:
    file = Path(folder, name)
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    return (Patterns(folder, text, str(file)),) if text else ()


@lru_cache(maxsize=256)
def _spec_of(file: str, text: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(text.splitlines())
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None


def _ignored(path: str, is_folder: bool, rules: Rules) -> bool:
    for folder, text, file in reversed(rules):
        if path.startswith(folder):
            verdict = _spec_of(file, text).check_file(path.removeprefix(folder) + "/" * is_folder).include
            if verdict is not None:
                return verdict
    return False


# Git's own answers, for what `.gitignore` files do not say.


def exclude_files(top: Path) -> list[Path]:
    """The user's global list, then the repository's own, which overrules it. With no git, the usual places."""
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
    users = ask_git(top, "config", "--path", "core.excludesFile").removesuffix("\n") or settings / "git" / "ignore"
    if not (top / ".git").exists():
        return [top / users]
    own = ask_git(top, "rev-parse", "--git-path", "info/exclude").removesuffix("\n") or ".git/info/exclude"
    return [top / users, top / own]


def tracked_though_ignored(top: Path) -> list[str]:
    """No pattern applies to a file that git tracks."""
    return ask_git(top, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")[:-1]


# Limits.


def check_limits(listing: Listing) -> None:
    """Refuse a workspace that is too large, before any file is read, and say what to leave out."""
    sizes = [stamp[SIZE] for stamp in listing.files.values()]
    by_path = zip(listing.files, sizes, strict=True)
    if len(sizes) + len(listing.folders) > MAX_PATHS:
        problem = f"the workspace holds more than {MAX_PATHS:,} files and folders, which is the limit"
        large = _bulk(dict.fromkeys([*listing.files, *listing.folders], 1))
    elif (total := sum(sizes)) > MAX_WORKSPACE_BYTES:
        problem = f"the workspace holds {_megabytes(total)} MB, and the limit is {MAX_WORKSPACE_BYTES >> 20} MB"
        large = _bulk(dict(by_path))
    elif (most := max(sizes, default=0)) > MAX_WORKSPACE_FILE_BYTES:
        problem = (
            f"a file in the workspace has {_megabytes(most)} MB, "
            f"and the limit for one file is {MAX_WORKSPACE_FILE_BYTES >> 20} MB"
        )
        large = next(path for path, size in by_path if size == most)
    else:
        return
    raise InputError(f"{problem}. List what is large, such as {large}, in .gitignore")


def _megabytes(size: int) -> int:
    """Rounded up, so that what is over a limit does not read as equal to it."""
    return -(-size >> 20)


def _bulk(sizes: dict[str, int]) -> str:
    """The largest thing at the top of a folder, or the folder inside it that holds nearly all of its bytes."""
    totals: Counter[str] = Counter()
    for path, size in sizes.items():
        parts = path.split("/")
        for depth in range(1, len(parts)):
            totals["/".join(parts[:depth]) + "/"] += size
        if len(parts) == 1:
            totals[path] = size
    largest, most = totals.most_common(1)[0]
    inside = [name for name, size in totals.items() if name.startswith(largest) and size >= NEARLY_ALL * most]
    return max(inside, key=len) if largest.endswith("/") else largest
