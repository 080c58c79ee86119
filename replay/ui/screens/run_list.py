"""The list of runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from replay.commands.command_lines import command_line
from replay.ui.catalog.listing import FILTERS, SORTS, Query, RunList
from replay.ui.fields import Fields
from replay.ui.site import Screen, Site

ROWS = 100
MOST_ROWS = 5000


class RunListScreen(NamedTuple):
    paths: Sequence[str]
    query: Query
    listing: RunList
    beside: str  # the run that the chosen one is to be compared with
    command_line: str
    longer: int | None  # the limit that shows more rows


def screen(site: Site, fields: Fields) -> Screen:
    query = Query(
        text=fields.text("find").strip(),
        only=fields.choice("only", FILTERS, ""),
        sort=fields.choice("sort", SORTS, "modified"),
        descending=fields.text("order") != "up",
        limit=fields.number("limit", MOST_ROWS) or ROWS,
    )
    listing = site.catalog.listing(query)
    longer = min(query.limit * 2, MOST_ROWS) if query.limit < min(listing.matching, MOST_ROWS) else None
    paths = _paths_listed(site)
    command = command_line("backtest", paths, site.workbench.options, {"--list": True})
    return Screen("run_list", RunListScreen(paths, query, listing, fields.text("beside"), command, longer))


def _paths_listed(site: Site) -> Sequence[str]:
    """The output folder is listed too, wherever it is."""
    folder = site.workbench.folder
    is_named = any(folder.resolve().is_relative_to(Path(path).resolve()) for path in site.paths)
    return site.paths if is_named or not folder.exists() else [*site.paths, str(folder)]
