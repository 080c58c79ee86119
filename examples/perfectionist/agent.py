"""Edits greet.py until it is perfect, which is never. It edits the current folder: run it in a copy of project/."""

import sys
from pathlib import Path

import anthropic

MAX_TURNS = 40


def tool(name: str, description: str, *arguments: str) -> dict:
    properties = {argument: {"type": "string"} for argument in arguments}
    return {"name": name, "description": description, "input_schema": {"type": "object", "properties": properties}}


TOOLS = [
    tool("read_file", "Read greet.py or style.txt.", "path"),
    tool("write_file", "Replace the text of greet.py.", "text"),
    tool("run_tests", "Check greet.py."),
]


def run_tool(name: str, args: dict) -> str:
    source = Path("greet.py")
    if name == "read_file":
        return Path(Path(args["path"]).name).read_text()
    if name == "write_file":
        return f"Wrote {source.write_text(args['text'])} characters."
    try:
        compile(source.read_text(), source, "exec")
    except SyntaxError as error:
        return f"ERROR: {error}"
    return "1 passed"


def main() -> None:
    client = anthropic.Anthropic()
    messages = [{"role": "user", "content": "Keep improving greet.py until it is perfect."}]
    request = {"model": "claude-haiku-4-5", "max_tokens": 1024, "tools": TOOLS}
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
