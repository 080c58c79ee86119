"""The record of a folder of forks: the settings, each grade as it is given, and the verdict.

It is one file of JSON lines, which grows by a line for each fork, so a command that is killed loses no grade.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

from replay.cassette.paths import LEDGER, cannot_write
from replay.commands.agents import Caller
from replay.commands.forking.fingerprints import Fingerprints
from replay.commands.forking.judging import Grade
from replay.commands.forking.regrading import Evidence, evidence_left_by, graded_again
from replay.commands.options import Options, flag_for
from replay.engine.outcome import Outcome
from replay.errors import BrokenSetup, InputError, UsageError
from replay.files import written_whole
from replay.model.run import Run
from replay.secrets.shown import shown_document
from replay.values import SHAPE_ERRORS, Json, Object, canonical, loads, plural, shape_problem, utf8

LEDGER_FORMAT = 1
OLD_INDEX = "bisect.json"
ELSEWHERE = "Name another folder with -o"
# The options that decide how a fork goes. Limits on the number of forks and on their cost may change at any time.
DECIDING = ("at", "model", "append_system", "control", "fork_turns", "tools", "hooks", "error_pattern", "text_calls")

Kind = Literal["bisection", "bisection of files", "experiment", "experiment on many runs"]


class Graded(NamedTuple):
    """A fork in the ledger. `facts` are whatever else its command wants to know of it later."""

    grade: Grade
    facts: Object
    evidence: Evidence | None = None  # what a changed check can grade it by


class Ledger:
    """What is known of the forks in `folder`.

    `question` is what forks must share to count together, and `about` is what else a report needs. `forks` go by the
    names of their cassettes within the folder. `verdict` is None unless a command concluded after the last fork.
    """

    def __init__(self, folder: Path, kind: Kind, question: Object, about: Object) -> None:
        self.folder, self.kind, self.question, self.about = folder, kind, question, about
        self.forks: dict[str, Graded] = {}
        self.verdict: Object | None = None
        self._files = Fingerprints()
        self._is_written = False

    @property
    def path(self) -> Path:
        return self.folder / LEDGER

    def add(self, name: str, grade: Grade, facts: Object, outcome: Outcome | None = None) -> None:
        """Keep a grade, in place of any earlier one of that name. With its `outcome`, a fork can be graded again."""
        self._note_what_forks_wrote()
        has_files = bool(self.question.get("command"))
        evidence = evidence_left_by(outcome, grade, has_files) if outcome else None
        fork = Graded(Grade(grade.good, _redacted(grade.why)), _redacted(facts), evidence)
        self._append(_line_for(name, fork))
        self.forks[name], self.verdict = fork, None

    def begin(self) -> None:
        """Write the settings, although there may be no fork to keep."""
        self._append()

    def conclude(self, verdict: Object) -> None:
        """Keep what the forks came to. Where there are none, nothing is written."""
        if self.forks:
            self.verdict = _redacted(verdict)
            self._append({"verdict": self.verdict})

    @contextmanager
    def understood(self) -> Iterator[None]:
        """A block that takes `about`, `facts` or `verdict` apart. A wrong shape there becomes one clear message."""
        try:
            yield
        except SHAPE_ERRORS as error:
            raise InputError(f"{self.path} is damaged: {shape_problem(error)}") from None

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The ledger in a folder, if it has one."""
        path, ledger, number = folder / LEDGER, None, 0
        if not path.exists():
            if (folder / OLD_INDEX).exists():
                raise InputError(
                    f"{folder} is from an older replay, which did not keep the check or the agent that its grades are "
                    f"for. They are in {folder / OLD_INDEX}. To search again, name another folder with -o"
                )
            return None
        try:
            with path.open("rb") as file:
                for number, line in enumerate(file, 1):  # noqa: B007  # the message below names the line
                    if ledger is None and line.strip():
                        ledger = cls._begun_by(folder, loads(line))
                    elif ledger and line.strip() and not _is_torn(line):
                        ledger._take(loads(line))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        except SHAPE_ERRORS as error:
            cause = "it is not JSON" if isinstance(error, json.JSONDecodeError) else shape_problem(error)
            raise InputError(f"{path} cannot be read at line {number}: {cause}") from None
        if ledger is None:
            raise InputError(f"{path} cannot be read: it is empty")
        return ledger

    @classmethod
    def _begun_by(cls, folder: Path, line: Json) -> Self:
        match line:
            case {"ledger": int(version)} if version > LEDGER_FORMAT:
                raise ValueError("it is from a newer replay, so upgrade this one")
            case {"kind": kind, "question": dict(question), "about": dict(about)} if kind in get_args(Kind):
                return cls(folder, kind, question, about)
        raise ValueError("it does not start with the settings")

    def _take(self, line: Json) -> None:
        match line:
            case {"fork": str(name), "good": bool() | None as good, "why": str(why), "facts": dict(facts)}:
                if Path(name).is_absolute() or ".." in Path(name).parts:
                    raise ValueError("its fork is outside the folder")
                evidence = line.get("evidence")
                self.forks[name] = Graded(Grade(good, why), facts, evidence if evidence in get_args(Evidence) else None)
                self.verdict = None
            case {"verdict": dict(verdict)}:
                self.verdict = verdict
            case {"files": {"agent": dict(agent), "check": dict(check)}}:
                self._files = Fingerprints(agent, check, self._files.written)
            case {"written_by_forks": list(names)}:
                self._files.written.update(map(str, names))
            case _:
                raise ValueError('it is no verdict, and no "fork" with a "good" of true, false or null and a "why"')

    def _note_what_forks_wrote(self, to_the_end: bool = False) -> None:
        if names := self._files.newly_written(to_the_end):
            self._append({"written_by_forks": names})

    def _append(self, *lines: Object) -> None:
        try:
            if not self._is_written:  # afresh, which also drops a line that a kill has torn
                with written_whole(self.path) as file:
                    file.writelines(map(_encoded, self._lines()))
                self._is_written = True
            with self.path.open("ab") as file:
                file.write(b"".join(map(_encoded, lines)))
        except OSError as error:
            raise cannot_write(self.path, error) from None

    def _lines(self) -> Iterator[Object]:
        yield {"ledger": LEDGER_FORMAT, "kind": self.kind, "question": self.question, "about": self.about}
        yield {"written_by_forks": sorted(self._files.written)}
        yield {"files": {"agent": self._files.agent, "check": self._files.check}}
        yield from (_line_for(name, fork) for name, fork in self.forks.items())

    def _carry_on_from(self, earlier: "Ledger", options: Options, caller: Caller) -> None:
        """Take over the earlier forks, but no grade that a change since then may have made wrong."""
        differing = [name for name in self.question | earlier.question if not self._agrees(earlier, name)]
        self._files.written |= earlier._files.written
        agent, check = self._files.changed_since(earlier._files)
        judged = [fork for fork in earlier.forks.values() if fork.grade.good is not None]
        if earlier.kind != self.kind or differing or agent:
            if not judged:
                return  # they say nothing, and this change may be what mends that
            if earlier.kind != self.kind:
                raise UsageError(f"the forks in {self.folder} belong to another kind of command. {ELSEWHERE}")
            if differing:
                raise UsageError(f"the forks in {self.folder} were made for another {differing[0]}. {ELSEWHERE}")
            raise UsageError(
                f"the agent has changed since the forks in {self.folder} were made ({_some(agent)}). {ELSEWHERE}"
            )
        self.forks = dict(earlier.forks)
        if not check:
            return
        changed = f"the check has changed since the forks in {self.folder} were graded ({_some(check)})"
        if not all(fork.evidence for fork in judged):
            raise UsageError(f"{changed}, and their files were not kept to grade them again. {ELSEWHERE}")
        again = {name: fork for name, fork in self.forks.items() if fork.evidence}
        caller.warn(f"{changed}, so it is run again on {plural(len(again), 'fork')}, which costs nothing")
        for name, fork in again.items():
            assert fork.evidence is not None
            self.forks[name] = fork._replace(grade=graded_again(self.folder / name, fork.evidence, options, caller))
        grades = [self.forks[name].grade for name in again]
        if grades and all(grade.is_of_a_broken_check for grade in grades):
            raise BrokenSetup(f"there is no verdict, because {grades[0].why}")
        self._append()

    def _agrees(self, other: "Ledger", name: str) -> bool:
        return self.question.get(name) == other.question.get(name)


