"""One step of a trace, whichever tool wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from replay.importers.traces.messages import Message
from replay.model.turns import Part
from replay.model.usage import Usage
from replay.values import Json, Object

SpanKind = Literal["model", "tool", "agent", "other"]


@dataclass(frozen=True)
class Span:
    id: str
    parent_id: str = ""
    trace_id: str = ""
    name: str = ""
    kind: SpanKind = "other"
    start: float | None = None  # seconds since 1970; see `seconds_of`
    end: float | None = None
    error: str | None = None  # None unless it failed. It may fail and give no reason

    # Of a model call
    model: str = ""
    input: Sequence[Message] = ()
    output: Sequence[Message] = ()
    tools: Mapping[str, Object] = field(default_factory=dict)  # by name: name, description and parameters
    usage: Usage | None = None
    cost: float | None = None
    is_cut: bool = False  # messages were logged, but cut short, and are left out

    # Of a tool's run. Its own definition may be in `tools`.
    tool_name: str = ""
    call_id: str = ""
    arguments: Json = None
    result: str | None = None

    @cached_property
    def reply(self) -> list[Part]:
        return [part for message in self.output for part in message.parts]

    @property
    def fullness(self) -> tuple[int, bool]:
        """Higher for the better of two logs of one reply."""
        return sum(part.call is not None for part in self.reply), bool(self.reply)

    @cached_property
    def system(self) -> str:
        return "\n\n".join(each.text for each in self.input if each.role == "system")

    @cached_property
    def last_reply_at(self) -> int:
        """Where the input repeats the model's latest reply, or -1 if it has none."""
        return max((at for at, each in enumerate(self.input) if each.role == "assistant"), default=-1)

    @cached_property
    def repeated_reply(self) -> list[Part]:
        """The latest reply that the input repeats. It may be spread over several messages."""
        first = self.last_reply_at
        while first > 0 and self.input[first - 1].role == "assistant":
            first -= 1
        return [part for message in self.input[max(first, 0) : self.last_reply_at + 1] for part in message.parts]

    @property
    def new_input(self) -> Sequence[Message]:
        """The input since the latest reply in it."""
        return self.input[self.last_reply_at + 1 :]


def said_by_user(messages: Sequence[Message]) -> list[str]:
    return [message.text for message in messages if message.role == "user"]
