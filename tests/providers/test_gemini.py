"""Gemini through every command, with a hand-written client."""

import copy
import json
import os
import secrets
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis import DIALECTS
from replay.errors import BudgetSpent, Diverged, GuardError, Stopped
from replay.model.entries import Event
from replay.model.prices import priced

import harness
from fake_gemini import unfinished
from harness import KEY, report
from scripted_model import call, say
from sessions import as_if_sandboxed
from talk import SCHEMA, both_ways, endless, failing, retrying, script, stubborn

GEMINI = DIALECTS["gemini"]
MODEL = "gemini-3-pro-preview"
SETTINGS = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "tools": [{"functionDeclarations": [{"name": "read", "parameters": SCHEMA}]}],
    "generationConfig": {"maxOutputTokens": 200},
}
GO = {"role": "user", "parts": [{"text": "Go."}]}
no_workspace = pytest.mark.filterwarnings("ignore:The recording has no workspace")


def post(method, body, model=MODEL):
    url = f"{os.environ['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/{model}:{method}key={os.environ['GEMINI_API_KEY']}"
    try:
        answer = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode()))
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.read().decode()


def ask(contents, stream=False, model=MODEL, **more):
    """The reply's contents, one for each chunk. Like Google's SDK, it takes no comment in a stream."""
    method = "streamGenerateContent?alt=sse&" if stream else "generateContent?"
    text = post(method, SETTINGS | {"contents": contents} | more, model)
    chunks = [json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line]
    assert not any("error" in chunk for chunk in chunks), chunks
    said = [chunk["candidates"][0]["content"] for chunk in chunks]
    if token := chunks[-1]["candidates"][0].get("continuationToken"):
        said += ask(contents, stream, model, continuationToken=token.replace("+", "-").replace("/", "_"))
    return said


def agent(stream=False, run_tool=failing, invents_ids=False, backwards=False, model=MODEL, history=None):
    """Run a loop, and give each reply's text and the paths that it asked for."""
    history, got = [] if history is None else history, []
    history.append(GO)
    while True:
        history += (contents := ask(history, stream, model))
        parts = [part for content in contents for part in content["parts"]]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        got.append(("".join(part.get("text", "") for part in parts), [each["args"]["path"] for each in calls]))
        if not calls:
            return got
        responses = []
        for each in calls:
            if invents_ids:
                each["id"] = secrets.token_hex(4)
            named = {name: value for name, value in each.items() if name != "args"}
            responses.append({"functionResponse": named | {"response": {"result": run_tool("read", each["args"])}}})
        history.append({"role": "user", "parts": responses[::-1] if backwards else responses})


def results_of(run):
    return [(each.args["path"], each.result) for each in run.calls]


@both_ways
@pytest.mark.parametrize("invents_ids", [False, True])
def test_a_run_is_recorded_and_played(model, monkeypatch, stream, invents_ids):
    model.brain = script("a bad", "c")
    with replay.record("run.jsonl"):
        got = agent(stream, invents_ids=invents_ids)
    run = replay.load("run.jsonl")
    assert results_of(run) == [("a", "the text of a"), ("bad", "ERROR: try again"), ("c", "the text of c")]
    assert [(turn.conversation, turn.prompt, turn.model) for turn in run.turns] == [
        (1, prompt, MODEL) for prompt in ("Go.", None, None)
    ]
    assert (run.turns[0].setup.system, list(run.turns[0].setup.tools)) == ("Be brief.", ["read"])
    assert KEY not in Path("run.jsonl").read_text()
    monkeypatch.delenv("GEMINI_API_KEY")
    with replay.play("run.jsonl", tools="live"):
        assert agent(stream, invents_ids=invents_ids) == got
    assert len(model.seen) == 3


def test_a_divergence_names_the_call_among_those_of_one_name(model):
    model.brain = script("a b c")
    with replay.record("run.jsonl"):
        agent()
    with pytest.raises(Diverged, match=r'the result of read\(.*"b"'), replay.play("run.jsonl", tools="live"):
        agent(run_tool=lambda name, args: "new" if args["path"] == "b" else failing(name, args))


def test_responses_in_another_order_are_paired_by_their_ids(model):
    model.brain, model.gives_ids = script("a b"), True
    with replay.record("run.jsonl"):
        agent()
    with replay.play("run.jsonl", tools="live") as session:
        agent(backwards=True)
    assert results_of(session.run) == [("a", "the text of a"), ("b", "the text of b")]


