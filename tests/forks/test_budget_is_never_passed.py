"""The scripted model's own bill stays within a budget or a cap, and what is left of either is put to use."""

import http.client
import json
import os
import random
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest
from billing_model import FIELDS, PRICE, Till, limit_in

import replay
from replay.errors import BudgetSpent

from harness import as_json
from harness import replay as run_replay
from scripted_model import say
from talk import APIS, agent, ask, both_ways, client_for, endless, parts_of, script

BUDGET = {"budget": 0.05, "price": PRICE}
CAP = {"guards": f"max-cost=0.05,price={PRICE}"}
either_limit = pytest.mark.parametrize("limit", [BUDGET, CAP], ids=["budget", "cap"])


def question(api, text="Go.", **settings):
    return {"model": "m", "input" if api == "responses" else "messages": [{"role": "user", "content": text}]} | settings


def said(api="chat", stream=False, **settings):
    with client_for(api) as client:
        return parts_of(api, ask(client, api, question(api, **settings), stream))[0]


def post(api, body):
    """With no SDK, which would stumble over some of the faults."""
    paths = {"anthropic": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}
    base = os.environ["ANTHROPIC_BASE_URL" if api == "anthropic" else "OPENAI_BASE_URL"]
    request = urllib.request.Request(base + paths[api], json.dumps(body).encode(), {"content-type": "application/json"})
    with suppress(OSError, http.client.HTTPException), urllib.request.urlopen(request) as response:
        response.read()


def unruly(rng):
    def wants(seen):
        time.sleep(rng.random() / 200)
        return rng.choice([20, 300, 3000, 20_000, 200_000])

    faults = [None] * rng.choice([8, 100]) + [429, 500, "hangs up", "breaks off", "no usage"]
    return Till(wants, lambda seen: rng.choice(faults))


@pytest.mark.filterwarnings("ignore:The agent asked for several choices")
@pytest.mark.parametrize("seed", range(18))
def test_whatever_the_threads_limits_and_faults_the_bill_stays_within_the_limit(model, seed):
    rng = random.Random(seed)
    dollars, tokens, threads = rng.choice([0.02, 0.3, 1, 6]), rng.choice([5000, 300_000]), rng.choice([1, 4, 20])
    limits = [{"budget": dollars, "price": PRICE}, {"guards": f"max-cost={dollars},price={PRICE}"}]
    limit = [*limits, {"guards": f"max-total-tokens={tokens}"}][seed % 3]
    requests = []
    for number in range(100):
        api, most = rng.choice(APIS), rng.choice([None, None, 100, 1000])
        settings = {"stream": rng.random() < 0.5} | ({"n": rng.choice([1, 3])} if api == "chat" else {})
        if most or api == "anthropic":
            settings[FIELDS[APIS.index(api)]] = most or 500
        requests.append((api, question(api, f"Task {number}.", **settings)))

    model.brain = till = unruly(rng)
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", **limit), ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda each: post(*each), requests))
    assert (0 < till.tokens <= tokens) if seed % 3 == 2 else (0 < till.dollars <= dollars)


OPEN_ENDED_AGENT = """
import json, os, urllib.request
from concurrent.futures import ThreadPoolExecutor

def ask(number):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": f"Task {number}."}]}).encode()
    try:
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
    except OSError:
        pass

with ThreadPoolExecutor(3) as pool:
    list(pool.map(ask, range(6)))
"""


@pytest.mark.parametrize("seed", range(2))
def test_whatever_the_jobs_the_bill_stays_within_the_budget(model, tmp_path, seed):
    rng = random.Random(seed)
    (tmp_path / "agent.py").write_text(OPEN_ENDED_AGENT)
    model.brain, command = script(), f"python {tmp_path / 'agent.py'}"
    run_replay(f"record -o run.jsonl -- {command}")
    model.brain, dollars = unruly(rng), [1, 5][seed]
    options = f"--at 1 --samples 12 --jobs {seed + 3} -o forks --budget {dollars} --price {PRICE}"
    run_replay(f"fork run.jsonl {options} -- {command}", 3)
    assert 0 < model.brain.dollars <= dollars


