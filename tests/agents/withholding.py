"""An agent with two tools in each framework. Its prompt is the framework's name. It prints what the guards did."""

import json
import os
from collections import defaultdict
from contextlib import suppress

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import replay

actions = defaultdict(list)


def read(path: str) -> str:
    """Read a file."""
    return "ERROR: try again"


def fetch(path: str) -> str:
    """Fetch a file."""
    return "The text."


def guards(host, guard="no-retry,withhold=true"):
    return getattr(replay, host).guards(guard, on_action=lambda each: actions[host].append([each.turn, each.action]))


model = ChatOpenAI(model="gpt-4o", base_url=os.environ["OPENAI_BASE_URL"])
create_agent(model, [read, fetch], middleware=[guards("langchain")]).invoke({"messages": [("user", "langchain")]})

agent = pydantic_ai.Agent("openai-chat:gpt-4o", tools=[read, fetch], capabilities=[guards("pydantic_ai")])
agent.run_sync("pydantic_ai")

agent = agents.Agent("first", model="gpt-4o", tools=[agents.function_tool(read), agents.function_tool(fetch)])
with suppress(replay.Stopped):
    agents.Runner.run_sync(agent, "openai_agents", hooks=guards("openai_agents", "no-retry"))

print(json.dumps(actions))
