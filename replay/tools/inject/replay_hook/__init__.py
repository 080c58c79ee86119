"""The tool hook: asks the proxy, before each run of a tool function, whether it may run."""

from __future__ import annotations

import atexit
import os
import sys
from types import TracebackType

from . import detours, launches, link, loading, programs


def hush_rejections() -> None:
    """An agent that the proxy turns away ends without a traceback, since the proxy's report follows."""
    report = sys.excepthook

    def hushed(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if link.rejection_in(error) is None:
            report(kind, error, trace)

    sys.excepthook = hushed


def connect_from_environment() -> None:
    if link.current is None and link.URL_VARIABLE in os.environ:
        line = link.current = link.Link(os.environ[link.URL_VARIABLE])
        paths, sdks = os.environ.get(link.PATHS_VARIABLE, ""), os.environ.get(link.SDKS_VARIABLE, "")
        line.is_for_a_model, line.variables = detours.by_signs(paths, sdks), programs.run_variables()
        atexit.register(launches.exiting)
        if notice := os.environ.get(link.STARTING_VARIABLE):
            from . import reading

            reading.watch(notice, lambda name: line.ask("reads", name=name))
        loading.install(os.environ.get(link.NAMES_VARIABLE, "").split(), os.environ.get(link.HOME_VARIABLE))
        if link.FRAMEWORKS_VARIABLE in os.environ:
            from .attaching import Attachment

            Attachment(bool(os.environ[link.FRAMEWORKS_VARIABLE])).watch()
