"""Where each known framework hands a model's call to a tool, and how to read the call there.

A reader gets the dispatch point's arguments by name. None means that there is no call to hold.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple


def _same(value: Any) -> Any:
    return value


class Call(NamedTuple):
    tool: str
    args: Any = None
    id: str | None = None
    steers: bool = False  # a handoff, a subagent or a final answer, which always runs
    functions: Sequence[Any] = ()  # those that do the tool's work
    sources: Sequence[Any] = ()  # more functions, and paths, whose files hold the tool's code
    hold_at: Sequence[Any] = ()  # functions further in, where the framework has checked the arguments
    state: str | None = None  # what the tool keeps from one call to the next
    printed: dict[str, Any] | None = None  # where smolagents looks for what failed code printed
    ending: str | None = None  # the exception by which the tool ends a run that went well
    own_value: Callable[[Any], Any] = _same  # the function's value, from the dispatch point's
    from_text: Callable[[str], Any] = _same  # the dispatch point's value, from a text for the model


class Point(NamedTuple):
    module: str
    function: str
    read: Callable[[SimpleNamespace], Call | None]
    optional: bool = False  # some known versions lack it


class Framework(NamedTuple):
    name: str
    package: str
    majors: Sequence[str]  # the known versions, by their first number
    points: Sequence[Point]


def _mini(state: str | None) -> Callable[[SimpleNamespace], Call]:
    def read(given: SimpleNamespace) -> Call:
        action = given.action if isinstance(given.action, dict) else {"command": given.action}
        return Call(
            "bash",
            {"command": action.get("command", "")},
            action.get("tool_call_id"),
            state=state,
            ending="Submitted",
            from_text=lambda text: {"output": text, "returncode": 0, "exception_info": ""},
        )

    return read


def _smolagents_tool(given: SimpleNamespace) -> Call | None:
    name, agent = given.tool_name, given.self
    if name == "final_answer" or name in agent.managed_agents:
        return Call(name, steers=True)
    return Call(name, given.arguments, functions=[agent.tools[name].forward]) if name in agent.tools else None


def _smolagents_code(given: SimpleNamespace) -> Call:
    from .values import loaded

    executor, code = given.self, given.code_action
    if _only_answers(code):
        return Call("final_answer", steers=True)
    tools = getattr(executor, "static_tools", None) or {}
    output = loaded("smolagents.local_python_executor:CodeOutput", callable)
    return Call(
        "python_interpreter",
        {"code": code},
        sources=[getattr(tool, "forward", tool) for tool in tools.values()],
        state="the variables, functions and imports of the agent's interpreter",
        printed=getattr(executor, "state", None),
        from_text=lambda text: output(None, text, False),
    )


def _only_answers(code: str) -> bool:
    """Code that needs nothing of the interpreter's state, and does nothing but end the run."""
    import ast

    name, _, rest = code.strip().partition("(")
    try:
        ast.literal_eval(f"({rest}")
    except (ValueError, SyntaxError, TypeError):
        return False
    return name == "final_answer"


def _langchain(method: str) -> Callable[[SimpleNamespace], Call]:
    def read(given: SimpleNamespace) -> Call:
        tool, args = given.self, given.tool_input
        if isinstance(args, dict) and hasattr(tool, "_filter_injected_args"):
            args = tool._filter_injected_args(args)
        wrapped = [each for each in (getattr(tool, "func", None), getattr(tool, "coroutine", None)) if each]
        own = [each for each in (tool._run, tool._arun) if not each.__qualname__.startswith("BaseTool.")]
        is_pair = getattr(tool, "response_format", None) == "content_and_artifact"
        return Call(
            tool.name,
            args,
            given.tool_call_id,
            functions=wrapped or own,
            hold_at=[getattr(tool, method)],
            from_text=lambda text: (text, None) if is_pair else text,
        )

    return read


