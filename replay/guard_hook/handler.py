"""Answers one event."""

import pickle
from collections.abc import Sequence
from pathlib import Path

from replay.errors import GuardError
from replay.guard_hook import store
from replay.guard_hook.events import BATCH, END, EVENTS, FROM_USER, Event, answer_to
from replay.guard_hook.hiding import Hiding
from replay.guard_hook.turns import AgentTurns
from replay.guards.base import Guard
from replay.guards.driver import Driver
from replay.guards.spec import Spec, specs_for
from replay.run import Action
from replay.values import Object


def usable_specs(guards: Sequence[str]) -> list[Spec]:
    """Refuses a guard that would go wrong in silence, for want of what a hook is not shown."""
    specs = specs_for(guards)
    for spec in specs:
        kind = type(spec.make())
        if kind.calls_suffice or (kind.before_turn is Guard.before_turn and kind.after_turn is Guard.after_turn):
            continue
        from replay.guards.curate import Curator

        if spec.is_cap:
            reason = "it needs token counts, and a hook gets none"
        elif issubclass(kind, Curator):
            reason = "it needs curation, and a hook cannot change the history"
        else:
            reason = "it needs the model's replies, and a hook gets only prompts, calls and results"
            if not kind.__module__.startswith("replay."):
                reason += ". If its before_turn and after_turn need no more, set calls_suffice = True in the class"
        raise GuardError(f"guard {spec.label!r} cannot run in Claude Code: {reason}")
    return specs


def handle(event: Event, specs: Sequence[Spec]) -> Object:
    folder = store.folder_of(event.session)
    if event.name == END:
        store.remove(folder)
    if event.name == END or event.name not in EVENTS:
        return {}
    path = folder / store.name_for(event.agent, *(spec.label for spec in specs))
    with store.locked(folder):
        try:
            return answer_to(event.name, _advance(path, event, specs))
        except Exception:
            path.unlink(missing_ok=True)  # or the same state would fail every later event too
            raise


def _advance(path: Path, event: Event, specs: Sequence[Spec]) -> list[Action]:
    agent, driver = AgentTurns(), Driver(specs)
    hiding = Hiding(event)
    if saved := store.read(path):
        pickled_agent, memory = map(hiding.revealed, pickle.loads(saved))
        earlier = pickle.loads(pickled_agent)
        if not (earlier.stop and event.source in FROM_USER):  # a user who goes on after a stop gets fresh guards
            agent = earlier
            driver.restore(memory)
    actions = agent.take(event, driver)
    if agent.stop and event.agent and event.name == BATCH:
        path.unlink(missing_ok=True)  # and so does a subagent that is resumed, which comes with no prompt
    else:
        store.write(path, pickle.dumps([hiding.hidden(pickle.dumps(agent)), hiding.hidden(driver.save())]))
    return actions
