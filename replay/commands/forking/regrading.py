"""Runs a check on files that a cassette holds: a recorded turn's, or those that a fork ended with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from replay.commands.agents import Caller
from replay.commands.forking.judging import BROKEN_OFF, CASSETTE_VARIABLE, ENDED_EARLY, Grade, run_check
from replay.commands.options import Options
from replay.commands.trust import trusted_files
from replay.engine.outcome import Outcome
from replay.errors import InputError
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.runner.unrecorded_files import UnrecordedFiles
from replay.runner.workspace import Copy
from replay.secrets.own_copies import require_whole_files
from replay.secrets.redaction import known_secrets

# What is left of a fork for a check to look at. The built-in agent has no files, and may end before the model is done.
Evidence = Literal["files", "cassette", "unfinished cassette"]
BY_THE_CHECK = "the check's exit status"


def evidence_left_by(outcome: Outcome, grade: Grade, has_files: bool) -> Evidence | None:
    """None for a fork that no check has graded, or whose files are gone."""
    if outcome.output is None:
        return None
    if outcome.lacks_result:
        return "unfinished cassette"
    if not grade.why.startswith(BY_THE_CHECK):
        return None
    if not has_files:
        return "cassette"
    snapshots: Sequence[Snapshot] = outcome.run.all(Snapshot)
    return "files" if snapshots and not snapshots[-1].missing else None


def graded_again(cassette: Path, evidence: Evidence, options: Options, caller: Caller) -> Grade:
    try:
        fork = options.with_secrets(options.load(cassette), lambda warning: None)
        own = trusted_files(fork, options, caller.confirm) if evidence == "files" else None
        fork = own.tape if own else fork  # with the check's script as it is now
        require_whole_files(fork)
    except InputError as error:
        return Grade(None, f"it could not be graded again: {error}")
    assert options.check is not None
    grade = check_recorded(
        fork, len(fork.turns) if own else None, options.check, caller, own.unrecorded if own else None
    )
    return ENDED_EARLY if evidence == "unfinished cassette" and grade.good is False else grade


def check_recorded(
    run: Run, after_turn: int | None, check: str, caller: Caller, unrecorded: UnrecordedFiles | None
) -> Grade:
    """Check the files after a turn, or none. Each check gets a fresh copy, so it leaves nothing for the next."""
    secrets = known_secrets()
    secrets.add(run.secrets)
    variables = {CASSETTE_VARIABLE: str(Path(run.source).absolute())}
    copy = None if after_turn is None else Copy(run.all(Snapshot), unrecorded, run.has_own_files)
    try:
        if copy:
            copy.restore(after_turn or 0)
            if copy.gap:
                return Grade(None, f"the files were not kept: {copy.gap.gap}")
            for note in copy.notes():
                caller.warn(note)
        grade = run_check(check, copy.root if copy else None, variables, secrets.scrub, caller.interruption, run)
    finally:
        if copy:
            copy.remove()
    if grade is BROKEN_OFF:
        raise KeyboardInterrupt
    return grade
