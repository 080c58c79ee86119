"""Gemini's generateContent. Of several candidates, the first is the turn.

A call's id is optional, and agents invent or rewrite ids. So a call is known by its name and its place.
`model` and `stream` are in the URL, and the provider puts them into the body for us.
"""

import re
from collections.abc import Sequence

from replay.dialects.base import Dialect, Key
from replay.dialects.gemini.history import (
    CALL,
    RESPONSE,
    SIGNATURE,
    camel,
    first_call_signed,
    first_candidate,
    is_blocked,
    joined,
    listed,
    one_spelling,
    parts_of,
    text_or_label,
    without_id,
)
from replay.dialects.gemini.results import edited_response, response_part, wire_result
from replay.dialects.gemini.stream import GeminiStream
from replay.dialects.parts import Editor, Part, WireResult, in_call_order
from replay.run import ServerCall, Setup
from replay.usage import Extras, Usage, reported
from replay.values import Json, Object, as_count, as_text, canonical

PATH = re.compile(
    r"(?:/v1\w*)?/(?:models|tunedModels)/(?P<model>[^/:]+):(?P<method>generateContent|streamGenerateContent)$"
)
AS_ARRAY = "array"  # the `stream` of a request that streams without alt=sse
TAKES_UNSIGNED_CALLS = re.compile(r"gemini-[12]\.")


