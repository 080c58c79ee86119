"""The `stall` guard."""

import json
import os
import pickle
import subprocess
import sys
from bisect import bisect_left

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.errors import GuardError
from replay.guards.spec import specs_for
from replay.guards.stall import LOWEST_LIMIT, Stall
from replay.guards.trials import decisions
from replay.model.run import Run
from replay.model.turns import ToolCall, Turn


def run_of(replies, conversations=1):
    """Each reply is a list of (command, result)."""
    turns = []
    for number, reply in enumerate(replies, 1):
        calls = [
            ToolCall("bash", {"command": command}, "", number, position, result)
            for position, (command, result) in enumerate(reply)
        ]
        turns.append(Turn(number, 1 + number % conversations, calls=tuple(calls)))
    return Run(tuple(turns))


def actions(run, guard):
    return [(action.action, action.turn) for action in decisions(run, specs_for(guard))]


def highest_limit(run):
    """The highest limit that stops the run, or one below the lowest if none does."""
    limits = range(LOWEST_LIMIT, 101)
    return LOWEST_LIMIT - 1 + bisect_left(limits, True, key=lambda n: "stop" not in dict(actions(run, f"stall={n}")))


TEXTS = st.lists(st.sampled_from(["a", "b", "c", "make", "sleep 5", "Error: no", ""]), max_size=4).map("\n".join)
REPLIES = st.lists(st.lists(st.tuples(TEXTS, st.none() | TEXTS), max_size=3), min_size=8, max_size=25)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(REPLIES, st.integers(1, 2))
def test_each_stop_follows_advice_in_an_earlier_turn(replies, conversations):
    run = run_of(replies, conversations)
    for limit in range(LOWEST_LIMIT, highest_limit(run) + 1):
        done = actions(run, f"stall={limit}")
        stop = next(turn for action, turn in done if action == "stop")
        assert any(action == "advise" and turn < stop for action, turn in done)


def page(name, lines=100):
    return "\n".join(f"line {number} of the file {name}" for number in range(lines))


def fresh(count):
    return [[(f"cat {number}", page(number))] for number in range(count)]


SAME = [("make", "1 failed")]


def test_a_run_that_only_repeats_is_advised_and_then_stopped():
    # After n wasted turns the percentage is 100 * (1 - 0.98 ** n), and the first turn is new.
    assert actions(run_of([SAME] * 80), "stall") == [("advise", 38), ("stop", 61)]
    assert actions(run_of([SAME] * 80), "stall=20") == [("advise", 10), ("stop", 13)]


def test_a_script_that_is_written_again_and_again_with_one_line_changed_is_stopped():
    run = run_of([[(f"{page('script')}\ntry({number})", f"off by {number}")] for number in range(80)])
    assert [action for action, _ in actions(run, "stall")] == ["advise", "stop"]


HONEST = {
    "new files": fresh(200),
    "pages of figures": [[(f"page {n}", "\n".join(f"{n},{row}" for row in range(400)))] for n in range(200)],
    "records with the same fields": [[(f"get {n}", f"{page('fields')}\nid: {n}")] for n in range(200)],
    "a passing test after each edit": [each for n in range(100) for each in ([(f"edit {n}", "")], [("make", "ok")])],
}


@pytest.mark.parametrize("replies", HONEST.values(), ids=HONEST)
def test_long_honest_work_is_left_alone(replies):
    assert actions(run_of(replies), "stall") == []


WAITS = {
    "a sleep in the command": [[("sleep 30; tail log", "epoch 1")]],
    "a job that says so": [[("job 7", "status: running")]],
    "a sleep and a check by turns": [[("sleep 30", "")], [("tail log", "epoch 1")]],
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_waiting_neither_counts_nor_makes_up_for_waste(wait):
    assert actions(run_of(wait * 100), f"stall={LOWEST_LIMIT}") == []
    with_waits = run_of([SAME] * 10 + wait * 50 + [SAME] * 30)
    assert highest_limit(with_waits) in (53, 54)  # 39 wasted turns, or 38 if one follows a sleep


def test_a_result_in_json_has_lines_too():
    def limit(wrap):
        return highest_limit(run_of([[(f"run {n}", wrap(f"{n}\n{page('log')}\n{n}!"))] for n in range(30)]))

    assert limit(lambda text: json.dumps({"output": text})) == limit(str) > LOWEST_LIMIT


def test_a_run_that_recovers_is_advised_afresh():
    run = run_of([SAME] * 11 + fresh(60) + [SAME] * 20)
    assert [action for action, _ in actions(run, "stall=20")] == ["advise", "advise", "stop"]


def test_a_limit_with_no_room_for_advice_is_refused():
    with pytest.raises(GuardError, match="3 or more"):
        specs_for("stall=2")


def test_the_state_does_not_grow_with_the_run():
    guard, sizes = Stall(), []
    for call in run_of(fresh(1000)).calls:
        guard.after_call(call)
        if call.turn % 200 == 0:
            sizes.append(len(pickle.dumps(guard)))
    assert max(sizes) < 1.1 * sizes[0]


def test_the_state_means_the_same_in_another_process():
    guard = Stall(20)
    *earlier, last = run_of([SAME] * 13).calls
    for call in earlier:
        guard.after_call(call)
    code = "import pickle, sys; guard, call = pickle.load(sys.stdin.buffer); print(guard.after_call(call))"
    saved, other_hashes = pickle.dumps((guard, last)), os.environ | {"PYTHONHASHSEED": "1"}
    done = subprocess.run([sys.executable, "-c", code], input=saved, env=other_hashes, capture_output=True, check=True)
    assert done.stdout.startswith(b"Stop(")
