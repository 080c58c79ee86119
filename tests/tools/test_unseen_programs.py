"""A recording names the programs that its agent started between turns with no call, and no others."""

import subprocess
from pathlib import Path

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay as package
from replay.runner.program_names import NAME, programs_in

from harness import lines_of, replay

ASK = """
import json, os, platform, subprocess, sys, urllib.request
history = []
def ask(text):
    history.append({"role": "user", "content": text})
    body = json.dumps({"model": "m", "max_tokens": 99, "messages": history}).encode()
    headers = {"content-type": "application/json", "x-api-key": "k", "anthropic-version": "2023-06-01"}
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)
    blocks = json.load(urllib.request.urlopen(request))["content"]
    history.append({"role": "assistant", "content": blocks})
    return blocks[-1]
"""
CURL = """
ask() {
  curl -s "$ANTHROPIC_BASE_URL/v1/messages" -H content-type:application/json -H x-api-key:k \\
    -H anthropic-version:2023-06-01 -d '{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"'$1'"}]}'
}
"""
NODE = """
import { execSync, spawn, spawnSync } from "node:child_process";
const ask = (content) => fetch(`${process.env.ANTHROPIC_BASE_URL}/v1/messages`, {
  method: "POST",
  headers: { "content-type": "application/json", "x-api-key": "k", "anthropic-version": "2023-06-01" },
  body: JSON.stringify({ model: "m", max_tokens: 9, messages: [{ role: "user", content }] }),
}).then((response) => response.json());
"""


def chat(seen):
    return [{"type": "text", "text": f"Reply {len(seen.prompts)}."}]


def one_call(seen):
    return chat(seen) if seen.steps else [{"type": "tool_use", "id": "call_1", "name": "mail", "input": {"to": "a"}}]


def noted(path="run.jsonl"):
    lines = lines_of(path)
    assert lines[-1]["watched"]
    return {line["turn"]: line["names"] for line in lines if line["kind"] == "programs"}


def record(name, source, command):
    Path(name).write_text(source)
    replay(f"record -o run.jsonl {command}")
    return noted()


def test_a_python_agents_programs_are_named_and_its_commands_are_not_kept(model):
    model.brain = chat
    agent = """
subprocess.run(["ls"])
ask("a")
subprocess.run("TOKEN=hunter2 touch x && cat x | wc -l", shell=True)
ask("b")
platform.platform(), platform.processor(), platform.architecture()
ask("c")
if not os.fork():
    os.execvp("touch", ["touch", "y"])
os.wait()
ask("d")
os.system("mkdir z")
"""
    expected = {1: ["touch", "cat", "wc"], 3: ["unnamed-programs"], 4: ["mkdir"]}
    assert record("agent.py", ASK + agent, "-- python agent.py") == expected
    assert "hunter2" not in Path("run.jsonl").read_text()
    replay("play run.jsonl -o again.jsonl")
    assert noted("again.jsonl") == expected


@pytest.mark.parametrize(("hook", "expected"), [("--hook mail", {1: ["ls"]}), ("", {})])
def test_a_program_is_put_down_to_a_held_tool_or_an_unheld_call(model, hook, expected):
    model.brain = one_call
    agent = """
def mail(to):
    subprocess.run([sys.executable, "-c", "import os; os.system('touch sent')"])
    return "sent"
call = ask("a")
result = mail(**call["input"])
subprocess.run(["ls"])
ask([{"type": "tool_result", "tool_use_id": call["id"], "content": result}])
"""
    assert record("agent.py", ASK + agent, f"{hook} -- python agent.py") == expected


def test_a_plain_chat_behind_a_wrapper_has_none(model):
    model.brain = chat
    agent = 'ask("a"); ask("b"); import decimal, email.mime.text, sqlite3'
    assert record("agent.py", ASK + agent, "-- sh -c 'python agent.py; python agent.py; echo done'") == {}


def test_a_script_that_acts_after_its_python_client_is_noticed(model):
    model.brain = chat
    assert list(record("ask.py", ASK + 'ask("a")', "-- sh -c 'python ask.py; python ask.py; touch x'")) == [2]


@pytest.mark.outside
def test_a_shell_scripts_programs_are_counted_but_not_its_client(model):
    model.brain = chat
    script = CURL + "ls; ask a; ask b; touch x; ask c; ask d; touch y; echo done"
    assert record("agent.sh", script, "-- sh agent.sh") == {2: ["unnamed-programs"], 4: ["unnamed-programs"]}


@pytest.mark.outside
def test_a_node_agents_programs_are_named(model):
    model.brain = chat
    agent = """
execSync("ls"); await ask("a"); execSync("touch x; cat x"); await ask("b"); await ask("c");
spawnSync("mkdir", ["y"]); spawn("ls", ["y"]);
"""
    expected = {1: ["touch", "cat"], 3: ["mkdir", "ls"]}
    assert record("agent.mjs", NODE + agent, "-- node agent.mjs") == expected


def test_an_agent_in_this_process_is_watched_too(model):
    model.brain = chat
    with package.record("run.jsonl"), anthropic.Anthropic() as client:
        for text in "abc":
            client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": text}])
            if text == "b":
                subprocess.run(["touch", "x"], check=True)
    assert noted() == {2: ["touch"]}


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("cd /tmp && A=1 /bin/ls -l 2>&1 | wc > out", ["ls", "wc"]),
        ("ls ';' cat \"a | cat\" \\; cat # ; cat", ["ls"]),
        ("if [ -f x ]; then cat x; else touch x; fi", ["cat", "touch"]),
        ("for each in a b; do rm $each; done", ["rm"]),
        ("cat <<END\nhunter2\nrm x\nEND", ["cat", "bash"]),
        ('ls "$(rm x)"', ["ls", "bash"]),
        ("hunter2 x", ["bash"]),
        ("> emptied", ["bash"]),
    ],
)
def test_the_programs_in_a_shells_line(line, names):
    assert programs_in(["/bin/bash", "-lc", line]) == names


@given(st.text(" \n\0;|&()<>'\"\\$`#=/lscat"))
def test_any_line_gives_a_name_and_nothing_but_names(line):
    names = programs_in(["sh", "-c", line])
    assert names
    assert all(map(NAME.fullmatch, names))
