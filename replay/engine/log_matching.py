"""Compares a request with a turn of a log, which has what was said and not the request itself.

A log may come from another API than the agent's, and tracers respell what they keep. So meanings are compared.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from replay.apis import DIALECTS
from replay.apis.composers import schema_of
from replay.apis.parts import ResultEdit, WireResult
from replay.engine.matching import ABSENT, Difference, Masks
from replay.engine.model_history import user_message
from replay.engine.setups import SetupChange, setup_changes
from replay.model.entries import Request
from replay.model.marks import LABEL, Redacted
from replay.model.turns import Setup, ToolCall, Turn
from replay.values import Json, Object, as_text, loads_or_text

WRAPPERS = ("output", "result", "error", "content")  # Gemini takes a result only as an object
LONGEST_LITERAL = 100_000

Answered = Sequence[tuple[str, ToolCall]]  # a turn's calls, each with the id that the agent knows it by


# Texts


def same_words(logged: str, actual: str, masks: Masks) -> bool:
    """Whether two texts are equal but for spacing, and for images, which each API spells in its own way."""
    return masks.same_text(logged, actual) or masks.same_text(_words(logged), _words(actual))


def _words(text: str) -> str:
    words = " ".join(LABEL.sub("", text).split())
    return Redacted.of(words, _words(text.pattern)) if isinstance(text, Redacted) else words


def is_respelt(logged: str, actual: str) -> bool:
    """Whether a result is the logged one in another spelling: as other JSON, or wrapped once more by the agent.

    A held function gives the whole text that the model got, so an agent that wraps its results does so twice.
    """
    before, found, after = actual.partition(logged) if logged else ("", "", "")
    if found and logged.startswith(before) and logged.endswith(after):
        return True
    return bool(Masks().difference(_value_in(logged), _value_in(actual)) is None)


def _value_in(text: str) -> Json:
    """What a text stands for, past any quoting and wrapping."""
    value: Json = text
    while True:
        if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in WRAPPERS:
            (value,) = value.values()
        elif isinstance(value, str) and (parsed := _parsed(value)) != value:
            value = parsed
        else:
            return value


def _parsed(text: str) -> Json:
    value = loads_or_text(text)
    if value is text and text.startswith(("{", "[")) and len(text) < LONGEST_LITERAL:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)  # as Python's str() writes it
    return value


# The set-up


def changes_in_setup(logged: Setup, actual: Setup, lists_all_tools: bool, masks: Masks) -> list[SetupChange]:
    """How the system prompt and the tools differ, as far as the log has them."""
    system = logged.system if not logged.system or same_words(logged.system, actual.system, masks) else actual.system
    before = {name: _outline(name, tool) for name, tool in sorted(logged.tools.items())}
    after = {name: _outline(name, tool) for name, tool in sorted(actual.tools.items())}
    for name in before.keys() & after.keys():
        before[name], after[name] = _shared_parts(before[name], after[name])
    if not (before and lists_all_tools):
        after = {name: tool for name, tool in after.items() if name in before}
    return setup_changes(Setup("", logged.system, before), Setup("", system, after), masks)


def _outline(name: str, tool: Json) -> Object:
    """What every API and every tracer keeps of a tool."""
    fields = tool.get("function", tool) if isinstance(tool, dict) else {}
    description = _words(as_text(fields.get("description"))) if isinstance(fields, dict) else ""
    properties = (schema_of(tool) or {}).get("properties")
    parameters = ", ".join(sorted(properties)) if isinstance(properties, dict) else ""
    return {"name": name, "description": description, "parameters": parameters}


def _shared_parts(logged: Object, actual: Object) -> tuple[Object, Object]:
    parts = [part for part, value in logged.items() if value]
    # A tool's span may have the whole docstring, of which the model got the first part.
    if logged["description"] and actual["description"] and logged["description"].startswith(actual["description"]):
        parts.remove("description")
    return {part: logged[part] for part in parts}, {part: actual[part] for part in parts}


# What a request says after the model's last reply


def _newest(request: Request) -> list[Object]:
    added = request.added
    last_reply = next(DIALECTS[request.api].replies_in(added), None)
    return added[last_reply.stop if last_reply else 0 :]


def _results_for(answered: Answered, request: Request) -> Iterator[tuple[ToolCall, WireResult | None]]:
    dialect = DIALECTS[request.api]
    brought = [result for message in _newest(request) for result in dialect.results(message)]
    for call_id, call in answered:  # where ids repeat, the results come in the order of the calls
        at = next((at for at, result in enumerate(brought) if result.call_id == call_id), None)
        yield call, None if at is None else brought.pop(at)


def changed_result(answered: Answered, request: Request, masks: Masks) -> tuple[ToolCall, Difference] | None:
    """The first call whose logged result the request does not bring."""
    for call, brought in _results_for(answered, request):
        if call.result is None:
            continue
        if brought is None:
            return call, Difference("", call.result, ABSENT)
        if not (same_words(call.result, brought.text, masks) or is_respelt(call.result, brought.text)):
            return call, masks.difference(call.result, brought.text) or Difference("", call.result, brought.text)
    return None


def logged_words(turn: Turn, before: Turn | None) -> str | None:
    """What the user's side said before a turn. That includes the result of a call in text."""
    results = [call.result for call in (before.calls if before else ()) if call.in_text and call.result is not None]
    said = [*results, *([] if turn.prompt is None else [turn.prompt])]
    return said[0] if len(said) == 1 else "\n\n".join(said) if said else None


def changed_words(turn: Turn, before: Turn | None, request: Request, masks: Masks) -> Difference | None:
    """How the request's newest words differ from the log's. What the log only has as an aside may be among them."""
    logged = logged_words(turn, before) or ""
    said = actual = DIALECTS[request.api].prompt(request.added, opening=before is None) or ""
    for aside in turn.asides:
        said = said.replace(aside.text, "", 1)
    if same_words(logged, actual, masks) or same_words(logged, said, masks):
        return None
    if before and any(call.in_text for call in before.calls) and is_respelt(logged, actual):
        return None
    return masks.difference(logged or ABSENT, actual or ABSENT)


def with_logged_results(request: Request, answered: Answered, words: str | None) -> Request:
    """The request as it would be with the log's results, and with these words as its last message."""
    dialect, newest = DIALECTS[request.api], {id(message) for message in _newest(request)}
    edits: dict[str, list[ResultEdit]] = {}
    for (call_id, _), (call, brought) in zip(answered, _results_for(answered, request), strict=True):
        stands = brought and call.result is not None and (call.result != brought.text or brought.error > call.flagged)
        edit = ResultEdit(call.result, clears_error=not call.flagged) if stands else ResultEdit()
        edits.setdefault(call_id, []).append(edit)
    pieces = [
        _edited(request.api, piece, edits) if isinstance(piece, dict) and id(piece) in newest else piece
        for piece in request.pieces
    ]
    last = pieces[-1] if pieces else None
    if words is not None and isinstance(last, dict) and dialect.user_text(last) not in (None, words):
        pieces[-1] = dialect.normalise(user_message(dialect, words))
    return Request(request.api, request.target, request.settings, request.base, pieces)


def _edited(api: str, message: Object, edits: Mapping[str, list[ResultEdit]]) -> Object:
    dialect = DIALECTS[api]
    edited = dialect.edit_results(
        message, lambda call_id: edits[call_id].pop(0) if edits.get(call_id) else ResultEdit()
    )
    return dialect.normalise(edited or message)
