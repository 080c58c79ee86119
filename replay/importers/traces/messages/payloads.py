"""What an instrumenter logged as a model's input or output, as OpenAI Chat messages.

Each message has `role` (system, user, assistant or tool) and `content`, which is text. An assistant's may have
`tool_calls` and `reasoning_content`. A tool's has `tool_call_id`, and may have `name` and `is_error`. An id that
was not logged is "".
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from replay.apis.parts import text_of
from replay.importers.traces.fields import parsed, pick
from replay.importers.traces.messages.chat_form import ROLES, as_chat, is_call, is_part
from replay.importers.traces.messages.langchain_objects import is_langchain_message
from replay.values import Json, Object, as_text, check_depth

SYSTEM_FIELDS = ("system", "instructions", "system_instruction", "systemInstruction", "system_instructions")
# Where requests, responses and the wrappers of instrumenters keep their messages. The first that is there counts.
HOLDERS = (
    *("messages", "contents", "message", "output", "input", "prompt", "prompts", "completion"),
    *("gen_ai.event.content", "kwargs", "args"),
)
ALTERNATIVES = ("choices", "candidates", "generations")  # of several, the first is the turn
SETTINGS = ("config", "kwargs", "invocation_params", "model_request_parameters")
TOOL_LISTS = ("tools", "functions", "function_declarations", "functionDeclarations", "function_tools", "output_tools")
SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")


def messages_in(value: Json, role: str = "user") -> list[Object]:
    """The messages in a payload. What names no speaker, such as bare text, is said by `role`."""
    payload = parsed(value)
    check_depth(payload)
    messages: list[Object] = []
    for message in _messages(payload, role):
        if messages and _continues(messages[-1], message):
            messages[-1] = _joined(messages[-1], message)
        else:
            messages.append(message)
    _name_calls_of_results(messages)
    if not messages and role == "assistant" and _is_answer(payload):
        return [{"role": role, "content": as_text(value)}]
    return [{name: field for name, field in message.items() if name != "is_item"} for message in messages]


def replies_in(value: Json) -> list[Object]:
    """The model's messages in a payload that was logged as its output."""
    return [message for message in messages_in(value, "assistant") if message["role"] == "assistant"]


def first_tools_in(places: Iterable[Json]) -> dict[str, Object]:
    """The definitions, by name, in the first of these payloads that has any."""
    tools = next(filter(None, map(tools_in, places)), [])
    return {tool["function"]["name"]: tool["function"] for tool in tools}


def tools_in(value: Json) -> list[Object]:
    """The tools that a request, a response or a list of definitions offers, as OpenAI Chat writes them."""
    payload = parsed(value)
    check_depth(payload)
    return list({tool["function"]["name"]: tool for tool in _tools(payload, isinstance(payload, list))}.values())


def _name_calls_of_results(messages: list[Object]) -> None:
    """A result with no id that comes straight after a lone call is the result of that call."""
    for before, message in pairwise(messages):
        calls = before.get("tool_calls", ())
        if message.get("tool_call_id") == "" and len(calls) == 1:
            message["tool_call_id"] = calls[0]["id"]


def _is_answer(payload: Json) -> bool:
    """JSON with no messages in it may be the model's own structured answer."""
    return bool(payload) and not (isinstance(payload, dict) and payload.keys() & {*HOLDERS, *ALTERNATIVES})


def _messages(payload: Json, role: str) -> Iterator[Object]:
    if isinstance(payload, str):
        yield from as_chat({"content": payload}, role) if payload else ()
    elif isinstance(payload, list):
        yield from _listed(payload, role)
    elif not isinstance(payload, dict) or _tool_as_message(payload):
        return
    elif "role" in payload or is_langchain_message(payload):
        yield from as_chat(payload, role)
    elif is_part(payload):
        yield from _item(payload, role)
    else:
        yield from _held(payload, role)


def _listed(items: list[Json], role: str) -> Iterator[Object]:
    if len(items) == 2 and items[0] in ("system", "human", "user", "ai", "assistant"):
        yield from as_chat({"role": items[0], "content": items[1]}, role)
        return
    asked: set[str] = set()
    for item in items:
        inner = parsed(item)
        # Langfuse's handler for LangChain gives a tool's message the tool's name as its role.
        if isinstance(inner, dict) and (name := as_text(inner.get("role"))) in asked and name not in ROLES:
            inner = inner | {"role": "tool", "name": name}
        found = [] if inner is item else list(_messages(inner, role))
        for message in found or _messages(item, role):
            asked.update(call["function"]["name"] for call in message.get("tool_calls", ()))
            yield message


def _item(item: Object, role: str) -> Iterator[Object]:
    """A part that stands in the place of a message, as in OpenAI's Responses."""
    speaker = "assistant" if is_call(item) or item.get("type") in ("reasoning", "thinking") else role
    for message in as_chat({"content": [item]}, speaker):
        yield message | {"is_item": True}


def _held(wrapper: Object, role: str) -> Iterator[Object]:
    config = wrapper.get("config")
    system = pick(wrapper, *SYSTEM_FIELDS) or (isinstance(config, dict) and pick(config, *SYSTEM_FIELDS))
    # A response repeats the instructions of its request.
    if system and wrapper.get("object") != "response":
        yield {"role": "system", "content": "\n".join(each["content"] for each in _messages(system, "system"))}
    if isinstance(alternatives := pick(wrapper, *ALTERNATIVES), list):
        first = alternatives[0] if alternatives else None
        yield from _messages(first[:1] if isinstance(first, list) else first, "assistant")
    elif name := next((name for name in HOLDERS if wrapper.get(name)), None):
        inner = parsed(wrapper[name])
        speaker = "assistant" if name in ("output", "completion") else role
        yield from list(_messages(inner, speaker)) or _messages(wrapper[name], speaker)
    elif isinstance(content := wrapper.get("content"), dict) and "parts" in content:
        yield from as_chat(content, "assistant")
    elif wrapper.keys() & {"content", "parts", "tool_calls", "toolCalls"}:
        yield from as_chat(wrapper, "assistant" if wrapper.get("kind") == "response" else role)
    elif isinstance(wrapper.get("text"), str):
        yield {"role": role, "content": text_of(wrapper["text"])}


def _continues(last: Object, message: Object) -> bool:
    """One reply of OpenAI's Responses is several items in a row."""
    return last["role"] == message["role"] == "assistant" and bool(last.get("is_item") or message.get("is_item"))


def _joined(first: Object, second: Object) -> Object:
    joined = first | second
    for name in ("content", "reasoning_content"):
        if first.get(name):
            joined[name] = "\n".join(filter(None, (first[name], second.get(name))))
    if "tool_calls" in first and "tool_calls" in second:
        first["tool_calls"] += second["tool_calls"]
        joined["tool_calls"] = first["tool_calls"]
    return joined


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
        yield {"type": "function", "function": function | {"parameters": schema if isinstance(schema, dict) else {}}}
    else:
        for name in (*TOOL_LISTS, *SETTINGS, "messages"):
            yield from _tools(parsed(payload.get(name)), name in TOOL_LISTS)
