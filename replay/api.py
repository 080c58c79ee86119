"""The Python API: record, play and fork in this process, and read recordings."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self, get_args

from replay.apis.text_calls import checked_pattern
from replay.cassette.paths import fresh_name, refuse_to_overwrite
from replay.engine.budget import Budget
from replay.engine.edits import EditsLike, edits_in, with_edits
from replay.engine.hooks import holds_frameworks, hook_names, require_tool_choice, required_names
from replay.engine.matching import Masks
from replay.engine.outcome import Outcome
from replay.engine.plan import Mode, Plan, ToolMode
from replay.errors import HookError, UsageError
from replay.guards.spec import GuardLike, specs_for
from replay.guards.trials import try_guards, unmet
from replay.importers import load_run, load_tape
from replay.model.failures import error_text_for
from replay.model.prices import Price
from replay.model.run import Action, Run
from replay.runner import in_process, live_run
from replay.runner import upstream as upstreams
from replay.secrets.restore import restored
from replay.tools import in_place
from replay.tools.inject.replay_hook.rejections import rejection_in

# A recording, a play or a fork of the code in a `with` block.

PathLike = str | os.PathLike[str]
HooksLike = str | Callable[..., Any] | Iterable[str | Callable[..., Any]]


@dataclass(frozen=True, repr=False)
class DisplayedRun(Run):
    """A run that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        from replay.render.run_page import run_frame

        return run_frame(self)


class Session:
    """A recording, a play or a fork, which lasts for a `with` block. Its problem is raised at the block's end."""

    def __init__(
        self,
        plan: Plan,
        output: PathLike | None,
        client: Any,
        hooks: HooksLike,
        upstream: str | None = None,
        force: bool = False,
        workspace: PathLike | None = None,
        expect: str | None = None,
    ) -> None:
        if plan.tools not in (None, *get_args(ToolMode)) or expect not in (None, "acts", "quiet"):
            raise UsageError("tools= is 'recorded', 'dry-run', 'live' or 'skip', and expect= is 'acts' or 'quiet'")
        given = [hooks] if isinstance(hooks, str) or callable(hooks) else list(hooks)
        if odd := [each for each in given if not isinstance(each, str) and not hasattr(each, "__qualname__")]:
            raise HookError(f"hooks= takes functions and their names, and not {odd[0]!r}")
        functions = [each for each in given if not isinstance(each, str)]
        self._functions = list(zip(in_place.names_for(functions), functions, strict=True))
        names = [each for each in given if isinstance(each, str)] + [name for name, _ in self._functions]
        self._plan = plan._replace(hooks=names)
        self._output = None if output is None else Path(output)
        self._clients = _as_list(client)
        self._upstream, self._force, self._expect = upstream, force, expect
        self._workspace = None if workspace is None else Path(workspace)
        self._outcome: Outcome | None = None
        self._stack = ExitStack()
        self._namespaces: list[Mapping[str, Any]] = []  # where else to look for a hook. The pytest plugin adds one
        self._waits_to_replace = False  # the pytest plugin replaces an older cassette only once the test has passed

    def __enter__(self) -> Self:
        caller = sys._getframe(1)
        plan, namespaces = self._plan, [*self._namespaces, caller.f_locals, caller.f_globals]
        targets = in_process.upstreams_of(self._clients, self._upstream)
        if plan.tape and plan.forks and self._upstream is None:
            upstreams.check_same_host(plan.tape, targets)
        if plan.tape and self._output:
            refuse_to_overwrite(self._output, self._force, [plan.tape.source])
        live_run.check_playable(plan)
        require_tool_choice(plan)
        hooks = self._hooks(namespaces)
        setting = live_run.Setting(targets, self._output, self._force, self._workspace)
        self._live = live_run.LiveRun(plan, setting._replace(waits_to_replace=self._waits_to_replace))
        self._live.start()
        try:
            self._live.wait_until_serving()  # or a proxy that fails to start would leave its clients waiting
            self._connect(hooks)
        except BaseException as error:
            self._close(error)
            raise
        return self

    def _hooks(self, namespaces: Sequence[Mapping[str, Any]]) -> list[tuple[str, Callable[..., Any]]]:
        """Each function to hook, with the name that it was asked for by."""
        hooks, given = list(self._functions), dict(self._functions)
        for name in hook_names(self._plan):
            found = [] if name in given else in_place.find_functions(name, namespaces)
            if not found and name not in given and name in required_names(self._plan):
                raise HookError(f"hook {name!r}: no such function is loaded. Check the spelling, or pass the function")
            hooks += [(name, function) for function in found]
        return hooks

    def _connect(self, hooks: Sequence[tuple[str, Callable[..., Any]]]) -> None:
        live, enter, playing = self._live, self._stack.enter_context, not self._plan.calls_model
        moved = in_process.reroutes(live.urls, live.upstreams, playing)
        enter(in_place.linked(live.url, moved, in_process.model_endpoints(live.urls) if playing else {}))
        dummy_key = upstreams.DUMMY_KEY if playing else None
        enter(in_process.redirected(self._clients, live.variables(), live.urls, dummy_key))
        for name, function in hooks:
            enter(in_place.hooked_in_place(function, name))
        if holds_frameworks(self._plan):
            enter(in_place.frameworks_held())
        if live.copy:
            enter(in_process.working_in(live.copy))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        return self._close(error)

    def _close(self, error: BaseException | None) -> bool:
        """Raise the run's problem. True if the block's own exception only follows from a guard that ended a play."""
        self._stack.close()
        interrupted = isinstance(error, KeyboardInterrupt)
        outcome = self._outcome = self._live.finish(interrupted=interrupted, failed=bool(error))
        for note in outcome.notes:
            warnings.warn(note, stacklevel=3)
        if error and (outcome.ended_early or interrupted):
            return False
        if problem := outcome.problem or (None if error else unmet(self._expect, outcome.actions)):
            raise problem from None
        return outcome.ended_by_guard and rejection_in(error) == "stopped"

    @property
    def run(self) -> Run:
        """The run so far, or all of it once the block has ended."""
        return DisplayedRun(**vars(self._outcome.run if self._outcome else self._live.recording.run()))

    @property
    def actions(self) -> list[Action]:
        """What the guards have done."""
        return self._live.actions()

    @property
    def workspace(self) -> Path | None:
        """The folder that is recorded, or a fork's copy of it."""
        return self._live.folder


