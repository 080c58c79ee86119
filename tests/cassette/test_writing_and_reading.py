"""What is written to a cassette is read back, however the file was saved since."""

import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay

from harness import ROOT, SPIRAL, as_json, lines_of, message_list, refusal, report
from scripted_model import call, say
from talk import APIS, agent, endless, script

FROZEN = ROOT / "tests" / "frozen" / "format-1.jsonl"
NUMBERS = itertools.count()
texts = st.text(max_size=30) | st.sampled_from(
    ["a repeated text that is long enough to be stored only once", "reply", "\u2028\r\n"]
)
keys = st.text(max_size=5) | st.sampled_from(["$same", "$$same", "a/b~", "cache_control", "content"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(texts, st.lists(st.tuples(st.dictionaries(keys, values, max_size=3), texts), min_size=1, max_size=3)),
        max_size=4,
    ),
    st.sampled_from(APIS),
    st.booleans(),
)
def test_any_conversation_is_read_back_as_written_and_plays(model, turns, api, stream):
    def run():
        results = iter([result for _, calls in turns for _, result in calls])
        return agent(lambda name, args: next(results), api, stream)

    replies = iter([[say(text), *(call("read") | {"input": args} for args, _ in calls)] for text, calls in turns])
    model.brain, path = lambda seen: next(replies, [say("Done.")]), f"{next(NUMBERS)}.jsonl"
    with replay.record(path):
        got = run()
    assert [(turn.text, [(c.args, c.result) for c in turn.calls]) for turn in replay.load(path).turns] == [
        *turns,
        ("Done.", []),
    ]
    with replay.play(path, tools="live"):
        assert run() == got


def test_big_numbers_and_lone_surrogates_survive():
    message_list([[("read", {"n": 10**30}, "half \ud83d")]])
    report("import messages.json -o out")
    (only,) = replay.load("out/messages.jsonl").calls
    assert (only.args, only.result) == ({"n": 10**30}, "half \ud83d")
    assert "half \\ud83d" in report("show out/messages.jsonl").stdout


@pytest.mark.parametrize("guards", [(), "curate"])
def test_a_cassette_grows_no_faster_than_its_conversation(model, guards):
    model.brain = endless
    with replay.record("run.jsonl", guards=guards):
        agent(lambda name, args: args["path"].ljust(2048, "x"), turns=61)
    assert Path("run.jsonl").stat().st_size <= (1.9 if guards else 1.5) * 60 * 2048


def test_the_frozen_sample_of_format_1_opens_whole():
    assert {line["kind"] for line in lines_of(FROZEN)} == {
        "header",
        "fork",
        "call",
        "result",
        "action",
        "hook",
        "tool",
        "snapshot",
        "ending",
    }
    released = json.loads(FROZEN.with_name("format-1.turns.json").read_text())
    turns = as_json(["show", FROZEN])["turns"]
    assert {turn.pop("server") for turn in turns} == {"http://127.0.0.1:36071", "http://127.0.0.1:36071/v1"}
    assert turns == released


def test_the_frozen_sample_of_format_1_is_written_again_with_no_difference():
    report(["play", FROZEN, "-o", "again.jsonl"])
    assert as_json(["diff", FROZEN, "again.jsonl"])["same"]


def test_a_frozen_import_of_format_1_opens():
    imported = replay.load(FROZEN.with_name("format-1-imported.jsonl"))
    assert [(call.name, call.result, call.failed) for call in imported.calls] == [("read", "Error: no", True)]


RESAVED = {
    "a byte-order mark": lambda content: b"\xef\xbb\xbf" + content,
    "CRLF": lambda content: content.replace(b"\n", b"\r\n"),
    "blank lines around": lambda content: b"\n  \n" + content + b"\n\n",
    "no last newline": bytes.rstrip,
}


@pytest.fixture(params=["cassette", "messages", "vcr"])
def saved(request, monkeypatch):
    # A vcrpy cassette is read by running it through the engine, which times each call anew.
    monkeypatch.setattr("replay.engine.live.time", SimpleNamespace(monotonic=lambda: 0.0))
    if request.param == "cassette":
        return SPIRAL
    report(["export", SPIRAL, "--to", request.param, "-o", "exported"])
    return Path("exported")


@pytest.mark.parametrize("way", RESAVED)
def test_a_file_saved_again_reads_the_same(saved, way):
    Path("resaved").write_bytes(RESAVED[way](saved.read_bytes()))
    assert as_json("show resaved") == as_json(["show", saved])


def test_a_file_in_utf_16_is_refused_for_that(saved):
    Path("resaved").write_text(saved.read_text(), "utf-16")
    assert "not UTF-8" in refusal("show resaved")


def test_blank_lines_and_sorted_keys_change_nothing():
    Path("run.jsonl").write_text("\n\n".join(json.dumps(line, sort_keys=True) for line in lines_of(SPIRAL)))
    assert as_json("show run.jsonl") == as_json(["show", SPIRAL])


def test_a_10_mb_prompt_is_stored_once(model):
    prompt, model.brain = "A long prompt. " * 700_000, script("a", "b", "c")
    with replay.record("run.jsonl"):
        agent(prompt=prompt)
    assert Path("run.jsonl").stat().st_size < len(prompt) + 10_000
