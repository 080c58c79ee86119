"""The Python API: `with` blocks that record, play and fork, and a function for each of the other commands.

Each takes the options of its command by name, and hands them all to `Options`, which checks them.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

from replay.cassette.paths import refuse_to_overwrite
from replay.commands.agents import Caller, fresh_output, require_posix, user_files_for
from replay.commands.options import CONFIDENCE, MAX_FORKS, Options, PathLike, Warn
from replay.commands.python_messages import python_messages
from replay.engine.edits import EditsLike
from replay.engine.hooks import holds_frameworks, hook_names, required_names
from replay.engine.outcome import Outcome
from replay.engine.plan import Mode, ToolMode
from replay.engine.tool_choice import allow_warnings, with_tools_settled
from replay.errors import HookError, UsageError
from replay.guards.spec import GuardLike
from replay.guards.trials import try_guards, unmet
from replay.model.run import Action, Run
from replay.runner import in_process, proxied_run
from replay.runner import upstream as upstreams
from replay.runner.agent_kinds import IN_THIS_PROCESS
from replay.runner.child import Interruption
from replay.secrets.surroundings import current_command, note_command
from replay.tools import in_place
from replay.tools.inject.replay_hook.link import rejection_in
from replay.tools.inject.replay_hook.programs import hook_loader

if TYPE_CHECKING:
    from replay.commands.backtest import BacktestResult
    from replay.commands.bisect.by_files import FileBisectReport
    from replay.commands.bisect.report import BisectReport
    from replay.commands.corpus import Sources
    from replay.commands.diff import DiffResult
    from replay.commands.diff.folders import FolderDiff
    from replay.commands.experiment import Experiment
    from replay.commands.folder_experiment.report import FolderExperiment
    from replay.commands.play_folder import FolderPlay
    from replay.commands.tune.report import TuneResult
    from replay.guards.spec import GuardLike
    from replay.model.run import Run


GuardsLike = GuardLike | Iterable[GuardLike]
HooksLike = str | Callable[..., Any] | Iterable[str | Callable[..., Any]]
CommandLike = str | Sequence[PathLike]
Paths = PathLike | Iterable[PathLike]
Texts = str | Iterable[str]
PriceLike = str | tuple[float, float]
NamedFunction = tuple[str, Callable[..., Any]]


@dataclass(frozen=True, repr=False)
class DisplayedRun(Run):
    """A run that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        from replay.render.run_page import run_frame

        return run_frame(self)


def load(path: PathLike | Run, *, error_pattern: str | None = None, text_calls: str | None = None) -> Run:
    """Read a cassette, or any file that `replay import` reads. In a notebook, the run displays itself."""
    with python_messages(path, error_pattern, text_calls) as warn:
        return DisplayedRun(**vars(Options(error_pattern=error_pattern, text_calls=text_calls).load(path, warn)))


def actions(run: Run | PathLike, *guards: GuardsLike, price: PriceLike | None = None) -> list[Action]:
    """What these guards do on a recording, or with none, what was recorded."""
    with python_messages(run, guards) as warn:
        specs = [spec for each in guards for spec in Options.of(guards=each, price=price).specs()]
        return try_guards(Options().load(run, warn), specs).actions


def record(
    path: PathLike,
    *,
    client: Any = None,
    guards: GuardsLike = (),
    hooks: HooksLike = (),
    workspace: PathLike | None = None,
    upstream: str | None = None,
    model_hosts: Texts = (),
    budget: float | None = None,
    price: PriceLike | None = None,
    error_pattern: str | None = None,
    text_calls: str | None = None,
    force: bool = False,
) -> "Session":
    """Record the block's model calls, from whatever client."""
    return Session("record", **locals())


def play(
    path: PathLike | Run,
    *,
    client: Any = None,
    guards: GuardsLike = (),
    hooks: HooksLike = (),
    tools: ToolMode | None = None,
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
    expect: Literal["acts", "quiet"] | None = None,
    keep_going: bool = False,
    output: PathLike | None = None,
    model_hosts: Texts = (),
    price: PriceLike | None = None,
    error_pattern: str | None = None,
    text_calls: str | None = None,
    copy: bool = False,
    current: Paths = (),
    trust: bool = False,
    force: bool = False,
) -> "Session":
    """Answer the block's model calls from a recording. Raises `Diverged` if the block does something else.

    `client` is an SDK client that was made with no key, or a list of them. Each gets a dummy key for the block.
    """
    if isinstance(path, str | os.PathLike) and os.path.isdir(path):  # noqa: PTH112  # Path raises on a long name
        raise UsageError(f"{path} is a folder, and a block plays one run. For all its runs, call replay.play_folder")
    return Session("play", **locals())


