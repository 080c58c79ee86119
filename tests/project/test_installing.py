"""replay as a user installs it, outside the checkout."""

import json
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import pytest

import replay

from environments import new_environment
from fake_model import zstd
from harness import BARE_AGENT, ROOT
from talk import retrying
from ui import serving_ui

outside = pytest.mark.outside
TOOLING = ("test", "dev")  # extras that are not for users


@outside
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_runs_its_commands_and_serves_its_pages(model, source):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT], check=True)
    python = new_environment(Path("env"), next(Path().glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}")
    model.brain = retrying
    for command, status in (
        (f"record -o run.jsonl --hook run_tool -- {python} {BARE_AGENT}", 0),
        ("play run.jsonl --guard no-retry --expect acts", 0),
        (f"fork run.jsonl --guard no-retry -o fork.jsonl -- {python} {BARE_AGENT}", 0),
        ("diff run.jsonl fork.jsonl --html page.html", 1),
    ):
        assert subprocess.run(["env/bin/replay", *command.split()]).returncode == status
    assert "a guard acted" in Path("page.html").read_text()
    with serving_ui([ROOT / "cassettes"], replay=["env/bin/replay"]) as ui:
        ui.once_it_says("6 runs")
        assert "Spiral" in ui.get("run", path=ROOT / "cassettes" / "invoices-spiral.jsonl").text
        assert [ui.get(name).status for name in ("main.js", "marking.js", "style.css")] == [200] * 3


# Its requests are compressed, as Codex's are.
COMPRESSING_AGENT = """
import json, os, sys, urllib.request
import bare_agent
if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

def ask(messages):
    body = zstd.compress(json.dumps({"model": "claude-haiku-4-5", "max_tokens": 200, "messages": messages}).encode())
    url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"content-encoding": "zstd"}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        return json.load(response)

def run_tool(name, args):
    with open("notes.txt", "a") as notes:
        notes.write("One more line.\\n" * 100)
    return bare_agent.run_tool(name, args)

bare_agent.ask = ask
bare_agent.loop(run_tool)
"""


def zstd_answers(seen):
    def answer(handler):
        whole, _ = handler.forms(retrying(seen))
        handler.answer(200, zstd.compress(json.dumps(whole).encode()), {"content-encoding": "zstd"})

    return answer


@outside
def test_the_lowest_versions_that_we_declare_record_guard_play_and_fork(model):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [listed for name, listed in project["optional-dependencies"].items() if name not in TOOLING]
    declared = list(chain(project["dependencies"], *extras))
    assert [each for each in declared if ">=" not in each.partition(";")[0]] == []
    python = new_environment(Path("../env").absolute(), "--resolution", "lowest-direct", *declared, ROOT)
    Path("agent.py").write_text(COMPRESSING_AGENT)
    Path(".env").write_text("COLOUR=blue\n")
    Path(".gitignore").write_text("*.jsonl\n*.html\n")
    model.brain, agent = zstd_answers, f"-- {python} agent.py"

    def run(command, status=0):
        done = subprocess.run([python, "-m", "replay", *command.split()], capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
        return done.stdout

    run(f"record -o run.jsonl --hook run_tool --workspace . {agent}")
    run(f"record -o guarded.jsonl --guard no-retry --guard max-cost=1 {agent}")
    assert "refused" in model.seen[-1].results[1]
    calls = len(model.seen)
    run(f"play run.jsonl --ignore \\d+ms {agent}")
    run("play run.jsonl --guard spiral --expect acts")
    assert len(model.seen) == calls
    run(f"fork run.jsonl --guard no-retry --budget 1 -o fork.jsonl {agent}")
    run("fork run.jsonl --at 3 -o built-in.jsonl")
    assert [len(replay.load(name).turns) for name in ("run.jsonl", "fork.jsonl", "built-in.jsonl")] == [6, 4, 6]
    run("diff run.jsonl fork.jsonl --html page.html", 1)
    assert "$0.00" in run("show run.jsonl")
    run("export run.jsonl --to vcr -o run.yaml")
    assert "Reading." in run("show run.yaml")
