"""Results as JSON. Programs are written against these keys, so keys are added and never changed."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from replay.commands.experiment import share_good
from replay.errors import Diverged
from replay.guards.curate import tokens_spared
from replay.guards.spiral import find_spirals
from replay.model.entries import Edit
from replay.model.prices import Price, totals
from replay.model.run import Action, Run, ToolCall, Turn
from replay.secrets.shown import shown_document
from replay.values import Object

if TYPE_CHECKING:
    from replay.commands.bisect.by_files import FileFinding
    from replay.commands.bisect.report import BisectReport
    from replay.commands.experiment import Experiment
    from replay.engine.outcome import Outcome


def as_printed(document: Object) -> Object:
    """A document as whoever reads `--json` gets it: redacted, with lists for tuples and texts for keys."""
    printed: Object = json.loads(json.dumps(shown_document(document)))
    return printed


def of_run(run: Run, turns: Sequence[Turn], price: Price | None) -> Object:
    spirals = [
        {"name": loop.main_call and loop.main_call.name, "args": loop.main_call and loop.main_call.args}
        | {"first_turn": loop.first_turn, "last_turn": loop.last_turn, "repeats": of_totals(loop.wasted, price)}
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
    curated = any(action.edits for action in actions)
    return {
        "turns": len(run.turns),
        "actions": [_action(action) for action in actions],
        "diverged": diverged and {"turn": diverged.turn, "reason": diverged.reason},
        "estimated_tokens_not_sent": tokens_spared(run, actions) if curated else 0,
        "command_status": None,
    }


def of_outcome(outcome: "Outcome") -> Object:
    return of_play(outcome.run, outcome.actions, outcome.diverged) | {
        "command_status": outcome.command_status,
        "cassette": outcome.output,
        "fork_turn": outcome.fork_turn,
        "live_turns": len(outcome.live),
        "workspace": outcome.workspace,
        "notes": list(outcome.notes),
        "error": outcome.problem and str(outcome.problem),
    }


def of_experiment(experiment: "Experiment") -> Object:
    call, figures = experiment.looping_call, experiment.figures
    samples = {"samples": experiment.samples}
    if experiment.controls is not None:
        figures |= {"control": share_good(experiment.controls), "effect": experiment.effect}
        samples["controls"] = experiment.controls
    return {
        "looping_call": call and {"name": call.name, "args": call.args},
        **{name: estimate and estimate._asdict() for name, estimate in figures.items()},
        **{name: [sample._asdict() for sample in each] for name, each in samples.items()},
        "cut": experiment.cut,
        "fork_turns": experiment.fork_turns,
        "changed_files": list(experiment.changed_files),
    }


def of_bisect(report: "BisectReport") -> Object:
    answer = report.answer
    return {
        "turn": answer.turn,
        "probability": answer.probability,
        "answer": answer.kind,
        "likeliest_turn": answer.likeliest_turn,
        "before": answer.before,
        "after": answer.after,
        "forks": report.judged + report.unjudged,
        "unjudged": report.unjudged,
        "cut": report.cuts.count("turns"),
        "cut_at_spiral": report.cuts.count("spiral"),
        "fork_turns": report.fork_turns,
        "changed_files": list(report.changed_files),
        "copies": dict(report.copies),
        "turns": [row._asdict() for row in report.evidence],
        "instead": [
            {
                "text": each.turn.text,
                "calls": [{"name": call.name, "args": call.args} for call in each.turn.calls],
                "cassettes": each.forks,
            }
            for each in report.instead
        ],
        "fix": report.fix,
        "folder": report.folder,
    }


def of_file_bisect(finding: "FileFinding", summary: str) -> Object:
    """The keys of any bisect. A check of the files after a turn stands in the place of a fork."""
    share = 1 / len(finding.suspects) if finding.suspects else 0
    turns = [
        {
            "turn": turn,
            "probability": share if turn in finding.suspects else 0,
            "forks": int(turn in finding.grades),
            "good": int(turn in finding.grades and bool(finding.grades[turn].good)),
        }
        for turn in finding.states
    ]
    return {
        "turn": finding.turn,
        "probability": share,
        "forks": len(finding.grades),
        "turns": turns,
        "summary": summary,
    }
