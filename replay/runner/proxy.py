"""The proxy's port and thread. It serves any number of runs on loopback, each behind a random token of its own."""

import hmac
import os
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar

from replay.errors import OutputError, UsageError
from replay.files import user_key
from replay.runner.certificates import write_bundles
from replay.runner.request_gate import RequestGate
from replay.tools.inject.replay_hook.link import DirectRequest, DirectResponse

if TYPE_CHECKING:
    from replay.runner.proxy_http import Handler
    from replay.runner.served_run import ServedRun


T = TypeVar("T")
TOKEN_LENGTH = 24


class ProxyServer:
    """Serves from a thread of its own. The port is bound at once, so an agent can connect while the rest loads."""

    def __init__(self, port: int | None = None) -> None:
        """With a `port`, the token is the same each time, so it serves one run at a time."""
        self._lasting_token = _lasting_token(port) if port else None
        try:
            self._listener = socket.create_server(("127.0.0.1", port or 0), backlog=1024)
        except OSError as error:
            raise UsageError(f"--port {port}: {os.strerror(error.errno or 0).lower()}. Choose another") from None
        self._address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._runs: dict[str, RequestGate] = {}  # by token
        self._ready: Future[Handler] = Future()
        self._thread = threading.Thread(target=self._serve, name="replay-proxy", daemon=True)
        self._starting = threading.Lock()
        self._bundles: dict[bool, dict[str, str]] = {}
        self._folders = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def new_url(self) -> str:
        """An address for a run. It ends in the run's token."""
        return f"http://{self._address}/{self._lasting_token or secrets.token_hex(TOKEN_LENGTH // 2)}"

    def certificate_variables(self, environment: Mapping[str, str], for_all_tools: bool) -> dict[str, str]:
        """The variables that have clients trust the proxy, beside whom they trust in this environment."""
        with self._starting:
            if for_all_tools not in self._bundles:
                try:
                    folder = Path(self._folders.enter_context(TemporaryDirectory(prefix="replay-certificates-")))
                    self._bundles[for_all_tools] = write_bundles(folder, environment, for_all_tools)
                except OSError as error:
                    raise OutputError(f"the proxy's certificate cannot be written: {error}") from None
        return self._bundles[for_all_tools]

    def add(self, url: str, run: RequestGate) -> None:
        self._runs[_token_in(url)] = run
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        if run.sandbox:
            self._ready.result().serve_sandbox(run)

    def wait_until_serving(self) -> None:
        self._ready.result()

    def ask(self, url: str, question: str, content: bytes) -> bytes | None:
        """Wait for the answer to a hook's question, from any thread but the proxy's."""
        return self._wait_for(url, lambda run: run.answer_directly(question, content))

    def send(self, url: str, request: DirectRequest, seconds: float | None) -> DirectResponse | None:
        """The same for a request to the run's address. Raises a TimeoutError after so many seconds."""
        return self._wait_for(url, lambda run: run.take_directly(url, request), seconds)

    def _wait_for(self, url: str, work: Callable[["ServedRun"], Awaitable[T]], seconds: float | None = None) -> T:
        with self._starting:  # work for a run that is being removed must come before its end, or nobody would do it
            if _token_in(url) not in self._runs:
                raise ConnectionError("the proxy does not know it")
            answer = self._ready.result().submit(_token_in(url), work)
        try:
            return answer.result(seconds)
        except CancelledError:
            raise ConnectionError("it was broken off") from None
        finally:
            answer.cancel()

    def break_off(self, run: RequestGate) -> None:
        """Drop a run's requests that are under way, with their model calls. It does not wait."""
        if run.serving:
            self._ready.result().break_off(run)

    def remove(self, url: str) -> None:
        """Serve a run no more. When this returns, none of its requests is under way."""
        with self._starting:
            run = self._runs.pop(_token_in(url), None)
        if run and not self._ready.exception():
            self._ready.result().drain(run)

    def close(self) -> None:
        if self._thread.is_alive() and not self._ready.exception():
            self._ready.result().stop()
            self._thread.join()
        self._listener.close()
        self._folders.close()

    def _serve(self) -> None:
        try:
            from replay.runner.proxy_http import Handler

            Handler(self._runs).run(self._listener, self._ready.set_result)
        except Exception as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)


def _token_in(url: str) -> str:
    return url.rpartition("/")[2]


def _lasting_token(port: int) -> str:
    """The token for a fixed port. Only this user can work it out, so other users and web pages are kept out."""
    try:
        key = user_key("port-key", may_create=True)
    except OSError as error:
        raise UsageError(f"--port needs to keep a key in the state folder, and cannot: {error}") from None
    return hmac.new(key, str(port).encode(), "sha256").hexdigest()[:TOKEN_LENGTH]
