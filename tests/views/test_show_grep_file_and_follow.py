"""show --grep, --file and --follow, and runs that are still being recorded."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import replay
from replay.cassette.writer import CassetteWriter
from replay.model.entries import Ending, File, Header, Result, Snapshot
from replay.model.turns import ToolCall, Turn

from fake_model import failure
from harness import HOSTILE, SPIRAL, as_json, message_list, refusal, report
from talk import agent, retrying, script

CONTROLS = set("\x1b\x07\u202e\x9b")


def turn(number, text="", **fields):
    return Turn(number, text=text, calls=(ToolCall("read", {"path": "a"}, f"id{number}", number),), **fields)


def writing(*entries, path="run.jsonl", force=False):
    writer = CassetteWriter(Path(path), Header(workspace="/project"), force)
    for entry in entries:
        writer.write(entry)
    return writer


def test_grep_looks_in_every_part_of_a_turn():
    first = turn(1, "one\na needle\nthree", prompt="needle?", thinking="needles")
    third = Turn(3, calls=(ToolCall("write", {"text": 'x\nsay "needle"'}, "id", 3),))
    writing(first, Result(1, 0, "hay\r\nneedle\r\n"), turn(2), third).close()
    document = as_json("show run.jsonl --grep needle")
    assert [each["turn"] for each in document["turns"]] == [1, 3]
    assert [(each["where"], each["line"]) for each in document["matches"]] == [
        ("prompt", "needle?"),
        ("thinking", "needles"),
        ("text", "a needle"),
        ("result", "needle"),
        ("call", r'write(text="x\nsay \"needle\"")'),
    ]
    assert "3 call: say" in report(["show", "run.jsonl", "--grep", '^say "needle"$']).stdout


def test_grep_says_when_it_finds_nothing():
    writing(*map(turn, (1, 2, 3))).close()
    assert report("show run.jsonl --grep pin").stdout == "Found in none of 3 turns.\n"


def test_grep_keeps_a_far_match_in_sight_and_as_text():
    shown = report(["show", message_list(["x" * 5000 + HOSTILE]), "--grep", "alert"]).stdout
    assert "alert(1)" in shown
    assert len(shown) < 250
    assert not set(shown) & CONTROLS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grep (", "--grep '(' is no regular expression"),
        ("--grep a --turn 1", "--grep and --turn do not go together"),
        ("--follow --json", "--follow and --json do not go together"),
        ("--file a", "has no workspace"),
    ],
)
def test_a_show_option_that_cannot_work_gets_one_message(options, message):
    assert message in refusal(f"show {message_list(['Hi.'])} {options}")


@pytest.fixture
def changing_file():
    states = [File(b"old\n"), File(HOSTILE.encode()), File(HOSTILE.encode(), True), None]
    snapshots = [Snapshot(number, {"src/a": file, f"b{number}": File(b"")}) for number, file in enumerate(states)]
    writing(*map(turn, (1, 2, 3, 4)), *snapshots, Snapshot(4, {}, "too big")).close()


def test_a_files_changes_are_shown_as_text_with_the_turns_that_were_not_kept(changing_file):
    shown = report("show run.jsonl --file src/a").stdout
    assert "-old" in shown
    assert "turn 4 were not kept" in shown
    assert not set(shown) & CONTROLS


@pytest.mark.parametrize("path", ["./src/a", "src//a", "/project/src/a"])
def test_a_file_is_found_by_any_spelling_of_its_path(changing_file, path):
    assert report(f"show run.jsonl --file {path}").stdout == report("show run.jsonl --file src/a").stdout


def test_each_change_to_a_file_is_named_by_its_kind(changing_file):
    changes = as_json("show run.jsonl --file src/a")["changes"]
    assert [each["diff"].split("\n")[0] for each in changes] == [
        "src/a: changed",
        "src/a: changed (made executable)",
        "src/a: deleted",
    ]


def test_a_file_that_never_changed_says_so(changing_file):
    assert "never changed" in report("show run.jsonl --file b0").stdout


@pytest.mark.parametrize(("path", "hint"), [("a", "Did you mean src/a?"), ("src", "a folder"), ("zzz", "no file in")])
def test_a_file_that_is_not_in_the_workspace_gets_a_hint(path, hint):
    writing(Snapshot(0, {"src/a": File(b"")})).close()
    assert hint in refusal(f"show run.jsonl --file {path}")


def test_a_running_recording_is_not_cut_off():
    writer = writing(turn(1))
    with Path("run.jsonl").open("ab") as file:
        file.write(b'{"line":3,"ki')
    shown = report("show run.jsonl").output
    assert "still being recorded" in shown
    assert not re.search("cut off|torn", shown)
    assert [as_json("show run.jsonl")[key] for key in ("running", "finished")] == [True, False]
    writer.close()
    assert "cut off" in report("show run.jsonl").stdout


@contextmanager
def started(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, text):
    assert any(text in line for line in process.stdout), f"it ended without {text!r}"


def following():
    return started("-m", "replay", "show", "run.jsonl", "--follow")


def test_follow_prints_each_entry_as_it_comes_and_says_if_the_run_is_not_kept():
    Path("run.jsonl").write_bytes(SPIRAL.read_bytes())
    writer = writing(turn(1), force=True)
    with following() as follower:
        read_until(follower, '1 read(path="a")')
        writer.write(Result(1, 0, "Error: gone"))
        read_until(follower, "FAILED Error: gone")
        writer.write(turn(2, HOSTILE))
        writer.write(Ending("finished"))
        writer.discard()
        rest = follower.stdout.read()
        assert follower.wait() == 0
    assert "2 turns, 2 tool calls (1 failed)" in rest
    assert "does not hold this run" in rest
    assert "gone" not in rest
    assert "<script>" in rest
    assert not set(rest) & CONTROLS


def test_follow_ends_when_the_recorder_is_killed():
    code = "import replay\nwith replay.record('run.jsonl'):\n print('begun', flush=True)\n input()"
    with started("-c", code) as recorder:
        read_until(recorder, "begun")
        with following() as follower:
            read_until(follower, "being recorded")
            recorder.kill()
            assert "cut off" in follower.stdout.read()
    assert "cut off" in report("show run.jsonl").stdout


def test_follow_shows_a_run_that_is_over():
    assert report(["show", SPIRAL, "--follow"]).stdout == report(["show", SPIRAL]).stdout


def test_follow_shows_a_forks_calls_edits_failures_and_refusals(model):
    model.brain = script("bad", "a")
    with replay.record("parent.jsonl"):
        agent()
    troubles = [failure(529, {"retry-after-ms": 1})]
    model.brain = lambda seen: troubles.pop() if troubles else retrying(seen)
    with following() as follower:
        with replay.fork("parent.jsonl", output="run.jsonl", tools="live", guards="no-retry", say={2: "Hurry."}):
            read_until(follower, "being recorded")
            agent()
        shown = follower.stdout.read()
    for text in ("Go.", 'read(path="bad")', "live from here", "a model call failed", "Hurry.", "no-retry", "Done."):
        assert text in shown


def test_follow_heads_each_change_of_conversation():
    writer = writing(turn(1))
    with following() as follower:
        read_until(follower, '1 read(path="a")')
        writer.write(turn(2, conversation=2))
        writer.write(Result(1, 0, "late"))
        writer.close()
        shown = follower.stdout.read()
    assert re.search(r'conversation 2\n.*2 read.*\n.*turn 1, read\(path="a"\) .*late', shown), shown
