"""The proxy's HTTP, on aiohttp: requests from the agent, and calls to the model. A URL with no run's token gets 404."""

import asyncio
import hmac
import io
import json
import logging
import re
import secrets
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp import web
from yarl import URL

from replay.apis import dialect_for, http
from replay.apis.http import body_bytes, credentials_in, fingerprint, framing_of, response_body, target_of
from replay.apis.providers import PROVIDERS, UNSUPPORTED, Provider
from replay.engine.ports import Incoming, Watch
from replay.engine.relay import rejection
from replay.errors import InputError, ReplayError, UsageError
from replay.model.entries import Event, Fault, Response
from replay.runner.request_gate import RequestGate
from replay.runner.upstream import unreachable
from replay.values import Json, Object, TooDeepError, as_text, dumps, loads, utf8

MAX_REQUEST_BYTES = 64 * 2**20
GRACE_SECONDS = 0.2
HOOK = "hook"  # stands where a provider's name would, in the URL of a question from the tool hook
# aiohttp logs each client that goes away in mid-reply, which is the agent's own business.
QUIET = logging.Logger("replay.proxy", logging.CRITICAL)
# These describe one connection or one encoding of the body, and we make our own of both.
NOT_PASSED_ON = {
    *("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade"),
    *("expect", "transfer-encoding", "content-length", "content-encoding", "accept-encoding", "date", "server"),
}
LARGE_BYTES = 2**20  # aiohttp wants larger bodies as a stream
TIMEOUT_SLACK = 0.9  # a client's clock starts a little before ours
RECENT_HISTORIES = 8  # an agent with more conversations at once is served more slowly
SPACE = r"[ \t\n\r]*"
BEFORE_FIRST, BEFORE_NEXT = re.compile(rf"{SPACE}(?=\{{)"), re.compile(rf"{SPACE},{SPACE}(?=\{{)")
_value_at = json.JSONDecoder().raw_decode


class Handler:
    """Turns HTTP requests into work for a run's engine. `stop`, `drain` and `break_off` are for other threads."""

    def __init__(self, runs: Mapping[str, RequestGate]) -> None:
        self._runs = runs
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._parsers: WeakKeyDictionary[RequestGate, BodyParser] = WeakKeyDictionary()
        self._stopping = asyncio.Event()

    def run(self, listener: socket.socket, ready: Callable[["Handler"], None]) -> None:
        asyncio.run(self._run(listener, ready))

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)

    def drain(self, run: RequestGate) -> None:
        asyncio.run_coroutine_threadsafe(_drain(run), self._loop).result()

    def break_off(self, run: RequestGate) -> None:
        self._loop.call_soon_threadsafe(_cancel, run.serving)

    async def _run(self, listener: socket.socket, ready: Callable[["Handler"], None]) -> None:
        self._loop = asyncio.get_running_loop()
        server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, logger=QUIET, read_bufsize=MAX_REQUEST_BYTES
        )
        runner = web.ServerRunner(server, shutdown_timeout=GRACE_SECONDS)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        ready(self)
        try:
            await self._stopping.wait()
        finally:
            await runner.cleanup()
            for session in self._sessions.values():
                await session.close()

    def _client(self, new_connection: bool) -> aiohttp.ClientSession:
        if new_connection not in self._sessions:
            self._sessions[new_connection] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=new_connection),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._sessions[new_connection]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        _, token, provider, path = [*request.rel_url.raw_path.split("/", 3), "", "", ""][:4]
        runs = list(self._runs.items())
        run = next((each for known, each in runs if hmac.compare_digest(token.encode(), known.encode())), None)
        if run is None or ".." in request.path.split("/") or provider not in (HOOK, *run.upstreams, *UNSUPPORTED):
            return web.Response(status=404)
        task = asyncio.current_task()
        assert task is not None
        run.serving.add(task)
        try:
            content = await _read(request)
            if provider == HOOK:
                return web.json_response(await run.answer_hook(path, content))
            if provider in UNSUPPORTED:
                raise UsageError(UNSUPPORTED[provider].refusal)
            return await self._serve(run, request, content, provider, "/" + path)
        except ReplayError as error:
            run.engine.fail(error)
            refusal = rejection(provider if provider in PROVIDERS else next(iter(PROVIDERS)), str(error))
            return web.json_response(refusal.body, status=400, headers=dict(refusal.headers[1:]))
        except ConnectionError:
            raise
        except Exception as error:
            run.crash = run.crash or error
            raise
        finally:
            run.serving.discard(task)
            run.after_request()

    async def _serve(
        self, run: RequestGate, request: web.BaseRequest, content: bytes, name: str, path: str
    ) -> web.StreamResponse:
        provider, upstream = PROVIDERS[name], run.upstreams[name]
        headers, query = request.headers, request.rel_url.raw_query_string
        run.engine.journal.sink.keep_secret(credentials_in(headers.items()))
        asked = path + (f"?{query}" if query else "")
        route = upstream, asked, run.http_proxies.get(name)
        connection = HttpConnection(request, content, provider, self._client, route)
        if "/oauth/" in path:
            # A login is all credentials, so it is never recorded, and play needs none.
            live = run.engine.plan.calls_model
            await connection.respond(
                await connection.forward(None) if live else rejection(name, "a replay needs no login")
            )
            return connection.answer
        target = target_of(request.method, provider.common_path(path), query)
        dialect = dialect_for(target)
        parser = self._parsers.get(run) or self._parsers.setdefault(run, BodyParser())
        parse = partial(parser.parse, history_field=dialect.history_field) if dialect else loads
        body = _body(content, headers.get("content-type", ""), parse)
        if dialect and body:
            body = provider.from_wire(asked, body)
            connection.asked_model = body.get("model")
        caller = headers.get("x-replay-caller")
        inside, thread_of = (_number(headers.get(f"x-replay-{mark}", "")) for mark in ("inside", "thread-of"))
        incoming = Incoming(
            name,
            target,
            body,
            retry=headers.get("x-stainless-retry-count", "0") != "0",
            betas=",".join(headers.getall(provider.beta_header or "", ())) or None,
            caller=caller,
            inside=inside or run.engine.tools.run_behind(caller, thread_of, _has_started),
            path=asked,
            timeout=connection.timeout,
        )
        await run.serve(incoming, connection)
        if failure := connection.unreachable:
            run.unreachable = unreachable(upstream, getattr(failure, "strerror", None) or failure)
        elif connection.reached and dialect:
            run.unreachable = None
        return connection.answer


