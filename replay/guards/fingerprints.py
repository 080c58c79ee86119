"""Fingerprints of texts, without what changes from try to try, and a memory of them that does not grow."""

import re
from array import array
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from hashlib import blake2b
from itertools import filterfalse, islice
from operator import attrgetter
from typing import TypeVar
from zlib import crc32

from replay.model.marks import DIGEST, LABEL
from replay.model.patterns import lazy_regex
from replay.model.turns import ToolCall
from replay.values import Object, once_per_text, utf8

V = TypeVar("V")

# Noise: what changes from one try to the next though nothing has happened.
TAKEN = r"duration|elapsed|latency|took|uptime|(?:wall|execution|run|response)[_\ ]?time"
ENDED = "done|finished|completed?|passed|failed|ran|after"
TIMES = rf"""
      \d{{4}}-\d\d-\d\d[t\ ]\d\d:\d\d(?::\d\d)?[\d.]*z?
    | \d\d?:\d\d:\d\d(?:\.\d+)?
    | 1\d{{9}}(?:\d{{3}}|\.\d+)?\b                                   # seconds since 1970
    | \d+(?:\.\d+)?\ ?(?:ms|millisec\w*)\b | \d+\.\d+\ ?s(?:ec\w*)?\b
    | (?:{TAKEN})\w{{0,12}}["']?[:=\ ]\ ?\d[\d.]*
    | (?:{ENDED})\ (?:in\ )?(?:\d+m\ ?)?\d+\ ?s(?:ec\w*)?\b
    | 0x[\da-f]{{8,16}}\b                                            # an address in memory
"""
# An id is noise if it names the exchange itself. Any other may be the very thing that was asked for.
ENVELOPE = "request|req|response|trace|span|correlation|chunk|message|msg|delivery|call|execution|invocation|process"
ENVELOPE_IDS = rf"""
      (?:p[pg]?id|background\ pids|(?:x-)?(?:{ENVELOPE})[_\ -]?id)["']?[:=\ \#]\ ?["']?[\w.-]{{1,80}}
    | (?:req|msg|call|toolu)_\w{{4,64}}
"""
# In an error, no id is news. Nor is the place at which a parser gave up, or a count of tries.
PLACE = "line|col(?:umn)?|char(?:acter)?|pos(?:ition)?|offset|index|byte|attempt|try|retry|process"
IN_ERRORS = rf"""
      [\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}\b
    | (?=[a-f]{{0,63}}\d)(?=\d{{0,63}}[a-f])[\da-f]{{8,64}}\b
    | [a-z]{{1,12}}_(?=[a-z]{{0,63}}\d)[a-z\d]{{4,64}}\b
    | id["']?[:=\ \#]\ ?["']?[\w.-]{{0,64}}\d[\w.-]{{0,64}}
    | (?:{PLACE})["':=\ \#]{{1,3}}\d+
    | \d+:\d+\b
"""
# How each of those begins in a text's outline, which has 0 for a digit and a space for punctuation.
STARTS = rf"""
      0(?:000\ 00\ 00|0?\ 00\ 00|0{{9}}|0*+(?:\ 0++)?\ ?[ms]|x)
    | {TAKEN} | (?:{ENDED})\ (?:in\ )?0
    | p[pg]?id | background\ pids | x\ [a-z] | (?:{ENVELOPE})[_\ ]?id | req_ | msg_ | call_ | toolu_
"""
STARTS_IN_ERRORS = rf"[0a-f]{{8}} | [a-z]{{1,12}}+_[a-z]{{0,63}}+0 | id\  | (?:{PLACE})\ {{1,3}}0 | 0++\ 0"
# What a harness or a guard puts after a result: a note, or a last line that counts something of the run's own.
NOTE = lazy_regex(r"\n\[[A-Za-z][^\n\[\]]{0,400}\]\s{0,8}\Z")
REMINDER = lazy_regex(r"<system[-_](?:reminder|warning)>[^\0]{0,4000}?</system[-_](?:reminder|warning)>")
COUNTER = lazy_regex(r"\b(?:attempt|tr(?:y|ies)|call|turn|step|iteration|token|budget|context)s?\b", re.IGNORECASE)
LONGEST_FOOTER = 120
DIGITS = lazy_regex(r"\d[\d,.]*")
WITH_A_DIGIT = lazy_regex(r"(?<![A-Za-z0-9])[A-Za-z]*+[0-9][A-Za-z0-9.,_-]*")
# A quotation or an option. Each branch starts with a plain character, which lets `re` skip to those.
QUOTED = lazy_regex("|".join([*(rf"{mark}(?<!\w.)(.{{1,400}}?){mark}" for mark in "'\"`"), r"--?[A-Za-z][\w-]*"]))
SPACING = lazy_regex(r"(?:\\[ntr]|[\s\\])+")
SHORTEST_QUOTED_ARGUMENT = 6
TAG = lazy_regex(r"</?[A-Za-z][\w-]{0,40}>")
SHORTEST_QUOTED_REPLY = 12  # a message may hold "Yes" or "Done." by chance
RECENT_TEXTS = 8  # a spiral gives the same few texts again and again

