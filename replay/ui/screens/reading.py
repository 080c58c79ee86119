"""The screens that read runs: the list, one run with the guards tried on it, and two runs side by side."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from replay.commands.command_lines import command_line
from replay.commands.diff import diff
from replay.commands.diff.page import DiffView
from replay.commands.forking.sides import guards_fork_turn
from replay.errors import ReplayError, UsageError
from replay.guards.spec import BUILT_IN, name_in, options_of, specs_for
from replay.guards.trials import forestalled, try_guards
from replay.model.prices import Price
from replay.model.run import Action, Run, header_of
from replay.model.turns import Turn
from replay.render.html_text import pattern_for
from replay.render.run_page import RunView
from replay.render.search import ONLY_IN_REQUESTS, Match, cause_of_failure, find
from replay.render.words import what_guard_does
from replay.secrets.shown import shown_run
from replay.ui.catalog.family import Family
from replay.ui.catalog.listing import FILTERS, SORTS, Query, RunList
from replay.ui.fields import Fields
from replay.ui.screens.choosing import Suggestion, suggestion_for
from replay.ui.screens.stepping import Debugger, debugger_for
from replay.ui.site import Screen, Site, address
from replay.values import group_by, plural

ROWS = 100
MOST_ROWS = 5000
TABS = ("turn", "sent", "guards", "change", "bisect")
MOST_MATCHES = 300
LONGEST_SOUGHT = 500
T = TypeVar("T")


class RunListScreen(NamedTuple):
    paths: Sequence[str]
    query: Query
    listing: RunList
    beside: str  # the run that the chosen one is to be compared with
    command_line: str
    longer: int | None  # the limit that shows more rows


def query_in(fields: Fields) -> Query:
    return Query(
        text=_sought_in(fields),
        only=fields.choice("only", FILTERS, ""),
        sort=fields.choice("sort", SORTS, "modified"),
        descending=fields.text("order") != "up",
        limit=fields.number("limit", MOST_ROWS) or ROWS,
    )


def list_screen(site: Site, fields: Fields) -> Screen:
    query = query_in(fields)
    listing = site.catalog.listing(query)
    longer = min(query.limit * 2, MOST_ROWS) if query.limit < min(listing.matching, MOST_ROWS) else None
    paths = _paths_listed(site)
    command = command_line("backtest", paths, site.workbench.options, {"--list": True})
    return Screen("run_list", RunListScreen(paths, query, listing, fields.text("beside"), command, longer))


def _sought_in(fields: Fields) -> str:
    return " ".join(fields.text("find").split())[:LONGEST_SOUGHT]


def _paths_listed(site: Site) -> Sequence[str]:
    """The paths that the list covers, which include the output folder."""
    folder = site.workbench.folder
    is_named = any(folder.resolve().is_relative_to(Path(path).resolve()) for path in site.paths)
    return site.paths if is_named or not folder.exists() else [*site.paths, str(folder)]


# One run: its overview, its timeline, and one turn.


class RunScreen:
    """A run as one request sees it. What takes long is kept with the opened run, so that each turn is quick."""

    def __init__(self, site: Site, fields: Fields) -> None:
        self.path = fields.text("path")
        self.tab = fields.choice("tab", TABS, "turn")
        self.sought = _sought_in(fields)
        self.guards = site.guards_in(fields)
        self._fix = fields.text("fix")  # the folder of a bisection, whose fix the Change form starts with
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
        # Another tool does not say whether it still writes its log, as a recorder does with its lock.
        self.may_grow = not self.grows and not header_of(self.run).created and self.run.source.endswith(".jsonl")
        # Forms need the run as it is. This also teaches the templates the secrets that only the run gives away.
        self._shown = self._cached("shown", None, lambda: shown_run(self.run))
        self.view = self._cached("view", None, lambda: RunView(self.run, self._options.price))
        self.turn = self._turn(fields.number("turn"), was_watched="watched" in fields)
        self._failure = fields.number("failure")  # the turn that the reader came to for its failure

    def _turn(self, number: int | None, was_watched: bool) -> Turn | None:
        turns = self.run.turns
        if number and number > len(turns):
            raise UsageError(f"there is no turn {number}: {self.path} has {plural(len(turns), 'turn')}")
        if number:
            return turns[number - 1]
        if not turns:
            return None
        return turns[-1] if self.grows or self.debugger or was_watched else turns[0]

    def _cached(self, name: str, question: object, answer: Callable[[], T]) -> T:
        """The answer, which is kept with the opened run until another question is asked under this name."""
        last = self._kept.get(name)
        if last is None or last[0] != question:
            last = self._kept[name] = question, answer()
        found: T = last[1]
        return found

    def link(self, turn: int) -> str:
        return address("run", path=self.path, turn=turn)

    @cached_property
    def tried(self) -> "GuardPreview":
        return self._cached("tried", self.guards, lambda: tried_on(self.run, self.guards, self._options.price))

    @cached_property
    def suggestion(self) -> Suggestion:
        assert self.turn is not None
        return suggestion_for(self._site, self._fix, self.turn)

    @cached_property
    def guards_fork_turn(self) -> int | None:
        try:
            return guards_fork_turn(self.run, replace(self._options, guards=self.guards))
        except ReplayError:  # the proposal says what is wrong
            return None

    @property
    def offers(self) -> list["GuardOffer"]:
        return offers(self.guards, self._options.guard_names)

    @cached_property
    def matches(self) -> Sequence["MatchLine"]:
        """The lines that have the sought text: one more than is shown, if there are more."""
        return self._cached("matches", self.sought, lambda: lines_with(self._shown, self.sought)) if self.sought else []

    @property
    def cause(self) -> str:
        """The words of the failure that the reader came for, which a long result must not leave out."""
        if self.turn is None or self.turn.number != self._failure:
            return ""
        error_pattern = self._options.error_pattern or header_of(self.run).error_pattern
        return cause_of_failure(self._shown.turns[self.turn.number - 1], error_pattern)

    @property
    def family(self) -> Family:
        return self._site.catalog.family(self.path)

    @property
    def show_command(self) -> str:
        return command_line("show", [self.path], self._options, {"--turn": self.turn and self.turn.number})

    @property
    def grep_command(self) -> str:
        return command_line("show", [self.path], self._options, {"--grep": pattern_for(self.sought).pattern})

    @property
    def play_command(self) -> str:
        return command_line("play", [self.path], replace(self._options, guards=self.guards))


def run_screen(site: Site, fields: Fields) -> Screen:
    return Screen("run", RunScreen(site, fields))


class MatchLine(NamedTuple):
    """A match, with the tab that shows it. `nth` counts the hits before it in its call, its result, or else its tab."""

    match: Match
    tab: str
    nth: int


def lines_with(run: Run, sought: str) -> list[MatchLine]:
    lines, hits_in = [], Counter[object]()
    for match in islice(find(run, sought), MOST_MATCHES + 1):
        tab = "sent" if match.where in ONLY_IN_REQUESTS else "turn"
        part = (match.turn, tab) if match.call is None else (match.turn, match.call, match.where)
        # What is new in a request comes after all that it repeats.
        lines.append(MatchLine(match, tab, -1 if match.where == "sent" else hits_in[part]))
        hits_in[part] += len(pattern_for(sought).findall(match.line))
    return lines


class CompareScreen(NamedTuple):
    a: str
    b: str
    view: DiffView
    command_line: str


def compare_screen(site: Site, fields: Fields) -> Screen:
    a, b, options = fields.text("a"), fields.text("b"), site.workbench.options
    found = diff(site.catalog.open(a).run, site.catalog.open(b).run, options).comparison
    return Screen("compare", CompareScreen(a, b, DiffView(found, options.price), command_line("diff", [a, b], options)))


# The list of guards to choose from, which the screen that records has too.


class SettingBox(NamedTuple):
    """Where a setting is typed. In the guard's text, its value follows `prefix`."""

    label: str
    prefix: str
    default: str
    value: str


