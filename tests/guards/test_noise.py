"""The quick way to erase noise gives what the plain pattern gives."""

import re
import string
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from replay.guards import fingerprints
from replay.guards.fingerprints import LOST_IN_OUTLINE

ERASERS = {"results": fingerprints.NOISE, "errors": fingerprints.ERROR_NOISE}
GLUE = st.sampled_from(["", " ", "\n", "-", "_", ".", ": ", "7", "a", "é", "→", "٣", "\u212a", "\ud800", "😀"])


def matches_of(eraser):
    """They are drawn from the pattern itself, so a new kind of noise is tried with no change here."""
    pattern = re.compile(eraser.pattern.pattern, eraser.pattern.flags)
    return st.from_regex(pattern, fullmatch=True, alphabet=string.printable)


@pytest.mark.parametrize("eraser", ERASERS.values(), ids=ERASERS)
def test_noise_is_erased_wherever_its_pattern_matches(eraser):
    @settings(max_examples=150)
    @given(st.lists(st.tuples(matches_of(eraser), GLUE), min_size=3, max_size=6))
    @example([("to\u212aen at 1٣:00:00, too\u212a 5", "")])
    def check(pieces):
        for text in ("".join(map("".join, pieces)), *(match for match, _ in pieces)):
            assert eraser.erase(text) == eraser.pattern.sub("", text)

    check()


def test_every_character_that_an_outline_would_lose_is_known():
    others = "".join(map(chr, range(128, sys.maxunicode + 1)))
    assert LOST_IN_OUTLINE.findall(others) == re.findall(r"[\da-z]", others, re.IGNORECASE)
