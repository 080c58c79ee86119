"""`fork FOLDER`: does a change help, over all the runs at once?"""

import gc
import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import replay as library
from replay.model.run import Run

from fake_model import failure
from forking import recorded, trajectory
from harness import BARE_AGENT, HOSTILE, as_json, edit, refusal, replay, report
from scripted_model import call, say
from talk import script

pytestmark = pytest.mark.slow

GUARDED = "fork runs --guard no-retry --control --price 1/1"
# Says its task to the model. A "poll" fails once and then works, and any other read fails.
TASK_AGENT = """
import sys, bare_agent
messages, reads = [{"role": "user", "content": sys.argv[1]}], 0
while calls := [block for block in bare_agent.ask(messages)["content"] if block["type"] == "tool_use"]:
    reads += 1
    result = "ready" if sys.argv[1] == "poll" and reads > 1 else "ERROR: try again"
    answer = {"type": "tool_result", "tool_use_id": calls[0]["id"], "content": result}
    messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": [answer]}]
"""


def heeding(seen):
    """Repeats a failing read five times, unless it is told anything but to try again."""
    if len(seen.steps) >= 5 or (seen.results and "try again" not in seen.results[-1]):
        return [say("Done.")]
    return [call("read", path="bad")]


def add_runs(model, brain, *names):
    recorded(model, brain=brain)
    for name in names:
        Path("runs", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("run.jsonl", Path("runs", name))
    Path("run.jsonl").unlink()
    model.brain = heeding


@pytest.fixture
def spirals(model):
    add_runs(model, heeding, "a.jsonl", "b.jsonl")


def results(document):
    return {row["name"]: row["result"] for row in document["runs"]}


def test_a_guard_is_weighed_over_the_runs_of_a_folder(model):
    add_runs(model, script("a"), "healthy.jsonl")
    add_runs(model, heeding, *(f"deep/er/{number}.jsonl" for number in range(6)))
    document = as_json(f"{GUARDED} --jobs 2 -o out --html page.html")

    assert results(document) == {"healthy.jsonl": "the guard never acts"} | {
        f"deep/er/{number}.jsonl": "rescued" for number in range(6)
    }
    assert [document[key] for key in ("rescued", "bad_runs", "broken", "good_runs")] == [6, 6, 0, 1]
    assert [document[key]["value"] for key in ("good", "control", "effect")] == [1, 0, 1]
    assert document["verdict"].startswith("The change helped")
    assert "over 6 runs" in document["verdict"]
    # After the refusal in turn 2, a sample takes one turn and a control four.
    assert (document["turns_saved"], len(model.seen)) == (6 * 3, 6 * 5)
    forks = [fork for row in document["runs"] for fork in (*row["samples"], *row["controls"])]
    assert all(Path(fork["output"]).is_file() for fork in forks)
    assert document["paid"] == pytest.approx(sum(fork["cost"] for fork in forks))
    assert 0 < document["cost_saved"] < document["paid"]
    assert "Rescued 6 of 6 bad runs, and broke 0 of 1 good run." in Path("page.html").read_text()


def test_many_forks_of_two_runs_are_not_many_runs(spirals):
    assert as_json(f"{GUARDED} --samples 6")["verdict"].startswith("There are too few runs to tell")


def test_a_run_that_recovers_by_itself_is_not_rescued(spirals, model):
    model.brain = lambda seen: [say("Done.")]
    assert set(results(as_json(GUARDED)).values()) == {"good in the control too"}


def test_labels_say_which_runs_were_good_and_a_stop_breaks_one(spirals, model):
    Path("runs/labels.csv").write_text("file,solved\na.jsonl,true\n")
    document = as_json("fork runs --guard max-turns=2 --labels runs/labels.csv")
    assert results(document) == {"a.jsonl": "broken", "b.jsonl": "still bad"}
    assert (document["turns_saved"], document["verdict"], model.seen) == (2 * 4, None, [])
    assert "effect" not in document


@pytest.mark.parametrize("change", ["--model other", "--append-system other"])
def test_a_model_or_a_prompt_is_the_change(spirals, model, change):
    def brain(seen):
        return [say("Done.")] if "other" in json.dumps(seen.body) else heeding(seen)

    model.brain = brain
    assert as_json(f"fork runs {change} --control")["rescued"] == 2


def test_a_check_judges_runs_with_no_label_by_their_control(model):
    add_runs(model, script("a"), "a.jsonl")
    check = """--check 'case "$REPLAY_CASSETTE" in *sample-001.jsonl) true;; *) false;; esac'"""
    model.brain = script("a")
    assert results(as_json(f"fork runs --append-system Check. --control {check}")) == {"a.jsonl": "rescued"}


def test_a_guard_that_never_acts_costs_nothing(model):
    add_runs(model, script("a"), "a.jsonl")
    assert "No run was forked, and nothing was spent." in report("fork runs --guard no-retry", 1).stdout
    assert (model.seen, Path("cassettes").exists()) == ([], False)


def test_logs_and_damaged_runs_each_get_a_row(spirals):
    trajectory("gpt-4.1")
    Path("log.json").rename("runs/log.json")
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}]
    Path("runs/many.jsonl").write_text(f"{json.dumps({'messages': messages})}\n" * 2)
    edit("runs/a.jsonl", '"kind"', '"kin')
    Path("runs/README.md").write_text("Our runs.")
    document = as_json(GUARDED, 2)
    assert results(document) == {
        "a.jsonl": "failed",
        "b.jsonl": "rescued",
        "log.json": "rescued",
        "many.jsonl#0": "the guard never acts",
        "many.jsonl#1": "the guard never acts",
    }
    assert "runs/a.jsonl" in document["runs"][0]["error"]


