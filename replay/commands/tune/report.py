"""What `tune` found: in words, in the terminal and as a page."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from replay.commands.tune.calibration import FOLDS, Tuning, Validation, percent
from replay.render.console import Terminal
from replay.render.html import page_templates
from replay.values import plural

# What `tune` found.

HEAD = ("on held-out runs", "false alarms", "95% interval", "turns at stake")


class TuneReport(NamedTuple):
    tuning: Tuning
    skipped: int
    damaged: dict[str, str]

    @property
    def target(self) -> str:
        return percent(self.tuning.validation.target)

    @property
    def guard_line(self) -> str:
        return " ".join(f"--guard {guard}" for guard in self.tuning.best.line.guards)

    def headline(self) -> str:
        tuning = self.tuning
        counts = ((tuning.unlabelled, "unlabelled run"), (len(self.damaged), "damaged file"))
        left_out = " and ".join(plural(count, noun) for count, noun in counts if count)
        text = (
            f"{plural(tuning.solved + tuning.unsolved, 'run')}: {tuning.solved:,} solved, "
            f"{tuning.unsolved:,} not solved. The aim is at most {self.target} false alarms."
        )
        return f"{text} Left out {left_out}." if left_out else text

    def table(self) -> list[list[str]]:
        """A row for each way to choose guards. Each fold chooses its own, so the figures are of no one choice."""
        methods = {} if self.tuning.cap_wins else {"tuned guards": self.tuning.best}
        rows = []
        for name, result in (methods | {"a turn cap alone": self.tuning.cap}).items():
            alarms, low, high = result.interval
            figures = f"{alarms:.1%}", f"{low:.1%} to {high:.1%}", f"{result.held_out.at_stake:.1%}"
            rows.append([name, *figures])
        return [list(HEAD), *rows]

    def verdict(self) -> str:
        _, search, cap = self.tuning.validation
        if not (search.turns_at_stake or cap.turns_at_stake):
            return "Nothing is at stake: no guard tells the unsolved runs from the solved. A turn cap is a safety net."
        if search.turns_at_stake <= cap.turns_at_stake:
            return f"A turn cap wins. The search among all guards put {search.at_stake:.1%} at stake, which is no more."
        if self.tuning.cap_wins:
            return (
                f"A turn cap wins on this split of the runs. Others chose other guards, for {search.at_stake:.1%} at "
                "stake on average, so tune again when you have more runs."
            )
        if not cap.turns_at_stake:
            return "A turn cap alone puts nothing at stake."
        return (
            f"On average, tuning puts {search.at_stake / cap.at_stake:.2f} times as much at stake as a turn cap alone."
        )

    def remarks(self) -> list[str]:
        tuning = self.tuning
        lines = [
            "False alarms: the share of solved runs that are refused or stopped.",
            "At stake: the share of the unsolved runs' turns that come after a guard first acts.",
            f"Held out: each run met guards that were tuned without its task ({FOLDS} folds, "
            f"{plural(tuning.shuffles, 'shuffle')}).",
        ]
        lines += [
            f"On the runs given, {' + '.join(line.guards)} acts on {given.alarms:,} of {given.solved:,} solved runs, "
            f"and puts {given.at_stake:.1%} at stake."
            for line, _, given in ([tuning.cap] if tuning.cap_wins else [tuning.best, tuning.cap])
        ]
        if tuning.solved_tasks < tuning.solved:
            lines.append(
                f"The solved runs come from {plural(tuning.solved_tasks, 'task')}. Runs of one task are alike, so new "
                f"tasks may see more than {self.target}, and the interval is too narrow."
            )
        else:
            lines.append("Each solved run counts as a task of its own. Runs of one task would weaken these figures.")
        return lines


# What `tune` found, in the terminal.


def show_tune(out: Terminal, report: TuneReport) -> None:
    out.line((report.headline(), "bold"))
    out.line()
    head, *rows = report.table()
    out.table(head, rows)
    out.line()
    out.line(report.verdict())
    out.line()
    for line in report.remarks():
        out.line((line, "dim"))
    out.line()
    out.line((report.guard_line, "bold"))


# The page of `tune`: turns at stake against false alarms.

MOST_STEPS = 6


def tuning_page(report: TuneReport, curve: Sequence[Validation]) -> str:
    figures = [each for point in curve for each in (point.search, point.cap)]
    target = report.tuning.validation.target
    across = _ticks(max(float(target), *(each.false_alarms for each in figures)))
    up = _ticks(max(each.at_stake for each in figures))
    page = page_templates().get_template("tune.html")
    return page.render(report=report, curve=curve, target=target, across=across, up=up, percent=percent)


def _ticks(highest: float) -> range:
    """Round percentages, from 0 to this share or just past it."""
    step = next(step for step in (1, 2, 5, 10, 20) if step * MOST_STEPS >= highest * 100)
    return range(0, max(math.ceil(highest * 100 / step), 1) * step + 1, step)
