"""A scripted model for tests. It speaks all three APIs, checks each request as they do, and can misbehave.

It shares no code with replay. A brain gets a `Seen`, and returns Anthropic content blocks, or a function that takes
the handler and answers by itself. A call whose input is a text is a custom tool's, and a `reasoning` block streams as
OpenRouter's do.
"""

import gzip
import json
import secrets
import sys
from dataclasses import dataclass, field

import scripted_model
from provider_rules import RULES, reasoning_in_pieces

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ENDPOINTS = {"/v1/messages": "anthropic", "/chat/completions": "chat", "/responses": "responses"}
# These read a history as a model call does, and give no reply.
READERS = {"/count_tokens": "anthropic", "/responses/compact": "responses", "/responses/input_tokens": "responses"}
OUTPUTS = ("function_call_output", "custom_tool_call_output")


@dataclass
class Seen:
    """A request as the model reads it. `steps` are (name, args, result)."""

    api: str
    body: dict
    headers: dict
    system: str = ""
    prompts: list = field(default_factory=list)
    steps: list = field(default_factory=list)

    @property
    def results(self):
        return [result for _, _, result in self.steps]


def text_of(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content or ())


def read(seen, history):
    """Raises AssertionError unless each call is followed by its result."""
    waiting, running = {}, {}
    for item in history:
        role, content = item.get("role"), item.get("content")
        if role in ("assistant", "user") and seen.api != "responses":
            blocks = content if isinstance(content, list) and seen.api == "anthropic" else []
            for block in (block for block in blocks if block["type"] == "tool_result"):
                asked = running.pop(block["tool_use_id"], None) or waiting.pop(block["tool_use_id"])
                seen.steps.append((*asked, text_of(block["content"])))
                if block.get("status") == "running":
                    running[block["tool_use_id"]] = asked
            assert not waiting, f"no result for {waiting}"
            assert content or item.get("tool_calls"), "an empty message"
            waiting = {block["id"]: (block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"}
        for call in item.get("tool_calls") or ([item] if item.get("type") == "function_call" else ()):
            function = call.get("function", call)
            waiting[call.get("call_id") or call["id"]] = (function["name"], json.loads(function["arguments"]))
        if item.get("type") == "custom_tool_call":
            waiting[item["call_id"]] = (item["name"], item["input"])
        if call_id := item.get("tool_call_id") or (item.get("type") in OUTPUTS and item["call_id"]):
            seen.steps.append((*waiting.pop(call_id), text_of(item.get("output", content))))
        if role in ("system", "developer"):
            seen.system += text_of(content)
        elif role == "user" and text_of(content):
            seen.prompts.append(text_of(content))
    assert not waiting, f"no result for {waiting}"


def is_reference(item):
    return item.get("type") == "item_reference"


def pieces(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def as_chat(message):
    blocks, usage = message["content"], message["usage"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": json.dumps(block["input"])},
        }
        for block in blocks
        if block["type"] == "tool_use"
    ]
    head = {"id": message["id"], "created": 1, "model": message["model"]}
    counts = {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": sum(usage.values()),
    }
    finish = "tool_calls" if calls else "stop"
    said = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
    whole = head | {
        "object": "chat.completion",
        "usage": counts,
        "choices": [{"index": 0, "message": said, "finish_reason": finish}],
    }
    details = [each for block in blocks if block["type"] == "reasoning" for each in reasoning_in_pieces(block["text"])]
    deltas = [{"role": "assistant"}, *({"reasoning_details": [each]} for each in details)]
    deltas += [{"content": piece} for piece in pieces(text)]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": p}}]}
            for p in pieces(call["function"]["arguments"])
        ]
    choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas]
    choices.append([{"index": 0, "delta": {}, "finish_reason": finish}])
    chunk = head | {"object": "chat.completion.chunk"}
    return whole, [*(chunk | {"choices": each} for each in choices), chunk | {"choices": [], "usage": counts}, "[DONE]"]


