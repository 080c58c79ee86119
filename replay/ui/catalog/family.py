"""What a run was forked from, and what was made of it."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from replay.ui.catalog.reader import ListedRun
from replay.ui.catalog.reports import ListedReport


class Family(NamedTuple):
    """`made_in` is the experiment or bisection that the run is a fork of, and `reports` are those on the run itself."""

    listed: ListedRun | None
    made_in: ListedReport | None
    forks: Sequence[ListedRun]  # newest first
    reports: Sequence[ListedReport]
    grades: Mapping[str, bool | None]  # by address, of the forks that have one
    may_change: bool  # as more is read


def family_of(address: str, runs: Mapping[str, ListedRun], reports: Sequence[ListedReport], is_reading: bool) -> Family:
    listed = next((runs[each] for each in spellings(address) if each in runs), None)
    if listed is None:
        return Family(None, None, [], [], {}, may_change=True)
    forks = sorted((run for run in runs.values() if run.parent == listed.address), key=_newest_first)
    addresses = {fork.address for fork in forks}
    own = [report for report in reports if not addresses.isdisjoint(report.grades)]
    return Family(
        listed,
        next((report for report in reports if listed.address in report.grades), None),
        forks,
        own,
        {fork: good for report in own for fork, good in report.grades.items()},
        is_reading or any(run.outcome == "running" for run in (listed, *forks)),
    )


def spellings(address: str) -> list[str]:
    """The ways in which the list may have an address, which depend on how its folder was named."""
    paths = [address, address.removesuffix("#0")] if address else []
    return [spelt for path in paths for spelt in (path, os.path.relpath(path), os.path.abspath(path))]  # noqa: PTH100


def _newest_first(run: ListedRun) -> tuple[float, str]:
    return -run.modified, run.name
