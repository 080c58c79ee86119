"""The `replay` marker and the `replay_session` fixture. The rest of the package loads only for a test that uses one."""

import inspect
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from replay.cassette.paths import Replacement
    from replay.session import Session


@dataclass
class Recorded:
    """What a test has recorded. It replaces the test's older files only if every phase of the test passes."""

    session: "Session"
    http: "Replacement | None" = None  # for the tools' HTTP, if vcrpy has recorded that before
    passed: bool = True

    def replace_older(self, passed: bool) -> str | None:
        """Gives a note for the user if the older cassette stays."""
        live, note = self.session._live, None
        if live.replacement:
            _, note = live.replace_older(None if passed else "the test did not pass")
        http, self.http = self.http, None
        if http and passed and not note:
            if http.draft.exists():
                http.commit()
            else:  # the tools made no request this time
                http.path.unlink()
        elif http and http.draft.exists():
            http.set_aside()
        return note

    def abandon(self) -> None:
        self.replace_older(passed=False)


OPEN_SESSION = pytest.StashKey[ExitStack]()
RECORDED = pytest.StashKey[Recorded]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("replay").addoption(
        "--replay-mode",
        choices=("play", "record"),
        default="play",
        help="play: answer model calls from cassettes, with no network (the default). record: call the real model.",
    )
    parser.getgroup("replay").addoption(
        "--replay-model-host",
        action="append",
        default=[],
        metavar="HOST",
        help="look for model calls to this host too, from a program that a test starts. Repeatable.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "replay(cassette=None, *, vcr=False, **options): play the test's model calls")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        # First, so that a client which another fixture makes finds the proxy and a key.
        if isinstance(item, pytest.Function) and (
            item.get_closest_marker("replay") or "replay_session" in item.fixturenames
        ):
            item.fixturenames = ["replay_session", *(name for name in item.fixturenames if name != "replay_session")]


@pytest.fixture
def replay_session(request: pytest.FixtureRequest) -> Iterator["Session"]:
    """The test's recording or play, with its `run` and `actions` so far."""
    from replay.errors import ReplayError

    with request.node.stash.setdefault(OPEN_SESSION, ExitStack()) as stack:
        try:
            session = _open(request, stack)
        except ReplayError as error:
            raise pytest.fail.Exception(f"replay: {error}", pytrace=False) from None
        yield session


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """End the session with the test, so that a divergence is its failure and no error in teardown."""
    if OPEN_SESSION not in item.stash:
        return (yield)
    from replay.errors import ReplayError

    try:
        with item.stash[OPEN_SESSION].pop_all():
            return (yield)
    except ReplayError as error:
        raise pytest.fail.Exception(f"replay: {error}", pytrace=False) from None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if recorded := item.stash.get(RECORDED, None):
        recorded.passed = recorded.passed and report.passed
        if report.when == "teardown":
            report.replay_note = recorded.replace_older(recorded.passed)  # type: ignore[attr-defined]  # xdist sends it on
    return report


def pytest_terminal_summary(terminalreporter: "TerminalReporter") -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    if notes := [note for report in reports if (note := getattr(report, "replay_note", None))]:
        terminalreporter.section("replay")
        for note in notes:
            terminalreporter.line(note)


def _open(request: pytest.FixtureRequest, stack: ExitStack) -> "Session":
    from replay import api
    from replay.cassette.paths import Replacement
    from replay.errors import InputError

    marker = request.node.get_closest_marker("replay")
    options: dict[str, Any] = dict(marker.kwargs) if marker else {}
    path = _cassette(request, options.pop("cassette", marker.args[0] if marker and marker.args else None))
    recording, with_vcr = request.config.getoption("--replay-mode") == "record", options.pop("vcr", False)
    options = _options_for_the_mode(options, recording)
    if hosts := request.config.getoption("--replay-model-host"):
        of_marker = options.get("model_hosts", ())
        options["model_hosts"] = [*hosts, *([of_marker] if isinstance(of_marker, str) else of_marker)]
    if not recording and not path.exists():
        raise InputError(f"there is no cassette {path}. Record it with: pytest --replay-mode=record")
    if recording:
        options["force"] = True
    session = api.record(path, **options) if recording else api.play(path, **options)
    session._namespaces.append(vars(request.module))
    session._waits_to_replace = recording
    stack.enter_context(session)
    http_path = path.with_suffix(".http.yaml")
    if recording:
        recorded = request.node.stash[RECORDED] = Recorded(session)
        request.config.add_cleanup(recorded.abandon)  # Ctrl-C leaves a test no report
        if with_vcr and http_path.is_file():
            recorded.http = Replacement(http_path)
            http_path = recorded.http.draft
    if with_vcr:
        from replay.commands.python_messages import python_messages
        from replay.tools.tool_http import recorded_http

        with python_messages(http_path, options) as warn:
            stack.enter_context(recorded_http(http_path, recording, options.get("restore", ()), warn))
    return session


def _options_for_the_mode(options: dict[str, Any], recording: bool) -> dict[str, Any]:
    """One marker serves both modes, so each takes the options that it knows."""
    from replay import api
    from replay.errors import UsageError

    of_record, of_play = (inspect.signature(opener).parameters.keys() - {"path"} for opener in (api.record, api.play))
    if unknown := sorted(options.keys() - of_record - of_play):
        raise UsageError(f"the marker has no option {unknown[0]!r}. It takes those of replay.play and replay.record")
    return {name: value for name, value in options.items() if name in (of_record if recording else of_play)}


def _cassette(request: pytest.FixtureRequest, name: str | Path | None) -> Path:
    folder = request.path.parent / "cassettes"
    if name is not None:
        here, root = request.path.parent, request.config.rootpath
        places = (folder / name, here / name, root / "cassettes" / name, root / name)
        new = here / name if Path(name).parts[:1] == ("cassettes",) else folder / name
        return next((path for path in places if path.exists()), new)
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.\[\]-]", "_", test)[:150]
    if safe != test:
        safe += f"-{zlib.crc32(test.encode()):08x}"  # two names must not become one
    return folder / request.path.stem / f"{safe}.jsonl"