class Gemini(Dialect):
    name = "gemini"
    title = "Gemini"
    provider = "gemini"
    endpoint = ":generateContent"
    stream = GeminiStream()
    history_field = "contents"

    def endpoint_in(self, path: str) -> str | None:
        found = PATH.search(path)
        return found[0] if found else None

    def history(self, body: Object) -> list[Object]:
        return one_spelling(body["contents"])

    def split(self, body: Object) -> tuple[Object, list[Object]]:
        if body.get("stream") == AS_ARRAY:
            raise ValueError("it streams without alt=sse")
        settings = {name: value for name, value in camel(body).items() if name != "contents"}
        if "systemInstruction" in settings:
            settings["system"] = settings.pop("systemInstruction")
        return settings, self.history(body)

    def join(self, settings: Object, messages: list[Object]) -> Object:
        named = {"systemInstruction" if name == "system" else name: value for name, value in settings.items()}
        return {"contents": messages, **named}

    def normalise(self, message: Object) -> Object:
        return {**message, "parts": [without_id(part) for part in parts_of(message)]}

    def secrets(self, body: Object) -> list[str]:
        return []

    def append_system(self, body: Object, text: str) -> Object:
        body = camel(body)
        earlier = parts_of(body.get("systemInstruction", {}))
        return {**body, "systemInstruction": {"parts": [*earlier, {"text": f"\n\n{text}" if earlier else text}]}}

    def after_rewrite(self, body: Object) -> tuple[Object, str | None]:
        if TAKES_UNSIGNED_CALLS.search(as_text(body.get("model"))):
            return body, None
        signed = [{**each, "parts": first_call_signed(each["parts"])} for each in self.history(body)]
        return {**body, "contents": signed}, None

    def needs_structure(self, settings: Object) -> bool:
        calling = camel(camel(settings.get("toolConfig") or {}).get("functionCallingConfig") or {})
        as_plain_text = _generation(settings).get("responseMimeType", "text/plain") == "text/plain"
        return as_text(calling.get("mode")).upper() == "ANY" or not as_plain_text

    def names_mcp_servers(self, settings: Object) -> bool:
        return any("mcpServers" in camel(tool) for tool in listed(settings.get("tools")))

    def choices(self, settings: Object) -> int:
        return as_count(_generation(settings).get("candidateCount", 1))

    def output_limit(self, settings: Object) -> int | None:
        limit = _generation(settings).get("maxOutputTokens")  # thoughts count towards it
        return as_count(limit) * self.choices(settings) or None

    def with_output_limit(self, body: Object, tokens: int, other_field: bool = False) -> Object:
        if "config" in body:  # the SDK's arguments
            return {**body, "config": {**(body["config"] or {}), "max_output_tokens": tokens}}
        body = camel(body)
        return {**body, "generationConfig": _generation(body) | {"maxOutputTokens": tokens}}

    def question(self, model: str, text: str, max_tokens: int) -> Object:
        contents = [{"role": "user", "parts": [{"text": text}]}]
        return {"model": model, "contents": contents, "generationConfig": {"maxOutputTokens": max_tokens}}

    def setup(self, settings: Object) -> Setup:
        tools: Object = {}
        for tool in map(camel, listed(settings.get("tools"))):
            functions = listed(tool.pop("functionDeclarations", None))
            tools |= tool | {as_text(function["name"]): function for function in functions}
        system = "".join(map(text_or_label, parts_of(settings.get("system", {}))))
        apart = ("model", "system", "tools", "stream")
        options = {name: value for name, value in settings.items() if name not in apart}
        return Setup(as_text(settings.get("model")), system, tools, options)

    def from_model(self, message: Object) -> bool:
        return message.get("role") == "model"

    def message_parts(self, message: Object) -> list[Object]:
        return parts_of(message)

    def key(self, messages: Sequence[Object]) -> Key:
        parts = (self.read_part(part) for message in messages for part in parts_of(message))
        calls = [canonical(part.call[1:]) for part in parts if part.call]
        return ("calls", *calls) if calls else super().key(messages)

    def results(self, message: Object) -> list[WireResult]:
        return [wire_result(part[RESPONSE]) for part in parts_of(message) if RESPONSE in part]

    def with_results(self, results: Sequence[WireResult], following: list[Object]) -> list[Object]:
        added = [(each.position, response_part(each)) for each in results]
        if not added:
            return following
        if not following or not self.results(following[0]):
            following = [{"role": "user", "parts": []}, *following]
        parts = in_call_order(parts_of(following[0]), lambda part: RESPONSE in part, added)
        return [{**following[0], "parts": parts}, *following[1:]]

    def edit_results(self, message: Object, edit: Editor) -> Object | None:
        parts = []
        for part in parts_of(message):
            if RESPONSE not in part:
                parts.append(part)
            elif (change := edit(as_text(part[RESPONSE].get("name")))) is not None:
                parts.append({**part, RESPONSE: edited_response(part[RESPONSE], change)})
        return {**message, "parts": parts} if parts else None

    def user_text(self, message: Object) -> str | None:
        said = [text_or_label(part) for part in parts_of(message) if RESPONSE not in part]
        return "\n".join(said) if said and not self.from_model(message) else None

    def parts(self, reply: Object) -> list[Object]:
        if is_blocked(reply):
            return []
        return parts_of(reply["candidates"][0].get("content") or {})

    def with_parts(self, reply: Object, parts: list[Object]) -> Object:
        # Of parallel calls only the first is signed. If that one is refused, the agent's history must still be valid.
        if any(CALL in part and SIGNATURE in part for part in self.parts(reply)):
            parts = first_call_signed(parts)
        return {**reply, "candidates": [{**first_candidate(reply), "content": {"role": "model", "parts": parts}}]}

    def read_part(self, part: Object) -> Part:
        if CALL in part:
            name = as_text(part[CALL]["name"])
            return Part(call=(name, name, part[CALL].get("args") or {}))
        if "executableCode" in part:
            return Part(server_call=ServerCall("code_execution", part["executableCode"]))
        text = as_text(part.get("text"))
        return Part(thinking=text) if part.get("thought") else Part(text=text)

    def with_args(self, part: Object, args: Json) -> Object:
        return {**part, CALL: {**part[CALL], "args": args}}

    def text_part(self, text: str) -> Object:
        return {"text": text}

    def blank_reply(self, model: str) -> Object:
        return {
            "candidates": [{"content": {"role": "model", "parts": []}, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
            "modelVersion": model,
            "responseId": "replay",
        }

    def with_usage(self, reply: Object, usage: Usage, dollars: float | None) -> Object:
        counts = {
            "promptTokenCount": usage.input_tokens,
            "candidatesTokenCount": usage.output_tokens,
            "cachedContentTokenCount": usage.cache_read,
            "totalTokenCount": usage.total,
        }
        return {**reply, "usageMetadata": counts}

    def is_cut(self, reply: Object) -> bool:
        return "MAX_TOKENS" in (each.get("finishReason") for each in listed(reply.get("candidates")))

    def echo(self, reply: Object) -> list[Object]:
        return [{"role": "model", "parts": joined(self.parts(reply))}]

    def model_of(self, reply: Object) -> str:
        return as_text(reply.get("modelVersion"))

    def usage(self, reply: Object) -> Usage | None:
        usage = reply.get("usageMetadata") or {}
        sent = as_count(usage.get("promptTokenCount")) + as_count(usage.get("toolUsePromptTokenCount"))
        received = as_count(usage.get("candidatesTokenCount")) + as_count(usage.get("thoughtsTokenCount"))
        return reported(Usage(sent, received, min(sent, as_count(usage.get("cachedContentTokenCount")))))

    def extras(self, reply: Object) -> Extras:
        usage = reply.get("usageMetadata") or {}
        sent, received = (_by_modality(usage, side) for side in ("promptTokensDetails", "candidatesTokensDetails"))
        units = {"input_audio_tokens": sent.get("AUDIO", 0), "output_audio_tokens": received.get("AUDIO", 0)}
        unmetered = ["the image rate"] if received.get("IMAGE") else []
        if (first_candidate(reply).get("groundingMetadata") or {}).get("webSearchQueries"):
            unmetered.append("web searches")  # by the query or by the prompt, and free up to a daily number
        return Extras.of((), units, {"service_tier": as_text(usage.get("serviceTier"))}, unmetered)

    def made_attachments(self, reply: Object) -> list[str]:
        return [text_or_label(part) for part in self.parts(reply) if "inlineData" in part]

    def error_body(self, message: str) -> Object:
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def _generation(settings: Object) -> Object:
    # In the user's own loop, the settings are the SDK's arguments.
    return camel(settings.get("generationConfig") or settings.get("config") or {})


def _by_modality(usage: Object, side: str) -> dict[str, int]:
    return {as_text(each.get("modality")): as_count(each.get("tokenCount")) for each in usage.get(side) or ()}
