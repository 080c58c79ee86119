"""What a span is, by the attributes of OpenTelemetry GenAI, OpenInference, and frameworks that have their own."""

from dataclasses import replace

from replay.importers.traces.fields import count_in, parsed, usage_with_cache
from replay.importers.traces.messages.chat_form import result_text
from replay.importers.traces.messages.payloads import messages_in
from replay.importers.traces.otel.attributes import Attributes
from replay.importers.traces.otel.logged_messages import cut_short, input_of, output_of, tools_of
from replay.importers.traces.otel.otlp import RawSpan, SpanEvent
from replay.importers.traces.spans import Span, SpanKind
from replay.importers.turn_builder import dollars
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
    span = replace(span, kind=kind, model=as_text(attributes.get(*MODEL)), tools=tools_of(attributes))
    if kind == "agent":
        system = attributes.get("gen_ai.system_instructions", "system_prompt")
        return replace(span, input=messages_in(system, "system"))
    cut = cut_short(attributes)
    for name in cut:
        del attributes.by_name[name]
    return replace(
        span,
        is_cut=bool(cut),
        input=input_of(attributes, events),
        output=output_of(attributes, events),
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
    has_reply = attributes.get("output.value") is None and output_of(attributes, events)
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
    told = _as_tool_message(value) or {"content": None if value is None else result_text(value)}
    failed = told.get("is_error") or attributes.get("gen_ai.tool.status", "tool.status") == "error"
    name = as_text(attributes.get(*TOOL_NAME)) or span.name.removeprefix("execute_tool ")
    return replace(
        span,
        kind="tool",
        tool_name=name,
        tools=_definition(name, attributes),
        call_id=as_text(attributes.get(*CALL_ID) or told.get("tool_call_id")),
        arguments=arguments,
        result=told["content"],
        error="" if failed and span.error is None else span.error,
    )


def _definition(name: str, attributes: Attributes) -> dict[str, Object]:
    schema = parsed(attributes.get("tool.parameters", "gen_ai.tool.json_schema"))
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return {}
    description = as_text(attributes.get("tool.description", "gen_ai.tool.description"))
    return {name: {"name": name, "description": description, "parameters": schema}}


def _as_tool_message(value: Json) -> Json:
    """LangChain's tools give a whole message, which has the call's id and the result in it."""
    whole = parsed(value)
    for _ in range(2):
        if isinstance(whole, dict) and "tool_call_id" not in whole:
            whole = next((whole[name] for name in ("output", "data", "kwargs") if name in whole), whole)
    if isinstance(whole, dict) and whole.keys() >= {"tool_call_id", "content"}:
        fields = {name: whole.get(name) for name in ("tool_call_id", "content", "status")}
        return messages_in({"role": "tool", **fields})[0]
    return None
