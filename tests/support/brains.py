"""Scripted models for agents/with_mini.py and agents/with_smolagents.py, and for agents that act as they do.

Reading a file adds "ran PATH" to the file that RAN_LOG names, or to ran.log. Reading "bad" fails. The agent prints
"Done." at the end.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from scripted_model import call, say

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo Done."

REFUSAL = re.compile(r"was refused|is not working\. Do not call")


class Style(NamedTuple):
    """How the model reads a file, and how it ends the run."""

    read: Callable[[str], list]
    finish: Callable[[], list]


def command(path):
    outcome = "echo try again; exit 1" if path == "bad" else "echo some text"
    return f'echo ran {path} >> "${{RAN_LOG:-ran.log}}"; {outcome}'


def fenced(language, text):
    return [say(f"THOUGHT: This is next.\n\n```{language}\n{text}\n```")]


MINI_TOOLS = Style(lambda path: [call("bash", command=command(path))], lambda: [call("bash", command=SUBMIT)])
MINI_TEXT = Style(
    lambda path: fenced("mswea_bash_command", command(path)), lambda: fenced("mswea_bash_command", SUBMIT)
)
# The closing tag is a stop sequence, so a real server leaves it out.
SMOL_CODE = Style(
    lambda path: [say(f"Thought: This is next.\n<code>\nprint(read({path!r}))\n")],
    lambda: [say("Thought: That is all.\n<code>\nfinal_answer('Done.')\n")],
)
SMOL_TOOLS = Style(lambda path: [call("read", path=path)], lambda: [call("final_answer", answer="Done.")])


def replies_in(seen):
    history = seen.body.get("messages") or seen.body["input"]
    replies = sum(message.get("role") == "assistant" for message in history)
    # Of a turn whose tool raised, smolagents' ToolCallingAgent keeps only the error.
    return replies + json.dumps(history).count("Error executing tool")


def reading(style, paths):
    """Reads these files, one in each turn, and then finishes."""

    def brain(seen):
        done = replies_in(seen)
        return style.read(paths[done]) if done < len(paths) else style.finish()

    return brain


def stubborn(style, tries=6):
    """Reads "good", then "bad" so many times, and finishes. It finishes at once when a guard refuses a call."""
    carry_on = reading(style, ["good", *["bad"] * tries])
    return lambda seen: style.finish() if REFUSAL.search(json.dumps(seen.body)) else carry_on(seen)


def ran():
    """The paths that were really read."""
    log = Path(os.environ.get("RAN_LOG", "ran.log"))
    return log.read_text().split()[1::2] if log.exists() else []
