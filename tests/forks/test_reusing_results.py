"""`fork --reuse-results`: no tool runs unless it is allowed. Each tool notes its runs, and the tests count them."""

import json
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.errors import HookError

from harness import ROOT, as_json, edit, refusal
from harness import replay as command
from scripted_model import call, say
from talk import SCHEMA, agent, ask, both_ways, client_for, every_way, parts_of, request_for, results_for, script
from text_agent import block, text_agent

RAN = []


@pytest.fixture(autouse=True)
def nothing_has_run():
    RAN.clear()


def run_tool(name, args):
    RAN.append(args["path"])
    return f"{args['path']}, run {len(RAN)}"


def recorded(model, run, *turns, hooks=run_tool, **options):
    Path("old.jsonl").unlink(missing_ok=True)
    model.brain = script(*turns) if turns else model.brain
    with replay.record("old.jsonl", hooks=hooks, **options):
        run()
    RAN.clear()
    model.seen.clear()


def forked(run, **options):
    Path("new.jsonl").unlink(missing_ok=True)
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


def test_an_agent_that_now_ends_early_has_left_the_recording(model):
    recorded(model, lambda: agent(run_tool), "a", "b")
    outcome = forked(lambda: agent(run_tool, turns=1))
    assert (len(outcome.run.turns), outcome.reuse.left_the_tape, model.seen) == (1, True, [])


def test_with_a_guard_it_still_forks_at_the_first_difference(model):
    recorded(model, lambda: agent(run_tool), "a")
    assert forked(reworded(), guards="no-retry").fork_turn == 1


def test_the_results_of_replayed_turns_are_not_given_twice(model):
    recorded(model, lambda: agent(run_tool), "a", "a")
    forked(lambda: agent(run_tool), at=2)
    assert (model.seen[-1].results, RAN) == (["a, run 1", "a, run 2"], [])


def test_a_call_that_a_recorded_guard_refused_has_no_result(model):
    def refused(name, args):
        RAN.append(args["path"])
        return "ERROR: try again"

    recorded(model, lambda: agent(refused), "a", "a", hooks=refused, guards="no-retry")
    with pytest.raises(replay.NotAllowed, match="more often"):
        forked(lambda: agent(refused, system="Be kind."), hooks=refused)
    assert RAN == []


# A loop with several tools, whose functions may be hooked one by one.


def lookup(path):
    RAN.append(f"lookup {path}")
    return f"order {path}"


def find(path):
    RAN.append(f"find {path}")
    return f"order {path}"


def refund(path):
    RAN.append(f"refund {path}")
    return f"refunded {path}"


def post(url):
    RAN.append(url)
    return f"posted {url}"


def shop(tools, system="Be brief.", describe="Do it.", then=lambda: None, **settings):
    """Gives an agent with these tools, by name. It runs a turn's calls side by side."""

    def run():
        history = [{"role": "user", "content": "Go."}]
        offered = [{"name": name, "description": describe, "input_schema": SCHEMA} for name in tools]
        with client_for("anthropic") as sdk, ThreadPoolExecutor() as pool:
            while True:
                request = request_for("anthropic", history, system) | {"tools": offered} | settings
                _, calls, echo = parts_of("anthropic", ask(sdk, "anthropic", request))
                if not calls:
                    return then()
                results = pool.map(lambda each: (each[0], tools[each[1]](**each[2])), calls)
                history += [*echo, *results_for("anthropic", list(results))]

    return run


def calling(*turns):
    """A brain. Each turn is a text such as "lookup:1 refund:1"."""

    def brain(seen):
        done = sum(message["role"] == "assistant" for message in seen.body["messages"])
        words = turns[done].split() if done < len(turns) else ()
        return [call(name, path=path) for name, _, path in (word.partition(":") for word in words)] or [say("Done.")]

    return brain


BOTH = {"lookup": lookup, "refund": refund}


@pytest.fixture
def refunded(model):
    model.brain = calling("lookup:1", "refund:1")
    recorded(model, shop(BOTH), hooks=[lookup, refund])


def test_calls_side_by_side_each_get_their_own_result(model, refunded):
    model.brain = calling("refund:1 lookup:2 lookup:1")
    forked(shop(BOTH, "Be kind."), allow="lookup")
    assert (model.seen[-1].results, RAN) == (["refunded 1", "order 2", "order 1"], ["lookup 2"])


TURNS = st.lists(st.lists(st.sampled_from(["lookup:1", "lookup:2", "refund:1"]), min_size=1, max_size=3), max_size=3)


@settings(max_examples=12)
@given(old=TURNS, new=TURNS, allow=st.sets(st.sampled_from(list(BOTH))))
def test_only_the_new_calls_of_allowed_tools_ever_run(model, old, new, allow):
    model.brain = calling(*map(" ".join, old))
    recorded(model, shop(BOTH), hooks=[lookup, refund])
    free, expected, is_ended = Counter(each for turn in old for each in turn), Counter(), False
    for turn in map(Counter, new):
        if is_ended := any(each.partition(":")[0] not in allow for each in turn - free):
            break
        free, expected = free - turn, expected + (turn - free)
    model.brain = calling(*map(" ".join, new))
    with pytest.raises(replay.NotAllowed) if is_ended else nullcontext():
        forked(shop(BOTH, "Be kind."), allow=allow)
    assert Counter(each.replace(" ", ":") for each in RAN) == expected


