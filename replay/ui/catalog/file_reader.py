"""Reads one file for the list: a summary of each run, and where a text is first found in it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from replay.cassette.paths import is_being_recorded
from replay.commands.show import Hit, first_hit
from replay.errors import ReplayError, UnknownFormatError
from replay.importers import OnDamage, read_runs, split_index
from replay.importers.content import is_inside
from replay.importers.known import DATA_SUFFIXES
from replay.importers.logs.tau2 import files_behind
from replay.model.run import Run
from replay.secrets.shown import shown_run
from replay.ui.catalog.open_runs import OpenRuns, ReadingOptions, check_readable
from replay.ui.catalog.scanning import File
from replay.ui.catalog.summary import Summary, summary_of, summary_of_damage


@dataclass
class FileFacts:
    """What one file gave. `hits` are by address."""

    summaries: list[Summary] = field(default_factory=list)
    hits: dict[str, Hit] = field(default_factory=dict)
    is_foreign: bool = False  # it is in no format that replay reads

    @property
    def is_running(self) -> bool:
        return bool(self.summaries) and self.summaries[0].listed.outcome == "running"


class FileReader:
    def __init__(self, options: ReadingOptions) -> None:
        self._options = options
        self._recordings = OpenRuns(options)

    def read(self, file: File, text: str, summarise: bool) -> FileFacts:
        """A damaged run has a row of its own, among the others."""
        if not (file.named or file.path.endswith(DATA_SUFFIXES) or is_inside(file.path)):
            return FileFacts(is_foreign=True)
        summaries: list[Summary] = []
        hits: list[Hit | None] = []

        def add_damage(cause: object) -> None:
            summaries.append(summary_of_damage(file, str(cause)))
            hits.append(None)

        try:
            for run in self._runs(file.path, add_damage):
                hit = first_hit(shown_run(run), text) if text and first_hit(run, text) else None
                if summarise:
                    summaries.append(summary_of(run, file, self._options.price))
                hits.append(hit)
        except (ReplayError, OSError) as error:
            if isinstance(error, UnknownFormatError) and not file.named and not hits:
                return FileFacts(is_foreign=True)
            add_damage(f"{file.path} cannot be read: {error.strerror}" if isinstance(error, OSError) else error)
        if len(hits) == 1:
            return FileFacts(summaries, {file.path: hits[0]} if hits[0] else {})
        numbered = [_numbered(summary, index) for index, summary in enumerate(summaries)]
        return FileFacts(numbered, {f"{file.path}#{index}": hit for index, hit in enumerate(hits) if hit})

    def _runs(self, address: str, on_damage: OnDamage) -> Iterable[Run]:
        path = split_index(address)[0]
        check_readable(path)
        if is_being_recorded(path):
            return [self._recordings.open(address).run]
        behind = files_behind(address)
        if behind and all(map(is_inside, behind)):
            return []  # they have rows of their own
        runs = read_runs(address, self._options.text_calls, on_damage)
        return (run.with_error_text(self._options.error_text) for run in runs)


def _numbered(summary: Summary, index: int) -> Summary:
    listed = summary.listed
    listed = replace(listed, address=f"{listed.address}#{index}", name=f"{listed.name}#{index}")
    return summary._replace(listed=listed, position=index)
