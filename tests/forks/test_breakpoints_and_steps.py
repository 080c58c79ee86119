"""Breakpoints and steps, with the real SDKs and a scripted model."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import anthropic
import pytest

import replay
from replay.engine.plan import Plan
from replay.errors import ReplayError, Stopped
from replay.guards.spec import specs_for
from replay.runner import rejoining
from replay.runner.agent_command import run_command
from replay.runner.builtin_agent import run_builtin
from replay.runner.child import Interruption
from replay.runner.proxied_run import ProxiedRun, Setting
from replay.runner.stepping import Breakpoints, Decision, Stepper
from replay.runner.upstream import upstreams_for

from harness import edit, lines_of, report
from talk import APIS, agent, both_ways, client_for, failing, request_for, retrying, script

pytestmark = pytest.mark.slow

READS = script("a", "b bad", "c")
IMPATIENT = 0.4  # seconds


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def held(stepper):
    return until(lambda: stepper.paused)


def at_turn(*turns):
    return Stepper(Breakpoints(turns=frozenset(turns)))


def setting(stepper, output="run.jsonl", **options):
    return Setting(upstreams_for(None), Path(output), pause=stepper, **options)


@contextmanager
def beside(stepper):
    """Threads for what is paused. A test that fails must not leave them waiting."""
    with ThreadPoolExecutor() as pool:
        try:
            yield pool.submit
        finally:
            stepper.release()


@contextmanager
def recorded(stepper, guards=()):
    """Gives a function that starts an agent in a run with this stepper."""
    run = ProxiedRun(Plan("record", guards=specs_for(guards)), setting(stepper))
    run.start()
    run.wait_until_serving()

    def start(run_tool=failing, api="anthropic", stream=False, prompt="Go.", **options):
        def whole_run():
            with client_for(api, base_url=run.urls["anthropic" if api == "anthropic" else "openai"], **options) as sdk:
                return agent(run_tool, api, stream, prompt, client=sdk)

        return submit(whole_run)

    start.run = run
    with beside(stepper) as submit:
        try:
            yield start
        finally:
            outcome = run.finish()
    if outcome.problem:
        raise outcome.problem


def played(**options):
    with replay.play("run.jsonl", tools="live"):
        return agent(**options)


def stepped(stepper, running):
    """Step to the end, and give each pause."""
    pauses = []
    while until(lambda: stepper.paused or running.done()) is not True:
        pauses.append(stepper.paused)
        stepper.resume(stepper.paused.number, step=True)
    return pauses


def test_steps_show_each_reply_and_its_results_once(model):
    model.brain, stepper = READS, Stepper()
    stepper.pause_next()
    with recorded(stepper) as start:
        pauses = stepped(stepper, start())
    assert [(each.number, each.checkpoint.turn, len(each.checkpoint.calls), each.reason) for each in pauses] == [
        (1, 1, 1, "it calls read"),
        (2, 1, 1, "read returned"),
        (3, 2, 2, "it calls read"),
        (4, 2, 2, "read failed"),
        (5, 3, 1, "it calls read"),
        (6, 3, 1, "read returned"),
        (7, 4, 0, "it gives its answer"),
    ]
    abilities = [(each.can_refuse, each.can_set_args, each.can_set_result, each.can_say) for each in pauses]
    assert abilities[-3:] == [(True, True, False, False), (False, False, True, True), (False,) * 4]


@pytest.mark.parametrize(("api", "stream"), [("anthropic", False), *((api, True) for api in APIS)])
def test_decisions_take_effect_and_play_exactly(model, api, stream):
    model.brain, ran = script("a", "b c", "d"), []
    stepper = Stepper(Breakpoints(tools=frozenset({"read"})))
    with recorded(stepper) as start:
        running = start(lambda name, args: ran.append(args["path"]) or failing(name, args), api, stream)
        stepper.resume(held(stepper).number, Decision(refusals={0: "Not a."}))
        second = held(stepper)
        stepper.breakpoints = Breakpoints(failures=True)
        assert ran == []
        stepper.resume(second.number, Decision(refusals={0: ""}, args={1: '{"path": "bad"}'}))
        failure = held(stepper)
        assert (failure.reason, len(model.seen)) == ("read failed", 2)
        stepper.resume(failure.number, Decision(results={1: "fine"}, say="Hurry."))
        got = running.result()
    last = model.seen[-1]
    assert (ran, last.prompts) == (["bad", "d"], ["Go.", "Hurry."])
    assert ("Not a." in last.results[0], "did not allow" in last.results[1], last.results[2]) == (True, True, "fine")
    assert played(api=api, stream=stream) == got
    shown = report("show run.jsonl").stdout
    assert all(mark in shown for mark in ("Not a.", "Hurry.", "user")), shown


def test_a_decision_that_cannot_take_effect_leaves_the_run_paused(model):
    model.brain, stepper = READS, at_turn(2)
    with recorded(stepper) as start:
        running, pause = start(), held(stepper)
        for number, decision, cause in [
            (0, Decision(), "that pause is over"),
            (1, Decision(args={0: "{"}), "call 1 are not JSON"),
            (1, Decision(args={0: "[]"}), "must be a JSON object"),
            (1, Decision(args={0: "{}"}, refusals={2: "No."}), "there is no call 3"),
            (1, Decision(results={0: "x"}), "not paused at that place"),
            (1, Decision(say="x"), "not paused at that place"),
        ]:
            with pytest.raises(ReplayError, match=cause):
                stepper.resume(number, decision)
            assert stepper.paused is pause
        stepper.resume(1, Decision(args={0: '{ "path": "b" }'}))
        running.result()
    assert not replay.load("run.jsonl").edits


def test_guards_judge_a_call_as_it_was_edited(model):
    model.brain, stepper = script("bad", "b"), Stepper(Breakpoints(turns=frozenset({2}), guard_actions=True))
    with recorded(stepper, ["no-retry"]) as start:
        running = start()
        stepper.resume(held(stepper).number, Decision(args={0: '{"path": "bad"}'}))
        pause = held(stepper)
        assert (pause.reason, pause.can_refuse, pause.can_set_args) == ("no-retry refuses a call", False, False)
        stepper.resume(pause.number)
        running.result()
    assert [call.refused for call in replay.load("run.jsonl").calls] == [False, True]


def test_a_cap_that_stops_the_run_pauses_it_first(model):
    model.brain, stepper = READS, Stepper(Breakpoints(guard_actions=True))
    with pytest.raises(Stopped), recorded(stepper, ["max-total-tokens=1"]) as start:  # noqa: PT012
        running = start()
        assert (held(stepper).reason, stepper.paused.can_say) == ("max-total-tokens=1 stops the run", False)
        stepper.resume(1)
        running.result()


def test_guards_judge_a_result_as_it_was_edited(model):
    model.brain, stepper = script("bad", "bad"), Stepper(Breakpoints(failures=True))
    with recorded(stepper, ["no-retry"]) as start:
        running, pause = start(), held(stepper)
        stepper.breakpoints = Breakpoints()
        stepper.resume(pause.number, Decision(results={0: "fine"}))
        running.result()
    assert not replay.load("run.jsonl").actions


@pytest.mark.parametrize("api", ["anthropic", "chat"])
@both_ways
def test_a_client_that_times_out_in_a_pause_costs_nothing(model, api, stream):
    """A stream that has begun is kept alive, since no SDK would retry it. Any other request is retried."""
    model.brain, stepper = script("bad"), Stepper(Breakpoints(turns=frozenset({1}), failures=True))
    with recorded(stepper) as start:
        running = start(api=api, stream=stream, timeout=IMPATIENT, max_retries=5)
        held(stepper)
        calls = len(model.seen)
        for _ in range(2):
            pause = held(stepper)
            time.sleep(IMPATIENT * 1.2)
            assert stepper.paused is pause
            stepper.resume(pause.number)
        got = running.result()
    assert (len(model.seen), len(replay.load("run.jsonl").turns)) == (calls + 1, 2)
    assert played(api=api, stream=stream) == got


def test_a_stream_that_is_asked_for_again_starts_from_its_head(model):
    model.brain, stepper = READS, at_turn(1)
    with recorded(stepper) as start, client_for("anthropic", base_url=start.run.urls["anthropic"]) as client:
        request = request_for("anthropic", [{"role": "user", "content": "Go."}])
        with client.messages.stream(**request):
            pause = held(stepper)
        until(lambda: len(start.run._served.serving) == 1)
        with client.messages.stream(**request) as events:
            stepper.resume(pause.number)
            text, call = events.get_final_message().content
    assert (text.text, call.input, len(model.seen)) == ("Reading. ", {"path": "a"}, 1)


def test_a_pause_ends_when_no_retry_comes(model, monkeypatch):
    monkeypatch.setattr(rejoining, "RETRY_SECONDS", 0.05)
    model.brain, stepper = READS, at_turn(1)
    with recorded(stepper) as start:
        running = start(timeout=IMPATIENT, max_retries=0)
        held(stepper)
        assert isinstance(running.exception(), anthropic.APITimeoutError)
        until(lambda: stepper.paused is None)
    assert len(replay.load("run.jsonl").turns) == 1


def test_threads_are_held_one_after_another(model):
    model.brain, stepper = script("a"), Stepper(Breakpoints(tools=frozenset({"read"})))
    with recorded(stepper) as start:
        threads, conversations = [start(prompt=f"Task {number}.") for number in range(3)], set()
        for number in (1, 2, 3):
            conversations.add(held(stepper).checkpoint.conversation)
            stepper.resume(number)
        assert [len(each.result()) for each in threads] == [2, 2, 2]
    assert conversations == {1, 2, 3}


@both_ways
def test_a_released_run_makes_no_further_call(model, stream):
    model.brain, stepper, ran = READS, at_turn(1), []
    with recorded(stepper) as start:
        running = start(lambda name, args: ran.append(args), stream=stream)
        held(stepper)
        stepper.release()
        assert "interrupted" in str(running.exception())
    assert (stepper.paused, ran, len(model.seen)) == (None, [], 1)
    assert '"interrupted"' in Path("run.jsonl").read_text().splitlines()[-1]
    with pytest.warns(UserWarning, match="interrupted after 1 turn"):
        played(run_tool=lambda name, args: ran.append(args), stream=stream)
    assert ran == []


def test_a_call_that_was_still_paused_is_not_played_however_the_run_ended(model):
    model.brain, stepper, ran = script("a"), at_turn(1), []
    with recorded(stepper) as start:
        start()
        held(stepper)
        stepper.release()
    ending = lines_of("run.jsonl")[-1]
    assert ending["paused"] == [1]
    # With another ending, only the mark says that the agent never got the call.
    edit("run.jsonl", '"interrupted"', '"failed"')
    with pytest.warns(UserWarning, match="interrupted after 1 turn"):
        played(run_tool=lambda name, args: ran.append(args))
    assert ran == []


def test_going_back_keeps_earlier_decisions_whatever_the_guards(model):
    model.brain, stepper = script("a", "b", "c"), at_turn(1, 3)
    with recorded(stepper, ["no-retry"]) as start:
        start()
        stepper.resume(held(stepper).number, Decision(refusals={0: "Not a."}))
        held(stepper)
    stepper = Stepper(Breakpoints(turns=frozenset({1, 3}), tools=frozenset({"read"})))
    plan = Plan("fork", replay.load("run.jsonl"), specs_for(["no-retry"]), at=3)
    with beside(stepper) as submit:
        running = submit(run_builtin, plan, setting(stepper, "fork.jsonl"))
        assert held(stepper).checkpoint.turn == 3
        stepper.resume(1, Decision(refusals={0: "Nor c."}))
        outcome = running.result()
    assert (outcome.problem, outcome.fork_turn) == (None, 3)
    assert [action.message for action in outcome.run.actions] == ["Not a.", "Nor c."]


def test_the_guard_that_makes_a_fork_pauses_it(model):
    model.brain, stepper = retrying, Stepper(Breakpoints(guard_actions=True, failures=True))
    with recorded(Stepper()) as start:
        start().result()
    plan = Plan("fork", replay.load("run.jsonl"), specs_for(["no-retry"]))
    with beside(stepper) as submit:
        running = submit(run_builtin, plan, setting(stepper, "fork.jsonl"))
        assert (held(stepper).reason, stepper.paused.checkpoint.turn) == ("no-retry refuses a call", 2)
        stepper.resume(1)
        assert running.result().fork_turn == 3


def test_stopping_the_built_in_agent_does_not_wait_for_the_model(model):
    model.brain, interruption, over = READS, Interruption(), threading.Event()
    with recorded(Stepper()) as start:
        start().result()
    model.seen.clear()
    model.brain = lambda seen: lambda handler: over.wait()
    plan = Plan("fork", replay.load("run.jsonl"), at=2)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_builtin, plan, setting(None, "fork.jsonl", interruption=interruption))
        try:
            until(lambda: model.seen)
            interruption.happen(signal.SIGTERM)
            outcome = running.result(60)
        finally:
            over.set()
    assert (outcome.problem, outcome.command_status, len(model.seen)) == (None, 130, 1)


COMMAND = """
import json, os, signal, urllib.request
signal.signal(signal.SIGTERM, signal.SIG_IGN)
open("pid", "w").write(str(os.getpid()))
body = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}
url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"content-type": "application/json"}
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
"""


@pytest.mark.parametrize("ending", ["interrupted", "failed"])
def test_a_command_that_ends_in_a_pause_is_saved(model, ending):
    model.brain, stepper, interruption = READS, at_turn(1), Interruption()
    with beside(stepper) as submit:
        command = [sys.executable, "-c", COMMAND]
        running = submit(run_command, Plan("record"), command, setting(stepper, interruption=interruption))
        held(stepper)
        if ending == "interrupted":
            interruption.happen(signal.SIGTERM)
        else:
            os.kill(int(Path("pid").read_text()), signal.SIGKILL)
        outcome = running.result(60)
        assert (stepper.paused, outcome.problem, len(outcome.run.turns)) == (None, None, 1)
    assert f'"{ending}"' in Path("run.jsonl").read_text().splitlines()[-1]
