"""Proposes work, with the most that it can cost, and starts it."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from replay.cassette.paths import fresh_name
from replay.commands.bisect import plan_bisection
from replay.commands.command_lines import command_line
from replay.commands.folder_experiment.survey import Survey
from replay.commands.fork import plan_fork
from replay.commands.forking.ceiling import Ceiling, ceiling_line, ceilings_line, likely_line, likely_use
from replay.commands.forking.going_back import obstacles_ahead, options_to_go_back, require_a_way_in, what_stays
from replay.commands.forking.sides import dearest, first_live_turn, folder_sides_line, guards_fork_turn, sides_line
from replay.commands.options import Options
from replay.commands.trust import warning_about, warning_about_all
from replay.engine.budget import Budget
from replay.engine.plan import Plan
from replay.errors import UsageError
from replay.model.run import Run
from replay.runner.proxied_run import check_playable
from replay.runner.stepping import NO_BREAKPOINTS, Breakpoints
from replay.ui.workbench.jobs import BisectJob, ExperimentJob, FolderExperimentJob, Job, RunJob
from replay.values import plural

MOST_REFUSALS = 5


class Proposal(NamedTuple):
    """Work that has been checked, and has cost nothing yet.

    Its output gets a fresh name made of `stem` and `suffix`, and `make` takes that path.
    """

    title: str
    command_line: str
    cost: str
    warnings: Sequence[str]
    stem: str
    suffix: str
    make: Callable[[Path], Job]
    replaces: Job | None = None
    to_trust: str | None = None  # the warning about a stranger's files, which the user has not yet agreed to
    sides: str = ""  # where the forks start, and what they and any control have
    likely: str = ""  # what it is likely to cost, where `cost` is the most


class StartedJob(NamedTuple):
    number: int
    title: str
    command_line: str
    job: Job


class Workbench:
    """The page's jobs. They all write to `folder`, and share the one budget of `options`.

    Each proposal takes the options that its form may change, such as the guards, by their names.
    """

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.budget = None if options.budget is None else Budget(options.budget, options.price)
        self.started: list[StartedJob] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def recording(self, breakpoints: Breakpoints = NO_BREAKPOINTS, **changes: Any) -> Proposal:
        options = replace(self.options, **changes)
        if not options.command:
            raise UsageError("there is no agent to run. Start with its command, as in: replay ui -- python agent.py")
        plan = options.plan("record")
        return Proposal(
            "Recording",
            command_line("record", [], options, {"--workspace": options.workspace}),
            self._cost(plan, 1, "run"),
            [*breakpoints.doubts_about(plan), *obstacles_ahead(options)],
            "run",
            ".jsonl",
            lambda output: RunJob(options, output, breakpoints),
        )

    def fork(self, source: str, tape: Run, breakpoints: Breakpoints = NO_BREAKPOINTS, **changes: Any) -> Proposal:
        """One fork, or an experiment, which cannot be paused. `source` names the tape as a command takes it."""
        options = replace(self.options, **changes)
        warnings: list[str] = []
        plan = plan_fork(tape, options, warnings.append)
        check_playable(plan)
        require_a_way_in(plan)
        if breakpoints != NO_BREAKPOINTS and options.is_experiment:
            warnings.append("only a single fork can pause, so the breakpoints are not used")
        elif breakpoints != NO_BREAKPOINTS:
            warnings += [*breakpoints.doubts_about(plan), *obstacles_ahead(options)]

        def make(output: Path) -> Job:
            if options.is_experiment:
                return ExperimentJob(options, output, source, tape)
            return RunJob(options, output, breakpoints, source, tape)

        sides, turn = sides_line(plan, options, ahead=True), first_live_turn(plan)
        if plan.may_change_calls and not plan.has_changes and turn != guards_fork_turn(tape, options):
            sides += " No guard does anything new in the recording by then, so a fork may never come to try one."
        return Proposal(
            "Experiment" if options.is_experiment else "Fork",
            command_line("fork", [source], options),
            self._cost(dearest(plan, options), _forks_of_a_run(options), "fork"),
            warnings,
            f"{Path(tape.source).stem.partition('-fork-')[0]}-fork",
            "" if options.is_experiment else ".jsonl",
            make,
            to_trust=_to_trust(plan, options),
            sides=sides,
            likely=likely_line([likely_use(plan, turn, options.price)] * _forks_of_a_run(options)),
        )

    def folder_experiment(self, source: str, **changes: Any) -> Proposal:
        """One experiment on the runs of `source` and of the option `also`."""
        options = replace(self.options, **changes)
        warnings: list[str] = []
        survey, each = Survey([Path(source), *options.also], options, warnings.append), _forks_of_a_run(options)
        tapes = survey.tapes()
        to_trust = warning_about_all(tapes, options)
        for _ in tapes:  # where nobody has to be asked, they have not been read yet
            continue
        runs = survey.recordings.values()
        quiet = sum(run.never_acts for run in runs)
        warnings += [f"{run.name} cannot be forked: {run.error}" for run in runs if run.error][:MOST_REFUSALS]
        found = f"The guards do nothing new on {quiet:,} of {plural(len(runs), 'run')}"
        if not survey.ceilings:
            causes = [found] * bool(quiet) + warnings[-1:] * (quiet < len(runs))
            raise UsageError(f"there is nothing to compare. {'. '.join(causes)}")
        ceilings = Counter[Ceiling]([*survey.ceilings.values()] * each)
        sides = f"This forks {len(survey.ceilings):,} of {plural(len(runs), 'run')}, each where a guard first acts."
        return Proposal(
            "Experiment",
            command_line("fork", [source], options),
            ceilings_line(ceilings, self.budget.left if self.budget else None, "fork"),
            warnings,
            "runs-forks",
            "",
            lambda output: FolderExperimentJob(options, output, source),
            to_trust=to_trust,
            sides=" ".join([sides, *[f"{found}."] * bool(quiet), folder_sides_line(options, ahead=True)]),
            likely=likely_line([*survey.likely.values()] * each),
        )

    def bisection(self, source: str, tape: Run, **changes: Any) -> Proposal:
        options = replace(self.options, **changes)
        warnings: list[str] = []
        plan, _ = plan_bisection(tape, options, warnings.append)
        check_playable(plan)
        return Proposal(
            "Bisect",
            command_line("bisect", [source], options),
            f"Up to {self._cost(plan, options.max_forks, 'fork')}",
            warnings,
            f"{Path(tape.source).stem}-bisect",
            "",
            lambda output: BisectJob(options, output, source),
            to_trust=_to_trust(plan, options),
            sides=f"Every fork will have these guards: {', '.join(options.guard_names)}." if options.guards else "",
            likely=likely_line([likely_use(plan, 1, options.price)], "The likely cost of the earliest fork"),
        )

    def going_back(self, job: RunJob, turn: int, **changes: Any) -> Proposal:
        """A fork of what the job has recorded so far, which pauses at `turn`. Starting it stops the job."""
        source, breakpoints = str(job.output), job.stepper.breakpoints
        breakpoints = replace(breakpoints, turns=breakpoints.turns | {turn})
        run = job.options.load(source)
        proposal = self.fork(source, run, breakpoints, **options_to_go_back(run, turn, job.options), **changes)
        return proposal._replace(warnings=[*what_stays(run, turn, job.options), *proposal.warnings], replaces=job)

    def start(self, proposal: Proposal) -> StartedJob:
        if proposal.replaces:
            proposal.replaces.stop()
        with self._lock:
            if self._is_closed:
                raise UsageError("replay ui is closing")
            job = proposal.make(fresh_name(proposal.stem, proposal.suffix, self.folder))
            job.notes = list(proposal.warnings)
            job.start(self.budget)
            self.started.append(StartedJob(len(self.started) + 1, proposal.title, proposal.command_line, job))
            return self.started[-1]

    def close(self) -> None:
        """Stop every job, and wait until its processes are gone."""
        with self._lock:
            self._is_closed = True
        for each in self.started:
            each.job.ask_to_stop()
        for each in self.started:
            each.job.stop()

    def _cost(self, plan: Plan, count: int, noun: str) -> str:
        return ceiling_line(plan, self.options.price, self.budget.left if self.budget else None, count, noun)


def _forks_of_a_run(options: Options) -> int:
    return (options.samples or 1) * (2 if options.control else 1)


def _to_trust(plan: Plan, options: Options) -> str | None:
    return warning_about(plan.tape, options) if plan.tape and options.command else None
