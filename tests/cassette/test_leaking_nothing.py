"""Secrets are planted in every place, every command that writes is run, and every byte that it wrote is searched."""

import base64
import json
import os
import shlex
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest

import replay as library
from replay.model.entries import Snapshot
from replay.ui.fields import as_edited, to_edit

from harness import edit, message_list, replay, report
from scripted_model import call, say
from talk import agent, script
from ui import serving_ui

SECRETS = {
    "env_file": "purple/monkey dishwasher",
    "nested_env_file": "tangerine-submarine",
    "variable": "velvet-thunderstorm",
    "option": "marmalade-skyline",
    "check": "porcupine-umbrella",
    "setting": "q7Zr2LpX9vTb4KmW8sYd",
    "large_file": "H3nB8xQw5Rt1ZcV6mKp2",
    "shape": "AKIA" + "IOSFODNN7EXAMPLE",
    "credential_file": "walrus-harmonica",
}
PLANTED = {
    ".env": "export DB_PASSWORD='{env_file}'\n",
    "api/.env.local": "SERVICE_TOKEN={nested_env_file}\n",
    "config.yaml": "db:\n  password: {setting}\n",
    "fixture.txt": "The id is {shape}.\n",
    "large.txt": "a line of filler\n" * 2000 + 'api_key = "{large_file}"\n',
    ".netrc": "machine db login me password {credential_file}\n",
}
AGENT = """
import os, sys
from pathlib import Path
from bare_agent import loop

def run_tool(name, args):
    if args["path"] == "command":
        return f"{os.environ['SMTP_PASSWORD']} {sys.argv[2]}"
    if args["path"] == "grow":
        Path("large.txt").write_text(Path("large.txt").read_text() + "one more")
        return "grown"
    return Path(args["path"]).read_text() if Path(args["path"]).exists() else "gone"

def shown(name, args):
    print(result := run_tool(name, args), file=sys.stderr)
    return result

loop(shown)
"""
COMMAND = "-- env SMTP_PASSWORD={variable} python agent.py --password {option}".format(**SECRETS)
READS = (".env api/.env.local", "config.yaml fixture.txt command", "grow")


@pytest.fixture
def project(model):
    for name, text in PLANTED.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text.format(**SECRETS))
    Path("agent.py").write_text(AGENT)
    reading = script(*READS)
    model.brain = lambda seen: reading(seen) if len(seen.steps) < 6 else [say(f"So it is {SECRETS['setting']}.")]


def leaks_in(content):
    def spellings(secret):
        plain = secret.encode()
        in_base64 = [base64.b64encode(b"x" * shift + plain)[4:-4] for shift in range(3)]
        return [plain[:12], plain[-12:], quote(secret, safe="").encode(), *in_base64]

    return [name for name, secret in SECRETS.items() if any(each in content for each in spellings(secret))]


def contents_of(path):
    yield path.read_bytes()
    if path.suffix == ".jsonl":  # with its deltas applied
        for snapshot in library.load(path).all(Snapshot):
            yield from (file.content for file in snapshot.files.values() if file)


def log_with_secrets():
    texts = [PLANTED[name].format(**SECRETS) for name in (".env", "api/.env.local", "config.yaml", "fixture.txt")]
    repeated = [("sh", {"command": f"login {'x' * 62} {SECRETS['nested_env_file']}"}, "ERROR: no")]
    turns = [f"First {SECRETS['setting']}", *([("read", {"n": at}, text)] for at, text in enumerate(texts))]
    return message_list([*turns, *[repeated] * 6], "../log.json")


