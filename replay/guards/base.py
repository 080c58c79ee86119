"""What a guard is given and what it may answer. The built-in guards use nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from replay.model.entries import SpendEstimate
from replay.model.turns import Place, ToolCall, Turn


@dataclass(frozen=True)
class Verdict:
    """What a guard answers. Verdicts of different kinds are never equal."""

    message: str


class Advise(Verdict):
    """Add a note to the call's result."""


@dataclass(frozen=True)
class Refuse(Verdict):
    """Do not run the call. The model gets the message as an error result.

    The loop guards mark a call that only fails, or brings nothing, as a `dead_end`. Then the model is also pointed to
    its other tools. No other refusal suggests a way round.
    """

    dead_end: bool = field(default=False, kw_only=True)


class Stop(Verdict):
    """End the run."""


@dataclass(frozen=True)
class Curate(Verdict):
    """Change what the model is sent from now on.

    `edits` gives, by `call.place`, the text to send in place of a result, or None to leave the call out.
    With `summary`, a model gets that instruction and the edited calls, and its answer follows the last edit's text.
    """

    edits: Mapping[Place, str | None]
    summary: str | None = None


class NextTurn(NamedTuple):
    """A model call that is about to be made."""

    number: int
    conversation: int
    from_user: bool  # the user has said something since the turn before
    outlook: SpendEstimate | None  # the most that it can use. None where the source has no token counts


class Guard:
    """Subclass this and define any of the four methods. Each conversation gets an instance of its own.

    Options from `--guard NAME=VALUE,KEY=VALUE` reach `__init__`: the value first, the others by name.
    """

    #: Set this to have one instance see every conversation of the run.
    shared: ClassVar[bool] = False
    #: Set this if `before_turn` and `after_turn` can do without a reply's text, its tokens and its full list of calls.
    #: Only then does a host that shows nothing but prompts, calls and results accept a guard that defines them.
    calls_suffice: ClassVar[bool] = False

    def before_turn(self, turn: NextTurn) -> Stop | Curate | None:
        """Called before each model call, and again if the call is retried."""
        return None

    def after_turn(self, turn: Turn) -> None:
        """Called when the model has answered, before its calls are judged."""

    def before_call(self, call: ToolCall) -> Advise | Refuse | Stop | None:
        """Called for each call of a reply, in order, before any of them has a result."""
        return None

    def after_call(self, call: ToolCall) -> Advise | Stop | None:
        """Called when a call that was not refused has its result."""
        return None


def advice_text(message: str) -> str:
    """What is added to the result of a call that earned advice."""
    return f"[Note: {message}]"


def at_least(minimum: int, value: object, what: str) -> int:
    """Check a guard's whole-number option, which the message calls `what`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{what} must be a whole number, {minimum} or more")
    return value
