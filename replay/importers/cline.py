"""Cline's tasks: the editor's `api_conversation_history.json`, and the command line's `ID.messages.json`.

The messages are Anthropic's. But a call may be XML in the model's text, and its result text in the user's message.
"""

import re
from dataclasses import replace
from pathlib import Path

from replay.apis import DIALECTS
from replay.apis.images import images_in
from replay.apis.parts import text_of
from replay.errors import InputError
from replay.importers import read_runs
from replay.importers.cline_screen import RebuiltHistory, counts_cached, read_spend
from replay.importers.content import Content, content_of, dollars, read_each
from replay.importers.sessions import run_of_session, usage_of
from replay.importers.unread import check_all_read
from replay.model.builder import Draft, OpenCalls, TurnBuilder
from replay.model.run import Run
from replay.model.turns import Part, Setup
from replay.model.usage import Usage
from replay.values import SHAPE_ERRORS, Json, Object, as_text, shape_problem

ANTHROPIC = DIALECTS["anthropic"]
HISTORY, SCREEN = "api_conversation_history.json", "ui_messages.json"
TO_THE_USER = ("attempt_completion", "ask_followup_question", "plan_mode_respond", "plan_mode_response")
TOOLS = {
    *TO_THE_USER,
    *("execute_command", "read_file", "write_to_file", "replace_in_file", "apply_patch", "search_files", "list_files"),
    *("list_code_definition_names", "browser_action", "web_fetch", "web_search", "use_mcp_tool", "access_mcp_resource"),
    *("load_mcp_documentation", "new_task", "condense", "summarize_task", "report_bug", "new_rule", "focus_chain"),
    *("act_mode_respond", "generate_explanation", "use_skill", "use_subagents"),
}
TAG = re.compile(r"<(\w{1,64})>")
CAPTION = re.compile(r"\[(\w+)(?: .*?)?\] Result:\n?", re.DOTALL)
ENVIRONMENT = "<environment_details>"
# How the texts begin that Cline adds in the user's name.
ADDED = re.compile(
    rf"\s*(?:{ENVIRONMENT}|\[(?:TASK RESUMPTION|ERROR|SYSTEM|NOTE)\]|<explicit_instructions|<hook_context"
    r"|# (?:task_progress|TODO LIST|Todo List))"
)
RESUMPTION = "[TASK RESUMPTION]"  # the only one of them that may quote the user
USERS_TAGS = ("task", "feedback", "user_message", "answer", "user_input")
USERS_WORDS = re.compile(rf"<({'|'.join(USERS_TAGS)})(?: [^<>]{{0,80}})?>")
CLOSING_TAGS = tuple(f"</{tag}>" for tag in USERS_TAGS)
DENIED = "The user denied this operation."
NOT_RUN = ("Tool [", "Skipping tool ")
FAILED = ("The tool execution failed", DENIED, *NOT_RUN)


def recognises(content: Content) -> bool:
    if _is_screen(content):
        return True
    messages = _messages_in(content)
    if not (isinstance(messages, list) and all(map(_is_message, messages))):
        return False
    if any("modelInfo" in message for message in messages):
        return True
    is_list = bool(messages) and messages is content.document
    return is_list and (Path(content.source).name.startswith(HISTORY) or ENVIRONMENT in content.text)


def _messages_in(content: Content) -> Json:
    return content.fields.get("messages", content.document)


def _is_message(message: Json) -> bool:
    has_content = isinstance(message, dict) and "content" in message and "tool_calls" not in message
    return has_content and message.get("role") in ("user", "assistant")


def _is_screen(content: Content) -> bool:
    return "ts" in content.first and content.first.get("type") in ("say", "ask")


