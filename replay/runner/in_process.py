"""For an agent in this process: which of its requests are the run's, and what a block changes around it."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replay.apis.providers import PROVIDERS
from replay.apis.routing import model_paths
from replay.errors import UsageError
from replay.runner.git_state import OF_ANOTHER_REPOSITORY
from replay.runner.proxied_run import ProxiedRun
from replay.runner.url_variables import DUMMY_KEY
from replay.values import TooDeepError, loads

if TYPE_CHECKING:
    from replay.tools.inject.replay_hook.detours import Outgoing


def provider_of(client: object) -> str:
    sdks = {each.sdk: name for name, each in PROVIDERS.items() if each.sdk}
    for sdk, provider in sdks.items():
        if any(f"{kind.__module__}.".startswith(f"{sdk}.") for kind in type(client).__mro__):
            return provider
    raise UsageError(f"client= takes a client of {' or '.join(sdks)}, and not a {type(client).__name__}")


def _options_of(client: object) -> Any:
    return PROVIDERS[provider_of(client)].options_of(client)


def base_urls_of(clients: Iterable[Any]) -> dict[str, str]:
    """By provider, where these clients send their calls."""
    return {provider_of(client): str(_options_of(client).base_url).rstrip("/") for client in clients}


def is_for(run: ProxiedRun, request: "Outgoing") -> bool:
    """Whether a request must go to the proxy. Any other keeps to its own way, where vcrpy may record it."""
    if run.takes(request.method, request.url, None, request.headers):
        return True
    if request.method != "POST":
        return False
    if request.body is None:  # only the proxy will see it
        return request.has_unseen_json or bool(re.search(model_paths(), request.path))
    try:
        return run.takes(request.method, request.url, loads(bytes(request.body)), request.headers)
    except (TooDeepError, ValueError):  # it may be compressed
        return bool(re.search(model_paths(), request.path))


@contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in variables.items():
            before = os.environ.get(name)
            stack.callback(os.environ.pop if before is None else os.environ.__setitem__, name, before)  # type: ignore[arg-type]
            os.environ[name] = value
        yield


@contextmanager
def with_variables_for_programs(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables that programs inherit, but that `os.environ` lacks: a client would keep them past the block."""
    try:
        for name, value in variables.items():
            os.putenv(name, value)
        yield
    finally:
        for name in variables:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)


@contextmanager
def with_dummy_keys(clients: Iterable[Any], keeps_real: bool) -> Iterator[None]:
    """A client that was made with no key would refuse to ask a play. With `keeps_real`, others keep their key."""
    with ExitStack() as stack:
        for options in map(_options_of, clients):
            has_own = getattr(options, "api_key", None) or getattr(options, "auth_token", None)
            if hasattr(options, "api_key") and not (keeps_real and has_own):
                stack.callback(setattr, options, "api_key", options.api_key)
                options.api_key = DUMMY_KEY
        yield


@contextmanager
def working_in(copy: Path) -> Iterator[None]:
    """Work in a fork's copy of the workspace, while imports still come from the user's folder."""
    paths, sys.path[:] = list(sys.path), [str(Path(entry).absolute()) for entry in sys.path]
    of_git = {name: os.environ.pop(name) for name in OF_ANOTHER_REPOSITORY if name in os.environ}
    try:
        with chdir(copy):
            yield
    finally:
        os.environ.update(of_git)
        sys.path[:] = paths
