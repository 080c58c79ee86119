"""`withhold=true`: a tool whose refused call is made again cannot be called for one turn."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis import DIALECTS
from replay.errors import GuardError, UsageError

from harness import as_json, report
from provider_rules import thought_after
from scripted_model import call, say
from sessions import decisions, played
from talk import APIS, SCHEMA, agent, ask, client_for, every_way, failing, parts_of, request_for, stubborn

GUARD, TOOLS = "no-retry,withhold=true", ("read", "fetch")
RESCUE = [(2, "refuse"), (3, "refuse"), (3, "withhold")]
pytestmark = pytest.mark.filterwarnings("ignore:The recording has no workspace")


def offered(seen):
    return [tool.get("function", tool)["name"] for tool in seen.body["tools"]]


def blinkered(seen):
    """Reads "bad" for as long as it can, whatever it is told, and answers once it has fetched."""
    if any(name == "fetch" for name, _, _ in seen.steps) or len(seen.steps) > 5:
        return [say("Done.")]
    return [call("read", path="bad") if "read" in offered(seen) else call("fetch", path="copy")]


def record(model, brain=blinkered, guards=(GUARD,), path="run.jsonl", **options):
    model.brain = brain
    with replay.record(path, guards=guards) as session:
        return agent(**{"names": TOOLS} | options), session


def own_loop(guards, api, **setup):
    history = [{"role": "user", "content": "Go."}]
    with client_for(api) as client:
        while True:
            reply = ask(client, api, guards.prepare(request_for(api, history, names=TOOLS, **setup)))
            if not (results := guards.run_tools(reply, failing)):
                return
            history += [
                *parts_of(api, reply)[2],
                *([{"role": "user", "content": results}] if api == "anthropic" else results),
            ]


@every_way
def test_the_tool_is_away_for_one_turn_and_the_run_plays(model, api, stream):
    got, session = record(model, api=api, stream=stream)
    assert [offered(seen) for seen in model.seen] == [["read", "fetch"]] * 3 + [["fetch"], ["read", "fetch"]]
    assert decisions(session.actions) == RESCUE
    assert [[name for _, name, _ in calls] for _, calls in got] == [["read"], ["fetch"], []]
    for options in ({}, {"guards": [GUARD]}):
        again, play = played(options=options, api=api, stream=stream, names=TOOLS)
        assert (again, decisions(play.actions)) == (got, RESCUE)
        assert all(action.exact for action in play.actions)
    assert len(model.seen) == 5


@pytest.mark.parametrize(("api", "options"), [("ollama", {}), ("responses", {"held": True})], ids=["ollama", "held"])
def test_other_ways_to_ask(model, api, options):
    record(model, api=api, **options)
    assert [offered(seen) for seen in model.seen[2:]] == [["read", "fetch"], ["fetch"], ["read", "fetch"]]


@pytest.mark.parametrize("guard", ["spiral", "repeat=2"])
def test_each_loop_guard_withholds_before_it_stops(model, guard):
    got, session = record(model, guards=[f"{guard},withhold=true"])
    assert got[-1][0] == "Done."
    assert [action.action for action in session.actions][-3:] == ["refuse", "refuse", "withhold"]


def test_show_and_diff_tell_of_it(model):
    record(model)
    with pytest.raises(replay.Stopped):
        record(model, guards=["no-retry"], path="plain.jsonl")
    assert "withholds a tool: read cannot be called in the next turn." in " ".join(
        report("show run.jsonl").stdout.split()
    )
    assert [each["action"] for each in as_json(["play", "run.jsonl", "--guard", GUARD])["actions"]][-1] == "withhold"
    report("play run.jsonl -o copy.jsonl")
    report("diff run.jsonl copy.jsonl")
    assert "withh" in report("diff plain.jsonl run.jsonl", 1).stdout


@pytest.mark.parametrize(
    ("recorded_with", "options"), [(GUARD, {"at": 4}), ("no-retry", {"guards": [GUARD]})], ids=["at", "guard"]
)
@pytest.mark.parametrize("tools", ["live", "skip"])
def test_a_fork_goes_live_at_the_withheld_turn(model, recorded_with, options, tools):
    model.brain = lambda seen: [say("No.")] if len(seen.steps) == 3 else stubborn(seen)
    record(model, model.brain, [recorded_with])
    model.brain, model.seen[:] = blinkered, []
    with replay.fork("run.jsonl", output="fork.jsonl", tools=tools, **options):
        agent(names=TOOLS)
    assert [offered(seen) for seen in model.seen] == [["fetch"], ["read", "fetch"]]
    assert decisions(replay.load("fork.jsonl").actions) == RESCUE


def test_thinking_stays_valid_while_the_tool_is_away_and_after(model):
    def thinking(seen):
        return [thought_after(seen.body), *blinkered(seen)]

    settings = {"thinking": {"type": "adaptive"}}
    assert record(model, thinking, settings=settings)[0][-1][0] == "Done."
    own_loop(replay.Guards(GUARD), "anthropic", settings=settings)
    assert ["block_binding" in seen.body["thinking"] for seen in model.seen] == [False, False, False, True, True] * 2


@pytest.mark.parametrize(
    ("api", "options"),
    [
        ("anthropic", {"names": ["read"]}),
        ("anthropic", {"settings": {"tool_choice": {"type": "tool", "name": "read"}}}),
        ("chat", {"settings": {"tool_choice": {"type": "function", "function": {"name": "read"}}}}),
        ("responses", {"settings": {"tool_choice": {"type": "function", "name": "read"}}}),
    ],
    ids=["alone", "anthropic", "chat", "responses"],
)
def test_the_only_tool_that_can_be_called_stays(model, api, options):
    with pytest.raises(replay.Stopped):
        record(model, stubborn, api=api, **options)
    assert all("read" in offered(seen) for seen in model.seen)
    assert decisions(replay.load("run.jsonl").actions) == [(2, "refuse"), (3, "refuse"), (4, "refuse"), (4, "stop")]
    assert "fetch" not in model.seen[-1].results[-1]


@pytest.mark.parametrize("api", APIS)
def test_a_loop_on_the_sdk_decides_alike(model, api):
    model.brain, guards = blinkered, replay.Guards(GUARD)
    own_loop(guards, api)
    assert decisions(guards.actions) == RESCUE
    assert [offered(seen) for seen in model.seen[2:]] == [["read", "fetch"], ["fetch"], ["read", "fetch"]]


def read(path):
    raise AssertionError("the guards never call a tool by themselves")


def fetch(path):
    raise AssertionError("the guards never call a tool by themselves")


def test_tools_that_are_python_functions_stay_functions():
    def fourth_request(request, reply, field):
        guards, history = replay.Guards(GUARD), list(request[field])
        for _ in range(3):
            guards.prepare(request | {field: history})
            said = reply.get("message") or reply["candidates"][0]["content"]
            history = [*history, said, *guards.run_tools(reply, failing)]
        return guards.prepare(request | {field: history})

    asked = {"role": "assistant", "tool_calls": [{"function": {"name": "read", "arguments": {"path": "bad"}}}]}
    request = {"model": "qwen3", "messages": [{"role": "user", "content": "Go."}], "tools": [read, fetch]}
    assert fourth_request(request, {"done": True, "message": asked}, "messages")["tools"] == [fetch]

    asked = {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {"path": "bad"}}}]}
    request = {"model": "gemini-2.5-flash", "contents": [{"role": "user", "parts": [{"text": "Go."}]}]}
    request["config"] = {"tools": [read, fetch], "temperature": 0}
    calling = {"functionCallingConfig": {"mode": "VALIDATED", "allowedFunctionNames": ["fetch"]}}
    sent = fourth_request(request, {"candidates": [{"content": asked}]}, "contents")
    assert sent["config"] == request["config"] | {"tool_config": calling}


def judged(referee, *turns, tools=TOOLS):
    """Each turn is one call, as "name path". Gives the last one's refusal."""
    for name, path in map(str.split, turns):
        [(made, refusal)] = referee.judge([(name, {"path": path})], tools=tools)
        if not refusal:
            referee.result(made, "ERROR: try again" if path.startswith("bad") else "Fine.")
    return refusal


