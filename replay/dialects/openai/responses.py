"""The OpenAI Responses API."""

from collections.abc import Iterator, Sequence

from replay.dialects.base import Key
from replay.dialects.content import text_of, tidy
from replay.dialects.openai.common import OpenAI, arguments
from replay.dialects.openai.responses_stream import CALLS, ResponsesStream
from replay.dialects.parts import Editor, Part, WireResult, in_call_order
from replay.run import ServerCall
from replay.text.labels import label
from replay.values import Json, Object, as_text

OUTPUTS = ("function_call_output", "custom_tool_call_output")
LOCAL_TOOLS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
LOCAL_OUTPUTS = tuple(f"{kind}_output" for kind in LOCAL_TOOLS)
HOSTED_OUTPUTS = ("program_output", "clock_call_output")  # the server puts these in its reply
UNMETERED = {"code_interpreter_call": "code execution", "image_generation_call": "image generation"}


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
        return normal

    def append_system(self, body: Object, text: str) -> Object:
        return {**body, "instructions": "\n\n".join(filter(None, (body.get("instructions"), text)))}

    def names_mcp_servers(self, settings: Object) -> bool:
        return any(tool.get("type") == "mcp" for tool in settings.get("tools", ()))

    def previous_reply_id(self, settings: Object) -> str | None:
        return as_text(settings.get("previous_response_id") or settings.get("conversation")) or None

    def reply_names(self, settings: Object, reply: Object) -> list[str]:
        return [as_text(name) for name in (reply.get("id"), settings.get("conversation")) if name]

    def reference(self, message: Object) -> str | None:
        is_bare = message.get("type") is None and "role" not in message  # the type may be left out
        return as_text(message.get("id")) if is_bare or message.get("type") == "item_reference" else None

    def named_parts(self, reply: Object) -> dict[str, Object]:
        return {as_text(item["id"]): item for item in self.echo(reply) if item.get("id")}

    def defers_reply(self, settings: Object) -> str | None:
        return "background=true" if settings.get("background") else None

    def resume(self, body: Object, reply: Object) -> Object | None:
        if body.get("previous_response_id"):
            return {**body, "previous_response_id": reply.get("id")}
        return body if body.get("conversation") else None

    def without_held_history(self, body: Object, opening: Object) -> Object | None:
        if not body.get("previous_response_id"):
            return None
        rest = {name: value for name, value in body.items() if name != "previous_response_id"}
        return rest | {name: opening[name] for name in ("previous_response_id",) if name in opening}

    def from_model(self, message: Object) -> bool:
        if "role" in message:
            return bool(message["role"] == "assistant")
        if message.get("execution") == "server" or message.get("type") in HOSTED_OUTPUTS:
            return True
        return not as_text(message.get("type")).endswith(("_output", "_response", "_trigger"))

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

    def echo(self, reply: Object) -> list[Object]:
        return [tidy(item) for item in reply["output"]]

    def awaits_agent(self, reply: Object) -> bool:
        return any(
            item.get("type") == "mcp_approval_request"
            or (item.get("type") in LOCAL_TOOLS and not _is_hosted(item))
            or item.get("execution") == "client"
            for item in reply["output"]
        )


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
