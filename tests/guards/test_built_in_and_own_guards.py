"""The built-in guards and the user's own, live and on a recording."""

import itertools
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay

from harness import as_json, message_list, refusal, report
from scripted_model import call, say
from talk import APIS, agent, script, stubborn


def step(name, result="same", **args):
    return [(name, args, result)]


def first_act(turns, guard="spiral"):
    return next((action.turn for action in replay.actions(message_list(turns), guard) if action.acts), None)


A, B = step("read", path="a"), step("read", path="b")


@pytest.mark.parametrize("guard", ["spiral", "repeat", "no-retry"])
def test_a_polling_tool_can_be_exempt(guard):
    turns = [step("status", "Error: still running")] * 12
    assert first_act(turns, guard)
    assert first_act(turns, f"{guard},exempt=poll+status") is None


def test_spiral_advises_then_refuses_then_stops(model):
    model.brain = stubborn
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="spiral"):
        agent()
    assert [action.action for action in replay.load("run.jsonl").actions] == ["advise", *["refuse"] * 3, "stop"]
    assert "[Note: read has failed in this way before." in model.seen[2].results[1]
    assert replay.load("run.jsonl").turns[1].calls[0].result == "ERROR: try again"


def test_max_calls_refuses_the_rest_of_one_reply():
    actions = replay.actions(message_list([A + B, A + B + A + B, A]), "max-calls=2")
    assert [(action.turn, action.call, action.action) for action in actions] == [(2, 2, "refuse"), (2, 3, "refuse")]


def test_calls_of_one_reply_are_judged_before_any_has_a_result():
    bad = step("read", "  eRRor: no")
    assert first_act([bad * 2], "no-retry") is None
    assert first_act([A * 4], "repeat") == 1


def test_the_order_of_arguments_and_the_form_of_a_number_do_not_make_another_call():
    assert first_act([[("f", {"a": 1, "b": 2.0}, "Error")], [("f", {"b": 2, "a": 1}, "")]], "no-retry") == 2


def test_a_message_from_the_user_resets_only_on_request():
    turns = [step("read", "Error"), "It failed.", step("read", "Error")]
    assert (first_act(turns, "no-retry"), first_act(turns, "no-retry,reset=user")) == (3, None)


def test_the_error_pattern_replaces_the_text_rule():
    message_list([step("read", "Error: a")] * 2 + [step("write", "it FAILED")] * 2)
    assert as_json("play messages.json --guard no-retry --error-pattern FAILED")["actions"][0]["turn"] == 4


def test_expect_fails_a_play_whose_guards_do_otherwise():
    message_list([A] * 4)
    for guard, expect, status in (("repeat", "acts", 0), ("repeat", "quiet", 1), ("repeat=4", "acts", 1)):
        report(f"play messages.json --guard {guard} --expect {expect}", status)


OWN = """
import replay

class NoPath(replay.Guard):
    def __init__(self, path="a"):
        self.path = path

    def before_call(self, call):
        if call.args["path"] == self.path:
            return replay.Refuse("Not that one.")

class Crashes(replay.Guard):
    def before_call(self, call):
        return 1 / 0

class Muddled(replay.Guard):
    def after_call(self, call):
        return replay.Refuse("Too late.")
"""


def test_a_guard_from_a_file_works_live_and_on_a_recording(model):
    Path("own.py").write_text(OWN)
    model.brain = script("a", "b")
    with replay.record("run.jsonl", guards="own.py:NoPath=b"):
        agent()
    assert "Not that one." in model.seen[-1].results[1]
    assert [action.turn for action in replay.actions("run.jsonl", "own.py:NoPath=b")] == [2]


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        ("repaet", "choose from spiral, no-retry"),
        ("repeat=0", "whole number, 1 or more"),
        ("repeat,widow=3", "write it as repeat=3,window=10"),
        ("max-cost", "write it as max-cost=USD"),
        ("max-cost=nan", "above 0"),
        ("max-cost=1,reset=user", "cannot be reset"),
        ("max-cost=1", "no token counts"),
        ("gone.py:X", "there is no file gone.py"),
        ("own.py:Other", "it has: NoPath"),
        ("own.py:Crashes", "crashed at turn 1: ZeroDivisionError: division by zero (own.py, line 14)"),
        ("own.py:Muddled", "may only return Advise or Stop or None"),
    ],
)
def test_a_bad_guard_gets_one_line(guard, message):
    Path("own.py").write_text(OWN)
    assert message in refusal(f"play {message_list([A])} --guard {guard}")


def test_the_guards_command_lists_the_built_in_guards():
    assert {"spiral=3", "no-retry", "repeat=3,window=10", "max-turns=25"} < set(report("guards").stdout.splitlines())


NUMBERS = itertools.count()
GUARDS = ["spiral", "no-retry", "repeat=2,window=4", "max-turns=5", "max-total-tokens=3000", "curate=1,step=2"]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from(["bad", "a", "b"]), min_size=1, max_size=3), min_size=2, max_size=9),
    st.lists(st.sampled_from(GUARDS), min_size=1, max_size=3, unique=True),
    st.sampled_from(APIS),
    st.booleans(),
)
def test_every_guard_decides_the_same_live_and_on_the_recording(model, turns, guards, api, stream):
    replies = iter([[call("read", path=path) for path in turn] for turn in turns])
    model.brain, path, got = lambda seen: next(replies, [say("Done.")]), f"{next(NUMBERS)}.jsonl", []
    with suppress(replay.Stopped), replay.record(path, guards=guards):
        got += agent(api=api, stream=stream)
    live = replay.load(path).actions
    offline = replay.actions(path, guards)[: len(live) if live and live[-1].action == "stop" else None]
    assert sorted(offline, key=str) == sorted(live, key=str)
    with replay.play(path, guards=guards, tools="live"):
        assert agent(api=api, stream=stream) == got
