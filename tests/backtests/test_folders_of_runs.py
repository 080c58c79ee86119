"""A folder of a team's runs: labels, damaged files, and what goes wrong most."""

import csv
import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay.importers.labels import Labels
from replay.model.failures import error_line

from harness import DATA, SPIRAL, as_json, message_list, needs_data, refusal, report

LABELS = "file,solved,task\na.json,1,one\nsub/b.json,0,one\nmany.jsonl#1,1,two\n"


def looping(tool, result, times):
    return [[(tool, {}, result)]] * times


@pytest.fixture
def runs():
    Path("runs/sub").mkdir(parents=True)
    message_list([*looping("read", "Error: no file 'a.txt'", 3), "Done."], "runs/a.json")
    message_list(looping("read", "Error: no file 'other.md'", 9), "runs/sub/b.json")
    lists = [json.loads(Path(message_list(turns)).read_text()) for turns in (looping("ls", "a b", 11), ["Done."])]
    Path("runs/many.jsonl").write_text("".join(json.dumps({"messages": each}) + "\n" for each in lists))


def outcomes(labels, status=0):
    Path("runs/labels.csv").write_bytes(labels.encode())
    document = as_json("backtest runs --guard spiral --labels runs/labels.csv", status)
    return [row["solved"] for row in document["results"]]


@pytest.mark.parametrize(
    "labels",
    [
        LABELS,
        "\ufeff" + LABELS.replace("\n", "\r\n"),
        LABELS.replace(",", ";").replace(";1;", ";1.00;"),
        LABELS.replace(",", "\t"),
        "sep=;\nLast month;;\n;;\n" + LABELS.replace(",", ";") + ";;\n\n",
        'Note, Solved ,FILE\n"x, y",TRUE,./a.json\n,no,sub\\b.json\n, Yes, "many.jsonl#1"\n,,many.jsonl#0',
    ],
)
def test_labels_are_read_as_spreadsheets_save_them(runs, labels):
    assert outcomes(labels) == [True, None, True, False]


def test_labels_fit_a_folder_that_was_gzipped_since_and_outrank_the_file(runs):
    marked = {"solved": False, "messages": json.loads(Path("runs/a.json").read_text())}
    Path("runs/a.json.gz").write_bytes(gzip.compress(json.dumps(marked).encode()))
    Path("runs/a.json").unlink()
    assert outcomes(LABELS)[0] is True


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (b"name,ok\na.json,1", "names the columns 'file' and 'solved'"),
        (b"file,solved\n\na.json,maybe", "line 3: 'solved' is \"maybe\""),
        (b"file,solved\na.json,1\n./a.json,0", "line 3: './a.json' has another label on line 2"),
        (b"file,solved\n,1", "line 2: 'file' is empty"),
        (b"file,solved,Solved\na.json,1,0", "two columns are named 'solved'"),
        (b"file,solved\na.json,0,5", "line 2: it has 3 cells"),
        (b'file,solved\n"a.json,1\nb,1', "line 3: unexpected end of data"),
        (b"file,solved\ncaf\xe9.json,1", "line 2: it is not UTF-8"),
        (b"file,solved\nruns/a.json,1", "line 2: there is no file 'runs/a.json'. A name is relative to the CSV"),
    ],
)
def test_bad_labels_are_refused_with_their_place(runs, labels, cause):
    Path("runs/labels.csv").write_bytes(labels)
    assert cause in refusal("backtest runs --labels runs/labels.csv")


def test_rows_and_runs_that_do_not_meet_are_named(runs):
    Path("runs/labels.csv").write_text(LABELS + "gone.json,1\nmany.jsonl#2,1\n")
    said = report("backtest runs --labels runs/labels.csv").stderr
    for warning in (
        "line 5: there is no file 'gone.json'",
        "line 6: runs/many.jsonl has no run #2",
        "no row for 1 run",
    ):
        assert warning in said


