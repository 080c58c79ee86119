"""Wraps a function in place, so that tables and other references made earlier lead to the wrapper too."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .tracebacks import STAND_IN, hide_ours

TARGET, HIDE = "<replay: wrapper>", "<replay: hide>"
_copies: weakref.WeakKeyDictionary[FunctionType, FunctionType] = weakref.WeakKeyDictionary()


def swap(function: FunctionType, wrap: Callable[[FunctionType], Callable[..., Any]]) -> Callable[[], None]:
    """Give `wrap` a copy of the function, and make the function call what that returns. The result undoes it."""
    code, attributes = function.__code__, vars(function)
    original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    original.__kwdefaults__, original.__qualname__ = function.__kwdefaults__, function.__qualname__
    original.__annotations__ = function.__annotations__
    vars(original).update(attributes)
    wrapper = wrap(original)
    cells = "".join(f"{cell}, " for cell in code.co_freevars)
    define, wait = ("async def", "await") if inspect.iscoroutinefunction(original) else ("def", "")
    scope: dict[str, Any] = {}
    # The new code must have as many free variables as the old.
    exec(
        f"def outer({cells}):\n"
        f"  {define} hooked(*args__, **kwargs__):\n"
        f"    if False: ({cells})\n"
        f"    try: return {wait} {TARGET!r}.__call__(*args__, **kwargs__)\n"
        f"    except: {HIDE!r}.__call__(); raise\n"
        f"  return hooked",
        scope,
    )
    stand_in = scope["outer"](*code.co_freevars).__code__
    swaps: dict[object, object] = {TARGET: wrapper, HIDE: hide_ours}
    constants = tuple(swaps.get(each, each) for each in stand_in.co_consts)
    function.__code__ = stand_in.replace(co_consts=constants, co_filename=STAND_IN)
    attributes["__wrapped__"] = _copies[function] = original

    def undo() -> None:
        function.__code__ = code
        _copies.pop(function, None)
        attributes.pop("__wrapped__", None)
        attributes.update(vars(original))

    return undo


def unswapped(function: FunctionType) -> FunctionType:
    return _copies.get(function, function)


def function_behind(found: object) -> FunctionType | None:
    """The Python function that calling a method, a partial or an object runs."""
    while isinstance(found, functools.partial):
        found = found.func
    found = getattr(found, "__func__", found)
    if callable(found) and not isinstance(found, (FunctionType, type)):
        found = getattr(found, "__wrapped__", type(found).__call__)
    return found if isinstance(found, FunctionType) else None
