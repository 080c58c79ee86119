"""`--tools skip`: the agent joins a fork at the fork point, and none of the earlier tools runs."""

from pathlib import Path

import pytest

import replay as api

from harness import BARE_AGENT, refusal
from scripted_model import call, say
from talk import APIS, agent, ask, client_for, every_way, failing, request_for, retrying, script

pytestmark = pytest.mark.filterwarnings("ignore:The recording has no workspace=")
FIVE_READS = script("a", "b", "c", "d", "e")


class Tools:
    def __init__(self):
        self.ran = []

    def __call__(self, name, args):
        self.ran.append(args["path"])
        return failing(name, args)


def record(model, brain, **setup):
    model.brain = brain
    with api.record("run.jsonl"):
        agent(**setup)
    model.seen.clear()


def skip(tools, setup=None, source="run.jsonl", output="fork.jsonl", **options):
    with api.fork(source, output=output, tools="skip", **options) as fork:
        agent(tools, **(setup or {}))
    return fork.run


@every_way
def test_the_model_gets_the_whole_history_and_the_agent_only_the_live_turns(model, api, stream):
    record(model, FIVE_READS, api=api, stream=stream)
    tools = Tools()
    run = skip(tools, {"api": api, "stream": stream}, at=4)
    assert tools.ran == ["d", "e"]
    assert ["".join(args["path"] for _, args, _ in seen.steps) for seen in model.seen] == ["abc", "abcd", "abcde"]
    assert [call.result for call in run.calls] == [f"the text of {path}" for path in "abcde"]
    assert len(run.conversations) == 1


def test_a_history_that_the_server_held_can_be_skipped(model):
    setup = {"api": "responses", "held": True}
    record(model, FIVE_READS, **setup)
    tools = Tools()
    run = skip(tools, setup, at=4)
    assert (tools.ran, [len(seen.steps) for seen in model.seen], len(run.conversations)) == (["d", "e"], [3, 4, 5], 1)


@pytest.mark.parametrize("which", APIS)
def test_the_fork_stands_alone_and_its_play_skips_the_same_turns(model, which):
    record(model, FIVE_READS, api=which)
    skip(Tools(), {"api": which}, at=4)
    Path("run.jsonl").unlink()
    model.seen.clear()
    tools = Tools()
    with api.play("fork.jsonl", tools="live"):
        agent(tools, which)
    assert (tools.ran, model.seen, len(api.load("fork.jsonl").turns)) == (["d", "e"], [], 6)
    with pytest.raises(api.Diverged, match="Stop"), api.play("fork.jsonl", tools="live"):
        agent(tools, which, prompt="Stop.")


@pytest.mark.parametrize(("at", "ran"), [(2, "bcde"), (5, "e")])
def test_a_skipping_fork_can_be_forked_again(model, at, ran):
    record(model, FIVE_READS)
    skip(Tools(), at=4)
    tools = Tools()
    run = skip(tools, source="fork.jsonl", output="again.jsonl", at=at)
    assert ("".join(tools.ran), len(run.turns)) == (ran, 6)


def test_guards_know_the_skipped_turns(model):
    record(model, script("bad", "a", "b", "c"))
    model.brain = lambda seen: [say("Done.")] if len(seen.steps) > 3 else [call("read", path="bad")]
    tools = Tools()
    run = skip(tools, at=4, guards=["no-retry"])
    assert (tools.ran, [(action.turn, action.action) for action in run.actions]) == ([], [(4, "refuse")])


def test_a_guard_sets_the_fork_point(model):
    record(model, retrying)
    tools = Tools()
    run = skip(tools, guards=["no-retry"])
    assert (tools.ran, [call.args["path"] for call in run.calls]) == (["other"], ["bad", "bad", "other"])
    with api.play("fork.jsonl", tools="live"):
        agent(tools)
    assert tools.ran == ["other", "other"]


def test_the_agents_new_system_prompt_is_used(model):
    record(model, FIVE_READS)
    skip(Tools(), {"system": "Be careful."}, at=5)
    assert {seen.system for seen in model.seen} == {"Be careful."}


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"messages": [{"role": "user", "content": "Other."}]}, "another conversation"), ({"tools": []}, "other tools")],
)
def test_another_agent_is_refused_before_anything_is_spent(model, change, cause):
    record(model, FIVE_READS)
    request = request_for("anthropic", [{"role": "user", "content": "Go."}]) | change
    with (
        pytest.raises(api.ReplayError, match=cause),
        api.fork("run.jsonl", output="f", tools="skip", at=3),
        client_for("anthropic") as client,
    ):
        ask(client, "anthropic", request)
    assert (model.seen, Path("f").exists()) == ([], False)


def test_a_message_with_a_new_id_opens_the_same_conversation(model):
    def opening(id_):
        with client_for("responses") as client:
            ask(client, "responses", request_for("responses", [{"role": "user", "content": "Go.", "id": id_}]))

    model.brain = FIVE_READS
    with api.record("run.jsonl"):
        agent(api="responses")
    with api.fork("run.jsonl", output="fork.jsonl", tools="skip", at=4):
        opening("msg_1")
    assert len(model.seen[-1].steps) == 3


def test_a_turn_of_a_later_conversation_is_refused(model):
    model.brain = script("a")
    with api.record("run.jsonl"):
        agent()
        agent(prompt="Now the second task.")
    model.seen.clear()
    with pytest.raises(api.ReplayError, match="turn 4 must be in the conversation that the agent opens"):
        skip(Tools(), at=4)
    assert model.seen == []


@pytest.mark.parametrize(
    ("command", "cause"), [("fork", "give --at TURN, or a guard"), ("play", "is for a fork"), ("fork --at 7", "turn 6")]
)
def test_skipping_needs_a_fork_point(model, command, cause):
    record(model, FIVE_READS)
    assert cause in refusal(f"{command} run.jsonl --tools skip -- python {BARE_AGENT}")
