"""A spiral's name and its link lead to a turn that holds the call that it names."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.commands.backtest.score import Scorer
from replay.errors import ReplayError
from replay.guards.finding import find_spirals
from replay.importers import read_runs
from replay.render import documents, words

from harness import DATA, as_json, message_list, needs_data, report


def check_names(run):
    """How many spirals the run has, all rightly named."""
    spirals = find_spirals(run)
    if not spirals:
        return 0
    in_json, cases = documents.of_run(run, [], None)["spirals"], Scorer([], None).score(run).spirals
    for spiral, listed, case in zip(spirals, in_json, cases, strict=True):
        name, first = words.spiral(spiral, None), run.turns[listed["first_turn"] - 1]
        assert not re.search(r" [01] times(,| with)", name)
        assert case.first_turn == first.number
        assert spiral.wasted
        assert all(first.number <= turn.number <= listed["last_turn"] for turn in spiral.wasted)
        if listed["name"] is None:
            assert not first.calls
            continue
        assert (listed["name"], listed["args"]) in [(call.name, call.args) for call in first.calls]
        assert case.tool == listed["name"]
        assert listed["name"] in name
    return len(spirals)


@needs_data
@pytest.mark.slow
def test_the_spirals_of_the_public_runs():
    found = 0
    for path in sorted(DATA.rglob("*.json*")):
        try:
            found += sum(map(check_names, read_runs(str(path))))
        except ReplayError:
            assert not path.is_relative_to(DATA / "runs")  # the other folders also hold files that are no runs
    assert found > 20


STEPS = st.tuples(
    st.sampled_from(["read", "write", "create_ticket"]),
    st.sampled_from([{"path": "a"}, {"path": "b"}, None]),  # None stands for new arguments each time
    st.sampled_from(["same", "Error: no", "Error: locked", "Created T-{}", "news of {} kinds"]),
)
LAPS = st.tuples(st.lists(st.lists(STEPS, min_size=1, max_size=2), min_size=1, max_size=3), st.integers(1, 10))


@given(st.lists(LAPS, min_size=1, max_size=3))
def test_the_spirals_of_any_run(stretches):
    turns = [turn for lap, times in stretches for turn in lap * times]
    made = [
        [(name, args or {"path": f"file{at}"}, result.format(1000 + at)) for name, args, result in turn]
        for at, turn in enumerate(turns)
    ]
    check_names(replay.load(message_list(made)))


def test_a_spiral_begins_where_the_call_that_it_names_does():
    look, book = [("look", {}, "two seats")], [("book", {"seat": 1}, "Error: taken")]
    message_list([look, look, *[book, look] * 12])
    assert "Spiral: book(seat=1) 12 times, with 12 other calls, turns 3-26." in report("show messages.json").stdout
    report("show messages.json --html page.html")
    assert re.findall(r'data-turn="(\d+)"><b>Spiral', Path("page.html").read_text()) == ["3"]
    (group,) = as_json("backtest messages.json")["spirals"]
    assert (group["tool"], group["error"], group["example"]["turn"]) == ("book", "Error: taken", 3)


def test_a_tool_that_fails_whatever_its_arguments_is_named_with_all_its_failures():
    message_list([[("edit", {"old": f"guess {n}"}, "Error: no match")] for n in (*range(12), 11)])
    assert "Spiral: edit failed alike 13 times, turns 1-13." in report("show messages.json").stdout


def test_a_repeated_deed_and_a_cycle_are_named_after_their_first_call():
    message_list([[("create_ticket", {"title": "Lift"}, f"Created ticket T-{4100 + n}")] for n in range(6)])
    assert 'Spiral: create_ticket(title="Lift") 6 times, turns 1-6.' in report("show messages.json").stdout
    message_list([[("read", {"path": path}, f"text of {path}")] for path in "abc" * 5])
    assert 'Spiral: read(path="a") 5 times, with 10 other calls, turns 1-15.' in report("show messages.json").stdout
