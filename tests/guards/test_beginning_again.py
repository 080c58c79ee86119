"""Agents that get no usable reply: an empty one, an overflow, or a stream that ends early."""

import http.client
import json
import os
import urllib.error
import urllib.request
from contextlib import suppress
from itertools import count

import anthropic
import openai
import pytest

import replay

from fake_model import failure, sse
from scripted_model import call, say
from talk import APIS, SCHEMA, agent, ask, client_for, parts_of, request_for, results_for, script
from text_agent import BASH, block, user

every_api = pytest.mark.parametrize("api", [*APIS, "gemini"])
SUMMARISER = "You shorten texts."
WORDS = ("alpha", "beta", "gamma", "delta", "kappa", "sigma", "omega")


def post(api, texts, system="Be brief.", stream=False):
    """The body of the answer to these messages from the user."""
    if api == "gemini":
        method = "streamGenerateContent?alt=sse&" if stream else "generateContent?"
        url = f"{os.environ['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/gemini-2.5-flash:{method}key=dummy"
        body = {
            "systemInstruction": {"parts": [{"text": system}]},
            "tools": [{"functionDeclarations": [{"name": "read", "parameters": SCHEMA}]}],
            "contents": [{"role": "user", "parts": [{"text": text}]} for text in texts],
        }
    else:
        path = {"anthropic": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}[api]
        url = os.environ["ANTHROPIC_BASE_URL" if api == "anthropic" else "OPENAI_BASE_URL"] + path
        body = request_for(api, list(map(user, texts)), system) | {"stream": stream}
    try:
        answer = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode()))
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.read().decode()


def nothing(seen):
    bare = json.dumps({"candidates": [{"content": {"role": "model"}, "finishReason": "STOP"}]}).encode()
    return (lambda handler: handler.answer(200, bare)) if seen.api == "gemini" else []


def stopped_run(guard, work):
    """Records until the guard stops the work, and checks that each kind of play agrees."""
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards=guard):
        got = work()
    for guards in ((), guard):
        with replay.play("run.jsonl", guards=guards, tools="live"):
            assert work() == got
    run = replay.load("run.jsonl")
    assert [(each.turn, each.action) for each in replay.actions(run, guard)] == [
        (each.turn, each.action) for each in run.actions
    ]
    assert len(run.conversations) == 1
    return run


@every_api
@pytest.mark.parametrize(("guard", "turns"), [("max-turns=10", 10), ("spiral", 4)])
@pytest.mark.parametrize("nudges", [0, 1])
def test_asking_again_after_an_empty_reply_is_one_conversation(model, api, guard, turns, nudges):
    def work():
        return next((n for n in range(25) if "[replay]" in post(api, ["Go.", *["Go."] * n * nudges])), None)

    model.brain = lambda seen: [say("\n")] if nudges else nothing(seen)
    run = stopped_run(guard, work)
    assert len(run.turns) == len(model.seen) == turns


@every_api
def test_samples_of_one_prompt_and_other_prompts_stay_apart(model, api):
    replies = iter([[say("Yes.")], [say("Yes.")], [], [say("Yes.")], [], [], [say("Yes.")]])
    model.brain = lambda seen: next(replies) or nothing(seen)
    with replay.record("run.jsonl", guards="max-turns=2") as session:
        for prompt in ("Go.", "Go.", "Go.", "Go.", "Go.", "One.", "Two."):
            post(api, [prompt])
    assert [turn.conversation for turn in session.run.turns] == [1, 2, 3, 3, 4, 5, 6]


def summaries():
    """Each in other words, as a real model's are."""
    return (f"The work is at {WORDS[n % 7]} and {WORDS[n // 7]}, and must go on." for n in count())


