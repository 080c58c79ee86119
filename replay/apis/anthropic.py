"""The Anthropic Messages API, with its streams and its threads."""

from collections.abc import Iterable, Sequence
from types import MappingProxyType

from replay.apis.base import Dialect, Flagged, HistoryCopy, Stream, event_type, typed_event
from replay.apis.parts import Editor, WireResult, in_call_order, masked, text_of, tidy, tidy_content, tidy_settings
from replay.model.entries import Event, Exchange
from replay.model.turns import Part, ServerCall
from replay.model.usage import Extras, Usage, reported
from replay.values import Json, Object, as_count, as_text, dumps, loads_or_text

# For each field that a stream sends in pieces: the delta's type, and the delta's field that holds a piece.
STREAMED = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "signature": ("signature_delta", "signature"),
    "input": ("input_json_delta", "partial_json"),
}

THREAD_FIELDS = ("system", "tools", "thread")  # what the server keeps beside the messages

# The top-level counts are those of the "message" passes.
KNOWN_PASSES = ("message", "compaction", "advisor_message")

BINDING_BETA = "thinking-binding-controls-2026-08-01"
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
TAKES_TOOL_CHANGES = "claude-opus-5"  # how the names of such models begin
THINKING = ("thinking", "redacted_thinking")


# Streams


class AnthropicStream(Stream):
    def assemble(self, events: Sequence[Event]) -> Object | None:
        reply: Object = {}
        blocks: list[tuple[Object, list[Object]]] = []
        for event in events:
            match event_type(event):
                case "message_start":
                    reply = dict(event.data["message"])
                    blocks = [(block, []) for block in reply.get("content") or ()]
                case "content_block_start":
                    blocks.append((event.data["content_block"], []))
                case "content_block_delta":
                    blocks[event.data["index"]][1].append(event.data["delta"])
                case "content_block_stop" if event.data.get("incomplete"):
                    del blocks[event.data["index"]]
                case "message_delta":
                    reply |= event.data["delta"]
                    reply["usage"] = (reply.get("usage") or {}) | tidy(event.data.get("usage") or {})
                case "message_stop":
                    return {**reply, "content": [_whole_block(start, deltas) for start, deltas in blocks]}
                case "error":
                    break
        return None

    def cut_arguments(self, events: Sequence[Event], reply: Object) -> str:
        if reply.get("stop_reason") != "max_tokens":
            return ""
        pieces: list[str] = []
        for event in events:
            if event_type(event) == "content_block_start":
                pieces = []
            elif event_type(event) == "content_block_delta":
                pieces.append(as_text(event.data["delta"].get("partial_json")))
        return "".join(pieces)

    def is_last(self, event: Event) -> bool:
        return event_type(event) == "message_stop"

    def must_wait(self, event: Event, waiting: bool) -> bool:
        kind = event_type(event)
        if kind == "content_block_start" and event.data["content_block"].get("type") == "tool_use":
            return True
        return kind in ("message_delta", "message_stop") or (waiting and kind != "ping")

    def shift(self, event: Event, shown: Object) -> Event | None:
        if event_type(event) == "message_start":
            return None
        if event_type(event).startswith("content_block"):
            return Event(event.name, {**event.data, "index": event.data["index"] + len(shown["content"])})
        return event

    def events(self, reply: Object, sent_parts: int | None = None) -> list[Event]:
        start = typed_event("message_start", message={**reply, "content": [], "stop_reason": None})
        events = [start] if sent_parts is None else []
        for index, block in list(enumerate(reply["content"]))[sent_parts:]:
            fields = [name for name in STREAMED if name in block]
            empty = {name: {} if name == "input" else "" for name in fields}
            events.append(typed_event("content_block_start", index=index, content_block=block | empty))
            for name in fields:
                kind, piece = STREAMED[name]
                value = dumps(block[name]) if name == "input" else block[name]
                events.append(typed_event("content_block_delta", index=index, delta={"type": kind, piece: value}))
            events.append(typed_event("content_block_stop", index=index))
        closing = ("stop_reason", "stop_sequence", "stop_details", "container")
        delta = {name: reply[name] for name in closing if name in reply}
        usage = reply.get("usage") or {"output_tokens": 0}
        return [*events, typed_event("message_delta", delta=delta, usage=usage), typed_event("message_stop")]


