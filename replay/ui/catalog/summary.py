"""The few facts about a run that a list shows."""

from dataclasses import dataclass
from typing import NamedTuple

from replay.guards.spiral import find_spirals
from replay.model.entries import Ending, ForkPoint, Header
from replay.model.prices import Price, totals
from replay.model.run import Run
from replay.ui.catalog.scanning import File
from replay.values import clip, span

OUTCOMES = ("running", "damaged", "crashed", "incomplete", "stopped", "unsolved", "finished", "solved")
TASK_WIDTH = 200


@dataclass(frozen=True)
class ListedRun:
    """`address` is what `replay show` takes, and `name` the part of it below the path that was named.

    `cost` and `tokens` add up the turns that have a figure. `spiral` is the longest one, and `wasted` counts the
    repeats of all. `parent` is an address, if the run that this was forked from is listed.
    """

    address: str
    name: str
    outcome: str = ""
    turns: int = 0
    cost: float | None = None
    tokens: int | None = None
    spiral: str = ""
    wasted: int = 0
    task: str = ""
    modified: float = 0
    parent: str | None = None
    fork_turn: int | None = None
    damage: str = ""


class Summary(NamedTuple):
    """A run's row, with what it takes to find its parent among the others."""

    listed: ListedRun
    real_path: str
    position: int = 0  # in its file
    parent_name: str | None = None
    parent_path: str | None = None


def outcome_of(run: Run) -> str:
    """One of OUTCOMES, or nothing where a log does not say."""
    ending = run.first(Ending)
    if run.running:
        return "running"
    if run.solved is not None:
        return "solved" if run.solved else "unsolved"
    if run.stop or (ending and ending.outcome == "stopped"):
        return "stopped"
    if ending and ending.outcome == "failed":
        return "crashed"
    if run.cut_off:
        return "incomplete"
    return "finished" if run.finished or (ending and ending.outcome == "finished") else ""


def summary_of(run: Run, file: File, price: Price | None) -> Summary:
    total, loops, fork = totals(run.turns, price), find_spirals(run), run.first(ForkPoint)
    longest = max(loops, key=lambda loop: len(loop.wasted), default=None)
    listed = ListedRun(
        file.path,
        file.name,
        outcome_of(run),
        total.turns,
        total.cost.known if total.cost.turns else None,
        int(total.tokens.known) if total.tokens.turns else None,
        span(longest.first_turn, longest.last_turn) if longest else "",
        len({turn.number for loop in loops for turn in loop.wasted}),
        clip(next((turn.prompt for turn in run.turns if turn.prompt), ""), TASK_WIDTH),
        file.stamp.modified,
        fork_turn=fork.turn if fork else None,
    )
    # A play that was saved names a parent too. A fork that has not ended by itself may not have come to its fork point.
    header = run.first(Header)
    if header is None or not (fork or run.cut_off):
        return Summary(listed, file.real_path, run.index)
    return Summary(listed, file.real_path, run.index, header.parent, header.parent_path)


def summary_of_damage(file: File, cause: str) -> Summary:
    return Summary(
        ListedRun(file.path, file.name, "damaged", modified=file.stamp.modified, damage=cause), file.real_path
    )
