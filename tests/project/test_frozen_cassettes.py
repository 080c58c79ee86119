"""A cassette of each format opens, plays and forks. These are hooked, guarded and streamed, and have a workspace."""

from pathlib import Path

import pytest

from harness import ROOT, as_json, lines_of, replay
from talk import APIS, retrying

FORMATS = ROOT / "tests" / "frozen"


every_sample = pytest.mark.parametrize(("version", "api"), [(version, api) for version in (1, 2, 3) for api in APIS])


def sample(version, api):
    return FORMATS / f"format-{version}-{api}.jsonl"


def agent_on(api):
    return ["--", "python", FORMATS / "agent.py", api]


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
    forked = as_json(["fork", sample(version, api), "--at", 3, *agent_on(api)])
    assert (forked["live_turns"], len(model.seen)) == (2, 2)
    assert Path(forked["workspace"], "notes.txt").read_text() == "start\nbad\nother\n"


def test_the_frozen_recording_with_deltas_gives_its_files_to_a_fork(model):
    frozen = FORMATS / "format-2-deltas.jsonl"
    snapshots = [line for line in lines_of(frozen) if line["kind"] == "snapshot"]
    forms = [(*file, line.get("more")) for line in snapshots for file in line["files"].values()]
    assert forms == [("text", True), ("base64", None), ("delta", None), ("delta", None)]

    model.brain = retrying
    copy = Path(as_json(["fork", frozen, "--at", 4, "--", "python", FORMATS / "agent.py", "anthropic"])["workspace"])
    assert (copy / "notes.txt").read_text() == "".join(f"note {number}\n" for number in range(2000)) + "bad\nother\n"
    assert (copy / "zeros.bin").read_bytes() == bytes(600)