def _whole_block(start: Object, deltas: list[Object]) -> Object:
    block = dict(start)
    for name, (kind, piece) in STREAMED.items():
        text = "".join(delta[piece] for delta in deltas if delta["type"] == kind)
        if text and name == "input":
            parsed: Json = loads_or_text(text)
            # Input that max_tokens cut short is no JSON, and the API only takes an object back.
            block[name] = parsed if isinstance(parsed, dict) else {}
        elif text:
            block[name] = (block.get(name) or "") + text
    if citations := [delta["citation"] for delta in deltas if delta["type"] == "citations_delta"]:
        block["citations"] = [*(block.get("citations") or ()), *citations]
    for delta in deltas:
        if delta["type"] == "compaction_delta":
            block |= {name: value for name, value in delta.items() if name != "type"}
    return block


# Requests and replies


class Anthropic(Dialect):
    name = "anthropic"
    title = "Anthropic Messages"
    provider = "anthropic"
    endpoint = "/v1/messages"
    stream = AnthropicStream()
    history_endpoints = ("/messages/count_tokens",)
    privacy_settings = ("inference_geo", "metadata", "service_tier", "anthropic_version")
    caching = MappingProxyType({"cache_control": {"type": "ephemeral"}})
    required = MappingProxyType({"max_tokens": 4096})

    def split(self, body: Object) -> tuple[Object, list[Object]]:
        settings = tidy_settings(body, "messages")
        if isinstance(settings.get("system"), list):
            settings["system"] = tidy_content(settings["system"])
        if "mcp_servers" in settings:
            settings["mcp_servers"] = [masked(tidy(each), "authorization_token") for each in settings["mcp_servers"]]
        return settings, self.history(body)

    def secrets(self, body: Object) -> list[str]:
        return [as_text(server.get("authorization_token")) for server in body.get("mcp_servers") or ()]

    def history_copy(self) -> HistoryCopy:
        return Threads(self)

    def append_system(self, body: Object, text: str) -> Object:
        system = body.get("system")
        if isinstance(system, list):
            return {**body, "system": [*system, self.text_part(text)]}
        return {**body, "system": f"{system}\n\n{text}" if system else text}

    def restricted(self, body: Object, withheld: list[str], left: list[str], host: str | None) -> Flagged | None:
        messages = self.history(body)
        blocks = (block for message in messages if message.get("role") == "system" for block in _blocks(message))
        agent_does_so = any(block.get("type") in ("tool_addition", "tool_removal") for block in blocks)
        is_supported = host == "api.anthropic.com" and as_text(body.get("model")).startswith(TAKES_TOOL_CHANGES)
        if not (agent_does_so or is_supported):
            return None
        removals = [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}} for name in withheld]
        flag = None if agent_does_so else TOOL_CHANGES_BETA
        return {**body, "messages": [*messages, {"role": "system", "content": removals}]}, flag

    def after_rewrite(self, body: Object) -> tuple[Object, str | None]:
        # A thinking block's signature is bound to all that came before it.
        messages = self.history(body)
        if not any(map(_has_thinking, messages)):
            return body, None
        thinking = body.get("thinking") or {}
        if thinking.get("type") in ("enabled", "adaptive"):
            binding = {"prefix_mismatch_behavior": "drop_block"}
            return {**body, "thinking": {**thinking, "block_binding": binding}}, BINDING_BETA
        bare = (_without_thinking(each) if _has_thinking(each) else each for each in messages)
        return {**body, "messages": [message for message in bare if message]}, None

    def in_accepted_order(self, body: Object, served_by: str) -> Object:
        # A system message with content must follow the user's, and be the last or come before a reply.
        messages: list[Object] = []
        system: list[Object] = []  # those that follow the user's latest message
        for message in self.history(body):
            role = message.get("role")
            if role == "system" and messages and messages[-1].get("role") == "user":
                system.append(message)
            elif role == "user" and any(each.get("content") for each in system):
                messages.append(message)
            else:
                messages += [*system, message]
                system = []
        return {**body, "messages": [*messages, *system]}

    def with_defaults(self, body: Object, earlier: Iterable[Exchange]) -> Object:
        # Some models think unless they are told not to, and the others would refuse this setting.
        for exchange in () if body.get("thinking") else earlier:
            same_model = (exchange.sent or exchange.request).settings.get("model") == body.get("model")
            if same_model and "thinking" not in exchange.request.settings and _has_thinking(exchange.reply or {}):
                return {**body, "thinking": {"type": "adaptive"}}
        return body

    def carried_on(self, body: Object, reply: Object) -> Object:
        name, given = (reply.get("container") or {}).get("id"), body.get("container")
        return {**body, "container": {**given, "id": name} if isinstance(given, dict) else name} if name else body

    def needs_structure(self, settings: Object) -> bool:
        schema = (settings.get("output_config") or {}).get("format") or settings.get("output_format")
        return bool(schema) or (settings.get("tool_choice") or {}).get("type") in ("any", "tool")

    def names_mcp_servers(self, settings: Object) -> bool:
        return bool(settings.get("mcp_servers"))

    def message_parts(self, message: Object) -> list[Object]:
        return _blocks(message)

    def results(self, message: Object) -> list[WireResult]:
        return [
            WireResult(
                as_text(block.get("tool_use_id")),
                text_of(block.get("content")),
                error=bool(block.get("is_error")) or block.get("status") == "failed",
                final=block.get("status") != "running",
            )
            for block in _blocks(message)
            if block.get("type") == "tool_result"
        ]

    def with_results(self, results: Sequence[WireResult], following: list[Object]) -> list[Object]:
        added = [(each.position, _result_block(each)) for each in results]
        if not added:
            return following
        if not following or following[0].get("role") != "user":
            following = [{"role": "user", "content": []}, *following]
        content = in_call_order(_blocks(following[0]), lambda block: block.get("type") == "tool_result", added)
        return [{**following[0], "content": content}, *following[1:]]

    def edit_results(self, message: Object, edit: Editor) -> Object | None:
        if not isinstance(message.get("content"), list):
            return message
        blocks = []
        for block in message["content"]:
            if block.get("type") != "tool_result":
                blocks.append(block)
            elif (change := edit(as_text(block.get("tool_use_id")))) is not None:
                content = change.applied_to(block.get("content"), "text")
                if change.clears_error:
                    block = {name: value for name, value in block.items() if name not in ("is_error", "status")}
                blocks.append(block if content is block.get("content") else {**block, "content": content})
        return {**message, "content": blocks} if blocks else None

    def user_text(self, message: Object) -> str | None:
        said = [block for block in _blocks(message) if block.get("type") != "tool_result"]
        return text_of(said) if said and message.get("role") == "user" else None

    def parts(self, reply: Object) -> list[Object]:
        return list(reply["content"])

    def with_parts(self, reply: Object, parts: list[Object]) -> Object:
        calls_gone = reply.get("stop_reason") == "tool_use" and not any(p.get("type") == "tool_use" for p in parts)
        return {**reply, "content": parts, "stop_reason": "end_turn" if calls_gone else reply.get("stop_reason")}

    def read_part(self, part: Object) -> Part:
        match part.get("type"):
            case "text":
                return Part(text=as_text(part.get("text")))
            case "thinking":
                return Part(thinking=as_text(part.get("thinking")))
            case "tool_use":
                return Part(call=(as_text(part.get("id")), as_text(part["name"]), part.get("input")))
            case "server_tool_use" | "mcp_tool_use":
                return Part(server_call=ServerCall(as_text(part.get("name")), part.get("input")))
        return Part()

    def with_args(self, part: Object, args: Json) -> Object:
        return {**part, "input": args}

    def blank_reply(self, model: str) -> Object:
        return {
            "id": "msg_replay",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def reply_with(self, model: str, parts: list[Object]) -> Object:
        return self.with_parts(self.blank_reply(model) | {"stop_reason": "tool_use"}, parts)

    def with_usage(self, reply: Object, usage: Usage, dollars: float | None) -> Object:
        counts = {
            "input_tokens": max(0, usage.input_tokens - usage.cache_read - usage.cache_write),
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
                "ephemeral_1h_input_tokens": usage.cache_write_1h,
            },
        }
        return {**reply, "usage": counts}

    def is_paused(self, reply: Object) -> bool:
        return reply.get("stop_reason") == "pause_turn"

    def is_cut(self, reply: Object) -> bool:
        return reply.get("stop_reason") == "max_tokens"

    def as_messages(self, reply: Object) -> list[Object]:
        # The API sends empty text blocks, but does not take them back.
        blocks = [tidy(block) for block in reply["content"] if block.get("type") != "text" or block.get("text")]
        return [{"role": "assistant", "content": blocks}]

    def usage(self, reply: Object) -> Usage | None:
        usage = reply.get("usage") or {}
        # The top-level counts leave out a pass that wrote a summary.
        return reported(_tokens([usage, *_passes(usage, "compaction")]))

    def extras(self, reply: Object) -> Extras:
        used = [as_text(block.get("name")) for block in _blocks(reply) if block.get("type") == "server_tool_use"]
        return _extras(reply.get("usage") or {}, used)

    def error_body(self, message: str) -> Object:
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def _blocks(message: Object) -> list[Object]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _has_thinking(message: Object) -> bool:
    return any(block.get("type") in THINKING for block in _blocks(message))


