"""`play` and `diff` on folders: a row for each run, whatever becomes of the others."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import replay as package

from bare_agent import ask
from harness import HOSTILE, ROOT, SPIRAL, as_json, message_list, refusal, replay, report
from talk import script

HEALTHY = ROOT / "cassettes" / "invoices-healthy.jsonl"
AGENT = """
import sys, time, bare_agent
task = sys.argv[1]
if task == "crash":
    sys.exit("no logs/ folder")
if task == "wait":
    print("waiting", file=open("pipe", "w"), flush=True)
    time.sleep(60)
bare_agent.ask([{"role": "user", "content": task.replace("old", "new")}])
"""


def fill(folder, **files):
    Path(folder).mkdir(parents=True)
    for name, source in files.items():
        shutil.copy(source, f"{folder}/{name}.jsonl")


def record_tasks(model, *tasks):
    model.brain = script()
    Path("agent.py").write_text(AGENT)
    for number, task in enumerate(tasks):
        with package.record(f"runs/{number}.jsonl"):
            ask([{"role": "user", "content": task}])


def statuses(document):
    return {row["name"]: row["status"] for row in document["runs"]}


def test_each_run_gets_the_row_that_its_own_play_would_give():
    fill("runs/deep", spiral=SPIRAL)
    shutil.copy(HEALTHY, "runs/healthy.jsonl")
    healthy, spiral = as_json("play runs --guard no-retry")["runs"]
    assert (healthy["name"], healthy["actions"], spiral["name"]) == ("healthy.jsonl", [], "deep/spiral.jsonl")
    assert as_json(f"play {spiral['path']} --guard no-retry").items() <= spiral.items()
    shown = report("play runs/ --guard no-retry").stdout
    assert "6 turns; no-retry refuses at turn 3" in shown
    assert "Played 2 runs. A guard acts in 1." in shown


@pytest.mark.parametrize(("expect", "missed"), [("acts", "healthy.jsonl"), ("quiet", "spiral.jsonl")])
def test_expect_is_asked_of_each_run(expect, missed):
    fill("runs", healthy=HEALTHY, spiral=SPIRAL)
    result = package.play_folder("runs", guards="no-retry", expect=expect)
    assert [row.name for row in result.failed] == [missed]
    assert result.to_dict() == as_json(f"play runs --guard no-retry --expect {expect}", 1)


def test_a_damaged_run_is_a_row_and_a_stray_file_is_not():
    fill("runs", c=SPIRAL)
    lines = SPIRAL.read_text().splitlines(keepends=True)
    Path("runs/a.jsonl").write_text("".join([*lines[:2], "{broken\n", *lines[2:]]))
    Path("runs/b.jsonl").write_text("no first line\n")
    Path("runs/notes.txt").write_text("Some notes.")
    found = as_json("play runs", 2)
    assert statuses(found) == {"a.jsonl": 2, "b.jsonl": 2, "c.jsonl": 0}
    assert "line 3" in found["runs"][0]["error"]
    assert found["skipped_files"] == 1


def test_earlier_forks_count_only_if_their_own_folder_is_given():
    fill("runs", a=SPIRAL)
    fill("runs/forks/a", sample=SPIRAL)
    for name in ("forks.ledger", "a/sample.log"):
        Path("runs/forks", name).write_text("Not a run.")
    assert statuses(as_json("play runs")) == statuses(as_json("play runs/../runs/")) == {"a.jsonl": 0}
    assert [row["name"] for row in as_json("diff runs ./runs")["runs"]] == ["a.jsonl"]
    found = as_json("play runs/forks")
    assert (statuses(found), found["skipped_files"]) == ({"a/sample.jsonl": 0}, 0)


def test_each_run_of_a_file_is_named_by_its_place():
    Path("runs").mkdir()
    run = {"messages": json.loads(Path(message_list([[("read", {}, "ok")], "Done."])).read_text())}
    Path("runs/many.jsonl").write_text(f"{json.dumps(run)}\n" * 2)
    assert [row["path"] for row in as_json("play runs")["runs"]] == ["runs/many.jsonl#0", "runs/many.jsonl#1"]


def test_an_agent_gets_each_runs_task_and_its_failures_are_rows(model):
    record_tasks(model, "one", "the old way", "crash", "two")
    found = as_json("play runs --jobs 2 -o runs/played -- python agent.py {task}", 1)
    assert statuses(found) == {"0.jsonl": 0, "1.jsonl": 1, "2.jsonl": 1, "3.jsonl": 0}
    assert found["runs"][1]["diverged"]["turn"] == 1
    assert "no logs/ folder" in found["runs"][2]["error"]
    assert package.diff("runs/3.jsonl", "runs/played/3.jsonl").same


def test_ctrl_c_reports_the_runs_that_had_ended(model):
    record_tasks(model, "one", "wait", "two")
    subprocess.run(["mkfifo", "pipe"], check=True)
    command = [sys.executable, "-m", "replay", "play", "runs", "--json", "--", "python", "agent.py", "{task}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        Path("pipe").read_text()
        process.send_signal(signal.SIGTERM)
        found = json.loads(process.communicate(timeout=50)[0])
    assert (process.returncode, statuses(found), found["interrupted"]) == (130, {"0.jsonl": 0}, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("play empty", "no runs were found in empty"),
        ("play runs --guard nonsense", "nonsense"),
        ("play runs --tools live", "are for an agent"),
        ("play runs --port 8123", "needs the agent's command"),
        ("play runs -- no-such-program", "is not found"),
        ("diff runs empty", "no runs were found in empty"),
        ("diff runs runs/a.jsonl", "two runs, or two folders"),
        ("diff runs runs --ignore (", "--ignore"),
        ("diff runs runs --html runs/a.jsonl --force", "also the input"),
    ],
)
def test_what_would_fail_for_every_run_is_refused_once(command, message):
    fill("runs", a=SPIRAL, b=HEALTHY)
    fill("empty")
    assert message in refusal(command)


def test_runs_are_paired_by_name():
    fill("a", changed=HEALTHY, equal=SPIRAL, gone=SPIRAL)
    fill("b", added=SPIRAL, changed=SPIRAL, equal=SPIRAL)
    found = as_json("diff a b", 1)
    changed, equal = found["runs"]
    assert as_json("diff a/changed.jsonl b/changed.jsonl", 1).items() <= changed.items()
    assert (equal["same"], found["only_in_a"], found["only_in_b"]) == (True, ["gone.jsonl"], ["added.jsonl"])
    assert package.diff("a", Path("b")).to_dict() == found
    shown = report("diff a b", 1).stdout
    assert "changed.jsonl  turn 2: a tool began to fail" in shown
    assert "gone.jsonl     only in a" in shown
    assert as_json("diff a a")["same"]


def test_a_log_pairs_with_its_cassette_and_a_damaged_run_is_a_row():
    fill("a", broken=SPIRAL)
    message_list([[("read", {}, "ok")], "Done."], "a/log.json")
    report("import a/log.json -o b")
    Path("b/broken.jsonl").write_text("?")
    broken, log = as_json("diff a b", 2)["runs"]
    assert (broken["same"], log["same"], log["b"]) == (None, True, "b/log.jsonl")
    assert "b/broken.jsonl" in broken["error"]


def test_the_page_has_each_row_and_recorded_text_stays_text():
    for folder, result in (("a", "fine"), ("b", HOSTILE)):
        Path(folder).mkdir()
        message_list([[("read", {}, result)], "Done."], f"{folder}/<i>.json")
    replay("diff a b --html page.html", 1)
    page = Path("page.html").read_text()
    assert "&lt;i&gt;.json" in page
    assert "&lt;script&gt;document.title" in page
    assert "<img src=x" not in page


def test_a_strangers_files_are_refused_once_before_any_agent_runs(model, monkeypatch, tmp_path):
    model.brain = script()
    Path("agent.py").write_text(AGENT)
    Path("Makefile").write_text("all:\n")
    for name in ("a", "b"):
        with package.record(f"../runs/{name}.jsonl", workspace="."):
            ask([{"role": "user", "content": name}])
    Path("Makefile").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert "--trust" in refusal("play ../runs --copy -- python agent.py {task}")
    assert package.play_folder("../runs", command="python agent.py {task}", copy=True, trust=True).failed == []
