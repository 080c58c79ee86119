"""Importing files and folders: every form, foreign files, damage, and names that clash."""

import gzip
import json
from pathlib import Path

import pytest

import replay
from replay.cassette.writer import write_run
from replay.model.turns import Setup

from harness import DATA, SPIRAL, as_json, edit, message_list, needs_data, refusal, report
from made_up_logs import (
    INDEX,
    LS,
    SAMPLES,
    compacted,
    gemini_history,
    mini_1,
    saved,
    simulation,
    with_info,
    with_subagents,
)


def story(run):
    return [(turn.text, [(call.name, call.args, call.result) for call in turn.calls]) for turn in run.turns]


@pytest.fixture
def foreign_file():
    Path("runs").mkdir()
    Path("runs/notes.txt").write_text("Hello.")
    message_list([[("read", {}, "ok")]], "runs/one.json")


def test_a_foreign_file_is_told_which_formats_are_read(foreign_file):
    assert "tau-bench and tau2 results, logs of Claude Code, Codex" in refusal("show runs/notes.txt")


@pytest.mark.parametrize("command", ["backtest runs", "import runs -o out"])
def test_a_foreign_file_in_a_folder_is_skipped_and_named(foreign_file, command):
    done = report(command)
    assert "skipped runs/notes.txt" in done.stderr
    assert "kipped 1 file" in done.stdout


def test_nothing_is_overwritten_without_force():
    Path("taken").write_text("mine")
    report(["import", SPIRAL, "-o", "."])
    for command in (
        f"export {SPIRAL} --to vcr -o taken",
        f"show {SPIRAL} --html taken",
        f"play {SPIRAL} -o taken",
        f"import {SPIRAL} -o .",
    ):
        assert "--force" in refusal(command)
    assert "is also the input" in refusal(f"show {SPIRAL.name} --html {SPIRAL.name} --force")
    assert Path("taken").read_text() == "mine"


def test_a_file_with_no_requests_cannot_be_forked_with_an_agent():
    message_list([[("read", {}, "ok")]])
    assert "no raw requests" in refusal("fork messages.json --tools live -- true")
    assert "--to messages" in refusal("export messages.json --to vcr -o out")


@needs_data
def test_a_file_of_many_runs_needs_the_number_of_one_that_it_has():
    path = DATA / "runs" / "tau2-bench" / "ft-gpt-4.1_telecom.json"
    assert "pick one" in refusal(["show", path])
    assert "there is no #999" in refusal(["show", f"{path}#999"])


@needs_data
def test_one_run_of_many_is_imported_whole_and_shown_briefly():
    path = DATA / "runs" / "tau2-bench" / "ft-gpt-4.1_telecom.json"
    report(["import", f"{path}#35", "-o", "."])
    original, imported = replay.load(f"{path}#35"), replay.load("ft-gpt-4.1_telecom-035.jsonl")
    assert (imported.turns, imported.solved, imported.cut_off) == (original.turns, False, True)
    assert len(report(["show", f"{path}#35"]).stdout.splitlines()) < 20


def test_import_names_each_damaged_file_and_goes_on():
    Path("runs").mkdir()
    for name in "abc":
        message_list([[("read", {}, "ok")]], f"runs/{name}.json")
    Path("runs/a.json").write_text(Path("runs/a.json").read_text()[:150])
    edit("runs/c.json", '"assistant"', '"robot"')
    done = report("import runs missing.json -o out", 2)
    assert done.stdout == "Wrote 1 cassette to out. 3 files could not be read.\n"
    causes = ["runs/a.json: it is cut short", "runs/c.json, message 2: the role", "missing.json cannot be read"]
    assert all(cause in line for cause, line in zip(causes, done.stderr.splitlines(), strict=True))
    assert story(replay.load("out/b.jsonl")) == story(replay.load("runs/b.json"))
    damaged = as_json("import runs -o again", 2)["damaged_files"]
    assert [each["file"] for each in damaged] == ["runs/a.json", "runs/c.json"]


def test_import_gives_files_of_one_name_a_cassette_each():
    for path in ("runs/1/run.json", "runs/2/run-2.json", "runs/3/run.json", "runs/4/run.json"):
        Path(path).parent.mkdir(parents=True)
        message_list([path], path)
    assert as_json("import runs -o .")["cassettes"] == ["run.jsonl", "run-2.jsonl", "run-3.jsonl", "run-4.jsonl"]
    assert replay.load("run-3.jsonl").turns[0].text == "runs/3/run.json"


def test_import_keeps_a_change_of_instructions_in_mid_conversation():
    turns = tuple(replay.Turn(number, setup=Setup(system=system)) for number, system in enumerate("aab", 1))
    write_run(replay.Run(turns), Path("run.jsonl"))
    assert [turn.setup.system for turn in replay.load("run.jsonl").turns] == ["a", "a", "b"]


FORMS = {
    "ours.jsonl": lambda: [json.loads(line) for line in SPIRAL.read_text().splitlines()],
    "one.traj.json": lambda: with_info(mini_1(LS, "```sh\nls\n```"), "LimitsExceeded") | {"instance_id": "t"},
    "two.traj.json": lambda: json.loads((SAMPLES / "mini-2-text.traj.json").read_text()),
    "responses.traj.json": lambda: json.loads((SAMPLES / "mini-2-responses.traj.json").read_text()),
    "atif.json": with_subagents,
    "tau.json": lambda: [{"task_id": 1, "reward": 1, "traj": mini_1(LS)}],
    "tau2.json": lambda: INDEX | {"simulations": [simulation("x")]},
    "claude.jsonl": lambda: compacted({"agentId": "a1"}),
    "lines.jsonl": lambda: [{"messages": mini_1(LS), "solved": False, "task": "t", "model": "m"}],
    "gemini.json": gemini_history,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_the_same_gzipped_and_imported(name):
    plain = replay.load(saved(FORMS[name](), name))
    assert plain.turns
    Path(f"{name}.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + Path(name).read_bytes().replace(b"\n", b"\r\n")))
    (imported,) = as_json(f"import {name}.gz -o out")["cassettes"]
    assert imported == f"out/{Path(name).stem}.jsonl"
    for run in map(replay.load, (f"{name}.gz", imported)):
        assert (run.turns, run.solved, run.task, run.cut_off) == (plain.turns, plain.solved, plain.task, plain.cut_off)
