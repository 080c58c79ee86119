"""Makes forks side by side, each in a copy of the files of its own, and has each judged.

What the forks add up to is left to the experiment or the bisection that asks for them.
"""

import os
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from signal import SIGTERM
from typing import IO, NamedTuple, cast

from replay.cassette.paths import cannot_write
from replay.commands.agents import Caller, setting_for
from replay.commands.forking.faults import PRINTED_KEPT, Fault, fault_of_agent, fault_of_server
from replay.commands.forking.judging import BROKEN_OFF, Grade, Judge
from replay.commands.forking.missing_state import grade_for_lacking_state
from replay.commands.forking.probation import Probation
from replay.commands.forking.real_files import RealFiles
from replay.commands.forking.regrading import BY_THE_CHECK
from replay.commands.forking.supervisor import Supervisor, real_files_for
from replay.commands.options import Options, Warn
from replay.commands.printed import Printed, Tail
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.errors import BudgetSpent, InputError, OutputError, UsageError
from replay.model.entries import Snapshot
from replay.runner.child import Interruption, signals_handled
from replay.runner.proxied_run import Setting
from replay.runner.proxy import ProxyServer
from replay.runner.workspace import OwnFolder
from replay.secrets.redaction import known_secrets
from replay.secrets.shown import shown_text
from replay.values import plural

MOST_HELD = 16  # forks that are kept back, each with its run in memory


class PlannedFork(NamedTuple):
    plan: Plan
    output: Path


class JudgedFork(NamedTuple):
    planned: PlannedFork
    outcome: Outcome
    grade: Grade
    fault: Fault | None = None

    @property
    def never_went_live(self) -> bool:
        """It failed before its first live turn, as any other fork like it would."""
        return self.outcome.problem is not None and self.outcome.output is None


class ForkSite(NamedTuple):
    """What the forks of one run share. `run` is its file, and its place there."""

    run: tuple[str, int]
    setting: Setting
    real_files: RealFiles


