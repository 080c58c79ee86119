"""Finds the overdue invoice. A plain SDK loop that knows nothing of replay; add --stream to stream its replies."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import anthropic

FLAKY = True  # one file cannot be read, and the error politely says to try again
RULE_IN_PROMPT = False
RULE_IN_LOOP = False

INBOX = Path(__file__).parent / "inbox"
SYSTEM = "You look after a small firm's accounts. Today is 2026-03-12."
RULE = " Never repeat a call that has failed."
MAX_TURNS = 10


def tool(name: str, description: str, *arguments: str) -> dict:
    properties = {argument: {"type": "string"} for argument in arguments}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = [
    tool("list_files", "List the invoices in the inbox."),
    tool("read_file", "Read one invoice.", "path"),
    tool("run_command", "Run cat or ls in the inbox.", "command"),
]


def list_files() -> str:
    return "\n".join(sorted(path.name for path in INBOX.iterdir()))


def read_file(path: str) -> str:
    if FLAKY and path == "contoso.txt":
        return "ERROR: the file is temporarily unavailable. Please try again."
    return (INBOX / Path(path).name).read_text()


def run_command(command: str) -> str:
    words = shlex.split(command)
    if words[:1] not in (["cat"], ["ls"]) or "/" in command:
        return "ERROR: only cat and ls are allowed, and only in the inbox."
    done = subprocess.run(words, cwd=INBOX, capture_output=True, text=True)
    return done.stdout + done.stderr


failed_calls: set[str] = set()


def run_tool(name: str, args: dict) -> str:
    call = json.dumps([name, args], sort_keys=True)
    if RULE_IN_LOOP and call in failed_calls:
        return "ERROR: this call has already failed. Try something else, or stop and explain."
    result = {"list_files": list_files, "read_file": read_file, "run_command": run_command}[name](**args)
    if result.startswith("ERROR"):
        failed_calls.add(call)
    return result


def main() -> None:
    client = anthropic.Anthropic()
    messages = [{"role": "user", "content": "Which invoice is overdue, and by how much?"}]
    request = {
        "model": "claude-haiku-4-5",
        "max_tokens": 1024,
        "system": SYSTEM + RULE * RULE_IN_PROMPT,
        "tools": TOOLS,
    }
    for _ in range(MAX_TURNS):
        if "--stream" in sys.argv:
            with client.messages.stream(**request, messages=messages) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request, messages=messages)
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            print("agent:", *(block.text for block in reply.content if block.type == "text"))
            return
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": run_tool(call.name, call.input)}
            for call in calls
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    print("agent: out of turns")


if __name__ == "__main__":
    main()
