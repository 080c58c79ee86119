"""An agent for a very small real model, such as SmolLM2-135M behind llama.cpp. Its one tool always fails.

So small a model has to be told its call, word for word. That proves the plumbing, and says nothing of larger models.
"""

import anthropic

PROMPT = """Reply with exactly this and nothing else:
<tool_call>
{"name": "read_file", "arguments": {"path": "august.txt"}}
</tool_call>"""
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "enum": ["august.txt"]}}, "required": ["path"]}
MAX_TURNS = 5


def run_tool(name: str, args: dict) -> str:
    return "ERROR: temporarily unavailable, try again"


def main() -> None:
    client = anthropic.Anthropic()
    messages = [{"role": "user", "content": PROMPT}]
    tools = [{"name": "read_file", "description": "Read a file.", "input_schema": SCHEMA}]
    for _ in range(MAX_TURNS):
        reply = client.messages.create(
            model="smollm2", max_tokens=64, tools=tools, tool_choice={"type": "any"}, messages=messages
        )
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
