"""Finds each fork's parent among the listed runs. What a header says is compared with them, and never opened."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from replay.cassette.paths import ELSEWHERE, tail_of, with_index
from replay.ui.catalog.summary import ListedRun, Summary
from replay.values import group_by


def with_parents(summaries: Sequence[Summary]) -> dict[str, ListedRun]:
    """The runs by address. No run is its own ancestor."""
    runs = {each.listed.address: each.listed for each in summaries}
    forks = [each for each in summaries if each.parent_name]
    if not forks:
        return runs
    places = _Places(summaries)
    parents = {fork.listed.address: parent.listed.address for fork in forks if (parent := places.parent_of(fork))}
    _break_cycles(parents)
    return runs | {address: replace(runs[address], parent=parent) for address, parent in parents.items()}


class _Places:
    def __init__(self, summaries: Sequence[Summary]) -> None:
        self._by_path = {with_index(each.real_path, each.position): each for each in summaries}
        self._by_name = group_by(self._by_path.values(), lambda each: each.real_path.rpartition("/")[2])

    def parent_of(self, fork: Summary) -> Summary | None:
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
