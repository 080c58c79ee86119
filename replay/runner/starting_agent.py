"""Gives an agent in a copy or in the sandbox the user's version of each file that it reads before its first request."""

import base64
import json
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from replay.model.entries import Snapshot
from replay.runner.user_files import UserFiles
from replay.runner.workspace import Copy
from replay.values import Object


class StartingAgent:
    """The proxy's side of the hook's `reading.py`.

    `notice` is a file that tells each of the agent's processes which files to ask about. It is deleted at the first
    request, so a tool that starts later pays nothing and takes nothing.
    """

    def __init__(
        self, own: UserFiles, copy: Copy | None, write: Callable[[Snapshot], None], warn: Callable[[str], None]
    ) -> None:
        """With no `copy`, the agent is in the sandbox."""
        self._own, self._copy, self._write, self._warn = own, copy, write, warn
        self._read = set() if copy else set(own.imported)
        self._has_ended = False
        self._lock = threading.Lock()
        for name, file in own.taken.items():
            if copy and own.is_kept_out(name):
                copy.leave_out(name)
            if copy and file and own.is_never_stored(name):
                copy.take(name, own.folder / name)
        changed = [name for name in own.changed if name not in own.taken and own.may_take(name)]
        descriptor, path = tempfile.mkstemp(prefix="replay-starting-")
        self.notice = Path(path)
        with os.fdopen(descriptor, "w") as notice:
            root = copy.root if copy else own.folder
            json.dump({"copy": str(root), "folder": str(own.folder), "changed": changed}, notice)

    def reads(self, name: str) -> Object:
        """The agent is about to open this file. We cannot write in the sandbox, so there the answer has the file."""
        own = self._own
        with self._lock:
            if self._has_ended or name in own.taken or own.name_of(own.folder / name) != name or not own.may_take(name):
                return {}
            if self._copy:
                self._put_into(self._copy, name)
            elif name in own.changed and name not in self._read and not own.is_never_stored(name):
                self._read.add(name)
                file = own.file_now(name)
                return {"put": base64.b64encode(file.content).decode() if file else None}
            return {}

    def _put_into(self, copy: Copy, name: str) -> None:
        own = self._own
        if not copy.holds(name, own.first.get(name)):
            return  # the agent has just written it
        self._read.add(name)
        if own.is_kept_out(name):
            copy.leave_out(name)
        if own.is_never_stored(name):
            copy.take(name, own.folder / name)
            return
        # As a part of the start, or a fork of this fork would take it for a file that the run changed.
        snapshot = copy.replace_at_start(name, own.file_now(name))
        if not own.is_kept_out(name):
            self._write(snapshot)

    def end(self) -> None:
        """The agent has made its first request, or has ended without one."""
        with self._lock:
            if not self._has_ended:
                self._has_ended = True
                self.notice.unlink(missing_ok=True)
                for note in self._own.notes(self._read):
                    self._warn(note)
