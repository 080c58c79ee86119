"""Langfuse's traces and tables."""

import csv
import json
import re
from pathlib import Path

import pytest

from replay.errors import UnknownFormatError
from replay.importers import load_run, read_runs

from harness import ROOT, refusal, report

REAL = ROOT.parent / "shared" / "data" / "traces" / "langfuse"
FRAMEWORKS = ("beeai", "claude-agent", "google-adk", "koog", "langgraph", "openai-agents", "pydantic-ai")
CALL = {"id": "a", "type": "function", "function": {"name": "read", "arguments": '{"path": "é, \\"x\\""}'}}
PROMPT, ASKING = {"role": "user", "content": "Go;\non."}, {"role": "assistant", "content": None, "tool_calls": [CALL]}
STORY = [("Go;\non.", "", [("read", {"path": 'é, "x"'}, "No such file", True)]), (None, "Done.", [])]


def observation(number, kind, given, got, trace="t", **more):
    return {
        "id": f"{trace}{number}",
        "traceId": trace,
        "type": kind,
        "name": "read" if kind == "TOOL" else "chat",
        "startTime": f"2025-01-01T00:00:0{number}.000Z",
        "endTime": f"2025-01-01T00:00:0{number}.500Z",
        "parentObservationId": None,
        "level": "DEFAULT",
        "statusMessage": None,
        "model": "scripted" if kind == "GENERATION" else None,
        "usageDetails": {"input": 10, "input_cached_tokens": 90, "output": 5, "total": 105},
        "totalCost": 0.5,
        "input": given,
        "output": got,
    } | more


def observations(trace="t"):
    told = {"role": "tool", "tool_call_id": "a", "content": "No such file"}
    return [
        observation(3, "GENERATION", [PROMPT, ASKING, told], "Done.", trace),
        observation(2, "TOOL", {"path": 'é, "x"'}, None, trace, level="ERROR", statusMessage="OSError"),
        observation(1, "GENERATION", {"messages": [PROMPT]}, ASKING, trace),
    ]


def story(run):
    return [(t.prompt, t.text, [(c.name, c.args, c.result, c.flagged) for c in t.calls]) for t in run.turns]


def as_json(value):
    Path("export.json").write_text(json.dumps(value, indent=1))
    return "export.json"


def as_lines(rows):
    Path("export.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "export.jsonl"


def as_csv(rows, delimiter=",", title="", quote_text=False):
    def cell(value):
        return value if isinstance(value, str | None) and not quote_text else json.dumps(value)

    with Path("export.csv").open("w", encoding="utf-8-sig", newline="") as file:
        file.write(title)
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}), delimiter=delimiter)
        writer.writeheader()
        writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    return "export.csv"


def in_storage(row):
    row = {re.sub("[A-Z]", lambda found: "_" + found[0].lower(), name): value for name, value in row.items()}
    times = {name: row[name].replace("T", " ").removesuffix("Z") for name in ("start_time", "end_time")}
    return {"provided_model_name": row.pop("model"), **row, **times, "input": json.dumps(row["input"])}


def imported():
    [cassette] = Path("out").iterdir()
    return load_run(str(cassette))


