"""Plain lists of Anthropic, OpenAI, Gemini or Converse messages, alone or inside request bodies: read, and written."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from replay.apis import DIALECTS
from replay.apis.base import Dialect
from replay.apis.images import images_in
from replay.apis.parts import text_of
from replay.errors import UsageError
from replay.importers.content import Content, DamagedRun, read_each, runs_of
from replay.importers.unread import check_all_read, check_no_reply_beside, check_results_found
from replay.model.builder import MAX_TURNS, Draft, TurnBuilder
from replay.model.entries import Request, Transcript
from replay.model.run import Run
from replay.model.turns import SYSTEM_ROLES, Turn
from replay.values import Json, Object, as_outcome, as_text, check_depth, dumps

MAX_MESSAGES = 2 * MAX_TURNS
ROLES = ("system", "developer", "user", "assistant", "tool", "function", "model")
HISTORY_FIELDS = ("messages", "input", "contents")
LABELS = ("id", "solved", "task")  # they tell of the run, and are no part of a request
ONLY_IN_RESPONSES = ("instructions", "previous_response_id", "conversation", "max_output_tokens")
ONLY_IN_CHAT = ("refusal", "reasoning_content", "reasoning")
WORDS = {
    *("role", "content", "type", "text", "name", "input", "id", "tool_use", "tool_result", "tool_use_id", "is_error"),
    *("tool_calls", "tool_call_id", "function", "arguments", "function_call", "function_call_output", "call_id"),
    *("parts", "functionCall", "functionResponse", "function_response", "args", "response"),
    *("toolUse", "toolResult", "toolUseId"),
}
BY_LOWER_CASE = {word.lower(): word for word in WORDS}


def recognises(content: Content) -> bool:
    return _has_many_runs(content) or is_message(content.first) or is_request(content.fields)


def read(content: Content) -> Iterable[Run | DamagedRun]:
    if _has_many_runs(content):
        return runs_of(
            content.record_word, content.records_or_errors(), partial(run_of_messages, source=content.source)
        )
    records = islice(content.records(), MAX_MESSAGES + 1)
    messages = content.fields if is_request(content.fields) else [message for _, message in records]
    return [run_of_messages(messages, content.source)]


def _has_many_runs(content: Content) -> bool:
    """Whether each line or item is a run, as `{"messages": [...]}` with `solved` and `task` if they are known."""
    return is_request(content.first) and "role" not in content.first and not content.fields


def is_message(fields: Object) -> bool:
    if "role" not in fields:
        return isinstance(fields.get("parts"), list) and len(fields) == 1  # Gemini takes that for the user's
    return fields["role"] in ROLES or any(name.strip().lower() in ("content", "parts") for name in fields)


def is_request(fields: Object) -> bool:
    """Other files use these names too: a table of translations has `messages`, and a test case has `input`."""
    if "type" in fields:
        return False
    if "messages" in fields:
        return not isinstance(fields["messages"], dict)
    lists = (fields[name] for name in HISTORY_FIELDS if isinstance(fields.get(name), list))
    return any(isinstance(item, dict) and is_message(item) for items in lists for item in items)


def run_of_messages(document: Json, source: str) -> Run:
    body = document if isinstance(document, dict) else {"messages": document}
    history = next((body[name] for name in HISTORY_FIELDS if name in body), None)
    if not isinstance(history, list):
        raise ValueError("'messages' is not a list")
    if len(history) > MAX_MESSAGES:
        raise ValueError(f"the run is over the limit of {MAX_MESSAGES:,} messages; split it")
    check_depth(document)
    read_each("message", enumerate(history, 1), check_spelling)
    dialect = _dialect_of(history, body)
    # Before the request is tidied, which drops what the API does not know.
    read_each("message", enumerate(history, 1), lambda message: check_all_read(message, dialect))
    if not (history and dialect.from_model(history[-1])):
        check_no_reply_beside(body)
    solved, task = as_outcome(body.get("solved")), as_text(body.get("task")) or None
    rest = {name: value for name, value in body.items() if name not in (*HISTORY_FIELDS, *LABELS)}
    body = rest | {dialect.history_field: history}
    (settings, messages), history = dialect.split(body), dialect.history(body)
    request = Request(dialect.name, "POST /v1" + dialect.endpoint.removeprefix("/v1"), settings, None, messages)
    setup = dialect.setup(settings)
    turns = builder_for(dialect, history, setup.model, setup.system).turns(setup)
    check_results_found(turns)
    return Run(turns, source, solved=solved, entries=(Transcript(request),), task=task)


def check_spelling(message: Object) -> None:
    """A word in another letter case would read as something unknown, and be passed over in silence."""
    if not isinstance(message, dict):
        raise ValueError("it is not an object")
    content = message.get("content", message.get("parts"))
    for item in (message, *(content if isinstance(content, list) else ()), *(message.get("tool_calls") or ())):
        for word in (*item, item.get("type")) if isinstance(item, dict) else ():
            if isinstance(word, str) and word not in WORDS and (right := BY_LOWER_CASE.get(word.strip().lower())):
                raise ValueError(f"{word!r} must be written {right!r}")
    role = message.get("role")
    if role not in ROLES and not (role is None and ("type" in message or _is_gemini(message))):
        raise ValueError(f"the role {role!r:.40} is none of {', '.join(ROLES)}")
    if role == "assistant" and _is_gemini(message):
        raise ValueError("a reply with 'parts' is read as Gemini's, and must have the role 'model'")
    if role == "model" and not _is_gemini(message):
        raise ValueError("a reply with the role 'model' is read as Gemini's, and must have 'parts' and no 'content'")


def _is_gemini(message: Object) -> bool:
    return "parts" in message and "content" not in message


def _dialect_of(history: list[Object], body: Object) -> Dialect:
    blocks = [block for each in history if isinstance(each.get("content"), list) for block in each["content"]]
    others = [message for message in history if not _is_gemini(message)]
    signs = {
        "gemini": len(others) < len(history),
        "responses": any("role" not in message for message in others),
        "chat": any(m.get("tool_calls") or m.get("function_call") or m.get("role") == "tool" for m in others),
        "converse": any(isinstance(b, dict) and b.keys() in ({"toolUse"}, {"toolResult"}) for b in blocks),
        "anthropic": any(isinstance(b, dict) and b.get("type") in ("tool_use", "tool_result") for b in blocks),
    }
    found = [name for name, seen in signs.items() if seen]
    if len(found) > 1:
        raise ValueError(f"it mixes {' and '.join(DIALECTS[name].title for name in found)}")
    if found:
        return DIALECTS[found[0]]
    is_untyped = all(isinstance(block, dict) and len(block) == 1 and "type" not in block for block in blocks)
    if blocks and is_untyped and all(isinstance(each.get("content"), list) for each in history):
        return DIALECTS["converse"]
    # Plain text is spelt alike in three APIs, so the rest of the request has to tell.
    if body.get("input") is history and any(name in body for name in ONLY_IN_RESPONSES):
        return DIALECTS["responses"]
    has_system = bool(history) and history[0].get("role") in SYSTEM_ROLES
    if has_system or any(each.get(name) for each in history for name in ONLY_IN_CHAT):
        return DIALECTS["chat"]
    is_output = any(isinstance(block, dict) and block.get("type") == "output_text" for block in blocks)
    return DIALECTS["responses" if is_output else "anthropic"]


def builder_for(dialect: Dialect, history: Sequence[Object], model: str = "", system: str = "") -> TurnBuilder:
    """A builder that was told of each message. `system` is the system prompt that the turns will have."""
    builder = TurnBuilder()
    starts = {span.start for span in dialect.replies_in(history)}
    replies: list[Draft] = []
    opening = next((at for at, each in enumerate(history) if each.get("role") not in SYSTEM_ROLES), len(history))

    def read_message(index: int) -> None:
        message = history[index]
        if not isinstance(message.get("content"), str):
            builder.images.update(images_in(message))
        if message.get("role") in SYSTEM_ROLES:
            text = text_of(message.get("content"))
            if index >= opening or text not in system:
                builder.aside("system", text)
        if index in starts:
            replies.append(builder.begin(model))
        if dialect.from_model(message):
            for part in dialect.message_parts(message):
                builder.add(replies[-1], dialect.read_part(part))
            return
        for result in dialect.results(message):
            if not builder.result(*result[:4]):
                raise ValueError(f"no call has the id {result.call_id!r:.60} of this result")
        if (said := dialect.user_text(message)) is not None:
            builder.user(said)

    read_each("message", enumerate(range(len(history)), 1), read_message)
    return builder


# Writing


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
    ending = [*dialect.as_messages(last.reply), *dialect.with_results(dialect.answers(last.reply, results), [])]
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
