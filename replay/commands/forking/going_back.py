"""Going back in a run: a fork that makes one of its turns again, and changes nothing else."""

from collections.abc import Iterator
from typing import Any

from replay.commands.agents import has_own_agent
from replay.commands.forking.missing_state import files_changed_from
from replay.commands.options import Options
from replay.engine.plan import Plan, first_seen_turn
from replay.errors import HookError, UsageError
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.runner.user_files import some_of
from replay.values import plural


def options_to_go_back(run: Run, turn: int, made_with: Options) -> dict[str, Any]:
    """What the fork must be given to carry on as the run did. Edits are not among it, since the run holds them."""
    if turn > len(run.turns):
        raise UsageError(f"turn {turn} has not happened: this run has {plural(len(run.turns), 'turn')}")
    return {"at": turn, "guards": made_with.guards, "append_system": made_with.append_system, "model": made_with.model}


def require_a_way_in(plan: Plan) -> None:
    """Raise if an agent that starts afresh could not join the run. The fork itself finds out only once it has begun."""
    if plan.tools != "skip" or plan.tape is None:
        return
    joins = first_seen_turn(plan)
    with_tools = [turns for turns in plan.tape.conversations if any(call.result for one in turns for call in one.calls)]
    for turns in with_tools[1:]:
        if any(turn.number == joins for turn in turns) and turns[0].prompt != with_tools[0][0].prompt:
            raise HookError(
                f"turn {joins} is in a later conversation, such as a subagent's, and an agent with no hook can join "
                "only its first. Choose a turn of that one, or hold the tools with --hook NAME"
            )


def what_stays(run: Run, turn: int, options: Options) -> Iterator[str]:
    """What the turns from `turn` on have done that going back does not undo."""
    has_acted = any(call.result is not None and not call.refused for call in run.calls if call.turn >= turn)
    if run.first(Snapshot) or not has_own_agent(options) or not (has_acted or turn < len(run.turns)):
        return
    files = files_changed_from(run, turn)
    known = f", which includes {some_of(files)}" if files else ""
    yield (
        f"this run has no workspace, so the fork finds whatever was done to files from turn {turn} on{known}. "
        "To have files put back, record with --workspace DIR"
    )


def obstacles_ahead(options: Options) -> Iterator[str]:
    """Why it may not be possible to go back in a run that is yet to start."""
    if not has_own_agent(options):
        return
    if options.tools == "sandbox":
        yield "you cannot go back in this run, since that is a fork, and --tools sandbox is only for a play"
    elif options.tools in ("recorded", "dry-run") and not options.hooks:
        yield (
            f"with --tools {options.tools}, you can go back in this run only if a framework or @replay.tool holds its "
            "tools. For any other agent, give --hook NAME or leave --tools out"
        )
