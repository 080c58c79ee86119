"""A scripted model that also speaks Gemini, and holds each request to that API's documented rules.

It shares no code with replay. Brains are those of fake_model.py.
"""

import base64
import json
import re
import secrets
from itertools import groupby

import fake_model
from fake_model import Seen, pieces

PATH = re.compile(
    r"/v1(?:beta1?)?(?P<project>/projects/[^/]+/locations/[^/]+)?(?P<vertex>/publishers/google)?"
    r"/models/(?P<model>[^/:]+):(?P<method>generateContent|streamGenerateContent)"
)
FIELDS = {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "cachedContent"}
FIELDS |= {"continuationToken"}
PART_FIELDS = {"text", "thought", "thoughtSignature", "functionCall", "functionResponse", "inlineData", "fileData"}
NO_SIGNATURE = "skip_thought_signature_validator"  # documented, for calls that the model did not make
THOUGHT_TOKENS = 5


def text_in(parts):
    return "".join(part.get("text", "") for part in parts)


def result_text(response):
    value = next(iter(response.values())) if len(response) == 1 else response
    return value if isinstance(value, str) else json.dumps(value)


def decoded(text):
    return base64.b64decode(text.replace("-", "+").replace("_", "/"))  # the API takes either alphabet


def opaque():
    return b"\xfb\xff" + secrets.token_bytes(30)  # so that the two base64 alphabets spell it differently


def unfinished(*blocks):
    """A brain's answer that stops at the server's limit for one request. `seen.hop` counts those before it."""

    def answer(handler):
        token = opaque()
        handler.server.unfinished[token] = (handler.seen.body["contents"], handler.seen.hop + 1)
        handler.ending = {"finishReason": "CONTINUATION", "continuationToken": base64.b64encode(token).decode()}
        handler.reply(blocks)

    return answer


def gist(contents):
    """What contents say, however they are cut."""
    return "".join(part.get("text", json.dumps(part, sort_keys=True)) for each in contents for part in each["parts"])


def hop_of(body, unfinished):
    """A continuation token goes with the very request that got it."""
    assert body["contents"][-1].get("role") != "model", "the last content must be the user's"
    if "continuationToken" not in body:
        return 0
    contents, hop = unfinished[decoded(body["continuationToken"])]
    assert gist(contents) == gist(body["contents"]), "the continuation token is that of another request"
    return hop


def in_pieces(part):
    """A call as Vertex streams it when asked to: its name, then its arguments bit by bit, then an empty end."""
    call = part["functionCall"]
    yield part | {"functionCall": {"name": call["name"], "willContinue": True}}
    for name, text in call["args"].items():
        bits = [{"stringValue": letter, "willContinue": True} for letter in text] + [{"stringValue": ""}]
        for bit in bits:
            yield {"functionCall": {"partialArgs": [{"jsonPath": f"$.{name}", **bit}], "willContinue": True}}
    yield {"functionCall": {}}


def check_signatures(calls, signed, needed):
    """A signature comes back on the call that it came with. From Gemini 3, a step's first call must have one."""
    assert not needed or not calls or "thoughtSignature" in calls[0], "a function call is missing a thought_signature"
    for part in calls:
        if part.get("thoughtSignature", NO_SIGNATURE) != NO_SIGNATURE:
            call, made = part["functionCall"], signed.get(decoded(part["thoughtSignature"]), {})
            assert (made.get("name"), made.get("args")) == (call["name"], call["args"]), "corrupted thought signature"
            assert "id" in call or "id" not in made, "a function call has lost its id"


def read(seen, signed):
    """Raises AssertionError unless each step's calls are followed by as many responses, in their order."""
    assert seen.body.keys() <= FIELDS, f"unknown names {seen.body.keys() - FIELDS}"
    seen.system = text_in(seen.body.get("systemInstruction", {}).get("parts", ()))
    waiting = []
    for from_model, group in groupby(seen.body["contents"], lambda content: content.get("role") == "model"):
        contents = list(group)
        assert all(content["parts"] for content in contents), "contents.parts must not be empty"
        parts = [part for content in contents for part in content["parts"]]
        assert all(part.keys() <= PART_FIELDS for part in parts), f"unknown names in {parts}"
        if from_model:
            calls = [part for part in parts if "functionCall" in part]
            check_signatures(calls, signed, needed=seen.model.startswith("gemini-3"))
            waiting = [part["functionCall"] for part in calls]
            continue
        responses = [part["functionResponse"] for part in contents[0]["parts"] if "functionResponse" in part]
        assert len(responses) == len(waiting), "the number of function responses is not that of the calls"
        for call, response in zip(waiting, responses, strict=True):
            assert (call["name"], call.get("id")) == (response["name"], response.get("id")), "a response is misplaced"
            seen.steps.append((call["name"], call["args"], result_text(response["response"])))
        seen.prompts += filter(None, (text_in(content["parts"]) for content in contents))
        waiting = []
    assert not waiting, f"no response for {waiting}"


