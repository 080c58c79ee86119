"""What coding agents vary, with a stand-in that speaks as Claude Code does. The real ones are `outside`."""

from contextlib import nullcontext
from pathlib import Path

import pytest

import replay

from harness import KEY, as_json, report
from scripted_model import say
from talk import agent, ask, client_for, parts_of, request_for, results_for, script

pytestmark = pytest.mark.filterwarnings("ignore:The recording has no workspace=")
SIGN = "You are a Claude agent, built on Anthropic's Claude Agent SDK."
FILLER = "Be brief. " * 30
NOTICE = "[SYSTEM NOTIFICATION - NOT USER INPUT]\n<task-notification>\n<task-id>b1</task-id>\n</task-notification>"


@pytest.fixture(autouse=True)
def brain(model):
    reads = script("a", "b", "c")
    model.brain = lambda seen: reads(seen) if seen.body.get("tools") else [say("A title")]


def one_call(day="01", sign=SIGN, task="Go.", ending="", tool="read", **settings):
    system = f"{sign} Today's date is 2026-03-{day}. {FILLER}{ending}"
    request = request_for("anthropic", [{"role": "user", "content": task}], system)
    request["tools"][0]["name"] = tool
    with client_for("anthropic") as client:
        ask(client, "anthropic", request | {"metadata": {"user_id": f"session {day}"}} | settings)


def title(about="Go."):
    request = request_for("anthropic", [{"role": "user", "content": about}], f"{SIGN} You are naming a coding session.")
    del request["tools"]
    with client_for("anthropic") as client:
        return ask(client, "anthropic", request).content[0].text


def task():
    agent(system=SIGN)


def record(path, *steps):
    with replay.record(path):
        for step in steps:
            step()


def test_a_coding_agents_date_and_session_are_no_difference():
    record("a.jsonl", one_call)
    record("b.jsonl", lambda: one_call("02"))
    with replay.play("a.jsonl", tools="live") as played:
        one_call("02")
    assert len(played.run.turns) == 1
    assert as_json("diff a.jsonl b.jsonl")["same"]


def test_the_order_of_gemini_clis_skills_is_no_difference():
    def with_skills(*names):
        listed = "".join(f"  <skill>\n    <name>{name}</name>\n  </skill>\n" for name in names)
        tool = {
            "name": "activate_skill",
            "description": f"Activates a specialized agent skill by name (Available: {', '.join(names)}).",
            "input_schema": {"type": "object", "properties": {"name": {"enum": list(names)}}},
        }
        ending = f"<available_skills>\n{listed}</available_skills>"
        one_call(sign="You are Gemini CLI.", ending=ending, tools=[tool])

    record("a.jsonl", lambda: with_skills("review", "deploy"))
    record("b.jsonl", lambda: with_skills("deploy", "review"))
    with replay.play("a.jsonl", tools="live"):
        with_skills("deploy", "review")
    assert as_json("diff a.jsonl b.jsonl")["same"]
    with pytest.raises(replay.Diverged, match="activate_skill"), replay.play("a.jsonl", tools="live"):
        with_skills("deploy", "publish")


def test_an_ordinary_agents_date_is_a_difference():
    record("a.jsonl", lambda: one_call(sign="You help."))
    record("b.jsonl", lambda: one_call("02", sign="You help.", metadata={"user_id": "session 01"}))
    with pytest.raises(replay.Diverged, match="It looks like a date"), replay.play("a.jsonl", tools="live"):
        one_call("02", sign="You help.", metadata={"user_id": "session 01"})
    assert as_json("diff a.jsonl b.jsonl", 1)["kind"] == "prompt"


@pytest.mark.parametrize(
    ("change", "kind", "shown"),
    [
        ({"task": "Go by 2026-03-02."}, "prompt", "Go by 2026-03-02."),
        ({"tool": "view"}, "tools", "view"),
        ({"ending": "Use tabs."}, "prompt", "Use tabs."),
        ({"max_tokens": 77}, "settings", "77"),
    ],
    ids=["task", "tool", "system prompt", "setting"],
)
def test_a_real_change_to_a_coding_agent_is_what_is_shown(change, kind, shown):
    record("a.jsonl", lambda: one_call(task="Go by 2026-03-01."))
    change = {"task": "Go by 2026-03-01."} | change
    record("b.jsonl", lambda: one_call("02", **change))
    with pytest.raises(replay.Diverged, match=shown), replay.play("a.jsonl", tools="live"):
        one_call("02", **change)
    assert {each["kind"] for each in as_json("diff a.jsonl b.jsonl", 1)["differences"]} == {kind}


def test_an_excerpt_shows_what_remains_after_ignore():
    record("a.jsonl", lambda: one_call(sign="You help.", ending="Use spaces."))
    record("b.jsonl", lambda: one_call("02", sign="You help.", ending="Use tabs."))
    ignore = r"03-\d\d|session.*"
    with pytest.raises(replay.Diverged) as raised, replay.play("a.jsonl", tools="live", ignore=ignore):
        one_call("02", sign="You help.", ending="Use tabs.")
    printed = report(["diff", "a.jsonl", "b.jsonl", "--ignore", ignore, "--html", "diff.html"], 1).stdout
    for text in (str(raised.value), printed):
        assert "Use spaces." in text
        assert "Use tabs." in text
    assert "&lt;masked&gt;" in Path("diff.html").read_text()


