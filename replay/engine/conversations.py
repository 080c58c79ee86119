"""Tracks which conversation a request continues, what it adds, and which results it brings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count, takewhile

from replay.apis import DIALECTS
from replay.apis.base import Dialect, Key
from replay.apis.http import credential_fields
from replay.apis.parts import text_of
from replay.apis.text_calls import TextCalls, is_report
from replay.engine.lineage import Lineage, ParentLink, follow_up_at
from replay.engine.plan import Plan
from replay.engine.ports import Incoming
from replay.engine.requests import AgentRequest, FollowUp, OtherRequest, SentRequest, pieces_of, refuse_deep
from replay.model.entries import Exchange, Request, Result
from replay.model.turns import Place, ToolCall, Turn
from replay.values import SHAPE_ERRORS, Object, shape_problem


class Conversations:
    """Sorts a run's requests into conversations, numbers its turns, and pairs its calls with their results."""

    def __init__(self, plan: Plan) -> None:
        self.turns = 0
        self.calls: dict[Place, ToolCall] = {}
        self._error_text = plan.failure_rule()
        self._text_calls = TextCalls(plan.call_pattern())
        self._lineage = Lineage(self._text_calls)
        self._count = 0
        self._on_server = {dialect: dialect.history_copy() for dialect in DIALECTS.values()}
        self._open_calls: dict[int, dict[Place, ToolCall]] = {}
        self._uncontinued: dict[Key, list[AgentRequest]] = {}
        self._latest: dict[Key, AgentRequest] = {}
        self._suspended: list[AgentRequest] = []
        self._settings: Object = {}

    def start(self) -> int:
        """The number of a new conversation."""
        self._count += 1
        return self._count

    def read(
        self, dialect: Dialect, incoming: Incoming, keep_secret: Callable[[Iterable[str]], None]
    ) -> AgentRequest | OtherRequest:
        """A new request, or the suspended one that it retries."""
        try:
            keep_secret(dialect.secrets(incoming.body))
            body = self._on_server[dialect].whole(incoming.body)
            request = self._retried(incoming, body) or self._new(dialect, incoming, body)
        except SHAPE_ERRORS as error:
            return OtherRequest(shape_problem(error))
        record = request.record
        new_settings = None if record.base and record.settings is record.base.settings else record.settings
        refuse_deep([record.added, new_settings])
        keep_secret(credential_fields(new_settings))
        return request

    def _retried(self, incoming: Incoming, body: Object) -> AgentRequest | None:
        for waiting in self._suspended:
            if waiting.body == body and waiting.incoming.betas == incoming.betas:
                self._suspended.remove(waiting)
                waiting.incoming, waiting.body = incoming, body
                return waiting
        return None

    def _new(self, dialect: Dialect, incoming: Incoming, body: Object) -> AgentRequest:
        settings, raw = dialect.split(body)
        link = self._link(dialect, settings, raw)
        parent = link.parent if link else None
        normal = _normalised(dialect, raw, parent)
        pieces: Sequence[Object | range] = normal
        if link and (start := link.new_from):
            pieces = [*pieces_of(normal[:start], link.parent.messages()), *normal[start:]]
        known = parent.record.settings if parent else self._settings
        settings = known if settings == known else settings  # one object for equal settings, so `is` compares them
        record = Request(dialect.name, incoming.target, settings, parent.record if parent else None, pieces)
        _check_readable(dialect, record)
        self._settings = settings
        conversation = parent.conversation if parent else 0
        request = AgentRequest(incoming, dialect, body, record, conversation, parent, raw, normal)
        if link:
            self._continue(link, request)
            request.acts_in_text = self._text_calls.expected_in(conversation)
        else:
            request.conversation = self._lineage.begun_again(request) or self.start()
            task = dialect.prompt(normal, opening=True)
            request.acts_in_text = self._text_calls.expected_after(dialect.setup(settings), task)
        return request

    def place_other(self, dialect: Dialect, incoming: Incoming) -> AgentRequest | None:
        """A request that is no turn, in the conversation whose history it holds. Nothing is noted."""
        settings, raw = dialect.split(incoming.body)
        if (link := self._link(dialect, settings, raw)) is None:
            return None
        record, parent = Request(dialect.name, incoming.target, settings, None, raw), link.parent
        return AgentRequest(
            incoming, dialect, incoming.body, record, parent.conversation, parent, raw, [], follow_up=link.follow_up
        )

    def _link(self, dialect: Dialect, settings: Object, raw: list[Object]) -> ParentLink | None:
        """The request that a history continues, by the surest sign that there is."""
        if reply_id := dialect.previous_reply_id(settings):
            parent = self._latest.get((dialect.name, "on server", reply_id))
            return ParentLink(parent, None, follow_up_at(dialect, raw, 0)) if parent else None
        reply = next(dialect.replies_in(raw), range(0))
        key = (dialect.name, *dialect.key(raw[reply.start : reply.stop])) if reply else ()
        link = _repeated(self._uncontinued.get(key, []), raw, reply)
        if link is None or reply.start < len(link.parent.raw):  # an older reply may read as the one left out
            link = self._lineage.rewritten(dialect, settings, raw) or link
        return (
            link
            or _repeated([self._latest[key]] if key in self._latest else [], raw, reply)
            or self._lineage.summarised(dialect, settings, raw)
        )

    def _continue(self, link: ParentLink, request: AgentRequest) -> None:
        parent, dialect = link.parent, request.dialect
        request.last_sent, request.follow_up = parent.last_sent, link.follow_up
        parent.raw, parent.normal, parent.last_sent = [], [], None
        self._lineage.remove(parent)
        waiting = self._uncontinued.get((dialect.name, *parent.key), [])
        if parent in waiting:
            waiting.remove(parent)
        if link.reply:
            parent.key = dialect.key(request.raw[link.reply.start : link.reply.stop])
            self._latest[dialect.name, *parent.key] = parent
        elif not dialect.previous_reply_id(request.record.settings):
            parent.key = ()
        if link.follow_up:
            self._take_follow_up(parent, request, link.follow_up.text)

    def _take_follow_up(self, parent: AgentRequest, request: AgentRequest, text: str) -> None:
        """Settle whether the text after a reply is the result of its calls."""
        turn = parent.turns[-1]
        if not turn.calls:
            turn = parent.turns[-1] = self._text_calls.read_answered(turn, text)
            self.calls.update((call.place, call) for call in turn.calls)
            self._open_calls[turn.conversation].update((call.place, call) for call in turn.calls)
        reported = is_report(text)
        request.brings_result = parent.answered_in_text = any(call.in_text or reported for call in turn.calls)

    def amend(self, request: AgentRequest, record: Request, follow_up: FollowUp | None) -> None:
        """Take a request to have brought other results. Its own messages stay, since the agent will repeat those."""
        request.record = record
        if follow_up and request.parent:
            request.follow_up = follow_up
            self._take_follow_up(request.parent, request, follow_up.text)

    def take_results(self, request: AgentRequest) -> list[tuple[Result, ToolCall, bool]]:
        """The results that a request brings for open calls, each with its call and whether it is final."""
        open_calls = self._open_calls.get(request.conversation, {})
        found = []
        if request.brings_result and request.parent and request.follow_up:
            for place in (call.place for call in request.parent.turns[-1].calls):
                if open_calls.pop(place, None):
                    result = Result(*place, request.follow_up.text)
                    found.append((result, self.answer(result), True))
        pieces = _turns_of_one_reply(request.parent)
        for wire in (result for message in request.record.added for result in request.dialect.results(message)):
            # Ids may repeat, so the newest turn comes first.
            places = [place for place, call in open_calls.items() if call.id == wire.call_id]
            if places:
                newest = min(places, key=lambda place: (-place[0], place[1]))
                place = min((place for place in places if place[0] in pieces), default=newest)
                result = Result(*place, wire.text, wire.error)
                found.append((result, self.answer(result), wire.final))
                if wire.final:
                    del open_calls[result.turn, result.call]
        return sorted(found, key=lambda each: each[1].place)

    def answer(self, result: Result) -> ToolCall:
        """Give a call its result."""
        place = (result.turn, result.call)
        self.calls[place] = self.calls[place].answered(result, self._error_text)
        return self.calls[place]

    def calls_of(self, turn: int) -> list[ToolCall]:
        places = takewhile(self.calls.__contains__, ((turn, position) for position in count()))
        return [self.calls[place] for place in places]

    def open_calls(self, conversation: int | None = None) -> list[ToolCall]:
        if conversation is not None:
            return list(self._open_calls.get(conversation, {}).values())
        return [call for calls in self._open_calls.values() for call in calls.values()]

    def sent(self, request: AgentRequest, settings: Object, messages: list[Object]) -> SentRequest:
        """A body for the model, as what it adds to the one before."""
        api, target, earlier = request.dialect.name, request.record.target, request.last_sent
        if earlier is None and (before := request.previous_turn) and before.exchange:
            record = before.exchange.sent or before.exchange.request
            earlier = SentRequest(record, record.messages())
        if earlier is None or request.dialect.previous_reply_id(settings):
            return SentRequest(Request(api, target, settings, None, messages), messages)
        settings = earlier.request.settings if settings == earlier.request.settings else settings
        return SentRequest(
            Request(api, target, settings, earlier.request, pieces_of(messages, earlier.messages)), messages
        )

    def answered(self, request: AgentRequest, exchange: Exchange, sent: SentRequest | None = None) -> Turn:
        """Count an exchange that has a reply as the next turn. `sent` is what the model got, if that was changed."""
        self.turns += 1
        self._lineage.drop_failure(request)
        setup = request.dialect.setup((exchange.sent or exchange.request).settings)
        is_first = request.conversation not in self._open_calls
        turn = request.dialect.turn(exchange._replace(turn=self.turns), is_first, setup)
        if exchange.asked_by:
            return replace(turn, calls=())
        turn = self._text_calls.read(replace(turn, prompt=request.next_task) if request.brings_result else turn)
        if said := request.said.get(len(request.turns)):
            turn = turn.after_saying(said)
        request.turns.append(turn)
        request.last_sent = sent
        self.calls.update((call.place, call) for call in turn.calls)
        return turn

    def revise(self, request: AgentRequest, exchange: Exchange) -> None:
        """Read the request's latest turn again, from a reply with other arguments."""
        old = request.turns[-1]
        assert old.setup is not None
        new = self._text_calls.read(request.dialect.turn(exchange, request.parent is None, old.setup))
        request.turns[-1] = replace(new, prompt=old.prompt)
        self.calls.update((call.place, call) for call in new.calls)

    def say(self, request: AgentRequest, text: str) -> None:
        """Have the user speak before the request's next turn."""
        request.said.setdefault(len(request.turns), []).append(text)

    def retry_unseen(self, request: AgentRequest) -> None:
        """Note that a failed attempt is made again, and the agent does not hear of it."""
        request.incoming = request.incoming._replace(retry=True)

    def suspend(self, request: AgentRequest) -> None:
        """Keep a request whose attempt failed, for the retry."""
        self._suspended.append(request)
        self.note_unanswered(request)

    def note_unanswered(self, request: AgentRequest) -> None:
        """The agent may take a request with no reply to be too long, and summarise it."""
        self._lineage.add_failure(request)

    def close(self, request: AgentRequest, shown: Object, calls: Sequence[ToolCall]) -> None:
        """Note the reply that the agent got, and the calls that it now has to run."""
        dialect = request.dialect
        self._on_server[dialect].keep(request.incoming.body, shown)
        self._open_calls.setdefault(request.conversation, {}).update((call.place, call) for call in calls)
        request.key = dialect.key(dialect.as_messages(shown))
        request.body, request.incoming = {}, request.incoming._replace(body=None)  # or memory grows with the square
        self._uncontinued.setdefault((dialect.name, *request.key), []).append(request)
        self._latest[dialect.name, *request.key] = request
        self._lineage.add(request)
        if not calls and (request.turns[-1].is_empty or dialect.is_cut(shown)):
            self._lineage.add_failure(request)
        if request.parent and request.normal and dialect.from_model(request.normal[-1]):
            request.resumed = request.normal[next(dialect.replies_in(request.normal)).start :]
            self._latest[dialect.name, *dialect.key([*request.resumed, *dialect.as_messages(shown)])] = request
        for name in dialect.reply_names(request.record.settings, shown):
            self._latest[dialect.name, "on server", name] = request