class Forker:
    """Makes forks whose cassettes go into the folder `options.output`. `plan` is that of the first.

    The forks may be of several runs, if those of one run come together. Their copies then lack the `run_files`.

    Afterwards `interruption.number` tells if the user broke off, and `budget_spent` if the money ran out.
    """

    def __init__(
        self, plan: Plan, options: Options, caller: Caller, judge: Judge, run_files: Sequence[Path] = ()
    ) -> None:
        if options.jobs > 1 and options.port:
            raise UsageError("--port gives one address, which serves one fork at a time. Leave out --jobs")
        assert options.output is not None
        self.interruption = caller.interruption or Interruption()
        self.budget_spent: BudgetSpent | None = None
        self._options, self._caller, self._judge = options, caller, judge
        self._has_told_notes = False
        self._probation = Probation(has_many_runs=bool(run_files))
        self._left_out = (options.output, *run_files)
        self._own_folder: OwnFolder | None = None
        self._site = self._new_site(plan)
        self.real_files = self._site.real_files  # watched since before the first fork

    def run(self, forks: Iterable[PlannedFork]) -> Generator[JudgedFork, None, None]:
        """Each fork as it ends. One is taken from `forks` only when it can start, so it may depend on the others.

        Raises BrokenSetup if the first forks fail alike for a reason outside the model. Those are never given.
        """
        held: list[JudgedFork] = []
        with closing(self._ended(forks)) as ended:
            for fork in ended:
                self._probation.take(fork.planned.plan, fork.outcome, fork.grade, fork.fault)
                waiting, held = [*held, fork], []
                for each in waiting:
                    if self._probation.doubts(each.planned.plan, each.fault) and len(held) < MOST_HELD:
                        held.append(each)
                    else:
                        yield each
        if not self.interruption.number:
            self._probation.conclude()
        yield from held

    def _ended(self, forks: Iterable[PlannedFork]) -> Generator[JudgedFork, None, None]:
        waiting, running = iter(forks), set[Future[JudgedFork]]()
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(signals_handled(self.interruption.happen))
            server = stack.enter_context(ProxyServer(self._options.port))
            pool = stack.enter_context(ThreadPoolExecutor(self._options.jobs))
            try:
                while True:
                    room = 0 if self.interruption.number or self.budget_spent else self._options.jobs - len(running)
                    for planned in islice(waiting, room):
                        running.add(pool.submit(self._make, planned, self._site_for(planned.plan), server))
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

    def _site_for(self, plan: Plan) -> ForkSite:
        """Only the latest is kept, so memory does not grow with the number of runs."""
        assert plan.tape is not None
        if self._site.run != (plan.tape.source, plan.tape.index):
            self._site = self._new_site(plan)
        return self._site

    def _new_site(self, plan: Plan) -> ForkSite:
        tape, options = plan.tape, self._options
        assert tape is not None
        in_copies = bool(options.command) and not (options.shared_folder or tape.first(Snapshot))
        if in_copies and self._own_folder is None:
            self._own_folder = _files_to_copy(self._left_out, self._caller.warn)
        setting = setting_for(plan, options, self._caller)._replace(
            own_folder=self._own_folder if in_copies else None, interruption=self.interruption
        )
        return ForkSite((tape.source, tape.index), setting, real_files_for(tape, options, in_copies))

    def _make(self, planned: PlannedFork, site: ForkSite, server: ProxyServer) -> JudgedFork:
        setting = site.setting._replace(output=planned.output, server=server)
        supervisor, keeps_copy = Supervisor(self._judge, site.real_files), False
        try:
            with self._listening(setting) as (setting, printed):
                outcome = supervisor.run(planned.plan, setting, self._options, self._caller)
            if isinstance(outcome.problem, BudgetSpent):
                self.budget_spent = outcome.problem
            grade = BROKEN_OFF if self.interruption.number else supervisor.grade(outcome, self.interruption)
            if breach := site.real_files.breach():
                raise breach
            keeps_copy = self._options.keep_copies and grade is not BROKEN_OFF
        finally:
            if not keeps_copy:
                supervisor.remove_copy()
        outcome = outcome if keeps_copy else outcome._replace(workspace=None)
        if grade is BROKEN_OFF and not self.interruption.number:
            self.interruption.happen(SIGTERM)  # someone has ended the agent itself
        if grade.good is False and self._options.command:
            grade = grade_for_lacking_state(planned.plan, outcome) or grade
        fault = self._fault_of(planned.plan, outcome, grade, printed.text)
        if fault and fault.is_plain:
            grade = Grade(None, fault.what)
        return JudgedFork(planned, outcome, grade, fault)

    @contextmanager
    def _listening(self, setting: Setting) -> Iterator[tuple[Setting, Tail]]:
        """A setting whose agent prints where it would. After the block, the tail has the last of its errors."""
        tail = Tail(PRINTED_KEPT)
        if self._options.command and not self._caller.prints_to_file:
            shown_in = setting.log or cast("IO[bytes] | None", sys.__stderr__ and sys.__stderr__.buffer)
            with Printed(known_secrets().scrub, tail.add, shown_in) as printed:
                yield setting._replace(errors=printed.pipe, watch=printed.before(setting.watch)), tail
            return
        yield setting, tail
        assert setting.output is not None
        with suppress(OSError), setting.output.with_suffix(".log").open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - PRINTED_KEPT, 0))
            tail.add(log.read().decode(errors="replace"))

    def _fault_of(self, plan: Plan, outcome: Outcome, grade: Grade, printed: str) -> Fault | None:
        assert plan.tape is not None
        if grade is BROKEN_OFF or (grade.good and outcome.run.finished):
            return None
        fault = fault_of_server(outcome) or fault_of_agent(outcome, plan.tape, printed, bool(self._judge.check))
        if fault is None and (grade.is_of_a_broken_check or grade.casts_doubt_on_the_check):
            fault = Fault("check", grade.why, is_plain=grade.is_of_a_broken_check)
        return fault and fault._replace(what=shown_text(fault.what))


# The files that forks work in, and the folder that takes their cassettes


def _files_to_copy(left_out: Sequence[Path], warn: Warn) -> OwnFolder:
    """The current folder's files, which each fork starts from unless the recording has a workspace of its own."""
    try:
        files = OwnFolder(left_out)
    except InputError as error:
        raise UsageError(f"each fork needs a copy of this folder, but {error}. Or give --shared-folder") from None
    warn("the recording has no --workspace, so each fork works in a copy of this folder as it is now")
    return files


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


def doubts_of_the_check(grades: Iterable[Grade]) -> list[str]:
    """A line if the check failed every fork alike, as one that is broken in silence would."""
    judged = [grade for grade in grades if grade.good is not None]
    if len(judged) < 2 or len(set(judged)) > 1 or judged[0].good or not judged[0].why.startswith(BY_THE_CHECK):
        return []
    return [f"Every fork failed alike, so make sure that the check can pass: {judged[0].why}"]


def cut_line(cut: int, forks: int, fork_turns: int | None, among: str = "") -> str:
    how_many = f"{cut} of {plural(forks, 'fork')} {'was' if cut == 1 else 'were'} cut"
    return f"{how_many} after {plural(fork_turns or 0, 'live turn')}{among}. To allow more, give --fork-turns N."


def copy_line(cassette: str, copy: str) -> str:
    return f"The files of {cassette} are in {copy}"
