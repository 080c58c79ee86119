"""Forks a run at the turns that a `Search` asks for, until it has its answer."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from replay.cassette.paths import cannot_write
from replay.commands.bisect.search import Answer, Search
from replay.commands.forking.judging import BROKEN_OFF, Grade, stopped_by
from replay.commands.forking.many import Forker, JudgedFork, PlannedFork
from replay.commands.options import Options
from replay.engine.plan import Plan
from replay.errors import BudgetSpent, InputError, NotReachedError, UsageError
from replay.files import written_whole
from replay.guards.trials import BISECT_CUT, FORK_TURNS, first_departure
from replay.model.entries import Snapshot
from replay.model.run import Run
from replay.model.turns import Turn
from replay.secrets.redaction import known_secrets
from replay.values import SHAPE_ERRORS, Json, canonical, loads, shape_problem, utf8

TRIES_AT_A_TURN = 3  # after so many forks that cannot tell, and none that can, a turn is left out
TRIES_IN_A_ROW = 8  # and after so many in a row, the search ends
INDEX = "bisect.json"
FORK_NAME = re.compile(r"fork-([0-9]{1,9})-at-")

End = Literal["settled", "stopped", "budget spent", "gave up", "no forks left"]
Cut = Literal["turns", "spiral"]
CUTS: Mapping[str | None, Cut] = {FORK_TURNS: "turns", BISECT_CUT: "spiral"}  # by the name in the stop


class Probe(NamedTuple):
    """A fork that made `turn` live, and how it was judged."""

    number: int
    turn: int
    good: bool | None
    why: str
    cut: Cut | None = None  # why it was ended early


def question_of(tape: Run, options: Options) -> dict[str, str]:
    """What forks must share to be evidence on one question. Secrets go first, since a digest lets a guess be tested."""
    scrub = known_secrets().scrub
    turns = [[turn.text, [[call.signature, call.result] for call in turn.calls]] for turn in tape.turns]
    parts: dict[str, Json] = {
        "cassette": turns,
        "check": options.check and scrub(options.check),
        "command": [scrub(word) for word in options.command],
        "set of guards": options.guard_names,
        **({"--fork-turns": options.fork_turns} if options.fork_turns else {}),
    }
    return {name: hashlib.sha256(utf8(canonical(part))).hexdigest()[:16] for name, part in parts.items()}


class ProbeFolder:
    """The folder of a bisection: its forks and their grades, so that it can be carried on.

    Whoever adds to it must have it as a `locked_folder`. The texts that it is given must have been scrubbed.
    """

    def __init__(self, path: Path, question: Mapping[str, str]) -> None:
        self.path, self._question, self._index = path, question, path / INDEX
        self.probes = self._read() if self._index.exists() else []
        # A fork that was broken off has a cassette and no grade.
        taken = [int(found[1]) for each in path.glob("fork-*") if (found := FORK_NAME.match(each.name))]
        self._last_number = max((*taken, *(probe.number for probe in self.probes)), default=0)

    def next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def cassette(self, number: int, turn: int) -> Path:
        return self.path / f"fork-{number:03}-at-{turn}.jsonl"

    def add(self, probe: Probe) -> None:
        self.probes.append(probe)
        document = {"question": self._question, "forks": [each._asdict() for each in self.probes]}
        self.write(INDEX, json.dumps(document, indent=1) + "\n")

    def write(self, name: str, text: str) -> Path:
        target = self.path / name
        try:
            with written_whole(target) as file:
                file.write(utf8(text))
            return target
        except OSError as error:
            raise cannot_write(target, error) from None

    def _read(self) -> list[Probe]:
        try:
            document = loads(self._index.read_text("utf-8-sig"))
            asked = {**document["question"]}
            other = [name for name in {**self._question, **asked} if asked.get(name) != self._question.get(name)]
            probes = [_probe(fields) for fields in document["forks"]]
        except (OSError, *SHAPE_ERRORS) as error:
            cause = error.strerror if isinstance(error, OSError) else shape_problem(error)
            raise InputError(f"{self._index} cannot be read: {cause}. Name another folder with -o") from None
        if other:
            raise UsageError(f"the forks in {self.path} were made for another {other[0]}. Name another folder with -o")
        return probes


def _probe(fields: Json) -> Probe:
    match fields:
        case {"number": int(number), "turn": int(turn), "good": bool() | None as good, "why": str(why)}:
            cut = fields.get("cut")
            return Probe(number, turn, good, why, cut if cut in CUTS.values() else None)
    raise ValueError('each fork needs a "number", a "turn", a "good" of true, false or null, and a "why"')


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

    `search` holds the evidence, the folder's included. `gave_up` says why forks stopped adding to it, if they did.
    """

    def __init__(self, plan: Plan, turns: Sequence[int], folder: ProbeFolder, options: Options) -> None:
        assert plan.tape is not None
        self.tape, self.turns, self.folder = plan.tape, list(turns), folder
        self.paid_turns: list[Turn] = []  # by this command
        self.fork_turns = plan.fork_turns
        self.copies: dict[str, str] = {}  # the folders that were kept, by their fork's cassette
        self.changed_files: Sequence[str] = ()  # the user's own, while the forks worked in copies
        self.gave_up: str | None = None
        self._plan, self._options, self._costs = plan, options, _costs(plan.tape)
        self._pending: dict[Path, tuple[int, int]] = {}  # the number and the turn of each fork that is under way
        # What kept an earlier command's forks from telling may have been mended, so they are not held against a turn.
        self._unjudged, self._unjudged_in_a_row = Counter[int](), 0
        self._started = len(self.judged)
        self.search = self._search()

    @property
    def judged(self) -> list[Probe]:
        return [probe for probe in self.folder.probes if probe.good is not None and probe.turn in self.turns]

    @property
    def blind_spots(self) -> list[Probe]:
        """The forks that could not be judged, at turns that had several such and no good one."""
        probes = self.folder.probes
        unjudged = Counter(probe.turn for probe in probes if probe.good is None)
        blind = {turn for turn, count in unjudged.items() if count > 1} - {probe.turn for probe in probes if probe.good}
        return [probe for probe in probes if probe.good is None and probe.turn in blind]

    def answer(self) -> Answer:
        """The search's answer. It cannot be that no turn is to blame while unjudged forks may be the good ones."""
        answer = self.search.answer()
        if answer.turn is not None or not self.blind_spots:
            return answer
        likeliest = max(row.probability for row in self.search.by_turn())
        return answer._replace(kind="undecided", probability=likeliest)

    def forks_left(self) -> int:
        return 0 if self.search.is_settled or self.gave_up else max(self._options.max_forks - self._started, 0)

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
        if self.answer().kind != "undecided":
            return "settled"
        if self.search.is_settled:
            self.gave_up = f"too many forks could not be judged. The last: {self.blind_spots[-1].why}"
        if forker.interruption.number:
            return "stopped"
        if forker.budget_spent:
            return "budget spent"
        if self.gave_up:
            return "gave up"
        return None if self.forks_left() else "no forks left"

    def _next_forks(self) -> Iterator[PlannedFork]:
        while self.forks_left():
            turn = self.search.next_turn([turn for _, turn in self._pending.values() if turn in self.turns])
            number = self.folder.next_number()
            output = self.folder.cassette(number, turn)
            self._pending[output] = number, turn
            self._started += 1
            yield PlannedFork(self._plan._replace(at=turn if turn <= len(self.tape.turns) else None), output)

    def _take(self, fork: JudgedFork) -> Probe | None:
        (number, turn), outcome = self._pending.pop(fork.planned.output), fork.outcome
        self.paid_turns += outcome.live
        if outcome.output and outcome.workspace:
            self.copies[outcome.output] = outcome.workspace
        if fork.grade is BROKEN_OFF or isinstance(outcome.problem, BudgetSpent):
            return None
        if outcome.problem and fork.never_went_live and not self.judged:
            log = fork.planned.output.with_suffix(".log")
            if log.exists():
                raise NotReachedError(f"{str(outcome.problem).rstrip('.')}. What the agent printed is in {log}")
            raise outcome.problem
        probe = Probe(number, turn, *_grade_at(turn, fork, self._options.check), CUTS.get(stopped_by(outcome)))
        self.folder.add(probe)
        if probe.good is None:
            self._note_unjudged(probe)
        else:
            self._unjudged_in_a_row = 0
            if turn in self.turns:
                self.search.add(turn, probe.good)
        return probe

    def _note_unjudged(self, probe: Probe) -> None:
        self._unjudged[probe.turn] += 1
        self._unjudged_in_a_row += 1
        if self._unjudged_in_a_row >= TRIES_IN_A_ROW:
            self.gave_up = f"{self._unjudged_in_a_row} forks in a row could not be judged. The last: {probe.why}"
        never_judged = self._unjudged[probe.turn] >= TRIES_AT_A_TURN and all(
            each.turn != probe.turn for each in self.judged
        )
        if never_judged and probe.turn in self.turns and len(self.turns) > 2:
            self.turns.remove(probe.turn)
            self.search = self._search()

    def _search(self) -> Search:
        search = Search(self.turns, self._costs, self._options.confidence)
        for probe in self.judged:
            search.add(probe.turn, bool(probe.good))
        return search


def _grade_at(turn: int, fork: JudgedFork, check: str | None) -> Grade:
    """A fork is evidence on its turn only if it kept exactly the turns before that, and got the chance to do well."""
    if check and fork.grade.good is False and fork.outcome.lacks_result:
        return Grade(None, "it ended early, at a call that the recording has no result for")
    kept = len(fork.outcome.run.turns) - len(fork.outcome.live)
    if fork.grade.good is None or kept == turn - 1:
        return fork.grade
    return Grade(None, f"it left the recording at turn {kept + 1}, and not at turn {turn}")


def _costs(tape: Run) -> dict[int, float]:
    """A fork at a turn is taken to use as many tokens as the recording did from there on."""
    costs = {len(tape.turns) + 1: 0.0}
    for turn in reversed(tape.turns):
        costs[turn.number] = costs[turn.number + 1] + (turn.all_tokens or 1)
    return costs
