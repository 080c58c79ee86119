"""What follows a refused call must keep to each provider's rules, which are in support/provider_rules.py."""

import json

import anthropic
import openai
import pytest

import replay

from fake_model import failure
from provider_replies import GO, changing, paths
from provider_rules import thought_after
from scripted_model import call, message, say
from talk import agent, ask, client_for, request_for, results_for, retrying


def test_a_hidden_turn_keeps_its_container_and_toolset(model):
    def from_code(reply):
        if len(model.seen) == 2:
            reply["container"] = {"id": "box", "expires_at": "2030-01-01T00:00:00Z"}
            reply["content"][-1] |= {"caller": {"type": "code_execution_20250825"}, "toolset_name": "files"}

    model.brain = changing(retrying, from_code)
    with replay.record("run.jsonl", guards="no-retry"):
        assert agent()[-1][0] == "Done."
    assert model.seen[2].body["container"] == "box"


def test_a_refusal_names_the_program_that_made_the_call(model):
    def from_program(reply):
        if len(model.seen) == 2:
            reply["output"][-1]["caller"] = {"type": "program", "caller_id": "p"}

    model.brain = changing(retrying, from_program)
    with replay.record("run.jsonl", guards="no-retry"):
        assert agent(api="responses")[-1][0] == "Done."


@pytest.mark.parametrize("kind", ["apply_patch_call", "shell_call"])
def test_the_agent_gets_its_own_tool_call_from_a_reply_whose_functions_are_refused(model, kind):
    def and_a_local_call(reply):
        if len(model.seen) == 2:
            reply["output"].append({"type": kind, "id": "local", "call_id": "c", "status": "completed"})

    def run():
        history, kinds = [GO], []
        with client_for("responses") as client:
            while calls := [
                item
                for item in client.responses.create(**request_for("responses", history)).output
                if item.type != "message"
            ]:
                kinds += [item.type for item in calls]
                outputs = [{"type": f"{c.type}_output", "call_id": c.call_id, "output": "ERROR"} for c in calls]
                history += [*calls, *outputs]
        return kinds

    model.brain = changing(retrying, and_a_local_call)
    with replay.record("run.jsonl", guards="no-retry"):
        assert run() == ["function_call", kind, "function_call"]
    assert paths(model.seen[-1]) == ["bad", "bad", "other"]
    with replay.play("run.jsonl", tools="live"):
        assert run() == ["function_call", kind, "function_call"]


@pytest.mark.parametrize("kind", ["shell_call", "clock_call"])
def test_the_output_of_a_hosted_tool_does_not_split_its_reply(model, kind):
    def and_a_hosted_call(reply):
        ids = {"id": f"h{len(model.seen)}", "call_id": f"c{len(model.seen)}"}
        hosted = {"type": kind, "environment": {"type": "container_reference", "container_id": "box"}}
        reply["output"] += [
            hosted | ids,
            {"type": f"{kind}_output", "output": [] if kind == "shell_call" else "noon"} | ids,
        ]

    model.brain = changing(retrying, and_a_hosted_call)
    with replay.record("run.jsonl", guards="no-retry") as session:
        assert len(agent(api="responses")) == 3
    assert len(session.run.conversations) == 1
    assert paths(model.seen[-1]) == ["bad", "bad", "other"]
    assert not any(each.runs_locally for turn in session.run.turns for each in turn.server_calls)


def overloaded(times):
    """`retrying`, but the call after the hidden turn fails so many times."""
    left = [failure(529, {"retry-after-ms": "1"})] * times
    return lambda seen: left.pop() if len(seen.steps) == 2 and left else retrying(seen)


def test_a_failure_behind_a_stream_that_has_begun_is_retried_twice(model):
    model.brain = overloaded(2)
    with replay.record("run.jsonl", guards="no-retry"):
        got = agent(stream=True)
    assert (got[-1][0], len(model.seen)) == ("Done.", 6)
    with replay.play("run.jsonl", tools="live", output="again.jsonl"):
        assert agent(stream=True) == got
    with replay.play("again.jsonl", tools="live"):
        assert agent(stream=True) == got


def test_a_third_failure_behind_a_stream_reaches_the_agent(model):
    model.brain = overloaded(3)
    with replay.record("run.jsonl", guards="no-retry"), pytest.raises(anthropic.APIError, match="trouble 529"):
        agent(stream=True)
    assert len(model.seen) == 5
    with replay.play("run.jsonl", tools="live"), pytest.raises(anthropic.APIError, match="trouble 529"):
        agent(stream=True)


