"""How a run ended, for the report, the ending line and the exit status."""

from typing import NamedTuple

from replay.engine.engine import Engine
from replay.engine.plan import first_seen_turn
from replay.engine.playback import State
from replay.engine.result_reuse import Reuse
from replay.engine.standing_results import StandingResult
from replay.errors import BudgetSpent, Diverged, NotReachedError, ReplayError, Stopped, UpstreamError
from replay.guards.session import stop_in
from replay.guards.trials import BUDGET
from replay.model.run import Action, Run
from replay.model.turns import Turn
from replay.values import plural


class Contained(NamedTuple):
    """What a sandbox stopped: the addresses that were tried, and the files outside the folder that were changed."""

    addresses: tuple[str, ...]
    files: tuple[str, ...]  # a new folder with many files stands for them, and ends in a slash


class Outcome(NamedTuple):
    """How a run ended. `run` is what happened, and `problem` is the cause of its exit status or exception."""

    mode: str
    run: Run
    actions: list[Action]
    problem: ReplayError | None = None
    command_status: int | None = None
    output: str | None = None
    fork_turn: int | None = None
    workspace: str | None = None
    notes: tuple[str, ...] = ()
    ended_by_guard: bool = False  # in play, or by the end of its recording, so the command's own status says nothing
    live: tuple[Turn, ...] = ()  # the turns that were paid for
    ended_early: bool = False  # the problem is only that the agent did not get as far as it should
    lacks_result: bool = False  # the built-in agent met a call that the recording cannot answer
    unread_hosts: tuple[str, ...] = ()  # to which a connection went through the proxy unread
    stopped: Contained | None = None  # if the agent ran in a sandbox
    stood: tuple[StandingResult, ...] = ()  # the recorded results that stood there for its own
    reuse: Reuse | None = None  # if it was a fork that reuses results
    was_interrupted: bool = False  # by the user
    not_compared: tuple[str, ...] = ()  # what a log lacks

    @property
    def diverged(self) -> Diverged | None:
        return self.problem if isinstance(self.problem, Diverged) else None

    @property
    def exit_status(self) -> int:
        if self.problem:
            return self.problem.exit_status
        return 0 if self.ended_by_guard else self.command_status or 0


def problem_of(
    engine: Engine,
    interrupted: bool = False,
    command_status: int | None = None,
    unreachable: ReplayError | None = None,
    contacts: str = "",
) -> ReplayError | None:
    """What went wrong, once the agent is done.

    `unreachable` says that the last live call found no server, and `contacts` says whom the agent contacted.
    """
    problem = engine.error or unreachable or engine.playback.diverged
    if problem is None and not interrupted:
        problem = _problem_at_the_end(engine, command_status, contacts)
    if isinstance(problem, Diverged) and (advice := engine.plan.tape_header.advice):
        return Diverged(problem.turn, f"{problem.reason}\n{advice}")
    return problem


def _problem_at_the_end(engine: Engine, command_status: int | None, contacts: str) -> ReplayError | None:
    plan, playback, stop = engine.plan, engine.playback, engine.journal.stop
    # In an update, a guard's stop is what it would be in a play of the new cassette.
    if stop and not playback.is_play and (stop.guard == BUDGET or not plan.updates):
        return (BudgetSpent if stop.guard == BUDGET else Stopped)(stop.turn, stop.guard, stop.message)
    if not engine.requests and not engine.unread_calls:
        failure = f"The command failed with status {command_status}, so read its own output first. "
        bypassed = "" if plan.tape is None else ", so the agent may have called the real model"
        return NotReachedError(f"no model call was captured{bypassed}. {failure if command_status else ''}{contacts}")
    if plan.ends_early:
        return _unless_ended_early(engine)
    if not playback.is_following or (plan.reuse_results and playback.state is not State.AWAITING_FORK):
        return None  # with reused results, to do less than was recorded is a difference like any other
    if (unplayed := playback.tape.first_unplayed()) is not None:
        done = f"{engine.conversations.turns} of the recording's {plural(len(playback.tape.run.turns), 'turn')}"
        return Diverged(unplayed, f"the agent ended after {done}")
    if playback.state is State.AWAITING_FORK:
        by_guards = plan.guards and not plan.edits
        why = (
            "the guards decide nothing new on this recording" if by_guards else f"there was no turn {plan.fork_turn()}"
        )
        return NotReachedError(f"the fork point was never reached, and nothing was spent: {why}")
    dropped = None if plan.forks else playback.tape.first_dropped(first_seen_turn(plan))
    return dropped or engine.tools.first_unmade(engine.hooks.functions)


