"""`fork`: replays a run up to a fork point, and lets the live model carry on."""

from collections.abc import Iterator
from dataclasses import replace

from replay.cassette.paths import refuse_to_overwrite
from replay.commands.agents import Caller, fresh_output, has_own_agent, require_posix, setting_for
from replay.commands.forking.judging import GRADES, Grade, Judge, was_cut
from replay.commands.forking.missing_state import require_state
from replay.commands.forking.sides import control_of, first_live_turn, require_guards_to_matter
from replay.commands.forking.skipped_turns import with_unheld_turns_skipped
from replay.commands.forking.supervisor import Supervisor, changes_line, real_files_for
from replay.commands.options import Options, PathLike, Warn
from replay.commands.run_result import RunResult
from replay.engine.plan import Plan
from replay.engine.tool_choice import allow_warnings, require_tool_choice
from replay.errors import UsageError
from replay.guards.trials import first_departure
from replay.model.entries import Exchange
from replay.model.run import Run
from replay.runner.agent_kinds import may_be_python
from replay.runner.builtin_agent import forkable
from replay.runner.proxied_run import check_playable
from replay.runner.upstream import check_same_host, upstreams_for
from replay.values import plural

LEAST_FORK_TURNS = 25
TIMES_THE_RECORDING = 3


def fork(source: PathLike | Run, options: Options, caller: Caller) -> RunResult:
    """Make one fork, and judge it."""
    recorded = options.load(source, caller.warn)
    plan = plan_fork(recorded, options, caller.warn)
    assert plan.tape is not None
    output = options.output or fresh_output(recorded, "fork", ".jsonl")
    options = replace(options, output=output)
    refuse_to_overwrite(output, options.force, [recorded.source])
    files = real_files_for(plan.tape, options)
    supervisor = Supervisor(Judge(options.check), files)
    outcome = supervisor.run(plan, setting_for(plan, options, caller), options, caller)

    problem, notes = outcome.problem, list(outcome.notes)
    try:
        grade = supervisor.grade(outcome, caller.interruption)
    except UsageError as error:  # the fork was paid for, so it is still reported
        grade, problem = Grade(None, str(error)), error
    else:
        if options.check and outcome.output:
            notes.append(f"Judged {GRADES[grade.good]}: {grade.why}.")
    if was_cut(outcome) and problem is outcome.problem and not has_own_agent(options):  # an ordinary end for it
        turns = plural(len(outcome.live), "live turn")
        notes.append(f"The built-in agent ends after {turns}. To allow more, give --fork-turns N.")
        problem = None
    changed = files.changes()
    if changed and not files.breach():
        notes.append(changes_line(changed))
    outcome = outcome._replace(problem=files.breach() or problem, notes=tuple(notes))
    return RunResult(outcome, plan, options.price, grade, changed)


def plan_fork(recorded: Run, options: Options, warn: Warn) -> Plan:
    """The plan of one fork, or of an experiment's samples. Nothing is spent or written."""
    require_posix()
    plan = options.plan("fork", options.with_secrets(recorded, warn))
    if options.is_experiment:
        plan = plan._replace(fork_turns=turns_for_each_fork(recorded, options))
    elif not has_own_agent(options):  # the user's own agent has limits of its own, and the user watches it
        plan = plan._replace(fork_turns=options.fork_turns or LEAST_FORK_TURNS)
    for warning in (*unused_options(options), *allow_warnings(plan), *_warnings(plan, recorded)):
        warn(warning)
    if options.control and not (plan.has_changes or plan.guards):
        raise UsageError("--control needs something to compare: a guard, an edit, --model or --append-system")
    plan = fitted_to_agent(plan, options, warn)
    if options.control and not plan.has_changes:
        require_guards_to_matter(plan)
    if has_own_agent(options):
        check_playable(plan)
        # The control replays the call that an edit replaces, or a guard refuses.
        plan = with_unheld_turns_skipped(plan, warn, control_of(plan, options) if options.control else None)
        require_tool_choice(control_of(plan, options) if options.control else plan, may_be_python(options.command))
    if options.is_experiment and (turn := first_live_turn(plan)):
        require_state(plan, options, [turn], warn)
    return plan


def turns_for_each_fork(recorded: Run, options: Options) -> int:
    """The live turns that each of many forks may have."""
    return options.fork_turns or max(TIMES_THE_RECORDING * len(recorded.turns), LEAST_FORK_TURNS)


def fitted_to_agent(plan: Plan, options: Options, warn: Warn) -> Plan:
    """The plan as its agent can follow it, once it is known that its calls go to the recording's host."""
    recorded = plan.tape
    assert recorded is not None
    if not has_own_agent(options):
        plan, gaps = forkable(plan._replace(reuse_results=False))  # it has only recorded results to give
        for gap in gaps:
            warn(gap)
    upstreams = upstreams_for(options.upstream)
    if options.upstream is None:
        check_same_host(recorded, upstreams, has_own_agent(options))
    return plan


def unused_options(options: Options) -> Iterator[str]:
    if options.reuse_results and not has_own_agent(options):
        yield "with no command every result is a recorded one, so --reuse-results changes nothing"
    if (options.hooks or options.tools or options.allow) and not has_own_agent(options):
        yield "with no command no tool runs, so --allow, --hook and --tools change nothing"


def _warnings(plan: Plan, tape: Run) -> Iterator[str]:
    """Where a fork will not do what its options seem to ask."""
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
    """Whether the run is a fork whose model or system prompt was changed."""
    sent = [
        (each.sent.settings, each.request.settings) for each in tape.all(Exchange) if each.sent and not each.asked_by
    ]
    return any(
        ours.get(name) != theirs.get(name) for ours, theirs in sent for name in ("model", "system", "instructions")
    )
