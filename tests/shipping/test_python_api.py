"""`replay.record`, `replay.play` and the clients that they redirect."""

import ast
import asyncio
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import replay
from replay.commands.python_messages import with_argument_names
from replay.runner.proxied_run import ProxiedRun

from fake_model import Model
from harness import BARE_AGENT, ROOT, SPIRAL, as_json
from scripted_model import serving
from talk import (
    agent,
    client_for,
    script,
    stubborn,
)


def test_a_client_made_earlier_is_redirected_and_put_back(model):
    model.brain, environment = script("a"), dict(os.environ)
    with client_for("anthropic", base_url=model.url) as client:
        with replay.record("run.jsonl", client=client, hooks="failing"):
            got = agent(client=client)
        assert (str(client.base_url).rstrip("/"), dict(os.environ)) == (model.url, environment)
        with replay.play("run.jsonl"):  # not named, and it still does not reach the model
            assert agent(client=client) == got
    assert len(model.seen) == 2


def test_a_run_shows_itself_in_a_notebook():
    assert "<iframe" in replay.load(SPIRAL)._repr_html_()


def test_the_blocks_own_exception_is_the_one_raised(model):
    model.brain = script("a")
    with pytest.raises(KeyError), replay.record("run.jsonl"):
        agent(lambda name, args: args["missing"])
    assert replay.load("run.jsonl").cut_off
    with pytest.raises(ZeroDivisionError), replay.play("run.jsonl", tools="live"):
        _ = 1 / 0


def test_guards_may_be_objects():
    class NoShell(replay.Guard):
        def before_call(self, call):
            return replay.Refuse("No shell.") if call.name == "run_command" else None

    for guard in (NoShell, NoShell()):
        (action,) = replay.actions(SPIRAL, guard)
        assert (action.turn, action.guard) == (5, "NoShell")


def test_clients_of_two_servers_are_recorded_and_each_call_goes_to_its_own(model):
    model.brain, other = script(), Model()
    other.brain = script()
    ours, theirs = client_for("chat"), client_for("chat", base_url=f"{other.url}/v1")
    with serving(other), ours, theirs, replay.record("run.jsonl", client=[ours, theirs]) as recording:
        agent(api="chat", client=ours)
        agent(api="chat", client=theirs, prompt="Other.")
    assert ([seen.prompts for seen in model.seen], [seen.prompts for seen in other.seen]) == ([["Go."]], [["Other."]])
    assert len(recording.run.turns) == 2


def test_a_client_with_no_key_plays(model, monkeypatch):
    model.brain = script()
    with replay.record("run.jsonl"):
        got = agent()
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with client_for("anthropic") as client:
        with replay.play("run.jsonl", client=client):
            assert agent(client=client) == got
        assert client.api_key is None


def test_a_client_that_a_play_gave_its_address_works_in_the_next(model, monkeypatch):
    model.brain = script()
    with replay.record("run.jsonl"):
        got = agent()
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with replay.play("run.jsonl"):
        client = client_for("anthropic", base_url=os.environ["ANTHROPIC_BASE_URL"])
        agent(client=client)
    with client, replay.play("run.jsonl"):
        assert agent(client=client) == got


def test_in_play_no_client_reaches_a_model(model):
    model.brain, other = script(), Model()
    with replay.record("run.jsonl"):
        made_inside = client_for("anthropic")
        got = agent(client=made_inside)
    with serving(other), made_inside, client_for("anthropic", base_url=other.url) as stranger:
        for client in (made_inside, stranger):
            with replay.play("run.jsonl"):
                assert agent(client=client) == got
        with replay.record("again.jsonl"):
            agent(client=made_inside)
    assert (len(model.seen), other.seen) == (2, [])


def test_an_unrelated_decorated_function_holds_no_tool_still(model):
    unrelated, model.brain = replay.tool(lambda: None), script("a")
    with replay.record("run.jsonl"):
        agent()
    with pytest.raises(replay.ReplayError, match="would run them again"), replay.play("run.jsonl"):
        unrelated()


