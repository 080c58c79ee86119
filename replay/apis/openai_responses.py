"""The OpenAI Responses API, with its streams and the conversations that its server keeps."""

import re
from collections.abc import Iterator, Sequence

from replay.apis.base import Key, Stream, event_type, tools_without, typed_event
from replay.apis.openai import (
    ADDITIONAL_TOOLS,
    OpenAI,
    arguments,
    leading_system,
    offered_tools,
    without_tool_credentials,
)
from replay.apis.parts import Editor, WireResult, in_call_order, text_of, tidy
from replay.errors import UsageError
from replay.model.entries import Event, Exchange
from replay.model.marks import label
from replay.model.run import Run
from replay.model.turns import Part, ServerCall, Setup
from replay.values import Json, Object, as_text

CALLS = ("function_call", "custom_tool_call")
CLOSING = ("response.completed", "response.incomplete", "response.failed")

OUTPUTS = ("function_call_output", "custom_tool_call_output")
LOCAL_TOOLS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
LOCAL_OUTPUTS = tuple(f"{kind}_output" for kind in LOCAL_TOOLS)
HOSTED_OUTPUTS = ("program_output", "clock_call_output")  # the server puts these in its reply
UNMETERED = {"code_interpreter_call": "code execution", "image_generation_call": "image generation"}

CONVERSATION = "conversation"
CHANGES_CONVERSATION = re.compile(
    r"(?:POST|DELETE) \S*/conversations(?:/(?P<name>[^/?]+)(?P<items>/items)?|/?(?:\?|$))"
)


# Streams


class ResponsesStream(Stream):
    def assemble(self, events: Sequence[Event]) -> Object | None:
        closing = next((event for event in reversed(events) if self.is_last(event)), None)
        if closing is None or event_type(closing) == "response.failed":
            return None
        reply: Object = closing.data["response"]
        if reply.get("output"):
            return reply
        return {**reply, "output": [e.data["item"] for e in events if event_type(e) == "response.output_item.done"]}

    def is_last(self, event: Event) -> bool:
        return event_type(event) in CLOSING

    def must_wait(self, event: Event, waiting: bool) -> bool:
        if event_type(event) == "response.output_item.added" and (event.data["item"] or {}).get("type") in CALLS:
            return True
        return waiting or self.is_last(event)

    def shift(self, event: Event, shown: Object) -> Event | None:
        if not isinstance(event.data, dict):
            return event
        if "output_index" in event.data:
            return Event(event.name, {**event.data, "output_index": event.data["output_index"] + len(shown["output"])})
        # A stream keeps the id that it began with.
        if event_type(event) == "response.failed":
            return Event(event.name, {**event.data, "response": {**event.data["response"], "id": shown.get("id")}})
        return None if "response" in event.data else event

    def events(self, reply: Object, sent_parts: int | None = None) -> list[Event]:
        start = typed_event("response.created", response={**reply, "output": [], "status": "in_progress"})
        events = [start] if sent_parts is None else []
        for index, item in list(enumerate(reply["output"]))[sent_parts:]:
            events += _item_events(index, item)
        kind = "response.incomplete" if reply.get("status") == "incomplete" else "response.completed"
        events.append(typed_event(kind, response=reply))
        return [Event(each.name, {**each.data, "sequence_number": number}) for number, each in enumerate(events)]

    def error_event(self, body: Object) -> Event:
        return typed_event("error", message=text_of((body.get("error") or {}).get("message")), **tidy(body))


def _item_events(index: int, item: Object) -> list[Event]:
    where = {"item_id": item.get("id"), "output_index": index}
    start, middle = item, []
    if item.get("type") == "function_call":
        start = {**item, "arguments": ""}
        middle = [
            typed_event("response.function_call_arguments.delta", **where, delta=item["arguments"]),
            typed_event("response.function_call_arguments.done", **where, arguments=item["arguments"]),
        ]
    elif item.get("type") == "message":
        start = {**item, "content": []}
        for number, part in enumerate(item["content"]):
            here = {**where, "content_index": number}
            empty = {**part, "text": ""} if "text" in part else part
            middle.append(typed_event("response.content_part.added", **here, part=empty))
            if "text" in part:
                middle.append(typed_event("response.output_text.delta", **here, delta=part["text"], logprobs=[]))
                middle.append(typed_event("response.output_text.done", **here, text=part["text"], logprobs=[]))
            middle.append(typed_event("response.content_part.done", **here, part=part))
    return [
        typed_event("response.output_item.added", output_index=index, item=start),
        *middle,
        typed_event("response.output_item.done", output_index=index, item=item),
    ]


