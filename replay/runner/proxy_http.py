"""The proxy's connections: whose each one is, and what goes through its tunnel.

A run's token is the proxy's password, or else the start of the path in a request to the proxy itself.
"""

import asyncio
import base64
import hmac
import re
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

import h11

from replay.runner.authority import our_authority
from replay.runner.dialing import MODEL_HOST_MARK, IdleWires
from replay.runner.http_request import HttpRequest
from replay.runner.own_proxy import Origin
from replay.runner.request_gate import RequestGate
from replay.runner.served_run import ServedRun
from replay.runner.wire import TROUBLE, HttpWire, TlsWire, Wire, first_of, response_head, splice, text_headers

ABSOLUTE_FORM = re.compile(r"(https?://[^/?]*)/?(.*)", re.IGNORECASE)
TLS_START = b"\x16"
REQUEST_LINE = re.compile(rb"[A-Z-]+ \S+ HTTP/1\.\d\r?\n")
PART_OF_A_REQUEST_LINE = re.compile(rb"[A-Z-]{1,20}(?: (?:[/*h]\S*(?: [HTP/1.0]*\r?)?)?)?")
SERVER_FIRST_SECONDS = 0.25  # a client that is silent for so long may be waiting for the server's greeting
SILENT_SECONDS = 15  # the same where we expect a model call
LAST_CHANCE_SECONDS = 2  # if the server is not there, a request may still come that we can answer
ACCEPT_AGAIN_SECONDS = 0.05

T = TypeVar("T")
ServeWire = Callable[[Wire], Coroutine[None, None, None]]


