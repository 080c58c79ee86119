"""How the built-in agent calls a provider whose SDK it does not load."""

import subprocess
import sys

import pytest

import replay
from replay.model.entries import Exchange

from fake_model import failure
from forking import recorded
from harness import report
from scripted_model import say


def drops(handler):
    handler.close_connection = True


@pytest.mark.parametrize("trouble", [drops, failure(429, {"retry-after-ms": "1"})])
def test_a_failed_call_is_made_again_as_a_retry(model, trouble):
    recorded(model, api="chat")
    answers = iter([trouble, [say("Done.")]])
    model.brain = lambda seen: next(answers)
    report("fork run.jsonl --at 2 -o fork.jsonl")
    attempts = replay.load("fork.jsonl").all(Exchange)[1:]
    assert [(each.reply is not None, each.retry) for each in attempts] == [(False, False), (True, True)]


def test_a_request_that_the_server_turns_down_is_not_made_again(model):
    recorded(model, api="chat")
    model.brain = lambda seen: failure(400)
    assert "trouble 400" in report("fork run.jsonl --at 2", 2).stderr
    assert len(model.seen) == 1


def test_anthropics_sdk_is_not_loaded(model):
    recorded(model, api="chat")
    command = [sys.executable, "-X", "importtime", "-m", "replay", "fork", "run.jsonl", "--at", "2"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert model.seen
    assert loaded & {"h11", "aiohttp", "anthropic"} == {"h11"}
