"""Recorded text on a page: cut to size, in colour, with its images, and a call's arguments by name."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Literal, NamedTuple

from rich.ansi import AnsiDecoder
from rich.color import Color, ColorSystem
from rich.style import Style

from replay.apis.images import URL_SAFE, images_in, media_type
from replay.model.marks import LABEL, digest_in
from replay.model.prices import Price, totals
from replay.model.turns import Turn
from replay.render import words
from replay.render.turns import Said, messages_in
from replay.values import Json, Object, dumps, loads_or_text, plural, unescaped

# Colours, and what grep and tput send along with them. Other escapes stay in the text, where they are made visible.
ESCAPE = re.compile(r"(\x1b\[[0-9;:]{0,60}m|\x1b\[[012]?K|\x1b\(B)")
COLOURS = ("grey", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
EFFECTS = ("bold", "dim", "italic", "underline", "strike")

LONGEST_SHOWN = 20_000
LONGEST_LINE = 200  # a cut moves this far at most to fall between two lines
AROUND_A_HIT, MOST_HITS_KEPT = 400, 300
LINES_AT_EACH_END = 14
CHARACTERS_AT_EACH_END = 1_500
# Alone, "--- x" is the removal of a line that begins with two dashes.
DIFF_LINE = re.compile(r"^(?P<files>--- .*\n\+\+\+ .*(?=\n@@))|^.*", re.MULTILINE)
DIFF_STYLES = {"*** ": "hunk", "@@": "hunk", "+": "added", "-": "removed"}

IMAGE_KINDS = ("image", "image_url", "input_image", "computer_screenshot")
BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]+={0,2}\s*")

LONGEST_INLINE = 160
MOST_FIELDS = 12
MOST_LINES_COMPARED = 1_000  # the time to compare grows with the square of this
PATCH = re.compile(r"\*\*\* Begin Patch$|^@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@", re.MULTILINE)
OLD_NAME = re.compile(r"old(?=_?(?:string|str|text|content|code|source)?\Z)", re.IGNORECASE)

FIRST_MESSAGES, LATEST_MESSAGES = 4, 200

# A terminal's colour escapes, as spans with classes that each theme can colour.


class ColouredText(NamedTuple):
    text: str
    classes: str = ""


class Painter:
    """Turns colour escapes into classes. It takes one text's pieces in order, since a colour lasts until changed."""

    def __init__(self) -> None:
        self._decoder = AnsiDecoder()

    def spans(self, text: str) -> Iterator[ColouredText]:
        # The decoder gets only the escapes: given text, it would drop all that stands before a carriage return.
        for at, piece in enumerate(ESCAPE.split(text)):
            if at % 2:
                self._decoder.decode_line(piece)
            elif piece:
                yield ColouredText(piece, _classes(self._decoder.style))


def without_colours(text: str) -> str:
    return ESCAPE.sub("", text)


def as_shown(text: str) -> str:
    """The characters that a reader sees of a text."""
    return words.visible(without_colours(text.replace("\r\n", "\n")))


def pattern_for(sought: str) -> re.Pattern[str]:
    """A search box has one line, so a space in it stands for any white space."""
    return re.compile("(?is)" + r"\s+".join(map(re.escape, sought.split())))


@lru_cache(maxsize=256)
def _classes(style: Style) -> str:
    names = [effect for effect in EFFECTS if getattr(style, effect)]
    if colour := _name(style.color):
        names.append(colour)
    if ground := _name(style.bgcolor):
        names.append(f"on-{ground}")
    return " ".join(f"ansi-{name}" for name in names)


def _name(colour: Color | None) -> str | None:
    number = None if colour is None else colour.downgrade(ColorSystem.STANDARD).number
    return None if number is None else COLOURS[number % len(COLOURS)]


# Recorded text on a page: cut to a size that a browser can take, in colour, with a long middle folded.


class Block(NamedTuple):
    """A text as it is shown. Only a long one has a `middle`, which is folded under the title `folded`, and an `end`."""

    start: list[ColouredText]
    folded: str
    middle: list[ColouredText]
    end: list[ColouredText]


