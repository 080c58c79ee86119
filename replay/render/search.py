"""Finds text in a run as its turns show it. The page's two searches and `show --grep` all come here."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from replay.model.entries import Edit, Request
from replay.model.patterns import TimedPattern
from replay.model.run import Action, Run
from replay.model.turns import Aside, Setup, Turn
from replay.render import words
from replay.render.file_changes import FileChanges
from replay.render.html_text import as_shown, diff_of, fields_as_text, pattern_for, result_as_text
from replay.render.turns import Context, said_in, system_of, texts_in
from replay.secrets.shown import shown_text
from replay.values import Json, dumps, group_by, unescaped

BEFORE_A_HIT, AFTER_A_HIT = 40, 100  # characters
ACROSS_LINES = re.compile(r"\A\(\?[a-z]*s[a-z]*\)|(?<![\\^])\\n")
NAMES_AN_ERROR = re.compile(r"\b(?:[A-Z]\w{0,40}(?:Error|Exception):|(?i:error|fatal):|ERROR\b|FAILED\b)")
ONLY_IN_REQUESTS = ("tools", "settings", "sent")

Line = tuple[str, int, int]  # with the start and the end of the match in it


class Match(NamedTuple):
    """A line that matches, or the lines that one match spans. `call` is a position in the turn.

    `where` is model, system, prompt, added, edit, guard, thinking, text, attachment, call, result or file, or else
    one of ONLY_IN_REQUESTS.
    """

    turn: int
    where: str
    call: int | None
    line: str
    start: int
    end: int


class Hit(NamedTuple):
    """Where a text is first found in a run. `excerpt` is one short line around it."""

    turn: int
    excerpt: str
    is_in_request: bool = False


def find(run: Run, text: str) -> Iterator[Match]:
    """Where a plain text occurs, in any case, and whatever white space stands between its words."""
    return _matches(run, partial(_across_lines, pattern_for(text).search))


def search(run: Run, pattern: TimedPattern) -> Iterator[Match]:
    """A pattern is tried on each line by itself, unless it has a line break or begins with `(?s)`."""
    lines_in = _across_lines if ACROSS_LINES.search(pattern.pattern) else _line_by_line
    return _matches(run, partial(lines_in, pattern.search))


def first_hit(run: Run, text: str) -> Hit | None:
    if (match := next(find(run, text), None)) is None:
        return None
    start, end = max(0, match.start - BEFORE_A_HIT), match.end + AFTER_A_HIT
    excerpt = "…" * (start > 0) + " ".join(match.line[start:end].split()) + "…" * (end < len(match.line))
    return Hit(match.turn, excerpt, match.where in ONLY_IN_REQUESTS)


def cause_of_failure(turn: Turn, error_pattern: str | None) -> str:
    """Where a turn's first failed result last matches the user's pattern, or else last names an error."""
    result = next((call.result or "" for call in turn.calls if call.went_wrong and not call.refused), "")
    text = as_shown(result_as_text(result))
    lines = list(_across_lines(TimedPattern(error_pattern, "--error-pattern").search, text)) if error_pattern else []
    line, start, _ = (lines or [("", 0, 0), *_across_lines(NAMES_AN_ERROR.search, text)])[-1]
    return " ".join(line[start : start + AFTER_A_HIT].split())


def _matches(run: Run, lines_in: Callable[[str], Iterator[Line]]) -> Iterator[Match]:
    texts, found = _RunTexts(run), set[str]()
    for turn in run.turns:
        for where, call, spellings in texts.of(turn):
            for line, start, end in _in_first_that_matches(spellings, lines_in):
                # A request repeats what earlier turns have shown.
                if not (where in ONLY_IN_REQUESTS and line in found):
                    found.add(line)
                    yield Match(turn.number, where, call, line, start, end)


def _in_first_that_matches(spellings: Sequence[str], lines_in: Callable[[str], Iterator[Line]]) -> list[Line]:
    for spelling in filter(None, dict.fromkeys(spellings)):
        for text in _readings(spelling):
            # Taking out escapes can put a secret together.
            if any(lines_in(text)) and (lines := list(lines_in(shown_text(text)))):
                return lines
    return []


def _readings(text: str) -> Iterable[str]:
    """A block shows colours, a line spells out their escapes, and a pattern may ask for what was recorded."""
    if not words.UNSAFE.search(text):
        return [text]
    unix = text.replace("\r\n", "\n")
    return dict.fromkeys((as_shown(text), words.visible(unix), words.visible(text), unix))


def _line_by_line(search: Callable[[str], Any], text: str) -> Iterator[Line]:
    for line in text.removesuffix("\n").split("\n"):
        if found := search(line):
            yield line, found.start(), found.end()


def _across_lines(search: Callable[[str, int], Any], text: str) -> Iterator[Line]:
    at = 0
    while at < len(text) and (found := search(text, at)):
        start = text.rfind("\n", 0, found.start()) + 1
        end = text.find("\n", max(found.end() - 1, found.start()))
        end = len(text) if end < 0 else end
        yield text[start:end], found.start() - start, min(found.end(), end) - start
        at = end + 1


# The texts of a turn, in the order of templates/parts/turn.html.


class _Text(NamedTuple):
    """One part of a turn, in each of the ways in which a view spells it."""

    where: str
    call: int | None
    spellings: Sequence[str]


class _RunTexts:
    """Is asked for each turn in order. What every turn repeats, such as the tools, is given only where it is new."""

    def __init__(self, run: Run) -> None:
        last = len(run.turns)
        self._context, self._files = Context(run), FileChanges(run)
        self._notes: Mapping[int, Sequence[Edit | Action]] = group_by(
            list[Edit | Action]((*run.edits, *run.actions)), lambda note: min(note.turn, last)
        )
        self._models: set[str] = set()
        self._setups: dict[int, Setup] = {}  # the latest of each conversation
        self._requests: set[int] = set()  # by id

    def of(self, turn: Turn) -> Iterator[_Text]:
        notes = self._notes.get(turn.number, ())
        yield from self._opening(turn)
        yield from (_note(note) for note in notes if _comes_first(note))
        yield _Text("thinking", None, [turn.thinking])
        yield _Text("text", None, [turn.text])
        yield from (_Text("call", None, _call(call.name, call.args)) for call in turn.server_calls)
        yield _Text("attachment", None, ["\n".join(turn.attachments)])
        for call in turn.calls:
            yield _Text("call", call.position, _call(call.name, call.args))
            yield _Text("result", call.position, _result(call.result or ""))
        yield from (_note(note) for note in notes if not _comes_first(note))
        for change in self._files.of_turn(turn.number):
            yield _Text("file", None, ["\n".join(change.lines)])
        yield from map(_aside, self._context.closing(turn))
        yield from self._new_in_setup(turn)
        if turn.exchange:
            yield from self._new_in_request(turn.exchange.sent or turn.exchange.request)

    def _opening(self, turn: Turn) -> Iterator[_Text]:
        if turn.model not in self._models:
            self._models.add(turn.model)
            yield _Text("model", None, [turn.model])
        now, before = system_of(turn), self._context.system_before(turn)
        if now != before:
            yield _Text("system", None, [now, diff_of(before, now, 2) if before and now else ""])
        yield _Text("prompt", None, [turn.prompt or ""])
        yield from map(_aside, self._context.opening(turn))

    def _new_in_setup(self, turn: Turn) -> Iterator[_Text]:
        now, before = turn.setup or Setup(), self._setups.get(turn.conversation, Setup())
        self._setups[turn.conversation] = now
        if now.tools != before.tools:
            yield from (_Text("tools", None, _call(name, tool)[::-1]) for name, tool in now.tools.items())
        if now.options != before.options:
            yield _Text("settings", None, _call(now.model, dict(now.options))[::-1])

    def _new_in_request(self, request: Request | None) -> Iterator[_Text]:
        """It may build on requests that were never answered, and so are no turn's."""
        while request is not None and id(request) not in self._requests:
            self._requests.add(id(request))
            for _, text, call in (said for message in request.added for said in said_in(request.api, message)):
                yield _Text("sent", None, _call(call.name, call.args) if call else _result(text))
            request = request.base


def _comes_first(note: Edit | Action) -> bool:
    return note.call is None and (isinstance(note, Edit) or note.moment == "before_turn")


def _note(note: Edit | Action) -> _Text:
    if isinstance(note, Edit):
        return _Text("edit", None, [words.edit_note(note)[1], note.option])
    return _Text("guard", None, [f"{note.guard} {words.VERBS[note.action]}: {note.message}"])


def _aside(aside: Aside) -> _Text:
    return _Text("prompt" if aside.role == "user" else aside.role, None, [aside.text])


def _result(result: str) -> list[str]:
    return [result_as_text(result), unescaped(result), result]


def _call(name: str, args: Json) -> list[str]:
    """A call as `show` prints it, as `show --turn` does, as its texts were before JSON, and as a page has it."""
    named = [f"{key}={dumps(value)}" for key, value in args.items()] if isinstance(args, dict) else [dumps(args)]
    printed = [f"{name}({', '.join(named)})", f"{name} {dumps(args)}"]
    return [*printed, "\n".join(texts_in(args)), f"{name}\n{fields_as_text(args)}"]
