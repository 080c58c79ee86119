"""A request of the agent, as the engine holds it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from replay.apis.base import Dialect, Key
from replay.apis.text_calls import task_after
from replay.engine.ports import Incoming
from replay.model.entries import Request
from replay.model.run import Action, Turn
from replay.values import Object


class Sequel(NamedTuple):
    """What the agent wrote after a reply as a user's text, and where that stands among its messages."""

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
    """One model call of the agent, from its arrival until the agent has a reply. Retries belong to it."""

    incoming: Incoming  # the latest attempt
    dialect: Dialect
    body: Object  # with its whole history, also where the agent left that to the server
    record: Request  # as a cassette stores it
    conversation: int
    parent: "AgentRequest | None"  # the request whose reply this one continues
    raw: list[Object]  # its messages as the agent spelt them, kept until it is continued
    normal: list[Object]  # and normalised
    last_sent: SentRequest | None = (
        None  # what the model got for the latest turn, where that was not the agent's request
    )
    turns: list[Turn] = field(default_factory=list)  # those hidden from the agent, then the one that it got
    curations: list[Action] = field(default_factory=list)  # decided on, and not yet carried out
    key: Key = ()  # what tells its reply from others, as the agent repeats it. Empty if the agent leaves it out
    acts_in_text: bool = False  # the reply's text may hold a call
    sequel: Sequel | None = None  # what it adds to the parent's reply, if that is only text
    brings_result: bool = False  # that text is the result of the parent's calls
    answered_in_text: bool = False  # and its own calls got their result so
    resumed: Sequence[Object] = ()  # the paused reply that its own carries on. An agent may merge the two
    said: dict[int, list[str]] = field(default_factory=dict)  # by an edit, after so many of its turns
    retries: int = 0  # those that the proxy has made since the last turn

    @property
    def previous_turn(self) -> Turn | None:
        request = self if self.turns else self.parent
        return request.turns[-1] if request else None

    @property
    def next_task(self) -> str | None:
        """What the user said in the same message as the result that it brings."""
        if self.turns or not (self.parent and self.sequel):
            return None
        return task_after(self.parent.turns[-1], self.sequel.text)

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
