"""The `with` block behind `replay.record`, `replay.play` and `replay.fork`, whose agent runs in this process."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Self

from replay.cassette.paths import refuse_to_overwrite
from replay.commands.agents import Caller, fresh_output, require_posix, user_files_for
from replay.commands.options import Options, PathLike, Warn
from replay.commands.python_messages import python_messages
from replay.engine.hooks import holds_frameworks, hook_names, required_names
from replay.engine.outcome import Outcome
from replay.engine.plan import Mode
from replay.engine.tool_choice import allow_warnings, with_tools_settled
from replay.errors import HookError, UsageError
from replay.guards.trials import unmet
from replay.model.run import Action, Run
from replay.runner import in_process, proxied_run
from replay.runner import upstream as upstreams
from replay.runner.agent_kinds import IN_THIS_PROCESS
from replay.secrets.surroundings import env_files_read_once
from replay.tools import in_place
from replay.tools.inject.replay_hook.link import rejection_in
from replay.tools.inject.replay_hook.programs import hook_loader

HooksLike = str | Callable[..., Any] | Iterable[str | Callable[..., Any]]
NamedFunction = tuple[str, Callable[..., Any]]

FOR_A_FOLDER = {
    "play": "plays one run. For all its runs, call replay.play_folder",
    "fork": "forks one run. For all, call replay.experiment",
}


@dataclass(frozen=True, repr=False)
class DisplayedRun(Run):
    """A run that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        from replay.render.run_page import run_frame

        return run_frame(self)