def test_a_call_of_the_withheld_tool_is_refused_for_that_turn_only():
    referee = replay.Referee(GUARD)
    judged(referee, "read bad", "read bad", "fetch a", "read bad")
    assert referee.withheld == ["read"]
    assert "read is withheld in this turn." in judged(referee, "read good")
    assert referee.withheld == []
    assert judged(referee, "read good") is None


def test_the_stop_waits_for_the_withheld_turn_and_no_longer():
    referee = replay.Referee(GUARD)
    judged(referee, "read bad1", "read bad2", "read bad1", "read bad2", "read bad1")
    assert referee.withheld == ["read"]
    with pytest.raises(replay.Stopped, match="last 4 turns"):
        judged(referee, "read bad2")
    assert referee.withheld == []


@given(
    st.lists(st.lists(st.tuples(st.sampled_from(TOOLS), st.sampled_from("ab")), min_size=1, max_size=3), max_size=12)
)
def test_a_tool_is_always_left_and_refusals_always_end_in_a_stop(replies):
    referee, refused_turns = replay.Referee(GUARD), 0
    for reply in replies:
        withheld = referee.withheld
        try:
            rulings = referee.judge([(name, {"path": path}) for name, path in reply], tools=TOOLS)
        except replay.Stopped:
            assert refused_turns >= 2
            return
        assert all(refusal for made, refusal in rulings if made.name in withheld)
        assert len(referee.withheld) < len(TOOLS)
        assert not set(withheld) & set(referee.withheld)
        refused_turns = refused_turns + 1 if all(refusal for _, refusal in rulings) else 0
        assert refused_turns <= 3
        for made in (made for made, refusal in rulings if not refusal):
            referee.result(made, "ERROR: try again")


