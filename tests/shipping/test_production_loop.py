"""`replay.Guards` in a user's own loop, with no proxy."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

import replay

from scripted_model import say
from talk import (
    APIS,
    agent,
    ask,
    client_for,
    endless,
    failing,
    parts_of,
    request_for,
    results_for,
    retrying,
    script,
    stubborn,
)


def own_loop(guards, api, run_tool=failing, wait=lambda results: results):
    history = [{"role": "user", "content": "Go."}]
    with client_for(api) as client:
        while True:
            reply = ask(client, api, guards.prepare(request_for(api, history)))
            results = wait(guards.run_tools(reply, run_tool))
            if not results:
                return
            history += [
                *parts_of(api, reply)[2],
                *([{"role": "user", "content": results}] if api == "anthropic" else results),
            ]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("brain", "guard"),
    [
        (retrying, "no-retry"),
        (stubborn, "spiral"),
        (endless, "max-turns=3"),
        (endless, "max-total-tokens=4000"),
        (script(*"abcdef"), "curate=1,step=2"),
    ],
)
def test_a_production_loop_decides_as_the_proxy_does(model, api, brain, guard):
    def run_tool(name, args):
        return failing(name, args) + "." * 100

    def experience(run):
        model.seen.clear()
        try:
            run()
        except replay.Stopped as stop:
            return [seen.steps for seen in model.seen], stop.turn
        return [seen.steps for seen in model.seen], None

    def through_the_proxy():
        with replay.record("run.jsonl", guards=guard):
            agent(run_tool, api)

    model.brain, guards = brain, replay.Guards(guard)
    assert experience(lambda: own_loop(guards, api, run_tool)) == experience(through_the_proxy)
    assert guards.actions == list(replay.load("run.jsonl").actions) != []


def test_a_production_loop_awaits_async_tools_and_takes_summaries(model):
    async def run_tool(name, args):
        return failing(name, args)

    model.brain = lambda seen: endless(seen) if len(model.seen) < 5 else [say("Done.")]
    own_loop(
        replay.Guards("curate=1,step=2,summarise=true", summarise=lambda prompt: "The facts."),
        "anthropic",
        run_tool,
        asyncio.run,
    )
    assert model.seen[-1].results[0].endswith("The facts.")


def test_replies_that_never_come_to_run_tools_still_count(model):
    model.brain, guards, history = script(), replay.Guards("max-turns=2"), []
    with client_for("anthropic") as client:
        for _ in range(2):
            history.append({"role": "user", "content": "More."})
            history.append(
                {
                    "role": "assistant",
                    "content": client.messages.create(**guards.prepare(request_for("anthropic", history))).content,
                }
            )
    with pytest.raises(replay.Stopped):
        guards.prepare(request_for("anthropic", [*history, {"role": "user", "content": "More."}]))


def test_a_tool_in_a_production_loop_may_be_wrapped_and_give_blocks(model):
    async def look(name, args):
        return blocks

    async def awaited(results):
        return await results

    blocks, model.brain = [{"type": "text", "text": "A picture."}, {"type": "image", "source": {}}], script("a b")
    own_loop(
        replay.Guards(), "anthropic", lambda name, args: look(name, args), lambda results: asyncio.run(awaited(results))
    )
    assert [block["content"] for block in model.seen[-1].body["messages"][-1]["content"]] == [blocks] * 2


def test_a_tool_that_raises_in_a_production_loop_counts_as_failed(model):
    model.brain, guards, history = stubborn, replay.Guards("no-retry"), [{"role": "user", "content": "Go."}]
    with client_for("anthropic") as client:
        reply = client.messages.create(
            **guards.prepare(request_for("anthropic", iter(history)) | {"tools": anthropic.omit})
        )
        with pytest.raises(ZeroDivisionError):
            guards.run_tools(reply, lambda name, args: 1 / 0)
        history += [*parts_of("anthropic", reply)[2], *results_for("anthropic", [(reply.content[0].id, "It broke.")])]
        reply = client.messages.create(**guards.prepare(request_for("anthropic", history)))
    assert guards.run_tools(reply, failing)[0]["is_error"]


def test_a_reply_counts_when_another_thread_goes_on_from_it():
    guards, history = replay.Guards("max-turns=1"), [{"role": "user", "content": "Go."}]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(guards.prepare, request_for("anthropic", history)).result()
    history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "More."}]
    with pytest.raises(replay.Stopped):
        guards.prepare(request_for("anthropic", history))


def test_a_reply_counts_when_the_loop_has_rewritten_what_came_before_it():
    guards = replay.Guards("max-turns=1")
    guards.prepare(request_for("anthropic", [{"role": "user", "content": "Go. It is 9:00."}]))
    said = [("user", "Go."), ("assistant", "Done."), ("user", "More.")]
    with pytest.raises(replay.Stopped):
        guards.prepare(request_for("anthropic", [{"role": role, "content": text} for role, text in said]))


def test_a_reply_that_was_never_prepared_is_refused(model):
    model.brain = stubborn
    with client_for("anthropic") as client:
        reply = ask(client, "anthropic", request_for("anthropic", [{"role": "user", "content": "Go."}]))
    with pytest.raises(replay.ReplayError, match="did not go through prepare"):
        replay.Guards("spiral").run_tools(reply, failing)


def test_a_summary_needs_a_function_that_makes_it(model):
    model.brain = endless
    with pytest.raises(replay.ReplayError, match="pass summarise="):
        own_loop(replay.Guards("curate=1,step=2,summarise=true"), "anthropic")


@pytest.mark.parametrize(("brain", "guard"), [(stubborn, "spiral"), (endless, "max-total-tokens=4000")])
def test_on_action_gets_each_action_once_and_the_stop_last(model, brain, guard):
    model.brain, heard = brain, []
    guards = replay.Guards(guard, on_action=heard.append)
    with pytest.raises(replay.Stopped) as stop:
        own_loop(guards, "anthropic")
    assert heard == guards.actions
    assert [action.turn for action in heard if action.action == "stop"] == [heard[-1].turn] == [stop.value.turn]
