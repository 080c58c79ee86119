"""Makes many forks side by side, each in a copy of its own."""

import fcntl
import os
import shutil
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from signal import SIGTERM
from typing import NamedTuple

from replay.cassette.paths import cannot_write
from replay.commands.experiment import Experiment, Sample, looping_call, sample_of
from replay.commands.judging import BROKEN_OFF, Grade, Judge, spiral_in, was_cut
from replay.commands.options import Options
from replay.commands.real_files import RealFiles
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.errors import BudgetSpent, OutputError, Stopped, UsageError
from replay.model.prices import Price
from replay.model.run import Entry, ToolCall
from replay.runner.child import Interruption, signals_handled
from replay.runner.live_run import LiveRun, Setting
from replay.runner.proxy import ProxyServer
from replay.secrets.redaction import known_secrets

# The folders of many forks: the one that takes their cassettes, and the copies that they work in.


@contextmanager
def held_folder(path: Path) -> Iterator[None]:
    """Keep other commands' forks out of a folder. One that is made for this, and stays empty, is removed again."""
    try:
        if path.exists() and not path.is_dir():
            raise OutputError(f"{path} is a file; name a folder")
        made = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise cannot_write(path, error) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise OutputError(f"another command is making forks in {path}. Wait for it, or name another folder") from None
    except OSError:
        pass  # a file system without locks can still take forks
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
        os.close(descriptor)


def remove_copy(root: Path) -> None:
    """Remove a fork's files, also from folders that a tool has made read-only."""
    with suppress(OSError):
        root.chmod(0o700)
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


# Makes many forks of one run, side by side, and has each judged.

Launch = Callable[[Plan, Setting], Outcome]  # makes one run


class Trial(NamedTuple):
    plan: Plan
    output: Path


class Tried(NamedTuple):
    trial: Trial
    outcome: Outcome
    grade: Grade

    @property
    def never_went_live(self) -> bool:
        """It failed before its first live turn, as any other fork like it would."""
        return self.outcome.problem is not None and self.outcome.output is None


class Supervisor:
    """Stays with one fork from its start to its grade, and ends it early if it must."""

    def __init__(self, judge: Judge, real_files: RealFiles) -> None:
        self._judge, self._real_files = judge, real_files
        self._run: LiveRun | None = None

    def launch(self, launch: Launch, plan: Plan, setting: Setting) -> Outcome:
        """If the fork changes one of the user's guarded files, that is the outcome's problem."""

        def watch(run: LiveRun) -> None:
            self._follow(run)
            setting.watch(run)

        outcome = launch(plan, setting._replace(watch=watch))
        return outcome._replace(problem=self._real_files.breach() or outcome.problem)

    def grade(self, outcome: Outcome, interruption: Interruption | None = None) -> Grade:
        scrub = self._run.recording.scrub if self._run else known_secrets().scrub
        return self._judge.grade(outcome, scrub, interruption)

    def remove_copy(self) -> None:
        if self._run and self._run.copy:
            remove_copy(self._run.copy)

    def _follow(self, run: LiveRun) -> None:
        def look_at_files(entry: Entry) -> None:
            if run.engine.error is None and (breach := self._real_files.breach()):
                run.engine.fail(breach)
                run.interrupt()
                run.end_agent()

        def reason_to_cut() -> str | None:
            spiral = spiral_in(run.recording.run())
            return spiral and f"The fork is bad whatever follows, because {spiral}."

        self._run = run
        run.recording.follow(look_at_files)
        if self._judge.ends_spirals:
            run.engine.reason_to_cut = reason_to_cut


