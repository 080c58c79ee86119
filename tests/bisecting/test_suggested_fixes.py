"""The edit that `bisect` suggests, from what good forks did in place of the turn."""

import pytest

import replay
from replay.commands.bisect.alternatives import alternatives, fix_for

from harness import message_list

LOOK = [("ls", {}, "a b")]
RECORDED = [("read", {"path": "a"}, "old")]


def fix_when_good_forks_made(*turns):
    tape = replay.load(message_list([LOOK, RECORDED]))
    forks = [replay.load(message_list([LOOK, turn], f"fork-{number}.json")) for number, turn in enumerate(turns)]
    return fix_for(tape.turns[1], alternatives(tape, 2, forks))


@pytest.mark.parametrize(
    ("instead", "fix"),
    [
        ([("read", {"path": "b"}, "new")], ("--set-args", "2.1", '{"path": "b"}')),
        ([("read", {"path": "a"}, "new")], ("--set-result", "2.1", "new")),
        ([("find", {"name": "b"}, "new")], ("--say", "2", 'Call find with {"name": "b"} next.')),
        ("It is 7.", ("--say", "2", "Give your answer now.")),
        (RECORDED, ("--say", "2", "Think again before you take the next step.")),
    ],
)
def test_the_fix_makes_the_turn_like_a_good_forks(instead, fix):
    assert fix_when_good_forks_made(instead) == [fix]


def test_the_commonest_alternative_wins():
    rare, common = ([("read", {"path": path}, "new")] for path in "bc")
    assert fix_when_good_forks_made(rare, common, common) == [("--set-args", "2.1", '{"path": "c"}')]
