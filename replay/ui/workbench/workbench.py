"""Proposes work, with the most that it can cost, and starts it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from replay.cassette.paths import fresh_name
from replay.commands.bisect.by_forks import Bisection, ProbeFolder, question_of
from replay.commands.command_lines import bisect_command, command_line, fork_command
from replay.commands.experiment import ceiling, ceiling_line
from replay.commands.fork import Ready, ready_to_bisect, ready_to_fork
from replay.commands.options import Options, Variation
from replay.engine.budget import Budget
from replay.engine.hooks import require_tool_choice
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.errors import UsageError
from replay.importers import load_tape
from replay.model.run import Run
from replay.runner.command import run_command
from replay.runner.live_run import Setting, check_playable
from replay.runner.stepping import NO_BREAKPOINTS, Breakpoints
from replay.runner.upstream import upstreams_for
from replay.ui.workbench.jobs import BisectJob, ExperimentJob, Job, RunJob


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


class StartedJob(NamedTuple):
    number: int
    title: str
    command_line: str
    job: Job


class Workbench:
    """All its jobs write to `folder`, and share the one budget of `options`. Each may have guards of its own."""

    def __init__(self, options: Options, folder: Path, workspace: Path | None = None) -> None:
        self.options, self.folder = options, folder
        self.budget = None if options.budget is None else Budget(options.budget, options.price)
        self.started: list[StartedJob] = []
        self._workspace = workspace
        self._agent = self._run_agent if options.command else None
        self._is_closed = False
        self._lock = threading.Lock()

    def recording(self, guards: Sequence[str], breakpoints: Breakpoints = NO_BREAKPOINTS) -> Proposal:
        if self._agent is None:
            raise UsageError("there is no agent to run. Start with its command, as in: replay ui -- python agent.py")
        options = replace(self.options, guards=guards)
        plan = options.plan("record")._replace(tools=None, budget=self.budget)
        most = ceiling(Run(()), plan.guards, None, None, options.price)
        ready = Ready(plan, self._agent, upstreams_for(options.upstream), most)
        return Proposal(
            "Recording",
            command_line("record", [], options, {"--workspace": self._workspace}),
            self._cost(ready, 1, "run"),
            [],
            "run",
            ".jsonl",
            lambda output: RunJob(ready, options, output, None, breakpoints, self._workspace),
        )

    def fork(
        self,
        source: str,
        tape: Run,
        guards: Sequence[str],
        variation: Variation,
        breakpoints: Breakpoints = NO_BREAKPOINTS,
    ) -> Proposal:
        """`source` names the tape as a command takes it. Only a single fork can be paused."""
        options, repeats = replace(self.options, guards=guards), variation.repeats
        warnings: list[str] = []
        ready = self._checked(ready_to_fork(tape, options, variation, self._agent, warnings.append))

        def make(output: Path) -> Job:
            if repeats:
                return ExperimentJob(ready, options, output, source, variation)
            return RunJob(ready, options, output, source, breakpoints)

        return Proposal(
            "Experiment" if repeats else "Fork",
            fork_command(source, options, variation),
            self._cost(ready, (repeats or 1) * (2 if variation.control else 1), "fork"),
            warnings,
            f"{Path(tape.source).stem.partition('-fork-')[0]}-fork",
            "" if repeats else ".jsonl",
            make,
        )

    def bisection(self, source: str, tape: Run, guards: Sequence[str], max_forks: int, confidence: float) -> Proposal:
        options = replace(self.options, guards=guards)
        warnings: list[str] = []
        ready, turns = ready_to_bisect(tape, options, self._agent, warnings.append)
        latest_fork = ready.plan._replace(at=min(turns[-1], len(tape.turns)))  # it replays the most, so it is checked
        ready = self._checked(ready._replace(plan=latest_fork))

        def make(output: Path) -> Job:
            folder = ProbeFolder(output, question_of(tape, options))
            return BisectJob(ready, options, source, Bisection(ready.plan, turns, folder, confidence), max_forks)

        return Proposal(
            "Bisect",
            bisect_command(source, options, max_forks, confidence),
            f"Up to {self._cost(ready, max_forks, 'fork')}",
            warnings,
            f"{Path(tape.source).stem}-bisect",
            "",
            make,
        )

    def going_back(self, job: RunJob, turn: int) -> Proposal:
        """A fork of what the job has recorded so far, which pauses at `turn`. Starting it stops the job."""
        source, breakpoints = str(job.output), job.stepper.breakpoints
        tape = load_tape(source, job.options.text_calls).with_error_text(job.options.error_text)
        breakpoints = replace(breakpoints, turns=breakpoints.turns | {turn})
        return self.fork(source, tape, job.options.guard_names, Variation(at=turn), breakpoints)._replace(replaces=job)

    def start(self, proposal: Proposal) -> StartedJob:
        if proposal.replaces:
            proposal.replaces.stop()
        with self._lock:
            if self._is_closed:
                raise UsageError("replay ui is closing")
            job = proposal.make(fresh_name(proposal.stem, proposal.suffix, self.folder))
            job.notes = list(proposal.warnings)
            job.start()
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

    def _run_agent(self, plan: Plan, setting: Setting) -> Outcome:
        return run_command(plan, self.options.command, setting)

    def _checked(self, ready: Ready) -> Ready:
        """What would fail at the start is said now. The budget becomes the shared one."""
        check_playable(ready.plan)
        if self._agent:
            require_tool_choice(ready.plan)
        return ready._replace(plan=ready.plan._replace(budget=self.budget))

    def _cost(self, ready: Ready, count: int, noun: str) -> str:
        return ceiling_line(ready.ceiling, count, self.budget.left if self.budget else None, noun)
