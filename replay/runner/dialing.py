"""Connections from the proxy to servers, made as the agent would have made them."""

import asyncio
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from urllib.parse import SplitResult, unquote

import h11
from aiohappyeyeballs import start_connection

from replay.apis.network_variables import TOOL_BUNDLES
from replay.runner.certificates import trusting_as
from replay.runner.own_proxy import OUR_USER, Origin, basic_login, own_proxy_for
from replay.runner.wire import Headers, HttpWire, TlsWire, Wire, wire_headers

CONNECT_SECONDS = 30
NEXT_ADDRESS_SECONDS = 0.25  # a host may have an IPv6 address that leads nowhere
IDLE_SECONDS = 15  # after that, a router may have forgotten the connection
MODEL_HOST_MARK = "x-replay-model-host"  # has a replay around this one read the connection
SOCKS_PORT = 1080


class ServerWire(HttpWire):
    """A connection to a server, or for plain HTTP, to the user's proxy before it."""

    def __init__(self, wire: Wire, server: Origin, for_proxy: Headers | None = None) -> None:
        """`for_proxy` are the headers for the user's proxy, if the connection is to that."""
        super().__init__(wire, h11.CLIENT)
        self.server = server
        self._for_proxy = for_proxy

    def request(self, method: str, target: str, headers: Headers) -> h11.Request:
        if self._for_proxy is not None:
            target, headers = self.server.url + target, headers + self._for_proxy
        return h11.Request(method=method, target=target, headers=wire_headers(headers))


class IdleWires:
    """Connections that can take another request."""

    def __init__(self) -> None:
        self._idle: dict[ServerWire, float] = {}  # and since when

    def keep(self, used: ServerWire) -> None:
        if used.begin_again():
            self._idle[used] = time.monotonic()
        else:
            used.wire.close()

    def take(self, server: Origin) -> ServerWire | None:
        for idle, since in reversed(list(self._idle.items())):
            if time.monotonic() - since > IDLE_SECONDS or not idle.wire.is_quiet:
                del self._idle[idle]
                idle.wire.close()
            elif idle.server == server:
                del self._idle[idle]
                return idle
        return None

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[0].wire.close()


class Dialer:
    """Reaches servers with the proxy and the authorities of the user's environment. All trouble is an OSError."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.trust_by_address: dict[str, ssl.SSLContext] = {}  # where the agent's code says whom it trusts
        self.idle = IdleWires()  # another dialer's may have been checked less, or have come another way
        self._proxy_headers: Headers = []

    def _proxy_for(self, server: Origin) -> SplitResult | None:
        return own_proxy_for(server, self._environment)

    def _trust_in(self, server: Origin, for_model: bool) -> ssl.SSLContext:
        given = self.trust_by_address.get(server.address)
        return given or (self.trust_for_models if for_model else self._trust_for_tools)

    @cached_property
    def trust_for_models(self) -> ssl.SSLContext:
        return trusting_as(self._environment, ["CODEX_CA_CERTIFICATE"])

    @cached_property
    def _trust_for_tools(self) -> ssl.SSLContext:
        return trusting_as(self._environment, TOOL_BUNDLES)

    async def http(self, server: Origin, for_model: bool = False) -> ServerWire:
        with _as_os_error():
            proxy = self._proxy_for(server)
            async with asyncio.timeout(CONNECT_SECONDS):
                if server.scheme == "http" and proxy and not proxy.scheme.startswith("socks"):
                    return ServerWire(await self._to_proxy(proxy), server, _login(proxy) + self._proxy_headers)
                wire = await self.tunnel(server, for_model)
                if server.scheme == "http":
                    return ServerWire(wire, server)
                with _closed_on_failure(wire):
                    trust = self._trust_in(server, for_model)
                    return ServerWire(await TlsWire(wire, trust, server.host.removesuffix(".")).shake_hands(), server)

    async def tunnel(self, server: Origin, for_model: bool = False) -> Wire:
        """A connection that carries any bytes to a server."""
        with _as_os_error():
            proxy = self._proxy_for(server)
            if proxy is None:
                return await _connect(server.host, server.port)
            wire = await self._to_proxy(proxy)
            with _closed_on_failure(wire):
                if proxy.scheme.startswith("socks"):
                    await _ask_by_socks(wire, proxy, server)
                else:
                    await _ask_by_http(wire, proxy, server, for_model, self._proxy_headers)
            return wire

    async def _to_proxy(self, proxy: SplitResult) -> Wire:
        if proxy.scheme.startswith("socks"):
            return await _connect(proxy.hostname or "", proxy.port or SOCKS_PORT)
        scheme, host, port = Origin.of(proxy.geturl())
        try:
            wire = await _connect(host, port)
        except OSError as error:
            raise ConnectionError(f"your proxy at {host}:{port} does not answer") from error
        with _closed_on_failure(wire):
            return await TlsWire(wire, self._trust_for_tools, host).shake_hands() if scheme == "https" else wire


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except (ValueError, h11.ProtocolError):  # its text may have the proxy's password
        raise ConnectionError("its address or your proxy's is not valid, or that is no proxy") from None


@contextmanager
def _closed_on_failure(wire: Wire) -> Iterator[None]:
    try:
        yield
    except BaseException:
        wire.close()
        raise


async def _connect(host: str, port: int) -> Wire:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return Wire(await start_connection(found, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS))


def _login(proxy: SplitResult) -> Headers:
    login = basic_login(proxy)
    return [("Proxy-Authorization", login)] if login else []


async def _ask_by_http(wire: Wire, proxy: SplitResult, server: Origin, for_model: bool, more: Headers) -> None:
    headers = [("Host", server.address), *_login(proxy), *more]
    if for_model and proxy.username == OUR_USER:
        headers.append((MODEL_HOST_MARK, "1"))
    asking = HttpWire(wire, h11.CLIENT)
    await asking.send(h11.Request(method="CONNECT", target=server.address, headers=headers), h11.EndOfMessage())
    answer = await asking.next_event()
    if not isinstance(answer, h11.Response) or answer.status_code >= 300:
        raise ConnectionError(f"your proxy answered with status {getattr(answer, 'status_code', 'none')}")
    asking.left_over()


async def _ask_by_socks(wire: Wire, proxy: SplitResult, server: Origin) -> None:
    """SOCKS 5, as in RFC 1928 and RFC 1929."""

    async def take(count: int) -> bytes:
        while len(wire.unread) < count:
            if not await wire.look_further():
                raise ConnectionError("your SOCKS proxy closed the connection")
        taken, wire.unread = wire.unread[:count], wire.unread[count:]
        return taken

    async def ask(question: bytes, answer_bytes: int, success: int = 0) -> bytes:
        await wire.write(question)
        if (answer := await take(answer_bytes))[1] not in (0, success):
            raise ConnectionError("your SOCKS proxy refused")
        return answer

    def counted(text: str | None) -> bytes:
        spelt = unquote(text or "").encode()
        return bytes([len(spelt)]) + spelt

    by_password = 2
    if (await ask(b"\5\2\0\2" if proxy.username else b"\5\1\0", 2, by_password))[1] == by_password:
        await ask(b"\1" + counted(proxy.username) + counted(proxy.password), 2)
    *_, kind, first = await ask(b"\5\1\0\3" + counted(server.host) + server.port.to_bytes(2), 5)
    await take({1: 3, 4: 15}.get(kind, first) + 2)  # the rest of the proxy's own address, and its port
