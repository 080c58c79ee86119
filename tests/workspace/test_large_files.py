"""Large files of a workspace, which a cassette holds as deltas and over several lines."""

import base64
import json
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.cassette.packing import in_parts
from replay.cassette.writer import CassetteWriter
from replay.model.entries import Ending, File, Header, Snapshot
from replay.model.file_versions import MOST_DELTAS, SMALLEST_BASE, Versions
from replay.runner.workspace import Copy, Workspace
from replay.secrets.redaction import Secrets

from harness import lines_of, refusal, report
from scripted_model import say
from talk import agent, script

SECRET = "correct-horse-42-battery"
KINDS = {
    "text": lambda chance, size: base64.encodebytes(chance.randbytes(size))[:size],
    "one long line": lambda chance, size: base64.b64encode(chance.randbytes(size))[:size],
    "binary": lambda chance, size: chance.randbytes(size),
}
LARGE = KINDS["text"](random.Random(0), 2 * SMALLEST_BASE)


def record(model, versions):
    """The file `big` starts as the first version, and each turn writes the next."""

    def run_tool(name, args):
        Path("big").write_bytes(versions[int(args["path"])])
        return "done"

    Path("big").write_bytes(versions[0])
    model.brain = script(*map(str, range(1, len(versions))))
    with replay.record("run.jsonl", workspace=".", hooks=run_tool):
        agent(run_tool)
    return run_tool


def write_versions(versions, path="run.jsonl"):
    writer = CassetteWriter(Path(path), Header(), force=True)
    for turn, content in enumerate(versions):
        writer.write(Snapshot(turn, {"big": File(content)}))
    writer.close()


def forms_in(path):
    return [next(iter(line["files"]["big"])) for line in lines_of(path) if line["kind"] == "snapshot"]


def versions_in(path):
    return [snapshot.files["big"].content for snapshot in replay.load(path).all(Snapshot)]


def held_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode & 0o100) for path in files}


@pytest.mark.parametrize("kind", KINDS)
def test_twenty_small_changes_add_little_to_the_cassette(kind):
    chance = random.Random(1)
    versions = [KINDS[kind](chance, 500_000)]
    for _ in range(20):
        at = chance.randrange(len(versions[-1]))
        versions.append(versions[-1][:at] + b"an edit" + versions[-1][at + 3 :])
    write_versions(versions)
    assert Path("run.jsonl").stat().st_size < 1.4 * len(versions[0])
    assert versions_in("run.jsonl") == versions


def change(folder, name, how, chance):
    path, other = folder / name, folder / chance.choice("abc")
    old = path.read_bytes() if path.exists() else chance.choice(list(KINDS.values()))(chance, 20_000)
    at = chance.randrange(len(old) + 1)
    piece = chance.choice([b"x", b"\r\n", b"\xff\0", "é".encode(), b"[REDACTED:NAME]", b"[REDACTED::", b"[REDACTED]"])
    path.write_bytes(old[:at] + piece + old[at + chance.randrange(3) :] if how == "edit" else old)
    match how:
        case "grow":
            path.write_bytes((old * 3)[:200_000])
        case "cut":
            path.write_bytes(old[:at])
        case "delete":
            path.unlink()
        case "copy":
            other.write_bytes(old)
        case "mode":
            path.chmod(path.stat().st_mode ^ 0o111)


CHANGES = st.tuples(st.sampled_from("abc"), st.sampled_from(["edit"] * 5 + ["grow", "cut", "delete", "copy", "mode"]))


@settings(max_examples=25)
@given(st.lists(st.lists(CHANGES, max_size=3), min_size=6, max_size=12), st.integers(0, 999))
def test_every_turn_is_restored_exactly(turns, seed):
    chance, folder, states = random.Random(seed), Path(tempfile.mkdtemp()), []
    workspace, writer = Workspace(folder), CassetteWriter(Path(f"{folder}.jsonl"), Header())
    with pytest.MonkeyPatch.context() as patch:  # small bounds, so that short runs meet them
        patch.setattr("replay.model.file_versions.MOST_DELTAS", 4)
        patch.setattr("replay.cassette.packing.FILE_BYTES_A_LINE", 30_000)
        for turn, changes in enumerate(turns):
            for name, how in changes:
                change(folder, name, how, chance)
            states.append(held_in(folder))
            for part in in_parts(workspace.changes(turn)):
                writer.write(part)
        writer.write(Ending("finished"))
        writer.close()
        snapshots = replay.load(f"{folder}.jsonl").all(Snapshot)
    for turn in chance.sample(range(len(turns)), len(turns)):
        copy = Copy(snapshots)
        copy.restore(turn)
        assert (held_in(copy.root), copy.gap) == (states[turn], None)
        shutil.rmtree(copy.root)


def test_a_long_chain_of_deltas_is_broken_by_a_whole_copy():
    versions = [LARGE + b"%d" % turn for turn in range(MOST_DELTAS + 3)]
    write_versions(versions)
    assert forms_in("run.jsonl") == ["text", *["delta"] * MOST_DELTAS, "text", "delta"]
    assert versions_in("run.jsonl") == versions


