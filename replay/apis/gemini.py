"""Gemini's generateContent, with its streams. Of several candidates, the first is the turn."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, takewhile
from urllib.parse import unquote

from replay.apis.base import Dialect, Flagged, HistoryCopy, Key, Stream
from replay.apis.gemini_pieces import with_whole_calls
from replay.apis.parts import Editor, ResultEdit, WireResult, in_call_order
from replay.model.entries import Event
from replay.model.marks import label
from replay.model.turns import Part, ServerCall, Setup
from replay.model.usage import Extras, Usage, reported
from replay.values import SHAPE_ERRORS, Json, Object, as_count, as_text, canonical

CALL, RESPONSE, SIGNATURE = "functionCall", "functionResponse", "thoughtSignature"
# What the API takes in place of a signature, on a call that it did not sign.
NO_SIGNATURE = "skip_thought_signature_validator"

# A response must be an object, so agents put a tool's value in one of these fields.
WRAPPERS = ("result", "output", "return_value", "content", "error")

STREAM, WHOLE, AS_EVENTS = "streamGenerateContent", "generateContent", "alt=sse"
PATH = re.compile(rf"(?:/v1\w*)?/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+):(?P<method>{WHOLE}|{STREAM})$")
KEY_IN_QUERY = re.compile(r"(?<=[?&]key=)[^&]*")
AS_ARRAY = "array"  # the `stream` of a request that streams without alt=sse
TAKES_UNSIGNED_CALLS = re.compile(r"gemini-[12]\.")

TOKEN = "continuationToken"
RESUMES = "resumes"  # our name for it, in a request whose history ends with the reply so far

# Google's Cloud clients ask for enums as numbers.
AT_THE_LIMIT, MUST_CALL = ("MAX_TOKENS", "2"), ("ANY", "2")
NEVER_CALLS = ("NONE", "3")
MODALITIES = {"2": "IMAGE", "4": "AUDIO"}
VERTEX_TIERS = {"ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}


# Streams


class GeminiStream(Stream):
    """Each event is a whole response."""

    keep_alive = Event(None, None, b"\n\n")  # Google's Python SDK reads a comment as JSON, and fails

    def assemble(self, events: Sequence[Event]) -> Object | None:
        chunks = [event.data for event in events if isinstance(event.data, dict)]
        if not any(map(self.is_last, events)) or any(chunk.get("error") for chunk in chunks):
            return None
        # A chunk's counts are those of the reply so far.
        reply = {name: value for chunk in chunks for name, value in chunk.items()}
        pieces = [each for chunk in chunks for each in chunk.get("candidates") or () if not each.get("index")]
        if not pieces:
            return reply
        parts = joined(part for piece in pieces for part in parts_of(piece.get("content") or {}))
        candidate = {name: value for piece in pieces for name, value in piece.items()}
        return {**reply, "candidates": [{**candidate, "content": {"role": "model", "parts": parts}}]}

    def is_last(self, event: Event) -> bool:
        chunk = event.data
        return isinstance(chunk, dict) and (is_blocked(chunk) or bool(first_candidate(chunk).get("finishReason")))

    def split_off_text(self, event: Event) -> list[Event]:
        if not isinstance(event.data, dict) or not self.must_wait(event, waiting=False):
            return [event]
        chunk, candidate = event.data, first_candidate(event.data)
        parts = parts_of(candidate.get("content") or {})
        said = list(takewhile(lambda part: CALL not in part, parts))
        if not joined(said):
            return [event]
        first = {"content": {"role": "model", "parts": said}} | only(candidate, "index")
        rest = {**candidate, "content": {"role": "model", "parts": parts[len(said) :] or [{"text": ""}]}}
        return [
            Event(None, {"candidates": [first]} | only(chunk, "modelVersion", "responseId")),
            Event(None, {**chunk, "candidates": [rest, *chunk["candidates"][1:]]}),
        ]

    def must_wait(self, event: Event, waiting: bool) -> bool:
        if not isinstance(event.data, dict):
            return False
        contents = (each.get("content") or {} for each in event.data.get("candidates") or ())
        return waiting or self.is_last(event) or any(CALL in part for each in contents for part in parts_of(each))

    def shift(self, event: Event, shown: Object) -> Event | None:
        return event

    def events(self, reply: Object, sent_parts: int | None = None) -> list[Event]:
        chunk = {name: value for name, value in reply.items() if value is not None}
        if not is_blocked(reply):
            parts = parts_of(reply["candidates"][0].get("content") or {})
            content = {"role": "model", "parts": parts[sent_parts:] or [{"text": ""}]}
            chunk["candidates"] = [{**first_candidate(reply), "content": content}]
        return [Event(None, chunk)]

    def error_event(self, body: Object) -> Event:
        return Event(None, body)


# Requests and replies


class Gemini(Dialect):
    """A call's id is optional, and agents invent or rewrite ids. So a call is known by its name and its place.

    `model` and `stream` are in the URL, and the provider puts them into the body for us.
    """

    name = "gemini"
    title = "Gemini"
    provider = "gemini"
    endpoint = ":generateContent"
    stream = GeminiStream()
    history_field = "contents"
    model_field = "modelVersion"
    holds_history = False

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

    def with_call_ids(self, messages: list[Object], replies: Iterable[Object]) -> list[Object]:
        restored = list(messages)
        calls: list[list[Object]] = []  # of each whole reply, oldest first
        for reply in replies:
            made = [part[CALL] for part in self.parts(reply) if CALL in part]
            calls.append(made + calls.pop() if calls and self.is_paused(reply) else made)
        calls.reverse()
        for span in self.replies_in(messages):
            restored[span.start] = {"role": "model", "parts": _with_ids(parts_of(messages[span.start]), calls)}
        return one_spelling(restored)

    def carried_on(self, body: Object, reply: Object) -> Object:
        rest = {name: value for name, value in body.items() if name != RESUMES}
        return rest | {RESUMES: _in_one_alphabet(first_candidate(reply)[TOKEN])} if self.is_paused(reply) else rest

    def is_paused(self, reply: Object) -> bool:
        candidate = first_candidate(reply)
        return bool(candidate.get(TOKEN)) and candidate.get("finishReason") in (None, "CONTINUATION")

    def history_copy(self) -> HistoryCopy:
        return Continuations(self)

    def append_system(self, body: Object, text: str) -> Object:
        body = camel(body)
        earlier = parts_of(body.get("systemInstruction", {}))
        return {**body, "systemInstruction": {"parts": [*earlier, {"text": f"\n\n{text}" if earlier else text}]}}

    def after_rewrite(self, body: Object) -> tuple[Object, str | None]:
        if TAKES_UNSIGNED_CALLS.search(as_text(body.get("model"))):
            return body, None
        signed = [{**each, "parts": first_call_signed(each["parts"])} for each in self.history(body)]
        return {**body, "contents": signed}, None

    def callable_tools(self, settings: Object) -> list[str]:
        holder = camel(settings.get("config") or settings)
        names, calling = [], _calling(holder)
        for tool in listed(holder.get("tools")):
            if isinstance(tool, str) and not tool.isidentifier():
                return []  # the SDK's session with an MCP server, whose tools we are not shown
            # Google's own tools, such as its search, are not called by name. Its SDK also takes Python functions.
            functions = listed(camel(tool).get("functionDeclarations")) if isinstance(tool, dict) else [{"name": tool}]
            names += [as_text(function.get("name")) for function in functions]
        chosen = listed(calling.get("allowedFunctionNames")) or names
        return [] if as_text(calling.get("mode")).upper() in NEVER_CALLS else [name for name in names if name in chosen]

    def restricted(self, body: Object, withheld: list[str], left: list[str], host: str | None) -> Flagged | None:
        holder = camel(body.get("config") or body)
        calling = _calling(holder)
        # The usual mode takes no list of names. VALIDATED does, and also lets the model answer in text.
        mode = calling["mode"] if as_text(calling.get("mode")).upper() in MUST_CALL else "VALIDATED"
        calling |= {"mode": mode, "allowedFunctionNames": left}
        config = camel(holder.get("toolConfig") or {}) | {"functionCallingConfig": calling}
        if "config" in body:  # the SDK's arguments
            rest = {name: value for name, value in body["config"].items() if name != "toolConfig"}
            return body | {"config": rest | {"tool_config": config}}, None
        return holder | {"toolConfig": config}, None

    def needs_structure(self, settings: Object) -> bool:
        calling = _calling(settings)
        as_plain_text = _generation(settings).get("responseMimeType", "text/plain") == "text/plain"
        return as_text(calling.get("mode")).upper() in MUST_CALL or not as_plain_text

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
        apart = ("model", "system", "tools", "stream", RESUMES)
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
        return any(as_text(each.get("finishReason")) in AT_THE_LIMIT for each in listed(reply.get("candidates")))

    def as_messages(self, reply: Object) -> list[Object]:
        return [{"role": "model", "parts": joined(self.parts(reply))}]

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
        tier = as_text(usage.get("serviceTier")) or VERTEX_TIERS.get(as_text(usage.get("trafficType")), "")
        return Extras.of((), units, {"service_tier": tier}, unmetered)

    def made_attachments(self, reply: Object) -> list[str]:
        return [text_or_label(part) for part in self.parts(reply) if "inlineData" in part]

    def error_body(self, message: str) -> Object:
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def _generation(settings: Object) -> Object:
    # In the user's own loop, the settings are the SDK's arguments.
    return camel(settings.get("generationConfig") or settings.get("config") or {})


def _calling(settings: Object) -> Object:
    return camel(camel(settings.get("toolConfig") or {}).get("functionCallingConfig") or {})


def _by_modality(usage: Object, side: str) -> dict[str, int]:
    counts = {as_text(each.get("modality")): as_count(each.get("tokenCount")) for each in usage.get(side) or ()}
    return {MODALITIES.get(name, name): count for name, count in counts.items()}


class Continuations(HistoryCopy):
    """Replies that take several requests. The agent asks for the rest with the same contents and a token.

    We read such a request as one whose history ends with the reply so far, so that it carries its conversation on.
    """

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._so_far: dict[str, Object] = {}  # by token

    def whole(self, body: Object) -> Object:
        """A request with a token that no whole reply of this run gave stays as it is."""
        token = _in_one_alphabet(camel(body).get(TOKEN))
        if token not in self._so_far:
            return body
        rest = {name: value for name, value in camel(body).items() if name != TOKEN}
        asked = _before_reply(self._dialect.history(body))
        return {**rest, "contents": [*asked, self._so_far[token]], RESUMES: token}

    def keep(self, body: Object, reply: Object) -> None:
        if not self._dialect.is_paused(reply):
            return
        whole = self.whole(body)
        begun = [content for content in self._dialect.history(whole)[-1:] if self._dialect.from_model(content)]
        if begun and RESUMES not in whole:
            return  # the agent began this reply itself, and its own words must go with the token
        [so_far] = one_spelling([*begun, *self._dialect.as_messages(reply)])
        self._so_far[_in_one_alphabet(first_candidate(reply)[TOKEN])] = so_far


def _in_one_alphabet(token: Json) -> str:
    """The SDK sends bytes back in the other alphabet of base64."""
    return as_text(token).replace("+", "-").replace("/", "_")


def _before_reply(history: list[Object]) -> list[Object]:
    return history[:-1] if history and history[-1]["role"] == "model" else history


# Requests as they travel, with the model and the streaming in the URL


def from_wire(path: str, body: Object) -> Object:
    route, _, query = path.partition("?")
    found = PATH.search(route)
    if found is None:  # an OpenAI-compatible endpoint
        return body
    body = {**body, "model": unquote(found["model"])}
    if found["method"] == STREAM:
        body["stream"] = True if AS_EVENTS in query.split("&") else AS_ARRAY
    return body


def to_wire(path: str, body: Object) -> tuple[str, Object]:
    route, _, query = path.partition("?")
    found = PATH.search(route)
    if found is None:
        return path, body
    if found["method"] == STREAM and not body.get("stream"):  # a summary, in the middle of a streamed request
        query = "&".join(pair for pair in query.split("&") if pair != AS_EVENTS)
        path = route.removesuffix(STREAM) + WHOLE + (f"?{query}" if query else "")
    return path, _as_sent(body)


def _as_sent(body: Object) -> Object:
    """A request's body as the API takes it, without what we have put into it."""
    sent = {name: value for name, value in body.items() if name not in ("model", "stream", RESUMES)}
    with suppress(*SHAPE_ERRORS):  # what cannot be read goes as it is
        # A reply that was put back has the model's ids, and the agent's responses to it may have others.
        sent["contents"] = history = one_spelling(sent["contents"])
        # A refusal or a message of the user's ends the reply, and the token is then of no use.
        if RESUMES in body and history[-1]["role"] == "model":
            sent |= {"contents": history[:-1], TOKEN: body.get(TOKEN, body[RESUMES])}
    return sent