def _unless_ended_early(engine: Engine) -> NotReachedError | None:
    """A guard's stop ends an agent. Its refusal only ends the play, and the agent might have gone on."""
    playback, expected = engine.playback, "the agent was expected to end early"
    if playback.tape.first_unplayed() is None:
        return NotReachedError(f"{expected}, and it played all {plural(len(playback.tape.run.turns), 'turn')}")
    if playback.state is State.GUARD_ACTED and not stop_in(playback.reported):
        refusal = next(action for action in reversed(playback.reported) if action.acts)
        return NotReachedError(f"{expected}, and it was still going when {refusal.guard} acted at turn {refusal.turn}")
    return None


def ending_of(engine: Engine, problem: ReplayError | None, failed: bool, interrupted: bool) -> str:
    """The word for the cassette's last line."""
    if isinstance(problem, Diverged):
        return "diverged"
    if engine.playback.interrupted_play:
        return "interrupted"  # a play of an interrupted run is no more whole than that
    if engine.journal.stop:
        return "stopped"
    return "interrupted" if interrupted else "failed" if problem or failed else "finished"


def is_worth_keeping(engine: Engine, problem: ReplayError | None) -> bool:
    """Whether to keep the cassette. Failed attempts alone are kept too."""
    turns, live_calls = engine.conversations.turns, engine.model.calls
    if not engine.plan.calls_model:
        return turns + engine.unread_calls > 0
    if turns > len(engine.playback.recorded_turn):
        return True
    if engine.plan.forks and (isinstance(problem, Stopped) or (turns and not (problem or live_calls))):
        return True
    if not engine.plan.forks:
        live_calls += engine.unread_calls
    return live_calls > 0 and not isinstance(problem, UpstreamError)


def outcome_of(engine: Engine, run: Run, problem: ReplayError | None) -> Outcome:
    """What the engine knows of a run's outcome. `run` is what it wrote."""
    playback = engine.playback
    loose_ends = None if problem else playback.interrupted_play
    not_compared = tuple(playback.log.not_compared()) if playback.log else ()
    return Outcome(
        engine.plan.mode,
        run,
        actions_of(engine, run),
        problem,
        fork_turn=engine.journal.fork_point,
        notes=(
            *([f"The play ends here, because {loose_ends.reason}."] if loose_ends else ()),
            *([f"Not compared with the log: {'; '.join(not_compared)}."] if not_compared else ()),
            *engine.journal.warnings,
            *engine.tools.warnings(),
            *engine.edits.warnings(),
            *(engine.hooks.warnings() if run.calls and not engine.error else ()),
            *engine.playback.tape.field_warnings(),
            *(engine.hooks.frameworks.warnings() if run.calls and not engine.error else ()),
        ),
        not_compared=not_compared,
        stood=tuple(engine.standing.stood),
        reuse=engine.tools.reuse.report(_has_left_the_tape(engine)) if engine.tools.reuse else None,
        ended_by_guard=playback.state is State.GUARD_ACTED
        or engine.stopped_by_error
        or bool(loose_ends and loose_ends.reached),
        live=tuple(turn for turn in run.turns if turn.number not in playback.recorded_turn),
        ended_early=isinstance(problem, Diverged | NotReachedError) and not (engine.error or playback.diverged),
    )


def _has_left_the_tape(engine: Engine) -> bool:
    """Whether the run did anything more, or anything less, than the recording."""
    playback, tape = engine.playback, engine.playback.tape
    if playback.made_new_request or not playback.is_following:
        return playback.made_new_request or not playback.is_play  # a play that a guard has ended is as it should be
    if tape.first_unplayed() is not None:
        return True
    return bool(tape.first_dropped(first_seen_turn(engine.plan)) or engine.tools.first_unmade(engine.hooks.functions))


def actions_of(engine: Engine, run: Run) -> list[Action]:
    """What the guards have done. A play tells it by the tape's turn numbers."""
    return list(engine.playback.reported if engine.playback.is_play else run.actions)
