"""Puts together the calls whose arguments Gemini on Vertex AI streams in pieces."""

import json
import re
from collections.abc import Iterable, Iterator

from replay.values import MAX_DEPTH, TOO_DEEP, Json, Object

CALL = "functionCall"
STEP = re.compile(
    r"""\.(?P<name>[^.\[]+) | \[(?P<index>\d+)\] | \[(?P<quoted>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]""", re.VERBOSE
)
ESCAPE_OR_QUOTE = re.compile(r'\\.|"')
AS_IN_JSON = {"\\'": "'", '"': '\\"'}


def with_whole_calls(parts: Iterable[Object]) -> Iterator[Object]:
    """The parts of a reply, with each call as one part, in the place where it began."""
    groups: list[list[Object]] = []
    unfinished: list[Object] | None = None
    for part in parts:
        if CALL not in part:
            groups.append([part])
            continue
        name = part[CALL].get("name")
        if unfinished is None or (name and name != unfinished[0][CALL].get("name")):
            groups.append(unfinished := [])
        unfinished.append(part)
        if not _field(part[CALL], "willContinue", "will_continue"):
            unfinished = None
    return map(_as_one, groups)


def _as_one(pieces: list[Object]) -> Object:
    calls = [piece[CALL] for piece in pieces if CALL in piece]
    bits = [bit for call in calls for bit in _field(call, "partialArgs", "partial_args") or ()]
    if not bits and not any(_field(call, "willContinue", "will_continue") for call in calls):
        return pieces[0]
    named = {name: call[name] for call in calls for name in ("name", "id") if call.get(name)}
    given = {name: value for call in calls for name, value in (call.get("args") or {}).items()}
    beside = {name: value for piece in pieces for name, value in piece.items()}  # such as the signature
    return {**beside, CALL: {**named, "args": given | _arguments(bits)}}


def _arguments(bits: list[Object]) -> Object:
    values: dict[str, list[Json]] = {}  # a text comes in several bits with one path
    for bit in bits:
        found = values.setdefault(_field(bit, "jsonPath", "json_path"), [])
        given = (_field(bit, f"{kind}Value", f"{kind}_value") for kind in ("string", "number", "bool"))
        found += [value for value in given if value is not None]
    arguments: Object = {}
    for path, found in values.items():
        value = None if not found else "".join(found) if isinstance(found[0], str) else found[-1]
        _put(arguments, _steps(path), value)
    return arguments


def _steps(path: str) -> list[str | int]:
    """The names and indexes in a JSON Path such as $.files[0]['new name']."""
    found = list(STEP.finditer(path))
    if not found or "$" + "".join(step[0] for step in found) != path:
        raise ValueError(f"{path!r:.80} is no path of an argument")
    if len(found) > MAX_DEPTH // 2:  # the arguments lie deep in a reply themselves
        raise ValueError(TOO_DEEP)
    return [int(step["index"]) if step["index"] else step["name"] or _unquoted(step["quoted"]) for step in found]


def _unquoted(quoted: str) -> str:
    text = ESCAPE_OR_QUOTE.sub(lambda found: AS_IN_JSON.get(found[0], found[0]), quoted[1:-1])
    return str(json.loads(f'"{text}"'))


def _put(holder: Json, steps: list[str | int], value: Json) -> None:
    step, *rest = steps
    new = value if not rest else [] if isinstance(rest[0], int) else {}
    if isinstance(step, str):
        holder.setdefault(step, new)
    elif step == len(holder):
        holder.append(new)
    held = holder[step]  # raises if a list has a gap
    if rest:
        _put(held, rest, value)


def _field(item: Object, name: str, other_spelling: str) -> Json:
    return item.get(name, item.get(other_spelling))
