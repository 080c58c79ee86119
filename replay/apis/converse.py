"""Amazon Bedrock's Converse API, with its streams. A block's kind is its only key, as in {"toolUse": {...}}."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import dropwhile

from replay.apis.anthropic import BINDING_BETA
from replay.apis.base import Dialect, Stream
from replay.apis.bedrock_frames import Frames
from replay.apis.parts import Editor, ResultEdit, WireResult, in_call_order, text_of
from replay.model.entries import Event
from replay.model.marks import label
from replay.model.turns import Part, ServerCall, Setup
from replay.model.usage import Extras, Usage, reported
from replay.values import Json, Object, as_count, as_text, dumps, loads_or_text

CALL, RESULT, REASONING, CITED = "toolUse", "toolResult", "reasoningContent", "citationsContent"
INDEX = "contentBlockIndex"
MODELS_OWN = "additionalModelRequestFields"  # settings that Bedrock hands on to the model as they are
IN_MESSAGE_STOP = ("stopReason", "additionalModelResponseFields")
IN_METADATA = ("usage", "metrics", "trace", "performanceConfig", "serviceTier")


# Streams


class ConverseStream(Stream):
    """Only some kinds of block have a start event. The usage comes in `metadata`, after `messageStop`."""

    content_type = Frames.content_type

    def assemble(self, events: Sequence[Event]) -> Object | None:
        reply: Object = {}
        starts: dict[int, Object] = {}
        deltas: dict[int, list[Object]] = defaultdict(list)
        for event in events:
            match event.name:
                case "contentBlockStart":
                    starts[event.data[INDEX]] = event.data["start"]
                case "contentBlockDelta":
                    deltas[event.data[INDEX]].append(event.data["delta"])
                case "messageStop" | "metadata":
                    reply |= event.data
                case "error":
                    return None
        if not any(map(self.is_last, events)):
            return None
        blocks = [_whole_block(starts.get(index) or {}, deltas[index]) for index in sorted({*starts, *deltas})]
        return {"output": {"message": {"role": "assistant", "content": blocks}}, **reply}

    def is_last(self, event: Event) -> bool:
        return event.name == "messageStop"

    def must_wait(self, event: Event, waiting: bool) -> bool:
        if event.name == "contentBlockStart" and _is_agents_call(event.data["start"]):
            return True
        return waiting or event.name in ("messageStop", "metadata")

    def shift(self, event: Event, shown: Object) -> Event | None:
        if event.name == "messageStart":
            return None
        if isinstance(event.data, dict) and INDEX in event.data:
            return Event(event.name, {**event.data, INDEX: event.data[INDEX] + len(_content(shown))})
        return event

    def events(self, reply: Object, sent_parts: int | None = None) -> list[Event]:
        events = [Event("messageStart", {"role": "assistant"})] if sent_parts is None else []
        for index, block in list(enumerate(_content(reply)))[sent_parts:]:
            start, deltas = _in_pieces(block)
            if start:
                events.append(Event("contentBlockStart", {INDEX: index, "start": start}))
            events += [Event("contentBlockDelta", {INDEX: index, "delta": delta}) for delta in deltas]
            events.append(Event("contentBlockStop", {INDEX: index}))
        stop, metadata = _only(reply, IN_MESSAGE_STOP), _only(reply, IN_METADATA)
        return [*events, Event("messageStop", stop), Event("metadata", metadata)]


def _whole_block(start: Object, deltas: list[Object]) -> Object:
    def pieces(kind: str) -> list[Json]:
        return [delta[kind] for delta in deltas if kind in delta]

    if CALL in start:
        parsed = loads_or_text("".join(piece["input"] for piece in pieces(CALL)))
        # A call with no arguments streams none, and input that the output limit cut short is no JSON.
        return {CALL: {**start[CALL], "input": parsed if isinstance(parsed, dict) else {}}}
    if RESULT in start:
        return {RESULT: {**start[RESULT], "content": [block for piece in pieces(RESULT) for block in piece]}}
    if "image" in start:
        data = _joined_base64((piece.get("source") or {}).get("bytes", "") for piece in pieces("image"))
        return {"image": {**start["image"], "source": {"bytes": data}}}
    if thoughts := pieces(REASONING):
        return {REASONING: _whole_reasoning(thoughts)}
    text = {"text": "".join(pieces("text"))}
    return {CITED: {"content": [text], "citations": pieces("citation")}} if pieces("citation") else text


def _whole_reasoning(pieces: list[Object]) -> Object:
    if hidden := [piece["redactedContent"] for piece in pieces if "redactedContent" in piece]:
        return {"redactedContent": _joined_base64(hidden)}
    text, signature = ("".join(piece.get(name, "") for piece in pieces) for name in ("text", "signature"))
    return {"reasoningText": {"text": text} | ({"signature": signature} if signature else {})}


def _joined_base64(pieces: Iterable[str]) -> str:
    return base64.b64encode(b"".join(map(base64.b64decode, pieces))).decode()


def _in_pieces(block: Object) -> tuple[Object | None, list[Object]]:
    """The start and the deltas that `_whole_block` puts together."""
    if CALL in block:
        return {CALL: _without(block[CALL], "input")}, [{CALL: {"input": dumps(block[CALL].get("input", {}))}}]
    if RESULT in block:
        return {RESULT: _without(block[RESULT], "content")}, [{RESULT: block[RESULT].get("content", [])}]
    if "image" in block:
        return {"image": _without(block["image"], "source")}, [{"image": _only(block["image"], ["source"])}]
    if REASONING in block:
        fields = block[REASONING].get("reasoningText") or block[REASONING]
        return None, [{REASONING: {name: value}} for name, value in fields.items()]
    if CITED in block:
        return None, [{"text": _text_of(block)}, *({"citation": each} for each in block[CITED].get("citations", ()))]
    return None, [block]


# Requests and replies


class Converse(Dialect):
    """`model` and `stream` are in the URL, and the provider puts them into the body for us."""

    name = "converse"
    title = "Bedrock Converse"
    provider = "bedrock"
    endpoint = "/v1/converse"
    stream = ConverseStream()
    privacy_settings = ("guardrailConfig", "requestMetadata", "serviceTier")

    def split(self, body: Object) -> tuple[Object, list[Object]]:
        settings = {name: value for name, value in body.items() if name != "messages" and value not in (None, [], {})}
        if "modelId" in settings:  # in the user's own loop, the body is boto3's arguments
            settings["model"] = settings.pop("modelId")
        if "system" in settings:
            settings["system"] = _without_cache_points(settings["system"])
        if tools := settings.get("toolConfig", {}).get("tools"):
            settings["toolConfig"] = {**settings["toolConfig"], "tools": _without_cache_points(tools)}
        return settings, self.history(body)

    def setup(self, settings: Object) -> Setup:
        config = settings.get("toolConfig") or {}
        specs = [tool.get("toolSpec") or tool.get("systemTool") or tool for tool in config.get("tools") or ()]
        system = "\n\n".join(map(_text_of, settings.get("system", ())))
        options = _without(settings, "model", "system", "toolConfig", "stream") | _without(config, "tools")
        return Setup(as_text(settings.get("model")), system, {as_text(s.get("name")): s for s in specs}, options)

    def without_tools(self, settings: Object) -> Object:
        config = _without(settings.get("toolConfig") or {}, "tools")
        return _without(settings, "toolConfig") | ({"toolConfig": config} if config else {})

    def chosen_tools(self, settings: Object) -> list[str] | None:
        choice = (settings.get("toolConfig") or {}).get("toolChoice") or {}
        return [as_text(choice["tool"].get("name"))] if "tool" in choice else None

    def without_named_tools(self, body: Object, names: list[str]) -> Object:
        kept = [tool for tool in body["toolConfig"]["tools"] if (tool.get("toolSpec") or {}).get("name") not in names]
        # A cache point must follow a tool.
        tools = list(dropwhile(lambda tool: "cachePoint" in tool, kept))
        return body | {"toolConfig": body["toolConfig"] | {"tools": tools}}

    def append_system(self, body: Object, text: str) -> Object:
        return {**body, "system": [*(body.get("system") or ()), self.text_part(text)]}

    def after_rewrite(self, body: Object) -> tuple[Object, str | None]:
        # Claude's reasoning is signed, and the signature is bound to all that came before it.
        messages = self.history(body)
        if not any(_is_signed(block) for message in messages for block in _blocks(message)):
            return body, None
        own = body.get(MODELS_OWN) or {}
        if (own.get("thinking") or {}).get("type") in ("enabled", "adaptive"):
            thinking = {**own["thinking"], "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            return {**body, MODELS_OWN: with_beta_flag({**own, "thinking": thinking}, BINDING_BETA)}, None
        bare = ({**each, "content": [block for block in _blocks(each) if not _is_signed(block)]} for each in messages)
        return {**body, "messages": [message for message in bare if message["content"]]}, None

    def in_accepted_order(self, body: Object, served_by: str) -> Object:
        # The roles must alternate, so what the user adds joins the message before it.
        messages: list[Object] = []
        for message in self.history(body):
            if messages and messages[-1].get("role") == message.get("role") == "user":
                messages[-1] = {**messages[-1], "content": [*_blocks(messages[-1]), *_blocks(message)]}
            else:
                messages.append(message)
        return {**body, "messages": messages}

    def needs_structure(self, settings: Object) -> bool:
        choice = (settings.get("toolConfig") or {}).get("toolChoice") or {}
        return "any" in choice or "tool" in choice or bool((settings.get("outputConfig") or {}).get("textFormat"))

    def output_limit(self, settings: Object) -> int | None:
        limit = (settings.get("inferenceConfig") or {}).get("maxTokens")
        return as_count(limit or (settings.get(MODELS_OWN) or {}).get("max_tokens")) or None

    def with_output_limit(self, body: Object, tokens: int, other_field: bool = False) -> Object:
        return {**body, "inferenceConfig": {**(body.get("inferenceConfig") or {}), "maxTokens": tokens}}

    def question(self, model: str, text: str, max_tokens: int) -> Object:
        messages = [{"role": "user", "content": [self.text_part(text)]}]
        return self.with_output_limit({"model": model, "messages": messages}, max_tokens)

    def normalise(self, message: Object) -> Object:
        return {**message, "content": [_tidy(block) for block in _without_cache_points(_blocks(message))]}

    def message_parts(self, message: Object) -> list[Object]:
        return _blocks(message)

    def results(self, message: Object) -> list[WireResult]:
        # A result in a reply is that of a tool which Bedrock ran.
        given = () if self.from_model(message) else (block[RESULT] for block in _blocks(message) if RESULT in block)
        return [
            WireResult(as_text(each.get("toolUseId")), _result_text(each), error=each.get("status") == "error")
            for each in given
        ]

    def result_block(self, result: WireResult) -> Object:
        # Some models refuse a `status`, so it is there only where it says something.
        status = {"status": "error"} if result.error else {}
        return {RESULT: {"toolUseId": result.call_id, "content": [self.text_part(text_of(result.text))], **status}}

    def with_results(self, results: Sequence[WireResult], following: list[Object]) -> list[Object]:
        added = [(each.position, self.result_block(each)) for each in results]
        if not added:
            return following
        if not following or following[0].get("role") != "user":
            following = [{"role": "user", "content": []}, *following]
        content = in_call_order(_blocks(following[0]), lambda block: RESULT in block, added)
        return [{**following[0], "content": content}, *following[1:]]

    def edit_results(self, message: Object, edit: Editor) -> Object | None:
        if self.from_model(message):
            return message
        blocks = []
        for block in _blocks(message):
            if RESULT not in block:
                blocks.append(block)
            elif (change := edit(as_text(block[RESULT].get("toolUseId")))) is not None:
                blocks.append({RESULT: _edited(block[RESULT], change)})
        return {**message, "content": blocks} if _without_cache_points(blocks) else None

    def user_text(self, message: Object) -> str | None:
        said = [_text_of(block) for block in _without_cache_points(_blocks(message)) if RESULT not in block]
        return "\n".join(said) if said and message.get("role") == "user" else None

    def parts(self, reply: Object) -> list[Object]:
        return list(_content(reply))

    def with_parts(self, reply: Object, parts: list[Object]) -> Object:
        calls_gone = reply.get("stopReason") == "tool_use" and not any(map(_is_agents_call, parts))
        output = {"message": {"role": "assistant", "content": parts}}
        return {**reply, "output": output, "stopReason": "end_turn" if calls_gone else reply.get("stopReason")}

    def read_part(self, part: Object) -> Part:
        if _is_agents_call(part):
            call = part[CALL]
            return Part(call=(as_text(call.get("toolUseId")), as_text(call["name"]), call.get("input")))
        if CALL in part:
            return Part(server_call=ServerCall(as_text(part[CALL].get("name")), part[CALL].get("input")))
        if REASONING in part:
            return Part(thinking=as_text((part[REASONING].get("reasoningText") or {}).get("text")))
        return Part(text=_text_of(part)) if "text" in part or CITED in part else Part()

    def with_args(self, part: Object, args: Json) -> Object:
        return {CALL: {**part[CALL], "input": args}}

    def text_part(self, text: str) -> Object:
        return {"text": text}

    def blank_reply(self, model: str) -> Object:
        return {
            "output": {"message": {"role": "assistant", "content": []}},
            "stopReason": "end_turn",
            "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
            "metrics": {"latencyMs": 0},
        }

    def reply_with(self, model: str, parts: list[Object]) -> Object:
        return self.with_parts(self.blank_reply(model) | {"stopReason": "tool_use"}, parts)

    def as_messages(self, reply: Object) -> list[Object]:
        # The API sends blank text blocks, but does not take them back.
        blocks = [block for block in _content(reply) if "text" not in block or as_text(block["text"]).strip()]
        return [{"role": "assistant", "content": blocks}]

    def made_attachments(self, reply: Object) -> list[str]:
        return [_text_of(block) for block in _content(reply) if "image" in block]

    def is_cut(self, reply: Object) -> bool:
        return reply.get("stopReason") == "max_tokens"

    def usage(self, reply: Object) -> Usage | None:
        usage = reply.get("usage") or {}
        names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
        fresh, made, read, written = (as_count(usage.get(name)) for name in names)
        details = usage.get("cacheDetails") or ()
        for_an_hour = sum(as_count(each.get("inputTokens")) for each in details if each.get("ttl") == "1h")
        return reported(Usage(fresh + read + written, made, read, written, min(written, for_an_hour)))

    def with_usage(self, reply: Object, usage: Usage, dollars: float | None) -> Object:
        counts = {
            "inputTokens": max(0, usage.input_tokens - usage.cache_read - usage.cache_write),
            "outputTokens": usage.output_tokens,
            "totalTokens": usage.total,
            "cacheReadInputTokens": usage.cache_read,
            "cacheWriteInputTokens": usage.cache_write,
            "cacheDetails": [{"ttl": "1h", "inputTokens": usage.cache_write_1h}] if usage.cache_write_1h else [],
        }
        return {**reply, "usage": counts}

    def extras(self, reply: Object) -> Extras:
        unmetered = ["Bedrock's guardrails"] if (reply.get("trace") or {}).get("guardrail") else []
        if any(self.read_part(part).server_call for part in _content(reply)):
            unmetered.append("Bedrock's own tools")
        return Extras.of((), {}, terms_in(reply), unmetered)

    def error_body(self, message: str) -> Object:
        # AWS's SDKs read the first two fields.
        error = {"type": "validationException", "message": message}
        return {"__type": "ValidationException", "message": message, "error": error}


def terms_in(request_or_reply: Object) -> dict[str, str]:
    """The tier and the speed of a call, by the price list's names."""
    tier, performance = (request_or_reply.get(name) or {} for name in ("serviceTier", "performanceConfig"))
    return {"service_tier": as_text(tier.get("type")), "speed": as_text(performance.get("latency"))}


