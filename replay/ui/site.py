"""What every screen can reach, and what a screen answers with."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from replay.errors import GuardError, UsageError
from replay.guards.spec import BUILT_IN, name_in
from replay.ui.catalog.catalog import Catalog
from replay.ui.fields import Fields
from replay.ui.workbench.jobs import RunJob
from replay.ui.workbench.workbench import StartedJob, Workbench


class Screen(NamedTuple):
    """A template, and what it is to show. With `parts`, only these of it."""

    name: str
    shown: object
    parts: Sequence[str] = ()


class GoTo(NamedTuple):
    address: str


def address(screen: str, **fields: object) -> str:
    """Relative, so that it keeps the token."""
    given = {name: value for name, value in fields.items() if value is not None and value != ""}
    query = urlencode(given, doseq=True, safe="/", errors="surrogateescape")
    page = screen or "./"
    return f"{page}?{query}" if query else page


def address_of(started: StartedJob) -> str:
    return address("run" if isinstance(started.job, RunJob) else "job", path=str(started.job.output))


class Site(NamedTuple):
    paths: Sequence[str]
    catalog: Catalog
    workbench: Workbench

    def guards_in(self, fields: Fields) -> Sequence[str]:
        """The guards that a page has chosen, or else those of the start. A page cannot have another file loaded."""
        given = self.workbench.options.guard_names
        chosen = list(dict.fromkeys(filter(None, fields.all("guard")))) if "guard" in fields else given
        for name in map(name_in, chosen):
            if name not in BUILT_IN and name not in map(name_in, given):
                raise GuardError(f"{name!r:.80} is not a built-in guard, nor one that replay ui was started with")
        return chosen

    def job_in(self, fields: Fields) -> StartedJob:
        number, started = fields.number("job"), self.workbench.started
        if number is None or number > len(started):
            raise UsageError("there is no such job. Jobs last only until replay ui is closed, but their runs are kept")
        return started[number - 1]
