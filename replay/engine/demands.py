"""What a request can use up beyond its own bytes: content that it only names, tools that the provider runs, rates."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from replay.model.entries import Bound
from replay.model.prices import Markup, context_window
from replay.values import Json, Object, as_text

LEAST_OUTPUT_TOKENS = 256  # with less to pay for, a call that sets no output limit is not worth making
ANY_MODELS_OUTPUT = 128_000
# The price list has no output sizes. The first pattern that fits counts.
LARGEST_OUTPUTS = (
    (r"gpt-3\.5|gpt-4-turbo|gpt-4o-2024-05|claude-3-(haiku|sonnet|opus)", 4096),
    (r"claude-3-5|gemini-(1\.5|2\.0)", 8192),
    (r"gpt-4o|gpt-5[\d.]*-chat", 16_384),
    (r"gpt-4\.1|claude-opus-4-[012]", 32_000),
    (r"claude-(3-7|haiku-4|sonnet-4|opus-4-5)", 64_000),
    (r"gemini-", 65_536),
    (r"o[134]\b", 100_000),
    (r"gpt-[5-9]|claude-", 128_000),
)
# Providers scale an image down, so its tokens have a limit whatever its size.
IMAGE_TOKENS = (("claude", 5000), ("gpt-4o-mini", 50_000), ("", 25_000))
BUILT_IN_TOOL_TOKENS = 5000  # the provider's own description of a tool that the request only names

IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
FILES = ("document", "file", "input_file", "input_audio", "audio_url", "video_url", "container_upload")
GEMINI_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
HELD_CONTEXT = ("cachedContent", "prompt")
# Tools that the provider runs, and then has the model read the result of, within the one call.
SERVER_TOOLS = re.compile(
    r"web_?(search|fetch)|(file|x|live|collections)_?search|google_?(search|maps)|url_?context|mcp|advisor"
    r"|code_?(execution|interpreter)|image_generation|openrouter:|browser_search",
    re.IGNORECASE,
)
COUNTABLE_TOOLS = ("web_search", "web_fetch", "file_search")  # each use has a listed fee, or none
SERVER_SETTINGS = ("web_search_options", "search_parameters", "plugins", "mcp_servers", "fallbacks")
SEARCHING_MODELS = re.compile(r"-search-|:online$|deep-research|(^|/)sonar|groq/compound")
TOOL_SEARCHES = 10  # after so many passes a provider pauses the turn


class Demand(NamedTuple):
    """The most that a call can use, for whatever output limit it is sent with."""

    model: str
    input: int
    limit: int | None  # the request's own, for all of its choices together
    choices: int = 1
    passes: int = 1  # how often the model may write within the call
    markup: Markup = Markup()
    unbounded: str | None = None  # what it asks for that has no most

    def bound(self, limit: int = LEAST_OUTPUT_TOKENS) -> Bound:
        """`limit` is for each choice, and counts only if the request has none."""
        output = limit * self.choices if self.limit is None else self.limit
        # A cassette holds a bound as tokens, so a dearer rate counts as more of them.
        sent, received = self.input * self.markup.input, output * self.passes * self.markup.output
        return Bound(self.model, math.ceil(sent), math.ceil(received))


def largest_output(model: str) -> int | None:
    name = model.rpartition("/")[2].removeprefix("ft:")
    return next((tokens for pattern, tokens in LARGEST_OUTPUTS if re.match(pattern, name)), None)


class Media(NamedTuple):
    """What messages hold that is not text."""

    images: int = 0
    image_bytes: int = 0
    files: int = 0  # documents, sound and video. Neither their bytes nor their names bound their tokens

    def tokens(self, model: str) -> int:
        """What to add to the bytes of the messages."""
        return self.images * next(tokens for name, tokens in IMAGE_TOKENS if name in model) - self.image_bytes


def media_in(messages: Json) -> Media:
    images = image_bytes = files = 0
    for block in _blocks(messages):
        part = next((block[name] for name in GEMINI_MEDIA if isinstance(block.get(name), dict)), None)
        if block.get("type") in IMAGES or (part and as_text(part.get("mimeType")).startswith("image/")):
            images += 1
            image_bytes += max((len(text) for each in _blocks(block) for text in _texts(each)), default=0)
        elif part or (block.get("type") in FILES and not _is_plain_text(block)):
            files += 1
    return Media(images, image_bytes, files)


def _blocks(value: Json) -> Iterator[Object]:
    """Every object in a value, but for the arguments of calls, which are text to the model."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            yield item
            waiting += (inner for name, inner in item.items() if name not in ("input", "args", "response"))


def _texts(block: Object) -> list[str]:
    return [value for value in block.values() if isinstance(value, str)]


def _is_plain_text(document: Object) -> bool:
    source = document.get("source")
    return isinstance(source, dict) and source.get("type") in ("text", "content")


def names_held_context(settings: Object) -> bool:
    return any(settings.get(name) for name in HELD_CONTEXT)


def built_in_tokens(settings: Object) -> int:
    named = [kind for kind, _ in _tools(settings) if kind not in ("function", "custom", "functionDeclarations")]
    return BUILT_IN_TOOL_TOKENS * len(named)


def terms_of(settings: Object) -> dict[str, str]:
    """The tier, speed and region that a request asks for, by the price list's names."""
    tier = settings.get("service_tier") or settings.get("serviceTier")
    asked = {"service_tier": tier, "speed": settings.get("speed"), "inference_geo": settings.get("inference_geo")}
    return {name: as_text(value).lower() for name, value in asked.items() if value}


def with_server_work(demand: Demand, settings: Object) -> Demand:
    """Add the passes that the provider may make by itself. After a search, one may read a whole context window."""
    if setting := next((name for name in SERVER_SETTINGS if settings.get(name) not in (None, [])), None):
        return demand._replace(unbounded=f"the setting {setting}")
    if SEARCHING_MODELS.search(demand.model):
        return demand._replace(unbounded=f"the model {demand.model}, which searches by itself")
    uses, rereads = 0, int("compact" in as_text(settings.get("context_management")))
    for kind, tool in _tools(settings):
        if kind.startswith("tool_search") and tool.get("execution") != "client":
            rereads += TOOL_SEARCHES
        elif SERVER_TOOLS.match(kind) or (kind == "shell" and "container" in as_text(tool.get("environment"))):
            most = tool.get("max_uses") or settings.get("max_tool_calls")
            if not kind.startswith(COUNTABLE_TOOLS):
                return demand._replace(unbounded=f"the server tool {kind}")
            if not isinstance(most, int) or most < 0:
                return demand._replace(unbounded=f"the server tool {kind} with no max_uses or max_tool_calls")
            uses += most
    read = demand.input * (1 + rereads) + (uses and uses * context_window(demand.model, with_search_fee=True))
    return demand._replace(input=read, passes=1 + rereads + uses)


def _tools(settings: Object) -> Iterator[tuple[str, Object]]:
    """Each tool with its kind. Gemini's have no `type`, and are known by their fields."""
    tools = settings.get("tools")
    for tool in tools if isinstance(tools, list) else [tools]:
        if isinstance(tool, dict) and ("type" in tool or "name" in tool):
            yield as_text(tool.get("type") or "custom"), tool
        elif isinstance(tool, dict):
            kinds = (kind for kind, value in tool.items() if value is not None and not kind.startswith("function"))
            yield from ((kind, {}) for kind in kinds)
