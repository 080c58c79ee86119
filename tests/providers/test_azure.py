"""Azure OpenAI: its address, its key and its deployments."""

import os
from pathlib import Path

import openai
import pytest

import replay
from replay.errors import UsageError

from harness import KEY, report
from scripted_model import say
from talk import agent, both_ways, retrying, script


def saying_its_path(seen):
    return lambda handler: handler.reply([say(handler.path)])


@pytest.fixture
def azure(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{model.url}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    return model


def on_azure(api="chat", stream=False, **options):
    with openai.AzureOpenAI(api_version="2024-10-21", **options) as client:
        return agent(api=api, stream=stream, client=client, model="mine")


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_azure_is_guarded_and_plays_with_no_address_and_no_key(azure, monkeypatch, api, stream):
    azure.brain = retrying
    with replay.record("run.jsonl", guards="no-retry") as session:
        got = on_azure(api, stream)
    assert [call.refused for call in session.run.calls] == [False, True, False]
    assert {seen.headers["api-key"] for seen in azure.seen} == {KEY}
    assert KEY not in Path("run.jsonl").read_text()
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT")
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    with replay.play("run.jsonl", tools="live"):
        assert on_azure(api, stream) == got
    assert len(azure.seen) == 4


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_fork_on_azure_with_no_address_says_where_to_give_one(azure, monkeypatch, api, stream):
    azure.brain = script("a")
    with replay.record("run.jsonl"):
        on_azure(api, stream)
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT")
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    with (
        pytest.raises(UsageError, match="AZURE_OPENAI_ENDPOINT or upstream="),
        replay.fork("run.jsonl", tools="live", at=2),
    ):
        on_azure(api, stream)


def test_only_another_model_changes_the_deployment(azure):
    azure.brain = saying_its_path
    path = "/openai/deployments/{}/chat/completions?api-version=2024-10-21"
    with replay.record("run.jsonl"):
        on_azure(azure_deployment="prod")
    for change, deployment in (({"append_system": "Hurry."}, "prod"), ({"model": "test"}, "test")):
        with replay.fork("run.jsonl", tools="live", **change):
            assert on_azure(azure_deployment="prod") == [(path.format(deployment), [])]


def test_azure_is_exported_with_its_address_and_plays_from_there(azure):
    azure.brain = script("a")
    with replay.record("run.jsonl"):
        got = on_azure()
    report("export run.jsonl --to vcr -o run.yaml")
    assert f"uri: {azure.url}/openai/deployments/mine/chat/completions?api-version" in Path("run.yaml").read_text()
    with replay.play("run.yaml", tools="live"):
        assert on_azure() == got
    assert len(azure.seen) == 2


def test_an_agent_that_has_no_azure_address_is_given_none(model):
    model.brain = script()
    with replay.record("run.jsonl", upstream=model.url):
        assert "AZURE_OPENAI_ENDPOINT" not in os.environ
        agent()
