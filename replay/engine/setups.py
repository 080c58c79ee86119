"""Says what changed in an agent's set-up: its system prompt, its tools, its model and its other settings.

A divergence, a diff and pytest's summary all use these words.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from replay.apis import DIALECTS
from replay.apis.base import SYSTEM_FIELDS
from replay.engine.matching import ABSENT, Difference, Masks, with_sets_sorted
from replay.model.entries import Request
from replay.model.run import Run
from replay.model.turns import Setup, Turn
from replay.values import Json, as_text, canonical, clip, group_by

T = TypeVar("T")
MOST_NAMED = 8  # changes in one divergence


class SetupChange(NamedTuple):
    """One change. Its summary is a clause, such as "the tool search was added", and may hold recorded text."""

    field: str  # as --ignore-field names it: "system", "tools", "model" or another top-level field
    summary: str
    difference: Difference | None = None  # the two values, where the summary does not say it all


def change_at(difference: Difference) -> SetupChange:
    """A change that has no plainer words than the place where it is."""
    return SetupChange(re.split(r"[.\[]", difference.field)[0], f"{difference.field} changed", difference)


def setup_changes(before: Setup, after: Setup, masks: Masks) -> list[SetupChange]:
    """Everything that differs between two set-ups."""
    changes = []
    if masks.difference(before.model, after.model):
        old, new = (clip(each.model) or "none" for each in (before, after))
        changes.append(SetupChange("model", f"the model changed from {old} to {new}"))
    if difference := masks.difference(before.system, after.system):
        changes.append(SetupChange("system", "the system prompt changed", difference))
    changes += tool_changes(before.tools, after.tools, masks)
    for name in {**before.options, **after.options}:
        then, now = (each.options.get(name, ABSENT) for each in (before, after))
        if difference := masks.settings_difference(then, now, name):
            changes.append(change_at(difference))
    return changes


def request_changes(recorded: Request, request: Request, masks: Masks) -> list[SetupChange]:
    """What differs in the settings of two requests, in the plainest words that there are for it."""
    difference = masks.difference_in_settings_of(recorded, request)
    if difference is None:
        return []
    changes = []
    if recorded.is_model_call and recorded.api == request.api:
        dialect = DIALECTS[request.api]
        before, after = (masks.fields.settings_of(each) for each in (recorded, request))
        changes = setup_changes(dialect.setup(before), dialect.setup(after), masks)
        # A set-up has the prompt as one text, in which a redacted secret no longer stands for any value.
        if not any(masks.difference(before.get(name), after.get(name), name) for name in SYSTEM_FIELDS):
            changes = [change for change in changes if change.field != "system"]
    return changes or [change_at(difference)]


def in_words(changes: Sequence[SetupChange], masks: Masks, scrub: Callable[[str], str]) -> str:
    """The lines of a divergence: all the changes, then their values, then how to mask a date or an id."""
    summaries = [scrub(change.summary) for change in changes[:MOST_NAMED]]
    more = [f"and {len(changes) - MOST_NAMED:,} more"] if changes[MOST_NAMED:] else []
    lines = ["; ".join([*summaries, *more])]
    for change in changes[:MOST_NAMED]:
        if change.difference:
            before, after = change.difference.excerpts(scrub=scrub)
            lines += [f"Where {scrub(change.summary)}:"] if changes[1:] else []
            lines += [f"  recorded: {before}", f"  now:      {after}", masks.suggestion(change.difference) or ""]
    return "\n".join(filter(None, lines))


def setup_changes_between(old: Run, new: Run, masks: Masks | None = None) -> list[SetupChange]:
    """What changed in the set-up from one run to another, each thing once. An agent of only one run is left out."""
    masks = masks or Masks().for_runs(old, new)
    changes: dict[str, SetupChange] = {}
    for one, other in _turns_of_same_agents(old, new):
        for change in turn_setup_changes(one, other, masks):
            changes.setdefault(change.summary, change)
    return list(changes.values())


def turn_setup_changes(old: Turn, new: Turn, masks: Masks) -> list[SetupChange]:
    """What changed in the set-up from one turn to another. A log that lacks a part of it has not changed that part."""
    before, after = masks.fields.setup_of(old), masks.fields.setup_of(new)
    for part in Setup._fields:
        if any(not (turn.exchange or getattr(setup, part)) for turn, setup in ((old, before), (new, after))):
            before, after = (each._replace(**{part: getattr(Setup(), part)}) for each in (before, after))
    return setup_changes(before, after, masks)


def _turns_of_same_agents(old: Run, new: Run) -> list[tuple[Turn, Turn]]:
    """A turn for each set-up of one run, beside the other run's turn whose set-up is most like it."""
    left, right = _turns_by_setup(old), _turns_by_setup(new)
    openings = [*list(left.values())[:1], *list(right.values())[:1]]
    likenesses: list[Callable[[str, Turn], Hashable]] = [
        lambda whole, turn: whole,
        lambda whole, turn: turn.setup and (turn.setup.system, frozenset(turn.setup.tools)),
        lambda whole, turn: turn.setup and turn.setup.system,
        lambda whole, turn: turn.setup and frozenset(turn.setup.tools),
        lambda whole, turn: any(turn is opening for opening in openings),
    ]
    pairs = [(left[one], right[other]) for one, other in _paired(left, right, likenesses).items()]
    return sorted(pairs, key=lambda pair: pair[0].number)


