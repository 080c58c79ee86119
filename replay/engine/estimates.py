"""The most that a model call can use, worked out before it is made, for the spending caps and the budget."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from replay.apis.base import Dialect
from replay.apis.openai import offered_tools
from replay.engine.ports import Incoming
from replay.model.entries import Bound, Request, Response, SpendEstimate
from replay.model.prices import ON_BEDROCK, Markup, context_window, markup
from replay.model.turns import Turn
from replay.model.usage import terms_in_path
from replay.values import SHAPE_ERRORS, Json, Object, as_count, as_text, dumps, utf8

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
    (r"nova-(micro|lite|pro)", 10_000),
    (r"o[134]\b", 100_000),
    (r"gpt-[5-9]|claude-", 128_000),
)
# Providers scale an image down, so its tokens have a limit whatever its size.
IMAGE_TOKENS = (("claude", 5000), ("gpt-4o-mini", 50_000), ("", 25_000))
TOOL_PREAMBLE_TOKENS = 600  # providers put a text of their own before tool definitions
BUILT_IN_TOOL_TOKENS = 5000  # the provider's own description of a tool that the request only names

IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
FILES = ("document", "file", "input_file", "input_audio", "audio_url", "video_url", "container_upload")
GEMINI_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
CONVERSE_FILES = ("document", "video", "audio")
STORED_CONTEXT = ("cachedContent", "prompt", "promptVariables")
# Tools that the provider runs, and then has the model read the result of, within the one call.
SERVER_TOOLS = re.compile(
    r"web_?(search|fetch)|(file|x|live|collections)_?search|google_?(search|maps)|url_?context|mcp|advisor"
    r"|code_?(execution|interpreter)|image_generation|openrouter:|browser_search|systemTool",
    re.IGNORECASE,
)
COUNTABLE_TOOLS = ("web_search", "web_fetch", "file_search")  # each use has a listed fee, or none
SERVER_SETTINGS = ("web_search_options", "search_parameters", "plugins", "mcp_servers", "fallbacks")
SEARCHING_MODELS = re.compile(r"-search-|:online$|deep-research|(^|/)sonar|groq/compound")
EMBEDDINGS = ("/embeddings", "/embed", ":embedContent", ":batchEmbedContents")
MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:?]+)")
GATEWAY_TIMEOUTS = (504, 524)  # the model may have gone on behind them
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


class SpendMeter:
    """Bounds a run's calls, and keeps those that are no turns: under way, broken off, or of another kind."""

    def __init__(self, at_listed_prices: bool = False) -> None:
        """With `at_listed_prices`, a bound allows for the rates above the standard ones that its call may pay."""
        self.in_flight: list[Bound] = []
        self._charged: list[Bound] = []
        self.turns = 0
        self._at_listed_prices = at_listed_prices

    def demand(self, dialect: Dialect, request: Request, previous: Turn | None, path: str | None = None) -> Demand:
        settings = request.settings
        model = dialect.setup(settings).model
        size, has_files = _input_tokens(dialect, request, previous, model)
        demand = Demand(model, size, dialect.output_limit(settings), max(dialect.choices(settings), 1))
        demand = _with_server_work(demand, settings)
        if not self._at_listed_prices or demand.unbounded:
            return demand
        terms = _terms_of(settings) | terms_in_path(path)
        if dearer := markup(model, terms, has_files):
            return demand._replace(markup=dearer)
        asked = " and ".join(f"{name}={value}" for name, value in terms.items())
        return demand._replace(unbounded=f"{asked}, which has no listed price")

    def estimate(self, bound: Bound, idle: bool = False) -> SpendEstimate:
        """What the caps need to judge a call with this bound now. With `idle`, calls under way are left out."""
        by_kind: dict[tuple[str, bool], Bound] = {}
        for model, sent, received in self._charged if idle else (*self._charged, *self.in_flight):
            so_far = by_kind.get((model, not received), Bound(model, 0, 0))
            by_kind[model, not received] = Bound(model, so_far.input + sent, so_far.output + received)
        return SpendEstimate(bound, self.turns, tuple(by_kind.values()))

    def begin(self, bound: Bound) -> None:
        self.in_flight.append(bound)

    def end(self, bound: Bound) -> None:
        self.in_flight.remove(bound)

    def charge(self, bound: Bound) -> None:
        """Count, for the rest of the run, a call that gave no turn."""
        self._charged.append(bound)

    def count(self, turn: Turn) -> None:
        self.turns += 1


def _input_tokens(dialect: Dialect, request: Request, previous: Turn | None, model: str) -> tuple[int, bool]:
    """A token is at least a byte, so the input is at most the last turn's tokens plus the bytes added since.

    The flag says that there is content of unknown size, which may fill the model's context window.
    """
    settings, before = request.settings, previous.exchange if previous else None
    on_server = dialect.previous_reply_id(settings) is not None
    extends = before is not None and request.base is (before.sent or before.request)
    added = request.added if extends else request.messages()
    media = _media_in(added)
    size = len(utf8(dumps(added))) + media.tokens(model)
    if not extends or request.base is None or settings is not request.base.settings:
        size += len(utf8(dumps(settings))) + TOOL_PREAMBLE_TOKENS * ("tools" in settings or "toolConfig" in settings)
        size += _built_in_tokens(settings)
    if previous and (extends or on_server):
        if previous.usage and previous.usage.input_tokens:
            size += previous.usage.total
        elif previous.outlook:
            size += previous.outlook.bound.input + previous.outlook.bound.output * on_server
    uses_stored = on_server or _names_stored_context(settings) or any(map(dialect.reference, added))
    if media.files or (uses_stored and previous is None):
        return max(size, context_window(model)), True
    return size, False