@either_limit
@both_ways
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_reply_that_the_rest_cannot_pay_for_is_cut_and_ends_the_run_which_plays_and_forks(model, api, stream, limit):
    model.brain = till = Till(lambda seen: 20_000)
    with pytest.raises(replay.Stopped, match="was cut"), replay.record("run.jsonl", **limit):
        got = said(api, stream)
    assert "stopped this run" in got
    assert 0.045 < till.dollars <= 0.05
    assert as_json(f"show run.jsonl --price {PRICE}")["totals"]["cost"] == pytest.approx(till.dollars)
    for guards in ((), limit.get("guards", "spiral")):
        with replay.play("run.jsonl", guards=guards):
            assert said(api, stream) == got
    if limit is BUDGET:
        with replay.fork("run.jsonl", output="fork.jsonl"):
            assert said(api, stream) == "A long reply."


@either_limit
@both_ways
def test_a_small_limit_pays_for_many_short_replies_over_many_threads(model, stream, limit):
    def run():
        with client_for("chat") as client, ThreadPoolExecutor(10) as pool:
            questions = (question("chat", f"Task {number}.") for number in range(30))
            return set(pool.map(lambda each: parts_of("chat", ask(client, "chat", each, stream))[0], questions))

    model.brain = Till(lambda seen: 50)
    with replay.record("run.jsonl", **limit):
        assert run() == {"A long reply."}
    with replay.play("run.jsonl", guards=CAP["guards"]):
        assert run() == {"A long reply."}


def test_an_agent_gets_no_chunk_without_choices_because_usage_was_asked_for(model):
    model.brain = Till(lambda seen: 50)
    with replay.record("run.jsonl", **BUDGET), client_for("chat") as client:
        chunks = list(client.chat.completions.create(**question("chat"), stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "A long reply."
    assert replay.load("run.jsonl").turns[0].usage.output_tokens == 50


def test_calls_with_no_output_limit_run_side_by_side_where_there_is_money(model):
    together = threading.Barrier(4, timeout=20)
    model.brain = Till(lambda seen: 50 + together.wait())
    with replay.record("run.jsonl", budget=10, price=PRICE), ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda number: said(text=f"Task {number}."), range(4))) == {"A long reply."}


def test_a_reply_that_outgrows_its_share_is_asked_for_again(model):
    def run():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: said(text=f"Task {number}."), range(4)))
        return said(text="At length.")

    def wants(seen):
        time.sleep(0.1)
        return 40_000 if seen.prompts == ["At length."] else 50

    model.brain = till = Till(wants)
    with replay.record("run.jsonl", budget=2, price=PRICE):
        assert run() == "A long reply."
    assert (till.cuts, replay.load("run.jsonl").turns[-1].usage.output_tokens) == (1, 40_000)
    with replay.play("run.jsonl"):
        assert run() == "A long reply."


def test_a_limit_is_sent_in_the_field_and_of_the_size_that_the_server_takes(model):
    def brain(seen):
        if "max_tokens" in seen.body:
            problem = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        elif limit_in(seen.body) > 16_384:
            problem = "max_tokens is too large. This model supports at most 16384 completion tokens."
        else:
            return [say("Fine.")]
        return lambda handler: handler.answer(400, json.dumps({"error": {"message": problem}}).encode())

    model.brain = brain
    with replay.record("run.jsonl", budget=5, price=PRICE):
        assert said() == "Fine."
        model.seen.clear()
        assert said(text="Again.") == "Fine."
    assert [seen.body["max_completion_tokens"] for seen in model.seen] == [16_384]


def test_with_no_limit_on_spending_a_request_goes_as_it_came(model):
    model.brain = script()
    with replay.record("run.jsonl", guards="spiral"):
        said(stream=True)
    assert model.seen[0].body == question("chat", stream=True)


@pytest.mark.parametrize("limit", [{"budget": 0.01}, {"guards": "max-cost=0.01"}])
def test_embeddings_are_counted(model, limit):
    def run():
        agent()
        with client_for("chat") as client, pytest.raises(openai.BadRequestError, match="stopped this run"):  # noqa: PT012
            for number in range(20):
                body = {"model": "text-embedding-3-large", "input": f"{number} " + "word " * 4000}
                client.post("/embeddings", body=body, cast_to=object)

    model.brain = script()
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", **limit):
        run()
    assert len(model.others) == 3  # with no usage in the answer, each counts as 20,000 tokens at $0.13 a million
    with replay.play("run.jsonl"):
        run()


UNBOUNDED = [
    ("responses", {"tools": [{"type": "web_search"}]}, "web_search with no max_uses"),
    ("responses", {"tools": [{"type": "image_generation"}], "max_tool_calls": 1}, "image_generation"),
    ("anthropic", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}, "code_execution"),
    ("chat", {"web_search_options": {}}, "web_search_options"),
    ("chat", {"model": "openai/gpt-4o:online"}, "searches by itself"),
    ("chat", {"service_tier": "scale"}, "service_tier=scale"),
]


