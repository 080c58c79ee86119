"""Gives each copy the files of the user's folder that no workspace holds: what git ignores, and symbolic links.

They are really copied, since a write through any kind of link would reach the user's own. To make that cheap, a large
folder is handed on from a copy that is done to the next one, and only what differs is copied again.
"""

import os
import re
import shutil
import stat
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from replay.files import remove_folder
from replay.model.entries import MAX_WORKSPACE_BYTES
from replay.runner.git_state import Repository, ask_git
from replay.runner.workspace_listing import holds_credentials, is_cache, is_installed
from replay.values import clip

MOST_BYTES = 2 * 2**30
MOST_OF_THE_FREE_SPACE = 0.25
LEAST_BYTES_A_FILE = 4096  # so that a host of empty files is too large to copy as well
LEAST_WORTH_HANDING_ON = 2**20
# Installers write the project's own path into these, so the copy's `pip` would install into the user's folder.
NAMES_ITS_FOLDER = re.compile(r"(?:^|/)\.?bin/[^/]+$|\.(?:pth|egg-link)$|/__editable__[^/]*\.py$")
A_LOG = re.compile(r"(?:^|/)logs?/|\.log$")  # nobody misses one
LARGEST_SCRIPT = 2**20
OWN_INTERPRETER = re.compile(r"(?:^|/)bin/(?:python|pypy)[^/]*$")  # it finds its library by where the link leads


class Item(NamedTuple):
    """A file, a folder or a link. `name` is its path from the top of the workspace."""

    name: str
    source: str
    mode: int
    size: int = 0
    modified: int = 0
    link: str = ""
    is_installed: bool = False
    is_private: bool = False  # it has credentials that git's objects do not hold anyway


class Lent(NamedTuple):
    """A folder that was filled for a copy, and the time after which any change to it is the copy's."""

    path: Path
    filled: int


