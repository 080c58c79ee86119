"""One run of a folder with its forks: where they are kept, and whether they rescued it or broke it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from statistics import fmean
from typing import Literal, NamedTuple, Self

from replay.commands.experiment import CONTROL, SAMPLE, Sample, counts_of
from replay.commands.folder_experiment.survey import SurveyedRun
from replay.commands.forking.evidence import Counts, weigh
from replay.commands.forking.ledger import Ledger
from replay.values import Object

Result = Literal[
    "rescued",
    "still bad",
    "good in the control too",
    "broken",
    "still good",
    "bad in the control too",
    "cannot tell",
    "the guard never acts",
    "not forked yet",
    "failed",
]
NOT_COUNTED: tuple[Result, ...] = ("not forked yet", "failed")


def forks_folder(run_name: str) -> str:
    """Where a run's forks are, within the experiment's folder."""
    parts = (part for part in PurePosixPath(run_name).parts if part != "/")
    return "/".join("_" if part == ".." else part for part in parts) + ".forks"


def fork_names(run_name: str, samples: int, has_control: bool) -> tuple[list[str], list[str]]:
    """The names that the ledger knows a run's samples by, and its controls."""

    def of_side(side: str) -> list[str]:
        return [f"{forks_folder(run_name)}/{side}-{number:03}.jsonl" for number in range(1, samples + 1)]

    return of_side(SAMPLE), of_side(CONTROL) if has_control else []


class ForkFacts(NamedTuple):
    """What the ledger keeps of a fork besides its grade."""

    sample: Sample
    digest: str  # of its run
    recorded_turns: int  # what the recording took from the fork point on
    recorded_cost: float | None
    paid: float | None  # for its live turns, however it ended
    misfit: str | None  # why the agent did not follow this run up to the fork point
    is_unfinished: (
        bool  # it lacked money, a model or a working set-up, so it is made again when the command is repeated
    )

    @classmethod
    def of(cls, kept: Object) -> Self:
        return cls(**{**kept, "sample": Sample(**kept["sample"])})

    def to_dict(self) -> Object:
        return self._asdict() | {"sample": self.sample._asdict()}


@dataclass(frozen=True)
class RunRow:
    """A run, and how its forks went. `controls` is None in an experiment with no control."""

    recording: SurveyedRun
    sample_facts: Sequence[ForkFacts]
    control_facts: Sequence[ForkFacts] | None
    has_check: bool

    @classmethod
    def in_ledger(cls, recording: SurveyedRun, ledger: Ledger) -> Self:
        def facts_of(names: Sequence[str]) -> list[ForkFacts]:
            found = []
            for name in filter(ledger.forks.__contains__, names):
                grade, facts = ledger.forks[name].grade, ForkFacts.of(ledger.forks[name].facts)
                output = facts.sample.output and str(ledger.folder / name)
                sample = facts.sample._replace(output=output, good=grade.good, why=grade.why)
                if facts.digest == recording.digest and recording.can_be_forked:
                    found.append(facts._replace(sample=sample))
            return found

        about = ledger.about
        samples, controls = map(facts_of, fork_names(recording.name, about["samples"], about["control"]))
        return cls(recording, samples, controls if about["control"] else None, about["has_check"])

    @property
    def name(self) -> str:
        return self.recording.name

    @property
    def samples(self) -> list[Sample]:
        return [each.sample for each in self.sample_facts]

    @property
    def controls(self) -> list[Sample] | None:
        return None if self.control_facts is None else [each.sample for each in self.control_facts]

    @property
    def all_facts(self) -> list[ForkFacts]:
        return [*self.sample_facts, *(self.control_facts or ())]

    @property
    def error(self) -> str | None:
        """Why the run is left out: it cannot be forked, or no fork of one side got as far as the fork point."""
        sides = (side for side in (self.sample_facts, self.control_facts) if side)
        return self.recording.error or next((side[0].misfit for side in sides if all(f.misfit for f in side)), None)

    @property
    def counts(self) -> tuple[Counts, Counts]:
        """The grades of the samples, and of the control."""
        return counts_of(self.samples), counts_of(self.controls or ())

    @property
    def is_forked(self) -> bool:
        return self.error is None and bool(self.sample_facts) and self.control_facts != []

    @property
    def was_good(self) -> bool | None:
        """By its label. With none, by what the check makes of its control, or else by how the recording ended."""
        if self.recording.label is not None:
            return self.recording.label
        control = self.counts[1]
        if self.has_check and self.is_forked and (_most(control.good, control) or _most(control.bad, control)):
            return control.good > control.bad
        return self.recording.ended_well

    @property
    def result(self) -> Result:
        """The change gets credit or blame only if it is due however the unjudged forks would have gone."""
        if self.error:
            return "failed"
        if self.recording.never_acts:
            return "the guard never acts"
        if not self.is_forked:
            return "not forked yet"
        samples, control = self.counts
        at_worst = _result(bool(self.was_good), samples.at_worst, control.at_best)
        at_best = _result(bool(self.was_good), samples.at_best, control.at_worst)
        return at_worst if at_worst == at_best else "cannot tell"

    @property
    def turns_saved(self) -> float | None:
        """In one run, on average: against the control, or with none, against the recording."""
        return self._saved(lambda sample: sample.turns, lambda facts: facts.recorded_turns)

    @property
    def cost_saved(self) -> float | None:
        return self._saved(lambda sample: sample.cost, lambda facts: facts.recorded_cost)

    def _saved(
        self, taken: Callable[[Sample], float | None], recorded: Callable[[ForkFacts], float | None]
    ) -> float | None:
        samples = _ran_to_an_end(self.sample_facts)
        used = [taken(each.sample) for each in samples]
        if self.control_facts is None:
            without = [recorded(each) for each in samples]
        else:
            without = [taken(each.sample) for each in _ran_to_an_end(self.control_facts)]
        if self.error or not (used and without) or None in (*used, *without):
            return None
        return fmean(each or 0 for each in without) - fmean(each or 0 for each in used)

    def to_dict(self) -> Object:
        evidence = weigh([self.counts] if self.error is None else [])
        figures, sides = {"good": evidence.good}, {"samples": self.samples}
        if self.controls is not None:
            figures |= {"control": evidence.control, "effect": evidence.effect}
            sides["controls"] = self.controls
        return {
            "name": self.name,
            "path": self.recording.path,
            "result": self.result,
            "error": self.error,
            "label": self.recording.label,
            "was_good": self.was_good,
            "fork_turn": self.recording.fork_turn,
            **{name: estimate and estimate._asdict() for name, estimate in figures.items()},
            "turns_saved": self.turns_saved,
            "cost_saved": self.cost_saved,
            **{name: [sample._asdict() for sample in side] for name, side in sides.items()},
        }

    def __repr__(self) -> str:
        return f"<{self.name}: {self.result}>"


def _result(was_good: bool, samples: Counts, control: Counts) -> Result:
    if was_good:
        if not _most(samples.bad, samples):
            return "still good"
        return "bad in the control too" if _most(control.bad, control) else "broken"
    if not _most(samples.good, samples):
        return "still bad"
    return "good in the control too" if _most(control.good, control) else "rescued"


def _most(some: int, forks: Counts) -> bool:
    return 2 * some > forks.made


def _ran_to_an_end(forks: Sequence[ForkFacts]) -> list[ForkFacts]:
    """A fork that could not be judged would seem to save what it never got to."""
    return [each for each in forks if each.sample.good is not None]
