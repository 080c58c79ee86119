"""Real coding agents, unchanged, against the scripted model."""

import subprocess

import pytest

from replay import load

from coding_agents import Codex, with_only_loopback
from harness import replay
from scripted_model import say


def stubborn(seen):
    return [say("Done.") if len(seen.steps) == 4 else Codex.shell("echo ran >> runs.txt; cat missing.txt")]


@pytest.mark.outside
@with_only_loopback(Codex.install)
def test_codex_is_recorded_over_http_and_spiral_sees_its_failures(model, internet, monkeypatch, tmp_path):
    codex, model.brain = Codex(monkeypatch, tmp_path / "home"), stubborn
    command = codex.command("Read the file.", f"{internet.serve(model)}/v1")

    def run(*options):
        return replay([*options, "--model-host", "model.test", "--", *command], stdin=subprocess.DEVNULL)

    assert "Reconnecting" not in run("record", "-o", "run.jsonl", "--workspace", ".").stderr
    recorded, (log,) = load("run.jsonl"), map(load, codex.logs())
    setup = recorded.turns[0].setup
    assert "exec" in setup.tools
    assert setup.system.startswith("You are Codex")
    for each in (recorded, log):
        assert [call.went_wrong for call in each.calls] == [True] * 4
    assert [turn.usage for turn in log.turns] == [turn.usage for turn in recorded.turns]

    run("record", "-o", "guarded.jsonl", "--guard", "spiral")
    assert [action.action for action in load("guarded.jsonl").actions] == ["advise", "refuse", "refuse"]
    assert "exec has failed in this way before" in model.seen[-1].results[1]
    assert (tmp_path / "work" / "runs.txt").read_text().count("ran") == 4 + 2

    calls = len(model.seen)
    run("fork", "run.jsonl", "-o", "fork.jsonl", "--at", "4", "--tools", "skip")
    assert [len(seen.steps) for seen in model.seen[calls:]] == [3, 4]
    assert set(internet.asked) == {"CONNECT model.test:443"}
