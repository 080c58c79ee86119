"""Ollama's own API through every command."""

import json
import secrets
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis import DIALECTS
from replay.errors import BudgetSpent, Diverged, Stopped
from replay.model.entries import Event
from replay.model.prices import priced

import harness
from environments import CLIENTS, python_with
from fake_ollama import LINES
from harness import ROOT, report
from scripted_model import call, say
from talk import agent, both_ways, client_for, endless, failing, retrying, script, stubborn

OLLAMA = DIALECTS["ollama"]
GO = {"role": "user", "content": "Go."}


def talk(stream=False, run_tool=failing, model="qwen3", **options):
    """Each reply's text, and the paths that it asked for."""
    got = agent(run_tool, "ollama", stream, model=model, **options)
    return [(text, [args["path"] for _, _, args in calls]) for text, calls in got]


def post(body, path="/api/chat"):
    with client_for("ollama") as client:
        return client.post(path, {"model": "qwen3", **body})


def results_of(run):
    return [(each.args["path"], each.result) for each in run.calls]


@both_ways
def test_a_run_is_recorded_and_played(model, stream):
    reads = script("a bad", "c")
    model.brain = lambda seen: [{"type": "thinking", "thinking": "Which file is it in?"}, *reads(seen)]
    bare = talk(stream)
    with replay.record("run.jsonl"):
        assert talk(stream) == bare
    assert [seen.body for seen in model.seen[3:]] == [seen.body for seen in model.seen[:3]]
    run = replay.load("run.jsonl")
    assert results_of(run) == [("a", "the text of a"), ("bad", "ERROR: try again"), ("c", "the text of c")]
    assert [(turn.conversation, turn.prompt, turn.model, turn.thinking) for turn in run.turns] == [
        (1, prompt, "qwen3", "Which file is it in?") for prompt in ("Go.", None, None)
    ]
    assert (run.turns[0].setup.system, list(run.turns[0].setup.tools)) == ("Be brief.", ["read"])
    assert run.turns[0].usage.input_tokens == len(json.dumps(model.seen[0].body)) // 4
    with replay.play("run.jsonl", tools="live"):
        assert talk(stream) == bare
    assert len(model.seen) == 6


def test_a_divergence_names_the_call_among_those_of_one_name(model):
    model.brain = script("a b c")
    with replay.record("run.jsonl"):
        talk()
    with pytest.raises(Diverged, match=r'the result of read\(.*"b"'), replay.play("run.jsonl", tools="live"):
        talk(run_tool=lambda name, args: "new" if args["path"] == "b" else failing(name, args))


@pytest.mark.parametrize("mark", ["nothing", "the server's ids, backwards", "ids of its own"])
def test_results_find_their_calls_however_a_client_marks_them(model, mark):
    def work():
        reply = post({"messages": [GO], "stream": False})[0]["message"]
        results = []
        for each in reply["tool_calls"]:
            each |= {"id": secrets.token_hex(4)} if mark == "ids of its own" else {}
            named = {} if mark == "nothing" else {"tool_call_id": each["id"]}
            results.append({"role": "tool", "content": failing("read", each["function"]["arguments"]), **named})
        post({"messages": [GO, reply, *(results[::-1] if "backwards" in mark else results)], "stream": False})

    model.brain, model.gives_ids = script("a b"), True
    with replay.record("run.jsonl") as session:
        work()
    assert results_of(session.run) == [("a", "the text of a"), ("b", "the text of b")]
    with replay.play("run.jsonl", tools="live"):
        work()


@both_ways
def test_a_refused_turn_is_hidden(model, stream):
    model.brain = retrying
    with replay.record("run.jsonl", guards="no-retry"):
        got = talk(stream)
    assert got == [("Reading. ", ["bad"]), ("Reading. " * (1 + stream), ["other"]), ("Done.", [])]
    assert ["refused" in result for result in model.seen[-1].results] == [False, True, False]
    with replay.play("run.jsonl", tools="live"):
        assert talk(stream) == got


@both_ways
def test_some_calls_of_one_name_are_refused_and_one_gets_advice(model, stream):
    class Tip(replay.Guard):
        def after_call(self, call):
            return replay.Advise("Look closer.") if call.args["path"] == "b" else None

    model.brain = script("bad", "bad a bad b")
    with replay.record("run.jsonl", guards=["no-retry", Tip]):
        assert talk(stream)[1:] == [("Reading. ", ["a", "b"]), ("Done.", [])]
    told = model.seen[-1].results[1:]
    assert ["refused" in result for result in told] == [True, False, True, False]
    assert ["Look closer." in result for result in told] == [False, False, False, True]


