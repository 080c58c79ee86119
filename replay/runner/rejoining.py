"""Lets a paused request outlive its connection, so that the agent's retry takes its place and costs nothing."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from replay.apis import dialect_for
from replay.engine.ports import Checkpoint, Connection, Incoming, Pause, Serve, Watch
from replay.model.entries import Edit, Event, Fault, Response
from replay.model.run import Action
from replay.values import Object

RETRY_SECONDS = 75  # for which a retry is awaited. The SDKs wait up to 8 between attempts, and some frameworks 60
KEEP_ALIVE_SECONDS = 2.0


class _LastingConnection:
    """The engine's connection for one request. It leads to the agent's latest attempt."""

    def __init__(self, incoming: Incoming, connection: Connection) -> None:
        self.incoming = incoming
        self.has_paused = False
        self._connection = connection
        self._attended = asyncio.Event()
        self._attended.set()
        self._head: Response | None = None
        self._sent: list[Event] = []

    def is_retried_by(self, incoming: Incoming) -> bool:
        same_place = (incoming.provider, incoming.target) == (self.incoming.provider, self.incoming.target)
        return same_place and incoming.body == self.incoming.body

    def hang_up(self) -> None:
        self._attended.clear()

    async def pick_up(self, connection: Connection) -> None:
        """A stream starts again from its head. More of it may come while that is being sent."""
        if self._head:
            await connection.begin(self._head)
        done = 0
        while events := self._sent[done:]:
            done += len(events)
            await connection.send(events)
        self._connection = connection
        self._attended.set()

    async def keep_alive(self) -> None:
        """No SDK retries a stream that has begun, so that must never fall silent for as long as its time-out."""
        self.has_paused = True
        dialect = dialect_for(self.incoming.target)
        while dialect and self._head:
            if self._attended.is_set():
                await self._connection.send([dialect.stream.keep_alive])
            await asyncio.sleep(min(KEEP_ALIVE_SECONDS, (self.incoming.timeout or KEEP_ALIVE_SECONDS * 4) / 4))

    async def _agent(self) -> Connection:
        await self._attended.wait()
        return self._connection

    async def forward(self, body: Object | None, beta: str | None = None, watch: Watch | None = None) -> Response:
        return await (await self._agent()).forward(body, beta, watch)  # nothing is spent on an agent that has gone

    async def respond(self, response: Response) -> None:
        await (await self._agent()).respond(response)

    async def begin(self, head: Response) -> None:
        self._head = head
        if self._attended.is_set():
            await self._connection.begin(head)

    async def send(self, events: Sequence[Event]) -> None:
        self._sent += events
        if self._attended.is_set():
            await self._connection.send(events)

    async def end(self, fault: Fault | None) -> None:
        await (await self._agent()).end(fault)


_current: ContextVar[_LastingConnection | None] = ContextVar("lasting connection", default=None)


def kept_open(pause: Pause) -> Pause:
    """The same pause, for an engine that stands behind `Rejoining`."""

    async def pausing(point: Checkpoint) -> Sequence[Action | Edit]:
        if (lasting := _current.get()) is None:
            return await pause(point)
        keeping = asyncio.create_task(lasting.keep_alive())  # it only starts if the pause really waits
        try:
            return await pause(point)
        finally:
            keeping.cancel()

    return pausing


class Rejoining:
    """Serves each request in a task of its own, which goes on if the agent hangs up once there has been a pause."""

    def __init__(
        self, serve: Serve, serving: "set[asyncio.Task[object]]", on_retry: Callable[[Incoming, Incoming], None]
    ) -> None:
        """`serving` has the tasks that end with the run. `on_retry` gets a request, and the retry that joins it."""
        self._serve, self._serving, self._on_retry = serve, serving, on_retry
        self._left: dict[_LastingConnection, tuple[asyncio.Task[None], asyncio.TimerHandle]] = {}

    async def serve(self, incoming: Incoming, connection: Connection) -> None:
        retried = next((lasting for lasting in self._left if lasting.is_retried_by(incoming)), None)
        lasting = retried or _LastingConnection(incoming, connection)
        task = self._take_back(lasting) if retried else self._start(lasting)
        try:
            if retried:
                self._on_retry(lasting.incoming, incoming)
                await lasting.pick_up(connection)
            await asyncio.shield(task)
        except asyncio.CancelledError:
            if lasting.has_paused and not (task.done() or task.cancelling()):
                lasting.hang_up()
                self._left[lasting] = task, asyncio.get_running_loop().call_later(RETRY_SECONDS, self._give_up, lasting)
                raise
            if not task.cancelling():
                task.cancel()
            await task

    def _start(self, lasting: _LastingConnection) -> asyncio.Task[None]:
        async def serve() -> None:
            _current.set(lasting)
            await self._serve(lasting.incoming, lasting)

        def forget(task: asyncio.Task[None]) -> None:
            self._serving.discard(task)
            if lasting in self._left:
                self._take_back(lasting)

        task = asyncio.create_task(serve())
        self._serving.add(task)
        task.add_done_callback(forget)
        return task

    def _take_back(self, lasting: _LastingConnection) -> asyncio.Task[None]:
        task, timer = self._left.pop(lasting)
        timer.cancel()
        return task

    def _give_up(self, lasting: _LastingConnection) -> None:
        self._take_back(lasting).cancel()