class Forker:
    """`interruption.number` tells afterwards if the user broke off, and `budget_spent` if the money ran out."""

    def __init__(self, launch: Launch, setting: Setting, judge: Judge, options: Options, real_files: RealFiles) -> None:
        if options.jobs > 1 and setting.port:
            raise UsageError("--port gives one address, which serves one fork at a time. Leave out --jobs")
        self.interruption = setting.interruption or Interruption()
        self.budget_spent: BudgetSpent | None = None
        self._launch, self._setting, self._judge = launch, setting, judge
        self._jobs, self._keeps_copies = options.jobs, options.keep_copies
        self.real_files = real_files

    def run(self, trials: Iterable[Trial]) -> Generator[Tried, None, None]:
        """Each fork as it ends. A trial is asked for only when there is room for it, so it may depend on the others."""
        waiting, running = iter(trials), set[Future[Tried]]()
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(signals_handled(self.interruption.happen))
            server = stack.enter_context(ProxyServer(self._setting.port))
            pool = stack.enter_context(ThreadPoolExecutor(self._jobs))
            try:
                while True:
                    room = 0 if self.interruption.number or self.budget_spent else self._jobs - len(running)
                    running |= {pool.submit(self._try, trial, server) for trial in islice(waiting, room)}
                    if not running:
                        return
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        running.remove(future)
                        yield future.result()
            finally:
                if running:
                    self.interruption.happen(SIGTERM)

    def _try(self, trial: Trial, server: ProxyServer) -> Tried:
        setting = self._setting._replace(output=trial.output, server=server, interruption=self.interruption)
        supervisor, keeps_copy = Supervisor(self._judge, self.real_files), False
        try:
            outcome = supervisor.launch(self._launch, trial.plan, setting)
            if isinstance(outcome.problem, BudgetSpent):
                self.budget_spent = outcome.problem
            grade = BROKEN_OFF if self.interruption.number else supervisor.grade(outcome, self.interruption)
            if breach := self.real_files.breach():
                raise breach
            keeps_copy = self._keeps_copies and grade is not BROKEN_OFF
        finally:
            if not keeps_copy:
                supervisor.remove_copy()
        outcome = outcome if keeps_copy else outcome._replace(workspace=None)
        if grade is BROKEN_OFF and not self.interruption.number:
            self.interruption.happen(SIGTERM)  # someone has ended the agent itself
        return Tried(trial, outcome, grade)


def sample_paths(folder: Path, count: int, word: str = "sample") -> list[Path]:
    return [folder / f"{word}-{number:03}.jsonl" for number in range(1, count + 1)]


def trials_of(plan: Plan, folder: Path, count: int, with_control: bool) -> Sequence[Trial]:
    """Samples and controls take turns, so that a spent budget or a change in the model's server touches both alike."""
    arms = [[Trial(plan, path) for path in sample_paths(folder, count)]]
    if with_control:
        arms.append([Trial(plan.control(), path) for path in sample_paths(folder, count, "control")])
    return [trial for pair in zip(*arms, strict=True) for trial in pair]


class Results:
    """The samples and the controls of an experiment, as they come in."""

    def __init__(self, trials: Sequence[Trial], price: Price | None) -> None:
        self.trials, self.made = trials, dict[Path, Sample]()
        self.changed_files: Sequence[str] = ()
        self._plan, self._price = trials[0].plan, price
        assert self._plan.tape is not None
        self._looping = looping_call(self._plan.tape)

    def add(self, tried: Tried) -> Sample:
        self.made[tried.trial.output] = as_sample(tried, self._looping, self._price)
        return self.made[tried.trial.output]

    def is_control(self, trial: Trial) -> bool:
        return trial.plan is not self._plan

    def experiment(self) -> Experiment:
        done = [trial for trial in self.trials if trial.output in self.made]
        samples = [self.made[trial.output] for trial in done if not self.is_control(trial)]
        controls = [self.made[trial.output] for trial in done if self.is_control(trial)]
        compared = controls if self.is_control(self.trials[-1]) else None
        return Experiment(self._looping, samples, compared, self._plan.fork_turns, self.changed_files)


def as_sample(tried: Tried, looping_call: ToolCall | None, price: Price | None) -> Sample:
    """A guard's stop is a result. After any other problem, a sample's turns and cost are left out of the figures."""
    outcome = tried.outcome
    stopped_by_guard = isinstance(outcome.problem, Stopped) and not isinstance(outcome.problem, BudgetSpent)
    if tried.grade is BROKEN_OFF:
        sample = Sample(outcome.output, BROKEN_OFF.why)
    elif not stopped_by_guard and (outcome.problem or outcome.command_status):
        error = str(outcome.problem or f"the command's exit status was {outcome.command_status}")
        sample = Sample(outcome.output, error)
    else:
        sample = sample_of(outcome.run, outcome.live, looping_call, price)
    return sample._replace(
        good=tried.grade.good, why=tried.grade.why, workspace=outcome.workspace, cut=was_cut(outcome)
    )