@given(st.text(st.characters(exclude_categories=["Cs", "Cc", "Z"]), min_size=1), st.sampled_from(",;\t"))
def test_any_task_is_read_as_it_was_written(task, separator):
    Path("run.json").touch()
    with Path("labels.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["task", "file", "solved"], [task, "run.json", 1]])
    assert Labels(Path("labels.csv")).of("run.json")[None].task == task


DAMAGE = {
    "half.json": (lambda text: text[: len(text) // 2], "cut short"),
    "start.json": (lambda text: text[:3], "cut short"),
    "empty.json": (lambda text: b"", "it is empty"),
    "broken.json": (lambda text: text.replace(b'"Go."', b"Go."), "line 4, column 14 is not JSON"),
    "wide.json": (lambda text: text.decode().encode("utf-16"), "is not UTF-8"),
    "half.json.gz": (lambda text: gzip.compress(text)[:-20], "gzip data is cut short"),
    "bad.json.gz": (lambda text: gzip.compress(text)[:-8] + bytes(8), "gzip data is damaged"),
    "half.jsonl": (lambda text: Path("runs/many.jsonl").read_bytes()[:30], "cut short"),
    "ours.jsonl": (lambda text: SPIRAL.read_bytes().replace(b'"line":3', b'"line":4'), "line 3"),
}


def test_each_damaged_file_is_named_and_the_rest_are_scored(runs):
    whole = as_json("backtest runs")
    for name, (damage, _) in DAMAGE.items():
        Path("runs", name).write_bytes(damage(Path("runs/a.json").read_bytes()))
    document = as_json("backtest runs --html page.html", 2)
    assert (document["guards"], document["skipped_files"]) == (whole["guards"], 0)
    causes = {Path(each["file"]).name: each["error"] for each in document["damaged_files"]}
    assert {name: DAMAGE[name][1] in cause for name, cause in causes.items()} == dict.fromkeys(DAMAGE, True)
    done = report("backtest runs", 2)
    assert (done.stderr.count("\n"), "Left out 9 damaged files" in done.stdout) == (9, True)
    assert "half.json.gz" in Path("page.html").read_text()


def test_lines_may_end_in_any_way(runs):
    whole = as_json("backtest runs/many.jsonl")
    for ending in (b"\r", b"\r\n\r\n"):
        Path("runs/many.jsonl").write_bytes(ending.join(Path("runs/many.jsonl").read_bytes().splitlines()))
        assert as_json("backtest runs/many.jsonl") == whole


def test_foreign_files_are_skipped_with_status_0(runs):
    foreign = {"a.ini": b"[main]\nx=1", "ts.json": b'{"a": 1, // no\n}', "p.png": b"\x89PNG\0", "__init__.py": b""}
    for name, content in (foreign | {"notes.gz": gzip.compress(b"Hello."), "package.json": b'{"name": "x"}'}).items():
        Path("runs", name).write_bytes(content)
    assert as_json("backtest runs")["skipped_files"] == 6


def test_a_small_gzip_that_unpacks_past_the_limit_is_refused():
    Path("bomb.json.gz").write_bytes(gzip.compress(b" " * 2**20) * 5_000)
    assert "unpacks to more than the limit of 512 MB" in refusal("show bomb.json.gz")


def test_refusals_and_stops_are_counted_apart(runs):
    document = as_json("backtest runs --guard spiral --guard max-turns=3 --solved '*.json'")
    keys = ("acted_on_solved", "refused_on_solved", "stopped_on_solved", "refused", "stopped")
    assert [[guard[key] for key in keys] for guard in document["guards"]] == [[2, 2, 1, 3, 2], [2, 0, 2, 0, 3]]


def test_spirals_are_grouped_by_tool_and_error_with_an_example_to_open(runs):
    groups = as_json("backtest runs")["spirals"]
    assert [(each["tool"], each["error"], each["runs"], each["turns"]) for each in groups] == [
        ("read", "Error: no file 'other.md'", 2, 10),
        ("ls", None, 1, 10),
    ]
    assert groups[0]["command"] in report("backtest runs").stdout
    assert "read() 9 times" in report(groups[0]["command"].removeprefix("replay ")).stdout


@pytest.mark.parametrize(
    ("result", "line"),
    [
        ("<returncode>1</returncode>\n<output>\nTraceback\nKeyError: 'x'\n== 1 error ==\n</output>", "KeyError: 'x'"),
        ('{"returncode": 2, "output": "listing\\nls: x: No such file\\n"}', "ls: x: No such file"),
        ("Exit code 1\nsomething odd\nmore", "something odd"),
        ("Exit code 1", "Exit code 1"),
    ],
)
def test_the_line_that_names_an_error_is_picked_from_a_result(result, line):
    assert error_line(result) == line


@pytest.mark.slow
@needs_data
def test_the_labels_of_the_public_coding_runs_all_find_their_run():
    folder = DATA / "coding" / "swebench-mini"
    done = report(["backtest", folder, "--labels", folder / "labels.csv", "--guard", "max-turns"])
    assert done.stdout.startswith("303 runs: 228 solved, 75 not solved.")
