"""The hook for an agent in this very process: a notebook, a test or a script."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from replay.errors import HookError, UsageError
from replay.tools.inject.replay_hook.link import NearProxy

F = TypeVar("F", bound=Callable[..., Any])
_installed_modules: set[str] = set()  # an SDK loads thousands, which each test would go through again
_earlier_urls: list[str] = []  # a play may give a client its own address, for lack of another


def hook_module(name: str = "") -> Any:
    """A module of the hook. An agent under `record` has its own copy loaded, and a second would not share its state."""
    package = "replay_hook" if "replay_hook" in sys.modules else "replay.tools.inject.replay_hook"
    return importlib.import_module(f"{package}.{name}" if name else package)


def tool(function: F) -> F:
    """Mark a function that runs the model's tool calls. Outside a recording or a replay, this does nothing."""
    hook_module().connect_from_environment()
    wrapping = hook_module("wrapping")
    wrapper: F = wrapping.hooked(function)
    wrapping.decorated.add(wrapper)
    return wrapper


def names_for(functions: Sequence[Callable[..., Any]]) -> list[str]:
    """A name for each function by which a later run can find it: `Class.method`, with its module if two share that."""
    names = [str(each.__qualname__).rpartition("<locals>.")[2] for each in functions]
    pairs = zip(names, functions, strict=True)
    return [f"{each.__module__}:{name}" if names.count(name) > 1 else name for name, each in pairs]


def find_functions(name: str, namespaces: Sequence[Mapping[str, Any]]) -> list[FunctionType]:
    """What a name means in the nearest namespace that has it. Nothing is imported: it may come from a cassette."""
    module, _, path = name.rpartition(":")
    first, *rest = path.split(".")
    places = [vars(sys.modules[module])] if module in sys.modules else []
    for namespace in places if module else chain(namespaces, map(vars, _own_modules(namespaces))):
        found = namespace.get(first)
        for step in rest:
            found = inspect.getattr_static(found, step, None)
        # As on the command line, a bare name also means each method of that name.
        methods = (vars(each).get(first) for each in list(namespace.values()) if isinstance(each, type) and not rest)
        if functions := list(dict.fromkeys(filter(None, map(_plain_function, (found, *methods))))):
            return functions
    return []


def _own_modules(namespaces: Sequence[Mapping[str, Any]]) -> Iterator[ModuleType]:
    """The user's modules. Those that the namespaces import come first, since a suite may have several agents."""
    yield sys.modules["__main__"]
    imported = [
        getattr(value, "__name__" if type(value) is ModuleType else "__module__", None)
        for namespace in namespaces
        for value in list(namespace.values())
        if issubclass(type(value), type) or type(value) in (ModuleType, FunctionType)
    ]
    library = (sys.base_prefix + os.sep + "lib", str(Path(__file__).parent.parent) + os.sep)
    names = [name for name in list(sys.modules) if name not in _installed_modules]
    for name in sorted(names, key=lambda name: name not in imported):
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if name in sys.builtin_module_names or (file and ("-packages" in file or file.startswith(library))):
            _installed_modules.add(name)
        elif file and module:
            yield module


def _plain_function(found: object) -> FunctionType | None:
    found = getattr(found, "__func__", found)
    found = inspect.unwrap(found) if callable(found) and not isinstance(found, type) else found
    return found if isinstance(found, FunctionType) else None


@contextmanager
def hooked_in_place(found: Callable[..., Any], name: str) -> Iterator[None]:
    """Swap the function's code, so that tables and other references made earlier lead to the hook too."""
    function = _plain_function(found)
    if function is None:
        raise HookError(f"hook {found!r} is no Python function")
    undo = hook_module("wrapping").swap(function, lambda original: hook_module("wrapping").hooked(original, name))
    try:
        yield
    finally:
        undo()


@contextmanager
def dispatch_points_held(with_frameworks: bool) -> Iterator[None]:
    attachment = hook_module("attaching").Attachment(with_frameworks)
    try:
        attachment.watch()
        yield
    finally:
        attachment.undo()


@contextmanager
def linked(
    url: str,
    is_for_a_model: Callable[[Any], bool],
    variables: dict[str, str],
    proxy: NearProxy,
) -> Iterator[None]:
    """Connect the hook to a run. The arguments are those of its `Link`."""
    link, clients, wrapping = (hook_module(name) for name in ("link", "clients", "wrapping"))
    if link.current is not None:
        raise UsageError("a recording or a replay is already on in this process; end it first")
    clients.patch()
    line = link.Link(url, link.Halt)
    line.is_for_a_model, line.variables, line.earlier_urls = is_for_a_model, variables, tuple(_earlier_urls)
    line.proxy = proxy
    link.current = line
    try:
        for wrapper in list(wrapping.decorated):
            wrapping.announce(wrapper.__wrapped__, None)
        yield
    finally:
        link.current = None
        _earlier_urls.append(url)
