"""What a tracer logged as a model's input or output, read as messages and parts that belong to no provider.

Frameworks borrow the APIs' names for parts and then spell the fields in their own ways, even within one list. So each
field is looked for under all its names, where an API's own reader would refuse the part or lose its id.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from replay.apis.composers import SCHEMA_FIELDS
from replay.apis.openai import arguments
from replay.apis.parts import text_of
from replay.importers.traces.fields import parsed, pick
from replay.importers.traces.langchain_objects import is_langchain_message, plain_message
from replay.model.turns import Call, Part
from replay.values import Json, Object, as_text, check_depth, dumps

SYSTEM_FIELDS = ("system", "instructions", "system_instruction", "systemInstruction", "system_instructions")
# Where requests, responses and the wrappers of instrumenters keep their messages. The first that is there counts.
HOLDERS = (
    *("messages", "contents", "message", "output", "input", "prompt", "prompts", "completion"),
    *("gen_ai.event.content", "kwargs", "args"),
)
ALTERNATIVES = ("choices", "candidates", "generations")  # of several, the first is the turn
SETTINGS = ("config", "kwargs", "invocation_params", "model_request_parameters")
TOOL_LISTS = ("tools", "functions", "function_declarations", "functionDeclarations", "function_tools", "output_tools")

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


@dataclass(slots=True)
class Message:
    """A logged message, in the spelling of no provider. An id or a name that was not logged is ""."""

    role: str  # system, user, assistant or tool
    text: str = ""
    thinking: str = ""
    calls: list[Call] = field(default_factory=list)
    call_id: str = ""  # of a tool's message, like the next two
    tool_name: str = ""
    failed: bool = False
    is_item: bool = field(default=False, compare=False)  # it is a piece of a reply, as in OpenAI's Responses

    @property
    def parts(self) -> list[Part]:
        said = [Part(self.text, self.thinking)] if self.text or self.thinking else []
        return said + [Part(call=call) for call in self.calls]


def messages_in(value: Json, role: str = "user") -> list[Message]:
    """The messages in a payload. What names no speaker, such as bare text, is said by `role`."""
    payload = parsed(value)
    check_depth(payload)
    messages: list[Message] = []
    for message in _messages(payload, role):
        if messages and _continues(messages[-1], message):
            _extend(messages[-1], message)
            continue
        # A result with no id that comes straight after a lone call is the result of that call.
        if message.role == "tool" and not message.call_id and messages and len(messages[-1].calls) == 1:
            message.call_id = messages[-1].calls[0][0]
        messages.append(message)
    if not messages and role == "assistant" and _is_answer(payload):
        return [Message(role, as_text(value))]
    return messages


def replies_in(value: Json) -> list[Message]:
    """The model's messages in a payload that was logged as its output."""
    return [message for message in messages_in(value, "assistant") if message.role == "assistant"]


# Finding the messages in a payload


def _is_answer(payload: Json) -> bool:
    """JSON with no messages in it may be the model's own structured answer."""
    return bool(payload) and not (isinstance(payload, dict) and payload.keys() & {*HOLDERS, *ALTERNATIVES})


def _messages(payload: Json, role: str) -> Iterator[Message]:
    if isinstance(payload, str):
        yield from _read({"content": payload}, role) if payload else ()
    elif isinstance(payload, list):
        yield from _listed(payload, role)
    elif not isinstance(payload, dict) or _tool_as_message(payload):
        return
    elif "role" in payload or is_langchain_message(payload):
        yield from _read(payload, role)
    elif is_part(payload):
        yield from _item(payload, role)
    else:
        yield from _in_wrapper(payload, role)


def _listed(items: list[Json], role: str) -> Iterator[Message]:
    if len(items) == 2 and items[0] in ("system", "human", "user", "ai", "assistant"):
        yield from _read({"role": items[0], "content": items[1]}, role)
        return
    asked: set[str] = set()
    for item in items:
        inner = parsed(item)
        # Langfuse's handler for LangChain gives a tool's message the tool's name as its role.
        if isinstance(inner, dict) and (name := as_text(inner.get("role"))) in asked and name not in ROLES:
            inner = inner | {"role": "tool", "name": name}
        found = [] if inner is item else list(_messages(inner, role))
        for message in found or _messages(item, role):
            asked.update(call[1] for call in message.calls)
            yield message


