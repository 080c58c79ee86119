"""Many diffs as a reviewer wants them: each change once, however many runs have it, then whose behaviour changed."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from rapidfuzz.distance import Indel

from replay.commands.diff.behaviour import Behaviour
from replay.commands.diff.compare import Diff
from replay.engine.matching import Difference
from replay.model.prices import Sum
from replay.render import words
from replay.render.console import Terminal
from replay.secrets.shown import shown_text
from replay.values import Object, group_by, plural

MOST_RUNS_NAMED = 3  # beside a change
MOST_EXAMPLES = 3  # of a change that has several places, or is not alike in all its runs
MOST_DIFFERENCES = 8  # in one run's behaviour
MOST_SENTENCES = 5000  # in a text whose places are told apart
SENTENCE_END = re.compile(r"(?<=\n)|(?<=[.!?] )")

Excerpts = tuple[str, str]  # what each run has in one place where they differ
Topics = dict[str, list[Excerpts]]


class ComparedRuns(NamedTuple):
    """One pair's row. `a` and `b` are the runs' paths. With an `error`, `same` is None."""

    name: str
    a: str | None
    b: str | None
    same: bool | None
    summary: str
    error: str | None = None
    excerpts: Sequence[str] = ()  # what each run has at the difference that the summary names
    document: Object | None = None  # what `--json` prints for this pair alone
    behaviour: Behaviour | None = None
    topics: Topics | None = None

    @property
    def command(self) -> str:
        """The command that compares this pair alone."""
        return shlex.join(["replay", "diff", *filter(None, (self.a, self.b))])


def topics_of(diff: Diff, behaviour: Behaviour) -> Topics:
    """What changed between two runs apart from the calls, in phrases that other runs may share."""
    topics: Topics = {}
    # A text that differs in more than a time is the better example.
    changes = [change for row in diff.rows for change in row.beyond_times]
    for change in changes or [change for row in diff.rows for change in row.changes]:
        if change.topic and change.topic not in topics:
            topics[change.topic] = _places(change.difference) if change.difference else []
    if diff.first and behaviour.same and not topics:
        only_words = all(change.kind == "model" for row in diff.rows for change in row.changes)
        topics["only the model's words changed" if only_words else "what the agent or a guard did changed"] = []
    return topics


def _places(difference: Difference) -> list[Excerpts]:
    """Each place where two texts differ. One excerpt would hide a second edit far down a long prompt."""
    remaining = difference.past_masks(shown_text)
    sides = remaining.before, remaining.after
    old, new = (SENTENCE_END.split(side) if isinstance(side, str) else [] for side in sides)
    if not (old and new) or max(len(old), len(new)) > MOST_SENTENCES:
        return [difference.excerpts(scrub=shown_text)]
    places, at_old, at_new = [], 0, 0
    for start_old, start_new, size in Indel.editops(old, new).as_matching_blocks():
        if (was := "".join(old[at_old:start_old])) != (now := "".join(new[at_new:start_new])):
            places.append(Difference("", was, now).excerpts())
        at_old, at_new = start_old + size, start_new + size
    return list(dict.fromkeys(places))


class SharedChange(NamedTuple):
    """One change, and the runs that have it. `examples` has its places, the commonest first."""

    topic: str
    runs: list[str]
    examples: list[Excerpts]

    def to_dict(self) -> Object:
        return {"summary": self.topic, "runs": self.runs, "examples": self.examples}


def shared_changes(rows: Iterable[ComparedRuns]) -> list[SharedChange]:
    """The changes, those of the most runs first."""
    found = ((topic, row.name, places) for row in rows for topic, places in (row.topics or {}).items())
    changes = []
    for topic, each in group_by(found, lambda one: one[0]).items():
        forms = group_by((place for _, _, places in each for place in places), lambda place: place)
        examples = sorted(forms, key=lambda form: -len(forms[form]))
        changes.append(SharedChange(topic, [name for _, name, _ in each], examples))
    return sorted(changes, key=lambda change: -len(change.runs))


class Name(str):
    """The name of a run, a folder or a commit, in a line of a review."""


class Quote(str):
    """An excerpt of a run, in a line of a review."""


Line = Sequence[str]  # pieces that are printed with nothing between them


class Finding(NamedTuple):
    """One item of a review, with the lines below it."""

    line: Line
    details: Sequence[Line] = ()


class Section(NamedTuple):
    """A part of a review. Its title holds no recorded text, and `colour` is for a terminal."""

    title: str
    points: Sequence[Finding]
    colour: str = ""


class Review(NamedTuple):
    """A report that is printed in a terminal or as Markdown."""

    heading: Line
    verdict: str
    sections: Sequence[Section]

    def show(self, out: Terminal) -> None:
        out.line(("".join(self.heading), "bold"))
        for section in self.sections:
            out.line()
            out.line((section.title, f"bold {section.colour}"))
            for point in section.points:
                out.line("  ", *map(_styled, point.line))
                for detail in point.details:
                    out.line("    ", *map(_styled, detail))
        out.line()
        out.line((self.verdict, "bold"))


def _styled(piece: str) -> tuple[str, str]:
    return piece.replace("\n", "\\n"), {Name: "bold", Quote: "cyan"}.get(type(piece), "")


def review_of(heading: Line, rows: Sequence[ComparedRuns], others: Iterable[Section] = ()) -> Review:
    """`others` tell of the runs that are in no row."""
    compared = {row.name: row.behaviour for row in rows if row.behaviour}
    changed = {name: behaviour for name, behaviour in compared.items() if not behaviour.same}
    damaged = [Finding([Name(row.name)], [[Quote(row.error)]]) for row in rows if row.error]
    sections = [
        Section("What changed", [_change_point(change, len(compared)) for change in shared_changes(rows)]),
        Section(f"Behaviour changed in {plural(len(changed), 'run')}", list(_behaviour_points(changed)), "yellow"),
        *others,
        Section("Could not be compared", damaged, "red"),
    ]
    return Review(heading, _verdict(list(compared.values())), [each for each in sections if each.points])


def names_section(title: str, names: Iterable[str]) -> Section:
    return Section(title, [Finding([Name(name)]) for name in names], "cyan")


def _change_point(change: SharedChange, compared: int) -> Finding:
    line = [change.topic, f" in {plural(len(change.runs), 'run')}"]
    if len(change.runs) <= MOST_RUNS_NAMED and (len(change.runs) < compared or compared == 1):
        line += [piece for at, name in enumerate(change.runs) for piece in (", " if at else ": ", Name(name))]
    details: list[Line] = []
    for before, after in change.examples[:MOST_EXAMPLES]:
        details += [["was ", Quote(before)], ["now ", Quote(after)]]
    if others := len(change.examples[MOST_EXAMPLES:]):
        details.append([f"and in {plural(others, 'more place')}"])
    return Finding(line, details)


def _behaviour_points(changed: dict[str, Behaviour]) -> Iterator[Finding]:
    for name, behaviour in changed.items():
        details = [[difference] for difference in behaviour.differences[:MOST_DIFFERENCES]]
        if others := len(behaviour.differences[MOST_DIFFERENCES:]):
            details.append([f"and {plural(others, 'more difference')}"])
        yield Finding([Name(name), f": turns {behaviour.turns}, cost {behaviour.cost}"], details)


def _verdict(compared: Sequence[Behaviour]) -> str:
    if not compared:
        return "No pair of runs was compared."
    same = sum(behaviour.same for behaviour in compared)
    sides = [each.before for each in compared], [each.after for each in compared]
    turns = " → ".join(f"{sum(total.turns for total in side):,}" for side in sides)
    cost = " → ".join(words.dollars(reduce(Sum.plus, (total.cost for total in side))) for side in sides)
    return f"The agent behaved the same in {same:,} of {plural(len(compared), 'run')}. Turns {turns}, cost {cost}."
