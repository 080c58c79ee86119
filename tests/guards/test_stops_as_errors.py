"""A stop for an agent that cannot take text for an answer."""

from pathlib import Path

import anthropic
import openai
import pytest

import replay

from talk import SCHEMA, agent, both_ways, endless, request_for, stubborn

JSON_SCHEMA = {"type": "json_schema", "name": "answer", "schema": SCHEMA}
SOME = {"mode": "required", "tools": []}
STRUCTURED = [
    ("anthropic", {"tool_choice": {"type": "any"}}),
    ("anthropic", {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
    ("anthropic", {"tools": [{"name": "final_answer", "input_schema": SCHEMA}]}),
    ("chat", {"tool_choice": {"type": "function", "function": {"name": "read"}}}),
    ("chat", {"tool_choice": {"type": "allowed_tools", "allowed_tools": SOME}}),
    ("chat", {"response_format": {"type": "json_object"}}),
    ("responses", {"tool_choice": "required"}),
    ("responses", {"text": {"format": JSON_SCHEMA}}),
]
PLAIN = [
    ("anthropic", {"tool_choice": {"type": "auto"}, "output_config": {"effort": "low"}}),
    ("chat", {"tool_choice": "none", "response_format": {"type": "text"}}),
    ("responses", {"tool_choice": {"type": "allowed_tools", **SOME, "mode": "auto"}, "text": {"verbosity": "low"}}),
]
SDK_ERRORS = (anthropic.APIError, openai.APIError)


@pytest.fixture
def asking(monkeypatch):
    """Makes `agent` add some options to its requests."""

    def add(options):
        monkeypatch.setattr("talk.request_for", lambda *args, **setup: request_for(*args, **setup) | options)

    return add


def ending(**options):
    """The agent's last text, or its error."""
    try:
        return agent(**options)[-1][0]
    except SDK_ERRORS as error:
        return error


@pytest.mark.parametrize(("api", "options"), STRUCTURED + PLAIN, ids=str)
def test_a_stop_is_an_error_if_the_request_rules_out_text(model, asking, api, options):
    asking(options)
    model.brain = endless
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="max-turns=1"):
        got = ending(api=api)
    assert "max-turns=1 stopped this run" in str(got)
    assert isinstance(got, SDK_ERRORS) == ((api, options) in STRUCTURED)
    assert "after-stop" not in Path("run.jsonl").read_text()  # the SDK did not try again


@both_ways
@pytest.mark.parametrize(("api", "options"), STRUCTURED[::3], ids=str)
def test_a_stop_that_is_an_error_can_follow_hidden_turns_and_ends_a_play_quietly(model, asking, api, options, stream):
    asking(options)
    model.brain = stubborn
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="no-retry"):
        got = ending(api=api, stream=stream)
    assert isinstance(got, SDK_ERRORS)
    assert "no-retry stopped this run" in str(got)
    with replay.play("run.jsonl", tools="live") as session:
        got = agent(api=api, stream=stream)
    assert isinstance(got, SDK_ERRORS)
    assert len(session.run.turns) == 4
