"""One agent object in a framework, which runs many tasks. Usage: guarded.py HOST TASK...

It records each task with no guards, runs it with guards in each way, and prints what happened as JSON. A task's name is
its prompt, which tells the scripted model in test_adapters.py what to do.
"""

import asyncio
import gc
import json
import os
import sys
import time
from collections import Counter
from contextvars import ContextVar

import replay

GUARDS = ("spiral", "max-turns=12")
# On Python 3.15 an idle socket holds the context of the task that opened it, and so would keep that task's run alive.
NO_KEEP_ALIVE = {"Connection": "close"}
report = ContextVar("report")


def read(path: str) -> str:
    """Read a file."""
    report.get()["ran"].append(path)
    if path == "slow":
        time.sleep(0.02)  # so that results come out of order
    if path == "raises":
        raise OSError("the disk is away")
    return "ERROR: try again" if path.startswith(("bad", "slow")) else f"All about {path}."


def guards(names):
    def note(action):
        report.get()["actions"].append([action.turn, action.guard, action.action, action.call, action.message])

    return getattr(replay, sys.argv[1]).guards(*names, on_action=note)


class LangChain:
    def __init__(self, names, **options):
        from langchain.agents import create_agent
        from langchain.agents.middleware import ToolRetryMiddleware
        from langchain_openai import ChatOpenAI

        middleware = [*([guards(names)] if names else []), ToolRetryMiddleware(max_retries=0)]
        base_url = os.environ["OPENAI_BASE_URL"]
        model = ChatOpenAI(model="gpt-4o", base_url=base_url, stream_usage=True, default_headers=NO_KEEP_ALIVE)
        self.agent = create_agent(model, [read], middleware=middleware, **options)

    def sync(self, task):
        return self.agent.invoke({"messages": [("user", task)]})["messages"][-1].text

    async def awaited(self, task):
        return (await self.agent.ainvoke({"messages": [("user", task)]}))["messages"][-1].text

    async def streamed(self, task):
        async for mode, chunk in self.agent.astream({"messages": [("user", task)]}, stream_mode=["messages", "values"]):
            if mode == "values":
                json.dumps(chunk | {"messages": None})
                last = chunk["messages"][-1]
        return last.text

    @classmethod
    async def other_ways(cls):
        """A saved thread goes on after a stop, with guards that start afresh."""
        from langgraph.checkpoint.memory import InMemorySaver

        agent, thread = cls(GUARDS, checkpointer=InMemorySaver()).agent, {"configurable": {"thread_id": "1"}}

        async def say(task):
            return (await agent.ainvoke({"messages": [("user", task)]}, thread))["messages"][-1].text

        return {"saved": await outcome(say, "same failure"), "carried on": await outcome(say, "finish")}


class PydanticAI:
    def __init__(self, names):
        from pydantic_ai import Agent, ModelRetry

        capabilities, settings = [guards(names)] if names else [], {"extra_headers": NO_KEEP_ALIVE}
        self.agent = Agent("openai-chat:gpt-4o", capabilities=capabilities, model_settings=settings, retries=20)

        @self.agent.tool_plain(name="read")
        def retrying(path: str) -> str:
            try:
                return read(path)
            except OSError as error:
                raise ModelRetry(str(error)) from error

    def sync(self, task):
        return self.agent.run_sync(task).output

    async def awaited(self, task):
        return (await self.agent.run(task)).output

    async def streamed(self, task):
        async with self.agent.run_stream(task) as stream:
            return await stream.get_output()

    @classmethod
    async def other_ways(cls):
        return {}


class OpenAIAgents:
    def __init__(self, names):
        from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner, function_tool
        from openai import AsyncOpenAI

        self.runner, self.options = Runner, {"max_turns": 30, "hooks": guards(names) if names else None}
        model = OpenAIResponsesModel("gpt-4o", AsyncOpenAI())
        second = Agent("second", model=model, tools=[function_tool(read)])
        self.agent = Agent("first", model=model, tools=[function_tool(read)], handoffs=[second])
        self.agent.model_settings = ModelSettings(max_tokens=4096)
        second.handoffs.append(self.agent)

    def sync(self, task):
        return self.runner.run_sync(self.agent, task, **self.options).final_output

    async def awaited(self, task):
        return (await self.runner.run(self.agent, task, **self.options)).final_output

    async def streamed(self, task):
        result = self.runner.run_streamed(self.agent, task, **self.options)
        async for _ in result.stream_events():
            pass
        return result.final_output

    @classmethod
    async def other_ways(cls):
        from agents import ModelSettings, RunHooks
        from agents.mcp import MCPServerStdio

        class Own(RunHooks):
            async def on_tool_start(self, context, agent, tool):
                report.get()["ran"].append(f"own hook on {tool.name}")

        chained, served = cls(GUARDS), cls(GUARDS)
        chained.options["auto_previous_response_id"] = True
        served.options["hooks"] = replay.openai_agents.guards("no-retry", "max-turns=3", hooks=Own())
        code = (
            "from mcp.server import MCPServer; server = MCPServer('files'); "
            "server.tool(name='read')(lambda path: 'ERROR: try again'); server.run()"
        )
        async with MCPServerStdio({"command": sys.executable, "args": ["-c", code]}, False, None, 60) as server:
            served.agent = served.agent.clone(tools=[], mcp_servers=[server])
            with_mcp = await outcome(served.awaited, "same failure")
        unlimited = cls(["max-cost=0.1"])
        unlimited.agent.model_settings = ModelSettings()
        return {
            "chained": await outcome(chained.awaited, "same failure/chained"),
            "mcp": with_mcp,
            "unlimited": await outcome(unlimited.awaited, "endless/unlimited"),
        }


def new_report():
    report.set({"actions": [], "ran": []})
    return report.get()


async def outcome(way, task):
    made = new_report()
    try:
        return made | {"answer": await way(task)}
    except replay.Stopped as stop:
        return made | {"stopped": [stop.turn, stop.guard]}


def sync_outcome(way, task):
    made = new_report()
    try:
        return made | {"answer": way(task)}
    except replay.Stopped as stop:
        return made | {"stopped": [stop.turn, stop.guard]}


async def at_once(host, tasks):
    agent = host(GUARDS)
    ways = {f"{task}/{way}": getattr(agent, way) for task in tasks for way in ("awaited", "streamed")}
    outcomes = dict(zip(ways, await asyncio.gather(*(outcome(way, task) for task, way in ways.items())), strict=True))
    for cap in ("max-total-tokens=6000", "max-cost=0.048"):
        outcomes[cap] = await outcome(host([cap]).awaited, f"endless/{cap}")
    return agent, outcomes | await host.other_ways()


def main(name, *tasks):
    host = {"langchain": LangChain, "pydantic_ai": PydanticAI, "openai_agents": OpenAIAgents}[name]
    for task in tasks:
        with replay.record(f"{task}.jsonl"):
            sync_outcome(host(()).sync, task)
    agent = host(GUARDS)
    outcomes = {f"{task}/sync": sync_outcome(agent.sync, f"{task}/sync") for task in tasks}
    shared, more = asyncio.run(at_once(host, tasks))
    gc.collect()
    alive = Counter(bool(each.actions) for each in gc.get_objects() if type(each) is replay.Referee)
    print(json.dumps(outcomes | more | {"runs kept": alive[True]}))
    return agent, shared  # they are still alive when referees are counted


main(*sys.argv[1:])
