"""replay as a user installs it, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from environments import new_environment
from harness import BARE_AGENT, ROOT
from talk import retrying
from ui import serving_ui

outside = pytest.mark.outside
QUESTION = '{"model": "scripted", "max_tokens": 200, "messages": [{"role": "user", "content": "Go."}]}'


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
    Path("ask.mjs").write_text(f'await fetch("{model.url}/v1/messages", {{method: "POST", body: {QUESTION!r}}});')
    subprocess.run(["env/bin/replay", "record", "-o", "node.jsonl", "--", "node", "ask.mjs"], check=True)
    assert "a guard acted" in Path("page.html").read_text()
    with serving_ui([ROOT / "cassettes"], replay=["env/bin/replay"]) as ui:
        ui.once_it_says("7 runs")
        assert "Spiral" in ui.get("run", path=ROOT / "cassettes" / "invoices-spiral.jsonl").text
        assert [ui.get(name).status for name in ("main.js", "marking.js", "style.css")] == [200] * 3
