"""Forms that start work. Each is answered with a proposal, until it is sent with `start`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from replay.errors import ReplayError
from replay.ui.fields import Fields
from replay.ui.screens.reading import offers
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
        path, guards = fields.text("path"), site.guards_in(fields)
        return site.workbench.fork(
            path,
            site.catalog.open(path).run,
            breakpoints_in(fields),
            guards=guards,
            **_changes(fields),
            **_trust(fields),
        )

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


def _changes(fields: Fields) -> dict[str, Any]:
    """The options that the form of a fork sets."""
    turn, samples = fields.number("turn") or 1, fields.number("samples", MOST_FORKS)
    results = {(turn, position + 1): text for position, text in fields.edited("result").items()}
    args = {(turn, position + 1): text for position, text in fields.edited("args").items()}
    said = {turn: fields.text("say")} if fields.text("say").strip() else {}
    return {
        "at": None if results or args or said else turn,
        "set_result": results,
        "set_args": args,
        "say": said,
        "append_system": fields.text("system").strip() or None,
        "samples": None if samples == 1 else samples or None,
        "control": "control" in fields,
    }