def as_responses(message):
    items, events = [], []
    for index, block in enumerate(block for block in message["content"] if block["type"] != "thinking"):
        where = {"output_index": index, "item_id": f"item_{secrets.token_hex(4)}"}
        if block["type"] == "text":
            part = {"type": "output_text", "text": block["text"], "annotations": []}
            item = {"type": "message", "role": "assistant", "content": [part]}
            empty, where = {"content": []}, where | {"content_index": 0}
            middle = [{"type": "response.content_part.added", "part": part | {"text": ""}}]
            middle += [
                {"type": "response.output_text.delta", "delta": p, "logprobs": []} for p in pieces(block["text"])
            ]
        elif isinstance(block["input"], str):
            item = {"type": "custom_tool_call", "call_id": block["id"], "name": block["name"], "input": block["input"]}
            empty = {"input": ""}
            middle = [{"type": "response.custom_tool_call_input.delta", "delta": p} for p in pieces(item["input"])]
        else:
            item = {
                "type": "function_call",
                "call_id": block["id"],
                "name": block["name"],
                "arguments": json.dumps(block["input"]),
            }
            empty = {"arguments": ""}
            middle = [{"type": "response.function_call_arguments.delta", "delta": p} for p in pieces(item["arguments"])]
        items.append(item := item | {"id": where["item_id"], "status": "completed"})
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        events += [event | where for event in middle]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = message["usage"] | {"total_tokens": sum(message["usage"].values())}
    whole = {
        "id": message["id"],
        "object": "response",
        "created_at": 1,
        "model": message["model"],
        "status": "completed",
    }
    whole |= {"output": items, "usage": usage}
    created = {"type": "response.created", "response": whole | {"output": [], "status": "in_progress", "usage": None}}
    events = [created, *events, {"type": "response.completed", "response": whole}]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class Handler(scripted_model.Handler):
    def do_GET(self):
        self.server.others.append(self.path)
        self.answer(200, json.dumps({"data": [{"id": "scripted", "type": "model"}], "has_more": False}).encode())

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        content = zstd.decompress(content) if self.headers["content-encoding"] == "zstd" else content
        content = gzip.decompress(content) if self.headers["content-encoding"] == "gzip" else content
        body, path = json.loads(content), self.path.partition("?")[0]
        api = next((api for end, api in (ENDPOINTS | READERS).items() if path.endswith(end)), None)
        if api is None:
            self.other(path, body, len(content))
            return
        seen = Seen(api, body, {name.lower(): value for name, value in self.headers.items()})
        seen.system = text_of(body.get("system") or body.get("instructions"))
        # A thread can be continued only once.
        thread = self.server.held.pop(body.get("thread", {}).get("previous_message_id"), ())
        self.history = [
            *thread,
            *self.server.held.get(body.get("previous_response_id"), ()),
            *self.server.conversations.get(body.get("conversation"), ()),
            *body.get("messages", body.get("input", ())),
        ]
        try:
            self.history = [self.server.items[each["id"]] if is_reference(each) else each for each in self.history]
            read(seen, self.history)
            if api in RULES:
                RULES[api](body, self.history)
        except (AssertionError, KeyError) as error:
            self.answer(400, json.dumps({"error": {"message": f"invalid history: {error!r}"}}).encode())
            return
        if path.endswith(tuple(READERS)):
            self.server.read_elsewhere.append(seen)
            self.other(path, body, len(content))
            return
        self.seen, self.size = seen, len(content)
        self.server.seen.append(seen)
        decision = self.server.brain(seen)
        decision(self) if callable(decision) else self.reply(decision)

    def other(self, path, body, size):
        self.server.others.append(path)
        answer = {"input_tokens": size // 4, "access_token": "a-token-from-a-login"}
        if "/conversations" in path:
            name = path.split("/")[-2] if path.endswith("/items") else f"conv_{secrets.token_hex(4)}"
            self.server.conversations.setdefault(name, []).extend(body.get("items", ()))
            answer = {"id": name}
        self.answer(200, json.dumps(answer).encode())

    def forms(self, blocks):
        """A reply whole, and as events."""
        message = scripted_model.message(blocks, self.size)
        if self.seen.api == "anthropic":
            if "thread" in self.seen.body:
                self.server.held[message["id"]] = [*self.history, {"role": "assistant", "content": blocks}]
            return message, list(scripted_model.stream(message))
        whole, events = (as_chat if self.seen.api == "chat" else as_responses)(message)
        self.server.held[whole["id"]] = [*self.history, *whole.get("output", ())]
        if name := self.seen.body.get("conversation"):
            self.server.conversations[name] = self.server.held[whole["id"]]
        self.server.items.update((item["id"], item) for item in whole.get("output", ()))
        return whole, events

    def reply(self, blocks, zipped=False):
        whole, events = self.forms(blocks)
        streamed = self.seen.body.get("stream")
        content = b"".join(map(sse, events)) if streamed else json.dumps(whole).encode()
        headers = {
            "content-type": "text/event-stream" if streamed else "application/json",
            "set-cookie": "id=a-cookie-value",
        }
        self.answer(
            200,
            gzip.compress(content) if zipped else content,
            headers | ({"content-encoding": "gzip"} if zipped else {}),
        )

    def trickle(self, events, between=lambda event: None, finish=True):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(sse(event)), sse(event)))
            between(event)
        self.wfile.write(b"0\r\n\r\n" if finish else b"")
        self.close_connection = not finish


def failure(status, headers=None):
    body = json.dumps({"type": "error", "error": {"type": "overloaded_error", "message": f"trouble {status}"}}).encode()
    return lambda handler: handler.answer(status, body, headers)


class Model(scripted_model.Server):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.brain = lambda seen: scripted_model.decide(seen.body)
        self.seen, self.others, self.held, self.items = [], [], {}, {}
        self.conversations, self.read_elsewhere = {}, []

    def handle_error(self, request, client_address):
        """Tests hang up on it."""
