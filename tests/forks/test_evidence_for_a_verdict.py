"""The statistics behind a verdict. benchmarks/verdict_simulation.py measures them at length."""

import math
import runpy
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay.commands.forking.evidence import Counts, weigh
from replay.commands.intervals import bounded_mean

from harness import ROOT

RESCUED = (Counts(good=3), Counts(bad=3))
counts = st.builds(Counts, *[st.integers(0, 8)] * 2, st.integers(0, 2))
experiments = st.lists(st.tuples(counts, counts), max_size=10)


@pytest.mark.parametrize(
    ("size", "other"), [(2, 2), (3, 3), (4, 4), (5, 5), (8, 8), (10, 10), (20, 20), (1, 12), (4, 9)]
)
def test_the_exact_chance_of_a_false_verdict_on_one_run_is_at_most_5_percent(size, other):
    said = [
        (a, b)
        for a, b in product(range(size + 1), range(other + 1))
        if weigh([(Counts(a, size - a), Counts(b, other - b))]).verdict in ("helped", "hurt")
    ]
    for rate in (step / 50 for step in range(51)):
        chances = (
            math.comb(size, a) * math.comb(other, b) * rate ** (a + b) * (1 - rate) ** (size + other - a - b)
            for a, b in said
        )
        assert sum(chances) <= 0.05


def test_the_simulation_finds_few_false_verdicts_and_most_true_ones(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks" / "verdict_simulation.py"))
    simulation = script["Simulation"](150, "test")
    for lost in script["LOSSES"]:
        simulation.false_verdicts(script["alike"](0.5), 1, 20, lost)
    for world, runs in product(script["NO_EFFECT"].values(), (3, 8)):
        simulation.false_verdicts(world, runs, 3)
    assert 0 < simulation.most_false < 0.1
    assert simulation.share(["helped"], script["alike"](0.35, 0.3), 1, 50) > 0.75
    assert simulation.share(["helped"], script["spread_and_helped"], 50, 3) > 0.9


@pytest.mark.parametrize(
    ("runs", "verdict", "words"),
    [
        ([RESCUED], "helped", "+100 points (95% interval +21 to +100)."),
        ([RESCUED] * 2, "too few", "too few runs"),
        ([RESCUED] * 5, "too few", "too few runs"),
        ([RESCUED] * 8, "helped", "+26 to +100, over 8 runs"),
        ([RESCUED[::-1]] * 8, "hurt", "-100 to -26"),
        ([(Counts(3), Counts(3))] * 3, "too few", "by 0 points"),
        ([(Counts(3), Counts(3))] * 30, "no difference", "little or no difference"),
        ([(Counts(1, 4, 5), Counts(8, 2))], "unjudged", "5 of 20 forks could not be judged"),
        ([(Counts(100, 100, 60), Counts(100, 100))], "unjudged", "60 of 460 forks could not be judged"),
        ([(Counts(19, 0, 1), Counts(0, 20))], "helped", "1 of 40 forks could not be judged"),
        ([(Counts(unjudged=3), Counts(3))], "unjudged", "no fork that could be judged"),
        ([], "too few", "no fork that could be judged"),
    ],
)
def test_what_is_said(runs, verdict, words):
    evidence = weigh(runs)
    assert evidence.verdict == verdict
    assert words in evidence.sentence


@given(experiments)
def test_a_verdict_holds_however_the_unjudged_forks_went(runs):
    evidence = weigh(runs)
    for figure in filter(None, evidence[:3]):
        assert -1 <= figure.low <= figure.value <= figure.high <= 1
    if evidence.verdict in ("helped", "hurt", "no difference"):
        for one, other in product(("at_worst", "at_best"), repeat=2):
            settled = weigh((getattr(change, one), getattr(control, other)) for change, control in runs).effect
            assert evidence.effect.low - 1e-6 <= settled.low <= settled.high <= evidence.effect.high + 1e-6


@pytest.mark.parametrize("count", [2, 6, 40, 5000])
def test_figures_that_all_agree_get_the_exact_binomial_interval(count):
    assert bounded_mean([1] * count, 0, 1) == pytest.approx((1, 0.025 ** (1 / count), 1), abs=0.02 / count)
