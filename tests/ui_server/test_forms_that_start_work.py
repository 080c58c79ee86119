"""Each form says what it will try, tries that, and shows a command that does the same."""

import html
import json
import re
import shlex
import time
from pathlib import Path

import pytest

import replay as library
from replay.ui.form_words import in_form_words

from harness import BARE_AGENT, SPIRAL, replay, report
from scripted_model import call, say
from talk import agent, retrying
from ui import serving_ui

RUN = "cassettes/run.jsonl"
GUARDED = {"path": RUN, "turn": 1, "guard": "no-retry"}


def reading(*paths):
    return lambda seen: [call("read", path=path) for path in paths[len(seen.steps) :][:1]] or [say("Done.")]


@pytest.fixture(autouse=True)
def _runs(model):
    """Two runs in which no-retry first refuses at turn 2, and one in which it never does."""
    for name, brain in (("quiet", reading("a", "wrong", "c")), ("run", retrying), ("second", retrying)):
        model.brain = brain
        with library.record(f"cassettes/{name}.jsonl"):
            agent()
    model.seen.clear()


def finished(ui, action, **form):
    address = ui.post(action, **form, start="").goes_to
    deadline = time.monotonic() + 90
    while ": running" in ui.get().text:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return ui.get(address)


def work_of(model, do):
    """What the model was asked, and the runs that were written."""
    before = set(Path().rglob("*.jsonl"))
    model.seen.clear()
    do()
    runs = map(library.load, set(Path().rglob("*.jsonl")) - before)
    made = [str([(str(each), each.result, each.refused) for each in run.calls] + list(run.actions)) for run in runs]
    asked = [json.dumps(seen.body, sort_keys=True) for seen in model.seen]
    return sorted(re.sub(r"toolu_\w+", "ID", each) for each in asked), sorted(made)


def same_as_its_command(model, ui, action, **form):
    [command] = ui.post(action, **form).commands
    asked, made = work_of(model, lambda: finished(ui, action, **form))
    assert asked, command
    assert work_of(model, lambda: report(shlex.split(command)[1:])) == (asked, made), command
    return command, len(made)


@pytest.mark.slow
def test_the_command_beside_a_change_or_a_measure_gives_the_same_forks(model):
    forks = f"replay fork {RUN}"
    forms = [
        ("measure", GUARDED | {"scope": "list"}, "replay fork cassettes --samples 1 --control --guard no-retry", 4),
        ("fork", {"path": RUN, "turn": 3}, f"{forks} --at 3", 1),
        ("fork", GUARDED | {"samples": 2}, f"{forks} --samples 2 --guard no-retry", 2),
        ("fork", GUARDED | {"here": "on"}, f"{forks} --at 1 --guard no-retry", 1),
        ("fork", GUARDED | {"unguarded": "on", "say": "It's\n$ok"}, None, 1),
        ("fork", GUARDED | {"args_0": '{"path": "other"}', "result_0": "@x", "control": "on"}, None, 2),
        ("measure", GUARDED | {"samples": 2}, f"{forks} --samples 2 --control --guard no-retry", 4),
        (
            "measure",
            GUARDED | {"scope": "list", "list": "?find=try+again"},
            f"{forks} --also cassettes/second.jsonl --samples 1 --control --guard no-retry",
            4,
        ),
    ]
    with serving_ui() as ui:
        for action, form, wanted, count in forms:
            command, made = same_as_its_command(model, ui, action, **form)
            assert (command, made) == (wanted or command, count)


@pytest.mark.slow
def test_the_command_beside_a_recording_gives_the_same_run(model):
    with serving_ui(f"-- python {BARE_AGENT}") as ui:
        assert same_as_its_command(model, ui, "record", guard="no-retry")[1] == 1


@pytest.mark.slow
def test_a_bisection_is_as_its_command_and_its_fix_fills_in_the_change_form(model):
    model.brain, path = reading("a", "c", "c"), "cassettes/quiet.jsonl"
    with serving_ui(["--check", '! grep -q wrong "$REPLAY_CASSETTE"']) as ui:
        same_as_its_command(model, ui, "bisect", path=path, guard="max-turns=9")
        ended = ui.get(re.search(r'href="(job\?[^"]*)"', ui.get().body)[1])
        link = html.unescape(re.search(r'href="([^"]*)">Change turn 2', ended.body)[1])
        form = ui.get(link).body
        [arguments] = re.findall(r'<textarea name="args.0" spellcheck[^>]*>\n([^<]*)', form)
        assert ('name="samples" value="10"' in form, 'name="control" checked' in form) == (True, True)
        filled = {"args_0": html.unescape(arguments), "samples": 10, "control": "on"}
        [command] = ui.post(f"fork?{link.partition('?')[2]}", **filled).commands
        assert command.replace('":"', '": "') in ended.commands
        assert "max-turns=9" in command
        assert "outside the files and folders" in ui.get("run", path=path, tab="change", fix="..").text