@pytest.mark.slow
def test_no_command_writes_a_secret(project, tmp_path):
    log, printed = log_with_secrets(), {}
    shutil.copy(log, "../log-2.json")
    given = set(tmp_path.rglob("*"))
    check = shlex.quote("export API_TOKEN={check}; cat fixture.txt; echo $API_TOKEN; exit 1".format(**SECRETS))
    for command, status in {
        f"record -o ../out/run.jsonl --workspace . --hook run_tool --json {COMMAND}": 0,
        f"play ../out/run.jsonl -o ../out/play.jsonl --json {COMMAND}": 0,
        f"fork ../out/run.jsonl --at 3 --samples 2 --check {check} -o ../out/forks --json {COMMAND}": None,
        f"bisect ../out/run.jsonl --check {check} --max-forks 2 -o ../out/b --html ../out/b.html --json {COMMAND}": 1,
        f"bisect ../out/run.jsonl --files --check {check} --json": 1,
    }.items():
        printed[command] = replay(command, status or 0).stdout
    for command in (
        f"import {log} -o ../out/imported.jsonl --json",
        *(f"show {run} --html ../out/{Path(run).stem}.html --json" for run in (log, "../out/run.jsonl")),
        f"show {log} --turn 4 --json",
        f"show {log} --grep pass --json",
        f"show {log}",
        f"play {log} --guard repeat --json",
        f"diff {log} ../out/run.jsonl --html ../out/diff.html --json",
        f"export {log} --to messages -o ../out/messages.json",
        "export ../out/run.jsonl --to vcr -o ../out/run.yaml",
        f"backtest {log} --list --html ../out/backtest.html --json",
        f"tune {log} ../log-2.json --solved '*log.json' --unsolved '*2.json' --html ../out/tune.html --json",
    ):
        done = report(command, None)
        printed[command] = done.output
        assert done.exit_code in (0, 1) or command.startswith("tune"), done.output
    event = {"session_id": "s", "hook_event_name": "UserPromptSubmit", "prompt": Path(".env").read_text()}
    replay("guard-hook --guard spiral", input=json.dumps(event))

    written = [path for path in set(tmp_path.rglob("*")) - given if path.is_file()]
    assert {".jsonl", ".html", ".json", ".log", ".yaml"} <= {path.suffix for path in written}
    assert any("guard-hook" in path.parts for path in written)
    assert '"delta"' in Path("../out/run.jsonl").read_text()
    found = {str(path): leaks for path in written for content in contents_of(path) if (leaks := leaks_in(content))}
    found |= {command: leaks for command, text in printed.items() if (leaks := leaks_in(text.encode()))}
    assert found == {}


def test_the_uis_pages_hold_no_secret_of_a_log(project):
    log = log_with_secrets()
    other = message_list(["Nothing."], "../other.json")
    with serving_ui(f"{log} {other}") as ui:
        pages = [ui.once_it_says("2 runs"), ui.once_it_says("password: [RED", find="password:")]
        pages += [ui.get("compare", a=log, b=other), ui.get("run", path=log, find="pass")]
        pages += [ui.get("run", path=log, turn=n, tab=tab) for n in range(1, 8) for tab in ("turn", "sent", "change")]
    assert {page.status for page in pages} == {200}
    assert [leaks_in(page.body.encode()) for page in pages] == [[]] * len(pages)


@pytest.mark.parametrize("tools", ["recorded", "live"])
def test_play_gives_the_agent_its_values_back(project, tools):
    recorded = replay(f"record -o run.jsonl --hook run_tool {COMMAND}")
    played = replay(f"play run.jsonl --tools {tools} {COMMAND}")
    assert "exactly as recorded" in played.stdout + played.stderr
    assert "REDACTED" not in played.stderr
    assert leaks_in(played.stderr.encode()) == leaks_in(recorded.stderr.encode())
    assert leaks_in(Path("run.jsonl").read_bytes()) == []


def test_a_field_of_a_tools_value_is_redacted(model):
    model.brain = lambda seen: [say("Done.")] if seen.steps else [call("read", path="a", password=SECRETS["setting"])]
    with library.record("run.jsonl"):
        agent()
    assert leaks_in(Path("run.jsonl").read_bytes()) == []


