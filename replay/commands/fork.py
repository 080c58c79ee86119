"""`fork`: gets a fork ready, and warns where it will not do what its options seem to ask."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from replay.commands.bisect.by_forks import reachable_turns, with_own_log
from replay.commands.experiment import Ceiling, ceiling
from replay.commands.judging import Judge
from replay.commands.many_forks import Forker, Launch
from replay.commands.options import Options, Variation
from replay.commands.real_files import RealFiles
from replay.engine.edits import with_edits
from replay.engine.hooks import require_tool_choice
from replay.engine.plan import Plan
from replay.errors import InputError, UsageError
from replay.guards.spiral import find_spirals
from replay.guards.trials import first_departure
from replay.model.entries import Exchange, Snapshot
from replay.model.run import Run
from replay.runner.builtin_agent import forkable, run_builtin
from replay.runner.live_run import Setting
from replay.runner.upstream import check_same_host, upstreams_for
from replay.runner.workspace import Workspace
from replay.secrets.restore import restored

# Where forks will not be the experiment that the options seem to ask for.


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


# Gets forks ready: their plan, who makes them, where their calls go, and in which files they work.

Warn = Callable[[str], object]

LEAST_FORK_TURNS = 25
TIMES_THE_RECORDING = 3


class Ready(NamedTuple):
    """`ceiling` is the most that each fork can spend."""

    plan: Plan
    launch: Launch
    upstreams: Mapping[str, str]
    ceiling: Ceiling


def ready_to_fork(recorded: Run, options: Options, variation: Variation, agent: Launch | None, warn: Warn) -> Ready:
    """`agent` runs the user's agent. With None, the built-in one makes the forks."""
    plan = _plan(recorded, options, warn)
    if variation.repeats:
        plan = plan._replace(fork_turns=_turns_for_each(recorded, options))
    else:  # the user's own agent has limits of its own, and the user watches it
        plan = plan._replace(fork_turns=options.fork_turns or (None if agent else LEAST_FORK_TURNS))
    plan = plan._replace(at=variation.at, append_system=variation.append_system, model=variation.model)
    plan = with_edits(plan, variation.edits)
    for warning in fork_surprises(plan, recorded, agent is not None):
        warn(warning)
    if variation.control and not plan.has_changes:
        raise UsageError("--control needs something to compare: an edit, --model or --append-system")
    if variation.control and options.command:
        require_tool_choice(plan.control())  # it replays the call that an edit replaces
    return _ready(plan, options, agent, warn)


def ready_to_bisect(recorded: Run, options: Options, agent: Launch | None, warn: Warn) -> tuple[Ready, list[int]]:
    """With it come the turns at which a fork can be made."""
    if options.check is None and recorded.finished and not find_spirals(recorded):
        raise UsageError(f"{recorded.source} finished with no spiral. Say what is wrong with it in a --check")
    plan = _plan(recorded, options, warn)._replace(at=1, fork_turns=_turns_for_each(recorded, options))
    ready = _ready(plan, options, agent, warn)
    turns, reasons = reachable_turns(ready.plan, agent is not None)
    for reason in (*reasons, *bisect_surprises(ready.plan, agent is not None, options.check)):
        warn(reason)
    return ready._replace(launch=with_own_log(ready.launch) if agent else ready.launch), turns


def _turns_for_each(recorded: Run, options: Options) -> int:
    """The live turns that each of many forks may have."""
    return options.fork_turns or max(TIMES_THE_RECORDING * len(recorded.turns), LEAST_FORK_TURNS)


def _plan(recorded: Run, options: Options, warn: Warn) -> Plan:
    tape, warnings = restored(recorded, options.restore)
    for warning in warnings:
        warn(warning)
    return options.plan("fork", tape)


def _ready(plan: Plan, options: Options, agent: Launch | None, warn: Warn) -> Ready:
    recorded = plan.tape
    plan, gaps = (plan, []) if agent else forkable(plan)
    assert recorded is not None
    assert plan.tape is not None
    for gap in gaps:
        warn(gap)
    upstreams = upstreams_for(options.upstream)
    if options.upstream is None:
        check_same_host(recorded, upstreams)
    most = ceiling(plan.tape, plan.guards, plan.fork_turns, plan.model, options.price)
    return Ready(plan, agent or run_builtin, upstreams, most)


def _own_files(plan: Plan, options: Options, output: Path, warn: Warn) -> Snapshot | None:
    """What each fork starts from, so that none sees another's files. A recorded workspace needs none."""
    if not options.command or options.shared_folder or plan.tape is None or plan.tape.first(Snapshot):
        return None
    try:
        files = Workspace(Path(), [output]).changes(0)
    except InputError as error:
        raise UsageError(f"each fork needs a copy of this folder, but {error}. Or give --shared-folder") from None
    warn("the recording has no --workspace, so each fork works in a copy of this folder as it is now")
    return files


def real_files(plan: Plan, options: Options, setting: Setting, output: Path) -> RealFiles:
    """The user's files that the forks are meant to leave alone, which is none unless they work in copies."""
    assert plan.tape is not None
    in_copies = setting.own_files is not None or plan.tape.first(Snapshot) is not None
    if options.command and in_copies and not options.shared_folder:
        return RealFiles.around(plan.tape, options.command, output)
    return RealFiles()


def forker_for(ready: Ready, options: Options, setting: Setting, judge: Judge, output: Path, warn: Warn) -> Forker:
    """What makes many forks, each in files of its own."""
    setting = setting._replace(own_files=_own_files(ready.plan, options, output, warn))
    return Forker(ready.launch, setting, judge, options, real_files(ready.plan, options, setting, output))