def test_a_file_equals_itself_however_it_is_stored():
    write_versions([LARGE, LARGE + b"more"])
    assert {replay.load("run.jsonl").all(Snapshot)[1].files["big"]} == {File(LARGE + b"more")} != {File(LARGE)}


@pytest.mark.parametrize("kind", ["text", "binary"])
def test_a_secret_in_a_delta_is_redacted_and_restored(model, monkeypatch, kind):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    start = KINDS[kind](random.Random(2), 2 * SMALLEST_BASE)
    # No single change holds the whole secret.
    versions = [start + f" {text} ".encode() for text in ("", SECRET[:12], SECRET, f"{SECRET} and more")]
    run_tool = record(model, versions)
    assert forms_in("run.jsonl")[1:] == ["delta"] * 3
    assert versions_in("run.jsonl") == [each.replace(SECRET.encode(), b"[REDACTED:DB_PASSWORD]") for each in versions]

    model.brain = lambda seen: [say("Done.")]
    with replay.fork("run.jsonl", at=4, output="fork.jsonl", hooks=run_tool) as session:
        agent(run_tool)
    assert (session.workspace / "big").read_bytes() == versions[3]
    assert versions_in("fork.jsonl") == versions_in("run.jsonl")


def test_a_secret_that_is_learned_late_is_taken_out_of_earlier_deltas():
    secrets = Secrets({})
    writer = CassetteWriter(Path("run.jsonl"), Header(), secrets=secrets)
    for turn, end in enumerate(["", SECRET]):
        writer.write(Snapshot(turn, {"big": File(LARGE + end.encode())}))
    secrets.add([SECRET])
    writer.close()
    assert forms_in("run.jsonl") == ["text", "delta"]
    assert versions_in("run.jsonl") == [LARGE, LARGE + b"[REDACTED:secret]"]


def test_show_and_play_read_through_deltas(model):
    record(model, [LARGE + end for end in (b"\n", b"\none\n", b"\none\ntwo\n")])
    assert "+two" in report("show run.jsonl --turn 2").stdout
    report("play run.jsonl -o again.jsonl")
    assert (forms_in("again.jsonl"), versions_in("again.jsonl")) == (forms_in("run.jsonl"), versions_in("run.jsonl"))


def frame_for(base, content):
    versions = Versions()
    versions.add("big", base)
    return versions.add("big", content).frame


def delta(frame):
    return {"delta": base64.b64encode(frame).decode()}


WHOLE, FRAME = {"text": LARGE.decode()}, frame_for(LARGE, LARGE + b"more")
DAMAGE = {
    "a flipped bit": ([WHOLE, delta(FRAME[:-1] + bytes([FRAME[-1] ^ 1]))], "it is damaged"),
    "cut short": ([WHOLE, delta(FRAME[:-6])], "it is damaged"),
    "two frames": ([WHOLE, delta(FRAME * 2)], "it is damaged"),
    "empty": ([WHOLE, delta(b"")], "it is damaged"),
    "not base64": ([WHOLE, {"delta": "?"}], "it is not base64"),
    "an edited base": (
        [{"text": LARGE.decode().swapcase()}, delta(FRAME)],
        "an earlier version of the file was edited",
    ),
    "no base": ([delta(FRAME)], "there is no earlier version"),
    "a deleted base": ([WHOLE, None, delta(FRAME)], "there is no earlier version"),
    "too large": ([WHOLE, delta(frame_for(LARGE * 5, bytes(20 * len(LARGE))))], "it expands to 655,360 bytes"),
    "too many": ([WHOLE, *[delta(frame_for(LARGE, LARGE))] * (MOST_DELTAS + 1)], "more than 128 deltas"),
}


@pytest.mark.parametrize(("files", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_bad_delta_is_refused_with_its_line_file_and_cause(files, cause):
    write_versions([])
    with Path("run.jsonl").open("a") as cassette:
        for turn, file in enumerate(files):
            print(
                json.dumps({"line": turn + 2, "kind": "snapshot", "turn": turn, "files": {"big": file}}), file=cassette
            )
    message = refusal("show run.jsonl")
    assert f"run.jsonl, line {len(files) + 1}: the delta of 'big' cannot be applied: " in message
    assert cause in message


def test_a_recording_that_ends_between_the_lines_of_a_snapshot_lacks_that_turn(monkeypatch):
    monkeypatch.setattr("replay.cassette.packing.FILE_BYTES_A_LINE", 10)
    writer = CassetteWriter(Path("run.jsonl"), Header())
    writer.write(next(in_parts(Snapshot(0, {"a": File(b"first file"), "b": File(b"second file")}))))
    writer.close()
    assert "ends before all of them were written" in Copy(replay.load("run.jsonl").all(Snapshot)).gap.gap


def test_a_small_cassette_cannot_name_more_files_than_a_workspace_holds():
    writer = CassetteWriter(Path("run.jsonl"), Header())
    writer.write(Snapshot(0, {"big": File(b"x" * 2**20)}))
    writer.close()
    copies = {str(number): {"text": {"$same": "2/files/big/text"}} for number in range(600)}
    with Path("run.jsonl").open("a") as cassette:
        print(json.dumps({"line": 3, "kind": "snapshot", "turn": 1, "files": copies}), file=cassette)
    assert "line 3: its files are far over the limit of 256 MB" in refusal("show run.jsonl")
