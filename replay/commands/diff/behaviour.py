"""Whether the agent behaved the same in two runs: whether it made the same calls, in whatever words it wrote."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from replay.commands.diff.compare import TurnComparer, paired_conversations
from replay.engine.matching import Masks
from replay.model.prices import Price, Totals, totals
from replay.model.run import Run
from replay.model.turns import ToolCall, Turn
from replay.render import words
from replay.secrets.shown import shown_runs, shown_text
from replay.values import Object, clip, group_by, plural

MOST_NAMED = 3  # differences in a summary
EXCERPT_WIDTH = 60


@dataclass(frozen=True)
class Behaviour:
    """How a later run's calls differ from an earlier one's. Each difference is a phrase that follows "the agent"."""

    differences: Sequence[str]
    before: Totals
    after: Totals

    @property
    def same(self) -> bool:
        return not self.differences

    @property
    def summary(self) -> str:
        """One line, such as `behaved the same`, or `no longer calls refund(order=7)`."""
        named, others = self.differences[:MOST_NAMED], len(self.differences) - MOST_NAMED
        more = [f"and {plural(others, 'more difference')}"] if others > 0 else []
        return "; ".join([*named, *more]) or "behaved the same"

    @property
    def turns(self) -> str:
        return f"{self.before.turns:,} → {self.after.turns:,}"

    @property
    def cost(self) -> str:
        return f"{words.dollars(self.before.cost)} → {words.dollars(self.after.cost)}"

    def to_dict(self) -> Object:
        sides = {"before": self.before, "after": self.after}
        figures = {name: {"turns": side.turns, "cost": side.cost.whole} for name, side in sides.items()}
        return {"same": self.same, "differences": list(self.differences), **figures}

    def __str__(self) -> str:
        return f"{self.summary} (turns {self.turns}, cost {self.cost})"


def compare_behaviour(before: Run, after: Run, masks: Masks | None = None, price: Price | None = None) -> Behaviour:
    """Compare the tool calls of two runs, and how the runs ended. Prompts, results and the model's words do not count.

    Nor does the order of calls that were made side by side: in one turn, or in conversations of their own.
    """
    before, after = shown_runs([before, after])
    masks = (masks or Masks()).for_runs(before, after)
    pairs = list(paired_conversations(before, after, TurnComparer(before, after, masks)))
    old, new = ([_calls_of(turn, masks) for pair in pairs for turn in pair[side]] for side in (0, 1))
    differences = list(_call_differences(list(chain(*old)), list(chain(*new)), masks))
    if not differences and not _in_one_order(old, new):
        differences.append("makes the same calls in another order")
    differences += _ending_differences(before, after)
    return Behaviour(list(map(shown_text, differences)), totals(before.turns, price), totals(after.turns, price))


class KeyedCall(NamedTuple):
    """A call, with a key that is equal for calls that count as the same."""

    key: tuple[str, bool]
    call: ToolCall

    def __str__(self) -> str:
        return f"{self.call} (refused by a guard)" if self.call.refused else str(self.call)


def _calls_of(turn: Turn, masks: Masks) -> list[KeyedCall]:
    calls = [*(ToolCall(call.name, call.args, turn=turn.number) for call in turn.server_calls), *turn.calls]
    return [KeyedCall((masks.apply(call.signature), call.refused), call) for call in calls]


def _in_one_order(old: Sequence[list[KeyedCall]], new: Sequence[list[KeyedCall]]) -> bool:
    """Whether no call has overtaken one that it followed by a turn. Both runs must have the same calls."""
    new_turns = group_by(((each.key, at) for at, turn in enumerate(new) for each in turn), lambda pair: pair[0])
    waiting = {key: iter(places) for key, places in new_turns.items()}
    latest = 0
    for turn in old:
        places = [next(waiting[each.key])[1] for each in turn]
        if any(place < latest for place in places):
            return False
        latest = max(places, default=latest)
    return True


def _call_differences(old: Sequence[KeyedCall], new: Sequence[KeyedCall], masks: Masks) -> Iterator[str]:
    in_old, in_new = (group_by(calls, lambda each: each.key) for calls in (old, new))
    gone = {key: calls for key, calls in in_old.items() if key not in in_new}
    gone_by_name = group_by(reversed(gone), lambda key: gone[key][0].call.name)
    for key, calls in in_new.items():
        if key in in_old:
            if len(calls) != len(in_old[key]):
                yield f"calls {calls[0]} {_times(len(calls))}, not {_times(len(in_old[key]))}"
        elif namesakes := gone_by_name.get(calls[0].call.name):
            yield _replacement(gone.pop(namesakes.pop()), calls, masks)
        else:
            yield f"now calls {_counted(calls)}"
    yield from (f"no longer calls {_counted(calls)}" for calls in gone.values())


def _replacement(old: Sequence[KeyedCall], new: Sequence[KeyedCall], masks: Masks) -> str:
    """Calls of one tool. Long arguments are cut short when a call is named, which may hide where they differ."""
    difference = masks.difference(old[0].call.args, new[0].call.args)
    if str(old[0]) != str(new[0]) or difference is None:
        return f"calls {_counted(new)} in place of {_counted(old)}"
    was, now = difference.excerpts(EXCERPT_WIDTH, shown_text)
    return f"calls {clip(new[0].call.name)} with {clip(difference.field) or 'the arguments'} {now} in place of {was}"


def _counted(calls: Sequence[KeyedCall]) -> str:
    return f"{calls[0]} {_times(len(calls))}" if len(calls) > 1 else str(calls[0])


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _ending_differences(before: Run, after: Run) -> Iterator[str]:
    if after.stop and not before.stop:
        yield f"is now stopped by {after.stop.guard}"
    elif before.stop and not after.stop:
        yield f"is no longer stopped by {before.stop.guard}"
    elif before.cut_off != after.cut_off and not after.stop:
        yield "is now cut off before its end" if after.cut_off else "is no longer cut off"