def _item(item: Object, role: str) -> Iterator[Message]:
    """A part that stands in the place of a message, as in OpenAI's Responses."""
    speaker = "assistant" if _is_call(item) or item.get("type") in ("reasoning", "thinking") else role
    for message in _read({"content": [item]}, speaker):
        message.is_item = True
        yield message


def _in_wrapper(wrapper: Object, role: str) -> Iterator[Message]:
    config = wrapper.get("config")
    system = pick(wrapper, *SYSTEM_FIELDS) or (isinstance(config, dict) and pick(config, *SYSTEM_FIELDS))
    # A response repeats the instructions of its request.
    if system and wrapper.get("object") != "response":
        yield Message("system", "\n".join(each.text for each in _messages(system, "system")))
    if isinstance(alternatives := pick(wrapper, *ALTERNATIVES), list):
        first = alternatives[0] if alternatives else None
        yield from _messages(first[:1] if isinstance(first, list) else first, "assistant")
    elif name := next((name for name in HOLDERS if wrapper.get(name)), None):
        inner = parsed(wrapper[name])
        speaker = "assistant" if name in ("output", "completion") else role
        yield from list(_messages(inner, speaker)) or _messages(wrapper[name], speaker)
    elif isinstance(content := wrapper.get("content"), dict) and "parts" in content:
        yield from _read(content, "assistant")
    elif wrapper.keys() & {"content", "parts", "tool_calls", "toolCalls"}:
        yield from _read(wrapper, "assistant" if wrapper.get("kind") == "response" else role)
    elif isinstance(wrapper.get("text"), str):
        yield Message(role, text_of(wrapper["text"]))


def _continues(last: Message, message: Message) -> bool:
    """One reply of OpenAI's Responses is several items in a row."""
    return last.role == message.role == "assistant" and (last.is_item or message.is_item)


def _extend(reply: Message, more: Message) -> None:
    reply.text = "\n".join(filter(None, (reply.text, more.text)))
    reply.thinking = "\n".join(filter(None, (reply.thinking, more.thinking)))
    reply.calls += more.calls
    reply.is_item = True


# Reading one message


def _read(message: Object, speaker: str) -> list[Message]:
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
    return content if all(isinstance(item, dict) and _is_call(item) for item in content) else []


def _beeai_step(part: Object) -> list[Message]:
    """BeeAI keeps a thought, a call and its result as one text of the model's."""
    thought, _, rest = as_text(part.get("text")).partition("\nFunction Name: ")
    name, _, rest = rest.partition("\nFunction Input: ")
    args, has_result, result = rest.partition("\nFunction Output: ")
    if not has_result:
        return []
    call = _call({"name": name.strip(), "arguments": args.strip()})
    return [Message("assistant", thought.strip(), calls=[call]), Message("tool", result, tool_name=name.strip())]


def _said(role: str, parts: list[Object], message: Object) -> list[Message]:
    texts, thoughts, calls = [], [as_text(pick(message, "reasoning_content", "reasoning"))], []
    for part in parts:
        kind = _kind(part)
        if _is_call(part):
            calls.append(_call(part))
        elif kind in THOUGHTS:
            thoughts.append(text_of(pick(part, "thinking", "reasoning", "text", "content", "summary")))
        elif not SERVER_PART.fullmatch(kind):
            texts.append(_text(part))
    # LangChain lists a call of Anthropic's both in the content and beside it.
    calls = [_call(call) for call in _calls_beside(message)] or calls
    text, thinking = "\n".join(filter(None, texts)), "\n\n".join(filter(None, thoughts))
    return [Message("assistant" if calls else role, text, thinking, calls)]


def _text(part: Object) -> str:
    return text_of(pick(part, "text", "content", "refusal") if _kind(part) in TEXTS else [part])


