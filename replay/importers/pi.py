"""pi's sessions: a header, and then entries that form a tree. The events of `pi --mode json` hold the same messages."""

from datetime import datetime

from replay.apis.images import images_in
from replay.apis.parts import text_of
from replay.importers.content import Content, call_part, dollars, read_each
from replay.importers.sessions import add_spend, run_of_session, usage_of
from replay.importers.unread import check_no_tool_use, check_says_nothing
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.turns import Part
from replay.model.usage import Usage
from replay.values import Json, Object, as_text

MESSAGE_LINES = ("message", "message_end")
REPEATING_LINES = ("message_start", "message_update", "turn_end")  # events that tell of a message again
ADDED_LINES = ("compaction", "branch_summary", "custom_message")
ADDED_ROLES = ("custom", "hookMessage", "branchSummary", "compactionSummary", "developer", "fileMention")
BROKEN_OFF = ("aborted", "error")


def recognises(content: Content) -> bool:
    return content.first.get("type") == "session" and not content.first.keys().isdisjoint({"cwd", "version"})


def read(content: Content) -> list[Run]:
    log = PiLog()
    read_each(content.record_word, content.entries(), log.read_entry)
    return [run_of_session(log.builder, content, log.cut_off, log.copied)]


class PiLog:
    """Takes the entries in order. Where the user went back to before a reply, a new conversation begins."""

    def __init__(self) -> None:
        self.builder, self.cut_off, self.copied = TurnBuilder(), False, 0
        self._forked_at = 0.0  # in milliseconds
        self._conversation = 1
        self._latest: Draft | None = None
        self._turn_before: dict[str, int] = {}  # by an entry's id: the last turn on the path that leads to it
        self._turn_on_path = 0

    def read_entry(self, entry: Object) -> None:
        kind = as_text(entry["type"])
        if kind == "session":
            is_fork = entry.get("parentSession") or entry.get("branchedFrom")
            self._forked_at = _milliseconds(entry["timestamp"]) if is_fork else 0
            return
        message = entry["message"] if kind in MESSAGE_LINES else {}
        written = message.get("timestamp") or entry.get("timestamp")
        if self._forked_at and written and _milliseconds(written) < self._forked_at:
            self.copied += message.get("role") == "assistant"
            return
        if "parentId" in entry:
            self._follow(as_text(entry["parentId"]))
        if kind in MESSAGE_LINES:
            self._read_message(message)
        elif kind in ADDED_LINES:
            self._read_added(entry)
        elif "message" in entry and kind not in REPEATING_LINES and isinstance(entry["message"], dict):
            raise ValueError(f"the type {kind!r:.40} does not fit a line with a message")
        else:
            check_no_tool_use(kind)
        self._turn_before[as_text(entry.get("id"))] = self._turn_on_path

    def _follow(self, parent: str) -> None:
        turn = self._turn_before.get(parent, self._turn_on_path) if parent else 0
        if turn != self._turn_on_path and self._latest:
            self._conversation = self._latest.conversation + 1
        self._turn_on_path = turn

    def _read_message(self, message: Object) -> None:
        role = message["role"]
        self.builder.images.update(images_in(message.get("content")))
        if role == "assistant":
            self._read_reply(message)
        elif role == "user":
            for block in message["content"] if isinstance(message["content"], list) else ():
                if block["type"] not in ("text", "image"):
                    check_says_nothing(block)
            self.builder.user(text_of(message["content"]), self._conversation)
        elif role == "toolResult":
            self.builder.result(
                as_text(message["toolCallId"]), text_of(message["content"]), bool(message.get("isError"))
            )
            self._charge(message)
        elif role == "bashExecution":  # the user's own command
            ran = f"$ {as_text(message.get('command'))}\n{as_text(message.get('output'))}"
            self.builder.aside("user", ran, self._conversation)
        elif role == "system":
            self.builder.aside("system", text_of(message.get("content")), self._conversation)
        elif role in ADDED_ROLES:
            self._read_added(message)
        else:
            check_says_nothing(message | {"type": role})

    def _read_added(self, entry: Object) -> None:
        self.builder.aside("added", text_of(entry.get("summary") or entry.get("content")), self._conversation)
        self._charge(entry)

    def _charge(self, entry: Object) -> None:
        if self._latest and entry.get("usage"):
            add_spend(self._latest, *_spend(entry["usage"]))

    def _read_reply(self, message: Object) -> None:
        reply = self._latest = self.builder.begin(as_text(message.get("model")), self._conversation)
        reply.usage, reply.cost = _spend(message.get("usage") or {})
        blocks = message["content"]
        for part in [Part(text=blocks)] if isinstance(blocks, str) else map(_part, blocks):
            self.builder.add(reply, part)
        self._turn_on_path, self.cut_off = reply.number, message.get("stopReason") in BROKEN_OFF


def _part(block: Object) -> Part:
    match block["type"]:
        case "text":
            return Part(text=as_text(block["text"]))
        case "thinking":
            return Part(thinking=as_text(block.get("thinking")))
        case "toolCall":
            return call_part(block.get("id"), block["name"], block.get("arguments", {}))
    check_says_nothing(block)
    return Part()


def _spend(usage: Object) -> tuple[Usage, float | None]:
    sent, received, read, written = map(usage.get, ("input", "output", "cacheRead", "cacheWrite"))
    return usage_of(sent, received, read, written), dollars((usage.get("cost") or {}).get("total"))


def _milliseconds(time: Json) -> float:
    return datetime.fromisoformat(time).timestamp() * 1000 if isinstance(time, str) else float(time)
