"""`fork --samples`: many forks of one run, perhaps beside a control, and what they came to."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import convert

from replay.cassette.paths import LEDGER, refuse_to_overwrite
from replay.commands.agents import Caller, fresh_output
from replay.commands.fork import plan_fork
from replay.commands.forking.ceiling import ceiling_line
from replay.commands.forking.evidence import Counts, Evidence, weigh
from replay.commands.forking.judging import BROKEN_OFF, GRADES, Grade, Judge, was_cut
from replay.commands.forking.ledger import Graded, Ledger, open_ledger
from replay.commands.forking.many import (
    Forker,
    JudgedFork,
    PlannedFork,
    copy_line,
    cut_line,
    doubts_of_the_check,
    locked_folder,
)
from replay.commands.forking.sides import control_of, dearest, sides_line
from replay.commands.forking.supervisor import changes_line
from replay.commands.intervals import Estimate, mean, share
from replay.commands.options import Options, PathLike
from replay.commands.run_result import RunResult
from replay.engine.plan import Plan
from replay.errors import BrokenSetup, BudgetSpent, Stopped, UsageError
from replay.guards.finding import find_spirals
from replay.model.prices import Price, totals
from replay.model.run import Run
from replay.model.turns import ToolCall
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.report import Report
from replay.values import Object, plural

SAMPLE, CONTROL = "sample", "control"  # how the names of their cassettes start
KEPT_VERDICT = ("verdict", "good", "control", "effect", "changed_files")


def experiment(
    source: PathLike | Run,
    options: Options,
    caller: Caller,
    on_progress: Callable[["Experiment"], object] = lambda so_far: None,
) -> "Experiment":
    """Make the forks, and add them up. `on_progress` is called before the first, and after each."""
    if options.port and not options.command:
        raise UsageError("--samples has to start the agent many times, so it needs the agent's command")
    recorded = options.load(source, caller.warn)
    plan = plan_fork(recorded, options, caller.warn)
    assert plan.tape is not None
    folder = options.output or fresh_output(recorded, "fork")
    planned = planned_forks(plan, folder, options)
    looping = looping_call(plan.tape)
    about: Object = {
        "forks": [each.output.stem for each in planned],
        "looping_call": looping and {"name": looping.name, "args": looping.args},
        "fork_turns": plan.fork_turns,
        "sides": sides_line(plan, options),
    }
    on_progress(report_in(Ledger(folder, "experiment", {}, about)))
    with locked_folder(folder):
        is_ours = (folder / LEDGER).exists()
        for each in planned:
            refuse_to_overwrite(each.output, options.force or is_ours, [recorded.source])
        with open_ledger(folder, "experiment", options, caller, recorded, about) as ledger:
            options = replace(options, output=folder, force=options.force or is_ours)
            try:
                result = _carry_out(plan, planned, ledger, options, caller, on_progress)
            except BrokenSetup as error:
                if any(each.output.exists() for each in planned):
                    ledger.begin()  # so that the same command can take the folder again, once the fault is mended
                ledger.conclude({"broken": str(error)})
                raise
            document = result.to_dict()
            ledger.conclude({name: document.get(name) for name in KEPT_VERDICT})
    return result


def _carry_out(
    plan: Plan,
    planned: Sequence[PlannedFork],
    ledger: Ledger,
    options: Options,
    caller: Caller,
    on_progress: Callable[["Experiment"], object],
) -> "Experiment":
    """Make the forks that the ledger lacks."""
    assert plan.tape is not None
    with ledger.understood():
        wanted = [each for each in planned if not _is_done(ledger.forks.get(each.output.name))]
        on_progress(so_far := report_in(ledger))
    if done := len(planned) - len(wanted):
        caller.tell(f"carrying on from {plural(done, 'fork')} in {ledger.folder}. To start afresh, give --force")
    if not wanted:
        return so_far
    looping, forker = looping_call(plan.tape), Forker(plan, options, caller, Judge(options.check))
    noun = "fork" if options.control else "sample"
    caller.tell(ceiling_line(dearest(plan, options), options.price, options.budget, len(wanted), noun))
    with closing(forker.run(map(_with_its_place_cleared, wanted))) as forks:
        for count, fork in enumerate(forks, done + 1):
            if count == done + 1 and fork.never_went_live:
                return replace(so_far, failed_start=RunResult(fork.outcome, plan, options.price))
            forker.tell_notes(fork)
            name, sample = fork.planned.output.name, sample_of(fork, looping, options.price)
            ledger.add(name, fork.grade, _facts_of(fork, sample), fork.outcome)
            which = f"fork {count} of {len(planned)}{', a control' if name.startswith(CONTROL) else ''}"
            caller.tell(f"{which}: {sample.error or sample.output} ({GRADES[sample.good]})")
            so_far = so_far.with_forks({fork.planned.output.stem: _sample_in(ledger, name)})
            on_progress(so_far)
    return so_far.as_ended_by(forker)


def _with_its_place_cleared(planned: PlannedFork) -> PlannedFork:
    """An earlier try at this fork has no grade that counts, and must not pass for the new one."""
    for path in (planned.output, planned.output.with_suffix(".log")):
        with suppress(OSError):
            path.unlink()
    return planned


def planned_forks(plan: Plan, folder: Path, options: Options) -> list[PlannedFork]:
    """Samples and controls take turns, so that a spent budget or a change in the model's server touches both alike."""
    sides = {SAMPLE: plan, CONTROL: control_of(plan, options)} if options.control else {SAMPLE: plan}
    return [
        PlannedFork(side_plan, folder / f"{side}-{number:03}.jsonl")
        for number in range(1, (options.samples or 1) + 1)
        for side, side_plan in sides.items()
    ]


