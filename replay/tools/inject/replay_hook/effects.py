"""Notes what a tool leaves behind while it runs for real, since a fork that holds the tool will lack that."""

# ruff: noqa: PTH100, PTH116, PTH118, PTH123, PTH206  # pathlib is slow to load

from __future__ import annotations

import functools
import os
import stat
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from typing import Any

# What became of a path, where that is not a file with a checksum. A variable's name starts with IN_MEMORY.
DELETED, APPENDED, FOLDER, IN_MEMORY = "deleted", "appended", "folder", "in memory: "
MOST_LISTED = 2000
MOST_NOTED = 100
LONGEST_SUMMED_BYTES = 2**22
PATH_ARGUMENTS = {"os.rename": 2, "os.remove": 1, "os.mkdir": 1, "os.rmdir": 1, "os.truncate": 1, "sqlite3.connect": 1}
STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn")
CONTAINERS = (dict, defaultdict, list, set, deque)
NO_STATE = ("node_modules", "venv", "site-packages", "logs")

watching: ContextVar[Effects | None] = ContextVar("watching", default=None)


class Effects:
    """Those of one run of a tool. `variables` are what it may keep things in. Paths are given from `folder`."""

    def __init__(self, folder: str, variables: Mapping[str, Any]) -> None:
        _listen()
        self._folder, self._variables = folder, variables
        self._memory = _contents_of(variables)
        self._before: dict[str, tuple[int, ...] | None] = {}
        self._opened: dict[str, bool] = {}  # for writing, and whether only ever to append
        self._listed: dict[str, tuple[int, ...] | None] | None = None  # before the tool started a program

    def notice(self, event: str, args: tuple[Any, ...]) -> None:
        if event in STARTS_A_PROGRAM:
            self._listed = self._listing() if self._listed is None else self._listed
            return
        for given in args[: PATH_ARGUMENTS.get(event, 1)]:
            if not isinstance(given, int):
                path = os.path.abspath(os.fsdecode(given))
                self._before.setdefault(path, _stamp_of(path))
                if event == "open":
                    self._opened[path] = self._opened.get(path, True) and bool(args[2] & os.O_APPEND)

    def left(self) -> list[tuple[str, str]] | None:
        """What the tool has changed. None if it ran a program, and what that did cannot be told.

        These are pairs, since redaction takes the value of a field with a name like "token" for a secret.
        """
        before = dict(self._before)
        if self._listed is not None and len(self._listed) < MOST_LISTED:
            before = {**dict.fromkeys(self._listing()), **self._listed, **before}
        left: dict[str, str] = {}
        for path, stamp in sorted(before.items()):
            name, now = os.path.relpath(path, self._folder), _stamp_of(path)
            if (now != stamp or (now and path in self._opened)) and len(left) < MOST_NOTED and _is_state(name):
                left[name] = APPENDED if self._opened.get(path) else state_of(path)
        if self._listed is not None and not left:
            return None
        memory = _contents_of(self._variables)
        changed = [name for name in memory if memory[name] != self._memory.get(name)]
        return [*left.items(), *((IN_MEMORY + name, "changed") for name in changed)]

    def _listing(self) -> dict[str, tuple[int, ...] | None]:
        def paths() -> Iterator[str]:
            for folder, folders, names in os.walk(self._folder):
                folders[:] = filter(_is_state, folders)
                yield from (os.path.join(folder, name) for name in (*folders, *names) if not name.endswith(".jsonl"))

        return {path: _stamp_of(path) for path in islice(paths(), MOST_LISTED)}


def state_of(path: str) -> str:
    """A file's checksum is short, so that it tells next to nothing of a secret in the file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return FOLDER
        with open(path, "rb") as file:
            return f"{zlib.crc32(file.read(LONGEST_SUMMED_BYTES), status.st_size) & 0xFFFF:04x}"
    except (OSError, ValueError):
        return DELETED


def _stamp_of(path: str) -> tuple[int, ...] | None:
    """None for what is not there, for a device, and for the file that the agent prints to."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return ()
        if stat.S_ISREG(status.st_mode) and not any(os.path.samestat(status, os.fstat(each)) for each in (1, 2)):
            return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def _is_state(name: str) -> bool:
    """Logs, caches and temporary files are none: a tool does as well without them."""
    parts = [part.lower() for part in name.split(os.sep) if part != ".."]
    is_temporary = name.startswith("..") and any(part.startswith("tmp") and len(part) == 11 for part in parts)
    return not (is_temporary or name.endswith(".log")) and not any(
        part in NO_STATE or part in (".git", ".venv", ".coverage") or "cache" in part or part.startswith(".replay-")
        for part in parts
    )


def _contents_of(variables: Mapping[str, Any]) -> dict[str, object]:
    """Enough of each plain container to tell whether something was put into it."""
    contents: dict[str, object] = {}
    for name, value in list(variables.items()):
        if type(value) in CONTAINERS and not name.startswith("__"):  # isinstance would wake a lazy proxy
            with suppress(RuntimeError):  # another thread is changing it
                items = value.values() if isinstance(value, dict) else value
                contents[name] = len(value), list(map(id, islice(items, MOST_NOTED)))
    return contents


@functools.cache
def _listen() -> None:
    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" or event in PATH_ARGUMENTS or event in STARTS_A_PROGRAM:
            effects = watching.get()
            if effects is not None and (event != "open" or args[2] & (os.O_WRONLY | os.O_RDWR)):
                with suppress(Exception):  # the tool must go on as it would
                    effects.notice(event, args)

    sys.addaudithook(audit)
