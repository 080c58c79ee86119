"""OpenAI Chat Completions, with its streams. Of several choices, the first is the turn."""

import re
from collections.abc import Sequence

from replay.apis.base import Stream
from replay.apis.openai import OpenAI, arguments, leading_system
from replay.apis.parts import Editor, WireResult, in_call_order, text_of, tidy
from replay.model.entries import Event
from replay.model.marks import label
from replay.model.turns import Part
from replay.values import Json, Object, as_text, loads_or_text

CALL_FIELDS = ("tool_calls", "function_call")

# Fields that some servers repeat whole in each chunk.
SENT_WHOLE = ("role", "id", "type", "name")
DONE = Event(None, "[DONE]")

# The older `function_call` has no id, and its result is found by the function's name.
BY_NAME = "function:"
# What a request's message may hold. Some servers need their reasoning back, and refuse other fields of their own.
TAKEN_BACK = re.compile(
    r"role|name|refusal|tool_calls|function_call|audio|images|\w*content|\w*(reasoning|thinking|thought|signature)\w*"
)
# These refuse `max_tokens`. For any other model it is the field that every server honours.
OPENAI_REASONERS = re.compile(r"(^|[/:])(gpt-[5-9]|o\d)")
# Mistral's models refuse a user's message right after a result, whoever serves them. They refuse an empty reply too.
MISTRALS = re.compile(r"(mis|mix|pix|vox|codes|devs|magis|minis|maths|leans)tral", re.IGNORECASE)
AFTER_RESULTS = {"role": "assistant", "content": "I have the results."}
# For each kind of OpenRouter's `reasoning_details` that streams in fragments, the field that holds a piece.
REASONING_PIECES = {"reasoning.text": "text", "reasoning.summary": "summary"}


# Streams, in the ways that servers spell them


class ChatStream(Stream):
    def assemble(self, events: Sequence[Event]) -> Object | None:
        chunks = [event.data for event in events if isinstance(event.data, dict)]
        choices = [choice for chunk in chunks for choice in chunk.get("choices") or () if not choice.get("index")]
        finish = next((each["finish_reason"] for each in reversed(choices) if each.get("finish_reason")), None)
        if not choices or any(chunk.get("error") for chunk in chunks) or not (finish or self.is_last(events[-1])):
            return None
        message = {"role": "assistant", "content": None} | merged([each.get("delta") or {} for each in choices])
        reply = {name: value for chunk in chunks for name, value in chunk.items() if value and name != "obfuscation"}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**reply, "object": "chat.completion", "choices": [choice]}

    def is_last(self, event: Event) -> bool:
        return bool(event.data == DONE.data)

    def must_wait(self, event: Event, waiting: bool) -> bool:
        if not isinstance(event.data, dict):
            return self.is_last(event)
        choices = event.data.get("choices")
        if not choices:
            return waiting
        return any(
            each.get("finish_reason") or any(map((each.get("delta") or {}).get, CALL_FIELDS)) for each in choices
        )

    def split_off_text(self, event: Event) -> list[Event]:
        choices = event.data.get("choices") if isinstance(event.data, dict) else None
        delta = (choices[0].get("delta") or {}) if choices and len(choices) == 1 else {}
        said = {name: value for name, value in delta.items() if name not in CALL_FIELDS}
        if not choices or not any(said.values()) or not self.must_wait(event, waiting=False):
            return [event]
        first = {**choices[0], "delta": said, "finish_reason": None}
        second = {**choices[0], "delta": {name: delta[name] for name in CALL_FIELDS if name in delta}, "logprobs": None}
        head = {name: value for name, value in event.data.items() if name != "usage"}
        return [Event(event.name, {**head, "choices": [first]}), Event(event.name, {**event.data, "choices": [second]})]

    def shift(self, event: Event, shown: Object) -> Event | None:
        if not isinstance(event.data, dict) or not event.data.get("choices"):
            return event
        # The SDK joins the strings of all chunks, so a second role would read "assistantassistant".
        choices = [
            {**each, "delta": {key: value for key, value in (each.get("delta") or {}).items() if key != "role"}}
            for each in event.data["choices"]
        ]
        return Event(event.name, {**event.data, "choices": choices})

    def events(self, reply: Object, sent_parts: int | None = None) -> list[Event]:
        choice = reply["choices"][0]
        delta = with_whole_reasoning(choice["message"])
        if sent_parts is not None:
            delta = {name: delta[name] for name in CALL_FIELDS if name in delta}
            message = choice["message"]  # its text is its first part
            sent = text_and_thinking(message.get("content") or message.get("refusal"))[0] if sent_parts else ""
            if rest := text_and_thinking(message.get("content"))[0].removeprefix(sent):
                delta["content"] = rest
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(delta["tool_calls"])]
        head = {name: value for name, value in reply.items() if name != "usage"} | {"object": "chat.completion.chunk"}
        last = {"index": 0, "delta": {}, "finish_reason": choice.get("finish_reason")}
        return [
            Event(None, head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}),
            Event(None, head | {"choices": [last], "usage": reply.get("usage")}),
            DONE,
        ]

    def error_event(self, body: Object) -> Event:
        return Event(None, body)


