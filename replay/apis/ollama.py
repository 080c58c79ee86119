"""Ollama's own chat API, with its streams. Its messages are those of Chat Completions, with a few differences."""

from collections.abc import Sequence
from itertools import groupby

from replay.apis.base import Flagged, Key, Stream
from replay.apis.openai_chat import Chat
from replay.apis.parts import Editor, WireResult, in_call_order, text_of
from replay.model.entries import Event
from replay.model.marks import label
from replay.model.turns import Part, Setup
from replay.model.usage import Extras, Usage, reported
from replay.values import Json, Object, as_count, as_text, canonical

SAID = ("thinking", "content")
NOTHING_SAID = {"role": "assistant", "content": ""}


class OllamaStream(Stream):
    """Each line is a reply with a piece of the message. A call comes whole, and the last line has the counts."""

    content_type = "application/x-ndjson"

    def assemble(self, events: Sequence[Event]) -> Object | None:
        lines = [event.data for event in events if isinstance(event.data, dict)]
        if not any(map(self.is_last, events)) or any(line.get("error") for line in lines):
            return None
        pieces = [line.get("message") or {} for line in lines]
        message: Object = {name: "".join(piece.get(name) or "" for piece in pieces) for name in SAID}
        message["tool_calls"] = [call for piece in pieces for call in piece.get("tool_calls") or ()]
        return {**lines[-1], "message": NOTHING_SAID | _filled(message)}

    def is_last(self, event: Event) -> bool:
        return isinstance(event.data, dict) and bool(event.data.get("done"))

    def must_wait(self, event: Event, waiting: bool) -> bool:
        return self.is_last(event) or bool(_message_in(event).get("tool_calls"))

    def split_off_text(self, event: Event) -> list[Event]:
        message = _message_in(event)
        if not any(map(message.get, SAID)) or not self.must_wait(event, waiting=False):
            return [event]
        rest = {name: value for name, value in message.items() if name not in SAID}
        return [_piece(event.data, message, *SAID), Event(None, {**event.data, "message": NOTHING_SAID | rest})]

    def shift(self, event: Event, shown: Object) -> Event | None:
        return event

    def events(self, reply: Object, sent_parts: int | None = None) -> list[Event]:
        message = reply["message"]
        # Its text is its first part.
        groups = [("tool_calls",)] if sent_parts else [SAID, ("tool_calls",)]
        pieces = [_piece(reply, message, *names) for names in groups if any(map(message.get, names))]
        return [*pieces, Event(None, {**reply, "message": dict(NOTHING_SAID)})]

    def error_event(self, body: Object) -> Event:
        return Event(None, body)


def _message_in(event: Event) -> Object:
    return (event.data.get("message") or {}) if isinstance(event.data, dict) else {}


def _piece(reply: Object, message: Object, *fields: str) -> Event:
    """A line before the last, with these fields of the message."""
    head = {name: reply[name] for name in ("model", "created_at") if name in reply}
    said = _filled({name: message.get(name) for name in fields})
    return Event(None, {**head, "message": NOTHING_SAID | said, "done": False})


def _filled(item: Object) -> Object:
    """To the server, an empty field is the same as none. Its Python client leaves them out."""
    return {name: value for name, value in item.items() if value}


