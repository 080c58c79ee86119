"""Tells the run of each program that this process starts outside a hooked function. `node/launches.cjs` does too.

It writes to a named pipe, which exists only while a run wants to know. So a command line is never on disk.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

from . import link
from .programs import CA_VARIABLE

WHOLE_WRITE_BYTES = 4096  # a longer line may be mixed with another process's
WORDS_TOLD = 6  # enough for a shell's options and its command line
# The modules through which a program is started, and those that start one for their own needs.
LAUNCHERS = ("subprocess.", "os.", "asyncio.", "anyio.", "trio.", f"{__package__}.")
SELF_SERVING = (
    *("platform.", "ctypes.", "uuid.", "distro.", "google.auth.", "botocore.", "azure.identity."),
    *("claude_agent_sdk.", "mcp.client.", "mcp.os.", "replay."),
)


def pipe_for(url: str, authority_file: str) -> str:
    """The path of the pipe of the run at `url`. It lies in the private folder of the run's certificates."""
    return f"{authority_file.rpartition(os.sep)[0]}{os.sep}{url.rpartition('/')[2]}.programs"


def starting(command: Any, shell: bool = False) -> None:
    """Tell of a command, as `subprocess` takes one. A library's own is told with no words."""
    if link.current is None or link.inside.get() is not None:
        return
    with suppress(Exception):  # the agent must get Python's own error for a wrong command
        words = [os.fsdecode(word) for word in (command if isinstance(command, (list, tuple)) else [command])]
        words = ["sh", "-c", words[0]] if shell else words[:WORDS_TOLD]
        _tell(words=[] if _is_a_librarys_own(sys._getframe(1)) else words)


def exiting() -> None:
    """The system adds our page faults to our parent's count, where they would pass for another program's."""
    with suppress(OSError), open("/proc/self/stat", "rb") as status:  # noqa: PTH123  # pathlib is slow to load
        _tell(status=status.read().decode(errors="replace"))


def _is_a_librarys_own(frame: FrameType | None) -> bool:
    """Whether the code in this frame is a library that asks about the machine, logs in, or is being imported."""
    while frame and _module_of(frame).startswith(LAUNCHERS):
        frame = frame.f_back
    if frame and _module_of(frame).startswith(SELF_SERVING):
        return True
    while frame and link.is_installed(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>":
            return frame.f_back is not None and "importlib" in frame.f_back.f_code.co_filename
        frame = frame.f_back
    return False


def _module_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _tell(words: Sequence[str] = (), status: str | None = None) -> None:
    if link.current is None:
        return
    path = pipe_for(link.current.url, link.current.variables.get(CA_VARIABLE, ""))
    pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    try:
        import json

        lines = (json.dumps([os.getpid(), told, status]) + "\n" for told in (words, words[:1], []))
        os.write(pipe, next(line for line in lines if len(line) <= WHOLE_WRITE_BYTES).encode())
    finally:
        os.close(pipe)