def _turns_of_one_reply(request: AgentRequest | None) -> set[int]:
    """The turn that answered a request, and the paused ones that it carried on."""
    numbers = set()
    while request:
        numbers.add(request.turns[-1].number)
        request = request.parent if request.resumed else None
    return numbers


def _check_readable(dialect: Dialect, record: Request) -> None:
    """What is read later must fail now, before the request is part of a conversation."""
    dialect.setup(record.settings)
    dialect.output_limit(record.settings)
    for message in record.added:
        dialect.check(message)


def _repeated(known: list[AgentRequest], raw: list[Object], reply: range) -> ParentLink | None:
    """Of the requests whose reply reads like the last one in a history, the link to the one that got it."""
    candidates = [each for each in known if not _only_an_example(each, raw, reply)]
    if not candidates:
        return None
    parent, dialect = candidates[0], candidates[0].dialect
    if len(candidates) > 1:
        # Replies can be equal, so the history before them decides.
        normal = [dialect.normalise(message) for message in raw]
        parent = max(candidates, key=lambda each: _likeness(each.normal, normal))
    return ParentLink(parent, reply, follow_up_at(dialect, raw, reply.stop))


def _only_an_example(earlier: AgentRequest, raw: list[Object], reply: range) -> bool:
    """Whether a message that reads like `earlier`'s reply is a few-shot example, in a call of its own.

    It is, if it follows something else than that reply did, and `earlier` had examples too or the same shape.
    """
    if earlier.key[:1] == ("calls",) or reply.start == 0 or not (before := earlier.messages()):
        return False
    if earlier.resumed and reply.start == len(before) - len(earlier.resumed):
        return False  # it is merged with the paused reply that it carried on
    dialect, compared = earlier.dialect, (before[-1], raw[reply.start - 1])
    then, now = (text_of(message.get("content") or dialect.user_text(message)) for message in compared)
    if now == then:
        return False
    if before[: reply.stop] == [dialect.normalise(message) for message in raw[: reply.stop]]:
        return True
    if now in then:
        return False  # an agent may add passing context to its newest message, and take that out again
    return len(raw) == len(before) or (earlier.parent is None and any(map(dialect.from_model, before)))


def _normalised(dialect: Dialect, raw: list[Object], parent: AgentRequest | None) -> list[Object]:
    normal = parent.normal if parent else []
    if parent and raw[: len(normal)] != parent.raw:
        known = zip(raw, parent.raw, normal, strict=False)
        normal = [was if message == before else dialect.normalise(message) for message, before, was in known]
    return normal + [dialect.normalise(message) for message in raw[len(normal) :]]


def _likeness(earlier: list[Object], messages: list[Object]) -> tuple[bool, int]:
    return earlier == messages[: len(earlier)], sum(a == b for a, b in zip(earlier, messages, strict=False))
