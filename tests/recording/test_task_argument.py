"""`{task}` and REPLAY_TASK give an agent the first user message of the run that it is played against."""

import json
import os
from pathlib import Path

import pytest

import replay as package

from bare_agent import ask
from harness import as_json, refusal, replay
from talk import script

# It sends its first argument, and keeps what it was given.
AGENT = """
import json, os, sys, bare_agent
json.dump([sys.argv[1:], os.environ.get("REPLAY_TASK")], open("given.json", "w"))
bare_agent.ask([{"role": "user", "content": sys.argv[1]}])
"""
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def record(model, *messages):
    model.brain = script()
    Path("agent.py").write_text(AGENT)
    with package.record("run.jsonl"):
        ask([{"role": "user", "content": content} for content in messages])


def given():
    return json.loads(Path("given.json").read_text())


def test_the_task_is_one_argument_that_no_shell_sees(model):
    task = 'Fix `it`; $(touch made) "now"\n\n  * {task} é'
    record(model, task)
    assert as_json("play run.jsonl -- python agent.py {task} x{task}")["diverged"] is None
    assert given() == [[task, "x{task}"], task]
    assert not Path("made").exists()


def test_it_is_the_first_message_alone(model):
    record(model, [{"type": "text", "text": "First."}], "Second.")
    replay("play run.jsonl -- python agent.py {task}", 1)
    assert given() == [["First."], "First."]


@pytest.mark.parametrize(
    ("task", "cause"),
    [("a\0b", "NUL"), ("long " * 30_000, "150,000 bytes"), ([IMAGE], "none with any text"), ("\ud800", "\\ud800")],
    ids=["nul", "huge", "missing", "surrogate"],
)
def test_a_task_that_no_argument_can_hold_is_refused(model, task, cause):
    record(model, task)
    message = refusal("play run.jsonl -- python agent.py {task}")
    assert "run.jsonl" in message
    assert cause in message


def test_an_agent_that_does_not_ask_for_such_a_task_still_runs(model):
    record(model, "a\0b")
    replay("play run.jsonl -- python agent.py other", 1, env={**os.environ, "REPLAY_TASK": "of another run"})
    assert given() == [["other"], ""]


def test_a_secret_in_the_task_is_restored_where_it_can_be(model, monkeypatch):
    secret = "kq83hZp0vLw92mXcT7rb"
    monkeypatch.setenv("SHOP_TOKEN", secret)
    record(model, f"Log in with {secret} now.")
    assert secret not in Path("run.jsonl").read_text()
    replay("play run.jsonl -- python agent.py {task}")
    assert given()[1] == f"Log in with {secret} now."
    monkeypatch.delenv("SHOP_TOKEN")
    assert "SHOP_TOKEN was not restored" in replay("play run.jsonl -- python agent.py {task}").stderr
    assert secret not in given()[1]


def test_a_tool_that_prints_the_environment_does_not_diverge_over_a_task_of_many_lines(model):
    model.brain = script()
    printed = "''.join(f'{k}={v}\\n' for k, v in os.environ.items() if k.startswith(('PATH', 'REPLAY_')))"
    messages = f"[{{'role': 'user', 'content': text}} for text in (sys.argv[1], {printed})]"
    agent = ["python", "-c", f"import os, sys, bare_agent; bare_agent.ask({messages})"]
    replay(["record", "-o", "run.jsonl", "--", *agent, "One.\nTwo \\ three."])
    assert as_json(["play", "run.jsonl", "--", *agent, "{task}"])["diverged"] is None
