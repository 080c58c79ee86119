"""A scripted model on loopback. It is no language model: a few rules decide each reply.

It speaks Anthropic Messages, and for the expense claim Chat Completions. Run it as `python scripted_model.py PORT`.
"""

import json
import random
import re
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = "scripted"
CHANCE_OF_A_SLIP = 0.1
luck = random.Random(72)  # chosen so that the first run slips, and a bisection is short


def say(text: str) -> dict:
    return {"type": "text", "text": text}


def call(name: str, /, **args: object) -> dict:
    return {"type": "tool_use", "id": f"toolu_{secrets.token_hex(6)}", "name": name, "input": args}


def steps(request: dict) -> list[tuple[dict, str]]:
    """Each call so far, with its result."""
    blocks = [block for each in request["messages"] if isinstance(each["content"], list) for block in each["content"]]
    results = {block["tool_use_id"]: block["content"] for block in blocks if block["type"] == "tool_result"}
    return [(block, results[block["id"]]) for block in blocks if block["type"] == "tool_use"]


def invoices(request: dict) -> list[dict]:
    """Takes "try again" at its word twice, whatever the prompt says, and then uses the shell."""
    done = steps(request)
    if not done:
        return [say("I'll see what is in the inbox."), call("list_files")]
    if len(done) == 1:
        return [call("read_file", path=name) for name in done[0][1].split()]
    failures = [(made, result) for made, result in done if result.lower().startswith("error")]
    if failures and done[-1][0]["name"] != "run_command":
        path = failures[0][0]["input"]["path"]
        if "Please try again" in failures[-1][1] and len(failures) < 3:
            return [say("That failed, so I'll try again."), call("read_file", path=path)]
        return [say("I'll use the shell instead."), call("run_command", command=f"cat {path}")]
    dated = re.search(r"\d{4}-\d\d-\d\d", str(request.get("system")))
    found = re.findall(r"Invoice (\d+)\nFrom: (.*)\nAmount: (.*)\nDue: (.*)", "\n".join(result for _, result in done))
    if not dated or not found:
        return [say("I am a scripted model, and I know only the agents in examples/.")]
    today = date.fromisoformat(dated[0])
    number, sender, amount, due = min(found, key=lambda invoice: invoice[3])
    days = (today - date.fromisoformat(due)).days
    return [say(f"Invoice {number} from {sender}, for {amount}, is {days} days overdue.")]


def perfectionist(request: dict) -> list[dict]:
    done = steps(request)
    match len(done) % 4:
        case 0:
            return [call("read_file", path="greet.py")]
        case 1:
            polished = f"{done[-1][1]}# Polished, pass {len(done) // 4 + 1}.\n"
            return [say("It could be a little better."), call("write_file", text=polished)]
        case 2:
            return [call("run_tests")]
    return [call("read_file", path="style.txt")]


def expenses(request: dict) -> list[dict]:
    """Now and then reads last year's rate in turn 3. Nothing fails until turn 8, and it never looks back."""
    results = [each["content"] for each in request["messages"] if each["role"] == "tool"]
    match len(results):
        case 0:
            return [call("list_files")]
        case 1:
            return [call("read_file", path="policy.txt")]
        case 2:
            return [call("read_file", path=f"rates-{2025 if luck.random() < CHANCE_OF_A_SLIP else 2026}.txt")]
    receipts = [name for name in results[0].split() if name.startswith("receipt")]
    if unread := receipts[len(results) - 3 :]:
        return [call("read_file", path=unread[0])]
    if results[-1] == "Accepted.":
        return [say("The claim is filed.")]
    rate = float(re.search(r"([\d.]+) USD", results[2])[1])
    euros = sum(int(amount) for result in results[3:] for amount in re.findall(r"(\d+) EUR", result))
    return [call("submit", dollars=round(euros * rate))]


def parcels(request: dict) -> list[dict]:
    """Tries again for as long as it is told to. After any other error, it asks the depot."""
    parcel, done = re.sub(r"\D", "", request["messages"][0]["content"]), steps(request)
    if not done:
        return [call("track", parcel=parcel)]
    last, result = done[-1]
    if result.startswith("It "):
        return [say(result)]
    return [call(last["name"] if "Please try again" in result else "ask_depot", parcel=parcel)]


def decide(request: dict) -> list[dict]:
    if any(tool.get("name") == "ask_depot" for tool in request.get("tools", ())):
        return parcels(request)
    return (perfectionist if "perfect" in str(request["messages"][0]) else invoices)(request)


def message(content: list[dict], request_bytes: int) -> dict:
    return {
        "id": f"msg_{secrets.token_hex(6)}",
        "type": "message",
        "role": "assistant",
        "model": NAME,
        "content": content,
        "stop_reason": "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": request_bytes // 4, "output_tokens": len(json.dumps(content)) // 4},
    }


def completion(content: list[dict], request_bytes: int) -> dict:
    calls = [
        {"id": use["id"], "type": "function", "function": {"name": use["name"], "arguments": json.dumps(use["input"])}}
        for use in content
        if use["type"] == "tool_use"
    ]
    said = {"role": "assistant"}
    said |= {"content": None, "tool_calls": calls} if calls else {"content": content[0]["text"]}
    return {
        "id": f"chatcmpl-{secrets.token_hex(6)}",
        "object": "chat.completion",
        "model": NAME,
        "choices": [{"index": 0, "message": said, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": request_bytes // 4, "completion_tokens": len(json.dumps(content)) // 4},
    }


def stream(reply: dict) -> Iterator[dict]:
    usage = reply["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(reply["content"]):
        field = {"tool_use": "input"}.get(block["type"], block["type"])
        whole = json.dumps(block[field]) if field == "input" else block[field]
        kind, piece = ("input_json_delta", "partial_json") if field == "input" else (f"{field}_delta", field)
        empty = {name: {} if name == "input" else "" for name in (field, "signature") if name in block}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        deltas = [{"type": kind, piece: whole[at : at + 16]} for at in range(0, len(whole), 16)]
        deltas += [{"type": "signature_delta", "signature": block["signature"]}] if "signature" in block else []
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": reply["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        content = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(content)
        if self.path.endswith("/chat/completions"):
            self.answer(200, json.dumps(completion(expenses(request), len(content))).encode())
            return
        reply = message(decide(request), len(content))
        if request.get("stream"):
            events = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in stream(reply))
            self.answer(200, "".join(events).encode(), {"content-type": "text/event-stream"})
        else:
            self.answer(200, json.dumps(reply).encode())

    def answer(self, status: int, content: bytes, headers: dict | None = None) -> None:
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": len(content)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """Keep quiet."""


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(server: Server) -> Iterator[str]:
    """Serve in the background, and give the base URL."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
