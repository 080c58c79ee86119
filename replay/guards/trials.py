"""Guards on a recording: where they act, and where they decide otherwise than the recorded guards did."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from replay.errors import Diverged, NotReachedError
from replay.guards.base import NextTurn
from replay.guards.session import GuardSession, refusals_in, stop_in, text_for
from replay.guards.spec import Spec
from replay.model.entries import Bound, Exchange, SpendEstimate
from replay.model.marks import matches_recorded
from replay.model.run import Action, Run
from replay.model.turns import Turn
from replay.values import group_by

MOMENTS = ("before_turn", "before_call", "after_call")
PAST = {
    "refuse": "refused a call",
    "stop": "stopped the run",
    "advise": "gave advice",
    "curate": "curated",
    "withhold": "withheld a tool",
}

# What stands in the place of a guard's name, in an action that no guard took.
BUDGET = "--budget"  # the command had spent its money
FORK_TURNS = "fork-turns"  # the fork had used up its live turns
BISECT_CUT = "bisect"  # a bisection's fork had shown itself to be bad
USER = "user"  # a person decided at a pause
TAPE_END = "replay"  # a play had come to where its recording breaks off
# They belong to one command, and are no guards under test.
COMMAND_LIMITS = (BUDGET, FORK_TURNS, BISECT_CUT, TAPE_END)
PLAY_ENDS = "The recording cannot say what comes next, so the play ends here."  # after a refusal

SameText = Callable[[str, str], bool]  # gets the recorded text first


class GuardTrial(NamedTuple):
    """What guards did on a recording. `diverged` is set when they let pass what a recorded guard acted on."""

    actions: list[Action]
    diverged: Diverged | None = None


class Departure(NamedTuple):
    """Where guards first decide something other than the recording's did."""

    fork_turn: int  # the first turn that this changes
    stops: bool


class Disagreement(NamedTuple):
    """How the decisions of one moment differ. With no `new` or `lost` ones, the model is only told something else."""

    new: list[Action]  # refusals and stops that the recording lacks
    lost: list[Action]  # and those of the recording that are no longer made

    def divergence(self, turn: int) -> Diverged:
        lost = self.lost[0]
        return Diverged(turn, f"{lost.guard} {PAST[lost.action]} here, and the guards given do not")


def decisions(run: Run, specs: Sequence[Spec]) -> Iterator[Action]:
    """Every action of the guards, in order. A guard that has stopped the run is asked no more."""
    session = GuardSession(specs, past_stops=True)
    for turn in run.turns:
        upcoming = NextTurn(turn.number, turn.conversation, turn.prompt is not None, _estimate(turn))
        yield from session.recorded_turn(upcoming, turn)
    if run.stop is not None:
        for unmade in (each for each in run.all(Exchange) if each.response.fault == "stopped" and each.outlook):
            yield from session.before_turn(NextTurn(run.stop.turn, unmade.conversation, False, unmade.outlook))


def _estimate(turn: Turn) -> SpendEstimate | None:
    if turn.outlook or turn.usage is None:
        return turn.outlook
    # A log keeps no request sizes, so the bound is what the call turned out to use.
    return SpendEstimate(Bound(turn.model, turn.usage.input_tokens, turn.usage.output_tokens), turn.number - 1)


def try_guards(run: Run, specs: Sequence[Spec]) -> GuardTrial:
    """What the guards do on a recording, and how far that is exact. With no guards, the recorded actions stand."""
    if not specs:
        return GuardTrial(list(run.actions))
    actions: list[Action] = []
    diverged, exact, acted_anew = None, True, False
    for turn, _, fresh, found in _compared(run, specs, run.actions):
        actions += [replace(action, exact=exact) for action in fresh]
        if found is not None:
            exact, acted_anew = False, acted_anew or bool(found.new)
            if not (acted_anew or all(map(only_ended_a_play, found.lost))):
                diverged = diverged or found.divergence(turn)
    return GuardTrial(actions, diverged)


def forestalled(run: Run, specs: Sequence[Spec], actions: Sequence[Action]) -> dict[str, int]:
    """The guards that act when alone and not in `actions`, which are of all together, each with its first turn.

    A guard sees no result of a call that another has refused, so a quicker one can keep a slower one quiet.
    """
    acted = {action.guard for action in actions if action.acts}
    quiet = [spec for spec in specs if spec.label not in acted] if acted and specs[1:] else []
    firsts = (next((action for action in decisions(run, [spec]) if action.acts), None) for spec in quiet)
    return {first.guard: first.turn for first in firsts if first}


def first_departure(run: Run, specs: Sequence[Spec]) -> Departure | None:
    """None if the guards decide throughout as the recording's did."""
    for turn, moment, _, found in _compared(run, specs, [as_told(action, run) for action in run.actions]):
        if found is not None:
            return Departure(turn + (moment != "before_turn"), stop_in(found.new) is not None)
    return None


