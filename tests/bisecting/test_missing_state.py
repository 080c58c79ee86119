"""Late forks must not be judged without what the held tools of earlier turns had made."""

import json
import re
from pathlib import Path

import pytest

from harness import as_json, replay
from scripted_model import call, say

pytestmark = pytest.mark.slow

AGENT = """
import os, subprocess, bare_agent
NOTES, LOG = {}, []
def run_tool(name, args):
    global door
    LOG.append(name)
    with open("tools.log", "w") as log:
        log.write(name)
    if name == "jot":
        with open("plan.txt", "w") as file:
            file.write(args["text"])
    if name == "write_file":
        open(args["path"], "w").close()
    if name == "remember":
        NOTES["plan"] = args["text"]
    if name == "unlock":
        door = "open"
    if name == "enter":
        return globals().get("door", "Error: locked")
    return subprocess.getoutput(args["command"]) if name == "shell" else NOTES.get("plan", "ok")
bare_agent.loop(run_tool)
"""
COMMAND = "-- python agent.py"
BISECT = "bisect ../run.jsonl -o ../forks --check 'test -e plan.txt' --max-forks 0"
JOT, LOOK = call("jot", text="go north"), call("shell", command="ls")


def record(model, *calls, flags=""):
    Path("agent.py").write_text(AGENT)
    model.brain = lambda seen: list(calls[len(seen.steps) :][:1]) or [say("Done.")]
    replay(f"record -o ../run.jsonl --hook run_tool {flags} {COMMAND}")
    model.seen.clear()


@pytest.mark.parametrize("first", [JOT, call("shell", command="cp agent.py plan.txt")], ids=["open", "program"])
def test_a_file_that_late_forks_would_lack_is_found_before_spending(model, first):
    record(model, first, LOOK)
    Path("plan.txt").unlink()
    for command in (BISECT.removesuffix(" --max-forks 0"), "fork ../run.jsonl --at 2 --samples 2"):
        said = replay(f"{command} {COMMAND}", 2).stderr
        assert re.search(r"wrote plan.txt in turn 1.* would lack it.*--workspace.*--tools live", said), said
    assert model.seen == []
    replay(f"{BISECT} --tools live {COMMAND}", 1)


def test_a_file_that_is_as_the_tool_left_it_suits_only_forks_after_that_turn(model):
    record(model, JOT, LOOK)
    replay(f"fork ../run.jsonl --at 2 --samples 1 -o ../late {COMMAND}")
    assert "Earlier forks would find it there already" in replay(f"{BISECT} {COMMAND}", 2).stderr
    assert "may mislead" in replay(f"{BISECT} --tools recorded {COMMAND}", 1).stderr
    Path("plan.txt").write_text("go south")
    assert "would find it otherwise" in replay(f"fork ../run.jsonl --at 2 --samples 1 {COMMAND}", 2).stderr


def test_a_recording_that_does_not_say_what_tools_wrote_is_judged_by_its_calls(model):
    record(model, call("write_file", path="plan.txt"), LOOK)
    lines = [json.loads(line) for line in Path("../run.jsonl").read_text().splitlines()]
    older = ({name: value for name, value in line.items() if name != "left"} for line in lines)
    Path("../run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in older))
    Path("plan.txt").unlink()
    for tools in ("", "--tools skip"):
        assert "wrote plan.txt in turn 1" in replay(f"{BISECT} {tools} {COMMAND}", 2).stderr


def test_a_workspace_brings_the_file_unless_it_is_ignored(model):
    record(model, JOT, LOOK, flags="--workspace .")
    Path("plan.txt").unlink()
    replay(f"{BISECT} {COMMAND}", 1)
    Path(".gitignore").write_text("plan.txt")
    record(model, JOT, LOOK, flags="--workspace . --force")
    assert "which the workspace leaves out" in replay(f"{BISECT} {COMMAND}", 2).stderr


def test_what_a_tool_kept_in_memory_is_found_before_spending(model):
    record(model, call("remember", text="go north"), call("recall"))
    assert "agent's NOTES in turn 1, and turn 2 read it" in replay(f"{BISECT} {COMMAND}", 2).stderr


def test_tools_that_only_read_and_keep_a_log_are_not_refused(model):
    record(model, call("search", text="agent.py"), LOOK, call("shell", command="cat agent.py 2>/dev/null | wc -l"))
    Path("tools.log").unlink()
    assert "no forks are left" in replay(f"{BISECT} {COMMAND}", 1).stderr


def test_a_fork_that_shows_some_other_state_to_be_missing_is_not_judged(model):
    record(model, call("unlock"), call("enter"))
    [sample] = as_json(f"fork ../run.jsonl --at 2 --samples 1 --check false {COMMAND}")["samples"]
    assert (sample["good"], "enter() no longer worked as recorded" in sample["why"]) == (None, True)
