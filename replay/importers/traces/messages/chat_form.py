"""One message, in the spelling of any provider or framework, as OpenAI Chat messages."""

import re

from replay.apis.parts import text_of
from replay.importers.traces.fields import parsed, pick
from replay.importers.traces.messages.langchain_objects import is_langchain_message, plain_message
from replay.values import Json, Object, as_text, dumps

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "chatbot", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "tool_response", "tool_result"), "tool"),
}
CALLS = ("tool_call", "tool_use", "function_call", "custom_tool_call", "invalid_tool_call")
RESULTS = (
    *("tool_result", "tool_call_response", "tool_return", "tool_error"),
    *("function_call_output", "custom_tool_call_output"),
)
THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
TEXTS = ("text", "input_text", "output_text", "refusal", "user_prompt", "system_prompt", "retry_prompt")
# The provider ran these itself, so they are no calls of the agent's.
SERVER_PART = re.compile(r"(server|mcp|builtin)_\w+|\w+_(search|interpreter|generation)_call|\w+_tool_result")
CALL_IDS = ("tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "call_id", "id")
TOOL_NAMES = ("name", "tool_name", "toolName")
# Gemini and Bedrock name a part's kind by its only key.
KEYED = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
}


def is_call(part: Object) -> bool:
    function = part.get("function")
    if isinstance(function, dict) and "arguments" in function:
        return True
    return _kind(part) in CALLS or (not _kind(part) and "toolName" in part and bool(part.keys() & {"args", "input"}))


def is_part(item: Object) -> bool:
    kind = _kind(item)
    return is_call(item) or kind in (*RESULTS, *THOUGHTS, *TEXTS) or bool(SERVER_PART.fullmatch(kind))


def as_chat(message: Object, speaker: str) -> list[Object]:
    """The message's results, each as a message of its own, and then what else it says."""
    message = plain_message(message) if is_langchain_message(message) else message
    named = as_text(message.get("role")).lower().removeprefix("messagerole.").replace("-", "_")
    role = ROLES.get(named, "tool" if message.get("tool_call_id") else speaker)
    parts = _parts(message)
    if (role == "tool" or message.get("finish_reason") == "tool_calls") and (calls := _calls_as_content(message)):
        return _said("assistant", calls, {})
    if role == "assistant" and len(parts) == 1 and (step := _beeai_step(parts[0])):
        return step
    if role == "tool" and not any(_kind(part) in RESULTS for part in parts):
        return [_result(message | {"content": pick(message, "content", "parts")})]
    results = [_result(part) for part in parts if _is_result(part)]
    prompts = [part for part in parts if _kind(part) == "system_prompt"]
    rest = [part for part in parts if not _is_result(part) and _kind(part) != "system_prompt"]
    system = _said("system", prompts, {}) if prompts else []
    if (results or system) and not rest:
        return system + results
    return system + results + _said("user" if role == "tool" else role, rest, message)


def _kind(part: Object) -> str:
    return as_text(pick(part, "type", "part_kind", "block_type")).replace("-", "_")


def _is_result(part: Object) -> bool:
    return _kind(part) in RESULTS or (_kind(part) == "retry_prompt" and bool(part.get("tool_name")))


def _parts(message: Object) -> list[Object]:
    content = pick(message, "parts", "content", "contents", "blocks", "text", "refusal")
    if isinstance(content, dict) and not is_part(content):
        content = dumps(content)
    listed = content if isinstance(content, list) else [] if content is None else [content]
    return [_typed(part) for part in listed]


def _typed(part: Json) -> Object:
    if not isinstance(part, dict):
        return {"type": "text", "text": as_text(part)}
    key = next((key for key in KEYED if isinstance(part.get(key), dict)), None)
    if key:
        return {**part[key], "type": KEYED[key]}
    if not _kind(part) and isinstance(part.get("text"), str):
        return {"type": "thinking" if part.get("thought") else "text", "text": part["text"]}
    return part


