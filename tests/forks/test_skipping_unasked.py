"""A fork never runs a replayed turn's tool unasked. Where no hook holds one, it skips by itself."""

import re
import warnings
from pathlib import Path

import pytest

import replay as api

from harness import as_json, refusal, replay
from scripted_model import call, say
from talk import APIS, agent, failing, script

pytestmark = pytest.mark.filterwarnings("ignore:The recording has no workspace=")
AGENT = """
import sys, bare_agent
def note(path):
    with open("ran.log", "a") as log:
        print(path, file=log)
    return bare_agent.run_tool("read", {"path": path})
def held(path):
    return note(path)
bare_agent.loop(lambda name, args: (held if args["path"] == "a" else note)(args["path"]))
"""
CHAT = """
import subprocess, bare_agent
messages = [{"role": "user", "content": "Go."}]
while (reply := bare_agent.ask(messages)["content"])[0]["text"].startswith("RUN: "):
    subprocess.run(reply[0]["text"][5:], shell=True)
    messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": "Done."}]
"""


def record(model, brain, **setup):
    model.brain = brain
    with api.record("run.jsonl"):
        agent(**setup)
    model.seen.clear()


def fork(ran, setup=None, **options):
    def tools(name, args):
        ran.append(args["path"])
        return failing(name, args)

    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        with api.fork("run.jsonl", output="fork.jsonl", **options):
            agent(tools, **(setup or {}))
    return " ".join(str(each.message) for each in told)


def ran():
    log = Path("ran.log")
    lines = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return lines


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"at": 3}, "c"),
        ({"at": 3, "model": "other"}, "c"),
        ({"set_result": {2: "changed"}}, "c"),
        ({"set_args": {2: {"path": "z"}}}, "zc"),
        ({"say": {3: "Hurry."}}, "c"),
    ],
    ids=["at", "model", "result", "args", "say"],
)
def test_a_fork_skips_by_itself_and_says_so(model, options, expected):
    record(model, script("a", "b", "c"))
    calls = []
    assert re.search("no hook holds read.*tools=.skip", fork(calls, **options))
    assert "".join(calls) == expected


@pytest.mark.parametrize("options", [{"at": 3, "allow": "read"}, {"model": "other"}], ids=["allowed", "all live"])
def test_it_does_not_skip_without_need(model, options):
    record(model, script("a", "b", "c"))
    calls = []
    assert "skip" not in fork(calls, **options)
    assert "".join(calls) == "abc"


def mixed(seen):
    turns = [[call("read", path="bad")], [], [call("read", path=each) for each in ("mail", "bad")]]
    return (len(seen.steps) < 2 and turns[2 * len(seen.steps)]) or [say("Done.")]


@pytest.mark.parametrize("setup", [*({"api": each} for each in APIS), {"api": "responses", "held": True}], ids=str)
def test_the_calls_beside_a_refused_one_keep_their_recorded_results(model, setup):
    record(model, mixed, **setup)
    calls = []
    fork(calls, setup, guards=["no-retry"])
    (seen,) = model.seen
    results = {args["path"]: result for _, args, result in seen.steps[1:]}
    assert (calls, len(seen.steps), results["mail"]) == ([], 3, "the text of mail")
    assert [each.refused for each in api.load("fork.jsonl").calls] == [False, False, True]
    assert results["bad"] == api.load("fork.jsonl").calls[2].result
    with api.play("fork.jsonl"):
        agent(lambda *_: calls.append("again"), **setup)
    assert calls == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "no fork point to skip to"),
        ({"guards": ["max-turns=9"]}, "decide nothing new"),
        ({"at": 4}, "ends with turn 3"),
        ({"set_args": {"2.2": {"path": "z"}}}, "would then run read.*mail"),
    ],
    ids=["no point", "quiet guard", "after the end", "beside a changed call"],
)
def test_it_refuses_where_skipping_is_impossible(model, options, cause):
    record(model, mixed)
    calls = []
    with pytest.raises(api.ReplayError, match=cause):
        fork(calls, **options)
    assert (calls, model.seen) == ([], [])


def test_one_tool_hooked_and_another_not(model):
    model.brain = script("a", "b", "c")
    Path("agent.py").write_text(AGENT)
    replay("record -o run.jsonl --hook held -- python agent.py")
    ran()
    assert "skip" not in replay("fork run.jsonl --at 2 -- python agent.py").stderr
    assert ran() == ["b", "c"]
    assert "--tools skip" in replay("fork run.jsonl --at 3 -- python agent.py").stderr
    assert ran() == ["c"]


def test_programs_with_no_call_are_skipped_too(model):
    model.brain = lambda seen: [say(f"RUN: echo {len(seen.prompts)} >> ran.log" if len(seen.prompts) < 3 else "End.")]
    Path("agent.py").write_text(CHAT)
    replay("record -o run.jsonl -- python agent.py")
    assert ran() == ["1", "2"]
    assert "the program echo" in replay("fork run.jsonl --at 2 -- python agent.py").stderr
    assert "no fork point" in refusal("fork run.jsonl -- python agent.py")
    assert ran() == ["2"]


@pytest.mark.slow
def test_an_experiment_on_a_folder_and_a_bisection_need_no_hook(model):
    def spiralling(seen):
        is_told = any(result != "ERROR: try again" for result in seen.results[1:])
        paths = ["a", *["bad"] * 8]
        return [say("Done.")] if is_told or len(seen.steps) > 8 else [call("read", path=paths[len(seen.steps)])]

    model.brain = spiralling
    Path("agent.py").write_text(AGENT)
    replay("record -o runs/one.jsonl -- python agent.py")
    ran()
    done = replay("fork runs/ --guard spiral --control --samples 1 --shared-folder -- python agent.py {task}")
    assert "--tools skip" in done.stderr
    assert set(ran()) == {"bad"}
    found = as_json("bisect runs/one.jsonl -o search --max-forks 2 --shared-folder -- python agent.py", status=1)
    assert ran().count("a") == len(list(Path("search").glob("fork-*-at-*1.jsonl")))
    assert found["forks"] == 2
