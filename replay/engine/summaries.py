"""The summaries that a curating guard asks for. Each is a turn, in a conversation of its own."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from replay.engine.conversations import Conversations
from replay.engine.journal import Journal, attempt_at
from replay.engine.live import LiveCall, LiveModel, Retries
from replay.engine.model_history import with_summary
from replay.engine.playback import Playback
from replay.engine.relay import Relay
from replay.engine.requests import AgentRequest
from replay.guards.session import GuardSession
from replay.model.entries import CUT_REPLY, Exchange
from replay.model.run import Action, Turn

AGENT_GONE = ("hangup", "timeout")


@dataclass
class Summaries:
    """Takes summaries from the tape, or has the model write them."""

    conversations: Conversations
    playback: Playback
    model: LiveModel
    journal: Journal
    guards: GuardSession
    retries: Retries
    call_model: Callable[[AgentRequest, LiveCall, Exchange, Relay], Awaitable[tuple[Exchange, Turn | None]]]

    def replay(self, request: AgentRequest, relay: Relay | None) -> None:
        """Note those that the tape has before the request's next turn, and cut replies, whose text `relay` gets."""
        while (recorded := self.playback.upcoming(request)) and recorded.asked_by:
            copy = recorded._replace(request=request.record, conversation=self.conversations.start())
            turn = self.journal.exchange(request, copy._replace(inside=request.incoming.inside))
            if turn:
                self.guards.judge(turn)  # it has no calls, but caps count it
            if turn and relay and recorded.asked_by == CUT_REPLY:
                relay.queue(recorded.response)
                relay.hide(turn)
            self.playback.advance(request, turn)
            if recorded.response.fault in AGENT_GONE:
                self.retries.pass_on(request, recorded.response)

    async def completed(self, request: AgentRequest, curation: Action, relay: Relay) -> Action:
        """The curation with the summary that it asks for, if the request is live."""
        if curation.summary is None or self.playback.is_replayed(request):
            return curation
        call = self.model.summary(request, curation)
        attempt = attempt_at(request.record, request.incoming, self.conversations.start())
        attempt = attempt._replace(asked_by=curation.guard, retry=False)
        exchange, turn = await self.call_model(request, call, attempt, relay)
        if exchange.response.fault in AGENT_GONE:
            self.retries.pass_on(request, exchange.response)
        curation = with_summary(curation, turn.text if turn else "")
        if not curation.edits:
            before = self.conversations.turns + 1
            self.journal.warn(f"{curation.guard} got no summary before turn {before}, so nothing was cut")
        return curation
