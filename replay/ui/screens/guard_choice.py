"""The list of guards to choose from, which two screens have, and what the chosen ones would do on a run."""

import inspect
from collections.abc import Sequence
from typing import NamedTuple

from replay.errors import ReplayError
from replay.guards.spec import BUILT_IN, name_in, options_of, specs_for
from replay.guards.trials import try_guards
from replay.model.prices import Price
from replay.model.run import Action, Run
from replay.render.words import what_guard_does
from replay.values import group_by


class SettingBox(NamedTuple):
    """Where a setting is typed. In the guard's text, its value follows `prefix`."""

    label: str
    prefix: str
    default: str
    value: str


class GuardOffer(NamedTuple):
    name: str
    about: str
    is_chosen: bool
    boxes: Sequence[SettingBox]


class GuardTrial(NamedTuple):
    actions: Sequence[Action]
    by_turn: dict[int, list[Action]]
    findings: Sequence[tuple[str, str]] = ()  # a guard, and a sentence about it
    problem: str | None = None


def offers(chosen: Sequence[str], given: Sequence[str]) -> list[GuardOffer]:
    """Each built-in guard and each that was given at the start, and any of them again that is chosen twice."""
    texts, at_start = group_by(chosen, name_in), {name_in(text): text for text in given}
    return [
        _offer(name, text, name in texts)
        for name in dict.fromkeys((*BUILT_IN, *at_start))
        for text in texts.get(name) or [at_start.get(name, name)]
    ]


def _offer(name: str, text: str, is_chosen: bool) -> GuardOffer:
    """`text` is the guard as --guard takes it. `values` and `known` are by what stands before a setting's value."""
    head, *pairs = text.split(",")
    values = {"=": head.partition("=")[2]}
    values |= {f",{key.strip()}=": value for key, _, value in (pair.partition("=") for pair in pairs)}
    if name in BUILT_IN:
        about = inspect.cleandoc(BUILT_IN[name].__doc__ or "").partition("\n\n")[0].replace("`", "")
        known = {f",{each.name}=" if each.by_name else "=": (each.name, each.default) for each in options_of(name)}
    else:
        about, known = "Your own guard.", {"=": ("value", None)}
    known |= {prefix: (prefix.strip(",="), None) for prefix in values if prefix not in known and values[prefix]}
    boxes = [
        SettingBox(label, prefix, default or "", values.get(prefix, "")) for prefix, (label, default) in known.items()
    ]
    return GuardOffer(name, about, is_chosen, boxes)


def tried_on(run: Run, guards: Sequence[str], price: Price | None) -> GuardTrial:
    try:
        actions, diverged = try_guards(run, specs_for(guards))
    except ReplayError as error:
        return GuardTrial([], {}, problem=str(error))
    findings = [(guard, line) for guard in guards for line in what_guard_does(run, guard, actions, price)]
    return GuardTrial(
        actions, group_by(actions, lambda action: action.turn), findings, str(diverged) if diverged else None
    )
