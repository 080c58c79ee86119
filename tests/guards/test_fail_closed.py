"""What guards, caps and the budget cannot judge or count is refused or named, and never passes in silence."""

import json
import threading
import time
from contextlib import suppress

import anthropic
import openai
import pytest

import replay

from harness import lines_of
from scripted_model import call, say
from talk import agent, ask, both_ways, client_for, endless, parts_of, request_for, script

GO = [{"role": "user", "content": "Go."}]
LIMITS = [{"guards": "max-cost=5"}, {"guards": "max-total-tokens=900000"}, {"budget": 5}]


def test_a_call_with_no_output_limit_is_judged(model):
    def run():
        with client_for("chat") as client, suppress(openai.BadRequestError):
            for _ in range(5):
                reply = client.chat.completions.create(model="m", max_tokens=-1, messages=history)
                history.extend([reply.choices[0].message, *GO])

    model.brain, history = script(), list(GO)
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="max-turns=2"):
        run()
    assert len(model.seen) == 2


def unreadable_call():
    with client_for("chat") as client:
        return client.chat.completions.create(model="m", max_tokens="many", messages=GO)


@pytest.mark.parametrize("watch", [{"guards": "spiral"}, *LIMITS])
def test_a_call_that_cannot_be_read_is_refused(model, watch):
    with pytest.raises(replay.ReplayError, match="cannot be read"), replay.record("run.jsonl", **watch):
        unreadable_call()
    assert model.seen == []


def test_with_no_guard_a_call_that_cannot_be_read_passes_with_a_warning(model):
    def run():
        return unreadable_call().id, agent()

    model.brain = script()
    with pytest.warns(UserWarning, match="is no turn and is not counted"), replay.record("run.jsonl"):
        got = run()
    with replay.play("run.jsonl"):
        assert run() == got


@pytest.mark.parametrize("watch", [{"guards": "spiral"}, *LIMITS])
def test_a_background_call_is_refused(model, watch):
    with (
        pytest.raises(replay.ReplayError, match="background=true"),
        replay.record("run.jsonl", **watch),
        client_for("responses") as client,
    ):
        client.responses.create(model="gpt-4o", input=GO, background=True)
    assert model.seen == []


UNREAD = [
    ("chat", "/responses/compact"),
    ("chat", "/completions"),
    ("chat", "/batches"),
    ("anthropic", "/v1/messages/batches"),
]


def post(api, path):
    with client_for(api) as client:
        client.post(path, body={"model": "gpt-4o"}, cast_to=object)
    agent()


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize(("api", "path"), UNREAD)
def test_under_a_limit_a_model_call_that_cannot_be_counted_is_refused(model, api, path, limit):
    with pytest.raises(replay.ReplayError, match=f"{path}, whose cost cannot be"), replay.record("run.jsonl", **limit):
        post(api, path)
    assert model.others == []


@pytest.mark.parametrize(("api", "path"), UNREAD)
def test_under_other_guards_a_call_that_cannot_be_counted_passes_with_a_warning(model, api, path):
    model.brain = script()
    with (
        pytest.warns(UserWarning, match=f"{path}, which the guards cannot"),
        replay.record("run.jsonl", guards="spiral"),
    ):
        post(api, path)
    assert len(model.others) == 1


def test_a_reply_that_cannot_be_read_is_kept_from_a_guarded_agent(model):
    def odd(handler):
        handler.answer(200, json.dumps(handler.forms([call("read")])[0] | {"usage": {"input_tokens": "?"}}).encode())

    model.brain, ran = lambda seen: odd, []
    with pytest.raises(replay.ReplayError, match="reply cannot be read"), replay.record("run.jsonl", guards="spiral"):
        agent(lambda *given: ran.append(given))
    assert ran == []


def cut_off(handler):
    handler.send_response(200)
    handler.send_header("content-length", "9999")
    handler.end_headers()
    handler.wfile.write(b'{"content": [')
    handler.close_connection = True


def half_of_the_json(handler):
    handler.answer(200, b'{"content": [')


def reports_no_usage(handler):
    reply = handler.forms([say("word " * 4000)])[0] | {"usage": {"input_tokens": 0, "output_tokens": 0}}
    handler.answer(200, json.dumps(reply).encode())


