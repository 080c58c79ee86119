"""Caps on cost and tokens are never passed, and are mostly used."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import pytest

import replay
from replay.guards.spec import specs_for
from replay.guards.trials import decisions
from replay.model.prices import Price

from harness import as_json, report
from scripted_model import say
from talk import agent, client_for, endless


def spent(path, cap):
    totals = as_json(f"show {path}")["totals"]
    return totals["cost"] if cap == "max-cost" else totals["input_tokens"] + totals["output_tokens"]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("cap", ["max-cost", "max-total-tokens"])
def test_a_cap_is_never_passed(model, cap, seed):
    rng = random.Random(seed)
    limit = rng.randint(15_000, 90_000) / (1e6 if cap == "max-cost" else 1)
    limit = limit if cap == "max-cost" else int(limit)

    def brain(seen):
        time.sleep(rng.random() / 200)
        return [say("word " * rng.randint(1, 100)), *endless(seen)]

    def run(number):
        with suppress(anthropic.BadRequestError):
            agent(lambda name, args: "é" * rng.randint(0, 1500), prompt=f"Task {number}.", client=client, turns=500)

    model.brain, threads = brain, rng.choice([1, 3, 8])
    with pytest.raises(replay.Stopped) as stop, replay.record("run.jsonl", guards=f"{cap}={limit}"):  # noqa: SIM117
        with client_for("anthropic") as client, ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, range(threads)))
    assert 0 < spent("run.jsonl", cap) <= limit
    assert [action.turn for action in replay.actions("run.jsonl", f"{cap}={limit}")] == [stop.value.turn]


@pytest.mark.parametrize(("cap", "limit"), [("max-cost", 0.1), ("max-total-tokens", 100_000)])
def test_a_long_run_of_small_turns_uses_most_of_its_cap(model, cap, limit):
    model.brain = endless
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards=f"{cap}={limit}"):
        agent(turns=500)
    assert 0.8 * limit <= spent("run.jsonl", cap) <= limit


def test_a_cap_on_cost_refuses_a_model_with_no_known_price(model):
    model.brain = endless
    with (
        pytest.raises(replay.ReplayError, match="out: max-cost=1,price=3/15"),
        replay.record("a.jsonl", guards="max-cost=1"),
    ):
        agent(model="my-own")
    assert model.seen == []


def test_a_cap_on_cost_holds_at_a_price_that_the_user_gives(model):
    model.brain = endless
    with pytest.raises(replay.Stopped), replay.record("b.jsonl", guards="max-cost=0.05,price=3/15"):
        agent(model="my-own")
    assert "Cost: unknown" in report("show b.jsonl").stdout
    assert 0 < as_json("show b.jsonl --price 3/15")["totals"]["cost"] <= 0.05


def test_a_cap_on_cost_uses_the_price_of_the_command_unless_it_has_its_own(model):
    def stops_at(guard, price=None):
        return [action.turn for action in decisions(replay.load("run.jsonl"), specs_for(guard, price))]

    model.brain = endless
    with replay.record("run.jsonl"):
        agent(turns=12)
    assert stops_at("max-cost=1") == []
    assert stops_at("max-cost=1", Price(300, 300)) == stops_at("max-cost=1,price=300/300") != []
    assert stops_at("max-cost=1,price=1/1", Price(300, 300)) == []


def test_a_cap_agrees_with_its_recording_when_conversations_come_in_another_order(model):
    def run(*sizes):
        for size in sizes:
            with suppress(anthropic.BadRequestError):
                agent(lambda name, args, size=size: "x" * size, prompt=f"Read {size}.", turns=3)

    model.brain = endless
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="max-total-tokens=5500"):
        run(1, 3000, 2000)
    with replay.play("run.jsonl", guards="max-total-tokens=5500", tools="live") as session:
        run(2000, 3000, 1)
    assert [action.turn for action in session.actions] == [replay.load("run.jsonl").stop.turn]
