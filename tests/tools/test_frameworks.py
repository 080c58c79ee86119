"""Agents on other people's frameworks, with no edit and no hook. Each tool logs its runs, and the tests count them."""

import json
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from replay import load
from replay.engine.plan import Plan
from replay.engine.unheld import unheld

import brains
import fake_gemini
from brains import REFUSAL, Style, ran
from environments import FRAMEWORKS, MINI_SWE_AGENT, python_with
from harness import ROOT, as_json, edit, replay, report
from scripted_model import call, say, serving

pytestmark = pytest.mark.outside
AGENTS = ROOT / "tests" / "agents"
TRIES = 8


def reads(path):
    return [call("read", path=path)]


def stubborn(finish, opening=None):
    """Like brains.stubborn, for every API."""

    def brain(seen):
        if opening and not seen.steps:
            return opening
        done = len(seen.steps) - bool(opening)
        if done > TRIES or REFUSAL.search(json.dumps(seen.body)):
            return finish()
        return reads("bad" if done else "good")

    return brain


def in_style(style: Style):
    return brains.stubborn(style, TRIES)


class Agent(NamedTuple):
    command: str
    held: str
    brain: Callable = stubborn(lambda: [say("Done.")])
    packages: tuple = FRAMEWORKS
    first_read: int = 1  # the turn


TABLE = {
    "mini-swe-agent": Agent(
        "with_mini.py anthropic/claude-haiku-4-5", "bash (mini-swe-agent)", in_style(brains.MINI_TOOLS), MINI_SWE_AGENT
    ),
    "mini-swe-agent in text": Agent(
        "with_mini.py openai/gpt-4o --text", "bash (mini-swe-agent)", in_style(brains.MINI_TEXT), MINI_SWE_AGENT
    ),
    "CodeAgent": Agent("with_smolagents.py code", "python_interpreter (smolagents)", in_style(brains.SMOL_CODE)),
    "ToolCallingAgent": Agent("with_smolagents.py tools", "read (smolagents)", in_style(brains.SMOL_TOOLS)),
    "LangChain": Agent("with_langchain.py anthropic:claude-haiku-4-5", "read (LangChain)"),
    "OpenAI Agents": Agent(
        "with_openai_agents.py",
        "read (OpenAI Agents)",
        stubborn(lambda: [say('{"text": "Done."}')], [call("transfer_to_reader")]),
        first_read=2,
    ),
    "pydantic-ai": Agent(
        "with_pydantic_mcp.py openai-chat:gpt-4o",
        "read (pydantic-ai)",
        stubborn(lambda: [call("final_result", text="Done.")]),
    ),
    "tool runner": Agent("tool_runner.py", "read (Anthropic's tool runner)"),
    "google-genai": Agent("with_genai.py gemini-2.5-flash", "read (google-genai)"),
}


@pytest.fixture
def model(monkeypatch):
    server = fake_gemini.Model()
    for name, path in (("ANTHROPIC_BASE_URL", ""), ("OPENAI_BASE_URL", "/v1"), ("GOOGLE_GEMINI_BASE_URL", "")):
        monkeypatch.setenv(name, server.url + path)
    monkeypatch.setenv("GEMINI_API_KEY", os.environ["OPENAI_API_KEY"])
    monkeypatch.setenv("COLUMNS", "500")
    with serving(server):
        yield server


EVERY_READ = ["good", *["bad"] * TRIES]


def command_for(name, model):
    """Put the agents in the working folder, and script the model for this one."""
    agent = TABLE[name]
    shutil.copytree(AGENTS, ".", dirs_exist_ok=True)
    model.brain = agent.brain
    return f"-- {python_with(*agent.packages)} {agent.command}"


class Step(NamedTuple):
    stdout: str
    stderr: str
    reads: list
    model_calls: int


every_framework = pytest.mark.parametrize("name", TABLE)


@pytest.fixture
def steps(once, model, name):
    """What came of each of four commands on one framework's agent."""

    def step(command):
        model.seen.clear()
        Path("ran.log").unlink(missing_ok=True)
        done = replay(command)
        return Step(done.stdout, done.stderr, ran(), len(model.seen))

    def run_all(name):
        command, at = command_for(name, model), TABLE[name].first_read + 2
        return {
            "record": step(f"record -o run.jsonl {command}"),
            "play": step(f"play run.jsonl {command}"),
            "fork": step(f"fork run.jsonl --at {at} --guard spiral -o fork.jsonl {command}"),
            "guarded": step(f"record --guard spiral -o guarded.jsonl {command}"),
        }

    return once(run_all, name)


@every_framework
def test_a_frameworks_run_is_one_conversation_with_its_tools_held(steps, name):
    agent, recorded = TABLE[name], steps["record"]
    assert (recorded.stdout.splitlines()[-1], recorded.reads) == ("Done.", EVERY_READ)
    assert f"Held for play and fork: {agent.held}" in recorded.stderr
    turns = as_json("show run.jsonl")["turns"]
    assert len(turns) == agent.first_read + len(EVERY_READ)
    assert {turn["conversation"] for turn in turns} == {1}
    assert not any(each["failed"] for each in turns[-1]["calls"])
    assert "Spiral" in report("show run.jsonl").stdout


@every_framework
def test_a_frameworks_run_plays_with_no_model_and_no_tool(steps):
    played, turns = steps["play"], as_json("show run.jsonl")["turns"]
    assert (played.stdout, played.reads, played.model_calls) == (steps["record"].stdout, [], 0)
    assert played.stderr.endswith(f"Played {len(turns)} of {len(turns)} turns, exactly as recorded.\n")


