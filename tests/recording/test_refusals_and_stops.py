"""What the agent and the model get when a guard acts, on every API, plain and streamed."""

import anthropic
import openai
import pytest

import replay

from fake_model import failure
from harness import as_json, lines_of
from sessions import decisions, played, recorded
from talk import agent, both_ways, endless, every_way, failing, retrying, script, stubborn


@every_way
def test_a_refused_turn_is_hidden_from_the_agent_and_kept_for_the_model(model, api, stream):
    model.brain, ran = retrying, []
    with replay.record("run.jsonl", guards=["no-retry"]):
        got = agent(lambda name, args: ran.append(args["path"]) or failing(name, args), api, stream)
    assert ran == ["bad", "other"]
    assert [step[1]["path"] for step in model.seen[-1].steps] == ["bad", "bad", "other"]
    assert "Do not make this call again" in model.seen[-1].results[1]
    assert got[1][0] == "Reading. " * (2 if stream else 1)
    assert played(api=api, stream=stream)[0] == got


@every_way
def test_allowed_calls_of_a_partly_refused_reply_reach_the_agent(model, api, stream):
    model.brain = script("bad", "a bad b", "c")
    with replay.record("run.jsonl", guards=["no-retry"]):
        got = agent(api=api, stream=stream)
    assert [[args["path"] for _, _, args in calls] for _, calls in got] == [["bad"], ["a", "b"], ["c"], []]
    assert [args["path"] for _, args, _ in model.seen[-1].steps] == ["bad", "a", "bad", "b", "c"]
    assert played(api=api, stream=stream)[0] == got


@every_way
def test_a_model_that_ignores_refusals_is_stopped(model, api, stream):
    model.brain, got = stubborn, []
    with (
        pytest.raises(replay.Stopped, match="no-retry stopped the run at turn 4"),
        replay.record("run.jsonl", guards="no-retry"),
    ):
        got += agent(api=api, stream=stream)
    assert len(model.seen) == 4
    assert "no-retry stopped this run" in got[-1][0]
    assert played(api=api, stream=stream)[0] == got
    assert decisions(replay.actions("run.jsonl", "no-retry")) == decisions(replay.load("run.jsonl").actions)


@pytest.mark.parametrize("api", ["anthropic", "chat"])
def test_after_a_stop_requests_get_an_error_that_is_not_retried(model, api):
    def two_runs():
        agent(api=api)
        try:
            agent(api=api, prompt="Again.")
        except (anthropic.BadRequestError, openai.BadRequestError) as error:
            errors.append(str(error))

    model.brain, errors = endless, []
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="max-turns=2"):
        two_runs()
    assert len(model.seen) == 2
    assert [line["response"].get("fault") for line in lines_of("run.jsonl") if line["kind"] == "call"][2:] == [
        "stopped",
        "after-stop",
    ]
    with replay.play("run.jsonl", tools="live"):
        two_runs()
    assert ["has stopped this run" in error for error in errors] == [True, True]


@both_ways
def test_a_history_held_by_the_server_is_guarded_and_plays(model, stream):
    got = recorded(model, retrying, ["no-retry"], api="responses", stream=stream, held=True)
    run = replay.load("run.jsonl")
    assert [(turn.conversation, [c.refused for c in turn.calls]) for turn in run.turns] == [
        (1, [False]),
        (1, [True]),
        (1, [False]),
        (1, []),
    ]
    assert played(api="responses", stream=stream, held=True)[0] == got


@both_ways
def test_guards_take_the_place_of_recorded_ones(model, stream):
    got = recorded(model, retrying, ["repeat=2"], stream=stream)
    assert played(stream=stream)[0] == got
    assert played(options={"guards": "repeat=2"}, stream=stream)[0] == got
    with pytest.raises(replay.Diverged, match="turn 3: repeat=2 refused a call here"):
        played(options={"guards": "repeat=5"}, stream=stream)
    assert as_json("play run.jsonl --guard repeat=5", 1)["diverged"]["turn"] == 3
    assert as_json("play run.jsonl --guard repeat=1")["actions"][0]["turn"] == 2


@every_way
def test_a_guard_that_acts_ends_the_play_unless_it_keeps_going(model, api, stream):
    recorded(model, retrying, api=api, stream=stream)
    got, session = played(options={"guards": "repeat=2", "expect": "acts"}, api=api, stream=stream)
    assert decisions(session.actions) == [(3, "refuse")]
    assert "the play ends here" in got[-1][0]
    got, session = played(options={"guards": "repeat=2", "keep_going": True}, api=api, stream=stream)
    assert [(action.turn, action.exact) for action in session.actions] == [(3, True), (4, False)]
    assert got[-1][0] == "Done."


@both_ways
def test_thinking_passes_untouched_through_hidden_turns(model, stream):
    def thinker(seen):
        return [
            {"type": "thinking", "thinking": "Let me see.", "signature": f"signed-{len(seen.steps)}"},
            *retrying(seen),
        ]

    model.brain = thinker
    with replay.record("run.jsonl", guards="no-retry"):
        got = agent(stream=stream)
    replies = [message["content"] for message in model.seen[-1].body["messages"] if message["role"] == "assistant"]
    assert [[block["signature"] for block in reply if "signature" in block] for reply in replies] == [
        [f"signed-{n}"] for n in range(3)
    ]
    assert played(stream=stream)[0] == got


@every_way
def test_a_failure_behind_a_hidden_turn_is_retried(model, api, stream):
    def brain(seen):
        return failure(529, {"retry-after-ms": 1}) if len(model.seen) == 3 else retrying(seen)

    model.brain = brain
    with replay.record("run.jsonl", guards="no-retry"):
        got = agent(api=api, stream=stream)
    assert got[-1][0] == "Done."
    with replay.play("run.jsonl", tools="live"):
        assert agent(api=api, stream=stream) == got
