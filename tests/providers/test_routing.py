"""Where each provider's requests go, and how they are spelt on the way."""

import gzip
import json
import os
import sys
import urllib.error
import urllib.request
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import pytest

import replay
from replay.errors import InputError, NotReachedError, UsageError

from harness import ROOT, report
from scripted_model import say
from talk import agent, request_for, script

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HELLO = json.dumps(request_for("anthropic", [{"role": "user", "content": "Hi."}])).encode()


def post(variable, path, content=HELLO, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    try:
        answer = urllib.request.urlopen(urllib.request.Request(os.environ[variable] + path, content, headers))
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return json.load(answer)


def saying_its_path(seen):
    return lambda handler: handler.reply([say(handler.path)])


@pytest.mark.parametrize(
    ("base", "reached"),
    [("", "/v1/messages"), ("/v1", "/v1/messages"), ("/gateway", "/gateway/v1/messages")],
)
def test_a_client_that_expects_the_version_in_its_base_url_reaches_the_api(model, monkeypatch, base, reached):
    model.brain = saying_its_path
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url + base)
    with replay.record("run.jsonl") as session:
        post("ANTHROPIC_BASE_URL", "/messages")
    assert [turn.text for turn in session.run.turns] == [reached]
    report("export run.jsonl --to vcr -o run.yaml")
    assert f"uri: {model.url}{reached}\n" in Path("run.yaml").read_text()


@pytest.mark.parametrize(("encoding", "compress"), [("zstd", zstd.compress), ("gzip", gzip.compress)])
def test_a_compressed_request_is_a_turn(model, encoding, compress):
    model.brain = lambda seen: [say("Hello.")]
    with replay.record("run.jsonl") as session:
        post("ANTHROPIC_BASE_URL", "/v1/messages", compress(HELLO), content_encoding=encoding)
    assert [(turn.prompt, turn.text) for turn in session.run.turns] == [("Hi.", "Hello.")]


def test_a_request_that_is_not_compressed_as_it_says_is_refused():
    with pytest.raises(InputError, match="not valid zstd"), replay.record("run.jsonl"):
        post("ANTHROPIC_BASE_URL", "/v1/messages", content_encoding="zstd")


@pytest.mark.parametrize(
    ("variable", "service"),
    [
        ("ANTHROPIC_BEDROCK_BASE_URL", "Amazon Bedrock"),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "Amazon Bedrock"),
        ("ANTHROPIC_VERTEX_BASE_URL", "Vertex AI"),
        ("GOOGLE_VERTEX_BASE_URL", "Vertex AI"),
        ("ANTHROPIC_FOUNDRY_BASE_URL", "Microsoft Foundry"),
    ],
)
def test_a_play_never_reaches_a_service_that_is_not_recorded(model, monkeypatch, variable, service):
    model.brain = script()
    monkeypatch.setenv(variable, model.url)
    with replay.record("run.jsonl"):
        assert os.environ[variable] == model.url
        agent()
    with pytest.raises(UsageError, match=f"called {service}"), replay.play("run.jsonl", tools="live"):
        answer = post(variable, "/model/claude/invoke")
    assert service in answer["error"]["message"]
    assert model.others == []


def test_a_vertex_client_gets_the_refusal(model, monkeypatch):
    model.brain = script()
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", "http://127.0.0.1:1")
    with replay.record("run.jsonl"):
        agent()
    with (
        pytest.raises(UsageError, match="called Vertex AI"),
        replay.play("run.jsonl", tools="live"),
        anthropic.AnthropicVertex(region="global", project_id="none", access_token="dummy") as client,
    ):
        agent(client=client)


def test_a_play_that_sees_no_request_says_what_may_have_happened(model):
    model.brain = script()
    with replay.record("run.jsonl"):
        agent()
    with pytest.raises(NotReachedError, match="may have called the real model"), replay.play("run.jsonl", tools="live"):
        pass


@pytest.mark.parametrize(
    ("variable", "path", "body"),
    [
        (
            "GOOGLE_GEMINI_BASE_URL",
            "/v1beta/models/any:generateContent",
            b'{"contents": [{"parts": [{"text": "Hi"}]}]}',
        ),
        ("AZURE_OPENAI_ENDPOINT", "/openai/deployments/any/chat/completions?api-version=1", HELLO),
        ("ANTHROPIC_BEDROCK_BASE_URL", "/model/claude/invoke", HELLO),
    ],
    ids=["gemini", "azure", "bedrock"],
)
def test_a_play_of_format_1_calls_no_provider(model, monkeypatch, variable, path, body):
    monkeypatch.setenv(variable, model.url)
    old = ROOT / "tests" / "frozen" / "format-1-beta.jsonl"
    with pytest.raises(replay.ReplayError, match=r"never recorded|endpoint changed|Bedrock"), replay.play(old):
        post(variable, path, body)
    assert (model.seen, model.others) == ([], [])


def test_a_header_on_several_lines_reaches_the_model_whole(model):
    model.brain = lambda seen: [say(seen.headers["anthropic-beta"])]
    with replay.record("run.jsonl"):
        url = urlsplit(os.environ["ANTHROPIC_BASE_URL"])
        with closing(HTTPConnection(url.netloc)) as connection:
            connection.putrequest("POST", f"{url.path}/v1/messages")
            for name, value in [("content-length", len(HELLO)), ("anthropic-beta", "one"), ("Anthropic-Beta", "two")]:
                connection.putheader(name, value)
            connection.endheaders(HELLO)
            assert json.load(connection.getresponse())["content"][0]["text"] == "one,two"
