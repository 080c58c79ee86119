"""What a fork sends must keep to each provider's rules, and leave alone what the server holds."""

import json

import pytest

import replay

from harness import as_json
from provider_replies import GO, changing, paths
from provider_rules import thought_after
from scripted_model import call
from talk import agent, ask, client_for, endless, request_for, results_for, script


def test_a_fork_does_not_make_another_model_think(model):
    model.brain = lambda seen: [thought_after(seen.body), *endless(seen)]
    with replay.record("run.jsonl"):
        agent(turns=2)
    with replay.fork("run.jsonl", output="fork.jsonl", at=2, model="older", tools="live"):
        agent(turns=2)
    assert "thinking" not in json.dumps(model.seen[-1].body)


def thinker(seen):
    return [thought_after(seen.body), *script("a", "b", "c")(seen)]


def drops_thinking(seen):
    asks = seen.body.get("thinking", {}).get("block_binding") == {"prefix_mismatch_behavior": "drop_block"}
    return asks and "thinking-binding-controls" in seen.headers["anthropic-beta"]


def on_day(day, place):
    """An agent that has the day in one place of its requests, or in none."""
    told = {place: f"It is day {day}."}
    history = [{"role": "user", "content": told.get("prompt", "Go.")}]
    with client_for("anthropic") as client:
        while True:
            request = request_for("anthropic", history, told.get("system", "Be brief."))
            request["tools"][0]["description"] = told.get("tools", "Read a file.")
            reply = ask(client, "anthropic", request | {"metadata": {"user_id": told.get("metadata", "me")}})
            if reply.stop_reason != "tool_use":
                return reply.content[-1].text
            history.append({"role": "assistant", "content": reply.content})
            history += results_for("anthropic", [(reply.content[-1].id, told.get("result", "text"))])


@pytest.mark.filterwarnings("ignore:The recording has no workspace")
@pytest.mark.parametrize(
    ("place", "tools", "drops"),
    [
        *((place, "live", True) for place in ("system", "tools", "prompt", "result")),
        *((place, "skip", True) for place in ("system", "tools")),
        *((place, tools, False) for place in ("metadata", "nowhere") for tools in ("live", "skip")),
    ],
)
def test_a_fork_asks_to_drop_thinking_only_if_what_came_before_it_has_changed(model, place, tools, drops):
    model.brain = thinker
    with replay.record("run.jsonl"):
        on_day(1, place)
    with replay.fork("run.jsonl", output="fork.jsonl", at=3, tools=tools, ignore=[r"day \d"]):
        assert on_day(2, place) == "Done."
    assert [drops_thinking(seen) for seen in model.seen[4:]] == [drops] * 2


@pytest.mark.parametrize("at", [2, 4])
@pytest.mark.parametrize(
    ("day", "options"), [(2, {"at": 3, "ignore": [r"day \d"]}), (1, {"append_system": "Be kind."})], ids=str
)
def test_a_fork_of_a_fork_knows_that_its_thinking_came_after_another_prompt(model, day, options, at):
    model.brain = thinker
    with replay.record("run.jsonl"):
        on_day(1, "system")
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", **options):
        on_day(day, "system")
    with replay.fork("fork.jsonl", output="second.jsonl", tools="live", at=at):
        assert on_day(day, "system") == "Done."


@pytest.mark.parametrize("place", ["prompt", "reply"])
def test_the_built_in_agent_drops_thinking_that_came_after_a_redacted_secret(model, place):
    secret = "ghp_" + "a1B2c3" * 6
    first = [call("read", path=secret if place == "reply" else "a")]
    model.brain = lambda seen: thinker(seen) if seen.steps else first
    with replay.record("run.jsonl"):
        agent(lambda name, args: "text", prompt=secret if place == "prompt" else "Go.")
    as_json("fork run.jsonl --at 3 -o fork.jsonl")
    assert secret not in json.dumps(model.seen[-1].body)
    assert [drops_thinking(seen) for seen in model.seen[4:]] == [True] * 2


def test_advice_on_a_call_that_ran_across_turns_drops_the_thinking_since(model):
    class Remark(replay.Guard):
        def after_call(self, call):
            return replay.Advise("Noted.") if call.args["path"] == "a" else None

    def brain(seen):
        return [thought_after(seen.body), call("read", path="abc"[len(model.seen) - 1])]

    model.brain, history, ids = brain, [GO], []
    with replay.record("run.jsonl", guards=[Remark]), client_for("anthropic") as client:
        for turn in range(3):
            reply = ask(client, "anthropic", request_for("anthropic", history))
            ids.append(reply.content[-1].id)
            (answer,) = results_for("anthropic", [(each, "text") for each in reversed(ids)])
            answer["content"][0]["status"] = "running" if turn == 0 else None
            history += [{"role": "assistant", "content": reply.content}, answer]
    assert "Noted." in json.dumps(model.seen[-1].body)
    assert [drops_thinking(seen) for seen in model.seen] == [False, False, True]


