"""Finds a class that a cassette names, among those that the agent has loaded. Nothing is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import MemberDescriptorType
from typing import Any


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded(name: object, fits: Callable[[type], bool]) -> Any:
    """The class, if it is of the sort that `fits`. One with a finaliser would act on the cassette's data."""
    module, _, path = str(name).partition(":")
    found: object = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    if isinstance(found, type):
        choices = [found]
    else:
        # It may be local to a function, and a script is `__main__` in one run and a module in the next.
        alike = [kind for kind in _every_class() if kind.__qualname__ == path]
        choices = [kind for kind in alike if kind.__module__ == module]
        choices = choices or [kind for kind in alike if "__main__" in (module, kind.__module__)]
    return next((kind for kind in reversed(choices) if fits(kind) and not hasattr(kind, "__del__")), None)


def _every_class() -> list[type]:
    found: list[type] = [object]
    seen = {id(object)}
    for kind in found:
        children: list[type] = type.__subclasses__(kind)
        for child in children:
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def attributes_of(value: object) -> dict[str, Any]:
    """What an instance holds, in its slots too."""
    held = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return held | getattr(value, "__dict__", {})


def set_attributes(value: object, attributes: dict[str, Any]) -> None:
    """No code of the class runs, and no method or property is hidden."""
    slots = set(_slots(type(value)))
    for name, item in attributes.items():
        inherited = next((vars(kind)[name] for kind in type(value).__mro__ if name in vars(kind)), None)
        if name in slots:
            try:
                object.__setattr__(value, name, item)
            except (AttributeError, TypeError):
                continue  # read-only, in a class written in C
        elif not hasattr(inherited, "__get__") and hasattr(value, "__dict__"):
            vars(value)[name] = item


def _slots(kind: type) -> Iterator[str]:
    for each in kind.__mro__:
        for name, member in vars(each).items():
            if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__suppress_context__"):
                yield name
