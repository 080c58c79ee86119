"""The live side of a run: what the model is sent, what that may cost, and the call itself."""

import math
import time
from typing import NamedTuple

from replay.dialects import history_reader_for
from replay.dialects.openai.server_conversations import ServerConversations, without_conversation
from replay.engine.conversations.model_history import ModelHistory
from replay.engine.conversations.references import References
from replay.engine.conversations.tracking import Conversations
from replay.engine.live.demands import LEAST_OUTPUT_TOKENS, Demand
from replay.engine.live.limited import Limiter
from replay.engine.live.meter import ASSUMED_OUTPUT_TOKENS, SpendMeter
from replay.engine.live.purse import Grant, Wish
from replay.engine.plan import Plan
from replay.engine.ports import Incoming
from replay.engine.relay import Relay
from replay.engine.requests import AgentRequest, SentRequest
from replay.entries import CUT_REPLY, Bound, Exchange, Request
from replay.run import Action
from replay.usage import Usage
from replay.values import SHAPE_ERRORS, Object, as_text

SUMMARY_TOKENS = 1024


class LiveCall(NamedTuple):
    """A model call that is ready to be made."""

    demand: Demand
    body: Object | None = None  # None sends the agent's request as it came
    beta: str | None = None  # a flag that the body needs
    sent: SentRequest | None = None  # the body as it is recorded, where that is not the agent's request
    cut_at: int | None = None  # the output limit of ours at which its last reply ended

    def after_cut(self, cut: Exchange) -> "LiveCall":
        assert cut.outlook is not None
        return self._replace(cut_at=cut.outlook.bound.output // self.demand.bound(1).output)


class LiveModel:
    """Prepares and makes a run's live calls."""

    def __init__(
        self, plan: Plan, conversations: Conversations, history: ModelHistory, meter: SpendMeter, references: References
    ) -> None:
        self.calls = 0
        self._plan = plan
        self._conversations = conversations
        self._history = history
        self._meter = meter
        self._references = references
        self._limiters: dict[str, Limiter] = {}  # by model
        self._on_server = ServerConversations(plan.tape if plan.forks else None)

    def next_turn(self, request: AgentRequest, after_replay: bool) -> LiveCall:
        """The call for a request's next turn, with what guards and the fork's options have changed."""
        dialect = request.dialect
        opening = self._on_server.opening(request.body, continues=request.previous_turn is not None)
        if opening is None:
            body = self._history.body_for(request)
        else:
            history = [*opening, *self._history.held_by_server(request)]
            body = without_conversation(request.body) | {dialect.history_field: history}
        body, beta = self._for_model(request, body, after_replay)
        if body is request.body:
            # The server never saw a replayed turn, so it cannot be left to supply the history.
            spelt_out = after_replay and (request.incoming.spelt_out or body is not request.incoming.body)
            demand = self._meter.demand(dialect, request.record, request.previous_turn)
            return LiveCall(demand, body if spelt_out else None)
        settings, messages = dialect.split(body)
        sent = self._conversations.sent(request, settings, [dialect.normalise(message) for message in messages])
        return LiveCall(self._meter.demand(dialect, sent.request, request.previous_turn), body, beta, sent)

    def other(self, incoming: Incoming, after_replay: bool) -> tuple[Object | None, str | None]:
        """The body and beta flag for a request that is no turn. Its history must be the model's, as a turn's is."""
        self._on_server.admit(incoming.target)
        dialect = history_reader_for(incoming.target)
        if dialect is None:
            return None, None
        try:
            request = self._conversations.place_other(dialect, self._references.read(dialect, incoming))
            if request is None:
                return None, None
            body, beta = self._for_model(request, self._history.body_for(request), after_replay)
        except SHAPE_ERRORS:
            return None, None  # the server will say what is wrong with it
        is_unchanged = body is (incoming.body if after_replay else request.body)
        return None if is_unchanged else body, beta

    def _for_model(self, request: AgentRequest, body: Object, after_replay: bool) -> tuple[Object, str | None]:
        dialect, plan = request.dialect, self._plan
        if after_replay:
            body = self._references.spelt_out(dialect, body)
        if plan.append_system is not None:
            body = dialect.append_system(body, plan.append_system)
        if plan.model is not None:
            body = {**body, "model": plan.model}
        if not plan.rewrites and request.conversation not in self._history.rewritten:
            return body, None
        earlier = (turn.exchange for step in request.ancestry() for turn in step.turns if turn.exchange)
        return dialect.after_rewrite(dialect.with_defaults(body, earlier))

    def summary(self, request: AgentRequest, curation: Action) -> LiveCall:
        """The call that asks for a curation's summary."""
        dialect, model = request.dialect, self._plan.model or as_text(request.body.get("model"))
        prompt = self._history.summary_prompt(curation, self._conversations.calls)
        body = dialect.question(model, prompt, SUMMARY_TOKENS)
        body |= {name: request.body[name] for name in dialect.privacy_settings if name in request.body}
        settings, messages = dialect.split(body)
        question = Request(dialect.name, request.record.target, settings, None, messages)
        return LiveCall(self._meter.demand(dialect, question, None), body, None, SentRequest(question, messages))

    def wish(self, request: AgentRequest, call: LiveCall) -> Wish:
        """A call that was cut is made again with twice the room, unless the agent or the server has kept a part."""
        top = self._limiter(call).top
        if call.cut_at is None:
            return Wish(call.demand, request.conversation, top)
        is_kept = request.body.get("stream") or request.body.get("conversation")
        return Wish(call.demand, request.conversation, top, None if is_kept else min(2 * call.cut_at, top))

    def _limiter(self, call: LiveCall) -> Limiter:
        return self._limiters.setdefault(call.demand.model, Limiter.of(call.demand.model))

    async def make(
        self, request: AgentRequest, call: LiveCall, attempt: Exchange, relay: Relay, grant: Grant
    ) -> Exchange:
        """Make the call, and give `attempt` with what came of it."""
        self.calls += 1
        dialect, limit, started = request.dialect, grant.limit, time.monotonic()
        if limit is None:
            response = await relay.connection.forward(call.body, call.beta, None if attempt.asked_by else relay.watch)
        else:
            body = call.body or request.incoming.body
            response, limit = await self._limiter(call).forward(dialect, body, call.beta, limit, relay)
        reply = dialect.reply_in(response)
        usage = None if reply is None else dialect.usage(reply)
        exchange = attempt._replace(
            sent=call.sent.request if call.sent else None,
            response=response,
            reply=reply,
            seconds=round(time.monotonic() - started, 3),
            outlook=grant.estimate._replace(bound=_in_hindsight(call.demand, limit, usage)),
        )
        was_short_of_money = limit is not None and limit == grant.limit and limit < self._limiter(call).top
        return self._as_cut(exchange, call) if was_short_of_money and reply and dialect.is_cut(reply) else exchange

    def _as_cut(self, exchange: Exchange, call: LiveCall) -> Exchange:
        """A reply that we cut was paid for, but is no answer. Like a summary, it is a conversation of its own."""
        sent = None
        if call.sent:
            asked = call.sent.request
            sent = Request(asked.api, asked.target, asked.settings, None, call.sent.messages)
        conversation = self._conversations.start()
        return exchange._replace(conversation=conversation, asked_by=CUT_REPLY, sent=sent, continues=False)


def _in_hindsight(demand: Demand, limit: int | None, usage: Usage | None) -> Bound:
    """The bound to record. Our limit depends on the money that there was, so other caps go by what the reply took."""
    if usage and usage.output_tokens:
        took = max(math.ceil(usage.output_tokens / demand.choices), LEAST_OUTPUT_TOKENS)
        return demand.bound(min(took, limit or took))
    return demand.bound(limit or ASSUMED_OUTPUT_TOKENS)
