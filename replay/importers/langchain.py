"""LangChain's messages, as a list or in a LangGraph state. A file holds one run, or one to a line or an item."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from replay.importers.content import Content, DamagedRun, read_each, runs_of
from replay.importers.messages import run_of_messages
from replay.importers.traces.langchain_objects import fields_of, is_langchain_message, model_of, usage_of
from replay.importers.traces.messages import Message, messages_in
from replay.model.entries import Result
from replay.model.run import Run
from replay.model.turns import Turn
from replay.model.usage import Usage
from replay.values import Json, Object, as_text

# A checkpoint and a snapshot keep the state under these names, and a prompt under the last.
STATE_FIELDS = ("values", "channel_values", "kwargs")


class ReplyNotes(NamedTuple):
    """What LangChain keeps of a reply, and a provider's message does not."""

    model: str
    usage: Usage | None
    failed: set[str]  # the ids of its calls that failed


def recognises(content: Content) -> bool:
    first = content.document if content.document is not None else content.first
    if isinstance(first, list) and first and not _is_message(first[0]):
        first = first[0]
    messages = [first] if _is_message(first) else _messages_of(first)
    return isinstance(messages, list) and any(map(_is_surely_langchain, messages))


def read(content: Content) -> Iterable[Run | DamagedRun]:
    if content.fields and not _is_message(content.fields):
        return [_run(content.fields, content.source)]
    _, first = next(content.records_or_errors())
    if _is_message(content.first if isinstance(first, ValueError) else first):
        return [_run([message for _, message in content.records()], content.source)]
    return runs_of(content.record_word, content.records_or_errors(), lambda record: _run(record, content.source))


def _is_message(value: Json) -> bool:
    return is_langchain_message(value) or (isinstance(value, dict) and "role" in value)


def _is_surely_langchain(message: Json) -> bool:
    """Other logs too have lines of the type "system" or "tool"."""
    if not is_langchain_message(message):
        return False
    return message.get("type") in ("human", "ai") or bool(message.keys() & {"lc", "data", "additional_kwargs"})


def _messages_of(record: Json) -> Json:
    if not isinstance(record, dict):
        return record
    state: Object = next((record[name] for name in STATE_FIELDS if isinstance(record.get(name), dict)), {})
    return record.get("messages", state.get("messages"))


def _run(record: Json, source: str) -> Run:
    listed = _messages_of(record)
    if not isinstance(listed, list):
        raise ValueError("'messages' is not a list")
    history: list[Object] = []
    replies: list[ReplyNotes] = []

    def add(message: Json) -> None:
        if not (_is_message(message) or isinstance(message, str | list)):
            raise ValueError("it is no message: it needs `content`, and a `type` such as human, ai or tool")
        for said in messages_in([message]):
            history.append(_as_chat(said))
            if said.role == "assistant":
                replies.append(_reply(fields_of(message) if isinstance(message, dict) else {}))
            elif said.failed and replies:
                replies[-1].failed.add(said.call_id)

    read_each("message", enumerate(listed, 1), add)
    labels = {name: record.get(name) for name in ("solved", "task")} if isinstance(record, dict) else {}
    model = next(filter(None, (reply.model for reply in replies)), "")
    run = run_of_messages({"messages": history, **labels, **({"model": model} if model else {})}, source)
    return replace(run, turns=tuple(_with_reply(turn, reply) for turn, reply in zip(run.turns, replies, strict=True)))


def _as_chat(said: Message) -> Object:
    """The run keeps its messages as a request, so that it can be forked and exported."""
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": as_text(args)}}
        for id_, name, args in said.calls
    ]
    extra = {"tool_calls": calls, "reasoning_content": said.thinking}
    message = {"role": said.role, "content": said.text} | {name: value for name, value in extra.items() if value}
    return message | ({"tool_call_id": said.call_id} if said.role == "tool" else {})


def _reply(fields: Object) -> ReplyNotes:
    counts = fields.get("usage_metadata") or (fields.get("response_metadata") or {}).get("token_usage")
    return ReplyNotes(model_of(fields), usage_of(counts or {}), set())


def _with_reply(turn: Turn, reply: ReplyNotes) -> Turn:
    calls = tuple(
        call.answered(Result(call.turn, call.position, call.result or "", True)) if call.id in reply.failed else call
        for call in turn.calls
    )
    return replace(turn, calls=calls, usage=reply.usage, model=reply.model or turn.model)
