"""`fork --samples`: what many forks of one run came to."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from replay.apis import DIALECTS
from replay.guards.counting import MaxTurns
from replay.guards.spec import Spec
from replay.guards.spending import MaxCost, MaxTotalTokens
from replay.guards.spiral import find_spirals
from replay.model.entries import Bound
from replay.model.prices import Price, totals, worst_cost
from replay.model.run import Run, ToolCall, Turn
from replay.render import words
from replay.render.console import Terminal
from replay.values import plural

# Shares and means with their 95% confidence intervals.

Z = 1.96
RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def below(self) -> float:
        return 0 if self.low is None else self.value - self.low

    @property
    def above(self) -> float:
        return 0 if self.high is None else self.high - self.value


def share(outcomes: Sequence[bool | None]) -> Estimate | None:
    if not outcomes or None in outcomes:
        return None
    return wilson(outcomes.count(True) / len(outcomes), len(outcomes))


def wilson(seen: float, count: int) -> Estimate:
    """Wilson's interval, which holds up for few samples and for shares near 0 or 1."""
    centre, scale = seen + Z**2 / (2 * count), 1 + Z**2 / count
    spread = Z * math.sqrt(seen * (1 - seen) / count + Z**2 / (4 * count**2))
    return Estimate(seen, max((centre - spread) / scale, 0), min((centre + spread) / scale, 1))


def mean(figures: Sequence[float | None]) -> Estimate | None:
    """A seeded bootstrap interval. One sample has none."""
    known = [figure for figure in figures if figure is not None]
    if not known or len(known) < len(figures):
        return None
    if len(known) == 1:
        return Estimate(known[0])
    rng = random.Random(0)
    means = sorted(fmean(rng.choices(known, k=len(known))) for _ in range(RESAMPLES))
    return Estimate(fmean(known), means[RESAMPLES // 40], means[-RESAMPLES // 40])


# What repeated forks add up to.

MOST_NAMES = 20


class Sample(NamedTuple):
    """One fork. Turns and cost count its live turns only. With an `error`, it counts only as good or bad."""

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


class Experiment(NamedTuple):
    looping_call: ToolCall | None
    samples: list[Sample]
    controls: list[Sample] | None = None
    fork_turns: int | None = None
    changed_files: Sequence[str] = ()  # the user's own, while the forks worked in copies

    @property
    def cut(self) -> int:
        return sum(sample.cut for sample in (*self.samples, *(self.controls or ())))

    @property
    def counted(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.error is None]

    @property
    def figures(self) -> dict[str, Estimate | None]:
        counted = self.counted
        return {
            "good": share_good(self.samples),
            "escaped": share([sample.escaped for sample in counted]),
            "finished": share([sample.finished for sample in counted]),
            "turns": mean([sample.turns for sample in counted]),
            "cost": mean([sample.cost for sample in counted]),
        }

    @property
    def effect(self) -> Estimate | None:
        """The samples' share of good forks less the controls', with Newcombe's interval."""
        changed, control = share_good(self.samples), share_good(self.controls or ())
        if changed is None or control is None:
            return None
        value = changed.value - control.value
        below, above = math.hypot(changed.below, control.above), math.hypot(changed.above, control.below)
        return Estimate(value, value - below, value + above)


def some_of(names: Sequence[str]) -> str:
    """A list of files that is short enough for a sentence."""
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def share_good(samples: Sequence[Sample]) -> Estimate | None:
    return share([sample.good for sample in samples if sample.good is not None])


def looping_call(run: Run) -> ToolCall | None:
    """The main call of the longest spiral, or else the call that was made most, if more than once."""
    if spirals := find_spirals(run):
        return max(spirals, key=lambda spiral: len(spiral.calls)).main_call
    counts = Counter(call.signature for call in run.calls)
    most = max(run.calls, key=lambda call: counts[call.signature], default=None)
    return most if most and counts[most.signature] > 1 else None


def sample_of(run: Run, live: Sequence[Turn], looping: ToolCall | None, price: Price | None) -> Sample:
    # A call that a guard refused was made all the same. The first time that it is made is no repeat.
    made = [call.turn for call in run.calls if looping and call.signature == looping.signature]
    escaped = {turn.number for turn in live}.isdisjoint(made[1:]) if looping and live else None
    cost = totals(live, price).cost
    return Sample(run.source, None, escaped, run.finished, len(live), cost.whole, cost.is_floor)


# The most that one fork can spend, said before it starts.


class Ceiling(NamedTuple):
    """None where nothing sets a limit, or the model has no known price."""

    dollars: float | None
    tokens: int | None
    basis: str


def ceiling(
    tape: Run, guards: Sequence[Spec], live_turns: int | None, model: str | None, price: Price | None
) -> Ceiling:
    made = [spec.make() for spec in guards]
    if caps := [guard.limit for guard in made if isinstance(guard, MaxCost)]:
        return Ceiling(min(caps), None, "by max-cost")
    bounds = [turn.outlook.bound for turn in tape.turns if turn.outlook] or [Bound("", 0, 0)]
    model = model or bounds[-1].model
    if caps := [guard.limit for guard in made if isinstance(guard, MaxTotalTokens)]:
        tokens = int(min(caps))
        costs = [worst_cost(Bound(model, *split), price) for split in ((tokens, 0), (0, tokens))]
        return Ceiling(None if None in costs else max(cost or 0 for cost in costs), tokens, "by max-total-tokens")
    limits = [guard.limit * len(tape.conversations) for guard in made if isinstance(guard, MaxTurns)]
    turns = min(filter(None, (live_turns, *limits)), default=None)
    if turns is None:
        return Ceiling(None, None, "")
    start, output = max(bound.input for bound in bounds), max(bound.output for bound in bounds)
    results = (sum(len((call.result or "").encode(errors="replace")) for call in turn.calls) for turn in tape.turns)
    growth = output + max(results, default=0)
    calls = [Bound(model, start + growth * turn, output) for turn in range(turns)]
    costs = [worst_cost(call, price) for call in calls]
    requests = (turn.exchange.request for turn in tape.turns if turn.exchange)
    has_limits = all(DIALECTS[each.api].output_limit(each.settings) for each in requests)
    open_ended = "results" if has_limits else "reply and results"
    return Ceiling(
        None if None in costs else sum(cost or 0 for cost in costs),
        sum(call.input + call.output for call in calls),
        f"for {turns} turns each, if no turn's {open_ended} are longer than the recording's",
    )


# Many forks of one run: what they may cost, and what they came to.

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


# Many forks of one run, in the terminal.


def show_experiment(out: Terminal, experiment: Experiment) -> None:
    controls = experiment.controls
    out.line(looping_line(experiment))
    out.table([plural(len(experiment.counted), "sample"), "", "95% interval"], figure_rows(experiment))
    for word, samples in (("Sample", experiment.samples), ("Control", controls or [])):
        for number, sample in enumerate(samples, 1):
            if sample.error:
                graded = "" if sample.good is None else f" (it counts only as {GRADES[sample.good]})"
                out.line((f"{word} {number} failed and is left out: ", "red"), sample.error + graded)
            elif sample.good is None:
                out.line((f"{word} {number} is neither good nor bad: ", "yellow"), sample.why)
    for remark in remarks(experiment):
        out.line((remark, "yellow"))
    if controls is not None:
        out.line((verdict(experiment.effect), "bold"))
