"""Pauses and going back, through the server. The model is scripted, and the agent has no hook."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from replay.importers import load_run

from harness import BARE_AGENT, edit
from scripted_model import call, say
from talk import script
from ui import serving_ui

pytestmark = pytest.mark.slow
AGENT = "-- python agent.py"
# Each call that runs leaves a line beside the folder, and a file in it.
LEAVES_TRACES = """def run_tool(name, args):
    print(args["path"], file=open("../ran.txt", "a"))
    open(args["path"], "w").close()
    if args["path"] == "tests":
        return json.dumps({"exit_code": 2, "output": "see above"})
    if args["path"] == "helper":
        ask_a_subagent()
"""
SUBAGENT = """def ask_a_subagent():
    messages = [{"role": "user", "content": "Help."}]
    reply = ask(messages)
    result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "fine"}
    ask([*messages, {"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}])


def loop("""


@pytest.fixture(autouse=True)
def unhooked_agent(model):
    model.brain = script("a", "b", "c")
    shutil.copy(BARE_AGENT, "agent.py")
    edit("agent.py", "def run_tool(name, args):\n", LEAVES_TRACES)
    edit("agent.py", "def loop(", SUBAGENT)
    tools = '"tools": [{"name": "read", "input_schema": {"type": "object"}}], "system": "Be brief."'
    edit("agent.py", '"max_tokens": 200', f'"max_tokens": 200, {tools}')


def started(ui, action, **fields):
    return ui.post(action, **fields, start="").goes_to


def resume(ui, page, **fields):
    hidden = re.search(r'name="job" value="(\d+)"><input type="hidden" name="pause" value="(\d+)"', page.body)
    return ui.post("resume", job=hidden[1], pause=hidden[2], **fields).goes_to


def ran():
    return Path("../ran.txt").read_text().split()


def test_a_failure_is_what_the_page_marks_as_one(model):
    model.brain = script("a", "tests")
    with serving_ui(AGENT) as ui:
        page = ui.once_it_says("Paused at turn 2, because read failed", started(ui, "record", failures="on"))
        assert "FAILED" in page.text


def test_a_misspelt_tool_pauses_once_before_anything_runs():
    with serving_ui(AGENT) as ui:
        run = started(ui, "record", tools="Reed")
        page = ui.once_it_says("Paused at turn 1, because a breakpoint may be misspelt", run)
        assert "names Reed, and this run has shown no such tool. You may mean read." in page.text
        assert not Path("../ran.txt").exists()
        resume(ui, page)
        assert "no such tool" in ui.once_it_says("Ended.", run).text
        [path] = Path("cassettes").iterdir()
        form = ui.post("fork", path=path, turn=3, turns="1, 3", tools="grep", actions="on").text
        for doubt in ("does not pause at 1.", "No guard is chosen", "names grep, and the recording", "It has read."):
            assert doubt in form


def test_a_call_that_a_guard_refuses_offers_no_choice_under_any_spelling_of_the_path(model):
    model.brain = script("bad", "bad a")
    Path("cassettes").mkdir()
    with serving_ui(f"{Path('cassettes').absolute()} {AGENT}") as ui:
        run = started(ui, "record", guard="no-retry", actions="on")
        ui.once_it_says("no-retry refuses a call", run)
        [path] = Path("cassettes").iterdir()
        assert run == f"run?path={path.absolute()}"  # as the list has it
        page = ui.get("run", path=path)
        assert "REFUSED by no-retry" in page.text
        assert set(re.findall(r'name="choice\.(\d)"', page.body)) == {"1"}
        assert resume(ui, page, path=path) == f"run?path={path}"


def test_an_agent_with_no_hook_goes_back_again_and_again_and_is_told_what_stays(model):
    with serving_ui(AGENT) as ui:
        run = started(ui, "record", turns="1, 3")
        resume(ui, ui.once_it_says("Paused at turn 1", run), choice_0="edit", args_0='{"path": "z"}')
        ui.once_it_says("Paused at turn 3", run)
        for turn in (4, 99):
            assert f"Turn {turn} has not happened" in ui.post("go-back", job=1, turn=turn, start="").text
        assert "no workspace" not in ui.post("go-back", job=1, turn=3).text
        assert "whatever was done to files from turn 2 on" in ui.post("go-back", job=1, turn=2).text
        for job, turn in enumerate((2, 2, 1), 1):
            ui.once_it_says(f"Paused at turn {turn}", started(ui, "go-back", job=job, turn=turn))
    assert ran() == ["z", "b"]
    assert [[args["path"] for _, args, _ in seen.steps] for seen in model.seen[3:]] == [["z"], ["z"], []]


def test_going_back_keeps_the_refusals_of_the_user_and_of_a_guard(model):
    model.brain = script("bad", "b", "bad c", "d")
    with serving_ui(AGENT) as ui:
        run = started(ui, "record", turns="2, 4", guard="no-retry")
        resume(ui, ui.once_it_says("Paused at turn 2", run), choice_0="refuse", reason_0="Not that one.")
        ui.once_it_says("Paused at turn 4", run)
        ui.once_it_says("Paused at turn 4", started(ui, "go-back", job=1, turn=4))
        ui.once_it_says("Paused at turn 3", started(ui, "go-back", job=2, turn=3))
    assert ran() == ["bad", "c"]
    *_, third, fourth, fourth_again, third_again = (seen.results for seen in model.seen)
    assert (third_again, fourth_again) == (third, fourth)
    assert "Not that one." in third[1]


def test_going_back_keeps_the_addition_to_the_system_prompt_and_so_does_its_command(model):
    with serving_ui(AGENT) as ui:
        ui.once_it_says("Ended.", started(ui, "record"))
        [path] = Path("cassettes").iterdir()
        ui.once_it_says("Ended.", started(ui, "fork", path=path, turn=2, system="Think twice.", say="Hurry."))
        [command] = ui.post("go-back", job=2, turn=3).commands
        model.seen.clear()
        run = started(ui, "go-back", job=2, turn=3)
        resume(ui, ui.once_it_says("Paused at turn 3", run))
        ui.once_it_says("Ended.", run)
    by_page = [seen.body for seen in model.seen]
    assert [(str(body).count("Think twice."), str(body).count("Hurry.")) for body in by_page] == [(1, 1)] * 2
    model.seen.clear()
    subprocess.run(["bash", "-c", command.replace(" -- ", " -o again.jsonl -- ")], capture_output=True, check=True)
    assert model.seen[0].body == by_page[0]
    assert load_run("again.jsonl").calls[-1].args == {"path": "c"}


def test_going_back_in_a_workspace_puts_the_files_back():
    with serving_ui(f"--workspace . {AGENT}") as ui:
        ui.once_it_says("Paused at turn 3", started(ui, "record", turns="3"))
        assert "no workspace" not in ui.post("go-back", job=1, turn=2).text
        run = started(ui, "go-back", job=1, turn=2)
        ui.once_it_says("Paused at turn 2", run)
        ui.post("stop", job=2)
        copy = Path(re.search(r"The fork's files are in (\S+)\.", ui.once_it_says("Stopped.", run).text)[1])
    assert [(copy / name).exists() for name in "ab"] == [True, False]


def test_where_going_back_cannot_work_the_page_says_so_first(model):
    def with_a_subagent(seen):
        if seen.body["messages"][0]["content"] == "Help.":
            return [say("Helped.")] if seen.steps else [call("read", path="notes")]
        return script("helper", "b")(seen)

    model.brain = with_a_subagent
    with serving_ui(f"--tools dry-run {AGENT}") as ui:
        assert "you can go back in this run only if" in ui.post("record").text
    with serving_ui(AGENT) as ui:
        assert "cannot go back into a subagent" in ui.get("record").text
        run = started(ui, "record", turns="4")
        ui.once_it_says("Paused at turn 4", run)
        assert "Turn 3 is in a later conversation" in ui.post("go-back", job=1, turn=3, start="").text
        assert "Paused at turn 4" in ui.get(run).text
        ui.once_it_says("Paused at turn 4", started(ui, "go-back", job=1, turn=4))
