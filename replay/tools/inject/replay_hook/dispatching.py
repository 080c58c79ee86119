"""The wrapper around a framework's dispatch point."""

from __future__ import annotations

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from . import link, values
from .arguments import Arguments
from .frameworks import MCP, Call, Point
from .link import is_installed
from .tool_code import ToolCode
from .tracebacks import hide_ours
from .wrapping import ReportedRun, ask_to_run, code_of, for_proxy, function_behind, swap, unswapped

PRINTED = "_print_outputs"


class _Passing(NamedTuple):
    """A call that has passed its dispatch point, and is to be held further in."""

    framework: str
    call: Call
    hold_at: list[FunctionType]


_passing: ContextVar[_Passing | None] = ContextVar("passing", default=None)
# A dry run that begins at the tool's own function. The framework's threads and logs are no side effects of the tool.
_waiting: ContextVar[link.DryRun | None] = ContextVar("waiting", default=None)


class _Invocation:
    """One call of a wrapped function. With no `function`, nothing is called and `value` stands."""

    def __init__(self, function: Callable[..., Any] | None) -> None:
        self.function = function
        self.value: Any = None


Around = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], AbstractContextManager[_Invocation]]


def _wrapper(around: Around, original: FunctionType) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with around(original, args, kwargs) as step:
            step.value = step.function and step.function(*args, **kwargs)
        return step.value

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        with around(original, args, kwargs) as step:
            step.value = step.function and await step.function(*args, **kwargs)
        return step.value

    return async_wrapper if inspect.iscoroutinefunction(original) else wrapper


