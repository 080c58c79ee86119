"""`fork --reuse-results`: no tool runs unless it is allowed. Each tool notes its runs, and the tests count them."""

import pytest

import replay

from talk import agent, every_way, script

RAN = []


@pytest.fixture(autouse=True)
def nothing_has_run():
    RAN.clear()


def run_tool(name, args):
    RAN.append(args["path"])
    return f"{args['path']}, run {len(RAN)}"


def recorded(model, run, *turns, hooks=run_tool, **options):
    model.brain = script(*turns) if turns else model.brain
    with replay.record("old.jsonl", hooks=hooks, **options):
        run()
    RAN.clear()
    model.seen.clear()


def forked(run, **options):
    with replay.fork("old.jsonl", output="new.jsonl", reuse_results=True, **options) as session:
        run()
    return session._outcome


def reworded(**options):
    return lambda: agent(run_tool, system="Be kind.", **options)


@every_way
def test_a_reworded_prompt_runs_no_tool_and_the_fork_plays(model, api, stream):
    recorded(model, lambda: agent(run_tool, api, stream), "a", "b a")
    model.brain = script("b", "a a")
    outcome = forked(reworded(api=api, stream=stream))
    assert model.seen[-1].results == ["b, run 2", "a, run 1", "a, run 3"]
    assert (outcome.fork_turn, len(outcome.reuse.reused), outcome.reuse.ran) == (1, 3, ())
    with replay.play("new.jsonl"):
        reworded(api=api, stream=stream)()
    assert RAN == []


@every_way
def test_a_new_call_never_reaches_the_agent_and_nor_do_those_beside_it(model, api, stream):
    recorded(model, lambda: agent(run_tool, api, stream), "a")
    model.brain = script("a new")
    with pytest.raises(replay.NotAllowed, match=r"""called read\(path="new"\).*allow=\['read'\]"""):
        forked(reworded(api=api, stream=stream))
    assert RAN == []


def test_a_call_made_once_more_than_recorded_is_new(model):
    recorded(model, lambda: agent(run_tool), "a")
    model.brain = script("a", "a")
    with pytest.raises(replay.NotAllowed, match=r"in turn 2 .* more often than in the recording"):
        forked(reworded())
    assert RAN == []


def test_an_allowed_tool_runs_only_for_what_is_new(model):
    recorded(model, lambda: agent(run_tool), "a", "b")
    model.brain = script("new b", "a")
    reuse = forked(reworded(), allow="read").reuse
    assert RAN == ["new"]
    assert [[each.args["path"] for each in calls] for calls in (reuse.reused, reuse.ran)] == [["b", "a"], ["new"]]


def test_an_unchanged_agent_costs_nothing(model):
    recorded(model, lambda: agent(run_tool), "a", "b")
    outcome = forked(lambda: agent(run_tool), allow="read")
    assert (outcome.fork_turn, outcome.reuse.left_the_tape, model.seen, RAN) == (None, False, [], [])
