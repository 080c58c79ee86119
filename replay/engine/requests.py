"""A request of the agent: what the engine knows of it, and how its history is stored."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from replay.apis import DIALECTS
from replay.apis.base import Dialect, Key
from replay.apis.providers import PROVIDERS
from replay.apis.text_calls import task_after
from replay.engine.ports import Incoming
from replay.errors import InputError
from replay.model.entries import Exchange, Request, Response
from replay.model.turns import Turn
from replay.values import SHAPE_ERRORS, Json, Object, check_depth, dumps


class FollowUp(NamedTuple):
    """The text that the agent sent after a reply, as a user's message, and its place in the history."""

    message: int
    start: int  # in that message's text
    text: str
    known: int = 0  # how much of the message the model had been sent before


class SentRequest(NamedTuple):
    """A request to the model, with its messages spelt out."""

    request: Request
    messages: list[Object]


class OtherRequest(NamedTuple):
    """A request that is no turn. It has a `problem` if it is a model call that its dialect cannot read."""

    problem: str | None = None


@dataclass(eq=False)
class AgentRequest:
    """One model call of the agent, from its arrival until the agent has a reply. Retries belong to it.

    Only `Conversations` makes one or changes it.
    """

    incoming: Incoming  # the latest attempt
    dialect: Dialect
    body: Object  # with its whole history, also where the agent left that to the server
    record: Request  # as a cassette stores it
    conversation: int
    parent: "AgentRequest | None"  # the request whose reply this one continues
    raw: list[Object]  # its messages as the agent spelt them, kept until it is continued
    normal: list[Object]  # and normalised
    last_sent: SentRequest | None = None  # what the model got for the latest turn, if not the agent's own request
    turns: list[Turn] = field(default_factory=list)  # those hidden from the agent, then the one that it got
    key: Key = ()  # what tells its reply from others, as the agent repeats it. Empty if the agent leaves it out
    acts_in_text: bool = False  # the reply's text may hold a call
    follow_up: FollowUp | None = None  # what it adds to the parent's reply, if that is only text
    brings_result: bool = False  # that text is the result of the parent's calls
    answered_in_text: bool = False  # and its own calls got their result so
    resumed: Sequence[Object] = ()  # the paused reply that its own carries on. An agent may merge the two
    said: dict[int, list[str]] = field(default_factory=dict)  # what --say added, by the number of turns before it

    @property
    def previous_turn(self) -> Turn | None:
        request = self if self.turns else self.parent
        return request.turns[-1] if request else None

    @property
    def next_task(self) -> str | None:
        """What the user said in the same message as the result that it brings."""
        if self.turns or not (self.parent and self.follow_up):
            return None
        return task_after(self.parent.turns[-1], self.follow_up.text)

    @property
    def from_user(self) -> bool:
        if len(self.turns) in self.said:
            return True
        if self.turns:
            return False
        if self.brings_result:
            return self.next_task is not None
        return self.dialect.prompt(self.record.added, self.parent is None) is not None

    def ancestry(self) -> Iterator["AgentRequest"]:
        """This request, and then those that led to it."""
        request: AgentRequest | None = self
        while request:
            yield request
            request = request.parent

    def messages(self) -> list[Object]:
        return self.normal or self.record.messages()


def on_its_own(dialect: Dialect, incoming: Incoming) -> Request | None:
    """A request on its own, with its messages normalised. The engine deals with one that cannot be read."""
    try:
        settings, messages = dialect.split(dialect.history_copy().whole(incoming.body))
        dialect.setup(settings)
        return Request(dialect.name, incoming.target, settings, None, [dialect.normalise(each) for each in messages])
    except SHAPE_ERRORS:
        return None


def attempt_at(record: Request, incoming: Incoming, conversation: int = 0) -> Exchange:
    """The exchange for a request that has no response yet."""
    usual_path = PROVIDERS[incoming.provider].path_of(incoming.target)
    dialect = DIALECTS.get(record.api)
    return Exchange(
        record,
        Response(),
        conversation,
        retry=incoming.retry,
        inside=incoming.inside,
        betas=incoming.betas,
        path=None if incoming.path == usual_path else incoming.path,
        provider=None if dialect is None or dialect.provider == incoming.provider else incoming.provider,
        server=incoming.base,
    )


def refuse_deep(value: Json) -> None:
    """Raise if a part of a request is nested too deeply to be recorded."""
    try:
        check_depth(value)
    except ValueError as error:
        raise InputError(f"the agent sent a request that cannot be recorded: {error}") from None


def pieces_of(messages: list[Object], earlier: list[Object]) -> list[Object | range]:
    """Messages as ranges of earlier ones where they repeat them, and as themselves elsewhere."""
    if earlier and messages[: len(earlier)] == earlier:
        return [range(len(earlier)), *messages[len(earlier) :]]
    shared = sum(takewhile(bool, map(operator.eq, messages, earlier)))
    pieces: list[Object | range] = [range(shared)] if shared else []
    places: dict[str, list[int]] = {}
    for index in reversed(range(shared, len(earlier))):
        places.setdefault(dumps(earlier[index]), []).append(index)
    used = shared
    for message in messages[shared:]:
        found = places.get(dumps(message), [])
        while found and found[-1] < used:
            found.pop()
        if not found:
            pieces.append(message)
            continue
        start = found.pop()
        used = start + 1
        if pieces and isinstance(last := pieces[-1], range) and last.stop == start:
            start = last.start
            pieces.pop()
        pieces.append(range(start, used))
    return pieces


class References:
    """Replaces a message that only names a part of an earlier reply, as the Vercel AI SDK sends them, by that part."""

    def __init__(self) -> None:
        self._parts: dict[str, Object] = {}

    def remember(self, dialect: Dialect, shown: Object) -> None:
        self._parts.update(dialect.named_parts(shown))

    def read(self, dialect: Dialect, incoming: Incoming) -> Incoming:
        """The request as it is judged, matched and recorded."""
        try:
            body = self.spelt_out(dialect, incoming.body)
        except SHAPE_ERRORS:
            return incoming  # whoever reads it next says what is wrong with it
        return incoming if body is incoming.body else incoming._replace(body=body, spelt_out=True)

    def spelt_out(self, dialect: Dialect, body: Object) -> Object:
        """The body with the parts that it refers to. A reference to a part from outside the run stays."""
        history = dialect.history(body) if self._parts else []
        names = map(dialect.reference, history)
        found = {at: self._parts[name] for at, name in enumerate(names) if name in self._parts}
        if not found:
            return body
        return {**body, dialect.history_field: [found.get(at, message) for at, message in enumerate(history)]}