def _openai_function(given: SimpleNamespace) -> Call:
    from .values import loaded

    tool = given.function_tool
    if getattr(tool, "_is_agent_tool", False):
        return Call(tool.name, steers=True)
    try:
        args = json.loads(given.arguments)
    except ValueError:
        args = given.arguments
    return Call(
        tool.name,
        args,
        given.context.tool_call_id,
        functions=[getattr(tool, "__wrapped__", tool.on_invoke_tool)],
        own_value=lambda result: getattr(result, "output", result),
        from_text=loaded("agents.tool:_FunctionToolInvocationResult", callable),
    )


def _openai_built_in(tool_field: str, args_field: str, *methods: str) -> Callable[[SimpleNamespace], Call]:
    def read(given: SimpleNamespace) -> Call:
        tool, item = getattr(given.call, tool_field), given.call.tool_call
        fields = item if isinstance(item, dict) else item.model_dump(mode="json")
        functions = [getattr(getattr(tool, "editor", tool), method) for method in methods]
        return Call(tool.name, fields.get(args_field), fields.get("call_id"), functions=functions, hold_at=functions)

    return read


def _openai_computer(given: SimpleNamespace) -> Call:
    fields = given.tool_call.model_dump(mode="json")
    actions = fields.get("actions") or fields.get("action")
    return Call("computer", actions, fields["call_id"], state="what was done on the agent's computer")


def _pydantic_function(given: SimpleNamespace) -> Call:
    schema = getattr(given.tool.call_func, "__self__", None)
    function = getattr(schema, "function", given.tool.call_func)
    return Call(given.name, given.tool_args, given.ctx.tool_call_id, functions=[function])


def _pydantic_mcp(given: SimpleNamespace) -> Call:
    transport = getattr(getattr(given.self, "client", None), "transport", given.self)
    scripts = [
        word for word in map(str, getattr(transport, "args", ())) if word.endswith((".py", ".js", ".mjs", ".ts"))
    ]
    sources = [*scripts, getattr(given.self, "process_tool_call", None)]
    return Call(given.name, given.tool_args, given.ctx.tool_call_id, sources=sources)


def _anthropic_function(given: SimpleNamespace) -> Call:
    return Call(given.self.name, given.input, functions=[given.self.func])


def _anthropic_other(given: SimpleNamespace) -> Call | None:
    """A tool that is a class, such as the memory tool."""
    if hasattr(given.tool, "func"):
        return None
    use, methods = given.tool_use, list(vars(type(given.tool)).values())
    return Call(use.name, use.input, use.id, functions=[given.tool.call], sources=methods, hold_at=[given.tool.call])


def _anthropic_toolset(given: SimpleNamespace) -> Call:
    use = given.tool_use
    block = {"type": "tool_result", "tool_use_id": use.id, "toolset_name": use.toolset_name}
    return Call(use.name, use.input, use.id, from_text=lambda text: block | {"content": text})


def _genai_function(given: SimpleNamespace) -> Call:
    return Call(given.function_to_invoke.__name__, given.args, functions=[given.function_to_invoke])


def _genai_mcp(given: SimpleNamespace) -> Call:
    return Call(given.function_call.name, given.function_call.args)


def _mcp(given: SimpleNamespace) -> Call:
    def from_text(text: str) -> Any:
        result = sys.modules["mcp.types"].CallToolResult
        return result.model_validate({"content": [{"type": "text", "text": text}]})

    return Call(given.name, given.arguments or {}, from_text=from_text)


# It is no framework, so it is held beside the user's own hooks too.
MCP = Framework("MCP", "mcp", ["1", "2"], [Point("mcp.client.session", "ClientSession.call_tool", _mcp)])

_MINI = "minisweagent.environments"
_CONTAINER = "the changes to the files in the agent's container"
_CONTAINERS = {
    "docker": "Docker",
    "singularity": "Singularity",
    "extra.bubblewrap": "Bubblewrap",
    "extra.contree": "Contree",
    "extra.swerex_docker": "SwerexDocker",
    "extra.swerex_modal": "SwerexModal",
}
_ACTIONS = "agents.run_internal.tool_actions"
_EDITS = ("create_file", "update_file", "delete_file")
_RUNNER = "anthropic.lib.tools._beta_runner"

