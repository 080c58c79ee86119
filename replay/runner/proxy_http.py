"""Turns HTTP requests into work for a run's engine. A URL that holds no run's token gets nothing."""

import asyncio
import hmac
import io
import logging
import socket
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import aiohttp
from aiohttp import web

from replay.apis import dialect_for
from replay.apis.http import credentials_in, fingerprint, target_of
from replay.apis.providers import PROVIDERS, UNSUPPORTED
from replay.engine.ports import Incoming
from replay.engine.relay import rejection
from replay.errors import InputError, ReplayError, UsageError
from replay.runner.connection import HttpConnection
from replay.runner.server import ServedRun
from replay.runner.upstream import unreachable
from replay.values import Json, TooDeepError, loads

MAX_REQUEST_BYTES = 64 * 2**20
GRACE_SECONDS = 0.2
HOOK = "hook"  # stands where a provider's name would, in the URL of a question from the tool hook
# aiohttp logs each client that goes away in mid-reply, which is the agent's own business.
QUIET = logging.Logger("replay.proxy", logging.CRITICAL)


class Handler:
    """The inside of a `ProxyServer`. `stop`, `drain` and `break_off` are for other threads."""

    def __init__(self, runs: Mapping[str, ServedRun]) -> None:
        self._runs = runs
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._stopping = asyncio.Event()

    def run(self, listener: socket.socket, ready: Callable[["Handler"], None]) -> None:
        asyncio.run(self._run(listener, ready))

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)

    def drain(self, run: ServedRun) -> None:
        asyncio.run_coroutine_threadsafe(_drain(run), self._loop).result()

    def break_off(self, run: ServedRun) -> None:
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
        runs = list(self._runs.values())
        run = next((each for each in runs if hmac.compare_digest(token.encode(), each.token.encode())), None)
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
        self, run: ServedRun, request: web.BaseRequest, content: bytes, name: str, path: str
    ) -> web.StreamResponse:
        provider, upstream = PROVIDERS[name], run.upstreams[name]
        headers, query = request.headers, request.rel_url.raw_query_string
        run.sink.keep_secret(credentials_in(headers.items()))
        asked = path + (f"?{query}" if query else "")
        connection = HttpConnection(request, content, provider, self._client, (upstream, asked, run.http_proxies[name]))
        if "/oauth/" in path:
            # A login is all credentials, so it is never recorded, and play needs none.
            live = run.engine.plan.calls_model
            await connection.respond(
                await connection.forward(None) if live else rejection(name, "a replay needs no login")
            )
            return connection.answer
        target = target_of(request.method, provider.common_path(path), query)
        dialect = dialect_for(target)
        parse = partial(run.bodies.parse, history_field=dialect.history_field) if dialect else loads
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


async def _drain(run: ServedRun) -> None:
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
