"""Tells a call to a model's server from other traffic, by its path and body, on any host and under any prefix.

Each provider brings its own hosts and paths: see `Provider`.
"""

import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from replay.apis import dialect_for
from replay.apis.provider import Provider
from replay.apis.providers import OTHER, PROVIDERS
from replay.values import Json

PROMPT_FIELDS = ("messages", "prompt", "contents", "input")
VERSION = r"/v\d\w*(?=/)"
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Server(NamedTuple):
    """A base URL at which a provider's API is known to be."""

    provider: str
    base: str


class Route(NamedTuple):
    """Where a call to a model's server is addressed. Its URL is `base + path`, and then its query."""

    provider: str
    base: str  # with no user or password
    path: str
    is_model_call: bool  # and not a list of models, an upload or the like

    @property
    def server(self) -> Server:
        return Server(self.provider, self.base)


def route_of(method: str, url: str, body: Json, servers: Collection[Server] = (), client: str = "") -> Route | None:
    """The route of a request that is to be recorded and played, or None for other traffic, which is never stored.

    `body` is the request's JSON, if it has any, and `client` its User-Agent. `servers` are those that the settings
    name, and those that the run has made a model call to.
    """
    parts = urlsplit(url)
    if "/oauth/" in parts.path:  # a login is all credentials
        return None
    request = _Addressed(method.upper(), origin_of(parts), parts.hostname or "", parts.path, body, client)
    named = {Server(provider, base) for provider, given in servers for base in _spellings(provider, given)}
    claims = [claim for provider in _providers_with(parts.path) for claim in _claims(provider, request, named)]
    if claims:
        return max(claims, key=lambda claim: claim.strength).route
    return _under_a_server(request, named) or _of_another_api(request)


def is_model_host(host: str) -> bool:
    """Whether a host, given with no port, is one that a provider is known to serve models at."""
    return any(_is_host_of(provider, host) for provider in PROVIDERS.values())


def model_paths() -> str:
    """A regular expression, for Python and JavaScript, that is found in the path of what may go to a model's server."""
    patterns = (each for provider in PROVIDERS.values() for each in (*provider.model_paths, *provider.telling_paths))
    vague = (each for provider in PROVIDERS.values() for each in provider.vague_paths)
    return re.sub(r"\(\?P<\w+>", "(?:", f"(?:{'|'.join(dict.fromkeys((*patterns, *vague)))})/?$")


def model_sdks() -> str:
    """A regular expression that is found in the User-Agent of a provider's SDK."""
    return "|".join(re.escape(name) for provider in PROVIDERS.values() for name in provider.user_agents)


def asks_a_model(body: Json) -> bool:
    """Whether a body names a model and gives it something to work on. Gemini's contents are known without a name."""
    contents = body.get("contents") if isinstance(body, dict) else None
    if isinstance(contents, list) and any(isinstance(each, dict) and "parts" in each for each in contents[:1]):
        return True
    return _names_a_model(body) and any(name in body for name in PROMPT_FIELDS)


def origin_of(parts: SplitResult) -> str:
    """A URL's scheme, host and port in one spelling, with no user or password."""
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(DEFAULT_PORTS.get(parts.scheme, ""))
    return f"{parts.scheme}://{host}"


class _Addressed(NamedTuple):
    method: str
    origin: str
    host: str
    path: str
    body: Json
    client: str

    def route(self, provider: str, start: int, is_model_call: bool) -> Route:
        """The route whose base URL ends where the path's character `start` is."""
        return Route(provider, self.origin + self.path[:start], self.path[start:], is_model_call)

    def is_from_sdk_of(self, provider: Provider) -> bool:
        return any(name in self.client for name in provider.user_agents)


class _Claim(NamedTuple):
    """One way to read a request. The strongest counts."""

    strength: tuple[int, ...]
    route: Route


@lru_cache(maxsize=256)
def _providers_with(path: str) -> list[Provider]:
    """Those that have an endpoint which a path ends in. An agent asks for the same few paths again and again."""
    return [
        provider
        for provider in PROVIDERS.values()
        if _endings((*provider.model_paths, *provider.vague_paths, *provider.own_paths), path)
    ]


