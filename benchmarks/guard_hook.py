"""What `guard-hook` adds to each of Claude Code's tool calls, late in a session."""

import json
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import Row, cpu_seconds

from replay.integrations.claude_code import handle, usable_specs
from replay.integrations.claude_code_events import read_event

HOOK_ROUNDS = 31


def hook_events(number: int) -> list[bytes]:
    """What Claude Code sends for one call, whose result is 2 KB in 40 lines that are all new."""
    output = "\n".join(f"line {line} of part {number}: ".ljust(50, "x") for line in range(40))
    use = {"tool_name": "Bash", "tool_input": {"command": f"cat part-{number}"}, "tool_use_id": f"toolu_{number}"}
    events = {
        "PreToolUse": use,
        "PostToolUse": use | {"tool_response": {"stdout": output, "stderr": ""}},
        "PostToolBatch": {"tool_calls": [use | {"tool_response": output}]},
    }
    return [json.dumps({"session_id": "s", "hook_event_name": name, **more}).encode() for name, more in events.items()]


def hook() -> Iterator[Row]:
    os.environ["XDG_STATE_HOME"] = str(Path("state").absolute())
    specs, command = usable_specs(["spiral"]), [sys.executable, "-P", "-m", "replay", "guard-hook", "--guard", "spiral"]
    for number in range(1, 1000):
        for event in hook_events(number):
            handle(read_event(event), specs)
    rounds = [
        sum(cpu_seconds(command, event) for event in hook_events(number)) for number in range(1000, 1000 + HOOK_ROUNDS)
    ]
    yield "**`guard-hook --guard spiral`**, for each tool call", f"{1000 * statistics.median(rounds):.0f} ms"
