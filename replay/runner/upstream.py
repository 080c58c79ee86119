"""Where live calls go."""

import os
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from replay.apis.providers import OTHER, PROVIDERS, provider_of
from replay.apis.routing import Server
from replay.engine.plan import Plan
from replay.errors import UpstreamError, UsageError
from replay.model.entries import Exchange
from replay.model.run import Run, header_of
from replay.runner.own_proxy import Origin, own_proxy_for
from replay.runner.url_variables import agents_settings

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def upstreams_for(given: str | None, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Each provider's base URL, as its SDK would have it. `known` are those of clients that exist already."""
    if given is not None:
        server = _checked(given, "--upstream")
        return {name: provider.base_url(server) for name, provider in PROVIDERS.items() if name != OTHER}
    return {name: url for name in PROVIDERS if (url := _own_upstream(name, (known or {}).get(name)))}


def _own_upstream(name: str, known: str | None = None) -> str:
    provider = PROVIDERS[name]
    variable = next(filter(os.environ.get, provider.url_variables), provider.url_variable)
    given = os.environ.get(variable)
    url = known or (given and provider.address_in(given))
    return _checked(url, variable) if url else provider.default_for(os.environ)


def _checked(url: str, origin: str) -> str:
    try:
        parts = urlsplit(url)
        valid = bool(Origin.of(url)) and parts.port != 0 and not parts.query
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{origin} is no base URL; write it like http://127.0.0.1:8080")
    return url.rstrip("/")


def public(url: str) -> str:
    """A URL without its user and password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def unreachable(url: str, cause: object) -> UpstreamError:
    return UpstreamError(
        f"the model's server at {public(url)} cannot be reached ({cause}). Start it, or check --upstream"
    )


def check_reachable(url: str) -> None:
    parts = urlsplit(url)
    if own_proxy_for(Origin.of(url), os.environ) is None:
        port = parts.port or (443 if parts.scheme == "https" else 80)
        try:
            socket.create_connection((parts.hostname, port), timeout=10).close()
        except OSError as error:
            raise unreachable(url, error.strerror or error) from None


def recorded_servers(tape: Run) -> set[Server]:
    """The servers that a recording's model calls went to."""
    model_calls = (each for each in tape.all(Exchange) if each.request.is_model_call)
    return {Server(provider_of(each).name, each.server) for each in model_calls if each.server}


def check_same_host(tape: Run, upstreams: Mapping[str, str], own_agent: bool = True) -> None:
    """Raise if, for want of a setting, a fork would call a provider's own host and its recording did not."""
    for name, base in sorted(recorded_servers(tape)):
        provider = PROVIDERS[name]
        if own_agent and not _has_lost_its_address(tape, Server(name, base)):
            continue
        how = " or ".join(filter(None, (provider.host_variable, provider.url_variable, "--upstream URL")))
        if name not in upstreams:
            raise UsageError(
                f"{tape.source} was recorded against {provider.title}. Say where the fork should go with {how}"
            )
        is_default = provider.is_default(upstreams[name]) and not any(map(os.environ.get, provider.url_variables))
        is_chosen = provider.is_default(base) and os.environ.get(provider.host_variable)
        was, now = _host(base), _host(upstreams[name])
        if is_default and not is_chosen and was != now:
            raise UsageError(
                f"{tape.source} was recorded against {was!r:.80}, and the fork would call {now}. "
                f"Say where it should go with {how}"
            )


def _has_lost_its_address(tape: Run, server: Server) -> bool:
    """Whether the agent came to a server by --upstream or by a variable, and today has no such variable."""
    header, provider = header_of(tape), PROVIDERS[server.provider]
    was_set = (header.upstreams or {}).get(server.provider, provider.default_url)
    if provider.is_default(was_set):  # only a `.env` file can have moved it
        was_told = any(name in (header.variables or ()) for name in provider.url_variables)
    else:
        was_told = _host(was_set) == _host(server.base)
    return was_told and agents_settings().keys().isdisjoint(provider.url_variables)


def _host(url: str) -> str:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return url
    return LOOPBACK[0] if host in LOOPBACK else host


def served_upstreams(plan: Plan, given: Mapping[str, str]) -> dict[str, str]:
    """The providers that a run serves, each with its upstream. A play calls none, and so serves them all."""
    return dict(given) if plan.calls_model else dict.fromkeys(PROVIDERS, "") | dict(given)
