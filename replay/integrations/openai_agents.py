"""Guards as run hooks of the OpenAI Agents SDK."""

from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import FunctionTool, Handoff, ItemHelpers, RunHooks, ToolGuardrailFunctionOutput, ToolInputGuardrail
from agents.models import get_default_model

from replay.apis.parts import ResultEdit, text_of
from replay.engine.estimates import ANY_MODELS_OUTPUT, largest_output
from replay.integrations.frameworks import FrameworkRun, ResultInHistory
from replay.integrations.referee import Referee
from replay.model.turns import ToolCall
from replay.model.usage import Usage


class _RunWithNotes(FrameworkRun):
    """A run that keeps all of its advice, since the SDK builds each request anew."""

    def __init__(self, template: Referee) -> None:
        super().__init__(template)
        self.notes: dict[str, str] = {}  # by a call's id


# By the id of a run's usage, which is what a tool's context shares with the run's, and the id of the refused call.
_refusing: WeakValueDictionary[tuple[int, str], _RunWithNotes] = WeakValueDictionary()


def _hold_back(data: Any) -> Any:
    call_id = data.context.tool_call_id
    run = _refusing.get((id(data.context.usage), call_id))
    if run and call_id in run.refusals:
        return ToolGuardrailFunctionOutput.reject_content(run.refusals[call_id])
    return ToolGuardrailFunctionOutput.allow()


# Hooks cannot refuse a call, so tools are given this. It lets all through in a run that has no guards.
GATE = ToolInputGuardrail(_hold_back, name="replay")


class GuardHooks(RunHooks):
    """Passes every event on to the user's own `hooks`, too."""

    def __init__(self, referee: Referee, hooks: Any = None) -> None:
        self._template, self._hooks = referee, hooks or RunHooks()
        self._runs: WeakKeyDictionary[Any, _RunWithNotes] = WeakKeyDictionary()  # by context, which a handoff keeps

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        _add_gates(agent)
        await self._hooks.on_agent_start(context, agent)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]) -> None:
        _add_gates(agent)
        run = self._run_of(context)
        new = list(takewhile(_is_for_the_model, reversed(input_items)))[::-1]
        results = {item["call_id"]: ResultInHistory(text_of(item["output"])) for item in new if _is_result(item)}
        run.notes |= run.notes_on(results)
        for at, item in enumerate(input_items):
            if _is_result(item) and (note := run.notes.get(item["call_id"])):
                input_items[at] = item | {"output": ResultEdit(note=note).applied_to(item["output"], "input_text")}
        said = [text_of(item["content"]) for item in new if item.get("role") == "user"]
        tools = [each for each in agent.tools if isinstance(each, FunctionTool)]
        definitions = [(each.name, each.description, each.params_json_schema) for each in tools]
        # A hook is not shown the tools of MCP servers, nor which tools are switched on just now.
        is_known = not agent.mcp_servers and all(each.is_enabled is True for each in tools)
        names = [*(each.name for each in agent.tools), *map(_handoff_name, agent.handoffs)]
        forced = agent.model_settings.tool_choice
        run.tools = [forced] if forced in names else names if is_known else []
        model = str(getattr(agent.model, "model", agent.model) or get_default_model())
        run.referee.before_turn(
            "\n".join(said) if said else None,
            model=model,
            request=(system_prompt, definitions, input_items),
            # A hook cannot add an output limit, so a cap must be able to pay for the longest reply.
            max_tokens=agent.model_settings.max_tokens or largest_output(model) or ANY_MODELS_OUTPUT,
        )
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        await self._hooks.on_llm_end(context, agent, response)
        run, used = self._run_of(context), response.usage
        calls = [call for item in response.output if (call := _call_in(item))]
        text = "".join(ItemHelpers.extract_text(item) or "" for item in response.output)
        cached = used.input_tokens_details.cached_tokens or 0
        run.judge(calls, text, Usage(used.input_tokens, used.output_tokens, cached))
        for call_id in run.refusals:
            _refusing[id(context.usage), call_id] = run

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        _add_gates(to_agent)
        await self._hooks.on_handoff(context, from_agent, to_agent)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._hooks.on_agent_end(context, agent, output)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self._hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        await self._hooks.on_tool_end(context, agent, tool, result)

    def _run_of(self, context: Any) -> _RunWithNotes:
        if context not in self._runs:
            self._runs[context] = _RunWithNotes(self._template)
        return self._runs[context]


def _handoff_name(target: Any) -> str:
    return str(target.tool_name if isinstance(target, Handoff) else Handoff.default_tool_name(target))


def _add_gates(agent: Any) -> None:
    for owner in (*(each for each in agent.tools if isinstance(each, FunctionTool)), *agent.mcp_servers):
        guardrails = owner.tool_input_guardrails or []
        if GATE not in guardrails:
            owner.tool_input_guardrails = [GATE, *guardrails]


def _call_in(item: Any) -> ToolCall | None:
    match item.type:
        case "function_call":
            return ToolCall(item.name, item.arguments, item.call_id)
        case "custom_tool_call":
            return ToolCall(item.name, item.input, item.call_id)
        case "shell_call" | "local_shell_call":
            return ToolCall("shell", item.action.model_dump(), item.call_id)
        case "apply_patch_call":
            return ToolCall("apply_patch", item.operation.model_dump(), item.call_id)
        case "computer_call":
            return ToolCall("computer", item.model_dump(include={"action", "actions"}), item.call_id)
    return None


def _is_for_the_model(item: Any) -> bool:
    return item.get("role") in ("user", "system", "developer") or item.get("type", "").endswith("_output")


def _is_result(item: Any) -> bool:
    return item.get("type") in ("function_call_output", "custom_tool_call_output")
