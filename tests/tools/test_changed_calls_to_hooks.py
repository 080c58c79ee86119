"""Play and diff notice a loop that calls its hooked functions in another way, and nothing harmless."""

import asyncio
import uuid

import pydantic
import pytest

import replay

from harness import as_json
from scripted_model import call, say
from talk import agent, script


def run_tool(name, args, context=None):
    return "the same text"


def other_tool(name, args):
    return "the same text"


LOOPS = {
    "other arguments": (
        lambda name, args: run_tool(name, {"path": "/etc"}),
        "run_tool with other arguments: args.path",
    ),
    "twice": (lambda name, args: run_tool(name, args) and run_tool(name, args), "run_tool more often"),
    "another function": (lambda name, args: other_tool(name, args), "other_tool for read.*where it called run_tool"),
    "not at all": (lambda name, args: "the same text", "did not call run_tool"),
}


@pytest.mark.filterwarnings("ignore:Not held")
@pytest.mark.parametrize("tools", [None, "live"])
@pytest.mark.parametrize("change", LOOPS)
def test_play_diverges_when_the_loop_calls_its_hook_otherwise(model, change, tools):
    (loop, message), model.brain = LOOPS[change], script("a", "b c")
    with replay.record("run.jsonl", hooks=[run_tool, other_tool]):
        agent(run_tool)
    with pytest.raises(replay.Diverged, match=f"turn 1: the agent .*{message}"), replay.play("run.jsonl", tools=tools):
        agent(loop)


@pytest.mark.parametrize("change", LOOPS)
def test_diff_names_a_loop_that_calls_its_hook_otherwise(model, change):
    model.brain = script("a")
    for path, loop in (("a.jsonl", run_tool), ("b.jsonl", LOOPS[change][0])):
        with replay.record(path, hooks=[run_tool, other_tool]):
            agent(loop)
    document = as_json("diff a.jsonl b.jsonl", 1)
    assert (document["first_difference"], document["kind"]) == (1, "tool-run")


def test_a_call_that_the_loop_once_held_back_and_now_makes_is_a_divergence(model):
    model.brain = script("a", "b")
    with replay.record("run.jsonl", hooks=run_tool):
        agent(lambda name, args: "Not allowed." if args["path"] == "b" else run_tool(name, args))
    with pytest.raises(replay.Diverged, match=r"turn 2: .* has no result for that"), replay.play("run.jsonl"):
        agent(run_tool)


def test_a_fork_goes_live_where_the_hook_gets_other_arguments(model):
    def reading(name, args):
        ran.append(args["path"])
        return "the same text"

    ran, model.brain = [], script("a", "b")
    with replay.record("run.jsonl", hooks=reading):
        agent(reading)
    with replay.fork("run.jsonl", output="fork.jsonl"):
        agent(lambda name, args: reading(name, {"path": args["path"].replace("b", "B")}))
    assert (ran, len(model.seen)) == (["a", "b", "B"], 3 + 1)


class Context(pydantic.BaseModel):
    run_id: str


@pytest.mark.parametrize(
    "context",
    [object, lambda: Context(run_id=uuid.uuid4().hex), lambda: {"user": "me", "run": Context(run_id=uuid.uuid4().hex)}],
    ids=["an object", "a model", "a model in a table"],
)
def test_a_context_object_is_no_divergence(model, context):
    model.brain = script("a", "b")
    for path in ("a.jsonl", "b.jsonl"):
        with replay.record(path, hooks=run_tool):
            got = agent(lambda *given: run_tool(*given, context()))
    with replay.play("b.jsonl"):
        assert agent(lambda *given: run_tool(*given, context())) == got
    assert as_json("diff a.jsonl b.jsonl")["same"]


def test_a_list_that_the_held_tool_would_have_changed_is_no_divergence(model):
    def noting(name, args, log):
        log.append(args["path"])
        return "noted"

    def run():
        log = []
        return agent(lambda *given: noting(*given, log))

    model.brain = script("a", "b", "c")
    with replay.record("run.jsonl", hooks=noting):
        got = run()
    with replay.play("run.jsonl"):
        assert run() == got


