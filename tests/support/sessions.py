"""A scripted run in this process, recorded or played."""

import replay

from talk import agent


def recorded(model, brain, guards=(), path="run.jsonl", **options):
    model.brain = brain
    with replay.record(path, guards=guards):
        got = agent(**options)
    model.seen.clear()
    return got


def played(path="run.jsonl", options=None, **agent_options):
    with replay.play(path, tools="live", **options or {}) as session:
        return agent(**agent_options), session


def as_if_sandboxed(**options):
    """The engine's side of a sandboxed play, which needs no namespaces."""
    session = replay.play("run.jsonl", **options)
    session._plan = session._plan._replace(sandboxed=True)
    return session


def decisions(actions):
    return [(action.turn, action.action) for action in actions]
