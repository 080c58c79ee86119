"""What OpenAI's two APIs have in common."""

from abc import ABC
from itertools import takewhile

from replay.dialects.base import Dialect, masked, tidy, tidy_settings
from replay.run import Usage
from replay.values import Object, as_count, as_text


class OpenAI(Dialect, ABC):
    provider = "openai"
    usage_fields: tuple[str, str]

    def split(self, body: Object) -> tuple[Object, list[Object]]:
        settings, history = tidy_settings(body, self.history_field), self.history(body)
        if system := leading_system(history):
            settings["system"] = [self.normalise(message) for message in system]
        if "tools" in settings:
            settings["tools"] = [masked(tool, "authorization", "headers") for tool in settings["tools"]]
        return settings, history[len(system) :]

    def join(self, settings: Object, messages: list[Object]) -> Object:
        rest = {name: value for name, value in settings.items() if name != "system"}
        return {**rest, self.history_field: [*settings.get("system", ()), *messages]}

    def normalise(self, message: Object) -> Object:
        normal: Object = tidy(message)
        return normal

    def secrets(self, body: Object) -> list[str]:
        tools = body.get("tools") or ()
        headers = [value for tool in tools for value in (tool.get("headers") or {}).values()]
        return [as_text(value) for value in (*headers, *(tool.get("authorization") for tool in tools))]

    def usage(self, reply: Object) -> Usage | None:
        usage = reply.get("usage")
        if not usage:
            return None
        sent, received = self.usage_fields
        details = usage.get(f"{sent}_details") or {}
        total = as_count(usage.get(sent))
        read = min(total, as_count(details.get("cached_tokens")))
        written = min(total - read, as_count(details.get("cache_write_tokens")))
        return Usage(total, as_count(usage.get(received)), read, written)

    def error_body(self, message: str) -> Object:
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}


def leading_system(history: list[Object]) -> list[Object]:
    return list(takewhile(lambda each: each.get("role") in ("system", "developer") and "content" in each, history))