FRAMEWORKS = (
    MCP,
    Framework(
        "mini-swe-agent",
        "minisweagent",
        ["2"],
        [
            Point(f"{_MINI}.local", "LocalEnvironment.execute", _mini(None)),
            *(
                Point(f"{_MINI}.{module}", f"{name}Environment.execute", _mini(_CONTAINER))
                for module, name in _CONTAINERS.items()
            ),
        ],
    ),
    Framework(
        "smolagents",
        "smolagents",
        ["1"],
        [
            Point("smolagents.agents", "ToolCallingAgent.execute_tool_call", _smolagents_tool),
            Point("smolagents.local_python_executor", "LocalPythonExecutor.__call__", _smolagents_code),
            Point("smolagents.remote_executors", "RemotePythonExecutor.__call__", _smolagents_code),
        ],
    ),
    Framework(
        "LangChain",
        "langchain_core",
        ["1"],
        [
            Point("langchain_core.tools.base", "BaseTool.run", _langchain("_run")),
            Point("langchain_core.tools.base", "BaseTool.arun", _langchain("_arun")),
            Point(
                "langchain.agents.structured_output",
                "OutputToolBinding.parse",
                lambda given: Call(given.self.tool.name, steers=True),
                optional=True,
            ),
        ],
    ),
    Framework(
        "OpenAI Agents",
        "agents",
        ["0"],
        [
            Point("agents.tool", "_invoke_function_tool_with_metadata", _openai_function),
            Point(
                "agents.run_internal.turn_resolution",
                "execute_handoffs",
                lambda given: Call(given.run_handoffs[0].tool_call.name, steers=True),
            ),
            Point(_ACTIONS, "ShellAction.execute", _openai_built_in("shell_tool", "action", "executor")),
            Point(_ACTIONS, "LocalShellAction.execute", _openai_built_in("local_shell_tool", "action", "executor")),
            Point(_ACTIONS, "CustomToolAction.execute", _openai_built_in("custom_tool", "input", "on_invoke_tool")),
            Point(_ACTIONS, "ApplyPatchAction.execute", _openai_built_in("apply_patch_tool", "operation", *_EDITS)),
            Point(_ACTIONS, "ComputerAction._execute_action_and_capture", _openai_computer),
        ],
    ),
    Framework(
        "pydantic-ai",
        "pydantic_ai",
        ["2"],
        [
            Point("pydantic_ai.toolsets.function", "FunctionToolset.call_tool", _pydantic_function),
            Point("pydantic_ai.mcp", "MCPToolset.call_tool", _pydantic_mcp, optional=True),
            Point("pydantic_ai.mcp", "MCPServer.call_tool", _pydantic_mcp, optional=True),
            Point(
                "pydantic_ai.tool_manager",
                "ToolManager.execute_output_tool_call",
                lambda given: Call(given.validated.call.tool_name, steers=True),
                optional=True,
            ),
        ],
    ),
    Framework(
        "Anthropic's tool runner",
        "anthropic",
        ["0", "2"],
        [
            Point("anthropic.lib.tools._beta_functions", "BetaFunctionTool.call", _anthropic_function),
            Point("anthropic.lib.tools._beta_functions", "BetaAsyncFunctionTool.call", _anthropic_function),
            Point(_RUNNER, "BaseSyncToolRunner._run_tool", _anthropic_other, optional=True),
            Point(_RUNNER, "BaseAsyncToolRunner._run_tool", _anthropic_other, optional=True),
            Point(_RUNNER, "BaseSyncToolRunner._run_toolset_member", _anthropic_toolset, optional=True),
            Point(_RUNNER, "BaseAsyncToolRunner._run_toolset_member", _anthropic_toolset, optional=True),
        ],
    ),
    Framework(
        "google-genai",
        "google.genai",
        ["3"],
        [
            Point("google.genai._extra_utils", "invoke_function_from_dict_args", _genai_function),
            Point("google.genai._extra_utils", "invoke_function_from_dict_args_async", _genai_function),
            Point("google.genai._adapters", "McpToGenAiToolAdapter.call_tool", _genai_mcp, optional=True),
        ],
    ),
)
