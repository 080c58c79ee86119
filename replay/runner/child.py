"""The agent as a child process, and the signals that are passed on to it."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from replay.errors import UsageError
from replay.runner.git_state import without_repository

if TYPE_CHECKING:
    import psutil

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")
# The signals that ask a program to end. Windows, which only reads and reports, has no SIGHUP.
ENDING = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))


@contextmanager
def signals_handled(handle: Callable[[int], None]) -> Iterator[None]:
    """Have `handle` take the signals that ask us to end. Only the main thread can do this."""
    numbers = [each for each in ENDING if signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, frame: handle(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Interruption:
    """Takes one signal to all the runs that are under way on other threads, and to those that start after it."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._listeners: list[Callable[[int], None]] = []
        self._lock = threading.RLock()

    def happen(self, number: int) -> None:
        with self._lock:
            self.number = number
            for listener in self._listeners:
                listener(number)

    @contextmanager
    def told_to(self, listener: Callable[[int], None]) -> Iterator[None]:
        with self._lock:
            self._listeners.append(listener)
            if self.number is not None:
                listener(signal.SIGTERM)  # it has missed the terminal's own Ctrl-C
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)


def check_command(command: Sequence[str]) -> None:
    if shutil.which(command[0]) is None:
        problem = "cannot be run; put its interpreter first" if Path(command[0]).is_file() else "is not found; check it"
        raise UsageError(f"the command {command[0]!r} {problem}, as in: -- python agent.py")


def from_here(command: Sequence[str]) -> list[str]:
    """The command with its program and its script anchored to this folder, for running it in another."""
    anchored = [str(Path(shutil.which(command[0]) or command[0]).absolute()), *command[1:]]
    scripts = (at for at, word in enumerate(command) if word.endswith(SCRIPTS) and os.path.isfile(word))  # noqa: PTH113  # Path raises on a long word
    script = next(scripts, 0)
    if script and "-m" not in command[:script]:
        anchored[script] = str(Path(command[script]).absolute())
    return anchored


class Child:
    """A command that is started, gets our signals, and is not left behind."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        folder: Path | None,
        quiet: bool,
        log: IO[bytes] | None = None,
        errors: IO[bytes] | None = None,
        inherits: Sequence[int] = (),
    ) -> None:
        """With `quiet`, the child's output goes to standard error. With `log`, it all goes there and has no input.

        `errors` takes its standard error in any case, and it `inherits` these file descriptors.
        """
        self.signalled: int | None = None
        self._ending: threading.Thread | None = None
        self._exited = threading.Event()
        self._descendants: set[psutil.Process] = set()
        # On a terminal the child stays in our process group, so that it can read the keyboard and gets Ctrl-C itself.
        self._own_group = not _in_foreground()
        try:
            self._process = subprocess.Popen(
                command,
                # Sorted, so that a tool which prints the environment prints it alike on play.
                env=dict(sorted({**(without_repository(os.environ) if folder else os.environ), **variables}.items())),
                cwd=folder,
                stdin=subprocess.DEVNULL if log else None,
                stdout=log or (sys.__stderr__ if quiet else None),
                stderr=errors or log,
                pass_fds=inherits,
                process_group=0 if self._own_group else None,
            )
        except OSError as error:
            raise UsageError(f"the command {command[0]!r} cannot be run: {error.strerror}") from None

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait(self) -> int:
        """The exit status, as a shell gives it."""
        status = self._process.wait()
        self._exited.set()
        if self.signalled or self._ending:
            self._send(signal.SIGKILL)
        return status if status >= 0 else 128 - status

    def end(self) -> None:
        """Give it a moment to end by itself, then ask it to, and then insist."""
        if self._ending is None:
            self._ending = threading.Thread(target=self._insist, daemon=True)
            self._ending.start()

    def _insist(self) -> None:
        for seconds, number in ((0.5, signal.SIGTERM), (2, signal.SIGKILL)):
            if self._exited.wait(seconds):
                return
            self._send(number)

    def _send(self, number: int, to_child: bool = True) -> None:
        import psutil

        if self._process.returncode is None:
            with suppress(psutil.Error):
                self._descendants.update(psutil.Process(self._process.pid).children(recursive=True))
        with suppress(ProcessLookupError, PermissionError):
            if self._own_group:
                os.killpg(self._process.pid, number)
            elif to_child and self._process.returncode is None:
                os.kill(self._process.pid, number)
        for process in self._descendants if number == signal.SIGKILL else ():
            with suppress(psutil.Error):
                process.kill()

    def passing_signals_on(
        self, interruption: Interruption | None, then: Callable[[int], None] | None = None
    ) -> AbstractContextManager[None]:
        def pass_on(number: int) -> None:
            self.signalled = number
            self._send(number, to_child=number != signal.SIGINT)
            if interruption:
                self.end()  # nobody watches this one, and a program that is just starting can lose a signal
            if then:
                then(number)

        return interruption.told_to(pass_on) if interruption else signals_handled(pass_on)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
