"""A suite of 100 tests under pytest, played from our cassettes and from vcrpy's."""

import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import ROOT, Row, once, side_by_side

TESTS, TURNS = 100, 5
TEST_FILE = """
import pytest
import agent

@pytest.mark.{marker}
@pytest.mark.parametrize("number", range({tests}))
def test_agent(number):
    assert len(agent.loop({turns})) == {turns}
"""
MARKERS = {
    "replay": 'replay(hooks="run_tool")',
    "vcrpy": 'vcr(match_on=["method", "scheme", "host", "port", "path", "query", "body"])',
}
RECORDING = {"replay": "--replay-mode=record", "vcrpy": "--record-mode=once"}
PLUGINS = {"replay": "replay.integrations.pytest_plugin", "vcrpy": "pytest_recording.plugin"}


def suite() -> Iterator[Row]:
    ours, theirs = side_by_side(*map(_recorded_suite, MARKERS))
    yield f"**{TESTS} tests of {TURNS} turns under pytest**, played", f"{ours} (vcrpy: {theirs})"


def _recorded_suite(name: str) -> list[str]:
    """Write and record one side's tests. Gives the command that plays them, with no plugin but that side's."""
    Path(name).mkdir()
    Path(name, "agent.py").write_text((ROOT / "benchmarks" / "agent.py").read_text())
    Path(name, "test_agent.py").write_text(TEST_FILE.format(marker=MARKERS[name], tests=TESTS, turns=TURNS))
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", PLUGINS[name], name]
    once([*command, RECORDING[name]])
    return command