OUTLINE = b"".join(
    byte.lower() if byte.isalpha() or byte == b"_" else b"0" if byte.isdigit() else b" "
    for byte in (bytes([code]) for code in range(256))
)
# An outline is blind to the digits of other scripts, and to four letters that match ASCII ones when case is ignored.
LOST_IN_OUTLINE = lazy_regex(r"[^\0-\x7f](?<=[\d\u0130\u0131\u017f\u212a])")


def fingerprint(*texts: str) -> int:
    """A hash that is the same in every process, unlike Python's own, since a guard's state may move to another."""
    return int.from_bytes(blake2b(utf8("\0".join(texts)), digest_size=8).digest())


def line_fingerprints(text: str) -> set[int]:
    """A short hash of each line that is not blank. One line mistaken for another changes little."""
    return set(map(crc32, filter(None, map(bytes.strip, utf8(text).splitlines()))))


def once_per_call(work_out: Callable[[ToolCall], V]) -> Callable[[ToolCall], V]:
    """Keep a function's answer among the call's `facts`, since every guard and report asks for it."""
    return _kept(work_out, attrgetter("facts"))


def once_per_signature(work_out: Callable[[ToolCall], V]) -> Callable[[ToolCall], V]:
    """For a function of only a call's name and arguments, whose answer equal calls can share."""
    return _kept(work_out, lambda call: _facts_of(call.signature))


@once_per_text
def _facts_of(signature: str) -> Object:
    return {}


def _kept(work_out: Callable[[ToolCall], V], facts_of: Callable[[ToolCall], Object]) -> Callable[[ToolCall], V]:
    name = work_out.__name__

    @wraps(work_out)
    def fact(call: ToolCall) -> V:
        known = facts_of(call)
        if name not in known:
            known[name] = work_out(call)
        answer: V = known[name]
        return answer

    return fact