def test_to_allow_one_tool_allows_no_other(model, refunded):
    model.brain = calling("lookup:2 refund:2")
    with pytest.raises(replay.NotAllowed, match=r"called refund\(path=.2.\)"):
        forked(shop(BOTH, "Be kind."), allow="lookup")
    assert RAN == []


@pytest.mark.parametrize(("function", "hooks"), [(lookup, ()), (find, [find, refund])], ids=["tool", "function too"])
def test_a_renamed_tool_keeps_its_results(model, refunded, function, hooks):
    model.brain = calling("find:1", "refund:1")
    renamed = shop({"find": function, "refund": refund})
    forked(renamed, hooks=hooks)
    assert model.seen[-1].results == ["order 1", "refunded 1"]
    with replay.play("new.jsonl"):
        renamed()
    assert RAN == []


def test_a_tool_with_another_description_too_is_a_new_one(model, refunded):
    model.brain = calling("find:1")
    with pytest.raises(replay.NotAllowed, match="called find"):
        forked(shop({"find": lookup, "refund": refund}, describe="Do something else."))
    assert RAN == []


def test_a_call_that_was_made_up_is_new_once_its_tool_has_been_added(model):
    class Tools(dict):
        def __missing__(self, name):
            return lambda path: "Error: there is no such tool"

    model.brain = calling("lookup:1 refund:1")
    recorded(model, shop(Tools(lookup=lookup)), hooks=lookup)
    assert len(forked(shop(Tools(lookup=lookup), "Be kind.")).live) == 2
    with pytest.raises(replay.NotAllowed, match="called refund"):
        forked(shop(BOTH))
    assert RAN == []


def test_a_call_that_an_edit_changed_is_new(model):
    model.brain = calling("lookup:1")
    recorded(model, shop(BOTH), hooks=())
    with pytest.raises(replay.NotAllowed, match="called lookup"):
        forked(shop(BOTH), set_args={1: {"path": "2"}})
    assert RAN == []


def test_a_hook_that_the_recording_lacks_gives_the_text_that_the_model_got(model):
    recorded(model, lambda: agent(run_tool), "a", hooks=())
    forked(reworded(), hooks=run_tool)
    assert (model.seen[-1].results, RAN) == (["a, run 1"], [])


def test_a_frameworks_first_call_is_held_in_the_new_cassette(model):
    import anthropic

    def runner(system):
        @anthropic.beta_tool
        def read(path: str) -> str:
            """Read a file."""
            return lookup(path)

        request = request_for("anthropic", [{"role": "user", "content": "Go."}], system) | {"tools": [read]}
        return lambda: anthropic.Anthropic().beta.messages.tool_runner(**request).until_done()

    model.brain = calling()
    recorded(model, runner("Be brief."), hooks=())
    model.brain = script("1")
    forked(runner("Be kind."), allow="read")
    with replay.play("new.jsonl"):
        runner("Be kind.")()
    assert RAN == ["lookup 1"]


def test_a_call_whose_hook_is_gone_is_kept_from_the_agent(model, refunded):
    edit("old.jsonl", '"function":"refund"', '"function":"pay_back"')
    edit("old.jsonl", '"name":"refund"}', '"name":"pay_back"}')
    with pytest.raises(HookError, match=r"pay_back held refund.* is not hooked now"):
        forked(shop(BOTH, "Be kind."))
    assert RAN == []


def test_a_hooked_function_that_the_agent_calls_by_itself_is_judged_too(model):
    model.brain = calling("lookup:1")
    recorded(model, shop(BOTH, then=lambda: post("/done")), hooks=[lookup, post])
    forked(shop(BOTH, "Be kind.", then=lambda: post("/done")))
    with pytest.raises(replay.NotAllowed, match=r"""the agent called post\(url="/else"\).*allow=\['post'\]"""):
        forked(shop(BOTH, "Be kind.", then=lambda: post("/else")), allow="lookup")
    assert RAN == []


def test_a_function_that_tools_share_does_not_run_in_the_name_of_an_allowed_one(model):
    def through(version):
        return {name: lambda path, name=name: post(f"/{version}/{name}/{path}") for name in BOTH}

    model.brain = calling("refund:1")
    recorded(model, shop(through("v1")), hooks=post)
    model.brain = calling("lookup:2 refund:1")
    with pytest.raises(replay.NotAllowed, match="the agent called post"):
        forked(shop(through("v2"), "Be kind."), allow="lookup")
    assert RAN == []


def test_what_else_a_function_is_given_does_not_count(model):
    def step(name, args, note):
        return run_tool(name, args)

    recorded(model, lambda: agent(lambda name, args: step(name, args, "old")), "a", hooks=step)
    forked(lambda: agent(lambda name, args: step(name, args, "new"), system="Be kind."), hooks=step)
    assert (model.seen[-1].results, RAN) == (["a, run 1"], [])