def _without_thinking(message: Object) -> Object | None:
    blocks = [block for block in _blocks(message) if block.get("type") not in THINKING]
    return {**message, "content": blocks} if blocks else None


def _result_block(result: WireResult) -> Object:
    block = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text}
    marks = {"is_error": result.error, "toolset_name": result.asked_in.get("toolset_name")}
    return block | {name: value for name, value in marks.items() if value}


def _extras(usage: Object, server_tools: Sequence[str]) -> Extras:
    advisors = tuple((as_text(each.get("model")), _tokens([each])) for each in _passes(usage, "advisor_message"))
    searches = as_count((usage.get("server_tool_use") or {}).get("web_search_requests"))

    terms = {name: as_text(usage.get(name)) for name in ("service_tier", "speed")}
    if terms["service_tier"] == "batch":
        terms["processing"] = terms.pop("service_tier")
    if usage.get("inference_geo") not in ("global", "not_available"):
        terms["inference_geo"] = as_text(usage.get("inference_geo"))

    unmetered = ["code execution"] if any(name.endswith("code_execution") for name in server_tools) else []
    if any(each.get("type") not in KNOWN_PASSES for each in usage.get("iterations") or ()):
        unmetered.append("other models' attempts")
    return Extras.of(advisors, {"web_searches": searches}, terms, unmetered)


