"""What a form is given to work on: the runs that the list shows, and the fix that a bisection suggests."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from replay.commands.bisect.alternatives import FIX_SAMPLES, fix_for
from replay.commands.bisect.report import BisectReport
from replay.commands.corpus import files_of_runs, is_folder
from replay.commands.kept_report import kept_report
from replay.errors import InputError, UsageError
from replay.importers import split_index
from replay.model.turns import Turn
from replay.ui.catalog.listing import Query
from replay.ui.site import Site

PATIENCE_SECONDS = 20
EVERY_ROW = 10**9
BOXES = {"--set-args": "args", "--set-result": "result"}


def listed_runs(site: Site, query: Query) -> list[str]:
    """The paths of the runs that the list has for a query, but for forks. A folder stands for all of its runs."""
    query, deadline = replace(query, limit=EVERY_ROW), time.monotonic() + PATIENCE_SECONDS
    while (listing := site.catalog.listing(query)).unread:
        if time.monotonic() > deadline:
            raise UsageError("the list is still being read. Try again when it is whole")
        time.sleep(0.05)
    runs = [row.run for row in listing.rows if not row.run.damage]
    originals = sorted(run.address for run in runs if run.parent is None and run.fork_turn is None)
    if not originals:
        raise UsageError("the list shows no run but forks, which count only through the runs that they came from")
    if listing.matching < listing.total:
        return originals
    files = {Path(split_index(run.address)[0]) for run in runs}
    for folder in filter(is_folder, site.paths):
        inside = {Path(found.path) for found in files_of_runs(folder, lambda told: None)}
        if inside <= files and all(Path(split_index(each)[0]) in inside for each in originals):
            return [folder]
    return originals


class Suggestion(NamedTuple):
    """How the Change form starts out. `texts` go by the names of its boxes."""

    texts: dict[str, str]
    samples: int = 1
    control: bool = False


def suggestion_for(site: Site, folder: str, turn: Turn) -> Suggestion:
    """The experiment that the bisection in `folder` suggests, if there is one and it is for this turn."""
    if not folder:
        return Suggestion({})
    if not site.catalog.covers(folder):
        raise InputError(f"{folder!r:.200} is outside the files and folders that were named")
    report = kept_report(folder, lambda told: None)
    if not isinstance(report, BisectReport) or report.turn != turn.number:
        return Suggestion({})
    texts = {
        f"{BOXES[fix.option]}.{int(fix.place.partition('.')[2]) - 1}" if fix.option in BOXES else "say": fix.text
        for fix in fix_for(turn, report.instead)
    }
    return Suggestion(texts, FIX_SAMPLES, control=True)
