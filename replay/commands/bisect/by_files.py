"""Finds the turn whose changes to the workspace made a check start to fail. No model is needed."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from replay.commands.judging import BROKEN_OFF, CASSETTE_VARIABLE, Grade, Scrub, run_check
from replay.commands.many_forks import remove_copy
from replay.errors import UsageError
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.runner.workspace import Workspace
from replay.secrets.redaction import known_secrets

MOST_LOOKS_FOR_A_PASS = 32


class FileFinding(NamedTuple):
    """`suspects` are the turns that may have broken the check: one, unless it could not tell about some."""

    suspects: list[int]
    grades: dict[int, Grade]  # by the turn after which the files were checked. 0 is the start
    states: list[int]  # the start, and each turn that changed something

    @property
    def turn(self) -> int | None:
        return self.suspects[0] if len(self.suspects) == 1 else None


def bisect_files(run: Run, check: str, told: Callable[[int, Grade], None]) -> FileFinding:
    snapshots = run.all(Snapshot)
    if not snapshots:
        raise UsageError(f"--files: {run.source} holds no files. Record the run with --workspace DIR")
    secrets = known_secrets()
    secrets.add(run.secrets)

    def grade_after(turn: int) -> Grade:
        grade = _checked(run, snapshots, turn, check, secrets.scrub)
        if grade is BROKEN_OFF:
            raise KeyboardInterrupt
        told(turn, grade)
        return grade

    return search(sorted({0, *(snapshot.turn for snapshot in snapshots)}), grade_after)


def _checked(run: Run, snapshots: Sequence[Snapshot], turn: int, check: str, scrub: Scrub) -> Grade:
    """Each check gets a copy of its own, so what it leaves behind does not reach the next."""
    copy = Workspace.copy_of(snapshots)
    try:
        copy.restore(turn)
        if copy.gap:
            return Grade(None, f"the files were not kept: {copy.gap.gap}")
        return run_check(check, copy.root, {CASSETTE_VARIABLE: str(Path(run.source).absolute())}, scrub)
    finally:
        remove_copy(copy.root)


def search(states: list[int], grade_after: Callable[[int], Grade]) -> FileFinding:
    """Halve between a state that passes and a later one that fails, stepping round those that cannot be told."""
    grades: dict[int, Grade] = {}

    def passes(at: int) -> bool | None:
        if states[at] not in grades:
            grades[states[at]] = grade_after(states[at])
        return grades[states[at]].good

    bad = next((at for at in reversed(range(len(states))) if passes(at) is not None), None)
    if bad is None or passes(bad):
        return FileFinding([], grades, states)
    # An agent often starts from a failing check, so it may have passed only for a while.
    looks = [0, *_middles(0, bad)][:MOST_LOOKS_FOR_A_PASS]
    good = next((at for at in looks if passes(at)), None)
    if good is None:
        return FileFinding([], grades, states)
    while (middle := next((at for at in _middles(good, bad) if passes(at) is not None), None)) is not None:
        good, bad = (middle, bad) if passes(middle) else (good, middle)
    return FileFinding(states[good + 1 : bad + 1], grades, states)


def _middles(low: int, high: int) -> Iterator[int]:
    """The numbers between two: the middle one, then the middle of each half, and so on."""
    spans = deque([(low, high)])
    while spans:
        low, high = spans.popleft()
        if high - low > 1:
            middle = (low + high) // 2
            yield middle
            spans += [(middle, high), (low, middle)]
