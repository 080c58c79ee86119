"""What `replay diff` calls a difference, and which one it leads with."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.commands.diff.compare import TIME

from harness import SPIRAL, as_json, message_list, refusal, report
from talk import agent, ask, client_for, request_for, script


def reads(*paths):
    return [[("read", {"path": path}, f"the text of {path}")] for path in paths]


def test_one_extra_turn_is_one_difference():
    message_list(reads(*"abcdefgh"), "a.json")
    message_list(reads(*"abXcdefgh"), "b.json")
    document = as_json("diff a.json b.json", 1)
    assert [(each["a"], each["b"], each["kind"]) for each in document["differences"]] == [(None, 3, "model")]
    assert (document["same"], document["first_difference"]) == (False, 3)


def test_diff_ignores_ids_streaming_and_the_order_of_conversations(model):
    model.brain = script("a", "b")
    for name, stream, prompts in (("a", False, "xy"), ("b", True, "yx")):
        with replay.record(f"{name}.jsonl"):
            for prompt in prompts:
                agent(stream=stream, prompt=prompt)
    assert as_json("diff a.jsonl b.jsonl")["first_difference"] is None


@pytest.mark.parametrize(
    ("change", "summary"),
    [
        (lambda request: request.update(system="Be long."), "the system prompt changed"),
        (lambda request: request["messages"][0].update(content="Stop."), "the prompt changed"),
        (lambda request: request["tools"][0].update(description="Reads."), "the description of the tool read changed"),
        (lambda request: request["tools"].clear(), "the tool read was removed"),
        (lambda request: request.update(model="other"), "the model changed from claude-haiku-4-5 to other"),
    ],
)
def test_diff_names_the_kind_of_difference(model, change, summary):
    model.brain, request = script(), request_for("anthropic", [{"role": "user", "content": "Go."}])
    for name in "ab":
        with replay.record(name), client_for("anthropic") as client:
            ask(client, "anthropic", request)
        change(request) if name == "a" else None
    assert report("diff a b", 1).stdout.startswith(f"First difference at turn 1: {summary}")


def test_diff_masks_what_is_ignored():
    for name, day in (("a", 1), ("b", 2)):
        message_list([[("read", {"day": f"2026-01-0{day}"}, f"on 2026-01-0{day}")]], name)
    report("diff a b", 1)
    report(r"diff a b --ignore '\d+-\d+-\d+'")


def test_a_mask_that_is_no_regular_expression_is_refused():
    assert "no regular expression" in refusal(["diff", SPIRAL, SPIRAL, "--ignore", "("])


def test_a_stop_is_a_difference(model):
    model.brain = script("a", "b", "c")
    with replay.record("a"):
        agent()
    with pytest.raises(replay.Stopped), replay.record("b", guards="max-turns=2"):
        agent()
    assert "First difference at turn 3: a guard acted: max-turns=2 stopped the run" in report("diff a b", 1).stdout


def two_runs(*pairs):
    for side, name in enumerate(("a.json", "b.json")):
        message_list([[("run", {"step": step}, pair[side])] for step, pair in enumerate(pairs)], name)


def test_diff_leads_with_more_than_a_time():
    padding = "." * 300
    two_runs(("ok in 0.31s", "ok in 0.48s"), (f"at 10:00:01 {padding} 3 passed", f"at 10:00:07 {padding} 2 passed"))
    shown = report("diff a.json b.json --html page.html", 1).stdout
    for text in (shown, Path("page.html").read_text()):
        assert "First difference at turn 2" in text
        assert "Passed over 1 difference that is only a time or a duration, in turn 1." in text
    assert "2 passed" in shown
    document = as_json("diff a.json b.json", 1)
    assert (document["first_difference"], document["lead"]["turn"], document["passed_over"]) == (1, 2, 1)
    assert [each["only_time"] for each in document["differences"]] == [True, False]


def test_times_alone_still_make_runs_differ():
    two_runs(("took 900 ms", "took 1.2 seconds"))
    assert "Every difference is only a time or a duration." in report("diff a.json b.json", 1).stdout


@given(st.datetimes().filter(lambda moment: moment.year > 999), st.floats(0, 1e5))
def test_times_are_known_as_programs_print_them(moment, seconds):
    stamps = (moment.isoformat(), str(moment), f"{moment:%a %b %e %T}", f"{moment:%I:%M %p}", f"{moment:%T}")
    for text in (*stamps, f"{seconds:.2f}s", f"{seconds:.0f} ms", f"0m{seconds:.3f}s", f"elapsed={seconds:.1f}"):
        assert re.sub(TIME, "T", f"[{text}, ok]") == "[T, ok]"


@pytest.mark.parametrize(
    "text", ["a.py:12:34", "x[10:20]", "2024-05-01", "3 passed", "5 steps", "the 1990s", "127.0.0.1:8080", "5m", "a12s"]
)
def test_numbers_that_only_look_like_times_are_not_taken_for_them(text):
    assert not re.search(TIME, text)