class Recent:
    """A set that keeps at least the last `size` fingerprints put in it, and at most about twice that."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def __getstate__(self) -> tuple[int, "array[int]", "array[int]"]:
        # `guard-hook` saves this for every event, and pickles two arrays far faster than thousands of numbers.
        return self._size, array("Q", self._newer), array("Q", self._older)

    def __setstate__(self, state: tuple[int, Iterable[int], Iterable[int]]) -> None:
        self._size, self._newer, self._older = state[0], set(state[1]), set(state[2])

    def __contains__(self, item: int) -> bool:
        return item in self._newer or item in self._older

    def count_new(self, items: set[int]) -> int:
        return len(items - self._newer - self._older)

    def has_any_of(self, items: set[int]) -> bool:
        return not (items.isdisjoint(self._newer) and items.isdisjoint(self._older))

    def has_most_of(self, items: set[int], new_share: float) -> bool:
        """Whether at most that share of them is new. It stops counting once more are."""
        new = filterfalse(self._older.__contains__, filterfalse(self._newer.__contains__, items))
        return next(islice(new, int(new_share * len(items)), None), None) is None

    def add(self, items: Iterable[int]) -> None:
        if len(self._newer) >= self._size:
            self._newer, self._older = set(), self._newer
        self._newer.update(items)

    def seen(self, item: int) -> bool:
        """Whether it was there. Now it is."""
        known = item in self
        self.add([item])
        return known


class Latest(dict[int, V]):
    """A dict that forgets what was put in it longest ago, once it holds `size` things."""

    def __init__(self, size: int = 1000) -> None:
        super().__init__()
        self._size = size

    def put(self, key: int, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > self._size:
            del self[next(iter(self))]


# Taking noise out of a text


def outline(text: str) -> str:
    """The text in lower case, with 0 for each digit, and a space for whatever is no part of an ASCII word."""
    return text.encode("ascii", "replace").translate(OUTLINE).decode()


class Eraser:
    """Erases the matches of a large pattern from a long text, without trying the pattern at every character.

    `pattern` ignores case and starts where a word does. `starts` must match the text's outline wherever `pattern`
    matches the text, and may match elsewhere too. Both are verbose.
    """

    def __init__(self, pattern: str, starts: str) -> None:
        self.pattern = lazy_regex(rf"\b(?:{pattern})", re.VERBOSE | re.IGNORECASE)
        self._starts = lazy_regex(rf"\ \b(?={starts})", re.VERBOSE | re.ASCII)

    def erase(self, text: str) -> str:
        if not text.isascii() and LOST_IN_OUTLINE.search(text):
            return self.pattern.sub("", text)
        kept, done = [], 0
        # With a space in front, the space before a word has the place that the word has in the text.
        for start in map(re.Match.start, self._starts.finditer(" " + outline(text))):
            if start >= done and (found := self.pattern.match(text, start)):
                kept.append(text[done:start])
                done = found.end()
        return "".join([*kept, text[done:]])


NOISE = Eraser(f"{TIMES}|{ENVELOPE_IDS}", STARTS)
ERROR_NOISE = Eraser(f"{TIMES}|{ENVELOPE_IDS}|{IN_ERRORS}", f"{STARTS}|{STARTS_IN_ERRORS}")


def gist(text: str) -> str:
    """A result without its noise. An image or a file counts in full."""
    return _without(NOISE, text)


@lru_cache(maxsize=RECENT_TEXTS)
def error_gist(text: str, arguments: tuple[str, ...]) -> str:
    """An error without its noise, and without what it quotes of the call's arguments."""
    asked = SPACING.sub("", " ".join(arguments))

    def unless_asked(quote: re.Match[str]) -> str:
        return "" if SPACING.sub("", quote[quote.lastindex or 0]) in asked else quote[0]

    text = QUOTED.sub(unless_asked, text)
    for argument in sorted(map(str.strip, arguments), key=len, reverse=True)[:8]:
        text = text.replace(argument, "") if len(argument) >= SHORTEST_QUOTED_ARGUMENT else text
    return " ".join(_without(ERROR_NOISE, text).split())


def without_figures(text: str) -> str:
    """A text without any number or code, whatever its label. An image or a file counts in full."""
    return WITH_A_DIGIT.sub("", text) + "".join(found[0] for found in LABEL.finditer(text))


def without_quote(message: str, reply: str) -> str:
    """A message without what it hands back of a reply: all of it, or a part that the reply set in tags."""
    for part in sorted(map(str.strip, TAG.split(reply)), key=len, reverse=True)[:8]:
        message = message.replace(part, "") if len(part) >= SHORTEST_QUOTED_REPLY else message
    return message


def message_gist(text: str) -> str:
    """A user's message without its noise. One in tags, or that counts turns, is a harness's: its figures go too."""
    text = gist(text)
    return DIGITS.sub("", text) if text.startswith("<") or _counts_turns(text) else text


def _without(noise: Eraser, text: str) -> str:
    labels = [found[0] for found in LABEL.finditer(text)] if DIGEST in text else []
    text = REMINDER.sub("", LABEL.sub("", text) if labels else text).rstrip()
    if note := NOTE.search(text, max(len(text) - 420, 0)):
        text = text[: note.start()].rstrip()
    body, _, footer = text.rpartition("\n")
    if body and _counts_turns(footer):
        text = f"{body}\n{DIGITS.sub('', footer)}"
    return noise.erase(text).strip() + "".join(labels)


def _counts_turns(line: str) -> bool:
    return len(line) <= LONGEST_FOOTER and COUNTER.search(line) is not None
