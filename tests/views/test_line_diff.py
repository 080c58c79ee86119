"""The diff of a workspace's file."""

import difflib
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay.render import file_changes as line_diff
from replay.render.file_changes import unified_diff

LINES = st.lists(st.sampled_from(["", "\0", "a", "b", "-c", "@@"]), max_size=20)


def patched(old, diff):
    new, at = [], 0
    for line in diff:
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            new, at = new + old[at:start], start
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[at:]


@given(LINES, LINES)
def test_a_short_file_gets_the_usual_diff(old, new):
    assert list(unified_diff(old, new)) == list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]


@pytest.mark.parametrize("most_work", [line_diff.MOST_WORK, 40], ids=["aligned", "too different to align"])
@given(LINES, LINES)
def test_the_diff_of_a_long_file_turns_the_old_lines_into_the_new(most_work, old, new):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_diff, "MOST_FOR_DIFFLIB", 0)
        patch.setattr(line_diff, "MOST_WORK", most_work)
        assert patched(old, unified_diff(old, new)) == new


def test_a_long_file_whose_lines_repeat_shows_only_what_changed():
    old = random.Random(0).choices([f"value,{number}" for number in range(500)], k=200_000)
    new = ["first", *old[:100_000], *old[100_001:], "last"]
    changed = [line for line in unified_diff(old, new) if line[0] in "+-"]
    assert changed == ["+first", f"-{old[100_000]}", "+last"]
