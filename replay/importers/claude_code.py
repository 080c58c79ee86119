"""Claude Code's session logs. One reply spans several lines, and each repeats its usage."""

from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from replay.apis import DIALECTS
from replay.apis.gemini import wire_result
from replay.apis.images import images_in
from replay.importers.content import Content, is_inside, read_each
from replay.importers.traces.fields import seconds_of
from replay.importers.unread import check_all_read, check_no_tool_use, check_results_found
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.turns import Call
from replay.values import Json, Object, as_text

SPEAKERS = ("user", "assistant")
NO_MODEL = "<synthetic>"  # a notice that Claude Code wrote itself
ANTHROPIC = DIALECTS["anthropic"]


def recognises(content: Content) -> bool:
    lines = (line for _, line in content.entries() if isinstance(line, dict))
    return any(line.get("type") in SPEAKERS and "message" in line for line in lines)


def read(content: Content) -> list[Run]:
    log = ClaudeCodeLog(content)
    read_each(content.record_word, content.entries(), log.read_line)
    turns = log.builder.turns()
    check_results_found(turns)
    elsewhere = (f"{content.source}: a subagent's turns are a run of their own, in {file}" for file in log.own_files)
    return [Run(turns, content.source, warnings=(*content.warnings, *elsewhere))]


def _unwrapped(line: Object) -> Object:
    """A subagent's line may stand inside a `progress` line of its parent."""
    data = line.get("data") if line.get("type") == "progress" else None
    inner = data.get("message") if isinstance(data, dict) else None
    if not (data and isinstance(inner, dict) and "message" in inner):
        return line
    return inner | {"isSidechain": True, "agentId": data.get("agentId") or line.get("parentToolUseID") or "subagent"}


def _with_plain_results(message: Object) -> Object:
    """iFlow wraps what the model saw, a result in Gemini's form, with the call's id and a text for its screen."""

    def plain(block: Json) -> Json:
        match block:
            case {"type": "tool_result", "content": {"responseParts": {"functionResponse": dict(response)}}}:
                result = wire_result(response)
                return block | {"content": result.text, "is_error": result.error or block.get("is_error")}
        return block

    content = message.get("content")
    return message | {"content": list(map(plain, content))} if isinstance(content, list) else message


class ClaudeCodeLog:
    """Takes the lines in order. A subagent's lines are a conversation of their own."""

    def __init__(self, content: Content) -> None:
        self.builder, self._content = TurnBuilder(), content
        self._threads: dict[str, str] = {}  # for each line's id, its subagent's id, or else that thread's first line
        self._conversations: dict[str, int] = {}
        self._replies: dict[str, Draft] = {}
        self._seen: set[str] = set()
        self._asked: dict[str, tuple[Draft, Json]] = {}  # by id: the latest call's turn, and its name and arguments
        self._answered: Counter[str] = Counter()
        self._waiting: set[str] = set()
        self.own_files: list[Path] = []  # of subagents whose `progress` lines are left out, or they would count twice

    def read_line(self, line: Object) -> None:
        thread = self._thread_of(line)
        if (inner := _unwrapped(line)) is not line:
            line, thread = inner, self._thread_of(inner)
            if file := self._subagent_files.get(f"agent-{thread}"):
                self.own_files += [] if file in self.own_files else [file]
                return
        kind, own = line.get("type"), as_text(line.get("uuid"))
        role = line["message"].get("role") if isinstance(line.get("message"), dict) else None
        if role in SPEAKERS and kind not in SPEAKERS:
            raise ValueError(f"the type {kind!r:.40} does not fit a message with the role {role!r}")
        if kind not in SPEAKERS:
            check_no_tool_use(as_text(kind))
            return
        if own in self._seen:
            return
        if own:
            self._seen.add(own)
        if not isinstance(line["message"], dict):
            raise ValueError("'message' is not an object")
        message = line["message"] | {"role": kind}
        conversation = self._conversations.setdefault(thread, len(self._conversations) + 1)
        check_all_read(message, ANTHROPIC)
        if kind == "user":
            self._read_user(message, conversation, bool(line.get("isMeta")))
        elif message.get("model") != NO_MODEL:
            reply = self._read_reply(message, conversation)
            reply.is_delegated = bool(thread)
            with suppress(ValueError):  # a time is only shown, so a bad one is no cause to refuse the log
                reply.answered_at = seconds_of(line.get("timestamp"))

    def _thread_of(self, line: Object) -> str:
        own = as_text(line.get("uuid"))
        # A compaction cuts the chain of parents, and names the line before it as its logical parent.
        parent = as_text(line.get("parentUuid") or line.get("logicalParentUuid"))
        thread = as_text(line.get("parent_tool_use_id"))  # the output of `claude -p` marks a subagent so
        if line.get("isSidechain"):
            thread = as_text(line.get("agentId")) or self._threads.get(parent) or own
        self._threads[own or "no id"] = thread
        return thread

    def _read_user(self, message: Object, conversation: int, is_added: bool) -> None:
        for result in ANTHROPIC.results(_with_plain_results(message)):
            self.builder.result(*result[:4])
            self._answered[result.call_id] += 1
            self._waiting.discard(result.call_id)
        self.builder.images.update(images_in(message))
        said = ANTHROPIC.user_text(message)
        if is_added:  # such as the text that a slash command stands for
            self.builder.aside("added", said or "", conversation)
        elif said is not None:
            self.builder.user(said, conversation)

    def _read_reply(self, message: Object, conversation: int) -> Draft:
        """iFlow gives each line an id of its own, and starts it with the call that came before."""
        parts = [ANTHROPIC.read_part(part) for part in ANTHROPIC.message_parts(message)]
        repeated = [part.call[0] for part in parts if part.call and self._is_repeat(part.call)]
        new = [part for part in parts if not (part.call and part.call[0] in repeated)]
        reply_id = as_text(message.get("id"))
        going_on = (self._asked[call_id][0] for call_id in repeated if call_id in self._waiting or not new)
        reply = self._replies.get(reply_id) or next(going_on, None)
        reply = reply or self.builder.begin(as_text(message.get("model")), conversation)
        if reply_id:
            self._replies[reply_id] = reply
        if (usage := ANTHROPIC.usage(message)) and any(usage):  # iFlow writes 0 for what it does not know
            reply.usage, reply.extras = usage, ANTHROPIC.extras(message)
        for part in new:
            self.builder.add(reply, part)
            if part.call and part.call[0]:
                self._asked[part.call[0]] = reply, part.call
                self._waiting.add(part.call[0])
        return reply

    def _is_repeat(self, call: Call) -> bool:
        """Some servers use an id again, so the same call is a new one if a result is still to come for it."""
        call_id = call[0]
        if call_id not in self._asked or self._asked[call_id][1] != call:
            return False
        return call_id in self._waiting or self._answered[call_id] >= self._results_in_all[call_id]

    @cached_property
    def _subagent_files(self) -> dict[str, Path]:
        log = Path(self._content.source)
        folders = (log.parent, log.parent / log.name.partition(".")[0] / "subagents")
        files = (file for folder in folders for file in folder.glob("agent-*.jsonl*") if is_inside(file))
        return {file.name.partition(".")[0]: file for file in files}

    @cached_property
    def _results_in_all(self) -> Counter[str]:
        lines = (_unwrapped(line) for _, line in self._content.entries())
        said = {
            as_text(line.get("uuid")) or at: line["message"]
            for at, line in enumerate(lines)
            if line.get("type") == "user"
        }
        return Counter(result.call_id for message in said.values() for result in ANTHROPIC.results(message))