@both_ways
@pytest.mark.parametrize(("gives_ids", "invents_ids"), [(False, False), (True, False), (False, True), (True, True)])
def test_a_refused_turn_is_hidden_whoever_gives_the_ids(model, stream, gives_ids, invents_ids):
    model.brain, model.gives_ids = retrying, gives_ids
    with replay.record("run.jsonl", guards="no-retry"):
        got = agent(stream, invents_ids=invents_ids)
    assert got == [("Reading. ", ["bad"]), ("Reading. " * (1 + stream), ["other"]), ("Done.", [])]
    assert ["refused" in result for result in model.seen[-1].results] == [False, True, False]
    with replay.play("run.jsonl", tools="live"):
        assert agent(stream, invents_ids=invents_ids) == got


def test_the_answer_after_a_hidden_turn_is_streamed_whole(model):
    model.brain = script("bad", "bad")
    with replay.record("run.jsonl", guards="no-retry"):
        assert agent(stream=True)[-1] == ("Reading. Done.", [])


@both_ways
def test_refusing_the_signed_call_leaves_both_histories_valid(model, stream):
    model.brain, history = script("bad", "bad a bad b"), []
    with replay.record("run.jsonl", guards="no-retry") as session:
        assert agent(stream, history=history)[1] == ("Reading. ", ["a", "b"])
    told = ["refused" if "refused" in result else result for result in model.seen[-1].results[1:]]
    assert told == ["refused", "the text of a", "refused", "the text of b"]
    assert [each.result for each in session.run.calls] == model.seen[-1].results
    assert ask([*history, GO])  # the agent's own history, with no proxy


def test_advice_goes_to_the_one_call_among_those_of_one_name(model):
    class Tip(replay.Guard):
        def after_call(self, call):
            return replay.Advise("Look closer.") if call.args["path"] == "b" else None

    model.brain = script("a b c")
    with replay.record("run.jsonl", guards=Tip):
        agent()
    assert ["Look closer." in result for result in model.seen[-1].results] == [False, True, False]


@both_ways
@pytest.mark.parametrize("guard", ["spiral", "max-turns=3", "max-total-tokens=2500", "max-cost=0.01"])
def test_a_stop_ends_the_loop(model, stream, guard):
    model.brain = stubborn if guard == "spiral" else endless
    with pytest.raises(Stopped), replay.record("run.jsonl", guards=guard):
        got = agent(stream)
    assert len(got) > 1
    assert f"{guard} stopped this run" in got[-1][0]


