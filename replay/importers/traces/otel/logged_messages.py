"""Finds a model call's messages and tools among its span's attributes and events, in each convention."""

from collections.abc import Iterator

from replay.importers.traces.fields import parsed
from replay.importers.traces.messages.chat_form import is_part
from replay.importers.traces.messages.payloads import first_tools_in, messages_in, replies_in
from replay.importers.traces.otel.attributes import Attributes
from replay.importers.traces.otel.otlp import SpanEvent
from replay.values import Json, Object, as_text

ROLE_OF_EVENT = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
TOOL_LISTS = ("gen_ai.tool.definitions", "ai.prompt.tools", "gen_ai.request.tools", "model_request_parameters")
JSON_TYPE = "application/json"
REQUESTS = ("gcp.vertex.agent.llm_request", "llm.invocation_parameters", "input.value")
ALWAYS_JSON = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "ai.prompt.messages", "ai.response.toolCalls"),
    *("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
)


def cut_short(attributes: Attributes) -> list[str]:
    """The attributes that hold the start of some JSON. An exporter cuts a value off at its limit."""
    declared = [f"{side}.value" for side in ("input", "output") if attributes.get(f"{side}.mime_type") == JSON_TYPE]
    in_use = [name for name in declared if not attributes.listed(f"llm.{name.removesuffix('.value')}_messages")]
    texts = {name: attributes.get(name) for name in (*ALWAYS_JSON, *in_use)}
    return [name for name, value in texts.items() if _is_broken_json(value)]


def _is_broken_json(value: Json) -> bool:
    return isinstance(value, str) and value.startswith(("[", "{")) and isinstance(parsed(value), str)


def input_of(attributes: Attributes, events: list[SpanEvent]) -> list[Object]:
    messages = next(filter(None, map(messages_in, _inputs(attributes, events))), [])
    if any(message["role"] == "system" for message in messages):
        return messages
    return messages_in(attributes.get("gen_ai.system_instructions"), "system") + messages


def output_of(attributes: Attributes, events: list[SpanEvent]) -> list[Object]:
    return next(filter(None, map(replies_in, _outputs(attributes, events))), [])


def tools_of(attributes: Attributes) -> dict[str, Object]:
    return first_tools_in(_tool_lists(attributes))


def _inputs(attributes: Attributes, events: list[SpanEvent]) -> Iterator[Json]:
    """The places where the input may be, best first."""
    yield attributes.get("gen_ai.input.messages")
    yield [_openinference(item) for item in attributes.listed("llm.input_messages")]
    yield attributes.get("ai.prompt.messages", "gcp.vertex.agent.llm_request")
    said = (event for event in _all_events(attributes, events) if event.name in ROLE_OF_EVENT)
    yield [_of_event(event.attributes, ROLE_OF_EVENT[event.name]) for event in said]
    yield from _numbered_or_whole(attributes, "gen_ai.prompt")
    yield attributes.get("input.value", "llm.prompts")


def _outputs(attributes: Attributes, events: list[SpanEvent]) -> Iterator[Json]:
    yield _first_choice(parsed(attributes.get("gen_ai.output.messages")))
    yield [_openinference(item) for item in attributes.listed("llm.output_messages")]
    yield attributes.get("gcp.vertex.agent.llm_response")
    text = attributes.get("ai.response.text", "ai.response.object", "ai.result.text")
    calls = attributes.get("ai.response.toolCalls", "ai.result.toolCalls")
    if text is not None or calls is not None:
        thinking = attributes.get("ai.response.reasoning")
        yield {"role": "assistant", "content": text, "tool_calls": calls, "reasoning_content": thinking}
    choices = (event.attributes for event in _all_events(attributes, events) if event.name == "gen_ai.choice")
    yield [_of_event(choice, "assistant") for choice in choices if not choice.get("index")]
    yield from _numbered_or_whole(attributes, "gen_ai.completion")
    if isinstance(text := attributes.get("gen_ai.output"), str):
        yield _of_any_agent(text)
    yield attributes.get("output.value")


