"""Wraps a function that runs tools, so that the proxy is asked before each of its runs."""

from __future__ import annotations

import functools
import inspect
import os
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType
from typing import Any

from . import effects, link, values
from .arguments import Arguments, changes_in
from .tool_code import ToolCode, tool_names_in
from .tracebacks import GENERATED_FILE, hide_ours
from .tracing import Trace, traced

# The wrappers that `@replay.tool` has made, for a run that begins later in this process.
decorated: weakref.WeakSet[Any] = weakref.WeakSet()
_modules: defaultdict[str, set[str]] = defaultdict(set)  # those that have a hooked function of each name


def hooked(function: Any, name: str | None = None) -> Any:
    """Wrap a function. The wrapper only calls it while no run is on, and inside another hooked function."""

    def idle() -> bool:
        return link.current is None or link.inside.get() is not None

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            if idle():
                return function(*args, **kwargs)
            run = _FunctionRun(function, args, kwargs)
            with run.running() as runnable:
                run.value = runnable and runnable(*args, **kwargs)
            return run.result()
        except Exception:
            hide_ours()
            raise

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            if idle():
                return await function(*args, **kwargs)
            run = _FunctionRun(function, args, kwargs)
            with run.running() as runnable:
                run.value = runnable and await runnable(*args, **kwargs)
            return run.result()
        except Exception:
            hide_ours()
            raise

    _modules[_name_of(function)].add(function.__module__)
    announce(function, name)
    return async_wrapper if inspect.iscoroutinefunction(function) else wrapper


def announce(function: Any, name: str | None) -> None:
    """Tell the proxy that a function is hooked."""
    if link.current is None:
        return
    file = os.path.basename(inspect.unwrap(function).__code__.co_filename)  # noqa: PTH119
    parameters = list(inspect.signature(function).parameters)
    link.current.ask("announce", function=_name_of(function), file=file, name=name, parameters=parameters)


def code_of(functions: Sequence[CodeType], scripts: Sequence[str] = ()) -> ToolCode | None:
    assert link.current is not None
    return ToolCode(functions, scripts, link.current.folder) if functions or scripts else None


def ask_to_run(question: str, known_as: str, code: ToolCode | None, **fields: object) -> dict[str, Any]:
    """Ask whether a tool may run. The first time, this tells the proxy how the code that was recorded reads now."""
    line = link.current
    assert line is not None
    if line.recorded_code is None:
        line.recorded_code = line.ask("code")
    if code and (recorded := line.recorded_code.get(known_as, [[]])):
        fields["code"] = {"function": known_as, "codes": list(map(code.reread, recorded)), "files": code.text_digests()}
    order = line.ask(question, process=os.getpid(), **fields)
    line.recorded_code[known_as] = []
    return order


def _name_of(function: Any) -> str:
    return str(function.__qualname__).rpartition("<locals>.")[2]


