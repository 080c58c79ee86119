"""What each provider must say of itself: its addresses, its credentials, and where a request names its model."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from replay.apis import DIALECTS
from replay.apis.base import Dialect
from replay.apis.http import target_of
from replay.values import Json, Object


class Provider:
    """Where an API lives, and how a client gets in. What its messages mean is the business of a dialect."""

    name: str
    title: str
    default_url: str  # empty where each user has an address of their own
    url_variable: str  # from which its SDKs take their base URL
    other_url_variables: tuple[str, ...] = ()  # where its SDKs do not agree on one
    host_variable = ""  # picks one of its own hosts, as a region does
    key_variable: str
    stream_type: str | None = None  # the content type of its streams, where that is not the dialect's
    sdk: str | None = None  # the Python package of its clients
    beta_header: str | None = None  # switches on features that change the reply
    unread_endpoints: tuple[str, ...] = ()  # model calls that no dialect reads
    priced_endpoints: tuple[str, ...] = ()  # other calls that cost money, but for embeddings
    lookups: tuple[str, ...] = ()  # clients cache their answers across threads, so how often they are asked varies

    # How its calls are told from other traffic. A path is a regular expression for the end of a URL's path, and what
    # comes before the match is the base URL. JavaScript must be able to read all but `own_paths`.
    hosts: tuple[str, ...] = ()  # where it is known to serve models, with * for any text
    user_agents: tuple[str, ...] = ()  # texts in the User-Agent of its SDKs, which call nothing but a model's server
    model_paths: tuple[str, ...] = ()  # a POST to one is a model call on any host
    vague_paths: tuple[str, ...] = ()  # ordinary APIs have these too, so the body must be a model call's
    own_paths: tuple[str, ...] = ()  # recorded only from its SDKs, at its hosts, or at a server known to be its
    telling_paths: tuple[str, ...] = ()  # an SDK may ask for one before its first model call, so hooks report the host

    def address_in(self, value: str) -> str:
        """The URL that a value of its `url_variable` stands for."""
        return value

    @property
    def url_variables(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.url_variable, *self.other_url_variables)))

    @property
    def keys_for_play(self) -> tuple[str, ...]:
        """The variables without which its clients make no call, so that a play gives them a dummy."""
        return (self.key_variable,) if self.key_variable else ()

    def default_for(self, environment: Mapping[str, str]) -> str:
        """The base URL that its SDKs take if they are given none. It may depend on a region."""
        return self.default_url

    def is_default(self, url: str) -> bool:
        """Whether its SDKs can come to this base URL without being given it."""
        return url == self.default_url

    def base_url(self, server: str) -> str:
        """The base URL that its SDKs need for a server, which the user may have written with or without /v1."""
        return server.removesuffix("/v1")

    def path_in(self, url: str) -> str:
        """The end of a user's address that belongs to the API's paths, and so not to the base URL."""
        return ""

    def url(self, base: str, path: str) -> str:
        """Where a request goes that put this path after the base URL."""
        return base + path

    def path_of(self, target: str) -> str:
        """What its SDKs put after the base URL for a target such as "POST /v1/messages"."""
        return target.partition(" ")[2]

    def path_for(self, dialect: Dialect, model: str) -> str:
        """What its SDKs put after the base URL for a model call that is not streamed."""
        return dialect.endpoint

    def needs_key(self, upstream: str) -> bool:
        """Whether a server is known to turn away calls with no key. One of the user's own may take them."""
        return urlsplit(upstream).hostname == urlsplit(self.default_url).hostname

    def credentials(self, environment: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
        """The headers that its SDKs make of these variables to get in. There are none if no key is set."""
        return bearer(environment.get(self.key_variable))

    def with_key(self, path: str, environment: Mapping[str, str]) -> str:
        """A recorded path with today's key, if it had one."""
        return path

    def common_path(self, path: str) -> str:
        """A request's path without what only says where the API is installed. Plays compare this."""
        return path

    def target_for(self, method: str, path: str, query: str, body: Json) -> str:
        """What a request is for. `body` counts only where one path takes several APIs."""
        return target_of(method, self.common_path(path), query)

    def options_of(self, client: Any) -> Any:
        """The object in which one of its SDK's clients keeps `base_url`."""
        return client

    def from_wire(self, path: str, body: Object) -> Object:
        """A model call's body with its `model`, wherever the provider has that named."""
        return body

    def to_wire(self, path: str, body: Object) -> tuple[str, Object]:
        """The path and body that `from_wire` stands for."""
        return path, body

    def with_beta(self, body: Object, flag: str) -> Object:
        """A body with a beta switched on, where that takes no `beta_header`."""
        return body

    def with_model(self, path: str, model: str) -> str:
        """The path of the same call to another model."""
        return path

    def header_for_agent(self, name: str, value: str, proxy_url: str) -> str:
        """A response's header, with any address that the client will follow moved to the proxy."""
        return value

    def error_body(self, message: str) -> Object:
        """An error in the shape that its SDKs expect."""
        return next(each for each in DIALECTS.values() if each.provider == self.name).error_body(message)


def header(name: str, value: str | None) -> dict[str, str]:
    return {name: value} if value else {}


def bearer(token: str | None) -> dict[str, str]:
    return header("Authorization", token and f"Bearer {token}")