@pytest.mark.parametrize("ends_in_text", [False, True])
@pytest.mark.parametrize("merges", [False, True])
def test_the_pieces_of_a_paused_reply_stay_whole(model, merges, ends_in_text):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    second = [say("Found.")] if ends_in_text else [call("read", path="bad"), call("read", path="a")]
    before = [[call("read", path="bad")], [call("read", path="bad")]]
    replies = iter([*before, [say("Searching."), search], [found, *second], [say("Done.")]])

    def pausing(handler):
        reply = message(next(replies), 1)
        reply |= {"stop_reason": "pause_turn"} if reply["content"][-1] == search else {}
        handler.answer(200, json.dumps(reply).encode())

    model.brain, history = lambda seen: pausing, [GO]
    with replay.record("run.jsonl", guards="no-retry") as session, client_for("anthropic") as client:
        for _ in range(4):
            reply = client.messages.create(**request_for("anthropic", history))
            first = history.pop()["content"] if merges and history[-1]["role"] == "assistant" else []
            history.append({"role": "assistant", "content": [*first, *reply.content]})
            if answers := [(block.id, "ERROR") for block in reply.content if block.type == "tool_use"]:
                history += results_for("anthropic", answers)
            elif reply.stop_reason != "pause_turn":
                history.append({"role": "user", "content": "Go on."})
    assert len(session.run.conversations) == 1
    assert paths(model.seen[-1]) == ["bad", "bad", *([] if ends_in_text else ["bad", "a"])]
    assert json.dumps(model.seen[-1].body).count("Searching.") == 1


@pytest.mark.filterwarnings("ignore:.*compact, which the guards cannot judge")
@pytest.mark.parametrize("endpoint", ["count_tokens", "compact", "input_tokens"])
def test_other_endpoints_get_the_history_that_the_model_had(model, endpoint):
    api = "anthropic" if endpoint == "count_tokens" else "responses"

    def run():
        history = [GO]
        with client_for(api) as client:
            for result in ("ERROR", "fine"):
                reply = ask(client, api, request_for(api, history))
                if api == "anthropic":
                    history += [{"role": "assistant", "content": reply.content}]
                    history += results_for(api, [(reply.content[-1].id, result)])
                else:
                    history += [*reply.output, *results_for(api, [(reply.output[-1].call_id, result)])]
            if api == "anthropic":
                return client.messages.count_tokens(
                    **{name: value for name, value in request_for(api, history).items() if name != "max_tokens"}
                ).input_tokens
            method = client.responses.compact if endpoint == "compact" else client.responses.input_tokens.count
            return method(model="m", input=history).input_tokens

    model.brain = lambda seen: [thought_after(seen.body), *retrying(seen)]
    with replay.record("run.jsonl", guards="no-retry"):
        counted = run()
    assert paths(model.read_elsewhere[0]) == ["bad", "bad", "other"]
    with replay.play("run.jsonl", tools="live"):
        assert run() == counted


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_an_error_event_behind_a_hidden_turn_reaches_the_agent(model, api):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "trouble in the stream"}}
    model.brain = lambda seen: (lambda handler: handler.trickle([error])) if len(seen.steps) == 2 else retrying(seen)
    with replay.record("run.jsonl", guards="no-retry"), pytest.raises((anthropic.APIError, openai.APIError)) as raised:
        agent(api=api, stream=True)
    assert "trouble in the stream" in str(raised.value)


def test_a_failure_behind_a_stream_is_not_retried_when_the_server_says_not_to(model):
    model.brain = lambda seen: failure(529, {"x-should-retry": "false"}) if len(seen.steps) == 2 else retrying(seen)
    with replay.record("run.jsonl", guards="no-retry"), pytest.raises(anthropic.APIError, match="trouble 529"):
        agent(stream=True)
    assert len(model.seen) == 3


def test_a_connection_that_breaks_behind_a_stream_is_tried_again(model):
    left = [lambda handler: setattr(handler, "close_connection", True)]
    model.brain = lambda seen: left.pop() if len(seen.steps) == 2 and left else retrying(seen)
    with replay.record("run.jsonl", guards="no-retry"):
        assert agent(stream=True)[-1][0] == "Done."
    assert not left