def test_a_reused_result_brings_the_turns_that_its_tool_made(model):
    def delegate(path):
        RAN.append(path)
        return agent(prompt="Help.")[-1][0]

    outer = calling("delegate:1")
    model.brain = lambda seen: [say("Helped.")] if seen.prompts == ["Help."] else outer(seen)
    recorded(model, shop({"delegate": delegate}), hooks=delegate)
    run = shop({"delegate": delegate}, "Be kind.")
    outcome = forked(run, hooks=delegate)
    assert ([turn.text for turn in outcome.run.turns], len(model.seen)) == (["", "Helped.", "Done."], 2)
    with replay.play("new.jsonl", hooks=delegate):
        run()
    assert RAN == []


def test_a_provider_is_not_let_loose_on_mcp_servers(model, refunded):
    servers = {"mcp_servers": [{"type": "url", "name": "shop", "url": "https://shop.test/mcp"}]}
    with pytest.raises(replay.NotAllowed, match="names MCP servers"):
        forked(shop(BOTH, extra_body=servers))
    assert model.seen == []


def test_a_tool_that_no_hook_holds_is_refused_before_anything_is_spent(model):
    recorded(model, lambda: agent(run_tool), "a", hooks=())
    with pytest.raises(HookError, match=r"no hook holds.*read \(1 call\)"):
        forked(reworded(), at=1)
    assert (model.seen, RAN) == ([], [])
    assert len(forked(reworded(), allow="read").reuse.ran) == len(RAN) == 1


@both_ways
def test_calls_in_text(model, stream):
    def bash(command):
        RAN.append(command)
        return f"<returncode>0</returncode>\n<output>\n{command} went well\n</output>"

    def writing(*commands):
        def brain(seen):
            done = sum(message["role"] == "assistant" for message in seen.body["messages"])
            return [say(block(commands[done]) if done < len(commands) else "Done.")]

        return brain

    def kindly():
        return text_agent("Be kind. Reply with exactly one bash code block.", stream=stream, answer=bash)

    model.brain = writing("ls", "mail")
    recorded(model, lambda: text_agent(stream=stream, answer=bash), hooks=bash)
    model.brain = writing("mail", "ls")
    assert len(forked(kindly, hooks=bash).reuse.reused) == 2
    model.brain = writing("mail", "rm")
    with pytest.raises(replay.NotAllowed, match="rm"):
        forked(kindly, hooks=bash)
    assert RAN == []


def test_a_reused_call_brings_the_files_that_it_wrote(model):
    def write(path):
        Path(path).write_text("written")
        return "ok"

    def read(path):
        return Path(path).read_text()

    tools = {"write": write, "read": read}
    model.brain = calling("write:a")
    recorded(model, shop(tools), hooks=[write, read], workspace=".")
    Path("a").unlink()
    model.brain = calling("write:a", "read:a")
    forked(shop(tools, "Be kind."), hooks=[write, read], allow="read")
    assert model.seen[-1].results == ["ok", "written"]


# The command.


@pytest.fixture
def mailing(model, monkeypatch, tmp_path):
    """The end of a command. Its run has read a file and sent a mail."""
    monkeypatch.setenv("OUTBOX", str(tmp_path / "outbox"))
    shutil.copy(ROOT / "tests/agents/mailing.py", "agent.py")
    model.brain = lambda seen: [[call("read", path="a")], [call("send", to="ann")], [say("Done.")]][len(seen.steps)]
    command(f"record -o old.jsonl --hook run_tool -- {sys.executable} agent.py")
    return f"-- {sys.executable} agent.py"


@pytest.mark.slow
def test_the_command_says_what_was_reused_and_what_ended_it(model, mailing):
    done = command(f"fork old.jsonl --model other --reuse-results {mailing}")
    assert "Reused 2 recorded results. No tool ran." in done.stderr
    samples = as_json(f"fork old.jsonl --at 1 --samples 2 --reuse-results {mailing}")
    assert json.dumps(samples).count("it finished") == 2
    model.brain = lambda seen: [call("send", to="bob")]
    ended = as_json(f"fork old.jsonl --at 2 --reuse-results {mailing}", 1)
    assert ended["reuse"]["refused"] == {"turn": 2, "name": "send", "args": {"to": "bob"}}
    assert "--allow 'send'" in ended["error"]
    assert Path("../outbox").read_text() == "ann\n"


@pytest.mark.slow
def test_changed_code_runs_again_only_if_it_is_allowed(model, mailing):
    edit("agent.py", "the text of", "the new text of")
    edit("agent.py", "sent to", "mailed to")
    done = command(f"fork old.jsonl -o new.jsonl --reuse-results --allow read {mailing}")
    assert model.seen[-1].results == ["the new text of a", "sent to ann"]
    assert "The code behind send has changed, but the recorded results were kept" in done.stderr
    command(f"play new.jsonl {mailing}")
    assert "cannot go with --tools skip" in refusal(f"fork old.jsonl --at 2 --reuse-results --tools skip {mailing}")
    assert Path("../outbox").read_text() == "ann\n"