# What the folder keeps


def report_in(ledger: Ledger) -> "Experiment":
    """The experiment as its folder has it."""
    about, concluded = ledger.about, ledger.verdict or {}
    call = about["looping_call"]
    empty = Experiment(
        call and ToolCall(call["name"], call["args"]),
        [],
        [] if any(name.startswith(CONTROL) for name in about["forks"]) else None,
        fork_turns=about["fork_turns"],
        folder=str(ledger.folder),
        sides=str(about["sides"]),
        changed_files=[str(name) for name in concluded.get("changed_files", ())],
        broken=str(concluded["broken"]) if "broken" in concluded else None,
    )
    return empty.with_forks({name: _sample_in(ledger, f"{name}.jsonl") for name in about["forks"]})


def _facts_of(fork: JudgedFork, sample: "Sample") -> Object:
    had_no_chance = fork.grade is BROKEN_OFF or isinstance(fork.outcome.problem, BudgetSpent)
    return {
        "figures": {name: value for name, value in sample._asdict().items() if name not in ("output", "good", "why")},
        "has_cassette": sample.output is not None,
        "again": had_no_chance or bool(fork.fault and fork.fault.is_plain),
    }


def _sample_in(ledger: Ledger, name: str) -> "Sample | None":
    if (kept := ledger.forks.get(name)) is None:
        return None
    output = str(ledger.folder / name) if kept.facts["has_cassette"] else None
    sample = Sample(output, good=kept.grade.good, why=kept.grade.why, **kept.facts["figures"])
    return convert(list(sample), Sample)  # which checks the types


def _is_done(kept: Graded | None) -> bool:
    """A fork that merely could not be judged is done. To try until it can be would be to drop it."""
    return kept is not None and not (kept.grade.good is None and kept.facts["again"])


# The result


class Sample(NamedTuple):
    """One fork. Turns and cost count its live turns only."""

    output: str | None
    error: str | None = None
    escaped: bool | None = None
    finished: bool = False
    turns: int = 0
    cost: float | None = None
    cost_is_floor: bool = False
    good: bool | None = None  # None is "cannot tell"
    why: str = ""
    workspace: str | None = None
    cut: bool = False  # at the limit on live turns
    guards_idle: bool = False  # guards were all that it changed, and none of them acted

    @property
    def has_figures(self) -> bool:
        """An agent that fails at a limit of its own is judged, and its turns and cost count as any other's."""
        return self.error is None or self.good is not None


@dataclass(frozen=True, repr=False, kw_only=True)
class ExperimentReport(Report):
    """What an experiment on one run and one on a folder both report: the two sides' shares, and how it ended."""

    changed_files: Sequence[str] = ()  # the user's own, while the forks worked in copies
    interrupted: bool = False
    budget_spent: BudgetSpent | None = None

    def as_ended_by(self, forker: Forker) -> Self:
        return replace(
            self,
            changed_files=forker.real_files.changes(),
            interrupted=forker.interruption.number is not None,
            budget_spent=forker.budget_spent,
        )

    @property
    @abstractmethod
    def evidence(self) -> Evidence: ...

    @property
    def good(self) -> Estimate | None:
        """The share of the judged samples that are good."""
        return self.evidence.good

    @property
    def control(self) -> Estimate | None:
        """The share of the judged controls that are good."""
        return self.evidence.control

    @property
    def effect(self) -> Estimate | None:
        """The samples' share of good forks less the controls'."""
        return self.evidence.effect

    @property
    def cut_short(self) -> str | None:
        """Why not all the forks were made, if the user or the budget ended them."""
        if not (self.interrupted or self.budget_spent):
            return None
        return f"{'interrupted' if self.interrupted else 'the budget is spent'}, after {self._progress()}"

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        return self.budget_spent.exit_status if self.budget_spent else self._status_of_the_forks()

    @abstractmethod
    def _progress(self) -> str:
        """How many forks were made, of how many, in words."""

    @abstractmethod
    def _status_of_the_forks(self) -> int: ...


