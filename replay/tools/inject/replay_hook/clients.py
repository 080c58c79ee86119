"""Patches Python's HTTP clients, each where all its requests pass, to bring model calls to the proxy."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from . import launches, link
from .detours import Detour, Outgoing, detour_for, failure_to_reach, text, thread_of, way_of
from .programs import in_the_run
from .tracebacks import hide_ours

CO_COROUTINE = 0x80  # inspect is slow to load
ARGUMENTS_BEFORE_ENV = 11  # of Popen, with self


def patch() -> None:
    """Patch what is loaded, and the rest as it loads. The patches stay, and do nothing while no run is on."""

    @_around(SourceFileLoader, "exec_module")
    def load(exec_module: Any, loader: Any, module: ModuleType) -> None:
        exec_module(loader, module)
        if module.__name__ in PATCHES:
            PATCHES[module.__name__](module)

    for name, patch_module in PATCHES.items():
        if module := sys.modules.get(name):
            patch_module(module)


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put a function in the place of a method. It gets the method first, and leaves no frame in a traceback."""

    def replace(patch: Callable[..., Any]) -> None:
        method = getattr(owner, name)
        if getattr(method, "_replay_patched", None) is link:  # and not by a copy of the hook that was unloaded
            return

        def patched(*args: Any, **options: Any) -> Any:
            try:
                return patch(method, *args, **options)
            except Exception:
                hide_ours()
                raise

        async def patched_async(*args: Any, **options: Any) -> Any:
            try:
                return await patch(method, *args, **options)
            except Exception:
                hide_ours()
                raise

        is_async = hasattr(method, "__code__") and method.__code__.co_flags & CO_COROUTINE
        wrapper: Any = functools.wraps(method)(patched_async if is_async else patched)
        wrapper._replay_patched = link
        setattr(owner, name, wrapper)

    return replace


