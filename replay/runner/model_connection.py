"""One request of the agent's, on to the model's server and back."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import h11

from replay.apis.http import body_bytes, framing_of, response_body, stream_bytes
from replay.apis.provider import Provider
from replay.engine.ports import Watch
from replay.model.entries import Event, Fault, Response
from replay.runner.aws_signing import Signature, Signer
from replay.runner.compression import Decompressor, readable_of
from replay.runner.dialing import IdleWires, ServerWire
from replay.runner.http_request import HttpRequest
from replay.runner.own_proxy import Origin, basic_login
from replay.runner.wire import TROUBLE, Headers, response_head, text_headers, value_of
from replay.values import Json, Object, as_text, dumps, utf8

# These describe one connection or one encoding of a response, and we make our own of both.
NOT_KEPT = {
    *("connection", "keep-alive", "proxy-connection", "trailer", "upgrade", "transfer-encoding"),
    *("content-length", "content-encoding", "accept-encoding", "date", "server"),
}
# These hold only for the very bytes that the agent sent.
OF_THE_BODY = ("idempotency-key", "content-encoding", "content-md5")
HEADER = re.compile(r"[-!#$%&'*+.^_`|~0-9a-zA-Z]+:[^\x00-\x08\x0a-\x1f\x7f]*")
TIMEOUT_SLACK = 0.9  # a client's clock starts a little before ours


class Destination(NamedTuple):
    """Where a call goes if it is live."""

    provider: Provider
    base: str
    path: str  # after the base URL, with the query
    is_as_addressed: bool  # and not sent elsewhere by --upstream, or addressed to the proxy itself
    base_on_proxy: str | None = None  # the base URL that the agent has, if that is on the proxy

    def url(self, path: str) -> str:
        return self.base + path if self.is_as_addressed else self.provider.url(self.base, path)


class HttpConnection:
    """The engine's `Connection` over HTTP. When the engine is done, `finish` gives the agent what it still lacks."""

    def __init__(
        self,
        request: HttpRequest,
        destination: Destination,
        dial: Callable[[Origin], Awaitable[ServerWire]],
        idle: IdleWires,
        signer: Signer,
    ) -> None:
        self.unreachable: Exception | None = None
        self.reached = False
        self.asked_model: Json = None  # what the agent's request names
        self._request = request
        self._destination = destination
        self._provider = destination.provider
        self._dial = dial
        self._idle = idle
        self._signer = signer
        self._answer: tuple[int, Headers, bytes] | None = None
        self._original: tuple[Response, bytes] | None = None
        self._stream_headers: Sequence[tuple[str, str]] = ()
        self._last_sign = time.monotonic()

    def _outgoing(self, body: Object | None, beta: str | None) -> tuple[str, Headers, bytes]:
        """The URL, headers and body for the server. What the engine has not changed stays as the agent sent it."""
        headers, path, content = self._request.onward_headers(), self._destination.path, self._request.content
        if beta and (name := self._provider.beta_header):
            headers = with_header(headers, name, ",".join(filter(None, (value_of(headers, name), beta))))
        # It is part of some signatures, and Bedrock compresses nothing.
        if (accepted := value_of(headers, "accept-encoding")) and not Signature.of(headers):
            headers = with_header(headers, "Accept-Encoding", readable_of(accepted))
        if body is not None:
            headers = [(name, value) for name, value in headers if name.lower() not in OF_THE_BODY]
            if self.asked_model is not None and body.get("model") != self.asked_model:
                path = self._provider.with_model(path, as_text(body.get("model")))
            path, body = self._provider.to_wire(path, self._provider.with_beta(body, beta) if beta else body)
            content = utf8(dumps(body))
            if not value_of(headers, "transfer-encoding"):
                headers = with_header(headers, "Content-Length", str(len(content)))
        url = self._destination.url(path)
        if not (self._destination.is_as_addressed and value_of(headers, "host")):
            headers = with_header(headers, "Host", Origin.of(url).name)
        if login := basic_login(urlsplit(url)):  # as in the SDKs, a user and password in the URL take the key's place
            headers = with_header(headers, "Authorization", login)
        return url, headers, content

    async def _signed(self, url: str, headers: Headers, content: bytes) -> Headers:
        """The headers with a new signature for AWS, if the agent's own no longer holds."""
        request, old = self._request, Signature.of(headers)
        is_same = _target_in(url) == request.target and content == request.content
        if old is None or (is_same and old.holds_for(request.headers, headers)):
            return headers
        return await self._signer.signed(old, request.method, url, headers, content)

    async def forward(self, body: Object | None, beta: str | None = None, watch: Watch | None = None) -> Response:
        url, headers, content = self._outgoing(body, beta)
        head, events, server = Response(), None, None
        try:
            headers = await self._signed(url, headers, content)
            # Some servers close a connection just after a stream, and a hidden turn follows too soon to notice.
            origin = Origin.of(url)
            server = (None if self.reached else self._idle.take(origin)) or await self._dial(origin)
            answer = await _ask(server, server.request(self._request.method, _target_in(url), headers), content)
            self.reached, given = True, text_headers(answer)
            head = Response(answer.status_code, [(n.lower(), v) for n, v in given if n.lower() not in NOT_KEPT])
            plain = Decompressor(value_of(given, "content-encoding")).feed
            if (framing := framing_of(head.headers)) is None:
                content = b"".join([plain(chunk) async for chunk in server.body()])
                self._original = head._replace(body=response_body(content)), content
                return self._original[0]
            events, parser = list[Event](), framing.parser()
            if watch:
                await watch(head, ())
            async for chunk in server.body():
                events += (arrived := parser.feed(plain(chunk)))
                if watch:
                    await watch(head, arrived)
            events += (arrived := parser.close())
            if watch and arrived:
                await watch(head, arrived)
            return head._replace(events=events)
        except asyncio.CancelledError:
            fault: Fault = "timeout" if self._timed_out() else "hangup"
        except (*TROUBLE, ValueError) as error:
            self.unreachable, fault = (None, "broken") if server else (error, "unreachable")
        finally:
            if server:
                self._idle.keep(server)
        return Response(fault=fault) if events is None else head._replace(events=events, fault=fault)

    def _timed_out(self) -> bool:
        return self.timeout is not None and time.monotonic() - self._last_sign >= TIMEOUT_SLACK * self.timeout

    @property
    def timeout(self) -> float | None:
        """The agent's own time-out in seconds, if its SDK tells it."""
        for name in ("x-stainless-read-timeout", "x-stainless-timeout"):
            with suppress(ValueError):
                return float(self._request.header(name))
        return None

    async def respond(self, response: Response) -> None:
        if response.fault == "timeout" and response.status is None:
            # The wait is not repeated. The hook turns this answer back into the client's own time-out.
            headers = [("content-type", "application/json"), ("x-replay-timeout", "1"), ("retry-after-ms", "1")]
            body = self._provider.error_body("replay: this request timed out when it was recorded")
            self._answer = 408, headers, utf8(dumps(body))
        elif response.status is None:
            await self.end(response.fault)
        else:
            content = self._original[1] if self._original and self._original[0] is response else body_bytes(response)
            self._answer = response.status, self._for_agent(response.headers), content

    def _for_agent(self, headers: Iterable[tuple[str, str]]) -> Headers:
        """A cassette may hold headers that HTTP cannot carry."""
        kept = [(n, v.strip()) for n, v in headers if n.lower() not in NOT_KEPT and HEADER.fullmatch(f"{n}:{v}")]
        here = self._destination.base_on_proxy
        return [(name, self._provider.header_for_agent(name, value, here)) for name, value in kept] if here else kept

    async def finish(self) -> None:
        if self._answer:
            await self._request.answer(*self._answer)

    async def begin(self, head: Response) -> None:
        self._stream_headers = head.headers
        headers = self._for_agent(head.headers)
        if head.fault == "timeout":
            headers.append(("x-replay-timeout", "stream"))  # the hook makes a time-out of the break to come
        with suppress(*TROUBLE):
            await self._request.agent.send(response_head(head.status or 200, headers))

    async def send(self, events: Sequence[Event]) -> None:
        if events:
            self._last_sign = time.monotonic()
            content = stream_bytes(self._stream_headers, events)
            with suppress(*TROUBLE):
                await self._request.agent.send(h11.Data(content))

    async def end(self, fault: Fault | None) -> None:
        if fault is None:
            with suppress(*TROUBLE):
                await self._request.agent.send(h11.EndOfMessage())
        else:
            self._answer = None  # the connection is closed on a response that has not ended


def with_header(headers: Headers, name: str, value: str) -> Headers:
    """The headers with this value for one of them, which keeps its place and its spelling."""
    places = [place for place, (each, _) in enumerate(headers) if each.lower() == name.lower()]
    if not places:
        return [*headers, (name, value)]
    changed = [header for place, header in enumerate(headers) if place not in places[1:]]
    changed[places[0]] = headers[places[0]][0], value
    return changed


def _target_in(url: str) -> str:
    """A URL's path and query. Only what HTTP cannot carry is quoted, since a signature may cover the rest."""
    return quote(re.sub(r"^\w+://[^/?]*/?", "/", url), safe=bytes(range(0x21, 0x7F)))


async def _ask(server: ServerWire, request: h11.Request, content: bytes) -> h11.Response:
    with suppress(OSError):  # a server that takes no more may have said why
        await server.send_whole(request, content)
    while isinstance(answer := await server.next_event(), h11.InformationalResponse):
        continue
    if not isinstance(answer, h11.Response):
        raise ConnectionResetError("the server gave no answer")
    return answer
