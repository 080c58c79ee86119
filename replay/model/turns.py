"""A turn, which is one answered model call, and the tool calls in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from replay.model.entries import Exchange, Result, SpendEstimate
from replay.model.failures import ERROR_TEXT, reports_failure
from replay.model.patterns import Searcher
from replay.model.usage import Extras, Usage, reported
from replay.values import Json, canonical, clip, dumps, each_once

IN_TEXT = "in-text"  # the id of a call that the model wrote in its text
SYSTEM_ROLES = ("system", "developer")

Place = tuple[int, int]  # a call's turn, and its position in that turn
Call = tuple[str, str, Json]  # a tool call as a reply has it: id, name and arguments


class Setup(NamedTuple):
    """The parts of a request that are not the conversation."""

    model: str = ""
    system: str = ""
    tools: Mapping[str, Json] = {}
    options: Mapping[str, Json] = {}


class ServerCall(NamedTuple):
    """A tool that the provider defines. It is shown, but no guard can refuse it."""

    name: str
    args: Json
    runs_locally: bool = False


class Part(NamedTuple):
    """What one part of a reply means, in any API. All of it is empty for a part that is only passed on."""

    text: str = ""
    thinking: str = ""
    call: Call | None = None
    server_call: ServerCall | None = None


class Aside(NamedTuple):
    """A message in a log that is shown, and that no guard reads: it is neither a prompt nor a result."""

    role: str  # "user", "system", or "added" for what the agent wrote in the user's name
    text: str
    closing: bool = False  # it follows its conversation's last turn. Any other comes with the turn's prompt


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asked for. `result` is None until it has one."""

    name: str
    args: Json
    id: str = ""
    turn: int = 0
    position: int = 0
    result: str | None = None
    failed: bool = False
    flagged: bool = False  # the result carried an error flag
    refused: bool = False
    delivered: bool = True  # False when only a hook saw the result, and no model
    seconds: float | None = None
    signature: str = field(default="", repr=False)  # equal for calls with the same name and arguments
    reported_failure: bool = field(default=False, repr=False)  # the result has an exit status or a stock message of one
    # What guards have worked out about this call, so that several guards and reports do it once.
    facts: dict[str, object] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.signature:
            object.__setattr__(self, "signature", f"{self.name} {canonical(self.args)}")

    @property
    def place(self) -> Place:
        return self.turn, self.position

    @property
    def in_text(self) -> bool:
        return self.id == IN_TEXT

    @property
    def went_wrong(self) -> bool:
        """It failed by any sign. That includes a test run with failing tests, which `failed` does not."""
        return self.failed or self.reported_failure

    def answered(self, result: Result, error_text: Searcher = ERROR_TEXT) -> "ToolCall":
        failed = result.error or error_text.search(result.text) is not None
        known = (self.name, self.args, self.id, self.turn, self.position)
        outcome = (result.text, failed, result.error, result.refused, True)
        reported = reports_failure(result.text)
        return ToolCall(*known, *outcome, self.seconds, self.signature, reported)

    def __str__(self) -> str:
        if isinstance(self.args, dict):
            args = ", ".join(f"{key}={dumps(value)}" for key, value in self.args.items())
        else:
            args = dumps(self.args)
        return f"{clip(self.name)}({clip(args, 100)})"


@dataclass(frozen=True)
class Turn:
    """One answered model call. What the source does not say is None."""

    number: int
    conversation: int = 1
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    prompt: str | None = None  # what the user said since the turn before
    usage: Usage | None = None
    model: str = ""
    seconds: float | None = None
    reported_cost: float | None = None
    thinking: str = ""
    server_calls: tuple[ServerCall, ...] = ()
    setup: Setup | None = field(default=None, repr=False)
    exchange: Exchange | None = field(default=None, repr=False, compare=False)
    extras: Extras = field(default=Extras(), repr=False, hash=False)
    # What it was sent or made that no other field tells: a computer tool's screenshot, a generated image.
    attachments: tuple[str, ...] = field(default=(), repr=False)
    # What a log has that a cassette keeps in its requests. Images are base64, by the digest in their label.
    asides: tuple[Aside, ...] = field(default=(), repr=False, compare=False)
    images: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    # What the last call's arguments had come to when the output limit cut them, if the call itself does not keep that.
    cut_arguments: str = field(default="", repr=False, compare=False)
    # When the reply came, in seconds since 1970, and whether a log marks the turn as a subagent's.
    answered_at: float | None = field(default=None, repr=False, compare=False)
    is_delegated: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.usage and not reported(self.usage):
            object.__setattr__(self, "usage", None)

    def after_saying(self, texts: Iterable[str]) -> "Turn":
        return replace(self, prompt="\n\n".join(filter(None, (self.prompt, *texts))))

    def before_saying(self, texts: Iterable[str]) -> str | None:
        """The prompt that the agent itself gave."""
        said = "\n\n".join(texts)
        return ((self.prompt or "").removesuffix(said).removesuffix("\n\n") or None) if said else self.prompt

    @property
    def all_tokens(self) -> int | None:
        """Its own tokens and its advisors'."""
        return None if self.usage is None else self.usage.total + sum(used.total for _, used in self.extras.advisors)

    @property
    def tokens_in(self) -> int | None:
        """None where they were not counted, which some servers and logs write as 0."""
        return (self.usage and self.usage.input_tokens) or None

    @property
    def tokens_out(self) -> int | None:
        if self.usage is None or (not self.usage.output_tokens and (self.text or self.calls)):
            return None
        return self.usage.output_tokens

    @property
    def is_empty(self) -> bool:
        """Whether the reply has nothing that an agent can use."""
        return not (self.text.strip() or self.calls or self.server_calls or self.attachments)

    @property
    def from_scratch(self) -> bool:
        """Whether its request builds on no earlier one. Past a conversation's first turn, the agent has begun again."""
        if self.exchange is None or self.exchange.continues:
            return False
        return self.exchange.request.base is None and self.exchange.request.length > 0

    @property
    def outlook(self) -> SpendEstimate | None:
        return self.exchange.outlook if self.exchange else None


def tool_names(calls: Iterable[ToolCall]) -> str:
    return each_once(call.name for call in calls)
