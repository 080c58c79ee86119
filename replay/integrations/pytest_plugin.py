"""pytest's flags, the `replay` marker and the `replay_session` fixture.

Every pytest run loads this file, so the rest of the package loads only for a test that uses the marker or the fixture.
"""

import argparse
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from replay.errors import ReplayError

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from replay.integrations.pytest_cassettes import MarkedTest
    from replay.session import Session

OPEN_SESSION = pytest.StashKey[ExitStack]()
MARKED = pytest.StashKey["MarkedTest"]()
SHARED_FOLDER = pytest.StashKey[Path]()  # for all the workers of a run that may call a model


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("replay").addoption
    add(
        "--replay-mode",
        choices=("play", "update", "missing", "record"),
        default="play",
        help="play: answer model calls from cassettes, with no network (the default). "
        "update: where a test no longer plays, call the model from its first difference, and reuse the tools' results. "
        "missing: record the tests that have no cassette, and play the others. record: record every test anew.",
    )
    add("--replay-budget", type=_dollars, metavar="USD", help="the most that all the tests together may spend.")
    add(
        "--replay-tools",
        choices=("recorded", "dry-run", "live"),
        metavar="MODE",
        help="what a hooked tool does when it is replayed: recorded (is skipped, even if its code has changed), "
        "dry-run (runs up to its first side effect) or live (runs). A marker's tools= wins.",
    )
    for flag, metavar, meaning in (
        ("--replay-allow", "TOOL", "let this tool or program run for real, where it has no hook or no recorded result"),
        ("--replay-ignore", "REGEX", "count no text that matches this as a difference"),
        ("--replay-ignore-field", "FIELD", "count no difference in this field of a request, such as system or model"),
        ("--replay-model-host", "HOST", "look for model calls to this host too, from a program that a test starts"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{meaning}. Repeatable.")


def _dollars(text: str) -> float:
    try:
        if 0 < (dollars := float(text)) < math.inf:
            return dollars
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"takes a number of dollars above 0, such as 2.50, and not {text!r}")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "replay(cassette=None, *, vcr=False, **options): play the test's model calls")
    if config.getoption("--replay-mode") == "play":
        return
    if of_controller := getattr(config, "workerinput", {}).get("replay_folder"):
        config.stash[SHARED_FOLDER] = Path(of_controller)
    else:
        folder = config.stash[SHARED_FOLDER] = Path(tempfile.mkdtemp(prefix="replay-pytest-"))
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """xdist calls this for each worker that it starts."""
    if folder := node.config.stash.get(SHARED_FOLDER, None):
        node.workerinput["replay_folder"] = str(folder)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        # First, so that a client which another fixture makes finds the proxy and a key.
        if isinstance(item, pytest.Function) and (
            item.get_closest_marker("replay") or "replay_session" in item.fixturenames
        ):
            item.fixturenames = ["replay_session", *(name for name in item.fixturenames if name != "replay_session")]


@pytest.fixture
def replay_session(request: pytest.FixtureRequest) -> Iterator["Session"]:
    """The test's recording, play or update, with its `run` and `actions` so far."""
    from replay.integrations.pytest_cassettes import MarkedTest

    test = request.node.stash[MARKED] = MarkedTest(request, request.config.stash.get(SHARED_FOLDER, None))
    with request.node.stash.setdefault(OPEN_SESSION, ExitStack()) as stack:
        with _failing_with_advice(test):
            session = test.open(stack)
        yield session


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """End the session with the test, so that a divergence is its failure and no error in teardown."""
    if OPEN_SESSION not in item.stash:
        return (yield)
    with _failing_with_advice(item.stash[MARKED]), item.stash[OPEN_SESSION].pop_all():
        return (yield)


@contextmanager
def _failing_with_advice(test: "MarkedTest") -> Iterator[None]:
    try:
        yield
    except ReplayError as error:
        raise pytest.fail.Exception(f"replay: {test.explain(error)}", pytrace=False) from None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if test := item.stash.get(MARKED, None):
        test.passed = test.passed and report.passed
        if report.when == "teardown":
            del item.stash[MARKED]  # or every test's run would stay in memory
            report.replay_row = test.close()._asdict()  # type: ignore[attr-defined]  # xdist sends it on
    return report


def pytest_terminal_summary(terminalreporter: "TerminalReporter", config: pytest.Config) -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    ended = sorted((each for each in reports if hasattr(each, "replay_row")), key=lambda report: report.nodeid)
    lines = [f"{report.nodeid}: {report.replay_row['note']}" for report in ended if report.replay_row["note"]]
    if ended and SHARED_FOLDER in config.stash:
        lines.append(_totals([report.replay_row for report in ended]))
    if lines:
        terminalreporter.section("replay")
        for line in lines:
            terminalreporter.line(line)


def _totals(rows: list[dict[str, Any]]) -> str:
    from replay.render.words import money
    from replay.values import plural

    fates = ", ".join(f"{count} {fate}" for fate, count in Counter(row["fate"] for row in rows).most_common())
    turns, costs = sum(row["live_turns"] for row in rows), [row["dollars"] for row in rows]
    if not turns:
        return f"{fates}. No live turn was paid for."
    cost = "an unknown amount" if None in costs else money(sum(costs))
    return f"{fates}. Paid {cost} for {plural(turns, 'live turn')}."
