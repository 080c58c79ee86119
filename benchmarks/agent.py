"""The agent that is measured: a plain SDK loop whose tool gives 2 KB. With --vcr FILE vcrpy records or plays it."""

import argparse
import contextlib
import json
import random
import statistics
import time

import anthropic

WORDS = ["invoice", "amount", "due", "paid", "account", "order", "2026", "total", "the", "of", "freight", "status"]
TOOLS = [{"name": "read", "description": "Read a page.", "input_schema": {"type": "object"}}]


def run_tool(name: str, args: dict) -> str:
    return " ".join(random.Random(args["page"]).choices(WORDS, k=600))[:2048]


def loop(turns: int) -> list[float]:
    """Gives how long each model call took."""
    client, messages, waits = anthropic.Anthropic(), [{"role": "user", "content": f"Take {turns} turns."}], []
    request = {"model": "claude-haiku-4-5", "max_tokens": 200, "tools": TOOLS, "messages": messages}
    while True:
        started = time.perf_counter()
        reply = client.messages.create(**request)
        waits.append(time.perf_counter() - started)
        if reply.stop_reason != "tool_use":
            return waits
        call = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": run_tool(call.name, call.input)}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("turns", type=int)
    parser.add_argument("--vcr")
    options = parser.parse_args()
    recorder = __import__("vcr").use_cassette(options.vcr) if options.vcr else contextlib.nullcontext()
    with recorder:
        print(json.dumps(statistics.median(loop(options.turns))))
