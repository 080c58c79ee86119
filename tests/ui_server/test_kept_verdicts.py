"""Experiments and bisections are read from their folders, whoever made them, and a run leads to all its forks."""

import html
import re
from pathlib import Path

import pytest

import replay

from harness import as_json
from scripted_model import say
from talk import agent, retrying
from ui import serving_ui

pytestmark = pytest.mark.slow
RUN = "cassettes/run.jsonl"


@pytest.fixture(autouse=True)
def spiral(model):
    model.brain = retrying
    with replay.record(RUN):
        agent()
    model.brain = lambda seen: [say("Done." if seen.results and "refused" in seen.results[-1] else "Stuck.")]


def links(answer, start):
    return {html.unescape(each) for each in re.findall(rf'href="({re.escape(start)}[^"]*)"', answer.body)}


def test_what_the_command_line_made_has_an_entry_and_a_screen():
    verdict = as_json(f"fork {RUN} --guard no-retry --control --samples 7 -o cassettes/tried")["verdict"]
    as_json(f"fork {RUN} --say 2=Stop. -o cassettes/told.jsonl")
    as_json(f"bisect {RUN} --max-forks 2 -o cassettes/sought", 1)
    as_json("fork cassettes --guard no-retry -o cassettes/all")
    Path("cassettes/torn").mkdir()
    Path("cassettes/torn/forks.ledger").write_text("{}\n")
    with serving_ui() as ui:
        listed = ui.once_it_says("19 runs in cassettes. damagedtorn")  # with no "files to go" between
        assert links(listed, "job") == {f"job?path=cassettes/{name}" for name in ("tried", "sought", "all", "torn")}
        assert verdict in listed.text
        assert links(ui.get(find="UNDECIDED"), "job") == {"job?path=cassettes/sought"}
        assert verdict in ui.once_it_says(f"Experiment of {RUN}", "job", path="cassettes/tried").text
        assert "Undecided" in ui.get("job", path="cassettes/sought").text
        assert "Rescued 1 of 1 bad run" in ui.get("job", path="cassettes/all").text
        assert "does not start with the settings" in ui.get("job", path="cassettes/torn").text

        parent = ui.get("run", path=Path(RUN).absolute())
        assert "18 forks, 1 bisection, 1 experiment, 1 experiment on many runs" in parent.text
        assert len(links(parent, "run?path=cassettes/")) == 18
        assert "with --say 2=Stop." in parent.text
        assert links(ui.get("run", path="cassettes/tried/control-007.jsonl"), "job") == {"job?path=cassettes/tried"}


def test_the_address_of_a_verdict_outlasts_a_restart_and_a_killed_experiment_has_none():
    with serving_ui() as ui:
        address = ui.post("fork", path=RUN, turn=2, say="Stop.", samples=2, control="on", start="").goes_to
        first = ui.once_it_says("ended", address)
    verdict = as_json(["show", address.partition("=")[2]])["verdict"]
    with serving_ui() as ui:
        assert verdict in first.text
        assert verdict in ui.get(address).text
        [ledger] = Path("cassettes").glob("*/forks.ledger")
        ledger.write_text("".join(line for line in ledger.read_text().splitlines(True) if '"verdict"' not in line))
        assert verdict not in ui.get(address).text
        ui.once_it_says("Not finished, with 4 grades so far.")