@pytest.mark.parametrize("opener", [replay.load, replay.actions, replay.play, replay.fork])
def test_a_warning_about_a_file_names_the_callers_line(opener, tmp_path):
    torn = tmp_path / "torn.jsonl"
    torn.write_bytes(SPIRAL.read_bytes()[:-10])
    with pytest.warns(UserWarning, match="torn.jsonl") as caught:
        opener(torn)
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": "pretend"}, "tools= takes 'recorded', 'dry-run', 'sandbox', 'live' or 'skip'"),
        ({"hooks": [7]}, "hooks= takes functions and their names, and not 7"),
        ({"hooks": "no_such_tool"}, "no such function is loaded"),
        ({"client": object()}, "client= takes a client of"),
        ({"budget": 1, "price": "3"}, "price='3' is not IN/OUT"),
        ({"error_pattern": "("}, r"error_pattern='\(' is no regular"),
        ({"say": {2.1: "Hurry."}}, "write the place 2.1 as a text"),
        ({"say": {2: 7}}, "it takes a text, and not 7"),
    ],
)
def test_an_argument_that_cannot_work_is_refused_before_the_block(model, options, message):
    with pytest.raises(replay.ReplayError, match=message), replay.fork(SPIRAL, at=2, output="fork.jsonl", **options):
        pytest.fail("the block ran")


def test_one_process_holds_the_tools_of_one_run_at_a_time(model):
    with (
        pytest.raises(replay.ReplayError, match="already on in this process"),
        replay.record("outer.jsonl", hooks="failing"),
        replay.record("inner.jsonl", hooks="failing"),
    ):
        pytest.fail("the block ran")


@pytest.mark.parametrize(
    "opener", [replay.load, replay.record, replay.play, replay.fork, replay.experiment, replay.bisect]
)
@pytest.mark.parametrize("path", [None, 7, b"run.jsonl", ["run.jsonl"]])
def test_what_is_no_path_and_no_run_is_refused(opener, path):
    with pytest.raises(replay.UsageError, match="give the path"):
        opener(path)


def test_a_loaded_run_is_played_and_forked(model):
    model.brain = script("a", "b")
    with replay.record("run.jsonl") as recording:
        got = agent()
    for run in (recording.run, replay.load("run.jsonl")):
        with replay.play(run, tools="live"):
            assert agent() == got
        with replay.fork(run, at=3, tools="live", budget=1, price=(3, 15)) as fork:
            agent()
        assert (len(fork.run.turns), Path(fork.run.source).name[:9]) == (3, "run-fork-")
    assert len(model.seen) == 5


def test_async_with_finds_hooks_and_lets_other_tasks_run(model, monkeypatch):
    model.brain, ran, other_task_ran = script("a"), [], threading.Event()

    def only_beside_the_other_task(method):
        def waiting(*args, **options):
            other_task_ran.clear()
            assert other_task_ran.wait(20)
            return method(*args, **options)

        return waiting

    for name in ("start", "finish"):
        monkeypatch.setattr(ProxiedRun, name, only_beside_the_other_task(getattr(ProxiedRun, name)))

    async def other_task():
        while True:
            other_task_ran.set()
            await asyncio.sleep(0.01)

    async def main():
        def local_tool(name, args):
            ran.append(name)
            return "text"

        other = asyncio.create_task(other_task())
        async with replay.record("run.jsonl", hooks="local_tool"):
            agent(local_tool)
        async with replay.play("run.jsonl"):
            agent(local_tool)
        with pytest.raises(replay.Diverged):
            async with replay.play("run.jsonl"):
                agent(local_tool, prompt="Something else.")
        other.cancel()

    asyncio.run(main())
    assert (ran, len(model.seen)) == (["read"], 2)


@pytest.mark.parametrize("inside", [False, True], ids=["while it opens", "in the block"])
def test_a_cancelled_task_closes_its_session(model, inside):
    model.brain, environment = script("a"), dict(os.environ)

    async def recording():
        if not inside:
            asyncio.current_task().cancel()
        async with replay.record("run.jsonl"):
            agent()
            asyncio.current_task().cancel()
            await asyncio.sleep(20)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(recording())
    assert (dict(os.environ), Path("run.jsonl").exists()) == (environment, inside)
    assert not (inside and replay.load("run.jsonl").running)


