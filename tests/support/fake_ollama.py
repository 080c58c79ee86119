"""A scripted model that also speaks Ollama's own API, and takes only what that server's types can hold.

It shares no code with replay. Brains are those of fake_model.py.
"""

import json

import fake_gemini
from fake_model import Seen, pieces

FIELDS = {"model", "messages", "stream", "format", "keep_alive", "tools", "options", "think"}
MESSAGE_FIELDS = {"role", "content", "thinking", "images", "tool_calls", "tool_name", "tool_call_id"}
LINES = {"content-type": "application/x-ndjson"}


def read(seen):
    """Raises AssertionError unless each call is followed by its result. A result with no id goes by its place."""
    assert seen.body.keys() <= FIELDS, f"unknown names {seen.body.keys() - FIELDS}"
    waiting = []
    for message in seen.body["messages"]:
        assert message.keys() <= MESSAGE_FIELDS, f"unknown names in {message}"
        role, content = message["role"], message.get("content", "")
        assert isinstance(content, str), "cannot unmarshal content into a string"
        if role == "tool":
            named = [each for each in waiting if "id" in each and each["id"] == message.get("tool_call_id")]
            assert waiting, "a result with no call"
            function = waiting.pop(waiting.index(named[0]) if named else 0)["function"]
            assert message.get("tool_name", function["name"]) == function["name"], "a result is misplaced"
            seen.steps.append((function["name"], function["arguments"], content))
            continue
        assert not waiting, f"no result for {waiting}"
        waiting = list(message.get("tool_calls", ()))
        assert all(isinstance(each["function"]["arguments"], dict) for each in waiting), "arguments must be an object"
        seen.system += content if role == "system" else ""
        seen.prompts += [content] if role == "user" else []
    assert not waiting, f"no result for {waiting}"


class Handler(fake_gemini.Handler):
    def do_POST(self):
        if not self.path.startswith("/api/") or self.path.startswith("/api/v1/"):  # the second is OpenRouter's
            super().do_POST()
            return
        content = self.rfile.read(int(self.headers["content-length"]))
        body = json.loads(content)
        if self.path == "/api/show":
            self.server.others.append(self.path)
            about = {"template": "{{ .Tools }}", "capabilities": ["tools"], "model_info": {"context_length": 4096}}
            self.answer(200, json.dumps(about).encode())
            return
        if self.path != "/api/chat":
            self.server.others.append(self.path)
            words = [{"model": body["model"], "response": word, "done": word == "."} for word in ("Hello", ".")]
            whole = {"embeddings": [[0.5, 0.25]]} if self.path == "/api/embed" else words[1] | {"response": "Hello."}
            self.answer_as_asked(body.get("stream", self.path == "/api/generate"), whole, words)
            return
        self.seen = Seen("ollama", body, {name.lower(): value for name, value in self.headers.items()})
        self.size = len(content)
        try:
            read(self.seen)
        except (AssertionError, KeyError) as error:
            self.answer(400, json.dumps({"error": f"invalid request: {error!r}"}).encode())
            return
        self.server.seen.append(self.seen)
        decision = self.server.brain(self.seen)
        decision(self) if callable(decision) else self.reply(decision)

    def answer_as_asked(self, stream, whole, lines):
        if stream:
            self.answer(200, "".join(f"{json.dumps(line)}\n" for line in lines).encode(), LINES)
        else:
            self.answer(200, json.dumps(whole).encode())

    def reply(self, blocks, **options):
        if self.seen.api != "ollama":
            super().reply(blocks, **options)
            return
        calls = [
            {"function": {"index": index, "name": block["name"], "arguments": block["input"]}}
            | ({"id": block["id"]} if self.server.gives_ids else {})
            for index, block in enumerate(block for block in blocks if block["type"] == "tool_use")
        ]
        thinking, text = ("".join(block.get(name, "") for block in blocks) for name in ("thinking", "text"))
        said = {"thinking": thinking, "content": text, "tool_calls": calls}
        deltas = [{name: piece} for name in ("thinking", "content") for piece in pieces(said[name])]
        deltas += [{"tool_calls": [each]} for each in calls]

        def line(fields, done=False):
            message = {"role": "assistant", "content": ""} | {name: value for name, value in fields.items() if value}
            head = {"model": self.seen.body["model"], "created_at": "2026-01-01T00:00:00Z", "message": message}
            counts = {"prompt_eval_count": self.size // 4, "eval_count": len(json.dumps(blocks)) // 4}
            return head | {"done": done} | ({"done_reason": "stop", **counts} if done else {})

        stream = self.seen.body.get("stream", True)
        self.answer_as_asked(stream, line(said, done=True), [*map(line, deltas), line({}, done=True)])


class Model(fake_gemini.Model):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
