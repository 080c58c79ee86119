"""Damaged runs among whole ones, files that are no text, and small files that unpack to too much."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import replay
from replay import values
from replay.commands.options import Options
from replay.importers import content
from replay.ui.catalog.files import files_now
from replay.ui.catalog.reader import FileReader

from harness import refusal, report
from made_up_logs import compacted, saved


def run_line(text):
    return json.dumps({"messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "content": text}]})


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("bad", [b'{"messages": [{"ro', b"oops", b'{"messages": 7}', b"{}", b'{"task": "\xe9"}'])
def test_a_bad_line_hides_no_other_run(bad, place):
    lines = [run_line(str(number)).encode() for number in range(3)]
    lines[place] = bad
    Path("runs.jsonl").write_bytes(b"\n".join(lines))
    facts = FileReader(Options()).read(files_now(["."])["runs.jsonl"], "", summarise=True)
    for number, row in enumerate(summary.listed for summary in facts.summaries):
        if number == place:
            assert f"runs.jsonl, line {place + 1}: " in row.damage
        else:
            assert replay.load(row.address).turns[0].text == str(number)
    assert len(facts.summaries) == 3
    done = report("backtest runs.jsonl", 2)
    assert f"runs.jsonl, line {place + 1}: " in done.stderr
    assert "2 runs" in done.stdout
    assert f"runs.jsonl, line {place + 1}: " in report("import runs.jsonl -o out", 2).stderr
    assert {path.name for path in Path("out").iterdir()} == {f"runs-00{n}.jsonl" for n in range(3) if n != place}


@pytest.mark.parametrize("start", [b"", b"\0" * 100, b"\xff\x01\x02"])
@pytest.mark.parametrize("name", ["log.json", "log.jsonl"])
def test_a_file_that_is_damaged_at_its_start_is_named(name, start):
    Path("logs/whole.json").parent.mkdir()
    Path("logs/whole.json").write_text(run_line("Done."))
    path = Path(saved(compacted({"agentId": "a"}), f"logs/{name}"))
    path.write_bytes(start + path.read_bytes()[12:])
    assert name in report("backtest logs", 2).stderr


@pytest.mark.parametrize(
    ("kind", "what"), [("zip", "a zip archive"), ("tar", "a tar archive"), ("gztar", "a tar archive"), ("xztar", "xz")]
)
def test_an_archive_is_called_one(kind, what):
    saved([], "logs/run.json")
    message = refusal(["show", shutil.make_archive("packed", kind, "logs")])
    assert f"{what}, which replay does not read. Unpack it" in message


def test_a_last_line_with_a_stray_comma_is_not_called_cut_short():
    Path("runs.jsonl").write_text(f"{run_line('a')}\n{run_line('b')[:-1]},}}\n")
    assert "line 2: it is not JSON" in refusal("show runs.jsonl#1")


def test_a_binary_file_gets_no_advice_on_its_encoding():
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    assert "it holds binary data" in refusal("show a.png")


@pytest.mark.parametrize("start", [b"[", b'{"line":1,"kind":"header","format":2,"x":[', b"interactions: ["])
def test_a_small_gzip_of_very_many_values_is_refused(start):
    Path("many.gz").write_bytes(gzip.compress(start) + gzip.compress(b"{}," * 2**20) * 10 + gzip.compress(b"{}]"))
    assert "over the limit of 20,000,000 values" in refusal("show many.gz")


@pytest.mark.parametrize(
    "text",
    [
        "{}\n" * 50,
        json.dumps([{"role": "user"}] * 50),
        json.dumps({"messages": [{"role": "user"}] * 50}),
        "interactions:\n" + "- a\n" * 50,
        "id,traceId,type,startTime,input,output\n" + "\n" * 50,
    ],
    ids=["lines", "items", "messages", "YAML", "CSV"],
)
def test_too_many_records_are_refused(text, monkeypatch):
    monkeypatch.setattr("replay.importers.vcr.MAX_RECORDS", 40)
    monkeypatch.setattr("replay.importers.messages.MAX_MESSAGES", 40)
    monkeypatch.setattr(content, "MAX_RECORDS", 40)
    Path("many").write_text(text)
    with pytest.raises(replay.ReplayError, match="over the limit of 40 "):
        replay.load("many")


def test_marks_in_a_text_are_not_values(monkeypatch):
    monkeypatch.setattr(values, "MAX_VALUES", 100)
    text = '[{"\\",' * 300_000
    Path("run.json").write_text(run_line(text))
    assert replay.load("run.json").turns[0].text == text
