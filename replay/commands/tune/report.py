"""What `tune` found: as JSON, in the terminal and as a page."""

import math

from replay.commands.corpus import unread_files
from replay.commands.tune.calibration import Scored, Tuning, percent
from replay.commands.tune.profiles import COST_CAP, TURN_CAP
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.report import Report
from replay.values import Object, plural

HEAD = ("on held-out runs", "false alarms", "95% interval", "turns at stake", "money at stake")
CAP_NAMES = {COST_CAP: "a cost cap", TURN_CAP: "a turn cap"}
MOST_STEPS = 6


class TuneResult(Report):
    """The guards to use, and their shares of false alarms, and of turns and money at stake, on held-out runs."""

    def __init__(self, tuning: Tuning, skipped: int, damaged: dict[str, str]) -> None:
        self.tuning, self._skipped, self.damaged = tuning, skipped, damaged
        self.guards = tuning.best.line.guards
        self.false_alarms = tuning.best.held_out.false_alarms
        self.at_stake = tuning.best.held_out.at_stake
        self.money_at_stake = tuning.best.held_out.money_at_stake

    def to_dict(self) -> Object:
        """What `replay tune --json` prints."""
        tuning = self.tuning
        return as_printed(
            {
                "guards": self.guards,
                **_figure_keys(tuning.best),
                "cap": _cap_keys(tuning.turn_cap),
                "cost_cap": _cap_keys(tuning.cost_cap) if tuning.cost_cap else None,
                "with_spiral": {"guards": tuning.with_spiral.line.guards, **_figure_keys(tuning.with_spiral)},
                "cautions": self.cautions(),
                "target": float(tuning.target),
                "runs": len(tuning.runs) + tuning.unlabelled,
                "solved": tuning.solved,
                "unlabelled": tuning.unlabelled,
                "solved_tasks": tuning.solved_tasks,
                **unread_files(self._skipped, self.damaged),
            }
        )

    def show(self, out: Terminal) -> None:
        out.line((self.headline(), "bold"))
        out.line()
        head, *rows = self.table()
        out.table(head, rows)
        out.line()
        for line in (self.verdict(), *self.cautions()):
            out.line(line)
        out.line()
        for line in self.remarks():
            out.line((line, "dim"))
        out.line()
        out.line((self.guard_line, "bold"))

    def page(self) -> str:
        """The report, with a plot of what is at stake against false alarms for several aims."""
        from replay.render.html import page_templates

        curve = dict(self.tuning.curve())
        figures = [each for by_cap in curve.values() for each in by_cap.values()]
        unit, stake = ("money", "money_at_stake") if self.tuning.cost_cap else ("turns", "at_stake")
        across = _ticks(max(float(self.tuning.target), *(each.false_alarms for each in figures)))
        up = _ticks(max(getattr(each, stake) for each in figures))
        plot = {"curve": curve, "unit": unit, "stake": stake, "across": across, "up": up, "names": CAP_NAMES}
        return page_templates().get_template("tune.html").render(plot, report=self, percent=percent)

    def __repr__(self) -> str:
        return f"<Tuned guards {self.guards}: {self.false_alarms:.1%} false alarms, {self.at_stake:.1%} at stake>"

    @property
    def guard_line(self) -> str:
        return " ".join(f"--guard {guard}" for guard in self.guards)

    def headline(self) -> str:
        tuning = self.tuning
        counts = ((tuning.unlabelled, "unlabelled run"), (len(self.damaged), "damaged file"))
        left_out = " and ".join(plural(count, noun) for count, noun in counts if count)
        text = (
            f"{plural(len(tuning.runs), 'run')}: {tuning.solved:,} solved, {len(tuning.runs) - tuning.solved:,} not "
            f"solved. The aim is at most {percent(tuning.target)} false alarms."
        )
        return f"{text} Left out {left_out}." if left_out else text

    def table(self) -> list[list[str]]:
        rows = [list(HEAD)]
        for line, held_out, (alarms, low, high), _ in self._scored():
            shares = f"{alarms:.1%}", f"{low:.1%} to {high:.1%}", f"{held_out.at_stake:.1%}"
            rows.append([" + ".join(line.guards), *shares, f"{held_out.money_at_stake or 0:.1%}"])
        return [row[:-1] for row in rows] if self.money_at_stake is None else rows

    def verdict(self) -> str:
        tuning = self.tuning
        if tuning.best is tuning.cost_cap:
            return "The runs have costs, so the cap is on cost."
        if tuning.cost_cap:
            return "The cap is on turns, because that puts clearly more money at stake in these runs."
        if not tuning.without_cost:
            return "The cap is on turns, because the unsolved runs cost nothing."
        return (
            f"The cap is on turns, because max-cost lacks token counts or a listed price for {tuning.without_cost:,} "
            f"of the {len(tuning.runs):,} runs."
        )

    def cautions(self) -> list[str]:
        """What to know before using the cap."""
        tuning, lines = self.tuning, []
        if not self.at_stake:
            lines.append("Nothing is at stake: the unsolved runs end as early as solved ones. The cap is a safety net.")
        if tuning.solved_tasks == 1:
            lines.append("The solved runs are copies of one run, so they say next to nothing of new ones.")
        if self.false_alarms > tuning.target + 0.005:
            lines.append(
                f"The aim is missed on held-out tasks: the solved runs come from only {tuning.solved_tasks:,} tasks, "
                "and a task's runs are alike. Add runs of other tasks."
            )
        if tuning.best is tuning.cost_cap and any(run.is_log for run in tuning.runs):
            lines.append(
                "Logs keep no requests. Live, max-cost also keeps room for the next call's whole output limit, so add "
                f"the price of that, or use {tuning.turn_cap.line.guards[0]}."
            )
        return lines

    def remarks(self) -> list[str]:
        tuning = self.tuning
        return [
            "False alarms: the share of solved runs that are refused or stopped.",
            "At stake: the share of the unsolved runs' turns, or money, that comes after a guard first acts.",
            "Held out: each run met a cap that was set without its task. The solved runs count as "
            f"{plural(tuning.solved_tasks, 'task')}.",
            *(
                f"On the runs given, {' + '.join(line.guards)} acts on {given.alarms:,} of {given.solved:,} solved "
                f"runs, and puts {plural(given.turns_at_stake, 'turn')} at stake."
                for line, _, _, given in self._scored()
            ),
        ]

    def _scored(self) -> list[Scored]:
        """The recommended cap, the other cap, and the first with `spiral`."""
        tuning = self.tuning
        others = (cap for cap in (tuning.cost_cap, tuning.turn_cap) if cap and cap is not tuning.best)
        return [tuning.best, *others, tuning.with_spiral]


def _cap_keys(cap: Scored) -> Object:
    return {"guard": cap.line.guards[0], **_figure_keys(cap)}


def _figure_keys(scored: Scored) -> Object:
    _, held_out, interval, given = scored
    return {
        "false_alarms": held_out.false_alarms,
        "at_stake": held_out.at_stake,
        "money_at_stake": held_out.money_at_stake,
        "interval": {"low": interval.low, "high": interval.high},
        "given": {"acted_on_solved": given.alarms, "turns_at_stake": given.turns_at_stake},
    }


def _ticks(highest: float) -> range:
    """Round percentages, from 0 to this share or just past it."""
    step = next(step for step in (1, 2, 5, 10, 20) if step * MOST_STEPS >= highest * 100)
    return range(0, max(math.ceil(highest * 100 / step), 1) * step + 1, step)
