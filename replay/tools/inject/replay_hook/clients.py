"""Marks the requests that Python's HTTP clients send, so that the proxy can tell threads and tools apart."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from types import ModuleType
from typing import Any

from . import link
from .tracebacks import hide_ours

HTTPX = ("httpx", "httpx2")
_counter = itertools.count(1)


def patch_loaded() -> None:
    """The patches stay, and do nothing while no run is on."""
    for name, patch in PATCHES.items():
        if name in sys.modules:
            patch(sys.modules[name])


def _replace(owner: type, name: str, marking: Any) -> None:
    marking.marks_requests = True
    if not getattr(getattr(owner, name), "marks_requests", False):
        setattr(owner, name, marking)


def _patch_threading(module: ModuleType) -> None:
    """A thread that a tool starts does not inherit its context."""
    start = module.Thread.start

    @functools.wraps(start)
    def noted(thread: Any) -> None:
        if run := link.inside.get() or _thread_of():
            thread._replay_thread_of = run
        start(thread)

    _replace(module.Thread, "start", noted)


def _patch_http_client(module: ModuleType) -> None:
    """urllib, urllib3, requests and botocore all send through this."""
    putrequest = module.HTTPConnection.putrequest

    @functools.wraps(putrequest)
    def marked(connection: Any, method: str, url: str, *args: Any, **options: Any) -> None:
        putrequest(connection, method, url, *args, **options)
        for name, value in _marks(f"http://{connection.host}:{connection.port}{url}").items():
            connection.putheader(name, value)

    _replace(module.HTTPConnection, "putrequest", marked)


def _patch_aiohttp(module: ModuleType) -> None:
    send = getattr(module.ClientRequest, "send", None)
    if send is None:
        return  # the proxy then goes by the time of a request, as for any other client

    @functools.wraps(send)
    def marked(request: Any, *args: Any, **options: Any) -> Any:
        request.headers.update(_marks(str(request.url)))
        return send(request, *args, **options)

    _replace(module.ClientRequest, "send", marked)


def _patch_httpx(httpx: ModuleType) -> None:
    send, send_async = httpx.Client.send, httpx.AsyncClient.send

    def checked(response: Any) -> Any:
        if response.headers.get("x-replay-timeout") == "stream":
            response.stream = _timing_out(httpx, response.stream)
        elif "x-replay-timeout" in response.headers:
            raise httpx.ReadTimeout("timed out", request=response.request)
        return response

    @functools.wraps(send)
    def marked(self: Any, request: Any, **options: Any) -> Any:
        try:
            _mark(httpx, request)
            return checked(send(self, request, **options))
        except Exception:
            hide_ours()
            raise

    @functools.wraps(send_async)
    async def marked_async(self: Any, request: Any, **options: Any) -> Any:
        try:
            _mark(httpx, request)
            return checked(await send_async(self, request, **options))
        except Exception:
            hide_ours()
            raise

    _replace(httpx.Client, "send", marked)
    _replace(httpx.AsyncClient, "send", marked_async)


PATCHES: dict[str, Callable[[ModuleType], None]] = {
    **dict.fromkeys(HTTPX, _patch_httpx),
    "http.client": _patch_http_client,
    "aiohttp": _patch_aiohttp,
    "threading": _patch_threading,
}


def _timing_out(httpx: Any, stream: Any) -> Any:
    """A replayed stream that breaks off where the recorded one stalled, with the exception that the agent had then."""

    class TimingOut(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __iter__(self) -> Iterator[bytes]:
            try:
                yield from stream
            except httpx.TransportError:
                raise httpx.ReadTimeout("timed out") from None

        async def __aiter__(self) -> AsyncIterator[bytes]:
            try:
                async for chunk in stream:
                    yield chunk
            except httpx.TransportError:
                raise httpx.ReadTimeout("") from None

        def close(self) -> None:
            stream.close()

        async def aclose(self) -> None:
            await stream.aclose()

    return TimingOut()


def _mark(httpx: ModuleType, request: Any) -> None:
    if link.current is None:
        return
    if dry_run := link.dry_run.get():
        dry_run.cut()  # an audit hook would miss a connection that is kept alive
    url = str(request.url)
    if not url.startswith(link.current.url):
        moved = _on_the_proxy(link.current, request.method, url)
        if moved is None:
            return
        request.url = httpx.URL(moved)
    request.headers.update(_marks(str(request.url)))


def _marks(url: str) -> dict[str, str]:
    """The headers for a request. Only the proxy gets any, and the hook's own questions need none."""
    run = link.current
    if run is None or not url.startswith(run.url) or url.startswith(f"{run.url}/hook/"):
        return {}
    caller, inside = f"{os.getpid()}-{next(_counter)}", link.inside.get()
    if inside is None:
        link.caller.set(caller)
    marks = {"x-replay-caller": caller, "x-replay-inside": inside, "x-replay-thread-of": _thread_of()}
    return {name: str(mark) for name, mark in marks.items() if mark is not None}


def _thread_of() -> int | None:
    """The tool run that started this thread. A pool's thread may do other work once that run has ended."""
    return getattr(threading.current_thread(), "_replay_thread_of", None)


def _on_the_proxy(run: link.Link, method: str, url: str) -> str | None:
    endpoints = run.endpoints.items() if method == "POST" else ()
    by_base = (proxy + url[len(base) :] for base, proxy in run.reroutes.items() if url.startswith(base + "/"))
    by_end = (proxy for end, proxy in endpoints if url.partition("?")[0].endswith(end))
    return next(itertools.chain(by_base, by_end), None)
