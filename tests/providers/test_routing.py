"""Where each provider's requests go, and how they are spelt on the way."""

import gzip
import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

import anthropic
import pytest

import replay
from replay.errors import InputError, NotReachedError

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
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1/v1")
    with replay.record("run.jsonl", upstream=model.url + base) as session:
        post("ANTHROPIC_BASE_URL", "/messages")
    assert [turn.text for turn in session.run.turns] == [reached]
    report("export run.jsonl --to vcr -o run.yaml")
    assert f"uri: {model.url}{reached}\n" in Path("run.yaml").read_text()


@pytest.mark.parametrize(("encoding", "compress"), [("zstd", zstd.compress), ("gzip", gzip.compress)])
def test_a_compressed_request_is_a_turn(model, monkeypatch, encoding, compress):
    model.brain = lambda seen: [say("Hello.")]
    monkeypatch.setenv("GATEWAY", f"{model.url}/gateway")
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with replay.record("run.jsonl") as session:
        post("GATEWAY", "/v1/messages", compress(HELLO), content_encoding=encoding)
    assert [(turn.prompt, turn.text) for turn in session.run.turns] == [("Hi.", "Hello.")]


def test_a_request_that_is_not_compressed_as_it_says_is_refused():
    with pytest.raises(InputError, match="not valid zstd"), replay.record("run.jsonl"):
        post("ANTHROPIC_BASE_URL", "/v1/messages", content_encoding="zstd")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v2/chat", HELLO),
        ("/v1internal:generateContent", b'{"model": "any", "request": {}}'),
        ("/model/claude/invoke", HELLO),
        ("/v1/projects/p/locations/global/publishers/anthropic/models/claude:rawPredict", HELLO),
    ],
    ids=["cohere", "code-assist", "bedrock", "vertex"],
)
def test_a_play_passes_on_no_call_to_a_service_that_it_has_not_recorded(model, monkeypatch, path, body):
    model.brain = script()
    monkeypatch.setenv("SERVICE", model.url)
    with replay.record("run.jsonl"):
        agent()
    with pytest.raises(replay.Diverged), replay.play("run.jsonl", tools="live"):
        post("SERVICE", path, body)
    assert (len(model.seen), model.others) == (1, [])


def test_a_call_in_an_api_with_no_dialect_is_recorded_and_played_whole(model):
    with replay.record("run.jsonl") as session:
        answer = post("ANTHROPIC_BASE_URL", "/v2/chat")
    with replay.play("run.jsonl", tools="live"):
        assert post("ANTHROPIC_BASE_URL", "/v2/chat")["input_tokens"] == answer["input_tokens"]
    assert (len(session.run.turns), model.others) == (0, ["/v2/chat"])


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
    with pytest.raises(replay.ReplayError, match=r"never recorded|changed"), replay.play(old):
        post(variable, path, body)
    assert (model.seen, model.others) == ([], [])


def test_a_header_on_several_lines_reaches_the_model_whole(model):
    model.brain = lambda seen: lambda handler: handler.reply([say(",".join(handler.headers.get_all("anthropic-beta")))])
    lines = [("anthropic-beta", "one"), ("Anthropic-Beta", "two")]
    with replay.record("run.jsonl") as session, anthropic.DefaultHttpxClient() as client:
        client.post(f"{model.url}/v1/messages", content=HELLO, headers=lines)
    assert session.run.turns[0].text == session.run.turns[0].exchange.betas == "one,two"