@both_ways
@pytest.mark.parametrize("guard", ["spiral", "max-turns=3", "max-total-tokens=2500"])
def test_a_stop_ends_the_loop(model, stream, guard):
    model.brain = stubborn if guard == "spiral" else endless
    with pytest.raises(Stopped), replay.record("run.jsonl", guards=guard):
        got = talk(stream)
    assert len(got) > 1
    assert got[-1][0].count(f"{guard} stopped this run") == 1


def test_a_request_that_names_no_stream_is_stopped_in_a_stream(model):
    with pytest.raises(Stopped), replay.record("run.jsonl", guards="max-total-tokens=1"):
        lines = post({"messages": [GO]})
    assert [line["done"] for line in lines] == [False, True]


def test_an_agent_that_takes_only_json_is_stopped_by_an_error_in_ollamas_form(model):
    with pytest.raises(Stopped), replay.record("run.jsonl", guards="max-total-tokens=1"):
        [answer] = post({"messages": [GO], "format": "json"})
    assert answer["error"].startswith("replay: max-total-tokens=1 stopped this run")


def test_a_model_has_no_listed_price_even_if_one_of_its_name_is_sold(model):
    model.brain = script("a")
    with replay.record("run.jsonl") as session:
        talk(model="deepseek-r1")
    assert [priced(turn) for turn in session.run.turns] == [None, None]
    with pytest.raises(replay.ReplayError, match="price"), replay.record("capped.jsonl", guards="max-cost=1"):
        post({"model": "deepseek-r1", "messages": [GO]})
    assert len(model.seen) == 2


def test_a_budget_at_the_users_price_limits_the_output(model):
    def work():
        for _ in range(200):
            post({"messages": [GO], "options": {"num_predict": -1, "seed": 1}})

    model.brain = lambda seen: [say("Done.")]
    with pytest.raises(BudgetSpent), replay.record("run.jsonl", budget=0.02, price="10/10"):
        work()
    assert model.seen
    assert all(0 < seen.body["options"]["num_predict"] <= 2000 and seen.body["options"]["seed"] for seen in model.seen)


@both_ways
def test_curation_with_a_summary_plays(model, stream):
    reading = iter("abcd")

    def brain(seen):
        if "tools" not in seen.body:
            return [say("All is well.")]
        path = next(reading, None)
        return [call("read", path=path), call("read", path=path * 2)] if path else [say("Done.")]

    def long_text(name, args):
        return f"the text of {args['path']} " * 40

    model.brain = brain
    with replay.record("run.jsonl", guards="curate=1,step=2,summarise=true"):
        got = talk(stream, long_text)
    told = " ".join(model.seen[-1].results)
    assert ("the text of a" in told, "the text of dd" in told, "All is well." in told) == (False, True, True)
    with replay.play("run.jsonl", tools="live"):
        assert talk(stream, long_text) == got


@both_ways
@pytest.mark.parametrize("tools", ["live", "skip"])
@pytest.mark.filterwarnings("ignore:The recording has no workspace")
def test_a_fork_changes_the_model_and_the_prompt(model, stream, tools):
    model.brain = script("a", "b")
    with replay.record("run.jsonl"):
        talk(stream)
    with replay.fork("run.jsonl", tools=tools, output="fork.jsonl", at=2, model="gemma3", append_system="Hurry."):
        talk(stream)
    assert [(seen.body["model"], seen.system) for seen in model.seen[3:]] == [("gemma3", "Be brief.\n\nHurry.")] * 2
    assert "turn 2: the model changed from" in report("diff run.jsonl fork.jsonl", 1).stdout
    assert "the text of a" in report("show fork.jsonl --turn 2").stdout


@both_ways
def test_a_fork_by_the_builtin_agent_plays_with_the_real_one(model, stream):
    model.brain = retrying
    with replay.record("run.jsonl"):
        talk(stream)
    model.seen.clear()
    report("fork run.jsonl --guard no-retry -o fork.jsonl")
    assert {seen.body["stream"] for seen in model.seen} == {stream}
    assert [each.refused for each in replay.load("fork.jsonl").calls] == [False, True, False]
    with replay.play("fork.jsonl", tools="live"):
        assert talk(stream)[-1] == ("Done.", [])


@pytest.mark.parametrize("spelling", ["127.0.0.1:{port}", "0.0.0.0:{port}", ":{port}", "http://127.0.0.1:{port}/"])
def test_the_builtin_agent_reads_ollama_host_as_ollama_does(model, monkeypatch, spelling):
    model.brain = script("a")
    with replay.record("run.jsonl"):
        talk()
    monkeypatch.setenv("OLLAMA_HOST", spelling.format(port=model.server_port))
    report("fork run.jsonl --at 2 -o fork.jsonl")
    assert len(model.seen) == 3