class ReportedRun:
    """One run of a tool, under the proxy's `order`."""

    def __init__(self, order: dict[str, Any], code: ToolCode | None, arguments: Mapping[str, Any]) -> None:
        """A dispatcher's `arguments` say which of its tools is meant."""
        assert link.current is not None
        self._code = code
        self._tool_names = tool_names_in(arguments) if order["mode"] != "recorded" else {}
        self.value: Any = None
        self.order = order
        self.replaying = False
        self._link = link.current

    @contextmanager
    def reported(self, dry_run: link.DryRun | None) -> Iterator[None]:
        """Tell the proxy what the tool that runs in this block returned or raised."""
        started = time.monotonic()
        failure: BaseException | None = None
        inside = link.inside.set(self.order["number"])
        watched = effects.Effects(self._link.folder, self.variables()) if self.order["mode"] == "live" else None
        trace = Trace() if self._code and self.order["mode"] != "recorded" else None
        try:
            with link.setting(effects.watching, watched), traced(trace):
                yield
        except link.Halt:
            raise
        except BaseException as error:
            failure = error
        finally:
            link.inside.reset(inside)
        # A tool may catch the cut, and what it returns then is no result of its own.
        self.replaying = self.order["mode"] == "recorded" or bool(dry_run and dry_run.was_cut)
        if self.order["mode"] != "recorded":
            seconds, outcome = time.monotonic() - started, None if self.replaying else self.outcome(failure)
            left = watched and watched.left()
            code = self._code.after(trace, self._tool_names) if self._code and trace and outcome else ()
            ended = {"outcome": outcome, "seconds": seconds, "changed": self.changed(), "left": left, "code": code}
            self._link.ask("end", number=self.order["number"], **ended)
        if failure is not None and not self.replaying:
            raise failure

    def outcome(self, failure: BaseException | None) -> dict[str, Any]:
        if failure is None:
            return values.returned(self.value)
        # A cancellation or an exit came from outside the function, so play does not raise it again.
        return values.raised(failure) | ({} if isinstance(failure, Exception) else {"cancelled": True})

    def changed(self) -> list[tuple[str | int, ...]]:
        """The paths to what the tool changed in its arguments."""
        return []

    def variables(self) -> Mapping[str, Any]:
        """Where the tool can keep something for its next run."""
        return {}

    def result(self) -> Any:
        return values.replayed(self.order["outcome"]) if self.replaying else self.value


def for_proxy(arguments: Arguments) -> dict[str, Any]:
    return {"args": arguments.described, "context": arguments.context, "caller": link.caller.get()}


class _FunctionRun(ReportedRun):
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        assert link.current is not None
        self._function = function
        given: dict[str, Any] = {"args": args, **kwargs}
        with suppress(TypeError):
            given = inspect.signature(function).bind(*args, **kwargs).arguments
        self._given = {name: value for name, value in given.items() if name not in ("self", "cls")}
        self._owner = given.get("self", given.get("cls"))
        self._arguments = self._read_arguments()
        name, code = _name_of(function), code_of([inspect.unwrap(function).__code__])
        super().__init__(
            ask_to_run("begin", name, code, function=name, **for_proxy(self._arguments)), code, self._given
        )

    def result(self) -> Any:
        if not (self.replaying and self.order["outcome"].get("stands_in")):
            return super().result()
        from .result_texts import value_from

        return value_from(self.order["outcome"]["value"], self._function)

    def _read_arguments(self) -> Arguments:
        function = inspect.unwrap(self._function)
        shares_name = len(_modules[_name_of(function)]) > 1
        return Arguments(self._given, function, self._owner, function.__module__ if shares_name else None)

    @contextmanager
    def running(self) -> Iterator[Callable[..., Any] | None]:
        """Gives the function to call, or None if the recorded result stands for it."""
        mode, runnable, dry_run = self.order["mode"], self._function, None
        if mode == "dry-run":
            from . import dryrun

            dryrun.watch_side_effects()
            dry_run = link.DryRun(self.order["outcome"])
            runnable = dryrun.resumable(runnable) if isinstance(runnable, FunctionType) else runnable
        with self.reported(dry_run), link.setting(link.dry_run, dry_run):
            yield None if mode == "recorded" else runnable

    def variables(self) -> Mapping[str, Any]:
        function = inspect.unwrap(self._function)
        cells = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                cells[name] = cell.cell_contents
        return {**function.__globals__, **getattr(self._owner, "__dict__", {}), **cells}

    def changed(self) -> list[tuple[str | int, ...]]:
        return list(changes_in(self._arguments.described, self._read_arguments().described))


# Wrapping in place, so that tables and other references made earlier lead to the wrapper too.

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
    generated = scope["outer"](*code.co_freevars).__code__
    swaps: dict[object, object] = {TARGET: wrapper, HIDE: hide_ours}
    constants = tuple(swaps.get(each, each) for each in generated.co_consts)
    function.__code__ = generated.replace(co_consts=constants, co_filename=GENERATED_FILE)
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
