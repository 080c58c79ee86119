"""In each framework, with the real package and a scripted model, guards act as they do on a recording."""

import json
import os
import subprocess
import sysconfig

import pytest

from environments import FRAMEWORKS, python_with
from harness import ROOT, as_json
from scripted_model import call, say

pytestmark = pytest.mark.outside

GUARDS = "--guard spiral --guard max-turns=12"
WAYS = ("sync", "awaited", "streamed")
# The files that the model reads in each turn, whatever it is told. "+" joins those of one reply.
SPIRALS = {
    "same failure": ["good", *["bad"] * 7],
    "same answer": ["good"] * 11,
    "raising tool": ["raises"] * 7,
    "back and forth": ["one", "two"] * 6,
    "new arguments": [f"bad{number}" for number in range(13)],
    "parallel": [f"slow+bad+{topic}" for topic in ("ants", "bees", "cats")] + ["slow+bad"] * 6,
    "wrong arguments": ["?"] * 7,
}
HANDOFFS = {"handoff": ["bad", "bad", ">second", *["bad"] * 7], "handed back and forth": [">second", ">first"] * 6}
TASKS = SPIRALS | HANDOFFS | {"healthy": ["one+two", "bad", "three"], "finish": [], "endless": ["good"] * 40}


def call_for(word):
    if word.startswith(">"):
        return call(f"transfer_to_{word[1:]}")
    return call("read", name="good") if word == "?" else call("read", path=word)


def brain(seen):
    turns = [turn.split("+") for turn in TASKS[seen.prompts[-1].partition("/")[0]]]
    done = len(seen.steps)
    for words in turns:
        if done <= 0:
            return [call_for(word) for word in words]
        done -= len(words)
    return [say("Done.")]


def played(task):
    """What `replay play` says of the recording, up to the first stop."""
    actions = []
    for each in as_json(["play", f"{task}.jsonl", *GUARDS.split()])["actions"]:
        actions.append([each["turn"], each["guard"], each["action"], each["call"], each["message"]])
        if each["action"] == "stop":
            break
    return actions


def run_in(host, tasks, monkeypatch, script="guarded.py"):
    """The framework's own packages come first, and ours after them."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), os.environ["PYTHONPATH"]]))
    script = str(ROOT / "tests" / "agents" / script)
    start = f"import runpy, site; site.addsitedir({sysconfig.get_path('purelib')!r}); runpy.run_path({script!r})"
    done = subprocess.run([python_with(*FRAMEWORKS), "-c", start, host, *tasks], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return json.loads(done.stdout)


def check_run(requests, task, name, outcome, expected):
    assert outcome["actions"] == expected, name
    stop = next((each for each in expected if each[2] == "stop"), None)
    assert outcome.get("stopped") == (stop and stop[:2]), name
    assert outcome.get("answer") == (None if stop else "Done."), name

    turns = [turn.split("+") for turn in TASKS[task][: stop and stop[0] - 1]]
    places = [(turn, at) for turn, words in enumerate(turns, 1) for at in range(len(words))]
    refused = {(turn, at) for turn, _, action, at, _ in expected if action == "refuse"}
    allowed = [turns[turn - 1][at] for turn, at in places if (turn, at) not in refused]
    assert sorted(outcome["ran"]) == sorted(word for word in allowed if word[0] not in "?>"), name

    last = [seen for seen in requests if seen.prompts[-1] == name][-1]
    told = dict(zip(places, last.results, strict=False))
    for turn, _, action, at, message in expected:
        if action != "stop" and (turn, at) in told:
            is_handoff = action == "refuse" and turns[turn - 1][at].startswith(">")
            ways_to_say = ["could not be held back"] if is_handoff else [message, "read is not working."]
            assert sum(map(told[turn, at].count, ways_to_say)) == 1, name


HOSTS = ["langchain", "pydantic_ai", "openai_agents"]
every_host = pytest.mark.parametrize("host", HOSTS)


def tasks_for(host):
    return [*SPIRALS, "healthy", *(HANDOFFS if host == "openai_agents" else ())]


@pytest.fixture
def results_in(once, model, monkeypatch):
    """Runs every task in a framework, once. Gives their outcomes, and the requests that the model saw."""

    def run_all(host):
        model.brain = brain
        return run_in(host, tasks_for(host), monkeypatch), model.seen

    return lambda host: once(run_all, host)


@every_host
def test_guards_act_in_a_framework_as_on_its_recording(results_in, host):
    outcomes, requests = results_in(host)
    for task in tasks_for(host):
        expected = played(task)
        kinds = {each[2] for each in expected}
        assert not kinds if task == "healthy" else {"advise", "refuse"} <= kinds, (task, expected)
        for way in WAYS:
            check_run(requests, task, f"{task}/{way}", outcomes[f"{task}/{way}"], expected)


@every_host
def test_an_adapter_keeps_no_run_that_is_over(results_in, host):
    outcomes, _ = results_in(host)
    assert outcomes["runs kept"] == 0


@every_host
@pytest.mark.parametrize("cap", ["max-total-tokens=6000", "max-cost=0.048"])
def test_a_cap_stops_a_framework_before_it_is_passed(results_in, host, cap):
    outcomes, requests = results_in(host)
    turn, guard = outcomes[cap]["stopped"]
    asked = [seen for seen in requests if seen.prompts[-1] == f"endless/{cap}"]
    assert (guard, len(asked)) == (cap, turn - 1)
    assert 3 < turn < 20, outcomes[cap]
    assert sum(len(json.dumps(seen.body)) // 4 for seen in asked) < 6000


def test_a_saved_langchain_thread_is_guarded_and_carries_on_after_a_stop(results_in):
    outcomes, _ = results_in("langchain")
    assert outcomes["saved"]["actions"] == played("same failure")
    assert outcomes["carried on"] == {"actions": [], "ran": [], "answer": "Done."}


def test_chained_responses_of_openai_agents_are_guarded(results_in):
    outcomes, requests = results_in("openai_agents")
    check_run(requests, "same failure", "same failure/chained", outcomes["chained"], played("same failure"))


def test_mcp_tools_of_openai_agents_are_guarded_beside_the_users_own_hooks(results_in):
    outcomes, _ = results_in("openai_agents")
    # "good" and "bad" each fail once on this server, and the second "bad" is refused.
    assert outcomes["mcp"] == {"actions": [], "ran": ["own hook on read"] * 2, "stopped": [4, "max-turns=3"]}


def test_a_cap_under_openai_agents_makes_no_call_whose_longest_reply_would_pass_it(results_in):
    outcomes, _ = results_in("openai_agents")
    assert outcomes["unlimited"]["stopped"] == [1, "max-cost=0.1"]  # 16,384 tokens of gpt-4o cost $0.16


def test_a_framework_names_its_other_tools_and_withholds_one(model, monkeypatch):
    def offered(seen):
        return [tool.get("function", tool)["name"] for tool in seen.body["tools"]]

    def blinkered(seen):
        if len(seen.steps) > 3:
            return [say("Done.")]
        return [call("read", path="bad") if "read" in offered(seen) else call("fetch", path="copy")]

    model.brain = blinkered
    outcomes = run_in("all", [], monkeypatch, "withholding.py")
    for host in HOSTS:
        requests = [seen for seen in model.seen if seen.prompts == [host]]
        assert "fetch" in requests[2].results[1], host
        if host != "openai_agents":
            assert list(map(offered, requests[2:])) == [["read", "fetch"], ["fetch"], ["read", "fetch"]], host
            assert outcomes[host] == [[2, "refuse"], [3, "refuse"], [3, "withhold"]], host