@pytest.fixture
def broken_at_turn_2(model):
    def run_tool(name, args):
        Path(args["path"]).touch()
        return "ok"

    Path("fixture.txt").write_text(PLANTED["fixture.txt"].format(**SECRETS))
    model.brain = script("a", "broken")
    with library.record("../run.jsonl", workspace=".", hooks=run_tool):
        agent(run_tool)
    return "bisect ../run.jsonl --files --check 'grep -q IOSFODNN7 fixture.txt && test ! -e broken'"


@pytest.mark.parametrize("is_own", [True, False])
def test_a_workspaces_values_come_from_the_users_own_files(broken_at_turn_2, is_own):
    if not is_own:
        Path(os.environ["XDG_STATE_HOME"], "replay", "redaction-key").write_bytes(b"another key" * 3)
    assert json.loads(report(f"{broken_at_turn_2} --json").stdout)["turn"] == 2
    with library.fork("../run.jsonl", at=1, output="../fork.jsonl", tools="live") as session:
        agent()
    assert (session.workspace / "fixture.txt").read_text() == Path("fixture.txt").read_text()
    assert leaks_in(Path("../fork.jsonl").read_bytes()) == []


@pytest.mark.parametrize("now", [None, "The id is another."])
def test_a_value_that_is_gone_stops_forks_and_names_its_file(broken_at_turn_2, now):
    Path("fixture.txt").unlink()
    if now:
        Path("fixture.txt").write_text(f"{now}\n")
    assert "a value in fixture.txt" in report(broken_at_turn_2, 2).stderr
    assert "a value in fixture.txt" in replay("fork ../run.jsonl --at 2 --tools live -- true", 2).stderr


def test_another_users_cassette_gets_nothing_from_a_credential_file(broken_at_turn_2):
    Path(os.environ["XDG_STATE_HOME"], "replay", "redaction-key").unlink()
    Path("fixture.txt").rename(".netrc")
    edit("../run.jsonl", "fixture.txt", ".netrc")
    assert "a value in .netrc" in report(f"{broken_at_turn_2} --trust", 2).stderr


def test_a_secret_outlives_an_edit_in_the_page():
    text = PLANTED["config.yaml"].format(**SECRETS)
    assert leaks_in(to_edit(text).encode()) == []
    assert as_edited(to_edit(text).replace("db:", "cache:")) == text.replace("db:", "cache:")


def test_a_hooked_guard_still_knows_a_call_that_holds_a_secret(tmp_path):
    Path("mine.py").write_text(
        "from replay import Guard, Refuse\n"
        "class Once(Guard):\n"
        "    last = None\n"
        "    def before_call(self, call):\n"
        "        last, self.last = self.last, call.args\n"
        "        return Refuse('Not again.') if last == call.args else None\n"
    )
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash"}
    event["tool_input"] = {"command": f"API_KEY={SECRETS['setting']} ./deploy"}
    answers = [
        replay("guard-hook --guard mine.py:Once", input=json.dumps(event | {"tool_use_id": id_})).stdout for id_ in "ab"
    ]
    assert ["Not again." in answer for answer in answers] == [False, True]
    state = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert (b"./deploy" in state, leaks_in(state)) == (True, [])


def test_an_agent_that_loads_its_env_file_plays_with_no_secret_stored(model):
    Path(".env").write_text(PLANTED[".env"].format(**SECRETS))
    Path("agent.py").write_text(
        "import subprocess, bare_agent, dotenv\n"
        "dotenv.load_dotenv()\n"
        "bare_agent.loop(lambda name, args: subprocess.getoutput('env | grep DB_'))\n"
    )
    model.brain = script("a")
    replay("record -o run.jsonl -- python agent.py")
    assert "DB_PASSWORD=[REDACTED:DB_PASSWORD" in Path("run.jsonl").read_text()
    assert leaks_in(Path("run.jsonl").read_bytes()) == []
    assert "exactly as recorded" in replay("play run.jsonl --tools live -- python agent.py").stderr
