"""Google's Gemini API, which names the model and the streaming in the URL."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from replay.dialects.base import Dialect
from replay.dialects.gemini.generate import AS_ARRAY, PATH
from replay.dialects.gemini.history import one_spelling
from replay.errors import UsageError
from replay.providers.base import Provider, bearer, header
from replay.values import SHAPE_ERRORS, Object

STREAM, WHOLE, AS_EVENTS = "streamGenerateContent", "generateContent", "alt=sse"
KEY_IN_QUERY = re.compile(r"(?<=[?&]key=)[^&]*")


class GeminiProvider(Provider):
    name = "gemini"
    title = "Gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variable = "GEMINI_API_KEY"
    sdk = "google.genai"
    unread_endpoints = (":batchGenerateContent", ":generateAnswer", "/interactions")
    priced_endpoints = (":asyncBatchEmbedContent", ":predict", ":predictLongRunning", "/cachedContents")

    def base_url(self, server: str) -> str:
        return super().base_url(server).removesuffix("/v1beta")

    def path_for(self, dialect: Dialect, model: str) -> str:
        return self.with_model(f"/v1beta/models/unknown:{WHOLE}", model)

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        key = self._key(environment)
        # Its OpenAI-compatible endpoint takes the key as OpenAI does.
        return header("x-goog-api-key", key) if dialect.provider == self.name else bearer(key)

    def with_key(self, path: str, environment: Mapping[str, str]) -> str:
        return KEY_IN_QUERY.sub(quote(self._key(environment), safe=""), path)

    def _key(self, environment: Mapping[str, str]) -> str:
        return environment.get("GOOGLE_API_KEY") or environment.get(self.key_variable, "")  # in the SDK's order

    def options_of(self, client: Any) -> Any:
        if client.vertexai:
            raise UsageError("client= is a Vertex AI client, and replay reads only the Gemini API")
        return client._api_client._http_options

    def any_host(self) -> dict[str, str]:
        # Only the end of the URL is known, so the model is not, and the call diverges.
        return {f":{method}": f"/v1beta/models/unknown:{method}" for method in (WHOLE, STREAM)}

    def header_for_agent(self, name: str, value: str, proxy_url: str) -> str:
        # The SDK sends a file's bytes to this path on the host of its base URL, where it would lack the run's token.
        _, upload, rest = value.partition("/upload/")
        return proxy_url + upload + rest if name == "x-goog-upload-url" and upload else value

    def from_wire(self, path: str, body: Object) -> Object:
        route, _, query = path.partition("?")
        found = PATH.search(route)
        if found is None:  # its OpenAI-compatible endpoint
            return body
        body = {**body, "model": unquote(found["model"])}
        if found["method"] == STREAM:
            body["stream"] = True if AS_EVENTS in query.split("&") else AS_ARRAY
        return body

    def to_wire(self, path: str, body: Object) -> tuple[str, Object]:
        route, _, query = path.partition("?")
        found = PATH.search(route)
        if found is None:
            return path, body
        if found["method"] == STREAM and not body.get("stream"):  # a summary, in the middle of a streamed request
            query = "&".join(pair for pair in query.split("&") if pair != AS_EVENTS)
            path = route.removesuffix(STREAM) + WHOLE + (f"?{query}" if query else "")
        sent = {name: value for name, value in body.items() if name not in ("model", "stream")}
        # A reply that was put back has the model's ids, and the agent's responses to it may have others.
        with suppress(*SHAPE_ERRORS):  # what cannot be read goes as it is
            sent["contents"] = one_spelling(sent["contents"])
        return path, sent

    def with_model(self, path: str, model: str) -> str:
        found = PATH.search(path.partition("?")[0])
        if found is None:
            return path
        return path[: found.start("model")] + quote(model.removeprefix("models/"), safe="") + path[found.end("model") :]
