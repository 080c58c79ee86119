"""Drives the engine with no agent and no network: to convert a recording, or to play a part that nobody asks for."""

from collections.abc import Iterable, Iterator, Sequence

from replay.apis import DIALECTS
from replay.engine.asides import unasked_asides
from replay.engine.engine import Engine
from replay.engine.playback import State
from replay.engine.ports import Incoming, Watch
from replay.engine.tape import RecordedRequest
from replay.errors import HookError
from replay.model.entries import Event, Exchange, Fault, Request, Response
from replay.model.run import Entry
from replay.values import Object


class MemorySink(list[Entry]):
    """A sink that only keeps its entries."""

    def __init__(self) -> None:
        super().__init__()
        self.secrets: set[str] = set()

    def write(self, entry: Entry) -> None:
        self.append(entry)

    def keep_secret(self, values: Iterable[str]) -> None:
        self.secrets.update(values)

    def scrub(self, text: str) -> str:
        return text


class OfflineConnection:
    """A connection whose model gives one known answer, and whose agent only keeps what it `received`."""

    def __init__(self, answer: Response | None = None) -> None:
        self.received = Response()
        self._answer = answer

    async def forward(self, body: Object | None, beta: str | None = None, watch: Watch | None = None) -> Response:
        if self._answer is None:
            raise HookError("the fork point lies inside a tool that calls a model; give --tools live to reach it")
        if watch and self._answer.events is not None:
            await watch(self._answer, self._answer.events)
        return self._answer

    async def respond(self, response: Response) -> None:
        self.received = response

    async def begin(self, head: Response) -> None:
        self.received = head._replace(events=())

    async def send(self, events: Sequence[Event]) -> None:
        self.received = self.received._replace(events=(*(self.received.events or ()), *events))

    async def end(self, fault: Fault | None) -> None:
        self.received = self.received._replace(fault=fault)


def serve_now(engine: Engine, incoming: Incoming, answer: Response | None = None) -> Response:
    """Serve one request, and give what the agent would have got. It needs no event loop, and works inside one."""
    connection = OfflineConnection(answer)
    serving = engine.serve(incoming, connection)
    try:
        serving.send(None)
    except StopIteration:
        return connection.received
    serving.close()
    raise RuntimeError("a request that is served offline cannot wait")


def incoming_for(exchange: Exchange, messages: list[Object] | None = None) -> Incoming:
    """The request of a recorded exchange, as the agent sent it. Give its `messages` if they are at hand."""
    request = exchange.request
    if request.is_model_call:
        dialect = DIALECTS[request.api]
        provider = exchange.provider or dialect.provider
        body = dialect.join(request.settings, messages or request.messages())
    else:
        provider, body = request.settings["provider"], request.settings["body"]
    incoming = Incoming(provider, request.target, body, betas=exchange.betas, inside=exchange.inside)
    return incoming._replace(path=exchange.path, base=exchange.server)


def rerun(engine: Engine) -> Iterator[tuple[Incoming, Response]]:
    """Make all the recorded requests again, and give each with what the agent would have got."""
    for incoming in requests_in(engine, engine.playback.tape.requests):
        yield incoming, serve_now(engine, incoming)


def play_the_rest(engine: Engine) -> None:
    """Play what the agent need not ask for: its asides, and what went on where an interrupted recording ends."""
    playback = engine.playback
    unasked = playback.loose_ends.left_unasked() if playback.loose_ends else []
    if not unasked and playback.is_following and (engine.plan.reuse_results or not engine.plan.forks):
        unasked = unasked_asides(playback.tape)
    for incoming in requests_in(engine, unasked):
        serve_now(engine, incoming)


def requests_in(engine: Engine, recorded: Sequence[RecordedRequest]) -> Iterator[Incoming]:
    """The recorded requests in their order, until they run out or the run is over. Serve each before the next."""
    latest: dict[Request, list[Object]] = {}  # the messages of each conversation's newest request
    with engine.playback.unattended():
        for _, _, request in sorted((turn, at, each) for at, each in enumerate(recorded) for turn, _ in each.left):
            if request.left and not engine.error and engine.playback.state is not State.GUARD_ACTED:
                yield incoming_for(request.first, _spell_out(request.request, latest))


def _spell_out(request: Request, latest: dict[Request, list[Object]]) -> list[Object]:
    """A request's whole history, built on that of the one before. From the start, it would take quadratic time."""
    if request not in latest:
        earlier = latest.pop(request.base, None) if request.base else None
        latest[request] = request.messages() if earlier is None else request.messages_after(earlier)
    return latest[request]
