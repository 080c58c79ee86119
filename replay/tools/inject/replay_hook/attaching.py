"""Puts the hook on the dispatch points of each known framework, whether it is loaded already or later."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from . import link
from .frameworks import FRAMEWORKS, MCP, Framework, Point
from .tracebacks import hide_ours


class Attachment:
    """All that one run changes in the frameworks, so that it can be undone."""

    def __init__(self, with_frameworks: bool) -> None:
        """The MCP client is watched in any case."""
        self._watched = {
            name: each
            for each in (FRAMEWORKS if with_frameworks else [MCP])
            for name in (each.package, *(point.module for point in each.points))
        }
        self._undoing = ExitStack()
        self._dispatcher: Any = None
        self._found: dict[Point, bool] = {}  # for each point of a loaded module, whether it is there
        self._reported: dict[str, dict[str, Any]] = {}

    def watch(self) -> None:
        exec_module: Callable[..., None] = SourceFileLoader.exec_module

        def exec_and_attach(loader: SourceFileLoader, module: ModuleType) -> None:
            try:
                exec_module(loader, module)
            except Exception:
                hide_ours()
                raise
            if module.__name__ in self._watched:
                self._attach(module.__name__, module)

        SourceFileLoader.exec_module = exec_and_attach  # type: ignore[method-assign,assignment]
        self._undoing.callback(setattr, SourceFileLoader, "exec_module", exec_module)
        for name in self._watched:
            if module := sys.modules.get(name):
                self._attach(name, module)

    def undo(self) -> None:
        self._undoing.close()

    def _attach(self, name: str, module: ModuleType) -> None:
        from .dispatching import Dispatcher
        from .wrapping import function_behind

        self._dispatcher = self._dispatcher or Dispatcher(self._undoing)
        framework = self._watched[name]
        for point in (point for point in framework.points if point.module == name):
            found: object = module
            for step in point.function.split("."):
                found = getattr(found, "__dict__", {}).get(step)
            function = function_behind(found)
            self._found[point] = function is not None
            if function:
                self._dispatcher.attach(framework.name, point, function)
        self._report(framework)

    def _report(self, framework: Framework) -> None:
        # A package that is still loading may have no version yet, and the user's own `agents` has none.
        version = getattr(sys.modules.get(framework.package), "__dict__", {}).get("__version__")
        attached = any(self._found.get(point) for point in framework.points)
        if link.current is None or not (version or attached):
            return
        lacks = [point.function for point in framework.points if not (self._found.get(point, True) or point.optional)]
        known = version is None or str(version).partition(".")[0] in framework.majors
        status = {"version": str(version or ""), "known": known, "attached": attached, "lacks": lacks}
        if self._reported.get(framework.name) != status:
            self._reported[framework.name] = status
            with suppress(SystemExit, link.Halt):  # a process that outlives the run may still import
                link.current.ask("framework", name=framework.name, **status)