def play_folder(
    folder: PathLike,
    *,
    command: CommandLike = (),
    guards: GuardsLike = (),
    expect: Literal["acts", "quiet"] | None = None,
    jobs: int = 1,
    hooks: str | Sequence[str] = (),
    tools: ToolMode | None = None,
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
    keep_going: bool = False,
    model_hosts: Texts = (),
    copy: bool = False,
    current: Paths = (),
    trust: bool = False,
    output: PathLike | None = None,
    force: bool = False,
    price: PriceLike | None = None,
    error_pattern: str | None = None,
    text_calls: str | None = None,
) -> "FolderPlay":
    """Play every run in a folder, as `replay play FOLDER` does. A run that fails raises nothing, and is in `failed`.

    `command` starts your agent for each run. With none, the runs are played only to the guards.
    """
    given = dict(locals())
    with _python_call(given) as warn:
        from replay.commands.play_folder import play_folder

        del given["folder"]
        result = play_folder(folder, Options.of(**given), _quiet_caller(warn)._replace(prints_to_file=False))
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def fork(
    path: PathLike | Run,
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
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
    upstream: str | None = None,
    model_hosts: Texts = (),
    budget: float | None = None,
    price: PriceLike | None = None,
    error_pattern: str | None = None,
    text_calls: str | None = None,
    current: Paths = (),
    trust: bool = False,
    force: bool = False,
) -> "Session":
    """Replay up to the fork point, then go live. `output` is by default a fresh name under cassettes/.

    The edits are mappings, as in `set_result={"3.1": "ok"}`, `set_args={3: {"path": "a"}}` and `say={4: "Stop."}`.
    """
    return Session("fork", **locals())


def experiment(
    run: PathLike | Run,
    *,
    command: CommandLike = (),
    samples: int = 1,
    control: bool = False,
    at: int | None = None,
    guards: GuardsLike = (),
    append_system: str | None = None,
    model: str | None = None,
    set_result: EditsLike = (),
    set_args: EditsLike = (),
    say: EditsLike = (),
    check: str | None = None,
    labels: PathLike | None = None,
    budget: float | None = None,
    price: PriceLike | None = None,
    jobs: int = 1,
    fork_turns: int | None = None,
    shared_folder: bool = False,
    keep_copies: bool = False,
    current: Paths = (),
    trust: bool = False,
    output: PathLike | None = None,
    force: bool = False,
    hooks: str | Sequence[str] = (),
    tools: ToolMode | None = None,
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
    upstream: str | None = None,
    model_hosts: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
) -> "Experiment | FolderExperiment":
    """Fork a run many times, as `replay fork --samples` does, or each run of a folder, and report how the forks went.

    `command` starts your agent for each fork. With none, the built-in agent carries the run on.
    """
    given = dict(locals())
    with python_messages(given) as warn:
        require_posix()
        from replay.commands.corpus import is_folder
        from replay.commands.experiment import experiment as run_experiment
        from replay.commands.folder_experiment import folder_experiment

        del given["run"]
        result: Experiment | FolderExperiment
        if not isinstance(run, Run) and is_folder(run):
            result = folder_experiment(run, Options.of(**given), _quiet_caller(warn))
        elif labels is not None:
            raise UsageError("--labels is for a folder of runs")
        else:
            result = run_experiment(run, Options.of(**given), _quiet_caller(warn))
            if result.failed_start and result.failed_start.problem:
                raise result.failed_start.problem
        if result.cut_short:
            warn(f"{result.cut_short}. The forks are in {result.folder}")
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def bisect(
    run: PathLike | Run,
    *,
    command: CommandLike = (),
    check: str | None = None,
    files: bool = False,
    confidence: float = CONFIDENCE,
    max_forks: int = MAX_FORKS,
    guards: GuardsLike = (),
    budget: float | None = None,
    price: PriceLike | None = None,
    jobs: int = 1,
    fork_turns: int | None = None,
    shared_folder: bool = False,
    keep_copies: bool = False,
    current: Paths = (),
    trust: bool = False,
    output: PathLike | None = None,
    force: bool = False,
    hooks: str | Sequence[str] = (),
    tools: ToolMode | None = None,
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    restore: str | Sequence[str] = (),
    upstream: str | None = None,
    model_hosts: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
) -> "BisectReport | FileBisectReport":
    """Find the turn that doomed a run, as `replay bisect` does. The result's `turn` is None if there is none.

    `command` starts your agent for each fork. With none, the built-in agent carries the run on.
    """
    given = dict(locals())
    with python_messages(given) as warn:
        require_posix()
        from replay.commands.bisect import bisect as run_bisect
        from replay.commands.bisect.report import BisectReport

        del given["run"]
        report = run_bisect(run, Options.of(**given), _quiet_caller(warn))
        if isinstance(report, BisectReport) and report.cut_short:
            again = f"make the same call with output={report.folder!r}{report.needed_to_carry_on}"
            warn(f"{report.cut_short}. To carry on, {again}")
            if report.end == "stopped":
                raise KeyboardInterrupt
    return report


