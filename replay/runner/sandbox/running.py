"""One sandbox, as `replay` sees it from outside: started, served, and asked what it stopped."""

import marshal
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from replay.engine.outcome import Contained
from replay.errors import ReplayError, UsageError
from replay.runner.own_proxy import DEFAULT_PORTS, Origin
from replay.runner.sandbox import obstacles
from replay.runner.sandbox.inside import CHANGING
from replay.runner.sandbox.network import InnerNetwork
from replay.runner.sandbox.written import files_written
from replay.values import clip

if TYPE_CHECKING:
    from replay.runner.starting_state import StartingState

LAUNCH = "import sys; sys.path.append(sys.argv[1]); from inside.launcher import main; main(*map(int, sys.argv[2:]))"
MOST_SERVER_PORTS = 100
PROBE_PORT = 1024


class NoSandboxError(UsageError):
    def __init__(self, found: obstacles.Obstacle) -> None:
        super().__init__(f"the sandbox cannot be made, so nothing has run: {found.cause}. {found.remedy}".strip())
        self.obstacle = found


class Sandbox:
    """Run `launcher` as a child that inherits `descriptors`, and then call `connect`."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        proxy_port: int,
        servers: Iterable[Origin] = (),
        start: "StartingState | None" = None,
    ) -> None:
        """The proxy is at its usual port inside, and also at the addresses of the recording's `servers`."""
        self._command, self._folder, self._servers = command, folder.resolve(), sorted(servers)
        remove, folders, write = (start.remove, start.folders, start.write) if start else ([], [], {})
        self._changed_by_us = {*remove, *write}
        ports = {*DEFAULT_PORTS.values(), *(server.port for server in self._servers[:MOST_SERVER_PORTS])}
        files = {str(path): (file.content, file.executable) for path, file in write.items()}
        fields = {
            "command": list(command),
            "folder": str(self._folder),
            "writable": _usual_places_to_write(),
            "proxy_port": proxy_port,
            "ports": sorted(ports - {proxy_port}),
            "changes": (list(map(str, remove)), list(map(str, folders)), files),
        }
        self._open, self._until_started = ExitStack(), ExitStack()
        self._open.enter_context(self._until_started)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._open.enter_context(self._control)
        self._until_started.enter_context(theirs)
        order = self._until_started.enter_context(os.fdopen(os.memfd_create("order"), "w+b"))
        marshal.dump(fields, order)
        order.seek(0)
        self.descriptors = (theirs.fileno(), order.fileno())
        self.launcher = [sys.executable, "-ISc", LAUNCH, str(Path(__file__).parent), *map(str, self.descriptors)]
        self.network: InnerNetwork | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """End whatever still runs inside, and throw the layer away."""
        self._open.close()

    def connect(self) -> bool:
        """Wait until the agent has started. False means that the launcher ended without a word, as on a signal."""
        self._until_started.close()
        message, descriptors, _, _ = socket.recv_fds(self._control, 65536, MOST_SERVER_PORTS + 10)
        if not message:
            return False
        news = marshal.loads(message)
        if "errno" in news:
            raise self._error_for(str(news["tried"] or "setting it up"), os.strerror(news["errno"] or 0))
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            self._open.callback(os.close, descriptor)
        self._began: int = news["began"]
        self._layers, self._processes, *ends = descriptors
        sockets = [socket.socket(fileno=each) for each in ends]
        for each in sockets:
            self._open.callback(each.detach)
        self.network = InnerNetwork(self._control, sockets, self._servers)
        return True

    def _error_for(self, tried: str, cause: str) -> ReplayError:
        if self._command and tried == self._command[0]:
            return UsageError(f"the command {tried!r} cannot be run: {cause}")
        if tried.startswith(CHANGING):
            return UsageError(
                f"the sandbox cannot start as the recording did, because {clip(tried, 300)} failed: {cause}"
            )
        return NoSandboxError(obstacles.behind(f"{tried} failed: {cause.lower()}"))

    def has_started(self, ancestor: int, process: int) -> bool:
        """Whether one process has started another, both by the ids that they have inside."""
        with suppress(OSError):
            while process > 1:
                status = Path(f"/proc/self/fd/{self._processes}/{process}/stat").read_bytes()
                process = int(status.rpartition(b")")[2].split()[1])
                if process == ancestor:
                    return True
        return False

    def contained(self) -> Contained:
        """What the sandbox stopped. Ask once the agent has ended and the proxy has let go of the run."""
        if self.network is None:
            return Contained((), ())
        layers = Path(f"/proc/self/fd/{self._layers}")
        written = files_written(layers, self._folder, self._began)
        return Contained(
            self.network.stopped(), tuple(each for each in written if Path(each) not in self._changed_by_us)
        )


@cache
def obstacle() -> obstacles.Obstacle | None:
    """Why no sandbox can be had here, or None if one can. It finds out by making one."""
    if found := obstacles.of_system():
        return found
    with Sandbox((), Path.cwd(), PROBE_PORT) as sandbox:
        quiet = subprocess.DEVNULL
        with subprocess.Popen(sandbox.launcher, stdin=quiet, stderr=quiet, pass_fds=sandbox.descriptors) as launcher:
            try:
                if sandbox.connect():
                    return None
            except NoSandboxError as error:
                return error.obstacle
    return obstacles.behind(f"its launcher ended with status {launcher.returncode}")


def _usual_places_to_write() -> list[str]:
    named = [os.environ.get(name, "") for name in ("HOME", "XDG_RUNTIME_DIR")]
    places = [*named, tempfile.gettempdir(), "/tmp", "/var/tmp"]
    return [os.path.realpath(each) for each in places if each and os.access(each, os.W_OK | os.X_OK)]
