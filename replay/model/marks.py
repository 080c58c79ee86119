"""Marks inside recorded text: labels that stand for images, and wildcards that stand for secrets."""

import hashlib
import re
from collections.abc import Callable

from replay.model.patterns import lazy_regex
from replay.values import Json, canonical, utf8

DIGEST = " sha256:"
LABEL = lazy_regex(rf"\[([^\[\]\n]{{0,80}}){DIGEST}[0-9a-f]{{12}}\]")

MOST_WORDS = 1000
# In a pattern: any run of non-space characters, and any run of spaces. The second is itself a space to `\s`.
ANY_WORD = "\ufdd0"
ANY_SPACE = "\x1f"
ANY_WORDS = "\ufdd1"  # on both sides of a number of words


# Labels stand for what is not text, as in "[image sha256:5d41402abc4b]"


def label(kind: str, content: Json) -> str:
    digest = hashlib.sha256(utf8(canonical(content))).hexdigest()
    return f"[{kind} sha256:{digest[:12]}]"


def without_labels(text: str) -> str:
    """The text without the lines that are only a label."""
    return "\n".join(line for line in text.split("\n") if not LABEL.fullmatch(line))


def digest_in(labelled: str) -> str:
    return labelled.removesuffix("]").rpartition(":")[2]


def without_digests(text: str) -> str:
    return LABEL.sub(r"[\1]", text)


# A recorded text from which secrets were taken has a wildcard for each


class Redacted(str):
    """A recorded text from which we took a secret. Only its `pattern` has wildcards, whatever a text may read like."""

    pattern: str

    @classmethod
    def of(cls, text: str, pattern: str) -> str:
        if pattern == text:
            return text
        redacted = cls(text)
        redacted.pattern = pattern
        return redacted


def holds_redacted(value: object) -> bool:
    """Whether a secret was taken from any text in a recorded value."""
    if isinstance(value, dict):
        return any(map(holds_redacted, (*value, *value.values())))
    return any(map(holds_redacted, value)) if isinstance(value, list) else isinstance(value, Redacted)


def matches_recorded(recorded: str, actual: str, masked: Callable[[str], str] = str) -> bool:
    """Whether a text is the recorded one, but for its redacted secrets and for what `masked` takes out."""
    if recorded == actual or masked(recorded) == masked(actual):
        return True
    if not isinstance(recorded, Redacted):
        return False
    pattern = with_each_word(recorded.pattern, actual)
    if isinstance(actual, Redacted):
        if masked(recorded.pattern) == masked(actual.pattern):
            return True
        actual = with_each_word(actual.pattern, recorded)
    return fits(pattern, actual) or fits(masked(pattern), masked(actual))


def wildcard(words: int) -> str:
    """What stands in a pattern for a secret of so many words."""
    return ANY_WORD if words <= 1 else f"{ANY_WORDS}{words}{ANY_WORDS}"


def with_each_word(pattern: str, other: str) -> str:
    """The pattern with one wildcard for each word. A cassette may claim any number, so the work is bounded."""
    allowed = len(other) + MOST_WORDS

    def words(found: re.Match[str]) -> str:
        nonlocal allowed
        count = max(min(int(found[1]), allowed), 1)
        allowed -= count
        return ANY_SPACE.join(ANY_WORD * count)

    return re.sub(rf"{ANY_WORDS}(\d{{1,9}}){ANY_WORDS}", words, pattern)


def fits(pattern: str, actual: str) -> bool:
    if ANY_WORD not in pattern:
        return pattern == actual
    words, actual_words = re.split(r"(\s+)", pattern), re.split(r"(\s+)", actual)
    return len(words) == len(actual_words) and all(map(_word_fits, words, actual_words))


def _word_fits(pattern: str, actual: str) -> bool:
    if ANY_WORD not in pattern:
        return pattern in (actual, ANY_SPACE)
    head, *middle, tail = pattern.split(ANY_WORD)
    position = len(head)
    for piece in middle:
        position = actual.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return actual.startswith(head) and actual.endswith(tail) and position <= len(actual) - len(tail)
