"""opencode's sessions, from `opencode export` or its server, and the events of `opencode run --format json`."""

import re
from itertools import groupby

from replay.errors import UnknownFormatError
from replay.importers.content import Content, call_part, dollars, read_each
from replay.importers.sessions import run_of_session, usage_of
from replay.importers.unread import check_says_nothing
from replay.model.builder import Draft, TurnBuilder
from replay.model.marks import label
from replay.model.run import Run
from replay.model.turns import Part
from replay.model.usage import Usage
from replay.values import Json, Object, as_count, as_text

BANNER = re.compile(r"\s*Exporting session: [\w-]+")  # some versions print it with the JSON
HOW_TO_EXPORT = "Run `opencode export SESSION_ID > session.json`; `opencode session list` has the ids"
BOOKKEEPING = ("step-start", "snapshot", "patch", "agent", "retry", "compaction", "file")


def recognises(content: Content) -> bool:
    if BANNER.match(content.text):
        return True
    first, messages = content.first, content.fields.get("messages")
    if isinstance(messages, list) and isinstance(first.get("info"), dict):
        return _is_message(messages[0]) if messages else as_text(first["info"].get("id")).startswith("ses_")
    return (_is_message(first) and "sessionID" in first["info"]) or _is_event(first) or _is_stored_piece(content)


def _is_message(value: Json) -> bool:
    return isinstance(value, dict) and "parts" in value and isinstance(value.get("info"), dict)


def _is_event(value: Object) -> bool:
    return "sessionID" in value and isinstance(value.get("part"), dict)


def _is_stored_piece(content: Content) -> bool:
    """Older versions keep each message, and each of its parts, in a file of its own."""
    return "sessionID" in content.fields and as_text(content.fields.get("id")).startswith(("msg_", "prt_"))


def read(content: Content) -> list[Run]:
    if banner := BANNER.match(content.text):
        content = Content(content.text[banner.end() :], content.source)
    if _is_stored_piece(content):
        what = f"one piece of an opencode session. {HOW_TO_EXPORT}"
        raise UnknownFormatError(f"{content.source} is only {what}", f"it is only {what}")
    is_export = "messages" in content.fields
    log = OpencodeLog(content.fields["info"] if is_export else {})
    if is_export:
        messages = content.fields["messages"]
    elif _is_event(content.first):
        messages = _messages_in_events(content)
    else:
        messages = [message for _, message in content.entries()]
    read_each("message", enumerate(messages, 1), log.read_message)
    return [run_of_session(log.builder, content, log.cut_off, log.copied)]


def _messages_in_events(content: Content) -> list[Object]:
    parts = (event["part"] for _, event in content.entries() if "part" in event)
    replies = groupby(parts, lambda part: part.get("messageID"))
    return [{"info": {"role": "assistant"}, "parts": list(own)} for _, own in replies]


class OpencodeLog:
    """Takes the messages in order."""

    def __init__(self, session: Object) -> None:
        self.builder, self.cut_off, self.copied = TurnBuilder(), False, 0
        self._version = tuple(map(int, re.findall(r"\d{1,9}", as_text(session.get("version")))))
        self._forked_at = _created(session) if "(fork #" in as_text(session.get("title")) else 0

    def read_message(self, message: Object) -> None:
        info, parts = message["info"], message["parts"]
        if 0 < _created(info) < self._forked_at:
            self.copied += info["role"] == "assistant"
        elif info["role"] == "user":
            for part in parts:
                self._read_user_part(part)
        elif info["role"] == "assistant":
            self._read_reply(info, parts)
        else:
            raise ValueError(f"the role {info['role']!r:.40} is neither user nor assistant")

    def _read_user_part(self, part: Object) -> None:
        match part["type"]:
            case "text" if part.get("synthetic") or part.get("ignored"):
                self.builder.aside("added", as_text(part["text"]))
            case "text":
                self.builder.user(as_text(part["text"]))
            case "subtask":
                self.builder.user(as_text(part.get("prompt")))
            case "file":
                self.builder.user(label("file", part.get("url")))
            case kind if kind not in BOOKKEEPING:
                check_says_nothing(part)

    def _read_reply(self, info: Object, parts: list[Object]) -> None:
        """In older versions, one message holds all the model calls up to the next prompt. Each is a step."""
        steps: list[list[Object]] = [[]]
        has_started = False
        for part in parts:
            if part["type"] == "step-start":
                steps += [[]] if has_started else []
                has_started = True
            steps[-1].append(part)
        for step in steps:
            reply = self.builder.begin(as_text(info.get("modelID")))
            if len(steps) == 1:
                self._read_spend(info, reply)
            for part in step:
                self._read_reply_part(part, reply)
        self.cut_off = bool(info.get("error"))

    def _read_reply_part(self, part: Object, reply: Draft) -> None:
        match part["type"]:
            case "text":
                self.builder.add(reply, Part(text=as_text(part["text"])))
            case "reasoning":
                self.builder.add(reply, Part(thinking=as_text(part.get("text"))))
            case "tool":
                state, call_id = part["state"], as_text(part["callID"])
                self.builder.add(reply, call_part(call_id, part["tool"], state.get("input", {})))
                if state["status"] == "completed":
                    self.builder.result(call_id, as_text(state.get("output")))
                elif state["status"] == "error":
                    self.builder.result(call_id, as_text(state.get("error")), error=True)
                elif state["status"] not in ("pending", "running"):
                    raise ValueError(f"{state['status']!r:.40} is not the status of a call")
            case "step-finish":
                self._read_spend(part, reply)
            case kind if kind not in BOOKKEEPING:
                check_says_nothing(part)

    def _read_spend(self, holder: Object, reply: Draft) -> None:
        reply.cost = dollars(holder.get("cost")) or reply.cost
        if holder.get("tokens"):
            reply.usage = self._usage(holder["tokens"], reply.model)

    def _usage(self, tokens: Object, model: str) -> Usage:
        """Older versions kept each API's own way to count. Newer ones count cached and thinking tokens apart."""
        cache, thinking = tokens.get("cache") or {}, as_count(tokens.get("reasoning"))
        cached_in_sent = () < self._version < (1,) and "claude" not in model
        usage = usage_of(
            tokens.get("input"), tokens.get("output"), cache.get("read"), cache.get("write"), cached_in_sent
        )
        if tokens.get("total"):
            thinking_in_output = as_count(tokens["total"]) < usage.total + thinking
        else:
            thinking_in_output = () < self._version < (1, 3) and "gemini" not in model
        if thinking_in_output and thinking <= usage.output_tokens:
            return usage
        return usage._replace(output_tokens=usage.output_tokens + thinking)


def _created(info: Object) -> float:
    return float((info.get("time") or {}).get("created") or 0)
