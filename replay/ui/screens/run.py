"""One run: its overview, its timeline, and one turn."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

from replay.commands.command_lines import command_line
from replay.commands.show import Match, search
from replay.errors import ReplayError, UsageError
from replay.model.patterns import TimedPattern
from replay.model.run import Run, Turn
from replay.render.run_page import RunView
from replay.secrets.shown import shown_run
from replay.ui.catalog.reader import ListedRun
from replay.ui.fields import Fields
from replay.ui.screens.guard_choice import GuardOffer, GuardTrial, offers, tried_on
from replay.ui.screens.stepping import Debugger, debugger_for
from replay.ui.site import Screen, Site, address
from replay.values import plural

TABS = ("turn", "sent", "guards", "change", "bisect")
MOST_MATCHES = 300
LONGEST_SOUGHT = 500
T = TypeVar("T")


class RunScreen:
    """A run as one request sees it. What takes long is kept with the opened run, so that each turn is quick."""

    def __init__(self, site: Site, fields: Fields) -> None:
        self.path = fields.text("path")
        self.tab = fields.choice("tab", TABS, "turn")
        self.sought = fields.text("find").strip()[:LONGEST_SOUGHT]
        self.guards = site.guards_in(fields)
        self._site, self._options = site, site.workbench.options
        # Before the file is read, so that a job which ends meanwhile is looked at once more.
        self.debugger: Debugger | None = debugger_for(site, Path(self.path))
        try:
            opened = site.catalog.open(self.path)
            self.run, self.version, self._kept = opened.run, opened.version, opened.kept
        except ReplayError:
            if self.debugger is None:
                raise
            self.run, self.version, self._kept = Run((), self.path), "", {}  # its job has not written it yet
        self.grows = self.run.running or bool(self.debugger and self.debugger.running)
        # Forms need the run as it is. This also teaches the templates the secrets that only the run gives away.
        self._shown = self._cached("shown", None, lambda: shown_run(self.run))
        self.view = self._cached("view", None, lambda: RunView(self.run, self._options.price))
        self.turn = self._turn(fields.number("turn"))

    def _turn(self, number: int | None) -> Turn | None:
        turns = self.run.turns
        if number and number > len(turns):
            raise UsageError(f"there is no turn {number}: {self.path} has {plural(len(turns), 'turn')}")
        if number:
            return turns[number - 1]
        if not turns:
            return None
        return turns[-1] if self.grows or self.debugger else turns[0]

    def _cached(self, name: str, question: object, answer: Callable[[], T]) -> T:
        """Only the last answer of each name is kept."""
        last = self._kept.get(name)
        if last is None or last[0] != question:
            last = self._kept[name] = question, answer()
        found: T = last[1]
        return found

    def link(self, turn: int) -> str:
        return address("run", path=self.path, turn=turn)

    @cached_property
    def tried(self) -> GuardTrial:
        return self._cached("tried", self.guards, lambda: tried_on(self.run, self.guards, self._options.price))

    @property
    def offers(self) -> list[GuardOffer]:
        return offers(self.guards, self._options.guard_names)

    @cached_property
    def matches(self) -> Sequence[Match]:
        """One more than is shown, if there are more."""

        def found() -> list[Match]:
            return list(islice(search(self._shown, TimedPattern(self._pattern, "the search")), MOST_MATCHES + 1))

        return self._cached("matches", self.sought, found) if self.sought else []

    @property
    def _pattern(self) -> str:
        return f"(?i){re.escape(self.sought)}"

    @property
    def listed(self) -> ListedRun | None:
        return self._site.catalog.listed(self.path)

    @property
    def forks(self) -> list[ListedRun]:
        return self._site.catalog.forks_of(self.path)

    @property
    def show_command(self) -> str:
        return command_line("show", [self.path], self._options, {"--turn": self.turn and self.turn.number})

    @property
    def grep_command(self) -> str:
        return command_line("show", [self.path], self._options, {"--grep": self._pattern})

    @property
    def play_command(self) -> str:
        return command_line("play", [self.path], replace(self._options, guards=self.guards))


def screen(site: Site, fields: Fields) -> Screen:
    return Screen("run", RunScreen(site, fields))
