"""Forks a run at the turns that a `Search` asks for, until it has its answer."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from replay.commands.bisect.findings import CUTS, Findings, Probe, probes_in
from replay.commands.forking.judging import BROKEN_OFF, Grade, stopped_by
from replay.commands.forking.ledger import Ledger
from replay.commands.forking.many import Forker, JudgedFork, PlannedFork
from replay.commands.options import Options
from replay.engine.plan import Plan
from replay.errors import BudgetSpent, NotReachedError, UsageError
from replay.guards.trials import first_departure
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.model.turns import Turn

TRIES_AT_A_TURN = 3  # after so many forks that cannot tell, and none that can, a turn is left out
TRIES_IN_A_ROW = 8  # and after so many in a row, the search ends
HOPELESS_SHARE = 0.4  # with so many of the forks in doubt, no number of forks gives an answer that holds either way
FORK_NAME = re.compile(r"fork-([0-9]{1,9})-at-")

End = Literal["settled", "stopped", "budget spent", "gave up", "no forks left"]


def reachable_turns(plan: Plan, has_agent: bool) -> tuple[list[int], list[str]]:
    """The turns that a fork can make its first live one, and why it cannot the others."""
    tape = plan.tape
    assert tape is not None
    turns, reasons = [turn.number for turn in tape.turns], []
    if tape.finished and not plan.guards and plan.tools != "skip":
        turns.append(len(turns) + 1)  # only a fork that keeps every turn can show that the last was at fault

    def keep(wanted: Callable[[int], bool], reason: str) -> None:
        if not all(map(wanted, turns)):
            turns[:] = filter(wanted, turns)
            reasons.append(reason)

    if plan.guards and (departure := first_departure(tape, plan.guards)):
        last = departure.fork_turn - departure.stops
        keep(lambda turn: turn <= last, f"the guards change the run, so no fork can start after turn {last}")
    if has_agent and plan.tools == "skip":
        opened = next((turn.conversation for turn in tape.turns if turn.calls), 1)
        keep(
            lambda turn: tape.turns[turn - 1].conversation == opened,
            "with --tools skip, a fork can start only in the conversation that the agent opens",
        )
    if has_agent and plan.tools != "live":
        keep(lambda turn: _has_files_before(tape, turn), "no fork can start after a turn whose files were not kept")
    if len(turns) < 2:
        why = "; ".join(reasons) or f"{tape.source} has no more"
        raise UsageError(f"bisect needs at least two turns to choose from, and {why}")
    return turns, reasons


def _has_files_before(tape: Run, turn: int) -> bool:
    earlier = [snapshot for snapshot in tape.all(Snapshot) if snapshot.turn < turn]
    return not (earlier and earlier[-1].missing)


class Bisection:
    """A search by forks. To carry on after an interruption, make another on the same folder.

    `found` holds the evidence, the ledger's included. `gave_up` says why forks stopped adding to it, if they did.
    """

    def __init__(self, plan: Plan, turns: Sequence[int], ledger: Ledger, options: Options) -> None:
        assert plan.tape is not None
        self.found = Findings(plan.tape, turns, ledger.folder, probes_in(ledger), options.confidence)
        self.paid_turns: list[Turn] = []  # by this command
        self.fork_turns = plan.fork_turns
        self.copies: dict[str, str] = {}  # the folders that were kept, by their fork's cassette
        self.changed_files: Sequence[str] = ()  # the user's own, while the forks worked in copies
        self.gave_up: str | None = None
        self._plan, self._options, self._ledger = plan, options, ledger
        self._pending: dict[Path, tuple[int, int]] = {}  # the number and the turn of each fork that is under way
        # What kept an earlier command's forks from telling may have been mended, so no turn is left out for them.
        self._unjudged, self._unjudged_in_a_row = Counter[int](), 0
        self._started = len(self.found.judged)
        # A fork that was broken off has a cassette and no grade.
        taken = [int(found[1]) for each in ledger.folder.glob("fork-*") if (found := FORK_NAME.match(each.name))]
        self._last_number = max((*taken, *(probe.number for probe in self.found.probes)), default=0)

    def forks_left(self) -> int:
        if self.found.answer().kind != "undecided" or self.gave_up or self._is_hopeless():
            return 0
        return max(self._options.max_forks - self._started, 0)

    def _is_hopeless(self) -> bool:
        """Whether the judged forks agree, and too many others are unjudged for more forks to help."""
        found = self.found
        if not found.search.is_settled or not self._unjudged:
            return False
        if found.search.answer().turn is None and found.blind_spots:
            return True
        return len(found.in_doubt) >= max(HOPELESS_SHARE * len(found.probes), TRIES_IN_A_ROW)

    def run(self, forker: Forker, on_probe: Callable[[Probe], object]) -> End:
        """Fork until there is an answer or a reason to end. `on_probe` is called on this thread, after each fork."""
        # Forks that are still under way when the search settles can unsettle it, and it then goes on.
        while not (end := self._end(forker)):
            with closing(forker.run(self._next_forks())) as forks:
                for fork in forks:
                    if probe := self._take(fork):
                        forker.tell_notes(fork)
                        on_probe(probe)
        self.changed_files = forker.real_files.changes()
        return end

    def _end(self, forker: Forker) -> End | None:
        if self.found.answer().kind != "undecided":
            return "settled"
        if self._is_hopeless():
            last = (self.found.blind_spots or self.found.in_doubt)[-1]
            self.gave_up = f"too many forks could not be judged. The last: {last.why}"
        if forker.interruption.number:
            return "stopped"
        if forker.budget_spent:
            return "budget spent"
        if self.gave_up:
            return "gave up"
        return None if self.forks_left() else "no forks left"

    def _next_forks(self) -> Iterator[PlannedFork]:
        while self.forks_left():
            turn = self.found.next_turn([turn for _, turn in self._pending.values()])
            self._last_number += 1
            output = self.found.cassette(self._last_number, turn)
            self._pending[output] = self._last_number, turn
            self._started += 1
            yield PlannedFork(self._plan._replace(at=turn if turn <= len(self.found.tape.turns) else None), output)

    def _take(self, fork: JudgedFork) -> Probe | None:
        (number, turn), outcome = self._pending.pop(fork.planned.output), fork.outcome
        self.paid_turns += outcome.live
        if outcome.output and outcome.workspace:
            self.copies[outcome.output] = outcome.workspace
        if fork.grade is BROKEN_OFF or isinstance(outcome.problem, BudgetSpent):
            return None
        if outcome.problem and fork.never_went_live and not self.found.judged:
            log = fork.planned.output.with_suffix(".log")
            if log.exists():
                raise NotReachedError(f"{str(outcome.problem).rstrip('.')}. What the agent printed is in {log}")
            raise outcome.problem
        grade = _grade_at(turn, fork)
        had_a_say = bool(outcome.live) or (outcome.output is not None and turn > len(self.found.tape.turns))
        probe = Probe(number, turn, grade.good, grade.why, CUTS.get(stopped_by(outcome)), had_a_say)
        self._ledger.add(fork.planned.output.name, grade, probe.facts(), outcome if _kept(fork) == turn - 1 else None)
        self.found.add(probe)
        if probe.good is None:
            self._note_unjudged(probe)
        else:
            self._unjudged_in_a_row = 0
        return probe

    def _note_unjudged(self, probe: Probe) -> None:
        self._unjudged[probe.turn] += 1
        self._unjudged_in_a_row += 1
        if self._unjudged_in_a_row >= TRIES_IN_A_ROW:
            self.gave_up = f"{self._unjudged_in_a_row} forks in a row could not be judged. The last: {probe.why}"
        never_judged = self._unjudged[probe.turn] >= TRIES_AT_A_TURN and all(
            each.turn != probe.turn for each in self.found.judged
        )
        if never_judged and probe.turn in self.found.turns and len(self.found.turns) > 2:
            self.found.leave_out(probe.turn)


def _grade_at(turn: int, fork: JudgedFork) -> Grade:
    """A fork is evidence on its turn only if it kept exactly the turns before that."""
    if fork.grade.good is None or _kept(fork) == turn - 1:
        return fork.grade
    return Grade(None, f"it left the recording at turn {_kept(fork) + 1}, and not at turn {turn}")


def _kept(fork: JudgedFork) -> int:
    return len(fork.outcome.run.turns) - len(fork.outcome.live)
