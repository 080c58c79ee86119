"""`--tools skip`: the engine replays the early turns by itself, and the agent joins the run after them.

The agent believes that it is starting afresh. So wherever a request of its own begins with its opening messages, the
recorded history takes their place. The engine and the cassette see one whole run.
"""

from collections.abc import Sequence

from replay.apis import DIALECTS, dialect_for
from replay.apis.parts import ResultEdit
from replay.engine.engine import Engine
from replay.engine.matching import Difference
from replay.engine.model_history import reply_of
from replay.engine.offline import OfflineConnection, requests_in
from replay.engine.ports import ChangedRequest, Connection, Incoming
from replay.engine.relay import rejection
from replay.engine.requests import on_its_own
from replay.engine.setups import SetupChange, change_at, in_words, request_changes, tool_changes
from replay.engine.started_programs import unseen_programs
from replay.engine.tape import RecordedRequest, preamble
from replay.errors import Diverged, ReplayError, UsageError
from replay.model.entries import Request, Skip
from replay.model.marks import holds_redacted
from replay.values import Object, group_by

# Some agents give each message a random id, and Codex also a time. That does not make it another conversation.
NEW_EACH_RUN = ("id", "internal_chat_message_metadata_passthrough")


class Skipping:
    """Stands in front of an engine, and keeps the turns before `turn` from the agent."""

    def __init__(self, engine: Engine, turn: int) -> None:
        self._engine, self._sink, self._turn = engine, engine.journal.sink, turn
        self._masks = engine.plan.masks
        self._tape = engine.playback.tape
        self._target = self._request_for(turn)
        self._dialect = DIALECTS[self._target.request.api]
        self._history = self._tape.history_of(self._target.request)
        # A play must open as its own agent did. A fork need only open the same conversation.
        skipped = self._tape.run.first(Skip)
        self._must_be_equal = skipped is not None and not engine.plan.forks
        self._expected = skipped.request if skipped and self._must_be_equal else _opening_of(self._target.request)
        self._opening: list[Object] | None = None  # the agent's first messages, once it has sent them

    def _request_for(self, turn: int) -> RecordedRequest:
        model_calls = [each for each in self._tape.requests if each.request.is_model_call]
        found = next((each for each in model_calls if any(number == turn for number, _ in each.left)), None)
        if found in self._tape.asides:  # the agent joins its task, at the next turn that this has
            later = (each for each in model_calls if each.last_turn > turn and each not in self._tape.asides)
            found = next(later, None)
        if found is None:
            raise UsageError(
                f"--tools skip: {self._tape.run.source} has no request for turn {turn}, so the results of its last "
                f"turn are not known. Fork at turn {turn - 1} or earlier"
            )
        return found

    async def serve(self, incoming: Incoming, connection: Connection) -> None:
        dialect = dialect_for(incoming.target)
        request = on_its_own(dialect, incoming) if dialect and not self._engine.error else None
        if request and self._tape.aside_kind(request):
            request = None  # it is served as it is
        try:
            if request and self._opening is None and not self._is_a_side_call(request, incoming):
                await self._skip(request)
        except ReplayError as error:
            self._engine.fail(error)
            await connection.respond(rejection(incoming.provider, str(error)))
            return
        if request and dialect is self._dialect and self._begins_with_opening(request.added):
            body = self._with_history(incoming.body, request.added)
            incoming, connection = incoming._replace(body=body), ChangedRequest(connection, body)
        await self._engine.serve(incoming, connection)

    def _is_a_side_call(self, request: Request, incoming: Incoming) -> bool:
        """Some agents first ask for a title or the like. That is replayed as usual, since it runs no tool."""
        found = self._tape.find(request, incoming.betas, None)
        if found is None or found.request is _opening_of(self._target.request):
            return False
        run, turns = self._tape.run, [turn for turn, exchange in found.left if exchange.reply]
        programs = set(unseen_programs(run, turns)).difference(self._engine.plan.allow)
        return not (programs or any(run.turns[turn - 1].calls for turn in turns))

    async def _skip(self, opening: Request) -> None:
        self._check(opening)
        self._opening = opening.added
        target = self._target.request  # its history now goes under the agent's own prompt and tools
        if preamble(opening) != preamble(target) or holds_redacted([target.settings, self._history]):
            self._engine.journal.history.unlike_recording = True
        earlier = [
            each
            for each in self._tape.requests
            if each.left and each.left[-1][0] < self._turn and each.request.is_model_call
        ]
        for incoming in requests_in(self._engine, earlier):
            await self._engine.serve(incoming._replace(inside=None), OfflineConnection())
        self._leave_out_refused_calls()
        self._sink.write(Skip(self._engine.conversations.turns + 1, opening))

    def _leave_out_refused_calls(self) -> None:
        """If a guard has just refused some calls of the last skipped turn, an agent's history would lack those."""
        engine, dialect = self._engine, self._dialect
        turn = self._tape.run.turns[self._turn - 2]
        let_pass = engine.conversations.open_calls()
        kept = {call.position for call in let_pass if engine.playback.recorded_turn.get(call.turn) == turn.number}
        answered = [call for call in turn.calls if not (call.refused or call.in_text)]
        if not kept or all(call.position in kept for call in answered):
            return
        by_id = group_by(answered, lambda call: call.id)  # calls that share an id have their results in order

        def edit(call_id: str) -> ResultEdit | None:
            calls = by_id.get(call_id)
            return None if calls and calls.pop(0).position not in kept else ResultEdit()

        reply = reply_of(turn)
        parts = dialect.parts_with_calls_at(reply, kept)
        span = next(dialect.replies_in(self._history), range(0))  # empty if the server holds the history
        shown = dialect.sent_back(dialect.with_parts(reply, parts)) if span else []
        results = (dialect.edit_results(message, edit) for message in self._history[span.stop :])
        self._history = [*self._history[: span.start], *shown, *filter(None, results)]

    def _check(self, opening: Request) -> None:
        recorded, masks = self._expected, self._masks
        if opening.api != recorded.api:
            endpoints = Difference("the endpoint", recorded.target, opening.target)
            raise self._refusal("speaks another API", [change_at(endpoints)])
        if difference := masks.difference(_without_ids(recorded.messages()), _without_ids(opening.added), "messages"):
            raise self._refusal("opens another conversation", [change_at(difference)])
        if self._must_be_equal and (changes := request_changes(recorded, opening, masks)):
            raise self._refusal("has other settings", changes)
        # An agent may gain tools as it goes, so those of its first request will do as well as the turn's own.
        now, *then = (self._tools_by_name(each) for each in (opening, recorded, self._target.request))
        from_first, from_own = (tool_changes(each, now, masks) for each in then)
        if from_first and from_own:
            raise self._refusal("has other tools", from_first)

    def _tools_by_name(self, request: Request) -> Object:
        return dict(sorted(self._dialect.setup(self._masks.fields.settings_of(request)).tools.items()))

    def _refusal(self, what: str, changes: Sequence[SetupChange]) -> ReplayError:
        detail = in_words(changes, self._masks, self._sink.scrub)
        if self._must_be_equal:
            return Diverged(self._turn, detail)
        return UsageError(
            f"--tools skip: turn {self._turn} must be in the conversation that the agent opens, with the same tools, "
            f"and the agent {what}. Nothing was spent. {detail}"
        )

    def _begins_with_opening(self, messages: Sequence[Object]) -> bool:
        opening = self._opening
        if not opening or len(messages) < len(opening):
            return False
        *same, last = opening
        if list(messages[: len(same)]) != same:
            return False
        if messages[len(same)] == last:
            return True
        # An agent may add passing context to its newest message, and take that out once it has a reply.
        then, now = self._dialect.user_text(last), self._dialect.user_text(messages[len(same)])
        return len(messages) > len(opening) and bool(then and now and now in then)

    def _with_history(self, body: Object, messages: Sequence[Object]) -> Object:
        assert self._opening is not None
        dialect, recorded = self._dialect, self._target.request
        spelt = dialect.history(body)
        system, added = spelt[: len(spelt) - len(messages)], spelt[len(spelt) - len(messages) + len(self._opening) :]
        if dialect.previous_reply_id(recorded.settings) and not added:
            # The server holds the history, and these settings say where.
            first = _opening_of(recorded).settings
            body = {**body, **{name: value for name, value in recorded.settings.items() if name not in first}}
        if not added and (reply := next(self._tape.replies_before(recorded), None)) and dialect.is_paused(reply):
            body = dialect.carried_on(body, reply)
        return {**body, dialect.history_field: [*system, *self._history, *added]}


def _without_ids(messages: Sequence[Object]) -> list[Object]:
    return [{name: value for name, value in message.items() if name not in NEW_EACH_RUN} for message in messages]


def _opening_of(request: Request) -> Request:
    while request.base is not None:
        request = request.base
    return request
