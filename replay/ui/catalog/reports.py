"""The experiments and bisections among the page's files, as the list shows them."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from replay.cassette.paths import LEDGER
from replay.commands.kept_report import KeptReport, read_kept
from replay.errors import ReplayError
from replay.ui.catalog.files import ScannedFile, check_readable


@dataclass(frozen=True)
class ListedReport:
    """A folder of forks as the list shows it. `grades` go by the address of each fork."""

    folder: str
    name: str
    modified: float
    kind: str = ""
    headline: str = ""
    sides: str = ""
    grades: Mapping[str, bool | None] = field(default_factory=dict)
    damage: str = ""

    def has_text(self, text: str) -> bool:
        return any(text.casefold() in each.casefold() for each in (self.name, self.kind, self.headline, self.sides))


def is_ledger(file: ScannedFile) -> bool:
    return posixpath.basename(file.path) == LEDGER


def open_report(folder: str) -> KeptReport:
    check_readable(str(Path(folder, LEDGER)))
    return read_kept(folder, lambda warning: None)


def listed_report(file: ScannedFile) -> ListedReport:
    folder = str(Path(file.path).parent)
    name = posixpath.dirname(file.name) or Path(folder).resolve().name
    try:
        kept = open_report(folder)
    except ReplayError as error:
        return ListedReport(folder, name, file.stamp.modified, damage=str(error))
    grades = {str(Path(folder, fork)): graded.grade.good for fork, graded in kept.ledger.forks.items()}
    sides = str(kept.ledger.about.get("sides", ""))
    return ListedReport(folder, name, file.stamp.modified, kept.ledger.kind, kept.headline, sides, grades)
