"""In the sandbox a tool may fail, or give something new. Its recorded result stands in place of that."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from replay.apis.base import Dialect
from replay.apis.parts import ResultEdit
from replay.engine.conversations import Conversations
from replay.engine.held_tools import HeldTools
from replay.engine.log_matching import is_respelt
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.requests import AgentRequest, FollowUp, pieces_of
from replay.engine.unheld import turns_acted_on_unseen, unheld_calls
from replay.model.entries import Request, Result
from replay.model.turns import ToolCall
from replay.values import Object

ANSWER = "the agent's answer"  # stands for a tool's name, where the agent acted on a reply with no call


class StandingResult(NamedTuple):
    """A recorded result that stood, and whether the agent had brought another. `turn` is the tape's."""

    turn: int
    tool: str
    differed: bool


class StandingResults:
    """Puts recorded results into a request, before it is compared and before guards see it."""

    def __init__(self, plan: Plan, playback: Playback, conversations: Conversations, tools: HeldTools) -> None:
        self.stood: list[StandingResult] = []
        self._masks, self._playback, self._conversations, self._tools = plan.masks, playback, conversations, tools
        self._is_on = plan.sandboxed and not plan.runs_every_tool
        self._unheld = {call.place for call in unheld_calls(plan)} if self._is_on else set()
        self._unseen = turns_acted_on_unseen(plan) if self._is_on else set()
        self._has_edits = bool(plan.tape and plan.tape.edits)
        self._ids: set[str] = set()  # of the calls whose results have stood

    def put_into(self, request: AgentRequest) -> None:
        if not self._is_on or self._playback.is_unattended or self._playback.is_replayed(request):
            return
        calls = self._open_calls(request)
        turn = self._turn_answered_in_text(request, calls)
        said = request.follow_up if turn else None
        if turn and request.parent is None:
            said = _last_words(request)
        expected = self._playback.may_come_as(request, after_turn=turn)
        if not expected:
            return
        # Ids may repeat, and the result of a held call is always compared.
        open_ids = {call.id for call in self._conversations.open_calls(request.conversation)}
        self._ids = (self._ids - open_ids) | {call.id for call in calls}
        mended = [(each, self._mended(request, each, said)) for each in expected]
        fitting = (pair for pair in mended if self._masks.difference(pair[0].added, pair[1].added) is None)
        recorded, record = next(fitting, mended[0])
        if turn and said:
            said = said._replace(text=self._stand_for_text(request, recorded, turn, said))
        else:
            self._count_results(request, recorded, calls)
            self._count_local_outputs(request, recorded)
        self._conversations.amend(request, record, said if request.follow_up else None)

    def as_logged(self, brought: Result, call: ToolCall) -> tuple[Result, ToolCall]:
        """A result with the text and the mark of failure that a log gave it, which the agent may be unable to send.

        A cassette that was made from a log has them too. In any other, the result is as the agent sent it.
        """
        was = self._tools.on_tape(call)
        if was is None or was.result is None or was.refused or self._has_edits or self._playback.is_live:
            return brought, call
        is_respelt_now = not self._masks.same_text(was.result, brought.text)
        if is_respelt_now and not is_respelt(was.result, brought.text):
            return brought, call
        logged = brought._replace(
            text=was.result if is_respelt_now else brought.text, error=brought.error or was.flagged
        )
        return (brought, call) if logged == brought else (logged, self._conversations.answer(logged))

    def _open_calls(self, request: AgentRequest) -> list[ToolCall]:
        """The conversation's open calls that no hook has held, as the tape has them. A log may have other ids."""
        calls = (call for call in self._conversations.open_calls(request.conversation) if not self._tools.saw(call))
        pairs = ((call, self._tools.on_tape(call)) for call in calls)
        return [replace(was, id=call.id) for call, was in pairs if was and was.place in self._unheld]

    def _turn_answered_in_text(self, request: AgentRequest, calls: Sequence[ToolCall]) -> int | None:
        """The tape's turn whose outcome the request tells as a user's message, if that is to stand."""
        if request.parent and not request.follow_up:
            return None
        if request.parent is None and self._masks.agents:
            return None  # a coding agent sends its history, so this is a task, even if a side call came before it
        own = request.parent.turns[-1].number if request.parent else self._conversations.turns
        turn = self._playback.recorded_turn.get(own)
        return turn if turn in self._unseen or any(call.turn == turn for call in calls) else None

    def _mended(self, request: AgentRequest, recorded: Request, said: FollowUp | None) -> Request:
        """The request with each recorded message that differs from its own only in results which stand."""
        record, dialect = request.record, request.dialect

        def chosen(at: int, then: Object, now: Object) -> Object:
            in_text = said is not None and at >= said.message
            if then == now:
                return now
            before, after = (_without_results(dialect, each, self._ids, in_text) for each in (then, now))
            return now if self._masks.difference(before, after) else then

        pieces: list[Object | range] = []
        if _ranges(recorded) == _ranges(record):  # most requests only append, so the history need not be spelt out
            at = 0
            for then, now in zip(recorded.pieces, record.pieces, strict=True):
                pieces.append(now if isinstance(then, range) or isinstance(now, range) else chosen(at, then, now))
                at += len(now) if isinstance(now, range) else 1
        else:
            messages, before = list(record.messages()), recorded.messages()
            for back in range(1, min(record.length, recorded.length) + 1):  # from the end, where the new results are
                messages[-back] = chosen(record.length - back, before[-back], messages[-back])
            pieces = pieces_of(messages, record.base.messages() if record.base else [])
        return Request(record.api, record.target, record.settings, record.base, pieces)

    def _stand_for_text(self, request: AgentRequest, recorded: Request, turn: int, said: FollowUp) -> str:
        """Count the agent's answer to a turn, and give the recorded one."""
        call = next((call for call in self._playback.tape.run.turns[turn - 1].calls if call.result is not None), None)
        text = call.result if call else None
        if text is None:
            text = (request.dialect.prompt(recorded.messages()[said.message :], opening=True) or "")[said.start :]
        self.stood.append(
            StandingResult(turn, call.name if call else ANSWER, not self._masks.same_text(text, said.text))
        )
        return text

    def _count_results(self, request: AgentRequest, recorded: Request, calls: Sequence[ToolCall]) -> None:
        dialect, left = request.dialect, list(calls)
        before, after = (
            [each for message in side.added for each in dialect.results(message) if each.final]
            for side in (recorded, request.record)
        )
        # Newest first, since an agent may have rewritten an older result whose id has come again.
        for then, now in zip(reversed(before), reversed(after), strict=False):
            if call := next((call for call in reversed(left) if call.id == now.call_id), None):
                left.remove(call)
                differed = then.error != now.error or not self._masks.same_text(then.text, now.text)
                self.stood.append(StandingResult(call.turn, call.name, differed))

    def _count_local_outputs(self, request: AgentRequest, recorded: Request) -> None:
        """Count the outputs of tools that the provider defines and the agent runs, such as a shell."""
        last = request.previous_turn
        if last is None or last.number not in self._playback.recorded_turn:
            return
        asked = [call for call in last.server_calls if call.runs_locally]
        before, after = (
            [text for message in side.added for text in request.dialect.given_attachments(message)]
            for side in (recorded, request.record)
        )
        for call, then, now in zip(asked, before, after, strict=False):
            differed = not self._masks.same_text(then, now)
            self.stood.append(StandingResult(self._playback.recorded_turn[last.number], call.name, differed))


def _last_words(request: AgentRequest) -> FollowUp | None:
    """The last message of an agent that sends no history, and so tells everything in one message."""
    text = request.dialect.user_text(request.normal[-1]) if request.normal else None
    return None if text is None else FollowUp(len(request.normal) - 1, 0, text)


def _ranges(request: Request) -> list[range | None]:
    return [piece if isinstance(piece, range) else None for piece in request.pieces]


def _without_results(dialect: Dialect, message: Object, ids: Collection[str], in_text: bool) -> Object:
    """What is left to compare of a message. With `in_text`, all that the user's side says is a result."""
    if dialect.given_attachments(message) or (in_text and dialect.user_text(message) is not None):
        return {"role": message.get("role"), "call": message.get("call_id")}
    rest = dialect.edit_results(message, lambda call_id: None if call_id in ids else ResultEdit())
    return {"calls": [result.call_id for result in dialect.results(message)], "rest": rest}
