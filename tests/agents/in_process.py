"""The frameworks under the Python API and the pytest plugin. test_frameworks.py runs this in their environment."""

import asyncio
import dataclasses
import datetime
import json
from pathlib import Path
from typing import Annotated

import agents
import anthropic
import openai
import pydantic_ai
import pytest
import smolagents
from anthropic.lib.tools import BetaAbstractMemoryTool
from langchain.agents import create_agent
from langchain.messages import ToolMessage
from langchain.tools import BaseTool, InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import replay

from brains import replies_in
from fake_model import Model
from scripted_model import call, say, serving
from talk import script

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MODEL = "claude-haiku-4-5"
GO = {"messages": [{"role": "user", "content": "Go."}]}
refused = set()  # by a guard inside the tool


@dataclasses.dataclass
class Stamp:
    day: datetime.date


class Page(BaseModel):
    text: str
    stamp: Stamp


@pytest.fixture(autouse=True)
def model(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    server = Model()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.brain = script("a b bad", "c")
    refused.clear()
    with serving(server):
        yield server


def ran():
    return sorted(Path("ran").read_text().split()) if Path("ran").exists() else []


def read(path: str) -> Page | str:
    """Read a file.

    Args:
        path: The file's name.
    """
    if path in refused:
        return "Not again."
    with Path("ran").open("a") as log:
        log.write(f"{path}\n")
    return Page(text=f"{path} {len(ran())}", stamp=Stamp(datetime.date(2025, 1, 2)))


async def read_later(path: str) -> str:
    """Read a file."""
    await asyncio.sleep(0.01 if path == "a" else 0)
    return str(read(path))


class Reader(BaseTool):
    name: str = "read"
    description: str = "Read a file."

    def _run(self, path: str) -> Page | str:
        return read(path)


def langchain(*tools):
    return create_agent(f"anthropic:{MODEL}", tools)


def openai_agent(*tools, name="reader"):
    return agents.Agent(name, model=agents.OpenAIResponsesModel("gpt-4o", openai.AsyncOpenAI()), tools=list(tools))


def pydantic_agent():
    def checked(path: str) -> Page | str:
        page = read(path)
        if path == "bad":
            raise pydantic_ai.ModelRetry("try again")
        return page

    return pydantic_ai.Agent(f"anthropic:{MODEL}", tools=[pydantic_ai.Tool(checked, name="read")])


async def anthropic_runner():
    async with anthropic.AsyncAnthropic() as client:
        tools = [anthropic.beta_async_tool(read_later, name="read")]
        await client.beta.messages.tool_runner(model=MODEL, max_tokens=99, tools=tools, **GO).until_done()


AGENTS = {
    "LangChain": lambda: langchain(read).invoke(GO),
    "LangChain, async": lambda: asyncio.run(langchain(tool("read")(read_later)).ainvoke(GO)),
    "LangChain, a class": lambda: langchain(Reader()).invoke(GO),
    "LangChain, a class run async": lambda: asyncio.run(langchain(Reader()).ainvoke(GO)),
    "OpenAI Agents": lambda: asyncio.run(agents.Runner.run(openai_agent(agents.function_tool(read)), "Go.")),
    "pydantic-ai": lambda: asyncio.run(pydantic_agent().run("Go.")),
    "Anthropic": lambda: asyncio.run(anthropic_runner()),
}


@pytest.mark.parametrize("name", AGENTS)
def test_parallel_calls_are_held(model, name):
    with replay.record("run.jsonl") as recorded:
        AGENTS[name]()
    assert ran() == ["a", "b", "bad", "c"]
    for mode in (None, "dry-run"):
        with replay.play("run.jsonl", tools=mode) as played:
            AGENTS[name]()
        assert [each.result for each in played.run.calls] == [each.result for each in recorded.run.calls]
    refused.add("c")
    with pytest.raises(replay.Diverged, match="Not again"), replay.play("run.jsonl", tools="dry-run"):
        AGENTS[name]()
    refused.clear()
    assert len(ran()) == 4
    with replay.fork("run.jsonl", at=2, output="fork.jsonl"):
        AGENTS[name]()
    assert ran() == ["a", "b", "bad", "c", "c"]


def test_langchains_commands_artifacts_and_bad_arguments_play(model):
    @tool(response_format="content_and_artifact")
    def fetch(number: int):
        """Fetch a page."""
        return "Fetched.", read(str(number))

    @tool
    def note(call_id: Annotated[str, InjectedToolCallId]):
        """Change the agent's state."""
        return Command(update={"messages": [ToolMessage(str(read("note")), tool_call_id=call_id)]})

    def results():
        messages = langchain(fetch, note).invoke(GO)["messages"]
        return [(each.content, each.artifact, each.status) for each in messages if isinstance(each, ToolMessage)]

    calls = [call("fetch", number=1), call("fetch", number="one"), call("note")]
    model.brain = lambda seen: [say("Done.")] if seen.steps else calls
    with replay.record("run.jsonl"):
        recorded = results()
    with replay.play("run.jsonl"):
        assert results() == recorded
    assert (type(recorded[0][1]), recorded[1][2], ran()) == (Page, "error", ["1", "note"])


def delegating(seen):
    if seen.prompts == ["Subtask."]:
        return script("a", "bad", "bad", "bad", "bad", "bad")(seen)
    return [say("Done.")] if seen.steps else [call("delegate", input="Subtask.")]


def with_langchain_subagent():
    def delegate(input: str) -> str:
        """Ask a subagent."""
        return langchain(failing_read).invoke({"messages": [{"role": "user", "content": input}]})["messages"][-1].text

    langchain(delegate).invoke(GO)


def with_openai_subagent():
    subagent = openai_agent(agents.function_tool(failing_read.func, name_override="read"))
    asyncio.run(agents.Runner.run(openai_agent(subagent.as_tool("delegate", "Ask a subagent."), name="lead"), "Go."))


@tool("read")
def failing_read(path: str) -> str:
    """Read a file."""
    read(path)
    return "ERROR: try again" if path == "bad" else "some text"


@pytest.mark.parametrize("go", [with_langchain_subagent, with_openai_subagent])
def test_a_fork_inside_a_subagent_runs_none_of_its_earlier_tools(model, go):
    model.brain = delegating
    with replay.record("run.jsonl"):
        go()
    with replay.play("run.jsonl"):
        go()
    assert ran() == ["a", *["bad"] * 5]
    with replay.fork("run.jsonl", at=7, output="fork.jsonl"):
        go()
    assert ran() == ["a", *["bad"] * 6]
    model.brain = lambda seen: [say("Done.")]
    with replay.fork("run.jsonl", guards=["no-retry"], output="guarded.jsonl") as guarded:
        go()
    assert ([action.turn for action in guarded.actions], len(ran())) == ([4], 7)


def test_a_code_agent_plays_with_a_managed_agent_and_code_that_fails(model):
    def go():
        llm = smolagents.OpenAIModel("gpt-4o")
        helper = smolagents.CodeAgent([], llm, name="helper", description="Helps.", verbosity_level=-1)
        return smolagents.CodeAgent([smolagents.tool(read)], llm, managed_agents=[helper], verbosity_level=-1).run(
            "Go."
        )

    def brain(seen):
        steps = ["page = read('a')\nprint(page)\n1 / 0", "print(helper('Subtask.'))", "final_answer(page)"]
        is_helper = "You're a helpful agent named" in json.dumps(seen.body)
        code = "final_answer('Helped.')" if is_helper else steps[replies_in(seen)]
        return [say(f"Thought: Next.\n<code>\n{code}\n")]

    model.brain = brain
    with replay.record("run.jsonl"):
        page = go()
    with replay.play("run.jsonl"):
        assert go() == page
    assert (type(page), ran()) == (Page, ["a"])


class Editor:
    def create_file(self, operation):
        return str(read("it"))

    update_file = delete_file = create_file


OTHER_TOOLS = {
    "shell_call": (agents.ShellTool(executor=lambda request: str(read("it"))), {"action": {"commands": ["ls"]}}),
    "apply_patch_call": (agents.ApplyPatchTool(Editor()), {"operation": {"type": "delete_file", "path": "a"}}),
    "custom_tool_call": (
        agents.CustomTool("free", "Takes any text.", lambda context, text: str(read("it"))),
        {"name": "free", "input": "text"},
    ),
}


@pytest.mark.parametrize("kind", OTHER_TOOLS)
def test_the_other_kinds_of_tool_in_openai_agents_are_held(model, kind):
    other_tool, fields = OTHER_TOOLS[kind]

    def ask_for_it(handler):
        whole, _ = handler.forms([])
        item = {"type": kind, "id": "item_1", "call_id": "call_1", "status": "completed"}
        handler.answer(200, json.dumps(whole | {"output": [item | fields]}).encode())

    model.brain = lambda seen: [say("Done.")] if f"{kind}_output" in json.dumps(seen.body) else ask_for_it
    for session in (replay.record, replay.play):
        with session("run.jsonl"):
            asyncio.run(agents.Runner.run(openai_agent(other_tool), "Go."))
    assert ran() == ["it"]


def test_anthropics_memory_tool_is_held(model):
    class Memory(BetaAbstractMemoryTool):
        def view(self, command):
            return str(read(command.path))

        create = str_replace = insert = delete = rename = view

    model.brain = lambda seen: [say("Done.")] if seen.steps else [call("memory", command="view", path="/memories")]
    for session in (replay.record, replay.play):
        with session("run.jsonl"), anthropic.Anthropic() as client:
            client.beta.messages.tool_runner(model=MODEL, max_tokens=99, tools=[Memory()], **GO).until_done()
    assert ran() == ["/memories"]


def test_a_langgraph_tool_that_waits_for_a_person_plays(model):
    def risky(path: str) -> str:
        """Read a file, if allowed."""
        return interrupt({"path": path}) and str(read(path))

    model.brain = lambda seen: [say("Done.")] if seen.steps else [call("risky", path="a")]
    for session in (replay.record, replay.play):
        with session("run.jsonl"):
            graph = create_agent(f"anthropic:{MODEL}", [risky], checkpointer=InMemorySaver())
            thread = {"configurable": {"thread_id": "1"}}
            assert graph.invoke(GO, thread)["__interrupt__"][0].value == {"path": "a"}
            assert graph.invoke(Command(resume=True), thread)["messages"][-1].text == "Done."
    assert ran() == ["a"]


def test_smolagents_parallel_calls_are_held(model):
    model.brain = lambda seen: (
        [call("final_answer", answer="Done.")] if replies_in(seen) else [call("read", path=path) for path in "abc"]
    )
    for session in (replay.record, replay.play):
        with session("run.jsonl"):
            llm = smolagents.OpenAIModel("gpt-4o")
            assert smolagents.ToolCallingAgent([smolagents.tool(read)], llm, verbosity_level=-1).run("Go.") == "Done."
    assert ran() == ["a", "b", "c"]


def test_the_pytest_plugin_holds_a_frameworks_tools(model, pytester):
    pytester.makepyfile(
        "import pytest, in_process\n@pytest.mark.replay\ndef test_it(): in_process.AGENTS['LangChain']()"
    )
    for mode in ("record", "play"):
        pytester.runpytest_inprocess(f"--replay-mode={mode}").assert_outcomes(passed=1)
    assert (len(model.seen), len(ran())) == (3, 4)


def test_an_update_gives_a_frameworks_tools_their_recorded_results(model, pytester, monkeypatch):
    pytester.makepyfile(
        "import os, pytest, in_process as it\n"
        "@pytest.mark.replay\n"
        "def test_it():\n"
        "    it.create_agent(f'anthropic:{it.MODEL}', [it.read], system_prompt=os.environ['PROMPT']).invoke(it.GO)"
    )
    for mode, prompt in (("missing", "Read."), ("update", "Read on."), ("play", "Read on.")):
        monkeypatch.setenv("PROMPT", prompt)
        pytester.runpytest_inprocess(f"--replay-mode={mode}").assert_outcomes(passed=1)
    assert (len(model.seen), len(ran())) == (6, 4)
