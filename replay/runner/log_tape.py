"""Makes a tape of a log, by working out the requests that led to its turns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from replay.apis import DIALECTS
from replay.apis.base import Dialect
from replay.apis.composers import CHAT, Composer, calls_with_valid_ids, composer_for, own_name, schema_of, setups_in
from replay.apis.providers import PROVIDERS
from replay.engine.engine import Engine
from replay.engine.model_history import user_message
from replay.engine.offline import MemorySink, serve_now
from replay.engine.plan import Plan, pattern_of
from replay.engine.ports import Incoming
from replay.engine.relay import JSON_HEADERS
from replay.model.entries import Exchange, Request, Response, Transcript
from replay.model.run import Run, header_of
from replay.model.turns import ToolCall, Turn, tool_names
from replay.values import Object, as_text, plural

# The APIs take no call without a result, and no reply without a message before it.
NO_RESULT = "[The log has no result for this call.]"
NO_MESSAGE = "[The log has no message here.]"
NO_MODEL = "it names no model; give --model"


class LacksError(Exception):
    """Says what a file would need, to be forked with no agent."""


class ComposedTurn(NamedTuple):
    """The request for a turn, and the parts of its reply."""

    dialect: Dialect
    settings: Object
    messages: list[Object]
    parts: list[Object]


def tape_of(log: Run, model: str | None, text_calls: str | None) -> tuple[Run, list[str]]:
    """The log's own turns, each with an exchange; and where those differ from what the model was really sent."""
    if not log.turns:
        raise LacksError("it has no reply of a model")
    gaps: list[str] = []
    transcript = _own_messages(log, model)
    steps = _steps_in(transcript, log, model) if transcript else _Composition(log, model, gaps).steps()
    entries, text_calls = MemorySink(), text_calls or pattern_of(log)
    engine = Engine(Plan("record", text_calls=text_calls), entries)
    for turn, step in zip(log.turns, steps, strict=True):
        _serve(engine, turn, step)
    exchanges = [
        exchange._replace(conversation=turn.conversation, seconds=turn.seconds)
        for turn, exchange in zip(log.turns, (each for each in entries if isinstance(each, Exchange)), strict=True)
    ]
    turns = tuple(replace(turn, exchange=exchange) for turn, exchange in zip(log.turns, exchanges, strict=True))
    header = header_of(log)._replace(text_calls=text_calls)
    tape = replace(log, turns=turns, entries=(header, *exchanges), secrets=log.secrets | entries.secrets)
    return tape, [*gaps, *_misread_calls(log, engine), *_lost_failures(log, engine)]


def _serve(engine: Engine, turn: Turn, step: ComposedTurn) -> None:
    dialect, model = step.dialect, as_text(step.settings["model"])
    reply = dialect.reply_with(turn.model or model, step.parts)
    if turn.usage:
        reply = dialect.with_usage(reply, turn.usage, turn.reported_cost)
    provider = PROVIDERS[dialect.provider]
    path, body = provider.path_for(dialect, model), dialect.join(step.settings, step.messages)
    target = provider.target_for("POST", path, "", body)
    incoming = Incoming(provider.name, target, provider.from_wire(path, body), path=path)
    serve_now(engine, incoming, Response(200, JSON_HEADERS, reply))
    if engine.conversations.turns != turn.number:
        raise LacksError(str(engine.error or f"turn {turn.number} cannot be written as a request to {dialect.title}"))


def _misread_calls(log: Run, engine: Engine) -> Iterator[str]:
    logged = {call.turn: call.signature for call in log.calls if call.in_text}
    found = {call.turn: call.signature for call in engine.conversations.calls.values() if call.in_text}
    # With nothing after it, a conversation's only reply may not be known for a call yet.
    alone = {turns[0].number for turns in log.conversations if len(turns) == 1}
    if turns := sorted({turn for turn, _ in logged.items() ^ found.items()} - alone):
        yield (
            f"has other calls in the text of {plural(len(turns), 'turn')} than the guards of the fork find there, "
            f"first in turn {turns[0]}. Say what a call looks like with --text-calls"
        )


def _lost_failures(log: Run, engine: Engine) -> Iterator[str]:
    """A warning if failures lose their mark: OpenAI's APIs have no error flag, nor has a result in text."""
    seen = engine.conversations.calls
    again = ((call, seen[call.place]) for call in log.calls if call.flagged and call.place in seen)
    if lost := [call for call, now in again if now.result is not None and not now.failed]:
        yield (
            f"marks {plural(len(lost), 'result')} as failed, first in turn {lost[0].turn}, and this API has no such "
            "mark. The guards of the fork go by the text, so say what a failure looks like with --error-pattern"
        )


def _own_calls(turn: Turn) -> list[ToolCall]:
    """The turn's calls that are in the API's own form, and not in the text."""
    return [call for call in turn.calls if not call.in_text]


# A list of messages is sent as it is.


def _own_messages(log: Run, model: str | None) -> Request | None:
    transcript = log.first(Transcript)
    if transcript is None:
        return None
    request = transcript.request
    dialect, messages = DIALECTS[request.api], request.messages()
    if len(list(dialect.replies_in(messages))) != len(log.turns):
        return None
    if dialect.previous_reply_id(request.settings):
        return request
    # Plain text is spelt alike in several APIs, so the reader's choice among them was a guess.
    is_plain = "tools" not in request.settings and all(isinstance(each.get("content"), str) for each in messages)
    composer = composer_for(model or own_name(as_text(request.settings.get("model"))))
    is_for_another = composer is not None and composer.dialect is not dialect
    return None if is_plain and is_for_another and not any(map(_own_calls, log.turns)) else request


