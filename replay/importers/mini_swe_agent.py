"""mini-swe-agent's trajectories, versions 1 and 2. The agent notes beside each reply what it made of it."""

import re
from pathlib import Path

from replay.apis import DIALECTS
from replay.apis.images import images_in
from replay.apis.parts import text_of
from replay.apis.text_calls import NO_TEXT_CALLS
from replay.importers.content import Content, call_part, dollars, no_model_messages, read_each
from replay.importers.messages import check_spelling
from replay.model.builder import Draft, TurnBuilder
from replay.model.entries import Header
from replay.model.patterns import TimedPattern
from replay.model.run import Run
from replay.model.turns import IN_TEXT, Part, Setup
from replay.values import Json, Object, as_text

# How version 1 finds the command. It kept no note of it.
BASH_BLOCK = re.compile(r"```bash[^\S\n]*\n(.*?)(\n```|\Z)", re.DOTALL)
STOCK_PATTERN = r"```bash\s*\n(.*?)\n```"
FIRST_INSTRUCTIONS = ("```bash", "_FINAL_OUTPUT")
SUBMITTED = "Submitted"
CHAT, RESPONSES = DIALECTS["chat"], DIALECTS["responses"]


def recognises(content: Content) -> bool:
    if as_text(content.fields.get("trajectory_format")).startswith("mini-swe-agent"):
        return True
    if "messages" in content.fields:
        info = content.fields.get("info")
        return isinstance(info, dict) and info.keys() >= {"exit_status", "submission"}
    messages = content.document if isinstance(content.document, list) and "role" in content.first else []
    # The first versions wrote a bare list with no notes, which only its name and its instructions tell from others.
    if ".traj." in Path(content.source).name and all(word in as_text(messages[:2]) for word in FIRST_INSTRUCTIONS):
        return True
    return any(isinstance(message, dict) and _has_notes(message) for message in messages)


def _has_notes(message: Object) -> bool:
    extra = message.get("extra")
    return isinstance(extra, dict) and not extra.keys().isdisjoint(("response", "actions", "exit_status"))


def read(content: Content) -> list[Run]:
    document = content.fields or {"messages": content.document}
    info, messages = document.get("info") or {}, document["messages"]
    if not isinstance(messages, list):
        raise ValueError("'messages' is not a list")
    config = info.get("config") or {}
    model = as_text((config.get("model") or {}).get("model_name"))
    trajectory = Trajectory(model, as_text((config.get("agent") or {}).get("action_regex")) or STOCK_PATTERN)
    read_each("message", enumerate(messages, 1), trajectory.read)
    status = info.get("exit_status", trajectory.exit_status)
    turns = trajectory.builder.turns(Setup(model, "\n\n".join(trajectory.system)))
    if not turns:
        raise no_model_messages(content.source)
    task = as_text(document.get("instance_id")) or None
    cut_off = status != SUBMITTED if info or status else False  # a bare list may not say how the run ended
    # The agent's own rule has found every call. To look again would find some in the replies that it rejected.
    header = Header(imported_from=f"{Path(content.source).name}#0", task=task, text_calls=NO_TEXT_CALLS)
    return [Run(turns, content.source, cut_off=cut_off, entries=(header,), task=task)]


class Trajectory:
    """Takes the messages in order."""

    def __init__(self, model: str, pattern: str) -> None:
        self.builder, self._model = TurnBuilder(), model
        self._own_pattern = None if pattern == STOCK_PATTERN else TimedPattern(pattern, "action_regex", re.DOTALL)
        self.system: list[str] = []
        self.exit_status: Json = None
        self._waiting: str | None = None  # the id of the latest reply's first call, until something answers

    def read(self, message: Object) -> None:
        extra = message.get("extra") or {}
        if message.get("role") == "exit":
            self.exit_status = extra.get("exit_status")
            if self._waiting is not None and self.exit_status == SUBMITTED:
                self.builder.result(self._waiting, text_of(message.get("content")))
            return
        if isinstance(message.get("output"), list) and "call_id" not in message:
            self._add_parts(self._turn(message, extra), [RESPONSES.read_part(item) for item in message["output"]])
            return
        check_spelling(message)
        if message.get("role") == "assistant":
            self._read_reply(message, extra)
        elif message.get("role") in ("system", "developer"):
            self.system.append(text_of(message.get("content")))
        else:
            self._read_answer(message, extra)

    def _read_reply(self, message: Object, extra: Object) -> None:
        parts = [CHAT.read_part(part) for part in CHAT.message_parts(message)]
        if not any(part.thinking for part in parts):
            parts += [Part(thinking=part.thinking) for part in _parts_of(extra.get("response"))]
        if not any(part.call for part in parts):
            commands = self._commands(extra, "".join(part.text for part in parts))
            parts += [call_part(IN_TEXT, "bash", {"command": commands[0]})] if len(commands) == 1 else []
        self._add_parts(self._turn(extra.get("response"), extra), parts)

    def _commands(self, extra: Object, text: str) -> list[str]:
        if "actions" in extra:
            return [action["command"] for action in extra["actions"]]
        if self._own_pattern is None:
            return [command.strip() for command, end in BASH_BLOCK.findall(text) if end]
        first = self._own_pattern.search(text)
        second = first and self._own_pattern.search(text, first.end())
        return [as_text(found[min(1, found.re.groups)]).strip() for found in (first, second) if found]

    def _read_answer(self, message: Object, extra: Object) -> None:
        results, text = CHAT.results(message) or RESPONSES.results(message), text_of(message.get("content"))
        self.builder.images.update(images_in(message.get("content") or message.get("output")))
        if extra.get("interrupt_type") == "FormatError" and self._waiting is None:
            self._read_rejected_reply(extra, text)
            return
        for result in results:
            if not self.builder.result(result.call_id, result.text):
                raise ValueError(f"no call has the id {result.call_id!r:.60} of this result")
        if self._waiting == IN_TEXT and "interrupt_type" not in extra:
            self.builder.result(IN_TEXT, text)
        elif not results:
            self.builder.user(text)
        self._waiting = None

    def _read_rejected_reply(self, extra: Object, complaint: str) -> None:
        """Version 2 leaves a malformed reply out of the history. It was paid for, so it is a turn."""
        parts = _parts_of(extra.get("response")) or [Part(as_text(extra.get("model_response")))]
        self._add_parts(self._turn(extra.get("response"), extra), parts)
        for call in (part.call for part in parts if part.call):
            self.builder.result(call[0], complaint, error=True)
        if self._waiting is None:
            self.builder.user(complaint)
        self._waiting = None

    def _turn(self, response: Json, extra: Object) -> Draft:
        response = response if isinstance(response, dict) else {}
        turn = self.builder.begin(as_text(response.get("model")) or self._model)
        dialect = RESPONSES if "output" in response else CHAT
        turn.usage = dialect.usage(response)
        turn.cost = dialect.reported_cost(response) or dollars(extra.get("cost"))
        return turn

    def _add_parts(self, turn: Draft, parts: list[Part]) -> None:
        for part in parts:
            self.builder.add(turn, part)
        self._waiting = next((part.call[0] for part in parts if part.call), None)


def _parts_of(response: Json) -> list[Part]:
    """What the provider sent. The agent keeps only a text about it where it could not be stored."""
    if not isinstance(response, dict) or not (response.get("output") or response.get("choices")):
        return []
    dialect = RESPONSES if "output" in response else CHAT
    return [dialect.read_part(part) for part in dialect.parts(response)]
