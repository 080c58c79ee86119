"""The examples of the last released manual, run against today's code. tests/frozen/manual has them, page by page."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import anthropic
import pytest

import replay

from environments import FRAMEWORKS, python_with
from harness import ROOT, SPIRAL, report
from scripted_model import call, say
from talk import agent, failing, request_for, retrying, script, stubborn

MANUAL = ROOT / "tests" / "frozen" / "manual"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def example(page, number=0):
    return blocks(MANUAL / page, "python")[number]


def run_example(page, number=0, **names):
    exec(example(page, number), names := {"replay": replay} | names)
    return names


def commands_on(page):
    return re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(page.name for page in MANUAL.iterdir() if blocks(page, "console")))
def test_the_commands_still_run_and_end_as_they_did(model, page):
    for folder in ("cassettes", "examples"):
        shutil.copytree(ROOT / folder, folder)
    for command, shown in commands_on(MANUAL / page):
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        finds_a_difference = command.startswith("replay diff") or "Diverged at" in shown
        assert done.returncode == (1 if finds_a_difference else 0), done.stdout + done.stderr


def test_a_block_is_recorded_and_read(model):
    model.brain = script("a", "b", "c")
    with anthropic.Anthropic() as client:
        names = run_example("recording.md", client=client, run_tool=failing, run_agent=lambda: agent(client=client))
    assert names["run"].turns[2].calls[0].result == "the text of c"


def test_a_block_is_forked_with_edits(model):
    model.brain = script(*(f"a{turn} b{turn}" for turn in range(18)))
    with replay.record("run.jsonl", hooks=[failing]):
        agent()
    run_example("edits.md", run_agent=agent, failing=failing)
    assert model.seen[-1].steps[33][1] == {"path": "app.py"}
    assert model.seen[-1].prompts[-1] == "Run the tests first."


def test_a_guard_of_ones_own_refuses_a_call():
    Path("my_guards.py").write_text(example("guards.md"))
    assert "turn 5: " in report(f"play {SPIRAL} --guard my_guards.py:NoShell --expect acts").stdout
    refusal = replay.actions(SPIRAL, runpy.run_path("my_guards.py")["NoShell"])[0]
    assert (refusal.turn, refusal.message) == (5, "The shell is not allowed.")


def test_the_two_tests_are_recorded_and_played(model, pytester):
    def brain(seen):
        done = len(seen.steps) == 5 or any("refused" in result for result in seen.results)
        return [say("1042")] if done else [call("read", path="bad" if seen.steps else "good")]

    model.brain = brain
    start = "import pytest, talk\ndef run_tool(name, args): return talk.failing(name, args)\n"
    start += "def run_agent(): return talk.agent(run_tool)[-1][0]\n"
    Path("cassettes").mkdir()
    with replay.record("cassettes/spiral.jsonl", hooks=[failing]):
        agent()
    pytester.makepyfile(start + example("playing.md"))
    pytester.runpytest_inprocess("--replay-mode=record", "-k", "invoice").assert_outcomes(passed=1)
    asked = len(model.seen)
    pytester.runpytest_inprocess().assert_outcomes(passed=2)
    assert len(model.seen) == asked


def test_guards_end_a_loop_on_the_sdk(model):
    model.brain = stubborn
    request = request_for("anthropic", [{"role": "user", "content": "Go."}])
    with anthropic.Anthropic() as client, pytest.raises(replay.Stopped, match="spiral"):
        run_example("ship.md", 1, client=client, request=request, run_tool=failing)


def test_a_referee_ends_any_other_loop():
    history = []
    with pytest.raises(replay.Stopped, match="spiral"):
        run_example("ship.md", 2, history=history, ask_model=lambda _: [("read", {"path": "bad"})], run_tool=failing)
    assert history[0] == "ERROR: try again\n"


def in_framework(code):
    start = f"import sys; sys.path.append({str(ROOT)!r}); sys.path += {[str(Path(anthropic.__file__).parents[1])]}\n"
    start += "import replay\ndef read(path: str):\n    'Read a file.'\n    return 'ERROR: try again'\n"
    done = subprocess.run([python_with(*FRAMEWORKS), "-c", start + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.outside
def test_langchain_is_guarded(model):
    model.brain = stubborn
    start = "model, tools = 'anthropic:claude-haiku-4-5', [read]\n"
    printed = in_framework(start + example("ship.md") + example("walkthrough.md"))
    assert re.match(r"\d+ spiral ", printed.splitlines()[-1])


@pytest.mark.outside
def test_a_gemini_client_is_recorded(model):
    model.brain = retrying
    in_framework("from google import genai\n" + example("providers.md"))
    assert replay.load("run.jsonl").calls[0].result == "ERROR: try again"
