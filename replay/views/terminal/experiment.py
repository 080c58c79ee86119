"""Many forks of one run, in the terminal."""

from replay.analysis.forks.samples import Experiment
from replay.values import plural
from replay.views.reports.experiment import GRADES, figure_rows, looping_line, remarks, verdict
from replay.views.terminal.console import Terminal


def show_experiment(out: Terminal, experiment: Experiment) -> None:
    controls = experiment.controls
    out.line(looping_line(experiment))
    out.table([plural(len(experiment.counted), "sample"), "", "95% interval"], figure_rows(experiment))
    for word, samples in (("Sample", experiment.samples), ("Control", controls or [])):
        for number, sample in enumerate(samples, 1):
            if sample.error:
                graded = "" if sample.good is None else f" (it counts only as {GRADES[sample.good]})"
                out.line((f"{word} {number} failed and is left out: ", "red"), sample.error + graded)
            elif sample.good is None:
                out.line((f"{word} {number} is neither good nor bad: ", "yellow"), sample.why)
    for remark in remarks(experiment):
        out.line((remark, "yellow"))
    if controls is not None:
        out.line((verdict(experiment.effect), "bold"))
