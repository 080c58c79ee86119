"""What the engine is given: requests, and the objects that do its I/O."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from replay.errors import ReplayError
from replay.model.entries import Edit, EditKind, Event, Fault, Response
from replay.model.run import Action, Entry, Moment
from replay.model.turns import ToolCall
from replay.values import Json, Object

Watch = Callable[[Response, Sequence[Event]], Awaitable[None]]  # gets a stream's head, and its events as they arrive


class Incoming(NamedTuple):
    """An HTTP request from the agent."""

    provider: str
    target: str
    body: Json
    retry: bool = False
    betas: str | None = None
    caller: str | None = None  # lets the hook say which request a tool call follows
    inside: int | None = None  # the tool run that makes it
    path: str | None = None  # what the agent put after the base URL
    spelt_out: bool = False  # `body` has the parts that the agent only referred to
    timeout: float | None = None  # the seconds of silence after which its client gives up, if it says
    base: str | None = None  # the base URL that a live call goes to, with no user or password
    has_dummy_key: bool = False  # the one that we gave to an agent that had none


class Connection(Protocol):
    """One request's way on to the model and back to the agent."""

    async def forward(self, body: Object | None, beta: str | None = None, watch: Watch | None = None) -> Response:
        """Call the model with this body, or with None as the agent sent it. Trouble comes back as a fault."""

    async def respond(self, response: Response) -> None:
        """Give the agent a whole response, or its fault."""

    async def begin(self, head: Response) -> None:
        """Start a stream to the agent. `head.fault` is how it will end, if that is known."""

    async def send(self, events: Sequence[Event]) -> None: ...

    async def end(self, fault: Fault | None) -> None: ...


class Sink(Protocol):
    """Where the entries of a run go."""

    def write(self, entry: Entry) -> None: ...

    def keep_secret(self, values: Iterable[str]) -> None: ...

    def scrub(self, text: str) -> str: ...


class Files(Protocol):
    """The folder that a run works in."""

    def turn_done(self, turn: int, recorded_turn: int | None) -> None:
        """A turn's tools have run. `recorded_turn` is its number on the tape, if it was replayed."""

    def check_restored(self) -> None:
        """Raise unless the folder is as the replayed turns left it."""


class Checkpoint(NamedTuple):
    """A place between two steps of a request: before the guards have their say, or with `actions` just after it."""

    moment: Moment
    conversation: int
    turn: int
    calls: Sequence[ToolCall]  # all of the turn's: about to run, or with the results of those that ran
    actions: Sequence[Action]  # what the guards decided. It is not carried out yet
    live: bool = False  # the run is off its tape, so it can be changed here
    text: str = ""  # of the reply whose calls are about to run
    pattern: str | None = None  # the run's own for calls in text
    offered: Sequence[str] = ()  # the names of the tools that the model had for that reply

    def takes(self, change: EditKind | Literal["refuse"]) -> bool:
        """Whether a change can take effect here. What the guards have judged stays as it is."""
        if not self.live or any(action.action == "stop" for action in self.actions):
            return False
        if change == "refuse":
            refused = {action.call for action in self.actions if action.action == "refuse"}
            return self.moment == "before_call" and len(refused) < len(self.calls)
        if change == "say":
            return self.moment == "after_call" or (self.moment == "before_turn" and not self.actions)
        moment = "before_call" if change == "args" else "after_call"
        return self.moment == moment and bool(self.calls) and not self.actions


class Interrupted(ReplayError):
    """Ends a run because its user wants that, so it is no problem of the run's."""

    def __init__(self) -> None:
        super().__init__("the run was interrupted")


Sleep = Callable[[float], Awaitable[None]]

# Pauses the run at a checkpoint for as long as it likes. The actions that it gives count as a guard's would. The edits
# that it gives must pass `check_at`. It may raise `Interrupted`.
Pause = Callable[[Checkpoint], Awaitable[Sequence[Action | Edit]]]


# What stands between the agent and the engine, and changes requests on their way in.

Serve = Callable[[Incoming, Connection], Awaitable[None]]
AnswerHook = Callable[[str, bytes], Awaitable[Object]]  # takes the name of the hook's question, and its JSON


class ChangedRequest:
    """The connection of a request whose body was changed, so that the model gets that body and not the agent's."""

    def __init__(self, connection: Connection, body: Object | None) -> None:
        self._connection = connection
        self._body = body

    async def forward(self, body: Object | None, beta: str | None = None, watch: Watch | None = None) -> Response:
        return await self._connection.forward(self._body if body is None else body, beta, watch)

    async def respond(self, response: Response) -> None:
        await self._connection.respond(response)

    async def begin(self, head: Response) -> None:
        await self._connection.begin(head)

    async def send(self, events: Sequence[Event]) -> None:
        await self._connection.send(events)

    async def end(self, fault: Fault | None) -> None:
        await self._connection.end(fault)
