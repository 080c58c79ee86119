"""A whole run: its turns, what guards did in it, and the entries that it was read from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from replay.model.entries import (
    Edit,
    Ending,
    Exchange,
    ForkPoint,
    Header,
    Hook,
    Programs,
    Result,
    Skip,
    Snapshot,
    ToolRun,
    Transcript,
)
from replay.model.failures import ERROR_TEXT
from replay.model.patterns import Searcher
from replay.model.turns import Place, ToolCall, Turn
from replay.values import group_by

FINAL_CALL = re.compile(
    r"\A(?:final_\w+|finish|submit|submit_and_exit|done|attempt_completion) |COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
)

Kind = Literal["advise", "refuse", "stop", "curate", "withhold"]
Moment = Literal["before_turn", "before_call", "after_call"]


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
    # What the model gets for a refused call, where that is not the plain refusal. A cassette has it as the result.
    told: str | None = field(default=None, repr=False, compare=False)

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
    | Programs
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
    # This user recorded its workspace on this machine. It is looked up when the run's secrets are restored.
    has_own_files: bool = field(default=False, compare=False)

    @property
    def edits(self) -> list[Edit]:
        return self.all(Edit)

    def all(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def first(self, kind: type[E]) -> E | None:
        return next((entry for entry in self.entries if isinstance(entry, kind)), None)

    @property
    def is_log(self) -> bool:
        """Whether it has only what was said, as a log or a trace does, and no raw requests and replies."""
        return bool(self.turns) and self.first(Exchange) is None

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls of all its turns, in order."""
        return [call for turn in self.turns for call in turn.calls]

    @property
    def cost(self) -> float | None:
        """The dollars that its model calls cost, as `show --json` gives them. None if that of any turn is unknown."""
        from replay.model.prices import totals  # `guard-hook` starts for every call, and seldom needs prices

        dollars = totals(self.turns).cost.whole
        return None if dollars is None else float(dollars)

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

        return replace(self, turns=tuple(replace(turn, calls=tuple(map(judge, turn.calls))) for turn in self.turns))

    def __repr__(self) -> str:
        return f"<Run of {len(self.turns)} turns from {self.source!r}>"


def header_of(run: Run | None) -> Header:
    """A blank one for a log, or where there is no run."""
    return (run and run.first(Header)) or Header()
