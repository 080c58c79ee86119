"""The live side of a run: what the model is sent, what that may cost, and the call itself."""

import time
from typing import NamedTuple

from replay.dialects import history_reader_for
from replay.dialects.openai.server_conversations import ServerConversations, without_conversation
from replay.engine.conversations.model_history import ModelHistory
from replay.engine.conversations.references import References
from replay.engine.conversations.tracking import Conversations
from replay.engine.live.meter import SpendMeter
from replay.engine.plan import Plan
from replay.engine.ports import Connection, Incoming, Watch
from replay.engine.requests import AgentRequest, SentRequest
from replay.entries import Bound, Exchange, Request, Response
from replay.run import Action, Turn
from replay.values import SHAPE_ERRORS, Object, as_text

SUMMARY_TOKENS = 1024


class LiveCall(NamedTuple):
    """A model call that is ready to be made."""

    bound: Bound
    body: Object | None = None  # None sends the agent's request as it came
    beta: str | None = None  # a flag that the body needs
    sent: SentRequest | None = None  # the body as it is recorded, where that is not the agent's request


class LiveModel:
    """Prepares and makes a run's live calls, and keeps the meter and the budget up to date."""

    def __init__(
        self, plan: Plan, conversations: Conversations, history: ModelHistory, meter: SpendMeter, references: References
    ) -> None:
        self.calls = 0
        self.turns = 0  # live ones, with the calls that are under way
        self._plan = plan
        self._conversations = conversations
        self._history = history
        self._meter = meter
        self._references = references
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
            bound = self._meter.bound(dialect, request.record, request.previous_turn)
            return LiveCall(bound, body if spelt_out else None)
        settings, messages = dialect.split(body)
        sent = self._conversations.sent(request, settings, [dialect.normalise(message) for message in messages])
        return LiveCall(self._meter.bound(dialect, sent.request, request.previous_turn), body, beta, sent)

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
        return LiveCall(self._meter.bound(dialect, question, None), body, None, SentRequest(question, messages))

    @property
    def is_out_of_turns(self) -> bool:
        return self._plan.fork_turns is not None and self.turns >= self._plan.fork_turns

    def reserve(self, call: LiveCall) -> str | None:
        """Set the call's money aside, or say why the budget has too little."""
        return self._plan.budget.reserve(call.bound) if self._plan.budget else None

    async def make(
        self, request: AgentRequest, call: LiveCall, attempt: Exchange, connection: Connection, watch: Watch | None
    ) -> Exchange:
        """Make the call, and give `attempt` with what came of it."""
        self.calls += 1
        self.turns += 1
        self._meter.begin(call.bound)
        started = time.monotonic()
        response = await connection.forward(call.body, call.beta, watch)
        return attempt._replace(
            sent=call.sent.request if call.sent else None,
            response=response,
            reply=request.dialect.reply_in(response),
            seconds=round(time.monotonic() - started, 3),
        )

    def settle(self, call: LiveCall, response: Response, turn: Turn | None) -> None:
        """Count a call at what it used. One that gave no turn, yet may have been charged for, stays at its bound."""
        self.turns -= turn is None
        if turn is None and _may_be_charged(response):
            return
        self._meter.end(call.bound)
        if self._plan.budget:
            self._plan.budget.settle(call.bound, turn)


def _may_be_charged(response: Response) -> bool:
    return response.fault != "unreachable" if response.status is None else response.status < 300