@every_api
@pytest.mark.parametrize("guard", ["max-turns=10", "spiral"])
@pytest.mark.parametrize("varies", [True, False])
def test_overflowing_again_after_each_summary_is_one_conversation(model, api, guard, varies):
    def work():
        task = "Read the book."
        for laps in range(20):
            answer = post(api, [task])
            answer = answer if "[replay]" in answer else post(api, [f"Summarise this:\n{task}"], SUMMARISER)
            if "[replay]" in answer:
                return laps
            task = answer[answer.index("The work is") :].partition('"')[0]
        return None

    texts = summaries() if varies else iter([next(summaries())] * 20)
    model.brain = lambda seen: [say(next(texts))] if seen.system == SUMMARISER else failure(400)
    assert len(stopped_run(guard, work).turns) <= 10


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("guard", ["max-turns=10", "spiral"])
def test_a_result_that_overflows_after_each_summary_is_one_conversation(model, api, guard):
    def work():
        history = [user("Read the book.")]
        with client_for(api) as client:
            for laps in range(40):
                try:
                    text, calls, echo = parts_of(api, ask(client, api, request_for(api, history)))
                    history += [*echo, *results_for(api, [(id_, "a vast page") for id_, _, _ in calls])]
                except (anthropic.BadRequestError, openai.BadRequestError):
                    question = request_for(api, [user(f"Summarise this:\n{history[0]}")], SUMMARISER)
                    text = parts_of(api, ask(client, api, question))[0]
                    history = [user(text)]
                if "[replay]" in text:
                    return laps
        return None

    def brain(seen):
        if seen.system == SUMMARISER:
            return [say(next(texts))]
        return failure(400) if "a vast page" in seen.results else [call("read", path="book")]

    texts, model.brain = summaries(), brain
    assert len(stopped_run(guard, work).turns) <= 12


def test_spiral_stops_one_call_that_leads_to_a_summary_each_time():
    referee = replay.Referee("spiral")
    with pytest.raises(replay.Stopped):  # noqa: PT012
        for _ in range(10):
            referee.before_turn("Summary of the conversation so far: the book is vast.")
            for asked, refusal in referee.judge([("read", {"path": "book"})]):
                if not refusal:
                    referee.result(asked, "a vast page")
            referee.before_turn("Shorten this.")
            referee.judge(text="The book is vast.")


def cut(text):
    def answer(handler):
        whole = handler.forms([say(text)])[0]
        whole["choices"][0]["finish_reason"] = "length"
        handler.answer(200, json.dumps(whole).encode())

    return answer


@pytest.mark.parametrize("overflow", [[], cut("I will")], ids=["empty", "cut"])
@pytest.mark.parametrize("guard", ["max-turns=10", "spiral"])
def test_an_overflow_may_be_a_reply(model, overflow, guard):
    def work():
        task = "Read the book."
        for laps in range(20):
            if "[replay]" in post("chat", [task]):
                return laps
            answer = json.loads(post("chat", [f"Summarise this:\n{task}"], SUMMARISER))
            if "[replay]" in (task := answer["choices"][0]["message"]["content"]):
                return laps
        return None

    texts = summaries()
    model.brain = lambda seen: [say(next(texts))] if seen.system == SUMMARISER else overflow
    assert len(stopped_run(guard, work).turns) <= 13


@pytest.mark.parametrize("reply", [[], cut("A summary of the conversation is")], ids=["empty", "cut"])
def test_a_batch_of_summaries_stays_apart_though_none_is_whole(model, reply):
    model.brain = lambda seen: reply
    with replay.record("run.jsonl", guards="max-turns=1") as session:
        for number in range(6):
            post("chat", [f"Summarise this:\ntext {number}"], SUMMARISER)
    assert len(session.run.conversations) == 6


def test_ones_own_loop_is_stopped_when_it_drops_each_reply_and_nudges():
    guards = replay.Guards("max-turns=3")
    with pytest.raises(replay.Stopped):  # noqa: PT012
        for nudges in range(6):
            guards.prepare(request_for("chat", [user("Go."), *[user("Go on.")] * nudges]))


def test_a_batch_of_summaries_stays_apart_though_some_fail(model):
    texts = summaries()
    model.brain = lambda seen: failure(400) if "long" in seen.prompts[0] else [say(next(texts))]
    with replay.record("run.jsonl", guards="max-turns=1") as session:
        for number in range(12):
            post("chat", [f"Summarise this:\n{'short' if number % 3 else 'long'} text {number}"], SUMMARISER)
    assert len(session.run.conversations) == 8


def test_a_summary_of_an_overflow_is_no_command_and_the_next_reply_is(model):
    def reply_to(text, system):
        with client_for("chat") as client:
            messages = [{"role": "system", "content": system}, user(text)]
            return client.chat.completions.create(model="m", messages=messages).choices[0].message.content

    replies = iter([failure(400), [say(f"We were about to list the files.\n{block('ls')}")], [say(block("pwd"))]])
    model.brain = lambda seen: next(replies)
    with replay.record("run.jsonl"):
        with suppress(openai.BadRequestError):
            reply_to("Go.", BASH)
        reply_to(reply_to("Summarise this: Go.", SUMMARISER), BASH)
    run = replay.load("run.jsonl")
    assert [(turn.conversation, list(map(str, turn.calls))) for turn in run.turns] == [
        (1, []),
        (1, ['bash(command="pwd")']),
    ]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("guard", ["max-turns=10", "spiral", "max-total-tokens=3000"])
