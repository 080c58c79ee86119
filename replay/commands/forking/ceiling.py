"""The most that runs can spend, and what they are likely to, said before they start."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from replay.apis import DIALECTS
from replay.engine.plan import Plan
from replay.guards.counting import MaxTurns
from replay.guards.spending import MaxCost, MaxTotalTokens
from replay.model.entries import Bound
from replay.model.prices import Price, Sum, Totals, totals, worst_cost
from replay.model.run import Run
from replay.render import words
from replay.values import plural


class Ceiling(NamedTuple):
    """The most that one run can spend, and why. None where nothing sets a limit, or the model has no known price."""

    dollars: float | None
    tokens: int | None
    basis: str


def ceiling_line(plan: Plan, price: Price | None, budget: float | None, count: int, noun: str) -> str:
    """A sentence on what `count` runs of this plan can cost."""
    return ceilings_line({ceiling_of(plan, price): count}, budget, noun)


def ceilings_line(counts: Mapping[Ceiling, int], budget: float | None, noun: str) -> str:
    """A sentence on what runs can cost together, given how many have each ceiling."""
    dollars = Sum.of([None if each.dollars is None else each.dollars * count for each, count in counts.items()]).whole
    tokens = Sum.of([None if each.tokens is None else each.tokens * count for each, count in counts.items()]).whole
    basis, *others = {each.basis for each in counts}
    if others:
        basis = "if no turn's reply and results are longer than its recording's"
    start = f"{plural(sum(counts.values()), noun)} can"
    if budget is not None and (dollars is None or budget <= dollars):
        return f"{start} cost at most {words.money(budget)}, by --budget."
    if dollars is not None:
        return f"{start} cost at most {words.money(dollars)}, {basis}."
    if tokens is not None:
        return f"{start} use at most {tokens:,} tokens, {basis}. For dollars, give --price."
    return f"{start} cost any amount: only the agent itself limits them. To set a limit, add --budget USD."


def likely_use(plan: Plan, first_live: int | None, price: Price | None) -> Totals:
    """What a fork uses if it goes on as its recording did. Past the recording's end, that is one more turn."""
    turns = plan.tape.turns if plan.tape else []
    return totals(turns[(first_live or 1) - 1 :][: plan.fork_turns] or turns[-1:], price)


def likely_line(forks: Sequence[Totals], subject: str = "The likely cost") -> str:
    """A sentence on what forks are likely to cost together, given the `likely_use` of each."""
    dollars, tokens = Sum(), Sum()
    for each in forks:
        dollars, tokens = dollars.plus(each.cost), tokens.plus(each.tokens)
    basis = f"if {'each' if forks[1:] else 'the'} fork goes on as the recording did"
    if dollars.turns and not dollars.missing:
        return f"{subject} is about {words.money(dollars.known)}, {basis}."
    if tokens.turns:
        return f"{subject} is {'at least' if tokens.missing else 'about'} {tokens.known:,.0f} tokens, {basis}."
    return f"{subject} is unknown, since the recording has no token counts."


def ceiling_of(plan: Plan, price: Price | None) -> Ceiling:
    tape = plan.tape or Run(())
    made = [spec.make() for spec in plan.guards]
    if caps := [guard.limit for guard in made if isinstance(guard, MaxCost)]:
        return Ceiling(min(caps), None, "by max-cost")
    bounds = [turn.outlook.bound for turn in tape.turns if turn.outlook] or [Bound("", 0, 0)]
    model = plan.model or bounds[-1].model
    if caps := [guard.limit for guard in made if isinstance(guard, MaxTotalTokens)]:
        tokens = int(min(caps))
        costs = [worst_cost(Bound(model, *split), price) for split in ((tokens, 0), (0, tokens))]
        return Ceiling(None if None in costs else max(cost or 0 for cost in costs), tokens, "by max-total-tokens")
    limits = [guard.limit * len(tape.conversations) for guard in made if isinstance(guard, MaxTurns)]
    turns = min(filter(None, (plan.fork_turns, *limits)), default=None)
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