def merged(deltas: list[Object]) -> Object:
    """Add up the pieces of an object."""
    names = dict.fromkeys(name for delta in deltas for name in delta if name != "index")
    return {name: _sum(name, [delta[name] for delta in deltas if delta.get(name) is not None]) for name in names}


def _sum(name: str, pieces: list[Json]) -> Json:
    if not pieces:
        return None
    if name == "content" and any(isinstance(piece, list) for piece in pieces):
        return [chunk for piece in pieces for chunk in as_chunks(piece)]
    if isinstance(pieces[0], str):
        return next(filter(None, pieces), "") if name in SENT_WHOLE else "".join(pieces)
    if isinstance(pieces[0], dict):
        return merged(pieces)
    if name == "tool_calls":
        return [merged(call) for call in _by_call([call for piece in pieces for call in piece])]
    return [item for piece in pieces for item in piece] if isinstance(pieces[0], list) else pieces[-1]


def _by_call(pieces: list[Object]) -> list[list[Object]]:
    """Servers leave out a piece's index or its id, or send them blank. A piece with neither adds to the last call."""
    calls: list[list[Object]] = []
    latest: dict[Json, list[Object]] = {}
    for piece in pieces:
        places = [piece[name] for name in ("index", "id") if piece.get(name) not in (None, "")]
        call = latest.get(places[0]) if places else next(reversed(calls), None)
        if call is None or _begins_another(piece, call):
            call = []
            calls.append(call)
        call.append(piece)
        latest.update(dict.fromkeys(places, call))
    return calls


def _begins_another(piece: Object, call: list[Object]) -> bool:
    """Ollama gives all of a reply's calls the index 0, so a name with another id, or after whole arguments, decides."""
    function = piece.get("function") or {}
    if not function.get("name"):
        return False
    if piece.get("id") and call[0].get("id"):
        return bool(piece["id"] != call[0]["id"])
    so_far = "".join(as_text((each.get("function") or {}).get("arguments")) for each in call)
    is_other_tool = function["name"] != (call[0].get("function") or {}).get("name")
    begins = is_other_tool or as_text(function.get("arguments")).startswith("{")
    return begins and isinstance(loads_or_text(so_far), dict)


def with_whole_reasoning(message: Object) -> Object:
    """A copy of a message, with the fragments of each reasoning block joined. A signature holds only for the whole.

    An assembled reply keeps the fragments, since cassettes are spelt in terms of it.
    """
    if not isinstance(message.get("reasoning_details"), list):
        return dict(message)
    groups: list[list[Json]] = []
    for fragment in message["reasoning_details"]:
        if groups and _continues_reasoning(groups[-1], fragment):
            groups[-1].append(fragment)
        else:
            groups.append([fragment])
    return {**message, "reasoning_details": [_joined(group) if group[1:] else group[0] for group in groups]}


def _continues_reasoning(group: list[Json], fragment: Json) -> bool:
    """Blocks may share an index, so a signature or another id also ends one."""
    first, last = group[0], group[-1]
    if not (_is_reasoning_piece(last) and _is_reasoning_piece(fragment)):
        return False
    same_place = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
    other_id = first.get("id") and fragment.get("id") not in (None, "", first["id"])
    return same_place and not other_id and not last.get("signature")


