"""An agent in Node, whose tools no hook can hold."""

import shutil
from pathlib import Path

import pytest

from environments import node_modules_with
from harness import ROOT, as_json, replay, report
from scripted_model import call, say


def writing(seen):
    """Writes a file in each of 59 turns. From turn 50, it also counts them."""
    turn = len(seen.steps) + 1
    if turn == 60:
        return [say("Done.")]
    return [call("bash", command=f'echo {turn} >> "$RAN_LOG"; touch file-{turn}; ls file-* | wc -l')]


@pytest.fixture
def log(model, tmp_path, monkeypatch):
    """Installs an agent on Vercel's AI SDK beside the working folder. Gives the file that its commands write to."""
    (tmp_path / "node_modules").symlink_to(node_modules_with("ai", "@ai-sdk/anthropic", "@ai-sdk/openai", "zod"))
    shutil.copy(ROOT / "tests" / "agents" / "with_vercel.mjs", tmp_path)
    monkeypatch.setenv("RAN_LOG", str(tmp_path / "ran.log"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{model.url}/v1")  # this SDK adds no version
    return tmp_path / "ran.log"


@pytest.mark.outside
@pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-chat"])
def test_a_node_agent_is_forked_at_turn_50_of_60(model, provider, tmp_path, log):
    model.brain, command = writing, f"-- node {tmp_path}/with_vercel.mjs {provider}"
    replay(f"record -o ../run.jsonl --workspace . {command}")
    for file in [log, *Path().glob("file-*")]:
        file.unlink()
    assert replay(f"fork ../run.jsonl --at 50 --tools skip -o ../fork.jsonl {command}").stdout == "Done.\n"
    assert log.read_text().split() == [str(turn) for turn in range(50, 60)]
    turns = as_json("show ../fork.jsonl")["turns"]
    assert (len(turns), {turn["conversation"] for turn in turns}) == (60, {1})
    assert turns[49]["calls"][0]["result"].strip() == "50"
    report("diff ../run.jsonl ../fork.jsonl")
    assert "exactly as recorded" in replay(f"play ../fork.jsonl --tools live {command}").stderr
    assert not list(Path().iterdir())


@pytest.mark.outside
@pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-chat"])
def test_a_streaming_node_agent_is_stopped_by_spiral(model, provider, tmp_path, log):
    command = f"-- node {tmp_path}/with_vercel.mjs {provider}"
    model.brain = lambda seen: [call("bash", command='echo x >> "$RAN_LOG"; echo no such file; exit 1')]
    replay(f"record -o ../guarded.jsonl --guard spiral {command} --stream", 3)
    assert log.read_text().split() == ["x", "x"]
