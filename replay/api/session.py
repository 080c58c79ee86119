"""A recording, a play or a fork of the code in a `with` block."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self, get_args

from replay.analysis.guard_trials import unmet
from replay.cassette.paths import refuse_to_overwrite
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan, ToolMode
from replay.engine.tools.required_hooks import holds_frameworks, hook_names, require_tool_choice, required_names
from replay.errors import HookError, UsageError
from replay.launch import in_process, live_run
from replay.proxy import upstream as upstreams
from replay.run import Action, Run
from replay.tool_hook import in_place
from replay.tool_hook.inject.replay_hook.rejections import rejection_in

PathLike = str | os.PathLike[str]
HooksLike = str | Callable[..., Any] | Iterable[str | Callable[..., Any]]


@dataclass(frozen=True, repr=False)
class DisplayedRun(Run):
    """A run that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        from replay.views.pages.run import run_frame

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
