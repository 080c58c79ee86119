"""What OpenAI's two APIs have in common."""

from abc import ABC, abstractmethod
from itertools import takewhile

from replay.apis.base import Dialect, Flagged, tool_name
from replay.apis.parts import masked, tidy_settings
from replay.model.turns import SYSTEM_ROLES
from replay.model.usage import Extras, Usage, reported
from replay.values import Json, Object, as_count, as_text, loads_or_text

TICKS_IN_A_DOLLAR = 10**10
ADDITIONAL_TOOLS = "additional_tools"  # an item of the history that defines tools. Codex has all of its tools in one


class OpenAI(Dialect, ABC):
    provider = "openai"
    usage_fields: tuple[str, str]
    # `provider` holds OpenRouter's rules on who may see a request.
    privacy_settings = ("store", "prompt_cache_retention", "safety_identifier", "user", "service_tier", "provider")

    def split(self, body: Object) -> tuple[Object, list[Object]]:
        settings, history = tidy_settings(body, self.history_field), self.history(body)
        if system := leading_system(history):
            settings["system"] = [self.normalise(message) for message in system]
        return without_tool_credentials(settings), history[len(system) :]

    def join(self, settings: Object, messages: list[Object]) -> Object:
        rest = {name: value for name, value in settings.items() if name != "system"}
        return {**rest, self.history_field: [*settings.get("system", ()), *messages]}

    def secrets(self, body: Object) -> list[str]:
        items = (each for each in self.history(body) if each.get("type") == ADDITIONAL_TOOLS)
        tools = [tool for each in (body, *items) for tool in each.get("tools") or ()]
        headers = [value for tool in tools for value in (tool.get("headers") or {}).values()]
        return [as_text(value) for value in (*headers, *(tool.get("authorization") for tool in tools))]

    def needs_structure(self, settings: Object) -> bool:
        form = settings.get("response_format") or (settings.get("text") or {}).get("format") or {}
        choice = settings.get("tool_choice") or settings.get("function_call") or "auto"
        if isinstance(choice, dict):  # one tool, or a choice of some
            choice = choice.get("allowed_tools", choice).get("mode", "required")
        return form.get("type", "text") != "text" or choice not in ("auto", "none")

    def restricted(self, body: Object, withheld: list[str], left: list[str], host: str | None) -> Flagged | None:
        choice, tools = body.get("tool_choice") or "auto", body.get("tools") or []
        if isinstance(choice, dict):  # the agent's own list of allowed tools, which its server must therefore know
            allowed = choice.get("allowed_tools", choice)
            fewer = allowed | {"tools": [tool for tool in allowed["tools"] if tool_name(tool) in left]}
            return body | {"tool_choice": fewer if allowed is choice else choice | {"allowed_tools": fewer}}, None
        # Servers that copy the API ignore `allowed_tools`, or reject it.
        named = {tool_name(tool): _reference_to(tool) for tool in tools if tool.get("type") in ("function", "custom")}
        if not f".{host}".endswith(".api.openai.com") or not named.keys() >= {*left, *map(tool_name, tools)}:
            return None
        allowed = {"mode": choice, "tools": [named[name] for name in named if name not in withheld]}
        spelt = {"allowed_tools": allowed} if self.history_field == "messages" else allowed
        return body | {"tool_choice": {"type": "allowed_tools", **spelt}}, None

    def usage(self, reply: Object) -> Usage | None:
        usage = reply.get("usage")
        if not usage:
            return None
        sent, received = self.usage_fields
        details = usage.get(f"{sent}_details") or {}
        total = as_count(usage.get(sent))
        read = min(total, as_count(details.get("cached_tokens")))
        written = min(total - read, as_count(details.get("cache_write_tokens")))
        # xAI and Gemini count reasoning in the total, but not in the output.
        output = max(as_count(usage.get(received)), _number(usage.get("total_tokens")) - total if total else 0)
        return reported(Usage(total, int(output), read, written))

    def with_usage(self, reply: Object, usage: Usage, dollars: float | None) -> Object:
        sent, received = self.usage_fields
        counts = {sent: usage.input_tokens, received: usage.output_tokens, "total_tokens": usage.total}
        details = {f"{sent}_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}}
        return {**reply, "usage": reply["usage"] | counts | details | ({"cost": dollars} if dollars else {})}

    def extras(self, reply: Object) -> Extras:
        usage = reply.get("usage") or {}
        units, unmetered = self.tool_charges(reply)
        for side, name in zip(("input", "output"), self.usage_fields, strict=True):
            units[f"{side}_audio_tokens"] = as_count((usage.get(f"{name}_details") or {}).get("audio_tokens"))
        if usage.get("num_sources_used"):  # xAI
            unmetered.append("web searches")
        return Extras.of((), units, {"service_tier": as_text(reply.get("service_tier"))}, unmetered)

    @abstractmethod
    def tool_charges(self, reply: Object) -> tuple[dict[str, int], list[str]]:
        """The `units` and the `unmetered` of the tools that the provider ran."""

    def reported_cost(self, reply: Object) -> float | None:
        usage = reply.get("usage") or {}
        if usage.get("is_byok"):
            return None  # OpenRouter then reports only its own fee
        cost = usage.get("cost")
        dollars = _number(cost.get("total_cost") if isinstance(cost, dict) else cost)
        return dollars or _number(usage.get("cost_in_usd_ticks")) / TICKS_IN_A_DOLLAR or None

    def error_body(self, message: str) -> Object:
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}


def _number(value: Json) -> float:
    """A figure that servers spell in their own ways. What is no plain amount counts as none."""
    return value if type(value) in (int, float) and 0 < value < 1e15 else 0


def _reference_to(tool: Object) -> Object:
    kind, name = tool["type"], {"name": tool_name(tool)}
    return {"type": kind, kind: name} if kind in tool else {"type": kind, **name}


def leading_system(history: list[Object]) -> list[Object]:
    """The messages that set the model up before the conversation begins: instructions, and lists of tools."""
    return list(takewhile(_sets_up, history))


def _sets_up(message: Object) -> bool:
    return message.get("type") == ADDITIONAL_TOOLS or (message.get("role") in SYSTEM_ROLES and "content" in message)


def offered_tools(settings: Object) -> list[Object]:
    """The tools that a request begins with, in any API that lists them under `tools`."""
    system, own = settings.get("system"), settings.get("tools") or []
    items = [each for each in system if isinstance(each, dict)] if isinstance(system, list) else []
    added = [tool for each in items if each.get("type") == ADDITIONAL_TOOLS for tool in each.get("tools") or ()]
    return [*(own if isinstance(own, list) else [own]), *added]


def without_tool_credentials(holder: Object) -> Object:
    if "tools" not in holder:
        return holder
    return {**holder, "tools": [masked(tool, "authorization", "headers") for tool in holder["tools"]]}


def arguments(value: Json) -> Json:
    """A call's arguments. They come as JSON text, which stays text if it is invalid."""
    return loads_or_text(value or "{}") if isinstance(value, str | None) else value
