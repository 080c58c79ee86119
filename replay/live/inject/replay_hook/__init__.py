"""The tool hook: asks the proxy, before each run of a tool function, whether it may run."""

from __future__ import annotations

import os

from . import link, loading


def connect_from_environment() -> None:
    if link.current is None and link.URL_VARIABLE in os.environ:
        link.current = link.Link(os.environ[link.URL_VARIABLE])
        loading.install(os.environ.get(link.NAMES_VARIABLE, "").split(), os.environ.get(link.HOME_VARIABLE))
