"""Live model calls: what the model is sent, its output limit, which calls are refused, and when one is retried."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from replay.apis import history_reader_for
from replay.apis.base import Dialect, is_error_event
from replay.apis.openai_responses import ServerConversations, without_conversation
from replay.apis.providers import OTHER, PROVIDERS
from replay.apis.routing import asks_a_model
from replay.engine.budget import ASSUMED_OUTPUT_TOKENS, Expense, Grant, Purse
from replay.engine.estimates import (
    ANY_MODELS_OUTPUT,
    EMBEDDINGS,
    LEAST_OUTPUT_TOKENS,
    Demand,
    embedding_use,
    largest_output,
)
from replay.engine.journal import Journal
from replay.engine.plan import Plan
from replay.engine.ports import Connection, Incoming, Sleep
from replay.engine.relay import Relay, rejection, stop_text
from replay.engine.requests import AgentRequest, OtherRequest, SentRequest
from replay.errors import GuardError, UsageError
from replay.guards.session import GuardSession
from replay.model.entries import CUT_REPLY, Bound, Event, Exchange, Request, Response
from replay.model.run import Action
from replay.model.turns import Turn
from replay.model.usage import Usage
from replay.values import SHAPE_ERRORS, Object, as_text

SUMMARY_TOKENS = 1024
FREE_ENDPOINTS = (
    "count_tokens",
    "count-tokens",
    "input_tokens",
    "countTokens",
    "tokenize",
    "/moderations",
    "/api/show",
)
MAX_RETRIES = 2  # as in the SDKs
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60
# How a server turns down an output limit.
REJECTIONS = (400, 402, 413, 422, 429)
ABOUT_THE_LIMIT = re.compile(
    r"max\w* ?tokens|output tokens|in the (completion|output)|request too large", re.IGNORECASE
)
UNKNOWN_FIELD = re.compile(r"unsupported param|unrecognized|unknown|extra_forbidden|not permitted", re.IGNORECASE)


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


@dataclass
class Limiter:
    """Adds our output limit to a request, and learns which form the model's server takes. A refusal costs nothing."""

    top: int  # the highest limit
    other_field: bool = False
    asks_for_usage: bool = True

    @classmethod
    def of(cls, model: str) -> "Limiter":
        return cls(largest_output(model) or ANY_MODELS_OUTPUT)

    async def forward(
        self, dialect: Dialect, body: Object, beta: str | None, limit: int, relay: Relay
    ) -> tuple[Response, int]:
        """The response, and the limit that the server took."""
        wanted, may_swap, top = limit, len(dialect.output_limits) > 1, self.top
        while True:
            limited = dialect.with_output_limit(body, limit, self.other_field)
            # Without its usage, the reply would count at the whole of its limit.
            asking = dialect.asking_for_usage(limited) if self.asks_for_usage else None
            if asking is None:
                response = await relay.connection.forward(limited, beta, relay.watch)
            else:
                response = await _with_usage_folded(asking, beta, relay)
            complaint = as_text(response.body) if response.status in REJECTIONS else ""
            if asking and "stream_options" in complaint:
                self.asks_for_usage = False
            elif not ABOUT_THE_LIMIT.search(complaint):
                self.top = min(self.top, top) if limit < wanted and not complaint else self.top
                return response, limit
            elif may_swap and UNKNOWN_FIELD.search(complaint):
                self.other_field, may_swap = not self.other_field, False
            elif limit > LEAST_OUTPUT_TOKENS:
                limit = 1 << (limit - 1).bit_length() - 1  # most servers' own limits are powers of two
                top = top if "context" in complaint else limit  # a shorter prompt would leave more room
            else:
                return response, limit


