"""OpenAI, and servers that copy its APIs."""

from urllib.parse import urlsplit

from replay.providers.base import Provider


class OpenAIProvider(Provider):
    name = "openai"
    title = "OpenAI"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    sdk = "openai"
    unread_endpoints = ("/responses/compact", "/completions", "/batches", "/runs", "/submit_tool_outputs")
    priced_endpoints = (
        *("/images/generations", "/images/edits", "/images/variations", "/videos"),
        *("/audio/speech", "/audio/transcriptions", "/audio/translations", "/fine_tuning/jobs"),
    )

    def base_url(self, server: str) -> str:
        return server if urlsplit(server).path else f"{server}/v1"

    def path_of(self, target: str) -> str:
        return super().path_of(target).removeprefix("/v1")
