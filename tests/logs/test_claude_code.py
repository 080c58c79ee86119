"""Claude Code's logs."""

import pytest

import replay

from harness import DATA, needs_data, refusal
from made_up_logs import calls_of, compacted, saved


@pytest.mark.parametrize("link", [{"agentId": "a1"}, {"logicalParentUuid": "before"}])
def test_a_subagent_is_one_conversation_across_a_compaction(link):
    run = replay.load(saved(compacted(link), "log.jsonl"))
    assert [[turn.text for turn in turns] for turns in run.conversations] == [["main"], ["before", "after"], ["other"]]


def test_a_claude_code_log_reads_the_same_as_an_array():
    lines = compacted({"agentId": "a1"})
    assert replay.load(saved(lines)).turns == replay.load(saved(lines, "log.jsonl")).turns


def test_a_claude_code_line_of_an_unknown_type_is_refused():
    lines = compacted({"agentId": "a1"})
    lines[1]["type"] = "Assistant"
    assert "line 2: the type 'Assistant'" in refusal(["show", saved(lines, "log.jsonl")])


def line(role, *blocks, **fields):
    return {"type": role, "message": {"role": role, "content": list(blocks), **fields}}


def call(id_):
    return {"type": "tool_use", "id": id_, "name": "read", "input": {}}


def result(id_):
    return {"type": "tool_result", "tool_use_id": id_, "content": f"got {id_}"}


def test_a_subagent_in_progress_lines_is_a_conversation():
    inner = [line("assistant", call("b"), usage={"input_tokens": 7, "output_tokens": 1}), line("user", result("b"))]
    progress = [{"type": "progress", "data": {"type": "agent_progress", "agentId": "s", "message": it}} for it in inner]
    run = replay.load(saved([line("assistant", call("a")), *progress, line("user", result("a"))], "log.jsonl"))
    assert calls_of(run) == [[("read", "got a")], [("read", "got b")]]
    assert (run.turns[1].conversation, run.turns[1].usage.input_tokens) == (2, 7)
    own_file = saved(inner, "log/subagents/agent-s.jsonl")
    with pytest.warns(UserWarning, match=own_file):
        run = replay.load("log.jsonl")
    assert calls_of(run) == [[("read", "got a")]]


def test_a_call_that_later_lines_repeat_counts_once():
    asked = [line("assistant", call("a"), id="1"), line("assistant", call("a"), call("b"), id="2")]
    later = [line("assistant", call("b"), call("c"), id="3"), line("user", result("c"))]
    run = replay.load(saved([*asked, line("user", result("a"), result("b")), *later], "log.jsonl"))
    assert calls_of(run) == [[("read", "got a"), ("read", "got b")], [("read", "got c")]]


def test_a_call_that_is_made_again_with_the_same_id_counts_each_time():
    run = replay.load(saved([line("assistant", call("a")), line("user", result("a"))] * 3, "log.jsonl"))
    assert calls_of(run) == [[("read", "got a")]] * 3


@needs_data
def test_a_real_log_of_iflow_has_its_six_calls():
    run = replay.load(next((DATA / "sessions" / "iflow").glob("*.jsonl")))
    assert [len(turn.calls) for turn in run.turns] == [3, 2, 1, 0]
    assert run.calls[0].result.startswith("# Tauri")
    assert {turn.usage for turn in run.turns} == {None}