def chunks_of(whole, streams_arguments=False):
    """Text comes in pieces, and calls whole. As in real streams, the last chunk has content and `finishReason`."""
    groups = []
    for part in whole["candidates"][0]["content"]["parts"]:
        if "text" in part:
            groups += [[part | {"text": piece}] for piece in pieces(part["text"])]
        elif streams_arguments:
            groups += [[piece] for piece in in_pieces(part)]
        elif groups and "text" in groups[-1][-1]:
            groups[-1].append(part)
        else:
            groups.append([part])
    candidates = [{"content": {"role": "model", "parts": parts}, "index": 0} for parts in groups]
    candidates[-1] = whole["candidates"][0] | candidates[-1]
    return [whole | {"candidates": [candidate]} for candidate in candidates]


class Handler(fake_model.Handler):
    def do_POST(self):
        path, _, query = self.path.partition("?")
        found = PATH.fullmatch(path)
        if path in ("/upload/v1/files", "/upload/v1beta/files"):
            self.upload(query)
            return
        if path.endswith("/interactions"):
            self.interact()
            return
        if found is None:
            super().do_POST()
            return
        content = self.rfile.read(int(self.headers["content-length"]))
        seen = Seen("gemini", json.loads(content), {name.lower(): value for name, value in self.headers.items()})
        seen.model, seen.streamed = found["model"], found["method"] == "streamGenerateContent"
        try:
            has_token = found["project"] and seen.headers.get("authorization", "").startswith("Bearer ")
            assert has_token or "x-goog-api-key" in seen.headers or "key=" in query, "no API key"
            assert seen.streamed == ("alt=sse" in query), "this server streams with alt=sse, and only then"
            read(seen, self.server.signed)
            seen.path, seen.hop = path, hop_of(seen.body, self.server.unfinished)
        except (AssertionError, KeyError) as error:
            problem = {"code": 400, "message": f"invalid request: {error!r}", "status": "INVALID_ARGUMENT"}
            self.answer(400, json.dumps({"error": problem}).encode())
            return
        self.seen, self.size, self.ending = seen, len(content), {"finishReason": "STOP"}
        self.server.seen.append(seen)
        decision = self.server.brain(seen)
        decision(self) if callable(decision) else self.reply(decision)

    def interact(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.others.append(self.path)
        said = {"type": "model_output", "content": [{"type": "text", "text": secrets.token_hex(4)}]}
        answer = {"id": secrets.token_hex(4), "model": body["model"], "status": "completed", "steps": [said]}
        self.answer(200, json.dumps(answer).encode())

    def upload(self, query):
        """The first request is told where the file's bytes must go."""
        content = self.rfile.read(int(self.headers["content-length"]))
        self.server.others.append(self.path)
        if "upload_id" in query:
            file = {"name": f"files/{secrets.token_hex(4)}", "sizeBytes": str(len(content))}
            self.answer(200, json.dumps({"file": file}).encode(), {"x-goog-upload-status": "final"})
        else:
            url = f"{self.server.url}/upload/v1beta/files?upload_id={secrets.token_hex(8)}&upload_protocol=resumable"
            self.answer(200, b"", {"x-goog-upload-url": url, "x-goog-upload-status": "active"})

    def forms(self, blocks):
        if self.seen.api != "gemini":
            return super().forms(blocks)
        parts = [self.part(block) for block in blocks]
        first = next((part for part in parts if "functionCall" in part), None)
        if first and not self.seen.model.startswith("gemini-2.0"):
            signature = opaque()
            self.server.signed[signature] = first["functionCall"]
            first["thoughtSignature"] = base64.b64encode(signature).decode()
        counts = {"promptTokenCount": self.size // 4, "candidatesTokenCount": len(json.dumps(blocks)) // 4}
        counts["thoughtsTokenCount"] = THOUGHT_TOKENS
        whole = {
            "candidates": [{"content": {"role": "model", "parts": parts}, **self.ending, "index": 0}],
            "usageMetadata": counts | {"totalTokenCount": sum(counts.values())},
            "modelVersion": self.seen.model,
            "responseId": secrets.token_hex(8),
        }
        calling = self.seen.body.get("toolConfig", {}).get("functionCallingConfig", {})
        return whole, chunks_of(whole, calling.get("streamFunctionCallArguments"))

    def part(self, block):
        if block["type"] == "tool_use":
            named = {"id": block["id"]} if self.server.gives_ids else {}
            return {"functionCall": {"name": block["name"], "args": block["input"], **named}}
        return {"text": block["thinking"], "thought": True} if block["type"] == "thinking" else {"text": block["text"]}

    def reply(self, blocks, **options):
        if self.seen.api != "gemini":
            super().reply(blocks, **options)
            return
        whole, chunks = self.forms(blocks)
        if self.seen.streamed:
            content = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks)
            self.answer(200, content.encode(), {"content-type": "text/event-stream"})
        else:
            self.answer(200, json.dumps(whole).encode())


class Model(fake_model.Model):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
        self.gives_ids = False  # a call's id is optional in this API
        self.signed, self.unfinished = {}, {}