def _number(header: str) -> int | None:
    return int(header) if header.isdecimal() else None


def _has_started(ancestor: int, process: int) -> bool:
    if ancestor == process:
        return False
    import psutil

    try:
        return any(parent.pid == ancestor for parent in psutil.Process(process).parents())
    except psutil.Error:
        return False


def _cancel(tasks: Iterable[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()


async def _drain(run: RequestGate) -> None:
    if run.serving:
        _, late = await asyncio.wait(run.serving, timeout=GRACE_SECONDS)
        _cancel(late)
        await asyncio.gather(*late, return_exceptions=True)


async def _read(request: web.BaseRequest) -> bytes:
    content, size = io.BytesIO(), 0
    try:
        async for chunk in request.content.iter_any():
            size += len(chunk)
            # The rest is read and dropped, or the client would see a broken connection and retry.
            if max(size, request.content_length or 0) <= MAX_REQUEST_BYTES:
                content.write(chunk)
    except web.RequestPayloadError:
        encoding = request.headers.get("content-encoding", "identity")
        raise InputError(f"the agent sent a request whose body is not valid {encoding:.20}") from None
    if size > MAX_REQUEST_BYTES:
        raise InputError(f"the agent sent a request of {size >> 20} MB, and the limit is {MAX_REQUEST_BYTES >> 20} MB")
    return content.getvalue()


def _body(content: bytes, content_type: str, parse: Callable[[bytes], Json]) -> Json:
    try:
        body = parse(content)
    except TooDeepError as error:
        raise InputError(f"the agent sent a request that cannot be recorded: {error}") from None
    except ValueError:
        body = None
    return body if isinstance(body, dict) else fingerprint(content, content_type)


# One request of the agent, on to the model and back.


class HttpConnection:
    """The engine's `Connection` over aiohttp. When the engine is done, `answer` is what the handler returns."""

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
        self._stream_headers: Sequence[tuple[str, str]] = ()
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
                if (framing := framing_of(kept)) is None:
                    content = await upstream.read()
                    self._original = head._replace(body=response_body(content)), content
                    return self._original[0]
                events, parser = list[Event](), framing.parser()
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
        """The agent's own time-out in seconds, if its SDK tells it."""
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
        self._stream_headers = head.headers
        self.answer = web.StreamResponse(status=head.status or 200, headers=head.headers)
        if head.fault == "timeout":
            self.answer.headers["x-replay-timeout"] = "stream"  # the hook makes a time-out of the break to come
        with suppress(ConnectionError):
            await self.answer.prepare(self._request)

    async def send(self, events: Sequence[Event]) -> None:
        if events:
            self._last_sign = time.monotonic()
            with suppress(ConnectionError):
                await self.answer.write(http.stream_bytes(self._stream_headers, events))

    async def end(self, fault: Fault | None) -> None:
        if fault is None:
            with suppress(ConnectionError):
                await self.answer.write_eof()
        elif self._request.transport is not None:
            self._request.transport.close()


async def _slices(content: bytes) -> AsyncIterator[memoryview]:
    """A large body in pieces that are not copied. aiohttp would first copy the whole of a `BytesIO`."""
    for start in range(0, len(content), LARGE_BYTES):
        yield memoryview(content)[start : start + LARGE_BYTES]


# The body of a model call repeats the whole history, so only the messages that are new are parsed.


class History(NamedTuple):
    """The messages of a body, and the bytes that spell them."""

    spelling: memoryview
    sizes: list[int]  # the bytes of no message, of the first one, of the first two, and so on
    messages: list[Object]

    def repeated_in(self, content: bytes, start: int) -> int:
        """How many of its first messages the content spells alike from `start` on."""
        least, most = 0, len(self.messages)
        while least < most:
            middle = (least + most + 1) // 2
            if content.startswith(self.spelling[self.sizes[least] : self.sizes[middle]], start + self.sizes[least]):
                least = middle
            else:
                most = middle - 1
        return least


NO_HISTORY = History(memoryview(b""), [0], [])


class BodyParser:
    """Parses model calls as `loads` would. Bodies share the messages that they repeat, so nobody may change one."""

    def __init__(self) -> None:
        self._recent: deque[History] = deque(maxlen=RECENT_HISTORIES)
        self._placeholder = secrets.token_hex(16)

    def parse(self, content: bytes, history_field: str) -> Json:
        if opening := re.search(rf'"{history_field}"{SPACE}:{SPACE}\['.encode(), content):
            with suppress(ValueError, RecursionError):
                return self._parse_around(content, history_field, opening.end())
        return loads(content)

    def _parse_around(self, content: bytes, field: str, start: int) -> Object:
        """Raises a ValueError unless the list that opens just before `start` is the body's history."""
        counts = [each.repeated_in(content, start) for each in self._recent]
        known = max(counts, default=0)
        earlier = self._recent[counts.index(known)] if known else NO_HISTORY
        sizes, messages = earlier.sizes[: known + 1], earlier.messages[:known]
        for size, message in _messages_in(content[start + sizes[-1] :], BEFORE_NEXT if known else BEFORE_FIRST):
            sizes.append(sizes[-1] + size)
            messages.append(message)
        end = start + sizes[-1]

        # The rest is parsed with a word that no agent can know in the place of the messages. If the field then holds
        # just that word, the list was the history, and not something else in the body that looked like it.
        body = loads(b'%b"%b"%b' % (content[:start], self._placeholder.encode(), content[end:]))
        if not isinstance(body, dict) or body.get(field) != [self._placeholder]:
            raise ValueError("the list is not the history")

        if known > len(earlier.messages) / 2:  # the same conversation, and not another with the same opening
            del self._recent[counts.index(known)]
        self._recent.append(History(memoryview(content)[start:end], sizes, messages))
        return body | {field: list(messages)}


def _messages_in(content: bytes, separator: re.Pattern[str]) -> Iterator[tuple[int, Object]]:
    """The objects with which the content begins, each with the bytes that it and its separator take."""
    text, start = content.decode(), 0
    while before := separator.match(text, start):
        message, end = _value_at(text, before.end())
        yield len(text[start:end].encode()), message
        start, separator = end, BEFORE_NEXT