def _origin(scheme: str, host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    is_default = port is None or (scheme, port) in (("http", 80), ("https", 443))
    return f"{scheme}://{host}" if is_default else f"{scheme}://{host}:{port}"


def _socks(host: str, port: int | None, login: tuple[Any, Any] | None) -> str:
    from urllib.parse import quote

    user = ":".join(quote(each or "", safe="") for each in login) + "@" if login and login[0] else ""
    return _origin("socks5", host, port).replace("://", f"://{user}")


def _file(path: Any) -> str | None:
    return os.path.abspath(os.fsdecode(path)) if path else None  # noqa: PTH100  # pathlib is slow to load


def _certificate(file: Any, key_file: Any, password: Any) -> tuple[str | None, ...] | None:
    """A client's own certificate. A password that is a function is not asked for a second time."""
    return (_file(file), _file(key_file), None if callable(password) else password and text(password)) if file else None


def _patch_threading(module: ModuleType) -> None:
    """A thread that a tool starts does not inherit its context."""

    @_around(module.Thread, "start")
    def noted(start: Any, thread: Any) -> None:
        if run := link.inside.get() or thread_of():
            thread._replay_thread_of = run
        start(thread)


def _patch_ssl(module: ModuleType) -> None:
    """A context does not tell which certificate it shows to a server."""

    @_around(module.SSLContext, "load_cert_chain")
    def noted(load: Any, context: Any, certfile: Any, keyfile: Any = None, password: Any = None) -> None:
        load(context, certfile, keyfile, password)
        context._replay_certificate = _certificate(certfile, keyfile, password)


def _patch_http_client(module: ModuleType) -> None:
    """urllib sends through this. The request's head is still in the connection's buffer, a line an item."""

    @_around(module.HTTPConnection, "_send_output")
    def send(send_output: Any, connection: Any, message_body: Any = None, *args: Any, **options: Any) -> None:
        if link.current is not None and not hasattr(connection, "is_verified"):  # urllib3's has had its turn
            _divert_connection(connection, message_body)
        send_output(connection, message_body, *args, **options)


def _divert_connection(connection: Any, body: Any) -> None:
    method, target, version = text(connection._buffer[0]).split(" ", 2)
    headers = [
        (name, value.strip()) for name, _, value in (text(each).partition(":") for each in connection._buffer[1:])
    ]
    context = getattr(connection, "_context", None)
    scheme = "https" if context else "http"
    url, proxy, proxy_headers = _origin(scheme, connection.host, connection.port) + target, None, []
    if connection._tunnel_host:
        url = _origin(scheme, connection._tunnel_host, connection._tunnel_port) + target
        proxy = _origin("http", connection.host, connection.port)
        proxy_headers = [each for each in connection._tunnel_headers.items() if each[0].lower() != "host"]
    elif not target.startswith("/"):
        url, proxy = target, _origin(scheme, connection.host, connection.port)
        proxy_headers = [each for each in headers if each[0].lower() == "proxy-authorization"]
    detour = detour_for(Outgoing(method, url, headers, body), lambda: way_of(proxy, proxy_headers, context))
    if detour is None:
        return
    import socket

    # The socket serves this one request, so the connection's next finds its own server again.
    kept = [each for each in headers if each[0].lower() not in ("connection", "proxy-authorization")]
    lines = [f"{name}: {value}" for name, value in (*kept, *detour.headers.items(), ("Connection", "close"))]
    connection._buffer[:] = [line.encode("latin-1") for line in (f"{method} {detour.target} {version}", *lines)]
    if connection.sock:
        connection.sock.close()
    connection.sock = socket.create_connection((detour.host, detour.port), connection.timeout)
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _patch_urllib(module: ModuleType) -> None:
    """A server that is not there gives a URLError, as it does with no proxy."""

    @_around(module.AbstractHTTPHandler, "do_open")
    def send(do_open: Any, handler: Any, connection_class: Any, request: Any, *args: Any, **options: Any) -> Any:
        try:
            return do_open(handler, connection_class, request, *args, **options)
        except (ConnectionError, module.URLError) as error:
            is_reset = isinstance(getattr(error, "reason", error), (ConnectionResetError, BrokenPipeError))
            if is_reset and (cause := failure_to_reach(request.full_url)):
                raise module.URLError(cause) from None
            raise


def _patch_urllib3(module: ModuleType) -> None:
    """requests and botocore send through this."""

    @_around(module.HTTPConnectionPool, "urlopen")
    def send(
        urlopen: Any,
        pool: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *args: Any,
        **options: Any,
    ) -> Any:
        detour = None
        if link.current is not None:
            given = pool.headers if headers is None else headers
            whole_url = url
            if url.startswith("/"):  # and not on its way to a proxy
                whole_url = _origin(pool.scheme, pool.host, pool.port) + module.util.url._encode_target(url)
            detour = detour_for(Outgoing(method, whole_url, given.items(), body), lambda: _way_of_urllib3(pool))
        if detour is None:
            return urlopen(pool, method, url, body, headers, *args, **options)
        ours = getattr(pool, "_replay_pool", None)
        if ours is None or ours.port != detour.port:
            size = pool.pool.maxsize if pool.pool else 1
            ours = pool._replay_pool = module.HTTPConnectionPool(
                detour.host, detour.port, timeout=pool.timeout, maxsize=size, retries=pool.retries
            )
        host = {} if "host" in map(str.lower, map(text, given)) else {"Host": whole_url.split("/")[2]}
        response = urlopen(ours, method, detour.target, body, {**host, **given, **detour.headers}, *args, **options)
        response._request_url = url
        return response


def _way_of_urllib3(pool: Any) -> dict[str, Any]:
    proxy = pool.proxy and _origin(pool.proxy.scheme, pool.proxy.host, pool.proxy.port)
    if socks := pool.conn_kw.get("_socks_options"):
        proxy = _socks(socks["proxy_host"], socks["proxy_port"], (socks["username"], socks["password"]))
    if pool.scheme != "https":
        return way_of(proxy, pool.proxy_headers.items())
    return way_of(
        proxy,
        pool.proxy_headers.items(),
        pool.conn_kw.get("ssl_context"),
        verifies=None if pool.cert_reqs is None else pool.cert_reqs not in (0, "NONE", "CERT_NONE"),
        checks_name=pool.assert_hostname is not False,  # urllib3 checks it when the context does not
        ca_file=_file(pool.ca_certs),
        ca_folder=_file(pool.ca_cert_dir),
        certificate=_certificate(pool.cert_file, pool.key_file, pool.key_password),
    )


def _patch_aiohttp(module: ModuleType) -> None:
    """A response and its errors quote `original_url`, which stays as it is."""

    @_around(module.BaseConnector, "connect")
    def connect(find_connection: Any, connector: Any, request: Any, *args: Any, **options: Any) -> Any:
        if link.current is not None:
            body = getattr(request.body, "_value", request.body)
            outgoing = Outgoing(request.method, str(request.url), request.headers.items(), body)
            if detour := detour_for(outgoing, lambda: _way_of_aiohttp(connector, request)):
                request.url, request.proxy = type(request.url)(detour.url, encoded=True), None
                request.headers.update(detour.headers)
                if isinstance(connector, module.UnixConnector):
                    return _over_tcp(module, connector).connect(request, *args, **options)
        return find_connection(connector, request, *args, **options)


def _over_tcp(aiohttp: ModuleType, connector: Any) -> Any:
    """A connector that can reach the proxy, for one that cannot. It keeps no connection, so it needs no closing."""
    if not hasattr(connector, "_replay_connector"):
        connector._replay_connector = aiohttp.TCPConnector(force_close=True)
    return connector._replay_connector


def _way_of_aiohttp(connector: Any, request: Any) -> dict[str, Any]:
    proxy_headers = list((request.proxy_headers or {}).items())
    if login := getattr(request, "proxy_auth", None):
        proxy_headers.append(("Proxy-Authorization", login.encode()))
    choices = [request.ssl, getattr(connector, "_ssl", None)] if request.is_ssl() else []
    choice = next((each for each in choices if each is not True and each is not None), None)
    return way_of(
        request.proxy and str(request.proxy),
        proxy_headers,
        choice if hasattr(choice, "verify_mode") else None,
        verifies=False if choice is False else None,
        socket=_file(getattr(connector, "path", None)),
    )


def _play_in_this_process() -> link.NearProxy | None:
    proxy = link.current and link.current.near_proxy
    return proxy if proxy and proxy.answers_whole else None


class _LaterContext:
    """Stands for httpx's usual SSL context until a connection needs it.

    Loading the authorities takes as long as all the rest of a short play, whose model calls need no connection.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        variables = {name: os.environ.get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR")}
        vars(self).update(_make=make, _variables=variables)

    @functools.cached_property
    def made(self) -> Any:
        """It trusts whom it would have trusted when its client was made."""
        now = {name: os.environ.get(name) for name in self._variables}
        try:
            _set_variables(self._variables)
            return self._make()
        finally:
            _set_variables(now)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.made, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.made, name, value)


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            if name in os.environ:
                del os.environ[name]
        elif os.environ.get(name) != value:
            os.environ[name] = value


def _patch_httpcore(module: ModuleType) -> None:
    """httpx sends through this, below any transport of the user's own and below vcrpy."""

    def send(handle_request: Any, pool: Any, request: Any) -> Any:
        outgoing = None
        if link.current is not None:
            url, body = request.url, getattr(request.stream, "_stream", None)
            whole_url = _origin(text(url.scheme), text(url.host), url.port) + text(url.target)
            outgoing = Outgoing(request.method, whole_url, request.headers, body)
            if isinstance(pool, module.ConnectionPool) and (response := send_directly(request, outgoing, body)):
                return response
        if isinstance(getattr(pool, "_ssl_context", None), _LaterContext):
            pool._ssl_context = pool._ssl_context.made
        if outgoing and (detour := detour_for(outgoing, lambda: _way_of_httpcore(pool, url.scheme == b"https"))):
            request.url, request.headers = module.URL(detour.url), headers_for(request, detour)
        return handle_request(pool, request)

    def headers_for(request: Any, detour: Detour) -> list[tuple[bytes, bytes]]:
        return [*request.headers, *((name.encode(), value.encode()) for name, value in detour.headers.items())]

    def send_directly(request: Any, outgoing: Outgoing, body: object) -> Any:
        """The answer of a play in this process, or None if the request needs a connection."""
        proxy = _play_in_this_process()
        if proxy is None or not isinstance(body, bytes) or not (detour := detour_for(outgoing, None)):
            return None
        seconds = request.extensions.get("timeout", {}).get("read")
        try:
            answer = proxy.send((request.method, detour.target, headers_for(request, detour), body), seconds)
        except TimeoutError:
            raise module.ReadTimeout("timed out") from None
        except ConnectionError as error:
            raise module.RemoteProtocolError(str(error)) from None
        if answer is None:
            return None
        status, reason, headers, content = answer
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": reason}
        return module.Response(status, headers=headers, content=iter([content]), extensions=extensions)

    def connect(connection_class: Any, create_connection: Any, pool: Any, origin: Any) -> Any:
        """The way to the proxy is direct and in HTTP/1.1, whatever the pool's own."""
        if link.current is not None and link.current.url.startswith(f"{origin}/"):
            return connection_class(origin, keepalive_expiry=pool._keepalive_expiry)
        return create_connection(pool, origin)

    for prefix, method in (("", "handle_request"), ("Async", "handle_async_request")):
        pools = [getattr(module, prefix + name, None) for name in ("ConnectionPool", "HTTPProxy", "SOCKSProxy")]
        if hasattr(pools[0], method):  # what lacks a package, such as anyio or socksio, is only a stub
            _around(pools[0], method)(send)  # type: ignore[arg-type]
        for pool in pools:
            if pool and "create_connection" in vars(pool):
                _around(pool, "create_connection")(
                    functools.partial(connect, getattr(module, f"{prefix}HTTPConnection"))
                )


def _way_of_httpcore(pool: Any, uses_tls: bool) -> dict[str, Any]:
    proxy, headers, login = (getattr(pool, f"_proxy_{name}", None) for name in ("url", "headers", "auth"))
    if given := getattr(pool, "_proxy", None):
        proxy, headers, login = given.url, given.headers, given.auth
    address = proxy and _origin(text(proxy.scheme), text(proxy.host), proxy.port)
    if proxy and proxy.scheme.startswith(b"socks"):
        address = _socks(text(proxy.host), proxy.port, login)
    return way_of(address, headers or (), pool._ssl_context if uses_tls else None, socket=_file(pool._uds))


def _patch_httpx(httpx: ModuleType) -> None:
    """A time-out that is played becomes the client's own, with no wait. So does a failure to reach a server."""

    def cut_a_dry_run() -> None:
        if dry_run := link.dry_run.get():
            dry_run.cut()  # an audit hook would miss a connection that is kept alive

    def checked(response: Any) -> Any:
        if response.headers.get("x-replay-timeout") == "stream":
            response.stream = _timing_out(httpx, response.stream)
        elif "x-replay-timeout" in response.headers:
            raise httpx.ReadTimeout("timed out", request=response.request)
        return response

    @contextmanager
    def as_with_no_proxy() -> Iterator[None]:
        try:
            yield
        except httpx.NetworkError as error:
            if cause := failure_to_reach(str(error.request.url)):
                raise httpx.ConnectError(str(cause), request=error.request) from cause
            raise

    def context_when_needed(create: Any, *args: Any, **options: Any) -> Any:
        is_usual = not args and options.get("verify") is True and not options.get("cert")
        if is_usual and _play_in_this_process():
            return _LaterContext(functools.partial(create, **options))
        return create(*args, **options)

    transports: Any = sys.modules.get(f"{httpx.__name__}._transports.default")
    if hasattr(transports, "create_ssl_context"):
        _around(transports, "create_ssl_context")(context_when_needed)

    @_around(httpx.Client, "send")
    def send(send: Any, *args: Any, **options: Any) -> Any:
        cut_a_dry_run()
        with as_with_no_proxy():
            return checked(send(*args, **options))

    @_around(httpx.AsyncClient, "send")
    async def send_async(send: Any, *args: Any, **options: Any) -> Any:
        cut_a_dry_run()
        with as_with_no_proxy():
            return checked(await send(*args, **options))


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


def _patch_subprocess(module: ModuleType) -> None:
    """A program that is given an environment of its own, as an MCP server is, still belongs to the run."""

    @_around(module.Popen, "__init__")
    def start(popen: Any, *args: Any, **options: Any) -> None:
        run, given = link.current, os.environ if options.get("env") is None else options["env"]
        if run is not None and link.URL_VARIABLE not in given and len(args) <= ARGUMENTS_BEFORE_ENV:
            options["env"] = in_the_run(given, run.variables)
        launches.starting(args[1] if len(args) > 1 else options.get("args"), bool(options.get("shell")))
        popen(*args, **options)


def _patch_os(module: Any) -> None:
    @_around(module, "system")
    def system(run: Any, command: Any) -> Any:
        launches.starting(command, shell=True)
        return run(command)

    def spawn(start: Any, path: Any, words: Any, *args: Any, **options: Any) -> Any:
        launches.starting(words)
        return start(path, words, *args, **options)

    for name in ("posix_spawn", "posix_spawnp"):
        if hasattr(module, name):
            _around(module, name)(spawn)


def _patch_requests(module: ModuleType) -> None:
    """The run sets REQUESTS_CA_BUNDLE, which requests would put before a session's own `verify`."""

    @_around(module.Session, "merge_environment_settings")
    def merge(merged: Any, session: Any, url: str, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        if link.current is not None and verify is None and session.verify is not True:
            verify = session.verify
        return merged(session, url, proxies, stream, verify, cert)


PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "aiohttp": _patch_aiohttp,
    "http.client": _patch_http_client,
    "httpcore": _patch_httpcore,
    "httpcore2": _patch_httpcore,
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
    "os": _patch_os,
    "requests": _patch_requests,
    "ssl": _patch_ssl,
    "subprocess": _patch_subprocess,
    "threading": _patch_threading,
    "urllib.request": _patch_urllib,
    "urllib3": _patch_urllib3,
}
