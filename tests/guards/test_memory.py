"""What a guard remembers of fingerprints and replies."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay.guards.fingerprints import Recent
from replay.guards.progress import MOST_UNREAD
from replay.guards.spiral import Spiral
from replay.model.turns import Turn

MARKS = st.sets(st.integers(0, 30))


@given(st.lists(MARKS, max_size=5), MARKS, st.sampled_from([0, 0.1, 0.5, 1]))
def test_the_quick_answers_agree_with_a_count_of_what_is_new(added, asked, share):
    recent = Recent(8)
    for marks in added:
        recent.add(marks)
    new = sum(mark not in recent for mark in asked)
    assert recent.count_new(asked) == new
    assert recent.has_any_of(asked) == (new < len(asked))
    assert recent.has_most_of(asked, share) == (new <= share * len(asked))


@pytest.mark.parametrize("between", [0, MOST_UNREAD - 1, MOST_UNREAD, 3 * MOST_UNREAD])
def test_a_reply_is_old_however_long_it_has_gone_unread(between):
    chat = [(f"question {n}", f"answer {n}") for n in range(between + 1)]
    guard, stops = Spiral(), []
    for number, (prompt, text) in enumerate([*chat, *[chat[0]] * 3], 1):
        guard.after_turn(Turn(number, prompt=prompt, text=text))
        stops.append(guard.stop_for_replies() is not None)
    assert stops == [False] * (len(chat) + 2) + [True]
