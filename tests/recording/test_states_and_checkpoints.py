"""The engine with no socket and no agent: its states and its checkpoints."""

import asyncio

import pytest

from replay.apis.run_builder import run_of
from replay.engine import playback
from replay.engine.engine import Engine
from replay.engine.offline import MemorySink, OfflineConnection, serve_now
from replay.engine.outcome import problem_of
from replay.engine.plan import Plan
from replay.engine.playback import State, Trigger
from replay.engine.ports import Incoming
from replay.engine.relay import JSON_HEADERS
from replay.guards.spec import specs_for
from replay.model.entries import Exchange, ForkPoint, Response, Result
from replay.model.run import Action

from scripted_model import message, say


def asking(turn, prompt="Go."):
    """The request of an agent whose every earlier turn read the same file, and failed."""
    messages = [{"role": "user", "content": prompt}]
    for number in range(1, turn):
        result = {"type": "tool_result", "tool_use_id": f"call_{number}", "content": "Error"}
        messages += [{"role": "assistant", "content": [reading(number)]}, {"role": "user", "content": [result]}]
    return Incoming("anthropic", "POST /v1/messages", {"model": "m", "max_tokens": 9, "messages": messages})


def reading(turn):
    return {"type": "tool_use", "id": f"call_{turn}", "name": "read", "input": {}}


def answer(*blocks):
    return Response(200, JSON_HEADERS, message(list(blocks), 100))


def engine_for(mode, tape=None, guards=(), pause=None, **options):
    entries = MemorySink()
    engine = Engine(Plan(mode, tape, specs_for(guards), tools="live", **options), entries, pause=pause)
    return engine, entries


@pytest.fixture
def tape():
    engine, entries = engine_for("record")
    for turn in (1, 2, 3):
        serve_now(engine, asking(turn), answer(reading(turn)))
    return run_of(entries)


def test_every_state_has_a_row_and_can_be_reached():
    assert playback.TRANSITIONS.keys() == set(State)
    first = {State.RECORDING, State.PLAYING, State.PLAYING_ON, State.SEEKING_FORK, State.AWAITING_FORK}
    assert first | {playback.state_after(state, trigger) for state in first for trigger in Trigger} == set(State)


@pytest.mark.parametrize("trigger", Trigger)
def test_a_play_never_goes_live_and_a_live_run_stays_live(trigger):
    forks = {State.SEEKING_FORK, State.AWAITING_FORK}
    for state in set(State) - forks:
        assert (playback.state_after(state, trigger) in playback.LIVE) == (state in playback.LIVE)


@pytest.mark.parametrize("trigger", Trigger)
def test_a_divergence_is_never_forgotten(trigger):
    assert {playback.state_after(state, trigger) for state in playback.DIVERGENT} <= playback.DIVERGENT


@pytest.mark.parametrize(
    ("mode", "options", "prompt", "turns", "state", "live_calls"),
    [
        ("play", {}, "Go.", 3, State.PLAYING, 0),
        ("play", {}, "Other.", 1, State.DIVERGED, 0),
        ("play", {}, "Go.", 4, State.DIVERGED, 0),
        ("play", {"guards": "no-retry"}, "Go.", 2, State.GUARD_ACTED, 0),
        ("play", {"keep_going": True}, "Other.", 3, State.DIVERGED_PLAYING_ON, 0),
        ("play", {"keep_going": True, "guards": "no-retry"}, "Go.", 2, State.GUARD_ACTED_PLAYING_ON, 0),
        ("fork", {}, "Go.", 3, State.SEEKING_FORK, 0),
        ("fork", {}, "Other.", 1, State.FORKED, 1),
        ("fork", {}, "Go.", 4, State.FORKED, 1),
        ("fork", {"at": 3}, "Go.", 2, State.AWAITING_FORK, 0),
        ("fork", {"at": 3}, "Go.", 3, State.FORKED, 1),
        ("fork", {"at": 3}, "Other.", 1, State.DIVERGED, 0),
        ("fork", {"guards": "no-retry"}, "Go.", 2, State.FORKED, 1),
    ],
)
def test_each_mode_and_request_leads_to_its_state(tape, mode, options, prompt, turns, state, live_calls):
    engine, _ = engine_for(mode, tape, **options)
    for turn in range(1, turns + 1):
        serve_now(engine, asking(turn, prompt), answer(say("Live.")))
    assert (engine.playback.state, engine.model.calls) == (state, live_calls)


def test_a_refused_call_from_end_to_end(tape):
    """As docs/architecture.md traces it."""
    engine, entries = engine_for("fork", tape, "no-retry")
    serve_now(engine, asking(1))
    shown = serve_now(engine, asking(2), answer(say("I give up.")))
    assert [type(entry) for entry in entries] == [Exchange, Result, Exchange, Action, Result, ForkPoint, Exchange]
    assert "was refused" in entries[-1].sent.messages()[-1]["content"][0]["content"]
    assert shown.body["content"] == [say("I give up.")]
    assert problem_of(engine) is None


def test_a_run_waits_at_each_checkpoint_in_turn(tape):
    async def pause(point):
        met.append((point.moment, point.turn, len(point.calls)))
        await asyncio.sleep(0)
        return ()

    async def play():
        for turn in (1, 2):
            await engine.serve(asking(turn), OfflineConnection())

    met, (engine, _) = [], engine_for("play", tape, pause=pause)
    asyncio.run(play())
    assert met == [
        ("before_turn", 1, 0),
        ("before_call", 1, 1),
        ("after_call", 1, 1),
        ("before_turn", 2, 0),
        ("before_call", 2, 1),
    ]


def test_an_edit_at_a_checkpoint_forks_the_run(tape):
    async def pause(point):
        edit = Action(point.turn, "you", "curate", "Edited.", moment="before_turn", edits={(1, 0): "It worked."})
        return [edit] if (point.moment, point.turn) == ("before_turn", 2) else []

    engine, entries = engine_for("fork", tape, pause=pause)
    for turn in (1, 2):
        serve_now(engine, asking(turn), answer(say("Good.")))
    assert engine.journal.fork_point == 2
    assert entries[-1].sent.messages()[-1]["content"][0]["content"] == "It worked."


def test_a_request_that_waits_offline_is_an_error_and_not_dropped(tape):
    async def pause(point):
        await asyncio.sleep(0)

    with pytest.raises(RuntimeError, match="cannot wait"):
        serve_now(engine_for("play", tape, pause=pause)[0], asking(1))