@every_framework
def test_a_fork_replays_two_reads_and_then_spiral_refuses_before_the_model_gives_up(steps, name):
    forked, turns = steps["fork"], as_json("show fork.jsonl")["turns"]
    assert (forked.stdout, set(forked.reads)) == (steps["record"].stdout, {"bad"})
    calls = [each for turn in turns[TABLE[name].first_read + 1 : -1] for each in turn["calls"]]
    assert [each["refused"] for each in calls] == [False] * len(forked.reads) + [True]
    assert ("lacked the variables" in forked.stderr) == (name == "CodeAgent")
    assert "Not held" not in forked.stderr
    assert "a guard acted: spiral" in report("diff run.jsonl fork.jsonl", 1).stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CodeAgent", "ToolCallingAgent", "OpenAI Agents"])
def test_a_fork_that_reuses_results_runs_no_tool_even_for_a_reworded_answer(steps, model, name):
    command, brain = command_for(name, model), TABLE[name].brain
    model.brain = lambda seen: json.loads(json.dumps(brain(seen)).replace("Done.", "Finished."))
    Path("ran.log").unlink(missing_ok=True)
    done = replay(f"fork run.jsonl --at 1 --reuse-results {command}")
    assert (done.stdout.splitlines()[-1], ran()) == ("Finished.", [])


@every_framework
def test_a_guarded_live_run_gets_as_far_as_the_fork_did(steps):
    guarded = steps["guarded"]
    assert (guarded.stdout, guarded.reads) == (steps["record"].stdout, ["good", "bad", *steps["fork"].reads])


def test_a_change_to_an_mcp_server_is_not_skipped(model):
    command = command_for("pydantic-ai", model)
    replay(f"record -o run.jsonl {command}")
    edit("mcp_server.py", '"bad"', '"worse"')
    assert "mcp_server.py has changed" in replay(f"play run.jsonl {command}", 2).stderr
    assert len(ran()) == TRIES + 1


@pytest.mark.parametrize("name", ["OpenAI Agents", "CodeAgent", "LangChain"])
def test_a_guard_added_inside_a_tool_is_not_skipped(model, name):
    command = command_for(name, model)
    replay(f"record -o run.jsonl {command}")
    script = TABLE[name].command.split()[0]
    edit(script, "    with Path(", '    assert path != "bad"\n    with Path(')
    complaint = replay(f"play run.jsonl {command}", 2).stderr
    assert f"{script} has changed" in complaint
    assert "Traceback" not in complaint
    assert len(ran()) == TRIES + 1


@pytest.mark.parametrize(
    ("command", "steps"),
    [("with_summaries.py", brains.SMOL_TOOLS.read), ("with_smolagents.py code --plan", brains.SMOL_CODE.read)],
    ids=["LangChain's summaries", "smolagents' plans"],
)
def test_summaries_and_plans_do_not_start_the_count_again(model, command, steps):
    def brain(seen):
        if seen.body.get("tools") or "<code>" in seen.system:
            return steps(f"page-{len(ran())}")
        return [say("Some pages are read, and more are left.\n```python\nread('next')\n```")]

    shutil.copytree(AGENTS, ".", dirs_exist_ok=True)
    model.brain = brain
    replay(f"record --guard max-turns=3 -o run.jsonl -- {python_with(*FRAMEWORKS)} {command}", 3)
    turns = as_json("show run.jsonl")["turns"]
    assert len(turns) > len(ran()) == sum(len(turn["calls"]) for turn in turns) == 3


@pytest.mark.parametrize(("kind", "style"), [("code", brains.SMOL_CODE), ("tools", brains.SMOL_TOOLS)])
def test_a_new_task_on_the_same_memory_comes_from_the_user(model, kind, style):
    shutil.copytree(AGENTS, ".", dirs_exist_ok=True)
    edit("with_smolagents.py", 'agent.run("Go.")', 'agent.run("Go."), agent.run("Go on.", reset=False)')
    guard = "max-turns=3,reset=user"
    model.brain = lambda seen: style.read("good") if len(model.seen) % 2 else style.finish()
    replay(f"record --guard {guard} -o run.jsonl -- {python_with(*FRAMEWORKS)} with_smolagents.py {kind}")
    assert ran() == ["good", "good"]
    assert "user New task: Go on." in report("show run.jsonl").stdout
    assert as_json(f"play run.jsonl --guard {guard}")["actions"] == []


def test_the_frameworks_are_held_under_the_python_api_and_the_plugin(monkeypatch):
    """The frameworks' own packages come first, and ours after them."""
    ours = sysconfig.get_path("purelib")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(AGENTS), os.environ["PYTHONPATH"]]))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytester,replay.integrations.pytest_plugin")
    shutil.copy(AGENTS / "in_process.py", ".")
    start = f"import site; site.addsitedir({ours!r}); import pytest; raise SystemExit(pytest.main())"
    command = [python_with(*FRAMEWORKS), "-c", start, "-q", "--tb=short", "in_process.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["OpenAI Agents", "pydantic-ai", "ToolCallingAgent"])
def test_a_stop_ends_an_agent_that_needs_a_structured_ending(model, name):
    command = command_for(name, model)
    stopped = replay(f"record --guard max-turns=3 -o run.jsonl {command}", 3)
    assert stopped.stderr.splitlines()[-1].startswith("replay: max-turns=3 stopped the run at turn 4")
    assert "Done." not in stopped.stdout
    assert len(model.seen) == 3
    assert "after-stop" not in Path("run.jsonl").read_text()  # the agent did not ask again


def test_calls_that_the_framework_turns_down_need_no_sandbox(model):
    command = command_for("pydantic-ai", model)
    replies = iter([call("made_up"), call("read", wrong=1), call("final_result", text="Done.")])
    model.brain = lambda seen: [next(replies)]
    replay(f"record -o run.jsonl {command}")
    assert not unheld(Plan("play", load("run.jsonl")))
