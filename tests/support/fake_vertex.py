"""The scripted model as Vertex AI and Foundry serve it, with their rules. It shares no code with replay."""

import io
import json
import re

import fake_gemini

CLAUDE = re.compile(
    r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(?P<model>[^/:]+):(?P<method>\w+)",
)
TOKEN = "a-token-from-the-scripted-login"


def as_messages(found, body, headers):
    """Raises AssertionError unless Vertex takes the request. Gives it as Anthropic's own API has it."""
    assert headers.get("authorization", "").startswith("Bearer "), "no OAuth token"
    assert body.pop("anthropic_version", None), "anthropic_version is required"
    assert found["method"] == ("streamRawPredict" if body.get("stream") else "rawPredict"), "the wrong method"
    if found["model"] == "count-tokens":
        assert "model" in body, "model is required"
        return "/v1/messages/count_tokens", body
    assert "model" not in body, "model: Extra inputs are not permitted"
    return "/v1/messages", body | {"model": found["model"]}


class Handler(fake_gemini.Handler):
    def do_POST(self):
        path = self.path.partition("?")[0]
        self.server.asked.append((path, self.headers.get("authorization") or self.headers.get("x-api-key")))
        if path == "/token":
            self.rfile.read(int(self.headers["content-length"]))
            self.answer(200, json.dumps({"access_token": TOKEN, "expires_in": 3600}).encode())
        elif found := CLAUDE.fullmatch(path):
            self.claude(found)
        elif path.startswith("/anthropic/") and not self.headers.get("anthropic-version"):
            self.refuse("anthropic-version is required")
        else:
            super().do_POST()

    def claude(self, found):
        given = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            self.path, body = as_messages(found, given, self.headers)
        except AssertionError as error:
            self.refuse(str(error))
            return
        content, connection = json.dumps(body).encode(), self.rfile
        self.headers.replace_header("content-length", str(len(content)))
        self.rfile = io.BytesIO(content)
        super().do_POST()
        self.rfile = connection

    def refuse(self, message):
        self.answer(400, json.dumps({"error": {"code": 400, "message": message}}).encode())
        self.close_connection = True


class Model(fake_gemini.Model):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
        self.asked = []  # each POST's path and credential