def _tool_lists(attributes: Attributes) -> Iterator[Json]:
    yield from (attributes.get(name) for name in TOOL_LISTS)
    yield [tool.get("tool.json_schema") for tool in attributes.listed("llm.tools")]
    yield [function.by_name for function in attributes.listed("llm.request.functions")]
    for name in REQUESTS:
        if isinstance(request := parsed(attributes.get(name)), dict):
            yield request


def _first_choice(messages: Json) -> Json:
    """A whole choice has a reason why it ended. Messages without one are pieces of a single reply."""
    if isinstance(messages, list) and all(isinstance(each, dict) and each.get("finish_reason") for each in messages):
        return messages[:1]
    return messages


def _all_events(attributes: Attributes, events: list[SpanEvent]) -> list[SpanEvent]:
    """pydantic-ai's first convention keeps its events in an attribute."""
    return events + [SpanEvent(as_text(each.get("event.name")), each) for each in attributes.listed("events")]


def _openinference(item: Attributes) -> Object:
    parts = [_openinference_part(part) for part in item.listed("message.contents")]
    calls = [_call(call, "tool_call.") for call in item.listed("message.tool_calls")]
    if name := item.get("message.function_call_name"):
        calls.append({"name": name, "arguments": item.get("message.function_call_arguments_json")})
    role, content = item.get("message.role"), item.get("message.content")
    call_id = item.get("message.tool_call_id")
    if role in ("tool-call", "tool-response"):  # smolagents sends these as words of the model and of the user
        role = "assistant" if role == "tool-call" else "user"
    return {
        "role": "tool" if call_id and not calls else role,
        "content": [part for part in parts if part] or content,
        "tool_calls": calls,
        "tool_call_id": call_id,
        "name": item.get("message.name"),
    }


def _openinference_part(part: Attributes) -> Object | None:
    kind, text = part.get("message_content.type") or "text", part.get("message_content.text")
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": part.get("message_content.image.image.url")}}
    # A call is listed among the message's calls as well.
    return None if text is None else {"type": "reasoning" if kind == "reasoning" else "text", "text": text}


def _call(call: Attributes, prefix: str = "") -> Object:
    name, arguments = (call.get(f"{prefix}function.{field}", prefix + field) for field in ("name", "arguments"))
    return {"id": call.get(f"{prefix}id"), "function": {"name": name, "arguments": arguments}}


def _numbered_or_whole(attributes: Attributes, name: str) -> Iterator[Json]:
    if isinstance(whole := attributes.get(name), str):
        yield whole
    yield [_numbered(item) for item in attributes.listed(name)]


def _numbered(item: Attributes) -> Object:
    calls = [_call(call) for call in item.listed("tool_calls")]
    if item.get("function_call.name"):
        calls.append(_call(item, "function_call."))
    role = item.get("role") or ("assistant" if calls or item.get("finish_reason") else None)
    content = _content(item.get("content"))
    return {"role": role, "content": content, "tool_calls": calls, "tool_call_id": item.get("tool_call_id")}


def _of_event(event: Attributes, role: str) -> Object:
    content = event.get("message.content", "content")
    if isinstance(message := event.get("message"), str):
        content = message
    calls = event.get("message.tool_calls", "tool_calls")
    fields = {"tool_calls": calls, "tool_call_id": event.get("id", "tool_call_id"), "name": event.get("name")}
    if role == "assistant" and content is None and not calls:
        return {}  # its content was not captured
    return {"role": role, "content": _content(content), **fields}


def _content(content: Json) -> Json:
    """An attribute cannot hold objects, so a list of parts comes as JSON text. Other JSON is what was said."""
    parts = parsed(content)
    if isinstance(parts, list) and parts and all(map(_is_part, parts)):
        return parts
    return content


def _is_part(part: Json) -> bool:
    keyed = ({"text"}, {"toolUse"}, {"toolResult"}, {"reasoningContent"})
    return isinstance(part, dict) and (is_part(part) or part.keys() in keyed or part.get("type") == "image_url")


def _of_any_agent(output: str) -> Object:
    calls = parsed(output)
    if isinstance(calls, list) and calls and all(isinstance(call, dict) and "tool.name" in call for call in calls):
        listed = [{"name": call["tool.name"], "arguments": call.get("tool.args")} for call in calls]
        return {"role": "assistant", "tool_calls": listed}
    return {"role": "assistant", "content": output}