class Handler:
    """Serves the proxy's connections. Its public methods, but for `run`, are for other threads."""

    def __init__(self, runs: Mapping[str, RequestGate]) -> None:
        self._runs = runs
        self._served: dict[RequestGate, ServedRun] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()

    def run(self, listener: socket.socket, ready: Callable[["Handler"], None]) -> None:
        asyncio.run(self._run(listener, ready))

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)

    def serve_sandbox(self, run: RequestGate) -> None:
        self._loop.call_soon_threadsafe(self._listen_inside, run)

    def drain(self, run: RequestGate) -> None:
        asyncio.run_coroutine_threadsafe(self._drain(run), self._loop).result()

    def submit(self, token: str, work: Callable[[ServedRun], Awaitable[T]]) -> Future[T]:
        async def with_the_run() -> T:
            run = self._run_with(token)
            if run is None:
                raise ConnectionError("the proxy does not know it")
            return await work(run)

        # In a context of its own, since the agent's would have our work taken for a tool's.
        return Context().run(asyncio.run_coroutine_threadsafe, with_the_run(), self._loop)

    def break_off(self, run: RequestGate) -> None:
        self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in run.serving])

    def _listen_inside(self, gate: RequestGate) -> None:
        run = self._served[gate] = ServedRun(gate)
        network = run.network
        assert network is not None
        self._loop.add_reader(network.name_server, network.answer_look_up)
        self._loop.add_reader(network.watcher, network.watch_connections)
        self._listen(network.proxy_listener, partial(self._serve, sandboxed=run))
        for listener in network.server_listeners:
            self._listen(listener, partial(self._serve_direct, run))

    async def _drain(self, run: RequestGate) -> None:
        if served := self._served.pop(run, None):
            for inside in served.network.sockets if served.network else ():
                self._loop.remove_reader(inside)
            await served.close()

    async def _run(self, listener: socket.socket, ready: Callable[["Handler"], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._port = listener.getsockname()[1]
        listener.setblocking(False)
        self._listen(listener, self._serve)
        ready(self)
        await self._stopping.wait()
        self._loop.remove_reader(listener)
        for run in list(self._served):
            await self._drain(run)

    def _listen(self, listener: socket.socket, serve: ServeWire) -> None:
        if listener.fileno() >= 0:  # a sandbox may have ended while we paused
            self._loop.add_reader(listener, self._accept, listener, serve)

    def _accept(self, listener: socket.socket, serve: ServeWire) -> None:
        try:
            wire = Wire(listener.accept()[0])
        except OSError:  # the client has gone, or we have too many files open
            self._loop.remove_reader(listener)
            self._loop.call_later(ACCEPT_AGAIN_SECONDS, self._listen, listener, serve)
            return
        task = asyncio.create_task(serve(wire))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda task: wire.close())

    async def _serve(self, wire: Wire, sandboxed: ServedRun | None = None) -> None:
        """A connection to the proxy. One from a sandbox belongs to that sandbox's run, with any password or none."""
        try:
            await wire.look_further()
            if wire.unread.startswith(b"CONNECT ") and b"\nhost:" not in wire.unread.lower():
                wire.unread = wire.unread.replace(b" HTTP/1.1", b" HTTP/1.0", 1)  # which needs no Host
            await self._requests(wire, sandboxed)
        except TROUBLE:
            wire.reset()

    async def _serve_direct(self, run: ServedRun, wire: Wire) -> None:
        """A connection in a sandbox, from a client that ignores the proxy variables."""
        assert run.network is not None
        try:
            with _ending_with(run, wire):
                await self._carry(wire, run, run.network.meant_for(wire.socket))
        except TROUBLE:
            wire.reset()

    async def _requests(self, wire: Wire, run: ServedRun | None, tunnel_to: Origin | None = None) -> None:
        """Serve the requests on a connection to the proxy, or those in a run's tunnel to a server."""
        agent = HttpWire(wire, h11.SERVER)
        with closing(IdleWires()) as idle:
            while request := await _next_request(agent, tunnel_to):
                await self._take(request, run, idle)
                if not agent.begin_again():
                    break
        with suppress(OSError):
            await wire.end_writing()

    async def _take(self, request: HttpRequest, run: ServedRun | None, idle: IdleWires) -> None:
        server = request.server
        if server is None or (self._is_us(server) and request.method != "CONNECT"):
            _, token, name, path = [*request.path.split("/", 3), "", "", ""][:4]
            named = self._run_with(token)
            if named is None or (run and run.network and named is not run) or ".." in unquote(request.path).split("/"):
                await request.answer(404)
            else:
                await named.take_own(request, f"http://127.0.0.1:{self._port}/{token}", name, path)
        elif (run := run or self._run_with(_password_in(request)) or await self._run_of_browser(request)) is None:
            challenge = ("proxy-authenticate", 'Basic realm="replay"')
            await request.refuse(407, "this proxy serves only its own run, with the password in HTTPS_PROXY", challenge)
        elif run.is_served:
            with _ending_with(run, request.agent.wire):
                if request.method == "CONNECT":
                    await self._tunnel(request, run, server)
                else:
                    await run.take(request, server, idle)

    def _is_us(self, server: Origin) -> bool:
        return server.port == self._port and server.host in ("127.0.0.1", "localhost")

    def _run_with(self, token: str) -> ServedRun | None:
        runs = list(self._runs.items())
        gate = next((each for known, each in runs if hmac.compare_digest(token.encode(), known.encode())), None)
        if gate and gate not in self._served:
            self._served[gate] = ServedRun(gate)
        return self._served[gate] if gate else None

    async def _run_of_browser(self, request: HttpRequest) -> ServedRun | None:
        """Browsers take the proxy from the environment but not its password, so they are known by who started them."""
        if not request.header("user-agent").startswith("Mozilla/") or request.header("proxy-authorization"):
            return None
        client = request.agent.wire.socket.getpeername()
        for token, gate in list(self._runs.items()):
            if gate.agent_process and await asyncio.to_thread(_is_started_by, gate.agent_process, client, self._port):
                return self._run_with(token)
        return None

    async def _tunnel(self, request: HttpRequest, run: ServedRun, server: Origin) -> None:
        """Its first bytes show what a tunnel carries, so it is granted before the server is tried.

        If that fails, so does the connection, and a client raises much the same error as with no proxy.
        """
        await request.skip_the_rest()
        await request.agent.send(response_head(200, []))
        if request.header(MODEL_HOST_MARK):
            run.read_from_now_on(server)
        await self._carry(request.agent.left_over(), run, server)

    async def _carry(self, wire: Wire, run: ServedRun, server: Origin) -> None:
        """Read, pass on or refuse what a client sends to a server."""
        hosts = run.hosts
        onward: Wire | None = None
        try:
            if not await _speaks_within(wire, SILENT_SECONDS if hosts.reads(server) else SERVER_FIRST_SECONDS):
                onward = await _wait_for_either(wire, run, server)
            if await _is_http(wire):
                await self._requests(wire, run, server._replace(scheme="http"))
                return
            hosts.contacted[server.name] = None
            if wire.unread.startswith(TLS_START) and hosts.reads(server):
                await self._requests(await _decrypted(wire, run, server), run, server)
            elif hosts.may_go_unread(server):
                hosts.passed_unread(server, "a connection that is not HTTP/1")
                run.unread_tunnels[wire] = server.address
                with run.reaching(server):
                    onward = onward or await run.dialer.tunnel(server)
                with _ending_with(run, onward):
                    await splice(wire, onward)
            else:
                hosts.refused(server, "a connection that is not HTTP/1")
                wire.reset()
        finally:
            run.unread_tunnels.pop(wire, None)
            if onward:
                onward.close()


async def _next_request(agent: HttpWire, server: Origin | None) -> HttpRequest | None:
    """The next request on a connection, which is a tunnel if it has a `server`. Raises for one that is not valid."""
    try:
        head = await agent.next_event()
        if not isinstance(head, h11.Request):
            return None
        target = head.target.decode()
        if head.method == b"CONNECT":
            server = Origin.of(f"https://{target}")
        elif found := ABSOLUTE_FORM.fullmatch(target):
            server, target = server or Origin.of(found[1]), f"/{found[2]}"
    except (h11.RemoteProtocolError, ValueError):
        await agent.send_whole(response_head(400, [("content-length", "0"), ("connection", "close")]), b"")
        return None
    return HttpRequest(agent, head.method.decode(), text_headers(head), server, target)


def _password_in(request: HttpRequest) -> str:
    try:
        return base64.b64decode(request.header("proxy-authorization").partition(" ")[2]).decode().partition(":")[2]
    except ValueError:
        return ""


@contextmanager
def _ending_with(run: ServedRun, wire: Wire) -> Iterator[None]:
    run.wires.add(wire)
    try:
        yield
    finally:
        run.wires.discard(wire)


async def _speaks_within(wire: Wire, seconds: float) -> bool:
    """Whether the client sends something in that time. Raises if it closes the connection instead."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            if not (wire.unread or await wire.look_further()):
                raise ConnectionResetError("the tunnel was not used")
    return bool(wire.unread)


async def _wait_for_either(wire: Wire, run: ServedRun, server: Origin) -> Wire | None:
    """Wait until the client or the server speaks, and give the connection to the server if one was made."""
    if not run.hosts.may_go_unread(server):
        return None
    reached: list[Wire] = []

    async def greeting() -> None:
        try:
            reached.append(await run.dialer.tunnel(server))
        except OSError:
            await asyncio.sleep(LAST_CHANCE_SECONDS)
            raise
        await reached[0].look_further()

    try:
        await first_of(wire.look_further(), greeting())
    except BaseException:
        for onward in reached:
            onward.close()
        raise
    return reached[0] if reached else None


async def _is_http(wire: Wire) -> bool:
    while PART_OF_A_REQUEST_LINE.fullmatch(wire.unread) and await wire.look_further():
        continue
    return bool(REQUEST_LINE.match(wire.unread))


async def _decrypted(wire: Wire, run: ServedRun, server: Origin) -> Wire:
    try:
        return await TlsWire(wire, our_authority().context_for(server.host)).shake_hands()
    except OSError:
        run.hosts.distrusted(server)
        if run.network:
            run.network.stop(server)
        raise


def _is_started_by(agent: int, client: tuple[str, int], our_port: int) -> bool:
    """Whether a connection to us comes from a process that the agent started."""
    import psutil

    with suppress(psutil.Error):
        for process in psutil.Process(agent).children(recursive=True):
            with suppress(psutil.Error):
                ends = ((tuple(each.laddr), each.raddr[1:]) for each in process.net_connections("tcp4"))
                if (client, (our_port,)) in ends:
                    return True
    return False
