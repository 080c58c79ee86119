"""A cassette of each format opens, plays and forks. These are hooked, guarded and streamed, and have a workspace."""

import hashlib
import json
from pathlib import Path

import pytest

from replay import load
from replay.model.entries import Snapshot

from harness import ROOT, as_json, lines_of, replay, report
from talk import APIS, retrying

FORMATS = ROOT / "tests" / "frozen"
# What `contents_of` gave for each sample of formats 1 and 2, under the release that wrote format 2 (ceb7787).
AS_RELEASED = json.loads((FORMATS / "as-released.json").read_text())

every_sample = pytest.mark.parametrize(("version", "api"), [(version, api) for version in (1, 2, 3) for api in APIS])


def sample(version, api):
    return FORMATS / f"format-{version}-{api}.jsonl"


def agent_on(api):
    return ["--", "python", FORMATS / "agent.py", api]


def contents_of(path):
    run = load(path)
    turns = [[turn.number, turn.conversation, turn.prompt, turn.text] for turn in run.turns]
    calls = [[call.turn, call.name, call.args, call.result, call.went_wrong, call.refused] for call in run.calls]
    files = [
        [snapshot.turn, name, file and hashlib.sha256(file.content).hexdigest()[:12]]
        for snapshot in run.all(Snapshot)
        for name, file in snapshot.files.items()
    ]
    return {"turns": turns, "calls": calls, "files": files}


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/*/*format-[12]*.jsonl")), ids=lambda path: path.stem)
def test_a_released_format_opens_as_it_did(path):
    assert contents_of(path) == AS_RELEASED[path.name]


@pytest.mark.parametrize("name", ["format-1", "format-1-images", "format-1-state", "format-2-fork-of-1"])
def test_a_copy_of_an_old_recording_is_in_todays_format_and_holds_the_same(name):
    report(["play", FORMATS / f"{name}.jsonl", "-o", "copy.jsonl"])
    assert lines_of("copy.jsonl")[0].keys().isdisjoint({"first_rules", "advice"})
    assert contents_of("copy.jsonl") == AS_RELEASED[f"{name}.jsonl"]


def test_a_copy_that_diverges_says_so():
    played = replay(["play", FORMATS / "references-format-1.jsonl", "-o", "copy.jsonl", "--json"], status=1)
    assert json.loads(played.stdout)["diverged"]["turn"] == 2


def test_a_format_2_fork_of_format_1_plays_and_runs_no_tool():
    played = replay(["play", FORMATS / "format-2-fork-of-1.jsonl", "--guard", "no-retry", *agent_on("anthropic")])
    assert (played.stdout, "exactly as recorded" in played.stderr) == ("Done.\n", True)
    assert not Path("notes.txt").exists()


def test_format_1_gives_back_a_tuple_and_an_exception_whatever_the_agents_own_arguments_are():
    played = replay(["play", FORMATS / "format-1-state.jsonl", "--", "python", FORMATS / "agent_with_state.py"])
    assert (played.stdout, "exactly as recorded" in played.stderr) == ("Done.\n", True)
    assert not Path("ran").exists()


def test_a_key_that_format_1_kept_in_a_query_is_redacted():
    old = sample(1, "anthropic").read_text()
    Path("old.jsonl").write_text(old.replace("POST /v1/messages", "POST /v1/messages?key=open-sesame"))
    assert {turn.exchange.request.target for turn in load("old.jsonl").turns} == {"POST /v1/messages?key=[REDACTED]"}


@every_sample
def test_a_frozen_recording_opens_with_its_calls(version, api):
    assert lines_of(sample(version, api))[0]["format"] == version
    turns = as_json(["show", sample(version, api)])["turns"]
    calls = [(call["args"]["path"], call["refused"]) for turn in turns for call in turn["calls"]]
    assert calls == [("bad", False), ("bad", True), ("other", False)]


@every_sample
def test_a_frozen_recording_plays_exactly_and_runs_no_tool(version, api):
    played = replay(["play", sample(version, api), "--guard", "no-retry", *agent_on(api)])
    assert (played.stdout, "exactly as recorded" in played.stderr) == ("Done.\n", True)
    assert not Path("notes.txt").exists()


@every_sample
@pytest.mark.slow
def test_a_frozen_recording_forks_with_its_files(model, version, api):
    model.brain = retrying
    forked = as_json(["fork", sample(version, api), "--at", 3, "--trust", *agent_on(api)])
    assert (forked["live_turns"], len(model.seen)) == (2, 2)
    assert Path(forked["workspace"], "notes.txt").read_text() == "start\nbad\nother\n"


def test_the_frozen_recording_with_deltas_gives_its_files_to_a_fork(model):
    frozen = FORMATS / "format-2-deltas.jsonl"
    snapshots = [line for line in lines_of(frozen) if line["kind"] == "snapshot"]
    forms = [(*file, line.get("more")) for line in snapshots for file in line["files"].values()]
    assert forms == [("text", True), ("base64", None), ("delta", None), ("delta", None)]

    model.brain = retrying
    copy = Path(
        as_json(["fork", frozen, "--at", 4, "--trust", "--", "python", FORMATS / "agent.py", "anthropic"])["workspace"]
    )
    assert (copy / "notes.txt").read_text() == "".join(f"note {number}\n" for number in range(2000)) + "bad\nother\n"
    assert (copy / "zeros.bin").read_bytes() == bytes(600)
