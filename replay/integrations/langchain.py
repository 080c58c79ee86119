"""Guards as middleware for LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.channels import UntrackedValue

from replay.apis.base import tool_name
from replay.apis.parts import ResultEdit
from replay.errors import Stopped
from replay.guards.refusals import refusal_text
from replay.integrations.frameworks import FrameworkRun, ResultInHistory
from replay.integrations.referee import Referee
from replay.model.turns import ToolCall
from replay.model.usage import Usage


class _Handle(str):
    """Carries a run in the graph's state. It is text, because people send streamed state on as JSON."""

    run: FrameworkRun


class GuardState(AgentState):
    # No checkpoint keeps an untracked value, so it lives exactly as long as one invocation.
    replay_run: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]  # type: ignore[valid-type]
    # These are kept, so that a refusal still holds after an interrupt.
    replay_refusals: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]  # type: ignore[valid-type]


class GuardMiddleware(AgentMiddleware):
    state_schema = GuardState

    def __init__(self, referee: Referee) -> None:
        super().__init__()
        self._template = referee

    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if "replay_run" not in state:
            return {"replay_run": self._new_handle()}
        run = state["replay_run"].run
        results = {each.tool_call_id: each for each in _since_reply(state) if isinstance(each, ToolMessage)}
        notes = run.notes_on(
            {key: ResultInHistory(str(each.text), each.status == "error") for key, each in results.items()}
        )
        run.referee.raise_if_stopped()
        # A message replaces the one that has its id.
        return {"messages": [_with_note(results[key], note) for key, note in notes.items()]} if notes else None

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(_checked_by_guards(request))

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(_checked_by_guards(request))

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        reply = next((each for each in reversed(state["messages"]) if isinstance(each, AIMessage)), None)
        if reply is None:
            return None
        handle = state.get("replay_run") or self._new_handle()  # a resumed run may start here
        made = (*reply.tool_calls, *reply.invalid_tool_calls)
        calls = [ToolCall(each["name"] or "", each["args"], each["id"]) for each in made]
        try:
            handle.run.judge(calls, str(reply.text), _usage(reply), reply.response_metadata.get("model_name", ""))
            refusals = handle.run.refusals
        except Stopped as stop:
            # The next step raises. By then each call has a result, so a saved thread can be carried on.
            refusals = {call.id: refusal_text(stop.reason) for call in calls}
        return {"replay_run": handle, "replay_refusals": refusals}

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return _refusal(request) or handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return _refusal(request) or await handler(request)

    def after_agent(self, state: Any, runtime: Any) -> None:
        if handle := state.get("replay_run"):
            handle.run.referee.raise_if_stopped()

    def _new_handle(self) -> _Handle:
        handle = _Handle("guarded")
        handle.run = FrameworkRun(self._template)
        return handle


def _since_reply(state: Any) -> list[Any]:
    return list(takewhile(lambda each: not isinstance(each, AIMessage), reversed(state["messages"])))[::-1]


def _checked_by_guards(request: Any) -> Any:
    """The request, without withheld tools, and with the output limit that the caps need. Raises `Stopped`."""
    if "replay_run" not in request.state:  # resumed at the model, so `after_model` begins the run
        return request
    run, model = request.state["replay_run"].run, request.model
    name = str(getattr(model, "model_name", None) or getattr(model, "model", None) or getattr(model, "model_id", ""))
    run.tools = _callable_tools(request)
    if run.referee.withheld:
        blocks = (block for each in request.messages if isinstance(each, AIMessage) for block in each.content_blocks)
        cut = run.tools_to_cut(name, any(block["type"] == "reasoning" for block in blocks))
        request = request.override(tools=[each for each in request.tools if _name_of(each) not in cut])
    said = [each.text for each in _since_reply(request.state) if isinstance(each, HumanMessage)]
    field = next((name for name in ("max_tokens", "max_output_tokens") if hasattr(model, name)), "")

    def sent() -> object:
        history = [(each.content, getattr(each, "tool_calls", None)) for each in request.messages]
        tools = [each if isinstance(each, dict) else convert_to_openai_tool(each) for each in request.tools]
        return request.system_message, tools, history

    limit = run.referee.before_turn(
        "\n".join(said) if said else None,
        model=name,
        request=sent,
        max_tokens=request.model_settings.get(field or "max_tokens") or getattr(model, field, None),
    )
    return request.override(model_settings={**request.model_settings, field: limit}) if field and limit else request


def _name_of(tool: Any) -> str:
    return tool_name(tool) if isinstance(tool, dict) else str(tool.name)


def _callable_tools(request: Any) -> list[str]:
    names, choice = list(map(_name_of, request.tools)), request.tool_choice
    forced = tool_name(choice) if isinstance(choice, dict) else choice
    return [forced] if forced in names else names


def _usage(reply: Any) -> Usage | None:
    if not (counts := reply.usage_metadata):
        return None
    details = counts.get("input_token_details", {})
    for_an_hour = details.get("ephemeral_1h_input_tokens") or 0
    written = details.get("cache_creation") or (details.get("ephemeral_5m_input_tokens") or 0) + for_an_hour
    return Usage(counts["input_tokens"], counts["output_tokens"], details.get("cache_read") or 0, written, for_an_hour)


def _with_note(result: Any, note: str) -> Any:
    return result.model_copy(update={"content": ResultEdit(note=note).applied_to(result.content, "text")})


def _refusal(request: Any) -> Any:
    call = request.tool_call
    text = request.state.get("replay_refusals", {}).get(call["id"])
    return text and ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")