def with_reminders():
    history = [GO]
    with client_for("anthropic") as client:
        while True:
            history.append({"role": "system", "content": "Mind the time."})
            reply = ask(client, "anthropic", request_for("anthropic", history))
            if reply.stop_reason != "tool_use":
                return reply.content[-1].text
            history.append({"role": "assistant", "content": reply.content})
            history += results_for("anthropic", [(reply.content[-1].id, "text")])


@pytest.mark.parametrize("turn", [1, 2, 4])
def test_the_user_speaks_before_a_trailing_system_message(model, turn):
    model.brain = thinker
    with replay.record("run.jsonl"):
        with_reminders()
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", say={turn: "Hurry."}):
        assert with_reminders() == "Done."
    assert [(seen.prompts, drops_thinking(seen)) for seen in model.seen[4:]] == [(["Go.", "Hurry."], False)] * (
        5 - turn
    )


@pytest.mark.parametrize(
    ("name", "options", "roles"),
    [
        ("mistral-large-latest", {}, "tool assistant user"),
        ("my-deployment", {}, "tool assistant user"),
        ("gpt-5", {"model": "mistralai/Devstral-Small-2"}, "tool assistant user"),
        ("gpt-5", {}, "tool user assistant"),
    ],
    ids=str,
)
def test_for_mistral_a_reply_stands_between_a_result_and_the_user(model, name, options, roles):
    served_by = "Codestral-2501" if name == "my-deployment" else name
    model.brain = changing(script("a", "b", "c"), lambda reply: reply.update(model=served_by))
    with replay.record("run.jsonl"):
        agent(api="chat", model=name)
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", say={2: "Hurry."}, **options):
        assert agent(api="chat", model=name)[-1] == ("Done.", [])
    assert [each["role"] for each in model.seen[-1].body["messages"][3:6]] == roles.split()
    assert model.seen[-1].prompts == ["Go.", "Hurry."]


@pytest.mark.parametrize("guards", ["spiral", "no-retry", "curate"])
def test_guards_keep_to_the_order_that_mistral_takes(model, guards):
    model.brain = script("bad", "bad", "bad", "other")
    with replay.record("run.jsonl", guards=guards):
        got = agent(api="chat", model="mistral-large-latest", turns=4)
    assert got
    assert replay.load("run.jsonl").actions


def in_conversation(name=None, adds=None):
    with client_for("responses") as client:
        name = name or client.conversations.create(items=[{"role": "user", "content": "Hello."}]).id
        new = [GO]
        while new:
            reply = client.responses.create(**request_for("responses", new), conversation=name)
            calls = [item for item in reply.output if item.type == "function_call"]
            new = results_for("responses", [(each.call_id, "ERROR") for each in calls])
        if adds:
            client.conversations.items.create(name, items=[{"role": "user", "content": adds}])
    return reply.output_text


@pytest.mark.parametrize("options", [{"at": 1}, {"at": 3}, {"guards": "no-retry"}], ids=str)
def test_a_fork_rebuilds_a_conversation_that_the_server_holds(model, options):
    model.brain = script("a", "a", "b")
    with replay.record("run.jsonl"):
        in_conversation()
    before = json.dumps(model.conversations)
    with replay.fork("run.jsonl", output="fork.jsonl", tools="live", **options):
        assert in_conversation() == "Done."
    assert json.dumps(model.conversations) == before
    assert (model.seen[-1].prompts, paths(model.seen[-1])) == (["Hello.", "Go."], ["a", "a", "b"])
    with replay.play("fork.jsonl", tools="live"):
        assert in_conversation() == "Done."


@pytest.mark.parametrize(
    ("recorded", "forked", "why"),
    [
        ({"name": "old"}, {"name": "old"}, "not all in the recording"),
        ({"adds": "Bye."}, {"adds": "Bye."}, "not all in the recording"),
        ({}, {"adds": "Bye."}, "would change"),
    ],
)
def test_a_fork_that_would_touch_a_conversation_on_the_server_is_refused(model, recorded, forked, why):
    model.brain, model.conversations["old"] = script("a"), []
    with replay.record("run.jsonl"):
        in_conversation(**recorded)
    before = json.dumps(model.conversations)
    with pytest.raises(replay.ReplayError, match=why), replay.fork("run.jsonl", output="f", at=2, tools="live"):
        in_conversation(**forked)
    assert json.dumps(model.conversations) == before


@pytest.mark.parametrize("cached", [0, 50])
def test_the_built_in_agent_caches_if_the_recorded_one_did(model, cached):
    model.brain = changing(script("a", "b"), lambda reply: reply["usage"].update(cache_creation_input_tokens=cached))
    with replay.record("run.jsonl"):
        agent()
    as_json("fork run.jsonl --at 2 -o fork.jsonl")
    assert ["cache_control" in seen.body for seen in model.seen[3:]] == [bool(cached)] * 2
