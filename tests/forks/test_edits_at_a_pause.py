"""Edits to a live run, made where it is held."""

from contextlib import contextmanager
from pathlib import Path

import pytest

import replay
from replay.engine.edits import check_at
from replay.engine.plan import Plan
from replay.engine.ports import Checkpoint
from replay.errors import UsageError
from replay.model.entries import Edit
from replay.model.turns import ToolCall
from replay.runner.proxied_run import ProxiedRun, Setting
from replay.runner.upstream import upstreams_for

from edits import READS, check_all_three, noting, plays
from scripted_model import say
from talk import agent
from text_agent import block, history_of, text_agent


@contextmanager
def held_for(monkeypatch, *edits):
    """A recording that gets each edit where it is held for it."""

    async def pause(point):
        change = {"before_turn": "say", "before_call": "args", "after_call": "result"}[point.moment]
        positions = [call.position for call in point.calls] or [None]
        return [each for each in edits if (each.turn, each.change) == (point.turn, change) and each.call in positions]

    run = ProxiedRun(Plan("record"), Setting(upstreams_for(None), Path("live.jsonl"), pause=pause))
    run.start()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", run.urls["anthropic"])
    monkeypatch.setenv("OPENAI_BASE_URL", run.urls["openai"])
    try:
        yield
    finally:
        assert run.finish().problem is None


@pytest.mark.parametrize(
    "options",
    [
        {"api": "anthropic", "stream": True},
        {"api": "chat", "stream": True},
        {"api": "responses", "stream": True, "held": True},
        {"api": "responses", "refer": True},
    ],
)
def test_a_live_run_takes_edits_where_it_is_held(model, monkeypatch, options):
    model.brain, ran = READS, []
    edits = Edit(2, "args", 1, args={"path": "new"}), Edit(2, "result", 1, "fine"), Edit(3, "say", text="Hurry.")
    with held_for(monkeypatch, *edits):
        got = agent(noting(ran), **options)
    del model.seen[:2]
    check_all_three(model)
    run = replay.load("live.jsonl")
    assert ran == [each.args["path"] for each in run.calls] == ["a", "b", "new", "c"]
    assert [edit.was for edit in run.edits] == ['{"path":"bad"}', "the text of new", None]
    assert plays("live.jsonl", **options) == got


def test_a_held_call_in_text_takes_other_arguments(model, monkeypatch):
    model.brain = lambda seen: [say(block("ls") if len(history_of(seen)) < 2 else "Done.")]
    with held_for(monkeypatch, Edit(1, "args", 0, args={"command": "pwd"})):
        assert text_agent(stream=True) == ["pwd"]
    assert plays("live.jsonl", text_agent, stream=True) == ["pwd"]


def test_an_edit_that_does_not_fit_where_the_run_is_held_is_refused():
    point = Checkpoint("before_call", 1, 2, [ToolCall("read", {}, turn=2)], [], live=True)
    for held, edit, cause in [
        (point._replace(live=False), Edit(2, "args", 0, args={}), "is replayed"),
        (point, Edit(2, "result", 0, "x"), "not paused at that place"),
        (point, Edit(2, "args", 1, args={}), "not paused at that place"),
        (point, Edit(2, "args", 0, args=[]), "must be a JSON object"),
    ]:
        with pytest.raises(UsageError, match=cause):
            check_at(held, edit)
