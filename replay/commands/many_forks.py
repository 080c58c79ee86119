"""Makes forks of one run side by side, each in a copy of the files of its own, and has each judged.

What the forks add up to is left to the experiment or the bisection that asks for them.
"""

import os
import shutil
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from signal import SIGTERM
from typing import NamedTuple

from replay.cassette.paths import cannot_write
from replay.commands.agents import Caller, run_agent, setting_for
from replay.commands.judging import BROKEN_OFF, Grade, Judge, spiral_in
from replay.commands.options import Options, Warn
from replay.commands.real_files import RealFiles, some_of
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.errors import BudgetSpent, InputError, OutputError, UsageError
from replay.model.entries import Snapshot
from replay.model.run import Entry, Run
from replay.runner.child import Interruption, signals_handled
from replay.runner.live_run import LiveRun, Setting
from replay.runner.proxy import ProxyServer
from replay.runner.workspace import Workspace
from replay.secrets.redaction import known_secrets
from replay.values import plural


class PlannedFork(NamedTuple):
    plan: Plan
    output: Path


class JudgedFork(NamedTuple):
    planned: PlannedFork
    outcome: Outcome
    grade: Grade

    @property
    def never_went_live(self) -> bool:
        """It failed before its first live turn, as any other fork like it would."""
        return self.outcome.problem is not None and self.outcome.output is None


class Forker:
    """Makes forks of the tape of `plan`, whose cassettes go into the folder `options.output`.

    Afterwards `interruption.number` tells if the user broke off, and `budget_spent` if the money ran out.
    """

    def __init__(self, plan: Plan, options: Options, caller: Caller, judge: Judge) -> None:
        if options.jobs > 1 and options.port:
            raise UsageError("--port gives one address, which serves one fork at a time. Leave out --jobs")
        assert plan.tape is not None
        own_files = _files_to_copy(plan.tape, options, caller.warn)
        self.real_files = real_files_for(plan.tape, options, in_copies=own_files is not None)
        self.interruption = caller.interruption or Interruption()
        self.budget_spent: BudgetSpent | None = None
        self._setting = setting_for(plan, options, caller)._replace(own_files=own_files, interruption=self.interruption)
        self._options, self._caller, self._judge = options, caller, judge
        self._has_told_notes = False

    def run(self, forks: Iterable[PlannedFork]) -> Generator[JudgedFork, None, None]:
        """Each fork as it ends. One is taken from `forks` only when it can start, so it may depend on the others."""
        waiting, running = iter(forks), set[Future[JudgedFork]]()
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(signals_handled(self.interruption.happen))
            server = stack.enter_context(ProxyServer(self._setting.port))
            pool = stack.enter_context(ThreadPoolExecutor(self._options.jobs))
            try:
                while True:
                    room = 0 if self.interruption.number or self.budget_spent else self._options.jobs - len(running)
                    running |= {pool.submit(self._make, planned, server) for planned in islice(waiting, room)}
                    if not running:
                        return
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        running.remove(future)
                        yield future.result()
            finally:
                if running:
                    self.interruption.happen(SIGTERM)

    def tell_notes(self, fork: JudgedFork) -> None:
        """Warn of a fork's notes, unless an earlier fork had any: all forks have much the same ones."""
        if not self._has_told_notes:
            for note in fork.outcome.notes:
                self._has_told_notes = True
                self._caller.warn(note)

    def _make(self, planned: PlannedFork, server: ProxyServer) -> JudgedFork:
        setting = self._setting._replace(output=planned.output, server=server)
        supervisor, keeps_copy = Supervisor(self._judge, self.real_files), False
        try:
            outcome = supervisor.run(planned.plan, setting, self._options, self._caller)
            if isinstance(outcome.problem, BudgetSpent):
                self.budget_spent = outcome.problem
            grade = BROKEN_OFF if self.interruption.number else supervisor.grade(outcome, self.interruption)
            if breach := self.real_files.breach():
                raise breach
            keeps_copy = self._options.keep_copies and grade is not BROKEN_OFF
        finally:
            if not keeps_copy:
                supervisor.remove_copy()
        outcome = outcome if keeps_copy else outcome._replace(workspace=None)
        if grade is BROKEN_OFF and not self.interruption.number:
            self.interruption.happen(SIGTERM)  # someone has ended the agent itself
        return JudgedFork(planned, outcome, grade)


class Supervisor:
    """Stays with one fork from its start to its grade, and ends it early if it must."""

    def __init__(self, judge: Judge, real_files: RealFiles) -> None:
        self._judge, self._real_files = judge, real_files
        self._run: LiveRun | None = None

    def run(self, plan: Plan, setting: Setting, options: Options, caller: Caller) -> Outcome:
        """Make the fork. If it changes one of the user's guarded files, that is the outcome's problem."""

        def watch(run: LiveRun) -> None:
            self._follow(run)
            setting.watch(run)

        outcome = run_agent(plan, setting._replace(watch=watch), options, caller)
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


# The files that forks work in, and the folder that takes their cassettes


def _files_to_copy(tape: Run, options: Options, warn: Warn) -> Snapshot | None:
    """The current folder's files, which each fork starts from unless the recording has a workspace of its own."""
    assert options.output is not None
    if not options.command or options.shared_folder or tape.first(Snapshot):
        return None
    try:
        files = Workspace(Path(), [options.output]).changes(0)
    except InputError as error:
        raise UsageError(f"each fork needs a copy of this folder, but {error}. Or give --shared-folder") from None
    warn("the recording has no --workspace, so each fork works in a copy of this folder as it is now")
    return files


def real_files_for(tape: Run, options: Options, in_copies: bool = False) -> RealFiles:
    """The user's files that forks must leave alone, which is none unless they work in copies, as of a workspace."""
    assert options.output is not None
    if options.command and (in_copies or tape.first(Snapshot)) and not options.shared_folder:
        return RealFiles.around(tape, options.command, options.output)
    return RealFiles()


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


@contextmanager
def locked_folder(path: Path) -> Iterator[None]:
    """Keep other commands' forks out of a folder. One that is made for this, and stays empty, is removed again."""
    import fcntl  # the page loads this file on Windows too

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


# What the reports of experiments and bisections say of their forks


def cut_line(cut: int, forks: int, fork_turns: int | None, among: str = "") -> str:
    how_many = f"{cut} of {plural(forks, 'fork')} {'was' if cut == 1 else 'were'} cut"
    return f"{how_many} after {plural(fork_turns or 0, 'live turn')}{among}. To allow more, give --fork-turns N."


def changes_line(changed_files: Sequence[str]) -> str:
    return f"Your own files changed meanwhile, although a fork works in a copy: {some_of(changed_files)}."


def copy_line(cassette: str, copy: str) -> str:
    return f"The files of {cassette} are in {copy}"