def test_arguments_are_compared_under_ignore(model):
    model.brain = script("a")
    with replay.record("run.jsonl", hooks=run_tool):
        got = agent(lambda *given: run_tool(*given, "at 2026-01-01"))
    with pytest.raises(replay.Diverged, match="It looks like a date"), replay.play("run.jsonl"):
        agent(lambda *given: run_tool(*given, "at 2026-02-03"))
    with replay.play("run.jsonl", ignore=r"\d{4}-\d\d-\d\d"):
        assert agent(lambda *given: run_tool(*given, "at 2026-02-03")) == got


def test_a_tool_that_was_cancelled_plays(model):
    async def slow(name, args):
        await asyncio.sleep(60)

    async def impatient(*given):
        try:
            return await asyncio.wait_for(slow(*given), 0.05)
        except TimeoutError:
            return "It took too long."

    model.brain = script("a")
    with replay.record("run.jsonl", hooks=slow):
        got = agent(lambda *given: asyncio.run(impatient(*given)))
    with replay.play("run.jsonl"):
        assert agent(lambda *given: asyncio.run(impatient(*given))) == got


def test_a_dispatcher_first_hooked_in_play_holds_the_tools_behind_it(model):
    def read(path):
        return f"the text of {path}"

    def dispatch(name, args):
        return read(**args)

    model.brain = script("a")
    with replay.record("run.jsonl", hooks=read):
        got = agent(dispatch)
    with replay.play("run.jsonl", hooks=dispatch):
        assert agent(dispatch) == got


class Writer:
    def run(self, ran):
        ran.append("write")


class Reader:
    def run(self, ran):
        ran.append("read")


@pytest.mark.parametrize("again", [(), [Writer.run, Reader.run], "run"], ids=["remembered", "given", "by bare name"])
def test_two_hooks_of_one_name_are_both_held(model, again):
    def loop(name, args):
        (Writer if args["path"] == "a" else Reader)().run(ran)
        return "done"

    ran, model.brain = [], script("a", "b")
    with replay.record("run.jsonl", hooks=[Writer.run, Reader.run]):
        agent(loop)
    with replay.play("run.jsonl", hooks=again):
        agent(loop)
    assert ran == ["write", "read"]


def test_calls_that_no_hook_held_are_named(model):
    def loop(name, args):
        return run_tool(name, args) if name == "read" else "sent"

    model.brain = lambda seen: [say("Done.")] if seen.steps else [call("email", to="you"), call("read", path="a")]
    with replay.record("run.jsonl", hooks=run_tool):
        agent(loop)
    with pytest.raises(replay.ReplayError, match=r"again: email \(1 call\)\."), replay.play("run.jsonl"):
        agent(loop)


class Arguments(pydantic.BaseModel):
    path: str


def test_the_models_arguments_are_compared_inside_a_typed_object(model):
    model.brain = script("a")
    with replay.record("run.jsonl", hooks=run_tool):
        agent(lambda name, args: run_tool(name, Arguments(**args)))
    with pytest.raises(replay.Diverged, match=r"args\.path changed"), replay.play("run.jsonl"):
        agent(lambda name, args: run_tool(name, Arguments(path="/etc")))


def test_a_default_that_a_tool_fills_in_exempts_only_itself(model):
    def filling(name, args):
        args.setdefault("limit", 5)
        return "the same text"

    model.brain = script("a")
    with replay.record("run.jsonl", hooks=filling):
        agent(lambda name, args: filling(name, {**args, "folder": "."}))
    with pytest.raises(replay.Diverged, match=r"args\.folder changed"), replay.play("run.jsonl"):
        agent(lambda name, args: filling(name, {**args, "folder": "/"}))


def test_state_that_held_tools_share_is_no_divergence(model):
    def write(state, path):
        state["written"].append(path)
        return "written"

    def read(state, path):
        return "read"

    def run():
        state = {"written": []}
        return agent(lambda name, args: (write if args["path"] == "a" else read)(state, **args))

    model.brain = script("a", "b")
    with replay.record("run.jsonl", hooks=[write, read]):
        got = run()
    with replay.play("run.jsonl"):
        assert run() == got
