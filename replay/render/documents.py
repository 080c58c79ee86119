"""Results as JSON. Programs are written against these keys, so keys are added and never changed."""

import json
from collections.abc import Sequence

from replay.errors import Diverged
from replay.guards.curate import tokens_spared
from replay.guards.finding import find_spirals
from replay.model.entries import Edit
from replay.model.prices import Price, totals
from replay.model.run import Action, Run
from replay.model.turns import ToolCall, Turn
from replay.values import Object


def as_printed(document: Object) -> Object:
    """A document as whoever reads `--json` gets it: redacted, with lists for tuples and texts for keys."""
    from replay.secrets.shown import shown_document

    printed: Object = json.loads(json.dumps(shown_document(document)))
    return printed


def of_run(run: Run, turns: Sequence[Turn], price: Price | None) -> Object:
    spirals = [
        {"name": loop.main_call and loop.main_call.name, "args": loop.main_call and loop.main_call.args}
        | {"first_turn": loop.first_turn, "last_turn": loop.last_turn, "repeats": of_totals(loop.wasted, price)}
        | ({"repeated_text": loop.ramble.text, "times": loop.ramble.times} if loop.ramble else {})
        for loop in find_spirals(run)
    ]
    return {
        "turns": [_turn(turn) for turn in turns],
        "actions": [_action(action) for action in run.actions],
        "edits": [_edit(edit) for edit in run.edits],
        "spirals": spirals,
        "totals": of_totals(run.turns, price),
        "solved": run.solved,
        "finished": run.finished,
        "running": run.running,
    }


def _call(call: ToolCall) -> Object:
    fields = {name: getattr(call, name) for name in ("name", "args", "result", "failed", "refused", "seconds")}
    return fields | ({"reported_failure": True} if call.reported_failure else {})


def _turn(turn: Turn) -> Object:
    return {
        "turn": turn.number,
        "conversation": turn.conversation,
        "server": turn.exchange and turn.exchange.server,
        "prompt": turn.prompt,
        "text": turn.text,
        "model": turn.model or None,
        "input_tokens": turn.usage.input_tokens if turn.usage else None,
        "output_tokens": turn.usage.output_tokens if turn.usage else None,
        "seconds": turn.seconds,
        "calls": [_call(call) for call in turn.calls],
        "server_calls": [{"name": call.name, "args": call.args} for call in turn.server_calls],
        **({"attachments": list(turn.attachments)} if turn.attachments else {}),
    }


def of_totals(turns: Sequence[Turn], price: Price | None) -> Object:
    total = totals(turns, price)
    sums = {name: getattr(total, name).whole for name in ("input_tokens", "output_tokens", "seconds", "cost")}
    floor = {"cost_is_floor": total.cost.is_floor, "cost_leaves_out": sorted(total.cost.left_out)}
    return {"turns": total.turns, **sums, **floor}


def _action(action: Action) -> Object:
    return {name: getattr(action, name) for name in ("turn", "guard", "action", "message", "call", "exact")}


def _edit(edit: Edit) -> Object:
    value = {"args": edit.args} if edit.change == "args" else {"text": edit.text}
    return {"turn": edit.turn, "call": edit.call, "change": edit.change, **value, "was": edit.was}


def of_play(run: Run, actions: Sequence[Action], diverged: Diverged | None) -> Object:
    """The keys that `record`, `play` and `fork` share."""
    curated = any(action.edits for action in actions)
    return {
        "turns": len(run.turns),
        "actions": [_action(action) for action in actions],
        "diverged": diverged and {"turn": diverged.turn, "reason": diverged.reason},
        "estimated_tokens_not_sent": tokens_spared(run, actions) if curated else 0,
        "command_status": None,
    }