@pytest.mark.parametrize(
    "setting",
    [
        {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
        {"generationConfig": {"responseMimeType": "application/json"}},
    ],
)
def test_an_agent_that_takes_no_text_is_stopped_by_an_error(model, setting):
    with pytest.raises(Stopped), replay.record("run.jsonl", guards="max-total-tokens=1"):
        answer = json.loads(post("generateContent?", {"contents": [GO], **setting}))
    assert (answer["error"]["code"], "stopped this run" in answer["error"]["message"]) == (400, True)


def test_a_budget_is_kept_at_the_listed_price(model):
    model.brain = endless
    with pytest.raises(BudgetSpent), replay.record("run.jsonl", budget=0.001) as session:
        agent(model="gemini-2.0-flash")
    costs = [(turn.usage.input_tokens * 0.1 + turn.usage.output_tokens * 0.4) / 1e6 for turn in session.run.turns]
    assert [priced(turn).dollars for turn in session.run.turns] == pytest.approx(costs)
    assert 0.0005 < sum(costs) <= 0.001


@both_ways
@pytest.mark.parametrize("summarise", [False, True])
def test_curation_removes_old_results_and_the_run_plays(model, stream, summarise):
    reading = iter("abcd")

    def brain(seen):
        if "tools" not in seen.body:
            return [say("All is well.")]
        path = next(reading, None)
        return [call("read", path=path), call("read", path=path * 2)] if path else [say("Done.")]

    model.brain = brain
    with replay.record("run.jsonl", guards=f"curate=1,step=2,summarise={str(summarise).lower()}"):
        got = agent(stream, lambda name, args: f"the text of {args['path']} " * 40)
    told = " ".join(model.seen[-1].results)
    assert ("the text of a" in told, "the text of dd" in told, "All is well." in told) == (False, True, summarise)
    with replay.play("run.jsonl", tools="live"):
        assert agent(stream, lambda name, args: f"the text of {args['path']} " * 40) == got


@both_ways
def test_a_fork_may_change_to_a_model_that_wants_signatures(model, stream):
    model.brain = script("a", "b")
    with replay.record("run.jsonl"):
        agent(stream, model="gemini-2.0-flash")
    with replay.fork("run.jsonl", tools="live", output="fork.jsonl", at=2, model=MODEL, append_system="Hurry."):
        agent(stream, model="gemini-2.0-flash")
    assert [(seen.model, seen.system) for seen in model.seen[3:]] == [(MODEL, "Be brief.\n\nHurry.")] * 2
    assert [turn.model for turn in replay.load("fork.jsonl").turns] == ["gemini-2.0-flash", MODEL, MODEL]
    assert "turn 2: the model changed from" in report("diff run.jsonl fork.jsonl", 1).stdout
    assert "the text of a" in report("show fork.jsonl --turn 2").stdout


@no_workspace
@pytest.mark.parametrize("with_agent", [False, True])
def test_a_recorded_history_goes_back_with_the_models_call_ids(model, with_agent):
    def ids_in(seen):
        parts = [part for content in seen.body["contents"] for part in content["parts"]]
        return [part[kind].get("id") for part in parts for kind in ("functionCall", "functionResponse") if kind in part]

    model.brain, model.gives_ids = script("bad a", "bad a", "a"), True
    with replay.record("run.jsonl", guards="no-retry"):
        agent()
    recorded = ids_in(model.seen[-1])
    if with_agent:
        with replay.fork("run.jsonl", tools="skip", output="fork.jsonl", at=4):
            agent()
    else:
        report("fork run.jsonl --at 4 -o fork.jsonl")
    assert (len(model.seen), len(set(recorded)), ids_in(model.seen[-1])) == (5, 5, recorded)


def long_winded(brain):
    """The same replies, each in three requests."""
    return lambda seen: unfinished(say(f"Part {seen.hop} of {len(seen.steps)}. ")) if seen.hop < 2 else brain(seen)


@no_workspace
@both_ways
def test_a_reply_that_takes_several_requests_stays_in_its_conversation(model, stream):
    model.brain = long_winded(script("a", "b"))
    with replay.record("run.jsonl"):
        got = agent(stream)
    run = replay.load("run.jsonl")
    assert [(turn.conversation, turn.prompt) for turn in run.turns] == [(1, "Go.")] + [(1, None)] * 8
    assert results_of(run) == [("a", "the text of a"), ("b", "the text of b")]
    assert len({json.dumps(turn.setup.options) for turn in run.turns}) == 1
    report("export run.jsonl --to vcr -o run.yaml")
    for path in ("run.jsonl", "run.yaml"):
        with replay.play(path, tools="live") as session:
            assert agent(stream) == got
        assert len(session.run.conversations) == 1
    with replay.fork("run.jsonl", tools="live", output="fork.jsonl", at=2):
        assert agent(stream) == got
    for turn in (5, 6):
        with replay.fork("run.jsonl", tools="skip", output=f"skip{turn}.jsonl", at=turn) as session:
            agent(stream)
        assert [turn.text for turn in session.run.turns] == [turn.text for turn in run.turns]
    report("fork run.jsonl --at 5 -o builtin.jsonl")
    assert [turn.text for turn in replay.load("builtin.jsonl").turns] == [turn.text for turn in run.turns]


@both_ways
def test_a_call_is_refused_at_the_end_of_a_reply_that_took_several_requests(model, stream):
    model.brain = long_winded(retrying)
    with replay.record("run.jsonl", guards="no-retry") as session:
        got = agent(stream)
    assert ([paths for _, paths in got], len(session.run.conversations)) == ([["bad"], ["other"], []], 1)
    said = [each["parts"][0]["text"] for each in model.seen[-1].body["contents"] if each["role"] == "model"]
    assert said == [f"Part 0 of {steps}. Part 1 of {steps}. Reading. " for steps in range(3)]
    with replay.play("run.jsonl", tools="live"):
        assert agent(stream) == got


def test_calls_in_several_requests_of_one_reply_get_their_own_results(model):
    replies = iter([unfinished(call("read", path="a")), [call("read", path="b")], [say("Done.")]])
    model.brain = lambda seen: next(replies)
    with replay.record("run.jsonl") as session:
        agent()
    assert results_of(session.run) == [("a", "the text of a"), ("b", "the text of b")]


def test_an_agent_that_uses_only_interactions_is_recorded_and_played(model):
    def interact(text):
        url = f"{os.environ['GOOGLE_GEMINI_BASE_URL']}/v1beta/interactions"
        with urllib.request.urlopen(url, json.dumps({"model": MODEL, "input": text}).encode()) as answer:
            return json.load(answer)

    with replay.record("run.jsonl"):
        got = [interact("One."), interact("Two.")]
    with replay.play("run.jsonl", tools="live"):
        assert [interact("One."), interact("Two.")] == got
    with pytest.raises(Diverged), replay.play("run.jsonl", tools="live"):
        interact("One.")
    assert len(model.others) == 2
    report("show run.jsonl")


@both_ways
def test_exports_read_back_alike(model, stream):
    model.brain = script("a bad", "bad")
    with replay.record("run.jsonl") as session:
        got = agent(stream)
    for to in ("vcr", "messages"):
        report(f"export run.jsonl --to {to} -o run.{to}")
        again = replay.load(f"run.{to}")
        assert (len(again.turns), results_of(again)) == (3, results_of(session.run))
        assert [action.turn for action in replay.actions(again, "no-retry")] == [2]
        assert KEY not in Path(f"run.{to}").read_text()
    sent = yaml.safe_load(Path("run.vcr").read_text())["interactions"][0]["request"]
    assert json.loads(sent["body"]) == model.seen[0].body
    with replay.play("run.vcr", tools="live"):
        assert agent(stream) == got


def test_a_part_in_another_letter_case_is_not_passed_over():
    asked = {"role": "model", "parts": [{"functioncall": {"name": "read"}}]}
    Path("contents.json").write_text(json.dumps({"contents": [GO, asked]}))
    assert "message 2: 'functioncall' must be written 'functionCall'" in harness.refusal("show contents.json")


def test_secrets_go_and_signatures_and_images_stay(model, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "Sesame12")
    opaque = "AAAASesame12AAAA"
    image = {"inlineData": {"mimeType": "image/png", "data": opaque}, "thoughtSignature": opaque}
    response = {
        "name": "read",
        "response": {"id": "Sesame12", "key": "AIza" + "x1" * 17 + "x", "t": "ya29." + "y" * 40},
    }
    asked = {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {}}}]}
    model.brain = lambda seen: [say("Done.")]
    with replay.record("run.jsonl"):
        ask([{"parts": [image]}, asked, {"parts": [{"functionResponse": response}]}], model="gemini-2.0-flash")
    text = Path("run.jsonl").read_text()
    assert (text.count(opaque), text.count("Sesame12"), "AIza" in text, "ya29" in text) == (2, 2, False, False)