def shortened(text: str) -> str:
    """The start and the end of a long text. An error usually stands at the end."""
    if len(text) <= LONGEST_SHOWN:
        return text
    start, middle, end = _cut(text, LONGEST_SHOWN // 2, LONGEST_SHOWN // 2)
    return f"{start}\n{_gap(middle)}\n{end}"


def text_block(text: str, sought: str = "") -> Block:
    return _block(text, Painter().spans, 1, sought)


def diff_block(text: str, sought: str = "") -> Block:
    return _block(text, _diff_lines, 3, sought)


def _block(text: str, spans: Callable[[str], Iterator[ColouredText]], scale: int, sought: str) -> Block:
    """A text with its long middle folded, unless that has what is sought. `scale` multiplies the size of each end."""
    text = text.replace("\r\n", "\n").removesuffix("\n")
    lines, most = LINES_AT_EACH_END * scale, CHARACTERS_AT_EACH_END * scale
    if text.count("\n") < 3 * lines and len(text) < 3 * most:
        return Block(list(spans(text)), "", [], [])
    first, last = text[:most].split("\n")[:lines], text[-most:].split("\n")[-lines:]
    start, middle, end = _cut(text, len("\n".join(first)), len("\n".join(last)))
    if sought and _hits(text, sought) > _hits(start, sought) + _hits(end, sought):
        pieces = spans(text) if len(text) <= LONGEST_SHOWN else _around_hits(as_shown(text), sought, most, spans)
        return Block(list(pieces), "", [], [])
    breaks = middle.count("\n")
    folded = plural(breaks + 1, "more line") if breaks else plural(len(middle), "more character")
    shown, half = list(spans(start)), (LONGEST_SHOWN - len(start) - len(end)) // 2
    if len(middle) <= 2 * half + LONGEST_LINE:
        return Block(shown, folded, list(spans(middle)), list(spans(end)))
    before, left_out, after = _cut(middle, half, half)
    return Block(shown, folded, [*spans(before), ColouredText(_gap(left_out), "gap"), *spans(after)], list(spans(end)))


def _hits(text: str, sought: str) -> int:
    return len(pattern_for(sought).findall(as_shown(text)))


def _around_hits(
    text: str, sought: str, at_each_end: int, spans: Callable[[str], Iterator[ColouredText]]
) -> Iterator[ColouredText]:
    """Both ends of a text and the places that have what is sought, with a gap for each stretch between them."""
    kept = [[0, at_each_end]]
    hits = ((hit.start() - AROUND_A_HIT, hit.end() + AROUND_A_HIT) for hit in pattern_for(sought).finditer(text))
    for start, end in chain(islice(hits, MOST_HITS_KEPT), [(len(text) - at_each_end, len(text))]):
        if start > kept[-1][1] + 2 * LONGEST_LINE:
            kept.append([start, end])
        kept[-1][1] = max(kept[-1][1], end)
    at = 0
    for start, end in kept:
        # Whole lines, where they are short.
        start = text.rfind("\n", max(start - LONGEST_LINE, 0), start) + 1 or start
        end = max(text.find("\n", end, end + LONGEST_LINE), end)
        if start > at:
            yield ColouredText(_gap(text[at:start]), "gap")
        yield from spans(text[start:end])
        at = end


def _cut(text: str, first: int, last: int) -> tuple[str, str, str]:
    """At most so many characters from each end, and what lies between. A line break at a cut belongs to no part."""
    stop = text.rfind("\n", max(first - LONGEST_LINE, 0), first + 1)
    resume = text.find("\n", len(text) - last - 1, len(text) - last + LONGEST_LINE)
    start = text[: first if stop < 0 else stop]
    end = text[len(text) - last if resume < 0 else resume + 1 :]
    return start, text[len(start) + (stop >= 0) : len(text) - len(end) - (resume >= 0)], end


def _gap(left_out: str) -> str:
    return f"[{plural(len(left_out), 'character')} left out: see replay show --turn]"


def _diff_lines(text: str) -> Iterator[ColouredText]:
    for found in DIFF_LINE.finditer(text):
        line = found[0]
        style = next((name for mark, name in DIFF_STYLES.items() if line.startswith(mark)), "kept")
        yield ColouredText(line + "\n", "hunk" if found["files"] else style)


# The images that the labels in a text stand for.


class Picture(NamedTuple):
    label: str
    uri: str | None  # None where the recording has only an address, or bytes that are no raster image


class Pictures:
    """Finds the images that a text's labels name. `images`, digests with their base64, are read only if needed."""

    def __init__(self, images: Iterable[tuple[str, str]]) -> None:
        self._images = images

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        return dict(self._images)

    def within(self, text: str) -> Iterator[Picture]:
        for label, kind in {found[0]: found[1] for found in LABEL.finditer(text)}.items():
            uri = _uri(self._by_digest.get(digest_in(label), ""))
            if uri or kind in IMAGE_KINDS:
                yield Picture(label, uri)


def _uri(data: str) -> str | None:
    data, kind = data.translate(URL_SAFE), media_type(data)
    return f"data:{kind};base64,{''.join(data.split())}" if kind and BASE64.fullmatch(data) else None


# A call's arguments by name, with an edit as a diff.


class Argument(NamedTuple):
    name: str
    form: Literal["inline", "text", "diff"]
    text: str


def arguments_of(value: Json, name: str = "") -> Iterator[Argument]:
    """A call's arguments, one by one. A list or an object stays JSON, unless that would make its text hard to read."""
    if isinstance(value, str) and len(value) <= LONGEST_INLINE and "\n" not in value:
        yield Argument(name, "inline", _quoted_if_unclear(value))
    elif isinstance(value, str):
        yield Argument(name, "diff" if PATCH.search(value) else "text", value)
    elif isinstance(value, dict) and (not name or _holds_text(value)):
        yield from _fields(value, f"{name}." if name else "")
    elif isinstance(value, list) and _holds_text(value):
        for at, item in enumerate(value):
            yield from arguments_of(item, f"{name}[{at}]")
    elif len(text := dumps(value)) <= LONGEST_INLINE:
        yield Argument(name, "inline", text)
    elif isinstance(value, list):
        yield Argument(name, "text", "[" + ",\n ".join(json.dumps(item, ensure_ascii=False) for item in value) + "]")
    else:
        yield Argument(name, "text", indented_json(value))


def indented_json(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def fields_in(result: str) -> Object | None:
    """A result that is a JSON object around some lines of text, which are easier to read without it."""
    value = loads_or_text(result) if result.startswith("{") and "\\n" in result else None
    return value if isinstance(value, dict) and len(value) <= MOST_FIELDS and _holds_lines(value) else None


def result_as_text(result: str) -> str:
    """A result as a page sets it out."""
    fields = fields_in(result)
    return fields_as_text(fields) if fields else unescaped(result)


def fields_as_text(fields: Json) -> str:
    return "\n".join(name + (" " if form == "inline" else "\n") + text for name, form, text in arguments_of(fields))


def _holds_lines(fields: Object) -> bool:
    """Whether it has text of several lines, and only at its top: a result may nest more than a page can take."""
    has_lines = any(isinstance(value, str) and "\n" in value for value in fields.values())
    return has_lines and not any(_holds_text(value) for value in fields.values() if not isinstance(value, str))


def diff_of(old: str, new: str, context: int = MOST_LINES_COMPARED) -> str:
    before, after = (text.split("\n") if text else [] for text in (old, new))
    if max(len(before), len(after)) > MOST_LINES_COMPARED:
        return "\n".join([*(f"-{line}" for line in before), *(f"+{line}" for line in after)])
    # The first three lines name the files and the place, which an edit does not know.
    return "\n".join(list(difflib.unified_diff(before, after, lineterm="", n=context))[3:])


def _fields(fields: Object, prefix: str) -> Iterator[Argument]:
    pairs = _pairs(fields)
    replacements = set(pairs.values())
    for name, value in fields.items():
        if name in pairs:
            yield Argument(f"{prefix}{name} → {pairs[name]}", "diff", diff_of(value, fields[pairs[name]]))
        elif name not in replacements:
            yield from arguments_of(value, prefix + name or '""')


def _pairs(fields: Object) -> dict[str, str]:
    """The names of each old text and of the other text that replaces it."""
    names = {name: ("New" if name[0] == "O" else "new") + name[3:] for name in fields if OLD_NAME.match(name)}
    return {
        old: new
        for old, new in names.items()
        if isinstance(fields[old], str) and isinstance(fields.get(new), str) and fields[old] != fields[new]
    }


def _holds_text(value: Json) -> bool:
    if isinstance(value, dict):
        return bool(_pairs(value)) or any(map(_holds_text, value.values()))
    if isinstance(value, list):
        return any(map(_holds_text, value))
    return isinstance(value, str) and "\n" in value


def _quoted_if_unclear(text: str) -> str:
    """An agent that sends "5" for 5, or a name with a space after it, has a fault that must not be hidden."""
    is_unclear = not text or text != text.strip() or text[0] in '"[{' or text in ("true", "false", "null")
    return dumps(text) if is_unclear or re.fullmatch(r"-?\d+(?:\.\d+)?", text) else text


# What a page says of one turn besides its own text: its figures, and the request behind it.


class Sent(NamedTuple):
    """A request's messages. Of a long one, those between `first` and `latest` are left out."""

    first: list[Said]
    left_out: int
    latest: list[Said]
    pictures: Pictures


def figures_of(turn: Turn, price: Price | None) -> Iterator[str]:
    if turn.model:
        yield turn.model
    if usage := turn.usage:
        cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
        given, made = ("unknown" if count is None else f"{count:,}" for count in (turn.tokens_in, turn.tokens_out))
        yield f"{given} tokens in{cached}, {made} out"
    if (cost := totals([turn], price).cost).turns:
        yield words.dollars(cost)
    if turn.seconds:
        yield duration(turn.seconds)


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return "under 1 ms"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def sent_in(turn: Turn, sought: str = "") -> Sent | None:
    """The messages that a turn's model call sent, with the last that has what is sought. None for a log."""
    if turn.exchange is None:
        return None
    request = turn.exchange.sent or turn.exchange.request
    said = list(messages_in(request))
    is_long = len(said) > FIRST_MESSAGES + LATEST_MESSAGES
    if is_long and sought:
        hits = (at for at, each in enumerate(said) if _hits(_in_full(each), sought))
        is_long = not FIRST_MESSAGES <= max(hits, default=0) < len(said) - LATEST_MESSAGES
    first, latest = (said[:FIRST_MESSAGES], said[-LATEST_MESSAGES:]) if is_long else (said, [])
    return Sent(first, len(said) - len(first) - len(latest), latest, Pictures(images_in(request.messages())))


def _in_full(said: Said) -> str:
    return f"{said.text}\n{fields_as_text(said.call.args) if said.call else result_as_text(said.text)}"
