"""How `replay ui` and its agent start and end."""

import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import SPIRAL, as_json, refusal
from talk import retrying
from ui import Ui, serving_ui

pytestmark = pytest.mark.slow


def test_an_agent_that_crashes_is_not_blamed_on_its_base_url():
    Path("agent.py").write_text(r"raise SystemExit('\x1b[31mno key\x1b[0m here')")
    with serving_ui("-- python agent.py") as ui:
        page = ui.once_it_says("Ended.", ui.post("record", start="").goes_to).text
    assert "The command's exit status was 1" in page
    assert "no key here" in page


def test_the_list_names_the_output_folder_too():
    shutil.copy(SPIRAL, "run.jsonl")
    Path("cassettes").mkdir()
    shutil.copy(SPIRAL, "cassettes")
    with serving_ui("run.jsonl") as ui:
        listed = ui.once_it_says("2 runs in run.jsonl, cassettes.")
    assert listed.commands == ["replay backtest run.jsonl cassettes --list"]


def test_advice_says_that_the_page_cannot_set_an_option(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    shutil.copy(SPIRAL, "run.jsonl")
    with serving_ui("run.jsonl") as ui:
        assert "The page cannot set --upstream." in ui.post("fork", path="run.jsonl", turn=3).text


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_closing_it_leaves_no_process_behind(model, ending):
    model.brain = retrying
    Path("stubborn.py").write_text(
        "import signal, subprocess, time, bare_agent\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "try:\n    bare_agent.loop(bare_agent.run_tool)\nfinally:\n    time.sleep(600)\n"
    )
    with serving_ui("-- python stubborn.py") as ui:
        ui.once_it_says("Paused at turn 2", ui.post("record", start="", turns="2").goes_to)
        descendants = psutil.Process(ui.process.pid).children(recursive=True)
        assert "sleep" in [each.name() for each in descendants]
        ui.process.send_signal(ending)
        ui.process.wait(60)
    _, alive = psutil.wait_procs(descendants, timeout=0.5)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    [kept] = Path("cassettes").glob("run-*")
    assert len(as_json(f"show {kept}")["turns"]) == len(model.seen) == 2


def test_its_reader_imports_no_file_of_the_working_folder_and_ends_when_the_server_is_killed():
    shutil.copy(SPIRAL, "run.jsonl")
    Path("selectors.py").write_text("open('imported', 'w'); 1 / 0")
    command = [Path(sys.executable).with_name("replay"), "ui", "--no-open", "run.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            Ui(server.stdout.readline().strip(), server).once_it_says("turns 2-4")
            descendants = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.kill()
    _, alive = psutil.wait_procs(descendants, timeout=2)
    assert descendants
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere", "nowhere does not exist"),
        ("--guard nothing", "unknown guard"),
        ("--budget 0", "--budget takes a number"),
        ("-o run.jsonl", "is a file; name a folder"),
        ("-- no-such-agent", "is not found"),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_the_start(arguments, cause):
    Path("run.jsonl").touch()
    assert cause in refusal(f"ui --no-open {arguments}")


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"--port {port} cannot be used: Address already in use. Choose" in refusal(f"ui --no-open --port {port}")
