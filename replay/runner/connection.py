"""The engine's `Connection` over aiohttp: one request of the agent, on to the model and back."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from replay.apis import http
from replay.apis.http import body_bytes, is_stream, response_body
from replay.apis.providers import Provider
from replay.engine.ports import Watch
from replay.model.entries import Event, Fault, Response
from replay.values import Json, Object, as_text, dumps, utf8

# These describe one connection or one encoding of the body, and we make our own of both.
NOT_PASSED_ON = {
    *("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade"),
    *("expect", "transfer-encoding", "content-length", "content-encoding", "accept-encoding", "date", "server"),
}
LARGE_BYTES = 2**20  # aiohttp wants larger bodies as a stream
TIMEOUT_SLACK = 0.9  # a client's clock starts a little before ours


class HttpConnection:
    """After the engine is done with it, `answer` is what the handler returns."""

    def __init__(
        self,
        request: web.BaseRequest,
        content: bytes,
        provider: Provider,
        client: Callable[[bool], aiohttp.ClientSession],
        route: tuple[str, str, str | None],
    ) -> None:
        """`client` is told if a new connection is needed. `route` is the upstream, the path there and an HTTP proxy."""
        self.unreachable: Exception | None = None
        self.reached = False
        self.answer: web.StreamResponse = web.Response(status=500)
        self._request = request
        self._content = content
        self._provider = provider
        self._client = client
        self._route = route
        self.asked_model: Json = None  # what the agent's request names
        self._original: tuple[Response, bytes] | None = None
        self._last_sign = time.monotonic()

    async def forward(self, body: Object | None, beta: str | None = None, watch: Watch | None = None) -> Response:
        given = self._request.headers
        names = (name for name in map(str.lower, given) if name not in NOT_PASSED_ON and "x-replay-" not in name)
        headers = {name: ",".join(given.getall(name)) for name in names}  # a header may come on several lines
        if beta and (name := self._provider.beta_header):
            headers[name] = ",".join(filter(None, (headers.get(name), beta)))
        (base, path, proxy), content = self._route, self._content
        if body is not None:
            headers.pop("idempotency-key", None)
            if self.asked_model is not None and body.get("model") != self.asked_model:
                path = self._provider.with_model(path, as_text(body.get("model")))
            path, body = self._provider.to_wire(path, body)
            content = utf8(dumps(body))
        url = self._provider.url(base, path)
        if URL(url).user is not None:
            headers.pop("authorization", None)  # as in the SDKs, a user and password in the URL take its place
        if content:
            headers["content-length"] = str(len(content))
        head, events = Response(), None
        try:
            # Some servers close a connection just after a stream, and a hidden turn follows too soon to notice.
            async with self._client(self.reached).request(
                self._request.method,
                URL(url, encoded=True),
                data=(content or None) if len(content) < LARGE_BYTES else _slices(content),
                headers=headers,
                proxy=proxy,
                allow_redirects=False,
            ) as upstream:
                self.reached = True
                kept = [(n.lower(), v) for n, v in upstream.headers.items() if n.lower() not in NOT_PASSED_ON]
                head = Response(upstream.status, kept)
                if not is_stream(kept):
                    content = await upstream.read()
                    self._original = head._replace(body=response_body(content)), content
                    return self._original[0]
                events, parser = list[Event](), http.EventParser()
                if watch:
                    await watch(head, ())
                async for chunk in upstream.content.iter_any():
                    events += (arrived := parser.feed(chunk))
                    if watch:
                        await watch(head, arrived)
                events += (arrived := parser.close())
                if watch and arrived:
                    await watch(head, arrived)
                return head._replace(events=events)
        except asyncio.CancelledError:
            fault: Fault = "timeout" if self._timed_out() else "hangup"
        except aiohttp.ClientConnectorError as error:
            self.unreachable, fault = error, "unreachable"
        except (aiohttp.ClientError, OSError, ValueError):
            fault = "broken"
        return Response(fault=fault) if events is None else head._replace(events=events, fault=fault)

    def _timed_out(self) -> bool:
        return self.timeout is not None and time.monotonic() - self._last_sign >= TIMEOUT_SLACK * self.timeout

    @property
    def timeout(self) -> float | None:
        """The client's own, in seconds, where its SDK tells."""
        for name in ("x-stainless-read-timeout", "x-stainless-timeout"):
            with suppress(KeyError, ValueError):
                return float(self._request.headers[name])
        return None

    async def respond(self, response: Response) -> None:
        if response.fault == "timeout" and response.status is None:
            # The wait is not repeated. The hook turns this answer back into the client's own time-out.
            marks = {"x-replay-timeout": "1", "retry-after-ms": "1"}
            body = self._provider.error_body("replay: this request timed out when it was recorded")
            self.answer = web.json_response(body, status=408, headers=marks)
        elif response.status is None:
            await self.end(response.fault)
        else:
            content = self._original[1] if self._original and self._original[0] is response else body_bytes(response)
            here = self._base_url()
            headers = [(name, self._provider.header_for_agent(name, value, here)) for name, value in response.headers]
            self.answer = web.Response(status=response.status, headers=headers, body=content)

    def _base_url(self) -> str:
        """The provider's base URL on the proxy."""
        host, port = self._request.get_extra_info("sockname", ("", 0))
        return f"http://{host}:{port}" + "/".join(self._request.rel_url.raw_path.split("/")[:3])

    async def begin(self, head: Response) -> None:
        self.answer = web.StreamResponse(status=head.status or 200, headers=head.headers)
        if head.fault == "timeout":
            self.answer.headers["x-replay-timeout"] = "stream"  # the hook makes a time-out of the break to come
        with suppress(ConnectionError):
            await self.answer.prepare(self._request)

    async def send(self, events: Sequence[Event]) -> None:
        if events:
            self._last_sign = time.monotonic()
            with suppress(ConnectionError):
                await self.answer.write(b"".join(map(http.encode, events)))

    async def end(self, fault: Fault | None) -> None:
        if fault is None:
            with suppress(ConnectionError):
                await self.answer.write_eof()
        elif self._request.transport is not None:
            self._request.transport.close()


async def _slices(content: bytes) -> AsyncIterator[memoryview]:
    """Views, because aiohttp would first copy the whole of a `BytesIO`."""
    for start in range(0, len(content), LARGE_BYTES):
        yield memoryview(content)[start : start + LARGE_BYTES]
