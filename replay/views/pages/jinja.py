"""Loads the templates, and lists what they may call."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2

from replay.cassette.secrets.shown import shown_document, shown_text
from replay.values import clip, dumps, plural
from replay.views import words
from replay.views.context import SPEAKERS
from replay.views.pages.arguments import arguments_of, diff_of, fields_in
from replay.views.pages.scripts import page_scripts
from replay.views.pages.text import diff_block, shortened, text_block
from replay.views.pages.turn import duration
from replay.views.safe import visible


def _after_redaction(cut: Callable[..., Any]) -> Callable[..., Any]:
    """A secret is no longer found in a text that has been cut or split."""
    return lambda value, *more, **named: cut(shown_document(value), *more, **named)


@cache
def page_templates() -> jinja2.Environment:
    def finalize(value: object) -> object:
        return visible(shown_text(value)) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("replay.views.pages"),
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
        "speakers": SPEAKERS,
        "words": words,
    }
    environment.filters |= {
        "arguments": _after_redaction(arguments_of),
        "clip": _after_redaction(clip),
        "diff_block": _after_redaction(diff_block),
        "duration": duration,
        "fields_in": fields_in,
        "json": dumps,
        "short_label": words.short_label,
        "shortened": _after_redaction(shortened),
        "text_block": _after_redaction(text_block),
    }
    return environment
