"""What a tool gave, as JSON. Nothing is pickled, and nothing recorded is imported."""

from __future__ import annotations

import inspect
from typing import Any

from .. import link
from .flattening import Flattened


def returned(value: object, for_model: bool = False) -> dict[str, Any]:
    """A value `for_model` is about to become text, so the text of an object can stand in for it."""
    unrecordable = {"unrecordable": f"a {type(value).__name__}"}
    try:
        flat = Flattened(value)
    except Exception:  # the agent's own __repr__, say
        return unrecordable
    # What the agent makes of a set depends on its order, which is another in each process.
    inexact = bool(flat.lost) or isinstance(value, (set, frozenset))
    if inspect.isawaitable(value) or inspect.isgenerator(value) or (inexact and not for_model):
        return unrecordable
    extras = {"shapes": flat.shapes, "as_text": sorted({type(each).__name__ for each in flat.lost})}
    return {"value": flat.plain} | {name: extra for name, extra in extras.items() if extra}


def raised(error: BaseException) -> dict[str, Any]:
    """The exception's arguments and attributes are the outcome's value."""
    try:
        flat = Flattened(error)
    except Exception:
        return {"unrecordable": f"a {type(error).__name__}"}
    *shapes, own = flat.shapes
    record = {name: own[name] for name in ("type", "text", "repr", "classes")}
    return {"raised": record, "value": flat.plain, "shapes": shapes}


def replayed(outcome: dict[str, Any]) -> Any:
    """Return or raise what was recorded."""
    if not outcome.keys() & {"shapes", "raised"}:
        return outcome["value"]
    from .rebuilding import Rebuilt, rebuilt_error

    assert link.current is not None
    record = outcome.get("raised")
    try:
        rebuilt = Rebuilt(outcome["value"], outcome.get("shapes", ()))
        error = rebuilt_error(record, rebuilt.value) if record else None
    except Exception as cause:
        link.current.ask("unbuilt", cause=f"{type(cause).__name__}: {cause}")  # which ends the run
        raise
    if rebuilt.missing and link.dry_run.get() is None:
        link.current.ask("unloaded", classes=rebuilt.missing)
    if error is not None:
        context = error.__context__
        try:
            raise error
        finally:
            # Raising it here would put what the agent is handling in the place of what the tool was.
            object.__setattr__(error, "__context__", context or error.__context__)
    return rebuilt.value
