"""Programs are written against these names and arguments. Add to the lists on purpose, and never take from them."""

import inspect
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path

import pytest

import replay

# The arguments that released programs may give by name.
ARGUMENTS = {
    "Guards": "error_pattern summarise",
    "Referee": "error_pattern on_action",
    "Referee.before_turn": "prompt model request max_tokens",
    "Referee.judge": "calls text usage model",
    "Referee.result": "call result failed",
    "Usage": "input_tokens output_tokens cache_read cache_write cache_write_1h",
    "actions": "run",
    "fork": "path output client at guards append_system model hooks tools ignore upstream error_pattern force",
    "langchain.guards": "error_pattern on_action",
    "load": "path error_pattern text_calls",
    "openai_agents.guards": "error_pattern on_action hooks",
    "play": "path client guards hooks tools ignore expect keep_going output error_pattern force",
    "pydantic_ai.guards": "error_pattern on_action",
    "record": "path client guards hooks workspace upstream error_pattern force",
}
NAMES = """
Action Advise BrokenSetup Curate Diverged Guard Guards InputError NextTurn NotAllowed Referee Refuse ReplayError Ruling
Run Session Stop
Stopped ToolCall Turn Usage UsageError actions backtest bisect diff diff_git experiment fork load play play_command
play_folder record show tool tune
"""
# Of classes that replay makes itself, and properties.
ATTRIBUTES = {
    "Action": {"acts"},
    "Guard": {"shared"},
    "ReplayError": {"exit_status"},
    "Run": {"calls", "conversations", "edits", "finished", "stop"},
    "Session": {"__enter__", "__exit__", "actions", "run", "workspace"},
    "ToolCall": {"answered", "place"},
    "Turn": {"outlook"},
    "Usage": {"total"},
}


def test_the_public_names_are_those_listed_here():
    assert replay.__all__ == NAMES.split()
    assert [getattr(replay, name).__name__ for name in replay.__all__] == replay.__all__


def test_the_version_is_the_installed_one():
    assert replay.__version__ == version("spiral-replay")


@pytest.mark.parametrize("name", ARGUMENTS)
def test_released_arguments_are_kept_and_new_ones_have_defaults(name):
    released, now = set(ARGUMENTS[name].split()), inspect.signature(attrgetter(name)(replay)).parameters
    assert released <= now.keys()
    required = {each.name for each in now.values() if each.default is each.empty and each.kind != each.VAR_POSITIONAL}
    assert required <= {*released, "self"}


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_released_attributes_are_kept(name):
    assert ATTRIBUTES[name] - set(dir(getattr(replay, name))) == set()


def test_verdicts_of_different_kinds_are_not_equal():
    def verdicts():
        return [replay.Advise("x"), replay.Refuse("x"), replay.Stop("x"), replay.Stop("y"), replay.Curate("x", {})]

    others = [*verdicts(), ("x",), ("x", {}, None), None]
    for at, verdict in enumerate(verdicts()):
        assert [place for place, other in enumerate(others) if verdict == other or other == verdict] == [at]
        assert [place for place, other in enumerate(others) if not (verdict != other and other != verdict)] == [at]
    assert len({*verdicts()[:4], *verdicts()[:4]}) == 4


def test_the_package_says_that_it_is_typed():
    assert (Path(replay.__file__).parent / "py.typed").exists()
