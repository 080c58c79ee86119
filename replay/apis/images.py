"""Finds the images that labels stand for, in the messages and replies of any dialect."""

from collections.abc import Iterator

from replay.apis.parts import tidy
from replay.model.marks import digest_in, label
from replay.values import Json, Object

# Where a block may have an image's bytes. Each is a path to base64, or to a `data:` URI.
PLACES = (
    ("source", "data"),
    ("image", "source", "bytes"),
    ("image_url", "url"),
    ("image_url",),
    ("inlineData", "data"),
    ("inline_data", "data"),
    ("result",),
    ("data",),
    ("base64",),
)
# How the raster formats begin in base64. The type that a recording claims is never used.
MEDIA_TYPES = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
URL_SAFE = str.maketrans("-_", "+/")


def media_type(data: str) -> str | None:
    start = data[:16].translate(URL_SAFE)
    return next((name for magic, name in MEDIA_TYPES.items() if start.startswith(magic)), None)


def images_in(value: Json) -> Iterator[tuple[str, str]]:
    """The base64 of each inline raster image, under each digest that a dialect may have put in its label."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            if "role" not in item and (data := _inline_image(item)):
                yield from ((digest_in(label("", form)), data) for form in (item, tidy(item), data))
            else:
                waiting += item.values()


def _inline_image(block: Object) -> str | None:
    for path in PLACES:
        found: Json = block
        for name in path:
            found = found.get(name) if isinstance(found, dict) else None
        if isinstance(found, str):
            data = found.partition(";base64,")[2] if found.startswith("data:") else found
            if media_type(data):
                return data
    return None
