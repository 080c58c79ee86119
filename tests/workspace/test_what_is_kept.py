"""Which files a cassette keeps of a workspace, and where a fork may write them."""

import json
import subprocess
from pathlib import Path

import pytest

import replay as library
from replay.runner.workspace import Copy, Workspace

from harness import BARE_AGENT, edit, lines_of, refusal, report
from scripted_model import call, say
from talk import agent, script


def test_the_workspace_keeps_each_content_once_and_no_secrets(model):
    def run_tool(name, args):
        Path("notes.txt").write_text("second " * 20 if args["path"] == "a" else "first " * 20)
        Path("old.bin").unlink(missing_ok=True)
        return "ok"

    files = {
        ".gitignore": "*.log\nbuild/",
        ".env": "A=1",
        "sub/.env.local": "A=1",
        "a.log": "",
        "build/x": "",
        ".git/config": "",
    }
    for name, text in (files | {"sub/.gitignore": "!keep.log", "sub/keep.log": "", "notes.txt": "first " * 20}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    Path("old.bin").write_bytes(b"\xff\x00")
    Path("link").symlink_to(".env")
    model.brain = script("a", "b")
    with library.record("run.jsonl", workspace=".", hooks=run_tool):
        agent(run_tool)
    snapshots = [set(line["files"]) for line in lines_of("run.jsonl") if line["kind"] == "snapshot"]
    assert snapshots == [
        {".gitignore", "notes.txt", "old.bin", "sub/.gitignore", "sub/keep.log"},
        {"notes.txt", "old.bin"},
        {"notes.txt"},
    ]
    assert Path("run.jsonl").read_text().count("first " * 20) == 1
    assert "old.bin: deleted" in report("show run.jsonl --turn 1").stdout
    model.brain = lambda seen: [say("Done.")]
    with library.fork("run.jsonl", at=2, output="fork.jsonl") as session:
        agent(run_tool)
    assert (session.workspace / "notes.txt").read_text() == "second " * 20
    assert not (session.workspace / "old.bin").exists()


def test_a_workspace_over_the_limit_is_refused_before_the_run(model):
    with Path("big").open("wb") as file:
        file.truncate(257 << 20)
    assert "such as big, in .gitignore" in refusal(f"record --workspace . -- python {BARE_AGENT}")


@pytest.mark.parametrize("path", ["../outside", "/outside", "a/../../outside", ".git/hooks/pre-commit"])
def test_a_cassette_cannot_write_outside_the_forks_folder(model, path):
    model.brain = lambda seen: [call("read")]
    Path("mine.txt").touch()
    with library.record("run.jsonl", workspace="."):
        agent(turns=1)
    edit("run.jsonl", '"mine.txt"', json.dumps(path))
    assert "line 2: the path" in refusal("fork run.jsonl --at 1 -- true")


def write(*names, text=""):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def git(*arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b.test", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def kept(folder=".", own=()):
    return set(Workspace(Path(folder), own).changes(0).files)


def test_credential_files_and_our_own_are_left_out():
    write(
        ".npmrc", "a/.netrc", ".streamlit/secrets.toml", "client_secret_1.json", "Terraform.tfvars", ".aws/credentials"
    )
    write("out.jsonl", "out.jsonl.new", "out.failed.jsonl", "secrets.py", "out.jsonl.txt")
    assert kept(own=[Path("out.jsonl")]) == {"secrets.py", "out.jsonl.txt"}


@pytest.mark.parametrize("place", ["top", "subfolder", "worktree"])
@pytest.mark.parametrize("is_configured", [True, False])
def test_a_workspace_has_the_files_that_git_would_add(monkeypatch, tmp_path, place, is_configured):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    write(tmp_path / ("mine" if is_configured else "settings/git/ignore"), text="*.global\n")
    if is_configured:
        git("config", "--global", "core.excludesFile", str(tmp_path / "mine"))
    git("init")
    write(".git/info/exclude", text="*.local\n")
    write(".gitignore", text="*.log\nbuild/\n!wanted.global\n!again\n")
    write("app/tracked.log", "app/build/tracked")
    git("add", "--force", ".")
    git("commit", "-m", "Start")
    if place == "worktree":
        git("worktree", "add", "../tree")
        monkeypatch.chdir("../tree")
    write(*(f"app/{name}" for name in ("a.global", "wanted.global", "a.local", "a.log", "build/again", "plain")))
    monkeypatch.chdir("app" if place == "subfolder" else ".")
    assert kept() == set(git("ls-files", "--cached", "--others", "--exclude-standard").split())
    assert {Path(name).name for name in kept()} - {".gitignore"} == {"tracked.log", "tracked", "wanted.global", "plain"}
    assert set(Copy([Workspace(Path()).changes(0)]).changes(0).files) == kept()
