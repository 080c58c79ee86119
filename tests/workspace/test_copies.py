"""An agent in a temporary copy of its workspace."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import replay as api

from harness import BARE_AGENT, refusal, replay
from scripted_model import call, say
from talk import agent, every_way, script


def append_to(name, args):
    with Path(args["path"]).open("a") as file:
        file.write("x")
    return f"{Path(args['path']).resolve()} holds {Path(args['path']).read_text()}"


def by_absolute_path(seen):
    folder = seen.system.removeprefix("You work in ")
    return [call("read", path=f"{folder}/notes.txt")] if len(seen.steps) < 3 else [say("Done.")]


def work(tool=append_to, **setup):
    return agent(tool, system=f"You work in {Path.cwd()}", **setup)


def record(model, hooks=(), **setup):
    model.brain = by_absolute_path
    with api.record("../run.jsonl", workspace=".", hooks=hooks):
        work(append_to, **setup)
    model.seen.clear()


@every_way
def test_the_path_of_the_copy_is_no_difference_and_absolute_paths_stay_inside_it(model, api, stream):
    from replay import fork

    record(model, api=api, stream=stream)
    with fork("../run.jsonl", output="../fork.jsonl", tools="live", at=3) as forked:
        work(api=api, stream=stream)
    assert (Path("notes.txt").read_text(), (forked.workspace / "notes.txt").read_text()) == ("xxx", "xxx")
    assert [seen.system for seen in model.seen] == [f"You work in {Path.cwd()}"] * 2
    assert forked.workspace.name not in Path("../fork.jsonl").read_text()


def test_a_hooked_function_gets_and_gives_paths_in_the_copy(model):
    record(model, hooks=[append_to])
    with api.fork("../run.jsonl", output="../fork.jsonl", hooks=[append_to], at=3) as forked:
        work(append_to)
    assert (len(model.seen), (forked.workspace / "notes.txt").read_text()) == (2, "xxx")


def test_a_play_starts_from_the_recorded_files_wherever_the_project_is_now(model, tmp_path, monkeypatch):
    record(model)
    with pytest.raises(api.Diverged), api.play("../run.jsonl", tools="live"):
        work()
    monkeypatch.chdir(shutil.move(tmp_path / "work", tmp_path / "moved"))
    changed = pytest.warns(UserWarning, match="left as recorded: notes.txt")
    with changed, api.play("../run.jsonl", tools="live", copy=True) as play:
        work()
    assert (Path("notes.txt").read_text(), play.workspace.exists()) == ("xxxx", False)


@pytest.mark.slow
def test_a_play_that_differs_on_todays_files_suggests_a_copy(model):
    Path("../agent.py").write_text(
        "import bare_agent, os\nbare_agent.loop(lambda name, args: str(os.listdir()) + str(open('made', 'w').close()))"
    )
    model.brain = script("a")
    replay("record -o ../run.jsonl --workspace . -- python ../agent.py")
    assert "add --copy" in replay("play ../run.jsonl --tools live -- python ../agent.py", 1).stderr
    replay("play ../run.jsonl --tools live --copy -- python ../agent.py")


def test_a_copy_needs_recorded_files(model):
    model.brain = script("a")
    with api.record("run.jsonl"):
        agent()
    assert "holds no files" in refusal(f"play run.jsonl --tools live --copy -- python {BARE_AGENT}")


def test_a_fork_has_the_folders_that_were_there_even_if_empty(model):
    commands = ["mkdir -p empty gone/inner swap; touch gone/inner/file", "rm -r gone swap; touch swap", "find . | sort"]
    model.brain = lambda seen: [call("read", path=each) for each in commands[len(seen.steps) :][:1]] or [say("Done.")]

    def shell(name, args):
        return subprocess.getoutput(args["path"])

    with api.record("../run.jsonl", workspace="."):
        agent(shell)
    with api.fork("../run.jsonl", output="../fork.jsonl", tools="skip", at=3) as forked:
        agent(shell)
    assert forked.run.calls[-1].result.split() == [".", "./empty", "./swap"]


def test_the_folders_name_and_its_path_as_one_word_are_no_difference(model):
    def prompt():
        return f"The project {Path.cwd().name} keeps its notes in {re.sub('[/_]', '-', str(Path.cwd()))}."

    model.brain = script("a")
    with api.record("../run.jsonl", workspace="."):
        agent(system=prompt())
    with api.fork("../run.jsonl", output="../fork.jsonl", tools="live", at=2):
        agent(system=prompt())
    assert [seen.system for seen in model.seen] == [prompt()] * 3
