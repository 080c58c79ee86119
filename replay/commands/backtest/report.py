"""A backtest in words, and in the terminal."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from replay.commands.backtest.score import GuardTally, SpiralGroup, Stake, Tally
from replay.render import words
from replay.render.console import Terminal
from replay.values import Object, clip, plural

AT_STAKE = ("turns at stake", "tokens", "cost")
OUTCOMES = {True: "solved", False: "not solved", None: "no label"}
GROUPS_SHOWN = 8


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]


def headline(tally: Tally) -> str:
    parts = ", ".join(f"{tally.outcomes[key]:,} {name}" for key, name in OUTCOMES.items() if tally.outcomes[key])
    skipped = f" Skipped {plural(tally.skipped, 'file')} in no known format." if tally.skipped else ""
    damaged = f" Left out {plural(len(tally.damaged), 'damaged file')}." if tally.damaged else ""
    return f"{plural(tally.runs, 'run')}: {parts}.{skipped}{damaged}"


def tables(tally: Tally) -> list[Table]:
    """A table of guards for the labelled runs and one for the others, if there are such runs."""
    made = []
    if tally.runs > tally.outcomes[None]:
        head = ["guard", "acts on", "solved runs hit", "by refusal", "by stop", *AT_STAKE]
        made.append(Table("Labelled runs", head, [_labelled_row(tally, guard) for guard in tally.guards]))
    if tally.outcomes[None]:
        head = ["guard", "acts on", "by refusal", "by stop", *AT_STAKE]
        made.append(Table("Runs with no label", head, [_unlabelled_row(guard) for guard in tally.guards]))
    return made


def _labelled_row(tally: Tally, guard: GuardTally) -> list[str]:
    name = f"{guard.guard} *" if len(tally.guards) > 1 and tally.unbeaten(guard) else guard.guard
    counts = guard.acted[True] + guard.acted[False], guard.acted[True], guard.refused[True], guard.stopped[True]
    return _row(name, counts, guard.stakes[False])


def _unlabelled_row(guard: GuardTally) -> list[str]:
    return _row(guard.guard, (guard.acted[None], guard.refused[None], guard.stopped[None]), guard.stakes[None])


def _row(name: str, counts: Iterable[int], stake: Stake) -> list[str]:
    figures = [f"{count:,}" for count in (*counts, stake.turns)]
    return [name, *figures, words.tokens(stake.tokens), words.dollars(stake.cost)]


def remarks(tally: Tally) -> list[str]:
    lines = ["At stake: what a run that was not solved went on to spend after the guard first acted."]
    if any(guard.acted[True] for guard in tally.guards):
        lines.append("A refusal in a solved run may be right, since solved runs loop too. A stop loses the run.")
    if len(tally.guards) > 1 and tally.runs > tally.outcomes[None]:
        lines.append("* no other guard here beats it on both solved runs hit and turns at stake.")
    lines += [
        f"{guard.guard} could not judge {plural(guard.unjudged, 'run')} with no token counts."
        for guard in tally.guards
        if guard.unjudged
    ]
    low, middle, high, top = (tally.length_at(share) for share in (0, 0.5, 0.9, 1))
    lines.append(f"Turns in a run: shortest {low}, median {middle}, 90% within {high}, longest {top}.")
    if tally.turn_cap:
        cap, kind = tally.turn_cap
        lines.append(f"Recommended cap: max-turns={cap}, twice the longest {kind} run.")
    return lines


def spiral_lines(group: SpiralGroup) -> tuple[str, str, str]:
    """What went wrong, what it cost, and the command that opens an example."""
    example, solved = group.example, f" ({group.solved:,} solved)" if group.solved else ""
    what = f"{clip(example.tool)}: {'no error, and nothing new' if example.error is None else example.error}"
    figures = f"{plural(group.runs, 'run')}{solved}, {plural(group.turns, 'turn')} of repeats, {words.cost(group.cost)}"
    return what, figures, words.show_command(group.source, group.index)


def _show_spirals(out: Terminal, groups: Sequence[SpiralGroup], listed: bool) -> None:
    out.line()
    out.line(("What goes wrong most", "bold"))
    for what, figures, command in map(spiral_lines, groups if listed else groups[:GROUPS_SHOWN]):
        out.line(out.fit(what, 0))
        out.line(f"  {figures}. ", (command, "dim"))
    if len(groups) > GROUPS_SHOWN and not listed:
        out.line((f"And {plural(len(groups) - GROUPS_SHOWN, 'more kind')}.", "dim"))


def show_tally(out: Terminal, tally: Tally, listed: bool) -> None:
    out.line((headline(tally), "bold"))
    made = tables(tally)
    for title, head, rows in made:
        out.line()
        if len(made) > 1:
            out.line((title, "underline"))
        out.table(head, rows)
    out.line()
    for line in remarks(tally):
        out.line(line)
    if groups := tally.triage.worst_first():
        _show_spirals(out, groups, listed)
    if not listed and any(guard.acted for guard in tally.guards):
        out.line(("Add --list to see the runs behind these figures.", "dim"))


def show_hits(out: Terminal, results: Iterable[Object]) -> None:
    out.line()
    for result in results:
        if result["first_turn"] is not None:
            command, outcome = words.show_command(result["source"], result["index"]), OUTCOMES[result["solved"]]
            where = f" at turn {result['first_turn']}, {plural(result['turns_after'], 'turn')} after, "
            style = "red" if result["solved"] else ""
            out.line((result["guard"], "bold"), where, (outcome, style), f": {command}")