@dataclass(frozen=True, repr=False)
class Experiment(ExperimentReport):
    """What many forks of one run came to. Each figure is an `Estimate`, or None if it is unknown."""

    looping_call: ToolCall | None
    samples: list[Sample]
    controls: list[Sample] | None = None
    fork_turns: int | None = None
    forks: Mapping[str, Sample | None] = field(default_factory=dict)  # by name, with None for one that was not made
    folder: str = ""
    sides: str = ""  # what the samples and the control had, in a sentence
    failed_start: RunResult | None = None  # the first fork, if it failed before its first live turn
    broken: str | None = None  # the error that ended it, if its set-up was broken

    def with_forks(self, more: Mapping[str, Sample | None]) -> "Experiment":
        forks = {**self.forks, **more}
        samples, controls = (
            [sample for name, sample in forks.items() if sample and name.startswith(side)] for side in (SAMPLE, CONTROL)
        )
        return replace(self, forks=forks, samples=samples, controls=None if self.controls is None else controls)

    @property
    def made(self) -> list[Sample]:
        return [*self.samples, *(self.controls or ())]

    @property
    def cut(self) -> int:
        return sum(sample.cut for sample in self.made)

    @property
    def counted(self) -> list[Sample]:
        """The samples whose turns and cost are known."""
        return [sample for sample in self.samples if sample.has_figures]

    @cached_property
    def evidence(self) -> Evidence:
        return weigh([(counts_of(self.samples), counts_of(self.controls or ()))])

    @property
    def effect(self) -> Estimate | None:
        return None if self.broken else self.evidence.effect

    @property
    def escaped(self) -> Estimate | None:
        """The share of samples that never made the looping call again."""
        return share([sample.escaped for sample in self.counted])

    @property
    def finished(self) -> Estimate | None:
        return share([sample.finished for sample in self.counted])

    @property
    def turns(self) -> Estimate | None:
        """The mean number of live turns."""
        return mean([sample.turns for sample in self.counted])

    @property
    def cost(self) -> Estimate | None:
        """The mean cost of the live turns, in dollars."""
        return mean([sample.cost for sample in self.counted])

    def _progress(self) -> str:
        return f"{sum(sample.has_figures for sample in self.made)} of {plural(len(self.forks), 'sample')}"

    def _status_of_the_forks(self) -> int:
        return 0 if self.effect or any(sample.error is None for sample in self.samples) else 1

    def to_dict(self) -> Object:
        call = self.looping_call
        figures = {name: getattr(self, name) for name in ("good", "escaped", "finished", "turns", "cost")}
        sides = {"samples": self.samples}
        if self.controls is not None:
            figures |= {"control": self.control, "effect": self.effect}
            sides["controls"] = self.controls
        return as_printed(
            {
                "sides": self.sides,
                "verdict": self.verdict,
                "looping_call": call and {"name": call.name, "args": call.args},
                **{name: estimate and estimate._asdict() for name, estimate in figures.items()},
                **{name: [sample._asdict() for sample in each] for name, each in sides.items()},
                "cut": self.cut,
                "fork_turns": self.fork_turns,
                "changed_files": list(self.changed_files),
            }
        )

    def figure_rows(self) -> list[list[str]]:
        """Each figure's title, its value and its interval."""
        counted = self.counted
        at_least = ", at least" if any(each.cost_is_floor for each in counted) else ""
        control = _row("good in the control", self.control, "{:.0%}", counts_of(self.controls or ()).judged)
        return [
            _row("good", self.good, "{:.0%}", counts_of(self.samples).judged),
            *([] if self.controls is None else [control]),
            _row("never made it again", self.escaped, "{:.0%}", len(counted)),
            _row("finished", self.finished, "{:.0%}", len(counted)),
            _row("live turns, mean", self.turns, "{:.1f}"),
            _row(f"cost, mean{at_least}", self.cost, "${:.4f}"),
        ]

    def looping_line(self) -> str:
        return f"The looping call: {self.looping_call or 'none; no call is repeated in the recording'}"

    def remarks(self) -> list[str]:
        """What else the reader of the figures must know."""
        lines = doubts_of_the_check(Grade(each.good, each.why) for each in self.made)
        if idle := sum(sample.guards_idle for sample in self.samples):
            lines.append(
                f"No guard acted in {idle} of {plural(len(self.samples), 'sample')}. "
                "A fork in which none acts says nothing about the guards."
            )
        if self.cut:
            controls = sum(each.cut for each in self.controls or ())
            among = "" if self.controls is None else f", {controls} of them in the control"
            lines.append(cut_line(self.cut, len(self.made), self.fork_turns, among))
        if self.changed_files:
            lines.append(changes_line(self.changed_files))
        return lines + [copy_line(each.output, each.workspace) for each in self.made if each.output and each.workspace]

    @property
    def verdict(self) -> str | None:
        """Whether the change helped, in a sentence. Only an experiment with a control can say."""
        if self.broken:
            return self.broken[:1].upper() + self.broken[1:]
        return None if self.controls is None else self.evidence.sentence

    def headline(self) -> str:
        """The verdict, or with no control, how many were good."""
        judged = counts_of(self.samples).judged
        good = sum(bool(sample.good) for sample in self.samples)
        unjudged = f", and {len(self.samples) - judged} could not be judged" if len(self.samples) > judged else ""
        return self.verdict or f"{good} of {plural(judged, 'sample')} went well{unjudged}."

    def show(self, out: Terminal) -> None:
        out.line(self.sides)
        out.line(self.looping_line())
        out.table([plural(len(self.counted), "sample"), "", "95% interval"], self.figure_rows())
        for word, samples in (("Sample", self.samples), ("Control", self.controls or [])):
            for number, sample in enumerate(samples, 1):
                if sample.error:
                    graded = "cannot be judged" if sample.good is None else f"is {GRADES[sample.good]}"
                    out.line((f"{word} {number} failed, and {graded}: ", "red"), sample.error)
                elif sample.good is None:
                    out.line((f"{word} {number} is neither good nor bad: ", "yellow"), sample.why)
        if unmade := sum(sample is None for sample in self.forks.values()):
            out.line((f"Not made: {unmade} of {plural(len(self.forks), 'fork')}.", "yellow"))
        for remark in self.remarks():
            out.line((remark, "yellow"))
        if self.verdict:
            out.line((self.verdict, "bold"))

    def page(self) -> str:
        from replay.render.html import page_templates

        return page_templates().get_template("experiment.html").render(experiment=self, grades=GRADES)

    def __repr__(self) -> str:
        sides = {"samples": self.samples, "controls": self.controls}
        scores = (
            f"{sum(bool(each.good) for each in side)} of {len(side)} {name} good"
            for name, side in sides.items()
            if side is not None
        )
        return f"<Experiment: {', '.join(scores)}>"


