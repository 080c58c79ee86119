"""What the command says of itself: --help, and completion in a shell."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pexpect
import pytest

from replay.cli import COMMANDS, main

from harness import SPIRAL, refusal, replay, report
from talk import script

# What is typed before Tab, and the line that the shell makes of it.
COMPLETIONS = {
    "replay bis": "replay bisect",
    "replay guard-": "replay guard-hook",
    "replay --ver": "replay --version",
    "replay fork run.jsonl --sam": "replay fork run.jsonl --samples",
    "replay show ru": "replay show run.jsonl",
    "replay show --json logs/o": "replay show --json logs/old.jsonl",
    "replay diff run.jsonl logs/o": "replay diff run.jsonl logs/old.jsonl",
    "replay show tw": "replay show two words.jsonl",
    "replay show run.jsonl --html=pa": "replay show run.jsonl --html=page.html",
    "replay record -- python ag": "replay record -- python agent.py",
    "replay record --workspace p": "replay record --workspace project",
    "replay play run.jsonl --tools dr": "replay play run.jsonl --tools dry-run",
    "replay play run.jsonl --guard spi": "replay play run.jsonl --guard spiral",
    "replay play run.jsonl --guard=spi": "replay play run.jsonl --guard=spiral",
    "replay play --guard repeat=3 --guard no": "replay play --guard repeat=3 --guard no-retry",
    "replay play run.jsonl --guard ag": "replay play run.jsonl --guard agent.py",
    "replay guard-hook --guard max-tu": "replay guard-hook --guard max-turns",
}
# How to start each shell, and the lines that turn completion on and make `replay` note what it was given.
SHELLS = {
    "bash": (
        "bash --norc --noprofile -i",
        'eval "$(_REPLAY_COMPLETE=bash_source replay)"',
        'replay() { echo "replay $*" >> ../lines; }',
    ),
    "zsh": (
        "zsh -f -i",
        "autoload -Uz compinit && compinit -u -D",
        'eval "$(_REPLAY_COMPLETE=zsh_source replay)"',
        'replay() { echo "replay $*" >> ../lines; }',
    ),
    "fish": (
        "fish --no-config -i",
        "_REPLAY_COMPLETE=fish_source replay | source",
        'function replay; echo "replay $argv" >> ../lines; end',
    ),
}


def test_help_groups_the_commands_under_five_questions():
    groups = re.findall(r"^(\w.*\?)\n((?:  .*\n)+)", report("--help").stdout, re.MULTILINE)
    assert [(question, re.findall(r"^  (\S+)", lines, re.MULTILINE)) for question, lines in groups] == [
        ("What happened?", ["record", "import", "show", "ui", "export"]),
        ("Which turn doomed it?", ["bisect"]),
        ("Would this change have saved it?", ["play", "fork", "diff"]),
        ("Would it have broken my good runs?", ["backtest", "tune"]),
        ("How do I ship it?", ["guards", "guard-hook"]),
    ]


@pytest.mark.parametrize(
    ("words", "variables"),
    [(["--help"], {}), ([], {"_REPLAY_COMPLETE": "bash_complete", "COMP_WORDS": "replay ", "COMP_CWORD": "1"})],
)
def test_listing_the_commands_loads_none_of_them(words, variables):
    command = [sys.executable, "-v", "-m", "replay", *words]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in COMMANDS)
    loaded = set(re.findall(r"^import 'replay\.cli\.(\w+)'", done.stderr, re.MULTILINE))
    assert loaded - {"completion_shells"} == {"completion"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_argument_completes_as_a_path(name):
    context = click.Context(main)
    arguments = [each for each in main.get_command(context, name).params if isinstance(each, click.Argument)]
    assert [each.shell_complete(context, "")[0].type for each in arguments] == ["file"] * len(arguments)


@pytest.mark.outside
@pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")  # the child only starts the shell
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(shell, tmp_path):
    for name in ("run.jsonl", "logs/old.jsonl", "two words.jsonl", "agent.py", "page.html", "project/a"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    start, *setup = SHELLS[shell]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    with pexpect.spawn(start, env=variables | {"HOME": str(tmp_path), "TERM": "dumb"}, timeout=120) as terminal:
        for line in [*setup, *(f"{typed}\t" for typed in COMPLETIONS)]:
            # Keys that come while a command runs would not reach the shell's line editor.
            terminal.send(f"{line}\recho ready$?\r".replace("$?", "$status" if shell == "fish" else "$?"))
            terminal.expect(r"ready0")
    lines = [line.rstrip("/") for line in (tmp_path / "lines").read_text().splitlines()]
    assert lines == list(COMPLETIONS.values())


@pytest.mark.parametrize(
    "code",
    [
        "import replay.integrations.pytest_plugin",
        "from replay.cli import main; main(['--help'], standalone_mode=False)",
        f"import replay.cli, sys; sys.exit = id; replay.cli.main(['play', '{SPIRAL}', '--json'])",
    ],
)
def test_quick_paths_load_no_heavy_library(code):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True
    ).split()
    assert not {"aiohttp", "anthropic", "genai_prices", "jinja2", "rich", "vcr", "yaml"} & set(loaded)


def test_the_command_to_read_a_new_cassette_works_when_its_name_begins_with_a_dash(model):
    model.brain = script()
    said = report(f"fork {SPIRAL} --at 1 -o ./-new.jsonl").stdout
    assert "1 turn" in report(said.rpartition("To read it: replay ")[2]).stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("show run.jsonl --price 3", "'3' is not IN/OUT"),
        ("show run.jsonl --price nan/1", "'nan/1' is not IN/OUT"),
        ("show run.jsonl --error-pattern (", "--error-pattern"),
        ("play run.jsonl --hook run_tool", "are for an agent; add its command"),
        ("play run.jsonl -o empty", "empty is a folder; name a file"),
        ("play run.jsonl --guard curate,summarise=7", "summarise must be true or false"),
        ("play run.jsonl --guard curate,step=1,step=2", "write each option once"),
        ("play run.jsonl --guard broken.py:Mine", "broken.py cannot be loaded: ZeroDivisionError"),
        ("fork run.jsonl --at 1 --upstream http://127.0.0.1:port", "--upstream is no base URL"),
        ("bisect run.jsonl --confidence nan", "--confidence takes a number"),
        ("backtest empty", "no runs were found in empty"),
        ("import empty -o imported", "no runs were found in empty"),
    ],
)
def test_an_option_that_cannot_work_gets_one_line(command, cause):
    shutil.copy(SPIRAL, "run.jsonl")
    Path("empty").mkdir()
    Path("broken.py").write_text("1 / 0")
    assert cause in refusal(command)


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("ui", "guard-hook")])
def test_with_json_a_usage_error_is_json_for_every_command(name):
    done = report(f"{name} --nonsense --json", 2)
    assert "--nonsense" in done.stderr
    assert done.stderr == f"replay: {json.loads(done.stdout)['error']}\n"


@pytest.mark.parametrize(
    "command",
    [
        "show nowhere --json",
        "show --json",
        "shwo run.jsonl --json",
        "show run.jsonl --price 3 --json",
        "show run.jsonl --json --follow",
        "diff run.jsonl nowhere --json",
        "backtest run.jsonl --json --guard noisy.py:Mine",
        "tune run.jsonl --json",
        "import nowhere -o out --json",
        "export run.jsonl --to vcr -o run.jsonl --json",
        "record -o new.jsonl --json -- no-such-agent",
    ],
)
def test_with_json_an_error_is_the_one_document(command):
    shutil.copy(SPIRAL, "run.jsonl")
    Path("noisy.py").write_text("print('loading'); 1 / 0")
    done = report(command, 2)
    assert done.stderr.endswith(f"replay: {json.loads(done.stdout)['error']}\n")


@pytest.mark.parametrize("command", ["show nowhere --grep --json", "record -o new.jsonl -- no-such-agent --json"])
def test_a_json_that_is_not_our_flag_asks_for_no_document(command):
    assert report(command, 2).stdout == ""


def test_an_export_can_go_to_a_pipe():
    assert replay(f"export {SPIRAL} --to vcr -o /dev/stdout --force").stdout.count("- request:") == 6
