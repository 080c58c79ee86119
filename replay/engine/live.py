"""Live model calls: whether one may be made, what the model is sent, and who retries it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from replay.apis import history_reader_for
from replay.apis.base import Dialect, is_error_event
from replay.apis.openai_responses import ServerConversations, without_conversation
from replay.apis.providers import PROVIDERS
from replay.engine.budget import ASSUMED_OUTPUT_TOKENS, SpendMeter
from replay.engine.conversations import Conversations
from replay.engine.demands import LEAST_OUTPUT_TOKENS, Demand
from replay.engine.model_history import ModelHistory, References
from replay.engine.plan import Plan
from replay.engine.ports import Incoming, Sleep
from replay.engine.purse import Grant, Limiter, Wish
from replay.engine.relay import Relay
from replay.engine.requests import AgentRequest, OtherRequest, SentRequest
from replay.errors import GuardError
from replay.model.entries import CUT_REPLY, Bound, Exchange, Request, Response
from replay.model.run import Action
from replay.model.usage import Usage
from replay.values import SHAPE_ERRORS, Object, as_text

# The live side of a run: what the model is sent, what that may cost, and the call itself.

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


# Live calls that guards cannot judge or count. Each is refused, or passed with a warning, and none in silence.

EMBEDDINGS = ("/embeddings", "/embed", ":embedContent", ":batchEmbedContents")
FREE_ENDPOINTS = ("count_tokens", "input_tokens", "countTokens", "tokenize", "/moderations", "/api/show")


def admit_model_call(plan: Plan, request: AgentRequest, demand: Demand) -> str | None:
    """Raise if a model call must not be made. Otherwise give the warning for it, if any."""
    settings = request.record.settings
    if (plan.guards or plan.budget) and (setting := request.dialect.defers_reply(settings)):
        raise GuardError(
            f"the agent made a model call with {setting}, whose reply {_watchers(plan)} would never see. "
            "It was refused. Turn that off, or run without guards and --budget"
        )
    if plan.limits_spending and demand.unbounded:
        raise GuardError(
            f"the agent made a model call with {demand.unbounded}, so nothing bounds its cost. Spending is limited, "
            "so it was refused. Change that, or run without a budget and caps on spending"
        )
    if plan.guards and request.dialect.choices(settings) != 1:
        return "The agent asked for several choices, and the guards judged only the first."
    return None


def admit_other(plan: Plan, incoming: Incoming, request: OtherRequest) -> str | None:
    """The same, for another endpoint, or for a model call that its dialect cannot read."""
    if request.problem:
        what = f"a model call that cannot be read ({incoming.target}: {request.problem})"
        if plan.guards or plan.budget:
            raise GuardError(f"the agent made {what}. It would slip past {_watchers(plan)}, so it was refused")
        return f"The agent made {what}. It is recorded, but is no turn and is not counted."
    provider = PROVIDERS[incoming.provider]
    endpoint = incoming.target.partition("?")[0].rstrip("/")
    if not endpoint.startswith("POST "):
        return None
    is_unread = endpoint.endswith(provider.unread_endpoints)
    # An endpoint that is not known here, such as a reranker's, is taken to cost money if it names a model.
    names_model = isinstance(incoming.body, dict) and "model" in incoming.body
    may_cost = endpoint.endswith(provider.priced_endpoints) or (names_model and not endpoint.endswith(FREE_ENDPOINTS))
    if plan.limits_spending and (is_unread or may_cost) and not endpoint.endswith(EMBEDDINGS):
        raise GuardError(
            f"the agent called {endpoint}, whose cost cannot be counted. Spending is limited, so it was refused"
        )
    return f"The agent called {endpoint}, which the guards cannot judge." if is_unread and plan.guards else None


def check_reply(plan: Plan, dialect: Dialect, response: Response) -> None:
    """Raise if an answer that gave no turn may still hold tool calls, which the agent would run unjudged."""
    if not plan.guards or response.fault or not 200 <= (response.status or 0) < 300:
        return
    if response.events is None:
        looks_whole = isinstance(response.body, dict) and not response.body.get("error")
    else:
        looks_whole = any(map(dialect.stream.is_last, response.events)) and not any(
            map(is_error_event, response.events)
        )
    if looks_whole:
        raise GuardError(
            f"the model's reply cannot be read as {dialect.title}, so the guards cannot judge it. "
            "It is in the cassette, and was kept from the agent"
        )


def overspending(plan: Plan) -> str | None:
    if not plan.budget or not plan.budget.overspent:
        return None
    return (
        "The budget was passed, because the server billed more than a request allowed for: it ignored the output "
        "limit, or has rates of its own. No live call was begun after that."
    )


def _watchers(plan: Plan) -> str:
    return "the guards" if plan.guards else "the budget"


# Who tries a failed call again: the agent, or else we, since no SDK retries once its stream has begun.

MAX_RETRIES = 2  # as in the SDKs
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60


class NoReply(Exception):
    """Leaves the engine's steps because an attempt failed. The agent gets this response, and may try again."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Retries:
    """Keeps a request whose attempt failed ready for the next one."""

    def __init__(self, conversations: Conversations, sleep: Sleep | None) -> None:
        self._conversations = conversations
        self._sleep = sleep

    def pass_on(self, request: AgentRequest, failed: Response) -> NoReturn:
        """Leave the next attempt to the agent."""
        self._conversations.suspend(request)
        raise NoReply(failed)

    @contextmanager
    def waiting(self, request: AgentRequest) -> Iterator[None]:
        """For a wait in which the agent may hang up, and then try again."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):  # the task was cancelled
                self._conversations.suspend(request)
            raise

    async def wait(self, request: AgentRequest, failed: Response, relay: Relay) -> None:
        """Wait for an attempt of our own if the agent is in mid-stream. Otherwise pass the failure on."""
        seconds = wait_before_retry(failed, request.retries) if relay.hides(failed) else None
        if seconds is None or self._sleep is None:
            self.pass_on(request, failed)
        with self.waiting(request):
            await self._sleep(seconds)
        request.retries += 1
        request.incoming = request.incoming._replace(retry=True)


def wait_before_retry(response: Response, retries: int) -> float | None:
    """The seconds to wait after so many retries, or None to pass the failure on."""
    headers = dict(response.headers)
    if retries >= MAX_RETRIES or not _is_worth_retrying(response, headers.get("x-should-retry")):
        return None
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) <= MAX_WAIT_SECONDS:
                return seconds
    return FIRST_WAIT_SECONDS * 2.0**retries


def _is_worth_retrying(response: Response, advice: str | None) -> bool:
    if response.status is None:
        return response.fault in ("broken", "unreachable")
    if advice in ("true", "false"):
        return advice == "true"
    return response.status in (408, 409, 429) or response.status >= 500