def _calls_beside(message: Object) -> list[Object]:
    for holder in (message, message.get("additional_kwargs") or {}):
        calls = [*(parsed(pick(holder, "tool_calls", "toolCalls")) or ()), *(holder.get("invalid_tool_calls") or ())]
        if calls or holder.get("function_call"):
            return calls or [holder["function_call"]]
    return []


def _call(call: Object) -> Call:
    inner = pick(call, "function", "custom")
    fields = inner if isinstance(inner, dict) else call
    args = arguments(pick(fields, "arguments", "args", "input", "tool_kwargs"))
    return as_text(pick(call, *CALL_IDS)), as_text(pick(fields, *TOOL_NAMES)), args


def _result(part: Object) -> Message:
    value = pick(part, "response", "result", "output", "content", "error")
    failed = pick(part, "is_error", "isError") is True or part.get("status") == "error"
    failed = failed or _kind(part) in ("tool_error", "retry_prompt")
    if isinstance(value, dict) and value.keys() == {"type", "value"}:  # Vercel's
        value, failed = value["value"], failed or as_text(value["type"]).startswith("error")
    call_id = pick(part, *CALL_IDS) or (part.get("additional_kwargs") or {}).get("tool_call_id")
    name = as_text(pick(part, *TOOL_NAMES) or "")
    return Message("tool", result_text(value), call_id=as_text(call_id), tool_name=name, failed=failed)


def result_text(value: Json) -> str:
    """What a tool gave. A list is content only if it is made of parts; otherwise it is the tool's own JSON."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        parts = [_typed(item) if item.keys() == {"text"} else item for item in value]
        if all(_kind(part) in (*TEXTS, "image", "image_url", "input_image", "document") for part in parts):
            return "\n".join(_text(part) for part in parts)
    return as_text(value)


def _is_call(part: Object) -> bool:
    function = part.get("function")
    if isinstance(function, dict) and "arguments" in function:
        return True
    return _kind(part) in CALLS or (not _kind(part) and "toolName" in part and bool(part.keys() & {"args", "input"}))


def is_part(item: Object) -> bool:
    kind = _kind(item)
    return _is_call(item) or kind in (*RESULTS, *THOUGHTS, *TEXTS) or bool(SERVER_PART.fullmatch(kind))


# The definitions of tools


def first_tools_in(places: Iterable[Json]) -> dict[str, Object]:
    """The tools in the first of these payloads that has any."""
    return next(filter(None, map(tools_in, places)), {})


def tools_in(value: Json) -> dict[str, Object]:
    """The tools that a request, a response or a list of definitions offers: name, description and parameters."""
    payload = parsed(value)
    check_depth(payload)
    return {tool["name"]: tool for tool in _tools(payload, isinstance(payload, list))}


def _tool_as_message(message: Object) -> Object | None:
    """Langfuse's handler for LangChain logs each tool's definition as one more message."""
    content = message.get("content")
    if message.get("role") != "tool" or "tool_call_id" in message or not isinstance(content, dict):
        return None
    is_definition = "function" in content or ("name" in content and content.keys() & set(SCHEMA_FIELDS))
    return content if is_definition else None


def _tools(payload: Json, is_listed: bool) -> Iterator[Object]:
    if isinstance(payload, list):
        for item in payload:
            yield from _tools(parsed(item), is_listed)
    elif not isinstance(payload, dict):
        return
    elif "role" in payload or is_langchain_message(payload) or is_part(payload):
        yield from _tools(_tool_as_message(payload), True)
    elif isinstance(payload.get("function"), dict):
        yield from _tools(payload["function"], True)
    elif isinstance(payload.get("name"), str) and (is_listed or payload.keys() & set(SCHEMA_FIELDS)):
        schema = parsed(pick(payload, *SCHEMA_FIELDS))
        function = {"name": payload["name"], "description": as_text(payload.get("description"))}
        yield function | {"parameters": schema if isinstance(schema, dict) else {}}
    else:
        for name in (*TOOL_LISTS, *SETTINGS, "messages"):
            yield from _tools(parsed(payload.get(name)), name in TOOL_LISTS)
