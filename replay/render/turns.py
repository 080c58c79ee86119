"""What views show of a run's turns: which of them fold, and what was said around each."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from replay.apis import DIALECTS
from replay.apis.images import images_in
from replay.apis.parts import text_of
from replay.guards.progress import gist_mark
from replay.model.entries import Exchange, Request, Transcript
from replay.model.run import Run
from replay.model.turns import SYSTEM_ROLES, Aside, ToolCall, Turn
from replay.values import Json, Object, dumps

LONGEST_FOLDED_CYCLE = 6

SPEAKERS = {"user": "user", "system": "system message", "added": "added by the agent"}


def folded(turns: Sequence[Turn], marked: dict[int, str]) -> Iterator[list[Turn]]:
    """Turns one by one, and in groups where several only repeat recent ones. `marked` keeps unlike turns apart."""
    recent: deque[Turn] = deque(maxlen=LONGEST_FOLDED_CYCLE)
    repeats: list[Turn] = []
    for turn in turns:
        if turn.prompt is None and any(_repeats(turn, earlier, marked) for earlier in recent):
            repeats.append(turn)
        else:
            yield from filter(None, (repeats, [turn]))
            repeats = []
        recent.append(turn)
    if repeats:
        yield repeats


def _repeats(turn: Turn, earlier: Turn, marked: dict[int, str]) -> bool:
    if not turn.calls or len(turn.calls) != len(earlier.calls) or turn.conversation != earlier.conversation:
        return False
    return marked.get(turn.number) == marked.get(earlier.number) and all(map(_is_alike, turn.calls, earlier.calls))


def _is_alike(one: ToolCall, other: ToolCall) -> bool:
    if (one.signature, one.refused) != (other.signature, other.refused):
        return False
    if one.result is None or other.result is None:
        return one.result is other.result
    return one.result == other.result or gist_mark(one) == gist_mark(other)


# What was said around a turn besides its prompt: the system prompt, what the agent added, and closing messages.


class Context:
    """What was said around each turn of a run. It is indexed in one pass, so that each answer is quick."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._transcript = run.first(Transcript)
        self._before: dict[int, Turn] = {}  # for a turn's number, the turn before it in its conversation
        self._last: dict[int, Turn] = {}  # by conversation
        for turn in run.turns:
            if turn.conversation in self._last:
                self._before[turn.number] = self._last[turn.conversation]
            self._last[turn.conversation] = turn

    @cached_property
    def _following(self) -> dict[int, Exchange]:
        """For a turn's number, the next request of its conversation, whether or not that was answered."""
        following, latest = {}, dict[int, int]()
        for exchange in self._run.all(Exchange):
            if exchange.conversation in latest and not exchange.asked_by:
                following[latest.pop(exchange.conversation)] = exchange
            if exchange.turn is not None and not exchange.asked_by:
                latest[exchange.conversation] = exchange.turn
        return following

    @cached_property
    def _delegated(self) -> set[int]:
        """The conversations that a log marks as subagents', or that open with the words of another one's call."""
        delegated, handed_over = set[int](), set[str]()
        for turn in self._run.turns if len(self._last) > 1 else self._run.turns[:1]:
            opens = turn.number not in self._before
            paragraphs = [turn.prompt, *turn.prompt.split("\n\n")] if opens and turn.prompt else []
            if turn.is_delegated or any(each.strip() in handed_over for each in paragraphs):
                delegated.add(turn.conversation)
            handed_over.update(
                text.strip() for call in turn.calls for text in texts_in(call.args) if " " in text.strip()
            )
        return delegated

    def prompter(self, turn: Turn) -> str:
        """Who gave the turn's prompt."""
        return "lead agent" if turn.conversation in self._delegated else "user"

    def system_before(self, turn: Turn) -> str | None:
        """The system prompt of the turn before. None at the start of a conversation."""
        before = self._before.get(turn.number)
        return None if before is None else system_of(before)

    def opening(self, turn: Turn) -> list[Aside]:
        """What came with the turn's prompt."""
        asides = [aside for aside in turn.asides if not aside.closing]
        if turn.exchange and not turn.exchange.continues:
            added = turn.exchange.request.added
            said = (text_of(each.get("content")) for each in added if each.get("role") in SYSTEM_ROLES)
            asides += [Aside("system", text) for text in said]
        return asides

    def closing(self, turn: Turn) -> list[Aside]:
        """What was said after the turn, and never answered."""
        if self._last[turn.conversation].number != turn.number:
            return []
        asides = [aside for aside in turn.asides if aside.closing]
        if not asides and (request := self._request_after(turn)):
            said = DIALECTS[request.api].prompt(request.added, opening=False)
            asides += [Aside("user", said, closing=True)] if said else []
        # The result of a call in the model's text comes as a user's message too.
        results = [call.result for call in turn.calls if call.in_text and call.result]
        return [aside for aside in asides if not any(aside.text in result for result in results)]

    def _request_after(self, turn: Turn) -> Request | None:
        """The unanswered request after a turn, or else the messages that a cassette of format 1 was imported from."""
        if unanswered := self._following.get(turn.number):
            return None if unanswered.continues else unanswered.request
        return self._transcript and self._transcript.request

    def images(self, turn: Turn) -> Iterator[tuple[str, str]]:
        """The images in a turn's prompt, reply and results, by digest."""
        yield from turn.images.items()
        if turn.exchange:
            yield from images_in([turn.exchange.request.added, turn.exchange.reply])
        if following := self._following.get(turn.number):
            yield from images_in(following.request.added)


def texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def system_of(turn: Turn) -> str:
    return turn.setup.system if turn.setup else ""


# What a model was sent, as a list of texts with their speakers.


class Said(NamedTuple):
    """One part of a request's history. The text of a call is its name and its arguments."""

    role: str
    text: str
    call: ToolCall | None = None


def seen_by(turn: Turn) -> Iterator[tuple[str, str]]:
    """The request as it went to the model, after guards had their say."""
    if turn.setup and turn.setup.system:
        yield "system", turn.setup.system
    if turn.setup and turn.setup.tools:
        yield "tools", ", ".join(turn.setup.tools)
    if turn.exchange is None:
        yield from [] if turn.prompt is None else [("user", turn.prompt)]
        yield from ((SPEAKERS[aside.role], aside.text) for aside in turn.asides if not aside.closing)
        yield "unknown", "This file keeps no requests, so the rest is not known."
        return
    yield from ((said.role, said.text) for said in messages_in(turn.exchange.sent or turn.exchange.request))


def messages_in(request: Request) -> Iterator[Said]:
    for message in request.messages():
        yield from said_in(request.api, message)


def said_in(api: str, message: Object) -> Iterator[Said]:
    dialect = DIALECTS[api]
    if dialect.from_model(message):
        for part in map(dialect.read_part, dialect.message_parts(message)):
            if part.call:
                _, name, args = part.call
                yield Said("assistant", f"{name} {dumps(args)}", ToolCall(name, args))
            elif part.text:
                yield Said("assistant", part.text)
        return
    results, said = dialect.results(message), dialect.user_text(message)
    yield from (Said("error result" if result.error else "result", result.text) for result in results)
    if said is not None or not results:
        if message.get("role") in SYSTEM_ROLES:
            yield Said("system", text_of(message.get("content")))
        else:
            yield Said("other", dumps(message)) if said is None else Said("user", said)