@pytest.mark.parametrize(("api", "settings", "cause"), UNBOUNDED)
def test_a_call_whose_cost_has_no_bound_is_refused(model, api, settings, cause):
    with pytest.raises(replay.ReplayError, match=cause), replay.record("run.jsonl", budget=50):
        post(api, question(api, model="gpt-4o") | settings)
    assert model.seen == []


@pytest.mark.parametrize("path", ["/images/generations", "/audio/speech", "/rerank"])
def test_another_call_that_costs_money_is_refused(model, path):
    with (
        pytest.raises(replay.ReplayError, match="cannot be counted"),
        replay.record("run.jsonl", budget=50),
        client_for("chat") as client,
    ):
        client.post(path, body={"model": "m"}, cast_to=object)
    assert model.others == []


def by_url(kind):
    return {
        "messages": [{"role": "user", "content": [{"type": kind, "source": {"type": "url", "url": "https://a.test"}}]}]
    }


SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
HAIKU = {"model": "claude-haiku-4-5", "max_tokens": 100}


@pytest.mark.parametrize(
    ("api", "settings", "too_little", "enough"),
    [
        ("anthropic", HAIKU | by_url("image"), 0.005, 0.02),
        ("anthropic", HAIKU | by_url("document"), 0.3, 0.5),
        ("anthropic", HAIKU | {"tools": [SEARCH]}, 0.8, 1),
        ("chat", {"model": "gpt-5", "max_tokens": 10_000, "service_tier": "priority"}, 0.15, 0.25),
        ("chat", {"model": "gpt-5", "max_tokens": 10_000, "n": 3}, 0.25, 0.35),
    ],
)
def test_what_a_request_only_names_is_set_aside_too(model, api, settings, too_little, enough):
    model.brain = script()
    with pytest.raises(BudgetSpent), replay.record("a.jsonl", budget=too_little):
        post(api, question(api) | settings)
    with replay.record("b.jsonl", budget=enough):
        post(api, question(api) | settings)
    assert len(model.seen) == 1


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_in_ones_own_loop_a_request_gets_a_limit_and_a_cut_reply_stops_the_run(model, api):
    model.brain = till = Till(lambda seen: 20_000, says=endless)
    guards, ran = replay.Guards(CAP["guards"]), []
    with client_for(api) as client:
        guards.run_tools(ask(client, api, guards.prepare(question(api))), lambda *given: ran.append(given))
    with pytest.raises(replay.Stopped, match="was cut"):
        guards.prepare(question(api, "Again."))
    assert (0 < till.dollars <= 0.05, ran) == (True, [])


def test_in_ones_own_loop_a_request_gets_no_limit_if_the_largest_output_can_be_paid_for():
    request = question("chat", model="gpt-4o")
    assert replay.Guards("max-cost=5").prepare(request) == request
    assert replay.Referee("max-cost=5").before_turn(model="gpt-4o") is None
    assert replay.Referee("max-total-tokens=6000").before_turn(model="gpt-4o", request="x" * 1000) == 5000


@pytest.mark.parametrize("method", ["generateContent?", "streamGenerateContent?alt=sse&"])
def test_a_gemini_request_gets_a_limit_too(model, method):
    body = {"contents": [{"role": "user", "parts": [{"text": "Go."}]}], "generation_config": {"temperature": 0}}
    path = f"/v1beta/models/gemini-2.5-pro:{method}key=none"
    model.brain = till = Till(lambda seen: 20_000)
    with pytest.raises(BudgetSpent, match="was cut"), replay.record("run.jsonl", **BUDGET):
        urllib.request.urlopen(os.environ["GOOGLE_GEMINI_BASE_URL"] + path, json.dumps(body).encode()).close()
    assert 0.045 < till.dollars <= 0.05
    assert model.seen[0].body["generationConfig"]["temperature"] == 0


def test_threads_share_a_forks_live_turns_and_a_failed_call_is_none(model, tmp_path):
    (tmp_path / "agent.py").write_text(OPEN_ENDED_AGENT)
    model.brain, command = script(), f"python {tmp_path / 'agent.py'}"
    run_replay(f"record -o run.jsonl -- {command}")
    faults = iter([500])
    model.brain = Till(lambda seen: 50, lambda seen: next(faults, None))
    model.seen.clear()
    run_replay(f"fork run.jsonl --at 1 --samples 2 -o forks --fork-turns 2 -- {command}")
    assert len(model.seen) == 2 + 2 + 1