def _is_reasoning_piece(fragment: Json) -> bool:
    field = REASONING_PIECES.get(as_text(fragment.get("type"))) if isinstance(fragment, dict) else None
    return field is not None and isinstance(fragment.get(field), str | None)


def _joined(fragments: list[Object]) -> Object:
    field = REASONING_PIECES[fragments[0]["type"]]
    given = {name: value for each in fragments for name, value in each.items() if value not in (None, "")}
    return given | {field: "".join(each.get(field) or "" for each in fragments)}


# Requests and replies


class Chat(OpenAI):
    name = "chat"
    title = "OpenAI Chat Completions"
    endpoint = "/chat/completions"
    stream = ChatStream()
    output_limits = ("max_completion_tokens", "max_tokens")
    usage_fields = ("prompt_tokens", "completion_tokens")

    def normalise(self, message: Object) -> Object:
        normal = super().normalise(message)
        if normal.get("tool_calls"):
            normal["tool_calls"] = [tidy(call) for call in normal["tool_calls"]]
        return {name: value for name, value in normal.items() if value != []}

    def append_system(self, body: Object, text: str) -> Object:
        messages = self.history(body)
        system = leading_system(messages)
        # Many chat templates take only one system message, so the text joins the last one.
        last = system[-1] if system else {"role": "system"}
        joined = {**last, "content": f"{text_of(last['content'])}\n\n{text}" if system else text}
        return {**body, "messages": [*system[:-1], joined, *messages[len(system) :]]}

    def in_accepted_order(self, body: Object, served_by: str) -> Object:
        if not MISTRALS.search(f"{body.get('model')} {served_by}"):
            return body
        messages: list[Object] = []
        for message in self.history(body):
            if message.get("role") == "user" and messages and messages[-1].get("role") == "tool":
                messages.append(AFTER_RESULTS)
            messages.append(message)
        return {**body, "messages": messages}

    def with_output_limit(self, body: Object, tokens: int, other_field: bool = False) -> Object:
        is_newer = bool(OPENAI_REASONERS.search(as_text(body.get("model")))) != other_field
        rest = {name: value for name, value in body.items() if name not in self.output_limits}
        return rest | {"max_completion_tokens" if is_newer else "max_tokens": tokens}

    def asking_for_usage(self, body: Object) -> Object | None:
        options = body.get("stream_options") or {}
        if not body.get("stream") or not isinstance(options, dict) or options.get("include_usage"):
            return None
        return {**body, "stream_options": {**options, "include_usage": True}}

    def message_parts(self, message: Object) -> list[Object]:
        text, thinking = text_and_thinking(message.get("content") or message.get("refusal"))
        thinking = message.get("reasoning_content") or message.get("reasoning") or thinking
        parts = [{"type": "text", "text": text, "thinking": thinking}] if text or thinking else []
        parts += message.get("tool_calls") or ()
        if call := message.get("function_call"):
            parts.append({"id": BY_NAME + call["name"], "function": call})
        return parts

    def results(self, message: Object) -> list[WireResult]:
        call_id = _result_id(message)
        return [] if call_id is None else [WireResult(call_id, text_of(message.get("content")))]

    def with_results(self, results: Sequence[WireResult], following: list[Object]) -> list[Object]:
        added = [(each.position, _result_message(each)) for each in results]
        return in_call_order(following, lambda message: _result_id(message) is not None, added)

    def edit_results(self, message: Object, edit: Editor) -> Object | None:
        if (call_id := _result_id(message)) is None:
            return message
        change = edit(call_id)
        return None if change is None else {**message, "content": change.applied_to(message.get("content"), "text")}

    def parts(self, reply: Object) -> list[Object]:
        return self.message_parts(reply["choices"][0]["message"])

    def with_parts(self, reply: Object, parts: list[Object]) -> Object:
        choice = reply["choices"][0]
        calls = [part for part in parts if part.get("type") != "text"]
        message = {key: value for key, value in choice["message"].items() if key not in CALL_FIELDS}
        text = "".join(part["text"] for part in parts if part.get("type") == "text")
        if not isinstance(message.get("content"), list) or text != text_and_thinking(message["content"])[0]:
            message["content"] = text or None
        if calls and as_text(calls[0].get("id")).startswith(BY_NAME):
            message["function_call"] = calls[0]["function"]
        elif calls:
            message["tool_calls"] = calls
        calls_gone = not calls and choice.get("finish_reason") in ("tool_calls", "function_call")
        finish = "stop" if calls_gone else choice.get("finish_reason")
        return {**reply, "choices": [{**choice, "message": message, "finish_reason": finish}]}

    def read_part(self, part: Object) -> Part:
        if part.get("type") == "text":
            return Part(text=part["text"], thinking=as_text(part.get("thinking")))
        if part.get("type") == "custom":
            return Part(call=(as_text(part.get("id")), as_text(part["custom"]["name"]), part["custom"].get("input")))
        function = part["function"]
        return Part(call=(as_text(part.get("id")), as_text(function["name"]), arguments(function.get("arguments"))))

    def made_attachments(self, reply: Object) -> list[str]:
        message = reply["choices"][0]["message"]
        made = [label("image", image) for image in message.get("images") or ()]
        if audio := message.get("audio"):
            made.append(label("audio", audio.get("data")))
        return made

    def tool_charges(self, reply: Object) -> tuple[dict[str, int], list[str]]:
        notes = reply["choices"][0]["message"].get("annotations") or ()
        searched = "-search-" in as_text(reply.get("model")) or any(n.get("type") == "url_citation" for n in notes)
        return {}, ["web searches"] if searched else []

    def with_args(self, part: Object, args: Json) -> Object:
        if part.get("type") == "custom":
            return {**part, "custom": {**part["custom"], "input": as_text(args)}}
        return {**part, "function": {**part["function"], "arguments": as_text(args)}}

    def blank_reply(self, model: str) -> Object:
        return {
            "id": "chatcmpl-replay",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": {"role": "assistant", "content": None}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def reply_with(self, model: str, parts: list[Object]) -> Object:
        blank = self.blank_reply(model)
        blank["choices"][0]["finish_reason"] = "tool_calls"
        return self.with_parts(blank, parts)

    def is_cut(self, reply: Object) -> bool:
        return any(isinstance(each, dict) and each.get("finish_reason") == "length" for each in reply["choices"])

    def as_messages(self, reply: Object) -> list[Object]:
        message = reply["choices"][0]["message"]
        return [self.normalise({key: value for key, value in message.items() if key != "annotations"})]

    def sent_back(self, reply: Object) -> list[Object]:
        whole = with_whole_reasoning(self.as_messages(reply)[0])
        message = {name: value for name, value in whole.items() if TAKEN_BACK.fullmatch(name)}
        return [message | ({"audio": {"id": message["audio"].get("id")}} if "audio" in message else {})]


def _result_message(result: WireResult) -> Object:
    if result.call_id.startswith(BY_NAME):
        return {"role": "function", "name": result.call_id.removeprefix(BY_NAME), "content": result.text}
    return {"role": "tool", "tool_call_id": result.call_id, "content": result.text}


def _result_id(message: Object) -> str | None:
    if message.get("role") == "tool":
        return as_text(message.get("tool_call_id"))
    return BY_NAME + as_text(message.get("name")) if message.get("role") == "function" else None


def as_chunks(content: Json) -> list[Object]:
    """Mistral's content is a list where it holds thinking, and text elsewhere."""
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def text_and_thinking(content: Json) -> tuple[str, str]:
    if not isinstance(content, list):
        return as_text(content), ""
    thoughts = [chunk for chunk in content if _is_thought(chunk)]
    thinking = "".join(text_of([each]) for chunk in thoughts for each in as_chunks(chunk.get("thinking")))
    return "".join(text_of([chunk]) for chunk in content if not _is_thought(chunk)), thinking


def _is_thought(chunk: Json) -> bool:
    return isinstance(chunk, dict) and chunk.get("type") == "thinking"
