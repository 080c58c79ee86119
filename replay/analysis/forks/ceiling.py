"""The most that one fork can spend, said before it starts."""

from collections.abc import Sequence
from typing import NamedTuple

from replay.dialects import DIALECTS
from replay.entries import Bound
from replay.guards.counting import MaxTurns
from replay.guards.spec import Spec
from replay.guards.spending import MaxCost, MaxTotalTokens
from replay.prices import Price, worst_cost
from replay.run import Run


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
