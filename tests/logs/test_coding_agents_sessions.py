"""The sessions of opencode, Gemini CLI, Cline, Cursor and pi."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.errors import InputError
from replay.importers import load_run
from replay.model.usage import Usage

from harness import DATA, as_json, needs_data, refusal
from made_up_logs import calls_of, saved

SESSIONS = DATA / "sessions"


def prompts(run):
    return [turn.prompt for turn in run.turns]


def spent(run):
    return sum(turn.all_tokens or 0 for turn in run.turns)


def text(words):
    return {"type": "text", "text": words}


# Shared samples, against counts that use no code of ours


@needs_data
def test_a_real_gemini_session_counts_each_reply_once():
    path = SESSIONS / "gemini-cli/gemini.jsonl"
    lines = map(json.loads, path.read_text().splitlines())
    replies = {line["id"]: line for line in lines if line.get("type") == "gemini"}.values()
    run = replay.load(path)
    assert [turn.usage.total for turn in run.turns] == [reply["tokens"]["total"] for reply in replies]
    assert [turn.usage.cache_read for turn in run.turns] == [reply["tokens"]["cached"] for reply in replies]
    assert [call.args for call in run.calls] == [call["args"] for each in replies for call in each.get("toolCalls", ())]
    assert all(call.result for call in run.calls)


@needs_data
def test_a_real_pi_session_adds_up():
    path = SESSIONS / "pi/large-session.jsonl.gz"
    messages = [json.loads(line).get("message", {}) for line in gzip.decompress(path.read_bytes()).splitlines()]
    usages = [message["usage"] for message in messages if "usage" in message]
    results = [message["isError"] for message in messages if message.get("role") == "toolResult"]
    run = replay.load(path)
    assert (len(run.turns), len(run.calls)) == (453, 391)
    assert spent(run) == sum(each[name] for each in usages for name in ("input", "output", "cacheRead", "cacheWrite"))
    dollars = sum(each["cost"]["total"] for each in usages)
    assert sum(turn.reported_cost or 0 for turn in run.turns) == pytest.approx(dollars)
    assert [call.flagged for call in run.calls if call.result is not None] == results


@needs_data
@pytest.mark.parametrize(
    ("name", "turns", "results", "tokens", "spirals"),
    [
        ("opencode/input.json", 1, 1, 0, 0),
        ("made-up/opencode.json", 8, 8, 880, 1),
        ("made-up/gemini-cli.json", 6, 6, 660, 0),
        ("made-up/cursor.jsonl", 6, 0, 0, 0),
        ("made-up/cursor-no-marker.jsonl", 6, 0, 0, 0),
        ("made-up/cline-spiral.json", 10, 10, 0, 1),
    ],
)
def test_the_small_samples(name, turns, results, tokens, spirals):
    run = replay.load(SESSIONS / name)
    assert [len(turn.calls) for turn in run.turns] == [1] * turns
    assert (sum(call.result is not None for call in run.calls), spent(run)) == (results, tokens)
    assert len(as_json(["show", str(SESSIONS / name)])["spirals"]) == spirals


# pi

PI_HEADER = {"type": "session", "version": 3, "id": "s", "timestamp": "2026-01-01T00:00:00.000Z", "cwd": "/"}
PI_USAGE = {"input": 5, "output": 7, "cacheRead": 100, "cacheWrite": 20, "cost": {"total": 0.5}}
PI_CALL = {"type": "toolCall", "id": "c", "name": "ls", "arguments": {}}
NEW_YEAR = 1767225600000


def pi_entry(own, parent, role, content, **fields):
    fields |= {"usage": PI_USAGE} if role == "assistant" else {}
    return {"type": "message", "id": own, "parentId": parent, "message": {"role": role, "content": content, **fields}}


PI = [
    PI_HEADER,
    pi_entry("a", None, "user", "Go."),
    pi_entry("b", "a", "assistant", [{"type": "thinking", "thinking": "Hm."}, PI_CALL]),
    pi_entry("c", "b", "toolResult", [text("No.")], toolCallId="c", isError=True),
    {"type": "compaction", "id": "d", "parentId": "c", "summary": "It failed.", "usage": PI_USAGE},
    pi_entry("e", "d", "assistant", [text("I give up.")]),
    {"type": "branch_summary", "id": "f", "parentId": "a", "summary": "A dead end."},
    pi_entry("g", "f", "user", [text("Again.")]),
    pi_entry("h", "g", "assistant", [PI_CALL], stopReason="aborted"),
]


def test_pi_keeps_every_branch_as_a_conversation():
    run = replay.load(saved(PI, "pi.jsonl"))
    assert [turn.conversation for turn in run.turns] == [1, 1, 2]
    assert calls_of(run) == [[("ls", "No.")], [], [("ls", None)]]
    assert prompts(run) == ["Go.", None, "Again."]
    assert [aside.text for turn in run.turns for aside in turn.asides] == ["It failed.", "A dead end."]
    assert (run.turns[0].usage, run.turns[0].thinking) == (Usage(125, 7, 100, 20), "Hm.")
    assert (spent(run), run.cost, run.cut_off, run.calls[0].failed) == (4 * 132, 2, True, True)


def test_a_fork_of_pi_has_only_its_own_turns():
    fork = [
        PI_HEADER | {"parentSession": "/elsewhere.jsonl"},
        pi_entry("a", None, "assistant", [text("Old.")], timestamp=NEW_YEAR - 1),
        pi_entry("b", "a", "assistant", [text("New.")], timestamp=NEW_YEAR + 1),
    ]
    with pytest.warns(UserWarning, match="left out 1 turn copied from"):
        assert [turn.text for turn in replay.load(saved(fork, "fork.jsonl")).turns] == ["New."]
    assert "a fork with no turns of its own" in refusal(["show", saved(fork[:2], "fork.jsonl")])


def test_the_events_of_pi_count_each_message_once():
    kinds = ("message_start", "message_update", "message_end", "turn_end")
    events = [{"type": kind, "message": entry["message"]} for entry in PI[1:4] for kind in kinds]
    assert calls_of(replay.load(saved([PI_HEADER, *events], "events.jsonl"))) == [[("ls", "No.")]]


# Gemini CLI

GEMINI_HEADER = {"sessionId": "s", "projectHash": "p"}


def gemini_reply(own, **fields):
    tokens = {"input": 100, "output": 10, "cached": 60, "thoughts": 5, "tool": 2, "total": 117}
    return {"id": own, "type": "gemini", "content": "", "model": "m", "tokens": tokens, **fields}


def response(own, **fields):
    return {"functionResponse": {"id": own, "name": "ls", "response": fields}}


BOTH = [response("x", output="Here."), response("y", error="No.")]
GEMINI_CALLS = [
    {"id": "x", "name": "ls", "args": {}, "status": "success", "result": BOTH},
    {"id": "y", "name": "ls", "args": {}, "status": "error", "result": BOTH},
    {"id": "z", "name": "ls", "args": {}, "status": "cancelled", "result": None},
]
GEMINI = [
    GEMINI_HEADER,
    {"id": "a", "type": "user", "content": [{"text": "<session_context>Today</session_context>"}]},
    {"id": "b", "type": "user", "content": [{"text": "Go."}]},
    gemini_reply("c", tokens=None),
    gemini_reply("c", toolCalls=GEMINI_CALLS, thoughts=[{"subject": "Plan", "description": "Look."}]),
    {"id": "d", "type": "user", "content": BOTH},
    # A compaction writes a summary, and then the kept messages under new ids.
    {"id": "e", "type": "user", "content": [{"text": "<state_snapshot/>"}]},
    {"id": "f", "type": "gemini", "content": [{"functionCall": {"id": "x", "name": "ls"}}]},
    {"$patch": {"removeIds": ["a", "b", "c", "d"]}},
    {"$set": {"messages": [gemini_reply("c", toolCalls=[])]}},
    {"id": "g", "type": "user", "content": "More."},
    gemini_reply("h", content="Done."),
    {"$rewindTo": "g"},
    {"id": "n", "type": "newer_notice", "content": "Rewound."},
    {"id": "i", "type": "user", "content": "Less."},
    gemini_reply("j", content="Undone."),
]


def test_gemini_keeps_what_was_compacted_or_rewound_and_counts_it_once():
    run = replay.load(saved(GEMINI, "gemini.jsonl"))
    assert calls_of(run) == [[("ls", "Here."), ("ls", "No."), ("ls", "cancelled")], [], []]
    assert [call.failed for call in run.calls] == [False, True, True]
    assert prompts(run) == ["Go.", "More.", "Less."]
    assert [turn.conversation for turn in run.turns] == [1, 1, 2]
    assert [turn.usage for turn in run.turns] == [Usage(102, 15, 60)] * 3
    assert run.turns[0].thinking == "Plan: Look."


def test_both_forms_of_gemini_agree_and_a_request_that_was_taken_back_starts_no_conversation():
    messages = [GEMINI[2], GEMINI[4], GEMINI[10], GEMINI[11]]
    lines = [GEMINI_HEADER, *messages[:3], {"$rewindTo": "g"}, messages[3]]
    whole = replay.load(saved(GEMINI_HEADER | {"messages": messages}))
    assert len(whole.turns) == 2
    assert replay.load(saved(lines, "lines.jsonl")).turns == whole.turns


# opencode


def step(status, tokens=None, **state):
    tool = {"type": "tool", "callID": "c", "tool": "ls", "state": {"status": status, "input": {}, **state}}
    return [{"type": "step-start"}, tool, {"type": "step-finish", "cost": 0.5, "tokens": tokens or {"input": 9}}]


def export(parts, model="m", **session):
    asked = [text("Go."), text("A file.") | {"synthetic": True}]
    reply = {"role": "assistant", "modelID": model, "cost": 1.5, "tokens": {"input": 9}, "time": {"created": 20}}
    messages = [{"info": {"role": "user"}, "parts": asked}, {"info": reply, "parts": parts}]
    return {"info": {"id": "ses_1", **session}, "messages": messages}


OPENCODE = export([*step("completed", output="Here."), *step("error", error="No."), *step("running")])


@pytest.mark.parametrize("banner", ["", "Exporting session: ses_1\n", "Exporting session: ses_1"])
def test_each_step_of_opencode_is_a_turn(banner):
    Path("export.json").write_text(banner + json.dumps(OPENCODE, indent=2))
    run = replay.load("export.json")
    assert calls_of(run) == [[("ls", "Here.")], [("ls", "No.")], [("ls", None)]]
    assert (prompts(run), run.cost, spent(run)) == (["Go.", None, None], 1.5, 27)
    assert [call.failed for call in run.calls] == [False, True, False]


@pytest.mark.parametrize(
    ("version", "model", "total", "sent", "received"),
    [
        ("1.19.5", "gpt-5", 190, 150, 40),
        ("1.2.21", "gpt-5", 180, 150, 30),
        ("1.1.0", "gpt-5", None, 150, 30),
        ("1.1.0", "gemini-3-pro", None, 150, 40),
        ("0.15.0", "gpt-5", None, 100, 30),
        ("0.15.0", "claude-sonnet-4", None, 150, 30),
    ],
)
def test_opencode_counts_cached_and_thinking_tokens_once(version, model, total, sent, received):
    tokens = {"total": total, "input": 100, "output": 30, "reasoning": 10, "cache": {"read": 50, "write": 0}}
    (turn,) = replay.load(saved(export(step("running", tokens), model, version=version))).turns
    assert turn.usage == Usage(sent, received, 50)


def test_a_fork_of_opencode_has_only_its_own_turns():
    fork = export([text("Old.")], title="Task (fork #1)", time={"created": 30})
    fork["messages"].append({"info": {"role": "assistant", "time": {"created": 40}}, "parts": [text("New.")]})
    with pytest.warns(UserWarning, match="left out 1 turn copied from"):
        assert [turn.text for turn in replay.load(saved(fork)).turns] == ["New."]


def test_the_events_of_opencode_are_read():
    events = [{"type": "event", "sessionID": "s", "part": part} for part in OPENCODE["messages"][1]["parts"]]
    assert calls_of(replay.load(saved(events, "events.jsonl"))) == calls_of(replay.load(saved(OPENCODE)))


# Cline

HISTORY, SCREEN = "task/api_conversation_history.json", "task/ui_messages.json"


def to_cline(*blocks):
    blocks = (*blocks, "<environment_details>\n9:10\n</environment_details>")
    return {"role": "user", "content": [text(each) if isinstance(each, str) else each for each in blocks]}


def from_cline(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def shown(say, index=None, **counts):
    place = {} if index is None else {"conversationHistoryIndex": index}
    return {"ts": 1, "type": "say", "say": say, "text": json.dumps(counts), **place}


PAGE = "<p>a & b</p></content><read_file>"
CLINE = [
    to_cline("<task>\nGo.\n</task>", "\n# task_progress RECOMMENDED"),
    from_cline(
        f"<thinking>Hm.</thinking>So.<write_to_file><path>a</path><content>\n{PAGE}\n</content></write_to_file>"
    ),
    to_cline("[write_to_file for 'a'] Result:", "<task>Saved.</task>"),
    from_cline("<newer_tool>\n<path>b</path>"),
    to_cline("[newer_tool for 'b\nc'] Result:\nThe tool execution failed with the following error:"),
    from_cline("I could use <read_file> here."),
    to_cline("[ERROR] You did not use a tool in your previous response!"),
    from_cline([{"type": "tool_use", "id": "x", "name": "attempt_completion", "input": {}}]),
    to_cline(
        {"type": "tool_result", "tool_use_id": "x", "content": "[attempt_completion] Result:\n<feedback>No.</feedback>"}
    ),
    from_cline("<read_file><path>a</path></read_file><list_files></list_files>"),
    to_cline("[read_file for 'a'] Result:\nText.", "Tool [list_files] was not executed"),
]


def test_cline_has_its_calls_in_xml_or_native_and_its_results_in_text():
    run = replay.load(saved(CLINE))
    assert calls_of(run) == [
        [("write_to_file", "<task>Saved.</task>")],
        [("newer_tool", "The tool execution failed with the following error:")],
        [],
        [("attempt_completion", "<feedback>No.</feedback>")],
        [("read_file", "Text."), ("list_files", "Tool [list_files] was not executed")],
    ]
    assert [call.failed for call in run.calls] == [False, True, False, False, True]
    assert prompts(run) == ["Go.", None, None, None, "No."]
    assert (run.turns[0].thinking, run.turns[0].text) == ("Hm.", "So.")
    assert run.calls[0].args == {"path": "a", "content": PAGE}


@pytest.mark.parametrize("has_places", [True, False])
def test_cline_takes_tokens_and_costs_from_the_file_beside(has_places):
    counts = {"tokensOut": 1, "cacheReads": 20, "cacheWrites": 3, "cost": 0.5}
    requests = [shown("api_req_started", 2 * n - 1 if has_places else None, tokensIn=n, **counts) for n in range(5)]
    saved(CLINE, HISTORY)
    saved([shown("api_req_started"), *requests, shown("subagent_usage", tokensIn=1000, cost=2)], SCREEN)
    run = replay.load(HISTORY)
    assert [turn.usage for turn in run.turns] == [Usage(23 + n, 1, 20, 3) for n in range(5)]
    assert (spent(run), run.cost) == (1130, 4.5)
    assert replay.load(SCREEN).turns == run.turns


@pytest.mark.parametrize("screen", ["[{", json.dumps([shown("api_req_started", tokensIn=1)])], ids=["torn", "too few"])
def test_tokens_that_fit_no_reply_of_cline_are_left_out_with_a_warning(screen):
    saved(CLINE, HISTORY)
    Path(SCREEN).write_text(screen)
    with pytest.warns(UserWarning, match=f"{SCREEN} are left out"):
        run = replay.load(HISTORY)
    assert (len(run.turns), spent(run)) == (5, 0)


def asked(request, **counts):
    return shown("api_req_started", 7, request=f"{request}\n\n<environment_details>\n</environment_details>", **counts)


CLINE_SCREEN = [
    {"ts": 1, "type": "say", "say": "text", "text": "Go."},
    asked("<task>\nGo.\n</task>\n\n\n\n# Todo List (Optional)", tokensIn=10, cost=0.5),
    {"ts": 1, "type": "say", "say": "text", "text": "So."},
    shown("tool", tool="readFile", path="a", content="/a"),
    asked("[read_file for 'a'] Result:\n\nOne.\n\nTwo.", tokensIn=20, cost=0.5),
    {"ts": 1, "type": "ask", "ask": "command", "text": "lsREQ_APP"},
    asked("[Tool]\n[execute_command for 'ls'] Result:\na", tokensIn=30, cost=0.5),
    asked("[replace_in_file for 'a'] Result:\n\nThe tool execution failed"),
]


def test_the_screen_of_cline_is_read_alone_with_a_warning():
    with pytest.warns(UserWarning, match="put api_conversation_history.json beside it"):
        run = replay.load(saved(CLINE_SCREEN))
    assert [(call.name, call.args, call.result) for call in run.calls] == [
        ("read_file", {"path": "a"}, "One.\n\nTwo."),
        ("execute_command", {"command": "ls"}, "a"),
        ("replace_in_file", {"for": "'a'"}, "The tool execution failed"),
    ]
    assert [(turn.prompt, turn.text, turn.usage.total) for turn in run.turns] == [
        ("Go.", "So.", 10),
        (None, "", 20),
        (None, "", 30),
    ]
    assert run.cost == 1.5


@pytest.mark.parametrize(("provider", "sent"), [("anthropic", 160), ("openai", 100)])
def test_cline_in_an_editor_counts_cached_tokens_once(provider, sent):
    metrics = {"tokens": {"prompt": 100, "completion": 5, "cached": 60}, "cost": 0.5}
    reply = from_cline("Done.", modelInfo={"modelId": "m", "providerId": provider}, metrics=metrics)
    (turn,) = replay.load(saved([CLINE[0], reply])).turns
    assert (turn.model, turn.usage, turn.reported_cost) == ("m", Usage(sent, 5, 60), 0.5)


REPORTS = [{"query": "a", "result": "Here.", "success": True}, {"query": "b", "error": "No.", "success": False}]
CLINE_COMMAND = {
    "sessionId": "s",
    "system_prompt": "Be brief.",
    "messages": [
        {"role": "user", "content": [text('<user_input mode="act">Go.</user_input>')]},
        from_cline(
            [{"type": "tool_use", "id": "x", "name": "run_commands", "input": {}}],
            modelInfo={"id": "m"},
            metrics={"inputTokens": 100, "outputTokens": 5, "cacheReadTokens": 60, "cacheWriteTokens": 10},
        ),
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": REPORTS}]},
    ],
}


def test_the_command_line_of_cline():
    (turn,) = replay.load(saved(CLINE_COMMAND)).turns
    assert (turn.prompt, turn.setup.system, turn.usage) == ("Go.", "Be brief.", Usage(100, 5, 60, 10))
    assert (turn.calls[0].result, turn.calls[0].failed) == ("Here.\nNo.", True)


def test_the_last_call_of_clines_command_line_finishes_the_run():
    last = from_cline([{"type": "tool_use", "id": "y", "name": "submit_and_exit", "input": {}}])
    assert not replay.load(saved(CLINE_COMMAND)).finished
    assert replay.load(saved(CLINE_COMMAND | {"messages": [*CLINE_COMMAND["messages"], last]})).finished


# Cursor

ASKED = "<timestamp>Monday</timestamp>\n<user_query>\nGo.\n</user_query>"
READ = {"type": "tool_use", "name": "Read", "input": {"path": "a"}}
CURSOR = [
    *[
        {"role": "user", "message": {"content": [text(ASKED)]}},
        {"role": "assistant", "message": {"content": [text("So."), READ]}},
    ]
    * 3,
    {"type": "turn_ended", "status": "aborted"},
]


def test_cursor_has_calls_and_no_results():
    run = replay.load(saved([{"type": "metadata", "metadata": {}}, *CURSOR], "cursor.jsonl"))
    assert (calls_of(run), prompts(run), run.cut_off) == ([[("Read", None)]] * 3, ["Go."] * 3, True)


def test_the_plain_text_of_cursor():
    reply = "[Thinking] Hm.\nSo.\n[Tool call] Write\n  path: a\n  contents: x\ny\n\n[Tool result] Write\n"
    last = "[Tool call] Read\n  path: a\n[Tool result]\n  x\n"
    Path("chat.txt").write_text(f"user:\n{ASKED}\n\nassistant:\n{reply}\nassistant:\n{last}", newline="\r\n")
    run = replay.load("chat.txt")
    assert calls_of(run) == [[("Write", None)], [("Read", "x")]]
    assert (run.turns[0].prompt, run.turns[0].thinking, run.turns[0].text) == ("Go.", "Hm.", "So.")
    assert run.calls[0].args == {"path": "a", "contents": "x\ny"}


# Folders, and files that cannot be read


def test_a_folder_counts_each_run_once():
    saved(CLINE, f"all/{HISTORY}")
    saved([shown("task")], f"all/{SCREEN}")
    for kind in ("", ".messages", ".compaction"):
        saved(CLINE_COMMAND, f"all/1767225600000_abcde{kind}.json")
    saved(GEMINI, "all/chats/session-1.jsonl")
    saved(GEMINI_HEADER | {"messages": GEMINI[2:4]}, "all/chats/session-1.json")
    saved([GEMINI_HEADER, GEMINI[1]], "all/chats/session-2.jsonl")
    saved([{"sessionId": "s", "messageId": 0, "type": "user", "message": "Go."}], "all/logs.json")
    chat = "0" * 36
    saved(CURSOR, f"all/{chat}/{chat}.jsonl")
    Path(f"all/{chat}.txt").write_text(f"user:\n{ASKED}\nassistant:\nSo.")
    saved(PI, "all/pi.jsonl")
    saved(OPENCODE, "all/opencode.json")
    report = as_json("backtest all")
    assert (report["runs"], report["skipped_files"], report["damaged_files"]) == (6, 2, [])


@pytest.mark.parametrize(
    ("name", "advice"),
    [("opencode.db", "opencode export"), ("state.vscdb", "agent-transcripts"), ("other.db", "Save its messages")],
)
def test_a_database_gets_the_way_to_export_it(name, advice):
    with closing(sqlite3.connect(name)) as database:
        database.execute("create table message (id)")
    assert advice in refusal(["show", name])


def test_a_piece_of_a_session_gets_the_way_to_the_whole():
    assert "opencode export" in refusal(["show", saved({"id": "msg_1", "sessionID": "ses_1", "role": "assistant"})])


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ([*PI[:2], pi_entry("b", "a", "assistant", [READ])], "pi.jsonl"),
        (export([READ]), "opencode.json"),
        ([*CURSOR, {"role": "assistant", "message": {"content": [PI_CALL]}}], "cursor.jsonl"),
        ([CLINE[0], from_cline([PI_CALL])], "cline.json"),
    ],
    ids=["pi", "opencode", "Cursor", "Cline"],
)
def test_a_call_of_an_unknown_kind_is_not_passed_over(log, name):
    assert "cannot read a part of the kind" in refusal(["show", saved(log, name)])


def test_a_message_of_pi_on_a_line_of_an_unknown_type_is_not_passed_over():
    log = saved([PI_HEADER, PI[1] | {"type": "MESSAGE"}, PI[2]], "pi.jsonl")
    assert "line 2: the type 'MESSAGE' does not fit" in refusal(["show", log])


def slots_in(value):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [slot for key, item in items for slot in ((value, key), *slots_in(item))]


LOGS = {"pi.jsonl": PI, "g.jsonl": GEMINI, "o.json": OPENCODE, "a.json": CLINE, "b.json": CLINE_COMMAND}


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from([*LOGS.items(), ("c.jsonl", CURSOR), ("d.json", CLINE_SCREEN)]), st.data())
def test_a_value_of_the_wrong_kind_gives_a_run_or_a_message(sample, data):
    name, log = sample[0], json.loads(json.dumps(sample[1]))
    slots = slots_in(log)
    holder, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    holder[key] = data.draw(st.sampled_from([None, -1, "x", [], [1], {}, True]))
    try:
        outcome = load_run(saved(log, name)).source
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith(name)
