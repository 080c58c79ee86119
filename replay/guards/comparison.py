"""Compares what guards decide now with what the recording's guards decided at the same moment."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from replay.errors import Diverged
from replay.run import Action
from replay.text.labels import without_digests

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
