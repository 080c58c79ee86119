"""What each turn changed in the workspace."""

import difflib
import posixpath
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from typing import NamedTuple

from replay.errors import UsageError
from replay.model.entries import File, Snapshot
from replay.model.run import Run, header_of
from replay.values import plural

CONTEXT_LINES = 2
MOST_FOR_DIFFLIB = 5000  # lines. Its diffs read best, and it takes minutes on a long file whose lines repeat
MOST_WORK = 10**10  # lines times differences


class FileChange(NamedTuple):
    turn: int
    name: str
    lines: list[str]  # a heading, then a unified diff


class FileHistory(NamedTuple):
    name: str
    there_at_start: bool
    changes: list[FileChange]
    gaps: dict[int, str]  # the turns whose files could not be kept, and why


def file_history(run: Run, path: str) -> FileHistory:
    """What became of one file. `path` is relative to the workspace, or is where the file was when it was recorded."""
    snapshots, workspace = run.all(Snapshot), header_of(run).workspace
    if not snapshots:
        raise UsageError(f"--file: {run.source} has no workspace. Record with --workspace DIR to keep its files")
    name = posixpath.normpath(path)
    if workspace:
        name = name.removeprefix(workspace.rstrip("/") + "/")
    names = sorted({each for snapshot in snapshots for each in snapshot.files})
    gaps = {snapshot.turn: snapshot.gap for snapshot in snapshots if snapshot.gap}
    if name not in names:
        hint = f"Not all files were kept: {next(iter(gaps.values()))}" if gaps else _hint(name, names)
        raise UsageError(f"--file: {path!r} is no file in the workspace of {run.source}. {hint}")
    there_at_start = any(snapshot.files.get(name) for snapshot in snapshots if snapshot.turn == 0)
    return FileHistory(name, there_at_start, list(file_changes(run, only=name)), gaps)


def _hint(name: str, names: list[str]) -> str:
    if inside := [each for each in names if name == "." or each.startswith(f"{name}/")]:
        return f"It is a folder; name a file in it, such as {inside[0]}"
    same_name = [each for each in names if posixpath.basename(each) == posixpath.basename(name)]
    if near := same_name or difflib.get_close_matches(name, names, 1):
        return f"Did you mean {near[0]}?"
    return "Give its path from the top of the workspace"


class FileChanges:
    """Each file that a turn changed, beside what it was before. A diff is made only when it is asked for."""

    def __init__(self, run: Run) -> None:
        self.by_turn: dict[int, list[tuple[str, File | None, File | None]]] = {}
        before: dict[str, File | None] = {}
        for snapshot in run.all(Snapshot):
            if snapshot.turn:
                pairs = [(name, before.get(name), file) for name, file in snapshot.files.items()]
                self.by_turn.setdefault(snapshot.turn, []).extend(pairs)
            before |= snapshot.files

    def of_turn(self, turn: int, only: str | None = None) -> Iterator[FileChange]:
        for name, before, after in self.by_turn.get(turn, ()):
            if only in (None, name):
                yield FileChange(turn, name, _file_diff(name, before, after))


def file_changes(run: Run, turn: int | None = None, only: str | None = None) -> Iterator[FileChange]:
    """The changes of one turn, or of all, and to the file named by `only`, or to all."""
    changes = FileChanges(run)
    for number in changes.by_turn if turn is None else [turn]:
        yield from changes.of_turn(number, only)


def _file_diff(name: str, before: File | None, after: File | None) -> list[str]:
    head = f"{name}: {'created' if before is None else 'deleted' if after is None else 'changed'}"
    try:
        old, new = (file.content.decode().splitlines() if file else [] for file in (before, after))
    except UnicodeDecodeError:
        return [f"{head} (binary, {plural(after.size if after else 0, 'byte')})"]
    if before and after and old == new:
        mode = "made executable" if after.executable else "no longer executable"
        return [f"{head} ({mode if before.content == after.content else 'only its line endings'})"]
    return [head, *unified_diff(old, new)]


# A unified diff of two lists of lines, in a time that stays short however long they are.


def unified_diff(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    is_short = max(len(old), len(new)) <= MOST_FOR_DIFFLIB
    matcher = SequenceMatcher(None, old, new) if is_short else _LongMatcher(old, new)
    for hunk in matcher.get_grouped_opcodes(CONTEXT_LINES):
        first, last = hunk[0], hunk[-1]
        yield f"@@ -{_lines(first[1], last[2])} +{_lines(first[3], last[4])} @@"
        for kind, old_start, old_end, new_start, new_end in hunk:
            if kind == "equal":
                yield from (f" {line}" for line in old[old_start:old_end])
            else:
                yield from (f"-{line}" for line in old[old_start:old_end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _lines(start: int, end: int) -> str:
    """A hunk's first line and its length. An empty one names the line before it."""
    if end == start:
        return f"{start},0"
    return str(end) if end == start + 1 else f"{start + 1},{end - start}"


class _LongMatcher(SequenceMatcher[str]):
    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        numbers: dict[str, int] = {}
        self._old, self._new = ([numbers.setdefault(line, len(numbers)) for line in lines] for lines in (old, new))

    def get_matching_blocks(self) -> list[Match]:
        from rapidfuzz.distance import Levenshtein, Postfix, Prefix

        old, new = self._old, self._new
        most = MOST_WORK // max(len(old), len(new))
        if (differences := Levenshtein.distance(old, new, score_cutoff=most, score_hint=1)) <= most:
            blocks = Levenshtein.editops(old, new, score_hint=differences).as_matching_blocks()
            return [Match(block.a, block.b, block.size) for block in blocks]
        # Too many to align, so all from the first difference to the last is one change.
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        return [Match(0, 0, head), Match(len(old) - tail, len(new) - tail, tail), Match(len(old), len(new), 0)]
