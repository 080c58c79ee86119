"""A whole run as plain lines for `git diff`. It leaves out ids, times, usage and turn numbers, which would be noise."""

import json
from collections.abc import Iterator, Sequence

from replay.model.entries import Edit, Ending
from replay.model.run import Action, Run
from replay.model.turns import Setup, ToolCall, Turn
from replay.render import words
from replay.render.file_changes import FileChange, file_changes
from replay.render.turns import SPEAKERS, Context, messages_in
from replay.secrets.shown import shown_text
from replay.values import Json, dumps, group_by

Block = tuple[str, str]  # a heading, and the text below it


def transcript(run: Run) -> Iterator[str]:
    """Its lines. Only headings start at the margin, so recorded text cannot pass for one."""
    for block in _blocks(run):
        heading, text = map(shown_text, block)
        yield words.visible(heading).replace("\n", "\\n")
        yield from (line and f"    {words.visible(line)}" for line in (text.split("\n") if text else ()))


def _blocks(run: Run) -> Iterator[Block]:
    context, conversations = Context(run), run.conversations
    actions = group_by(run.actions, lambda action: action.turn)
    edits = group_by(run.edits, lambda edit: edit.turn)
    files = group_by(file_changes(run), lambda change: change.turn)

    def events(number: int) -> Iterator[Block]:
        return _events(edits.get(number, ()), actions.get(number, ()), files.get(number, ()))

    for turns in conversations:
        if len(conversations) > 1:
            yield "conversation", ""
        setup = Setup()
        for turn in turns:
            yield from _setup_changes(setup, setup := turn.setup or setup)
            yield from _said_before(turn, context, is_first=turn is turns[0])
            yield from _reply(turn)
            yield from events(turn.number)
            yield from ((SPEAKERS[aside.role], aside.text) for aside in context.closing(turn))
    yield from events(len(run.turns) + 1)
    if run.cut_off and not run.stop:
        ending = run.first(Ending)
        yield f"the run did not end by itself: {ending.outcome if ending else 'cut off or interrupted'}", ""


def _setup_changes(before: Setup, now: Setup) -> Iterator[Block]:
    """All of a conversation's first set-up, and later the parts that change."""
    if now.model != before.model:
        yield f"model {now.model}", ""
    if now.options != before.options:
        yield "settings", _fields(now.options)
    if now.system != before.system:
        yield "system prompt", now.system
    if list(now.tools.items()) != list(before.tools.items()):
        yield from ((f"tool {name}", _fields(tool)) for name, tool in now.tools.items())
        yield from [] if now.tools else [("no tools", "")]


def _said_before(turn: Turn, context: Context, is_first: bool) -> Iterator[Block]:
    if is_first and turn.exchange:  # its request may bring examples, or an earlier talk
        said = messages_in(turn.exchange.request)
        system = turn.setup.system if turn.setup else ""
        yield from ((each.role, each.text) for each in said if not (each.role == "system" and each.text in system))
        return
    yield from ((SPEAKERS[aside.role], aside.text) for aside in context.opening(turn))
    if turn.prompt is not None:
        yield "user", turn.prompt


def _reply(turn: Turn) -> Iterator[Block]:
    if turn.thinking:
        yield "thinking", turn.thinking
    yield "assistant", turn.text
    yield from ((f"call {call.name}, run by the provider", _fields(call.args)) for call in turn.server_calls)
    for call in turn.calls:
        yield f"call {call.name}", _fields(call.args)
        yield _result_heading(call), call.result or ""
    yield from (("attachment", attachment) for attachment in turn.attachments)


def _result_heading(call: ToolCall) -> str:
    if call.result is None:
        return f"no result of {call.name}"
    return f"result of {call.name} {words.trouble(call)}".rstrip()


def _events(edits: Sequence[Edit], actions: Sequence[Action], files: Sequence[FileChange]) -> Iterator[Block]:
    yield from map(words.edit_note, edits)
    yield from ((f"guard {action.guard} {words.VERBS[action.action]}", action.message) for action in actions)
    yield from ((f"file {change.name}", "\n".join(change.lines)) for change in files)


def _fields(value: Json) -> str:
    """An object with its keys in order, and with each line of a text on a line of its own."""
    if not isinstance(value, dict):
        return dumps(value)
    lines = []
    for key in sorted(value):
        if isinstance(value[key], str) and "\n" in value[key]:
            lines += [f"{key}: |", *(line and f"  {line}" for line in value[key].split("\n"))]
        else:
            lines.append(f"{key}: {json.dumps(value[key], indent=2, ensure_ascii=False, sort_keys=True)}")
    return "\n".join(lines)