def _steps_in(transcript: Request, log: Run, model: str | None) -> Iterator[ComposedTurn]:
    dialect, messages = DIALECTS[transcript.api], transcript.messages()
    settings = {name: value for name, value in transcript.settings.items() if name not in ("stream", "stream_options")}
    settings = {**dialect.required, **settings, "model": settings.get("model") or model}
    calls = [call for turn in log.turns for call in _own_calls(turn)]
    if calls and not (dialect.setup(settings).tools or settings.get("functions")):
        raise LacksError(
            f"it lacks the tool definitions, for {tool_names(calls)}. "
            f'Save it as {{"model": ..., "tools": [...], "{dialect.history_field}": [...]}}'
        )
    if not settings["model"]:
        raise LacksError(NO_MODEL)
    if reply_id := dialect.previous_reply_id(settings):
        raise LacksError(f"it lacks the start of its history, which the server keeps as {reply_id!r:.60}")
    for span in reversed(list(dialect.replies_in(messages))):
        parts = [part for message in messages[span.start : span.stop] for part in dialect.message_parts(message)]
        yield ComposedTurn(dialect, settings, messages[: span.start], parts)


# Any other log is spelt anew.


class _Composition:
    """Writes each conversation of a log in the API of its model, and notes in `gaps` what it had to do without."""

    def __init__(self, log: Run, model: str | None, gaps: list[str]) -> None:
        self._log, self._model, self._gaps = log, model, gaps
        self._setups = setups_in(log)
        self._calls = calls_with_valid_ids(log)
        self._unprompted: list[int] = []
        self._unanswered: list[int] = []

    def steps(self) -> Iterator[ComposedTurn]:
        self._check_setups()
        latest: dict[int, tuple[Composer, Turn, ComposedTurn]] = {}
        for turn, setup in zip(self._log.turns, self._setups, strict=True):
            model = self._model or own_name(setup.model)
            if not model:
                raise LacksError(NO_MODEL)
            if turn.conversation in latest:
                composer, before, step = latest[turn.conversation]
                history, added = [*step.messages, *_repeated(step)], self._answers(before, step)
            else:
                composer, history, added = composer_for(model) or CHAT, [], []
            if not turn.prompt and not added:
                self._unprompted.append(turn.number)
            if turn.prompt or not added:
                added.append(user_message(composer.dialect, turn.prompt or NO_MESSAGE))
            parts = composer.parts(model, turn.text, self._calls[turn.number - 1])
            step = ComposedTurn(
                composer.dialect, composer.settings(setup._replace(model=model)), history + added, parts
            )
            latest[turn.conversation] = composer, turn, step
            yield step
        for what, turns in (("message before", self._unprompted), ("result of a call in", self._unanswered)):
            if turns:
                self._gaps.append(
                    f"lacks the {what} {plural(len(turns), 'turn')}, first turn {turns[0]}. The model is told so there"
                )

    def _check_setups(self) -> None:
        log, setups = self._log, self._setups
        calls = [(call, setup) for turn, setup in zip(log.turns, setups, strict=True) for call in _own_calls(turn)]
        if not any(turn.setup for turn in log.turns) and not any(call.in_text for call in log.calls):
            raise LacksError("it lacks the requests, with their system prompt and tool definitions")
        if calls and not any(setup.tools for _, setup in calls):
            raise LacksError(f"it lacks the tool definitions, for {tool_names([call for call, _ in calls])}")
        if not any(turn.prompt for turn in log.turns) and not any(setup.system for setup in setups):
            raise LacksError("it lacks the task: it has no system prompt and no message from the user")
        if not any(setup.system for setup in setups):
            self._gaps.append("has no system prompt. If the agent had one, give it with --append-system")
        if undefined := [call for call, setup in calls if call.name not in setup.tools]:
            self._gaps.append(f"lacks the definition of {tool_names(undefined)}, so the live model is not offered that")
        defined = ((call, setup.tools[call.name]) for call, setup in calls if call.name in setup.tools)
        if bare := [call for call, tool in defined if call.args and schema_of(tool) is None]:
            self._gaps.append(f"lacks the parameters of {tool_names(bare)}, so the live model has to guess them")

    def _answers(self, turn: Turn, step: ComposedTurn) -> list[Object]:
        if any(call.result is None for call in _own_calls(turn)):
            self._unanswered.append(turn.number)
        results = [(NO_RESULT if call.result is None else call.result, call.flagged) for call in _own_calls(turn)]
        answers = step.dialect.answers(step.dialect.reply_with("", step.parts), dict(enumerate(results)))
        in_text = [user_message(step.dialect, call.result) for call in turn.calls if call.in_text and call.result]
        return [*step.dialect.with_results(answers, []), *in_text]


def _repeated(step: ComposedTurn) -> list[Object]:
    """A reply as the next request repeats it. No API takes an empty one back."""
    return step.dialect.sent_back(step.dialect.reply_with("", step.parts)) if step.parts else []
