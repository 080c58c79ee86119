"""Results of tau-bench: many runs in a file, each with its reward."""

import math
from collections.abc import Iterator
from contextlib import suppress

from replay.apis import DIALECTS
from replay.apis.parts import text_of
from replay.importers.content import Content, DamagedRun, read_each, runs_of
from replay.importers.logs.messages import ROLES, builder_for
from replay.model.run import Run, Setup
from replay.values import Json, Object, as_text

SOLVED_FROM = 0.999


def recognises(content: Content) -> bool:
    return "traj" in content.first


def read(content: Content) -> Iterator[Run | DamagedRun]:
    def read_result(result: Object) -> Run:
        history = result["traj"]
        read_each("message", enumerate(history, 1), role_of)
        system = text_of(history[0]["content"]) if history and history[0]["role"] == "system" else ""
        turns = builder_for(DIALECTS["chat"], history, system=system).turns(Setup(system=system))
        return Run(turns, content.source, solved=is_solved(result.get("reward")), task=task_of(result))

    return runs_of("run", enumerate(result for _, result in content.records_or_errors()), read_result)


def task_of(result: Object) -> str | None:
    return as_text(result.get("task_id")) or None


def role_of(message: Object) -> str:
    if message["role"] not in ROLES:
        raise ValueError(f"the role {message['role']!r:.40} is none of {', '.join(ROLES)}")
    return str(message["role"])


def is_solved(reward: Json) -> bool | None:
    if reward is None:
        return None
    with suppress(ValueError):
        if math.isfinite(float(reward)):
            return float(reward) >= SOLVED_FROM
    raise ValueError(f"the reward {reward!r:.40} is not a number")
