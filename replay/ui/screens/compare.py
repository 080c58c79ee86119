"""Two runs side by side."""

from typing import NamedTuple

from replay.analysis.differences.diff import diff
from replay.analysis.differences.masks import Masks
from replay.cassette.secrets.shown import shown_runs
from replay.ui.fields import Fields
from replay.ui.site import Screen, Site
from replay.views.command_lines import command_line
from replay.views.pages.diff import DiffView


class CompareScreen(NamedTuple):
    a: str
    b: str
    view: DiffView
    command_line: str


def screen(site: Site, fields: Fields) -> Screen:
    a, b, options = fields.text("a"), fields.text("b"), site.workbench.options
    first, second = shown_runs([site.catalog.open(a).run, site.catalog.open(b).run])
    found = diff(first, second, Masks(options.ignore))
    return Screen("compare", CompareScreen(a, b, DiffView(found, options.price), command_line("diff", [a, b], options)))