@contextmanager
def open_ledger(
    folder: Path,
    kind: Kind,
    options: Options,
    caller: Caller,
    tape: Run | None = None,
    about: Object | None = None,
    question: Mapping[str, Json] | None = None,
) -> Iterator[Ledger]:
    """The ledger of a `locked_folder`, with the forks that it has on the same question, unless `options.force` is set.

    `tape` is the run that is forked, if there is just one. `question` is what forks must share beyond the options.
    """
    asked = {"cassette": tape and digest_of(tape), **question_in(options), **(question or {})}
    asked = {name: value for name, value in asked.items() if value}
    ledger = Ledger(folder, kind, _redacted(asked), _redacted(about or {}))
    ledger._files = Fingerprints.of(options, tape, folder)
    if options.force and kind in ("experiment", "experiment on many runs"):  # a bisection's --force is for its page
        with suppress(OSError):
            ledger.path.unlink()
    elif (earlier := Ledger.read(folder)) and not earlier.kind == kind == "bisection of files":  # which costs nothing
        ledger._carry_on_from(earlier, options, caller)
    try:
        yield ledger
    finally:
        if ledger.forks:
            ledger._note_what_forks_wrote(to_the_end=True)


def digest_of(tape: Run) -> str:
    """Equal for two runs that went alike, wherever their files are. Give a run whose secrets are not restored."""
    turns = [[turn.text, [[call.signature, call.result] for call in turn.calls]] for turn in tape.turns]
    return hashlib.sha256(utf8(canonical(turns))).hexdigest()[:16]


def question_in(options: Options) -> Object:
    return {
        "check": options.check,
        "command": list(options.command),
        "set of guards": options.guard_names,
        "--current": list(map(str, options.current)),
        "set of edits": [[edit.option, edit.args if edit.change == "args" else edit.text] for edit in options.edits],
        "--reuse-results": options.reuse_results and {"allow": sorted(options.allow)},
        **{flag_for(name): getattr(options, name) for name in DECIDING},
    }


def _line_for(name: str, fork: Graded) -> Object:
    return {
        "fork": name,
        "good": fork.grade.good,
        "why": fork.grade.why,
        "evidence": fork.evidence,
        "facts": fork.facts,
    }


def _redacted(value: Json) -> Json:
    """A value as it will be read back."""
    return json.loads(json.dumps(shown_document(value)))


def _encoded(line: Object) -> bytes:
    return utf8(json.dumps(line) + "\n")


def _is_torn(line: bytes) -> bool:
    """Whether a kill has cut the last line short."""
    if line.endswith(b"\n"):
        return False
    try:
        loads(line)
    except ValueError:
        return True
    return False


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
