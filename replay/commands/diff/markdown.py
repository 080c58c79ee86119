"""A review as Markdown, for a pull request.

Only a code span keeps GitHub from making a link, a mention or an emoji of a text, so all but plain words go in one.
There is no table, since parsers disagree on a pipe in a cell.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from replay.commands.diff.review import Finding, Line, Name, Quote, Review, Section
from replay.render.words import visible
from replay.secrets.shown import shown_text

MOST_BYTES = 60_000  # GitHub takes 65,536 characters in a comment
BYTES_FOR_A_TITLE = 100  # and for the line that says how many points were left out
LONGEST_PIECE = 300
# Seven hexadecimal digits can be a link to a commit.
PLAIN_WORD = re.compile(r"(?![0-9a-fA-F]{7})(?:[A-Za-z]+(?:'s)?|\d[\d,]*|\$\d[\d,]*\.\d+|→)?[,:]?", re.ASCII)


def as_markdown(review: Review) -> str:
    blocks = [f"### {_line(review.heading)}", _dollars_escaped(review.verdict)]
    room = MOST_BYTES - len("".join(blocks).encode()) - BYTES_FOR_A_TITLE * (len(review.sections) + 1)
    points = [[_point(point) for point in section.points] for section in review.sections]
    sizes = [len("".join(each).encode()) for each in points]
    # The short sections are served first, and leave what they do not need to the long ones.
    shares = {}
    for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], room // (len(sizes) - served))
        room -= shares[index]
    for index, section in enumerate(review.sections):
        blocks += [f"#### {section.title}", "".join(_within(section, points[index], shares[index])).rstrip("\n")]
    return "\n\n".join(blocks) + "\n"


def _within(section: Section, points: list[str], room: int) -> Iterator[str]:
    for shown, point in enumerate(points):
        room -= len(point.encode())
        if room < 0:
            yield f"- and {len(section.points) - shown:,} more\n"
            return
        yield point


def _point(point: Finding) -> str:
    return "".join([f"- {_line(point.line)}\n", *(f"  - {_line(detail)}\n" for detail in point.details)])


def _line(pieces: Line) -> str:
    return "".join(map(_piece, pieces)).lstrip(" ")  # four spaces would start a block of code


def _piece(piece: str) -> str:
    """A phrase keeps the plain words at its two ends outside the code span."""
    text = visible(shown_text(piece)).replace("\n", "\\n").replace("\t", "\\t")
    text = text if len(text) <= LONGEST_PIECE else f"{text[: LONGEST_PIECE // 2]}…{text[-LONGEST_PIECE // 2 :]}"
    if isinstance(piece, Name | Quote):
        return _code(text)
    parts = text.split(" ")
    start = len(list(takewhile(PLAIN_WORD.fullmatch, parts)))
    end = len(parts) - len(list(takewhile(PLAIN_WORD.fullmatch, reversed(parts[start:]))))
    middle = [_code(" ".join(parts[start:end]))] if start < end else []
    return " ".join([*map(_dollars_escaped, parts[:start]), *middle, *map(_dollars_escaped, parts[end:])])


def _dollars_escaped(text: str) -> str:
    """GitHub reads what lies between two dollar signs as mathematics."""
    return text.replace("$", "\\$")


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if not text or text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{padding}{text}{padding}{fence}"
