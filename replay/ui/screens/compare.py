"""Two runs side by side."""

from typing import NamedTuple

from replay.commands.command_lines import command_line
from replay.commands.diff.compare import diff
from replay.commands.diff.page import DiffView
from replay.engine.matching import Masks
from replay.secrets.shown import shown_runs
from replay.ui.fields import Fields
from replay.ui.site import Screen, Site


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
