"""Finds what late forks would lack because the tools of their replayed turns are held or skipped.

Such forks fail for no fault of the model's, and the later they start the more they lack, which looks like a finding.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from replay.commands.forking.judging import Grade
from replay.commands.options import Options, Warn
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.errors import UsageError
from replay.guards.calls import QUOTED, WORD, only_looks, texts_in
from replay.model.entries import Snapshot, ToolRun
from replay.model.run import Run
from replay.model.turns import ToolCall
from replay.tools.inject.replay_hook.effects import APPENDED, DELETED, IN_MEMORY, state_of
from replay.values import clip, dumps

UNSEEN = "written"  # by the look of the call, in a recording that does not say
WRITING_WORDS = {"write", "save", "create", "edit", "append", "insert", "replace", "patch", "mkdir", "download"}
PATH_ARGUMENT = re.compile(r"\.(?:\w*_)?(?:path|file|filename)", re.IGNORECASE)
COMMAND_ARGUMENTS = (".command", ".cmd", ".script")
SHELL_WRITES = re.compile(r"(?:(?<![-=<])>>?|\b(?:tee|touch|mkdir)(?: -\w+)* ) *([\w./-]*[A-Za-z][\w./-]*)")
SHORTEST_ECHO = 4
TO_RUN_THEM = "let the tools run again with --tools live"


class Left(NamedTuple):
    """What a call of `turn` made of a file or a variable."""

    turn: int
    name: str
    state: str
    call: ToolCall | None


def require_state(plan: Plan, options: Options, fork_turns: Sequence[int], warn: Warn) -> None:
    """Raise if a fork at one of these turns would lack something that the recorded tools had made by then."""
    tape = plan.tape
    if tape is None or not options.command or plan.tools == "live":
        return
    if plan.reuse_results and not (plan.allow or options.check):
        return  # nothing runs that could miss it
    left = _left_by_tools(tape, plan.tools == "skip")
    doubts = [*_in_files(tape, left, fork_turns, options.check or ""), *_in_memory(tape, left, max(fork_turns))]
    # Whoever asks for held tools by name is refused only for a file that is not there at all.
    is_chosen = plan.tools in ("recorded", "dry-run")
    for what, remedy, is_certain in doubts:
        if is_certain or not is_chosen:
            raise UsageError(f"{what}, so their grades would mislead. Nothing was spent. {remedy}")
    if doubts:
        warn(f"{doubts[0].what}, so their grades may mislead")


def files_changed_from(tape: Run, turn: int) -> list[str]:
    """The files that the tools of this turn and the later ones wrote or deleted, as far as the recording shows."""
    names = (each.name for each in _left_by_tools(tape, skips_all=True) if each.turn >= turn)
    return list(dict.fromkeys(name for name in names if not name.startswith(IN_MEMORY)))


class Doubt(NamedTuple):
    what: str
    remedy: str
    is_certain: bool = False


def _in_files(tape: Run, left: Sequence[Left], fork_turns: Sequence[int], check: str) -> Iterator[Doubt]:
    first, last = min(fork_turns), max(fork_turns)
    files = {each.name: each for each in left if each.turn < last and not each.name.startswith(IN_MEMORY)}
    snapshots = tape.all(Snapshot)
    kept = {name.rpartition("/")[2] for snapshot in snapshots for name in (*snapshot.files, *snapshot.folders)}
    last_named = (
        {word: call.turn for call in tape.calls for word in re.findall(r"[\w.-]+", dumps(call.args))} if files else {}
    )
    for each in files.values():
        made = f"a tool {'deleted' if each.state == DELETED else 'wrote'} {clip(each.name)} in turn {each.turn}"
        base, is_outside = each.name.rpartition("/")[2], each.name.startswith(("../", "/"))
        if snapshots and not is_outside:
            is_needed = last_named.get(base, 0) > each.turn or base in re.findall(r"[\w.-]+", check)
            if base not in kept and is_needed and each.state not in (DELETED, UNSEEN):
                what = f"{made}, which the workspace leaves out. Forks after that turn would lack it"
                yield Doubt(what, f"Take it out of .gitignore and record again, or {TO_RUN_THEM}")
            continue
        now = state_of(os.path.abspath(each.name))  # noqa: PTH100  # Path raises on a long name
        remedy = f"Record the run with --workspace . to keep its files, or {TO_RUN_THEM}"
        if snapshots:
            if now == DELETED and each.state not in (DELETED, UNSEEN):
                yield Doubt(
                    f"{made}, outside the workspace. Forks after that turn would lack it", TO_RUN_THEM.capitalize()
                )
        elif now == DELETED and each.state != DELETED:
            yield Doubt(f"{made}, and the recording has no files. Forks after that turn would lack it", remedy, True)
        elif each.state not in (APPENDED, UNSEEN, now):
            yield Doubt(f"{made}, and the recording has no files. Later forks would find it otherwise", remedy)
        elif first <= each.turn and each.state not in (APPENDED, DELETED) and not is_outside:
            yield Doubt(f"{made}, and the recording has no files. Earlier forks would find it there already", remedy)


def _in_memory(tape: Run, left: Sequence[Left], last_fork_turn: int) -> Iterator[Doubt]:
    """A tool may keep a count or a log, so a variable matters only if a later result shows what went into it."""
    for each in left:
        if each.name.startswith(IN_MEMORY) and each.turn < last_fork_turn and each.call and not only_looks(each.call):
            later = (call for turn in tape.turns[each.turn :] for call in turn.calls)
            if reader := next((call for call in later if _echo_of(each.call, call)), None):
                yield Doubt(
                    f"a tool put something into the agent's {each.name.removeprefix(IN_MEMORY)} in turn {each.turn}, "
                    f"and turn {reader.turn} read it. Forks after turn {each.turn} would lack it",
                    TO_RUN_THEM.capitalize(),
                )
                return


def _left_by_tools(tape: Run, skips_all: bool) -> list[Left]:
    """In the order of the turns. A call that no hook holds runs again in a fork, unless its turn is skipped."""
    calls = {call.place: call for call in tape.calls}
    seen: dict[tuple[int, int | None], Mapping[str, str] | None] = dict.fromkeys(calls) if skips_all else {}
    for run in tape.all(ToolRun):
        if run.turn is not None:
            known = seen.get((run.turn, run.call))
            seen[run.turn, run.call] = known if run.left is None else {**(known or {}), **dict(run.left)}
    found = []
    for (turn, position), left in seen.items():
        call = None if position is None else calls.get((turn, position))
        if left is None:
            left = dict.fromkeys(_seems_to_write(call) if call else (), UNSEEN)
        found += [Left(turn, name, state, call) for name, state in left.items()]
    return sorted(found, key=lambda each: each.turn)


def _seems_to_write(call: ToolCall) -> Iterator[str]:
    if call.went_wrong or call.refused:
        return
    arguments = list(texts_in(call.args))
    verbs = " ".join([call.name, *(text for place, text in arguments if place == ".command" and " " not in text)])
    writes = not WRITING_WORDS.isdisjoint(word.lower() for word in WORD.findall(verbs))
    for place, text in arguments:
        if writes and PATH_ARGUMENT.fullmatch(place):
            yield text
        elif place.removesuffix("[]") in COMMAND_ARGUMENTS:
            names = SHELL_WRITES.findall(QUOTED.sub("", text.partition("\n")[0]))
            yield from (name for name in names if not name.startswith("/dev/") and not name.endswith(".log"))


def _echo_of(earlier: ToolCall, call: ToolCall) -> str | None:
    """An argument of the earlier call that this call was not given, and yet returned."""
    texts = (text for _, text in texts_in(earlier.args) if len(text) >= SHORTEST_ECHO)
    return next((text for text in texts if text in (call.result or "") and text not in call.signature), None)


def grade_for_lacking_state(plan: Plan, outcome: Outcome) -> Grade | None:
    """For what cannot be seen beforehand: a live call that repeats the recording exactly, and no longer works."""
    if plan.tape is None or plan.tools == "live" or not outcome.live:
        return None
    held: list[ToolCall] = []
    places = {(run.turn, run.call) for run in plan.tape.all(ToolRun)}
    for was, now in zip(plan.tape.calls, outcome.run.calls, strict=False):
        if (was.signature, was.refused) != (now.signature, now.refused):
            break
        if now.turn < outcome.live[0].number:
            if (plan.tools == "skip" or was.place in places) and not (only_looks(was) or was.went_wrong):
                held.append(was)
        elif held and now.result not in (None, was.result):
            lost = any(_echo_of(each, was) and not _echo_of(each, now) for each in held)
            if lost or (now.failed and not was.went_wrong):
                why = f"{clip(str(now), 60)} no longer worked as recorded, after tools that did not run again"
                return Grade(None, f"{why}. To have them make their state, give --tools live")
            break
    return None