def show(folder: PathLike) -> Any:
    """The report in the folder of an experiment or a bisection, as that call returned it. This costs nothing."""
    with python_messages(folder) as warn:
        from replay.commands.kept_report import kept_report

        return kept_report(folder, warn)


def diff(
    a: "PathLike | Run",
    b: "PathLike | Run",
    *,
    ignore: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    price: PriceLike | None = None,
) -> "DiffResult | FolderDiff":
    """Compare two runs turn by turn. Each is a path, or a run from `replay.load`. Two folders are paired by name."""
    from replay.commands.diff.folders import diff_runs_or_folders

    with _python_call(a, b, ignore) as warn:
        options = Options.of(ignore=ignore, error_pattern=error_pattern, text_calls=text_calls, price=price)
        return diff_runs_or_folders(a, b, options, warn)


def backtest(
    paths: "Sources",
    *,
    guards: "GuardLike | Iterable[GuardLike]" = (),
    labels: PathLike | None = None,
    solved: Texts = (),
    unsolved: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    price: PriceLike | None = None,
    jobs: int = 1,
) -> "BacktestResult":
    """Try each guard by itself on many runs. `paths` is a file, a folder or a loaded run, or any iterable of those.

    With `jobs`, that many processes read the files, provided that every guard is given as text.
    """
    from replay.commands.backtest import backtest

    with _python_call(paths, guards, labels, solved, unsolved) as warn:
        options = Options.of(
            guards=guards,
            labels=labels,
            solved=solved,
            unsolved=unsolved,
            error_pattern=error_pattern,
            text_calls=text_calls,
            price=price,
            jobs=jobs,
        )
        return backtest(paths, options, warn)


def tune(
    paths: "Sources",
    *,
    false_alarms: str | float = "2%",
    labels: PathLike | None = None,
    solved: Texts = (),
    unsolved: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    jobs: int = 1,
) -> "TuneResult":
    """Find the guards that would cut the most turns from unsolved runs. `paths` and `jobs` are as for `backtest`.

    `false_alarms` is the share of solved runs that the guards may refuse or stop, as "2%" or 0.02.
    """
    from replay.commands.tune import tune

    with _python_call(paths, labels, solved, unsolved) as warn:
        options = Options.of(
            labels=labels,
            solved=solved,
            unsolved=unsolved,
            error_pattern=error_pattern,
            text_calls=text_calls,
            jobs=jobs,
        )
        return tune(paths, false_alarms, options, warn)


@contextmanager
def _python_call(*arguments: object) -> Iterator[Callable[[str], None]]:
    """Gives the function that warns. A notebook may have set a key since the last call, so secrets are sought anew."""
    note_command(current_command().words)
    with python_messages(*arguments) as warn:
        yield warn


def _quiet_caller(warn: Warn) -> Caller:
    """Prints nothing. Only the main thread can take over Ctrl-C, so any other gets an interruption that never comes."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return Caller(warn, interruption=None if on_main_thread else Interruption(), prints_to_file=True)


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
                if mode == "fork" and isinstance(path, str | os.PathLike) and Path(path).is_dir():
                    raise UsageError(f"{path} is a folder, and a block forks one run. For all, call replay.experiment")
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
        self._namespaces: list[Mapping[str, Any]] = []  # where else to look for a hook. The pytest plugin adds one
        self._waits_to_replace = False  # the pytest plugin replaces an older cassette only once the test has passed

    def __enter__(self) -> Self:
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
        if plan.tape and options.output:
            refuse_to_overwrite(options.output, options.force, [plan.tape.source])
        proxied_run.check_playable(plan)
        with_tools_settled(plan, lambda: IN_THIS_PROCESS)
        return proxied_run.Setting(
            upstreams.upstreams_for(options.upstream),
            options.output,
            options.force,
            options.workspace,
            user_files=user_files_for(plan, options, Caller(warn)),
            waits_to_replace=self._waits_to_replace,
            has_one_upstream=options.upstream is not None,
            model_hosts=options.model_hosts,
        )

    def _hooks(self, caller: FrameType) -> list[NamedFunction]:
        """Each function to hook, with the name that it was asked for by."""
        namespaces = [*self._namespaces, caller.f_locals, caller.f_globals]
        hooks, given = list(self._functions), dict(self._functions)
        for name in hook_names(self._plan):
            found = [] if name in given else in_place.find_functions(name, namespaces)
            if not found and name not in given and name in required_names(self._plan):
                raise HookError(f"hook {name!r}: no such function is loaded. Check the spelling, or pass the function")
            hooks += [(name, function) for function in found]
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
                enter(in_place.linked(live.url, partial(in_process.is_for, live), to_the_run))
                enter(in_process.with_variables(live.variables() | live.login_variables()))
                enter(in_process.with_variables_for_programs(to_the_run | hook_loader(os.environ)))
                if not self._plan.calls_model:
                    enter(in_process.with_dummy_keys(self._clients))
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
