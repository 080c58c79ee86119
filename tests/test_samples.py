"""Forks with no command, and forks many times over."""

import json
from pathlib import Path

import pytest

import replay

from fake_model import failure
from harness import BARE_AGENT, SPIRAL, as_json, message_list, refusal, report
from scripted_model import call, say
from talk import agent, both_ways, request_for, retrying, stubborn


@pytest.fixture
def spiral(model, request):
    model.brain = retrying
    with replay.record("run.jsonl"):
        agent(stream=request.node.callspec.params.get("stream", False) if hasattr(request.node, "callspec") else False)
    model.seen.clear()


def test_someone_without_the_agent_forks_the_invoices(model):
    document = as_json(["fork", SPIRAL, "--guard", "no-retry", "-o", "fork.jsonl"])
    assert (document["turns"], document["live_turns"], len(model.seen)) == (5, 2, 2)
    assert "11 days overdue" in replay.load("fork.jsonl").turns[-1].text


@both_ways
def test_a_builtin_fork_plays_with_the_real_agent(model, spiral, stream):
    report("fork run.jsonl --guard no-retry -o fork.jsonl")
    with replay.play("fork.jsonl", tools="live"):
        assert agent(stream=stream)[-1][0] == "Done."


def test_it_ends_at_a_call_that_the_recording_has_not_seen(model, spiral):
    model.brain = lambda seen: [call("read", path="new")]
    assert 'no result for read(path="new")' in report("fork run.jsonl --at 2").stdout


def test_it_ends_after_25_live_turns(model, spiral):
    model.brain = stubborn
    assert as_json("fork run.jsonl --at 3")["live_turns"] == len(model.seen) == 25


def test_it_says_what_a_file_lacks(model):
    model.brain = retrying
    with replay.record("chat.jsonl"):
        agent(api="chat")
    assert "OpenAI Chat Completions dialect" in refusal("fork chat.jsonl --at 1")
    assert "give --at, --guard" in refusal(["fork", SPIRAL])
    assert "has only 6 turns" in refusal(["fork", SPIRAL, "--at", 8])
    message_list([[("read", {"path": "bad"}, "Error")]] * 2 + [[("read", {"path": "other"}, "ok")]])
    assert "lacks the tool definitions" in refusal("fork messages.json --guard no-retry")
    Path("whole.json").write_text(json.dumps(request_for("anthropic", json.loads(Path("messages.json").read_text()))))
    assert as_json("fork whole.json --guard no-retry")["live_turns"] == 2


@pytest.mark.parametrize("command", ["", f"--tools live -- python {BARE_AGENT}"])
def test_samples(model, command):
    model.brain = retrying
    as_json(f"record -o run.jsonl -- python {BARE_AGENT}")
    lines = (
        Path("run.jsonl").read_text().replace('"set":{', '"set":{' if command else '"set":{"tools":[{"name":"read"}],')
    )
    Path("run.jsonl").write_text(lines)
    replies = iter(
        [[say("I give up.")], failure(400), [call("read", path="bad")], [say("Now I do.")], [say("I give up.")]]
    )
    model.brain = lambda seen: next(replies)
    document = as_json(f"fork run.jsonl --at 3 --samples 4 -o samples --price 1/1 {command}")
    assert [bool(sample["error"]) for sample in document["samples"]] == [False, True, False, False]
    assert document["escaped"] == pytest.approx({"value": 2 / 3, "low": 0.208, "high": 0.939}, abs=0.001)
    assert (document["finished"]["value"], document["turns"]["value"]) == (1, pytest.approx(4 / 3))
    assert document["cost"]["low"] < document["cost"]["value"] < document["cost"]["high"]
    assert len(replay.load("samples/sample-004.jsonl").turns) == 3


def test_samples_say_the_most_they_can_cost_first(model, spiral):
    model.brain = stubborn
    done = report("fork run.jsonl --at 3 --samples 2 -o samples")
    most = float(done.stderr.splitlines()[0].partition("at most $")[2].partition(",")[0])
    assert 0 < sum(as_json(["show", path])["totals"]["cost"] for path in Path("samples").iterdir()) <= most
    assert "0 of 2, 0%" in done.stdout
    assert (
        "3 samples can cost at most $0.0300" in report("fork run.jsonl --at 3 --samples 3 --guard max-cost=0.01").stderr
    )


def test_every_conversation_is_carried_on(model):
    model.brain = lambda seen: [say("A title.")] if seen.prompts == ["Name it."] else retrying(seen)
    with replay.record("run.jsonl"):
        agent(prompt="Name it.")
        agent()
    document = as_json("fork run.jsonl --append-system 'Never retry.' --samples 1 -o samples")
    assert (document["escaped"]["value"], document["turns"]["value"]) == (0, 7)
    assert "goes back to the agent's own" in report("fork samples/sample-001.jsonl --at 7").stderr
    assert as_json("fork run.jsonl --guard max-turns=2 --samples 1")["escaped"] is None
