"""Cline's `ui_messages.json`: what its screen showed. It has each request's text, tokens and cost, and most calls."""

import re

from replay.importers.content import dollars, read_each
from replay.importers.sessions import add_spend, usage_of
from replay.model.builder import Draft
from replay.model.usage import Usage
from replay.values import Object, as_text, loads, loads_or_text, plural

REQUEST, PLACE = "api_req_started", "conversationHistoryIndex"
# For a kind of line: the tool that it shows, and the argument that its text is.
CALL_LINES = {
    "command": ("execute_command", "command"),
    "completion_result": ("attempt_completion", "result"),
    "followup": ("ask_followup_question", "question"),
    "plan_mode_respond": ("plan_mode_respond", "response"),
    "use_mcp_server": ("use_mcp_tool", "arguments"),
    "browser_action_launch": ("browser_action", "url"),
    "browser_action": ("browser_action", "action"),
}
EDITS = {"editedExistingFile": "replace_in_file", "newFileCreated": "write_to_file"}
LISTINGS = {"listFilesTopLevel": "list_files", "listFilesRecursive": "list_files"}
# A request's blocks are joined by blank lines. These begin one.
BLOCK_START = re.compile(
    r"(?:\A|\n\n)(?:\[Tool(?: \(Error\))?\]\n|(?=<environment_details>|\[TASK RESUMPTION\]|Tool \[\w+\] was not"
    r"|# (?:task_progress|TODO LIST|Todo List)|\n# (?:task_progress|TODO LIST|Todo List)|\[\w+[^\n]{0,999}\] Result:))"
)
ANSWERED = re.compile(r"\[(\w+)(?: (?:for )?(.*?))?\] Result:", re.DOTALL)


def counts_cached(model: Object) -> bool:
    """Whether the editor's input tokens include the cached ones: it passes on an OpenAI-compatible server's count."""
    return model.get("providerId") == "openai"


def read_spend(screen: list[Object], replies: dict[int, Draft]) -> None:
    """Give each reply the tokens and cost that the screen showed for its request. `replies` are by their index."""
    kinds = (REQUEST, "subagent_usage", "deleted_api_reqs")
    shown = [(line, _fields_of(line)) for line in screen if line.get("say") in kinds]
    paid = [(line, counts) for line, counts in shown if _is_paid(counts)]
    requests = [line for line, _ in paid if line["say"] == REQUEST]
    if all(PLACE in line for line in requests):
        places = iter([line[PLACE] + 2 for line in requests])  # it is the index of the message before the request's
    elif len(requests) == len(replies):
        places = iter(replies)
    else:
        raise ValueError(f"it has {plural(len(requests), 'paid request')} for {plural(len(replies), 'turn')}")
    spends: dict[int, list[tuple[bool, Usage, float | None]]] = {place: [] for place in replies}
    latest = next(iter(replies), 0)
    for line, counts in paid:
        place = next(places) if line["say"] == REQUEST else None
        latest = place if place in replies else latest
        sent, received, read, written = map(counts.get, ("tokensIn", "tokensOut", "cacheReads", "cacheWrites"))
        usage = usage_of(sent, received, read, written, counts_cached(line.get("modelInfo") or {}))
        spends.setdefault(latest, []).append((place in replies, usage, dollars(counts.get("cost"))))
    for place, reply in replies.items():
        # After a retry, the last request is the one that was answered.
        others = sorted(spends[place], key=lambda spend: spend[0])
        if others and others[-1][0]:
            _, reply.usage, reply.cost = others.pop()
        for _, usage, cost in others:
            add_spend(reply, usage, cost)


def _fields_of(line: Object) -> Object:
    return dict(loads(line.get("text") or "{}"))


def _is_paid(counts: Object) -> bool:
    return bool(counts.get("tokensIn") or counts.get("tokensOut"))


class RebuiltHistory:
    """The messages that the screen's lines tell of, and those lines with each request's index among them."""

    def __init__(self, screen: list[Object]) -> None:
        self.messages: list[Object] = []
        self.screen: list[Object] = []
        self._reply: Object | None = None
        read_each("item", enumerate(screen, 1), self._read_line)

    def _read_line(self, line: Object) -> None:
        kind, text = as_text(line.get("say") or line.get("ask")), as_text(line.get("text"))
        self.screen.append(dict(line))
        if kind == REQUEST:
            self._read_request(line)
        elif self._reply is not None and text and (block := _block_of(kind, text, bool(line.get("partial")))):
            self._add_to_reply([block])

    def _read_request(self, line: Object) -> None:
        fields = _fields_of(line)
        texts = [text.strip() for text in BLOCK_START.split(as_text(fields.get("request"))) if text.strip()]
        if self._reply and not any(block["type"] == "tool_use" for block in self._reply["content"]):
            # A call that failed early never came to the screen, but the caption of its result names it.
            captions = filter(None, map(ANSWERED.match, texts))
            if calls := [_call(each[1], {"for": each[2]} if each[2] else {}) for each in captions]:
                self._add_to_reply(calls)
        self.screen[-1][PLACE] = len(self.messages) - 1
        blocks = [{"type": "text", "text": re.sub(r"(?<=\] Result:\n)\n", "", text, count=1)} for text in texts]
        self.messages.append({"role": "user", "content": blocks})
        self._reply = {"role": "assistant", "content": [], "modelInfo": line.get("modelInfo")}
        if _is_paid(fields):
            self._add_to_reply([])

    def _add_to_reply(self, blocks: list[Object]) -> None:
        """A request that failed has no reply."""
        if self._reply is not None:
            self._reply["content"] += blocks
            self.messages += [] if self.messages[-1] is self._reply else [self._reply]


def _block_of(kind: str, text: str, is_unfinished: bool) -> Object | None:
    if kind == "text":
        return {"type": "text", "text": text}
    if kind == "reasoning":
        return {"type": "thinking", "thinking": text}
    if is_unfinished:
        return None
    if kind in CALL_LINES:
        name, argument = CALL_LINES[kind]
        fields = None if kind == "command" else loads_or_text(text)
        plain = text.removesuffix("REQ_APP").removesuffix("HAS_CHANGES")  # marks for the screen's buttons
        return _call(name, fields if isinstance(fields, dict) else {argument: plain})
    if kind != "tool":
        return None
    fields = dict(loads(text))
    shown = as_text(fields.pop("tool"))
    fields.pop("operationIsLocatedInWorkspace", None)
    if shown not in EDITS:
        fields.pop("content", None)  # it is the result
    if shown in LISTINGS:
        fields["recursive"] = shown.endswith("Recursive")
    return _call((EDITS | LISTINGS).get(shown) or re.sub("(?=[A-Z])", "_", shown).lower(), fields)


def _call(name: str, arguments: Object) -> Object:
    return {"type": "tool_use", "name": name, "input": arguments}