@both_ways
def test_exports_read_back_alike(model, stream):
    model.brain = script("a bad", "bad")
    with replay.record("run.jsonl") as session:
        got = talk(stream)
    for to in ("vcr", "messages"):
        report(f"export run.jsonl --to {to} -o run.{to}")
        again = replay.load(f"run.{to}")
        assert (len(again.turns), results_of(again)) == (3, results_of(session.run))
    with replay.play("run.vcr", tools="live"):
        assert talk(stream) == got


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/generate", {"prompt": "Hi"}),
        ("/api/generate", {"prompt": "Hi", "stream": False}),
        ("/api/embed", {"input": "Hi"}),
    ],
)
def test_other_model_calls_are_played_whole(model, path, body):
    model.brain = script()
    bare = (post(body, path), talk())
    with replay.record("run.jsonl"):
        assert (post(body, path), talk()) == bare
    with replay.play("run.jsonl", tools="live"):
        assert (post(body, path), talk()) == bare
    assert model.others == [path, path]


@pytest.mark.parametrize("times", [1, 3])
def test_a_play_describes_a_model_as_often_as_it_is_asked(model, times):
    model.brain = script()
    with replay.record("run.jsonl"):
        talk()
        about = [post({}, "/api/show") for _ in range(2)]
    with replay.play("run.jsonl", tools="live"):
        talk()
        assert [post({}, "/api/show") for _ in range(times)] == about[:1] * times
    assert len(model.others) == 2


@pytest.mark.parametrize("guards", [(), "spiral"])
def test_an_error_ends_a_stream(model, guards):
    content = b'{"message": {"role": "assistant", "content": "Well"}, "done": false}\n{"error": "out of memory"}\n'
    model.brain = lambda seen: lambda handler: handler.answer(200, content, LINES)
    with replay.record("run.jsonl", guards=guards) as session:
        assert post({"messages": [GO]})[-1] == {"error": "out of memory"}
    assert session.run.turns == ()


def test_secrets_go_and_images_stay(model, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "Sesame12")
    model.brain = lambda seen: [say("Done.")]
    with replay.record("run.jsonl") as session:
        post({"messages": [{"role": "user", "content": "It is Sesame12", "images": ["AAAASesame12AAAA"]}]})
    text = Path("run.jsonl").read_text()
    assert (text.count("AAAASesame12AAAA"), text.count("Sesame12")) == (1, 1)
    assert "[image sha256:" in session.run.turns[0].prompt


def test_guards_refuse_a_call_and_limit_the_output_in_the_users_own_loop(model):
    model.brain, guards, history = retrying, replay.Guards("no-retry", "max-total-tokens=9000"), [GO]
    for _ in range(3):
        request = guards.prepare({"model": "qwen3", "messages": history, "tools": [failing]})
        [reply] = post(request | {"tools": [], "stream": False})
        history = [*history, reply["message"], *guards.run_tools(reply, failing)]
    assert ["instead: failing." in result for result in model.seen[-1].results] == [False, True]
    assert all(0 < seen.body["options"]["num_predict"] < 9000 for seen in model.seen)


CALLS = st.lists(st.just({"function": {"name": "read", "arguments": {}}}), max_size=2)
PIECES = st.fixed_dictionaries({"content": st.text("ab")}, optional={"thinking": st.text("ab"), "tool_calls": CALLS})


@given(st.lists(PIECES, min_size=1, max_size=5))
def test_however_a_reply_is_cut_it_is_one_reply(pieces):
    events = [Event(None, {"message": piece, "done": at == len(pieces)}) for at, piece in enumerate(pieces, 1)]
    stream = OLLAMA.stream
    reply = stream.assemble(events)
    assert reply["message"]["content"] == "".join(piece["content"] for piece in pieces)
    assert reply["message"].get("tool_calls", []) == [each for piece in pieces for each in piece.get("tool_calls", ())]
    assert stream.assemble([piece for event in events for piece in stream.split_off_text(event)]) == reply
    assert stream.assemble(stream.events(reply)) == reply
    assert stream.assemble(events[:-1]) is None


@pytest.mark.outside
def test_ollamas_client_streams_tool_calls_until_a_guard_stops_it(model, internet):
    command = f"-- {python_with(*CLIENTS)} {ROOT}/tests/agents/with_ollama.py {internet.serve(model)}"
    model.brain = stubborn
    stopped = harness.replay(f"record -o run.jsonl --guard spiral {command}", 3)
    assert "spiral stopped this run" in stopped.stdout
    assert results_of(replay.load("run.jsonl"))[0] == ("bad", "ERROR: try again")
    model.seen.clear()
    assert harness.replay(f"play run.jsonl --tools live {command}").stdout == stopped.stdout
    assert model.seen == []
