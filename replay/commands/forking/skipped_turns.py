"""A fork has no sandbox. So where a replayed turn's tool would run again, the agent is kept from those turns."""

from replay.commands.forking.sides import first_live_turn
from replay.commands.options import Warn
from replay.engine.plan import Plan, first_seen_turn, passing_calls
from replay.engine.started_programs import unseen_programs
from replay.engine.unheld import Unheld, unheld, unheld_calls
from replay.errors import HookError
from replay.values import clip

OTHER_WAYS = "hold them with --hook NAME, name those that are harmless with --allow TOOL, or give --tools live"


def with_unheld_turns_skipped(plan: Plan, warn: Warn, control: Plan | None = None) -> Plan:
    """The plan of a fork with the user's agent, in which no replayed turn's tool runs unasked. Raises if there is none.

    If the `control` has to skip, so does the plan, since the two may differ in nothing but the change.
    """
    if plan.reuse_results:
        return plan  # a live turn could repeat a skipped call, and nothing would hold it
    if plan.tools not in (None, "recorded") or not (unheld(plan) or (control and unheld(control))):
        return plan
    turn = first_live_turn(plan)
    bounded = plan._replace(at=turn)
    loose = unheld(bounded) or (control and unheld(control))
    if not loose:
        return bounded  # whatever the guards do, the fork then never comes to the turns that are not held
    assert plan.tape is not None
    would_run = f"{plan.tape.source} has steps that no hook holds, and the agent would run them again: {loose}."
    if turn is None:
        why = "the guards decide nothing new on it" if plan.guards else "there is no fork point to skip to"
        raise HookError(f"{would_run} They cannot be skipped, since {why}. Give --at TURN, or else {OTHER_WAYS}")
    skipping = plan._replace(tools="skip")
    sides = [skipping, control._replace(tools="skip")] if control else [skipping]
    if obstacle := next(filter(None, (_obstacle(side, turn) for side in sides)), None):
        raise HookError(
            f"{would_run} They cannot all be skipped, since {obstacle}. Nothing was spent. Instead, {OTHER_WAYS}"
        )
    warn(f"no hook holds {_named(loose)}, so the agent starts afresh at the fork point, as with --tools skip")
    return skipping


def _obstacle(skipping: Plan, first_live: int) -> str | None:
    """Why skipping would not keep the agent from every unheld step before the fork point, if it would not."""
    tape, joins = skipping.tape, first_seen_turn(skipping)
    assert tape is not None
    if joins > len(tape.turns) and tape.stop is None:
        return f"the recording ends with turn {len(tape.turns)}, and has no request for the next"
    held_by_hooks = skipping._replace(tools=None, at=first_live)
    for call in (call for call in unheld_calls(held_by_hooks) if call.turn >= joins):
        if call.name not in skipping.allow and call in passing_calls(skipping, tape.turns[call.turn - 1]):
            return f"the agent has to get turn {joins}, and would then run {clip(str(call), 60)} of turn {call.turn}"
    if names := [name for name in unseen_programs(tape, range(joins, first_live - 1)) if name not in skipping.allow]:
        return f"the agent has to get turn {joins}, and would then start {clip(names[0])}"
    return None


def _named(loose: Unheld) -> str:
    """With no counts, so that a folder's runs share one warning."""
    names = [*sorted(loose.tools), *(f"the program {name}" for name in sorted(loose.programs))]
    return clip(", ".join(names), 120) or "what the agent does with the model's text"
