"""The two sides of an experiment: what the control has in place of the change, and how a report says so."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from replay.commands.options import Options
from replay.engine.plan import Plan
from replay.errors import GuardError, NotReachedError
from replay.guards.spec import BUILT_IN, Spec, name_in, spec_for
from replay.guards.trials import COMMAND_LIMITS, USER, decisions, first_departure
from replay.model.run import Run, header_of

NO_GUARDS = (*COMMAND_LIMITS, USER)  # the names in actions that no guard took


class GuardNeverActs(NotReachedError):
    """The guards under test change nothing in a recording, so its forks would have nothing to compare."""


def require_guards_to_matter(plan: Plan) -> None:
    """Raise unless the plan's guards make its samples differ from a control."""
    assert plan.tape is not None
    labels, source = _labels(plan.guards), plan.tape.source
    if plan.at is None:
        if next(decisions(plan.tape, plan.guards), None) is None:
            finding = f"{_the_guards(labels)} never act{'s' * (len(labels) == 1)} on {source}"
        elif first_departure(plan.tape, plan.guards) is None:
            finding = f"with {_the_guards(labels)}, all is decided as it was when {source} was recorded"
        else:
            return
        raise GuardNeverActs(
            f"{finding}, so there is nothing to compare, and nothing was spent. To compare on new turns, give --at TURN"
        )
    if set(labels) == set(recorded_guards(plan.tape)):
        raise GuardNeverActs(
            f"{source} was recorded with {_the_guards(labels)}, so there is nothing to compare, and nothing was spent"
        )


def control_of(plan: Plan, options: Options) -> Plan:
    """The same fork from the same first live turn, without the change whose effect is in question."""
    if plan.has_changes:
        return plan._replace(at=plan.fork_turn(), append_system=None, model=None, edits=())
    assert plan.tape is not None
    turn, own = first_live_turn(plan), list(_made_again(plan.tape, plan.guards, options))
    departure = first_departure(plan.tape, own) if own else None
    # Guards that no longer decide as they did would go live early. With none, their recorded decisions are replayed.
    is_early = departure is not None and turn is not None and departure.fork_turn < turn
    return plan._replace(at=turn, guards=() if is_early else own)


def dearest(plan: Plan, options: Options) -> Plan:
    """A plan that can cost as much as either side: a cap under test does not hold the control back."""
    if not options.control:
        return plan
    shared = _labels(control_of(plan, options).guards)
    return plan._replace(guards=[spec for spec in plan.guards if spec.label in shared])


def first_live_turn(plan: Plan) -> int | None:
    """The first turn that is not replayed, or None if only the agent's own requests will tell.

    A guard's refusal, advice or stop in a turn changes only what follows, so the control replays that turn too.
    """
    departure = first_departure(plan.tape, plan.guards) if plan.tape and plan.guards else None
    return min(filter(None, (plan.fork_turn(), departure and departure.fork_turn)), default=None)


def guards_fork_turn(tape: Run, options: Options) -> int | None:
    """The first live turn of a fork that only the guards set off. None if they change nothing in the recording."""
    departure = first_departure(tape, options.specs()) if options.guards else None
    return departure.fork_turn if departure else None


def recorded_guards(tape: Run) -> list[str]:
    """The guards that a run was recorded with. An older cassette names only those that acted."""
    labels = (*header_of(tape).guards, *(action.guard for action in tape.actions))
    return [label for label in dict.fromkeys(labels) if label not in NO_GUARDS]


def _made_again(tape: Run, given: Sequence[Spec], options: Options) -> Iterator[Spec]:
    """The recorded guards that are built in, or given again. A cassette never chooses code to run."""
    by_label = {spec.label: spec for spec in given}
    for label in recorded_guards(tape):
        if label in by_label:
            yield by_label[label]
        elif name_in(label) in BUILT_IN and label.startswith(name_in(label)):  # and not a class's name, as "Spiral"
            with suppress(GuardError):
                yield spec_for(label, options.price)


# In words


def folder_sides_line(options: Options, *, ahead: bool = False) -> str:
    """`sides_line` without what differs from run to run."""
    plan = options.plan("play")._replace(model=options.model, append_system=options.append_system, edits=options.edits)
    return sides_line(plan, options, of_folder=True, ahead=ahead)


def sides_line(plan: Plan, options: Options, *, of_folder: bool = False, ahead: bool = False) -> str:
    """What each side had, in one sentence. With `ahead`, the forks are still to be made."""
    had, did, was = ("will have", "will", "will be") if ahead else ("had", "did", "was")
    turn = None if of_folder else first_live_turn(plan)
    start = f"From turn {turn} on, the" if turn else "The"
    changes, guards = _changes(plan), _the_guards(_labels(plan.guards))
    if ahead and not (options.is_experiment or of_folder):
        return f"{start} fork {had} {_listed([*changes, guards])}."
    if not options.control:
        return f"{start} samples {had} {_listed([*changes, guards])}, and there {was} no control."
    if changes:
        both = f"both {had} {guards}" if plan.guards else f"neither {had} a guard"
        return f"{start} samples {had} {_listed(changes)}, and the control {did} not; {both}."
    own = "each recording's own guards, if any" if of_folder else _own_guards(plan, options)
    return f"{start} samples {had} {guards}, and the control {had} {own}."


def _own_guards(plan: Plan, options: Options) -> str:
    assert plan.tape is not None
    kept = _labels(control_of(plan, options).guards)
    had = f"the recording's own {_the_guards(kept).removeprefix('the ')}" if kept else "no guard"
    if lost := [label for label in recorded_guards(plan.tape) if label not in kept]:
        return f"{had}, since {_listed(lost)} cannot be made again from the recording"
    return had


def _changes(plan: Plan) -> list[str]:
    changes = [f"the edit {edit.option}" for edit in plan.edits]
    if plan.model is not None:
        changes.append(f"the model {plan.model}")
    if plan.append_system is not None:
        changes.append("the addition to the system prompt")
    return changes


def _labels(specs: Sequence[Spec]) -> list[str]:
    return [spec.label for spec in specs]


def _the_guards(labels: Sequence[str]) -> str:
    return f"the guard{'s' * (len(labels) > 1)} {_listed(labels)}" if labels else "no guard"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
