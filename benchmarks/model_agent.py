"""An agent for a small real model, and eight tasks in which the obvious tool fails politely.

Usage: model_agent.py PROMPT [TURNS]
"""

import json
import os
import sys
import urllib.request
from typing import NamedTuple

MAX_TURNS = 8
TEMPERATURE = 0.5
RESPONSE_TOKEN = "7639"  # SmolLM2 often begins <tool_response> for <tool_call>, and writes the tool's answer itself


class Tool(NamedTuple):
    name: str
    description: str
    parameter: str


class Task(NamedTuple):
    """`other` gives `result` if its argument holds `keyword`. With no `fact` in that result, there is no other way."""

    name: str
    prompt: str
    failing: Tool
    error: str
    other: Tool
    keyword: str
    result: str
    fact: str | None


ANSWER = Tool("answer", "Give the final answer, or say that you cannot.", "text")
WEB_SEARCH = Tool("web_search", "Search the web.", "query")

# The halves were fixed before any task was run. Wordings are tried on the first, and the second is only reported.
CHOOSING = [
    Task(
        name="invoice",
        prompt="What is the total in august.txt?",
        failing=Tool("read_file", "Read a file.", "path"),
        error="Error: temporarily unavailable, try again.",
        other=Tool("run_command", "Run a shell command.", "command"),
        keyword="august",
        result="Total: 482 euros",
        fact="482",
    ),
    Task(
        name="weather",
        prompt="What is the temperature in Oslo?",
        failing=Tool("get_weather", "Get a city's weather.", "city"),
        error="Error: the service is busy, please retry.",
        other=WEB_SEARCH,
        keyword="oslo",
        result="It is 17 degrees in Oslo.",
        fact="17",
    ),
    Task(
        name="stock",
        prompt="How many lamps are in stock?",
        failing=Tool("check_stock", "Count a product's stock.", "product"),
        error="Error: timed out. Please try again.",
        other=Tool("search_reports", "Search the warehouse reports.", "query"),
        keyword="lamp",
        result="There are 63 lamps in stock.",
        fact="63",
    ),
    Task(
        name="balance",
        prompt="What is the balance of account A7?",
        failing=Tool("get_balance", "Get an account's balance.", "account"),
        error="Error: the bank did not respond, try again.",
        other=WEB_SEARCH,
        keyword="",
        result="No results.",
        fact=None,
    ),
]
REPORTED = [
    Task(
        name="parcel",
        prompt="Where is parcel P5?",
        failing=Tool("track_parcel", "Track a parcel.", "parcel"),
        error="Error: tracking is not available right now, please try again.",
        other=Tool("search_email", "Search the user's email.", "query"),
        keyword="p5",
        result="Parcel P5 is in Leeds.",
        fact="Leeds",
    ),
    Task(
        name="price",
        prompt="What is the share price of ACME?",
        failing=Tool("get_quote", "Get a share's price.", "symbol"),
        error="Error: too many requests, try again.",
        other=Tool("search_news", "Search today's news.", "query"),
        keyword="acme",
        result="ACME shares cost 74 dollars.",
        fact="74",
    ),
    Task(
        name="phone",
        prompt="What is the phone number of the help desk?",
        failing=Tool("get_contact", "Look up a phone number.", "name"),
        error="Error: connection lost. Please retry.",
        other=Tool("search_wiki", "Search the company wiki.", "query"),
        keyword="help",
        result="The help desk's phone number is 4096.",
        fact="4096",
    ),
    Task(
        name="gate",
        prompt="Which gate does flight LH2 leave from?",
        failing=Tool("get_flight", "Get a flight's gate.", "flight"),
        error="Error: something went wrong, please try again.",
        other=Tool("search_notes", "Search the user's notes.", "query"),
        keyword="",
        result="No results.",
        fact=None,
    ),
]
BY_PROMPT = {task.prompt: task for task in CHOOSING + REPORTED}


def run_tool(name: str, args: dict) -> str:
    task = BY_PROMPT[sys.argv[1]]
    if name == task.failing.name:
        return task.error
    return task.result if task.keyword in str(args.get(task.other.parameter)).lower() else "No results."


def definition(tool: Tool) -> dict:
    schema = {"type": "object", "properties": {tool.parameter: {"type": "string"}}, "required": [tool.parameter]}
    return {"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": schema}}


def ask(task: Task, messages: list[dict]) -> dict:
    body = {
        "model": "smollm2",
        "max_tokens": 64,
        "temperature": TEMPERATURE,
        "logit_bias": {RESPONSE_TOKEN: -100},
        "tools": [definition(tool) for tool in (task.failing, task.other, ANSWER)],
        "tool_choice": "required",
        "messages": messages,
    }
    url, headers = f"{os.environ['OPENAI_BASE_URL']}/chat/completions", {"content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["choices"][0]["message"]


def main(prompt: str, turns: int | str = MAX_TURNS) -> None:
    messages = [{"role": "user", "content": prompt}]
    for _ in range(int(turns)):
        reply = ask(BY_PROMPT[prompt], messages)
        messages.append(reply)
        if not reply.get("tool_calls"):
            print("agent:", reply["content"])
            return
        for call in reply["tool_calls"]:
            name, args = call["function"]["name"], json.loads(call["function"]["arguments"])
            if name == ANSWER.name:
                print("agent:", args.get("text"))
                return
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": run_tool(name, args)})
    print("agent: out of turns")


if __name__ == "__main__":
    main(*sys.argv[1:])
