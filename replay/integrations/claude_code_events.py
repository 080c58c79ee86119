"""Claude Code's hook protocol: the events that it sends, its tools' results, and what it is answered."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from replay.errors import InputError
from replay.guards.base import advice_text
from replay.guards.session import stop_in, text_for
from replay.model.marks import label
from replay.model.run import Action
from replay.values import SHAPE_ERRORS, Json, Object, as_text, canonical, check_depth, loads, shape_problem

PROMPT, BATCH, END = "UserPromptSubmit", "PostToolBatch", "SessionEnd"
BEFORE, AFTER, FAILURE = TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
EVENTS = (PROMPT, *TOOL_EVENTS, BATCH, END)
# A prompt's `source`. Any other is something that Claude Code sent by itself, such as a task's notification.
FROM_USER, FROM_TIMER = ("user", "sdk"), ("schedule_wakeup", "loop_wakeup")
TIMINGS = ("durationMs", "durationSeconds", "totalDurationMs")


class ToolUse(NamedTuple):
    """A tool call as an event tells it."""

    id: str
    name: str
    args: Json
    result: str
    is_error: bool
    interrupted: bool


class HookEvent(NamedTuple):
    """What Claude Code sends on standard input."""

    name: str
    session: str
    agent: str  # empty for the main agent
    uses: Sequence[ToolUse]
    prompt: str
    source: str  # of the prompt. Empty in other events


def read_event(data: bytes) -> HookEvent:
    try:
        fields = loads(data)
        check_depth(fields)
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        name = _text(fields, "hook_event_name")
        uses = [_use(name, each) for each in _calls_in(name, fields)]
        prompt = as_text(fields["prompt"]) if name == PROMPT else ""
        source = _source(fields, prompt) if name == PROMPT else ""
        return HookEvent(name, _text(fields, "session_id"), as_text(fields.get("agent_id")), uses, prompt, source)
    except SHAPE_ERRORS as error:
        raise InputError(f"standard input is no event of Claude Code's: {shape_problem(error)}") from None


def _text(fields: Object, name: str) -> str:
    value = fields[name]
    if not isinstance(value, str) or not value:
        raise ValueError(f"the field {name!r} must be text, and not empty")
    return value


def _source(fields: Object, prompt: str) -> str:
    """Who sent a prompt. Older versions of Claude Code do not say."""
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
    """What Claude Code is told. A call that passes gets no decision, since "allow" would skip its prompt."""
    answer: Object = {}
    specific: Object = {}
    stop = stop_in(actions)
    objection = stop or next((each for each in actions if each.acts), None)
    if stop:
        answer = {"continue": False, "stopReason": f"{stop.guard} stopped the run: {stop.message}"}
    if event == BEFORE and objection:
        specific = {"permissionDecision": "deny", "permissionDecisionReason": text_for(objection)}
    elif notes := [advice_text(each.message) for each in actions if each.action != "stop"]:
        specific = {"additionalContext": "\n".join(dict.fromkeys(notes))}
    return answer | {"hookSpecificOutput": {"hookEventName": event, **specific}} if specific else answer


def text_of(tool: str, response: Json) -> str:
    """The text that the model gets, from the object that one of Claude Code's tools gives a hook.

    The object holds more than the model sees, such as timings and whole files, which would make every result look new.
    """
    if _is_blocks(response):
        return "\n".join(_block_text(block) for block in response)
    if not isinstance(response, dict):
        return as_text(response)
    if _is_blocks(response.get("content")):  # a subagent, or an MCP tool
        return text_of(tool, response["content"])
    with suppress(*SHAPE_ERRORS):  # the shapes are not promised, and any object will do as JSON
        if (text := _built_in_text(tool, response)) is not None:
            return text
    return as_text({name: value for name, value in response.items() if name not in TIMINGS})


def _is_blocks(value: Json) -> bool:
    kinds = ("text", "image", "document")
    return isinstance(value, list) and any(isinstance(each, dict) and each.get("type") in kinds for each in value)


def _block_text(block: Json) -> str:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text" and "text" in block:
        return as_text(block["text"])
    return label(kind, block) if kind in ("image", "document") else as_text(block)


def _built_in_text(tool: str, response: Object) -> str | None:
    if "stdout" in response:
        if task := response.get("backgroundTaskId"):
            return f"Command running in background with ID: {task}"
        output = "\n".join(filter(None, (response["stdout"], response.get("stderr"))))
        return output or f"({tool} completed with no output)"
    match tool:
        case "Read" if response["type"] in ("image", "pdf"):
            return label(response["type"], response["file"])
        case "Read":
            lines = enumerate(response["file"]["content"].split("\n"), response["file"].get("startLine", 1))
            return "\n".join(f"{number}\t{line}" for number, line in lines)
        case "Write" if response.get("type") == "create":
            return f"File created successfully at: {response['filePath']}"
        case "Write" | "Edit" | "MultiEdit":
            return f"The file {response['filePath']} has been updated successfully."
        case "Grep" if "content" in response:
            return as_text(response["content"]) or "No matches found"
        case "Grep" | "Glob":
            return "\n".join(response["filenames"]) or "No files found"
        case "WebFetch":
            return as_text(response["result"])
        case "TodoWrite" if "newTodos" in response:
            return "Todos have been modified successfully."
    return None
