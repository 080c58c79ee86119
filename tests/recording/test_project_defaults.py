"""`[tool.replay]` in pyproject.toml gives the commands their defaults, and breaks none that it does not concern."""

from pathlib import Path

import pytest

import replay
from replay.commands.project_defaults import project_defaults
from replay.errors import HookError

from harness import SPIRAL, as_json, refusal, report
from harness import replay as run_replay
from talk import agent, failing, script

pytestmark = pytest.mark.filterwarnings("error")
EVERY_KEY = """
hook = "failing"
allow = ["calculator"]
ignore = ['\\d{4}']
ignore-field = ["system", "metadata"]
error-pattern = "^NEVER"
price = "300/1500"
budget = 2
"""


def project(table, folder="."):
    Path(folder, "pyproject.toml").write_text(f"[tool.replay]\n{table}")


def defaults(*takes, **given):
    return project_defaults().under(given, takes)


def test_flags_win_and_lists_add_up():
    project(EVERY_KEY)
    merged = defaults("ignore", "price", "budget", ignore="x", price=(1, 2), budget=None)
    assert merged == {"ignore": ["x", r"\d{4}"], "price": (1, 2), "budget": 2}
    assert defaults("hooks", hooks="none") == {"hooks": "none"}


def test_a_command_takes_the_defaults_that_it_has_flags_for():
    priced, plain = as_json(f"show {SPIRAL} --price 300/1500 --error-pattern ^NEVER"), as_json(f"show {SPIRAL}")
    project(EVERY_KEY)
    assert as_json(f"show {SPIRAL}") == priced != plain
    assert as_json(f"show {SPIRAL} --price 3/15") != priced
    for command in (f"play {SPIRAL} --guard repeat", f"diff {SPIRAL} {SPIRAL}", f"play {SPIRAL.parent}"):
        assert report(command).stderr == ""


def test_a_bisection_of_files_is_not_refused_for_a_default():
    project(EVERY_KEY)
    assert "needs a --check" in refusal(f"bisect {SPIRAL} --files")


def test_the_nearest_table_counts_and_none_above_the_repository(monkeypatch):
    project("budget = 1")
    Path("package/tests").mkdir(parents=True)
    Path("package/pyproject.toml").write_text('[project]\ndependencies = ["spiral-replay"]')
    monkeypatch.chdir("package/tests")
    assert defaults("budget") == {"budget": 1}
    Path("../.git").mkdir()
    assert defaults("budget") == {}
    project("budget = 3", "..")
    assert defaults("budget") == {"budget": 3}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[tool.replay]\nignore_fields = ["system"]', "has no key 'ignore_fields'. Did you mean 'ignore-field'?"),
        ('[tool.replay]\nhooks = ["run"]', "has no key 'hooks'. Did you mean 'hook'?"),
        ('[tool.replay]\nguard = "mine.py:Guard"', "has no key 'guard'"),
        ('[tool.replay]\nupstream = "http://model.test"', "has no key 'upstream'"),
        ('[tool.replay]\nbudget = "5"', "budget takes a number of dollars"),
        ("[tool.replay]\nbudget = true", "budget takes a number of dollars"),
        ('[tool.replay]\nprice = "cheap"', "price "),
        ('[tool.replay]\nignore = ["("]', "ignore "),
        ("[tool.replay]\nallow = [1]", "allow takes a text"),
        ("[tool.replay.allow]\nread = true", "allow takes no table"),
        ('[tool.replay]\nignore = ["\\d"]', "line 2"),
        ("[tool.spiral-replay]\nbudget = 1", "Call it [tool.replay]"),
        ("[tool]\nreplay = 1", "must be a table"),
    ],
)
def test_a_mistake_is_refused_with_the_file_and_the_cause(text, words):
    Path("pyproject.toml").write_text(text)
    message = refusal(f"play {SPIRAL}")
    assert str(Path("pyproject.toml").resolve()) in message
    assert words in message


def test_a_file_as_windows_saves_it_is_read_and_one_that_is_not_for_us_is_left_alone():
    Path("pyproject.toml").write_bytes(b"\xef\xbb\xbf[tool.replay]\r\n\r\nbudget = 1\r\n")
    assert defaults("budget") == {"budget": 1}
    Path("pyproject.toml").write_text("[tool.other\n")
    assert defaults("budget") == {}


def test_a_hook_that_is_for_another_agent_imports_nothing_and_breaks_nothing(model):
    model.brain = script("a")
    Path("elsewhere.py").write_text("raise SystemExit('imported')")
    project('hook = ["elsewhere:run", "failing"]\nallow = "calculator"\nignore-field = "metadata"')
    with replay.record("run.jsonl", **defaults("hooks")):
        got = agent()
    with replay.play("run.jsonl", **defaults("hooks", "allow", "ignore_fields")):
        assert agent() == got


def test_a_hook_that_is_not_found_is_told_of_and_lets_no_tool_run(model):
    model.brain = script("a")
    project('hook = "misspelt"')
    with pytest.warns(UserWarning, match="no function misspelt"), replay.record("run.jsonl", **defaults("hooks")):
        agent()
    ran = []
    with pytest.raises(HookError), replay.play("run.jsonl", **defaults("hooks")):
        agent(lambda name, args: ran.append(name) or failing(name, args))
    project('hook = "elsewhere:read"')
    with pytest.raises(HookError), replay.play("run.jsonl", **defaults("hooks")):
        agent(lambda name, args: ran.append(name) or failing(name, args))
    assert ran == []


@pytest.mark.slow
def test_the_command_records_and_plays_with_the_projects_hook(model):
    model.brain = script("a")
    Path("agent.py").write_text(
        "import sys, talk\n"
        "def run_tool(name, args):\n    print('ran')\n    return 'text'\n"
        "talk.agent(run_tool, system=sys.argv[1])"
    )
    project('hook = "run_tool"\nallow = "git"\nignore-field = "system"\nbudget = 1')
    assert "ran" in run_replay("record -o run.jsonl -- python agent.py brief").stdout
    played = run_replay("play run.jsonl -- python agent.py kind")
    assert (played.stdout, played.stderr) == (
        "",
        "Played 2 of 2 turns, exactly as recorded apart from the field system.\n",
    )
