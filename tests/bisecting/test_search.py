"""The search behind `bisect`. Its rates of right and wrong answers are measured in benchmarks/bisect_simulation.py."""

from math import log2, prod
from random import Random
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.commands.bisect.search import Belief, Search
from replay.commands.options import MAX_FORKS

TURNS = range(1, 34)


def searched(is_good, turns=TURNS, **options):
    search = Search(turns, **options)
    for _ in range(MAX_FORKS):
        if search.is_settled:
            break
        turn = search.next_turn()
        search.add(turn, is_good(turn))
    return search


def noisy(random, before, after, culprit):
    return searched(lambda turn: random.random() < (before if turn <= culprit else after))


def forks_of(search):
    return sum(row.forks for row in search.by_turn())


@pytest.mark.parametrize(("last", "culprit"), [(2, 1), (3, 2), (33, 1), (33, 17), (33, 32), (501, 377)])
def test_a_clean_fall_is_found(last, culprit):
    answer = searched(lambda turn: turn <= culprit, range(1, last + 1)).answer()
    assert (answer.kind, answer.turn) == ("turn", culprit)
    assert answer.probability >= 0.9
    assert answer.before > 0.7
    assert answer.after < 0.2


def test_the_turn_before_a_gap_stands_for_it():
    assert searched(lambda turn: turn <= 12, [3, 4, 10, 20, 21]).answer().turn == 10


@pytest.mark.parametrize("turns", [TURNS, [1, 2], [7]])
@pytest.mark.parametrize(("good", "kind"), [(False, "never going to work"), (True, "no single turn")])
def test_forks_that_all_end_alike_name_no_turn(turns, good, kind):
    answer = searched(lambda _: good, turns).answer()
    assert (answer.kind, answer.turn) == (kind, None)


def test_a_noisy_fall_is_found_in_few_forks():
    random = Random(1)
    searches = {culprit: noisy(random, 0.8, 0.1, culprit) for culprit in TURNS[:-1]}
    assert sum(search.answer().turn == culprit for culprit, search in searches.items()) >= 28
    assert median(map(forks_of, searches.values())) <= 25


def test_a_flat_rate_is_seldom_blamed_on_a_turn():
    random = Random(2)
    answers = [noisy(random, rate, rate, 0).answer() for rate in (0.1, 0.3, 0.5, 0.8) * 10]
    assert sum(answer.kind == "turn" for answer in answers) <= 4


def test_more_confidence_takes_more_forks():
    rough, sure = (searched(lambda turn: turn <= 9, confidence=confidence) for confidence in (0.7, 0.99))
    assert rough.answer().turn == sure.answer().turn == 9
    assert forks_of(rough) < forks_of(sure)


@pytest.mark.parametrize("turns", [TURNS, [1, 2], [7]])
def test_no_confidence_is_low_enough_to_answer_without_a_fork(turns):
    assert Search(turns, confidence=0.01).answer().kind == "undecided"


def test_a_low_confidence_gives_the_likeliest_answer():
    search = Search(TURNS, confidence=0.001)
    for turn in (9, 10) * 3:
        search.add(turn, turn == 9)
    assert search.answer().turn == 9


def test_forks_under_way_send_the_next_one_elsewhere():
    search, pending = Search(TURNS), []
    for _ in range(4):
        pending.append(search.next_turn(pending))
    assert len(set(pending)) >= 3


def test_cheap_turns_are_preferred():
    free = Search(TURNS, dict.fromkeys(TURNS, 0)).next_turn()
    assert free == Search(TURNS).next_turn()
    assert Search(TURNS, {turn: 33 - turn for turn in TURNS}).next_turn() > free


def test_thousands_of_forks_do_not_break_the_sums():
    search = Search([1, 2, 3])
    for turn in (1, 2, 3) * 700:
        search.add(turn, turn == 1)
    assert search.answer()[:3] == ("turn", 1, pytest.approx(1))
    assert search.next_turn([1, 2]) in (1, 2, 3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Search([]), "at least one turn"),
        (lambda: Search([2, 2]), "ascending"),
        (lambda: Search([1], confidence=1), "confidence"),
        (lambda: Search([1], confidence=float("nan")), "confidence"),
        (lambda: Search([1], {1: -1}), "cost"),
        (lambda: Search([1]).add(2, True), "turn 2"),
        (lambda: Search([1]).next_turn([2]), "turn 2"),
    ],
)
def test_bad_arguments_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def ways_to_fall(places):
    """The prior written out: for each way, steps first, its weights with the rate that each gives every place."""
    prior = Belief.at_first(places)
    [stretch] = prior.stretches
    shapes = [(place, place + 1, stretch, 1 / (places - 1)) for place in range(places - 1)]
    shapes += [(fall.start, fall.end, fall, 1) for fall in [*prior.gradual, prior.never]]
    ways = []
    for start, end, fall, share in shapes:
        fallen = [min(1, max(0, (place - start) / (end - start))) for place in range(places)]
        pairs = zip(fall.weights, fall.befores, fall.afters, strict=True)
        ways.append([(weight * share, [high + (low - high) * x for x in fallen]) for weight, high, low in pairs])
    return ways


def joint(ways, forks):
    """The probability of each way together with these outcomes."""
    return [
        sum(weight * prod(rates[place] if good else 1 - rates[place] for place, good in forks) for weight, rates in way)
        for way in ways
    ]


def entropy(weights):
    total = sum(weights)
    return -sum(weight / total * log2(weight / total) for weight in weights)


@st.composite
def histories(draw):
    places = draw(st.integers(2, 14))
    place = st.integers(0, places - 1)
    return places, draw(st.lists(st.tuples(place, st.booleans()), max_size=20)), draw(place)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(histories())
def test_the_posterior_and_the_information_are_those_of_bayes_rule_written_out(history):
    places, forks, probe = history
    search, belief = Search(range(places)), Belief.at_first(places)
    for place, good in forks:
        search.add(place, good)
        _, belief = belief.after(place, good)
    ways = ways_to_fall(places)
    now = joint(ways, forks)
    expected = [weight / sum(now) for weight in now[: places - 1]]
    assert [row.probability for row in search.by_turn()] == pytest.approx([*expected, 0])
    assert [row.good for row in search.by_turn()] == [forks.count((place, True)) for place in range(places)]

    futures = [joint(ways, [*forks, (probe, good)]) for good in (True, False)]
    left = sum(sum(future) / sum(now) * entropy(future) for future in futures)
    assert belief.information()[probe] == pytest.approx(entropy(now) - left, abs=1e-9)
