"""The one builder of a run's turns, and the one rule by which a result finds its call.

A reader of a cassette, a log or a trace tells the builder what was said, in parts that belong to no API.
"""

from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush

from replay.model.entries import Exchange, Result
from replay.model.marks import LABEL, digest_in
from replay.model.turns import Aside, Part, Place, Setup, ToolCall, Turn
from replay.model.usage import Extras, Usage
from replay.values import check_depth

MAX_TURNS = 200_000
NO_EXTRAS = Extras()


@dataclass(slots=True)
class Draft:
    """A turn that is still being read. A log may spread one over many lines. The fields are those of `Turn`."""

    number: int
    conversation: int
    prompt: str | None
    model: str
    usage: Usage | None = None
    cost: float | None = None
    seconds: float | None = None
    setup: Setup | None = None  # where it is not the same for the whole run
    extras: Extras = NO_EXTRAS
    parts: list[Part] = field(default_factory=list)
    exchange: Exchange | None = None
    attachments: tuple[str, ...] = ()
    asides: tuple[Aside, ...] = ()
    cut_arguments: str = ""
    answered_at: float | None = None
    is_delegated: bool = False

    def finished(self, calls: tuple[ToolCall, ...], setup: Setup | None = None) -> Turn:
        return Turn(
            self.number,
            self.conversation,
            text="".join([part.text for part in self.parts]),
            calls=calls,
            prompt=self.prompt,
            usage=self.usage,
            model=self.model,
            seconds=self.seconds,
            reported_cost=self.cost,
            thinking="\n\n".join([part.thinking for part in self.parts if part.thinking]),
            server_calls=tuple([part.server_call for part in self.parts if part.server_call]),
            setup=self.setup or setup,
            exchange=self.exchange,
            extras=self.extras,
            attachments=self.attachments,
            asides=self.asides,
            cut_arguments=self.cut_arguments,
            answered_at=self.answered_at,
            is_delegated=self.is_delegated,
        )


