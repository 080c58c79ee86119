"""Decides which of the agent's requests go to the proxy, whatever the client that sends them, and how they get there.

They go in plain HTTP, so a client need not trust the proxy or have heard of it. What the client knows about the way to
the real server, its own proxy and certificates, is handed over for the proxy to use.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from . import link

PROXY_THREAD = "replay-proxy"
_counter = itertools.count(1)


class Outgoing:
    """A request that a client is about to send. Its `body` is None if only sending it would show it."""

    def __init__(self, method: str | bytes, url: str | bytes, headers: Iterable[tuple[Any, Any]], body: object) -> None:
        self.method, self.url = text(method).upper(), text(url)
        self.headers = {text(name).lower(): text(value) for name, value in headers}
        body = body.encode(errors="replace") if isinstance(body, str) else body
        is_plain = isinstance(body, (bytes, bytearray)) and "content-encoding" not in self.headers
        self.body: Any = body if is_plain else None

    @property
    def path(self) -> str:
        return "/" + self.url.partition("?")[0].partition("://")[2].partition("/")[2]

    @property
    def has_unseen_json(self) -> bool:
        return self.method == "POST" and self.body is None and "json" in self.headers.get("content-type", "")


class Detour:
    """Where on the proxy a request goes, and the headers to add to it."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        _, _, address, rest = url.split("/", 3)
        host, _, port = address.rpartition(":")
        self.url, self.host, self.port, self.target, self.headers = url, host, int(port), f"/{rest}", headers


def text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def by_signs(paths: str, sdks: str) -> Callable[[Outgoing], bool]:
    """Tells what may be for a model's server, by regular expressions for its path and its User-Agent.

    It errs on the safe side, since the proxy passes on what turns out to be other traffic.
    """

    def may_be_for_a_model(request: Outgoing) -> bool:
        import re

        if not paths:  # the agent was started by hand, with an address on the proxy
            return False
        if re.search(paths, request.path) or (sdks and re.search(sdks, request.headers.get("user-agent", ""))):
            return True
        body = request.body or b""
        names_a_model = request.method == "POST" and body[:64].lstrip().startswith(b"{") and b'"model"' in body
        return names_a_model or request.has_unseen_json

    return may_be_for_a_model


def is_for_the_proxy(run: link.Link, request: Outgoing) -> bool:
    if request.url.startswith((run.url, *run.earlier_urls)):
        return True
    # A WebSocket is no request that the proxy could send on.
    is_http = request.url.startswith(("http://", "https://")) and "upgrade" not in request.headers
    return is_http and run.is_for_a_model(request)


def detour_for(request: Outgoing, way: Callable[[], dict[str, Any]] | None) -> Detour | None:
    """How a request gets to the proxy, or None if it goes its own way.

    `way` gives what `way_of` does. A request that will never go on to its server needs none.
    """
    run = link.current
    if run is None or threading.current_thread().name == PROXY_THREAD:
        return None
    is_on_its_way = "x-replay-caller" in request.headers or request.url.startswith(f"{run.url}/hook/")
    if is_on_its_way or not is_for_the_proxy(run, request):
        return None
    if dry_run := link.dry_run.get():
        dry_run.cut()
    for known in (run.url, *run.earlier_urls):
        if request.url.startswith(known):
            return Detour(run.url + request.url[len(known) :], _marks())
    addressed = {"x-replay-url": request.url, "x-replay-way": _number_of(run, way()) if way else ""}
    return Detour(f"{run.url}/hook/forward", _marks() | addressed)


def failure_to_reach(url: str) -> OSError | None:
    """The error of a bare run, if a request's connection was reset because the proxy could not reach its server."""
    arguments = link.current and link.current.ask("failure", url=url).get("arguments")
    return OSError(*arguments) if arguments else None


def _marks() -> dict[str, str]:
    """The headers by which the proxy tells threads and tools apart."""
    caller, inside = f"{os.getpid()}-{next(_counter)}", link.inside.get()
    if inside is None:
        link.caller.set(caller)
    marks = {"x-replay-caller": caller, "x-replay-inside": inside, "x-replay-thread-of": thread_of()}
    return {name: str(mark) for name, mark in marks.items() if mark is not None}


def thread_of() -> int | None:
    """The tool run that started this thread. A pool's thread may do other work once that run has ended."""
    return getattr(threading.current_thread(), "_replay_thread_of", None)


def way_of(
    proxy: str | None, proxy_headers: Iterable[tuple[Any, Any]] = (), context: Any = None, **known: Any
) -> dict[str, Any]:
    """How a client would reach the server: through which proxy, if any, and with what an SSL context trusts and shows.

    `known` are further fields of `ClientWay` in the runner, which the client keeps outside its context.
    """
    way: dict[str, Any] = {
        "proxy": proxy,
        "proxy_headers": tuple((text(name), text(value)) for name, value in proxy_headers),
    }
    if context is not None:
        context = getattr(context, "_ctx", context)  # truststore wraps the real one
        way["verifies"], way["checks_name"] = bool(context.verify_mode), context.check_hostname
        way["ca_text"], way["certificate"] = _authorities_in(context), getattr(context, "_replay_certificate", None)
    return way | {name: value for name, value in known.items() if value is not None}


def _authorities_in(context: Any) -> str:
    if not hasattr(context, "get_ca_certs"):
        return ""  # pyOpenSSL's
    if not hasattr(context, "_replay_authorities"):
        import ssl

        context._replay_authorities = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))
    return str(context._replay_authorities)


def _number_of(run: link.Link, way: dict[str, Any]) -> str:
    """Certificates are too long for a header, so the proxy is told of each way once, and gives it a number."""
    if (way["proxy"] or "").rstrip("/").endswith(run.url.split("/")[2]):
        way = way | {"heeds_the_run": True, "proxy": None, "proxy_headers": ()}
    key = tuple(way.items())
    if key not in run.ways:
        run.ways[key] = str(run.ask("way", **way)["number"])
    return run.ways[key]
