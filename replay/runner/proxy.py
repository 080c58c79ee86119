"""The loopback server. It holds any number of runs, each behind a random token of its own."""

import hmac
import os
import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from types import TracebackType
from typing import TYPE_CHECKING, Self

from replay.engine.engine import Engine
from replay.engine.ports import AnswerHook, Serve, Sink
from replay.errors import ReplayError, UsageError
from replay.files import user_key
from replay.runner.bodies import BodyParser

if TYPE_CHECKING:
    import asyncio

    from replay.runner.handler import Handler


TOKEN_LENGTH = 24


@dataclass(eq=False)
class ServedRun:
    """A run as the server knows it."""

    engine: Engine
    serve: Serve  # the engine's own, or what stands in front of it
    answer_hook: AnswerHook
    sink: Sink
    upstreams: Mapping[str, str]  # by provider: the only places that its requests may go to
    http_proxies: Mapping[str, str | None]  # and the user's own proxy on the way there
    token: str
    after_request: Callable[[], None]
    unreachable: ReplayError | None = None  # set while the last live call found no server
    crash: Exception | None = None  # a fault of ours, which is raised when the run ends
    serving: "set[asyncio.Task[object]]" = field(default_factory=set)
    bodies: BodyParser = field(default_factory=BodyParser)


class ProxyServer:
    """Serves from a thread of its own. The port is bound at once, so an agent can connect while aiohttp loads."""

    def __init__(self, port: int | None = None) -> None:
        """With a `port`, the token is the same each time, so the server holds one run at a time."""
        self._lasting_token = _lasting_token(port) if port else None
        try:
            self._listener = socket.create_server(("127.0.0.1", port or 0), backlog=1024)
        except OSError as error:
            raise UsageError(f"--port {port}: {os.strerror(error.errno or 0).lower()}. Choose another") from None
        self._address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._runs: dict[str, ServedRun] = {}
        self._ready: Future[Handler] = Future()
        self._thread = threading.Thread(target=self._serve, name="replay-proxy", daemon=True)
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def new_token(self) -> str:
        return self._lasting_token or secrets.token_hex(TOKEN_LENGTH // 2)

    def url_of(self, run: ServedRun) -> str:
        return f"http://{self._address}/{run.token}"

    def add(self, run: ServedRun) -> None:
        self._runs[run.token] = run
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def wait_until_serving(self) -> None:
        self._ready.result()

    def break_off(self, run: ServedRun) -> None:
        """Drop a run's requests that are under way, with their model calls. It does not wait."""
        if run.serving:
            self._ready.result().break_off(run)

    def remove(self, run: ServedRun) -> None:
        """Serve a run no more. When this returns, none of its requests is under way."""
        if self._runs.pop(run.token, None) and not self._ready.exception():
            self._ready.result().drain(run)

    def close(self) -> None:
        if self._thread.is_alive() and not self._ready.exception():
            self._ready.result().stop()
            self._thread.join()
        self._listener.close()

    def _serve(self) -> None:
        try:
            from replay.runner.handler import Handler

            Handler(self._runs).run(self._listener, self._ready.set_result)
        except Exception as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)


def _lasting_token(port: int) -> str:
    """Only this user can work it out, so other users of the machine and web pages are kept out as ever."""
    try:
        key = user_key("port-key", may_create=True)
    except OSError as error:
        raise UsageError(f"--port needs to keep a key in the state folder, and cannot: {error}") from None
    return hmac.new(key, str(port).encode(), "sha256").hexdigest()[:TOKEN_LENGTH]
