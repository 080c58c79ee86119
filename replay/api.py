"""The Python API: `with` blocks that record, play and fork, and a function for each of the other commands.

Each takes the options of its command by name, and hands them all to `Options`, which checks them.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from replay.commands.agents import Caller, require_posix
from replay.commands.options import CONFIDENCE, MAX_FORKS, Options, PathLike, Warn
from replay.commands.python_messages import python_messages
from replay.engine.edits import EditsLike
from replay.engine.plan import ToolMode
from replay.errors import UsageError
from replay.guards.spec import GuardLike
from replay.guards.trials import try_guards
from replay.model.run import Action, Run
from replay.runner.child import Interruption
from replay.secrets.surroundings import current_command, note_command
from replay.session import DisplayedRun, HooksLike, Session

if TYPE_CHECKING:
    from replay.commands.backtest import BacktestResult
    from replay.commands.bisect.by_files import FileBisectReport
    from replay.commands.bisect.report import BisectReport
    from replay.commands.corpus import Sources
    from replay.commands.diff import DiffResult
    from replay.commands.diff.folders import FolderDiff
    from replay.commands.diff.git import GitDiff
    from replay.commands.experiment import Experiment
    from replay.commands.folder_experiment.report import FolderExperiment
    from replay.commands.play_folder import FolderPlay
    from replay.commands.run_result import RunResult
    from replay.commands.tune.report import TuneResult


GuardsLike = GuardLike | Iterable[GuardLike]
CommandLike = str | Sequence[PathLike]
Paths = PathLike | Iterable[PathLike]
Texts = str | Iterable[str]
PriceLike = str | tuple[float, float]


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
) -> Session:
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
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
    restore: str | Sequence[str] = (),
    expect: Literal["acts", "quiet", "ends-early"] | None = None,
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
) -> Session:
    """Answer the block's model calls from a recording. Raises `Diverged` if the block does something else.

    `client` is an SDK client that was made with no key, or a list of them. Each gets a dummy key for the block.
    """
    return Session("play", **locals())


def play_command(
    path: PathLike | Run,
    command: CommandLike,
    *,
    guards: GuardsLike = (),
    expect: Literal["acts", "quiet", "ends-early"] | None = None,
    status: int = 0,
    hooks: str | Sequence[str] = (),
    tools: ToolMode | None = None,
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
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
) -> "RunResult":
    """Start your agent and answer it from a recording, as `replay play PATH -- COMMAND` does. It may use the sandbox.

    Raises if the agent diverges, misses `expect`, or exits with another `status`. The result has `run` and `actions`.
    """
    given = dict(locals())
    with _python_call(given) as warn:
        from replay.commands.play import play_command

        del given["path"], given["status"]
        return play_command(path, Options.of(**given), _quiet_caller(warn)._replace(prints_to_file=False), status)


def play_folder(
    folder: PathLike,
    *,
    command: CommandLike = (),
    guards: GuardsLike = (),
    expect: Literal["acts", "quiet", "ends-early"] | None = None,
    jobs: int = 1,
    hooks: str | Sequence[str] = (),
    tools: ToolMode | None = None,
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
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
    reuse_results: bool = False,
    hooks: HooksLike = (),
    tools: ToolMode | None = None,
    allow: Texts = (),
    ignore: str | Sequence[str] = (),
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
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
) -> Session:
    """Replay up to the fork point, then go live. `output` is by default a fresh name under cassettes/.

    The edits are mappings, as in `set_result={"3.1": "ok"}`, `set_args={3: {"path": "a"}}` and `say={4: "Stop."}`.
    """
    return Session("fork", **locals())


def experiment(
    run: PathLike | Run,
    *,
    also: Paths = (),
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
    reuse_results: bool = False,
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
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
    restore: str | Sequence[str] = (),
    upstream: str | None = None,
    model_hosts: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
) -> "Experiment | FolderExperiment":
    """Fork a run many times, as `replay fork --samples` does, or each run of a folder, and report how the forks went.

    `command` starts your agent for each fork. With none, the built-in agent carries the run on. `also` has more runs
    or folders for the same experiment.
    """
    given = dict(locals())
    with python_messages(given) as warn:
        require_posix()
        from replay.commands.corpus import is_folder
        from replay.commands.experiment import experiment as run_experiment
        from replay.commands.folder_experiment import folder_experiment

        del given["run"]
        result: Experiment | FolderExperiment
        if not isinstance(run, Run) and (also or is_folder(run)):
            result = folder_experiment(run, Options.of(**given), _quiet_caller(warn))
        elif also:
            raise UsageError("with --also, give the path of each run, and not a run that is loaded")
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
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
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
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    price: PriceLike | None = None,
) -> "DiffResult | FolderDiff":
    """Compare two runs turn by turn. Each is a path, or a run from `replay.load`. Two folders are paired by name."""
    from replay.commands.diff.folders import diff_runs_or_folders

    with _python_call(a, b, ignore) as warn:
        options = Options.of(
            ignore=ignore,
            ignore_fields=ignore_fields,
            ignore_field=ignore_field,
            error_pattern=error_pattern,
            text_calls=text_calls,
            price=price,
        )
        return diff_runs_or_folders(a, b, options, warn)


def diff_git(
    rev: str = "HEAD",
    paths: PathLike | Iterable[PathLike] = (),
    *,
    ignore: Texts = (),
    ignore_fields: Texts = (),
    ignore_field: Texts = (),
    error_pattern: str | None = None,
    text_calls: str | None = None,
    price: PriceLike | None = None,
) -> "GitDiff":
    """Compare the cassettes under `paths`, or all in the current repository, with those of the commit `rev`."""
    from replay.commands.diff.git import diff_git

    given = [os.fsdecode(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    with _python_call(rev, *given, ignore) as warn:
        options = Options.of(
            ignore=ignore,
            ignore_fields=ignore_fields,
            ignore_field=ignore_field,
            error_pattern=error_pattern,
            text_calls=text_calls,
            price=price,
        )
        return diff_git(rev, given, options, warn)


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
    """Find a cap on cost or turns that leaves most solved runs alone. `paths` and `jobs` are as for `backtest`.

    `false_alarms` is the share of solved runs that the cap may stop, as "2%" or 0.02.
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
