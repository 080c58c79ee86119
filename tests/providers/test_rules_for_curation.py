"""What curation sends must keep to each provider's rules, which are in support/provider_rules.py."""

import json

import pytest

import replay

from provider_replies import GO
from provider_rules import thought_after
from scripted_model import call, say
from talk import agent, both_ways, client_for, endless, request_for, results_for


def with_options(api, **options):
    """A client that adds these options to each model call."""
    client = client_for(api)
    endpoint = client.messages if api == "anthropic" else client.chat.completions if api == "chat" else client.responses
    create = endpoint.create
    endpoint.create = lambda **request: create(**request, **options)
    return client


def long_text(name, args):
    return "x" * 500


@pytest.mark.parametrize(
    ("api", "options"),
    [("chat", {"store": False}), ("responses", {"store": False}), ("anthropic", {"inference_geo": "us"})],
)
def test_a_summary_is_asked_for_on_the_agents_terms(model, api, options):
    model.brain = lambda seen: endless(seen) if "tools" in seen.body else [say("In short.")]
    with replay.record("run.jsonl", guards="curate=1,step=1,summarise=true"), with_options(api, **options) as client:
        agent(long_text, api, turns=3, client=client)
    assert [seen.body.items() >= options.items() for seen in model.seen if "tools" not in seen.body] == [True]


def test_curate_leaves_no_system_message_before_a_user_message(model):
    model.brain, history = lambda seen: [call("read", path="bad")], [GO]
    with replay.record("run.jsonl", guards="curate"), client_for("anthropic") as client:
        for _ in range(4):
            history.append({"role": "system", "content": "Mind the time."})
            reply = client.messages.create(**request_for("anthropic", history))
            (answer,) = results_for("anthropic", [(reply.content[0].id, "ERROR")])
            history += [{"role": "assistant", "content": reply.content}, answer]
            answer["content"].append(say("Go on."))
    assert ["left out" in result and "ERROR" not in result for result in model.seen[-1].results] == [True, True, False]


@both_ways
def test_curate_keeps_the_thinking_of_a_model_that_thinks_unasked(model, stream):
    model.brain = lambda seen: [thought_after(seen.body), *endless(seen)]
    with replay.record("run.jsonl", guards="curate=1,step=1"):
        agent(long_text, stream=stream, turns=4)
    assert json.dumps(model.seen[-1].body).count('"signature"') == 3
    assert model.seen[-1].body["thinking"]["type"] == "adaptive"
