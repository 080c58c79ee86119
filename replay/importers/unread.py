"""Refuses a message that says more than was read from it.

Many tools' logs have `role`, `messages` or `parts`, and then keep their text and calls in places of their own. An API's
reader passes over what it does not know, so such a log would give empty turns. Whatever it passed over is searched.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from replay.apis.base import Dialect
from replay.model.marks import LABEL
from replay.model.turns import SYSTEM_ROLES, Turn
from replay.values import Json, Object, plural

# These are compared in lower case, with only their letters.
TEXT_NAMES = {
    *("text", "content", "contents", "parts", "blocks", "message", "value", "body"),
    *("thinking", "response", "reply", "answer", "completion", "output", "result"),
}
ARGUMENT_NAMES = {"arguments", "args", "input", "params", "parameters"}
TOOL_NAMES = {"name", "tool", "toolname", "function", "functionname"}
TOOL_WORD = re.compile(r"(tool|function)(call|use|invocation|request|result|response|return)s?")

# What an API's messages have, and its reader either reads or leaves for a reason.
BODIES = ("content", "parts")
OWN_FIELDS = {*BODIES, "role", "type", "id", "name", "tool_call_id", "tool_calls", "function_call", "usage", "model"}
SERVERS_OWN = re.compile(r"\w+_tool_result|compaction|mcp_\w+|\w+_output|code_?[eE]xecution_?[rR]esult")
ADVICE = "The layout is not one that it knows. Save its messages as the model's API has them"


def check_all_read(message: Object, dialect: Dialect) -> None:
    if "role" not in message and "type" in message:
        if not dialect.results(message):
            _check_part(message, message, dialect)
        return
    for body in BODIES:
        for part in message[body] if isinstance(message.get(body), list) else ():
            if isinstance(part, dict) and not (part.get("type") == "text" and part.get("text")):
                _check_part(part, {"role": message.get("role"), body: [part]}, dialect)
    for call in message.get("tool_calls") or ():
        _check_part(call, {"role": message.get("role"), "tool_calls": [call]}, dialect)
    if message.get("role") in ("tool", "function") and not dialect.results(message):
        raise _not_read("a result that names no call")
    if not OWN_FIELDS.issuperset(message) or all(body in message for body in BODIES):
        _check_other_fields(message, dialect)


def _check_part(part: Object, alone: Object, dialect: Dialect) -> None:
    """`alone` is a message with only this part."""
    if dialect.from_model(alone):
        read = [dialect.read_part(each) for each in dialect.message_parts(alone)]
        if call := next((each.call for each in read if each.call), None):
            if not call[2] and _has_arguments(part):
                raise _not_read(f"the arguments of the call to {call[1]!r:.40}")
            return
        if any(each.server_call or each.thinking for each in read):
            return
        has_text = any(each.text and ("text" in part or not LABEL.fullmatch(each.text)) for each in read)
    elif dialect.results(alone):
        return
    else:
        has_text = part.get("type") != "text"  # what the user attaches is kept as a label
    kind = str(part.get("type") or next((name for name in part if part[name]), ""))
    if SERVERS_OWN.fullmatch(kind):
        return
    if _holds_tool_use(part) or (not has_text and _holds_text(part)):
        raise _not_read(f"a part of the kind {kind!r:.40}")


def _check_other_fields(message: Object, dialect: Dialect) -> None:
    """A field beside the known ones may be a copy of them, so it counts only where they gave nothing of its kind."""
    if dialect.from_model(message):
        read = [dialect.read_part(part) for part in dialect.message_parts(message)]
        has_text, has_tools = any(part.text for part in read), any(part.call for part in read)
    else:
        has_tools = bool(dialect.results(message))
        has_text = has_tools or any(message.get(body) for body in BODIES)
    has_body = any(name in message for name in (*BODIES, "tool_calls", "function_call"))
    body = "parts" if dialect.name == "gemini" else "content"
    for name, value in message.items():
        if name == body or (name in OWN_FIELDS and name not in BODIES) or not value:
            continue
        hides_role = message.get("role") is None and isinstance(value, dict) and "role" in value
        hides_calls = not has_tools and message.get("role") not in SYSTEM_ROLES and _holds_tool_use({name: value})
        may_be_body = _word(name) in TEXT_NAMES or not has_body
        hides_text = not has_text and may_be_body and _holds_text(value, is_text=True)
        if hides_role or hides_calls or hides_text:
            raise _not_read(f"the field {name!r:.40}")


def check_results_found(turns: Sequence[Turn]) -> None:
    """A user may now and then break off a call. Where that is the rule, the user's text holds the results."""
    spoken_over = [
        (call, after.prompt)
        for turn, after in pairwise(turns)
        for call in turn.calls
        if call.result is None and after.prompt and after.conversation == turn.conversation
    ]
    answered = sum(call.result is not None for turn in turns for call in turn.calls)
    is_usual = len({call.turn for call, _ in spoken_over}) > max(answered, 1)
    is_captioned = any(said.startswith((f"[{call.name}", f"<{call.name}")) for call, said in spoken_over)
    if is_usual or is_captioned:
        raise _not_read(f"the results of {plural(len(spoken_over), 'call')}, where only the user's text follows")


