"""Where live calls go, and how the agent is told to come to the proxy instead."""

import os
import socket
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from replay.apis import DIALECTS
from replay.apis.providers import NO_TRACES, OTHER, PROVIDERS, UNSUPPORTED
from replay.engine.plan import Plan
from replay.errors import UpstreamError, UsageError
from replay.model.entries import Exchange
from replay.model.run import Run, header_of

LOOPBACK = ("127.0.0.1", "localhost", "::1")
DUMMY_KEY = "replay-needs-no-key"


def upstreams_for(given: str | None, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Each provider's base URL, as its SDK would have it. `known` are those of clients that exist already."""
    if given is not None:
        server = _checked(given, "--upstream")
        return {name: provider.base_url(server) for name, provider in PROVIDERS.items() if name != OTHER}
    return {name: url for name in PROVIDERS if (url := _own_upstream(name, (known or {}).get(name)))}


def _own_upstream(name: str, known: str | None = None) -> str:
    provider = PROVIDERS[name]
    url = known or os.environ.get(provider.url_variable)
    return _checked(url, provider.url_variable) if url else provider.default_url


def _checked(url: str, origin: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.query
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{origin} is no base URL; write it like http://127.0.0.1:8080")
    return url.rstrip("/")


def public(url: str) -> str:
    """A URL without its user and password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def http_proxy_for(url: str) -> str | None:
    """The user's own proxy for this URL, from HTTPS_PROXY and the like."""
    parts = urlsplit(url)
    if parts.hostname in LOOPBACK:
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = None if proxy_bypass(parts.hostname or "") else proxies.get(parts.scheme, proxies.get("all"))
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


def unreachable(url: str, cause: object) -> UpstreamError:
    return UpstreamError(
        f"the model's server at {public(url)} cannot be reached ({cause}). Start it, or check --upstream"
    )


def check_reachable(url: str) -> None:
    parts = urlsplit(url)
    if http_proxy_for(url) is None:
        port = parts.port or (443 if parts.scheme == "https" else 80)
        try:
            socket.create_connection((parts.hostname, port), timeout=10).close()
        except OSError as error:
            raise unreachable(url, error.strerror or error) from None


def providers_in(run: Run) -> set[str]:
    model_calls = (each for each in run.all(Exchange) if each.request.is_model_call)
    return {each.provider or DIALECTS[each.request.api].provider for each in model_calls}


def check_same_host(tape: Run, upstreams: Mapping[str, str]) -> None:
    """Raise if a fork would call another host than its recording did, and the user has not asked for that."""
    recorded = header_of(tape).upstreams or {}
    for provider in sorted(providers_in(tape) & recorded.keys()):
        if provider not in upstreams:
            raise UsageError(
                f"{tape.source} was recorded against {PROVIDERS[provider].title}. "
                f"Say where the fork should go with {PROVIDERS[provider].url_variable} or --upstream URL"
            )
        was, now = _host(recorded[provider]), _host(upstreams[provider])
        if was != now:
            raise UsageError(
                f"{tape.source} was recorded against {was!r:.80}, and the fork would call {now}. "
                "Say where it should go with --upstream URL"
            )


def _host(url: str) -> str:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return url
    return LOOPBACK[0] if host in LOOPBACK else host


def served_upstreams(plan: Plan, given: Mapping[str, str]) -> dict[str, str]:
    """The providers that a run serves, each with its upstream. A play calls none, and so serves them all."""
    return dict(given) if plan.calls_model else dict.fromkeys(PROVIDERS, "") | dict(given)


def agent_variables(plan: Plan, run_url: str, served: Iterable[str]) -> dict[str, str]:
    """What to set in the agent's environment."""
    variables, on_tape = {}, providers_in(plan.tape) if plan.tape else set()
    for provider in map(PROVIDERS.__getitem__, served):
        # Where the address has no default, an agent may take the variable as a sign to use that provider.
        if provider.default_url or provider.name in on_tape or os.environ.get(provider.url_variable):
            variables[provider.url_variable] = f"{run_url}/{provider.name}"
    if not plan.calls_model:
        variables |= NO_TRACES | {PROVIDERS[name].key_variable: DUMMY_KEY for name in on_tape}
        for name, service in UNSUPPORTED.items():
            variables |= dict.fromkeys(service.url_variables, f"{run_url}/{name}")
    bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if bypass != "*":
        bypass = ",".join(filter(None, (bypass, LOOPBACK[0])))
    return variables | {"NO_PROXY": bypass, "no_proxy": bypass}