def reports_no_output(handler):
    reply = handler.forms([say("word " * 4000)])[0] | {"usage": {"input_tokens": 9, "output_tokens": 0}}
    handler.answer(200, json.dumps(reply).encode())


@pytest.mark.parametrize("limit", [{"guards": "max-cost=0.1,price=3/15"}, {"budget": 0.1, "price": "3/15"}])
@pytest.mark.parametrize("behaviour", [cut_off, half_of_the_json, reports_no_usage, reports_no_output])
def test_an_answer_with_no_usage_counts_at_its_bound(model, behaviour, limit):
    def run():
        with client_for("anthropic", max_retries=0) as client:
            for number in range(30):
                with suppress(anthropic.APIError, json.JSONDecodeError):
                    client.messages.create(model="m", max_tokens=2000, messages=[{**GO[0], "content": f"Go {number}."}])

    model.brain = lambda seen: behaviour
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", **limit):
        run()
    assert 1 <= len(model.seen) <= 3  # each may have cost 2,000 tokens at $15 a million


@both_ways
def test_no_call_follows_a_summary_that_the_agent_did_not_wait_for(model, stream):
    def stalls(handler):
        handler.rfile.read(1)
        hung_up.set()

    def run():
        with client_for("anthropic", timeout=0.5, max_retries=0) as client, pytest.raises(anthropic.APITimeoutError):
            agent(client=client, stream=stream)

    hung_up, model.brain = threading.Event(), lambda seen: endless(seen) if seen.body.get("tools") else stalls
    with replay.record("run.jsonl", guards="curate=1,step=1,summarise=true"):
        run()
        assert hung_up.wait(10)
        time.sleep(0.2)
    assert [bool(seen.body.get("tools")) for seen in model.seen] == [True, True, False]
    with replay.play("run.jsonl", tools="live"):
        run()


def test_a_retry_asks_again_for_a_summary_that_was_cut_short(model):
    def brain(seen):
        if seen.body.get("tools"):
            return endless(seen)
        return (lambda handler: handler.rfile.read(1)) if len(model.seen) == 3 else [say("The facts.")]

    def run():
        with client_for("anthropic", timeout=2, max_retries=1) as client:
            return agent(client=client, turns=3)

    model.brain = brain
    with replay.record("run.jsonl", guards="curate=1,step=1,summarise=true"):
        got = run()
    assert model.seen[-1].results[0].endswith("The facts.")
    assert [line["kind"] for line in lines_of("run.jsonl")].count("action") == 1
    with replay.play("run.jsonl", tools="live"):
        assert run() == got


def test_in_ones_own_loop_a_failed_call_is_no_turn_and_costs_nothing(model):
    model.brain, guards, history = script(), replay.Guards("max-turns=2", "max-total-tokens=4000"), list(GO)
    with client_for("anthropic") as client:
        reply = ask(client, "anthropic", guards.prepare(request_for("anthropic", history)))
        guards.run_tools(reply, print)
        history += [*parts_of("anthropic", reply)[2], *GO]
        for _ in range(10):
            guards.prepare(request_for("anthropic", history))
            guards.failed()
            history.append({"role": "user", "content": "That failed. Again."})
        guards.run_tools(ask(client, "anthropic", guards.prepare(request_for("anthropic", history))), print)
    with pytest.raises(replay.Stopped, match="max-turns=2 stopped the run at turn 3"):
        guards.prepare(request_for("anthropic", [*history, *parts_of("anthropic", reply)[2], *GO]))


def test_in_ones_own_loop_an_unrelated_call_counts_until_it_is_said_to_have_failed():
    def prepare_many(guards, then):
        for number in range(10):
            guards.prepare(request_for("anthropic", [{"role": "user", "content": f"Task {number}."}]))
            then(guards)

    prepare_many(replay.Guards("max-total-tokens=4000"), replay.Guards.failed)
    with pytest.raises(replay.Stopped, match="those with no answer"):
        prepare_many(replay.Guards("max-total-tokens=4000"), id)


def test_in_ones_own_loop_a_background_call_is_refused():
    with pytest.raises(replay.ReplayError, match="background=true"):
        replay.Guards("spiral").prepare({"model": "m", "input": "Go.", "background": True})
