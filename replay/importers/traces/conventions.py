"""What a span is, by the attributes of OpenTelemetry GenAI, OpenInference, and frameworks that have their own."""

from collections.abc import Iterator
from dataclasses import replace

from replay.importers.content import dollars
from replay.importers.traces.attributes import Attributes, RawSpan, SpanEvent
from replay.importers.traces.fields import count_in, parsed, usage_with_cache
from replay.importers.traces.messages import Message, first_tools_in, is_part, messages_in, replies_in, result_text
from replay.importers.traces.spans import Span, SpanKind
from replay.values import Json, Object, as_text, check_depth

KIND = (
    "openinference.span.kind",
    "ai.operationId",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
MODEL_KINDS = ("llm", "chat", "completion", "text_completion", "generate_content", "call_llm", "responses")
KINDS: dict[str, SpanKind] = {
    **dict.fromkeys((*MODEL_KINDS, "dogenerate", "dostream"), "model"),
    **dict.fromkeys(("tool", "execute_tool", "toolcall"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent", "generatetext", "streamtext"), "agent"),
    **dict.fromkeys(("embedding", "embeddings", "doembed", "rerank", "reranker", "retriever", "chain"), "other"),
}
MODEL = ("gen_ai.response.model", "llm.model_name", "ai.response.model", "gen_ai.request.model", "ai.model.id")
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "ai.toolCall.args", "ai.toolCall.input"),
    *("gcp.vertex.agent.tool_call_args", "input.value", "traceloop.entity.input"),
)
RESULT = (
    *("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "ai.toolCall.output"),
    *("gcp.vertex.agent.tool_response", "output.value", "traceloop.entity.output", "gen_ai.output"),
)
TOKENS = (  # in the order of Usage
    (
        *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        *("ai.usage.inputTokens", "ai.usage.promptTokens"),
    ),
    (
        *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
        *("ai.usage.outputTokens", "ai.usage.completionTokens"),
    ),
    (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.details.cache_read_tokens", "llm.token_count.prompt_details.cache_read"),
        "ai.usage.cachedInputTokens",
    ),
    (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_write_input_tokens"),
        *("gen_ai.usage.details.cache_write_tokens", "llm.token_count.prompt_details.cache_write"),
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
)
COST = ("llm.cost.total", "gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost")
COST_PARTS = ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost", "llm.cost.prompt", "llm.cost.completion")

ROLE_OF_EVENT = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
TOOL_LISTS = ("gen_ai.tool.definitions", "ai.prompt.tools", "gen_ai.request.tools", "model_request_parameters")
JSON_TYPE = "application/json"
REQUESTS = ("gcp.vertex.agent.llm_request", "llm.invocation_parameters", "input.value")
ALWAYS_JSON = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "ai.prompt.messages", "ai.response.toolCalls"),
    *("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
)


def span_of(logged: RawSpan) -> Span:
    span, attributes, events = logged
    # An event may carry what the span could have carried itself.
    for event in events:
        if not event.name.endswith((".message", ".choice", "exception")):
            for name, value in event.attributes.by_name.items():
                attributes.by_name.setdefault(name, value)
    kind = _kind(attributes, events)
    if kind == "other":
        return span
    if kind == "tool":
        return _tool(span, attributes, events)
    span = replace(
        span, kind=kind, model=as_text(attributes.get(*MODEL)), tools=first_tools_in(_tool_lists(attributes))
    )
    if kind == "agent":
        system = attributes.get("gen_ai.system_instructions", "system_prompt")
        return replace(span, input=messages_in(system, "system"))
    cut = _cut_short(attributes)
    for name in cut:
        del attributes.by_name[name]
    return replace(
        span,
        is_cut=bool(cut),
        input=_input_of(attributes, events),
        output=_output_of(attributes, events),
        usage=usage_with_cache(*(count_in(attributes.get(*names)) for names in TOKENS)),
        cost=dollars(attributes.get(*COST)) or sum(dollars(attributes.get(name)) or 0 for name in COST_PARTS) or None,
    )


def _kind(attributes: Attributes, events: list[SpanEvent]) -> SpanKind:
    for name in KIND:
        if kind := KINDS.get(as_text(attributes.get(name)).strip().lower().rpartition(".")[2]):
            return kind
    if attributes.get("gen_ai.tool.name", "gcp.vertex.agent.tool_call_args"):
        return "tool"
    if attributes.get("agent_name"):  # pydantic-ai's, before the convention had a name for it
        return "agent"
    if attributes.get(*KIND[1:]):
        return "other"
    # The first conventions had no name for the operation. Any span may have an `output.value`, so that is no sign.
    has_reply = attributes.get("output.value") is None and _output_of(attributes, events)
    return "model" if attributes.get(*MODEL) or has_reply else "other"


def _tool(span: Span, attributes: Attributes, events: list[SpanEvent]) -> Span:
    by_event = {event.name: event.attributes for event in events}
    asked, answer = (by_event.get(name, Attributes({})) for name in ("gen_ai.tool.message", "gen_ai.choice"))
    arguments = parsed(attributes.get(*ARGUMENTS) or asked.get("content"))
    check_depth(arguments)
    if isinstance(arguments, dict) and arguments.keys() >= {"args", "kwargs"}:  # as a decorator saw them
        arguments = arguments["kwargs"] or None
    value = attributes.get(*RESULT)
    value = parsed(answer.get("message")) if value is None else value
    if attributes.get("ai.toolCall.name") and isinstance(text := parsed(value), str):  # it logs even text as JSON
        value = text
    told = _as_tool_message(value) or Message("tool", result_text(value))
    failed = told.failed or attributes.get("gen_ai.tool.status", "tool.status") == "error"
    name = as_text(attributes.get(*TOOL_NAME)) or span.name.removeprefix("execute_tool ")
    return replace(
        span,
        kind="tool",
        tool_name=name,
        tools=_definition(name, attributes),
        call_id=as_text(attributes.get(*CALL_ID) or told.call_id),
        arguments=arguments,
        result=None if value is None else told.text,
        error="" if failed and span.error is None else span.error,
    )


def _definition(name: str, attributes: Attributes) -> dict[str, Object]:
    schema = parsed(attributes.get("tool.parameters", "gen_ai.tool.json_schema"))
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return {}
    description = as_text(attributes.get("tool.description", "gen_ai.tool.description"))
    return {name: {"name": name, "description": description, "parameters": schema}}


def _as_tool_message(value: Json) -> Message | None:
    """LangChain's tools give a whole message, which has the call's id and the result in it."""
    whole = parsed(value)
    for _ in range(2):
        if isinstance(whole, dict) and "tool_call_id" not in whole:
            whole = next((whole[name] for name in ("output", "data", "kwargs") if name in whole), whole)
    if isinstance(whole, dict) and whole.keys() >= {"tool_call_id", "content"}:
        fields = {name: whole.get(name) for name in ("tool_call_id", "content", "status")}
        return messages_in({"role": "tool", **fields})[0]
    return None


# Where each convention keeps a model call's messages and tools


def _cut_short(attributes: Attributes) -> list[str]:
    """The attributes that hold the start of some JSON. An exporter cuts a value off at its limit."""
    declared = [f"{side}.value" for side in ("input", "output") if attributes.get(f"{side}.mime_type") == JSON_TYPE]
    in_use = [name for name in declared if not attributes.listed(f"llm.{name.removesuffix('.value')}_messages")]
    texts = {name: attributes.get(name) for name in (*ALWAYS_JSON, *in_use)}
    return [name for name, value in texts.items() if _is_broken_json(value)]


def _is_broken_json(value: Json) -> bool:
    return isinstance(value, str) and value.startswith(("[", "{")) and isinstance(parsed(value), str)


def _input_of(attributes: Attributes, events: list[SpanEvent]) -> list[Message]:
    messages = next(filter(None, map(messages_in, _inputs(attributes, events))), [])
    if any(message.role == "system" for message in messages):
        return messages
    return messages_in(attributes.get("gen_ai.system_instructions"), "system") + messages


def _output_of(attributes: Attributes, events: list[SpanEvent]) -> list[Message]:
    return next(filter(None, map(replies_in, _outputs(attributes, events))), [])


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
