"""`show FOLDER`: the report of an experiment or a bisection again, from its folder alone."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from replay.commands.options import PathLike, Warn
from replay.errors import InputError
from replay.render.report import Report
from replay.values import plural

if TYPE_CHECKING:
    from replay.commands.bisect.by_files import FileBisectReport
    from replay.commands.bisect.report import BisectReport
    from replay.commands.experiment import Experiment
    from replay.commands.folder_experiment.report import FolderExperiment
    from replay.commands.forking.ledger import Ledger

    AnyKind = BisectReport | Experiment | FileBisectReport | FolderExperiment


class KeptReport(NamedTuple):
    ledger: "Ledger"
    report: "AnyKind"

    @property
    def is_finished(self) -> bool:
        """False while its command goes on, and if that was killed."""
        return self.ledger.verdict is not None

    @property
    def headline(self) -> str:
        if self.is_finished:
            return self.report.headline()
        return f"Not finished, with {plural(len(self.ledger.forks), 'grade')} so far."


def kept_report(folder: PathLike, warn: Warn) -> Report:
    return read_kept(folder, warn).report


def read_kept(folder: PathLike, warn: Warn) -> KeptReport:
    """No agent, check or model is run, and nothing is written."""
    from replay.commands.forking.ledger import Ledger

    ledger = Ledger.read(Path(folder))
    if ledger is None:
        what = "Is a directory, and holds no experiment or bisection" if Path(folder).is_dir() else "it is no folder"
        raise InputError(f"{folder}: {what}. Name the folder that took the forks")
    with ledger.understood():
        report = _report_in(ledger, warn)
        report.to_dict()  # what is missing from a damaged ledger shows here, and not halfway through the report
    return KeptReport(ledger, report)


def _report_in(ledger: "Ledger", warn: Warn) -> "AnyKind":
    match ledger.kind:
        case "bisection":
            from replay.commands.bisect import report

            return report.report_in(ledger, warn)
        case "experiment":
            from replay.commands import experiment

            return experiment.report_in(ledger)
        case "bisection of files":
            from replay.commands.bisect import by_files

            return by_files.report_in(ledger)
        case "experiment on many runs":
            from replay.commands.folder_experiment.report import report_in

            return report_in(ledger)
    raise InputError(f"{ledger.path} is of a kind that this replay cannot show")
