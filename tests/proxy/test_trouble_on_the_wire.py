"""Trouble on the wire: the agent sees what it would have seen without us, and play repeats it."""

import threading
import time
from pathlib import Path

import pytest

import replay

from fake_model import failure
from harness import lines_of, report
from scripted_model import call, say
from talk import agent, ask, both_ways, client_for, every_way, request_for, retrying, script

HELLO = request_for("anthropic", [{"role": "user", "content": "Hello."}])


def experience(stream, **options):
    with client_for("anthropic", **options) as client:
        try:
            return ask(client, "anthropic", HELLO, stream).content[0].text
        except Exception as error:
            return type(error).__name__, getattr(error, "status_code", None)


def breaks_off(handler):
    handler.trickle(handler.forms([say("Half of this")])[1][:3], finish=False)


def errs_in_mid_stream(handler):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    handler.trickle([*handler.forms([say("Half of this")])[1][:3], error])


def drops(handler):
    handler.close_connection = True


def stalls(handler):
    handler.rfile.read(1)  # until the client gives up
    handler.close_connection = True


FAULTS = {
    "429": (failure(429, {"retry-after-ms": 1}), False, {}),
    "529": (failure(529, {"retry-after-ms": 1}), True, {}),
    "400": (failure(400), False, {}),
    "html": (
        lambda handler: handler.answer(502, b"<h1>\xff</h1>", {"content-type": "text/html"}),
        False,
        {"max_retries": 0},
    ),
    "time-out": (stalls, False, {"timeout": 0.5, "max_retries": 0}),
    "no answer": (drops, False, {"max_retries": 0}),
    "broken stream": (breaks_off, True, {}),
    "error in mid-stream": (errs_in_mid_stream, True, {}),
}


@pytest.mark.parametrize("guards", [(), "spiral"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_passed_on_and_played(model, fault, guards):
    behaviour, stream, options = FAULTS[fault]
    model.brain = lambda seen: behaviour
    without_us, attempts = experience(stream, **options), len(model.seen)
    assert isinstance(without_us, tuple)
    with replay.record("run.jsonl", guards=guards):
        assert experience(stream, **options) == without_us
    assert len(model.seen) == 2 * attempts
    assert replay.load("run.jsonl").turns == ()
    with replay.play("run.jsonl"):
        assert experience(stream, **options) == without_us
    assert len(model.seen) == 2 * attempts


@both_ways
def test_play_repeats_retries_without_their_waits(model, stream, monkeypatch):
    waits, answers = [], iter([failure(429, {"retry-after": 30}), failure(529, {"retry-after": 30}), [say("At last.")]])
    monkeypatch.setattr(time, "sleep", waits.append)
    model.brain = lambda seen: next(answers)
    with replay.record("run.jsonl"):
        assert experience(stream) == "At last."
    with replay.play("run.jsonl"):
        assert experience(stream) == "At last."
    assert waits == [30, 30, 0.001, 0.001]
    assert "Failed attempts: status 429 x1, status 529 x1." in report("show run.jsonl").stdout


@pytest.mark.parametrize("guards", [(), "spiral"])
def test_each_event_passes_before_the_next_is_sent(model, guards):
    arrived, on_time = threading.Semaphore(0), []

    def wait_for_the_client(event):
        if event["type"] == "content_block_delta":
            on_time.append(arrived.acquire(timeout=10))

    model.brain = lambda seen: (
        lambda handler: handler.trickle(handler.forms([say("word " * 20)])[1], wait_for_the_client)
    )
    with (
        replay.record("run.jsonl", guards=guards),
        client_for("anthropic") as client,
        client.messages.stream(**HELLO) as events,
    ):
        for _ in events.text_stream:
            arrived.release()
    assert on_time == [True] * 7


def test_a_client_with_a_short_idle_limit_outlasts_a_held_call(model):
    def slowly(handler):
        handler.trickle(handler.forms([call("read", path="x" * 500)])[1], lambda event: time.sleep(0.06))

    model.brain = lambda seen: slowly
    with replay.record("run.jsonl", guards="spiral"), client_for("anthropic", timeout=1.5, max_retries=0) as client:
        assert ask(client, "anthropic", HELLO, stream=True).content[0].input == {"path": "x" * 500}


def test_a_hidden_turn_survives_a_server_that_closes_after_a_stream(model):
    def then_closes(handler):
        handler.reply(retrying(handler.seen))
        if len(model.seen) == 2:
            time.sleep(0.3)
            drops(handler)

    model.brain = lambda seen: then_closes
    with replay.record("run.jsonl", guards="no-retry"):
        assert agent(stream=True)[-1][0] == "Done."


def test_a_client_that_hangs_up_ends_the_upstream_call(model):
    ended = threading.Event()

    def until_hung_up(handler):
        handler.trickle(handler.forms([say("word " * 20)])[1][:3], finish=False)
        stalls(handler)
        ended.set()

    def impatient():
        with client_for("anthropic") as client, client.messages.stream(**HELLO) as events:
            return next(iter(events.text_stream))

    model.brain = lambda seen: until_hung_up
    with replay.record("run.jsonl"):
        got = impatient()
        assert ended.wait(10)
    assert lines_of("run.jsonl")[1]["response"]["fault"] == "hangup"
    with replay.play("run.jsonl"):
        assert impatient() == got


@every_way
def test_a_gzipped_reply_is_recorded_and_played(model, api, stream):
    model.brain = lambda seen: lambda handler: handler.reply(script("a")(seen), zipped=True)
    with replay.record("run.jsonl"):
        got = agent(api=api, stream=stream)
    with replay.play("run.jsonl", tools="live"):
        assert agent(api=api, stream=stream) == got
    assert got[-1][0] == "Done."


def test_a_wrong_key_does_not_cost_the_old_cassette(model):
    Path("run.jsonl").write_text("precious")
    model.brain = lambda seen: failure(401)
    with pytest.warns(UserWarning, match="left as it was"), replay.record("run.jsonl", force=True):
        experience(stream=False)
    assert Path("run.jsonl").read_text() == "precious"


def test_a_proxy_that_fails_to_start_raises_before_the_agent_can_wait_for_it(monkeypatch):
    def fail(*arguments):
        raise OSError("too many open files")

    monkeypatch.setattr("replay.runner.proxy_http.Handler.run", fail)
    with pytest.raises(OSError, match="too many open files"), replay.record("run.jsonl"):
        pytest.fail("the agent was started")
    assert not Path("run.jsonl").exists()


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_a_time_out_in_mid_stream_plays_as_the_same_exception(model, api):
    def stalls_halfway(handler):
        handler.trickle(handler.forms([say("Half of this text")])[1][:3], finish=False)
        handler.rfile.read(1)  # until the client gives up

    def experience():
        with client_for(api, timeout=0.4, max_retries=0) as client, pytest.raises(Exception) as raised:  # noqa: PT011
            agent(api=api, stream=True, client=client)
        return raised.type

    model.brain = lambda seen: stalls_halfway
    with replay.record("run.jsonl"):
        got = experience()
        time.sleep(0.1)
    assert "Timeout" in got.__name__
    with replay.play("run.jsonl"):
        assert experience() is got
