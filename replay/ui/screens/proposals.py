"""Forms that start work. Each is answered with a proposal, until it is sent with `start`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from replay.commands.corpus import is_folder
from replay.commands.forking.sides import guards_fork_turn
from replay.errors import ReplayError, UsageError
from replay.model.run import Run
from replay.ui.fields import Fields
from replay.ui.screens.choosing import listed_runs
from replay.ui.screens.reading import offers, query_in
from replay.ui.screens.stepping import breakpoints_in, run_job_in
from replay.ui.site import GoTo, Screen, Site, address_of
from replay.ui.workbench.workbench import Proposal

MOST_FORKS = 1000


class ProposalScreen(NamedTuple):
    proposal: Proposal | None
    problem: str | None = None


def record_screen(site: Site, fields: Fields) -> Screen:
    return Screen("record", offers(site.guards_in(fields), site.workbench.options.guard_names))


def record(site: Site, fields: Fields) -> Screen | GoTo:
    return _answer(
        site, fields, lambda: site.workbench.recording(breakpoints_in(fields), guards=site.guards_in(fields))
    )


def fork(site: Site, fields: Fields) -> Screen | GoTo:
    def propose() -> Proposal:
        path = fields.text("path")
        tape = site.catalog.open(path).run
        return site.workbench.fork(path, tape, breakpoints_in(fields), **_changes(site, fields, tape), **_trust(fields))

    return _answer(site, fields, propose)


def measure(site: Site, fields: Fields) -> Screen | GoTo:
    """The chosen guards against a control, on one run or on those of the list, whose address is in `list`."""

    def propose() -> Proposal:
        if not (guards := site.guards_in(fields)):
            raise UsageError("tick a guard to measure")
        changes: dict[str, Any] = {
            "guards": guards,
            "samples": fields.number("samples", MOST_FORKS) or 1,
            "control": True,
        }
        path, also = fields.text("path"), list[str]()
        if fields.text("scope") == "list":
            of_list = Fields(parse_qsl(fields.text("list").removeprefix("?"), errors="surrogateescape"))
            path, *also = listed_runs(site, query_in(of_list))
            if also or is_folder(path):
                return site.workbench.folder_experiment(path, also=also, **changes, **_trust(fields))
        return site.workbench.fork(path, site.catalog.open(path).run, **changes, **_trust(fields))

    return _answer(site, fields, propose)


def bisect(site: Site, fields: Fields) -> Screen | GoTo:
    def propose() -> Proposal:
        path, percent = fields.text("path"), fields.number("confidence", 99)
        most = fields.number("forks", MOST_FORKS) or None
        confidence = max(percent, 50) / 100 if percent else None
        return site.workbench.bisection(
            path,
            site.catalog.open(path).run,
            guards=site.guards_in(fields),
            max_forks=most,
            confidence=confidence,
            **_trust(fields),
        )

    return _answer(site, fields, propose)


def go_back(site: Site, fields: Fields) -> Screen | GoTo:
    def propose() -> Proposal:
        return site.workbench.going_back(run_job_in(site, fields), fields.number("turn") or 1, **_trust(fields))

    return _answer(site, fields, propose)


def _answer(site: Site, fields: Fields, propose: Callable[[], Proposal]) -> Screen | GoTo:
    try:
        proposal = propose()
    except ReplayError as error:
        return Screen("proposal", ProposalScreen(None, str(error)), ["proposal"])
    if "start" in fields and not proposal.to_trust:
        return GoTo(address_of(site.workbench.start(proposal)))
    return Screen("proposal", ProposalScreen(proposal), ["proposal"])


def _trust(fields: Fields) -> dict[str, Any]:
    """The button under a warning about a stranger's files is the user's answer to it."""
    return {"trust": True} if fields.text("start") == "trust" else {}


def _changes(site: Site, fields: Fields, tape: Run) -> dict[str, Any]:
    """The options that the form of a fork sets."""
    turn, samples = fields.number("turn") or 1, fields.number("samples", MOST_FORKS)
    results = {(turn, position + 1): text for position, text in fields.edited("result").items()}
    args = {(turn, position + 1): text for position, text in fields.edited("args").items()}
    said = {turn: fields.text("say")} if fields.text("say").strip() else {}
    guards, system = () if "unguarded" in fields else site.guards_in(fields), fields.text("system").strip() or None
    # Forks that start before the guards first act may never come to try them.
    waits_for_guards = not (system or "here" in fields) and guards_fork_turn(
        tape, replace(site.workbench.options, guards=guards)
    )
    return {
        "guards": guards,
        "at": None if results or args or said or waits_for_guards else turn,
        "set_result": results,
        "set_args": args,
        "say": said,
        "append_system": system,
        "samples": None if samples == 1 else samples or None,
        "control": "control" in fields,
    }
