"""Breakpoints, pauses and steps of a run that the page started."""

import os
from pathlib import Path
from typing import NamedTuple

from replay.errors import UsageError
from replay.importers import split_index
from replay.runner.stepping import Breakpoints, Decision, Paused
from replay.ui.fields import Fields
from replay.ui.site import GoTo, Site, address
from replay.ui.workbench.jobs import RunJob
from replay.ui.workbench.workbench import StartedJob


class Debugger(NamedTuple):
    """A job as it was at one moment."""

    started: StartedJob
    job: RunJob
    running: bool
    paused: Paused | None


def debugger_for(site: Site, path: Path) -> Debugger | None:
    """The job that writes this file, however the path is spelt."""
    if "\0" in str(path):
        return None
    real_path = os.path.realpath(split_index(str(path))[0])
    for started in site.workbench.started:
        if isinstance(started.job, RunJob) and os.path.realpath(started.job.output) == real_path:
            return Debugger(started, started.job, started.job.running, started.job.stepper.paused)
    return None


def breakpoints_in(fields: Fields) -> Breakpoints:
    turns, tools = frozenset(fields.numbers("turns")), frozenset(fields.words("tools"))
    return Breakpoints(turns, tools, "failures" in fields, "actions" in fields)


def resume(site: Site, fields: Fields) -> GoTo:
    choices, reasons, args = fields.by_position("choice"), fields.by_position("reason"), fields.edited("args")
    decision = Decision(
        refusals={position: reasons.get(position, "") for position, choice in choices.items() if choice == "refuse"},
        args={position: text for position, text in args.items() if choices.get(position) == "edit"},
        results=fields.edited("result"),
        say=fields.text("say").strip() or None,
    )
    job = run_job_in(site, fields)
    job.stepper.resume(fields.number("pause") or 0, decision, step="step" in fields)
    return _newest_turn(site, fields, job)


def pause(site: Site, fields: Fields) -> GoTo:
    job = run_job_in(site, fields)
    job.stepper.pause_next()
    return _newest_turn(site, fields, job)


def set_breakpoints(site: Site, fields: Fields) -> GoTo:
    job = run_job_in(site, fields)
    job.stepper.breakpoints = breakpoints_in(fields)
    return _newest_turn(site, fields, job)


def run_job_in(site: Site, fields: Fields) -> RunJob:
    job = site.job_in(fields).job
    if not isinstance(job, RunJob):
        raise UsageError("only a single run can be stepped")
    return job


def _newest_turn(site: Site, fields: Fields, job: RunJob) -> GoTo:
    """The path stays as the page spells it, or else the page would be loaded again and lose what was typed."""
    shown = debugger_for(site, Path(fields.text("path")))
    return GoTo(address("run", path=fields.text("path") if shown and shown.job is job else str(job.output)))
