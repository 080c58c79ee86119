"""LangSmith's runs and LangChain's messages, as the real libraries wrote them for a scripted model."""

import json
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from replay.importers import load_run, read_runs

from environments import FRAMEWORKS, python_with
from harness import ROOT, lines_of, refusal, report
from scripted_model import call, say

SAMPLES = ROOT / "tests" / "samples" / "langchain"
DUMPS = ("dumps.json", "state.json", "messages_to_dict.json", "model_dump.json")
READS = [("read", {"path": "good"}, "some text", False), ("read", {"path": "bad"}, "No such file", True)]
MAIN = [
    (1, "Go.", "I will look.", READS),
    (1, None, "", [("ask", {"question": "What is in the notes?"}, "It says some text.", False)]),
    (1, None, "Done.", []),
]
HELPER = [
    (2, "What is in the notes?", "", [("read", {"path": "notes"}, "some text", False)]),
    (2, None, "It says some text.", []),
]
WHOLE = [*MAIN[:2], *HELPER, MAIN[2]]


def asks_a_helper(seen):
    if seen.prompts[0] != "Go.":
        return [say("It says some text.")] if seen.steps else [call("read", path="notes")]
    replies = {
        0: [say("I will look."), call("read", path="good"), call("read", path="bad")],
        2: [call("ask", question="What is in the notes?")],
    }
    return replies.get(len(seen.steps), [say("Done.")])


def story(run):
    return [
        (turn.conversation, turn.prompt, turn.text, [(c.name, c.args, c.result, c.flagged) for c in turn.calls])
        for turn in run.turns
    ]


def saved(value, as_lines=False):
    Path("saved.json").write_text("\n".join(map(json.dumps, value)) if as_lines else json.dumps(value, indent=1))
    return "saved.json"


def sample(name):
    return lines_of(SAMPLES / name) if name.endswith("l") else json.loads((SAMPLES / name).read_text())


def without(runs, *names):
    return [{name: value for name, value in run.items() if name not in names} for run in runs]


def tree(runs, parent=None):
    children = [run for run in runs if run.get("parent_run_id") == parent]
    return without([run | {"child_runs": tree(runs, run["id"])} for run in children], "parent_run_id", "trace_id")


@pytest.mark.outside
@pytest.mark.parametrize("name", ["anthropic:claude-haiku-4-5", "openai:gpt-4o"])
def test_what_the_installed_libraries_write_is_read(model, name):
    model.brain = asks_a_helper
    subprocess.run([python_with(*FRAMEWORKS), ROOT / "tests/agents/langchain_exports.py", name, "."], check=True)
    assert [story(load_run(runs)) for runs in ("runs.jsonl", "listed.jsonl", "tree.json")] == [WHOLE] * 3
    assert [story(load_run(dump)) for dump in DUMPS] == [MAIN] * len(DUMPS)


def test_runs_keep_their_tokens_times_tools_and_inner_agent():
    run, calls = load_run(str(SAMPLES / "runs.jsonl")), [r for r in sample("runs.jsonl") if r["run_type"] == "llm"]
    assert story(run) == WHOLE
    counts = [each["outputs"]["llm_output"]["usage"] for each in calls]
    assert [turn.usage[:2] for turn in run.turns] == [(each["input_tokens"], each["output_tokens"]) for each in counts]
    start, end = (datetime.fromisoformat(calls[0][name]) for name in ("start_time", "end_time"))
    assert run.turns[0].seconds == pytest.approx((end - start).total_seconds(), abs=0.001)
    assert (run.turns[0].setup.system, list(run.turns[0].setup.tools)) == ("Be brief.", ["read", "ask"])


@pytest.mark.parametrize(
    "form",
    [
        lambda runs: saved(runs),
        lambda runs: saved([run | {"prompt_tokens": None} for run in runs[::-1]], as_lines=True),
        lambda runs: saved({"runs": runs, "cursors": {"next": None}}),
        lambda runs: saved(without(runs, "trace_id", "dotted_order")),
        lambda runs: saved(tree(runs)[0]),
        lambda runs: saved([run | {name: json.dumps(run[name]) for name in ("inputs", "outputs")} for run in runs]),
    ],
    ids=["list", "newest first", "page", "no trace id", "tree", "JSON in strings"],
)
def test_each_form_of_runs_gives_the_same(form):
    assert story(load_run(form(sample("runs.jsonl")))) == WHOLE