def test_a_stream_that_is_an_array_cannot_slip_past_the_guards(model):
    with pytest.raises(GuardError, match="without alt=sse"), replay.record("run.jsonl", guards="spiral"):
        post("streamGenerateContent?", {"contents": [GO]})
    assert model.seen == []


@pytest.mark.parametrize("guards", [(), "spiral"])
def test_an_error_in_plain_json_ends_a_stream(model, guards):
    begun = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Well"}]}}]}
    content = f"data: {json.dumps(begun)}\r\n\r\n" + json.dumps({"error": {"message": "overloaded"}}, indent=2)
    model.brain = lambda seen: (
        lambda handler: handler.answer(200, content.encode(), {"content-type": "text/event-stream"})
    )
    with replay.record("run.jsonl", guards=guards) as session:
        assert "overloaded" in post("streamGenerateContent?alt=sse&", {"contents": [GO]})
    assert session.run.turns == ()


def test_a_blocked_prompt_is_a_turn(model):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}
    model.brain = lambda seen: lambda handler: handler.answer(200, json.dumps(blocked).encode())
    with replay.record("run.jsonl", guards="spiral") as session:
        assert json.loads(post("generateContent?", {"contents": [GO]})) == blocked
    assert [(turn.text, turn.usage.total) for turn in session.run.turns] == [("", 9)]


