"""What the forks in a bisection's folder add up to, whether the search is under way or long over."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from replay.commands.bisect.search import Answer, Search
from replay.commands.forking.ledger import Ledger
from replay.guards.trials import BISECT_CUT, FORK_TURNS
from replay.model.run import Run
from replay.model.turns import ToolCall, Turn
from replay.values import Json, Object

Cut = Literal["turns", "spiral"]
CUTS: Mapping[str | None, Cut] = {FORK_TURNS: "turns", BISECT_CUT: "spiral"}  # by the name in the stop
CALL_FIELDS = ("name", "args", "id", "result", "failed", "refused", "delivered", "seconds", "reported_failure")


class Probe(NamedTuple):
    """A fork that was to make `turn` live, and how it was judged."""

    number: int
    turn: int
    good: bool | None
    why: str
    cut: Cut | None = None  # why it was ended early
    had_a_say: bool = True  # False if it failed before the model answered, so its loss favours no outcome

    def facts(self) -> Object:
        return {"number": self.number, "turn": self.turn, "cut": self.cut, "had_a_say": self.had_a_say}


def probes_in(ledger: Ledger) -> list[Probe]:
    probes = []
    with ledger.understood():
        for fork in ledger.forks.values():
            match fork.facts:
                case {"number": int(number), "turn": int(turn), "cut": "turns" | "spiral" | None as cut}:
                    had_a_say = bool(fork.facts["had_a_say"])
                    probes.append(Probe(number, turn, fork.grade.good, fork.grade.why, cut, had_a_say))
                case _:
                    raise ValueError('each fork needs a "number", a "turn" and a "cut"')
    return probes


class Findings:
    """The forks of `tape` in `folder`. `turns` are those that the search still chooses from."""

    def __init__(self, tape: Run, turns: Sequence[int], folder: Path, probes: list[Probe], confidence: float) -> None:
        self.tape, self.turns, self.folder, self.probes = tape, list(turns), folder, probes
        self._all_turns, self._confidence = list(turns), confidence
        self.search = self._search(self.turns)  # of the judged forks
        self._weighed: tuple[Answer, Search] | None = None

    def cassette(self, number: int, turn: int) -> Path:
        return self.folder / f"fork-{number:03}-at-{turn}.jsonl"

    def add(self, probe: Probe) -> None:
        self.probes.append(probe)
        self._weighed = None
        if probe.good is not None and probe.turn in self.turns:
            self.search.add(probe.turn, probe.good)

    def leave_out(self, turn: int) -> None:
        self.turns.remove(turn)
        self.search, self._weighed = self._search(self.turns), None

    @property
    def judged(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.good is not None and probe.turn in self.turns]

    @property
    def in_doubt(self) -> list[Probe]:
        """The unjudged forks that may have been lost because of the way they were going."""
        return [probe for probe in self.probes if probe.good is None and probe.had_a_say]

    @property
    def blind_spots(self) -> list[Probe]:
        """The forks that could not be judged, at turns that had several such and no good one."""
        unjudged = Counter(probe.turn for probe in self.probes if probe.good is None)
        with_good = {probe.turn for probe in self.probes if probe.good}
        blind = {turn for turn, count in unjudged.items() if count > 1} - with_good
        return [probe for probe in self.probes if probe.good is None and probe.turn in blind]

    def answer(self) -> Answer:
        """The judged forks' answer, if it holds however the others went. Its probability is that of the worst case."""
        return self._weigh()[0]

    def next_turn(self, pending: Sequence[int]) -> int:
        """Once the judged forks agree, further ones go where the unjudged leave the most doubt."""
        weakest = self._weigh()[1]
        search = weakest if weakest.turns == self.turns else self.search
        return search.next_turn([turn for turn in pending if turn in self.turns])

    def _weigh(self) -> tuple[Answer, Search]:
        self._weighed = self._weighed or self._worst_case()
        return self._weighed

    def _worst_case(self) -> tuple[Answer, Search]:
        answer, weakest = self.search.answer(), self.search
        likeliest = max(row.probability for row in self.search.by_turn())
        undecided = answer._replace(kind="undecided", turn=None, probability=likeliest)
        if answer.turn is None and self.blind_spots:
            return undecided, weakest
        if answer.kind == "undecided" or not self.in_doubt:
            return answer, weakest
        # Against a turn, the worst is that those before it were bad and the rest good. Against no turn, the reverse.
        split, names_a_turn = answer.likeliest_turn, answer.turn is not None
        guesses: list[Callable[[int], bool]] = [
            lambda turn: (turn > split) == names_a_turn,
            lambda turn: True,
            lambda turn: False,
        ]
        for guess in guesses:
            search = self._search(self.turns if names_a_turn else self._all_turns, guess)
            other = search.answer()
            if (other.kind, other.turn) != (answer.kind, answer.turn):
                chance = next(row.probability for row in search.by_turn() if row.turn == split)
                return undecided._replace(probability=min(chance, likeliest)), search
            answer = answer._replace(probability=min(answer.probability, other.probability))
        return answer, weakest

    def _search(self, turns: Sequence[int], guess: Callable[[int], bool] | None = None) -> Search:
        """With `guess`, the forks that are in doubt count too, as it says of their turns."""
        search = Search(turns, _costs(self.tape), self._confidence)
        for probe in self.probes:
            if probe.turn in turns and probe.good is not None:
                search.add(probe.turn, probe.good)
            elif probe.turn in turns and guess and probe.had_a_say:
                search.add(probe.turn, guess(probe.turn))
        return search


def _costs(tape: Run) -> dict[int, float]:
    """A fork at a turn is taken to use as many tokens as the recording did from there on."""
    costs = {len(tape.turns) + 1: 0.0}
    for turn in reversed(tape.turns):
        costs[turn.number] = costs[turn.number + 1] + (turn.all_tokens or 1)
    return costs


# As much of a run as a report shows, so that a folder needs nothing outside it.


def outline_of(tape: Run) -> Object:
    turns = [
        {"text": turn.text, "calls": [{name: getattr(call, name) for name in CALL_FIELDS} for call in turn.calls]}
        for turn in tape.turns
    ]
    return {"source": tape.source, "index": tape.index, "turns": turns}


def run_from(outline: Object) -> Run:
    def call(fields: Json, turn: int, position: int) -> ToolCall:
        if not isinstance(fields["name"], str) or not isinstance(fields["result"], str | None):
            raise ValueError(f"a call of turn {turn} has a name or a result that is no text")
        return ToolCall(turn=turn, position=position, **{name: fields[name] for name in CALL_FIELDS})

    turns = tuple(
        Turn(number, 1, str(turn["text"]), tuple(call(each, number, at) for at, each in enumerate(turn["calls"])))
        for number, turn in enumerate(outline["turns"], 1)
    )
    return Run(turns, str(outline["source"]), int(outline["index"]))
