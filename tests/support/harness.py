"""The real command, and the files that tests read."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import replay as package
from replay.cli import main

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
BARE_AGENT = str(ROOT / "tests" / "support" / "bare_agent.py")
SPIRAL = ROOT / "cassettes" / "invoices-spiral.jsonl"
KEY = "test-key-that-must-not-be-stored"
HOSTILE = (
    '<script>document.title="run"</script><img src=x onerror="alert(1)">\x1b[2J\x1b]0;x\x07[bold red]x[/]\u202e\x9b'
)
# A line of a traceback that lies anywhere in the package, wherever that is installed.
OUR_FRAME = re.compile(rf'File "{re.escape(str(Path(package.__file__).parent))}/.*", line \d')
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data in ../shared/data is not here")


def words(command):
    return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]


def replay(command, status=0, **options):
    """Run `replay` in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-m", "replay", *words(command)], capture_output=True, text=True, timeout=200, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert not OUR_FRAME.search(done.stderr), done.stderr
    return done


def report(command, status=0):
    """Run a `replay` command that starts no agent, in this process, which is much quicker."""
    done = CliRunner().invoke(main, words(command), catch_exceptions=False, prog_name="replay")
    assert status is None or done.exit_code == status, done.output
    return done


def as_json(command, status=0):
    name, *rest = words(command)
    return json.loads((replay if "--" in rest else report)([name, "--json", *rest], status).stdout)


def refusal(command):
    """The one line that bad input gets."""
    done = (replay if "--" in words(command) else report)(command, 2)
    assert done.stdout == "" or ("--json" in words(command) and json.loads(done.stdout)["error"])
    assert done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def copy_example(name):
    shutil.copytree(ROOT / "examples" / name, ".", dirs_exist_ok=True)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def message_list(turns, path="messages.json"):
    """Write a run as Anthropic messages. A turn is a text, or a list of (name, args, result)."""
    messages = [{"role": "user", "content": "Go."}]
    for number, turn in enumerate(turns):
        if isinstance(turn, str):
            messages += [{"role": "assistant", "content": turn}, {"role": "user", "content": "Go on."}]
            continue
        ids = [f"call_{number}_{position}" for position in range(len(turn))]
        uses = [
            {"type": "tool_use", "id": id_, "name": name, "input": args}
            for id_, (name, args, _) in zip(ids, turn, strict=True)
        ]
        results = [
            {"type": "tool_result", "tool_use_id": id_, "content": step[2]} for id_, step in zip(ids, turn, strict=True)
        ]
        messages += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    Path(path).write_text(json.dumps(messages, indent=1))
    return path
