"""The requests of one run: model calls go to its engine, the hook's questions are answered, and the rest passes."""

import asyncio
import os
import re
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import h11

from replay.apis import dialect_for
from replay.apis.http import body_bytes, credentials_in, fingerprint
from replay.apis.providers import OTHER, PROVIDERS
from replay.apis.routing import model_paths, route_of
from replay.engine.ports import Incoming
from replay.engine.relay import rejection
from replay.errors import InputError, ReplayError
from replay.runner.aws_signing import Signature, Signer
from replay.runner.certificates import trusting_only
from replay.runner.client_way import ClientDialer, ClientWay
from replay.runner.compression import decompressed
from replay.runner.dialing import Dialer, IdleWires
from replay.runner.http_request import MAX_REQUEST_BYTES, HttpRequest
from replay.runner.model_connection import Destination, HttpConnection
from replay.runner.own_proxy import Origin
from replay.runner.request_body import BodyParser
from replay.runner.request_gate import RequestGate
from replay.runner.sandbox.dialing import InnerDialer
from replay.runner.upstream import public, unreachable
from replay.runner.url_variables import DUMMY_KEY
from replay.runner.wire import TROUBLE, DirectWire, Wire, first_of
from replay.tools.inject.replay_hook.link import DirectRequest, DirectResponse
from replay.values import SHAPE_ERRORS, Json, Object, TooDeepError, dumps, loads, utf8

GRACE_SECONDS = 0.2
HOOK = "hook"  # stands where a provider's name would, in the URL of a question from the tool hook
MODEL_PATH = re.compile(model_paths())

Reply = Callable[[], Awaitable[None]]  # gives the agent its answer


class NeedsConnection(Exception):
    """A request that was handed over directly is for another server, and has to be sent in the usual way."""