class Ollama(Chat):
    """Only newer servers give a call an id, and clients drop or invent ids. So a call is known by its name and place.

    A request with no `stream` is streamed, and the provider spells that out for us.
    """

    name = "ollama"
    title = "Ollama"
    provider = "ollama"
    endpoint = "/api/chat"
    stream = OllamaStream()  # type: ignore[assignment]

    def history(self, body: Object) -> list[Object]:
        history: list[Object] = []
        for are_results, group in groupby(super().history(body), _is_result):
            messages = list(group)
            history += _paired(history[-1], messages) if are_results and history else messages
        return history

    def split(self, body: Object) -> tuple[Object, list[Object]]:
        # In the user's own loop, a tool may be a Python function, which only the SDK can describe.
        tools = [tool if isinstance(tool, dict) else {"function": {"name": tool}} for tool in body.get("tools") or ()]
        return super().split({**body, "tools": tools or None})

    def restricted(self, body: Object, withheld: list[str], left: list[str], host: str | None) -> Flagged | None:
        return None

    def secrets(self, body: Object) -> list[str]:
        return []

    def join(self, settings: Object, messages: list[Object]) -> Object:
        return super().join({"stream": False, **settings}, messages)

    def setup(self, settings: Object) -> Setup:
        # By the tag, which Ollama adds too, the price list tells its "deepseek-r1" from the one that DeepSeek sells.
        model = as_text(settings.get("model"))
        return super().setup({**settings, "model": model if ":" in model else f"{model}:latest"})

    def question(self, model: str, text: str, max_tokens: int) -> Object:
        return self.with_output_limit(self.join({"model": model}, [{"role": "user", "content": text}]), max_tokens)

    def needs_structure(self, settings: Object) -> bool:
        return bool(settings.get("format"))

    def normalise(self, message: Object) -> Object:
        normal = {name: value for name, value in message.items() if value and name != "tool_call_id"}
        if "tool_calls" in normal:
            functions = (call["function"] for call in normal["tool_calls"])
            normal["tool_calls"] = [
                {"function": {"name": each["name"], "arguments": each.get("arguments") or {}}} for each in functions
            ]
        return normal if self.from_model(normal) else {"content": "", **normal}

    def message_parts(self, message: Object) -> list[Object]:
        text, thinking = as_text(message.get("content")), as_text(message.get("thinking"))
        said = [{"type": "text", "text": text, "thinking": thinking}] if text or thinking else []
        return [*said, *(message.get("tool_calls") or ())]

    def read_part(self, part: Object) -> Part:
        read = super().read_part(part)
        return Part(call=(read.call[1], *read.call[1:])) if read.call else read

    def key(self, messages: Sequence[Object]) -> Key:
        parts = (self.read_part(part) for message in messages for part in self.message_parts(message))
        calls = [canonical(part.call[1:]) for part in parts if part.call]
        return ("calls", *calls) if calls else super().key(messages)

    def user_text(self, message: Object) -> str | None:
        return _text_with_images(message) if message.get("role") == "user" else None

    def results(self, message: Object) -> list[WireResult]:
        if not _is_result(message):
            return []
        return [WireResult(as_text(message.get("tool_name")), _text_with_images(message))]

    def with_results(self, results: Sequence[WireResult], following: list[Object]) -> list[Object]:
        added = [(each.position, {"role": "tool", "tool_name": each.call_id, "content": each.text}) for each in results]
        return in_call_order(following, _is_result, added)

    def edit_results(self, message: Object, edit: Editor) -> Object | None:
        if not _is_result(message):
            return message
        if (change := edit(as_text(message.get("tool_name")))) is None:
            return None
        kept = {name: value for name, value in message.items() if name != "images" or change.text is None}
        return {**kept, "content": change.applied_to(as_text(message.get("content")), "text")}

    def parts(self, reply: Object) -> list[Object]:
        return self.message_parts(reply["message"])

    def with_parts(self, reply: Object, parts: list[Object]) -> Object:
        said = [part for part in parts if part.get("type") == "text"]
        message = {
            "thinking": "".join(part.get("thinking", "") for part in said),
            "content": "".join(part["text"] for part in said),
            "tool_calls": [part for part in parts if part.get("type") != "text"],
        }
        head = {name: value for name, value in reply.items() if value is not None}
        return {**head, "message": NOTHING_SAID | _filled(message)}

    def with_args(self, part: Object, args: Json) -> Object:
        return {**part, "function": {**part["function"], "arguments": args}}

    def blank_reply(self, model: str) -> Object:
        head = {"model": model, "created_at": "1970-01-01T00:00:00Z", "message": dict(NOTHING_SAID)}
        return {**head, "done": True, "done_reason": "stop", "prompt_eval_count": 0, "eval_count": 0}

    def reply_with(self, model: str, parts: list[Object]) -> Object:
        return self.with_parts(self.blank_reply(model), parts)

    def as_messages(self, reply: Object) -> list[Object]:
        return [self.normalise(reply["message"])]

    def sent_back(self, reply: Object) -> list[Object]:
        return self.as_messages(reply)

    def made_attachments(self, reply: Object) -> list[str]:
        return _image_labels(reply["message"])

    def error_body(self, message: str) -> Object:
        return {"error": message}

    def output_limit(self, settings: Object) -> int | None:
        limit = (settings.get("options") or {}).get("num_predict") or 0  # below 0 there is none
        return as_count(limit) if limit > 0 else None

    def with_output_limit(self, body: Object, tokens: int, other_field: bool = False) -> Object:
        options = dict(body.get("options") or {})  # in the user's own loop, it may be the SDK's object
        given = {name: value for name, value in options.items() if value is not None}
        return {**body, "options": {**given, "num_predict": tokens}}

    def asking_for_usage(self, body: Object) -> Object | None:
        return None

    def is_cut(self, reply: Object) -> bool:
        return reply.get("done_reason") == "length"

    def usage(self, reply: Object) -> Usage | None:
        sent, cached = as_count(reply.get("prompt_eval_count")), as_count(reply.get("prompt_eval_cached_count"))
        return reported(Usage(sent, as_count(reply.get("eval_count")), min(sent, cached)))

    def with_usage(self, reply: Object, usage: Usage, dollars: float | None) -> Object:
        cached = _filled({"prompt_eval_cached_count": usage.cache_read})
        return {**reply, "prompt_eval_count": usage.input_tokens, "eval_count": usage.output_tokens, **cached}

    def extras(self, reply: Object) -> Extras:
        return Extras()


def _is_result(message: Object) -> bool:
    return message.get("role") == "tool"


def _image_labels(message: Object) -> list[str]:
    return [label("image", image) for image in message.get("images") or ()]


def _text_with_images(message: Object) -> str:
    return "\n".join(filter(None, [text_of(message.get("content")), *_image_labels(message)]))


def _paired(reply: Object, results: list[Object]) -> list[Object]:
    """Results in the order of a reply's calls, each with its tool's name. Clients give an id, a name or none."""
    waiting, unplaced = dict(enumerate(reply.get("tool_calls") or ())), list(results)
    placed: dict[int, Object] = {}
    for answers in (_has_its_id, _has_its_name, lambda result, call: True):
        for result in list(unplaced):
            at = next((at for at, call in waiting.items() if answers(result, call)), None)
            if at is not None:
                placed[at] = {**result, "tool_name": waiting.pop(at)["function"]["name"]}
                unplaced.remove(result)
    return [*(placed[at] for at in sorted(placed)), *unplaced]


def _has_its_id(result: Object, call: Object) -> bool:
    return bool(call.get("id")) and result.get("tool_call_id") == call["id"]


def _has_its_name(result: Object, call: Object) -> bool:
    return bool((result.get("tool_name") or result.get("name")) == call["function"]["name"])