@lru_cache(maxsize=1024)
def _endings(patterns: tuple[str, ...], path: str) -> list[re.Match[str]]:
    return [found for each in patterns if (found := re.search(f"(?:{each})/?$", path))]


def _claims(provider: Provider, request: _Addressed, named: Collection[Server]) -> Iterator[_Claim]:
    at_own_host = _is_host_of(provider, request.host)
    is_post = request.method == "POST"
    # A provider's host may have web pages too, and those have no version in their paths.
    is_own_api = request.is_from_sdk_of(provider) or (at_own_host and bool(re.search(VERSION, request.path)))
    for patterns, holds_anywhere, holds_at_its_server in (
        (provider.model_paths, is_post, True),
        (provider.vague_paths, is_post and _has_a_prompt(request.body), _names_a_model(request.body)),
        (provider.own_paths, False, True),
    ):
        for found in _endings(tuple(patterns), request.path):
            has_dialect = _has_dialect(request, provider, found[0])
            route = request.route(provider.name, found.start(), has_dialect or asks_a_model(request.body))
            is_named = route.server in named
            if holds_anywhere or (holds_at_its_server and (is_own_api or is_named)):
                # One server may speak several APIs, each with a list of models. Then only the client tells which.
                told_by_client = request.is_from_sdk_of(provider) and not has_dialect
                strength = has_dialect, told_by_client, is_named, at_own_host, holds_anywhere, len(route.path)
                # One SDK's name may hold another's, as "BedrockOpenAI/" does.
                client_name = max((len(name) for name in provider.user_agents if name in request.client), default=0)
                yield _Claim((*strength, client_name), route)


def _under_a_server(request: _Addressed, named: Collection[Server]) -> Route | None:
    """An endpoint that we do not know, at a server that we do. The server may also have an API for the tools."""
    defaults = (Server(name, provider.default_url) for name, provider in PROVIDERS.items() if provider.default_url)
    for provider, base in sorted({*named, *defaults}, key=lambda server: (-len(server.base), server.provider)):
        is_for_a_model = request.is_from_sdk_of(PROVIDERS[provider]) or _names_a_model(request.body)
        if is_for_a_model and (request.origin + request.path).startswith(f"{base}/"):
            start = len(base) - len(request.origin)
            has_dialect = _has_dialect(request, PROVIDERS[provider], request.path[start:])
            return request.route(provider, start, has_dialect or asks_a_model(request.body))
    return None


def _of_another_api(request: _Addressed) -> Route | None:
    """A model call in an API that has no dialect."""
    if request.method != "POST" or not asks_a_model(request.body):
        return None
    version = re.search(VERSION, request.path)
    return request.route(OTHER, version.start() if version else 0, is_model_call=True)


def _has_dialect(request: _Addressed, provider: Provider, path: str) -> bool:
    return dialect_for(provider.target_for(request.method, path, "", request.body)) is not None


def _names_a_model(body: Json) -> bool:
    return isinstance(body, dict) and isinstance(body.get("model"), str)


def _has_a_prompt(body: Json) -> bool:
    """Whether a body is a model call's, at a path that suggests one. It may only continue what the server keeps."""
    if not isinstance(body, dict):
        return False
    return asks_a_model(body) or "previous_response_id" in body or {"max_tokens", "messages"} <= body.keys()


@lru_cache(maxsize=1024)
def _is_host_of(provider: Provider, host: str) -> bool:
    return any(fnmatchcase(host.lower().removesuffix("."), pattern) for pattern in provider.hosts)


@lru_cache(maxsize=256)
def _spellings(provider: str, base: str) -> set[str]:
    """A base URL as it was given, and as the provider's own SDKs would have it."""
    parts = urlsplit(base)
    given = origin_of(parts) + parts.path.rstrip("/")
    return {given, PROVIDERS[provider].base_url(given)}
