"""A run as a plain list of messages."""

from dataclasses import replace

from replay.apis import DIALECTS
from replay.apis.base import Dialect
from replay.errors import UsageError
from replay.model.entries import Transcript
from replay.model.run import Run, Turn
from replay.values import Object, dumps


def export(run: Run) -> list[Object]:
    """The run's longest conversation, as the model had it."""
    if transcript := run.first(Transcript):
        request = transcript.request
        return _with_system(DIALECTS[request.api], request.settings, request.messages())
    if not run.turns:
        raise UsageError(f"{run.source} has no turns to export")
    turns = max(run.conversations, key=len)
    last = turns[-1].exchange
    if last is None or last.reply is None or DIALECTS[last.request.api].previous_reply_id(last.request.settings):
        return [message for turn in turns for message in _as_chat(turn)]
    dialect, sent = DIALECTS[last.request.api], last.sent or last.request
    answered = (call for call in turns[-1].calls if not call.in_text)
    results = {call.position: (call.result, call.flagged) for call in answered if call.result is not None}
    ending = [*dialect.echo(last.reply), *dialect.with_results(dialect.answers(last.reply, results), [])]
    return _with_system(dialect, sent.settings, sent.messages() + ending)


def _with_system(dialect: Dialect, settings: Object, messages: list[Object]) -> list[Object]:
    return dialect.history(dialect.join(settings, messages))


def _as_chat(turn: Turn) -> list[Object]:
    if turn.calls and turn.calls[0].in_text:
        answer = [{"role": "user", "content": call.result} for call in turn.calls if call.result is not None]
        return [*_as_chat(replace(turn, calls=())), *answer]
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": dumps(call.args)}}
        for call in turn.calls
    ]
    return [
        *([] if turn.prompt is None else [{"role": "user", "content": turn.prompt}]),
        {"role": "assistant", "content": turn.text, **({"tool_calls": calls} if calls else {})},
        *({"role": "tool", "tool_call_id": c.id, "content": c.result} for c in turn.calls if c.result is not None),
    ]
