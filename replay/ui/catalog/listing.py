"""The list of runs: filtered, sorted, and with each fork under its parent."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from replay.cassette.paths import ELSEWHERE, tail_of, with_index
from replay.render.search import Hit
from replay.ui.catalog.reader import OUTCOMES, ListedRun, RunSummary
from replay.ui.catalog.reports import ListedReport
from replay.values import group_by

NUMBER = re.compile(r"[0-9]+")
FILTERS = (*OUTCOMES, "spiral", "forks")


@lru_cache(maxsize=2**15)
def _in_natural_order(name: str) -> str:
    """So that run-2 comes before run-10."""
    return NUMBER.sub(lambda digits: digits[0].zfill(20), name.casefold())


# A run that gives None comes last, in either direction.
SORTS: dict[str, Callable[[ListedRun], Any]] = {
    "modified": lambda run: run.modified,
    "name": lambda run: _in_natural_order(run.name),
    "outcome": lambda run: -OUTCOMES.index(run.outcome) if run.outcome else None,
    "turns": lambda run: run.turns,
    "cost": lambda run: run.cost,
    "spiral": lambda run: run.wasted,
}


@dataclass(frozen=True)
class Query:
    """Which runs to list. `text` is sought in names and turns. `only` is one of FILTERS, and `sort` of SORTS."""

    text: str = ""
    only: str = ""
    sort: str = "modified"
    descending: bool = True
    limit: int = 100


class ListRow(NamedTuple):
    """`depth` counts the rows that it sits under. A run that matches by its name alone has no `hit`."""

    run: ListedRun
    depth: int
    hit: Hit | None


class RunList(NamedTuple):
    rows: list[ListRow]
    matching: int
    total: int
    skipped: int  # files in no format that is read
    unread: int  # files still to read or search
    skipped_names: Sequence[str] = ()
    reports: Sequence[ListedReport] = ()


def rows_for(query: Query, runs: Iterable[ListedRun], hits: Mapping[str, Hit]) -> tuple[list[ListRow], int]:
    """The first rows, and how many there are in all."""
    text = query.text.casefold()
    kept = (run for run in runs if _passes(run, query.only))
    matching = {run.address: run for run in kept if run.address in hits or text in run.name.casefold()}
    under = group_by(matching.values(), lambda run: run.parent if run.parent in matching else None)
    key = _newest_in_family(under) if query.sort == "modified" else SORTS[query.sort]

    def in_order(siblings: list[ListedRun]) -> list[ListedRun]:
        known = sorted((run for run in siblings if key(run) is not None), key=key, reverse=query.descending)
        return known + [run for run in siblings if key(run) is None]

    first = islice(_walk(under, in_order), max(0, min(query.limit, len(matching))))
    return [ListRow(run, depth, hits.get(run.address)) for run, depth in first], len(matching)


def _passes(run: ListedRun, only: str) -> bool:
    if only == "spiral":
        return bool(run.spiral)
    if only == "forks":
        return run.parent is not None or run.fork_turn is not None
    return only in ("", run.outcome)


def _walk(
    under: Mapping[str | None, list[ListedRun]], in_order: Callable[[list[ListedRun]], list[ListedRun]]
) -> Iterator[tuple[ListedRun, int]]:
    """Each run with its depth, followed by its forks."""
    waiting = [(run, 0) for run in reversed(in_order(under.get(None, [])))]
    while waiting:
        run, depth = waiting.pop()
        yield run, depth
        if run.address in under:
            waiting += [(fork, depth + 1) for fork in reversed(in_order(under[run.address]))]


def _newest_in_family(under: Mapping[str | None, list[ListedRun]]) -> Callable[[ListedRun], Any]:
    """A new fork brings its old parent up the list, or it would not be seen."""
    newest: dict[str, float] = {}
    has_forks = len(under) > 1
    parents_first = list(_walk(under, list)) if has_forks else []
    for run, _ in reversed(parents_first):
        if run.parent:
            newest[run.parent] = max(newest.get(run.parent, 0), newest.get(run.address, 0), run.modified)
    return lambda run: max(run.modified, newest.get(run.address, 0))


def with_parents(summaries: Sequence[RunSummary]) -> dict[str, ListedRun]:
    """The runs by address, each fork with its listed parent. A path in a header is only compared, and never opened."""
    runs = {each.listed.address: each.listed for each in summaries}
    forks = [each for each in summaries if each.parent_name]
    if not forks:
        return runs
    places = _Places(summaries)
    parents = {fork.listed.address: parent.listed.address for fork in forks if (parent := places.parent_of(fork))}
    _break_cycles(parents)
    return runs | {address: replace(runs[address], parent=parent) for address, parent in parents.items()}


class _Places:
    def __init__(self, summaries: Sequence[RunSummary]) -> None:
        self._by_path = {with_index(each.real_path, each.position): each for each in summaries}
        self._by_name = group_by(self._by_path.values(), lambda each: each.real_path.rpartition("/")[2])

    def parent_of(self, fork: RunSummary) -> RunSummary | None:
        folder, name, path = posixpath.dirname(fork.real_path), fork.parent_name or "", fork.parent_path
        if path and not path.startswith(f"{ELSEWHERE}/"):
            return self._by_path.get(posixpath.normpath(f"{folder}/{path}"))
        namesakes = [each for each in self._by_name.get(name, ()) if each is not fork]
        if path:
            namesakes = [each for each in namesakes if with_index(tail_of(each.real_path), each.position) == path]
        else:  # an older header has only the name
            namesakes = [each for each in namesakes if each.real_path == f"{folder}/{name}"] or namesakes
        return namesakes[0] if len(namesakes) == 1 else None


def _break_cycles(parents: dict[str, str]) -> None:
    reached_from: dict[str, str] = {}
    for start in sorted(parents):
        address = start
        while address in parents and address not in reached_from:
            reached_from[address] = start
            address = parents[address]
        if reached_from.get(address) == start:
            del parents[address]
