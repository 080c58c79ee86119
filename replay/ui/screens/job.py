"""An experiment or a bisection, while it goes and after."""

from collections.abc import Sequence
from typing import NamedTuple

from replay.commands.command_lines import bisect_command
from replay.commands.experiment import Sample, figure_rows, looping_line, remarks, verdict
from replay.ui.fields import Fields
from replay.ui.site import GoTo, Screen, Site, address_of
from replay.ui.workbench.jobs import BisectJob, ExperimentJob
from replay.ui.workbench.workbench import StartedJob


class Figures(NamedTuple):
    looping: str
    rows: Sequence[Sequence[str]]
    verdict: str | None
    forks: Sequence[tuple[str, Sample | None]]  # by name. One that has not ended has no sample
    remarks: Sequence[str]


class JobScreen(NamedTuple):
    started: StartedJob
    running: bool
    figures: Figures | None = None  # of an experiment
    carry_on: str | None = None  # the command for a bisection that has no answer yet


def screen(site: Site, fields: Fields) -> Screen:
    started = site.job_in(fields)
    job, running = started.job, started.job.running
    if isinstance(job, ExperimentJob):
        return Screen("experiment", JobScreen(started, running, _figures(job)))
    if isinstance(job, BisectJob):
        return Screen("bisect", JobScreen(started, running, carry_on=None if running else _carry_on(job)))
    return Screen("error", "That job is a single run. Choose it in the bar above.")


def stop(site: Site, fields: Fields) -> GoTo:
    started = site.job_in(fields)
    started.job.stop()
    return GoTo(address_of(started))


def _figures(job: ExperimentJob) -> Figures:
    results, experiment = job.results, job.results.experiment()
    forks = [(trial.output.stem, results.made.get(trial.output)) for trial in results.trials]
    effect = None if experiment.controls is None else verdict(experiment.effect)
    rows = figure_rows(experiment) if results.made else []
    return Figures(looping_line(experiment), rows, effect, forks, remarks(experiment))


def _carry_on(job: BisectJob) -> str | None:
    if job.end == "settled":
        return None
    most = job.max_forks * (2 if job.end == "no forks left" else 1)
    return bisect_command(job.source, job.options, most, job.bisection.search.confidence, job.output)