# Requests and replies


class Responses(OpenAI):
    name = "responses"
    title = "OpenAI Responses"
    endpoint = "/responses"
    stream = ResponsesStream()
    history_field = "input"
    history_endpoints = ("/responses/compact", "/responses/input_tokens")
    output_limits = ("max_output_tokens",)
    usage_fields = ("input_tokens", "output_tokens")

    def history(self, body: Object) -> list[Object]:
        given = body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else super().history({"input": given})

    def normalise(self, message: Object) -> Object:
        normal = super().normalise(message)
        if normal.get("type") == "message" and not self.from_model(normal):
            del normal["type"]
        return without_tool_credentials(normal) if normal.get("type") == ADDITIONAL_TOOLS else normal

    def setup(self, settings: Object) -> Setup:
        return super().setup(self.without_tools(settings) | {"tools": _out_of_namespaces(offered_tools(settings))})

    def without_system(self, settings: Object) -> Object:
        tools = [each for each in settings.get("system", ()) if each.get("type") == ADDITIONAL_TOOLS]
        return super().without_system(settings) | ({"system": tools} if tools else {})

    def without_tools(self, settings: Object) -> Object:
        rest = {name: value for name, value in super().without_tools(settings).items() if name != "system"}
        prompts = [each for each in settings.get("system", ()) if each.get("type") != ADDITIONAL_TOOLS]
        return rest | ({"system": prompts} if prompts else {})

    def without_named_tools(self, body: Object, names: list[str]) -> Object:
        items = [
            item | {"tools": tools_without(item["tools"], names)} if item.get("type") == ADDITIONAL_TOOLS else item
            for item in self.history(body)
        ]
        kept = [item for item in items if item.get("type") != ADDITIONAL_TOOLS or item["tools"]]
        return super().without_named_tools(body, names) | ({} if kept == self.history(body) else {"input": kept})

    def append_system(self, body: Object, text: str) -> Object:
        history = self.history(body)
        system = leading_system(history)
        if any(each.get("type") == ADDITIONAL_TOOLS for each in system):  # its instructions are items too
            added = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]}
            return {**body, "input": [*system, added, *history[len(system) :]]}
        return {**body, "instructions": "\n\n".join(filter(None, (body.get("instructions"), text)))}

    def names_mcp_servers(self, settings: Object) -> bool:
        return any(tool.get("type") == "mcp" for tool in offered_tools(settings))

    def previous_reply_id(self, settings: Object) -> str | None:
        return as_text(settings.get("previous_response_id") or settings.get("conversation")) or None

    def reply_names(self, settings: Object, reply: Object) -> list[str]:
        return [as_text(name) for name in (reply.get("id"), settings.get("conversation")) if name]

    def reference(self, message: Object) -> str | None:
        is_bare = message.get("type") is None and "role" not in message  # the type may be left out
        return as_text(message.get("id")) if is_bare or message.get("type") == "item_reference" else None

    def named_parts(self, reply: Object) -> dict[str, Object]:
        return {as_text(item["id"]): item for item in self.as_messages(reply) if item.get("id")}

    def defers_reply(self, settings: Object) -> str | None:
        return "background=true" if settings.get("background") else None

    def resume(self, body: Object, reply: Object) -> Object | None:
        if body.get("previous_response_id"):
            return {**body, "previous_response_id": reply.get("id")}
        return body if body.get("conversation") else None

    def without_server_history(self, body: Object, opening: Object) -> Object | None:
        if not body.get("previous_response_id"):
            return None
        rest = {name: value for name, value in body.items() if name != "previous_response_id"}
        return rest | {name: opening[name] for name in ("previous_response_id",) if name in opening}

    def from_model(self, message: Object) -> bool:
        if "role" in message:
            return bool(message["role"] == "assistant")
        if message.get("execution") == "server" or message.get("type") in HOSTED_OUTPUTS:
            return True
        return not as_text(message.get("type")).endswith(("_output", "_response", "_trigger", "_update"))

    def replies_in(self, messages: Sequence[Object]) -> Iterator[range]:
        # One reply is several items in a row.
        stop = None
        for index in reversed(range(len(messages))):
            if self.from_model(messages[index]) or _answers_hosted_call(messages, index):
                stop = stop or index + 1
            elif stop:
                yield range(index + 1, stop)
                stop = None
        if stop:
            yield range(stop)

    def message_parts(self, message: Object) -> list[Object]:
        return [message]

    def results(self, message: Object) -> list[WireResult]:
        if message.get("type") not in OUTPUTS:
            return []
        return [WireResult(as_text(message.get("call_id")), text_of(message.get("output")))]

    def key(self, messages: Sequence[Object]) -> Key:
        key = super().key(messages)
        local = [as_text(item.get("call_id")) for item in messages if item.get("type") in LOCAL_TOOLS]
        return ("calls", *local) if local and key[0] != "calls" else key

    def given_attachments(self, message: Object) -> list[str]:
        if message.get("type") not in LOCAL_OUTPUTS:
            return []
        output = message.get("output")
        return [text_of([output] if isinstance(output, dict) else output)]

    def with_results(self, results: Sequence[WireResult], following: list[Object]) -> list[Object]:
        added = [(each.position, _output_item(each)) for each in results]
        return in_call_order(following, lambda item: item.get("type") in OUTPUTS, added)

    def edit_results(self, message: Object, edit: Editor) -> Object | None:
        if message.get("type") not in OUTPUTS:
            return message
        change = edit(as_text(message.get("call_id")))
        return None if change is None else {**message, "output": change.applied_to(message.get("output"), "input_text")}

    def parts(self, reply: Object) -> list[Object]:
        return list(reply["output"])

    def with_parts(self, reply: Object, parts: list[Object]) -> Object:
        return {**reply, "output": parts}

    def read_part(self, part: Object) -> Part:
        kind = as_text(part.get("type") or "message")
        if kind == "message":
            content = part.get("content")
            pieces = content if isinstance(content, list) else [{"text": content}]
            return Part(text="".join(as_text(piece.get("text") or piece.get("refusal")) for piece in pieces))
        if kind == "reasoning":
            return Part(thinking=text_of(part.get("summary") or part.get("content")))
        if kind in CALLS:
            args = arguments(part.get("arguments")) if kind == "function_call" else part.get("input")
            return Part(call=(as_text(part.get("call_id")), as_text(part["name"]), args))
        if kind.endswith("_call"):
            args = next((part[name] for name in ("action", "arguments", "code", "queries") if name in part), None)
            name = as_text(part.get("name")) or kind.removesuffix("_call")
            return Part(server_call=ServerCall(name, args, runs_locally=kind in LOCAL_TOOLS and not _is_hosted(part)))
        return Part()

    def made_attachments(self, reply: Object) -> list[str]:
        images = [item for item in reply["output"] if item.get("type") == "image_generation_call"]
        return [label("image", item.get("result")) for item in images]

    def tool_charges(self, reply: Object) -> tuple[dict[str, int], list[str]]:
        kinds = [item.get("type") for item in reply["output"]]
        actions = [item.get("action") or {} for item in reply["output"] if item.get("type") == "web_search_call"]
        # To open a page or to look in one is free.
        searches = sum(action.get("type", "search") == "search" for action in actions)
        units = {"web_searches": searches, "storage_searches": kinds.count("file_search_call")}
        return units, [name for kind, name in UNMETERED.items() if kind in kinds]

    def with_args(self, part: Object, args: Json) -> Object:
        return {**part, "arguments" if part["type"] == "function_call" else "input": as_text(args)}

    def text_part(self, text: str) -> Object:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"id": "msg_replay", "type": "message", "role": "assistant", "status": "completed", "content": content}

    def blank_reply(self, model: str) -> Object:
        return {
            "id": "resp_replay",
            "object": "response",
            "created_at": 0,
            "model": model,
            "status": "completed",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "output_tokens": 0,
                "total_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def is_cut(self, reply: Object) -> bool:
        return "max_output_tokens" in as_text(reply.get("incomplete_details"))

    def as_messages(self, reply: Object) -> list[Object]:
        return [tidy(item) for item in reply["output"]]

    def awaits_agent(self, reply: Object) -> bool:
        return any(
            item.get("type") == "mcp_approval_request"
            or (item.get("type") in LOCAL_TOOLS and not _is_hosted(item))
            or item.get("execution") == "client"
            for item in reply["output"]
        )


def _out_of_namespaces(offered: list[Object]) -> list[Object]:
    """Each tool under the name that its calls have. Where namespaces share a name, later ones get theirs in front."""
    tools = [tool for tool in offered if tool.get("type") != "namespace"]
    names = {as_text(tool.get("name")) for tool in tools}
    for group in (each for each in offered if each.get("type") == "namespace"):
        for tool in group.get("tools") or ():
            name = as_text(tool.get("name"))
            tools.append({**tool, "name": f"{group.get('name')}.{name}"} if name in names else tool)
            names.add(name)
    return tools


def _is_hosted(call: Object) -> bool:
    environment = call.get("environment")
    return isinstance(environment, dict) and environment.get("type") != "local"


def _answers_hosted_call(items: Sequence[Object], index: int) -> bool:
    """A shell's output looks the same whoever ran the shell, and only its call tells."""
    if items[index].get("type") not in LOCAL_OUTPUTS:
        return False
    earlier = (items[at] for at in reversed(range(index)))
    return _is_hosted(next((item for item in earlier if item.get("call_id") == items[index].get("call_id")), {}))


def _output_item(result: WireResult) -> Object:
    item = {"type": f"{result.call_type or CALLS[0]}_output", "call_id": result.call_id, "output": result.text}
    # A program that made the call waits for an output that names it.
    return item | ({"caller": result.asked_in["caller"]} if result.asked_in.get("caller") else {})


# Conversations that the server keeps


class ServerConversations:
    """OpenAI's `conversation`s in the recording that a fork follows. Each model call adds to one for good.

    The server has such a conversation with all that followed the fork point. A fork must neither read nor write that,
    so it sends the whole history itself, or is refused.
    """

    def __init__(self, forked: Run | None) -> None:
        self._openings: dict[str, list[Object] | None] = {}  # what each had before its first call, if that is known
        self._begun_live: set[str] = set()
        self._forks = forked is not None
        for exchange in forked.all(Exchange) if forked else ():
            self._note(exchange)

    def _note(self, exchange: Exchange) -> None:
        request, answer = exchange.request, exchange.response.body
        if name := _name_in(request.settings):
            self._openings.setdefault(name, None)
        elif change := CHANGES_CONVERSATION.match(request.target):
            if change["name"] is None and isinstance(answer, dict):
                self._openings[as_text(answer.get("id"))] = _items_in(request.settings.get("body"))
            elif change["items"]:
                self._openings[change["name"]] = None

    def opening(self, body: Object, continues: bool) -> list[Object] | None:
        """The messages from which to rebuild a live call's conversation, or None if the server may keep it."""
        name = _name_in(body)
        if not self._forks or not name or name in self._begun_live:
            return None
        if name not in self._openings and not continues:
            self._begun_live.add(name)
            return None
        if (opening := self._openings.get(name)) is None:
            raise UsageError(
                f"the server holds the history as the conversation {name!r:.60}, whose items are not all in the "
                "recording. A fork can neither rebuild it nor use it, so the call was refused. Record a run that "
                "creates its conversation and adds to it only by model calls, or one that uses previous_response_id"
            )
        return opening

    def admit(self, target: str) -> None:
        """Raise if a live request that is no model call changes one of the recording's conversations."""
        if (change := CHANGES_CONVERSATION.match(target)) and change["name"] in self._openings:
            raise UsageError(f"{target!r:.120} would change a conversation of the recording, so the fork refused it")


def without_conversation(body: Object) -> Object:
    return {name: value for name, value in body.items() if name != CONVERSATION}


def _name_in(settings: Object) -> str:
    given = settings.get(CONVERSATION)
    return as_text(given.get("id") if isinstance(given, dict) else given)


def _items_in(body: Json) -> list[Object] | None:
    items = (body.get("items") if isinstance(body, dict) else None) or []
    return items if isinstance(items, list) and all(isinstance(item, dict) for item in items) else None
