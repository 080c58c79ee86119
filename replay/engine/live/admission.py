"""Live calls that guards cannot judge or count. Each is refused, or passed with a warning, and none in silence."""

from replay.dialects.base import Dialect
from replay.dialects.streams import is_error_event
from replay.engine.live.demands import Demand
from replay.engine.plan import Plan
from replay.engine.ports import Incoming
from replay.engine.requests import AgentRequest, OtherRequest
from replay.entries import Response
from replay.errors import GuardError
from replay.providers import PROVIDERS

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