@pytest.mark.slow
def test_a_proposal_says_what_each_side_has_and_what_it_is_likely_to_cost():
    likely = 4 * sum(turn.usage.total for turn in library.load(RUN).turns[2:]) / 1000
    with serving_ui("--price 1000/1000 --budget 50") as ui:
        measure = ui.post("measure", **GUARDED, samples=2).text
        assert "From turn 3 on, the samples will have the guard no-retry, and the control will have no guard" in measure
        assert f"The likely cost is about ${likely:.2f}" in measure
        assert "both will have the guard no-retry" in ui.post("fork", **GUARDED, say="Go on.", control="on").text
        assert "may never come to try one" in ui.post("fork", **GUARDED, here="on").text
        assert "may never come to try one" not in ui.post("fork", **GUARDED).text
        assert "This forks 2 of 3 runs" in ui.post("measure", **GUARDED, scope="list").text
        for action, form, words in (
            ("fork", {"path": RUN, "control": "on"}, "A control needs something to compare: make a change"),
            ("fork", {"path": RUN, "args_0": "{"}, "The edit to the arguments of call 1.1: the arguments are not JSON"),
            ("fork", {"path": RUN, "args_0": '{"path": "new"}'}, "or edit the result of call 1.1 too"),
            ("fork", GUARDED | {"turn": 4, "say": "Stop."}, "The message before turn 4 would never be reached"),
            ("measure", GUARDED | {"path": "cassettes/quiet.jsonl"}, "never acts"),
            ("measure", GUARDED | {"scope": "list", "guard": "max-turns=99"}, "nothing new on 3 of 3 runs"),
            ("measure", GUARDED | {"scope": "list", "list": "find=nowhere"}, "The list shows no run"),
        ):
            refusal = ui.post(action, **form).text
            assert (words in refusal, "--" in refusal) == (True, False), refusal


def test_what_a_message_quotes_keeps_its_flags():
    assert in_form_words("--say 3: not 'x --say 3'") == "the message before turn 3: not 'x --say 3'"


def test_samples_in_which_no_guard_acts_are_said_to_show_nothing(model):
    model.brain = reading("other")
    assert "No guard acted in 2 of 2 samples" in report(f"fork {RUN} --guard no-retry --at 1 --samples 2").stdout
    assert "No guard acted" not in report(f"fork {RUN} --guard no-retry --samples 2").stdout


@pytest.mark.slow
def test_a_guard_is_not_called_idle_because_a_quicker_one_acts_nor_shown_as_if_it_had_acted():
    turn = re.search(r"spiral first acts at turn (\d+)", report(f"play {SPIRAL} --guard spiral").stdout)[1]
    wanted = f"spiral would first act at turn {turn} by itself"
    assert wanted in report(f"play {SPIRAL} --guard no-retry --guard spiral").stdout
    report(f"fork {RUN} --guard no-retry -o cassettes/fork.jsonl")
    with serving_ui(f"cassettes {SPIRAL}") as ui:
        assert wanted in ui.get("run", path=SPIRAL, tab="guards", guard=["no-retry", "spiral"]).text
        for path, verbs in ((RUN, (True, False)), ("cassettes/fork.jsonl", (False, True))):
            text = ui.get("run", path=path, turn=2, guard="no-retry").text
            assert ("no-retry would refuse" in text, "no-retry refuses" in text) == verbs


@pytest.mark.slow
def test_the_run_of_another_agent_is_not_blamed_on_a_change():
    source = Path(BARE_AGENT).read_text()
    Path("theirs.py").write_text(source)
    Path("agent.py").write_text(source.replace("ERROR: try again", "ERROR: no"))
    report("record -o theirs.jsonl --hook run_tool -- python theirs.py")
    said = replay("play theirs.jsonl --hook run_tool -- python agent.py", status=2).stderr
    assert "another agent's: it was recorded with read (in run_tool) in theirs.py" in said
    assert "has changed" not in said
