"""What the forks of a folder's runs came to: a row for each run, and the answer over all of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from replay.commands.experiment import ExperimentReport
from replay.commands.folder_experiment.rows import NOT_COUNTED, Result, RunRow
from replay.commands.folder_experiment.survey import SurveyedRun
from replay.commands.forking.evidence import Counts, Evidence, weigh
from replay.commands.forking.judging import Grade
from replay.commands.forking.ledger import Ledger
from replay.commands.forking.many import copy_line, doubts_of_the_check
from replay.commands.forking.supervisor import changes_line
from replay.commands.intervals import Estimate, wilson
from replay.errors import InputError, NotReachedError
from replay.model.prices import Sum
from replay.render import words
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.values import Object, plural

STYLES: dict[Result, str] = {"rescued": "green", "broken": "red", "failed": "red", "cannot tell": "yellow"}
WAS = {True: "good", False: "bad", None: ""}


def report_in(ledger: Ledger) -> "FolderExperiment":
    """The report of the experiment that a ledger keeps. It reads no run."""
    about = ledger.about
    return FolderExperiment(
        [RunRow.in_ledger(SurveyedRun(**each), ledger) for each in about["runs"]],
        about["source"],
        str(ledger.folder),
        about["sides"],
        about["samples"],
        about["control"],
        about["has_check"],
        about["has_agent"],
        about["earlier_forks"],
        about["skipped_files"],
        changed_files=(ledger.verdict or {}).get("changed_files", ()),
    )


@dataclass(frozen=True, repr=False)
class FolderExperiment(ExperimentReport):
    """An experiment on many runs. Each run counts once in a figure, and the intervals are over runs."""

    runs: Sequence[RunRow]
    source: str
    folder: str  # of the forks
    sides: str  # what the samples and the control had, in a sentence
    samples_each: int
    has_control: bool
    has_check: bool
    has_agent: bool
    earlier_forks: int  # among the runs, and left out
    skipped_files: int

    # The figures

    @cached_property
    def forked(self) -> list[RunRow]:
        return [row for row in self.runs if row.is_forked]

    @cached_property
    def evidence(self) -> Evidence:
        return weigh(row.counts for row in self.forked)

    @property
    def verdict(self) -> str | None:
        """Whether the change helped, in a sentence. Only an experiment with a control can say."""
        return self.evidence.sentence if self.has_control and self.forked else None

    @property
    def bad_runs(self) -> int:
        """Those on which the guard never acts are among them."""
        return self._results(was_good=False).total()

    @property
    def good_runs(self) -> int:
        return self._results(was_good=True).total()

    @property
    def rescued(self) -> int:
        return self._results(was_good=False)["rescued"]

    @property
    def broken(self) -> int:
        return self._results(was_good=True)["broken"]

    @property
    def rescue_rate(self) -> Estimate | None:
        """The share of bad runs that were rescued."""
        return _rate("rescued", self._results(was_good=False))

    @property
    def break_rate(self) -> Estimate | None:
        """The share of good runs that were broken."""
        return _rate("broken", self._results(was_good=True))

    @property
    def turns_saved(self) -> float | None:
        """If each run were made once with the change. Below zero, the change takes more."""
        saved = Sum.of([row.turns_saved for row in self.forked])
        return saved.known if saved.turns else None

    @property
    def cost_saved(self) -> float | None:
        """In dollars, in the same runs as `turns_saved`. None if the cost of any is unknown."""
        saved = Sum.of([row.cost_saved for row in self.forked if row.turns_saved is not None])
        return saved.whole if saved.turns else None

    @property
    def paid(self) -> Sum:
        """What the forks cost."""
        return Sum.of([facts.paid for row in self.runs for facts in row.all_facts])

    def _results(self, was_good: bool) -> Counter[Result]:
        results = (row.result for row in self.runs if row.was_good is was_good)
        return Counter(result for result in results if result not in NOT_COUNTED)

    # How it ended

    @property
    def forks_made(self) -> int:
        return sum(len(row.all_facts) for row in self.runs)

    @property
    def forks_lacking(self) -> int:
        rows = [row for row in self.runs if row.recording.can_be_forked and not row.error]
        return sum(self.samples_each * (1 + self.has_control) - len(row.all_facts) for row in rows)

    def _progress(self) -> str:
        return f"{self.forks_made:,} of {plural(self.forks_made + self.forks_lacking, 'fork')}"

    def _status_of_the_forks(self) -> int:
        if any(row.recording.error for row in self.runs):
            return InputError.exit_status
        return NotReachedError.exit_status if any(row.error for row in self.runs) or not self.good else 0

    def to_dict(self) -> Object:
        estimates = ("good", *(("control", "effect") if self.has_control else ()), "rescue_rate", "break_rate")
        plain = ("bad_runs", "rescued", "good_runs", "broken", "turns_saved", "cost_saved", "forks_lacking")
        figures = {name: getattr(self, name) for name in estimates}
        return as_printed(
            {
                "sides": self.sides,
                "verdict": self.verdict,
                **{name: estimate and estimate._asdict() for name, estimate in figures.items()},
                **{name: getattr(self, name) for name in plain},
                "paid": self.paid.whole,
                "runs": [row.to_dict() for row in self.runs],
                "folder": self.folder if self.forks_made else None,
                "earlier_forks": self.earlier_forks,
                "skipped_files": self.skipped_files,
                "changed_files": list(self.changed_files),
            }
        )

    # In words

    def run_table(self) -> tuple[list[str], list[list[str]]]:
        """The head, and the cells of each run but for its result."""
        head = ["run", "was", "from turn", "good", *["in the control"] * self.has_control, "turns saved", "money saved"]
        return head, [self._cells(row) for row in self.runs]

    def _cells(self, row: RunRow) -> list[str]:
        grades = [_grades(side) if row.error is None else "" for side in row.counts[: 1 + self.has_control]]
        turns, cost = row.turns_saved, row.cost_saved
        saved = ["" if turns is None else f"{turns:,.1f}", "" if cost is None else _money(cost)]
        return [row.name, WAS[row.was_good], str(row.recording.fork_turn or ""), *grades, *saved]

    def figures(self) -> list[tuple[str, str, Estimate]]:
        """Each share that is known, with its title and its count in words."""
        over = f"in {plural(len(self.forked), 'forked run')}"
        shares = [
            ("bad runs rescued", f"{self.rescued:,} of {self.bad_runs:,}", self.rescue_rate),
            ("good runs broken", f"{self.broken:,} of {self.good_runs:,}", self.break_rate),
            ("good forks", over, self.good),
            ("good in the control", over, self.control),
        ]
        return [(title, count, estimate) for title, count, estimate in shares if estimate and self.forked]

    def figure_rows(self) -> list[list[str]]:
        return [
            [title, f"{count}, {share.value:.0%}", f"{share.low:.0%} to {share.high:.0%}"]
            for title, count, share in self.figures()
        ]

    def headline(self) -> str:
        if not self.forked:
            return "No run was forked." if self.forks_made else "No run was forked, and nothing was spent."
        rescued = f"Rescued {self.rescued:,} of {plural(self.bad_runs, 'bad run')}"
        line = f"{rescued}, and broke {self.broken:,} of {plural(self.good_runs, 'good run')}."
        if open_cases := sum(row.result == "cannot tell" for row in self.forked):
            line += f" For {plural(open_cases, 'run')}, too few forks could be judged to tell."
        return line

    def savings_line(self) -> str | None:
        turns, cost = self.turns_saved, self.cost_saved
        if turns is None:
            return None
        against = "the control" if self.has_control else "the recordings"
        runs = plural(sum(row.turns_saved is not None for row in self.forked), "run")
        in_turns = f"saves {turns:,.1f} turns" if turns >= 0 else f"takes {-turns:,.1f} more turns"
        if cost is None:
            return f"Against {against}, the change {in_turns}, over {runs}. For dollars, give --price."
        in_money = f"{'saves ' * (turns < 0)}{words.money(cost)}" if cost >= 0 else f"costs {words.money(-cost)} more"
        return f"Against {against}, the change {in_turns} and {in_money}, over {runs}."

    def remarks(self) -> list[str]:
        """What else the reader of the figures must know."""
        results = Counter(row.result for row in self.runs)
        forks = [facts.sample for row in self.forked for facts in row.all_facts]
        lines = doubts_of_the_check(Grade(fork.good, fork.why) for fork in forks)
        if self.forks_lacking:
            lacking = plural(self.forks_lacking, "fork")
            lines.append(f"The experiment still lacks {lacking}, so these figures may change.")
        if quiet := results["the guard never acts"]:
            lines.append(f"The guard never acts on {plural(quiet, 'run')}, which cost nothing and stayed the same.")
        if results["failed"]:
            lines.append(f"The figures leave out {plural(results['failed'], 'run')} that failed.")
        if self.earlier_forks:
            lines.append(f"Left out {plural(self.earlier_forks, 'earlier fork')} among the runs.")
        if unjudged := [fork for fork in forks if fork.good is None]:
            why, times = Counter(fork.why for fork in unjudged).most_common(1)[0]
            advice = "" if self.has_agent else " To run new calls, give your agent's command after --."
            lines.append(
                f"{len(unjudged):,} of {plural(len(forks), 'fork')} could not be judged. "
                f"For {times:,} of them: {why.rstrip('.')}.{advice if 'no result' in why else ''}"
            )
        if cut := sum(fork.cut for fork in forks):
            lines.append(f"The limit on live turns cut {plural(cut, 'fork')}. To allow more, give --fork-turns N.")
        if not self.has_check and any(row.recording.label is not None for row in self.forked):
            lines.append(
                "A label says whether a run was solved, but a fork is good if it only finishes with no spiral. "
                "To judge its work, give --check."
            )
        if self.changed_files:
            lines.append(changes_line(self.changed_files))
        return lines + [copy_line(fork.output, fork.workspace) for fork in forks if fork.output and fork.workspace]

    def folder_line(self) -> str | None:
        if not self.forks_made:
            return None
        cost = "" if self.paid.whole is None else f", and cost {words.money(self.paid.known)}"
        return f"The forks are in {self.folder}{cost}."

    def show(self, out: Terminal) -> None:
        out.line(self.sides)
        head, rows = self.run_table()
        widths = [max(len(cells[column]) for cells in (head, *rows)) for column in range(len(head))]

        def aligned(cells: Sequence[str]) -> str:
            return "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:]), ""])

        out.line((f"{aligned(head)}result", "bold"))
        for row, cells in zip(self.runs, rows, strict=True):
            out.line(aligned(cells), (row.result, STYLES.get(row.result, "")))
            if row.error:
                out.block(row.error, style="red")
        if figures := self.figure_rows():
            out.line()
            out.table([plural(len(self.runs), "run"), "", "95% interval"], figures)
        for remark in self.remarks():
            out.line((remark, "yellow"))
        for line in filter(None, (self.folder_line(), self.savings_line())):
            out.line(line)
        for line in filter(None, (self.headline(), self.verdict)):
            out.line((line, "bold"))

    def page(self) -> str:
        from replay.render.html import page_templates

        return page_templates().get_template("folder_experiment.html").render(experiment=self)

    def __repr__(self) -> str:
        return f"<Experiment on {plural(len(self.runs), 'run')}: {self.rescued} rescued, {self.broken} broken>"


def _rate(wanted: Result, results: Counter[Result]) -> Estimate | None:
    """Its interval reaches from where no run that cannot be told has that result to where all have."""
    if not (runs := results.total()):
        return None
    least, most = (wilson(count / runs, runs) for count in (results[wanted], results[wanted] + results["cannot tell"]))
    return least._replace(high=most.high)


def _grades(counts: Counts) -> str:
    judged = [f"{counts.good} of {counts.judged}"] if counts.judged else []
    unjudged = [f"{counts.unjudged} unjudged"] if counts.unjudged else []
    return ", ".join(judged + unjudged)


def _money(dollars: float) -> str:
    return f"{'-' * (round(dollars, 4) < 0)}{words.money(abs(dollars))}"