class Dispatcher:
    """Holds the calls that reach the frameworks' dispatch points. `undoing` gets the way back from each change."""

    def __init__(self, undoing: ExitStack) -> None:
        self._undoing = undoing
        self._wrapped: set[FunctionType] = set()
        self._lock = threading.Lock()
        self._pools_carry = False

    def attach(self, framework: str, point: Point, function: FunctionType) -> None:
        self._wrap(function, functools.partial(self._at_point, framework, point))

    def _wrap(self, function: FunctionType, around: Around) -> None:
        with self._lock:
            if function not in self._wrapped:
                self._wrapped.add(function)
                self._undoing.callback(swap(function, functools.partial(_wrapper, around)))

    @contextmanager
    def _at_point(
        self, framework: str, point: Point, original: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[_Invocation]:
        if framework == MCP.name and (dry_run := link.dry_run.get()):
            dry_run.cut()  # the server's connection is open already, so no audit hook would see this
        step = _Invocation(original)
        call = _read(framework, point, original, args, kwargs)
        further_in = list(filter(None, map(function_behind, call.hold_at))) if call else []
        if call is None:
            yield step
        elif further_in:
            for function in further_in:
                self._wrap(function, functools.partial(self._at_tool, function))
            with link.setting(_passing, _Passing(framework, call, further_in)):
                yield step
        else:
            with self._holding(framework, call, step):
                yield step

    @contextmanager
    def _at_tool(self, function: FunctionType, original: FunctionType, *_: object) -> Iterator[_Invocation]:
        """Around a function behind a dispatch point: where a call is held, where a dry run begins, or both."""
        step, passing = _Invocation(original), _passing.get()
        with ExitStack() as stack:
            if passing and function in passing.hold_at:
                stack.enter_context(link.setting(_passing, None))
                stack.enter_context(self._holding(passing.framework, passing.call, step))
                is_the_tool = function in _functions_of(passing.call.functions)
            else:
                is_the_tool = True
            if step.function and is_the_tool and (dry_run := _waiting.get()):
                stack.enter_context(_running_dry(dry_run, original, step))
            yield step

    @contextmanager
    def _holding(self, framework: str, call: Call, step: _Invocation) -> Iterator[None]:
        functions = _functions_of(call.functions)
        code = _code_behind(call, functions)
        order = _ask(framework, call, functions, code)
        if order["mode"] == "unheld":
            yield
            return
        self._carry_into_pools()
        run, dry_run = _DispatchedRun(order, call, code), None
        if order["mode"] == "dry-run":
            dry_run = link.DryRun(order["outcome"], call.own_value)
            for function in functions:
                self._wrap(function, functools.partial(self._at_tool, function))
        elif order["mode"] == "recorded":
            step.function = None
        with run.reported(dry_run), link.setting(_waiting, dry_run):
            yield
            run.value = step.value
        step.value = run.result()

    def _carry_into_pools(self) -> None:
        """A model call from a pool's thread still belongs to the tool that submitted it."""
        with self._lock:
            if self._pools_carry:
                return
            self._pools_carry = True
            self._undoing.callback(swap(ThreadPoolExecutor.submit, _carrying))  # type: ignore[arg-type]


def _carrying(submit: FunctionType) -> Callable[..., Any]:
    def carrying_submit(pool: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        inside, waiting = link.inside.get(), _waiting.get()

        def carried() -> Any:
            try:
                with link.setting(link.inside, inside), link.setting(_waiting, waiting):
                    return function(*args, **kwargs)
            except Exception:
                hide_ours()
                raise

        return submit(pool, function, *args, **kwargs) if inside is None else submit(pool, carried)

    return carrying_submit


@contextmanager
def _running_dry(dry_run: link.DryRun, original: FunctionType, step: _Invocation) -> Iterator[None]:
    from . import dryrun

    dryrun.watch_side_effects()
    step.function = dryrun.resumable(original)
    try:
        with link.setting(link.dry_run, dry_run):
            yield
            if inspect.iscoroutine(step.value):  # its work would be done later, and for real
                step.value.close()
                dry_run.cut()
    except link.Cut:
        step.value = None
        if link.dry_run.get():
            raise  # to the function that began the dry run


class _DispatchedRun(ReportedRun):
    def __init__(self, order: dict[str, Any], call: Call, code: ToolCode | None) -> None:
        super().__init__(order, code, {})
        self._call = call

    def outcome(self, failure: BaseException | None) -> dict[str, Any]:
        if failure is None:
            return values.returned(self.value, for_model=True)
        printed = (self._call.printed or {}).get(PRINTED)
        extras = {"printed": str(printed or ""), "intended": type(failure).__name__ == self._call.ending}
        return super().outcome(failure) | {name: extra for name, extra in extras.items() if extra}

    def result(self) -> Any:
        outcome = self.order["outcome"] if self.replaying else {}
        if self.replaying and self._call.printed is not None:
            self._call.printed[PRINTED] = outcome.get("printed", "")
        return self._call.from_text(outcome["value"]) if outcome.get("stands_in") else super().result()


def _read(
    framework: str, point: Point, original: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call | None:
    if link.current is None or link.dry_run.get():
        return None
    try:
        given = inspect.signature(original).bind(*args, **kwargs)
        given.apply_defaults()
        return point.read(SimpleNamespace(**given.arguments))
    except Exception as error:  # another version may keep anything elsewhere
        link.current.ask("unreadable", name=framework, cause=f"{point.function}: {type(error).__name__}: {error}")
        return None


def _code_behind(call: Call, functions: list[FunctionType]) -> ToolCode | None:
    codes = [unswapped(each).__code__ for each in (*reversed(functions), *_functions_of(call.sources))]
    scripts = [each for each in call.sources if isinstance(each, str) and _is_the_users(each)]
    return code_of([each for each in codes if _is_the_users(each.co_filename)], scripts)


def _ask(framework: str, call: Call, functions: list[FunctionType], code: ToolCode | None) -> dict[str, Any]:
    return ask_to_run(
        "dispatch",
        f"{call.tool} ({framework})",
        code,
        framework=framework,
        tool=call.tool,
        call_id=call.id,
        steers=call.steers,
        state=call.state,
        inside=link.inside.get(),
        file=os.path.basename(code.own_file) if code else "",  # noqa: PTH119
        can_run_dry=any(_is_the_users(_file_of(each)) for each in functions),
        **for_proxy(Arguments(call.args if isinstance(call.args, dict) else {"input": call.args})),
    )


def _file_of(function: FunctionType) -> str:
    return unswapped(function).__code__.co_filename


def _is_the_users(path: str) -> bool:
    return not is_installed(path) and path != "<string>"


def _functions_of(callables: Any) -> list[FunctionType]:
    """Each function, and those that it wraps."""
    found: list[FunctionType] = []
    for each in callables:
        while (function := function_behind(each)) and function not in found:
            found.append(function)
            each = getattr(unswapped(function), "__wrapped__", None)
    return found
