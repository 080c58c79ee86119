"""Where forks will not be the experiment that the options seem to ask for."""

from collections.abc import Iterator

from replay.analysis.guard_trials import first_departure
from replay.engine.plan import Plan
from replay.entries import Exchange
from replay.run import Run


def fork_surprises(plan: Plan, tape: Run, has_agent: bool) -> Iterator[str]:
    yield from _idle_options(plan, has_agent)
    if _was_rewritten(tape) and not plan.rewrites:
        yield f"{tape.source} was forked with --model or --append-system, and this fork goes back to the agent's own"
    for edit in plan.edits:
        if edit.behind:
            yield (
                f"the first live turn is {plan.fork_turn()}, so the turns between {edit.option} and that stay as "
                "they were recorded"
            )
    only_caps = plan.guards and all(spec.is_cap for spec in plan.guards)
    if plan.at and only_caps and (departure := first_departure(tape, plan.guards)) and departure.fork_turn < plan.at:
        yield (
            f"the fork point is turn {departure.fork_turn}, and not {plan.at}: a spending cap is a guard under test, "
            "and takes the place of the recorded ones. To limit spending without moving the fork point, "
            "use --budget USD"
        )


def _was_rewritten(tape: Run) -> bool:
    sent = [
        (each.sent.settings, each.request.settings) for each in tape.all(Exchange) if each.sent and not each.asked_by
    ]
    return any(
        ours.get(name) != theirs.get(name) for ours, theirs in sent for name in ("model", "system", "instructions")
    )


def bisect_surprises(plan: Plan, has_agent: bool, check: str | None) -> Iterator[str]:
    if check and not has_agent:
        yield "with no command a fork has no files, so the check runs here and can judge only $REPLAY_CASSETTE"
    elif not has_agent:
        yield (
            "with no command, a fork that makes a call that the recording lacks cannot be judged, unless it spirals. "
            "Give your agent's command after -- to have such calls run"
        )
    yield from _idle_options(plan, has_agent)


def _idle_options(plan: Plan, has_agent: bool) -> Iterator[str]:
    if (plan.hooks or plan.tools) and not has_agent:
        yield "with no command no tool runs, so --hook and --tools change nothing"