class UnrecordedFiles:
    """What the copies of one folder share. Forks on many threads can use it."""

    def __init__(
        self,
        folder: Path,
        listed: tuple[Collection[str], Collection[str]],
        left_out: Iterable[Path],
        is_too_new: Callable[[float], bool] = lambda modified: False,
        with_credentials: bool = False,
    ) -> None:
        """`listed` are the files and the folders that a workspace holds. `left_out` are our own outputs.

        A file that `is_too_new` may hold what the recorded run did after the turn that a copy is at.
        """
        self.repository = Repository.around(folder)
        self.items: dict[str, list[Item]] = {}  # by the outermost name that is not listed
        self._folder, self._top = folder, self.repository.top if self.repository else folder
        self._left_out = {str(path.resolve()) for path in left_out}
        self._is_too_new, self._with_credentials = is_too_new, with_credentials
        self._too_new: list[str] = []
        self._too_large: list[str] = []
        self._spares: dict[str, list[Lent]] = {}
        self._lock = threading.Lock()
        self._choose(self._unlisted(*listed))

    def notes(self) -> list[str]:
        notes = []
        if self._too_large:
            notes.append(
                f"The copies lack {clip(', '.join(sorted(self._too_large)), 200)}, which git ignores and which is too "
                "large to copy. If the agent needs that, have it use a path outside the folder."
            )
        if self._too_new:
            notes.append(
                f"Ignored by git and last written during the run, so not copied: "
                f"{clip(', '.join(sorted(self._too_new)), 200)}. To use your own, give --current PATH."
            )
        return notes

    def bring(self, name: str, root: Path) -> Lent:
        """Put one of `items` into the copy at `root`, which lacks it."""
        items, intact = self.items[name], set[str]()
        with self._lock:
            spare = self._spares[name].pop() if self._spares.get(name) else None
        if spare:
            spare.path.rename(root / name)
            intact = set(_keep_intact(f"{root}/", name, {item.name: item for item in items}, spare.filled))
        for item in (item for item in items if item.name not in intact):
            with suppress(FileNotFoundError, PermissionError):  # it is gone again, or not ours to read
                self._copy(item, root)
        return Lent(root / name, time.time_ns())

    def take_back(self, name: str, lent: Lent) -> None:
        """Keep a large folder of a copy that is done, for the next copy."""
        # A tool may have left a link on the way, which leads to a folder that is not ours to take.
        if _size_of(self.items[name]) < LEAST_WORTH_HANDING_ON or lent.path.resolve() != lent.path:
            return
        with self._lock, suppress(OSError):
            if lent.path.is_dir():
                place = lent.path.rename(Path(tempfile.mkdtemp(dir=self._store), "spare"))
                self._spares.setdefault(name, []).append(lent._replace(path=place))

    @cached_property
    def _store(self) -> Path:
        store = Path(tempfile.mkdtemp(prefix="replay-spares-"))
        weakref.finalize(self, remove_folder, store)
        return store

    @cached_property
    def _tracked(self) -> set[str]:
        return set(ask_git(self._folder, "ls-files", "-z").split("\0")) if self.repository else set()

    def _unlisted(self, files: Collection[str], folders: Collection[str]) -> Iterator[str]:
        for folder in ("", *(f"{name}/" for name in folders)):
            for name in _names_in(f"{self._folder}/{folder}"):
                if folder + name not in files and folder + name not in folders:
                    yield folder + name

    def _choose(self, names: Iterable[str]) -> None:
        """The smallest come first. A folder that there is no room for is empty, so that it can still be written to."""
        room = min(MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free * MOST_OF_THE_FREE_SPACE)
        found = {name: _up_to(room, self._walk(name)) for name in names}
        for name, items in sorted(found.items(), key=lambda each: _size_of(each[1])):
            room -= _size_of(items)
            if items and room < 0:
                self._too_large.append(name)
                items = items[:1] if stat.S_ISDIR(items[0].mode) else []
            if items:
                self.items[name] = items

    def _walk(self, top: str) -> Iterator[Item]:
        """A folder comes before what it holds."""
        in_packages = any(is_installed(self._folder / parent) for parent in Path(top).parents[:-1])
        waiting, followed = [(top, f"{self._folder}/{top}", in_packages)], set[str]()
        while waiting:
            name, source, in_packages = waiting.pop()
            with suppress(OSError):  # it is gone again, or not ours to read
                item = self._item(name, source, in_packages, followed)
                if item and stat.S_ISDIR(item.mode):
                    in_packages = in_packages or is_installed(self._folder / name)
                    waiting += [(f"{name}/{each}", f"{item.source}/{each}", in_packages) for each in _names_in(source)]
                if item:
                    yield item

    def _item(self, name: str, source: str, in_packages: bool, followed: set[str]) -> Item | None:
        base = name.rpartition("/")[2]
        if source in self._left_out or base == ".git" or (is_cache(base) and not in_packages):
            return None
        status = os.lstat(source)
        is_private = not in_packages and holds_credentials(name) and name not in self._tracked
        if is_private and not self._with_credentials:
            return None
        item = Item(name, source, status.st_mode, status.st_size, status.st_mtime_ns, "", in_packages, is_private)
        if stat.S_ISLNK(item.mode):
            return self._link(item, followed)
        if stat.S_ISREG(item.mode) and not in_packages:
            if item.size > MAX_WORKSPACE_BYTES:
                self._too_large.append(name)
                return None
            if self._is_too_new(status.st_mtime):
                self._too_new += [] if A_LOG.search(name) else [name]
                return None
        return item if stat.S_ISREG(item.mode) or stat.S_ISDIR(item.mode) else None

    def _link(self, item: Item, followed: set[str]) -> Item | None:
        """A link within the project leads to the same place in the copy. What any other leads to is copied."""
        path, end = Path(item.source), Path(os.path.realpath(item.source))
        written = path.parent / path.readlink()
        next_step = Path(os.path.normpath(Path(os.path.realpath(written.parent), written.name)))
        if inside := next((each for each in (next_step, end) if each.is_relative_to(self._top)), None):
            return item._replace(link=os.path.relpath(inside, (self._folder / item.name).parent))
        if (item.is_installed and OWN_INTERPRETER.search(item.name)) or end.is_char_device():
            return item._replace(link=str(next_step))
        if self._top.is_relative_to(end) or (end.is_dir() and str(end) in followed):
            return None
        followed.add(str(end))
        return self._item(item.name, str(end), item.is_installed, followed) if end.exists() else None

    def _copy(self, item: Item, root: Path) -> None:
        target = f"{root}/{item.name}"
        if item.link:
            os.symlink(item.link, target)  # noqa: PTH211
        elif stat.S_ISDIR(item.mode):
            os.mkdir(target)  # noqa: PTH102
        else:
            shutil.copyfile(item.source, target)
            os.utime(target, ns=(item.modified, item.modified))
            if item.is_installed and item.size <= LARGEST_SCRIPT and NAMES_ITS_FOLDER.search(item.name):
                _replace_path(Path(target), self._folder, root)
            os.chmod(target, stat.S_IMODE(item.mode))  # noqa: PTH101


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def _size_of(items: Sequence[Item]) -> int:
    return sum(item.size + LEAST_BYTES_A_FILE for item in items)


def _up_to(room: float, items: Iterable[Item]) -> list[Item]:
    """The items as far as the first that there is no room for."""
    taken = []
    for item in items:
        taken.append(item)
        room -= _size_of([item])
        if room < 0:
            break
    return taken


def _replace_path(file: Path, folder: Path, copy: Path) -> None:
    content = file.read_bytes()
    whole_path = re.compile(rb"(?<![\w.~-])%b(?![\w.-])" % re.escape(os.fsencode(folder)))
    if b"\0" not in content and whole_path.search(content):
        file.write_bytes(whole_path.sub(lambda _: os.fsencode(copy), content))


def _keep_intact(root: str, top: str, items: dict[str, Item], filled: int) -> Iterator[str]:
    """Remove what an earlier copy made or changed in a folder, and give the names of what is left."""
    waiting = [top]
    while waiting:
        name = waiting.pop()
        path, item = root + name, items.get(name)
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            if item and stat.S_ISDIR(item.mode):
                os.chmod(path, 0o755)  # noqa: PTH101
                waiting += [f"{name}/{each}" for each in _names_in(path)]
                yield name
            else:
                remove_folder(Path(path))
        elif (
            item
            and status.st_ctime_ns <= filled  # a program can set the other time back
            and (status.st_mode, status.st_size, status.st_mtime_ns) == (item.mode, item.size, item.modified)
        ):
            yield name
        else:
            os.unlink(path)  # noqa: PTH108
