"""One step of a trace, whichever tool wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from replay.apis import DIALECTS
from replay.apis.parts import Part, text_of
from replay.model.run import SYSTEM_ROLES
from replay.model.usage import Usage
from replay.values import Json, Object

SpanKind = Literal["model", "tool", "agent", "other"]
YEAR_5000 = 1e11  # in seconds. A larger time is in a smaller unit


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

    # Of a model call. Messages are those of OpenAI Chat, and a tool's message may have `is_error`.
    model: str = ""
    input: Sequence[Object] = ()
    output: Sequence[Object] = ()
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
        return [part for message in self.output for part in parts_of(message)]

    @property
    def fullness(self) -> tuple[int, bool]:
        """Higher for the better of two logs of one reply."""
        return sum(part.call is not None for part in self.reply), bool(self.reply)

    @cached_property
    def system(self) -> str:
        return "\n\n".join(text_of(each.get("content")) for each in self.input if each.get("role") in SYSTEM_ROLES)

    @cached_property
    def echo_at(self) -> int:
        """Where the input repeats the model's latest reply, or -1 if it has none."""
        return max((at for at, each in enumerate(self.input) if each.get("role") == "assistant"), default=-1)

    @cached_property
    def echo(self) -> list[Part]:
        """That reply, which may be spread over several messages."""
        first = self.echo_at
        while first > 0 and self.input[first - 1].get("role") == "assistant":
            first -= 1
        return [part for message in self.input[max(first, 0) : self.echo_at + 1] for part in parts_of(message)]

    @property
    def new_input(self) -> Sequence[Object]:
        """The input since that reply."""
        return self.input[self.echo_at + 1 :]


def parts_of(message: Object) -> list[Part]:
    chat = DIALECTS["chat"]
    return [chat.read_part(part) for part in chat.message_parts(message)]


def said_by_user(messages: Sequence[Object]) -> list[str]:
    return [text_of(message.get("content")) for message in messages if message.get("role") == "user"]


def seconds_of(time: Json) -> float | None:
    """A time in ISO 8601, or a count of seconds, milliseconds, microseconds or nanoseconds since 1970."""
    if time is None or time == "":
        return None
    try:
        if isinstance(time, str) and not time.replace(".", "", 1).isdecimal():
            moment = datetime.fromisoformat(time)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        count = float(time)
        return next(count / unit for unit in (1, 1e3, 1e6, 1e9) if 0 <= count / unit < YEAR_5000)
    except (ValueError, TypeError, OverflowError, StopIteration):
        raise ValueError(f"{time!r:.40} is not a time") from None
