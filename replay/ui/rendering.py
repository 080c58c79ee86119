"""Turns a screen into HTML: a whole page, or the parts of it that a page has asked for again."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from importlib.resources import files

import jinja2

from replay.commands.bisect.search import CONFIDENCE, MAX_FORKS
from replay.commands.experiment import GRADES
from replay.render.html import page_templates
from replay.render.html_text import indented_json, without_colours
from replay.runner.stepping import PAUSE_LIMIT
from replay.ui.catalog.listing import FILTERS
from replay.ui.screens.run import MOST_MATCHES
from replay.ui.site import Screen, Site, address, address_of
from replay.ui.text_boxes import to_edit

SHARED = files("replay.render") / "templates"
OWN = files("replay.ui")
START_OPTION = re.compile(r"--(?:budget|check|fork-turns|hook|price|restore|shared-folder|text-calls|tools|upstream)\b")
NAMES = {
    "address": address,
    "address_of": address_of,
    "CONFIDENCE": CONFIDENCE,
    "FILTERS": FILTERS,
    "GRADES": GRADES,
    "MAX_FORKS": MAX_FORKS,
    "MOST_MATCHES": MOST_MATCHES,
    "PAUSE_LIMIT": PAUSE_LIMIT,
}


def _sentence(message: str) -> str:
    """A message is worded to follow "replay: ". A first word that is a name or a path keeps its case."""
    if message.partition(" ")[0].isalpha():
        message = message[0].upper() + message[1:]
    return message.removesuffix(".") + "."


def _start_options(message: str) -> list[str]:
    """The options in a message that only the start of `replay ui` can give."""
    return list(dict.fromkeys(START_OPTION.findall(message)))


def _moment(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M}"


@cache
def _templates() -> jinja2.Environment:
    shared = page_templates()
    assert shared.loader is not None
    own = jinja2.PrefixLoader({"ui": jinja2.PackageLoader("replay.ui")})
    templates = shared.overlay(loader=jinja2.ChoiceLoader([own, shared.loader]), auto_reload=False)
    templates.globals = shared.globals | NAMES
    templates.filters = shared.filters | {
        "indented_json": indented_json,
        "moment": _moment,
        "sentence": _sentence,
        "start_options": _start_options,
        "to_edit": to_edit,
        "without_colours": without_colours,
    }
    return templates


def render(site: Site, screen: Screen, parts: Sequence[str] = ()) -> str:
    """A part is a macro `part_NAME`, of the screen or of the frame, which makes the element whose id is NAME."""
    own = _templates().get_template(f"ui/{screen.name}.html").module
    frame = _templates().get_template("ui/frame.html").module
    if not (parts := screen.parts or parts):
        return str(vars(frame)["page"](site, own, screen.shown))
    macros = vars(frame) | vars(own)
    return "".join(macros[f"part_{name}"](site, screen.shown) for name in parts if f"part_{name}" in macros)


@cache
def assets() -> dict[str, tuple[str, str]]:
    """The scripts and the style sheet by name, each with its media type."""
    scripts = [*(OWN / "static").iterdir(), SHARED / "scripts" / "marking.js"]
    sheets = [sheet for home in (SHARED, OWN) for sheet in sorted((home / "style").iterdir(), key=str)]
    found = {script.name: (script.read_text("utf-8"), "text/javascript") for script in scripts}
    return found | {"style.css": ("".join(sheet.read_text("utf-8") for sheet in sheets), "text/css")}
