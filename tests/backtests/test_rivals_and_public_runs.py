"""Other tools' loop detectors, and how they and our guards score on the public runs."""

import csv
import json
from pathlib import Path

import pytest

import replay
from replay.importers import read_runs

from harness import DATA, ROOT, message_list, needs_data
from harness import replay as run_replay

RIVALS = {
    name: f"{ROOT / 'examples' / 'rivals' / file}.py:{name}"
    for file, name in [
        ("openhands", "OpenHands"),
        ("gemini_cli", "GeminiCli"),
        ("cline", "Cline"),
        ("roo_code", "RooCode"),
        ("crush", "Crush"),
    ]
}


@pytest.mark.parametrize(
    ("rival", "expected"),
    [
        ("OpenHands", [(4, "stop")]),
        ("GeminiCli", [(5, "refuse"), (6, "stop")]),
        ("Cline", [(3, "advise"), (5, "stop")]),
        ("RooCode", [(4, "refuse"), (8, "refuse"), (12, "refuse")]),
        ("Crush", [(10, "stop")]),
    ],
)
def test_rivals_meet_one_failing_call_as_their_sources_do(rival, expected):
    actions = replay.actions(message_list([[("read", {}, "Error: no")]] * 12), RIVALS[rival])
    assert [(action.turn, action.action) for action in actions] == expected


SIMPLE = ["no-retry", "repeat", "max-turns"]


def backtest_public_runs():
    guards = [f"--guard={guard}" for guard in (*SIMPLE, "spiral", *RIVALS.values())]
    return json.loads(run_replay(["backtest", DATA / "runs", "--json", *guards]).stdout)


@pytest.fixture
def public(once):
    return once(backtest_public_runs)


def first_turns(document):
    return {(Path(r["source"]).name, r["index"], r["guard"]): r["first_turn"] for r in document["results"]}


def scores_in(document):
    return {guard["guard"]: (guard["acted_on_solved"], guard["turns_at_stake"]) for guard in document["guards"]}


@needs_data
def test_the_simple_guards_act_on_the_public_runs_where_they_are_expected_to(public):
    with (DATA / "runs" / "expected.tsv").open() as file:
        expected = list(csv.DictReader(file, delimiter="\t"))
    assert (public["runs"], public["solved"], len(expected)) == (580, 347, 580)
    first, files = first_turns(public), {row["file"] for row in expected}
    runs = {(name, run.index): run for name in files for run in read_runs(str(DATA / "runs" / name))}
    for row in expected:
        run = runs[row["file"], int(row["index"])]
        acts = [first[Path(row["file"]).name, run.index, guard] or "" for guard in SIMPLE]
        assert list(map(str, [len(run.turns), len(run.calls), int(run.solved), *acts])) == list(row.values())[2:]
    assert scores_in(public)["repeat"] == (4, 386)


@needs_data
def test_spiral_catches_the_public_spirals_and_hits_no_solved_run(public):
    first, (hit, stake) = first_turns(public), scores_in(public)["spiral"]
    assert hit == 0
    assert stake >= 350
    assert all(first["ft-gpt-4.1_telecom.json", index, "spiral"] for index in range(35, 40))


@needs_data
def test_the_manual_has_the_scores_on_the_public_runs(public):
    table = (ROOT / "docs" / "backtest.md").read_text()
    for guard in public["guards"]:
        figures = f"| {guard['acted']} | {guard['acted_on_solved']} | {guard['turns_at_stake']:,} |"
        assert f"{guard['guard'].rpartition(':')[2]}` {figures}" in table


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("folder", ["swebench-mini", "terminal-bench", "openhands", "repairagent", "intercode"])
def test_the_manual_has_the_scores_on_the_public_coding_runs(folder):
    labels = [f"--labels={each}" for each in (DATA / "coding" / folder).glob("labels.csv")]
    command = ["backtest", DATA / "coding" / folder, *labels, "--guard=spiral", "--guard=max-turns", "--json"]
    document = json.loads(run_replay(command).stdout)
    figures = [document["runs"], document["solved"]]
    figures += [guard[key] for guard in document["guards"] for key in ("acted_on_solved", "turns_at_stake")]
    row = " | ".join(f"{figure:,}" for figure in figures)
    assert f"| `{folder}` | {row} |" in (ROOT / "docs" / "backtest.md").read_text()
