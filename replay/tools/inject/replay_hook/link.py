"""The hook's line to the proxy, and what it knows about the code that is running."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

URL_VARIABLE = "REPLAY_PROXY"
NAMES_VARIABLE = "REPLAY_HOOKS"
HOME_VARIABLE = "REPLAY_HOME"
STARTING_VARIABLE = "REPLAY_STARTING"  # in a copy of a workspace, a file that is there until the first request
FRAMEWORKS_VARIABLE = "REPLAY_FRAMEWORKS"
PATHS_VARIABLE = "REPLAY_MODEL_PATHS"  # a regular expression for the paths that a model call may have
SDKS_VARIABLE = "REPLAY_MODEL_SDKS"  # and one for the User-Agent of a provider's SDK

caller: ContextVar[str | None] = ContextVar("caller", default=None)  # this thread's or task's latest model request
inside: ContextVar[int | None] = ContextVar("inside", default=None)  # the tool run in progress
parsing = threading.RLock()  # Python 3.11's ast.parse can fail when two threads are in it


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def is_installed(path: str) -> bool:
    """Whether a file is a package's or Python's, and so not the user's own."""
    return "-packages" in path or path.startswith(os.path.dirname(os.__file__))  # noqa: PTH120


class Halt(BaseException):
    """Ends the agent's run. An agent would catch an Exception and tell the model about it."""


class Cut(BaseException):
    """Ends a dry run at its first side effect."""


class DryRun:
    def __init__(self, outcome: dict[str, Any], own_value: Callable[[Any], Any] = lambda value: value) -> None:
        self.outcome = outcome
        self.own_value = own_value  # the function's value, from what a framework made of it
        self.was_cut = False

    def cut(self) -> None:
        self.was_cut = True
        raise Cut


dry_run: ContextVar[DryRun | None] = ContextVar("dry_run", default=None)


def quiet_exit(cause: object) -> SystemExit:
    """The exit for an agent in its own process. asyncio would log it with a traceback, for each task that it ends."""
    import logging

    logging.getLogger("asyncio").disabled = True
    return SystemExit(cause)


DirectRequest = tuple[bytes, str, list[tuple[bytes, bytes]], bytes]  # its method, target, headers and body
DirectResponse = tuple[int, bytes, list[tuple[bytes, bytes]], bytes]  # its status, reason, headers and body


class NearProxy(Protocol):
    """A proxy in this very process, which can be reached with no HTTP."""

    @property
    def answers_whole(self) -> bool:
        """Whether it is a play's, and can take model calls through `send`."""

    def ask(self, question: str, content: bytes) -> bytes | None: ...

    def send(self, request: DirectRequest, seconds: float | None) -> DirectResponse | None: ...


class Link:
    def __init__(self, url: str, halt: Callable[[object], BaseException] = quiet_exit) -> None:
        self.url = url
        self.folder = os.getcwd()  # noqa: PTH109  # where the agent started
        self.is_for_a_model: Callable[[Any], bool] = lambda request: False
        self.earlier_urls: tuple[str, ...] = ()  # of this process's past runs, at which a client may still point
        self.ways: dict[object, str] = {}  # the number that the proxy gave each client's way to its server
        self.variables: dict[str, str] = {}  # those that bring a program to the run
        self.recorded_code: dict[str, Any] | None = None  # what each function ran, until it has been read again
        self.proxy: NearProxy | None = None
        self._process = os.getpid()
        self._halt = halt

    @property
    def near_proxy(self) -> NearProxy | None:
        """A process that was forked from the proxy's has none of its threads."""
        return self.proxy if self._process == os.getpid() else None

    def ask(self, question: str, **fields: object) -> dict[str, Any]:
        import json

        content = json.dumps(fields).encode()
        ask = self.near_proxy.ask if self.near_proxy else self._ask_over_http
        try:
            answered = ask(question, content)
            answer: dict[str, Any] | None = None if answered is None else json.loads(answered)
        except (OSError, ValueError) as error:
            raise self._halt(f"replay: the run is over, so no tool may run ({error})") from None
        if answer is None:
            # The proxy reports the cause, so the agent only has to end.
            raise self._halt(2)
        return answer

    def _ask_over_http(self, question: str, content: bytes) -> bytes | None:
        from http.client import HTTPConnection, HTTPException

        _, _, address, token = self.url.split("/")
        connection = HTTPConnection(address)
        try:
            connection.request("POST", f"/{token}/hook/{question}", content)
            response = connection.getresponse()
            answer = response.read()
        except HTTPException as error:
            raise OSError(error) from None
        finally:
            connection.close()
        if response.status == 404:
            raise OSError("the proxy does not know it")
        return answer if response.status == 200 else None


current: Link | None = None


def rejection_in(error: BaseException | None) -> str | None:
    """Why the proxy turned the agent away, "error" or "stopped", if that is what led to an exception."""
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        if why := _from_headers(error) or _from_body(getattr(error, "body", None)):
            return why
        error = error.__cause__ or error.__context__
    return None


def _from_headers(error: BaseException) -> str | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None)
    return str(headers["x-replay-rejected"]) if headers and "x-replay-rejected" in headers else None


def _from_body(body: object) -> str | None:
    """An error in mid-stream has no headers of its own."""
    if not isinstance(body, dict):
        return None
    return body.get("replay_rejected") or _from_body(body.get("error"))