def largest_output(model: str) -> int | None:
    name = ON_BEDROCK.sub("", model.rpartition("/")[2].removeprefix("ft:"))
    return next((tokens for pattern, tokens in LARGEST_OUTPUTS if re.match(pattern, name)), None)


def may_be_charged(response: Response) -> bool:
    """Whether a call that gave no usage may have been billed."""
    if response.status is None:
        return response.fault != "unreachable"
    return response.status < 300 or response.status in GATEWAY_TIMEOUTS


def embedding_demand(incoming: Incoming) -> Demand | None:
    """The most that a request can use, if it asks for embeddings."""
    endpoint = incoming.target.partition("?")[0].rstrip("/")
    if not endpoint.endswith(EMBEDDINGS) or not isinstance(incoming.body, dict):
        return None
    in_path = MODEL_IN_PATH.search(incoming.path or endpoint)
    model = as_text(incoming.body.get("model") or (in_path and in_path[1]) or "")
    media = _media_in(incoming.body)
    size = len(utf8(dumps(incoming.body))) + media.tokens(model) + (media.files and media.files * context_window(model))
    return Demand(model, size, limit=0)


def embedding_use(bound: Bound, response: Response) -> Bound | None:
    """What a request for embeddings has used, or None if it was free."""
    if not may_be_charged(response):
        return None
    with suppress(*SHAPE_ERRORS):
        if isinstance(response.body, dict):
            return bound._replace(input=as_count(response.body["usage"]["total_tokens"]) or bound.input)
    return bound


# What a request can use beyond its own bytes: content that it only names, tools that the provider runs, dearer rates.


class Media(NamedTuple):
    """What messages hold that is not text."""

    images: int = 0
    image_bytes: int = 0
    files: int = 0  # documents, sound and video. Neither their bytes nor their names bound their tokens

    def tokens(self, model: str) -> int:
        """What to add to the bytes of the messages."""
        return self.images * next(tokens for name, tokens in IMAGE_TOKENS if name in model) - self.image_bytes


def _media_in(messages: Json) -> Media:
    images = image_bytes = files = 0
    for block in _blocks(messages):
        part = next((block[name] for name in GEMINI_MEDIA if isinstance(block.get(name), dict)), None)
        is_image = block.get("type") in IMAGES or _is_converse_media(block, "image")
        is_file = block.get("type") in FILES or any(_is_converse_media(block, kind) for kind in CONVERSE_FILES)
        if is_image or (part and as_text(part.get("mimeType")).startswith("image/")):
            images += 1
            image_bytes += max((len(text) for each in _blocks(block) for text in _texts(each)), default=0)
        elif part or (is_file and not _is_plain_text(block)):
            files += 1
    return Media(images, image_bytes, files)


def _is_converse_media(block: Object, kind: str) -> bool:
    return isinstance(block.get(kind), dict) and "source" in block[kind]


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


def _names_stored_context(settings: Object) -> bool:
    return any(settings.get(name) for name in STORED_CONTEXT)


def _built_in_tokens(settings: Object) -> int:
    named = [kind for kind, _ in _tools(settings) if kind not in ("function", "custom", "toolSpec")]
    return BUILT_IN_TOOL_TOKENS * len(named)


def _terms_of(settings: Object) -> dict[str, str]:
    """The tier, speed and region that a request asks for, by the price list's names."""
    tier = settings.get("service_tier") or settings.get("serviceTier")
    speed = settings.get("speed") or settings.get("performanceConfig")
    # Converse wraps each in an object.
    tier, speed = (next(iter(each.values()), None) if isinstance(each, dict) else each for each in (tier, speed))
    asked = {"service_tier": tier, "speed": speed, "inference_geo": settings.get("inference_geo")}
    return {name: as_text(value).lower() for name, value in asked.items() if value}


def _with_server_work(demand: Demand, settings: Object) -> Demand:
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
    """Each tool with its kind. Those of Gemini and Converse have no `type`, and are known by their fields."""
    config = settings.get("toolConfig")
    tools = offered_tools(settings) or (config.get("tools") if isinstance(config, dict) else None)
    for tool in tools if isinstance(tools, list) else [tools]:
        if isinstance(tool, dict) and ("type" in tool or "name" in tool):
            yield as_text(tool.get("type") or "custom"), tool
        elif isinstance(tool, dict):
            kinds = (kind for kind, value in tool.items() if value is not None and not kind.startswith("function"))
            yield from ((kind, {}) for kind in kinds)