def _passes(usage: Object, kind: str) -> list[Object]:
    return [each for each in usage.get("iterations") or () if each.get("type") == kind]


def _tokens(passes: Sequence[Object]) -> Usage:
    fresh = made = read = written = for_an_hour = 0
    for each in passes:
        fresh += as_count(each.get("input_tokens"))
        made += as_count(each.get("output_tokens"))
        read += as_count(each.get("cache_read_input_tokens"))
        written += as_count(each.get("cache_creation_input_tokens"))
        for_an_hour += as_count((each.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
    return Usage(fresh + read + written, made, read, written, min(written, for_an_hour))


class Threads(HistoryCopy):
    """Message threads, where the server keeps the history. The SDK's tool runner uses them.

    A thread is continued once and then expires, so a fork could not rely on it. We keep the history too, and record,
    match and curate each request as the whole one that it stands for.
    """

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._kept: dict[Json, Object] = {}

    def whole(self, body: Object) -> Object:
        """A request that continues a thread from before this run stays as it is."""
        if not isinstance(body.get("thread"), dict):
            return body
        own = {name: value for name, value in body.items() if name != "thread"}
        if body["thread"].get("type") == "create":
            return own
        known = self._kept.get(body["thread"].get("previous_message_id"))
        return body if known is None else {**known, **own, "messages": [*known["messages"], *body["messages"]]}

    def keep(self, body: Object, reply: Object) -> None:
        if not isinstance(body.get("thread"), dict):
            return
        whole = self.whole(body)
        self._kept.pop(body["thread"].get("previous_message_id"), None)
        kept = {name: whole[name] for name in THREAD_FIELDS if name in whole}
        self._kept[reply.get("id")] = {**kept, "messages": [*whole["messages"], *self._dialect.as_messages(reply)]}
