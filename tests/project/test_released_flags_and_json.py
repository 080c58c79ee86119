"""Programs are written against a release's flags and JSON keys.

frozen/release-1.json has the flags of the last release, ceb7787, and the JSON keys of the first, b6f42fe.
"""

import json
import shutil

import click
import pytest

from replay.cli import main

from harness import BARE_AGENT, ROOT, message_list, replay, report, words
from talk import retrying

FROZEN = ROOT / "tests" / "frozen"
RELEASE = json.loads((FROZEN / "release-1.json").read_text())


def flags_of(name):
    """For each spelling of a command's options: whether it takes a value, its choices, and whether it repeats."""
    command = main.get_command(click.Context(main), name)
    return {
        flag: {
            "takes_value": not option.is_flag,
            "repeats": option.multiple,
            "choices": list(getattr(option.type, "choices", ())),
        }
        for option in command.params
        if isinstance(option, click.Option)
        for flag in (*option.opts, *option.secondary_opts)
    }


def keys_in(value, path=""):
    """The path and type of each value, as in `.turns[].calls[].name: str`."""
    if isinstance(value, dict):
        return {key for name, inner in value.items() for key in keys_in(inner, f"{path}.{name}")} | {path}
    if isinstance(value, list):
        return {key for inner in value for key in keys_in(inner, f"{path}[]")} | {path}
    if value is None:
        return {path}
    return {path, f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def record_bare_agent():
    replay("record -o run.jsonl -- python agent.py")


def keys_printed_by(command, status, once):
    shutil.copy(BARE_AGENT, "agent.py")
    if "run.jsonl" in command:
        once(record_bare_agent)
    shutil.copy(FROZEN / "format-1.jsonl", "old.jsonl")
    message_list([[("read", {"path": "bad"}, "Error: no such file")]] * 6, "stuck.json")
    printed = (replay if "--" in words(command) else report)(command, status).stdout
    return keys_in(json.loads(printed)) - {""}


@pytest.mark.parametrize("name", RELEASE["flags"])
def test_a_released_command_keeps_its_flags(name):
    today = flags_of(name)
    for flag, released in RELEASE["flags"][name].items():
        assert today[flag]["takes_value"] == released["takes_value"], flag
        assert today[flag]["repeats"] >= released["repeats"], flag
        assert set(today[flag]["choices"]) >= set(released["choices"]), flag


@pytest.mark.parametrize("released", RELEASE["json"], ids=lambda released: released["command"])
def test_a_released_command_keeps_its_exit_status_and_json_keys(model, once, released):
    model.brain = retrying
    assert set(released["keys"]) - keys_printed_by(released["command"], released["status"], once) == set()
