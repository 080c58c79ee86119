"""Results as JSON. Programs are written against these keys, so keys are added and never changed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from replay.commands.experiment import share_good
from replay.engine.matching import ABSENT
from replay.errors import Diverged
from replay.guards.curate import tokens_spared
from replay.guards.spiral import find_spirals
from replay.model.entries import Edit
from replay.model.prices import Price, totals
from replay.model.run import Action, Run, ToolCall, Turn
from replay.render import words
from replay.values import Object

if TYPE_CHECKING:
    from replay.commands.backtest.score import Group, Scored, Stake, Tally
    from replay.commands.bisect.by_files import FileFinding
    from replay.commands.bisect.report import BisectReport
    from replay.commands.diff.compare import Diff
    from replay.commands.experiment import Experiment
    from replay.commands.show import Match
    from replay.commands.tune.calibration import Figures, Recommendation
    from replay.commands.tune.report import TuneReport
    from replay.engine.outcome import Outcome
    from replay.render.file_changes import FileHistory


def of_run(run: Run, turns: Sequence[Turn], price: Price | None) -> Object:
    spirals = [
        {"name": loop.main_call and loop.main_call.name, "args": loop.main_call and loop.main_call.args}
        | {"first_turn": loop.first_turn, "last_turn": loop.last_turn, "repeats": _totals(loop.wasted, price)}
        for loop in find_spirals(run)
    ]
    return {
        "turns": [_turn(turn) for turn in turns],
        "actions": [_action(action) for action in run.actions],
        "edits": [_edit(edit) for edit in run.edits],
        "spirals": spirals,
        "totals": _totals(run.turns, price),
        "solved": run.solved,
        "finished": run.finished,
        "running": run.running,
    }


def of_matches(run: Run, matches: Sequence["Match"], price: Price | None) -> Object:
    turns = [run.turns[number - 1] for number in dict.fromkeys(match.turn for match in matches)]
    return of_run(run, turns, price) | {"matches": [match._asdict() for match in matches]}


def of_file(history: "FileHistory") -> Object:
    return {
        "file": history.name,
        "there_at_start": history.there_at_start,
        "changes": [{"turn": change.turn, "diff": "\n".join(change.lines)} for change in history.changes],
        "gaps": [{"turn": turn, "reason": reason} for turn, reason in history.gaps.items()],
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


def _totals(turns: Sequence[Turn], price: Price | None) -> Object:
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


def of_diff(diff: "Diff", price: Price | None) -> Object:
    first, lead = diff.first, diff.lead
    differences = [
        {"a": row.a and row.a.number, "b": row.b and row.b.number, "kind": change.kind, "summary": change.summary}
        | {"values": change.difference and [None if side is ABSENT else side for side in change.difference[1:]]}
        | {"only_time": row.is_only_time(change)}
        for row in diff.rows
        for change in row.changes
    ]
    return {
        "same": first is None,
        "first_difference": first and first.turn,
        "kind": first and first.changes[0].kind,
        "lead": lead and {"turn": lead.row.turn, "kind": lead.change.kind, "summary": lead.change.summary},
        "passed_over": len(diff.passed_over),
        "differences": differences,
        "totals": {"a": _totals(diff.a.turns, price), "b": _totals(diff.b.turns, price)},
    }


def of_tally(tally: "Tally") -> Object:
    guards = [
        {"guard": guard.guard, "acted": guard.acted.total(), "acted_on_solved": guard.acted[True]}
        | {"refused": guard.refused.total(), "refused_on_solved": guard.refused[True]}
        | {"stopped": guard.stopped.total(), "stopped_on_solved": guard.stopped[True]}
        | _stake(guard.stakes[False])
        | {"unlabelled": {"acted": guard.acted[None], **_stake(guard.stakes[None])}}
        | {"unjudged": guard.unjudged, "unbeaten": tally.unbeaten(guard)}
        for guard in tally.guards
    ]
    return {
        "runs": tally.runs,
        "solved": tally.outcomes[True],
        "unlabelled": tally.outcomes[None],
        "skipped_files": tally.skipped,
        "damaged_files": _damaged(tally.damaged),
        "spirals": [_spiral_group(group) for group in tally.triage.worst_first()],
        "recommended_max_turns": tally.turn_cap and tally.turn_cap[0],
        "lengths": dict(sorted(tally.lengths.items())),
        "guards": guards,
    }


def _damaged(errors: Mapping[str, str]) -> list[Object]:
    return [{"file": file, "error": error} for file, error in errors.items()]


def _spiral_group(group: "Group") -> Object:
    return {
        "tool": group.example.tool,
        "error": group.example.error,
        "runs": group.runs,
        "solved": group.solved,
        "turns": group.turns,
        "tokens": group.tokens.whole,
        "cost": group.cost.whole,
        "example": {"source": group.source, "index": group.index, "turn": group.example.first_turn},
        "command": words.show_command(group.source, group.index),
    }


def _stake(stake: "Stake") -> Object:
    return {
        "turns_at_stake": stake.turns,
        "tokens_at_stake": stake.tokens.whole,
        "cost_at_stake": stake.cost.whole,
        "cost_is_floor": stake.cost.is_floor,
    }


def of_scored(run: "Scored", guards: Sequence[str]) -> list[Object]:
    return [
        {"source": run.source, "index": run.number, "guard": guard, "first_turn": verdict.first_turn}
        | {"turns_after": verdict.stake.turns, "solved": run.solved}
        | {"first_refusal": verdict.first_refusal, "stop_turn": verdict.stop}
        for guard, verdict in zip(guards, run.verdicts, strict=True)
    ]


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


def of_tune(report: "TuneReport") -> Object:
    tuning = report.tuning
    return {
        "guards": tuning.best.line.guards,
        **_tuned(tuning.best),
        "cap": {"guard": tuning.cap.line.guards[0], **_tuned(tuning.cap)},
        "search": _shares(tuning.validation.search),
        "target": float(tuning.validation.target),
        "runs": tuning.solved + tuning.unsolved + tuning.unlabelled,
        "solved": tuning.solved,
        "unlabelled": tuning.unlabelled,
        "solved_tasks": tuning.solved_tasks,
        "skipped_files": report.skipped,
        "damaged_files": _damaged(report.damaged),
    }


def _shares(figures: "Figures") -> Object:
    return {"false_alarms": figures.false_alarms, "at_stake": figures.at_stake}


def _tuned(result: "Recommendation") -> Object:
    return _shares(result.held_out) | {
        "interval": {"low": result.interval.low, "high": result.interval.high},
        "given": {"acted_on_solved": result.given.alarms, "turns_at_stake": result.given.turns_at_stake},
    }
