"""replay with the lowest version of each package that it declares."""

import json
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import brotli
import pytest

from replay import load

import fake_bedrock
from environments import new_environment
from fake_model import zstd
from harness import ROOT
from scripted_model import serving
from talk import retrying
from ui import serving_ui

pytestmark = pytest.mark.outside

TOOLING = ("test", "dev")  # extras that are not for users
ON_BEDROCK = """
import json, boto3, bare_agent
client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url="https://bedrock.test")
def ask(messages):
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 200, "messages": messages})
    return json.load(client.invoke_model(modelId="anthropic.claude-haiku-4-5", body=body)["body"])
bare_agent.ask = ask
bare_agent.loop(bare_agent.run_tool)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [listed for name, listed in project["optional-dependencies"].items() if name not in TOOLING]
    declared = list(chain(project["dependencies"], *extras))
    assert [each for each in declared if ">=" not in each.partition(";")[0]] == []
    return new_environment(tmp_path_factory.mktemp("lowest"), "--resolution", "lowest-direct", *declared, ROOT)


def compressed(seen):
    coding, compress = [("zstd", zstd.compress), ("br", brotli.compress)][len(seen.steps) % 2]

    def answer(handler):
        whole, _ = handler.forms(retrying(seen))
        handler.answer(200, compress(json.dumps(whole).encode()), {"content-encoding": coding})

    return answer


def test_they_record_guard_play_and_fork_through_tls_and_compression(python, model, internet, monkeypatch):
    def run(command, status=0):
        done = subprocess.run([python, "-m", "replay", *command.split()], capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
        return done.stdout

    monkeypatch.setenv("ANTHROPIC_BASE_URL", internet.serve(model))
    Path(".env").write_text("COLOUR=blue\n")
    Path(".gitignore").write_text("*.jsonl\n*.html\n")
    model.brain, agent = compressed, f"-- {python} {ROOT / 'tests' / 'agents' / 'compressing.py'}"

    run(f"record -o run.jsonl --hook run_tool --workspace . {agent}")
    run(f"record -o guarded.jsonl --guard no-retry --guard max-cost=1 {agent}")
    assert "refused" in model.seen[-1].results[1]
    calls = len(model.seen)
    run(f"play run.jsonl --ignore \\d+ms {agent}")
    run("play run.jsonl --guard spiral --expect acts")
    assert len(model.seen) == calls
    run(f"fork run.jsonl --guard no-retry --budget 1 -o fork.jsonl {agent}")
    run("fork run.jsonl --at 3 -o built-in.jsonl")
    assert [len(load(name).turns) for name in ("run.jsonl", "fork.jsonl", "built-in.jsonl")] == [6, 4, 6]

    run("diff run.jsonl fork.jsonl --html page.html", 1)
    assert "$0.00" in run("show run.jsonl")
    run("export run.jsonl --to vcr -o run.yaml")
    assert "Reading." in run("show run.yaml")
    with serving_ui(["run.jsonl"], replay=[python, "-m", "replay"]) as ui:
        assert "Reading." in ui.get("run", path=Path("run.jsonl").absolute()).text

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", fake_bedrock.ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", fake_bedrock.SECRET_KEY)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    Path("on_bedrock.py").write_text(ON_BEDROCK)
    with serving(bedrock := fake_bedrock.Model()):
        bedrock.brain = retrying
        internet.serve(bedrock, "bedrock.test")
        run(f"record -o signed.jsonl --guard no-retry --model-host bedrock.test -- {sys.executable} on_bedrock.py")
    assert "refused" in bedrock.seen[-1].results[1]  # so it was changed, and signed again
