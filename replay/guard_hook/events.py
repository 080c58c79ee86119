"""The hook protocol: what Claude Code sends, and what it is answered."""

from collections.abc import Sequence
from typing import NamedTuple

from replay.errors import InputError
from replay.guard_hook.tool_results import text_of
from replay.guards.base import advice_text, refusal_text
from replay.guards.driver import stop_in
from replay.run import Action
from replay.values import SHAPE_ERRORS, Json, Object, as_text, canonical, check_depth, loads, shape_problem

PROMPT, BATCH, END = "UserPromptSubmit", "PostToolBatch", "SessionEnd"
BEFORE, AFTER, FAILURE = TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
EVENTS = (PROMPT, *TOOL_EVENTS, BATCH, END)
# A prompt's `source`. Any other is something that Claude Code sent by itself, such as a task's notification.
FROM_USER, FROM_TIMER = ("user", "sdk"), ("schedule_wakeup", "loop_wakeup")


class ToolUse(NamedTuple):
    """A tool call as an event tells it."""

    id: str
    name: str
    args: Json
    result: str
    is_error: bool
    interrupted: bool


class Event(NamedTuple):
    name: str
    session: str
    agent: str  # empty for the main agent
    uses: Sequence[ToolUse]
    prompt: str
    source: str  # of the prompt. Empty in other events


def read_event(data: bytes) -> Event:
    try:
        fields = loads(data)
        check_depth(fields)
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        name = _text(fields, "hook_event_name")
        uses = [_use(name, each) for each in _calls_in(name, fields)]
        prompt = as_text(fields["prompt"]) if name == PROMPT else ""
        source = _source(fields, prompt) if name == PROMPT else ""
        return Event(name, _text(fields, "session_id"), as_text(fields.get("agent_id")), uses, prompt, source)
    except SHAPE_ERRORS as error:
        raise InputError(f"standard input is no event of Claude Code's: {shape_problem(error)}") from None


def _text(fields: Object, name: str) -> str:
    value = fields[name]
    if not isinstance(value, str) or not value:
        raise ValueError(f"the field {name!r} must be text, and not empty")
    return value


def _source(fields: Object, prompt: str) -> str:
    """Older versions give none."""
    return as_text(fields.get("source")) or ("system" if prompt.lstrip().startswith("<task-notification>") else "user")


def _calls_in(event: str, fields: Object) -> Json:
    if event == BATCH:
        return fields["tool_calls"]
    return [fields] if event in TOOL_EVENTS else []


def _use(event: str, fields: Object) -> ToolUse:
    name, args = _text(fields, "tool_name"), fields["tool_input"]
    response = fields.get("error" if event == FAILURE else "tool_response")
    # A batch has no error flag, but its only results that no other event has told are of calls that never ran.
    is_error = event in (FAILURE, BATCH) or (isinstance(response, dict) and response.get("isError") is True)
    use_id = as_text(fields.get("tool_use_id")) or f"{name} {canonical(args)}"
    return ToolUse(use_id, name, args, text_of(name, response), is_error, fields.get("is_interrupt") is True)


def answer_to(event: str, actions: Sequence[Action]) -> Object:
    """A call that passes gets no decision. "allow" would skip the user's permission prompt."""
    answer: Object = {}
    specific: Object = {}
    stop = stop_in(actions)
    objection = stop or next((each for each in actions if each.acts), None)
    if stop:
        answer = {"continue": False, "stopReason": f"{stop.guard} stopped the run: {stop.message}"}
    if event == BEFORE and objection:
        specific = {"permissionDecision": "deny", "permissionDecisionReason": refusal_text(objection.message)}
    elif notes := [advice_text(each.message) for each in actions if each.action != "stop"]:
        specific = {"additionalContext": "\n".join(dict.fromkeys(notes))}
    return answer | {"hookSpecificOutput": {"hookEventName": event, **specific}} if specific else answer
