"""An experiment or a bisection: from its job while this page has one, and otherwise from its folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from replay.commands.command_lines import command_line
from replay.render.report import Report
from replay.ui.fields import Fields
from replay.ui.site import GoTo, Screen, Site, address_of
from replay.ui.workbench.jobs import BisectJob, ForksJob
from replay.ui.workbench.workbench import StartedJob


class JobScreen(NamedTuple):
    folder: str
    kind: str
    report: Report | None  # None until its job is set up
    state: str
    may_change: bool
    command_line: str
    source: str | None  # the run that was forked, if it is one, and is listed
    guards: Sequence[str]
    started: StartedJob | None = None
    carry_on: str | None = None  # the command for a bisection that has no answer yet


def screen(site: Site, fields: Fields) -> Screen:
    folder = fields.text("path")
    for started in reversed(site.workbench.started):
        if isinstance(started.job, ForksJob) and started.job.output.absolute() == Path(folder).absolute():
            return Screen("job", _of_job(folder, started, started.job))
    return Screen("job", _of_folder(site, folder))


def _of_job(folder: str, started: StartedJob, job: ForksJob) -> JobScreen:
    running = job.running  # first, so that a job which ends meanwhile is looked at once more
    return JobScreen(
        folder,
        job.kind,
        job.result,
        "running" if running else "stopped" if job.was_stopped else "ended",
        running,
        started.command_line,
        job.source,
        job.options.guard_names,
        started,
        _carry_on(job) if isinstance(job, BisectJob) and not running else None,
    )


def _of_folder(site: Site, folder: str) -> JobScreen:
    kept = site.catalog.open_report(folder)
    ledger = kept.ledger
    first_fork = next(iter(ledger.forks), None) if ledger.kind in ("experiment", "bisection") else None
    family = site.catalog.family(str(Path(folder, first_fork))) if first_fork else None
    source = family.listed.parent if family and family.listed else None
    return JobScreen(
        folder,
        ledger.kind,
        kept.report,
        "ended" if kept.is_finished else "not finished",
        not kept.is_finished or bool(family and family.may_change and not source),
        command_line("show", [folder], site.workbench.options),
        source,
        ledger.question.get("set of guards", []),
    )


def stop(site: Site, fields: Fields) -> GoTo:
    started = site.job_in(fields)
    started.job.stop()
    return GoTo(address_of(started))


def _carry_on(job: BisectJob) -> str | None:
    end = job.result.end if job.result else None
    if end == "settled":
        return None
    options = replace(job.options, max_forks=job.options.max_forks * (2 if end == "no forks left" else 1))
    return command_line("bisect", [job.source], options, {"-o": job.output})
