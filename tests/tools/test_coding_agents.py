"""Real coding agents, unchanged and with no flag of ours to discover, against the scripted model."""

import json
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from replay import load

from coding_agents import AGENTS, Codex, with_only_loopback
from harness import as_json, replay
from scripted_model import say

TASK = "Read the report of 2026-03-12."
STEPS = 4
# Hours from UTC. These zones are over a day apart, so they never have the same date.
FIRST_DAY, LATER_DAY = -12, 14


class Project:
    """A git repository in which an agent fails four times over. Each time, it writes inside the folder and outside."""

    def __init__(self, agent, model, monkeypatch, outside):
        self.agent, self.model, self._monkeypatch = agent, model, monkeypatch
        self._effects = outside / "effects.txt"
        self._effects.touch()
        model.brain = self._stubborn
        Path("notes.txt").write_text("Notes\n")
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Begin"]):
            subprocess.run(["git", *words], check=True)

    def _stubborn(self, seen):
        command = f"echo ran >> {self._effects}; echo ran >> notes.txt; cat missing.txt"
        return self.agent.aside(seen) or [say("Done.") if len(seen.steps) == STEPS else self.agent.shell(command)]

    def run(self, options, hours, task=TASK, status=0):
        """Gives what was printed, the side effects outside the folder, and the task's calls that reached the model."""
        self._monkeypatch.setenv("TZ", f"Etc/GMT{-hours:+}")
        self._effects.write_text("")
        self.model.seen.clear()
        days = [today(hours)]
        command = self.agent.command(task, self.model.url)
        done = replay([*options.split(), "--", *command], status, stdin=subprocess.DEVNULL)
        days.append(today(hours))  # midnight may have passed
        seen = [each for each in self.model.seen if not self.agent.aside(each)]
        if seen and options.startswith("record"):
            assert any(each in json.dumps(seen[0].body) for day in days for each in self.agent.spellings(day))
        return done.stdout + done.stderr, self._effects.read_text().count("ran"), seen


def today(hours):
    return datetime.now(timezone(timedelta(hours=hours))).date()


@pytest.mark.outside
@pytest.mark.parametrize("kind", AGENTS)
@with_only_loopback()
def test_a_coding_agent_is_recorded_played_forked_guarded_and_compared(kind, model, monkeypatch, tmp_path):
    project = Project(kind(monkeypatch, tmp_path / "home"), model, monkeypatch, tmp_path)

    printed, effects, seen = project.run("record -o run.jsonl --workspace .", FIRST_DAY)
    assert "Reconnecting" not in printed
    assert (effects, len(seen)) == (STEPS, STEPS + 1)
    recorded = load("run.jsonl")
    assert [call.went_wrong for call in recorded.calls] == [kind.tells_status] * STEPS
    notes = Path("notes.txt").read_text()
    if log := project.agent.own_log():
        logged = load(log)
        with_tools = [turn for turn in recorded.turns if turn.setup.tools]
        assert [(turn.text, turn.usage) for turn in logged.turns] == [(turn.text, turn.usage) for turn in with_tools]
        assert [(call.signature, call.result) for call in logged.calls] == [
            (call.signature, call.result) for call in recorded.calls
        ]

    printed, effects, seen = project.run("play run.jsonl", LATER_DAY)
    assert f"Played {len(recorded.turns)} of {len(recorded.turns)} turns" in printed
    assert (effects, model.seen, Path("notes.txt").read_text()) == (0, [], notes)

    printed, effects, seen = project.run("play run.jsonl", LATER_DAY, TASK.replace("12", "13"), 1)
    assert "of 2026-03-13" in printed
    assert effects == 0

    last_call = recorded.calls[-1].turn
    printed, effects, seen = project.run(f"fork run.jsonl -o fork.jsonl --at {last_call}", LATER_DAY)
    assert (effects, [len(each.steps) for each in seen]) == (1, [STEPS - 1, STEPS])
    assert Path("notes.txt").read_text() == notes
    assert as_json("diff run.jsonl fork.jsonl")["same"]

    printed, effects, seen = project.run("record -o guarded.jsonl --guard spiral", LATER_DAY)
    assert [action.action for action in load("guarded.jsonl").actions] == ["advise", "refuse", "refuse"]
    assert ("has failed in this way" if kind.tells_status else "has given this result") in seen[-1].results[1]
    assert effects == 2
    assert as_json("diff run.jsonl guarded.jsonl", 1)["kind"] == "guard"


@pytest.mark.outside
@with_only_loopback(Codex.install)
def test_codex_is_recorded_over_https_as_its_own_log_has_it(model, internet, monkeypatch, tmp_path):
    codex = Codex(monkeypatch, tmp_path / "home")
    Project(codex, model, monkeypatch, tmp_path)
    command = codex.command(TASK, internet.serve(model))
    replay(["record", "-o", "run.jsonl", "--model-host", "model.test", "--", *command], stdin=subprocess.DEVNULL)

    recorded, (log,) = load("run.jsonl"), map(load, codex.logs())
    assert "exec" in recorded.turns[0].setup.tools
    assert [call.went_wrong for call in log.calls] == [True] * STEPS
    assert [turn.usage for turn in log.turns] == [turn.usage for turn in recorded.turns]
    assert set(internet.asked) == {"CONNECT model.test:443"}