def looping_call(run: Run) -> ToolCall | None:
    """The main call of the longest spiral, or else the call that was made most, if more than once."""
    if spirals := find_spirals(run):
        return max(spirals, key=lambda spiral: len(spiral.calls)).main_call
    counts = Counter(call.signature for call in run.calls)
    most = max(run.calls, key=lambda call: counts[call.signature], default=None)
    return most if most and counts[most.signature] > 1 else None


def sample_of(fork: JudgedFork, looping: ToolCall | None, price: Price | None) -> Sample:
    """What is kept of a fork. A guard's stop is a result, and no error."""
    outcome, run, live = fork.outcome, fork.outcome.run, fork.outcome.live
    sample = Sample(
        outcome.output, good=fork.grade.good, why=fork.grade.why, workspace=outcome.workspace, cut=was_cut(outcome)
    )
    stopped_by_guard = isinstance(outcome.problem, Stopped) and not isinstance(outcome.problem, BudgetSpent)
    if fork.grade is BROKEN_OFF:
        return sample._replace(error=BROKEN_OFF.why)
    if not stopped_by_guard and (outcome.problem or outcome.command_status):
        error = str(outcome.problem or f"the command's exit status was {outcome.command_status}")
        sample = sample._replace(error=sample.why if sample.good is None else error)
    if not sample.has_figures:
        return sample
    # A call that a guard refused was made all the same. The first time that it is made is no repeat.
    made = [call.turn for call in run.calls if looping and call.signature == looping.signature]
    escaped = {turn.number for turn in live}.isdisjoint(made[1:]) if looping and live else None
    cost = totals(live, price).cost
    finished = run.finished and not outcome.lacks_result
    plan, acted = fork.planned.plan, {action.guard for action in run.actions}
    if plan.may_change_calls and not plan.has_changes:
        sample = sample._replace(guards_idle=acted.isdisjoint(spec.label for spec in plan.guards))
    return sample._replace(
        escaped=escaped, finished=finished, turns=len(live), cost=cost.whole, cost_is_floor=cost.is_floor
    )


def counts_of(samples: Sequence[Sample]) -> Counts:
    """One side's grades. A fork that the user broke off is left out, as if it had not been made."""
    return Counts.of(sample.good for sample in samples if sample.error != BROKEN_OFF.why)


def _row(title: str, estimate: Estimate | None, form: str, out_of: int | None = None) -> list[str]:
    if estimate is None:
        return [title, "unknown", ""]
    value, low, high = (None if each is None else form.format(each) for each in estimate)
    count = "" if out_of is None else f"{round(estimate.value * out_of)} of {out_of}, "
    return [title, f"{count}{value}", f"{low} to {high}" if low else ""]