def test_the_other_spellings_that_the_api_takes_are_read():
    asked, answer = {"name": "read", "args": {}}, {"name": "read", "response": {"error": "no"}}
    snake = {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "generation_config": {"max_output_tokens": 7, "candidate_count": 2},
        "tools": {"function_declarations": [{"name": "read"}], "google_search": {}},
        "contents": [
            {"parts": {"text": "Go."}},
            {"role": "model", "parts": [{"function_call": asked, "text": None}]},
            {"role": "function", "parts": [{"function_response": answer}]},
        ],
    }
    settings, messages = GEMINI.split(snake)
    setup = GEMINI.setup(settings)
    assert (setup.system, set(setup.tools), GEMINI.output_limit(settings)) == (
        "Be brief.",
        {"read", "googleSearch"},
        14,
    )
    assert messages[:2] == [GO, {"role": "model", "parts": [{"functionCall": asked}]}]
    assert [result[:3] for result in GEMINI.results(messages[2])] == [("read", "no", True)]


def test_a_few_shot_example_does_not_join_two_calls(model):
    model.brain = lambda seen: [say("Yes.")]
    example = [GO, {"role": "model", "parts": [{"text": "Yes."}]}]
    with replay.record("run.jsonl") as session:
        for question in ("One?", "Two?"):
            ask([*example, {"parts": [{"text": question}]}])
    assert [turn.conversation for turn in session.run.turns] == [1, 2]


def test_guards_refuse_a_call_in_the_users_own_loop(model):
    model.brain, guards, history = retrying, replay.Guards("no-retry"), [GO]
    for _ in range(3):
        request = guards.prepare({"model": MODEL, "contents": history})
        reply = json.loads(post("generateContent?", {"contents": request["contents"]}))
        history = [*history, reply["candidates"][0]["content"], *guards.run_tools(reply, failing)]
    assert ["refused" in result for result in model.seen[-1].results] == [False, True]


PARTS = st.one_of(
    st.fixed_dictionaries(
        {"text": st.text("ab", max_size=3)}, optional={"thought": st.just(True), "thoughtSignature": st.just("c2ln")}
    ),
    st.just({"functionCall": {"name": "read", "args": {}}}),
)


@given(st.lists(st.lists(PARTS, max_size=3), min_size=1, max_size=5))
def test_however_a_reply_is_cut_it_is_one_reply(groups):
    contents = [{"role": "model", "parts": parts} for parts in groups]
    events = [Event(None, {"candidates": [{"content": content}]}) for content in contents]
    events[-1].data["candidates"][0]["finishReason"] = "STOP"
    before = copy.deepcopy(events)
    reply, parts = GEMINI.stream.assemble(events), [part for group in groups for part in group]
    whole = GEMINI.parts(reply)
    assert "".join(part.get("text", "") for part in whole) == "".join(part.get("text", "") for part in parts)
    assert [part for part in whole if "thoughtSignature" in part] == [p for p in parts if "thoughtSignature" in p]
    assert GEMINI.stream.assemble([piece for event in events for piece in GEMINI.stream.split_off_text(event)]) == reply
    assert GEMINI.stream.assemble(GEMINI.stream.events(reply)) == reply
    assert GEMINI.key(GEMINI.history({"contents": contents})) == GEMINI.key(GEMINI.as_messages(reply))
    assert events == before


def test_a_stream_to_an_agent_in_a_copy_of_its_workspace_has_no_comment(model):
    def work():
        return agent(stream=True, history=[{"role": "user", "parts": [{"text": f"You work in {Path.cwd()}"}]}])

    model.brain = script("a")
    with replay.record("../run.jsonl", workspace="."):
        got = work()
    with replay.play("../run.jsonl", tools="live", copy=True):
        assert work() == got


def test_a_recorded_result_stands_for_an_error_in_the_sandbox(model, monkeypatch):
    model.brain = script("a b", "c")
    with replay.record("run.jsonl"):
        got = agent()

    def ask_with_errors(history, *options):
        return real_ask(json.loads(json.dumps(history).replace('{"result":', '{"error":')), *options)

    real_ask = ask
    monkeypatch.setitem(globals(), "ask", ask_with_errors)
    with as_if_sandboxed(allow="read") as session:
        assert agent(run_tool=lambda name, args: "no network", invents_ids=True) == got
    assert results_of(session.run) == [(path, f"the text of {path}") for path in "abc"]