def test_a_host_that_cannot_withhold_says_so():
    assert "cannot run in Claude Code: a hook cannot change the tools" in " ".join(
        report(["guard-hook", "--settings", "--guard", GUARD], 2).output.split()
    )
    with pytest.raises(GuardError, match="cannot run in OpenAI Agents"):
        replay.openai_agents.guards(GUARD)
    with pytest.raises(GuardError, match="must know the agent's tools"):
        judged(replay.Referee(GUARD), "read a", tools=None)
    with pytest.raises(UsageError, match="a list of names"):
        judged(replay.Referee(GUARD), "read a", tools="read")


@pytest.mark.parametrize(
    ("guard", "problem"),
    [("max-calls,withhold=true", "only spiral, no-retry and repeat"), ("spiral,withhold=1", "true or false")],
)
def test_a_wrong_option_is_explained(guard, problem):
    with pytest.raises(GuardError, match=problem):
        replay.Referee(guard)


# What each API is sent

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
GO = [{"role": "user", "content": "Go."}]


def changes(api, body, server=None):
    before = json.dumps(body)
    sent, beta = DIALECTS[api].withholding(body, {"read"}, server)
    assert json.dumps(body) == before
    return {name: value for name, value in sent.items() if value != body.get(name)} | ({"beta": beta} if beta else {})


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_openai_gets_allowed_tools_and_a_server_that_copies_it_does_not(mode):
    chat, responses = (request_for(api, GO, names=TOOLS, settings={"tool_choice": mode}) for api in APIS[1:])
    allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": "fetch"}}]}
    assert changes("chat", chat, OPENAI) == {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
    allowed = {"type": "allowed_tools", "mode": mode, "tools": [{"type": "function", "name": "fetch"}]}
    assert changes("responses", responses, OPENAI) == {"tool_choice": allowed}
    assert changes("chat", chat, "http://127.0.0.1:8080/v1") == {"tools": chat["tools"][1:]}


def test_the_agents_own_allowed_tools_only_get_fewer():
    listed = [{"type": "function", "name": name} for name in TOOLS]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": listed}
    body = request_for("responses", GO, names=(*TOOLS, "delete"), settings={"tool_choice": choice})
    assert changes("responses", body) == {"tool_choice": choice | {"tools": listed[1:]}}
    assert changes("responses", body | {"tool_choice": choice | {"tools": listed[:1]}}) == {}


def test_a_tool_is_cut_from_a_namespace_in_the_history():
    tools = [{"type": "function", "name": name} for name in TOOLS]

    def history(tools):
        group = {"type": "namespace", "name": "files", "tools": tools}
        return [{"type": "additional_tools", "role": "developer", "tools": [group]}, *GO]

    assert changes("responses", {"model": "m", "input": history(tools)}, OPENAI) == {"input": history(tools[1:])}


def test_claude_is_told_of_a_removal_where_it_takes_one():
    body = request_for("anthropic", GO, model="claude-opus-5", names=TOOLS)
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}}
    told = {
        "messages": [*GO, {"role": "system", "content": [removal]}],
        "beta": "mid-conversation-tool-changes-2026-07-01",
    }
    assert changes("anthropic", body, ANTHROPIC) == told
    assert changes("anthropic", body | {"model": "claude-haiku-4-5"}, ANTHROPIC) == {"tools": body["tools"][1:]}
    body["tools"][1]["defer_loading"] = True
    assert changes("anthropic", body, ANTHROPIC) == {}


@pytest.mark.parametrize(("mode", "sent"), [(None, "VALIDATED"), ("AUTO", "VALIDATED"), ("ANY", "ANY"), ("NONE", None)])
def test_gemini_gets_allowed_function_names(mode, sent):
    tools = [{"function_declarations": [{"name": name} for name in TOOLS]}, {"googleSearch": {}}]
    body = {"contents": [], "tools": tools, "tool_config": {"function_calling_config": {"mode": mode}}}
    restricted = {"toolConfig": {"functionCallingConfig": {"mode": sent, "allowedFunctionNames": ["fetch"]}}}
    assert changes("gemini", body) == (restricted if sent else {})


def test_converse_gets_fewer_tools():
    first, second = ({"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in TOOLS)
    config = {"tools": [first, {"cachePoint": {"type": "default"}}, second], "toolChoice": {"any": {}}}
    assert changes("converse", {"messages": [], "toolConfig": config}) == {"toolConfig": config | {"tools": [second]}}
    assert (
        changes("converse", {"messages": [], "toolConfig": config | {"toolChoice": {"tool": {"name": "read"}}}}) == {}
    )
