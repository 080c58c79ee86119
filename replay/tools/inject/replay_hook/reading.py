"""In a copy of a workspace, tells the proxy of the files that the agent reads before its first request."""

# ruff: noqa: PTH100, PTH103, PTH108, PTH110, PTH113, PTH118, PTH120, PTH123  # pathlib is slow to load

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

COMPILED = re.compile(r"__pycache__/([^/.]+)\.[^/]+\.pyc$")
Tell = Callable[[str], "dict[str, Any]"]


def watch(notice: str, tell: Tell) -> Callable[[], None]:
    """Watch until the proxy's `notice` is gone, or the function that this gives is called.

    `tell` returns once the file is in place, or with the content to `put` there.
    """
    try:
        with open(notice) as file:
            text = file.read()
    except OSError:
        return lambda: None
    import json

    reads = _Reads(notice, tell, **json.loads(text))
    sys.addaudithook(reads.on_event)
    return reads.stop


class _Reads:
    def __init__(self, notice: str, tell: Tell, copy: str, folder: str, changed: list[str]) -> None:
        self._notice, self._tell = notice, tell
        self._copy, self._folder = os.path.join(copy, ""), os.path.join(folder, "")
        self._changed = set(changed)
        self._new_modules = [name for name in changed if name.endswith(".py") and not os.path.exists(self._copy + name)]
        self._is_over = False
        self._thread = threading.local()

    def stop(self) -> None:
        """An audit hook cannot be removed, so it lets go of the run."""
        self._is_over, self._tell = True, lambda name: {}

    def on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if self._is_over or event not in ("open", "import") or getattr(self._thread, "is_telling", False):
            return
        self._thread.is_telling = True
        try:
            names = []
            with suppress(OSError, ValueError, TypeError):  # the open itself will say what is wrong
                names = self._opened(args[0], args[2]) if event == "open" else self._imported(args[0])
            if names and not os.path.exists(self._notice):
                self.stop()
                return
            for name in names:
                answer = self._tell(name)
                if "put" in answer:
                    _put(self._copy + name, answer["put"])
                self._changed.discard(name)
            if names and event == "import":
                sys.path_importer_cache.clear()
        finally:
            self._thread.is_telling = False

    def _opened(self, path: str | bytes | int, flags: int) -> list[str]:
        if isinstance(path, int) or flags & (os.O_WRONLY | os.O_TRUNC):
            return []
        whole = os.path.abspath(os.fsdecode(path))
        if whole.startswith(self._copy):
            name = whole[len(self._copy) :]
            is_missing = not os.path.exists(whole) and os.path.isfile(self._folder + name)  # as an ignored file is
            return [name] if name in self._changed or (is_missing and not COMPILED.search(name)) else []
        # The agent has the user's version of this one anyway, so it must not be reported as left behind.
        name = COMPILED.sub(r"\1.py", whole[len(self._folder) :])
        return [name] if whole.startswith(self._folder) and name in self._changed else []

    def _imported(self, module: str) -> list[str]:
        """Python opens no module that it has not found, so a new one must be there before it looks."""
        path = "/" + module.replace(".", "/")
        new = (name for name in self._new_modules if name in self._changed)
        return [name for name in new if f"/{name}".endswith(f"{path}.py") or f"{path}/" in f"/{name}"]


def _put(path: str, content: str | None) -> None:
    """`content` is in base64, and None removes the file."""
    import binascii

    if content is None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(binascii.a2b_base64(content))
