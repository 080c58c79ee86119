"""Finds the turn whose changes to the workspace made a check start to fail. No model is needed."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count

from replay.commands.agents import Caller
from replay.commands.forking.judging import Grade
from replay.commands.forking.ledger import Ledger
from replay.commands.forking.regrading import check_recorded
from replay.errors import BrokenSetup, UsageError
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.render import words
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.file_changes import file_changes
from replay.render.report import Report
from replay.runner.unrecorded_files import UnrecordedFiles
from replay.secrets.shown import shown_text
from replay.values import Object, plural

MOST_LOOKS_FOR_A_PASS = 32
LINES_SHOWN = 40
# After a change to any of these, run benchmarks/flaky_check_simulation.py.
CONFIRMING_RUNS = 6  # on each side of the turn
LEAD = 4  # once a check is known to be flaky, a state passes or fails when that is so many runs ahead
MOST_RUNS = 20  # on one state
STEADY_RUNS = 10  # a flaky check names a turn only if it gives one answer so many times on one side of it


@dataclass(frozen=True)
class FileFinding:
    """`suspects` are the turns that may have broken the check: one, unless it could not tell about some."""

    suspects: list[int]
    runs: Mapping[int, Sequence[Grade]]  # by the turn after which the files were checked. 0 is the start
    states: list[int]  # the start, and each turn that changed something

    @property
    def turn(self) -> int | None:
        return self.suspects[0] if len(self.suspects) == 1 else None

    @property
    def grades(self) -> dict[int, Grade]:
        """The commonest grade of each state that was checked."""
        return {turn: _commonest(runs) for turn, runs in self.runs.items()}

    @property
    def flaky(self) -> list[int]:
        """The states on which the check both passed and failed."""
        return [turn for turn, runs in sorted(self.runs.items()) if _is_mixed(runs)]


def bisect_files(
    run: Run, check: str, caller: Caller, unrecorded: UnrecordedFiles | None, ledger: Ledger | None = None
) -> "FileBisectReport":
    snapshots = run.all(Snapshot)
    if not snapshots:
        raise UsageError(
            f"--files makes no forks, and {run.source} holds no files to check. Record the run with --workspace DIR"
        )
    states, numbers = sorted({0, *(snapshot.turn for snapshot in snapshots)}), count(1)
    broken: list[Grade] = []
    warn_once = cache(caller.warn)  # each copy lacks the same
    if ledger:
        ledger.about["states"] = states

    def grade_after(turn: int) -> Grade:
        grade = check_recorded(run, turn, check, caller._replace(warn=warn_once), unrecorded)
        if grade.is_of_a_broken_check:  # which a turn may have caused, as by importing what is not there
            grade = Grade(False, grade.why)
            broken.append(grade)
        caller.tell(f"the files {_when(turn)}: {grade.in_words()}")
        if ledger:
            ledger.add(f"check-{next(numbers):03}", grade, {"turn": turn})
        return grade

    found = search(states, grade_after)
    if broken and not any(map(_passes, found.runs.values())):
        raise BrokenSetup(f"there is no answer, because the check never passed: {broken[0].why}")
    calls = [str(call) for call in run.turns[found.turn - 1].calls] if found.turn else []
    changes = file_changes(run, found.turn) if found.turn else []
    lines = [line for change in changes for line in change.lines][:LINES_SHOWN]
    report = FileBisectReport(found.suspects, found.runs, states, run, calls, lines)
    if ledger:
        ledger.conclude({"summary": report.headline(), "suspects": found.suspects, "calls": calls, "changes": lines})
    return report


def report_in(ledger: Ledger) -> "FileBisectReport":
    """The report of the search in a folder, as far as it got."""
    about, verdict = ledger.about, ledger.verdict or {"suspects": [], "calls": [], "changes": []}
    runs: dict[int, list[Grade]] = {}
    for each in ledger.forks.values():
        runs.setdefault(int(each.facts["turn"]), []).append(each.grade)
    return FileBisectReport(
        list(map(int, verdict["suspects"])),
        runs,
        list(map(int, about["states"])),
        Run((), str(about["source"]), int(about["index"])),
        list(map(str, verdict["calls"])),
        list(map(str, verdict["changes"])),
        is_finished=ledger.verdict is not None,
    )


def search(states: list[int], grade_after: Callable[[int], Grade]) -> FileFinding:
    """Halve, and check again what the answer rests on. If the check contradicts itself, halve again by its majority."""
    runs: dict[int, list[Grade]] = {}

    def run_until(at: int, enough: Callable[[list[Grade]], bool]) -> list[Grade]:
        grades = runs.setdefault(states[at], [])
        while not grades or not (enough(grades) or len(grades) >= MOST_RUNS or grades[0].good is None):
            grades.append(grade_after(states[at]))
        return grades

    def once(at: int) -> bool | None:
        return run_until(at, lambda grades: True)[0].good

    def by_majority(at: int) -> bool | None:
        lead = _lead(run_until(at, lambda grades: abs(_lead(grades)) >= LEAD))
        return lead > 0 if abs(lead) >= LEAD else None

    def is_steady(at: int, times: int) -> bool:
        return not _is_mixed(run_until(at, lambda grades: len(grades) >= times or _is_mixed(grades)))

    good, bad = _halve(len(states), once)
    # With no pass, the start is where a lone failure is likeliest to have hidden one.
    if not all(is_steady(at, CONFIRMING_RUNS) for at in (bad, good or 0) if at is not None):
        good, bad = _halve(len(states), by_majority)
        if good is not None and bad is not None and not (is_steady(bad, STEADY_RUNS) or is_steady(good, STEADY_RUNS)):
            good = None
    return FileFinding([] if good is None or bad is None else states[good + 1 : bad + 1], runs, states)


def _halve(states: int, passes: Callable[[int], bool | None]) -> tuple[int | None, int | None]:
    """A state that passes, and the next that fails, stepping round those that cannot be told. Either may be lacking."""
    bad = next((at for at in reversed(range(states)) if passes(at) is not None), None)
    if bad is None or passes(bad):
        return bad, None
    # An agent often starts from a failing check, so it may have passed only for a while.
    looks = [0, *_middles(0, bad)][:MOST_LOOKS_FOR_A_PASS]
    good = next((at for at in looks if passes(at)), None)
    if good is None:
        return None, bad
    while (middle := next((at for at in _middles(good, bad) if passes(at) is not None), None)) is not None:
        good, bad = (middle, bad) if passes(middle) else (good, middle)
    return good, bad


def _middles(low: int, high: int) -> Iterator[int]:
    """The numbers between two: the middle one, then the middle of each half, and so on."""
    spans = deque([(low, high)])
    while spans:
        low, high = spans.popleft()
        if high - low > 1:
            middle = (low + high) // 2
            yield middle
            spans += [(middle, high), (low, middle)]


def _lead(grades: Sequence[Grade]) -> int:
    """The passes less the failures."""
    return sum(1 if grade.good else -1 for grade in grades if grade.good is not None)


def _is_mixed(grades: Sequence[Grade]) -> bool:
    return {True, False} <= {grade.good for grade in grades}


def _commonest(grades: Sequence[Grade]) -> Grade:
    return next((grade for grade in grades if grade.good is (_lead(grades) > 0)), grades[0])


def _passes(grades: Sequence[Grade]) -> int:
    return sum(bool(grade.good) for grade in grades)


def _when(turn: int) -> str:
    return f"after turn {turn}" if turn else "at the start"


@dataclass(frozen=True, repr=False)
class FileBisectReport(FileFinding, Report):
    """What `bisect --files` found in a run."""

    tape: Run
    calls: Sequence[str]  # of the turn that broke the check
    changed_lines: Sequence[str]  # the start of that turn's changes, as a diff
    is_finished: bool = True

    @property
    def exit_status(self) -> int:
        return 0 if self.suspects else 1

    def headline(self) -> str:
        grades = self.grades
        if not self.is_finished:
            return f"The search is not finished. The check was run on {plural(len(grades), 'state')} of the files."
        if self.turn is not None:
            return f"Turn {self.turn}'s changes made the check fail: {grades[self.turn].why}."
        if self.suspects:
            turns = ", ".join(map(str, self.suspects))
            return f"One of the turns {turns} made the check fail. It could not tell about the files between them."
        if self.flaky:
            return "No turn can be named, because the check is flaky."
        if any(grade.good for grade in grades.values()):
            return "The check passes on the last files that it can judge, so there is no turn to find."
        if all(grade.good is None for grade in grades.values()):
            return "The check could not tell about the files of any turn."
        looked = f"{len(grades):,} of the {plural(len(self.states), 'state')} of the files"
        return f"The check never passed, not even at the start. It was run on {looked}."

    def evidence(self) -> str | None:
        """How the check did on both sides of the suspects."""
        if not self.suspects:
            return None
        sides = (self.states[self.states.index(self.suspects[0]) - 1], self.suspects[-1])
        return f"It passed {', and '.join(map(self._score, sides))}."

    def flaky_line(self) -> str | None:
        if not self.flaky:
            return None
        return f"The check is flaky: on the very same files, it passed {self._score(self.flaky[0])}."

    def _score(self, turn: int) -> str:
        return f"{_passes(self.runs[turn])} of {plural(len(self.runs[turn]), 'time')} {_when(turn)}"

    def to_dict(self) -> Object:
        """What `--json` prints: the keys of any bisect, in which a check of the files after a turn counts as a fork."""
        share = 1 / len(self.suspects) if self.suspects else 0
        turns = [
            {
                "turn": turn,
                "probability": share if turn in self.suspects else 0,
                "forks": len(self.runs.get(turn, ())),
                "good": _passes(self.runs.get(turn, ())),
            }
            for turn in self.states
        ]
        return as_printed(
            {
                "turn": self.turn,
                "probability": share,
                "forks": sum(map(len, self.runs.values())),
                "flaky": bool(self.flaky),
                "turns": turns,
                "summary": self.headline(),
            }
        )

    def show(self, out: Terminal) -> None:
        out.line((self.headline(), "bold"))
        if evidence := self.evidence():
            out.line(evidence)
        if flaky := self.flaky_line():
            out.line((flaky, "yellow"))
        for call in self.calls:
            out.line(f"  {call}")
        for line in self.changed_lines:
            out.block(line, style={"+": "green", "-": "red"}.get(line[:1], ""))
        if self.turn:
            out.line((f"To see all of it: {words.show_command(self.tape.source)} --turn {self.turn}", "dim"))

    def page(self) -> str:
        from replay.render.html import page_templates

        return page_templates().get_template("bisect_files.html").render(report=self)

    def __repr__(self) -> str:
        return f"<Bisect of files: {shown_text(self.headline())}>"