class TurnBuilder:
    """Is told, in order, what the user, the model and the tools said. What does not fit raises ValueError."""

    def __init__(self) -> None:
        self._turns: list[Draft | Turn] = []
        self._calls: list[list[ToolCall]] = []  # of each turn, with their results so far
        self._open = OpenCalls()
        self._said: dict[int, list[str]] = {}  # by conversation, until its next turn
        self._asides: dict[int, list[Aside]] = {}  # the same
        self.images: dict[str, str] = {}  # base64 by digest. Each turn gets those whose labels it has

    @property
    def count(self) -> int:
        """The number of turns so far."""
        return len(self._turns)

    def for_other_agent(self) -> "TurnBuilder":
        """A builder whose turns join these, and whose call ids are its own. Give its conversations new numbers."""
        other = copy(self)
        other._open = OpenCalls()
        return other

    # From a log or a trace, part by part

    def user(self, text: str, conversation: int = 1) -> None:
        self._said.setdefault(conversation, []).append(text)

    def aside(self, role: str, text: str, conversation: int = 1) -> None:
        if text:
            self._asides.setdefault(conversation, []).append(Aside(role, text))

    def begin(self, model: str = "", conversation: int = 1) -> Draft:
        """Begin the next turn. Its prompt is what the user has said since the conversation's last one."""
        if len(self._turns) >= MAX_TURNS:
            raise ValueError(f"the run is over the limit of {MAX_TURNS:,} turns; split it")
        said = self._said.pop(conversation, None)
        draft = Draft(len(self._turns) + 1, conversation, None if said is None else "\n\n".join(said), model)
        draft.asides = tuple(self._asides.pop(conversation, ()))
        self._turns.append(draft)
        self._calls.append([])
        return draft

    def add(self, draft: Draft, part: Part) -> None:
        draft.parts.append(part)
        if part.call:
            (call_id, name, args), calls = part.call, self._calls[draft.number - 1]
            check_depth(args)
            self._open.add((draft.number, len(calls)), [call_id])
            calls.append(ToolCall(name, args, call_id, draft.number, len(calls)))

    def result(self, call_id: str, text: str, error: bool = False, final: bool = True) -> bool:
        """Give a result to the open call with this id. False if no call has ever had the id."""
        if place := self._open.take([call_id]) if final else self._open.find([call_id]):
            self.answer(Result(*place, text, error))
        return self._open.knows(call_id)

    # From a cassette, whose turns come whole and whose results name their call's place

    def put(self, turn: Turn) -> None:
        """Add the next turn, or replace an earlier one."""
        at = turn.number - 1
        self._turns[at : at + 1], self._calls[at : at + 1] = [turn], [list(turn.calls)]

    def has_calls(self, turn: int) -> bool:
        return bool(self._calls[turn - 1])

    def call(self, turn: int, position: int) -> ToolCall:
        if not (0 < turn <= len(self._calls) and 0 <= position < len(self._calls[turn - 1])):
            raise ValueError(f"turn {turn} has no call {position}")
        return self._calls[turn - 1][position]

    def put_call(self, call: ToolCall) -> None:
        self._calls[call.turn - 1][call.position] = call

    def answer(self, result: Result) -> None:
        self.put_call(self.call(result.turn, result.call).answered(result))

    # What was built

    def turn(self, number: int, setup: Setup | None = None) -> Turn:
        """One turn as it stands, at a cost that does not grow with the run."""
        turn, calls = self._turns[number - 1], tuple(self._calls[number - 1])
        if isinstance(turn, Draft):
            return turn.finished(calls, setup)
        return replace(turn, calls=calls) if calls else turn

    def turns(self, setup: Setup | None = None) -> tuple[Turn, ...]:
        """All turns. `setup` is for the drafts that have none. What follows a conversation's last turn is an aside."""
        turns = [self.turn(number, setup) for number in range(1, len(self._turns) + 1)]
        for last in {turn.conversation: turn for turn in turns}.values():
            said = [Aside("user", text) for text in self._said.get(last.conversation, ()) if text]
            if closing := [each._replace(closing=True) for each in (*said, *self._asides.get(last.conversation, ()))]:
                turns[last.number - 1] = replace(last, asides=(*last.asides, *closing))
        return tuple(map(self._with_images, turns) if self.images else turns)

    def _with_images(self, turn: Turn) -> Turn:
        texts = (turn.prompt, turn.text, *(call.result for call in turn.calls), *(each.text for each in turn.asides))
        digests = [digest_in(found[0]) for text in texts if text for found in LABEL.finditer(text)]
        return replace(turn, images={digest: self.images[digest] for digest in digests if digest in self.images})


class OpenCalls:
    """The calls that wait for a result, under keys such as an id or a name.

    Keys repeat, so a result goes to the newest turn that asked, and there to the first call.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[tuple[int, int]]] = {}  # heaps of (-turn, position)
        self._taken: set[Place] = set()

    def add(self, place: Place, keys: Iterable[Hashable]) -> None:
        for key in keys:
            heappush(self._waiting.setdefault(key, []), (-place[0], place[1]))

    def knows(self, key: Hashable) -> bool:
        """Whether any call, open or not, has had this key."""
        return key in self._waiting

    def find(self, keys: Iterable[Hashable]) -> Place | None:
        """The place of the open call under the first of these keys that has one."""
        for key in keys:
            heap = self._waiting.get(key)
            while heap:
                if (place := (-heap[0][0], heap[0][1])) not in self._taken:
                    return place
                heappop(heap)
        return None

    def take(self, keys: Iterable[Hashable]) -> Place | None:
        """Find a call, which is then no longer open."""
        if place := self.find(keys):
            self._taken.add(place)
        return place


def calls_in(parts: Sequence[Part], turn: int) -> tuple[ToolCall, ...]:
    """The calls among a reply's parts, before they have results."""
    asked = [part.call for part in parts if part.call]
    return tuple(ToolCall(name, args, call_id, turn, position) for position, (call_id, name, args) in enumerate(asked))
