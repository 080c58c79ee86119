"""What a guard remembers of fingerprints."""

from hypothesis import given
from hypothesis import strategies as st

from replay.guards.fingerprints import Recent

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
