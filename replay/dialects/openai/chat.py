"""OpenAI Chat Completions. Of several choices, the first is the turn."""

import re
from collections.abc import Sequence

from replay.dialects.content import text_of, tidy
from replay.dialects.openai.chat_content import CALL_FIELDS, text_and_thinking
from replay.dialects.openai.chat_stream import ChatStream
from replay.dialects.openai.common import OpenAI, arguments, leading_system
from replay.dialects.parts import Editor, Part, WireResult, in_call_order
from replay.text.labels import label
from replay.values import Json, Object, as_text

# The older `function_call` has no id, and its result is found by the function's name.
BY_NAME = "function:"
# What a request's message may hold. Some servers need their reasoning back, and refuse other fields of their own.
TAKEN_BACK = re.compile(
    r"role|name|refusal|tool_calls|function_call|audio|images|\w*content|\w*(reasoning|thinking|thought|signature)\w*"
)
# These refuse `max_tokens`. For any other model it is the field that every server honours.
OPENAI_REASONERS = re.compile(r"(^|[/:])(gpt-[5-9]|o\d)")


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

    def text_part(self, text: str) -> Object:
        return {"type": "text", "text": text}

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

    def echo(self, reply: Object) -> list[Object]:
        message = reply["choices"][0]["message"]
        return [self.normalise({key: value for key, value in message.items() if key != "annotations"})]

    def sent_back(self, reply: Object) -> list[Object]:
        message = {name: value for name, value in self.echo(reply)[0].items() if TAKEN_BACK.fullmatch(name)}
        return [message | ({"audio": {"id": message["audio"].get("id")}} if "audio" in message else {})]


def _result_message(result: WireResult) -> Object:
    if result.call_id.startswith(BY_NAME):
        return {"role": "function", "name": result.call_id.removeprefix(BY_NAME), "content": result.text}
    return {"role": "tool", "tool_call_id": result.call_id, "content": result.text}


def _result_id(message: Object) -> str | None:
    if message.get("role") == "tool":
        return as_text(message.get("tool_call_id"))
    return BY_NAME + as_text(message.get("name")) if message.get("role") == "function" else None
