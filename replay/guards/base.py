"""What a guard is given and what it may answer. The built-in guards use nothing else."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple, TypeVar

from replay.model.entries import SpendEstimate
from replay.model.run import Place, ToolCall, Turn

V = TypeVar("V", bound=tuple[object, ...])


def _verdict(kind: type[V]) -> type[V]:
    """Makes a named tuple equal only to its own kind. As plain tuples, `Refuse("x")` and `Stop("x")` are equal."""

    def equal(self: V, other: object) -> bool:
        return type(other) is type(self) and tuple.__eq__(self, other)

    for name, method in (("__eq__", equal), ("__ne__", object.__ne__)):
        setattr(kind, name, method)
    return kind


@_verdict
class Advise(NamedTuple):
    """Add a note to the call's result."""

    message: str


@_verdict
class Refuse(NamedTuple):
    """Do not run the call. The model gets the message as an error result."""

    message: str


@_verdict
class Stop(NamedTuple):
    """End the run."""

    message: str


@_verdict
class Curate(NamedTuple):
    """Change what the model is sent from now on.

    `edits` gives, by `call.place`, the text to send in place of a result, or None to leave the call out.
    With `summary`, a model gets that instruction and the edited calls, and its answer follows the last edit's text.
    """

    message: str
    edits: Mapping[Place, str | None]
    summary: str | None = None


class NextTurn(NamedTuple):
    """A model call that is about to be made."""

    number: int
    conversation: int
    from_user: bool  # the user has said something since the turn before
    outlook: SpendEstimate | None  # None where the source has no token counts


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


def refusal_text(message: str) -> str:
    """What the model gets as the result of a refused call."""
    return (
        f"Error: this call was refused and did not run. {message} "
        "Try something else, or stop and explain what is blocking you."
    )


def advice_text(message: str) -> str:
    return f"[Note: {message}]"


def at_least(minimum: int, value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{what} must be a whole number, {minimum} or more")
    return value