@pytest.mark.parametrize("passes_reply", [True, False])
def test_ones_own_loop_is_stopped_when_it_keeps_asking_after_empty_replies(model, api, guard, passes_reply):
    model.brain, guards = lambda seen: [], replay.Guards(guard)
    with client_for(api) as client, pytest.raises(replay.Stopped):  # noqa: PT012
        for _ in range(60):
            reply = ask(client, api, guards.prepare(request_for(api, [user("Go.")])))
            if passes_reply:
                guards.run_tools(reply, print)
    assert len(model.seen) <= (3000 // 70 if "tokens" in guard else 12)


@pytest.mark.parametrize("guard", ["max-turns=10", "spiral"])
@pytest.mark.parametrize("tells", [True, False])
def test_ones_own_loop_is_stopped_when_it_keeps_overflowing(model, guard, tells):
    texts, guards, task = summaries(), replay.Guards(guard), "Read the book."
    model.brain = lambda seen: [say(next(texts))]
    with client_for("chat") as client, pytest.raises(replay.Stopped):  # noqa: PT012
        for _ in range(20):
            guards.prepare(request_for("chat", [user(task)]))
            if tells:
                guards.failed()
            reply = ask(client, "chat", guards.prepare(request_for("chat", [user(f"Summarise: {task}")], SUMMARISER)))
            guards.run_tools(reply, print)
            task = reply.choices[0].message.content
    assert len(model.seen) <= 10


def without_its_end(handler):
    """A call's whole stream, but for what closes the reply."""
    events = handler.forms([say("Reading. "), call("read", path="a")])[1]
    if handler.seen.api == "gemini":
        del events[-1]["candidates"][0]["finishReason"]
    else:
        del events[{"anthropic": -2, "chat": -3, "responses": -1}[handler.seen.api] :]
    handler.trickle(events)


@every_api
def test_under_a_guard_a_stream_that_ends_early_is_a_failure_with_no_call(model, api):
    model.brain = lambda seen: without_its_end
    with replay.record("run.jsonl", guards="spiral"), pytest.raises(http.client.IncompleteRead) as live:
        post(api, ["Go."], stream=True)
    assert b"ended before its reply was whole" in live.value.partial
    assert b"path" not in live.value.partial
    with replay.play("run.jsonl", tools="live"), pytest.raises(http.client.IncompleteRead):
        post(api, ["Go."], stream=True)
    with replay.record("bare.jsonl"):
        assert "path" in post(api, ["Go."], stream=True)


@pytest.mark.parametrize("api", APIS)
def test_an_sdk_raises_for_a_stream_that_ends_early_and_may_ask_again(model, api):
    model.brain = lambda seen: without_its_end if len(model.seen) == 1 else script("a")(seen)
    for session in (
        lambda: replay.record("run.jsonl", guards="spiral"),
        lambda: replay.play("run.jsonl", tools="live"),
    ):
        with session():
            with pytest.raises((anthropic.APIError, openai.APIError), match="ended before its reply was whole"):
                agent(api=api, stream=True)
            assert agent(api=api, stream=True)[-1][0] == "Done."


@every_api
def test_a_last_event_needs_no_blank_line(model, api):
    def brain(handler):
        content = b"".join(map(sse, handler.forms([call("read", path="a")])[1]))
        handler.answer(200, content.rstrip(), {"content-type": "text/event-stream"})

    model.brain = lambda seen: brain
    with replay.record("run.jsonl", guards="spiral") as session:
        assert "path" in post(api, ["Go."], stream=True)
    assert list(map(str, session.run.calls)) == ['read(path="a")']


@pytest.mark.parametrize("blanks", [{"id": "", "type": ""}, {"id": None, "index": None}, {}])
@pytest.mark.parametrize("first", [{}, {"id": "", "type": ""}, {"index": 0}])
def test_pieces_with_no_index_and_a_blank_id_add_to_the_last_call(model, blanks, first):
    def brain(handler):
        events = handler.forms([call("read", path="a long name"), call("list", path="b")])[1]
        for event in events[:-2]:
            for piece in event["choices"][0]["delta"].get("tool_calls", ()):
                del piece["index"]
                piece.update(first if "id" in piece else blanks)
        handler.trickle(events)

    model.brain = lambda seen: brain
    with replay.record("run.jsonl", guards="spiral") as session:
        post("chat", ["Go."], stream=True)
    assert list(map(str, session.run.calls)) == ['read(path="a long name")', 'list(path="b")']
