"""Codex's session logs: items of the Responses API, with running token totals between them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

from replay.apis import DIALECTS
from replay.apis.images import images_in
from replay.apis.parts import text_of
from replay.errors import InputError
from replay.importers.content import Content, is_inside, opened, read_each, read_within_limit
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.turns import SYSTEM_ROLES
from replay.model.usage import Usage
from replay.values import SHAPE_ERRORS, Object, as_count, as_text, loads

TOTALS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
LINE_TYPES = ("session_meta", "turn_context", "response_item", "event_msg")

PAUSE = timedelta(seconds=1)  # a copy is written at once, and a model takes longer than this to reply
MAX_FIRST_LINE_BYTES = 2**20


def recognises(content: Content) -> bool:
    lines = (line for _, line in content.lines() if isinstance(line, dict))
    return any(line.get("type") in LINE_TYPES and "payload" in line for line in lines)


def read(content: Content) -> list[Run]:
    session = content.first.get("payload")
    parent_id = as_text(session.get("forked_from_id")) if isinstance(session, dict) else ""
    log = CodexLog(_copied_items(content, parent_id) if parent_id else None)
    read_each("line", content.lines(), log.read_line)
    turns = log.builder.turns()
    if log.shows_replies and not turns:
        raise ValueError("it has only the events of Codex's screen, and no 'response_item' lines with the replies")
    return [Run(turns, content.source, warnings=content.warnings)]


class CodexLog:
    """Takes the lines in order."""

    def __init__(self, copied: int | None) -> None:
        """`copied` counts the items that a fork has from its parent. It is None for a session that is no fork."""
        self._is_fork, self._left_to_skip, self._in_copy = copied is not None, copied or 0, bool(copied)
        self.shows_replies = False
        self.builder = TurnBuilder()
        self._model = ""
        self._totals = [0] * len(TOTALS)
        self._instructions = ""
        self._latest: Draft | None = None
        self._replying = False
        self._early_usage: Usage | None = None

    def read_line(self, line: Object) -> None:
        payload = line.get("payload") or {}
        if line["type"] == "turn_context":
            self._model, self._replying = as_text(payload.get("model")), False
        elif line["type"] == "session_meta":
            base = payload.get("base_instructions")
            self._instructions = as_text(base.get("text") if isinstance(base, dict) else base)
            self.builder.aside("system", self._instructions)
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
        added = totals if restarted else [now - before for now, before in zip(totals, self._totals, strict=True)]
        sent, received, read, written = added
        read = min(read, sent)
        self._totals, usage = totals, Usage(sent, received, read, min(written, sent - read))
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
            self.builder.images.update(images_in(item))
            if item.get("role") in SYSTEM_ROLES and (text := text_of(item.get("content"))) != self._instructions:
                self.builder.aside("system", text)
            for result in dialect.results(item):
                self.builder.result(*result[:4])
            if (said := dialect.user_text(item)) is not None:
                self.builder.user(said)
            # Where the tokens came first, calls and their outputs alternate within one reply.
            self._replying = self._replying and said is None and bool(self._latest and self._latest.usage)
        elif any(part := dialect.read_part(item)) or item.get("type") == "reasoning":
            if self._latest is None or not self._replying:
                self._latest, self._replying = self.builder.begin(self._model), True
                self._latest.usage, self._early_usage = self._early_usage, None
            self.builder.add(self._latest, part)


# A forked session begins with a copy of its parent's log, and nothing in the copy marks its end


def _copied_items(content: Content, parent_id: str) -> int:
    """How many of the log's response items are the parent's. A prompt that has no reply in the copy is the fork's."""
    lines = [line for _, line in content.lines()]
    items = _items(lines)
    parent = _parent_items(Path(content.source), parent_id)
    count = _written_at_once(lines) if parent is None else _shared(items, parent)
    if count is None:
        if sum(line["type"] == "session_meta" for line in lines) == 1:
            return 0
        raise ValueError(
            f"it begins with a copy of the session {parent_id!r:.60}, and does not show where that ends. "
            "Put that session's log in the same folder"
        )
    while count and items[count - 1].get("role") in ("user", *SYSTEM_ROLES):
        count -= 1
    return count


def _items(lines: Sequence[Object]) -> list[Object]:
    return [line.get("payload") or {} for line in lines if line["type"] == "response_item"]


def _shared(items: Sequence[Object], parent: Sequence[Object]) -> int:
    """The copy may leave some of the parent's items out, and have instructions of its own."""
    rest = iter(parent)
    own = (at for at, item in enumerate(items) if item.get("role") not in SYSTEM_ROLES and item not in rest)
    return next(own, len(items))


def _written_at_once(lines: Sequence[Object]) -> int | None:
    """The count of items before the first pause. None if the times show no pause."""
    with suppress(*SHAPE_ERRORS):
        latest = datetime.fromisoformat(lines[0]["timestamp"])
        for at, line in enumerate(lines):
            written = datetime.fromisoformat(line["timestamp"])
            if written - latest >= PAUSE:
                return len(_items(lines[:at]))
            latest = max(latest, written)
    return None


def _parent_items(fork: Path, parent_id: str) -> list[Object] | None:
    for path in _candidates(fork.absolute(), parent_id):
        if not (is_inside(path) and path.is_file()):
            continue
        with suppress(OSError, InputError, *SHAPE_ERRORS), opened(str(path)) as file:
            if loads(file.readline(MAX_FIRST_LINE_BYTES))["payload"]["id"] == parent_id:
                file.seek(0)
                text = read_within_limit(file, str(path)).decode("utf-8-sig")
                return _items([line for _, line in Content(text, str(path)).lines()])
    return None


def _candidates(fork: Path, parent_id: str) -> Iterator[Path]:
    """Codex names a log after its session, in a folder YEAR/MONTH/DAY. Logs that were copied may have any name."""
    beside = sorted(fork.parent.glob("*.jsonl*"))
    is_dated = len(fork.parents) > 3 and all(folder.name.isdecimal() for folder in fork.parents[:3])
    on_any_day = fork.parents[3].glob("[0-9]*/[0-9]*/[0-9]*/*.jsonl*") if is_dated else ()
    yield from (path for path in chain(beside, on_any_day) if parent_id in path.name)
    yield from (path for path in beside if not path.name.startswith("rollout-"))