def with_beta_flag(settings: Object, flag: str) -> Object:
    """Claude's settings with a beta switched on. Bedrock takes no header for that."""
    flags = list(settings.get("anthropic_beta") or ())
    return settings if flag in flags else {**settings, "anthropic_beta": [*flags, flag]}


def _only(item: Object, fields: Iterable[str]) -> Object:
    return {name: item[name] for name in fields if item.get(name) is not None}


def _without(item: Object, *fields: str) -> Object:
    return {name: value for name, value in item.items() if name not in fields}


def _content(reply: Object) -> list[Object]:
    return _blocks(reply["output"]["message"])


def _blocks(message: Object) -> list[Object]:
    blocks = message.get("content") or []
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise ValueError("a message's 'content' is not a list of objects")
    return blocks


def _without_cache_points(blocks: Iterable[Object]) -> list[Object]:
    """Agents move these from one request to the next, and they change nothing that the model reads."""
    return [block for block in blocks if "cachePoint" not in block]


def _tidy(block: Object) -> Object:
    if RESULT in block and block[RESULT].get("status") == "success" and "type" not in block[RESULT]:
        return {RESULT: _without(block[RESULT], "status")}
    if CALL in block and block[CALL].get("type") == "tool_use":
        return {CALL: _without(block[CALL], "type")}
    return block


