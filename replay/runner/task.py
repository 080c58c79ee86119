"""Gives an agent the task of the run that it is played or forked against, as `{task}` and as REPLAY_TASK."""

import os
from collections.abc import Sequence

from replay.apis import DIALECTS
from replay.engine.matching import TASK_VARIABLE
from replay.errors import InputError
from replay.model.marks import without_labels
from replay.model.run import Run

TASK_ARGUMENT = "{task}"
LONGEST_TASK_BYTES = 131_000  # Linux starts no program with an argument or a variable over 128 KiB


def task_of(run: Run) -> str | None:
    """The run's first user message, as its agent sent it, without any image or file in it."""
    for turn in run.turns:
        if turn.exchange is None:
            task = turn.prompt
        else:
            request = turn.exchange.request
            task = next(filter(None, map(DIALECTS[request.api].user_text, request.messages())), None)
        if text := without_labels(task or ""):
            return text
    return None


def with_task(command: Sequence[str], run: Run | None) -> list[str]:
    """The command with the task in the place of each argument that is exactly `{task}`."""
    if run is None or TASK_ARGUMENT not in command[1:]:
        return list(command)
    task = task_of(run) or ""
    if problem := _why_not_passable(task):
        raise InputError(f"{run.source}: {TASK_ARGUMENT} stands for the run's first user message, but {problem}")
    return [command[0], *(task if word == TASK_ARGUMENT else word for word in command[1:])]


def task_variables(run: Run | None) -> dict[str, str]:
    """REPLAY_TASK, if a variable can hold the task. One that we inherited is never left to pass for it."""
    if run is None:
        return {}
    task = task_of(run) or ""
    if _why_not_passable(task):
        return {TASK_VARIABLE: ""} if TASK_VARIABLE in os.environ else {}
    return {TASK_VARIABLE: task}


def _why_not_passable(task: str) -> str | None:
    if not task:
        return "it has none with any text"
    if "\0" in task:
        return "that holds a NUL character, which no argument can"
    try:
        size = len(os.fsencode(task))
    except UnicodeEncodeError as error:
        return f"that holds the character {task[error.start]!a}, which no argument can"
    if size > LONGEST_TASK_BYTES:
        return f"that is {size:,} bytes long, and an argument can hold {LONGEST_TASK_BYTES:,}"
    return None
