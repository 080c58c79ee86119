"""Many forks leave the user's files alone, and leave nothing behind."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import as_json, refusal, replay
from scripted_model import call, say
from talk import script
from ui import serving_ui

pytestmark = pytest.mark.slow

AGENT = """
import os, sys
import bare_agent
HOME = os.path.dirname(os.path.abspath(__file__))
def run_tool(name, args):
    if args["path"] == "remove":
        os.remove("notes.txt")
    elif args["path"] == "lock":
        os.makedirs("locked/inner")
        os.chmod("locked", 0o500)
    elif args["path"] == "stray":
        open(os.path.join(HOME, "stray.log"), "a").write("x")
    elif args["path"] != "look":
        open("report.txt" if args["path"] == "unnamed" else args["path"], "w").write("by the agent")
    return "done"
if os.environ.get("GO_HOME"):
    os.chdir(HOME)
bare_agent.loop(run_tool)
"""
COMMAND = "-- python agent.py"
SAMPLES = "fork ../run.jsonl --at 2 --samples 3 -o forks"
BISECT = "bisect ../run.jsonl --check true --max-forks 3 -o forks"


def record(model, *turns, options=""):
    Path("agent.py").write_text(AGENT)
    Path("notes.txt").write_text("mine")
    model.brain = script(*turns)
    replay(f"record -o ../run.jsonl --hook run_tool {options} {COMMAND}")
    model.seen.clear()


def copies():
    return sorted(str(path.resolve()) for path in Path("..").glob("replay-fork-*"))


@contextmanager
def waiting_for_the_model(model, command):
    """A command whose first model call is not answered before the block ends."""
    arrived, freed, brain = threading.Event(), threading.Event(), model.brain

    def held(seen):
        if not arrived.is_set():
            arrived.set()
            freed.wait(60)
        return brain(seen)

    model.brain = held
    words = ["replay", *shlex.split(command)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert arrived.wait(60)
            yield process
        finally:
            freed.set()
        process.communicate(timeout=60)


def test_plain_samples_work_in_copies_that_are_then_removed(model):
    record(model, "look", "look")
    model.brain = script("look", "remove lock")
    document = as_json(f"{SAMPLES} {COMMAND}")
    assert (document["good"]["value"], Path("notes.txt").read_text(), document["changed_files"]) == (1, "mine", [])
    assert (copies(), {sample["workspace"] for sample in document["samples"]}) == ([], {None})


def test_a_shared_folder_is_shared(model):
    record(model, "look", "report.txt")
    Path("report.txt").unlink()
    assert as_json(f"{SAMPLES} --shared-folder {COMMAND}")["good"]["value"] == 1
    assert Path("report.txt").exists()


def test_copies_are_kept_of_a_single_fork_or_if_asked(model):
    record(model, "look", "look", options="--workspace .")
    kept = [as_json(f"fork ../run.jsonl --at 2 {COMMAND}")["workspace"]]
    kept += [each["workspace"] for each in as_json(f"{SAMPLES} --samples 2 --keep-copies {COMMAND}")["samples"]]
    kept += as_json(f"{BISECT} -o probes --max-forks 1 --keep-copies {COMMAND}", 1)["copies"].values()
    assert (sorted(kept), len(kept)) == (copies(), 4)


@pytest.mark.parametrize("command", [SAMPLES, BISECT])
def test_ctrl_c_is_no_success_and_leaves_no_copy(model, command):
    record(model, "look", "look")
    with waiting_for_the_model(model, f"{command} {COMMAND}") as process:
        assert copies()
        process.send_signal(signal.SIGINT)
        process.wait(60)
    assert (process.returncode, copies()) == (130, [])


def test_an_error_leaves_no_copy(model):
    record(model, "look", "look")
    assert "--check cannot be run" in replay(f"{SAMPLES} --jobs 2 --check ./missing.sh {COMMAND}", 2).stderr
    assert copies() == []


@pytest.mark.parametrize(
    ("command", "options", "written"),
    [
        (BISECT, "--workspace .", "unnamed"),
        (f"{BISECT} --tools recorded", "", "report.txt"),
        (SAMPLES, "", "unnamed"),
        ("fork ../run.jsonl --at 2", "--workspace .", "unnamed"),
    ],
)
def test_forks_stop_at_once_if_one_changes_a_real_file_that_the_run_changed(
    model, monkeypatch, command, options, written
):
    record(model, "look", written, "look", options=options)
    if options or written != "unnamed":  # with neither a workspace nor a name, only its time marks the file
        Path("report.txt").write_text("my own work")
    before = Path("report.txt").read_text()
    monkeypatch.setenv("GO_HOME", "1")
    model.brain = lambda seen: [call("read", path=written)]
    said = replay(f"{command} {COMMAND}", 2).stderr
    assert ("your own report.txt changed" in said, len(model.seen)) == (True, 1)
    assert before in [path.read_text() for path in Path().glob("report.txt*")]
    assert len(copies()) == (not command.startswith((BISECT, SAMPLES)))


@pytest.mark.parametrize("command", [SAMPLES, f"{BISECT} --html page.html"])
def test_other_changes_to_real_files_are_named(model, command):
    record(model, "look", "look", options="--workspace .")
    model.brain = lambda seen: [say("Done.")] if "stray" in str(seen.steps) else [call("read", path="stray")]
    name, *rest = shlex.split(f"{command} {COMMAND}")
    done = subprocess.run(["replay", name, "--json", *rest], capture_output=True, timeout=200)
    assert json.loads(done.stdout)["changed_files"] == ["stray.log"]
    assert name == "fork" or "works in a copy: stray.log" in Path("page.html").read_text()


def test_the_page_keeps_forks_apart_too(model):
    record(model, "look", "look")
    model.brain = script("look", "remove stray")
    with serving_ui(f"../run.jsonl {COMMAND}") as ui:
        job = ui.post("fork", path="../run.jsonl", turn=2, samples=2, start=1).goes_to
        shown = ui.once_it_says("ended", job).text
    assert re.search(r"2 of 2, 100%.*works in a copy: stray.log", shown), shown
    assert (Path("notes.txt").read_text(), copies()) == ("mine", [])


@pytest.mark.parametrize("command", [SAMPLES, BISECT])
def test_a_folder_takes_one_commands_forks_at_a_time(model, command):
    record(model, "look", "look")
    with waiting_for_the_model(model, f"{command} {COMMAND}") as first:
        assert "another command is making forks in forks" in refusal(f"{command} {COMMAND}")
    assert (first.returncode in (0, 1), len(list(Path("forks").glob("*.jsonl")))) == (True, 3)


def test_two_bisections_with_default_names_keep_out_of_each_others_way(model):
    record(model, "look", "look")
    command = f"bisect ../run.jsonl --check true --max-forks 2 {COMMAND}"
    with waiting_for_the_model(model, command):
        assert as_json(command, 1)["changed_files"] == []
    assert [as_json(f"show {path}")["forks"] for path in Path("cassettes").glob("*-bisect*")] == [2, 2]


def git(*arguments):
    done = subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@a.test", *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_copy_of_ones_own_folder_has_its_ignored_files_and_its_history(model):
    Path("data").mkdir()
    record(model, "look", "data/in.csv")
    Path(".gitignore").write_text("data/\n.env\nbig\n")
    Path("data/other.csv").write_text("42")
    Path("data/in.csv").write_text("mine")
    Path(".env").write_text("MODE=fast")
    with Path("big").open("wb") as file:
        file.truncate(300 * 2**20)
    for command in ("init", "add .", "commit -m first"):
        git(*command.split())
    history = git("log", "--all")
    check = "grep -q 42 data/other.csv && grep -q fast .env && git log | grep -q first && git branch new"
    done = replay(f"{SAMPLES} --json --check '{check}' {COMMAND}")
    assert json.loads(done.stdout)["good"]["value"] == 1
    assert "copies lack big" in done.stderr
    assert (Path("data/in.csv").read_text(), git("log", "--all"), git("branch", "--list", "new")) == (
        "mine",
        history,
        b"",
    )
    assert (copies(), Path(".env").read_text()) == ([], "MODE=fast")


@pytest.mark.parametrize("options", ["", "--workspace ."])
def test_a_real_file_that_git_ignores_is_guarded_too(model, monkeypatch, options):
    Path("out").mkdir()
    Path(".gitignore").write_text("out/\n")
    record(model, "look", "out/result.txt", options=options)
    Path("out/result.txt").write_text("mine")
    monkeypatch.setenv("GO_HOME", "1")
    assert "out/result.txt changed" in replay(f"{SAMPLES} {COMMAND}", 2).stderr
    assert Path("out/result.txt.before-fork").read_text() == "mine"


def test_a_log_that_only_grows_is_named_and_stops_nothing(model):
    record(model, "look", "stray")
    assert as_json(f"{SAMPLES} {COMMAND}")["changed_files"] == ["stray.log"]


def test_what_replay_keeps_beside_the_agents_script_is_no_file_of_the_users(model, tmp_path):
    Path("../above.py").write_text("import bare_agent\nbare_agent.loop(bare_agent.run_tool)")
    model.brain = script("one")
    variables = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
    replay("record -o run.jsonl --workspace . -- python ../above.py", env=variables)
    Path("new.txt").touch()
    done = replay("fork run.jsonl --at 1 --current new.txt -- python ../above.py", env=variables)
    assert "Your own files changed" not in done.stdout + done.stderr
