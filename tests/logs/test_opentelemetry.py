"""OpenTelemetry and OpenInference traces in each convention and layout. These are small and made up."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.errors import UnknownFormatError
from replay.importers import load_run, read_runs

from harness import refusal
from traces import check_import, outline

EPOCH = 1_700_000_000
SCHEMA = {"type": "object"}
TOOL = {"name": "read", "description": "Read a file.", "parameters": SCHEMA}


def saved(value, name="trace.json"):
    Path(name).write_text(value if isinstance(value, str) else json.dumps(value))
    return name


def span(span_id, start, attributes, parent="root", seconds=1, **more):
    times = {"start_time": int((EPOCH + start) * 10**9), "end_time": int((EPOCH + start + seconds) * 10**9)}
    ids = {"trace_id": "t", "span_id": span_id, "parent_span_id": parent}
    return ids | times | {"name": "span", "attributes": attributes, **more}


def words(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def asks(*paths, ids=None):
    calls = [{"type": "tool_call", "name": "read", "arguments": {"path": path}} for path in paths]
    return {"role": "assistant", "parts": [each | ({"id": ids[at]} if ids else {}) for at, each in enumerate(calls)]}


def chat(history, reply, **more):
    messages = {"gen_ai.input.messages": json.dumps(history), "gen_ai.output.messages": json.dumps([reply])}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", **messages, **more}


def ran(path, result, call_id=None):
    tool = {"name": "read", "call.id": call_id, "call.arguments": json.dumps({"path": path}), "call.result": result}
    return {"gen_ai.operation.name": "execute_tool"} | {f"gen_ai.tool.{k}": v for k, v in tool.items() if v}


GO, DONE = words("user", "Go."), words("assistant", "Done.")
AGENT = {"gen_ai.operation.name": "invoke_agent"}
ARGS = '{"path": "a"}'
STORY = [(1, "Go.", "", [("read", {"path": "a"}, "text")]), (1, None, "Done.", [])]
CHAT_CALL = {"id": "c", "type": "function", "function": {"name": "read", "arguments": ARGS}}


def current():
    told = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "text"}]}
    setup = {
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
        "gen_ai.tool.definitions": json.dumps([{"type": "function", **TOOL}]),
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 3,
    }
    first = asks("a", ids="c")
    return [span("1", 0, chat([GO], first, **setup)), span("2", 2, chat([GO, first, told], DONE, **setup))]


def openinference():
    def messages(side, *listed):
        return {f"llm.{side}_messages.{at}.message.{k}": v for at, each in enumerate(listed) for k, v in each.items()}

    fields = {"id": "c", "function.name": "read", "function.arguments": ARGS}
    first = {"role": "assistant"} | {f"tool_calls.0.tool_call.{name}": value for name, value in fields.items()}
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    told, done = {"role": "tool", "tool_call_id": "c", "content": "text"}, {"role": "assistant", "content": "Done."}
    common = {"openinference.span.kind": "LLM", "llm.model_name": "m", "llm.tools.0.tool.json_schema": json.dumps(TOOL)}
    common |= {"llm.token_count.prompt": 7, "llm.token_count.completion": 3}
    return [
        span("1", 0, common | messages("input", *opening) | messages("output", first)),
        span("2", 2, common | messages("input", *opening, first, told) | messages("output", done)),
    ]


def numbered():
    def prefixed(prefix, fields):
        return {f"gen_ai.{prefix}.{name}": value for name, value in fields.items()}

    first = {"role": "assistant", "tool_calls.0.id": "c", "tool_calls.0.name": "read", "tool_calls.0.arguments": ARGS}
    opening = {"llm.request.type": "chat"} | prefixed("prompt.0", {"role": "user", "content": "Go."})
    told = prefixed("prompt.2", {"role": "tool", "tool_call_id": "c", "content": "text"})
    done = prefixed("completion.0", {"role": "assistant", "content": "Done."})
    return [
        span("1", 0, opening | prefixed("completion.0", first)),
        span("2", 2, opening | prefixed("prompt.1", first) | told | done),
    ]


EVENTS = {
    "1": [("user.message", {"content": "Go."}), ("choice", {"index": 0, "message": {"tool_calls": [CHAT_CALL]}})],
    "2": [
        ("user.message", {"content": "Go."}),
        ("assistant.message", {"tool_calls": [CHAT_CALL]}),
        ("tool.message", {"id": "c", "content": "text"}),
        ("choice", {"index": 0, "message": {"content": "Done."}}),
        ("choice", {"index": 1, "message": {"content": "Another choice."}}),
    ],
}


def span_events():
    def events(span_id):
        return [{"name": f"gen_ai.{name}", "attributes": body} for name, body in EVENTS[span_id]]

    return [span(each, int(each), {"gen_ai.request.model": "m"}, events=events(each)) for each in EVENTS]


def log_records():
    records = [
        {"traceId": "t", "spanId": span_id, "eventName": f"gen_ai.{name}", "body": any_value(body)}
        for span_id, events in EVENTS.items()
        for name, body in events
    ]
    spans = [span(each, int(each), {"gen_ai.operation.name": "chat"}) for each in EVENTS]
    return [{"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}, otlp(spans)]


def vercel():
    model = {"ai.operationId": "ai.generateText.doGenerate"}
    calls = json.dumps([{"toolCallId": "c", "toolName": "read", "input": ARGS}])
    opening = json.dumps([{"role": "user", "content": [{"type": "text", "text": "Go."}]}])
    tool = {"ai.toolCall.name": "read", "ai.toolCall.id": "c", "ai.toolCall.result": '"text"'}
    return [
        span("root", 0, {"ai.operationId": "ai.generateText", "ai.response.text": "Done."}, None, 9),
        span("1", 1, model | {"ai.prompt.messages": opening, "ai.response.toolCalls": calls}),
        span("2", 2, {"ai.operationId": "ai.toolCall", **tool}),
        span("3", 3, model | {"ai.response.text": "Done."}),
    ]


def adk():
    def model(contents, reply):
        payloads = {"request": {"contents": contents}, "response": {"content": reply}}
        return {"gen_ai.request.model": "m"} | {f"gcp.vertex.agent.llm_{k}": json.dumps(v) for k, v in payloads.items()}

    go = {"role": "user", "parts": [{"text": "Go."}]}
    first = {"role": "model", "parts": [{"function_call": {"name": "read", "args": {"path": "a"}}}]}
    told = {"role": "user", "parts": [{"function_response": {"name": "read", "response": "text"}}]}
    done = {"role": "model", "parts": [{"text": "Done."}]}
    return [span("1", 0, model([go], first)), span("2", 2, model([go, first, told], done))]


@pytest.mark.parametrize("convention", [current, openinference, numbered, span_events, log_records, vercel, adk])
def test_every_convention_tells_the_same_story(convention):
    assert outline(load_run(saved(convention()))) == STORY
    check_import("trace.json")


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def pairs(fields):
    return [{"key": name, "value": any_value(value)} for name, value in fields.items()]


def otlp(spans):
    written = [
        {"traceId": each["trace_id"], "spanId": each["span_id"], "parentSpanId": each["parent_span_id"], "name": "s"}
        | {"startTimeUnixNano": str(each["start_time"]), "endTimeUnixNano": str(each["end_time"])}
        | {"attributes": pairs(each["attributes"])}
        for each in spans
    ]
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {"name": "s"}, "spans": written}]}]}


def with_context(each):
    times = {
        name: f"2023-11-14T22:13:{20 + each[name] // 10**9 - EPOCH}.000000Z" for name in ("start_time", "end_time")
    }
    context = {"trace_id": each["trace_id"], "span_id": each["span_id"]}
    return {
        "name": "s",
        "context": context,
        "parent_id": each["parent_span_id"],
        **times,
        "attributes": each["attributes"],
    }


def nested(attributes):
    """As Phoenix keeps them: a level for each part of a name, and lists where the parts are numbers."""
    groups = {}
    for name, value in attributes.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = value
    levels = {head: group[""] if "" in group else nested(group) for head, group in groups.items()}
    return list(levels.values()) if "0" in levels else levels


def rows(spans):
    def row(each):
        ids = {"context.trace_id": each["trace_id"], "context.span_id": each["span_id"]}
        ids["parent_id"] = each["parent_span_id"]
        times = {name: each[name] // 10**6 for name in ("start_time", "end_time")}
        columns = {f"attributes.{name}": value for name, value in each["attributes"].items()}
        return {"name": "s", "status_code": "OK", "attributes.llm.cost.total": float("nan")} | ids | times | columns

    return {each["span_id"]: row(each) for each in spans}


def columns(spans):
    names = dict.fromkeys(name for row in rows(spans).values() for name in row)
    return {name: {index: row.get(name) for index, row in rows(spans).items()} for name in names}


LAYOUTS = {
    "list": lambda spans: spans,
    "lines": lambda spans: "\n".join(map(json.dumps, spans)),
    "under spans": lambda spans: {"spans": spans},
    "OTLP": otlp,
    "OTLP batches": lambda spans: [otlp([each]) for each in spans],
    "OTLP lines": lambda spans: "\r\n\r\n".join(json.dumps(otlp([each])) for each in spans),
    "console": lambda spans: "\n".join(json.dumps(with_context(each), indent=4) for each in spans),
    "Phoenix CLI": lambda spans: [{"traceId": "t", "spans": [with_context(each) for each in spans]}],
    "nested": lambda spans: {"data": [with_context(s) | {"attributes": nested(s["attributes"])} for s in spans]},
    "dataframe rows": lambda spans: list(rows(spans).values()),
    "dataframe columns": columns,
}


@pytest.mark.parametrize("convention", [current, openinference])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_run(layout, convention):
    run = load_run(saved(LAYOUTS[layout](convention()[::-1])))
    assert outline(run) == STORY
    for turn in run.turns:
        assert (turn.seconds, turn.usage[:2], turn.setup[:3]) == (1, (7, 3), ("m", "Be brief.", {"read": TOOL}))


def test_a_gzipped_trace_with_a_byte_order_mark_is_read():
    Path("trace.json.gz").write_bytes(gzip.compress(json.dumps(otlp(current())).encode("utf-8-sig")))
    assert outline(load_run("trace.json.gz")) == STORY


def test_a_call_at_two_levels_is_one_turn_with_what_each_level_knows():
    outer = span("outer", 0, chat([GO], DONE), seconds=3)
    inner = span("inner", 1, {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 5}, "outer")
    beside = span("beside", 1, chat([GO], DONE, **{"gen_ai.usage.cost": 0.5}), name="another library")
    (turn,) = load_run(saved([outer, inner, beside])).turns
    assert (turn.text, turn.usage.input_tokens, turn.reported_cost) == ("Done.", 5, 0.5)


def test_a_call_that_is_the_child_of_one_that_has_ended_is_a_turn_of_its_own():
    first, second = current()
    assert outline(load_run(saved([first, second | {"parent_span_id": "1"}]))) == STORY


def test_equal_calls_at_the_same_time_are_turns_of_their_own():
    run = load_run(saved([span(name, 0, chat([GO], DONE)) for name in "ab"]))
    assert [turn.conversation for turn in run.turns] == [1, 2]


def test_a_failed_model_call_is_no_turn_and_a_failed_tool_is_flagged():
    failed = {"status": {"code": 2, "message": "no such file"}}
    spans = [
        span("0", 0, {"gen_ai.operation.name": "chat"}, **failed),
        span("1", 1, chat([GO], asks("a"))),
        span("2", 2, ran("a", None), **failed),
    ]
    (turn,) = load_run(saved(spans)).turns
    assert (turn.calls[0].result, turn.calls[0].flagged) == ("no such file", True)


def test_an_agent_inside_a_tool_is_a_conversation_of_its_own_even_with_the_same_words():
    first = asks("a", ids="c")
    spans = [
        span("1", 0, chat([GO], first)),
        span("tool", 1, ran("a", "outer", "c"), seconds=5),
        span("agent", 1, AGENT, "tool", 5),
        span("2", 2, chat([GO], first), "agent"),
        span("3", 3, ran("a", "inner", "c"), "agent"),
        span("4", 4, chat([GO, first], DONE), "agent"),
        span("5", 7, chat([GO, first], DONE)),
    ]
    run = load_run(saved(spans))
    assert [turn.conversation for turn in run.turns] == [1, 2, 2, 1]
    assert [call.result for call in run.calls] == ["outer", "inner"]


def test_agents_that_run_side_by_side_keep_their_own_results():
    spans = [span(name, 0, AGENT, seconds=9) for name in "ab"]
    spans += [span(f"model {name}", at, chat([GO], asks("x")), name) for at, name in enumerate("ab")]
    spans += [span(f"tool {name}", 3 + at, ran("x", name), name) for at, name in enumerate("ab")]
    assert [call.result for call in load_run(saved(spans)).calls] == ["a", "b"]


def test_a_span_with_no_messages_beside_one_that_has_them_is_the_same_call():
    usage = {"gen_ai.usage.input_tokens": 5}
    own = span("sdk", 1, {"gen_ai.operation.name": "chat", **usage}, name="the SDK's own")
    assert outline(load_run(saved([span("1", 0, chat([GO], DONE, **usage), seconds=3), own]))) == [
        (1, "Go.", "Done.", [])
    ]


def test_a_trace_with_no_messages_is_refused():
    silent = span("1", 0, {"gen_ai.operation.name": "chat"}, trace_id="silent")
    assert "holds no model messages: it has 1 model call with no reply" in refusal(["show", saved([silent])])


def test_a_trace_with_no_model_call_is_a_foreign_file():
    with pytest.raises(UnknownFormatError, match="no span is a model call"):
        load_run(saved(otlp([span("1", 0, {"http.method": "GET"})])))


def test_a_trace_with_no_messages_among_others_is_left_out_with_a_warning():
    silent = span("1", 0, {"gen_ai.operation.name": "chat"}, trace_id="silent")
    runs = list(read_runs(saved([silent, *current(), *(each | {"trace_id": "u"} for each in current())])))
    assert [(run.index, outline(run)) for run in runs] == [(0, STORY), (1, STORY)]
    assert runs[0].warnings == ("trace.json: left out 1 trace with no model messages, such as silent",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start_time": "noon"}, "item 2: 'noon' is not a time"),
        ({"parent_span_id": "2"}, "trace t: the parents of span '2' lead in a circle"),
        ({"attributes": 5}, "item 2: 5 is not a set of attributes"),
        ({"attributes": chat([GO], DONE, **{"gen_ai.usage.input_tokens": -1})}, "span 2: -1 is not a token count"),
    ],
)
def test_a_bad_span_is_named(change, message):
    first, second = current()
    assert f"trace.json, {message}" in refusal(["show", saved([first, second | change])])


@pytest.mark.parametrize("layout", ["OTLP", "OTLP lines", "console"])
def test_a_file_that_is_cut_short_is_refused(layout):
    whole = Path(saved(LAYOUTS[layout](current()))).read_text()
    assert "cut short" in refusal(["show", saved(whole[:-40])])


def test_messages_that_an_exporter_cut_short_are_not_taken_for_what_was_said():
    spans = current()
    spans[0]["attributes"]["gen_ai.output.messages"] = spans[0]["attributes"]["gen_ai.output.messages"][:50]
    run = load_run(saved(spans))
    assert outline(run) == STORY
    assert "trace t: messages of 1 model call are cut short" in run.warnings[0]
    assert "Raise the exporter's limit" in refusal(["show", saved(spans[:1])])


def test_a_reply_that_was_not_logged_is_taken_from_the_next_input():
    spans = current()
    del spans[0]["attributes"]["gen_ai.output.messages"]
    assert outline(load_run(saved(spans))) == STORY


def test_a_last_reply_that_was_not_logged_gets_a_warning():
    spans = current()
    del spans[1]["attributes"]["gen_ai.output.messages"]
    assert load_run(saved(spans)).warnings == ("trace.json, trace t: no reply is logged for 1 turn",)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=3), max_size=5),
    st.sampled_from(["none", "unique", "repeated"]),
    st.sampled_from(["spans", "inputs", "both"]),
    st.booleans(),
    st.sampled_from(sorted(LAYOUTS)),
    st.randoms(),
)
def test_a_run_is_found_again_however_it_was_logged(turns, id_kind, results_in, at_two_levels, layout, random):
    spans, history, expected = [], [GO], []
    for number, paths in enumerate([*turns, []]):
        places = [f"{number}.{at}" for at in range(len(paths))]
        ids = {"none": [None] * 3, "unique": places, "repeated": "012"}[id_kind]
        reply = asks(*paths, ids=ids) if paths else DONE
        spans.append(span(f"m{number}", 5 * number, chat(history if results_in != "spans" else [GO], reply)))
        if at_two_levels:
            spans.append(spans[-1] | {"span_id": f"inner{number}", "parent_span_id": f"m{number}"})
        results = [{"type": "tool_call_response", "id": ids[at], "response": text} for at, text in enumerate(places)]
        history = [*history, reply, {"role": "tool", "parts": results}]
        if results_in != "inputs":
            spans += [span(places[at], 5 * number + 1 + at, ran(p, places[at], ids[at])) for at, p in enumerate(paths)]
        expected.append((1, [("read", {"path": path}, text) for path, text in zip(paths, places, strict=True)]))
    random.shuffle(spans)
    run = load_run(saved(LAYOUTS[layout](spans)))
    assert [(conversation, calls) for conversation, _, _, calls in outline(run)] == expected


def test_times_from_javascript_are_seconds_and_nanoseconds():
    written = span("1", 0, chat([GO], DONE)) | {"start_time": [EPOCH, 250_000_000], "end_time": [EPOCH + 2, 0]}
    assert load_run(saved([written])).turns[0].seconds == 1.75


def test_a_tool_that_two_libraries_traced_ran_once():
    outer, inner = span("2", 1, ran("a", None, "c")), span("3", 1, ran("a", "text"), parent="2")
    run = load_run(saved([span("1", 0, chat([GO], asks("a", ids="c"))), outer, inner]))
    assert outline(run) == STORY[:1]


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "openinference.span.kind": "LLM",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": "Go.",
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.function_call_name": "read",
            "llm.output_messages.0.message.function_call_arguments_json": ARGS,
        },
        {
            "llm.request.type": "chat",
            "gen_ai.prompt": "Go.",
            "gen_ai.completion.0.function_call.name": "read",
            "gen_ai.completion.0.function_call.arguments": ARGS,
        },
    ],
    ids=["openinference", "numbered"],
)
def test_the_older_function_call_is_a_tool_call(attributes):
    assert outline(load_run(saved([span("1", 0, attributes)]))) == [(1, "Go.", "", [("read", {"path": "a"}, None)])]


@pytest.mark.parametrize(("damaged", "cause"), [(7, "it is not an object"), ({"name": "x"}, "it has no span id")])
def test_what_is_no_span_is_refused_with_its_place(damaged, cause):
    assert f"span 3: {cause}" in refusal(["show", saved({"spans": [*current(), damaged]})])
