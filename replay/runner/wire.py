"""One connection of the proxy's, in layers: a socket, TLS over that, and HTTP over either.

asyncio's own streams cannot look at a byte before TLS begins, nor close one half of a TLS connection.
"""

import asyncio
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress
from http import HTTPStatus

import h11

CHUNK_BYTES = 2**18
MOST_HEAD_BYTES = 2**20
TROUBLE = (OSError, h11.ProtocolError)  # all that the other end can cause
REASONS = {each.value: each.phrase for each in HTTPStatus}

Headers = list[tuple[str, str]]


class Wire:
    """A socket. A read that is cancelled loses nothing."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        with suppress(OSError):  # the other end may have gone already
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connected
        self.unread = b""  # what the next read gives
        self._loop = asyncio.get_running_loop()
        self._waiting: set[asyncio.Future[None]] = set()
        self._writing = asyncio.Lock()
        self._ends_in_order = True

    async def read(self) -> bytes:
        """The next bytes, or none once the other end has sent all."""
        data, self.unread = self.unread, b""
        return data or await self._receive()

    async def look_further(self) -> bool:
        """Add the next bytes to `unread`. False if there are no more."""
        data = await self._receive()
        self.unread += data
        return bool(data)

    async def _receive(self) -> bytes:
        while True:
            try:
                return self.socket.recv(CHUNK_BYTES)
            except BlockingIOError:
                await self._ready(self._loop.add_reader, self._loop.remove_reader)

    async def write(self, data: bytes | memoryview) -> None:
        async with self._writing:
            rest = memoryview(data)
            try:
                while rest:
                    try:
                        rest = rest[self.socket.send(rest) :]
                    except BlockingIOError:
                        await self._ready(self._loop.add_writer, self._loop.remove_writer)
            except asyncio.CancelledError:
                self.close()  # nothing can follow half a message
                raise

    async def end_writing(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    @property
    def is_quiet(self) -> bool:
        """Whether it is open, and the other end has said nothing more."""
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            self._loop.remove_reader(self.socket.fileno())
            self._loop.remove_writer(self.socket.fileno())
            with suppress(OSError):  # or a process that was forked from ours would keep it open
                self.socket.shutdown(socket.SHUT_RDWR if self._ends_in_order else socket.SHUT_RD)
            self.socket.close()
        for waiter in self._waiting:
            _wake(waiter)

    def reset(self) -> None:
        """Close it so that the other end sees a failure, and not the end of a message."""
        self._ends_in_order = False
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    async def _ready(self, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
        waiter = self._loop.create_future()
        watch(self.socket.fileno(), _wake, waiter)
        self._waiting.add(waiter)
        try:
            await waiter
        finally:
            self._waiting.remove(waiter)
            if self.socket.fileno() >= 0:
                unwatch(self.socket.fileno())


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class TlsWire(Wire):
    """TLS over another wire, as the client of `host`, or with none as a server."""

    def __init__(self, below: Wire, context: ssl.SSLContext, host: str | None = None) -> None:
        super().__init__(below.socket)
        self._below = below
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=host is None, server_hostname=host)

    async def shake_hands(self) -> "TlsWire":
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                if not await self._take_in():
                    raise ConnectionResetError("the connection was closed before TLS was set up") from None
            else:
                await self._flush()
                return self

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._below.write(self._outgoing.read())

    async def _take_in(self) -> bool:
        await self._flush()
        return self._incoming.write(await self._below.read()) > 0

    async def _receive(self) -> bytes:
        records: list[bytes] = []
        while True:
            try:
                while record := self._tls.read(2**14):
                    records.append(record)
            except ssl.SSLZeroReturnError:
                pass
            except ssl.SSLWantReadError:
                if not records and await self._take_in():
                    continue
            return b"".join(records)

    async def write(self, data: bytes | memoryview) -> None:
        self._tls.write(data)
        await self._flush()

    async def end_writing(self) -> None:
        with suppress(ssl.SSLError):  # which says that the other end has not ended too
            self._tls.unwrap()
        await self._flush()
        await self._below.end_writing()

    def close(self) -> None:
        self._below.close()

    def reset(self) -> None:
        self._below.reset()


async def first_of(*works: Coroutine[object, object, object]) -> int:
    """Do several things until one has ended, and give its index or raise its error. The others have ended by then."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    first = min(done, key=tasks.index)
    first.result()
    return tasks.index(first)


async def splice(one: Wire, other: Wire) -> None:
    """Carry bytes both ways until both ends have sent all. One may go on after the other has ended."""

    async def carry(source: Wire, sink: Wire) -> None:
        with suppress(OSError):  # the sink may have said why it takes no more, and that goes the other way
            while data := await read(source, sink):
                await sink.write(data)
                await asyncio.sleep(0)  # or a fast download would hold up all else
            await sink.end_writing()

    async def read(source: Wire, sink: Wire) -> bytes:
        try:
            return await source.read()
        except OSError:
            sink.reset()
            raise

    await asyncio.gather(carry(one, other), carry(other, one))


class HttpWire:
    """Our end of an HTTP/1 connection."""

    def __init__(self, wire: Wire, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.wire = wire
        self.state = h11.Connection(role, MOST_HEAD_BYTES)

    async def next_event(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.wire.read())
        return event

    async def body(self) -> AsyncIterator[bytes]:
        """What is left of the other end's body."""
        if self.state.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        while self.state.their_state is h11.SEND_BODY and isinstance(event := await self.next_event(), h11.Data):
            yield event.data

    async def send(self, *events: h11.Event) -> None:
        await self.wire.write(b"".join(self.state.send(event) or b"" for event in events))

    async def send_whole(self, head: h11.Request | h11.Response, content: bytes) -> None:
        """A large body goes in slices, so that it is never copied whole."""
        events: list[h11.Event] = [head]
        for start in range(0, len(content), CHUNK_BYTES):
            if start:
                await self.send(*events)
                events.clear()
            events.append(h11.Data(content[start : start + CHUNK_BYTES]))
        await self.send(*events, h11.EndOfMessage())

    def begin_again(self) -> bool:
        """Get ready for another request, if the connection can take one."""
        if self.state.our_state is not h11.DONE or self.state.their_state is not h11.DONE:
            return False
        self.state.start_next_cycle()
        return True

    def left_over(self) -> Wire:
        """The wire, for whatever follows HTTP on it."""
        self.wire.unread = self.state.trailing_data[0] + self.wire.unread
        return self.wire


class DirectWire(HttpWire):
    """Stands for the connection of a client in this process, which hands a request over and takes the answer whole."""

    def __init__(self, content: bytes) -> None:
        self.sent: list[h11.Event] = []
        self._content = content

    async def body(self) -> AsyncIterator[bytes]:
        content, self._content = self._content, b""
        if content:
            yield content

    async def send(self, *events: h11.Event) -> None:
        self.sent += events


def text_headers(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    """A message's headers in their own order and spelling."""
    return [(name.decode(), value.decode(errors="surrogateescape")) for name, value in message.headers.raw_items()]


def wire_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers]


def value_of(headers: Iterable[tuple[str, str]], name: str) -> str:
    """A header's value, which may come on several lines. It is empty if there is none."""
    return ",".join(value for each, value in headers if each.lower() == name)


def response_head(status: int, headers: Iterable[tuple[str, str]]) -> h11.Response:
    return h11.Response(status_code=status, headers=wire_headers(headers), reason=REASONS.get(status, ""))
