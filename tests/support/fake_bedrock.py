"""A scripted model that also speaks as Amazon Bedrock, and checks each request's signature.

It shares no code with replay or botocore. Brains are those of fake_model.py.
"""

import base64
import hashlib
import hmac
import io
import json
import re
import struct
import zlib
from itertools import pairwise
from urllib.parse import quote, unquote

import fake_model
import scripted_model
from fake_model import Seen, pieces

ACCESS_KEY, SECRET_KEY, SESSION_TOKEN = "AKIADUMMYDUMMYDUMMY0", "a-dummy-secret-key-0123", "a-dummy-session-token-0123"
BEARER = "a-dummy-bedrock-token-0123"
FRAMES = "application/vnd.amazon.eventstream"
PATH = re.compile(r"/model/([^/]+)/(converse|invoke)(-stream|-with-response-stream)?")
SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")
CONVERSE_FIELDS = {"messages", "system", "inferenceConfig", "toolConfig", "additionalModelRequestFields"}


def check_signature(path, headers, content, service):
    if headers["authorization"] == f"Bearer {BEARER}":
        return
    key, scope, names, signature = SIGNED.fullmatch(headers["authorization"]).groups()
    assert (key, scope.split("/")[2]) == (ACCESS_KEY, service)
    assert headers.get("x-amz-security-token", SESSION_TOKEN) == SESSION_TOKEN
    assert {"host", *(name for name in headers if name.startswith("x-amz-"))} <= set(names.split(";"))
    route, _, query = path.partition("?")
    lines = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names.split(";"))
    request = "\n".join(["POST", quote(route, safe="/~"), query, lines, names, hashlib.sha256(content).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()])
    digest = f"AWS4{SECRET_KEY}".encode()
    for step in (*scope.split("/"), text):
        digest = hmac.digest(digest, step.encode(), "sha256")
    assert digest.hex() == signature, "the signature does not match"


def frame(kind, payload, message_type="event"):
    named = {f":{message_type}-type": kind, ":content-type": "application/json", ":message-type": message_type}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    content = json.dumps(payload | {"p": "abcdefgh"}).encode()
    whole = struct.pack(">II", 16 + len(headers) + len(content), len(headers))
    whole += struct.pack(">I", zlib.crc32(whole)) + headers + content
    return whole + struct.pack(">I", zlib.crc32(whole))


def chunk(event):
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def read_converse(seen):
    """Raises AssertionError unless each call is followed by its result."""
    assert seen.body.keys() <= CONVERSE_FIELDS, f"unknown names {seen.body.keys() - CONVERSE_FIELDS}"
    seen.system = "".join(block.get("text", "") for block in seen.body.get("system", ()))
    roles = [message["role"] for message in seen.body["messages"]]
    assert ("user", "user") not in pairwise(roles), "a conversation must alternate between user and assistant roles"
    waiting = {}
    for message in seen.body["messages"]:
        blocks = message["content"]
        assert blocks, "an empty message"
        assert all(len(block) == 1 and block.get("text") != "" for block in blocks), f"a bad block in {blocks}"
        for result in (block["toolResult"] for block in blocks if "toolResult" in block):
            text = "".join(block["text"] for block in result["content"])
            seen.steps.append((*waiting.pop(result["toolUseId"]), text))
        assert not waiting, f"no result for {waiting}"
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        assert not calls or "toolConfig" in seen.body, "toolConfig must be defined"
        waiting = {call["toolUseId"]: (call["name"], call["input"]) for call in calls}
        if message["role"] == "user":
            seen.prompts += [block["text"] for block in blocks if "text" in block]
    assert not waiting, f"no result for {waiting}"


def read_invoke(seen):
    assert seen.body["anthropic_version"]
    assert not seen.body.keys() & {"model", "stream", "cache_control"}, "extra inputs are not permitted"
    if "block_binding" in seen.body.get("thinking", {}):
        assert seen.body["anthropic_beta"], "extra inputs are not permitted"
    seen.system = fake_model.text_of(seen.body.get("system"))
    fake_model.read(seen, seen.body["messages"])


def as_converse(message):
    """A reply whole, and as frames."""
    blocks, frames = [], [frame("messageStart", {"role": "assistant"})]
    for index, block in enumerate(message["content"]):
        at = {"contentBlockIndex": index}
        if block["type"] == "tool_use":
            named = {"toolUseId": block["id"], "name": block["name"]}
            blocks.append({"toolUse": named | {"input": block["input"]}})
            frames.append(frame("contentBlockStart", at | {"start": {"toolUse": named}}))
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(block["input"]))]
        elif block["type"] == "thinking":
            thought = {"text": block["thinking"], "signature": block["signature"]}
            blocks.append({"reasoningContent": {"reasoningText": thought}})
            deltas = [{"reasoningContent": {name: value}} for name, value in thought.items()]
        else:
            blocks.append({"text": block["text"]})
            deltas = [{"text": piece} for piece in pieces(block["text"])]
        frames += [*(frame("contentBlockDelta", at | {"delta": d}) for d in deltas), frame("contentBlockStop", at)]
    sent, received = message["usage"]["input_tokens"], message["usage"]["output_tokens"]
    usage = {"inputTokens": sent, "outputTokens": received, "totalTokens": sent + received}
    stop, metadata = {"stopReason": message["stop_reason"]}, {"usage": usage, "metrics": {"latencyMs": 1}}
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | metadata
    return whole, [*frames, frame("messageStop", stop), frame("metadata", metadata)]


class Handler(fake_model.Handler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.found = PATH.fullmatch(self.path)
        try:
            check_signature(self.path, headers, content, "bedrock" if "/model/" in self.path else "bedrock-mantle")
        except (AssertionError, AttributeError, KeyError) as error:
            self.refuse(403, "InvalidSignatureException", repr(error))
            return
        if self.found is None or b'"messages"' not in content:
            socket, self.rfile = self.rfile, io.BytesIO(content)
            super().do_POST()
            self.rfile = socket
            return
        seen = Seen("converse" if self.found[2] == "converse" else "anthropic", json.loads(content), headers)
        seen.model, seen.streamed = unquote(self.found[1]), bool(self.found[3])
        try:
            (read_converse if seen.api == "converse" else read_invoke)(seen)
        except (AssertionError, KeyError) as error:
            self.refuse(400, "ValidationException", repr(error))
            return
        self.seen, self.size = seen, len(content)
        self.server.seen.append(seen)
        decision = self.server.brain(seen)
        decision(self) if callable(decision) else self.reply(decision)

    def refuse(self, status, kind, message):
        self.answer(status, json.dumps({"message": message}).encode(), {"x-amzn-ErrorType": kind})

    def forms(self, blocks):
        if self.found is None:
            return super().forms(blocks)
        message = scripted_model.message(blocks, self.size)
        if self.seen.api == "converse":
            return as_converse(message)
        return message, [chunk(event) for event in scripted_model.stream(message)]

    def reply(self, blocks, **options):
        if self.found is None:
            super().reply(blocks, **options)
            return
        whole, frames = self.forms(blocks)
        self.send_frames(frames) if self.seen.streamed else self.answer(200, json.dumps(whole).encode())

    def send_frames(self, frames, between=lambda frame: None):
        self.send_response(200)
        self.send_header("content-type", FRAMES)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for each in frames:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(each), each))
            between(each)
        self.wfile.write(b"0\r\n\r\n")


class Model(fake_model.Model):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
