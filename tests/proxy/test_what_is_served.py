"""Whom the proxy serves, where it forwards, and which requests it refuses."""

import http.client
import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import pytest

import replay
from replay.engine.plan import Plan
from replay.runner.proxied_run import ProxiedRun, Setting
from replay.runner.proxy import ProxyServer
from replay.runner.upstream import upstreams_for

from fake_model import Model
from harness import report
from scripted_model import serving
from talk import agent, client_for, request_for, script

HELLO = request_for("anthropic", [{"role": "user", "content": "Hello."}])


def status_of(path, body=b"{}", host=None):
    connection = http.client.HTTPConnection(urlsplit(os.environ["ANTHROPIC_BASE_URL"]).netloc)
    try:
        connection.request("POST", path, body, {"host": host} if host else {})
        return connection.getresponse().status
    finally:
        connection.close()


def test_the_proxy_serves_only_its_run_and_forwards_only_to_its_upstream(model):
    model.brain, body, other = script(), json.dumps(HELLO).encode(), Model()
    with serving(other), replay.record("run.jsonl"):
        proxy, elsewhere = urlsplit(os.environ["ANTHROPIC_BASE_URL"]), urlsplit(other.url).netloc
        assert proxy.hostname == "127.0.0.1"
        for path in (
            "/v1/messages",
            "/another-token/anthropic/v1/messages",
            f"{other.url}/v1/messages",
            f"{proxy.path}/../x",
        ):
            assert status_of(path, body) == 404
        assert status_of(f"{proxy.path}/v1/messages", body, host=elsewhere) == 200
        status_of(f"{proxy.path}/@{elsewhere}/v1/messages", body)
    assert (len(model.seen), other.seen, other.others) == (2, [], [])


def test_a_cassette_cannot_choose_the_host(model, monkeypatch):
    model.brain = script()
    with replay.record("run.jsonl"):
        agent()
    Path("run.jsonl").write_text(Path("run.jsonl").read_text().replace("127.0.0.1", "elsewhere.invalid"))
    assert "--upstream" in report("fork run.jsonl --at 1", 2).stderr
    report(f"fork run.jsonl --at 1 --upstream {model.url}")
    assert len(model.seen) == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: b" " * (65 << 20), "the limit is 64 MB"),
        (lambda: b"[" * 100_000, "nested"),
        (lambda: b'{"a":' * 300 + b"1" + b"}" * 300, "nested"),
    ],
)
def test_a_request_past_the_limits_is_refused(model, body, message):
    with pytest.raises(replay.ReplayError, match=message), replay.record("run.jsonl"):
        status = status_of(urlsplit(os.environ["ANTHROPIC_BASE_URL"]).path + "/v1/messages", body())
    assert (status, model.seen) == (400, [])  # in the block, the run's own error would hide a failure


def test_a_malformed_request_is_left_for_the_provider_to_refuse(model):
    def run():
        with client_for("anthropic") as client, pytest.raises(anthropic.BadRequestError, match="invalid history"):
            client.messages.create(model="m", max_tokens=1, messages=[{"role": "user", "content": [{"text": 1}]}])
        return agent()

    model.brain = script()
    with replay.record("run.jsonl"):
        got = run()
    with replay.play("run.jsonl"):
        assert run() == got


def test_one_server_holds_many_runs_which_can_be_followed(model):
    model.brain, followed = script("a"), []
    with ProxyServer() as server:
        runs = [ProxiedRun(Plan("record"), Setting(upstreams_for(None), server=server)) for _ in range(2)]
        for run in runs:
            run.start()
        runs[1].recording.follow(followed.append)
        for turns, run in enumerate(runs, 1):
            with client_for("anthropic", base_url=run.urls["anthropic"]) as client:
                agent(client=client, turns=turns)
        outcomes = [run.finish() for run in runs]
    assert [len(outcome.run.turns) for outcome in outcomes] == [1, 2]
    assert followed == list(outcomes[1].run.entries)
