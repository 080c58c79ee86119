"""One HTTP request that came to the proxy, and its way on to a server if it is none of ours."""

import asyncio
import io
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

import h11

from replay.runner.dialing import ServerWire
from replay.runner.own_proxy import Origin
from replay.runner.wire import TROUBLE, Headers, HttpWire, first_of, response_head, splice

MAX_REQUEST_BYTES = 64 * 2**20
FOR_THE_PROXY = ("proxy-authorization", "proxy-connection", "x-replay-")
OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
# A client may await the answer before it ends one of these.
STREAMED_TYPES = ("application/x-ndjson", "application/jsonl", "application/x-git")
UPGRADE_HEADERS = ("upgrade", "connection", "http2-settings")


class HttpRequest:
    """A request whose head has been read. `server` is where it is addressed, or None for the proxy itself."""

    def __init__(self, agent: HttpWire, method: str, headers: Headers, server: Origin | None, target: str) -> None:
        self.agent = agent
        self.method = method
        self.server = server
        self.target = target  # the path and the query, as the agent spelt them
        self.path, _, self.query = target.partition("?")
        self.headers = headers
        self._values: dict[str, list[str]] = {}
        for name, value in headers:
            self._values.setdefault(name.lower(), []).append(value)
        self.content = b""  # as much of the body as has been read

    def address_to(self, url: str) -> None:
        """Make it a request for this URL. Raises a ValueError unless that is HTTP's."""
        self.server = Origin.of(url)
        self.target = re.sub(r"^\w+://[^/?]*/?", "/", url)
        self.path, _, self.query = self.target.partition("?")

    def header(self, name: str) -> str:
        return ",".join(self._values.get(name, ()))

    def onward_headers(self, may_upgrade: bool = False) -> Headers:
        """The headers that the server would have got with no proxy on the way."""
        dropped = FOR_THE_PROXY + (UPGRADE_HEADERS if self.header("upgrade") and not may_upgrade else ())
        return [(name, value) for name, value in self.headers if not name.lower().startswith(dropped)]

    async def read(self, is_enough: Callable[[bytes], bool] = lambda chunk: False) -> None:
        """Read the rest of the body into `content`, but stop past the limit, or after a chunk that `is_enough`."""
        content = io.BytesIO(self.content)
        content.seek(0, io.SEEK_END)
        async for chunk in self.agent.body():
            content.write(chunk)
            if max(content.tell(), int(self.header("content-length") or 0)) > MAX_REQUEST_BYTES or is_enough(chunk):
                break
        self.content = content.getvalue()

    async def read_if_json(self) -> bool:
        """Read a POST's body if it starts as a JSON object does. Clients often give JSON another type, or none."""
        if self.method != "POST" or self.header("content-type").lower().startswith(STREAMED_TYPES):
            return False
        await self.read(is_enough=lambda chunk: not chunk.isspace())
        if not (self.header("content-encoding") or OBJECT_START.match(self.content)):
            return False
        await self.read()
        return True

    async def skip_the_rest(self) -> int:
        """A client that cannot send all its body sees a broken connection, and not our answer. Gives its size."""
        return len(self.content) + sum([len(chunk) async for chunk in self.agent.body()])

    async def answer(self, status: int, headers: Iterable[tuple[str, str]] = (), content: bytes = b"") -> None:
        await self.skip_the_rest()
        head = response_head(status, [*headers, ("content-length", str(len(content)))])
        has_body = self.method != "HEAD" and status not in (204, 304)
        await self.agent.send_whole(head, content if has_body else b"")

    async def refuse(self, status: int, why: str, *headers: tuple[str, str]) -> None:
        await self.answer(status, [("content-type", "text/plain"), *headers], f"replay: {why}\n".encode())

    async def pass_on(self, server: ServerWire, may_upgrade: bool) -> None:
        """Stream the request to its server and the answer back, as they are. Either may begin before the other ends."""
        headers = self.onward_headers(may_upgrade)
        if not self.header("host"):
            headers.insert(0, ("Host", server.server.name))
        await server.send(server.request(self.method, self.target, headers))
        await first_of(self._carry_answer(server), self._carry_body(server))
        if server.state.their_state is h11.SWITCHED_PROTOCOL:
            await splice(self.agent.left_over(), server.left_over())
        else:
            await self.skip_the_rest()

    async def _carry_body(self, server: ServerWire) -> None:
        """This ends only by an error of the agent's."""

        async def send(event: h11.Event) -> None:
            with suppress(*TROUBLE):  # a server that takes no more may have said why
                await server.send(event)

        if self.content:
            await send(h11.Data(self.content))
        async for chunk in self.agent.body():
            await send(h11.Data(chunk))
            await asyncio.sleep(0)
        await send(h11.EndOfMessage())
        if not await self.agent.wire.look_further():
            with suppress(OSError):
                await server.wire.end_writing()
        await asyncio.Event().wait()

    async def _carry_answer(self, server: ServerWire) -> None:
        while server.state.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event = await server.next_event()
            if isinstance(event, h11.Response | h11.InformationalResponse):
                if event.status_code != 100:  # the agent has had ours
                    head = type(event)(status_code=event.status_code, headers=event.headers, reason=event.reason)
                    await self.agent.send(head)
            elif isinstance(event, h11.Data | h11.EndOfMessage):
                await self.agent.send(event)
                await asyncio.sleep(0)  # or a fast download would hold up all else
            else:
                raise ConnectionResetError("the server gave no answer")