def _calls_as_content(message: Object) -> list[Object]:
    """Koog logs the model's calls as the text of a message."""
    content = parsed(message.get("content"))
    if pick(message, *CALL_IDS) or not isinstance(content, list):
        return []
    return content if all(isinstance(item, dict) and is_call(item) for item in content) else []


def _beeai_step(part: Object) -> list[Object]:
    """BeeAI keeps a thought, a call and its result as one text of the model's."""
    thought, _, rest = as_text(part.get("text")).partition("\nFunction Name: ")
    name, _, rest = rest.partition("\nFunction Input: ")
    arguments, has_result, result = rest.partition("\nFunction Output: ")
    if not has_result:
        return []
    call = _call({"name": name.strip(), "arguments": arguments.strip()})
    return [
        {"role": "assistant", "content": thought.strip(), "tool_calls": [call]},
        _result({"name": name.strip(), "content": result}),
    ]


def _said(role: str, parts: list[Object], message: Object) -> list[Object]:
    texts, thoughts, calls = [], [as_text(pick(message, "reasoning_content", "reasoning"))], []
    for part in parts:
        kind = _kind(part)
        if is_call(part):
            calls.append(_call(part))
        elif kind in THOUGHTS:
            thoughts.append(text_of(pick(part, "thinking", "reasoning", "text", "content", "summary")))
        elif not SERVER_PART.fullmatch(kind):
            texts.append(_text(part))
    # LangChain lists a call of Anthropic's both in the content and beside it.
    calls = [_call(call) for call in _calls_beside(message)] or calls
    said: Object = {"role": role, "content": "\n".join(filter(None, texts))}
    if calls:
        said |= {"role": "assistant", "tool_calls": calls}
    if any(thoughts):
        said["reasoning_content"] = "\n\n".join(filter(None, thoughts))
    return [said]


def _text(part: Object) -> str:
    return text_of(pick(part, "text", "content", "refusal") if _kind(part) in TEXTS else [part])


def _calls_beside(message: Object) -> list[Object]:
    for holder in (message, message.get("additional_kwargs") or {}):
        calls = [*(parsed(pick(holder, "tool_calls", "toolCalls")) or ()), *(holder.get("invalid_tool_calls") or ())]
        if calls or holder.get("function_call"):
            return calls or [holder["function_call"]]
    return []


def _call(call: Object) -> Object:
    inner = pick(call, "function", "custom")
    fields = inner if isinstance(inner, dict) else call
    name, arguments = pick(fields, *TOOL_NAMES), pick(fields, "arguments", "args", "input", "tool_kwargs")
    function = {"name": as_text(name), "arguments": "{}" if arguments is None else as_text(arguments)}
    return {"id": as_text(pick(call, *CALL_IDS)), "type": "function", "function": function}


def _result(part: Object) -> Object:
    value = pick(part, "response", "result", "output", "content", "error")
    failed = pick(part, "is_error", "isError") is True or part.get("status") == "error"
    failed = failed or _kind(part) in ("tool_error", "retry_prompt")
    if isinstance(value, dict) and value.keys() == {"type", "value"}:  # Vercel's
        value, failed = value["value"], failed or as_text(value["type"]).startswith("error")
    call_id = pick(part, *CALL_IDS) or (part.get("additional_kwargs") or {}).get("tool_call_id")
    result: Object = {"role": "tool", "tool_call_id": as_text(call_id), "content": result_text(value)}
    if name := pick(part, *TOOL_NAMES):
        result["name"] = as_text(name)
    return result | ({"is_error": True} if failed else {})


def result_text(value: Json) -> str:
    """What a tool gave. A list is content only if it is made of parts; otherwise it is the tool's own JSON."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        parts = [_typed(item) if item.keys() == {"text"} else item for item in value]
        if all(_kind(part) in (*TEXTS, "image", "image_url", "input_image", "document") for part in parts):
            return "\n".join(_text(part) for part in parts)
    return as_text(value)
