"""What Linux tells of an agent's processes. A program that has come and gone shows in its parent's page faults."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# What a process may still add after it was last seen. Starting even the smallest program takes more.
FAULTS_OF_AN_EXIT = 45
SLEEPS = re.compile(r"^voluntary_ctxt_switches:\s*(\d+)", re.MULTILINE)


class Process(NamedTuple):
    name: str
    parent: int
    own_faults: int
    ended_faults: int  # those of the children that it has waited for
    has_ended: bool
    sleeps: int  # how often it has had to wait

    @classmethod
    def of(cls, stat: str, status: str = "") -> "Process":
        """From the texts of these files in /proc/PID."""
        name, _, rest = stat.partition("(")[2].rpartition(")")
        fields, sleeps = rest.split(), SLEEPS.search(status)
        return cls(
            name, int(fields[1]), int(fields[7]), int(fields[8]), fields[0] == "Z", int(sleeps[1]) if sleeps else 0
        )


Tree = dict[int, Process]  # by process id, with each parent before its children


def can_see_processes() -> bool:
    return Path(f"/proc/self/task/{os.getpid()}/children").exists()


def tree_of(root: int) -> Tree:
    tree, waiting = {}, [root]
    for number in waiting:
        with suppress(OSError):  # it has just ended
            tree[number] = Process.of(_read(f"/proc/{number}/stat"), _read(f"/proc/{number}/status"))
            waiting += _children_of(number)
    return tree


def has_run_a_program(number: int, before: Tree, now: Tree, at_exit: Mapping[int, Process]) -> bool:
    """Whether a process has waited for more than the children that it had before. Some told their counts `at_exit`."""

    def faults_of_children(parent: int) -> int:
        gone = (child for child, process in before.items() if process.parent == parent and child not in now)
        return sum(map(faults_of, gone))

    def faults_of(child: int) -> int:
        last = at_exit.get(child) or before[child]
        below = 0 if child in at_exit else faults_of_children(child)
        return last.own_faults + last.ended_faults + below + FAULTS_OF_AN_EXIT

    was, is_now, expected = before[number], now[number], faults_of_children(number)
    if expected and was.sleeps and is_now.sleeps - was.sleeps <= is_now.has_ended:
        return False  # a wrapper that has only seen its child end. Its own end counts as a sleep
    return is_now.ended_faults - was.ended_faults > expected


def _children_of(number: int) -> Iterator[int]:
    for thread in os.listdir(f"/proc/{number}/task"):  # noqa: PTH208  # pathlib would double the time
        with suppress(OSError):
            yield from map(int, _read(f"/proc/{number}/task/{thread}/children").split())


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read().decode(errors="replace")
