"""--budget, and forks that are the experiment that was asked for."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anthropic
import pytest

import replay

from harness import BARE_AGENT, as_json, refusal, report
from harness import replay as run_replay
from scripted_model import say
from talk import agent, client_for, endless, retrying, script, stubborn

PRICE = "--price 3/15"


def cost_of(path, price=PRICE):
    return as_json(f"show {path} {price}")["totals"]["cost"]


def recorded(model, brain, **options):
    model.brain = brain
    with replay.record("run.jsonl", **options):
        agent()
    model.seen.clear()


def test_a_spent_budget_ends_the_run_with_status_3_and_the_run_plays(model):
    model.brain = endless
    done = run_replay(f"record -o run.jsonl --budget 0.02 {PRICE} -- python {BARE_AGENT}", 3)
    assert "The budget is $0.0200" in done.stderr.splitlines()[-1]
    assert 0.01 < cost_of("run.jsonl") <= 0.02
    assert run_replay(f"play run.jsonl --tools live --guard spiral -- python {BARE_AGENT}").stdout == done.stdout
    assert as_json("play run.jsonl --guard spiral")["diverged"] is None


def test_a_budget_holds_over_threads(model):
    def run(number):
        with suppress(anthropic.BadRequestError):
            agent(prompt=f"Task {number}.", client=client, turns=500)

    model.brain = endless
    with (
        pytest.raises(replay.Stopped, match=r"^budget= stopped the run"),
        replay.record("run.jsonl", budget=0.08, price="3/15"),
        client_for("anthropic") as client,
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(run, range(4)))
    assert 0 < cost_of("run.jsonl") <= 0.08


def test_a_budget_holds_over_all_samples(model):
    recorded(model, retrying)
    document = as_json(f"fork run.jsonl --at 5 --samples 50 -o samples --budget 0.03 {PRICE}", 3)
    *whole, cut_short = document["samples"]
    assert "The budget is" in cut_short["error"]
    assert 0.015 < sum(sample["cost"] for sample in whole) <= 0.03
    assert 2 * len(whole) <= len(model.seen) <= 2 * len(whole) + 1


def test_replayed_turns_cost_a_budget_nothing(model):
    recorded(model, script(*"abcdefghijklmnop"))
    assert cost_of("run.jsonl") > 0.025
    assert as_json(f"fork run.jsonl --at 17 --budget 0.02 {PRICE}")["live_turns"] == 1


def test_a_fork_carries_on_where_a_budget_ran_out(model):
    model.brain = script(*"abcdef")
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", budget=0.01, price="3/15"):
        agent()
    with replay.fork("run.jsonl", tools="live", output="fork.jsonl"):
        assert agent()[-1][0] == "Done."
    assert len(model.seen) == 7


def test_a_model_with_no_price_needs_one(model):
    done = run_replay(f"record -o run.jsonl --budget 1 -- python {BARE_AGENT}", 2)
    assert "--price 3/15" in done.stderr
    assert (model.seen, Path("run.jsonl").exists()) == ([], False)


@pytest.mark.parametrize("dollars", ["0", "-1", "nan", "inf", "lots"])
def test_a_budget_is_a_number_above_0(dollars):
    assert "budget" in refusal(f"record --budget {dollars} -- true")


def test_a_budget_leaves_the_fork_point_alone_and_a_cap_that_moves_it_says_so(model):
    recorded(model, retrying, guards="no-retry")
    assert as_json("fork run.jsonl --at 4 --budget 5")["live_turns"] == 1
    assert "use --budget USD" in report("fork run.jsonl --at 4 --guard max-cost=5").stderr


@pytest.mark.parametrize("guard", ["max-cost=5", "max-turns=50", "repeat=9"])
def test_a_new_prompt_is_live_from_turn_1_beside_a_guard_that_stays_quiet(model, guard):
    recorded(model, retrying)
    assert as_json(f"fork run.jsonl --append-system X --guard {guard}")["fork_turn"] == 1
    assert {seen.system[-1] for seen in model.seen} == {"X"}


def test_a_new_prompt_waits_for_a_guard_that_has_a_say(model):
    recorded(model, retrying)
    assert as_json("fork run.jsonl --append-system X --guard no-retry")["fork_turn"] == 3


def test_the_most_that_samples_can_cost_is_the_budget(model):
    recorded(model, retrying)
    model.brain = stubborn
    assert "at most $0.0100, by --budget" in report("fork run.jsonl --at 3 --samples 9 --budget 0.01", 3).stderr


def test_a_server_that_ignores_the_output_limit_and_so_passes_the_budget_is_named(model):
    model.brain = lambda seen: [say("word " * 16_000)]
    with (
        pytest.warns(UserWarning, match="The budget was passed"),
        replay.record("run.jsonl", budget=0.1, price="3/15"),
        client_for("chat") as client,
    ):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Go."}])


def test_a_cap_on_tokens_bounds_what_forks_can_cost_at_the_dearer_price(model):
    recorded(model, retrying)
    said = report(f"fork run.jsonl --at 5 --samples 2 -o samples --guard max-total-tokens=100000 {PRICE}").stderr
    assert "at most $3.00" in said
    assert "by max-total-tokens" in said
