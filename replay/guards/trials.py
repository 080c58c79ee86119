"""Guards on a recording: where they act, and where they decide otherwise than the recorded guards did."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from replay.engine.matching import Masks
from replay.errors import Diverged, NotReachedError
from replay.guards.base import NextTurn
from replay.guards.driver import Driver, refusals_in, stop_in
from replay.guards.spec import Spec
from replay.model.entries import Bound, Exchange, SpendEstimate
from replay.model.marks import without_digests
from replay.model.run import Action, Run, Turn
from replay.values import group_by

# Compares what guards decide now with what the recording's guards decided at the same moment.

PAST = {"refuse": "refused a call", "stop": "stopped the run", "advise": "gave advice", "curate": "curated"}
BUDGET = "--budget"  # stands where a guard's name would, in the stop of a command that had spent its money
FORK_TURNS = "fork-turns"  # in the stop of a fork that had used up its live turns
SPIRALLED = "bisect"  # in the stop of a bisection's fork that had shown itself to be bad
USER = "user"  # and in what a person decided at a pause
COMMAND_LIMITS = (BUDGET, FORK_TURNS, SPIRALLED)  # they belong to one command, and are no guards under test

SameText = Callable[[str, str], bool]  # gets the recorded text first


class Disagreement(NamedTuple):
    """How the decisions of one moment differ. With no `new` or `lost` ones, the model is only told something else."""

    new: list[Action]  # refusals and stops that the recording lacks
    lost: list[Action]  # and those of the recording that are no longer made

    def divergence(self, turn: int) -> Diverged:
        lost = self.lost[0]
        return Diverged(turn, f"{lost.guard} {PAST[lost.action]} here, and the guards given do not")


def disagreement(
    fresh: Sequence[Action], recorded: Sequence[Action], same_text: SameText = operator.eq
) -> Disagreement | None:
    """None if the run goes on alike and the model reads the same, whichever guards see to that."""
    recorded = [action for action in recorded if action.guard not in COMMAND_LIMITS]
    before, after = _told(recorded), _told(fresh)
    if len(before) == len(after) and all(_same(was, now, same_text) for was, now in zip(before, after, strict=True)):
        return None
    return Disagreement(_acts_missing_from(fresh, recorded), _acts_missing_from(recorded, fresh))


def by_user(actions: Sequence[Action]) -> list[Action]:
    """What a person decided at a pause. Like an edit, it holds whichever guards are given later."""
    return [action for action in actions if action.guard == USER]


def _told(actions: Sequence[Action]) -> list[Action]:
    """The actions that have an effect, in a fixed order. Only a call's first refusal reaches the model."""
    refusals = {action.call: action for action in reversed(actions) if action.action == "refuse"}
    kept = [action for action in actions if action.action != "refuse" or refusals[action.call] is action]
    return sorted(kept, key=lambda action: (action.action, action.call or 0))


def _same(recorded: Action, fresh: Action, same_text: SameText) -> bool:
    if (recorded.action, recorded.call) != (fresh.action, fresh.call):
        return False
    if fresh.action == "curate":
        return _same_curation(recorded, fresh, same_text)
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
        if was is not now and (was is None or now is None or not _same_edit(was, now, same_text)):
            return False
    return True


def _same_edit(recorded: str, fresh: str, same_text: SameText) -> bool:
    # An edit may quote a result, and format 1 has no digests in the labels of images.
    return same_text(recorded, fresh) or same_text(recorded, without_digests(fresh))


def _before_summary(recorded: str | None, fresh: str | None) -> str | None:
    """A recorded last edit without the model's summary, which follows on a line of its own. None if it has none."""
    lines, count = (recorded or "").split("\n"), len(fresh.strip().split("\n")) if fresh else 0
    return "\n".join(lines[:count]) if len(lines) > count else None


def _acts_missing_from(actions: Sequence[Action], others: Sequence[Action]) -> list[Action]:
    known = {(action.action, action.call) for action in others}
    return [action for action in actions if action.acts and (action.action, action.call) not in known]


# Guards on a recording: where they act, and where that parts from what was recorded.

MOMENTS = ("before_turn", "before_call", "after_call")


class GuardTrial(NamedTuple):
    """What guards did on a recording. `diverged` is set when they let pass what a recorded guard acted on."""

    actions: list[Action]
    diverged: Diverged | None = None


class Departure(NamedTuple):
    """Where guards first decide something other than the recording's did."""

    fork_turn: int  # the first turn that this changes
    stops: bool


def decisions(run: Run, specs: Sequence[Spec]) -> Iterator[Action]:
    """Every action of the guards, in order. A guard that has stopped the run is asked no more."""
    driver = Driver(specs, past_stops=True)
    for turn in run.turns:
        upcoming = NextTurn(turn.number, turn.conversation, turn.prompt is not None, _estimate(turn))
        yield from driver.before_turn(upcoming) + driver.afford(upcoming)
        judged = driver.judge(turn)
        refused = refusals_in(judged) if judged else {}
        yield from judged
        for call in turn.calls:
            if call.result is not None and call.delivered and not call.refused and call.position not in refused:
                yield from driver.after_call(turn.conversation, call)
    if run.stop is not None:
        for unmade in (each for each in run.all(Exchange) if each.response.fault == "stopped" and each.outlook):
            upcoming = NextTurn(run.stop.turn, unmade.conversation, False, unmade.outlook)
            yield from driver.before_turn(upcoming) + driver.afford(upcoming)


def _estimate(turn: Turn) -> SpendEstimate | None:
    if turn.outlook or turn.usage is None:
        return turn.outlook
    # A log keeps no request sizes, so the bound is what the call turned out to use.
    return SpendEstimate(Bound(turn.model, turn.usage.input_tokens, turn.usage.output_tokens), turn.number - 1)


def try_guards(run: Run, specs: Sequence[Spec]) -> GuardTrial:
    """With no guards, the recorded actions stand."""
    if not specs:
        return GuardTrial(list(run.actions))
    actions: list[Action] = []
    diverged, exact, parted = None, True, False
    for turn, _, fresh, found in _compared(run, specs):
        actions += [replace(action, exact=exact) for action in fresh]
        if found is not None:
            exact, parted = False, parted or bool(found.new)
            if found.lost and not parted:
                diverged = diverged or found.divergence(turn)
    return GuardTrial(actions, diverged)


def first_departure(run: Run, specs: Sequence[Spec]) -> Departure | None:
    for turn, moment, _, found in _compared(run, specs):
        if found is not None:
            return Departure(turn + (moment != "before_turn"), stop_in(found.new) is not None)
    return None


def _compared(run: Run, specs: Sequence[Spec]) -> Iterator[tuple[int, str, list[Action], Disagreement | None]]:
    """Each turn and moment at which these guards or the recorded ones act, with what these do."""

    def when(action: Action) -> tuple[int, int]:
        return action.turn, MOMENTS.index(action.moment)

    fresh, recorded = group_by(decisions(run, specs), when), group_by(run.actions, when)
    for turn, moment in sorted(fresh.keys() | recorded.keys()):
        now, then = fresh.get((turn, moment), []), recorded.get((turn, moment), [])
        yield turn, MOMENTS[moment], now, disagreement([*by_user(then), *now], then, Masks().same_text)


def unmet(expect: str | None, actions: list[Action]) -> NotReachedError | None:
    acted = next((action for action in actions if action.acts), None)
    if expect == "acts" and acted is None:
        return NotReachedError("a guard was expected to act, and none did")
    if expect == "quiet" and acted is not None:
        return NotReachedError(f"the guards were expected to stay quiet, and {acted.guard} acts at turn {acted.turn}")
    return None
