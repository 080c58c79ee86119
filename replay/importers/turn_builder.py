"""Builds turns from a log, which tells what was said and keeps no requests."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from replay.apis.images import digest_in, images_in
from replay.apis.parts import Part
from replay.errors import UnknownFormatError
from replay.model.entries import Result
from replay.model.marks import LABEL
from replay.model.run import Aside, Setup, ToolCall, Turn
from replay.model.usage import Extras, Usage
from replay.values import Json, check_depth

MAX_TURNS = 200_000


@dataclass(slots=True)
class Draft:
    conversation: int
    prompt: str | None
    model: str
    usage: Usage | None = None
    cost: float | None = None
    seconds: float | None = None
    setup: Setup | None = None  # where it is not the same for the whole run
    extras: Extras = field(default_factory=Extras)
    parts: list[Part] = field(default_factory=list)
    calls: list[tuple[str, str, Json]] = field(default_factory=list)  # id, name, arguments
    results: dict[int, tuple[str, bool]] = field(default_factory=dict)  # text and error flag, by the call's position
    asides: tuple[Aside, ...] = ()


class TurnBuilder:
    """Is told, in order, what the user, the model and the tools said."""

    def __init__(self) -> None:
        self._drafts: list[Draft] = []
        self._said: dict[int, list[str]] = {}
        self._open: dict[str, list[tuple[Draft, int]]] = {}  # by id: the turn and position of calls with no result
        self._asides: dict[int, list[Aside]] = {}  # by conversation, until its next turn
        self._images: dict[str, str] = {}

    def beside(self) -> "TurnBuilder":
        """A builder for another agent of the same run. Its turns join these, and its call ids are its own.

        Its conversations must have numbers of their own.
        """
        other = TurnBuilder()
        other._drafts, other._said, other._asides = self._drafts, self._said, self._asides
        other._images = self._images
        return other

    def user(self, text: str, conversation: int = 1) -> None:
        self._said.setdefault(conversation, []).append(text)

    def aside(self, role: str, text: str, conversation: int = 1) -> None:
        if text:
            self._asides.setdefault(conversation, []).append(Aside(role, text))

    def keep_images(self, message: Json) -> None:
        """Each turn gets those whose labels it has."""
        self._images.update(images_in(message))

    def turn(self, model: str = "", conversation: int = 1) -> Draft:
        if len(self._drafts) >= MAX_TURNS:
            raise ValueError(f"the run is over the limit of {MAX_TURNS:,} turns; split it")
        said = self._said.pop(conversation, None)
        self._drafts.append(Draft(conversation, None if said is None else "\n\n".join(said), model))
        self._drafts[-1].asides = tuple(self._asides.pop(conversation, ()))
        return self._drafts[-1]

    def add(self, draft: Draft, part: Part) -> None:
        draft.parts.append(part)
        if part.call:
            check_depth(part.call[2])
            draft.calls.append(part.call)
            # Ids may repeat, so a result goes to the newest turn that asked.
            waiting = self._open.get(part.call[0])
            if not waiting or waiting[0][0] is not draft:
                waiting = self._open[part.call[0]] = []
            waiting.append((draft, len(draft.calls) - 1))

    def result(self, call_id: str, text: str, error: bool = False, final: bool = True) -> bool:
        """Give an open call its result. False if no call has this id."""
        waiting = self._open.get(call_id)
        if waiting:
            draft, position = waiting.pop(0) if final else waiting[0]
            draft.results[position] = text, error
        return waiting is not None

    def turns(self, setup: Setup | None = None) -> tuple[Turn, ...]:
        turns = [_turn(number, draft, setup) for number, draft in enumerate(self._drafts, 1)]
        for last in {turn.conversation: turn for turn in turns}.values():
            said = [Aside("user", text) for text in self._said.get(last.conversation, ()) if text]
            if closing := [each._replace(closing=True) for each in (*said, *self._asides.get(last.conversation, ()))]:
                turns[last.number - 1] = replace(last, asides=(*last.asides, *closing))
        return tuple(map(self._with_images, turns) if self._images else turns)

    def _with_images(self, turn: Turn) -> Turn:
        texts = (turn.prompt, turn.text, *(call.result for call in turn.calls), *(each.text for each in turn.asides))
        digests = [digest_in(found[0]) for text in texts if text for found in LABEL.finditer(text)]
        return replace(turn, images={digest: self._images[digest] for digest in digests if digest in self._images})


def _turn(number: int, draft: Draft, setup: Setup | None) -> Turn:
    calls = []
    for at, (id_, name, args) in enumerate(draft.calls):
        call = ToolCall(name, args, id_, number, at)
        calls.append(call.answered(Result(number, at, *draft.results[at])) if at in draft.results else call)
    return Turn(
        number,
        draft.conversation,
        "".join([part.text for part in draft.parts]),
        tuple(calls),
        draft.prompt,
        draft.usage,
        draft.model,
        draft.seconds,
        draft.cost,
        "\n\n".join([part.thinking for part in draft.parts if part.thinking]),
        tuple([part.server_call for part in draft.parts if part.server_call]),
        draft.setup or setup,
        extras=draft.extras,
        asides=draft.asides,
    )


def no_model_messages(source: str) -> UnknownFormatError:
    return UnknownFormatError(f"{source} holds no model messages", "no model messages")


def dollars(value: Json) -> float | None:
    """A cost that a log reports. Logs write 0 where they do not know."""
    with suppress(ValueError):
        if value is None or 0 <= float(value) < 1e9:
            return float(value or 0) or None
    raise ValueError(f"{value!r:.40} is not a cost")


def call_part(call_id: Json, name: Json, args: Json) -> Part:
    if not isinstance(name, str):
        raise ValueError(f"{name!r:.40} is not a tool's name")
    return Part(call=(str(call_id or ""), name, args))
