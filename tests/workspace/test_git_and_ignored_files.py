"""A copy works like the original: git shows the recorded state, ignored folders are there, and nothing leads back."""

import json
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest

import replay as api
from replay.model.entries import Snapshot
from replay.runner.starting_state import StartingState
from replay.runner.user_files import UserFiles
from replay.runner.workspace import Copy

from harness import refusal, replay, report
from talk import agent, script

LOOK = "git status --short --branch; git log --format='%H %s'; git diff; git diff --cached; git stash list; git branch"


@pytest.fixture(autouse=True)
def _git_of_its_own(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    warnings.filterwarnings("ignore", "Changed since the run")


def sh(command, folder="."):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def repository(folder="."):
    Path(folder).mkdir(exist_ok=True)
    sh("git init -b trunk && git config user.name A && git config user.email a@a.test", folder)
    sh("mkdir sub; echo a > a; echo b > sub/b; printf 'logs/\\nbuild/\\nnode_modules\\n.venv\\n' > .gitignore", folder)
    sh("git add . && git commit -m first && echo more >> a && git commit -am second", folder)


def record(model, *commands, look="true"):
    """Record a turn for each command. Gives what `look` printed at the start, and after each."""
    seen = [sh(look)]

    def run(name, args):
        sh(commands[int(args["path"])])
        seen.append(sh(look))
        return "ok"

    model.brain = script(*map(str, range(len(commands))))
    with api.record(cassette(), workspace="."):
        agent(run)
    return seen


def cassette():
    return Path(os.environ["TMPDIR"], "run.jsonl")


def user_files(command=()):
    return UserFiles(api.load(cassette()), command, None, [], None)


def copy_after(turn, own=None):
    own = own or user_files()
    copy = Copy(own.tape.all(Snapshot), own.unrecorded, is_own=True)
    copy.restore(turn)
    return copy


def everything_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def start_as_recorded(command=()):
    """What the sandbox does in its layer."""
    state = StartingState(user_files(command))
    for path in state.remove:
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        elif not any(path.iterdir()):
            path.rmdir()
    for folder in (*state.folders, *(path.parent for path in state.write)):
        folder.mkdir(parents=True, exist_ok=True)
    for path, file in state.write.items():
        path.write_bytes(file.content)


WORK = (
    "echo new > c; git add c; git rm -q sub/b",
    "git checkout -qb fix/one; git commit -qm third; git tag v1",
    "git stash -q",
    "git checkout -q --detach trunk",
)


@pytest.mark.slow
def test_git_is_as_it_was_after_each_turn_and_at_the_start_of_a_sandbox(model):
    repository()
    sh("echo unstaged >> a; echo s > s; git add s; echo t >> s")
    look = f"({LOOK}; git tag) | grep -v 'HEAD detached\\|no branch'"
    seen = record(model, *WORK, look=look)
    sh("git checkout -q trunk; echo later > later; git add .; git commit -m later; git pack-refs --all")
    copy = copy_after(0)
    for turn, expected in enumerate(seen):
        copy.restore(turn)
        assert sh(look, copy.root) == expected
    assert "a@a.test" not in cassette().read_text()
    before = everything_in(".")
    StartingState(user_files())
    assert everything_in(".") == before
    start_as_recorded()
    assert sh(look) == seen[0]


def test_nothing_done_in_a_fork_changes_the_original(model):
    repository()
    sh("git clone -q --bare . ../remote && git remote add origin ../remote; mkdir logs ../store; echo 1 > ../store/f")
    sh('echo old > logs/old; ln -s "$PWD/a" logs/back; ln -s ../../store logs/away; ln -s ../.. logs/up')
    record(model, "echo x >> a")
    for hook in (Path(".git/hooks", name) for name in ("reference-transaction", "post-index-change", "pre-commit")):
        hook.write_text(f"#!/bin/sh\ntouch {Path.cwd()}/hook-ran\n")
        hook.chmod(0o755)
    before = everything_in("."), everything_in("../store")
    with api.fork(cassette(), output="../fork.jsonl", tools="live", at=1) as fork:
        agent(lambda name, args: sh("echo y | tee -a logs/old logs/back logs/away/f logs/new; git commit -qam mine"))
    sh("echo z > a; git stash; git branch -m other; git gc --prune=now --aggressive; git fsck", fork.workspace)
    assert sh("git log --format=%s; git remote; cat logs/away/f", fork.workspace).split() == [
        *("mine", "second", "first", "1", "y")
    ]
    assert (everything_in("."), everything_in("../store")) == before
    assert "logs/old" not in {name for each in api.load("../fork.jsonl").all(Snapshot) for name in each.files}


@pytest.mark.parametrize(
    ("setup", "workspace"),
    [
        ("true", "main/sub"),
        ("git worktree add -b side ../linked", "linked"),
        ("git clone --depth 1 file://$PWD ../shallow; git -C ../shallow remote remove origin", "shallow"),
        ("git init -b empty ../new; cd ../new; echo a > a; echo b > b; git add b", "new"),
        ("git init --object-format=sha256 ../new; cd ../new; echo a > a; git add a; git commit -m one", "new"),
        ("git clone . ../part; git -c protocol.file.allow=always submodule add ../part; git commit -m part", "main"),
        ("ln -s a link; echo A=1 > .env.example; git add .; git commit -m more", "main"),
    ],
    ids=["sub-folder", "linked-worktree", "shallow", "no-commit", "sha256", "submodule", "tracked-but-not-recorded"],
)
def test_every_kind_of_repository(model, monkeypatch, setup, workspace):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{name}", "a@a.test")
    repository("main")
    sh(setup, "main")
    whole = Path.cwd()
    monkeypatch.chdir(workspace)
    look = LOOK.replace("git branch", "ls -A")
    seen = record(model, "echo x | tee -a a b; test ! -d part || echo x >> part/a", look=look)
    before, copy = everything_in(whole), copy_after(1)
    assert sh(look, copy.root) == seen[1]
    sh("git add . && git commit -m mine && echo y >> a && git stash && git gc --prune=now && git fsck", copy.root)
    copy.remove()
    assert everything_in(whole) == before
    assert list(Path(os.environ["TMPDIR"]).glob("replay-fork-*")) == []


def test_the_top_of_a_repository_is_no_difference_for_a_workspace_below_it(model, monkeypatch):
    repository()
    monkeypatch.chdir("sub")
    model.brain = script("one")

    def work():
        agent(system=sh("pwd -P; git rev-parse --show-toplevel; cat ../a; echo a subject"))

    with api.record(cassette(), workspace="."):
        work()
    with api.play(cassette(), tools="live", copy=True) as play:
        work()
    assert play.workspace.name == "sub"


def test_a_commit_that_this_machine_lacks_is_named_and_a_fork_still_names_it(model):
    repository()
    commit = record(model, "echo x >> a", look="git rev-parse HEAD")[0].strip()
    shutil.rmtree(".git")
    lacks = pytest.warns(UserWarning, match=f"lacks the recorded commit {commit[:12]}")
    with lacks, api.fork(cassette(), output="../fork.jsonl", tools="skip", at=2) as fork:
        agent()
    assert sh("git status --short --branch", fork.workspace) == "## trunk\n M a\n"
    assert [each.git.commit for each in api.load("../fork.jsonl").all(Snapshot) if each.git] == [commit]


def with_git_state(**fields):
    lines = [json.loads(line) for line in cassette().read_text().splitlines()]
    next(line for line in lines if "git" in line)["git"].update(fields)
    cassette().write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def test_what_a_cassette_says_of_git_is_only_data(model):
    repository()
    record(model, "true")
    refs = {"refs/heads/../../../made": ["0" * 40, None], "HEAD": [None, None]}
    with_git_state(commit="--output=made", branch="../../../made", refs=refs, stashes=["--all"], staged={"a": "-x"})
    before, copy = everything_in("."), copy_after(1)
    assert sh("git status --short", copy.root) == ""
    assert len(copy.notes()) == 2
    assert [path for path in StartingState(user_files()).write if ".git" in path.parts] == []
    assert (everything_in("."), list(Path("..").rglob("made"))) == (before, [])
    with_git_state(folder="../elsewhere")
    assert "not inside the workspace" in refusal(["show", cassette()])


def test_a_strangers_commit_brings_no_file_outside_the_workspace(model, monkeypatch):
    repository()
    sh("git checkout -q --detach; touch conftest.py; git add .; git commit -m theirs")
    monkeypatch.chdir("sub")
    record(model, "true")
    sh("git checkout -q trunk")
    own = user_files()
    copy = Copy(own.tape.all(Snapshot), own.unrecorded)
    assert sh("ls ..; git status --short", copy.root) == "sub\n"


def test_an_ignored_folder_comes_when_the_run_made_it_and_holds_nothing_of_later_turns(model):
    repository()
    Path("logs").mkdir()
    record(model, "echo 1 > logs/run.log", "mkdir build; sleep 0.02; echo 2 > build/out")
    copy = copy_after(1)
    assert sh("find logs; ls", copy.root).split() == ["logs", "a", "logs", "sub"]
    copy.restore(2)
    assert sh("find build", copy.root) == "build\n"
    assert "not copied: build/out." in copy.notes()[0]
    start_as_recorded()
    assert sh("ls").split() == ["a", "logs", "sub"]


def test_packages_are_handed_to_the_next_copy_without_what_the_last_one_did(model):
    repository()
    sh("mkdir -p node_modules/one .venv/bin; cd node_modules; echo 1 | tee one/a one/b c; truncate -s 2M large")
    sh('touch .venv/pyvenv.cfg; echo "#!$PWD/.venv/bin/python" > .venv/bin/pip; ln -s /bin/sh .venv/bin/python')
    record(model, "true")
    own = user_files()
    first = copy_after(1, own)
    assert sh("cat .venv/bin/pip", first.root) == f"#!{first.root}/.venv/bin/python\n"
    inode = (first.root / "node_modules/large").stat()
    sh("cd node_modules; cp -p c d; echo 2 > c; touch -r d c; rm -r one; ln -s .. one; mkdir new", first.root)
    first.remove()
    second = copy_after(1, own)
    assert sh(f"diff -r node_modules {second.root}/node_modules") == ""
    assert (second.root / "node_modules/large").stat().st_ctime_ns == inode.st_ctime_ns


def test_a_check_of_recorded_files_has_git_and_ignored_folders(model, monkeypatch):
    repository()
    sh("mkdir node_modules; touch node_modules/tool")
    record(model, "touch c", "echo x >> a", "touch d")
    monkeypatch.setenv("GIT_WORK_TREE", str(Path.cwd()))  # as under a hook of git's
    check = "test -f node_modules/tool && git diff --quiet"
    assert "Turn 2's changes" in report(["bisect", cassette(), "--files", "--check", check]).stdout


def test_a_sandbox_starts_with_the_recorded_files_and_the_agents_own_code(model):
    sh("mkdir lib data; echo old | tee lib/a.mjs lib/b.js late.py other.js data/x gone")
    Path("agent.mjs").write_text("import { a } from './lib/a.mjs';")
    Path("agent.py").write_text("def tool():\n    from late import thing\n")
    record(model, "mkdir made; echo new > made/f; rm gone")
    sh("echo new | tee lib/b.js late.py other.js added; rm -r data; echo 'require(\"./b\")' > lib/a.mjs")
    start_as_recorded(["node", "agent.mjs", "agent.py"])
    assert sh("cat lib/b.js late.py other.js data/x gone").split() == ["new", "new", "old", "old", "old"]
    assert not {"made", "added"} & set(sh("ls").split())


IN_THE_SANDBOX = """
import pathlib, subprocess, bare_agent
print("prompt:", pathlib.Path("prompt").read_text())
work = "git status -sb; git log --format=%s; cat a; mkdir build; echo x >> a; git commit -qam third"
bare_agent.loop(lambda name, args: subprocess.getoutput(work))
"""


@pytest.mark.outside
def test_a_sandboxed_play_repeats_a_run_that_committed_and_reads_the_users_prompt(model):
    repository()
    Path("agent.py").write_text(IN_THE_SANDBOX)
    Path("prompt").write_text("old")
    model.brain = script("one")
    replay("record -o ../run.jsonl --workspace . -- python agent.py")
    sh("echo new > prompt; echo later > a; git checkout -qb later; git add .; git commit -m later")
    before = everything_in(".")
    assert "prompt: new" in replay("play ../run.jsonl --tools sandbox -- python agent.py").stdout
    assert everything_in(".") == before