def real(framework):
    if not REAL.is_dir():
        pytest.skip("../shared is absent")
    [path] = REAL.glob(f"{framework}*.json")
    return str(path), json.loads(path.read_text())["observations"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_real_trace_agrees_with_a_count_of_its_text(framework):
    path, rows = real(framework)
    asked = sorted((r for r in rows if r["type"] == "GENERATION" and r["input"]), key=lambda row: row["startTime"])
    # BeeAI logs no replies, so its calls are counted in the last input.
    replies = "".join(row["output"] or "" for row in asked) or asked[-1]["input"].partition('"role": "user"')[2]
    calls = re.findall(r'"tool_use"|"function_call"|\\?"function\\?": ?\{|Function Name: ', replies)
    run = load_run(path)
    assert (len(run.turns), len(run.calls), len(run.conversations)) == (len(asked), len(calls), 1)
    assert all(call.result for call in run.calls)
    assert [turn.usage.input_tokens for turn in run.turns] == [row["usageDetails"]["input"] for row in asked]
    assert run.turns[0].prompt
    assert run.turns[-1].text

    report(["import", path, "-o", "out"])
    assert imported().turns == load_run(as_csv(rows)).turns == load_run(as_lines(rows)).turns == run.turns


def test_results_without_ids_go_to_the_right_calls():
    calls = load_run(real("koog")[0]).calls
    assert [(c.name, c.result) for c in calls] == [
        ("HelloTool", "Hello my darling Bob!"),
        ("ByeTool", "Bye my dear Bob!"),
    ]


FORMS = {
    "the page's download": lambda rows: as_json({"trace": {"id": "t"}, "observations": rows}),
    "the API's trace": lambda rows: as_json({"id": "t", "input": "Go.", "observations": rows}),
    "the API's page": lambda rows: as_json({"data": rows, "meta": {"page": 1}}),
    "JSON": as_json,
    "JSON Lines": as_lines,
    "storage": lambda rows: as_lines(map(in_storage, rows)),
    "CSV": as_csv,
    "CSV of storage": lambda rows: as_csv([in_storage(row) for row in rows]),
    "CSV of JSON": lambda rows: as_csv(rows, quote_text=True),
    "CSV saved again": lambda rows: as_csv(rows, ";", "March\r\n\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same(form):
    path = FORMS[form](observations())
    run = load_run(path)
    assert story(run) == STORY
    assert {(t.model, t.usage[:3], t.reported_cost, t.seconds) for t in run.turns} == {
        ("scripted", (100, 5, 90), 0.5, 0.5)
    }
    report(["import", path, "-o", "out"])
    assert imported().turns == run.turns


def test_the_older_table_of_generations_is_read():
    row = {"id": "a", "traceId": "t", "startTime": "2024-01-01", "model": "m", "promptTokens": 7, "completionTokens": 2}
    for save in (as_csv, as_json):
        [turn] = load_run(save([row | {"input": [PROMPT], "output": "Done."}])).turns
        assert (turn.text, turn.usage[:2]) == ("Done.", (7, 2))


def test_a_table_gives_a_run_for_each_trace():
    rows = [row for pair in zip(observations("t"), observations("u"), strict=True) for row in pair]
    assert [story(run) for run in read_runs(as_csv(rows))] == [STORY, STORY]


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        (
            {"input": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10, "output": 5},
            (100, 5, 80, 10),
        ),
        ({"input": 100, "input_cache_read": 80, "output": 5, "output_reasoning": 2, "total": 105}, (100, 5, 80, 0)),
        ({"input": 100, "prompt_details.cache_read": 80, "output": 3, "output_reasoning": 2}, (100, 5, 80, 0)),
    ],
)
def test_each_token_is_counted_once(counts, usage):
    rows = [observation(1, "GENERATION", "Go.", "Done.", usageDetails=counts)]
    assert load_run(as_json(rows)).turns[0].usage[:4] == usage


def test_a_reply_that_was_cut_short_is_taken_from_the_next_input():
    rows = observations()
    rows[2]["output"] = json.dumps(ASKING)[:60]
    run = load_run(as_csv(rows))
    assert story(run) == STORY
    assert run.warnings == ("export.csv: messages are cut short in 1 model call, such as t1",)


def test_the_attributes_of_opentelemetry_fill_what_langfuse_left_out():
    last, tool, first = observations()
    calls = [{"toolCallId": "a", "toolName": "read", "input": CALL["function"]["arguments"]}]
    first |= {"output": None, "metadata": {"attributes": {"ai.operationId": "ai.generateText.doGenerate"}}}
    first["metadata"]["attributes"]["ai.response.toolCalls"] = json.dumps(calls)
    attributes = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "read", "ai.toolCall.id": "a"}
    tool |= {"type": "SPAN", "name": "ai.toolCall", "metadata": {"attributes": attributes}}
    assert story(load_run(as_json([first, tool, last | {"input": None}])))[0][2] == [
        (*STORY[0][2][0][:2], "OSError", True)
    ]


def test_a_trace_without_messages_is_refused_for_that():
    rows = [row | {"input": None, "output": None} for row in observations()]
    assert "holds no model messages: it has 2 model calls with no reply" in refusal(["show", as_json(rows)])
    traces = [{"id": "t", "timestamp": "2025-01-01", "userId": "", "sessionId": "", "bookmarked": False, "input": "Go"}]
    for save in (as_csv, as_json):
        assert "holds no model messages" in refusal(["show", save(traces)])


def test_a_table_with_a_broken_row_is_named_with_its_line():
    text = Path(as_csv(observations())).read_text()
    Path("export.csv").write_text(text[:-20])
    assert "export.csv, line 4: it is cut short" in refusal("show export.csv")
    Path("export.csv").write_text(text + "t4,t,SPAN\n")
    assert "export.csv, line 5: it has 3 cells, and the header has 14" in refusal("show export.csv")


def test_a_bad_cost_type_or_time_is_named_with_its_place():
    assert "line 2: '0,5' is not a cost" in refusal(["show", as_csv([observations()[0] | {"totalCost": "0,5"}])])
    assert "line 2: 'TOOL.' is no type" in refusal(["show", as_csv([observations()[1] | {"type": "TOOL."}])])
    rows = [*observations(), observation(4, "SPAN", None, None, startTime="1/2/25")]
    assert "observation 4: '1/2/25' is not a time" in refusal(["show", as_json({"trace": {}, "observations": rows})])


def test_a_table_of_labels_is_a_foreign_file():
    with pytest.raises(UnknownFormatError, match="is in no format"):
        load_run(as_csv([{"file": "a.json", "solved": "yes", "task": "t"}]))
