"""The agent as a command: exit statuses, bad input, progress and the disk."""

import json
import os
import re
import resource
from pathlib import Path

import pytest

from replay.apis.network_variables import CLIENT_BUNDLES, NODE_EXTRAS, TOOL_BUNDLES

from harness import BARE_AGENT, as_json, refusal, replay, report
from talk import endless, script, stubborn

AGENT = f"python {BARE_AGENT}"


def test_a_stop_gives_status_3_and_its_play_gives_0(model):
    model.brain = stubborn
    assert (
        "no-retry stopped the run at turn 4" in replay(f"record -o stopped.jsonl --guard no-retry -- {AGENT}", 3).stderr
    )
    replay(f"play stopped.jsonl --tools live -- {AGENT}")


def test_record_and_play_pass_on_the_commands_own_status(model):
    model.brain = script("a")
    crash = ["--", "python", "-c", "import bare_agent as a; a.loop(a.run_tool); raise SystemExit(7)"]
    assert as_json(["record", "-o", "seven.jsonl", *crash], 7)["command_status"] == 7
    assert as_json(["play", "seven.jsonl", "--tools", "live", *crash], 7)["diverged"] is None


def test_a_run_with_no_captured_call_fails_and_keeps_the_old_file():
    Path("run.jsonl").write_text("precious")
    assert "--force" in refusal("record -o run.jsonl -- true")
    assert "Nothing came to the proxy" in replay("record -o run.jsonl --force -- true", 1).stderr
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_a_command_that_fails_before_any_call_is_named_as_the_likely_cause():
    assert "The command failed with status 1, so read its own output first" in replay("record -- false", 1).stderr


def test_the_default_name_is_fresh(model):
    model.brain = script()
    names = {as_json(f"record -- {AGENT}")["cassette"] for _ in range(2)}
    assert names == set(map(str, Path("cassettes").iterdir()))
    assert len(names) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("record -- no-such-program", "'no-such-program' is not found"),
        (f"record --upstream http://127.0.0.1:1 -- {AGENT}", "cannot be reached"),
        (f"record --upstream localhost:80 -- {AGENT}", "is no base URL"),
        (f"record -o /dev/full -- {AGENT}", "No space left on device"),
        (f"record -o /dev/null/run.jsonl -- {AGENT}", "cannot be written"),
        (f"record --workspace gone -- {AGENT}", "no such folder"),
        ("record", "Missing argument"),
        ("show gone.jsonl", "gone.jsonl cannot be read: No such file"),
        ("show . ", "Is a directory"),
        ("show x --colour", "No such option"),
        ("shw", "No such command"),
    ],
)
def test_bad_input_gets_one_line_before_anything_is_spent(model, command, message):
    assert message in refusal(command)
    assert (model.seen, list(Path().iterdir())) == ([], [])


def test_an_unreachable_upstream_from_the_environment_is_named_and_leaves_no_file():
    assert (
        "http://127.0.0.1:1 cannot be reached" in replay(f"record -o run.jsonl -- {AGENT}", 2).stderr.splitlines()[-1]
    )
    assert not Path("run.jsonl").exists()


def test_a_disk_that_fills_up_ends_the_run(model, monkeypatch):
    for name in (*CLIENT_BUNDLES, *TOOL_BUNDLES, NODE_EXTRAS):
        monkeypatch.setenv(name, os.devnull)  # so that there is room for the proxy's copies
    monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)  # coverage would find the disk full too
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or Python leaves cut-off bytecode for later runs
    model.brain = endless
    done = replay(
        f"record -o run.jsonl -- {AGENT}", 2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    )
    assert "run.jsonl cannot be written" in done.stderr.splitlines()[-1]
    assert len(done.stdout.split()) <= len(as_json("show run.jsonl")["turns"]) >= len(model.seen) - 1


def test_an_agent_that_swallows_every_error_is_ended(model):
    model.brain = endless
    deaf = "import bare_agent as a, time\nwhile True:\n  try: a.loop(a.run_tool)\n  except Exception: time.sleep(0.1)"
    replay(["record", "-o", "run.jsonl", "--guard", "max-turns=1", "--", "python", "-c", deaf], 3)
    assert len(model.seen) == 1


def test_a_tool_that_prints_the_whole_environment_plays(model, monkeypatch):
    model.brain = script("a")
    agent = ["--", "python", "-c", "import bare_agent as a, subprocess as s; a.loop(lambda *_: s.getoutput('env'))"]
    replay(["record", "-o", "run.jsonl", *agent])
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert json.loads(replay(["play", "run.jsonl", "--json", "--tools", "live", *agent]).stdout)["turns"] == 2
    assert "ANTHROPIC_API_KEY=[REDACTED:ANTHROPIC_API_KEY]" in report("show run.jsonl --turn 1").stdout


def test_keep_going_passes_a_recorded_stop_and_keeps_the_commands_status(model):
    model.brain = stubborn
    replay(f"record -o run.jsonl --guard max-turns=2 -- {AGENT}", 3)
    crash = ["--", "python", "-c", "import bare_agent as a; a.loop(a.run_tool); raise SystemExit(7)"]
    assert (
        as_json(["play", "run.jsonl", "--guard", "no-retry", "--keep-going", "--tools", "live", *crash], 7)["turns"]
        == 2
    )


def test_a_guard_that_prints_does_not_spoil_json(model):
    Path("loud.py").write_text("import replay\nclass Loud(replay.Guard):\n  def after_turn(self, turn): print('hello')")
    model.brain = script()
    assert as_json(f"record -o run.jsonl --guard loud.py:Loud -- {AGENT}")["turns"] == 1
    assert as_json("backtest run.jsonl --guard loud.py:Loud")["runs"] == 1


def test_progress_gives_each_turn_with_its_call_and_the_cost_so_far(model):
    model.brain = script("a", "b")
    said = replay(f"record --progress --price 1000/1000 -- {AGENT}").stderr
    lines = re.findall(r"turn (\d) \| (.*) \| cost so far: \$([\d.]+)", said)
    assert [line[:2] for line in lines] == [("1", 'read(path="a")'), ("2", 'read(path="b")'), ("3", "no call")]
    assert float(lines[0][2]) < float(lines[1][2]) < float(lines[2][2])
    assert "so far" not in replay(f"record -- {AGENT}").stderr


RETRYING = """
import bare_agent
while True:
    try:
        bare_agent.loop(bare_agent.run_tool)
    except OSError:
        print("failed", flush=True)
"""


def test_an_agent_that_starts_again_after_a_stop_is_ended_and_our_message_comes_last(model):
    model.brain = stubborn
    done = replay(["record", "--guard", "max-turns=2", "--", "python", "-c", RETRYING], 3)
    assert "max-turns" in done.stderr.splitlines()[-1]
    assert len(model.seen) == 2
