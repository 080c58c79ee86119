"""Commands that go on in a thread of their own. Any other thread may look at one, or stop it."""

import signal
import threading
import traceback
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from replay.commands.agents import Caller
from replay.commands.bisect import bisect
from replay.commands.bisect.report import BisectReport
from replay.commands.experiment import Experiment, experiment
from replay.commands.folder_experiment import folder_experiment
from replay.commands.folder_experiment.report import FolderExperiment
from replay.commands.fork import fork
from replay.commands.forking.judging import Grade
from replay.commands.forking.ledger import Kind
from replay.commands.options import Options
from replay.commands.printed import Printed, Tail
from replay.commands.record import record
from replay.engine.budget import Budget
from replay.engine.outcome import Outcome
from replay.errors import NotReachedError, ReplayError
from replay.model.run import Run
from replay.render.report import Report
from replay.runner.child import Interruption
from replay.runner.stepping import Breakpoints, Stepper
from replay.secrets.redaction import known_secrets

GRACE_SECONDS = 3
LAST_CHARACTERS = 4000


class Job(ABC):
    """A command that the page started.

    `source` is the path of the run that it forks, if any. `printed` is the end of its agent's output, once it is over.
    """

    def __init__(self, options: Options, output: Path, source: str | None) -> None:
        self.options, self.output, self.source = replace(options, output=output), output, source
        self.notes: list[str] = []
        self.problem: str | None = None
        self.printed = ""
        self._interruption = Interruption()
        self._budget: Budget | None = None
        self._thread = threading.Thread(target=self._run)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def was_stopped(self) -> bool:
        return self._interruption.number is not None

    def start(self, budget: Budget | None) -> None:
        self._budget = budget
        self._thread.start()

    def ask_to_stop(self) -> None:
        if self.running:
            self._interruption.happen(signal.SIGTERM)

    def stop(self) -> None:
        """Return when it is over, and what it has recorded is saved."""
        self.ask_to_stop()
        self._thread.join(GRACE_SECONDS)
        if self.running:
            self._interruption.happen(signal.SIGKILL)
            self._thread.join()

    @abstractmethod
    def _work(self, caller: Caller) -> None: ...

    def _note(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys((*self.notes, *notes)))

    def _run(self) -> None:
        tail = Tail(LAST_CHARACTERS)
        try:
            with Printed(known_secrets().scrub, tail.add) as printed:
                caller = Caller(
                    self._note, interruption=self._interruption, budget=self._budget, prints_to=printed.pipe
                )
                self._work(caller._replace(watch=printed.before(caller.watch)))
        except ReplayError as error:
            self.problem = str(error)
        except Exception as error:  # a fault of ours must not look like a job that went well
            self.problem = f"replay failed: {error!r}. The terminal has the details"
            traceback.print_exc()
        self.printed = tail.text


class RunJob(Job):
    """One recording, or one fork of `tape`, which `stepper` can pause."""

    def __init__(
        self,
        options: Options,
        output: Path,
        breakpoints: Breakpoints,
        source: str | None = None,
        tape: Run | None = None,
    ) -> None:
        super().__init__(options, output, source)
        self.stepper = Stepper(breakpoints)
        self.grade: Grade | None = None
        self._tape = tape

    def _work(self, caller: Caller) -> None:
        caller = caller._replace(pause=self.stepper)
        with self._interruption.told_to(lambda number: self.stepper.release()):
            result = fork(self._tape, self.options, caller) if self._tape else record(self.options, caller)
        outcome = result.outcome
        self._note(*outcome.notes)
        if outcome.workspace:
            self._note(f"The fork's files are in {outcome.workspace}")
        if not self.was_stopped:
            self.problem = _problem_of(outcome)
            self.grade = result.grade if outcome.output else None


class ForksJob(Job):
    """A job whose output is a folder of forks. `result` is what they have come to so far."""

    kind: Kind
    result: Report | None = None


class ExperimentJob(ForksJob):
    """Many forks, perhaps beside a control."""

    kind = "experiment"

    def __init__(self, options: Options, output: Path, source: str, tape: Run) -> None:
        super().__init__(options, output, source)
        self._tape = tape

    def _work(self, caller: Caller) -> None:
        self.result = result = experiment(self._tape, self.options, caller, self._take)
        if problem := result.failed_start.problem if result.failed_start else result.budget_spent:
            raise problem

    def _take(self, so_far: Experiment) -> None:
        self.result = so_far


class FolderExperimentJob(ForksJob):
    """An experiment on many runs."""

    kind = "experiment on many runs"

    def __init__(self, options: Options, output: Path, runs: str) -> None:
        super().__init__(options, output, None)
        self._runs = runs

    def _work(self, caller: Caller) -> None:
        self.result = result = folder_experiment(self._runs, self.options, caller, self._take)
        if result.budget_spent:
            raise result.budget_spent

    def _take(self, so_far: FolderExperiment) -> None:
        self.result = so_far


class BisectJob(ForksJob):
    """A search by forks."""

    kind = "bisection"
    source: str
    result: BisectReport | None = None

    def _work(self, caller: Caller) -> None:
        report = bisect(self.source, self.options, caller, self._take)
        assert isinstance(report, BisectReport)
        self.result = report

    def _take(self, so_far: BisectReport) -> None:
        self.result = so_far


def _problem_of(outcome: Outcome) -> str | None:
    """What went wrong in a run. If the agent crashed early, say for want of a key, that is the cause to name."""
    if outcome.command_status and (outcome.problem is None or isinstance(outcome.problem, NotReachedError)):
        return f"the command's exit status was {outcome.command_status}. What it printed may say why"
    return str(outcome.problem) if outcome.problem else None
