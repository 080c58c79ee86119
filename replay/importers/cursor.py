"""Cursor's agent transcripts, as JSON Lines or, in older versions, plain text. They seldom have results."""

import re
from collections import deque
from textwrap import dedent

from replay.apis import DIALECTS
from replay.importers.content import Content, read_each
from replay.importers.sessions import run_of_session
from replay.importers.unread import check_all_read, check_no_tool_use, check_results_found
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.turns import Part
from replay.values import Json, Object, as_text, loads_or_text

ANTHROPIC = DIALECTS["anthropic"]
QUERY, QUERY_END = "<user_query>", "</user_query>"
BROKEN_OFF = ("aborted", "error")
TEXT_START = re.compile(r"\s*user:[ \t\r]*\n")
SPEAKER = re.compile(r"^(user|assistant):[ \t]*$", re.MULTILINE)
MARK = re.compile(r"^\[(Thinking|Tool call|Tool result)\]", re.MULTILINE)
ARGUMENT = re.compile(r"^  ([\w-]+)(?:: ?|=)", re.MULTILINE)


def recognises(content: Content) -> bool:
    if TEXT_START.match(content.text):
        return QUERY in content.text
    first = content.first if content.starts_as_json else {}
    if "role" in first:
        return "type" not in first and "content" not in first and _has_content(first.get("message"))
    return first.get("type") == "turn_ended" or (first.get("type") == "metadata" and QUERY in content.text)


def _has_content(message: Json) -> bool:
    return isinstance(message, dict) and "content" in message


def read(content: Content) -> list[Run]:
    log = CursorLog()
    if TEXT_START.match(content.text):
        for speaker, text in _sections(SPEAKER, content.text.replace("\r\n", "\n"))[1]:
            log.read_text(speaker, text)
    else:
        read_each(content.record_word, content.entries(), log.read_line)
    run = run_of_session(log.builder, content, log.cut_off)
    if QUERY not in content.text:  # it may be another tool's, with the results in the user's text
        check_results_found(run.turns)
    return [run]


class CursorLog:
    """Takes the lines, or the sections of a text, in order."""

    def __init__(self) -> None:
        self.builder, self.cut_off = TurnBuilder(), False
        self._calls = 0

    def read_line(self, line: Object) -> None:
        if "role" not in line:
            check_no_tool_use(as_text(line["type"]))
            self.cut_off = line.get("status") in BROKEN_OFF
            return
        role, message = line["role"], line["message"] | {"role": line["role"]}
        if role not in ("user", "assistant", "system", "tool"):
            raise ValueError(f"the role {role!r:.40} is neither user nor assistant")
        check_all_read(message, ANTHROPIC)
        if role == "assistant":
            reply, self.cut_off = self.builder.begin(as_text(message.get("model"))), False
            for part in ANTHROPIC.message_parts(message):
                self._add(reply, ANTHROPIC.read_part(part))
            return
        for result in ANTHROPIC.results(message):
            self.builder.result(*result[:4])
        if (said := ANTHROPIC.user_text(message)) is not None:
            self._read_user(said)

    def read_text(self, speaker: str, text: str) -> None:
        if speaker == "user":
            self._read_user(text.strip())
            return
        opening, sections = _sections(MARK, text)
        reply = self.builder.begin()
        self._add(reply, Part(text=opening.strip()))
        waiting: deque[str] = deque()
        for mark, body in sections:
            name, _, rest = body.partition("\n")
            if mark == "Thinking":
                # Nothing marks its end. The first line at the margin is taken for the reply.
                thought, *said = re.split(r"\n(?=\S)", body, maxsplit=1)
                self._add(reply, Part(thinking=thought.strip(), text="".join(said).strip()))
            elif mark == "Tool call":
                self._add(reply, Part(call=("", name.strip(), _arguments(rest))))
                waiting.append(f"call_{self._calls}")
            elif waiting:
                call_id = waiting.popleft()
                if rest.strip():
                    self.builder.result(call_id, dedent(rest).strip())

    def _read_user(self, text: str) -> None:
        """Cursor wraps what the user typed, and puts the time and attached files around it."""
        before, mark, rest = text.partition(QUERY)
        query, _, after = rest.rpartition(QUERY_END) if QUERY_END in rest else (rest, "", "")
        self.builder.user(query.strip() if mark else text)
        self.builder.aside("added", (before + after).strip() if mark else "")

    def _add(self, reply: Draft, part: Part) -> None:
        if part.call:
            self._calls += 1
            part = part._replace(call=(part.call[0] or f"call_{self._calls}", *part.call[1:]))
        self.builder.add(reply, part)


def _sections(heading: re.Pattern[str], text: str) -> tuple[str, list[tuple[str, str]]]:
    """The text before the first heading, and each heading with the text under it."""
    opening, *pieces = heading.split(text)
    return opening, list(zip(pieces[::2], pieces[1::2], strict=True))


def _arguments(text: str) -> Json:
    opening, named = _sections(ARGUMENT, text)
    if opening.strip():
        return loads_or_text(dedent(text).strip())
    return {name: value.strip() for name, value in named}
