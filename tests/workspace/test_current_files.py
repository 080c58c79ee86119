"""Which files of a recorded workspace come from the user's folder as it is now."""

import shutil
from pathlib import Path

import pytest

import replay as api
from replay.model.entries import Snapshot
from replay.runner.named_files import named_files

from harness import as_json, refusal, replay
from talk import agent, script

pytestmark = pytest.mark.slow

AGENT = """
import pathlib, sys, bare_agent
prompt = pathlib.Path(sys.argv[1] if sys.argv[1:] else "prompt.txt").read_text()
bare_agent.ask([{"role": "user", "content": prompt}])
"""


def write(**files):
    for name, text in files.items():
        path = Path(name.replace("__", "/").replace("_", "."))
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def held(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*.txt")}


def working(name, args):
    Path("work.txt").write_text(args["path"])
    return "ok"


def reading():
    agent(working, system=Path("prompt.txt").read_text() + Path("work.txt").read_text())


@pytest.fixture
def recorded(model):
    write(prompt_txt="old", work_txt="start", data__a_txt="old", data__b_txt="old")
    model.brain = script("one", "two")
    with api.record("run.jsonl", workspace="."):
        reading()
    model.seen.clear()


def asked(model):
    return model.seen[-1].body["messages"][0]["content"]


def test_a_python_agent_under_a_shell_script_gets_its_prompt_its_code_and_a_new_module(model):
    write(agent_py=AGENT, prompt_txt="old", run_sh="python agent.py", notes_txt="old")
    model.brain = script()
    replay("record -o run.jsonl --workspace . -- sh run.sh")
    write(prompt_txt="new", notes_txt="new", words_py="MORE = ' words'")
    write(agent_py=AGENT.replace(": prompt}", ": prompt + words.MORE}").replace("sys, ", "sys, words, "))
    said = " ".join(replay("fork run.jsonl -o fork.jsonl -- sh run.sh").stderr.split())
    assert asked(model) == "new words"
    assert "taken from your folder: agent.py, prompt.txt, words.py." in said
    assert "left as recorded: notes.txt. To use your own, give --current PATH." in said

    write(prompt_txt="newer")  # to a fork of that fork, the prompt is still no file that the run changed
    replay("fork fork.jsonl -o again.jsonl -- sh run.sh")
    assert asked(model) == "newer words"


def test_the_files_that_a_command_names_are_the_users_in_any_language(model):
    write(agent_py=AGENT, prompt_txt="old", run='cat "${1#*=}" > ../said; python agent.py ../said')
    model.brain = script()
    command = ["sh", "-c", "sh run --prompt=prompt.txt"]
    replay(["record", "-o", "run.jsonl", "--workspace", ".", "--", *command])
    write(prompt_txt="new", run='(cat "${1#*=}"; printf " script") > ../said; python agent.py ../said')
    replay(["fork", "run.jsonl", "--samples", "1", "--", *command])
    assert asked(model) == "new script"
    replay(["play", "run.jsonl", "--copy", "--", *command], 1)


def test_a_block_gets_what_it_reads_first_unless_the_run_changed_it(model, recorded):
    write(prompt_txt="new", data__a_txt="new")
    with pytest.warns(UserWarning, match="Changed since") as notes, api.fork("run.jsonl", tools="live") as fork:  # noqa: PT031
        reading()
        assert Path("data/a.txt").read_text() == "old"  # read after the first request
    assert model.seen[0].system == "newstart"
    assert [str(each.message) for each in notes] == [
        "Changed since the run, and taken from your folder: prompt.txt.",
        'Changed since the run, but left as recorded: data/a.txt. To use your own, give current="PATH".',
    ]
    assert not any("prompt.txt" in each.files for each in fork.run.all(Snapshot) if each.turn)


@pytest.mark.filterwarnings("ignore:Changed since")
def test_current_takes_a_folder_as_it_is_and_a_file_that_the_run_changed(recorded):
    write(data__a_txt="new", data__c_txt="made", work_txt="mine")
    Path("data/b.txt").unlink()
    with api.fork("run.jsonl", at=3, tools="skip", current=["data", Path("work.txt")]) as fork:
        agent(working)
    assert held(fork.workspace) == held(".")


@pytest.mark.filterwarnings("ignore:Changed since")
def test_a_second_checkout_gives_its_own_files(model, recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "second"))
    write(prompt_txt="second ")
    with api.fork("run.jsonl", tools="live"):
        reading()
    assert model.seen[0].system == "second start"


@pytest.mark.filterwarnings("ignore:Changed since")
def test_what_the_agent_has_just_written_is_not_replaced(recorded):
    write(prompt_txt="new")
    with api.fork("run.jsonl", tools="live", at=1):
        write(prompt_txt="written")
        assert Path("prompt.txt").read_text() == "written"
        agent(working)


def test_ignored_files_and_credentials_reach_the_agent_and_no_cassette(model):
    write(_gitignore="local.txt", local_txt="private notes", _env="COLOUR=private-green")
    model.brain = script("one")
    with api.record("../run.jsonl", workspace="."):
        agent(working)
    with api.fork("../run.jsonl", output="../fork.jsonl", tools="live", at=1) as fork:
        Path(".gitignore").unlink()
        assert Path("local.txt").read_text() + Path(".env").read_text() == "private notesCOLOUR=private-green"
        write(_env="changed")
        agent(working)
    assert Path(".env").read_text() == "COLOUR=private-green"
    assert not (fork.workspace / ".env").exists()
    assert "private" not in Path("../fork.jsonl").read_text()


def test_a_mended_check_is_run_among_the_recorded_files(model):
    write(check_sh="exit 1", work_txt="start")
    model.brain = script("fine", "broken")
    with api.record("run.jsonl", workspace="."):
        agent(working)
    write(check_sh="! grep -q broken work.txt")
    assert as_json("bisect run.jsonl --files --check 'sh check.sh'")["turn"] == 2


def test_a_tool_that_runs_python_imports_the_copys_modules(model):
    write(greet_py="print('recorded')")
    write(agent_py="import bare_agent, subprocess\nbare_agent.loop(lambda *_: subprocess.getoutput('python -m greet'))")
    model.brain = script("one")
    replay("record -o run.jsonl --workspace . -- python agent.py")
    write(greet_py="print('mended since')")
    replay("play run.jsonl --copy --tools live -- python agent.py")


@pytest.mark.parametrize(("path", "cause"), [("typo.txt", "has such a file"), ("..", "is outside")])
def test_a_current_path_that_can_take_nothing_is_refused(recorded, path, cause):
    assert cause in refusal(f"bisect run.jsonl --files --check true --current {path}")


@pytest.mark.parametrize(
    "command",
    [["x", "a.py"], ["x", "--in=./a.py"], ["x", "@a.py"], ["python", "-m", "a"], "x&&pytest 'a.py::test'", "it's a.py"],
)
def test_the_ways_to_name_a_file(command):
    write(a_py="")
    assert named_files(command) == [Path("a.py").absolute()]
