"""A bisection's folder: its report is shown again, and no grade outlives a change to the check or the agent."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import replay as library
from replay.commands.forking.program_files import program_files

from harness import as_json, refusal, replay, report
from scripted_model import call, say
from talk import agent

pytestmark = pytest.mark.slow

BISECT = "bisect ../run.jsonl -o forks"
LEDGER = Path("forks/forks.ledger")
RIGHT_CHECK = '! grep -q wrong "$REPLAY_CASSETTE"'
AGENT = """
import subprocess, bare_agent, helper
def run_tool(name, args):
    return subprocess.getoutput(args["path"])
bare_agent.loop(run_tool)
"""


def reading(*paths):
    return lambda seen: [call("read", path=path) for path in paths[len(seen.steps) :][:1]] or [say("Done.")]


@pytest.fixture
def _slipped(model):
    model.brain = reading("a", "wrong", "c")
    with library.record("../run.jsonl"):
        agent()
    model.brain = reading("a", "c", "c")
    Path("check.sh").write_text(RIGHT_CHECK)


def search(*more, status=0):
    return as_json(" ".join([BISECT, "--check 'sh check.sh'", *more]), status)


@pytest.mark.usefixtures("_slipped")
class TestShow:
    def test_it_is_the_same_report_for_nothing_even_if_moved_and_with_no_source(self, model):
        printed = report(f"{BISECT} --check 'sh check.sh'").stdout
        found = search()
        model.seen.clear()
        assert (as_json("show forks"), library.show("forks").to_dict(), found["turn"]) == (found, found, 2)
        assert report("show forks").stdout == printed.partition(" This command paid")[0] + "\n"
        Path("../run.jsonl").unlink()
        shutil.move("forks", "moved")
        report("show moved --html page.html")
        assert "Turn 2 doomed the run" in Path("page.html").read_text()
        assert as_json("show moved")["instead"][0]["cassettes"][0].startswith("moved/")
        assert model.seen == []

    def test_a_kill_loses_only_the_line_that_it_tore(self):
        search("--max-forks 3", status=1)
        *lines, last_fork, _verdict = LEDGER.read_text().splitlines(keepends=True)
        LEDGER.write_text("".join(lines) + last_fork[:30])
        assert "The search is not finished" in report("show forks").stdout
        assert as_json("show forks")["forks"] == 2
        assert search()["turn"] == as_json("show forks")["turn"] == 2

    def test_any_damage_gets_one_message_or_does_no_harm(self):
        search()
        lines = [json.loads(line) for line in LEDGER.read_text().splitlines()]
        parts = [lines[0], lines[0]["about"], lines[3], lines[3]["facts"], lines[-1]["verdict"]]
        refused = []
        for part, name in [(each, key) for each in parts for key in each]:
            kept, part[name] = part[name], [["x"]]
            LEDGER.write_text("".join(json.dumps(line) + "\n" for line in lines))
            part[name] = kept
            try:
                library.show("forks").page()
            except library.InputError as error:
                refused.append(str(error))
        assert len(refused) > 12
        assert all(message.startswith(str(LEDGER)) for message in refused)
        LEDGER.write_text("".join(json.dumps(line) + "\n" for line in lines[:3]) + "{oops\n")
        assert "forks.ledger cannot be read at line 4: it is not JSON" in refusal("show forks")

    def test_a_ledger_that_an_editor_saved_reads_the_same(self):
        found = search()
        LEDGER.write_bytes(b"\xef\xbb\xbf" + LEDGER.read_bytes().replace(b"\n", b"\r\n\r\n"))
        assert as_json("show forks") == found

    def test_other_folders_get_a_clear_message(self):
        Path("forks").mkdir()
        assert "holds no experiment or bisection" in refusal("show forks")
        assert "a folder and --turn do not go together" in refusal("show forks --turn 1")
        Path("forks/bisect.json").write_text('{"question": {}, "forks": []}')
        assert "is from an older replay" in refusal("show forks")
        assert "is from an older replay" in refusal(f"{BISECT} --check true")


@pytest.mark.usefixtures("_slipped")
def test_a_mended_check_grades_the_paid_forks_again(model):
    Path("check.sh").write_text("sh inner.sh")
    Path("inner.sh").write_text("false")
    before = search()
    assert before["answer"] == "never going to work"
    Path("inner.sh").write_text(RIGHT_CHECK)
    model.seen.clear()
    done = report(f"{BISECT} --check 'sh check.sh' --max-forks 0 --json", None)
    assert f"(inner.sh), so it is run again on {before['forks']} forks" in done.stderr
    assert model.seen == []
    assert all(row["good"] == row["forks"] * (row["turn"] <= 2) for row in json.loads(done.stdout)["turns"])
    assert search()["turn"] == 2


def with_an_agent(model, *flags, step="echo one > made.txt"):
    Path("agent.py").write_text(AGENT)
    Path("helper.py").write_text("LIMIT = 1")
    Path("check.sh").write_text("cat made.txt; false")
    model.brain = reading(step, "true")
    replay(["record", "-o", "../run.jsonl", "--hook", "run_tool", *flags, "--", "python", "agent.py"])


def test_a_changed_agent_is_refused_and_a_changed_check_sees_the_forks_files(model):
    with_an_agent(model, "--workspace", ".")
    Path("made.txt").unlink()
    check = Path("../check.sh").resolve()
    check.write_text("false")
    command = f"{BISECT} --check 'sh {check}' --max-forks 2 -- python agent.py"
    replay(command, 1)
    assert sum(row["good"] for row in as_json("show forks")["turns"]) == 0
    check.write_text("grep one made.txt")
    replay(command, 1)
    assert sum(row["good"] for row in as_json("show forks")["turns"]) == 2
    Path("helper.py").write_text("LIMIT = 2")
    assert "the agent has changed since the forks in forks were made (helper.py)" in replay(command, 2).stderr


def test_what_the_agent_writes_is_no_change_and_lost_files_are_not_graded_again(model):
    with_an_agent(model, step="echo more >> made.txt")
    command = f"{BISECT} --check 'sh check.sh' --tools live --shared-folder --max-forks 1 -- python agent.py"
    replay(command, 1)
    subprocess.run("echo again >> made.txt", shell=True, check=True)
    assert "carrying on from 1 fork" in replay(command, 1).stderr
    Path("check.sh").write_text("true")
    assert "(check.sh), and their files were not kept" in replay(command, 2).stderr


PROJECT = {
    "pkg/__init__.py": "",
    "pkg/__main__.py": "from . import loop\nopen('out.txt', 'w')",
    "pkg/loop.py": "import json, lib\nPROMPT = open('prompt.txt').read()",
    "lib.py": "",
    "prompt.txt": "",
    "out.txt": "",
    "tests/test_a.py": "import lib",
    "conftest.py": "",
    "Makefile": "check:\n\t./run.sh > out.txt  # unused.py",
    "run.sh": "node main.mjs",
    "main.mjs": "import x from './tool'",
    "tool.js": "",
    "unused.py": "",
}


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("python -m pkg", "lib.py pkg/__init__.py pkg/__main__.py pkg/loop.py prompt.txt"),
        ("pytest -q tests/", "conftest.py lib.py tests/test_a.py"),
        ("python -m pytest", "conftest.py lib.py tests/test_a.py"),
        ("make check", "Makefile main.mjs run.sh tool.js"),
        ("./run.sh", "main.mjs run.sh tool.js"),
    ],
)
def test_the_files_behind_a_command(command, names):
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    for form in (command, command.split(), ["sh", "-c", command]):
        assert sorted(str(path.relative_to(Path.cwd())) for path in program_files(form)) == names.split()
