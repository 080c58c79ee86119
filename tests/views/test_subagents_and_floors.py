"""Who prompted a subagent and when it ran, and figures that a log gives only in part."""

import json
from pathlib import Path

import replay
from replay.importers import load_run
from replay.model.turns import ToolCall, Turn
from replay.render.run_page import run_page
from replay.render.turns import Context
from replay.ui.catalog.files import FileVersion, ScannedFile
from replay.ui.catalog.reader import summary_of

from harness import report


def line(role, text, time="10:00:00", agent=None, **message):
    fields = {"type": role, "timestamp": f"2025-01-01T{time}Z", "isSidechain": bool(agent), "agentId": agent}
    return fields | {"message": {"role": role, "content": [{"type": "text", "text": text}], **message}}


def log(*lines):
    Path("log.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
    return load_run("log.jsonl")


def test_parallel_subagents_have_times_and_their_instructions_are_the_lead_agents():
    run = log(
        line("user", "Audit this."),
        line("assistant", "I will ask two."),
        *(line("user", f"Read {name}.", agent=name) for name in "ab"),
        *(line("assistant", "On it.", *each) for each in (("10:00:05", "a"), ("10:00:07", "b"))),
        *(line("assistant", "Done.", *each) for each in (("10:01:10", "b"), ("11:02:03", "a"))),
    )
    page = run_page(run)
    assert "a subagent, from 0:05 to 1:02:03" in page
    assert "a subagent, from 0:07 to 1:10" in page
    assert (page.count("<h3>User</h3>"), page.count("<h3>Lead agent</h3>")) == (1, 2)
    assert " lead Read a." in report("show log.jsonl").stdout


def test_a_conversation_that_opens_with_a_calls_words_is_a_subagents():
    asking = Turn(1, prompt="Audit this.", calls=(ToolCall("task", {"prompt": "Read the ledger."}),))
    turns = (asking, Turn(2, 2, prompt="A reminder.\n\nRead the ledger."), Turn(3, 3, prompt="Hello there."))
    assert list(map(Context(replay.Run(turns)).prompter, turns)) == ["user", "lead agent", "user"]


def test_what_a_log_did_not_count_is_unknown_and_the_cost_a_floor():
    def row(*outputs):
        usages = ({"input_tokens": 100, "output_tokens": count} for count in outputs)
        run = log(*(line("assistant", "Hello.", model="claude-haiku-4-5", usage=usage) for usage in usages))
        return summary_of(run, ScannedFile("log.jsonl", "log.jsonl", True, FileVersion()), None).listed

    assert [row(5, 5).is_floor, row(5, 0).is_floor, row(0, 0).is_floor] == [False, True, True]
    assert "Tokens: 200 in, unknown out." in report("show log.jsonl").stdout
