"""The frozen picture of a run: turns, tool calls, results and what guards did."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeVar

from replay.model.entries import (
    Edit,
    Ending,
    Exchange,
    ForkPoint,
    Header,
    Hook,
    Result,
    Skip,
    Snapshot,
    SpendEstimate,
    ToolRun,
    Transcript,
)
from replay.model.failures import ERROR_TEXT, reports_failure
from replay.model.patterns import Searcher
from replay.model.usage import Extras, Usage, reported
from replay.values import Json, canonical, clip, dumps, group_by

IN_TEXT = "in-text"  # the id of a call that the model wrote in its text
FINAL_CALL = re.compile(r"\A(?:final_\w+|finish|submit|done|attempt_completion) |COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
SYSTEM_ROLES = ("system", "developer")

Place = tuple[int, int]  # a call's turn, and its position in that turn
Kind = Literal["advise", "refuse", "stop", "curate"]
Moment = Literal["before_turn", "before_call", "after_call"]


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

    def answered(self, result: Result, error_text: Searcher = ERROR_TEXT, first_rules: bool = False) -> "ToolCall":
        failed = result.error or error_text.search(result.text) is not None
        known = (self.name, self.args, self.id, self.turn, self.position)
        outcome = (result.text, failed, result.error, result.refused, True)
        reported = not first_rules and reports_failure(result.text)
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "usage", reported(self.usage))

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


@dataclass(frozen=True)
class Action:
    """Something that a guard did. `call` is the position, in its turn, of the call concerned."""

    turn: int
    guard: str
    action: Kind
    message: str
    conversation: int = 1
    moment: Moment = "before_call"
    call: int | None = None
    edits: Mapping[Place, str | None] = field(default_factory=dict, repr=False)
    summary: str | None = field(default=None, repr=False)  # the instruction, if a model is to summarise
    exact: bool = True  # False when it assumes that the model carried on as recorded

    @property
    def acts(self) -> bool:
        return self.action in ("refuse", "stop")


Entry = (
    Header
    | ForkPoint
    | Edit
    | Skip
    | Exchange
    | Result
    | Action
    | Hook
    | ToolRun
    | Snapshot
    | Transcript
    | Ending
    | Turn
)
E = TypeVar("E", bound=Entry)


@dataclass(frozen=True, repr=False)
class Run:
    """A whole run. `index` is its place in a file of many, and `solved` its outcome, if the file gives one."""

    turns: tuple[Turn, ...]
    source: str = ""
    index: int = 0
    solved: bool | None = None
    cut_off: bool = False  # it was interrupted, or ended by a limit
    actions: tuple[Action, ...] = ()
    entries: tuple[Entry, ...] = field(default=(), compare=False)
    warnings: tuple[str, ...] = ()
    secrets: frozenset[str] = frozenset()  # credentials seen in another tool's file, to be kept out of ours
    task: str | None = None  # runs of one task are not independent
    running: bool = False  # its recorder was still at work when it was read, which is why it is `cut_off`

    @property
    def edits(self) -> list[Edit]:
        return self.all(Edit)

    def all(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def first(self, kind: type[E]) -> E | None:
        return next((entry for entry in self.entries if isinstance(entry, kind)), None)

    @property
    def calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def conversations(self) -> list[list[Turn]]:
        return list(group_by(self.turns, lambda turn: turn.conversation).values())

    @property
    def stop(self) -> Action | None:
        return next((action for action in self.actions if action.action == "stop"), None)

    @property
    def finished(self) -> bool:
        """Whether the model ended the run by itself: with an answer, or with the call that hands one in."""
        if not self.turns or self.cut_off or self.stop:
            return False
        last = self.turns[-1].calls
        # A framework ends its loop by raising, which is flagged. An answer that only reads as an error is a rejection.
        accepted = [call for call in last if call.flagged or not call.failed]
        return all(call.in_text for call in last) or any(FINAL_CALL.search(call.signature) for call in accepted)

    def with_error_text(self, error_text: Searcher) -> "Run":
        """The same run, with another rule for which results count as failed."""
        if error_text is ERROR_TEXT:
            return self

        def judge(call: ToolCall) -> ToolCall:
            matches = call.result is not None and error_text.search(call.result) is not None
            return replace(call, failed=call.flagged or matches)

        return self._with_calls(judge)

    def with_reported_failures(self) -> "Run":
        """The same run, with the failures that format 1 did not know."""
        return self._with_calls(lambda call: replace(call, reported_failure=reports_failure(call.result or "")))

    def _with_calls(self, change: Callable[[ToolCall], ToolCall]) -> "Run":
        return replace(self, turns=tuple(replace(turn, calls=tuple(map(change, turn.calls))) for turn in self.turns))

    def __repr__(self) -> str:
        return f"<Run of {len(self.turns)} turns from {self.source!r}>"


def header_of(run: Run | None) -> Header:
    """A blank one for a log, or where there is no run."""
    return (run and run.first(Header)) or Header()
