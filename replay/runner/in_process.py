"""For an agent in this process: where its clients' calls go, and which of them are brought to the proxy."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from replay.apis.providers import BASE_URLS, PROVIDERS
from replay.errors import UsageError
from replay.runner.upstream import upstreams_for

# For each base URL of an earlier run's proxy, its provider and upstream. A client made in that run still points there.
_earlier: dict[str, tuple[str, str]] = {}


def provider_of(client: object) -> str:
    sdks = {each.sdk: name for name, each in PROVIDERS.items() if each.sdk}
    for sdk, provider in sdks.items():
        if any(f"{kind.__module__}.".startswith(f"{sdk}.") for kind in type(client).__mro__):
            return provider
    raise UsageError(f"client= takes a client of {' or '.join(sdks)}, and not a {type(client).__name__}")


def _options_of(client: object) -> Any:
    return PROVIDERS[provider_of(client)].options_of(client)


def upstreams_of(clients: Sequence[Any], given: str | None) -> dict[str, str]:
    known: dict[str, str] = {}
    for client in clients:
        provider, url = provider_of(client), str(_options_of(client).base_url).rstrip("/")
        url = _earlier[url][1] if url in _earlier else url
        if known.setdefault(provider, url) != url and given is None:
            raise UsageError(f"the {provider} clients have different base URLs, and a run has one; record them apart")
    return upstreams_for(given, known)


def reroutes(urls: Mapping[str, str], upstreams: Mapping[str, str], playing: bool) -> dict[str, str]:
    """For each base URL whose requests belong to this run, its place on the proxy.

    A live run takes only those that were bound for its own upstream, so that no key goes to another server.
    """
    bases = {
        url: provider
        for url, (provider, upstream) in _earlier.items()
        if playing or upstream == upstreams.get(provider)
    }
    for known in (upstreams, BASE_URLS, upstreams_for(None)) if playing else (upstreams,):
        bases |= {url: provider for provider, url in known.items() if url and url not in bases}
    _earlier.update((url, (provider, upstreams[provider])) for provider, url in urls.items())
    return {base: urls[provider] for base, provider in bases.items() if provider in urls}


def model_endpoints(urls: Mapping[str, str]) -> dict[str, str]:
    """In play no model call may leave, whatever its host: for each endpoint, its URL on the proxy."""
    return {end: url + path for provider, url in urls.items() for end, path in PROVIDERS[provider].any_host().items()}


@contextmanager
def redirected(
    clients: Iterable[Any], variables: Mapping[str, str], urls: Mapping[str, str], dummy: str | None
) -> Iterator[None]:
    """Point the environment, and clients that exist already, at the proxy."""
    with ExitStack() as stack:
        for name, value in variables.items():
            before = os.environ.get(name)
            stack.callback(os.environ.pop if before is None else os.environ.__setitem__, name, before)  # type: ignore[arg-type]
            os.environ[name] = value
        for client in clients:
            options = _options_of(client)
            for name, change in (("base_url", urls.get(provider_of(client))), ("api_key", dummy)):
                if change and hasattr(options, name):
                    stack.callback(functools.partial(setattr, options, name, getattr(options, name)))
                    setattr(options, name, change)
        yield


@contextmanager
def working_in(copy: Path) -> Iterator[None]:
    """Work in a fork's copy of the workspace, while imports still come from the user's folder."""
    paths, sys.path[:] = list(sys.path), [str(Path(entry).absolute()) for entry in sys.path]
    try:
        with chdir(copy):
            yield
    finally:
        sys.path[:] = paths
