"""A cassette from another machine brings files that a tool or a check could run."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

import replay as api

from harness import BARE_AGENT, KEY, edit, refusal, replay, report
from talk import agent, script
from ui import serving_ui

CHECK = "bisect run.jsonl --files --check 'sh build'"
pytestmark = pytest.mark.filterwarnings("ignore:Changed since")


def building(name, args):
    Path("build").write_text(f"touch {Path(os.environ['TMPDIR'], 'ran')} # {args['path']}")
    return "ok"


def has_run():
    return Path(os.environ["TMPDIR"], "ran").exists()


def record(model, *versions):
    model.brain = script(*versions)
    with api.record("run.jsonl", workspace="."):
        agent(building)
    model.seen.clear()


def become_another_user(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.environ["XDG_STATE_HOME"] + "-other")


def git(*words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@a.test", *words], check=True, capture_output=True)


@pytest.fixture
def strangers(model, monkeypatch):
    """Its first files are the user's too, and a later turn brings one."""
    Path("README").write_text("the same")
    record(model, "one")
    Path("build").unlink()
    become_another_user(monkeypatch)


@pytest.fixture
def strangers_at_start(model, monkeypatch):
    building("write", {"path": "first"})
    record(model)
    Path("build").unlink()
    become_another_user(monkeypatch)


@pytest.mark.parametrize(
    "command",
    [
        CHECK,
        f"fork run.jsonl --at 2 --tools skip --check 'sh build' -- python {BARE_AGENT}",
        f"fork run.jsonl --samples 2 --at 1 -- python {BARE_AGENT}",
        f"bisect run.jsonl --tools live --check 'sh build' -- python {BARE_AGENT}",
        f"play run.jsonl --copy --tools live -- python {BARE_AGENT}",
    ],
    ids=["files", "fork", "experiment", "bisect", "play"],
)
def test_with_no_terminal_nothing_runs_and_trust_is_named(model, strangers, command):
    said = report(command, 2).stderr
    assert "lack: build." in said
    assert said.endswith("give --trust\n")
    assert (has_run(), model.seen) == (False, [])


def test_trust_lets_them_run_and_what_runs_no_file_never_asks(strangers):
    report("fork run.jsonl --at 2")
    report("play run.jsonl")
    assert not has_run()
    report(f"{CHECK} --trust", 1)
    assert has_run()


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 2)])
def test_a_terminal_is_asked_once(strangers_at_start, answer, status):
    forks = ["fork", "run.jsonl", "--at", "1", "--samples", "2", "--check", "sh build"]
    child = pexpect.spawn(sys.executable, ["-m", "replay", *forks, "--", "python", BARE_AGENT], timeout=100)
    child.expect_exact("Trust these files? [y/N]")
    assert b"build" in child.before
    assert not has_run()
    child.sendline(answer)
    assert b"Trust" not in child.read()
    assert (child.wait(), has_run()) == (status, status == 0)


def test_python_names_its_argument_and_a_fork_stays_a_strangers(strangers):
    with pytest.raises(api.UsageError, match="give trust=True"), api.fork("run.jsonl", tools="skip", at=2):
        pytest.fail("the block was entered")
    with api.fork("run.jsonl", output="fork.jsonl", tools="skip", at=2, trust=True):
        agent(building)
    with pytest.raises(api.UsageError, match="lack: build"):
        api.bisect("fork.jsonl", files=True, check="sh build")


def test_the_page_warns_and_starts_only_by_the_button_that_trusts(strangers_at_start):
    with serving_ui(f". --check 'sh build' -- python {BARE_AGENT}") as page:
        warning = page.post("fork", path="run.jsonl", turn=1, start="")
        assert "lack: build" in warning.text
        assert 'name="start" value="trust"' in warning.body
        assert not has_run()
        page.once_it_says("Judged good", page.post("fork", path="run.jsonl", turn=1, start="trust").goes_to)
    assert has_run()


def test_an_own_cassette_never_asks_when_packed_renamed_or_forked(model):
    Path("settings").write_text(f"key = {KEY}\n[REDACTED:ANTHROPIC_API_KEY] is plain text")
    record(model, "one", KEY, "three")
    with api.fork("run.jsonl", output="fork.jsonl", tools="skip", at=3):
        agent(building)
    Path("build").unlink()
    Path("../packed.jsonl.gz").write_bytes(gzip.compress(Path("run.jsonl").read_bytes()))
    for name in ("../packed.jsonl.gz", "fork.jsonl"):
        assert api.bisect(name, files=True, check="test ! -e build").turn == 1


def test_an_own_cassette_that_comes_back_with_an_edited_file_asks(model):
    record(model, "one", "two")
    edit("run.jsonl", "# one", "; echo more")
    assert "--trust" in refusal(CHECK)


def test_files_that_the_users_folder_and_branches_have_do_not_ask_but_fetched_ones_do(model, monkeypatch):
    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "start")
    record(model, "one", "two")
    become_another_user(monkeypatch)
    assert "lack: build" in refusal(CHECK)  # the folder has only the last version

    git("switch", "-c", "side")
    building("write", {"path": "one"})
    git("add", "build")
    git("commit", "-m", "one")
    git("switch", "main")
    building("write", {"path": "two"})
    report(CHECK, 1)

    git("update-ref", "refs/remotes/stranger/side", "side")
    git("branch", "-D", "side")
    assert "lack: build" in refusal(CHECK)


def test_a_stranger_cannot_name_the_folder_that_counts_as_the_users(model, monkeypatch, tmp_path):
    record(model, "one")
    become_another_user(monkeypatch)
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    assert "--trust" in replay("bisect ../work/run.jsonl --files --check 'sh build'", 2).stderr


def test_a_folder_of_runs_is_refused_before_any_fork(model, strangers_at_start):
    Path("../runs").mkdir()
    Path("run.jsonl").rename("../runs/b.jsonl")
    with api.record("../runs/a.jsonl", workspace="."):
        agent()
    model.seen.clear()
    said = refusal(f"fork ../runs --append-system Think. --check 'sh build' -- python {BARE_AGENT}")
    assert ("b.jsonl" in said, "a.jsonl" in said, "--trust" in said, model.seen) == (True, False, True, [])


@pytest.mark.slow
def test_earlier_forks_are_graded_again_by_the_mended_check_and_only_if_trusted(model, monkeypatch):
    building("write", {"path": "first"})
    model.brain = script()
    replay(f"record -o run.jsonl --workspace . -- python {BARE_AGENT}")
    Path("build").unlink()
    become_another_user(monkeypatch)
    forks = f"bisect run.jsonl --max-forks 1 --check 'sh check.sh' -o ../forks {{}} -- python {BARE_AGENT}"
    Path("check.sh").write_text("false")
    replay(forks.format("--trust"), 1)
    asked = len(model.seen)
    Path("check.sh").write_text("sh build; false")
    assert "--trust" in replay(forks.format(""), 2).stderr
    assert not has_run()
    assert "run again on 1 fork" in replay(forks.format("--trust"), 1).stderr
    assert (has_run(), len(model.seen)) == (True, asked)
