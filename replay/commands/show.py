"""`show`: one run, whole, by turn, searched, by file, as a transcript, or as it is recorded."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from replay.apis.run_builder import EntryReader
from replay.cassette import MAX_LINE_BYTES
from replay.cassette.paths import POLL_SECONDS, drafts_of, is_being_recorded
from replay.cassette.reader import follow_cassette
from replay.commands.options import Options, PathLike, Warn
from replay.errors import InputError, UsageError
from replay.files import is_locked
from replay.importers import split_index
from replay.importers.content import opened
from replay.importers.known import is_cassette
from replay.model.entries import Header
from replay.model.patterns import TimedPattern
from replay.model.prices import Price
from replay.model.run import Run
from replay.render import words
from replay.render.console import Terminal
from replay.render.documents import of_run
from replay.render.file_changes import FileHistory, file_changes, file_history
from replay.render.search import Match, search
from replay.render.terminal import GUTTER, Following, show_file_change, show_run, show_summary, show_turn
from replay.render.transcript import transcript
from replay.render.turns import seen_by
from replay.secrets.shown import shown_document, shown_run
from replay.values import Object, clip, group_by, plural, utf8

MOST_LINES = 3  # of one text
SECONDS_TO_BEGIN = 5.0  # for a recorder that was started a moment ago
SECONDS_TO_REPLACE = 1.0  # for one that has just ended, to put its run in the place of the old cassette


def show(source: PathLike | Run, options: Options, warn: Warn, turn: int | None = None) -> "RunReport":
    """A whole run, or one of its turns in full."""
    run = shown_run(options.load(source, warn))
    if turn and turn > len(run.turns):
        raise UsageError(f"--turn {turn}: {words.name_of(run)} has only {plural(len(run.turns), 'turn')}")
    return RunReport(run, turn, options.price)


def grep(source: PathLike | Run, regex: str, options: Options, warn: Warn) -> "MatchReport":
    """The lines of a run that match."""
    try:
        pattern = TimedPattern(regex, "--grep", re.MULTILINE)
    except ValueError as error:
        raise UsageError(str(error)) from None
    run = shown_run(options.load(source, warn))
    return MatchReport(run, list(search(run, pattern)), options.price)


def changes_to(source: PathLike | Run, file: str, options: Options, warn: Warn) -> "FileReport":
    """What each turn did to one file of the run's workspace."""
    return FileReport(file_history(shown_run(options.load(source, warn)), file))


def transcript_of(source: str, options: Options, warn: Warn, is_for_git: bool) -> Iterator[bytes]:
    """A run's transcript. Git gives up a whole diff if this fails, so it gets any other file's own text."""
    is_foreign = is_for_git and Path(source).is_file() and not is_cassette(source)
    try:
        run = None if is_foreign else shown_run(options.load(source, warn))
    except InputError as error:
        if not (is_for_git and Path(source).is_file()):
            raise
        warn(str(error))
        run = None
    return _own_bytes(source) if run is None else (utf8(f"{line}\n") for line in transcript(run))


def _own_bytes(source: str) -> Iterator[bytes]:
    try:
        with opened(source) as file:
            yield from iter(partial(file.read, 2**20), b"")
    except (InputError, OSError) as error:
        yield utf8(f"{str(error).replace(source, 'this file')}\n")


@dataclass(frozen=True)
class RunReport:
    """A run, or with `turn`, one turn of it."""

    run: Run
    turn: int | None
    price: Price | None

    def to_dict(self) -> Object:
        if self.turn is None:
            return shown_document(of_run(self.run, self.run.turns, self.price))
        turn = self.run.turns[self.turn - 1]
        seen = [{"role": role, "text": text} for role, text in seen_by(turn)]
        files = {name: "\n".join(lines) for _, name, lines in file_changes(self.run, self.turn)}
        return shown_document(of_run(self.run, [turn], self.price) | {"seen": seen, "files": files})

    def show(self, out: Terminal) -> None:
        if self.turn is None:
            show_run(out, self.run, self.price)
        else:
            show_turn(out, self.run, self.run.turns[self.turn - 1], self.price)

    def page(self) -> str:
        from replay.render.run_page import run_page

        return run_page(self.run, self.price, self.turn)


@dataclass(frozen=True)
class MatchReport:
    """The lines of a run that match a pattern."""

    run: Run
    matches: Sequence[Match]
    price: Price | None

    def to_dict(self) -> Object:
        turns = [self.run.turns[number - 1] for number in dict.fromkeys(match.turn for match in self.matches)]
        matches = [match._asdict() for match in self.matches]
        return shown_document(of_run(self.run, turns, self.price) | {"matches": matches})

    def show(self, out: Terminal) -> None:
        _show_matches(out, self.run, self.matches)


@dataclass(frozen=True)
class FileReport:
    """The changes to one file."""

    history: FileHistory

    def to_dict(self) -> Object:
        history = self.history
        return shown_document(
            {
                "file": history.name,
                "there_at_start": history.there_at_start,
                "changes": [{"turn": change.turn, "diff": "\n".join(change.lines)} for change in history.changes],
                "gaps": [{"turn": turn, "reason": reason} for turn, reason in history.gaps.items()],
            }
        )

    def show(self, out: Terminal) -> None:
        _show_file(out, self.history)


# Matches and a file's changes in the terminal.


def _show_matches(out: Terminal, run: Run, matches: Sequence[Match]) -> None:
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
    line = match.line.replace("\n", " ")
    first = 0 if match.end < width else max(match.start - width // 3, 0)
    last = first + width - 2
    before = "…" * bool(first) + line[first : match.start].lstrip()
    return before, line[match.start : min(match.end, last)], line[match.end : last] + "…" * (len(line) > last)


def _show_file(out: Terminal, history: FileHistory) -> None:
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


# Following a recording.


def follow(source: str, options: Options, warn: Warn, out: Terminal) -> None:
    """Print a recording as it grows, until it ends."""
    path = Path(split_index(source)[0])
    file = _being_recorded(path)
    if file is None:
        show(source, options, warn).show(out)
        warn(f"{source} is not being recorded, so there is no more to follow")
        return

    def with_options(header: Header) -> Header:
        error_pattern = options.error_pattern or header.error_pattern
        return header._replace(error_pattern=error_pattern, text_calls=options.text_calls or header.text_calls)

    builder = EntryReader()
    view = Following(out, builder.turn)
    with file:
        out.line((source, "bold"), ("  being recorded", "dim"))
        for entry in follow_cassette(file, source, builder, with_options):
            view.show(entry)
        out.line()
        show_summary(out, builder.run(source), options.price)
        if not _still_has(path, file):
            warn(f"{source} does not hold this run: it was not kept, or was kept under another name")


def _being_recorded(path: Path) -> BinaryIO | None:
    """The file, opened, if a recorder is at work on it."""
    deadline = time.monotonic() + SECONDS_TO_BEGIN
    try:
        while (not path.exists() or (path.is_file() and not path.stat().st_size)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        if not path.is_file():
            return None
        file = next(filter(lambda each: is_being_recorded(str(each)), drafts_of(path)), path).open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path") from None
    if is_locked(file):
        return file
    file.close()
    return None


def _still_has(path: Path, followed: BinaryIO) -> bool:
    """Whether the path has the followed run. The header tells, since late redaction replaces the file."""
    followed.seek(0)
    deadline = time.monotonic() + SECONDS_TO_REPLACE
    try:
        while drafts_of(path) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        with path.open("rb") as file:
            return file.readline(MAX_LINE_BYTES) == followed.readline(MAX_LINE_BYTES)
    except OSError:
        return False