def _as_list(client: Any) -> list[Any]:
    if client is None:
        return []
    return list(client) if isinstance(client, list | tuple) else [client]


# The Python API: record, play and fork in this process, and read recordings.

GuardsLike = GuardLike | Iterable[GuardLike]


def load(path: PathLike, *, error_pattern: str | None = None, text_calls: str | None = None) -> Run:
    """Read a cassette, or any file that `replay import` reads. In a notebook, the run displays itself."""
    return _run(path, error_pattern, text_calls)


def actions(run: Run | PathLike, *guards: GuardsLike) -> list[Action]:
    """What these guards do on a recording, or with none, what was recorded."""
    specs = [spec for each in guards for spec in specs_for(each)]
    return try_guards(run if isinstance(run, Run) else _run(run), specs).actions


def record(
    path: PathLike,
    *,
    client: Any = None,
    guards: GuardsLike = (),
    hooks: HooksLike = (),
    workspace: PathLike | None = None,
    upstream: str | None = None,
    budget: float | None = None,
    price: str | None = None,
    error_pattern: str | None = None,
    text_calls: str | None = None,
    force: bool = False,
) -> Session:
    """Record the block's model calls. `client` is an SDK client made earlier, or a list of them."""
    plan = _plan("record", None, guards, error_pattern, text_calls)._replace(budget=_budget(budget, price))
    return Session(plan, path, client, hooks, upstream, force, workspace)


def play(
    path: PathLike,
    *,
    client: Any = None,
    guards: GuardsLike = (),
    hooks: HooksLike = (),
    tools: ToolMode | None = None,
    ignore: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
    expect: Literal["acts", "quiet"] | None = None,
    keep_going: bool = False,
    output: PathLike | None = None,
    error_pattern: str | None = None,
    text_calls: str | None = None,
    copy: bool = False,
    force: bool = False,
) -> Session:
    """Answer the block's model calls from a recording. Raises `Diverged` if the block does something else."""
    plan = _plan("play", _tape(path, restore, error_pattern, text_calls), guards, error_pattern, text_calls)
    plan = plan._replace(tools=tools, masks=Masks(_texts(ignore)), keep_going=keep_going, copy=copy)
    return Session(plan, output, client, hooks, force=force, expect=expect)


def fork(
    path: PathLike,
    *,
    output: PathLike | None = None,
    client: Any = None,
    at: int | None = None,
    guards: GuardsLike = (),
    append_system: str | None = None,
    model: str | None = None,
    set_result: EditsLike = (),
    set_args: EditsLike = (),
    say: EditsLike = (),
    hooks: HooksLike = (),
    tools: ToolMode | None = None,
    ignore: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
    upstream: str | None = None,
    budget: float | None = None,
    price: str | None = None,
    error_pattern: str | None = None,
    text_calls: str | None = None,
    force: bool = False,
) -> Session:
    """Replay up to the fork point, then go live. `output` is by default a fresh name under cassettes/.

    The edits are mappings, as in `set_result={"3.1": "ok"}`, `set_args={3: {"path": "a"}}` and `say={4: "Stop."}`.
    """
    plan = _plan("fork", _tape(path, restore, error_pattern, text_calls), guards, error_pattern, text_calls)
    plan = plan._replace(tools=tools, masks=Masks(_texts(ignore)), budget=_budget(budget, price))
    plan = plan._replace(at=at, append_system=append_system, model=model)
    output = output or fresh_name(f"{Path(path).stem}-fork")
    return Session(with_edits(plan, edits_in(set_result, set_args, say)), output, client, hooks, upstream, force)


def _budget(dollars: float | None, price: str | None) -> Budget | None:
    try:
        own_price = None if price is None else Price.parse(price)
    except ValueError as error:
        raise UsageError(f"price={error}") from None
    return None if dollars is None else Budget(dollars, own_price)


def _plan(mode: Mode, tape: Run | None, guards: GuardsLike, error_pattern: str | None, text_calls: str | None) -> Plan:
    return Plan(mode, tape, specs_for(guards), error_text=error_text_for(error_pattern), text_calls=text_calls)


def _run(path: PathLike, error_pattern: str | None = None, text_calls: str | None = None) -> Run:
    run = load_run(os.fspath(path), checked_pattern(text_calls))
    _warn(run.warnings)
    return DisplayedRun(**vars(run.with_error_text(error_text_for(error_pattern))))


def _tape(path: PathLike, restore: str | Sequence[str], error_pattern: str | None, text_calls: str | None) -> Run:
    recorded = load_tape(os.fspath(path), checked_pattern(text_calls))
    _warn(recorded.warnings)
    tape, unrestored = restored(recorded.with_error_text(error_text_for(error_pattern)), _texts(restore))
    _warn(unrestored)
    return tape


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=4)  # past `_run` or `_tape` and the public function, to the user's line


def _texts(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