def read(content: Content) -> list[Run]:
    if _is_screen(content):
        history = _beside(content.source, HISTORY)
        return list(read_runs(history)) if history else [_run_of_screen(content)]
    messages = _messages_in(content)
    log = ClineLog(messages, as_text(content.fields.get("system_prompt")))
    warnings = []
    if Path(content.source).name.startswith(HISTORY) and (screen := _beside(content.source, SCREEN)):
        try:
            read_spend([line for _, line in content_of(screen).records()], log.replies)
        except (InputError, OSError, *SHAPE_ERRORS) as error:
            cause = shape_problem(error) if isinstance(error, SHAPE_ERRORS) else error
            warnings.append(f"the tokens and costs in {screen} are left out: {cause}")
    run = run_of_session(log.builder, content)
    return [replace(run, warnings=(*run.warnings, *warnings))]


def _run_of_screen(content: Content) -> Run:
    rebuilt = RebuiltHistory([line for _, line in content.records()])
    log = ClineLog(rebuilt.messages, "")
    read_spend(rebuilt.screen, log.replies)
    warning = f"{content.source}: the calls are as Cline's screen showed them. For exact ones, put {HISTORY} beside it"
    return replace(run_of_session(log.builder, content), warnings=(warning,))


def _beside(source: str, name: str) -> str | None:
    files = (Path(source).with_name(name + packed) for packed in ("", ".gz"))
    return next((str(file) for file in files if file.is_file()), None)


class ClineLog:
    """Reads the messages in order."""

    def __init__(self, messages: list[Object], system: str) -> None:
        self.builder, self._messages, self._system = TurnBuilder(), messages, system
        self.replies: dict[int, Draft] = {}  # by their place among the messages
        self._waiting: dict[str, str] = {}  # the name of each call of the last reply that has no result yet, by id
        read_each("message", enumerate(range(len(messages)), 1), self._read_message)

    def _read_message(self, index: int) -> None:
        message = self._messages[index]
        check_all_read({"role": message["role"], "content": message["content"]}, ANTHROPIC)
        self.builder.images.update(images_in(message["content"]))
        if message["role"] == "user":
            self._read_user(_blocks(message))
        else:
            self._read_reply(message, index)

    def _read_reply(self, message: Object, index: int) -> None:
        model = message.get("modelInfo") or {}
        reply = self.replies[index] = self.builder.begin(as_text(model.get("modelId") or model.get("id")))
        reply.setup = Setup(reply.model, self._system) if self._system else None
        if metrics := message.get("metrics"):
            reply.usage, reply.cost = _usage_in(metrics, model), dollars(metrics.get("cost"))
        parts = [ANTHROPIC.read_part(block) for block in _blocks(message)]
        if not any(part.call for part in parts):
            answered = self._tools_answered_in(index + 1)
            parts = [each for part in parts for each in (_split(part.text, answered) if part.text else [part])]
        self._waiting = {}
        for part in parts:
            call = part.call and (part.call[0] or f"call_{reply.number}_{len(self._waiting)}", *part.call[1:])
            self.builder.add(reply, part._replace(call=call))
            if call:
                self._waiting[call[0]] = call[1]

    def _tools_answered_in(self, index: int) -> set[str]:
        """Each version has tools of its own, and a result's caption names its tool."""
        blocks = (block for message in self._messages[index : index + 1] for block in _blocks(message))
        captions = (CAPTION.match(as_text(block.get("text"))) for block in blocks)
        return {caption[1] for caption in captions if caption}

    def _read_user(self, blocks: list[Object]) -> None:
        for block in blocks:
            if block.get("type") == "tool_result":
                self._answer(as_text(block["tool_use_id"]), *_native_result(block))
        self._read_texts([text_of([block]) for block in blocks if block.get("type") != "tool_result"])

    def _read_texts(self, texts: list[str]) -> None:
        """A caption names a tool and no call, and not always rightly. Failing that, the first open call is meant."""
        ids, unanswered = list(self._waiting), OpenCalls()
        for position, name in enumerate(self._waiting.values()):
            unanswered.add((0, position), [name, None])
        results: dict[str, list[str]] = {}  # by the call's id, the blocks of text that answer it
        growing: list[str] | None = None
        for text in texts:
            caption = CAPTION.match(text)
            if growing == [""] and not caption and not text.startswith(ENVIRONMENT):
                growing[0] = text  # older versions give the caption a block of its own
            elif (caption or text.startswith(NOT_RUN)) and (place := unanswered.take([caption and caption[1], None])):
                growing = results[ids[place[1]]] = [text[caption.end() if caption else 0 :]]
            elif ADDED.match(text) or caption or _users_words(text) is not None:
                growing = None
                self._read_beside_results(text)
            elif growing is not None:
                growing.append(text)
            elif place := unanswered.take([None]):
                growing = results[ids[place[1]]] = [text]  # a result with an image may have no caption
            else:
                self.builder.user(text)
        for call_id, answer in results.items():
            self._answer(call_id, "\n".join(answer))

    def _answer(self, call_id: str, text: str, failed: bool = False) -> None:
        caption = CAPTION.match(text)
        text = text[caption.end() if caption else 0 :]
        if text.rstrip().endswith("</environment_details>") and ENVIRONMENT in text:
            text = text.rpartition(ENVIRONMENT)[0].rstrip()
        is_from_user = self._waiting.pop(call_id, None) in TO_THE_USER or text.startswith(DENIED)
        if is_from_user and (said := _users_words(text)):
            self.builder.user(said)
        self.builder.result(call_id, text, failed or text.startswith(FAILED))

    def _read_beside_results(self, text: str) -> None:
        said = None if ADDED.match(text) and not text.startswith(RESUMPTION) else _users_words(text)
        if said is not None:
            self.builder.user(said)
        if said is None or not (USERS_WORDS.match(text) and text.rstrip().endswith(CLOSING_TAGS)):
            self.builder.aside("added", text.strip())