def _turns_by_setup(run: Run) -> dict[str, Turn]:
    shared = group_by((turn for turn in run.turns if turn.setup), lambda turn: id(turn.setup))
    equal = group_by((turns[0] for turns in shared.values()), lambda turn: repr(turn.setup))
    return {whole: turns[0] for whole, turns in equal.items()}


def _paired(
    left: Mapping[str, T], right: Mapping[str, T], likenesses: Sequence[Callable[[str, T], Hashable]]
) -> dict[str, str]:
    """Pair the keys of two tables by the first likeness that their items share. An empty likeness pairs nothing."""
    pairs: dict[str, str] = {}
    for likeness in likenesses:
        taken = set(pairs.values())
        free = [key for key in reversed(list(right)) if key not in taken]
        waiting = group_by(free, lambda key: likeness(key, right[key]))  # noqa: B023  # used at once
        for key, item in left.items():
            if key not in pairs and (like := likeness(key, item)) and waiting.get(like):
                pairs[key] = waiting[like].pop()
    return pairs


def tool_changes(before: Mapping[str, Json], after: Mapping[str, Json], masks: Masks) -> list[SetupChange]:
    """What differs between two sets of tools, each by name and in its order."""
    gone = {name: tool for name, tool in before.items() if name not in after}
    come = {name: tool for name, tool in after.items() if name not in before}
    masked = _paired(gone, come, [lambda name, tool: masks.apply(name)])  # such names count as the same
    gone = {name: tool for name, tool in gone.items() if name not in masked}
    come = {name: tool for name, tool in come.items() if name not in masked.values()}
    renamed = _paired(gone, come, [_definition, _description])
    new_names = {name: name for name in before if name in after} | masked | renamed
    kept = [new_names[name] for name in before if name in new_names]
    known = set(kept)

    summaries = [f"the tool {clip(old)} was renamed to {clip(new)}" for old, new in renamed.items()]
    summaries += [f"the tool {clip(name)} was added" for name in after if name not in known]
    summaries += [f"the tool {clip(name)} was removed" for name in before if name not in new_names]
    changes = [SetupChange("tools", summary) for summary in summaries]
    for old, new in new_names.items():
        if difference := masks.settings_difference(_without_name(before[old]), _without_name(after[new])):
            part = "description" if difference.field == "description" else "definition"
            place = f", at {clip(difference.field)}" if difference.field and part == "definition" else ""
            changes.append(SetupChange("tools", f"the {part} of the tool {clip(new)} changed{place}", difference))
    order = [name for name in after if name in known]
    if order != kept:
        summary = "the order of the tools changed" if changes else "the tools are the same, and only the order differs"
        changes.append(SetupChange("tools", summary, Difference("", ", ".join(kept), ", ".join(order))))
    return changes


def _without_name(tool: Json) -> Json:
    return {key: value for key, value in tool.items() if key != "name"} if isinstance(tool, dict) else tool


def _definition(name: str, tool: Json) -> str | None:
    """All of a tool but its name. A provider's own tool has none of its own, and so cannot be renamed."""
    return canonical(with_sets_sorted(_without_name(tool))) if isinstance(tool, dict) and "name" in tool else None


def _description(name: str, tool: Json) -> str:
    """What a tool says that it does. That may hold its name."""
    description = as_text(tool.get("description")) if isinstance(tool, dict) else ""
    return re.sub(rf"\b{re.escape(name)}\b", "", description, flags=re.IGNORECASE).strip()
