"""Streams of OpenAI Chat Completions, in the ways that servers spell them."""

from collections.abc import Sequence

from replay.dialects.openai.chat_content import CALL_FIELDS, as_chunks, text_and_thinking
from replay.dialects.streams import Stream
from replay.entries import Event
from replay.values import Json, Object, as_text, loads_or_text

# Fields that some servers repeat whole in each chunk.
SENT_WHOLE = ("role", "id", "type", "name")
DONE = Event(None, "[DONE]")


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
        delta = dict(choice["message"])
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
