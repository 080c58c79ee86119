"""vcrpy's cassettes, as YAML or JSON. Reading one needs the engine, so that is loaded only for such a file."""

import re

from replay.importers.content import Content
from replay.model.run import Run

JSON_START = re.compile(r"\s*[{\[]")
INTERACTIONS = re.compile(r"""^["']?interactions["']?\s*:""", re.MULTILINE)


def recognises(content: Content) -> bool:
    return _is_yaml(content.text) or "interactions" in content.fields


def read(content: Content) -> list[Run]:
    from replay.importers.vcr import importing

    document = importing.parse_yaml(content.text) if _is_yaml(content.text) else content.fields
    return [importing.read(document, content.source)]


def _is_yaml(text: str) -> bool:
    return not JSON_START.match(text) and INTERACTIONS.search(text) is not None