def _is_agents_call(block: Object) -> bool:
    return CALL in block and block[CALL].get("type") != "server_tool_use"


def _is_signed(block: Object) -> bool:
    reasoning = block.get(REASONING) or {}
    return "redactedContent" in reasoning or bool((reasoning.get("reasoningText") or {}).get("signature"))


def _text_of(block: Object) -> str:
    """A block's text, or a label such as "[image sha256:...]"."""
    for kind in ("text", "json"):
        if kind in block:
            return as_text(block[kind])
    if CITED in block:
        return "".join(map(_text_of, block[CITED].get("content") or ()))
    if guarded := (block.get("guardContent") or {}).get("text"):
        return as_text(guarded.get("text"))
    return label(next(iter(block), ""), block)


def _result_text(result: Object) -> str:
    return "\n".join(map(_text_of, result.get("content") or ()))


def _edited(result: Object, change: ResultEdit) -> Object:
    if change == ResultEdit():
        return result
    content = list(result.get("content") or ()) if change.text is None else [{"text": change.text}]
    if change.note and any(block.keys() - {"text", "json"} for block in content):
        content.append({"text": change.note})
    elif change.note:  # some models take only one block in a result
        content = [{"text": change.applied_to("\n".join(map(_text_of, content)), "text")}]
    return {**(_without(result, "status") if change.clears_error else result), "content": content}
