"""Work that goes on in a thread of its own. Any other thread may look at it, or stop it."""

import threading
import traceback
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path
from signal import SIGKILL, SIGTERM

from replay.commands.bisect.by_forks import Bisection, End, Progress
from replay.commands.bisect.report import report_of, with_fix
from replay.commands.experiment import changes_line
from replay.commands.fork import Ready, forker_for, real_files
from replay.commands.judging import Grade, Judge, Printed, Tail
from replay.commands.many_forks import Results, Supervisor, held_folder, trials_of
from replay.commands.options import Options, Variation
from replay.commands.real_files import RealFiles
from replay.engine.outcome import Outcome
from replay.errors import NotReachedError, ReplayError
from replay.runner.child import Interruption
from replay.runner.live_run import LiveRun, Setting
from replay.runner.stepping import Breakpoints, Stepper
from replay.secrets.redaction import known_secrets

GRACE_SECONDS = 3
LAST_CHARACTERS = 4000


class Job(ABC):
    """`source` is the run that it forks, if any. `printed` is the end of its agent's output, once it is over."""

    def __init__(self, ready: Ready, options: Options, output: Path, source: str | None) -> None:
        self.options, self.output, self.source = options, output, source
        self.notes: list[str] = []
        self.problem: str | None = None
        self.printed = ""
        self._ready = ready
        self._interruption = Interruption()
        self._thread = threading.Thread(target=self._run)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def was_stopped(self) -> bool:
        return self._interruption.number is not None

    def start(self) -> None:
        self._thread.start()

    def ask_to_stop(self) -> None:
        if self.running:
            self._interruption.happen(SIGTERM)

    def stop(self) -> None:
        """Return when it is over, and what it has recorded is saved."""
        self.ask_to_stop()
        self._thread.join(GRACE_SECONDS)
        if self.running:
            self._interruption.happen(SIGKILL)
            self._thread.join()

    @abstractmethod
    def _work(self, setting: Setting) -> None: ...

    def _note(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys((*self.notes, *notes)))

    def _run(self) -> None:
        tail = Tail(LAST_CHARACTERS)

        def watch(run: LiveRun) -> None:
            printed.scrub = run.recording.scrub  # it also knows the keys that the agent sends

        setting = Setting(self._ready.upstreams, self.output, watch=watch, interruption=self._interruption)
        try:
            with Printed(known_secrets().scrub, tail.add) as printed:
                self._work(setting._replace(log=printed.pipe))
        except ReplayError as error:
            self.problem = str(error)
        except Exception as error:  # a fault of ours must not look like a job that went well
            self.problem = f"replay failed: {error!r}. The terminal has the details"
            traceback.print_exc()
        self.printed = tail.text


class RunJob(Job):
    """One recording or one fork, which `stepper` can pause."""

    def __init__(
        self,
        ready: Ready,
        options: Options,
        output: Path,
        source: str | None,
        breakpoints: Breakpoints,
        workspace: Path | None = None,
    ) -> None:
        super().__init__(ready, options, output, source)
        self.stepper = Stepper(breakpoints)
        self.grade: Grade | None = None
        self._workspace = workspace

    def _work(self, setting: Setting) -> None:
        setting = setting._replace(pause=self.stepper, workspace=self._workspace)
        plan = self._ready.plan
        files = real_files(plan, self.options, setting, self.output) if self.source else RealFiles()
        supervisor = Supervisor(Judge(self.options.check), files)
        with self._interruption.told_to(lambda number: self.stepper.release()):
            outcome = supervisor.launch(self._ready.launch, plan, setting)
        self._note(*outcome.notes)
        if outcome.workspace:
            self._note(f"The fork's files are in {outcome.workspace}")
        if changed := files.changes():
            self._note(changes_line(changed))
        if self.was_stopped:
            return
        self.problem = _problem_of(outcome)
        if outcome.output and self.source:
            self.grade = supervisor.grade(outcome, self._interruption)


class ExperimentJob(Job):
    """Many forks, perhaps beside a control."""

    def __init__(self, ready: Ready, options: Options, output: Path, source: str, variation: Variation) -> None:
        super().__init__(ready, options, output, source)
        self.results = Results(trials_of(ready.plan, output, variation.repeats or 1, variation.control), options.price)

    def _work(self, setting: Setting) -> None:
        forker = forker_for(self._ready, self.options, setting, Judge(self.options.check), self.output, self._note)
        with held_folder(self.output), closing(forker.run(self.results.trials)) as forks:
            for tried in forks:
                if tried.never_went_live and not self.results.made and tried.outcome.problem:
                    raise tried.outcome.problem
                self._note(*tried.outcome.notes)
                self.results.add(tried)
        self.results.changed_files = forker.real_files.changes()
        if forker.budget_spent:
            raise forker.budget_spent


class BisectJob(Job):
    """`report` is what is believed so far, and `end` why the search ended."""

    source: str

    def __init__(self, ready: Ready, options: Options, source: str, bisection: Bisection, max_forks: int) -> None:
        super().__init__(ready, options, bisection.folder.path, source)
        self.bisection, self.max_forks = bisection, max_forks
        self.report = report_of(bisection, options.price, self._note)
        self.end: End | None = None

    def _work(self, setting: Setting) -> None:
        options, bisection = self.options, self.bisection
        judge = Judge(options.check, whole_run=True)
        forker = forker_for(self._ready, options, setting, judge, self.output, self._note)
        with held_folder(self.output):
            self.end = bisection.run(forker, options.check, self.max_forks, self._take)
            report = report_of(bisection, options.price, self._note)
            self.report = with_fix(report, self.source, options, bisection.folder)

    def _take(self, progress: Progress) -> None:
        self._note(*progress.notes)
        self.report = report_of(self.bisection, self.options.price, self._note)


def _problem_of(outcome: Outcome) -> str | None:
    """An agent that crashes early, say for want of a key, falls short because of that."""
    if outcome.command_status and (outcome.problem is None or isinstance(outcome.problem, NotReachedError)):
        return f"the command's exit status was {outcome.command_status}. What it printed may say why"
    return str(outcome.problem) if outcome.problem else None
