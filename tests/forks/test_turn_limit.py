"""No fork of an experiment or a bisection goes on for ever."""

import re
from pathlib import Path

import pytest

import replay as library

from forking import recorded
from harness import BARE_AGENT, as_json, refusal, replay, report
from scripted_model import say
from talk import endless, script, stubborn
from ui import serving_ui

pytestmark = pytest.mark.slow

AGENT = f"-- python {BARE_AGENT}"


def record(model, turns):
    model.brain = script(*map(str, range(turns - 1)))
    replay(f"record -o run.jsonl --hook run_tool {AGENT}")
    model.brain = endless
    model.seen.clear()


@pytest.mark.parametrize(
    ("turns", "options", "limit"), [(3, "", 25), (10, "", 30), (3, "--fork-turns 4 --check true", 4)]
)
def test_a_sample_is_cut_and_is_bad_unless_a_check_passes(model, turns, options, limit):
    record(model, turns)
    document = as_json(f"fork run.jsonl --at 2 --samples 1 {options} {AGENT}")
    assert (len(model.seen), document["cut"], document["fork_turns"]) == (limit, 1, limit)
    assert (document["good"]["value"], document["finished"]["value"]) == ("check" in options, 0)


def test_the_ceiling_and_the_report_tell_of_the_limit(model):
    record(model, 3)
    said = replay(f"fork run.jsonl --at 2 --say 2=Stop --control --fork-turns 2 --price 1/1 {AGENT}").stderr
    assert re.search(r"at most \$[\d.]+, for 2 turns each.*2 of 2 forks were cut after 2 live turns, 1 of", said, re.S)


def test_a_fork_that_ends_at_the_limit_is_not_cut(model):
    record(model, 3)
    model.brain = script("0", "1")
    document = as_json(f"fork run.jsonl --at 2 --samples 1 --fork-turns 2 {AGENT}")
    assert (document["cut"], document["good"]["value"]) == (0, 1)


def test_a_single_fork_takes_a_limit(model):
    record(model, 3)
    assert as_json(f"fork run.jsonl --at 2 --fork-turns 2 {AGENT}", 3)["live_turns"] == len(model.seen) == 2


def test_bisect_cuts_forks_and_its_folder_keeps_to_one_limit(model):
    record(model, 3)
    command = "bisect run.jsonl --check false --max-forks 2 -o forks"
    assert as_json(f"{command} --fork-turns 3 --html page.html {AGENT}", 1)["cut"] * 3 == len(model.seen) > 0
    assert "cut after 3 live turns" in Path("page.html").read_text()
    assert "another --fork-turns" in refusal(f"{command} {AGENT}")


def test_with_no_check_bisect_ends_a_fork_once_it_has_spiralled(model):
    recorded(model, brain=stubborn, turns=8)
    assert re.search(r"(\d+) of \1 forks spiralled, and were cut", report("bisect run.jsonl -o forks").stdout)
    forks = [probe._asdict() for probe in library.show("forks").probes.values()]
    assert {(fork["good"], fork["why"].partition(" in ")[0]) for fork in forks} == {(False, "it spirals")}
    assert len(model.seen) == sum(max(4 - fork["turn"], 0) for fork in forks)
    assert max(len(library.load(path).turns) for path in Path("forks").glob("*.jsonl")) <= 8


def test_the_page_cuts_forks_too(model):
    recorded(model)
    model.brain = stubborn
    with serving_ui("run.jsonl --fork-turns 2") as ui:
        shown = ui.once_it_says("ended", ui.post("fork", path="run.jsonl", turn=2, samples=2, start=1).goes_to)
    assert ("2 of 2 forks were cut after 2 live turns" in shown.text, len(model.seen)) == (True, 4)
    assert "--fork-turns 2" in shown.commands[0]


@pytest.mark.parametrize(
    "command", ["fork run.jsonl --at 2 --samples 1 --fork-turns 2", "bisect run.jsonl --max-forks 1"]
)
def test_a_cut_fork_can_be_played_and_carried_on(model, command):
    model.brain = lambda seen: stubborn(seen) if len(seen.steps) < 7 else [say("I give up.")]
    replay(f"record -o run.jsonl --hook run_tool {AGENT}")
    replay(f"{command} -o forks {AGENT}", int(command.startswith("bisect")))
    (cut,) = Path("forks").glob("*.jsonl")
    turns = len(library.load(cut).turns)
    assert as_json(f"play {cut} {AGENT}")["diverged"] is None
    assert as_json(f"fork {cut} --at {turns + 1} {AGENT}")["live_turns"] == 8 - turns > 0
