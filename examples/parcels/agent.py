"""Finds a customer's parcel: `python agent.py "Where is parcel 3?"`. A plain loop on bare HTTP, with no SDK."""

import json
import os
import sys
from urllib.request import Request, urlopen

MAX_TURNS = 8
# The carrier's service knows only a few parcels, and says to try again for the rest. The depot knows all but one.
TRACKED = {"1", "2"}
LOST = {"7"}


def tool(name: str, description: str) -> dict:
    schema = {"type": "object", "properties": {"parcel": {"type": "string"}}, "required": ["parcel"]}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = [tool("track", "Ask the carrier where a parcel is."), tool("ask_depot", "Ask our depot about a parcel.")]


def run_tool(name: str, args: dict) -> str:
    if name == "track" and args["parcel"] in TRACKED:
        return "It is out for delivery."
    if name == "ask_depot" and args["parcel"] not in LOST:
        return "It left the depot this morning."
    return "ERROR: no answer. Please try again."


def ask(messages: list[dict]) -> list[dict]:
    body = {"model": "claude-haiku-4-5", "max_tokens": 1024, "tools": TOOLS, "messages": messages}
    key = os.environ["ANTHROPIC_API_KEY"]
    headers = {"content-type": "application/json", "anthropic-version": "2023-06-01", "x-api-key": key}
    url = os.environ.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com") + "/v1/messages"
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["content"]


def main(task: str) -> None:
    messages = [{"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        reply = ask(messages)
        calls = [block for block in reply if block["type"] == "tool_use"]
        if not calls:
            print("agent:", *(block["text"] for block in reply if block["type"] == "text"))
            return
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": run_tool(call["name"], call["input"])}
            for call in calls
        ]
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": results}]
    print("agent: out of turns")


if __name__ == "__main__":
    main(sys.argv[1])
