"""Responses histories that only name earlier items, as the Vercel AI SDK's do."""

import functools

import pytest

import replay

import talk
from fake_model import is_reference
from harness import ROOT
from talk import both_ways, endless, retrying, script

agent = functools.partial(talk.agent, api="responses", refer=True)
# Recorded by the release that wrote format 1, from `agent` and `script("a", "b")`.
FORMAT_1 = ROOT / "tests" / "frozen" / "references-format-1.jsonl"


def references_in(seen):
    return sum(map(is_reference, seen.body["input"]))


@both_ways
def test_references_continue_a_conversation_and_reach_the_model_as_they_came(model, stream):
    model.brain = script("a", "b c")
    with replay.record("run.jsonl") as session:
        got = agent(stream=stream)
    assert [references_in(seen) for seen in model.seen] == [0, 2, 5]
    assert len(session.run.conversations) == 1
    assert [call.result for call in session.run.calls] == [f"the text of {path}" for path in "abc"]
    with replay.play("run.jsonl", tools="live"):
        assert agent(stream=stream) == got


def test_max_turns_counts_them_as_one_conversation(model):
    model.brain = endless
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="max-turns=3"):
        agent()
    assert len(model.seen) == 3


@both_ways
def test_a_hidden_turn_is_put_back_among_references(model, stream):
    model.brain = retrying
    with replay.record("run.jsonl", guards="no-retry"):
        got = agent(stream=stream)
    assert [args["path"] for _, args, _ in model.seen[-1].steps] == ["bad", "bad", "other"]
    with replay.play("run.jsonl", tools="live"):
        assert agent(stream=stream) == got


@pytest.mark.parametrize("old", [False, True], ids=["new", "format 1"])
def test_a_fork_spells_out_items_that_the_server_has_forgotten(model, old):
    model.brain = script("a", "b", "c")
    with replay.record("run.jsonl"):
        agent()
    model.items.clear()
    with replay.fork(FORMAT_1 if old else "run.jsonl", output="fork.jsonl", at=2, tools="live"):
        got = agent()
    assert model.seen[-1].results == [f"the text of {path}" for path in "abc"]
    with replay.play("fork.jsonl", tools="live"):
        assert agent() == got


def test_a_cassette_of_format_1_with_references_must_be_recorded_again(model):
    with pytest.raises(replay.Diverged, match="record it again"), replay.play(FORMAT_1, tools="live"):
        agent()
    assert model.seen == []


def test_a_reference_to_an_item_from_before_the_run_is_passed_on(model):
    model.brain, model.items["old"] = script(), {"role": "user", "content": "Earlier."}
    with replay.record("run.jsonl"), talk.client_for("responses") as client:
        client.responses.create(model="m", input=[{"type": "item_reference", "id": "old"}])
    assert model.seen[0].prompts == ["Earlier."]
