"""What `tune` found: as JSON, in the terminal and as a page."""

import math
from collections.abc import Sequence

from replay.commands.corpus import unread_files
from replay.commands.tune.calibration import FOLDS, LineFigures, Profile, Recommendation, Tuning, curve, percent
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.values import Object, plural

HEAD = ("on held-out runs", "false alarms", "95% interval", "turns at stake")
MOST_STEPS = 6


class TuneResult:
    """The guards to use, and their shares of false alarms and of turns at stake on held-out runs."""

    def __init__(self, tuning: Tuning, profiles: Sequence[Profile], skipped: int, damaged: dict[str, str]) -> None:
        self.tuning, self._profiles, self._skipped, self.damaged = tuning, profiles, skipped, damaged
        self.guards = tuning.best.line.guards
        self.false_alarms = tuning.best.held_out.false_alarms
        self.at_stake = tuning.best.held_out.at_stake

    def to_dict(self) -> Object:
        """What `replay tune --json` prints."""
        tuning = self.tuning
        return as_printed(
            {
                "guards": self.guards,
                **_figure_keys(tuning.best),
                "cap": {"guard": tuning.cap.line.guards[0], **_figure_keys(tuning.cap)},
                "search": _share_keys(tuning.validation.search),
                "target": float(tuning.validation.target),
                "runs": tuning.solved + tuning.unsolved + tuning.unlabelled,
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
        out.line(self.verdict())
        out.line()
        for line in self.remarks():
            out.line((line, "dim"))
        out.line()
        out.line((self.guard_line, "bold"))

    def page(self) -> str:
        """The report, with a plot of turns at stake against false alarms for several aims."""
        from replay.render.html import page_templates

        target = self.tuning.validation.target
        points = curve(self._profiles, target)
        figures = [each for point in points for each in (point.search, point.cap)]
        across = _ticks(max(float(target), *(each.false_alarms for each in figures)))
        up = _ticks(max(each.at_stake for each in figures))
        template = page_templates().get_template("tune.html")
        return template.render(report=self, curve=points, target=target, across=across, up=up, percent=percent)

    def _repr_html_(self) -> str:
        from replay.render.html import notebook_frame

        return notebook_frame(self.page())

    def __repr__(self) -> str:
        return f"<Tuned guards {self.guards}: {self.false_alarms:.1%} false alarms, {self.at_stake:.1%} at stake>"

    @property
    def target(self) -> str:
        return percent(self.tuning.validation.target)

    @property
    def guard_line(self) -> str:
        return " ".join(f"--guard {guard}" for guard in self.guards)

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


def _share_keys(figures: LineFigures) -> Object:
    return {"false_alarms": figures.false_alarms, "at_stake": figures.at_stake}


def _figure_keys(result: Recommendation) -> Object:
    return _share_keys(result.held_out) | {
        "interval": {"low": result.interval.low, "high": result.interval.high},
        "given": {"acted_on_solved": result.given.alarms, "turns_at_stake": result.given.turns_at_stake},
    }


def _ticks(highest: float) -> range:
    """Round percentages, from 0 to this share or just past it."""
    step = next(step for step in (1, 2, 5, 10, 20) if step * MOST_STEPS >= highest * 100)
    return range(0, max(math.ceil(highest * 100 / step), 1) * step + 1, step)