class GuardOffer(NamedTuple):
    name: str
    about: str
    is_chosen: bool
    boxes: Sequence[SettingBox]


class GuardPreview(NamedTuple):
    """What the chosen guards would do on a run."""

    actions: Sequence[Action]
    by_turn: dict[int, list[Action]]
    findings: Sequence[tuple[str, str]] = ()  # a guard, and a sentence about it
    problem: str | None = None


def offers(chosen: Sequence[str], given: Sequence[str]) -> list[GuardOffer]:
    """Each built-in guard and each that was given at the start, and any of them again that is chosen twice."""
    texts, at_start = group_by(chosen, name_in), {name_in(text): text for text in given}
    return [
        _offer(name, text, name in texts)
        for name in dict.fromkeys((*BUILT_IN, *at_start))
        for text in texts.get(name) or [at_start.get(name, name)]
    ]


def _offer(name: str, text: str, is_chosen: bool) -> GuardOffer:
    """A guard's entry in the list, with a box for each setting. `text` is the guard as --guard takes it."""
    head, *pairs = text.split(",")
    values = {"=": head.partition("=")[2]}
    values |= {f",{key.strip()}=": value for key, _, value in (pair.partition("=") for pair in pairs)}
    if name in BUILT_IN:
        about = inspect.cleandoc(BUILT_IN[name].__doc__ or "").partition("\n\n")[0].replace("`", "")
        known = {f",{each.name}=" if each.by_name else "=": (each.name, each.default) for each in options_of(name)}
    else:
        about, known = "Your own guard.", {"=": ("value", None)}
    known |= {prefix: (prefix.strip(",="), None) for prefix in values if prefix not in known and values[prefix]}
    boxes = [
        SettingBox(label, prefix, default or "", values.get(prefix, "")) for prefix, (label, default) in known.items()
    ]
    return GuardOffer(name, about, is_chosen, boxes)


def tried_on(run: Run, guards: Sequence[str], price: Price | None) -> GuardPreview:
    try:
        specs = specs_for(guards, price)
        actions, diverged = try_guards(run, specs)
        alone = forestalled(run, specs, actions)
    except ReplayError as error:
        return GuardPreview([], {}, problem=str(error))
    findings = [
        (guard, line) for guard in guards for line in what_guard_does(run, guard, actions, price, alone.get(guard))
    ]
    return GuardPreview(
        actions, group_by(actions, lambda action: action.turn), findings, str(diverged) if diverged else None
    )