class LiveModel:
    """Prepares and makes a run's live calls."""

    def __init__(self, plan: Plan, journal: Journal, guards: GuardSession, sleep: Sleep | None) -> None:
        self.calls = 0
        self.purse = Purse(guards, journal.meter, plan.budget, plan.fork_turns, sleep)
        self._plan, self._journal = plan, journal
        self._limiters: dict[str, Limiter] = {}  # by model
        self._on_server = ServerConversations(plan.tape if plan.forks else None)

    def next_turn(self, request: AgentRequest, after_replay: bool) -> LiveCall:
        """The call for a request's next turn, with what guards and the fork's options have changed."""
        dialect = request.dialect
        opening = self._on_server.opening(request.body, continues=request.previous_turn is not None)
        if opening is None:
            body = self._journal.history.body_for(request)
        else:
            history = [*opening, *self._journal.history.whole_history(request)]
            body = without_conversation(request.body) | {dialect.history_field: history}
        body, beta = self._for_model(request, body, after_replay)
        if body is request.body:
            # The server never saw a replayed turn, so it cannot be left to supply the history.
            from_our_copy = dialect.holds_history and body is not request.incoming.body
            spelt_out = after_replay and (request.incoming.spelt_out or from_our_copy)
            demand = self._demand(request, request.record, request.previous_turn)
            return LiveCall(demand, body if spelt_out else None)
        settings, messages = dialect.split(body)
        sent = self._journal.conversations.sent(request, settings, [dialect.normalise(message) for message in messages])
        return LiveCall(self._demand(request, sent.request, request.previous_turn), body, beta, sent)

    def _demand(self, request: AgentRequest, sent: Request, previous: Turn | None) -> Demand:
        return self._journal.meter.demand(request.dialect, sent, previous, request.incoming.path)

    def other(self, incoming: Incoming, after_replay: bool) -> tuple[Object | None, str | None]:
        """The body and beta flag for a request that is no turn. Its history must be the model's, as a turn's is."""
        self._on_server.admit(incoming.target)
        dialect = history_reader_for(incoming.target)
        if dialect is None:
            return None, None
        try:
            request = self._journal.conversations.place_other(dialect, self._journal.references.read(dialect, incoming))
            if request is None:
                return None, None
            body, beta = self._for_model(request, self._journal.history.body_for(request), after_replay)
        except SHAPE_ERRORS:
            return None, None  # the server will say what is wrong with it
        is_unchanged = body is (incoming.body if after_replay else request.body)
        return None if is_unchanged else body, beta

    async def embeddings(self, incoming: Incoming, demand: Demand, connection: Connection) -> Response:
        """Forward a request for embeddings, if it can be paid for."""
        grant = await self.purse.ask(Expense(demand, conversation=0), lambda: None)
        if grant.stop and not self._journal.stop:
            self._journal.actions([grant.stop])
        if stop := self._journal.stop:
            if not grant.stop:
                self.purse.settle(grant, None)
            return rejection(incoming.provider, stop_text(stop), "stopped")
        used: Bound | None = grant.estimate.bound
        try:
            response = await connection.forward(None)
            used = embedding_use(grant.estimate.bound, response)
        finally:
            self.purse.settle(grant, used)
        return response

    def _for_model(self, request: AgentRequest, body: Object, after_replay: bool) -> tuple[Object, str | None]:
        dialect, plan = request.dialect, self._plan
        if after_replay:
            body = self._journal.references.spelt_out(dialect, body)
        if plan.append_system is not None:
            body = dialect.append_system(body, plan.append_system)
        if plan.model is not None:
            body = {**body, "model": plan.model}
        flag = None
        if withheld := self._journal.history.withheld_from(request):
            body, flag = dialect.withholding(body, withheld, request.incoming.base)
        if body is not request.body:
            previous = request.previous_turn
            body = dialect.in_accepted_order(body, previous.model if previous and plan.model is None else "")
        if not plan.rewrites and not self._journal.history.is_rewritten(request.conversation):
            return body, None
        earlier = (turn.exchange for step in request.ancestry() for turn in step.turns if turn.exchange)
        body, beta = dialect.after_rewrite(dialect.with_defaults(body, earlier))
        return body, ",".join(filter(None, (flag, beta))) or None

    def summary(self, request: AgentRequest, curation: Action) -> LiveCall:
        """The call that asks for a curation's summary."""
        dialect, model = request.dialect, self._plan.model or as_text(request.body.get("model"))
        prompt = self._journal.history.summary_prompt(curation, self._journal.conversations.calls)
        body = dialect.question(model, prompt, SUMMARY_TOKENS)
        body |= {name: request.body[name] for name in dialect.privacy_settings if name in request.body}
        settings, messages = dialect.split(body)
        question = Request(dialect.name, request.record.target, settings, None, messages)
        return LiveCall(self._demand(request, question, None), body, None, SentRequest(question, messages))

    def expense(self, request: AgentRequest, call: LiveCall) -> Expense:
        """What a call needs. One that was cut needs twice the room, unless the agent or the server has kept a part."""
        top = self._limiter(call).top if self._plan.limits_spending else 0
        if call.cut_at is None:
            return Expense(call.demand, request.conversation, top)
        is_kept = request.body.get("stream") or request.body.get("conversation")
        return Expense(call.demand, request.conversation, top, None if is_kept else min(2 * call.cut_at, top))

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
        """The exchange for a reply that our limit cut: paid for, but no answer, and so a conversation of its own."""
        sent = None
        if call.sent:
            asked = call.sent.request
            sent = Request(asked.api, asked.target, asked.settings, None, call.sent.messages)
        conversation = self._journal.conversations.start()
        return exchange._replace(conversation=conversation, asked_by=CUT_REPLY, sent=sent, continues=False)


