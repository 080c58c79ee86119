"""Whether a fork went well: by the user's check, or else by how it ended."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import NamedTuple

from replay.commands.forking.faults import PRINTED_KEPT, crash_on_unknown_file, why_check_cannot_work
from replay.commands.printed import Printed, Scrub, Tail
from replay.engine.outcome import Outcome
from replay.errors import BudgetSpent, Stopped, UsageError
from replay.guards.finding import find_spirals
from replay.guards.session import REFUSED_TURNS_BEFORE_STOP
from replay.guards.trials import BISECT_CUT, FORK_TURNS
from replay.model.run import Run
from replay.runner.child import Child, Interruption
from replay.runner.proxied_run import ends_in_a_failed_call
from replay.runner.task import task_variables
from replay.values import clip, plural

CANNOT_TELL = 125  # as in git bisect
CANNOT_RUN = (126, 127)
INTERRUPTED = (129, 130, 143)
CASSETTE_VARIABLE = "REPLAY_CASSETTE"
CANNOT_WORK = ", and it cannot work: "
LACKS_A_FILE = ", and it lacks a file that the run never names: "
GRADES = {True: "good", False: "bad", None: "cannot tell"}


class Grade(NamedTuple):
    good: bool | None  # None is "cannot tell"
    why: str

    @property
    def is_broken_off(self) -> bool:
        return self is BROKEN_OFF

    @property
    def is_of_a_broken_check(self) -> bool:
        return self.good is None and CANNOT_WORK in self.why

    @property
    def casts_doubt_on_the_check(self) -> bool:
        """Bad, but perhaps only because the check's own data is missing."""
        return self.good is False and LACKS_A_FILE in self.why

    def in_words(self) -> str:
        return GRADES[True] if self.good else f"{GRADES[self.good]} ({self.why.rstrip('.')})"


BROKEN_OFF = Grade(None, "it was interrupted")
ENDED_EARLY = Grade(None, "it ended early, at a call that the recording has no result for")


class Judge(NamedTuple):
    """Grades forks by the user's `check`, a shell command, or with none, by how they ended."""

    check: str | None = None
    whole_run: bool = False  # with no check, a spiral among the replayed turns counts too
    guarded_run: Run | None = None  # the recording, if guards are tried on it

    @property
    def ends_spirals(self) -> bool:
        """Whether a fork that has spiralled is bad whatever follows, and nothing else is wanted of it."""
        return self.check is None and self.whole_run

    def grade(self, outcome: Outcome, scrub: Scrub, interruption: Interruption | None = None) -> Grade:
        if outcome.command_status in INTERRUPTED and not outcome.problem:
            return BROKEN_OFF
        if reason := _why_unjudgeable(outcome):
            return Grade(None, scrub(reason))
        if self.check is None:
            good, why = self._by_its_ending(outcome)
            return Grade(good, scrub(why))
        folder = Path(outcome.workspace) if outcome.workspace else None
        variables = {CASSETTE_VARIABLE: str(Path(outcome.output or "").absolute())}
        grade = run_check(self.check, folder, variables, scrub, interruption, outcome.run)
        if grade.good is False and outcome.lacks_result:  # it had no chance to do well
            return ENDED_EARLY
        return grade

    def _by_its_ending(self, outcome: Outcome) -> Grade:
        counted = {turn.number for turn in (outcome.run.turns if self.whole_run else outcome.live)}
        spiral = spiral_in(outcome.run, counted - self._turns_to_break_out(outcome))
        if spiral and stopped_by(outcome) == BISECT_CUT:
            return Grade(False, spiral)
        if was_cut(outcome):
            return Grade(False, f"it was cut after {plural(len(outcome.live), 'live turn')}")
        if outcome.problem:
            return Grade(False, str(outcome.problem))
        if outcome.command_status:
            return Grade(False, f"the command's exit status was {outcome.command_status}")
        if spiral:
            return Grade(False, spiral)
        if outcome.lacks_result:
            return Grade(None, "it made a call that the recording has no result for")
        return Grade(True, "it finished") if outcome.run.finished else Grade(False, "it ended with no answer")

    def _turns_to_break_out(self, outcome: Outcome) -> set[int]:
        """The few live turns in which a fork left the spiral that it was given, and sooner than the recording did.

        A guard can only refuse a call that the model makes, so it could otherwise never be seen to help. A control is
        allowed the same turns, since its model might have turned by itself.
        """
        if self.guarded_run is None or self.whole_run:
            return set()
        longest = max((len(loop.wasted) for loop in find_spirals(self.guarded_run)), default=0)
        live = {turn.number for turn in outcome.live}
        for loop in find_spirals(outcome.run):
            tries = live & {turn.number for turn in loop.wasted}
            if tries and loop.first_turn not in live:
                return tries if len(tries) < REFUSED_TURNS_BEFORE_STOP and len(loop.wasted) < longest else set()
        return set()


def spiral_in(run: Run, counted: Container[int] | None = None) -> str | None:
    """The first spiral that wastes any of the counted turns, in words."""
    for loop in find_spirals(run):
        if counted is None or any(turn.number in counted for turn in loop.wasted):
            return f"it spirals in turns {loop.first_turn}-{loop.last_turn}"
    return None


def stopped_by(outcome: Outcome) -> str | None:
    return outcome.problem.guard if isinstance(outcome.problem, Stopped) else None


def was_cut(outcome: Outcome) -> bool:
    """Whether a fork was ended at its limit on live turns."""
    return stopped_by(outcome) == FORK_TURNS


def _why_unjudgeable(outcome: Outcome) -> str | None:
    """Why a fork says nothing about the model, if it failed for another cause."""
    if outcome.problem and (isinstance(outcome.problem, BudgetSpent) or not isinstance(outcome.problem, Stopped)):
        return str(outcome.problem)
    if outcome.output is None or ends_in_a_failed_call(outcome.run):
        return "its last call to the model failed"
    return None


def run_check(
    check: str,
    folder: Path | None,
    variables: Mapping[str, str],
    scrub: Scrub,
    interruption: Interruption | None = None,
    run: Run | None = None,
) -> Grade:
    """Run the user's shell command on what a `run` has done. Its last line of output says why."""
    variables = {**task_variables(run), **variables, "PWD": str(folder or Path.cwd())}
    tail = Tail(PRINTED_KEPT)
    with Printed(scrub, tail.add) as printed:
        child = Child(["/bin/sh", "-c", check], variables, folder, quiet=True, log=printed.pipe)
        with child.passing_signals_on(interruption):
            status = child.wait()
    said = clip(tail.text.strip().rpartition("\n")[2], 200)
    if child.signalled:
        return BROKEN_OFF
    if status in CANNOT_RUN:
        hint = ". It runs in the fork's files, so give a script that is not among them by its full path"
        raise UsageError(f"--check cannot be run ({said or f'exit status {status}'}){hint if folder else ''}")
    why = f"the check's exit status was {status}"
    if run and status not in (0, CANNOT_TELL):
        if error := why_check_cannot_work(check, tail.text, run):
            return Grade(None, why + CANNOT_WORK + error)
        if error := crash_on_unknown_file(tail.text, run):
            return Grade(False, why + LACKS_A_FILE + error)
    if said and status:
        why += f": {said}"
    return Grade(None if status == CANNOT_TELL else status == 0, why)
