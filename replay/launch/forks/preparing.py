"""Gets forks ready: their plan, who makes them, where their calls go, and in which files they work."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from replay.analysis.forks.ceiling import Ceiling, ceiling
from replay.analysis.spirals import find_spirals
from replay.cassette.secrets.restore import restored
from replay.engine.edits.checks import with_edits
from replay.engine.plan import Plan
from replay.engine.tools.required_hooks import require_tool_choice
from replay.entries import Snapshot
from replay.errors import InputError, UsageError
from replay.launch.bisect.by_forks import reachable_turns, with_own_log
from replay.launch.builtin import forkable, run_builtin
from replay.launch.forks.judging import Judge
from replay.launch.forks.real_files import RealFiles
from replay.launch.forks.sampling import Forker, Launch
from replay.launch.forks.surprises import bisect_surprises, fork_surprises
from replay.launch.live_run import Setting
from replay.launch.run_options import RunOptions, Variation
from replay.proxy.upstream import check_same_host, upstreams_for
from replay.run import Run
from replay.workspace import Workspace

Warn = Callable[[str], object]

LEAST_FORK_TURNS = 25
TIMES_THE_RECORDING = 3


class Ready(NamedTuple):
    """`ceiling` is the most that each fork can spend."""

    plan: Plan
    launch: Launch
    upstreams: Mapping[str, str]
    ceiling: Ceiling


def ready_to_fork(recorded: Run, options: RunOptions, variation: Variation, agent: Launch | None, warn: Warn) -> Ready:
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
    if variation.control and options.agent:
        require_tool_choice(plan.control())  # it replays the call that an edit replaces
    return _ready(plan, options, agent, warn)


def ready_to_bisect(recorded: Run, options: RunOptions, agent: Launch | None, warn: Warn) -> tuple[Ready, list[int]]:
    """With it come the turns at which a fork can be made."""
    if options.check is None and recorded.finished and not find_spirals(recorded):
        raise UsageError(f"{recorded.source} finished with no spiral. Say what is wrong with it in a --check")
    plan = _plan(recorded, options, warn)._replace(at=1, fork_turns=_turns_for_each(recorded, options))
    ready = _ready(plan, options, agent, warn)
    turns, reasons = reachable_turns(ready.plan, agent is not None)
    for reason in (*reasons, *bisect_surprises(ready.plan, agent is not None, options.check)):
        warn(reason)
    return ready._replace(launch=with_own_log(ready.launch) if agent else ready.launch), turns


def _turns_for_each(recorded: Run, options: RunOptions) -> int:
    """The live turns that each of many forks may have."""
    return options.fork_turns or max(TIMES_THE_RECORDING * len(recorded.turns), LEAST_FORK_TURNS)


def _plan(recorded: Run, options: RunOptions, warn: Warn) -> Plan:
    tape, warnings = restored(recorded, options.restore)
    for warning in warnings:
        warn(warning)
    return options.plan("fork", tape)


def _ready(plan: Plan, options: RunOptions, agent: Launch | None, warn: Warn) -> Ready:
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


def _own_files(plan: Plan, options: RunOptions, output: Path, warn: Warn) -> Snapshot | None:
    """What each fork starts from, so that none sees another's files. A recorded workspace needs none."""
    if not options.agent or options.shared_folder or plan.tape is None or plan.tape.first(Snapshot):
        return None
    try:
        files = Workspace(Path(), [output]).changes(0)
    except InputError as error:
        raise UsageError(f"each fork needs a copy of this folder, but {error}. Or give --shared-folder") from None
    warn("the recording has no --workspace, so each fork works in a copy of this folder as it is now")
    return files


def real_files(plan: Plan, options: RunOptions, setting: Setting, output: Path) -> RealFiles:
    """The user's files that the forks are meant to leave alone, which is none unless they work in copies."""
    assert plan.tape is not None
    in_copies = setting.own_files is not None or plan.tape.first(Snapshot) is not None
    if options.agent and in_copies and not options.shared_folder:
        return RealFiles.around(plan.tape, options.agent, output)
    return RealFiles()


def forker_for(ready: Ready, options: RunOptions, setting: Setting, judge: Judge, output: Path, warn: Warn) -> Forker:
    """What makes many forks, each in files of its own."""
    setting = setting._replace(own_files=_own_files(ready.plan, options, output, warn))
    return Forker(ready.launch, setting, judge, options, real_files(ready.plan, options, setting, output))
