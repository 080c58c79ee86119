"""Many forks of one run: what they may cost, and what they came to."""

from collections.abc import Sequence

from replay.analysis.forks.ceiling import Ceiling
from replay.analysis.forks.samples import Experiment, Sample, share_good, some_of
from replay.analysis.intervals import Estimate
from replay.values import plural
from replay.views import words

GRADES = {True: "good", False: "bad", None: "cannot tell"}
NARROW = 0.15  # an interval that stays so close to no effect is an answer in itself


def ceiling_line(ceiling: Ceiling, samples: int, budget: float | None, noun: str = "sample") -> str:
    start = f"{plural(samples, noun)} can"
    if budget is not None and (ceiling.dollars is None or budget <= ceiling.dollars * samples):
        return f"{start} cost at most {words.money(budget)}, by --budget."
    if ceiling.dollars is not None:
        return f"{start} cost at most {words.money(ceiling.dollars * samples)}, {ceiling.basis}."
    if ceiling.tokens is not None:
        return f"{start} use at most {ceiling.tokens * samples:,} tokens, {ceiling.basis}. For dollars, give --price."
    return f"{start} cost any amount: only the agent itself limits them. To set a limit, add --budget USD."


def figure_rows(experiment: Experiment) -> list[list[str]]:
    """Each figure's title, its value and its interval."""
    counted, figures = len(experiment.counted), experiment.figures
    at_least = ", at least" if any(each.cost_is_floor for each in experiment.counted) else ""
    rows = [
        _good_row("good", experiment.samples),
        _row("never made it again", figures["escaped"], "{:.0%}", counted),
        _row("finished", figures["finished"], "{:.0%}", counted),
        _row("live turns, mean", figures["turns"], "{:.1f}"),
        _row(f"cost, mean{at_least}", figures["cost"], "${:.4f}"),
    ]
    if experiment.controls is not None:
        rows.insert(1, _good_row("good in the control", experiment.controls))
    return rows


def looping_line(experiment: Experiment) -> str:
    return f"The looping call: {experiment.looping_call or 'none; no call is repeated in the recording'}"


def remarks(experiment: Experiment) -> list[str]:
    """What else the reader of the figures must know."""
    lines, forks = [], [*experiment.samples, *(experiment.controls or ())]
    if experiment.cut:
        controls = sum(each.cut for each in experiment.controls or ())
        among = "" if experiment.controls is None else f", {controls} of them in the control"
        lines.append(cut_line(experiment.cut, len(forks), experiment.fork_turns, among))
    if experiment.changed_files:
        lines.append(changes_line(experiment.changed_files))
    return lines + [copy_line(each.output, each.workspace) for each in forks if each.output and each.workspace]


def cut_line(cut: int, forks: int, fork_turns: int | None, among: str = "") -> str:
    how_many = f"{cut} of {plural(forks, 'fork')} {'was' if cut == 1 else 'were'} cut"
    return f"{how_many} after {plural(fork_turns or 0, 'live turn')}{among}. To allow more, give --fork-turns N."


def changes_line(changed_files: Sequence[str]) -> str:
    return f"Your own files changed meanwhile, although a fork works in a copy: {some_of(changed_files)}."


def copy_line(cassette: str, copy: str) -> str:
    return f"The files of {cassette} are in {copy}"


def verdict(effect: Estimate | None) -> str:
    if effect is None:
        return "There are too few samples to tell: the change or its control has no fork that could be judged."
    value, low, high = (100 * each for each in (effect.value, effect.value - effect.below, effect.value + effect.above))
    figures = f"the share of good forks moved by {value:+.0f} points (95% interval {low:+.0f} to {high:+.0f})."
    if low > 0 or high < 0:
        return f"The change {'helped' if low > 0 else 'hurt'}: {figures}"
    if max(-low, high) <= 100 * NARROW:
        return f"The change made little or no difference: {figures}"
    return f"There are too few samples to tell: {figures}"


def _good_row(title: str, samples: Sequence[Sample]) -> list[str]:
    return _row(title, share_good(samples), "{:.0%}", sum(sample.good is not None for sample in samples))


def _row(title: str, estimate: Estimate | None, form: str, out_of: int | None = None) -> list[str]:
    if estimate is None:
        return [title, "unknown", ""]
    value, low, high = (None if each is None else form.format(each) for each in estimate)
    count = "" if out_of is None else f"{round(estimate.value * out_of)} of {out_of}, "
    return [title, f"{count}{value}", f"{low} to {high}" if low else ""]
