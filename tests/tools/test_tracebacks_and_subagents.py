"""An unchanged agent plays, whatever it makes of a tool's exception and however a tool calls the model."""

import asyncio
import json
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import pytest

import replay

import bare_agent
from harness import edit
from harness import replay as run_replay
from scripted_model import call, say
from talk import agent, script

SHOWS_TRACEBACKS = """
import asyncio, json, sys, traceback
import bare_agent

def parse(text):
    class Unreadable(Exception):
        pass
    try:
        return json.loads(text)
    except ValueError:
        raise Unreadable(text)

def work(name, args):
    open("ran.log", "a").write("ran ")
    return 1 + parse(
        args["path"]
    )

async def work_later(name, args):
    try:
        return {}[name] + 1
    except KeyError as error:
        raise RuntimeError("no such tool") from error

def showing(name, args):
    try:
        return work(name, args) if args["path"] == "a" else asyncio.run(work_later(name, args))
    except Exception:
        return traceback.format_exc()

bare_agent.loop(showing)
"""


@pytest.mark.slow
def test_a_traceback_is_that_of_a_bare_run_in_record_and_play(model):
    model.brain = script("a", "b")
    Path("agent.py").write_text(SHOWS_TRACEBACKS)
    subprocess.run([sys.executable, "agent.py"], check=True, capture_output=True)
    bare = model.seen[-1].results
    assert ("During handling" in bare[0], "direct cause" in bare[1]) == (True, True)
    run_replay("record -o run.jsonl --hook work --hook work_later -- python agent.py")
    assert model.seen[-1].results == bare
    assert "exactly as recorded" in run_replay("play run.jsonl -- python agent.py").stderr
    assert Path("ran.log").read_text() == "ran ran "


def fetch(name, args):
    import httpx2

    return httpx2.get("http://127.0.0.1:1").text


def showing(name, args):
    try:
        return fetch(name, args)
    except Exception:
        return traceback.format_exc()


def test_a_traceback_in_this_process_has_no_frame_of_ours(model):
    model.brain = script("a")
    with replay.record("run.jsonl", hooks=fetch):
        got = agent(showing)
    shown = model.seen[-1].results[0]
    assert ("in fetch" in shown, "replay_hook" in shown, "<replay" in shown) == (True, False, False)
    with replay.play("run.jsonl"):
        assert agent(showing) == got


def test_a_cassette_cannot_put_a_files_text_into_a_traceback(model):
    def noting(name, args):
        shown.append(showing(name, args))
        return "failed"

    model.brain, shown = script("a"), []
    with replay.record("run.jsonl", hooks=fetch):
        agent(noting)
    Path("private.txt").write_text("private words\n" * 500)
    edit("run.jsonl", __file__, "private.txt")
    with replay.play("run.jsonl"):
        agent(noting)
    assert ('File "private.txt"' in shown[-1], "private words" in shown[-1]) == (True, False)


QUESTION = {"model": "scripted", "max_tokens": 9, "messages": [{"role": "user", "content": "Sub."}]}


def url():
    return os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"


async def through_aiohttp():
    async with aiohttp.ClientSession() as session, session.post(url(), json=QUESTION) as response:
        return await response.json()


def in_a_thread():
    with ThreadPoolExecutor() as pool:
        return pool.submit(bare_agent.ask, QUESTION["messages"]).result()


def in_a_program():
    code = f"import bare_agent; bare_agent.ask({QUESTION['messages']})"
    return subprocess.run([sys.executable, "-c", code], check=True)


CLIENTS = {
    "urllib": lambda: bare_agent.ask(QUESTION["messages"]),
    "aiohttp": lambda: asyncio.run(through_aiohttp()),
    "a thread": in_a_thread,
    "another program": in_a_program,
}


def delegating(seen):
    return [say("Done.")] if seen.steps or "Sub." in json.dumps(seen.body) else [call("read", path="a")]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_subagent_is_played_with_its_tool_whatever_its_client(model, client):
    def delegate(name, args):
        CLIENTS[client]()
        return "delegated"

    model.brain = delegating
    with replay.record("run.jsonl", hooks=delegate):
        got = agent(delegate)
    with replay.play("run.jsonl") as session:
        assert agent(delegate) == got
    assert (len(session.run.turns), len(model.seen)) == (3, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "asking",
    [f"bare_agent.ask({QUESTION['messages']})", "subprocess.run([sys.executable, 'sub.py'])"],
    ids=["urllib", "another program"],
)
def test_a_commands_subagent_is_played_with_its_tool(model, asking):
    model.brain = delegating
    Path("sub.py").write_text(f"import bare_agent\nbare_agent.ask({QUESTION['messages']})")
    tool = f"def delegate(name, args):\n    {asking}\n    return 'delegated'"
    Path("agent.py").write_text(f"import subprocess, sys, bare_agent\n{tool}\nbare_agent.loop(delegate)")
    run_replay("record -o run.jsonl --hook delegate -- python agent.py")
    assert "3 of 3 turns, exactly as recorded" in run_replay("play run.jsonl -- python agent.py").stderr