# Contents in one spelling: a reply is one content, and its responses follow it in call order


@lru_cache(maxsize=256)
def _camel_name(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


def camel(item: Object) -> Object:
    """The API takes `system_instruction` for `systemInstruction`, and null for a field that is absent."""
    return {_camel_name(name): value for name, value in item.items() if value is not None}


def listed(value: Json) -> list[Json]:
    """The API takes one item for a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def parts_of(content: Json) -> list[Object]:
    if isinstance(content, str):
        return [{"text": content}]
    return [camel(part) for part in listed(content.get("parts"))]


def joined(parts: Iterable[Object]) -> list[Object]:
    """Parts with the pieces of each text and call put together. One that has a signature must stay as it is."""
    whole: list[Object] = []
    not_empty = (part for part in with_whole_calls(parts) if not _is_plain_text(part) or part["text"])
    for (is_plain, _), group in groupby(not_empty, lambda part: (_is_plain_text(part), bool(part.get("thought")))):
        run = list(group)
        whole += [{**run[0], "text": "".join(part["text"] for part in run)}] if is_plain else run
    return whole


def _is_plain_text(part: Object) -> bool:
    return "text" in part and part.keys() <= {"text", "thought"}


def one_spelling(contents: Json) -> list[Object]:
    history: list[Object] = []
    given = ({"role": "user", "parts": parts_of(each)} if isinstance(each, str) else each for each in listed(contents))
    for from_model, group in groupby(given, lambda content: content.get("role") == "model"):
        if from_model:
            # An SDK repeats a streamed reply as one content for each chunk.
            parts = [part for content in group for part in parts_of(content)]
            history.append({"role": "model", "parts": joined(parts) or parts})
            continue
        for content in group:
            before = history[-1]["parts"] if history else []
            history.append({"role": content.get("role") or "user", "parts": _paired(before, parts_of(content))})
    return history


def _paired(before: list[Object], parts: list[Object]) -> list[Object]:
    """The parts with their responses in the order of the calls before them, and each with its call's id or none."""
    calls = [part[CALL] for part in before if CALL in part]
    responses = [part for part in parts if RESPONSE in part]
    if not calls or len(calls) != len(responses):
        return parts
    places = {call["id"]: at for at, call in enumerate(calls) if call.get("id")}
    if len(places) == len(calls) and places.keys() == {part[RESPONSE].get("id") for part in responses}:
        responses.sort(key=lambda part: places[part[RESPONSE]["id"]])
    in_order = map(_answering, calls, responses)
    return [next(in_order) if RESPONSE in part else part for part in parts]


def _answering(call: Object, part: Object) -> Object:
    if call.get("id") == part[RESPONSE].get("id") or call.get("name") != part[RESPONSE].get("name"):
        return part
    return {**part, RESPONSE: _no_id(part[RESPONSE]) | ({"id": call["id"]} if call.get("id") else {})}


def without_id(part: Object) -> Object:
    return {name: _no_id(value) if name in (CALL, RESPONSE) else value for name, value in part.items()}


def _no_id(item: Object) -> Object:
    return {name: value for name, value in item.items() if name != "id"}


def _with_ids(parts: list[Object], replies: list[list[Object]]) -> list[Object]:
    """The parts with the ids of the latest reply that made their calls. That and later ones are taken off the list."""
    asked = [part[CALL] for part in parts if CALL in part]
    if not asked:
        return parts
    for at in reversed(range(len(replies))):
        left = iter(replies[at])  # a guard may have refused some of them
        made = [next((each for each in left if _same_call(each, call)), None) for call in asked]
        if None not in made:
            del replies[at:]
            ids = (only(call or {}, "id") for call in made)
            return [{**part, CALL: part[CALL] | next(ids)} if CALL in part else part for part in parts]
    return parts


def _same_call(one: Object, other: Object) -> bool:
    return (one.get("name"), one.get("args") or {}) == (other.get("name"), other.get("args") or {})


def first_call_signed(parts: list[Object]) -> list[Object]:
    """From Gemini 3, a reply's first call is taken back only with a signature."""
    first = next((part for part in parts if CALL in part), None)
    return [{SIGNATURE: NO_SIGNATURE, **part} if part is first else part for part in parts]


def only(item: Object, *fields: str) -> Object:
    return {name: item[name] for name in fields if name in item}


def text_or_label(part: Object) -> str:
    """A part's text, or a label such as "[image sha256:...]"."""
    if "text" in part:
        return as_text(part["text"])
    media = camel(part.get("inlineData") or part.get("fileData") or {})
    kind = as_text(media.get("mimeType")).partition("/")[0]
    return label(kind if kind in ("image", "audio", "video") else "file" if media else next(iter(part), ""), part)


def first_candidate(reply: Object) -> Object:
    first: Object = (reply.get("candidates") or [{}])[0]
    return first


def is_blocked(reply: Object) -> bool:
    """Whether the prompt itself was turned down, so that there is no candidate."""
    return not reply.get("candidates") and bool((reply.get("promptFeedback") or {}).get("blockReason"))


# A tool's result as a `functionResponse`


def _wrapper_of(response: Object) -> str | None:
    """The field that holds all that the tool gave, if there is one. Vercel's SDK repeats the name beside it."""
    fields = list(response.keys() - {"name"} if "content" in response else response)
    return fields[0] if len(fields) == 1 and fields[0] in WRAPPERS else None


def wire_result(given: Object) -> WireResult:
    response = given.get("response") or {}
    wrapper = _wrapper_of(response)
    texts = [as_text(response[wrapper] if wrapper else response), *map(text_or_label, parts_of(given))]
    return WireResult(as_text(given.get("name")), "\n".join(texts), error=bool(response.get("error")))


def edited_response(given: Object, change: ResultEdit) -> Object:
    if change == ResultEdit():
        return given
    response = given.get("response") or {}
    wrapper = _wrapper_of(response)
    text = change.applied_to(as_text(response[wrapper] if wrapper else response), "text")
    kept = {name: value for name, value in given.items() if name != "parts" or change.text is None}
    if change.clears_error and wrapper == "error":
        wrapper = None
    return {**kept, "response": {wrapper or "output": text}}


def response_part(result: WireResult) -> Object:
    named = only(result.asked_in[CALL], "id", "name")
    return {RESPONSE: {**named, "response": {"error" if result.error else "output": result.text}}}
