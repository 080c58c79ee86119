"""An export is what the agent sent, is written in little memory, and is whole or absent."""

import json
import tracemalloc
from pathlib import Path

import pytest
import vcr
import yaml

import replay
from replay.cli.options import save
from replay.errors import InputError

from harness import DATA, ROOT, needs_data, report
from scripted_model import say
from talk import agent, client_for, endless, request_for, script

HELLO = [{"role": "user", "content": "Hi."}]
STRICT = ("method", "uri", "body")


def requests_in(path):
    return [each["request"] for each in yaml.load(Path(path).read_text(), yaml.CSafeLoader)["interactions"]]


def ask_with_a_beta(**options):
    with client_for("anthropic") as client:
        return (
            client.beta.messages.create(**request_for("anthropic", HELLO), betas=["some-flag"], **options)
            .content[0]
            .text
        )


@pytest.mark.parametrize("query", [{}, {"beta": "true"}], ids=["as now", "as older SDKs"])
def test_vcrpy_plays_a_beta_call(model, query):
    model.brain = lambda seen: [say("Hello.")]
    with replay.record("run.jsonl"):
        ask_with_a_beta(extra_query=query)
    report("export run.jsonl --to vcr -o run.yaml")
    with vcr.use_cassette("run.yaml", record_mode="none", match_on=STRICT) as cassette:
        assert ask_with_a_beta(extra_query=query) == "Hello."
        assert cassette.requests[0].headers["anthropic-beta"] == "some-flag"
    assert len(model.seen) == 1


def test_vcrpy_plays_a_beta_call_of_format_1(monkeypatch):
    old = ROOT / "tests" / "frozen" / "format-1-beta.jsonl"
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    report(["export", old, "--to", "vcr", "-o", "run.yaml"])
    with vcr.use_cassette("run.yaml", record_mode="none", match_on=STRICT):
        assert ask_with_a_beta() == "Hello."


@pytest.mark.parametrize("prefix", ["", "/gateway/openai", "/v1beta/openai", "/v1/account/openai", "/api/v1"])
def test_vcrpy_plays_a_call_through_a_gateway(model, monkeypatch, prefix):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url + prefix)
    model.brain = script()

    def ask():
        with client_for("chat") as client:
            return client.chat.completions.with_raw_response.create(**request_for("chat", HELLO)).text

    with replay.record("run.jsonl"):
        got = ask()
    report("export run.jsonl --to vcr -o run.yaml")
    with vcr.use_cassette("run.yaml", record_mode="none", match_on=STRICT):
        assert json.loads(ask()) == json.loads(got)
    assert len(model.seen) == 1
    assert f"{model.url}{prefix}/chat/completions" in Path("run.yaml").read_text()


@pytest.mark.parametrize(
    ("api", "uri"),
    [
        ("anthropic", "http://127.0.0.1:1/v1/messages?beta=true"),
        ("anthropic", "http://127.0.0.1:1/gateway/v1/v1/messages"),
        ("chat", "http://127.0.0.1:1/chat/completions/"),
        ("chat", "http://127.0.0.1:1/openai/deployments/mine/chat/completions?api-version=2024-10-21"),
    ],
)
def test_an_import_is_exported_with_its_uri(model, api, uri):
    model.brain = lambda seen: [say("Hello.")]
    with vcr.use_cassette("theirs.yaml"):
        agent(api=api)
    theirs = yaml.safe_load(Path("theirs.yaml").read_text())
    theirs["interactions"][0]["request"]["uri"] = uri
    Path("theirs.yaml").write_text(yaml.safe_dump(theirs))
    report("import theirs.yaml -o .")
    report("export theirs.jsonl --to vcr -o again.yaml")
    assert [request["uri"] for request in requests_in("again.yaml")] == [uri]


@needs_data
def test_real_cassettes_keep_their_uris():
    paths = sorted((DATA / "wire").rglob("*advisor*.yaml"))
    assert paths
    for path in paths:
        report(["export", path, "--to", "vcr", "-o", "again.yaml", "--force"])
        assert [each["uri"] for each in requests_in("again.yaml")] == [each["uri"] for each in requests_in(path)]


@pytest.mark.parametrize("to", ["vcr", "messages"])
def test_a_lone_surrogate_is_kept(model, to):
    model.brain = lambda seen: [say("half \udc00")]
    body = json.dumps(request_for("anthropic", [{"role": "user", "content": "cut \ud83d"}])).encode()
    with replay.record("run.jsonl"), client_for("anthropic") as client:
        client.post("/v1/messages", content=body, cast_to=object)
    report(f"export run.jsonl --to {to} -o exported")
    turn = replay.load("exported").turns[0]
    assert (turn.prompt, turn.text) == ("cut \ud83d", "half \udc00")


def test_memory_follows_the_run_and_not_the_export(model):
    model.brain = endless
    with replay.record("run.jsonl"):
        agent(lambda name, args: args["path"] + " word" * 1000, turns=60)
    report("export run.jsonl --to vcr -o first.yaml")  # so that imports are not counted
    tracemalloc.start()
    try:
        report("export run.jsonl --to vcr -o run.yaml")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < Path("run.yaml").stat().st_size / 2


@pytest.mark.parametrize("before", [{}, {"out.yaml": "mine"}])
def test_a_failure_half_way_leaves_the_folder_as_it_was(before):
    def pieces():
        yield "interactions:\n"
        raise InputError("it cannot be exported whole")

    for name, text in before.items():
        Path(name).write_text(text)
    with pytest.raises(InputError):
        save(Path("out.yaml"), pieces(), True, [])
    assert {path.name: path.read_text() for path in Path().iterdir()} == before