def _users_words(text: str) -> str | None:
    """Cline puts tags around what the user typed."""
    tag = USERS_WORDS.search(text)
    end = text.rfind(f"</{tag[1]}>", tag.end()) if tag else -1
    return text[tag.end() : end].strip() if tag and end >= 0 else None


def _blocks(message: Object) -> list[Object]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _native_result(block: Object) -> tuple[str, bool]:
    """The command line's tools take several commands or files at once, and report on each."""
    content, failed = block.get("content"), bool(block.get("is_error"))
    if content and isinstance(content, list) and all(isinstance(each, dict) and "success" in each for each in content):
        texts = (text_of(each.get("result") or each.get("error")) for each in content)
        return "\n".join(texts), failed or not all(each["success"] for each in content)
    return text_of(content), failed


# Calls that the model wrote as XML. Nothing in them is escaped, so no XML parser can read them


def _split(text: str, answered: set[str]) -> list[Part]:
    """A reply's text as its thinking, its words and its calls. `answered` names the tools whose results follow."""
    parts, start, names = [], 0, {*TOOLS, *answered, "thinking"}
    for tag in TAG.finditer(text):
        name = tag[1]
        if tag.start() < start or name not in names:
            continue
        end = text.find(f"</{name}>", tag.end())
        if end < 0 and name not in answered:  # the reply only mentions it, or was broken off
            names.remove(name)
            continue
        end = len(text) if end < 0 else end
        inside = text[tag.end() : end]
        parts.append(Part(text=text[start : tag.start()]))
        parts.append(Part(thinking=inside.strip()) if name == "thinking" else Part(call=("", name, _arguments(inside))))
        start = end + len(f"</{name}>")
    return [part for part in (*parts, Part(text=text[start:])) if part.text.strip() or part.call or part.thinking]


def _arguments(text: str) -> Object:
    arguments, start = {}, 0
    while tag := TAG.search(text, start):
        find = text.rfind if tag[1] == "content" else text.find  # a file may hold the closing tag itself
        end = find(f"</{tag[1]}>", tag.end())
        end = len(text) if end < 0 else end
        arguments[tag[1]], start = text[tag.end() : end].strip(), end
    return arguments


def _usage_in(metrics: Object, model: Object) -> Usage:
    if "tokens" not in metrics:
        names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
        sent, received, read, written = map(metrics.get, names)
        return usage_of(sent, received, read, written, cached_in_sent=True)
    tokens = metrics["tokens"] or {}
    return usage_of(tokens.get("prompt"), tokens.get("completion"), tokens.get("cached"), 0, counts_cached(model))