def _in_hindsight(demand: Demand, limit: int | None, usage: Usage | None) -> Bound:
    """The bound to record: the reply's own length, so that a play under another cap ignores this run's budget."""
    if usage and usage.output_tokens:
        took = max(math.ceil(usage.output_tokens / demand.choices), LEAST_OUTPUT_TOKENS)
        return demand.bound(min(took, limit or took))
    return demand.bound(limit or ASSUMED_OUTPUT_TOKENS)


async def _with_usage_folded(body: Object, beta: str | None, relay: Relay) -> Response:
    """Forward a stream, with its usage moved into the last choice: the agent may not expect a chunk without one."""
    ending: list[Event] = []

    async def watch(head: Response, events: Sequence[Event]) -> None:
        end = 0 if ending else next((at for at, event in enumerate(events) if _finishes(event)), len(events))
        ending.extend(events[end:])
        await relay.watch(head, events[:end])

    response = await relay.connection.forward(body, beta, watch)
    if response.events is None or not ending:
        return response
    folded: list[Event] = []
    for event in ending:
        is_usage = isinstance(event.data, dict) and event.data.get("usage") and not event.data.get("choices")
        folded = [_with_usage(folded[0], event), *folded[1:]] if is_usage else [*folded, event]
    relay.queue(response._replace(events=folded))
    return response._replace(events=[*response.events[: -len(ending)], *folded])


def _finishes(event: Event) -> bool:
    choices = event.data.get("choices") if isinstance(event.data, dict) else None
    return isinstance(choices, list) and any(isinstance(each, dict) and each.get("finish_reason") for each in choices)


def _with_usage(chunk: Event, usage: Event) -> Event:
    return Event(chunk.name, {**chunk.data, "usage": usage.data["usage"]})


# Live calls that guards cannot judge or count. Each is refused, or passed with a warning, and none in silence.


def admit_model_call(plan: Plan, request: AgentRequest, demand: Demand) -> str | None:
    """Raise if a model call must not be made. Otherwise give the warning for it, if any."""
    _require_key(request.incoming)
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
    if request.acts_in_text and any(spec.withholds for spec in plan.guards):
        return "The agent's calls are written in text, so withhold=true has no tool to withhold."
    if plan.guards and request.dialect.choices(settings) != 1:
        return "The agent asked for several choices, and the guards judged only the first."
    return None


def admit_other(plan: Plan, incoming: Incoming, request: OtherRequest) -> str | None:
    """Raise if a request that is no turn must not be made. Otherwise give the warning for it, if any."""
    _require_key(incoming)
    if request.problem:
        what = f"a model call that cannot be read ({incoming.target}: {request.problem})"
        if plan.guards or plan.budget:
            raise GuardError(f"the agent made {what}. It would slip past {_watchers(plan)}, so it was refused")
        return f"The agent made {what}. It is recorded, but is no turn and is not counted."
    provider, endpoint = PROVIDERS[incoming.provider], _endpoint_of(incoming)
    if not endpoint.startswith("POST "):
        return None
    is_unread = is_unread_model_call(incoming)
    # An endpoint that is not known here, such as a reranker's, is taken to cost money if it names a model.
    names_model = isinstance(incoming.body, dict) and "model" in incoming.body
    may_cost = endpoint.endswith(provider.priced_endpoints) or (names_model and not endpoint.endswith(FREE_ENDPOINTS))
    if plan.limits_spending and (is_unread or may_cost) and not endpoint.endswith(EMBEDDINGS):
        raise GuardError(
            f"the agent called {endpoint}, whose cost cannot be counted. Spending is limited, so it was refused"
        )
    return f"The agent called {endpoint}, which the guards cannot judge." if is_unread and plan.guards else None


def _require_key(incoming: Incoming) -> None:
    if incoming.has_dummy_key:
        variable = PROVIDERS[incoming.provider].key_variable or "the model's key"
        raise UsageError(f"the recording no longer plays, and the model cannot be asked with no key. Set {variable}")


def is_unread_model_call(incoming: Incoming) -> bool:
    """Whether a request that is no turn asks a model for a reply, in an API that no dialect reads."""
    endpoint = _endpoint_of(incoming)
    if not endpoint.startswith("POST ") or endpoint.endswith(FREE_ENDPOINTS) or endpoint.endswith(EMBEDDINGS):
        return False
    return endpoint.endswith(PROVIDERS[incoming.provider].unread_endpoints) or (
        incoming.provider == OTHER or asks_a_model(incoming.body)
    )


def _endpoint_of(incoming: Incoming) -> str:
    return incoming.target.partition("?")[0].rstrip("/")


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


# When a failed call is tried again, by the rules of the providers' SDKs.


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
