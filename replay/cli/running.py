"""What the commands that run an agent share."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NoReturn

from replay.cli import complain
from replay.cli.options import print_json
from replay.engine.outcome import Outcome
from replay.engine.ports import Plan
from replay.prices import Price
from replay.views import documents


def report_loader(as_json: bool) -> Callable[[], object]:
    """Loads the report's libraries, which is best done while the agent runs."""
    return (lambda: None) if as_json else partial(import_module, "replay.views.reports")


def conclude(outcome: Outcome, plan: Plan, as_json: bool, price: Price | None, child: bool = True) -> NoReturn:
    if as_json:
        print_json(documents.of_outcome(outcome))
    else:
        from replay.views.reports import show_outcome
        from replay.views.terminal import Terminal

        show_outcome(Terminal(stderr=child), outcome, plan.tape, [spec.label for spec in plan.guards], price)
    if outcome.problem and not outcome.diverged:
        complain(outcome.problem)
    sys.exit(outcome.exit_status)
