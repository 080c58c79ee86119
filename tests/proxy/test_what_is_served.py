"""Whom the proxy serves, where it forwards, and which requests it refuses."""

import http.client
import json
from contextlib import closing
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
from proxying import login_for, proxied
from scripted_model import serving
from talk import agent, client_for, request_for, script

HELLO = request_for("anthropic", [{"role": "user", "content": "Hello."}])


def status_of(run, target, body=b"{}", **headers):
    with closing(http.client.HTTPConnection(urlsplit(run.url).netloc)) as connection:
        connection.request("POST", target, body, headers)
        return connection.getresponse().status


def test_the_proxys_own_address_needs_the_token_and_leads_only_to_its_upstream(model):
    model.brain, body, other = script(), json.dumps(HELLO).encode(), Model()
    with serving(other), proxied() as run:
        proxy, elsewhere = urlsplit(run.urls["anthropic"]), urlsplit(other.url).netloc
        assert proxy.hostname == "127.0.0.1"
        for path in ("/v1/messages", "/another-token/anthropic/v1/messages", f"{proxy.path}/../x"):
            assert status_of(run, path, body) == 404
        assert status_of(run, f"{other.url}/v1/messages", body) == 407
        assert status_of(run, f"{proxy.path}/v1/messages", body, host=elsewhere) == 200
        status_of(run, f"{proxy.path}/@{elsewhere}/v1/messages", body)
    assert (len(model.seen), other.seen, other.others) == (2, [], [])


def test_a_cassette_cannot_choose_the_host(model, monkeypatch):
    model.brain = script()
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")  # so that not even a fault could reach the provider
    with replay.record("run.jsonl"):
        agent()
    Path("run.jsonl").write_text(Path("run.jsonl").read_text().replace("127.0.0.1", "elsewhere.invalid"))
    report("fork run.jsonl --at 1")  # to the address in the environment
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    assert "--upstream" in report("fork run.jsonl --at 1", 2).stderr
    assert len(model.seen) == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: b" " * (65 << 20), "the limit is 64 MB"),
        (lambda: b'{"a":' + b"[" * 100_000, "nested"),
        (lambda: b'{"a":' * 300 + b"1" + b"}" * 300, "nested"),
    ],
)
@pytest.mark.parametrize("addressed", [True, False])
def test_a_request_past_the_limits_is_refused(model, body, message, addressed):
    with proxied() as run:
        url = model.url if addressed else urlsplit(run.urls["anthropic"]).path
        assert status_of(run, f"{url}/v1/messages", body(), **login_for(run)) == 400
    assert message in str(run.outcome.problem)
    assert model.seen == []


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
