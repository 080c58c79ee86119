"""`expect="ends-early"`: a fixed agent must end before its recording does."""

import pytest

import replay

from harness import refusal
from talk import agent, retrying


@pytest.fixture(autouse=True)
def spiral(model):
    model.brain = retrying
    with replay.record("run.jsonl"):
        agent()


def played(options=(), **agents_own):
    with replay.play("run.jsonl", expect="ends-early", allow="read", **dict(options)) as session:
        agent(**agents_own)
    return session.run


def test_an_agent_that_gives_up_passes():
    assert len(played(turns=2).turns) == 2


def test_an_agent_that_goes_on_to_the_end_fails():
    with pytest.raises(replay.ReplayError, match="expected to end early, and it played all 6 turns"):
        played()


def test_a_difference_before_the_end_is_still_a_divergence():
    with pytest.raises(replay.Diverged):
        played(prompt="Another task.", turns=2)


def test_an_agent_that_never_asks_fails():
    with pytest.raises(replay.ReplayError, match="no model call was captured"):
        played(turns=0)


def test_a_stop_ends_the_agent_and_a_refusal_does_not():
    assert played({"guards": "max-turns=2"}).stop.guard.startswith("max-turns")
    with pytest.raises(replay.ReplayError, match="still going when no-retry acted at turn 2"):
        played({"guards": "no-retry"})


def test_it_needs_an_agent():
    assert "is for an agent" in refusal("play run.jsonl --expect ends-early")