def test_a_cap_on_cost_counts_at_the_price_that_is_given(model):
    model.brain = stubborn
    with pytest.raises(replay.Stopped), replay.record("block.jsonl", guards="max-cost=0.1", price=(30, 150)):
        agent()
    as_json(f"record -o command.jsonl --price 30/150 --guard max-cost=0.1 -- {sys.executable} {BARE_AGENT}", 3)
    for path in ("block.jsonl", "command.jsonl"):
        assert 0 < as_json(f"show {path} --price 30/150")["totals"]["cost"] <= 0.1
    assert as_json("play block.jsonl --price 3000/15000 --guard max-cost=0.1")["actions"][0]["turn"] == 1
    assert replay.actions("block.jsonl", "max-cost=0.1", price=(3000, 15000))[0].turn == 1


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("Choose --tools recorded, or give --force", 'Choose tools="recorded", or give force=True'),
        ("the agent's key: give --restore MY_KEY", 'the agent\'s key: give restore="MY_KEY"'),
        ("in and out: --price 3/15", "in and out: price=(3, 15)"),
        (r"To mask it: --ignore '\d+' --ignore 'a b'", r"To mask it: ignore=[r'\d+', r'a b']"),
        ("Give the agent's command after --, or --at 3", "Give the agent's command as command=[...], or at=3"),
        ("run git push --force, or pip install --upgrade it", None),
        ("""it said "retry with --force" and 'use --model x', in sh(text="add --budget 5…""", None),
    ],
)
def test_flags_become_arguments_but_not_in_quotations(message, in_python):
    assert with_argument_names(message) == (in_python or message)


def test_the_users_own_words_stay_in_an_error(model):
    model.brain, name = script(), "run with --force.jsonl"
    with replay.record(name):
        agent(prompt="Push, or use --force on 2026-03-12.")
    with pytest.raises(replay.ReplayError) as exists, replay.record(name):
        pass
    assert str(exists.value) == f"{name} already exists; name another file, or give force=True"
    with pytest.raises(replay.Diverged) as diverged, replay.play(name):
        agent(prompt="Push, or use --force on 2026-03-13.")
    assert (diverged.value.reason.count("or use --force"), "To mask it: ignore=r'" in str(diverged.value)) == (2, True)


def test_every_flag_in_a_message_that_python_can_get_is_respelt():
    flag = re.compile(r"(?<![\w-])--(tools|hook|guard|ignore|restore|force|upstream|budget|price|at|model|workspace)\b")
    missed = []
    for folder in ("engine", "runner", "cassette", "guards", "apis", "tools"):
        for path in (ROOT / "replay" / folder).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(path.read_text())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
            missed += [text for text in texts if isinstance(text, str) and flag.search(with_argument_names(text))]
    assert missed == []


def test_on_windows_whatever_starts_an_agent_asks_for_wsl():
    program = f"""
import asyncio, concurrent.futures.process, os, signal, subprocess, sys, aiohttp.web, click.testing, psutil

sys.platform, sys.modules["fcntl"] = "win32", None
del signal.SIGHUP, signal.SIGKILL, os.killpg
import replay, replay.cli

run = {str(SPIRAL)!r}
for line in ["record -- a", "record --port 1", "play @ -- a", "fork @ --at 2", "fork @ --samples 2", "bisect @",
             "bisect @ --files --check a", "ui @ -- a"]:
    done = click.testing.CliRunner().invoke(replay.cli.main, [run if word == "@" else word for word in line.split()])
    assert (done.exit_code, "needs WSL" in done.stderr) == (2, True), (line, done.output, done.exception)
for function in (replay.record, replay.play, replay.fork, replay.experiment, replay.bisect):
    try:
        function(run)
    except replay.UsageError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert done.stdout.count("needs WSL") == 5, done.stderr