def test_masking_a_part_of_a_secret_does_not_show_the_rest():
    record("a.jsonl", lambda: one_call(task="Use key 1 now."))
    with pytest.raises(replay.Diverged) as raised, replay.play("a.jsonl", tools="live", ignore=r"key|\d"):
        one_call(task=f"Use {KEY} 2 now.")
    assert "must-not-be-stored" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "diverges"), [(NOTICE, False), (f"{NOTICE}\n\nUse tabs.", True)], ids=["alone", "more"]
)
def test_a_notice_may_come_at_another_turn(text, diverges):
    def run(notices):
        history = [{"role": "user", "content": "Go."}]
        with client_for("anthropic") as client:
            for turn in (1, 2, 3):
                _, calls, echo = parts_of(
                    "anthropic", ask(client, "anthropic", request_for("anthropic", history, SIGN))
                )
                history += [*echo, *results_for("anthropic", [(calls[0][0], "text")])]
                history += [{"role": "system", "content": notices[turn]}] if turn in notices else []

    record("a.jsonl", lambda: run({2: NOTICE}))
    with pytest.raises(replay.Diverged) if diverges else nullcontext(), replay.play("a.jsonl", tools="live"):
        run({1: text})


@pytest.mark.parametrize(
    ("before", "after", "diverges"),
    [("", NOTICE, False), (NOTICE, "", False), ("", "Go on.", True), ("Go on.", "", True)],
    ids=["new notice", "no notice", "new message", "no message"],
)
def test_a_notice_after_the_last_reply_may_come_or_not(model, before, after, diverges):
    def run(text):
        history = [{"role": "user", "content": "Go."}]
        with client_for("anthropic") as client:
            _, _, echo = parts_of("anthropic", ask(client, "anthropic", request_for("anthropic", history, SIGN)))
            if text:
                history += [*echo, {"role": "user", "content": text}]
                assert ask(client, "anthropic", request_for("anthropic", history, SIGN)).content[0].text == "Done."

    model.brain = script()
    record("a.jsonl", lambda: run(before))
    with pytest.raises(replay.Diverged) if diverges else nullcontext(), replay.play("a.jsonl", tools="live"):
        run(after)


@pytest.mark.parametrize(
    "steps",
    [(task, title), (task,), (title, task, title), (lambda: title("Other words."), task)],
    ids=["later", "missing", "twice", "in other words"],
)
def test_a_call_for_a_title_may_vary(model, steps):
    record("a.jsonl", title, task)
    record("b.jsonl", *steps)
    model.seen.clear()
    with replay.play("a.jsonl", tools="live") as played:
        answers = [step() for step in steps]
    assert answers == [None if step is task else "A title" for step in steps]
    assert (len(played.run.turns), model.seen) == (5, [])
    assert as_json("diff a.jsonl b.jsonl")["same"]


def test_a_title_that_was_never_recorded_fails_alone():
    record("a.jsonl", task)
    with replay.play("a.jsonl", tools="live") as played:
        with pytest.raises(Exception, match="no answer to this side call"):
            title()
        task()
    assert len(played.run.turns) == 4


def test_a_title_is_no_excuse_for_leaving_out_the_task():
    record("a.jsonl", title, task)
    with pytest.raises(replay.Diverged, match="ended after 1 of"), replay.play("a.jsonl", tools="live"):
        title()


@pytest.mark.parametrize("steps", [(title, task), (task, title), (task,)], ids=["first", "last", "missing"])
def test_a_fork_pays_for_no_title_that_it_has(model, steps):
    record("a.jsonl", title, task)
    model.seen.clear()
    with replay.fork("a.jsonl", output="fork.jsonl", at=4, tools="skip") as fork:
        for step in steps:
            step()
    assert [len(seen.steps) for seen in model.seen] == [2, 3]
    assert len(fork.run.turns) == 5


def test_a_fork_at_the_turn_of_a_title_joins_the_task(model):
    ran = []

    def tool(name, args):
        ran.append(args["path"])
        return title() if ran == ["a"] else "text"

    record("a.jsonl", lambda: agent(tool, system=SIGN))
    assert replay.load("a.jsonl").turns[1].text == "A title"
    with replay.fork("a.jsonl", output="fork.jsonl", at=2, tools="skip"):
        agent(tool, system=SIGN)
    assert "".join(ran) == "abc" + "bc"


ROUTES_FIRST = f"""
import json, os, subprocess, sys, urllib.request

def ask(system, text):
    body = dict(model="scripted", max_tokens=9, system=system, messages=[dict(role="user", content=text)])
    urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode()).read()

ask("Choose a model.", "Which?")
subprocess.run(["git", "--version"])
ask({SIGN!r}, sys.argv[1])
"""


@pytest.mark.outside
def test_a_task_that_follows_a_side_call_and_a_program_is_not_taken_for_that_programs_result():
    Path("agent.py").write_text(ROUTES_FIRST)
    as_json("record -o a.jsonl -- python agent.py Go.")
    assert as_json("play a.jsonl -- python agent.py Go.")["sandbox"]
    assert "Stop." in str(as_json("play a.jsonl -- python agent.py Stop.", 1))
