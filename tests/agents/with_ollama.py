"""A streaming agent on Ollama's Python client, with the address in its code: `with_ollama.py URL`."""

import sys

import ollama


def read(path: str) -> str:
    """Read a file."""
    return "ERROR: try again" if path == "bad" else f"the text of {path}"


client, messages = ollama.Client(host=sys.argv[1]), [{"role": "user", "content": "Go."}]
for _ in range(20):
    lines = list(client.chat(model="qwen3", messages=messages, tools=[read], stream=True))
    text = "".join(line.message.content for line in lines)
    calls = [call for line in lines for call in line.message.tool_calls or ()]
    if not calls:
        print(text)
        break
    messages.append({"role": "assistant", "content": text, "tool_calls": calls})
    messages += [{"role": "tool", "content": read(**call.function.arguments)} for call in calls]
