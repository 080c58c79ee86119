"""Gemini CLI's sessions: one JSON object, or JSON Lines in which a message is written again whenever it grows."""

from replay.apis import DIALECTS
from replay.apis.gemini import text_or_label, wire_result
from replay.apis.images import images_in
from replay.importers.content import Content, call_part, no_model_messages, read_each
from replay.importers.sessions import run_of_session
from replay.importers.unread import check_says_nothing
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.turns import Part
from replay.model.usage import Usage
from replay.values import Json, Object, as_count, as_text

NOTICES = ("info", "warning", "error")
ADDED_TEXT = ("<session_context>", "<hook_context>", "[Function Response: ")
FAILED = ("error", "cancelled")


def recognises(content: Content) -> bool:
    first = content.first
    if "sessionId" not in first:
        return False
    messages = first["messages"] if isinstance(first.get("messages"), list) else ()
    has_reply = any(isinstance(each, dict) and each.get("type") == "gemini" for each in messages)
    return has_reply or "projectHash" in first or _is_list_of_prompts(content)


def _is_list_of_prompts(content: Content) -> bool:
    """The `logs.json` that lies beside the folder of sessions."""
    return "messageId" in content.first and isinstance(content.first.get("message"), str)


def read(content: Content) -> list[Run]:
    if _is_list_of_prompts(content):
        raise no_model_messages(content.source)
    messages, log = FinalMessages(), GeminiLog()
    read_each(content.record_word, content.entries(), messages.read_record)
    read_each("message", enumerate(messages.by_id.values(), 1), lambda each: log.read_message(*each))
    log.pass_on_prompts()
    return [run_of_session(log.builder, content)]


class FinalMessages:
    """Each message as it was last written, with its conversation.

    What a rewind or a compaction later removes or shortens did happen, and was paid for. So it stays as it was.
    """

    def __init__(self) -> None:
        self.by_id: dict[str | int, tuple[Object, int]] = {}
        self._conversation = 1
        self._replies = 0
        self._replies_before: dict[str | int, int] = {}

    def read_record(self, record: Object) -> None:
        if "$rewindTo" in record:
            # A request that failed is taken back in the same way, and no reply with it.
            if self._replies_before.get(record["$rewindTo"], 0) < self._replies:
                self._conversation += 1
        elif "$set" in record:
            for message in record["$set"].get("messages") or ():
                if message.get("id") not in self.by_id:
                    self._put(message)
        elif "type" in record:
            self._put(record)
        elif "sessionId" in record:
            read_each("message", enumerate(record.get("messages") or (), 1), self._put)
        elif "$patch" not in record:
            check_says_nothing(record)

    def _put(self, message: Object) -> None:
        key = as_text(message.get("id")) or len(self.by_id)
        if key in self.by_id:
            earlier, conversation = self.by_id[key]
            self.by_id[key] = earlier | message, conversation
            return
        self.by_id[key], self._replies_before[key] = (message, self._conversation), self._replies
        self._replies += message["type"] == "gemini"


class GeminiLog:
    """Takes the messages in order."""

    def __init__(self) -> None:
        self.builder = TurnBuilder()
        self._prompts: list[tuple[str, int]] = []  # with their conversations. What follows tells if they are copies

    def read_message(self, message: Object, conversation: int) -> None:
        kind, parts = message["type"], _parts(message.get("content"))
        self.builder.images.update(images_in(parts))
        if kind == "user":
            self._read_user(parts, conversation)
        elif kind in NOTICES or _is_other_notice(message):
            self.builder.aside("system", "\n".join(map(text_or_label, parts)), conversation)
        elif kind != "gemini":
            raise ValueError(f"the type {kind!r:.40} is none of user, gemini, {', '.join(NOTICES)}")
        elif _is_from_no_model(message):
            for prompt in self._prompts:
                self.builder.aside("added", *prompt)
            self._prompts.clear()
        else:
            self.pass_on_prompts()
            self._read_reply(message, parts, self.builder.begin(as_text(message.get("model")), conversation))

    def pass_on_prompts(self) -> None:
        for prompt in self._prompts:
            self.builder.user(*prompt)
        self._prompts.clear()

    def _read_user(self, parts: list[Object], conversation: int) -> None:
        responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
        for response in responses:
            result = wire_result(response)
            self.builder.result(as_text(response.get("id") or response.get("name")), result.text, result.error)
        said = "\n".join(text_or_label(part) for part in parts if "functionResponse" not in part)
        if responses or said.lstrip().startswith(ADDED_TEXT):
            self.builder.aside("added", said, conversation)
        elif said:
            self._prompts.append((said, conversation))

    def _read_reply(self, message: Object, parts: list[Object], reply: Draft) -> None:
        reply.usage = _usage(message.get("tokens") or {})
        thoughts = message.get("thoughts") or ()
        for thought in thoughts:
            said = filter(None, (as_text(thought.get("subject")), as_text(thought.get("description"))))
            self.builder.add(reply, Part(thinking=": ".join(said)))
        # Once a session is resumed, `content` has the thoughts and calls too.
        for part in parts:
            if "functionCall" not in part and not (thoughts and part.get("thought")):
                self.builder.add(reply, DIALECTS["gemini"].read_part(part))
        for call in message.get("toolCalls") or [part["functionCall"] for part in parts if "functionCall" in part]:
            call_id = as_text(call.get("id") or call["name"])
            self.builder.add(reply, call_part(call_id, call["name"], call.get("args") or {}))
            self.builder.images.update(images_in(call.get("result")))
            if result := _result_of(call):
                self.builder.result(call_id, *result)


def _is_other_notice(message: Object) -> bool:
    is_spoken = as_text(message["type"]).strip().lower() in ("user", "gemini", "model", "assistant")
    return not is_spoken and message.keys() <= {"id", "type", "timestamp", "content"}


def _is_from_no_model(message: Object) -> bool:
    """Gemini CLI writes replies of its own, and after a compaction it writes the kept ones again under new ids."""
    return isinstance(message.get("content"), list) and not any(map(message.get, ("model", "tokens", "toolCalls")))


def _parts(content: Json) -> list[Object]:
    items = content if isinstance(content, list) else [content] if content else []
    return [item if isinstance(item, dict) else {"text": as_text(item)} for item in items]


def _result_of(call: Object) -> tuple[str, bool] | None:
    """A call's result, and whether it failed. Its `result` may also hold those of the calls made with it."""
    parts, failed = _parts(call.get("result")), call.get("status") in FAILED
    responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
    own = responses if len(responses) == 1 else [each for each in responses if each.get("id") == call.get("id")]
    results = list(map(wire_result, own))
    texts = [result.text for result in results]
    texts += [text_or_label(part) for part in parts if "functionResponse" not in part]
    if texts:
        return "\n".join(texts), failed or any(result.error for result in results)
    return (as_text(call.get("resultDisplay") or call["status"]), True) if failed else None


def _usage(tokens: Object) -> Usage:
    sent = as_count(tokens.get("input")) + as_count(tokens.get("tool"))
    received = as_count(tokens.get("output")) + as_count(tokens.get("thoughts"))
    return Usage(sent, received, min(sent, as_count(tokens.get("cached"))))