def check_no_reply_beside(request: Object) -> None:
    """For a request whose messages end with no reply."""
    for name in ("response", "completion", "choices", "output", "reply"):
        if _holds_text(request.get(name), is_text=True) or _holds_tool_use(request.get(name)):
            raise _not_read(f"the reply in {name!r}")


def check_no_tool_use(line_type: str) -> None:
    """For a line that its reader takes for bookkeeping."""
    if TOOL_WORD.fullmatch(_word(line_type)):
        raise _not_read(f"a line of the type {line_type!r:.40}")


def check_says_nothing(part: Object) -> None:
    """For a part of a kind that its reader does not know."""
    if _holds_tool_use(part) or _holds_text(part):
        raise _not_read(f"a part of the kind {part.get('type')!r:.40}")


def _not_read(what: str) -> ValueError:
    return ValueError(f"replay cannot read {what}. {ADVICE}")


@lru_cache(maxsize=1024)
def _word(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _holds_text(value: Json, is_text: bool = False) -> bool:
    if isinstance(value, dict):
        return any(_holds_text(item, _word(name) in TEXT_NAMES) for name, item in value.items())
    if isinstance(value, list):
        return any(_holds_text(item, is_text) for item in value)
    return is_text and isinstance(value, str) and bool(value.strip())


def _holds_tool_use(value: Json) -> bool:
    """Whether there is a call or a result in it, by its name or by its shape."""
    if isinstance(value, list):
        return any(map(_holds_tool_use, value))
    if not isinstance(value, dict):
        return False
    fields = {_word(name): item for name, item in value.items() if item is not None}
    if "tooltype" in fields:
        return False  # Gemini ran it itself
    kind = fields.get("type")
    if isinstance(kind, str) and (kind == "tool" or kind.startswith("tool-") or TOOL_WORD.fullmatch(_word(kind))):
        return True
    if fields.keys() & TOOL_NAMES and fields.keys() & ARGUMENT_NAMES:
        return True
    return any(
        (TOOL_WORD.fullmatch(name) and _is_filled(item)) or _holds_tool_use(item) for name, item in fields.items()
    )


def _is_filled(value: Json) -> bool:
    is_hosted = isinstance(value, dict) and "tooltype" in map(_word, value)
    return bool(value) and isinstance(value, dict | list | str) and not is_hosted


def _has_arguments(call: Object) -> bool:
    return any(
        isinstance(value, dict) and (bool(value) if _word(name) in ARGUMENT_NAMES else _has_arguments(value))
        for name, value in call.items()
    )