def test_each_agent_gets_its_task_and_a_diverging_run_is_a_row(model):
    def brain(seen):
        return heeding(seen) if "Please" not in json.dumps(seen.body) else [say("Done.")]

    model.brain = brain
    Path("agent.py").write_text(TASK_AGENT)
    for name, task in {"a": "poll", "b": "$(touch owned) and read"}.items():
        replay(["record", "-o", f"runs/{name}.jsonl", "--", "python", "agent.py", task])
    edit("agent.py", '"ready" if sys.argv[1] == "poll" and reads > 1', '"new" if sys.argv[1] == "poll"')
    document = as_json(
        f"{GUARDED} --check 'test ! -e runs -a ! -e out' -o out --tools live -- python agent.py {{task}}", 1
    )
    assert document["runs"][0]["error"].startswith("diverged at turn 1")
    assert document["runs"][1]["good"]["value"] == 1
    assert not Path("owned").exists()


def test_earlier_forks_among_the_runs_are_not_runs(spirals):
    Path("runs").rename("cassettes")
    report("fork cassettes/a.jsonl --guard no-retry")
    report("fork cassettes/a.jsonl --guard no-retry --samples 2")
    report("fork cassettes --guard max-turns=2")
    assert list(results(as_json("fork cassettes --guard no-retry"))) == ["a.jsonl", "b.jsonl"]


@pytest.mark.parametrize("output", ["", "-o runs/out"])
def test_ctrl_c_loses_no_finished_fork(spirals, model, output):
    at_third, may_answer = threading.Event(), threading.Event()

    def brain(seen):
        if len(model.seen) == 3:
            at_third.set()
            may_answer.wait(60)
        return heeding(seen)

    model.brain = brain
    command = f"fork runs --guard no-retry --samples 2 --html page.html {output}"
    with subprocess.Popen(
        [sys.executable, "-m", "replay", *command.split()], stderr=subprocess.PIPE, text=True
    ) as first:
        assert at_third.wait(60)
        first.send_signal(signal.SIGINT)
        said = first.communicate(timeout=60)[1]
    may_answer.set()
    assert first.returncode == 130
    assert "interrupted, after 2 of 4 forks. To carry on, give the same command again" in said
    assert as_json(command)["rescued"] == 2
    assert len(model.seen) == 3 + 2
    assert as_json(f"{command} --force")["rescued"] == 2  # which is for the page
    assert len(model.seen) == 3 + 2


def test_only_new_and_changed_runs_are_paid_for_again(spirals, model):
    report(GUARDED)
    add_runs(model, lambda seen: heeding(seen) if len(seen.steps) < 4 else [say("Enough.")], "b.jsonl", "c.jsonl")
    assert as_json(GUARDED)["rescued"] == 3
    assert len(model.seen) == 2 * 5
    report(f"{GUARDED} --force")
    assert len(model.seen) == 5 * 5


def test_one_budget_holds_for_all_runs_and_a_larger_one_carries_on(spirals):
    whole = as_json(f"{GUARDED} -o whole")["paid"]
    document = as_json(f"{GUARDED} --budget {whole * 0.9}", 3)
    assert 0 < document["paid"] <= whole * 0.9
    assert document["rescued"] < 2
    assert as_json(f"{GUARDED} --budget 1")["rescued"] == 2


def test_forks_that_never_reached_the_model_are_unjudged_and_made_again(spirals, model):
    model.brain = lambda seen: failure(400) if len(model.seen) == 6 else heeding(seen)
    assert results(as_json(GUARDED)) == {"a.jsonl": "rescued", "b.jsonl": "cannot tell"}
    assert as_json(GUARDED)["rescued"] == 2


