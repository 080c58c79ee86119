"""Compares the arguments of two runs of a hooked function."""

from collections.abc import Iterable, Sequence

from replay.analysis.differences.masks import Difference, Masks
from replay.entries import ToolRun
from replay.run import ToolCall
from replay.values import Json, Object

Path = tuple[str | int, ...]
# The hook puts these beside the arguments: the classes of objects, and what tells functions of one name apart.
TYPES, ORIGIN = "(types)", "(origin)"


def context_in(runs: Iterable[ToolRun]) -> set[Path]:
    """The parts of arguments that were the agent's own state in any of these runs.

    What one function changed is out of date in every later call, of any function, while tools are held.
    """
    return {tuple(path) for run in runs for path in run.context or ()}


def argument_difference(
    recorded: ToolRun, call: ToolCall | None, actual: Json, context: set[Path], masks: Masks, ids: Sequence[str] = ()
) -> Difference | None:
    """The first place, outside `context`, where arguments differ from those of a recorded run of `call`.

    An argument that was the model's own call is never context, whatever its type. Any of `ids` stands for any other.
    """
    from_model = {name for name, value in recorded.args.items() if call and _is_the_call(value, call)}
    if recorded.context is None:
        # Format 1 does not mark context, so there only what came from the model can be compared.
        given = [call.name, *call.args.values()] if call and isinstance(call.args, dict) else []
        known = from_model | {name for name, value in recorded.args.items() if value in given}
        context = {(name,) for name in {*recorded.args, *actual} - known}

    def compared(value: Json, path: Path) -> Json:
        def kept(step: str | int) -> bool:
            return (*path, step)[0] in from_model or (*path, step) not in context

        if isinstance(value, dict):
            return {name: compared(item, (*path, name)) for name, item in value.items() if kept(name)}
        if isinstance(value, list):
            return [compared(item, (*path, index)) for index, item in enumerate(value) if kept(index)]
        return "(the call's id)" if value in ids else value

    before, after = compared(recorded.args, ()), compared(actual, ())
    for note in (TYPES, ORIGIN):
        # An older recording has no notes, and a function may come to capture more or less.
        ours, theirs = (_table(side.pop(note, None)) for side in (before, after))
        shared = [name for name in ours if name in theirs]
        before[note], after[note] = ({name: side[name] for name in shared} for side in (ours, theirs))
    return masks.difference(before, after)


def _table(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def _is_the_call(value: Json, call: ToolCall) -> bool:
    """Its arguments, or the block of the SDK that holds them. An empty table could be anything."""
    block = list(value.values()) if isinstance(value, dict) else []
    return bool(call.args) and (value == call.args or (call.args in block and call.id in block))
