"""The catalog lists, searches and opens the runs under some paths while their files change."""

import gc
import json
import multiprocessing
import os
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.cassette.paths import path_to_parent
from replay.errors import ReplayError
from replay.files import lock, unlock
from replay.model.run import Run
from replay.render.search import Hit
from replay.ui.catalog.catalog import Catalog
from replay.ui.catalog.listing import SORTS, Query, rows_for, with_parents
from replay.ui.catalog.reader import ListedRun, RunSummary

import talk
from harness import SPIRAL, edit, lines_of, message_list

BY_NAME = {"sort": "name", "descending": False}


def catalog_of(*paths):
    return Catalog([Path(path) for path in paths])


def settled(catalog, until=lambda listing: True, **query):
    deadline = time.monotonic() + 60
    while (listing := catalog.listing(Query(**query))).unread or not until(listing):
        assert time.monotonic() < deadline, listing
        time.sleep(0.01)
    return listing


def names(catalog, **query):
    return ["  " * row.depth + row.run.name for row in settled(catalog, **BY_NAME | query).rows]


def put(path, text=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(SPIRAL.read_text() if text is None else text)


def chat(task):
    return json.dumps({"messages": [{"role": "user", "content": task}, {"role": "assistant", "content": "Done."}]})


@pytest.fixture
def mixed():
    """A catalog of a cassette, a file of two runs, a crashed run, a damaged one and a foreign file."""
    put("runs/spiral.jsonl")
    put("runs/notes.txt", "no run")
    put("runs/deep/many.jsonl", f"{chat('Feed the cat.')}\n{chat('Walk the DOG (twice).')}\n")
    put("runs/crashed.jsonl", SPIRAL.read_text().replace('"outcome":"finished"', '"outcome":"failed"'))
    put("runs/broken.jsonl", SPIRAL.read_text().replace('"line":4,', '"line":40,'))
    os.utime("runs/spiral.jsonl", (0, 2**31))
    with catalog_of("runs", "./runs/deep", "not-yet") as catalog:
        yield catalog


def test_each_run_is_counted_once_and_the_newest_comes_first_with_its_figures(mixed):
    listing = settled(mixed, limit=2)
    assert (len(listing.rows), *listing[1:5]) == (2, 5, 5, 1, 0)
    task, cost = "Which invoice is overdue, and by how much?", pytest.approx(0.004008)
    assert listing.rows[0].run == ListedRun(
        "runs/spiral.jsonl", "spiral.jsonl", "finished", 6, cost, 2956, "turns 2-4", 2, task, 2**31
    )


def test_filters_and_sorts_pick_the_runs_that_they_name(mixed):
    assert names(mixed, only="spiral") == ["crashed.jsonl", "spiral.jsonl"]
    assert names(mixed, only="crashed") == ["crashed.jsonl"]
    assert set(names(mixed, sort="cost")[:2]) == {"crashed.jsonl", "spiral.jsonl"}


def test_a_search_finds_names_and_words_in_any_case_and_its_hit_opens(mixed):
    assert names(mixed, text="MANY") == ["deep/many.jsonl#0", "deep/many.jsonl#1"]
    (found,) = settled(mixed, text="dog (t").rows
    assert (found.run.address, found.hit) == ("runs/deep/many.jsonl#1", Hit(1, "Walk the DOG (twice)."))
    opened = mixed.open(found.run.address)
    assert (opened.run.source, opened.run.index) == ("runs/deep/many.jsonl", 1)


def test_a_damaged_run_is_listed_with_its_cause_and_does_not_open(mixed):
    (damaged,) = settled(mixed, only="damaged").rows
    assert "runs/broken.jsonl, line 4: line 4 is missing" in damaged.run.damage
    with pytest.raises(ReplayError, match="line 4 is missing"):
        mixed.open(damaged.run.address)


def test_a_file_is_followed_as_it_is_made_changed_and_removed():
    with catalog_of("out") as catalog:
        assert names(catalog, text="cat") == []
        put("out/a.json", chat("Feed the cat."))
        assert names(catalog, text="cat") == ["a.json"]
        first = catalog.open("out/a.json")
        first.kept["page"] = "html"
        assert catalog.open("out/a.json").kept == {"page": "html"}
        put("out/a.json", chat("Walk the old dog."))
        settled(catalog, lambda listing: not listing.rows, text="cat")
        assert catalog.family("out/a.json").listed.task == "Walk the old dog."
        second = catalog.open("out/a.json")
        assert (second.version != first.version, second.kept) == (True, {})
        shutil.rmtree("out")
        settled(catalog, lambda listing: not listing.total)


def test_the_runs_around_a_damaged_one_are_listed():
    put("many.jsonl", f"{chat('One.')}\n{chat('Two.')}\n{chat('Three.')[:30]}\n{chat('Four.')}\n")
    with catalog_of("many.jsonl") as catalog, catalog_of("many.jsonl#1") as one:
        runs = [row.run for row in settled(catalog, **BY_NAME).rows]
        assert {run.address[-1]: run.task for run in runs} == {"0": "One.", "1": "Two.", "2": "", "3": "Four."}
        assert "line 3" in runs[2].damage
        assert [(row.run.address, row.run.task) for row in settled(one).rows] == [("many.jsonl#1", "Two.")]


def test_nothing_outside_the_paths_is_read():
    put("runs-private/secret.jsonl")
    put("runs/own.jsonl")
    Path("runs/link.jsonl").symlink_to("../runs-private/secret.jsonl")
    Path("runs/folder").symlink_to("../runs-private")
    os.mkfifo("runs/pipe.jsonl")
    outside = ["runs/link.jsonl", "runs/folder/secret.jsonl", "runs/../runs-private/secret.jsonl", str(SPIRAL)]
    with catalog_of("runs") as catalog:
        assert names(catalog, text="overdue") == ["own.jsonl"]
        assert "leads outside" in catalog.family("runs/link.jsonl").listed.damage
        for address in outside:
            with pytest.raises(ReplayError, match="leads outside"):
                catalog.open(address)
        for address in ["runs/pipe.jsonl", "runs", "", "runs/\0", "runs/own.jsonl#1", "runs/" + "x" * 5000]:
            with pytest.raises(ReplayError):
                catalog.open(address)


def test_an_index_beside_the_paths_is_not_read():
    messages = json.loads(chat("Go."))["messages"]
    put("tau/simulations/1.json", json.dumps({"task_id": "1", "termination_reason": None, "messages": messages}))
    put("tau/results.json", json.dumps({"info": {"agent_info": {"llm": "m"}}, "tasks": [], "simulation_index": []}))
    with catalog_of("tau") as whole, catalog_of("tau/simulations") as part, catalog_of("tau/results.json") as index:
        assert names(whole) == ["simulations/1.json"]
        assert whole.open("tau/simulations/1.json").run.turns[0].model == "m"
        assert part.open("tau/simulations/1.json").run.turns[0].model == ""
        with pytest.raises(ReplayError, match="leads outside"):
            index.open("tau/results.json#0")


def test_a_session_in_two_files_is_listed_once():
    header, reply = {"sessionId": "s", "projectHash": "p"}, {"id": "a", "type": "gemini", "content": "Done."}
    put("chats/session-1.json", json.dumps(header | {"messages": [reply]}))
    put("chats/session-1.jsonl", f"{json.dumps(header)}\n{json.dumps(reply)}\n")
    with catalog_of("chats") as both, catalog_of("chats/session-1.json") as older:
        assert (names(both), len(names(older))) == (["session-1.jsonl"], 1)


def test_a_recording_grows_and_then_ends(model):
    model.brain = talk.retrying
    put("runs/live.jsonl")
    seen = []

    def look(name, args):
        turns = len(seen) + 1
        (row,) = settled(catalog, lambda listing: [row.run.turns for row in listing.rows] == [turns]).rows
        seen.append((row.run.address, row.run.outcome, catalog.open("runs/live.jsonl").run))
        return talk.failing(name, args)

    with catalog_of("runs") as catalog:
        assert settled(catalog).rows[0].run.outcome == "finished"
        Path("runs/live.jsonl").unlink()
        settled(catalog, lambda listing: not listing.rows)
        with replay.record("runs/live.jsonl"):
            talk.agent(look)
        settled(catalog, lambda listing: listing.rows[0].run.outcome == "finished")
        assert catalog.open("runs/live.jsonl").run.turns == replay.load("runs/live.jsonl").turns
    assert {(address, outcome, run.running) for address, outcome, run in seen} == {("runs/live.jsonl", "running", True)}
    assert [len(run.turns) for *_, run in seen] == [1, 2, 3, 4, 5]


def test_a_recording_is_read_once_and_is_incomplete_when_its_recorder_dies():
    whole = SPIRAL.read_bytes()
    with catalog_of(".") as catalog, Path("live.jsonl").open("wb", buffering=0) as file:
        lock(file)
        assert catalog.open("live.jsonl").run.running
        file.write(whole[: len(whole) // 2])
        early = catalog.open("live.jsonl")
        file.write(whole[len(whole) // 2 : -10])
        late = catalog.open("live.jsonl")
        assert 0 < len(early.run.turns) < len(late.run.turns) == 6
        assert late.run.turns[0].exchange is early.run.turns[0].exchange
        assert settled(catalog).rows[0].run.outcome == "running"
        unlock(file)
        settled(catalog, lambda listing: listing.rows[0].run.outcome == "incomplete")
        assert not catalog.open("live.jsonl").run.running


def test_forks_sit_under_the_right_one_of_two_parents_with_one_name(model):
    def fork(parent, output):
        with replay.fork(parent, at=2, output=output, tools="live"):
            talk.agent()

    model.brain = talk.script("a", "b")
    with replay.record("a/run.jsonl"):
        talk.agent()
    shutil.copytree("a", "b")
    fork("b/run.jsonl", "a/fork.jsonl")
    fork(Path("a/fork.jsonl").absolute(), "out/probes/again.jsonl")
    assert lines_of("out/probes/again.jsonl")[0]["parent_path"] == "../../a/fork.jsonl"
    with catalog_of(".") as catalog, catalog_of("a") as without_the_parent:
        assert names(catalog) == ["a/run.jsonl", "b/run.jsonl", "  a/fork.jsonl", "    out/probes/again.jsonl"]
        assert names(catalog, only="forks") == ["a/fork.jsonl", "  out/probes/again.jsonl"]
        assert names(catalog, text="again") == ["out/probes/again.jsonl"]
        assert [(run.address, run.fork_turn) for run in catalog.family("b/run.jsonl").forks] == [("a/fork.jsonl", 2)]
        assert names(without_the_parent) == ["fork.jsonl", "run.jsonl"]
        edit("a/fork.jsonl", ',"parent_path":"../b/run.jsonl"', "")
        settled(catalog, lambda listing: catalog.family("a/run.jsonl").forks)


@pytest.mark.parametrize(("fork", "path"), [("/top/out/f", "../b/runs#1"), ("/other/f", ".../b/runs#1")])
def test_a_parent_is_found_in_a_file_of_many_and_no_whole_path_is_kept(fork, path):
    assert path_to_parent(Run((), "/top/b/runs", index=1), Path(fork)) == path
    runs = [RunSummary(ListedRun(f"{folder}#{n}", ""), f"/top/{folder}/runs", n) for folder in "ab" for n in (0, 1)]
    assert with_parents([*runs, RunSummary(ListedRun("fork", ""), fork, 0, "runs", path)])["fork"].parent == "b#1"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 8), max_size=8), st.sampled_from(list(SORTS)), st.sampled_from(["", "1", "3"]))
def test_each_run_has_one_row_whatever_the_headers_say(parents, sort, text):
    summaries = [RunSummary(ListedRun(f"{n}", f"{n}"), f"/runs/{n}", 0, f"{p}", f"{p}") for n, p in enumerate(parents)]
    rows, matching = rows_for(Query(text, sort=sort), with_parents(summaries).values(), {})
    assert sorted(row.run.name for row in rows) == [str(n) for n in range(len(parents)) if text in str(n)]
    assert matching == len(rows)
    for at, row in enumerate(rows):
        above = [each.run.address for each in rows[:at] if each.depth == row.depth - 1]
        assert not row.depth or above[-1] == row.run.parent


def test_the_newest_files_are_listed_before_the_rest_are_read():
    for number in range(1000):
        os.utime(message_list(["Done."], f"{number}.json"), (0, number))
    with catalog_of(".") as catalog:
        while not (listing := catalog.listing(Query(limit=1))).rows:
            time.sleep(0.001)
        assert (listing.rows[0].run.name, listing.total + listing.unread) == ("999.json", 1000)
        assert listing.unread


def test_threads_share_one_load_and_only_a_few_runs_are_kept():
    for number in range(10):
        put(f"{number}.jsonl")
    with catalog_of(".") as catalog, ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(catalog.open, ["0.jsonl"] * 8))) == 1
        runs = [weakref.ref(catalog.open(f"{number}.jsonl").run) for number in range(1, 10)]
        gc.collect()
        assert [run() is not None for run in runs] == [False] * 5 + [True] * 4


def test_a_reader_that_dies_is_replaced_and_none_is_left_behind():
    put("a.jsonl")
    with catalog_of(".") as catalog:
        settled(catalog)
        (first,) = multiprocessing.active_children()
        first.kill()
        put("b.jsonl")
        assert [row.run.outcome for row in settled(catalog, lambda listing: listing.total == 2).rows] == [
            "finished"
        ] * 2
        assert multiprocessing.active_children() not in ([], [first])
    assert multiprocessing.active_children() == []
    assert "catalog" not in [thread.name for thread in threading.enumerate()]