def test_a_changed_agent_gets_a_folder_of_its_own(model):
    model.brain = heeding
    shutil.copy(BARE_AGENT, "agent.py")
    replay("record -o runs/a.jsonl -- python agent.py")
    command = "fork runs --guard no-retry --tools live -- python agent.py"
    first = as_json(command)["folder"]
    edit("agent.py", "import os\n", "import os\nCHANGED = True\n")
    assert as_json(command)["folder"] == f"{first}-2"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("runs --guard nothing", "nothing"),
        ("runs", "with no command nothing can differ"),
        ("runs --control", "--control needs something to compare"),
        ("runs --guard no-retry -o .", "holds the runs themselves"),
        ("runs --guard no-retry --port 8123", "--port needs the agent's command"),
        ("runs/a.jsonl --guard no-retry --labels labels.csv", "--labels is for a folder"),
        ("runs/a.jsonl --guard no-retry --html page.html", "--html draws an experiment"),
        ("runs -- python agent.py", "--hook NAME"),
        ("empty --guard no-retry", "no runs were found in empty"),
    ],
)
def test_what_is_wrong_for_every_run_is_said_once(spirals, model, command, cause):
    Path("empty").mkdir()
    Path("agent.py").touch()
    assert cause in refusal(f"fork {command}")
    assert model.seen == []


def test_python_forks_a_folder_too(spirals):
    Path("labels.csv").write_text("file,solved\nruns/a.jsonl,no\nruns/b.jsonl,yes\n")
    result = library.experiment(Path("runs"), guards="no-retry", control=True, labels="labels.csv", jobs=2)
    assert [row.result for row in result.runs] == ["rescued", "still good"]
    assert (result.rescued, result.broken, result.effect.value) == (1, 0, 1)
    assert "Rescued 1 of 1 bad run" in result._repr_html_()
    with pytest.raises(library.UsageError, match=r"replay\.experiment"):
        library.fork("runs", guards="no-retry")
    with pytest.raises(library.UsageError, match="labels= is for a folder"):
        library.experiment("runs/a.jsonl", guards="no-retry", labels="labels.csv")


def test_show_gives_the_report_again_without_the_runs(spirals, model):
    Path("runs/c.jsonl").write_text("{")
    printed, document = report(f"{GUARDED} -o out", 2).stdout, as_json(f"{GUARDED} -o out", 2)
    shutil.rmtree("runs")
    assert (report("show out").stdout, as_json("show out")) == (printed, document)
    assert len(model.seen) == 2 * 5


@pytest.mark.parametrize("runs", [1, 5])
def test_a_broken_set_up_gives_no_verdict_and_leaves_no_grade(model, runs):
    add_runs(model, heeding, *(f"{number}.jsonl" for number in range(runs)))
    model.brain = lambda seen: failure(401)
    assert "401" in as_json(GUARDED, 2)["error"]
    assert len(model.seen) <= 3
    model.brain = heeding
    assert as_json(GUARDED)["rescued"] == runs


def test_a_strangers_files_are_asked_about_before_any_fork(model, monkeypatch, tmp_path_factory):
    model.brain = heeding
    for name in ("a", "b"):
        Path(f"{name}.mk").write_text("all:")
        replay(f"record -o runs/{name}.jsonl --hook run_tool --workspace . -- python {BARE_AGENT}")
        Path(f"{name}.mk").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("another-user")))
    model.seen.clear()
    said = refusal(f"fork runs --guard no-retry -- python {BARE_AGENT}")
    assert all(word in said for word in ("a.mk", "b.mk", "--trust"))
    assert model.seen == []
    assert as_json(f"fork runs --guard no-retry --trust -- python {BARE_AGENT}")["rescued"] == 2


def test_a_name_stays_text(model):
    add_runs(model, heeding, HOSTILE.replace("/", "") + ".jsonl")
    assert "\x1b" not in report(f"{GUARDED} --html page.html").output
    assert "<img" not in Path("page.html").read_text()


def test_runs_are_let_go_once_they_are_forked(model, request):
    gc.disable()  # so that nothing is let go by luck
    request.addfinalizer(gc.enable)
    add_runs(model, heeding, *(f"{number:02}.jsonl" for number in range(8)))
    held = []

    def brain(seen):
        if len(model.seen) in (3, 8):
            held.append(sum(type(each) is Run for each in gc.get_objects()))
        return heeding(seen)

    model.brain = brain
    assert as_json("fork runs --guard no-retry")["rescued"] == 8
    assert held[1] <= held[0] + 2  # the proxy may still be closing the last fork's connection
