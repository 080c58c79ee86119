"""`show`: one run, searched or by file."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from replay.model.patterns import TimedPattern
from replay.model.run import Run, Turn
from replay.render.console import Terminal
from replay.render.file_changes import FileHistory
from replay.render.terminal import GUTTER, show_file_change
from replay.values import Json, clip, dumps, group_by, plural

# Finds the lines of a run that match a pattern.

BEFORE_A_HIT, AFTER_A_HIT = 40, 100  # characters


class Match(NamedTuple):
    """`where` is prompt, thinking, text, call or result. `call` is a position in the turn, as in an action."""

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


def first_hit(run: Run, text: str) -> Hit | None:
    """The text is taken as it is, in any case."""
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    for turn in run.turns:
        for spelling in (each for _, _, spellings in _parts(turn) for each in spellings):
            if found := pattern.search(spelling):
                start, end = max(0, found.start() - BEFORE_A_HIT), found.end() + AFTER_A_HIT
                excerpt = " ".join(spelling[start:end].split())
                return Hit(turn.number, "…" * (start > 0) + excerpt + "…" * (end < len(spelling)))
    return None


def search(run: Run, pattern: TimedPattern) -> Iterator[Match]:
    for turn in run.turns:
        for where, call, spellings in _parts(turn):
            for text in spellings:
                lines = (line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")) if text else ()
                hits = [(line, found.span()) for line in lines if (found := pattern.search(line))]
                yield from (Match(turn.number, where, call, line, *span) for line, span in hits)
                if hits:
                    break


def _parts(turn: Turn) -> Iterator[tuple[str, int | None, list[str]]]:
    """Each part of a turn, with the ways in which it may be spelt."""
    yield "prompt", None, [turn.prompt or ""]
    yield "thinking", None, [turn.thinking]
    yield "text", None, [turn.text]
    for server_call in turn.server_calls:
        yield "call", None, _spellings(server_call.name, server_call.args)
    for call in turn.calls:
        yield "call", call.position, _spellings(call.name, call.args)
        yield "result", call.position, [call.result or ""]


def _spellings(name: str, args: Json) -> list[str]:
    """A call as `show` prints it, as `show --turn` does, and as its texts were before JSON escaped them."""
    named = [f"{key}={dumps(value)}" for key, value in args.items()] if isinstance(args, dict) else [dumps(args)]
    return [f"{name}({', '.join(named)})", f"{name} {dumps(args)}", "\n".join(_texts_in(args))]


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


# Parts of a run in the terminal: the lines that match a pattern, or the changes to one file.

MOST_LINES = 3  # of one text


def show_matches(out: Terminal, run: Run, matches: Sequence[Match]) -> None:
    by_turn = group_by(matches, lambda match: match.turn)
    for number, in_turn in by_turn.items():
        margin = f"{number:>{GUTTER - 1}} "
        for (where, call), lines in group_by(in_turn, lambda match: (match.where, match.call)).items():
            of_call = where == "result" and call is not None
            label = f"result of {clip(run.turns[number - 1].calls[call or 0].name, 30)}: " if of_call else f"{where}: "
            for match in lines[:MOST_LINES]:
                before, found, after = _around(match, max(out.width - GUTTER - len(label), 30))
                out.line((margin, "bold"), (label, "cyan"), before, (found, "bold red"), after)
                margin = " " * GUTTER
            if len(lines) > MOST_LINES:
                out.line((f"{margin}... and {plural(len(lines) - MOST_LINES, 'more line')}", "dim"))
    if by_turn:
        out.line()
    out.line((f"Found in {len(by_turn) or 'none'} of {plural(len(run.turns), 'turn')}.", "bold"))


def _around(match: Match, width: int) -> tuple[str, str, str]:
    """What comes before a match, the match and what follows, cut so that the match is in sight."""
    line = match.line
    first = 0 if match.end < width else max(match.start - width // 3, 0)
    last = first + width - 2
    before = "…" * bool(first) + line[first : match.start].lstrip()
    return before, line[match.start : min(match.end, last)], line[match.end : last] + "…" * (len(line) > last)


def show_file(out: Terminal, history: FileHistory) -> None:
    for change in history.changes:
        out.line((f"Turn {change.turn}", "bold underline"))
        show_file_change(out, change)
        out.line()
    start = "was there at the start" if history.there_at_start else "was not there at the start"
    changed = f"changed in {plural(len(history.changes), 'turn')}" if history.changes else "never changed"
    out.line((f"{history.name} {start}, and {changed}.", "bold"))
    for reason, turns in group_by(history.gaps, history.gaps.get).items():
        which = f"turn {turns[0]}" + (f" and {len(turns) - 1} more" if turns[1:] else "")
        out.line((f"The files of {which} were not kept, so a change may be missing or late: {reason}", "yellow"))