def as_told(action: Action, run: Run) -> Action:
    """A recorded refusal with the words that the model got, whatever a guard would say today."""
    turns = run.turns[action.turn - 1 : action.turn] if action.action == "refuse" else ()
    results = (call.result for turn in turns for call in turn.calls if call.position == action.call and call.refused)
    return replace(action, told=next(results, None))


def _compared(
    run: Run, specs: Sequence[Spec], actions: Sequence[Action]
) -> Iterator[tuple[int, str, list[Action], Disagreement | None]]:
    """Each turn and moment at which these guards or the recorded ones act, with what these do."""

    def when(action: Action) -> tuple[int, int]:
        return action.turn, MOMENTS.index(action.moment)

    fresh, recorded = group_by(decisions(run, specs), when), group_by(actions, when)
    for turn, moment in sorted(fresh.keys() | recorded.keys()):
        now, then = fresh.get((turn, moment), []), recorded.get((turn, moment), [])
        yield turn, MOMENTS[moment], now, disagreement([*by_user(then), *now], then, matches_recorded)


def unmet(expect: str | None, actions: list[Action]) -> NotReachedError | None:
    """The error for actions that are not as `--expect` says, or None."""
    acted = next((action for action in actions if action.acts), None)
    if expect == "acts" and acted is None:
        return NotReachedError("a guard was expected to act, and none did")
    if expect == "quiet" and acted is not None:
        return NotReachedError(f"the guards were expected to stay quiet, and {acted.guard} acts at turn {acted.turn}")
    return None


# Comparing the decisions of one moment


def disagreement(
    fresh: Sequence[Action], recorded: Sequence[Action], same_text: SameText = operator.eq
) -> Disagreement | None:
    """None if the run goes on alike and the model reads the same, whichever guards see to that."""
    recorded = [action for action in recorded if action.guard not in COMMAND_LIMITS]
    before, after = _with_effect(recorded), _with_effect(fresh)
    if len(before) == len(after) and all(_same(was, now, same_text) for was, now in zip(before, after, strict=True)):
        return None
    return Disagreement(_acts_missing_from(fresh, recorded), _acts_missing_from(recorded, fresh))


def only_ended_a_play(action: Action) -> bool:
    """Whether a recorded stop is no decision of its guard, and only followed from that guard's refusal."""
    return action.action == "stop" and action.message.endswith(PLAY_ENDS)


def by_user(actions: Sequence[Action]) -> list[Action]:
    """What a person decided at a pause. Like an edit, it holds whichever guards are given later."""
    return [action for action in actions if action.guard == USER]


def _with_effect(actions: Sequence[Action]) -> list[Action]:
    """The actions that have an effect, in a fixed order. Only a call's first refusal reaches the model."""
    refusals = refusals_in(actions).values()
    kept = [*refusals, *(action for action in actions if action.action != "refuse")]
    return sorted(kept, key=lambda action: (action.action, action.call or 0))


def _same(recorded: Action, fresh: Action, same_text: SameText) -> bool:
    if (recorded.action, recorded.call) != (fresh.action, fresh.call):
        return False
    if fresh.action == "curate":
        return _same_curation(recorded, fresh, same_text)
    if recorded.told and fresh.guard != USER and not same_text(recorded.told, text_for(fresh)):
        return False
    return fresh.action == "stop" or same_text(recorded.message, fresh.message)


def _same_curation(recorded: Action, fresh: Action, same_text: SameText) -> bool:
    if recorded.summary is not None:
        if fresh.summary is None or not same_text(recorded.summary, fresh.summary):
            return False
        if not recorded.edits:
            return True  # no summary came, so the edits were dropped
    if recorded.edits.keys() != fresh.edits.keys():
        return False
    summarised = max(fresh.edits, default=None) if fresh.summary is not None else None
    for place, now in fresh.edits.items():
        was = recorded.edits[place]
        if place == summarised:
            was, now = _before_summary(was, now), (now or "").strip()
        if was is not now and (was is None or now is None or not same_text(was, now)):
            return False
    return True


def _before_summary(recorded: str | None, fresh: str | None) -> str | None:
    """A recorded last edit without the model's summary, which follows on a line of its own. None if it has none."""
    lines, count = (recorded or "").split("\n"), len(fresh.strip().split("\n")) if fresh else 0
    return "\n".join(lines[:count]) if len(lines) > count else None


def _acts_missing_from(actions: Sequence[Action], others: Sequence[Action]) -> list[Action]:
    known = {(action.action, action.call) for action in others}
    return [action for action in actions if action.acts and (action.action, action.call) not in known]