class ServedRun:
    """What the proxy's thread keeps for a run."""

    def __init__(self, gate: RequestGate) -> None:
        self.gate, self.hosts = gate, gate.hosts
        self.network = gate.sandbox.network if gate.sandbox else None
        self.dialer = InnerDialer(self.network) if self.network else Dialer(self.hosts.environment)
        self._has_started = gate.sandbox.has_started if gate.sandbox else _has_started
        self.is_served = True
        self.wires: set[Wire] = set()  # those that end with the run
        self.unread_tunnels: dict[Wire, str] = {}  # the agent's end of each, and the address that it leads to
        self._client_dialers: dict[str, Dialer] = {}  # by the number that the hook sends with a request
        self._failures: dict[str, OSError] = {}  # by address, why other traffic did not reach it
        self._parser = BodyParser()
        self._signer = Signer(gate.engine.journal)

    async def close(self) -> None:
        """When this returns, none of the run's requests is under way."""
        self.is_served = False
        if serving := self.gate.serving:
            _, late = await asyncio.wait(serving, timeout=GRACE_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
        for dialer in (self.dialer, *self._client_dialers.values()):
            dialer.idle.close()
        for wire in self.wires:
            wire.close()

    async def take_own(self, request: HttpRequest, run_url: str, name: str, path: str) -> None:
        """A request to the run's own address, where `name` is a provider's or `HOOK`."""
        if name not in (HOOK, *self.gate.upstreams):
            await request.answer(404)
        elif request.header("upgrade").lower() == "websocket":
            await _ask_for_http(request)
        elif (name, path) == (HOOK, "forward"):
            await self._take_from_hook(request)
        elif name == HOOK:
            await request.read()
            await self._for_the_engine(request, OTHER, partial(self._answer_hook, request, path))
        else:
            await request.read()
            asked = f"/{path}" + (f"?{request.query}" if request.query else "")
            provider = PROVIDERS[name]
            to = Destination(provider, self.gate.upstreams[name], asked, False, f"{run_url}/{name}")
            await self._for_the_engine(request, provider.name, partial(self._serve_own, request, to))

    async def take_directly(self, run_url: str, asked: DirectRequest) -> DirectResponse | None:
        """A request to the run's own address from a client in this process. None if it needs a connection after all."""
        method, target, headers, content = asked
        agent = DirectWire(content)
        texts = [(name.decode(), value.decode(errors="surrogateescape")) for name, value in headers]
        request = HttpRequest(agent, method.decode(), texts, None, target)
        _, _, name, path = [*request.path.split("/", 3), "", "", ""][:4]
        try:
            await self.take_own(request, run_url, name, path)
        except NeedsConnection:
            return None
        head = agent.sent[0] if agent.sent else None
        if not isinstance(head, h11.Response) or not isinstance(agent.sent[-1], h11.EndOfMessage):
            raise ConnectionError("the proxy broke off its answer")
        body = b"".join(event.data for event in agent.sent if isinstance(event, h11.Data))
        return head.status_code, head.reason, head.headers.raw_items(), body

    async def _take_from_hook(self, request: HttpRequest) -> None:
        """A request to another address, which the hook has brought here in plain HTTP."""
        url, dialer = request.header("x-replay-url"), self._dialer_for(request)
        try:
            request.address_to(url)
        except ValueError:
            await request.refuse(400, "the request's address is not valid")
        else:
            assert request.server is not None
            await self.take(request, request.server, dialer.idle)

    def _dialer_for(self, request: HttpRequest) -> Dialer:
        return self._client_dialers.get(request.header("x-replay-way"), self.dialer)

    async def take(self, request: HttpRequest, server: Origin, idle: IdleWires) -> None:
        """A request to any other address. `idle` has the connections that earlier ones of this client's left."""
        self.hosts.contacted[server.name] = None
        if request.header("upgrade").lower() == "websocket":
            await self._take_websocket(request, server, idle)
            return
        body, flaw = None, None
        if await request.read_if_json():
            try:
                body = self._json_of(request)
            except InputError as error:
                flaw = error
        url, client = server.url + request.path, request.header("user-agent")
        route = route_of(request.method, url, body, self.hosts.servers, client)
        if flaw and (route or (request.method == "POST" and MODEL_PATH.search(request.path))):
            await self._for_the_engine(request, route.provider if route else OTHER, partial(_raise, flaw))
        elif route is None and (token := self.hosts.logins.answer(url, bool(request.header("x-goog-api-client")))):
            await request.skip_the_rest()
            await request.answer(200, [("content-type", "application/json")], utf8(dumps(token)))
        elif route is None:
            plan = self.gate.engine.plan
            await self._pass_on(request, server, idle, may_upgrade=plan.calls_model or plan.sandboxed)
        else:
            if route.is_model_call:
                self.hosts.servers.add(route.server)
                self.hosts.add(server)
                self._failures.pop(server.address, None)
            # --upstream stands in for the APIs that we know.
            upstream = self.gate.upstreams.get(route.provider) if self.gate.has_one_upstream else None
            path = route.path + request.target.removeprefix(request.path)
            to = Destination(PROVIDERS[route.provider], upstream or route.base, path, is_as_addressed=not upstream)
            await request.read()
            await self._for_the_engine(request, route.provider, partial(self._serve, request, to, body))

    async def _take_websocket(self, request: HttpRequest, server: Origin, idle: IdleWires) -> None:
        if request.path.rstrip("/").endswith(("/responses", "/chat/completions")):
            await _ask_for_http(request)
        elif self.hosts.may_go_unread(server):
            self.hosts.passed_unread(server, "a WebSocket")
            await self._pass_on(request, server, idle, may_upgrade=True)
        else:
            self.hosts.refused(server, "a WebSocket")
            await request.refuse(403, "a play lets no WebSocket through")

    async def _pass_on(self, request: HttpRequest, server: Origin, idle: IdleWires, may_upgrade: bool) -> None:
        """If the server fails, so does the agent's connection. A status of ours would pass for the server's answer."""
        if isinstance(request.agent, DirectWire):
            raise NeedsConnection
        with self.reaching(server):
            onward = idle.take(server) or await self._dialer_for(request).http(server)
        self.wires.add(onward.wire)
        try:
            await request.pass_on(onward, may_upgrade)
        finally:
            self.wires.discard(onward.wire)
            idle.keep(onward)

    @contextmanager
    def reaching(self, server: Origin) -> Iterator[None]:
        """Keep why a server is not reached. The client only sees its connection reset, so the hook asks."""
        self._failures.pop(server.address, None)
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            self.hosts.not_reached(server, _cause_of(error))
            raise
        except OSError as error:
            self._failures[server.address] = error.with_traceback(None)
            raise

    def _failure_of(self, content: bytes) -> Object:
        """The arguments of the OSError that a client would have got for a URL, if its server was not reached."""
        with suppress(*SHAPE_ERRORS):
            error = self._failures[Origin.of(loads(content)["url"]).address]
            if error.errno is None or error.errno < 0:  # such as a name that is not known
                return {"arguments": list(error.args)}
            return {"arguments": [error.errno, os.strerror(error.errno)]}
        return {}

    async def _for_the_engine(self, request: HttpRequest, provider: str, work: Callable[[], Awaitable[Reply]]) -> None:
        """Do the work in a task that is cancelled if the agent hangs up, or if the run ends."""
        gate = self.gate

        async def serve() -> None:
            try:
                reply = await work()
            except ReplayError as error:
                gate.engine.fail(error)
                refusal = rejection(provider, str(error))
                reply = partial(request.answer, 400, refusal.headers, body_bytes(refusal))
            except Exception as error:
                gate.crash = gate.crash or error
                reply = partial(request.answer, 500)
            finally:
                gate.after_request()
            with suppress(*TROUBLE):
                await reply()

        size = await request.skip_the_rest()
        if size > MAX_REQUEST_BYTES:
            work = partial(_raise, _too_large(f"{size >> 20} MB"))
        if not self.is_served:
            return
        task = asyncio.create_task(serve())
        gate.serving.add(task)
        task.add_done_callback(gate.serving.discard)
        try:
            if isinstance(request.agent, DirectWire):
                await asyncio.wait([task])
            else:
                await first_of(asyncio.wait([task]), _hang_up(request.agent.wire))
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])

    async def _answer_hook(self, request: HttpRequest, question: str) -> Reply:
        answer = await self._answer_to(question, request.content)
        return partial(request.answer, 200, [("content-type", "application/json")], answer)

    async def answer_directly(self, question: str, content: bytes) -> bytes | None:
        """For a hook in this process. None if the question has ended the run, or it had ended."""
        gate, task = self.gate, asyncio.current_task()
        assert task is not None
        gate.serving.add(task)
        try:
            if len(content) > MAX_REQUEST_BYTES:
                raise _too_large(f"{len(content) >> 20} MB")
            return await self._answer_to(question, content)
        except ReplayError as error:
            gate.engine.fail(error)
        except Exception as error:
            gate.crash = gate.crash or error
        finally:
            gate.serving.discard(task)
            gate.after_request()
        return None

    async def _answer_to(self, question: str, content: bytes) -> bytes:
        answer: Object = {}
        if question == "model-host":
            self._add_reported(content)
        elif question == "failure":
            answer = self._failure_of(content)
        elif question == "way":
            answer = {"number": self._add_way(content)}
        else:
            answer = await self.gate.answer_hook(question, content)
        return utf8(dumps(answer))

    def _add_way(self, content: bytes) -> str:
        """The hook says how a client would reach its servers. Gives the number for that client's requests."""
        if self.network:
            return ""  # its proxy, its socket and its files would be the machine's, and not the sandbox's
        try:
            dialer = ClientDialer(self.hosts.environment, ClientWay(**loads(content)))
        except SHAPE_ERRORS as error:
            raise InputError(f"the hook named no way to a server: {error}") from None
        number = str(len(self._client_dialers))
        self._client_dialers[number] = dialer
        return number

    def _add_reported(self, content: bytes) -> None:
        """The hook names a host before it sends a model call there, and may say whom the client trusts."""
        try:
            fields = loads(content)
            server = Origin.of("https://" + fields["host"])
            if fields.get("verify") is False or fields.get("authorities"):
                authorities = None if fields.get("verify") is False else fields["authorities"]
                self.dialer.trust_by_address[server.address] = trusting_only(authorities)
        except SHAPE_ERRORS as error:
            raise InputError(f"the hook named no host of a model: {error}") from None
        self.read_from_now_on(server)

    def read_from_now_on(self, server: Origin) -> None:
        """A connection that a client keeps for later would carry its model call past us."""
        self.hosts.add(server)
        for wire, address in self.unread_tunnels.items():
            if address == server.address:
                wire.close()

    def _json_of(self, request: HttpRequest) -> Json:
        """The request's body if that is a JSON object. Raises an InputError for one that cannot be read."""
        try:
            content = decompressed(request.content, request.header("content-encoding"), MAX_REQUEST_BYTES)
        except ValueError as error:
            raise InputError(f"the agent sent a request whose body is {error}") from None
        if max(len(content), int(request.header("content-length") or 0)) > MAX_REQUEST_BYTES:
            raise _too_large(f"over {MAX_REQUEST_BYTES >> 20} MB")
        dialect = dialect_for(f"{request.method} {request.path}")
        try:
            body = self._parser.parse(content, dialect.history_field) if dialect else loads(content)
        except TooDeepError as error:
            raise InputError(f"the agent sent a request that cannot be recorded: {error}") from None
        except ValueError:
            return None
        return body if isinstance(body, dict) else None

    async def _serve_own(self, request: HttpRequest, to: Destination) -> Reply:
        return await self._serve(request, to, self._json_of(request))

    async def _serve(self, request: HttpRequest, to: Destination, body: Json) -> Reply:
        gate, provider, path = self.gate, to.provider, to.path.partition("?")[0]
        engine = gate.engine
        engine.journal.sink.keep_secret(credentials_in(request.onward_headers()))
        dialer = self._dialer_for(request) if to.is_as_addressed else self.dialer
        connection = HttpConnection(request, to, partial(dialer.http, for_model=True), dialer.idle, self._signer)
        if "/oauth/" in path:
            # A login is all credentials, so it is never recorded, and play needs none.
            needless = rejection(provider.name, "a replay needs no login")
            await connection.respond(await connection.forward(None) if engine.plan.calls_model else needless)
            return connection.finish
        target = provider.target_for(request.method, path, request.query, body)
        dialect = dialect_for(target)
        if dialect and engine.plan.may_change_calls and (signature := Signature.of(request.headers)):
            await self._signer.check(signature)  # before money is spent on a run that could not go on
        if body is None:
            body = fingerprint(request.content, request.header("content-type"))
        if dialect and body:
            body = provider.from_wire(to.path, body)
            connection.asked_model = body.get("model")
        caller = request.header("x-replay-caller") or None
        inside, thread_of = (_number(request.header(f"x-replay-{mark}")) for mark in ("inside", "thread-of"))
        incoming = Incoming(
            provider.name,
            target,
            body,
            retry=_is_retry(request),
            betas=request.header(provider.beta_header or "") or None,
            caller=caller,
            inside=inside or engine.tools.run_behind(caller, thread_of, self._has_started),
            path=to.path,
            timeout=connection.timeout,
            base=public(to.base) if engine.plan.calls_model else None,
            has_dummy_key=engine.plan.updates and DUMMY_KEY in f"{request.onward_headers()}{request.query}",
        )
        await gate.serve(incoming, connection)
        if connection.unreachable:
            gate.unreachable = unreachable(to.base, _cause_of(connection.unreachable))
        elif connection.reached and dialect:
            gate.unreachable = None
        return connection.finish


async def _ask_for_http(request: HttpRequest) -> None:
    """Codex tries a WebSocket first, and on this status it turns to HTTP at once."""
    await request.refuse(426, "model calls are served over HTTP, and not over a WebSocket")


async def _hang_up(agent: Wire) -> None:
    """Returns when the agent has closed its connection."""
    with suppress(OSError):
        while await agent.look_further():
            if len(agent.unread) > MAX_REQUEST_BYTES:
                return


async def _raise(error: ReplayError) -> Reply:
    raise error


def _too_large(size: str) -> InputError:
    return InputError(f"the agent sent a request of {size}, and the limit is {MAX_REQUEST_BYTES >> 20} MB")


def _cause_of(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        why = getattr(error, "verify_message", None) or error
        return f"its certificate is not trusted: {why}; SSL_CERT_FILE names the authorities to trust"
    return getattr(error, "strerror", None) or str(error) or "no answer in time"


def _is_retry(request: HttpRequest) -> bool:
    attempt = re.search(r"attempt=(\d+)", request.header("amz-sdk-request"))
    return request.header("x-stainless-retry-count") not in ("", "0") or bool(attempt and attempt[1] != "1")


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