def test_a_root_run_alone_gives_the_conversation_in_its_output():
    assert story(load_run(saved(sample("runs.jsonl")[:1]))) == MAIN


def test_a_wrapped_sdk_is_read_with_its_cache_cost_and_failure():
    asked = {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "x"}}
    usage = {"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 7}
    children = [
        {
            "run_type": "llm",
            "inputs": {"model": "m", "messages": [{"role": "user", "content": "Go."}]},
            "outputs": {"role": "assistant", "content": [asked], "usage": usage},
            "total_cost": "0.25",
        },
        {"run_type": "tool", "name": "read", "error": "OSError('x')\n\nTraceback (most recent call last):\n  ..."},
    ]
    root = {"run_type": "chain", "inputs": {}, "child_runs": children}
    first, second = read_runs(saved([root, root], as_lines=True))
    assert story(first) == story(second) == [(1, "Go.", "", [("read", {"path": "x"}, "OSError('x')", True)])]
    assert (first.turns[0].usage[:3], first.turns[0].reported_cost, first.turns[0].model) == ((95, 7, 90), 0.25, "m")


@pytest.mark.parametrize("name", DUMPS)
def test_each_dump_of_messages_gives_the_same(name):
    run = load_run(str(SAMPLES / name))
    assert story(run) == MAIN
    assert (run.turns[0].usage[:2], run.turns[0].model) == ((102, 56), "scripted")


def test_dumps_may_be_one_message_or_one_run_to_a_line():
    messages = sample("model_dump.json")
    assert story(load_run(saved(messages, as_lines=True))) == MAIN
    assert story(load_run(saved({"values": {"messages": messages}, "next": []}))) == MAIN
    for as_lines in (True, False):
        assert [story(run) for run in read_runs(saved([messages, messages], as_lines))] == [MAIN, MAIN]
        states = [{"messages": messages, "solved": solved, "task": "t"} for solved in (True, False)]
        assert [(run.solved, run.task) for run in read_runs(saved(states, as_lines))] == [(True, "t"), (False, "t")]


def test_a_call_with_broken_arguments_is_still_a_call():
    broken = {"name": "read", "args": '{"path": ', "id": "a", "type": "invalid_tool_call"}
    messages = [["human", "Go."], {"type": "ai", "content": "", "tool_calls": [], "invalid_tool_calls": [broken]}]
    assert story(load_run(saved({"messages": messages}))) == [(1, "Go.", "", [("read", '{"path": ', None, False)])]


@pytest.mark.parametrize("name", ["runs.jsonl", "dumps.json"])
def test_an_import_has_the_turns_of_its_original(name):
    report(["import", SAMPLES / name, "-o", "out"])
    [cassette] = Path("out").iterdir()
    assert load_run(str(cassette)).turns == load_run(str(SAMPLES / name)).turns


def test_a_bad_run_is_named_with_its_line():
    runs = sample("runs.jsonl")
    runs[2]["start_time"] = "noon"
    assert "saved.json, line 3: 'noon' is not a time" in refusal(["show", saved(runs, as_lines=True)])


def test_runs_with_no_messages_are_refused():
    runs = sample("runs.jsonl")
    assert "holds no model messages" in refusal(["show", saved(without(runs[:2], "inputs", "outputs"))])


def test_a_bad_message_is_named_with_its_place():
    messages = sample("model_dump.json")
    messages[1]["usage_metadata"]["input_tokens"] = -1
    assert "saved.json, message 2: -1 is not a token count" in refusal(["show", saved(messages)])
    del messages[1]["content"]
    assert "saved.json, message 2: it is no message" in refusal(["show", saved(messages)])


def test_a_parquet_file_is_refused_with_a_way_out():
    Path("runs.parquet").write_bytes(b"PAR1\x15\x04\xff\xfePAR1")
    assert "runs.parquet is Parquet, which replay does not read. Save its rows as JSON" in refusal("show runs.parquet")
