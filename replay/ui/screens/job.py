"""An experiment or a bisection, while it goes and after."""

from dataclasses import replace
from typing import NamedTuple

from replay.commands.command_lines import command_line
from replay.ui.fields import Fields
from replay.ui.site import GoTo, Screen, Site, address_of
from replay.ui.workbench.jobs import BisectJob, ExperimentJob
from replay.ui.workbench.workbench import StartedJob


class JobScreen(NamedTuple):
    started: StartedJob
    running: bool
    carry_on: str | None = None  # the command for a bisection that has no answer yet


def screen(site: Site, fields: Fields) -> Screen:
    started = site.job_in(fields)
    job, running = started.job, started.job.running
    if isinstance(job, ExperimentJob):
        return Screen("experiment", JobScreen(started, running))
    if isinstance(job, BisectJob):
        return Screen("bisect", JobScreen(started, running, carry_on=None if running else _carry_on(job)))
    return Screen("error", "That job is a single run. Choose it in the bar above.")


def stop(site: Site, fields: Fields) -> GoTo:
    started = site.job_in(fields)
    started.job.stop()
    return GoTo(address_of(started))


def _carry_on(job: BisectJob) -> str | None:
    end = job.report.end if job.report else None
    if end == "settled":
        return None
    options = replace(job.options, max_forks=job.options.max_forks * (2 if end == "no forks left" else 1))
    return command_line("bisect", [job.source], options, {"-o": job.output})
