"""Guards as a capability of a pydantic-ai agent."""

import copy
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ThinkingPart, ToolReturnPart, UserPromptPart

from replay.integrations.frameworks import FrameworkRun, ResultInHistory
from replay.integrations.referee import Referee
from replay.model.turns import ToolCall
from replay.model.usage import Usage

UNSTREAMED_TOKENS = 16_384  # Anthropic's SDK refuses a much higher limit unless the reply is streamed


class GuardCapability(AbstractCapability):
    _run: FrameworkRun  # only the copy that serves a run has one

    def __init__(self, referee: Referee) -> None:
        self._template = referee

    @classmethod
    def get_serialization_name(cls) -> None:
        """It cannot be written in an agent's spec."""

    async def for_run(self, ctx: Any) -> "GuardCapability":
        own = copy.copy(self)
        own._run = FrameworkRun(self._template)
        return own

    async def process_history(self, ctx: Any, messages: list[Any]) -> list[Any]:
        new = _since_reply(messages)
        results = [part for message in new for part in message.parts if isinstance(part, ToolReturnPart)]
        notes = self._run.notes_on(
            {part.tool_call_id: ResultInHistory(_text_of(part), part.outcome != "success") for part in results}
        )
        if not notes:
            return messages
        noted = [replace(message, parts=[_with_note(part, notes) for part in message.parts]) for message in new]
        return [*messages[: -len(new)], *noted]

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        messages = request_context.messages
        parts = [part for message in _since_reply(messages) for part in message.parts]
        said = [_prompt_text(part) for part in parts if isinstance(part, UserPromptPart)]
        self._withhold(request_context)

        def sent() -> object:
            setup = request_context.model_request_parameters
            tools = [(each.name, each.description, each.parameters_json_schema) for each in setup.tool_defs.values()]
            pieces = [*(setup.instruction_parts or ()), *(part for message in messages for part in message.parts)]
            return tools, [getattr(part, "content", None) or getattr(part, "args", None) for part in pieces]

        limit = self._run.referee.before_turn(
            "\n".join(said) if said else None,
            model=request_context.model.model_name,
            request=sent,
            max_tokens=(request_context.model_settings or {}).get("max_tokens"),
        )
        if limit:
            is_claude = "claude" in request_context.model.model_name
            limited = {"max_tokens": min(limit, UNSTREAMED_TOKENS) if is_claude else limit}
            request_context.model_settings = {**(request_context.model_settings or {}), **limited}
        return request_context

    def _withhold(self, request_context: Any) -> None:
        setup, messages = request_context.model_request_parameters, request_context.messages
        choice = (request_context.model_settings or {}).get("tool_choice")
        chosen = choice if isinstance(choice, list) else getattr(choice, "function_tools", None)
        shown = [name for name, tool in setup.tool_defs.items() if not tool.defer_loading]
        self._run.tools = [name for name in shown if chosen is None or name in chosen]
        if self._run.referee.withheld and chosen is None:  # a choice of tools must not name one that is absent
            has_thinking = any(isinstance(part, ThinkingPart) for message in messages for part in message.parts)
            cut = self._run.tools_to_cut(request_context.model.model_name, has_thinking)
            kept = [tool for tool in setup.function_tools if tool.name not in cut]
            request_context.model_request_parameters = replace(setup, function_tools=kept)

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        calls = [ToolCall(part.tool_name, part.args or {}, part.tool_call_id) for part in response.tool_calls]
        used = response.usage
        usage = Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens)
        self._run.judge(calls, response.text or "", usage, response.model_name or "")
        return response

    async def before_tool_validate(self, ctx: Any, *, call: Any, tool_def: Any, args: Any) -> Any:
        # This comes before any approval is asked for, and uses up none of the tool's retries.
        if refusal := self._run.refusals.get(call.tool_call_id):
            raise ToolFailed(refusal)
        return args


def _since_reply(messages: list[Any]) -> list[Any]:
    return list(takewhile(lambda each: not isinstance(each, ModelResponse), reversed(messages)))[::-1]


def _text_of(result: Any) -> str:
    return str(result.model_response_str(wrap_if_error=False))


def _prompt_text(part: Any) -> str:
    pieces = [part.content] if isinstance(part.content, str) else part.content
    return "\n".join(piece for piece in pieces if isinstance(piece, str))


def _with_note(part: Any, notes: dict[str, str]) -> Any:
    if not isinstance(part, ToolReturnPart) or part.tool_call_id not in notes:
        return part
    text = f"{_text_of(part)}\n\n{notes[part.tool_call_id]}"
    return replace(part, content=[text, *part.files] if part.files else text)
