"""Codex's session logs: items of the Responses API, with running token totals between them."""

from replay.apis import DIALECTS
from replay.apis.parts import text_of
from replay.importers.content import Content, read_each
from replay.importers.logs.codex_forks import copied_items
from replay.importers.turn_builder import Draft, TurnBuilder
from replay.model.run import SYSTEM_ROLES, Run
from replay.model.usage import Usage
from replay.values import Object, as_count, as_text

TOTALS = ("input_tokens", "output_tokens", "cached_input_tokens")
LINE_TYPES = ("session_meta", "turn_context", "response_item", "event_msg")


class _Log:
    def __init__(self, copied: int | None) -> None:
        """`copied` counts the items that a fork has from its parent. It is None for a session that is no fork."""
        self._is_fork, self._left_to_skip, self._in_copy = copied is not None, copied or 0, bool(copied)
        self.shows_replies = False
        self.builder = TurnBuilder()
        self._model = ""
        self._totals = [0, 0, 0]
        self._latest: Draft | None = None
        self._replying = False
        self._early_usage: Usage | None = None

    def read_line(self, line: Object) -> None:
        payload = line.get("payload") or {}
        if line["type"] == "turn_context":
            self._model, self._replying = as_text(payload.get("model")), False
        elif line["type"] == "session_meta":
            base = payload.get("base_instructions")
            self.builder.aside("system", as_text(base.get("text") if isinstance(base, dict) else base))
            self.builder.aside("system", as_text(payload.get("instructions")))
        elif line["type"] == "response_item":
            self._in_copy = self._left_to_skip > 0
            self._left_to_skip -= 1
            if not self._in_copy:
                self._read_item(payload)
        elif payload.get("type") == "agent_message" and not self._in_copy:
            self.shows_replies = True
        elif payload.get("type") == "token_count" and payload.get("info"):
            self._read_tokens(payload["info"])

    def _read_tokens(self, info: Object) -> None:
        totals = [as_count(info["total_token_usage"].get(name)) for name in TOTALS]
        if self._in_copy:
            self._totals = totals
        elif self._is_fork and not any(self._totals) and (last := info.get("last_token_usage")):
            # A fork's totals go on from its parent's, even where it has no copy of those.
            self._totals = [total - as_count(last.get(name)) for total, name in zip(totals, TOTALS, strict=True)]
        if totals == self._totals:
            return
        restarted = any(now < before for now, before in zip(totals, self._totals, strict=True))
        sent, received, cached = totals if restarted else (a - b for a, b in zip(totals, self._totals, strict=True))
        self._totals, usage = totals, Usage(sent, received, min(cached, sent))
        # Some versions log a turn's tokens before its items, and some after.
        if self._latest is not None and self._latest.usage is None:
            self._latest.usage = usage
        else:
            earlier = self._early_usage or Usage()
            self._early_usage = Usage(*(a + b for a, b in zip(earlier, usage, strict=True)))
        self._replying = False

    def _read_item(self, item: Object) -> None:
        dialect = DIALECTS["responses"]
        if not dialect.from_model(item):
            self.builder.keep_images(item)
            if item.get("role") in SYSTEM_ROLES:
                self.builder.aside("system", text_of(item.get("content")))
            for result in dialect.results(item):
                self.builder.result(*result[:4])
            if (said := dialect.user_text(item)) is not None:
                self.builder.user(said)
            # Where the tokens came first, calls and their outputs alternate within one reply.
            self._replying = self._replying and said is None and bool(self._latest and self._latest.usage)
        elif any(part := dialect.read_part(item)) or item.get("type") == "reasoning":
            if self._latest is None or not self._replying:
                self._latest, self._replying = self.builder.turn(self._model), True
                self._latest.usage, self._early_usage = self._early_usage, None
            self.builder.add(self._latest, part)


def recognises(content: Content) -> bool:
    lines = (line for _, line in content.lines() if isinstance(line, dict))
    return any(line.get("type") in LINE_TYPES and "payload" in line for line in lines)


def read(content: Content) -> list[Run]:
    session = content.first.get("payload")
    parent_id = as_text(session.get("forked_from_id")) if isinstance(session, dict) else ""
    log = _Log(copied_items(content, parent_id) if parent_id else None)
    read_each("line", content.lines(), log.read_line)
    turns = log.builder.turns()
    if log.shows_replies and not turns:
        raise ValueError("it has only the events of Codex's screen, and no 'response_item' lines with the replies")
    return [Run(turns, content.source, warnings=content.warnings)]
