"""Finds the turn whose changes to the workspace made a check start to fail. No model is needed."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from replay.commands.agents import Caller
from replay.commands.forking.judging import BROKEN_OFF, CASSETTE_VARIABLE, Grade, run_check
from replay.commands.printed import Scrub
from replay.errors import UsageError
from replay.files import remove_folder
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.render import words
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.file_changes import file_changes
from replay.runner.workspace import Workspace
from replay.secrets.redaction import known_secrets
from replay.secrets.shown import shown_text
from replay.values import Object, plural

MOST_LOOKS_FOR_A_PASS = 32
LINES_SHOWN = 40


@dataclass(frozen=True)
class FileFinding:
    """`suspects` are the turns that may have broken the check: one, unless it could not tell about some."""

    suspects: list[int]
    grades: dict[int, Grade]  # by the turn after which the files were checked. 0 is the start
    states: list[int]  # the start, and each turn that changed something

    @property
    def turn(self) -> int | None:
        return self.suspects[0] if len(self.suspects) == 1 else None


def bisect_files(run: Run, check: str, caller: Caller) -> "FileBisectReport":
    snapshots = run.all(Snapshot)
    if not snapshots:
        raise UsageError(f"--files: {run.source} holds no files. Record the run with --workspace DIR")
    secrets = known_secrets()
    secrets.add(run.secrets)

    def grade_after(turn: int) -> Grade:
        grade = _checked(run, snapshots, turn, check, secrets.scrub, caller)
        if grade is BROKEN_OFF:
            raise KeyboardInterrupt
        caller.tell(f"the files {f'after turn {turn}' if turn else 'at the start'}: {grade.in_words()}")
        return grade

    found = search(sorted({0, *(snapshot.turn for snapshot in snapshots)}), grade_after)
    return FileBisectReport(found.suspects, found.grades, found.states, run)


def _checked(run: Run, snapshots: Sequence[Snapshot], turn: int, check: str, scrub: Scrub, caller: Caller) -> Grade:
    """Check the files after a turn, in a fresh copy, so that what one check leaves does not reach the next."""
    copy = Workspace.copy_of(snapshots)
    try:
        copy.restore(turn)
        if copy.gap:
            return Grade(None, f"the files were not kept: {copy.gap.gap}")
        return run_check(
            check, copy.root, {CASSETTE_VARIABLE: str(Path(run.source).absolute())}, scrub, caller.interruption
        )
    finally:
        remove_folder(copy.root)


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


@dataclass(frozen=True, repr=False)
class FileBisectReport(FileFinding):
    """What `bisect --files` found in a run."""

    tape: Run

    @property
    def exit_status(self) -> int:
        return 0 if self.suspects else 1

    def headline(self) -> str:
        grades = self.grades
        if self.turn is not None:
            return f"Turn {self.turn}'s changes made the check fail: {grades[self.turn].why}."
        if self.suspects:
            turns = ", ".join(map(str, self.suspects))
            return f"One of the turns {turns} made the check fail. It could not tell about the files between them."
        if any(grade.good for grade in grades.values()):
            return "The check passes on the last files that it can judge, so there is no turn to find."
        if all(grade.good is None for grade in grades.values()):
            return "The check could not tell about the files of any turn."
        looked = f"{len(grades):,} of the {plural(len(self.states), 'state')} of the files"
        return f"The check never passed, not even at the start. It was run on {looked}."

    def calls(self) -> list[str]:
        """The calls of the turn that broke the check."""
        return [str(call) for call in self.tape.turns[self.turn - 1].calls] if self.turn else []

    def changed_lines(self) -> list[str]:
        """The start of that turn's changes, as a diff."""
        changes = file_changes(self.tape, self.turn) if self.turn else []
        return [line for change in changes for line in change.lines][:LINES_SHOWN]

    def to_dict(self) -> Object:
        """What `--json` prints: the keys of any bisect, in which a check of the files after a turn counts as a fork."""
        share = 1 / len(self.suspects) if self.suspects else 0
        turns = [
            {
                "turn": turn,
                "probability": share if turn in self.suspects else 0,
                "forks": int(turn in self.grades),
                "good": int(turn in self.grades and bool(self.grades[turn].good)),
            }
            for turn in self.states
        ]
        return as_printed(
            {
                "turn": self.turn,
                "probability": share,
                "forks": len(self.grades),
                "turns": turns,
                "summary": self.headline(),
            }
        )

    def show(self, out: Terminal) -> None:
        out.line((self.headline(), "bold"))
        for call in self.calls():
            out.line(f"  {call}")
        for line in self.changed_lines():
            out.block(line, style={"+": "green", "-": "red"}.get(line[:1], ""))
        if self.turn:
            out.line((f"To see all of it: {words.show_command(self.tape.source)} --turn {self.turn}", "dim"))

    def _repr_html_(self) -> str:
        from replay.render.html import notebook_frame, page_templates

        return notebook_frame(page_templates().get_template("bisect_files.html").render(report=self))

    def __repr__(self) -> str:
        return f"<Bisect of files: {shown_text(self.headline())}>"
