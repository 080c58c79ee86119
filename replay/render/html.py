"""Loads the templates and the scripts of a page."""

import base64
import hashlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from replay.render import words
from replay.render.html_text import arguments_of, diff_block, diff_of, duration, fields_in, shortened, text_block
from replay.render.turns import SPEAKERS
from replay.render.words import visible
from replay.secrets.shown import shown_document, shown_text
from replay.values import clip, dumps, plural, unescaped

SCRIPT_NAMES = ("marking", "links", "search")  # each may use those before it
SOUGHT = ContextVar("sought", default="")  # an imported macro cannot see the variables of its caller


class Script(NamedTuple):
    """A script of a self-contained page, whose content policy names each by its hash, so that no other can run."""

    source: Markup
    digest: str


@cache
def page_scripts() -> list[Script]:
    folder = files("replay.render") / "templates" / "scripts"
    return [_script((folder / f"{name}.js").read_text("utf-8")) for name in SCRIPT_NAMES]


def _script(source: str) -> Script:
    digest = hashlib.sha256(source.encode()).digest()
    return Script(Markup(source), base64.b64encode(digest).decode())


def _after_redaction(cut: Callable[..., Any]) -> Callable[..., Any]:
    """A filter that redacts before it cuts, since a secret is no longer found in a text that has been cut."""
    return lambda value, *more, **named: cut(shown_document(value), *more, **named)


def _showing(sought: str, caller: Callable[[], str]) -> str:
    """Inside `{% call showing(text) %}`, no block leaves out a place that has the text."""
    before = SOUGHT.set(sought)
    try:
        return caller()
    finally:
        SOUGHT.reset(before)


@cache
def page_templates() -> jinja2.Environment:
    """The templates of every page, with what they may call. Each text is redacted and escaped as it is written."""

    def finalize(value: object) -> object:
        return visible(shown_text(value)) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("replay.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "diff_of": _after_redaction(diff_of),
        "page_scripts": page_scripts,
        "plural": plural,
        "showing": _showing,
        "speakers": SPEAKERS,
        "words": words,
    }
    environment.filters |= {
        "arguments": _after_redaction(arguments_of),
        "clip": _after_redaction(clip),
        "diff_block": _after_redaction(lambda text: diff_block(text, SOUGHT.get())),
        "duration": duration,
        "fields_in": fields_in,
        "json": dumps,
        "short_label": words.short_label,
        "shortened": _after_redaction(shortened),
        "text_block": _after_redaction(lambda text: text_block(text, SOUGHT.get())),
        "unescaped": unescaped,
    }
    return environment


def notebook_frame(page: str) -> str:
    """A page in a frame of its own, so that its styles and a notebook's leave each other alone."""
    source = escape(page.replace('<a href="#', '<a href="about:srcdoc#'))
    return f'<iframe title="replay" sandbox srcdoc="{source}" style="width:100%;height:560px;border:0"></iframe>'
