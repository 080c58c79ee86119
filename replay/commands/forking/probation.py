"""Stops a command whose first forks all fail alike for a reason outside the model, before it spends more."""

from collections import Counter
from dataclasses import dataclass, field

from replay.commands.forking.faults import Fault, Part
from replay.commands.forking.judging import Grade
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.errors import BrokenSetup, UpstreamError
from replay.values import plural

PLAIN_FAULTS = 3
CRASHES = 5  # which the model may have caused
SERVER_ERRORS = 8  # a server that fails half the time starts so once in 256 tries
CHECK_CRASHES = 10  # the file that it lacks may yet be one that only a good fork makes

Subject = tuple[Part, str | None]  # a server may know one side's model, and not the other's


@dataclass
class Suspicion:
    """The forks that have failed in one way."""

    fault: Fault
    forks: int = 0
    runs: set[tuple[str, int]] = field(default_factory=set)


class Probation:
    """The agent, the check and the model's server are each in doubt, until one fork shows it to work."""

    def __init__(self, has_many_runs: bool) -> None:
        self._least_runs = 2 if has_many_runs else 1  # one odd run must not keep a folder's others from their turn
        self._working: set[Subject] = set()
        self._has_good_fork = False
        self._suspicions: dict[tuple[Subject, str], Suspicion] = {}
        self._forks = Counter[Subject]()

    def take(self, plan: Plan, outcome: Outcome, grade: Grade, fault: Fault | None) -> None:
        """Note a fork that has ended. Raises if it settles that the set-up is broken."""
        assert plan.tape is not None
        shown_to_work: dict[Part, bool] = {
            "server": bool(outcome.live),
            "check": bool(grade.good),
            "agent": outcome.run.finished and bool(grade.good or not (outcome.problem or outcome.command_status)),
        }
        self._has_good_fork |= shown_to_work["agent"] and bool(grade.good)
        for part, works in shown_to_work.items():
            self._forks[_subject(part, plan)] += 1
            if works:
                self._working.add(_subject(part, plan))
        if fault is None or not self.doubts(plan, fault):
            return
        suspicion = self._suspicions.setdefault((_subject(fault.part, plan), fault.likeness), Suspicion(fault))
        suspicion.forks += 1
        suspicion.runs.add((plan.tape.source, plan.tape.index))
        never_went_live = outcome.output is None  # so the next would do just the same
        if len(suspicion.runs) >= self._least_runs and (never_went_live or suspicion.forks >= _enough(fault)):
            if never_went_live and isinstance(outcome.problem, UpstreamError):
                raise outcome.problem
            raise _error_for(suspicion)

    def doubts(self, plan: Plan, fault: Fault | None) -> bool:
        """Whether a fork's fault may yet turn out to be that of a broken set-up."""
        return fault is not None and not self._is_cleared(_subject(fault.part, plan), fault)

    def _is_cleared(self, subject: Subject, fault: Fault) -> bool:
        if fault.part == "agent" and fault.is_plain:
            return self._has_good_fork  # a bad fork may never reach the code that crashes
        return subject in self._working

    def conclude(self) -> None:
        """There are no more forks. Raises if a part never worked, and a side's worth of them failed alike by it."""
        for (subject, _), suspicion in self._suspicions.items():
            is_common = 2 * suspicion.forks >= self._forks[subject] and len(suspicion.runs) >= self._least_runs
            is_shown = suspicion.fault.is_plain or suspicion.forks > 1
            is_in_doubt = not self._is_cleared(subject, suspicion.fault)
            if is_in_doubt and is_shown and (is_common or suspicion.forks == self._forks[subject]):
                raise _error_for(suspicion)


def _subject(part: Part, plan: Plan) -> Subject:
    return part, plan.model if part == "server" else None


def _enough(fault: Fault) -> int:
    if fault.is_plain:
        return PLAIN_FAULTS
    return {"agent": CRASHES, "check": CHECK_CRASHES, "server": SERVER_ERRORS}[fault.part]


def _error_for(suspicion: Suspicion) -> BrokenSetup:
    fault = suspicion.fault
    forks = f"{plural(suspicion.forks, 'fork')} failed{' alike' if suspicion.forks > 1 else ''}"
    message = f"there is no verdict, because {forks} for a reason outside the model: {fault.what}"
    if fault.part == "agent" and not fault.is_plain:
        message += ". If that is how the agent says that the model failed, have it end with status 0, and give --check"
    if fault.part == "check" and not fault.is_plain:
        message += ". If the model was to make that file, have the check test for it, as in `test -f FILE && ...`"
    return BrokenSetup(message)