class Session:
    """A recording, a play or a fork, which lasts for a `with` or `async with` block.

    Its problem is raised at the block's end.
    """

    def __init__(self, mode: Mode, path: PathLike | Run, client: Any, hooks: HooksLike, **given: object) -> None:
        self._quotable: list[object] = [path, hooks, given]  # what a message may quote
        with python_messages(self._quotable) as warn:
            require_posix()
            names, self._functions = _names_and_functions(hooks)
            if mode == "record":
                if not isinstance(path, str | os.PathLike):
                    raise UsageError(f"give the path of the cassette to write, and not {path!r:.80}")
                options, tape = Options.of(hooks=names, output=path, **given), None
            else:
                if isinstance(path, str | os.PathLike) and os.path.isdir(path):  # noqa: PTH112  # Path raises on a long name
                    raise UsageError(f"{path} is a folder, and a block {FOR_A_FOLDER[mode]}")
                options = Options.of(hooks=names, **given)
                tape = options.with_secrets(options.load(path, warn), warn)
                self._quotable.append(tape)
                if mode == "fork" and options.output is None:
                    options = replace(options, output=fresh_output(tape, "fork", ".jsonl"))
            self._options, self._plan = options, options.plan(mode, tape)
            if mode == "fork":
                from replay.commands.forking.skipped_turns import with_unheld_turns_skipped

                proxied_run.check_playable(self._plan)
                self._plan = with_unheld_turns_skipped(self._plan, warn)
            for warning in allow_warnings(self._plan):
                warn(warning)
        self._clients = [] if client is None else list(client) if isinstance(client, list | tuple) else [client]
        self._outcome: Outcome | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with env_files_read_once():
            with python_messages(self._quotable) as warn:
                setting, hooks = self._setting(warn), self._hooks(sys._getframe(1))
                self._start(setting)
            return self._connect(hooks)

    async def __aenter__(self) -> Self:
        with python_messages(self._quotable) as warn:
            setting, hooks = self._setting(warn), self._hooks(sys._getframe(1))
            cancelled = await _in_a_thread(lambda: self._start(setting))
        if cancelled:
            await self.__aexit__(type(cancelled), cancelled, None)
            raise cancelled
        return self._connect(hooks)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        self._stack.close()
        self._finish(error)
        return self._conclude(error)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        self._stack.close()
        if cancelled := await _in_a_thread(lambda: self._finish(error)):
            raise cancelled
        return self._conclude(error)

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

    def _setting(self, warn: Warn) -> proxied_run.Setting:
        """Where the run's calls and files go. Raises if the run cannot start."""
        plan, options = self._plan, self._options
        of_clients = in_process.base_urls_of(self._clients)
        if plan.tape and plan.forks and options.upstream is None:
            upstreams.check_same_host(plan.tape, upstreams.upstreams_for(None, of_clients))
        if plan.tape and options.output and not plan.updates:
            refuse_to_overwrite(options.output, options.force, [plan.tape.source])
        proxied_run.check_playable(plan)
        with_tools_settled(plan, lambda: IN_THIS_PROCESS)
        return proxied_run.Setting(
            upstreams.upstreams_for(options.upstream),
            options.output,
            options.force,
            options.workspace,
            user_files=user_files_for(plan, options, Caller(warn)),
            has_one_upstream=options.upstream is not None,
            model_hosts=options.model_hosts,
        )

    def _namespaces(self, caller: FrameType) -> list[Mapping[str, Any]]:
        """Where to look for a hook that was given by name."""
        return [caller.f_locals, caller.f_globals]

    def _hooks(self, caller: FrameType) -> list[NamedFunction]:
        """Each function to hook, with the name that it was asked for by."""
        namespaces = self._namespaces(caller)
        hooks, given = list(self._functions), dict(self._functions)
        for name in (name for name in hook_names(self._plan) if name not in given):
            hooks += [(name, function) for function in in_place.find_functions(name, namespaces)]
        found = {name for name, _ in hooks}
        if missing := [name for name in required_names(self._plan, found) if name not in found]:
            raise HookError(
                f"hook {missing[0]!r}: no such function is loaded. Check the spelling, or pass the function"
            )
        return hooks

    def _start(self, setting: proxied_run.Setting) -> None:
        """Open the cassette and start the proxy. This takes a while, and any thread may do it."""
        self._live = proxied_run.ProxiedRun(self._plan, setting)
        self._live.start()
        try:
            self._live.wait_until_serving()  # or a proxy that fails to start would leave its clients waiting
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def _connect(self, hooks: Sequence[NamedFunction]) -> Self:
        """Bring this process's clients and tools to the proxy, until the block ends."""
        try:
            with python_messages(self._quotable):
                live, enter = self._live, self._stack.enter_context
                to_the_run = live.proxy_variables()
                enter(in_place.linked(live.url, partial(in_process.is_for, live), to_the_run, live))
                enter(in_process.with_variables(live.stand_in_variables()))
                enter(in_process.with_variables_for_programs(to_the_run | hook_loader(os.environ)))
                if self._plan.updates or not self._plan.calls_model:
                    enter(in_process.with_dummy_keys(self._clients, keeps_real=self._plan.updates))
                for name, function in hooks:
                    enter(in_place.hooked_in_place(function, name))
                enter(in_place.dispatch_points_held(holds_frameworks(self._plan)))
                if live.copy:
                    enter(in_process.working_in(live.copy))
                if live.starting:
                    reading = in_place.hook_module("reading")
                    self._stack.callback(reading.watch(str(live.starting.notice), live.starting.reads))
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def _finish(self, error: BaseException | None) -> None:
        """Stop the proxy and close the cassette. Like `_start`, this is for any thread."""
        self._outcome = self._live.finish(interrupted=_is_interruption(error), failed=bool(error))

    def _conclude(self, error: BaseException | None) -> bool:
        """Raise the run's problem. True if the block's own exception only follows from a guard that ended a play."""
        outcome = self._outcome
        assert outcome is not None
        with python_messages(self._quotable, outcome.run) as warn:
            for note in outcome.notes:
                warn(note)
            if error and (outcome.ended_early or _is_interruption(error)):
                return False
            if problem := outcome.problem or (None if error else unmet(self._options.expect, outcome.actions)):
                raise problem from None
        return outcome.ended_by_guard and rejection_in(error) == "stopped"


def _names_and_functions(hooks: HooksLike | None) -> tuple[list[str], list[NamedFunction]]:
    """The names of all the hooks, and those that were given as functions."""
    is_many = isinstance(hooks, Iterable) and not isinstance(hooks, str)
    given: list[Any] = [] if hooks is None else list(hooks) if is_many else [hooks]  # type: ignore[arg-type]
    if odd := [each for each in given if not isinstance(each, str) and not hasattr(each, "__qualname__")]:
        raise UsageError(f"hooks= takes functions and their names, and not {odd[0]!r}")
    functions = [each for each in given if not isinstance(each, str)]
    named = list(zip(in_place.names_for(functions), functions, strict=True))
    return [each for each in given if isinstance(each, str)] + [name for name, _ in named], named


def _is_interruption(error: BaseException | None) -> bool:
    from asyncio import CancelledError

    return isinstance(error, KeyboardInterrupt | CancelledError)


async def _in_a_thread(work: Callable[[], None]) -> BaseException | None:
    """Do some work to its end while other tasks go on. If this task was cancelled meanwhile, gives that to raise."""
    import asyncio

    task, cancelled = asyncio.create_task(asyncio.to_thread(work)), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    return cancelled
