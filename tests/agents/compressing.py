"""The bare agent, with requests compressed as Codex's are, and a tool that writes a file."""

import json
import os
import sys
import urllib.request
from pathlib import Path

import bare_agent

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def ask(messages):
    body = zstd.compress(json.dumps({"model": "claude-haiku-4-5", "max_tokens": 200, "messages": messages}).encode())
    url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"content-encoding": "zstd"}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        content = response.read()
    return json.loads(zstd.decompress(content) if response.headers["content-encoding"] == "zstd" else content)


def run_tool(name, args):
    with Path("notes.txt").open("a") as notes:
        notes.write("One more line.\n" * 100)
    return bare_agent.run_tool(name, args)


bare_agent.ask = ask
bare_agent.loop(run_tool)
