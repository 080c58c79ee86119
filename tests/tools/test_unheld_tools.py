"""What a play does about calls that no hook holds: the sandbox, a refusal, or what the user has allowed."""

import json
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import replay as library
from replay.runner.agent_kinds import may_be_python
from replay.runner.sandbox import Obstacle

from harness import ROOT, message_list, replay, report
from scripted_model import call, say
from sessions import as_if_sandboxed, recorded
from talk import agent, failing, script
from text_agent import BASH, FAILURE, assistant, block, reply_to, text_agent, user

MAILING = f"{sys.executable} {ROOT / 'tests' / 'agents' / 'mailing.py'}"


def making(*turns):
    """A brain that makes one of these calls in each turn, and then answers."""
    return lambda seen: [turns[len(seen.steps)]] if len(seen.steps) < len(turns) else [say("Done.")]


def differed(session):
    return [(each.turn, each.differed) for each in sorted(session._outcome.stood)]


@pytest.fixture
def outbox(model, tmp_path, monkeypatch):
    model.brain = making(call("read", path="a"), call("send", to="ann"), call("send", to="bob"))
    monkeypatch.setenv("OUTBOX", str(tmp_path / "outbox"))
    return tmp_path / "outbox"


@pytest.fixture
def no_sandbox(monkeypatch):
    monkeypatch.setattr("replay.runner.sandbox.obstacle", lambda: Obstacle("this is a test", "Try another machine."))


@pytest.fixture
def posts(monkeypatch):
    got = []

    class Mail(BaseHTTPRequestHandler):
        def do_GET(self):
            got.append(self.path)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Mail) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("MAIL_URL", f"http://127.0.0.1:{server.server_port}/mail")
        yield got
        server.shutdown()


# In the sandbox


@pytest.mark.outside
def test_with_one_tool_hooked_and_another_not_no_mail_is_sent_again(outbox, posts):
    replay(f"record -o runs/run.jsonl --hook read -- {MAILING}")
    said = " ".join(replay(f"play runs/run.jsonl -- {MAILING}").stderr.split())
    assert "Played 4 of 4 turns, with 2 recorded results in place of the agent's own." in said
    assert "send (2). 2 of 2 results differed, first in turn 2." in said
    assert "exactly" not in said

    (row,) = json.loads(replay(f"play runs --json -- {MAILING}").stdout)["runs"]
    assert row["sandbox"]["differed"] == [{"turn": 2, "tool": "send"}, {"turn": 3, "tool": "send"}]
    assert row["sandbox"]["files"] == [str(outbox)]
    assert [address.split(":")[0] for address in row["sandbox"]["addresses"]] == ["127.0.0.1"]

    compared = json.loads(replay(f"play runs/run.jsonl --json --tools sandbox -- {MAILING}", 1).stdout)
    assert 'the result of send(to="ann") changed' in compared["error"]
    assert str(outbox.with_suffix(".reads")) in compared["sandbox"]["files"]
    assert (outbox.read_text(), outbox.with_suffix(".reads").read_text(), len(posts)) == ("ann\nbob\n", "a\n", 2)


@pytest.mark.parametrize(
    "way",
    [{"api": api} for api in ("anthropic", "chat", "responses", "ollama")]
    + [{"api": "responses", "held": True}, {"api": "anthropic", "trim": 4}],
    ids=lambda way: "-".join(map(str, way.values())),
)
def test_recorded_results_stand_and_guards_see_them(model, way):
    brain = iter(["a b", "c", "a", ""])
    got = recorded(
        model, lambda seen: [call("read", path=path) for path in next(brain).split()] or [say("Done.")], **way
    )
    with as_if_sandboxed(allow="read", guards="no-retry", output="again.jsonl") as session:
        assert agent(lambda name, args: "the text of b" if args["path"] == "b" else "ERROR: no network", **way) == got
    assert sorted(differed(session)) == [(1, False), (1, True), (2, True), (3, True)]
    assert not session.actions
    assert "no network" not in Path("again.jsonl").read_text()


def test_any_other_difference_still_ends_a_sandboxed_play(model):
    recorded(model, script("a", "b"))
    with pytest.raises(library.Diverged, match=r"messages\[1\]") as raised, as_if_sandboxed(allow="read"):
        agent(lambda name, args: "ERROR: no network", trim=2)
    assert raised.value.turn == 3


def test_the_recorded_result_stands_for_a_call_in_text(model):
    replies = iter([block("one"), block("two"), "Done."])
    model.brain = lambda seen: [say(next(replies))]
    with library.record("run.jsonl"):
        text_agent(BASH)
    with as_if_sandboxed(allow="bash") as session:
        assert text_agent(BASH, answer=lambda command: FAILURE if command == "one" else "Blocked.") == ["one", "two"]
    assert differed(session) == [(1, False), (2, True)]
    assert [each.result for each in session.run.calls] == [FAILURE, FAILURE]


def test_the_recorded_result_stands_in_a_scratchpad(model):
    def react(outputs):
        pad = "Use this format:\nAction: a tool\nAction Input: its input\nObservation: its result\nGo.\n"
        while "Action" in (text := reply_to([user(pad)], "Be brief.")[0]):
            pad += f"{text}\nObservation: {outputs.pop(0)}\nThought:"

    replies = iter(["Action: search\nAction Input: cats", "Action: search\nAction Input: dogs", "Final Answer: no"])
    model.brain = lambda seen: [say(next(replies))]
    with library.record("run.jsonl"):
        react(["many cats", "few dogs"])
    with as_if_sandboxed(allow="search") as session:
        react(["no network at all", "few dogs"])
    assert differed(session) == [(1, True), (2, False)]


def acting_on_text(output, keeps_history):
    history = [user("Go.")]
    while (text := reply_to(history, "Fix it.")[0]).startswith("RUN: "):
        subprocess.run(text.split()[1:], check=True)
        history = [*history, assistant(text), user(output)] if keeps_history else [user(f"{text} gave {output}")]


@pytest.mark.parametrize("keeps_history", [True, False])
def test_an_agent_that_runs_commands_which_are_not_read_as_calls(model, keeps_history):
    replies = iter(["RUN: touch one", "RUN: touch two", "Done."])
    model.brain = lambda seen: [say(next(replies))]
    with library.record("run.jsonl"):
        acting_on_text("done", keeps_history)
    with pytest.raises(library.ReplayError, match=r"again: the program touch.*allow=\['touch'\]"):
        library.play("run.jsonl").__enter__()
    with as_if_sandboxed(allow="touch") as session:
        acting_on_text("blocked", keeps_history)
    assert differed(session) == [(1, True), (2, True)]


def test_an_older_recording_that_may_have_acted_is_refused_unless_it_is_chat(model):
    def chat():
        history = [user("Go.")]
        for _ in range(5):
            history += [assistant(reply_to(history, "Be kind.")[0]), user("Go on.")]

    model.brain = lambda seen: [say("Hello.")]
    with library.record("run.jsonl"):
        chat()
    run = library.load("run.jsonl")
    run = replace(run, entries=(*run.entries[:-1], run.entries[-1]._replace(watched=False)))
    with pytest.raises(library.ReplayError, match=r'does with the model\'s text.*text_calls="none"'):
        library.play(run).__enter__()
    with library.play(run, text_calls="none"):
        chat()


# With no sandbox


@pytest.mark.slow
def test_a_refusal_names_the_tools_and_the_ways_out_and_nothing_runs(outbox, no_sandbox):
    replay(f"record -o run.jsonl --hook read -- {MAILING}")
    refused = report(f"play run.jsonl --allow sned -- {MAILING}", 2).stderr
    assert (
        "would run them again: send (2 calls). Nothing was run, since there is no sandbox: this is a test." in refused
    )
    for way_out in ("Try another machine.", "--hook NAME", "--allow 'send'", "--tools live", "--allow 'sned' names no"):
        assert way_out in refused
    assert "--hook" not in report("play run.jsonl -- touch ran", 2).stderr
    assert "replay does not start the agent" in report("play run.jsonl --port 9", 2).stderr
    assert "cannot be had, because this is a test" in report(f"play run.jsonl --tools sandbox -- {MAILING}", 2).stderr
    assert outbox.read_text() == "ann\nbob\n"
    assert not Path("ran").exists()

    assert "exactly as recorded" in replay(f"play run.jsonl --allow send --allow read -- {MAILING}").stderr
    assert (outbox.read_text(), outbox.with_suffix(".reads").read_text()) == ("ann\nbob\n" * 2, "a\n")


def test_a_folder_warns_only_of_a_name_that_no_run_has(no_sandbox):
    Path("runs").mkdir()
    message_list([[("read", {}, "ok")]], "runs/a.json")
    message_list([[("send", {}, "ok")]], "runs/b.json")
    warned = report("play runs --allow read --allow sned -- true", 2).stderr
    assert "'sned' names no tool or program of any run" in warned
    assert "'read'" not in warned


def test_python_and_pytest_are_refused_in_their_own_words(model, pytester, no_sandbox):
    recorded(model, script("a"), path=pytester.path / "run.jsonl")
    with pytest.raises(library.ReplayError, match=r"in this process.*hooks=NAME.*give allow=\['read'\]") as raised:
        library.play("run.jsonl").__enter__()
    assert "--" not in str(raised.value)
    pytester.makepyfile(
        """
        import pytest
        from talk import agent

        @pytest.mark.replay("run.jsonl")
        def test_refused():
            agent()

        @pytest.mark.replay("run.jsonl", allow="read")
        def test_allowed():
            agent()
        """
    )
    pytester.runpytest_inprocess().assert_outcomes(passed=1, errors=1)


@pytest.mark.parametrize(
    ("last", "turns", "is_refused"),
    [
        (call("read", path="b"), 2, False),
        (call("final_answer", answer="b"), 2, False),
        (call("made_up", path="bad"), 3, False),
        (call("send", to="ann"), 2, True),
    ],
    ids=["a held tool's last call", "a final answer", "a tool that is not there", "a last call that may have run"],
)
def test_calls_that_need_no_tool_need_no_sandbox(model, last, turns, is_refused):
    ran = []

    @library.tool
    def read(path):
        ran.append(path)
        return "ok"

    def run_tool(name, args):
        return read(**args) if args == {"path": "a"} else failing(name, args)

    recorded(model, making(call("read", path="a"), last), run_tool=run_tool, turns=turns)
    if is_refused:
        with pytest.raises(library.ReplayError, match=r"again: send \(1 call\)"):
            library.play("run.jsonl").__enter__()
    else:
        with library.play("run.jsonl"):
            agent(run_tool, turns=turns)
    assert ran == ["a"]


@pytest.mark.parametrize(("hook", "sent"), [("run_tool", []), ("fetch", None), ("note", ["ann"])])
def test_a_hook_that_the_recording_lacks_is_checked_as_the_play_goes(model, hook, sent):
    mails = []

    def fetch(path):
        return "ok"

    def note(name):
        """It takes a name, as a function that runs every tool would."""

    def run_tool(name, args):
        return fetch(**args) if name == "read" else mails.append(args["to"]) or "sent"

    turns = [call("send", to="ann"), call("send", to="bob"), call("read", path="a")]
    recorded(model, making(*turns), run_tool=run_tool)
    mails.clear()
    session = library.play("run.jsonl", hooks={"run_tool": run_tool, "fetch": fetch, "note": note}[hook])
    if sent == []:
        with session:
            agent(run_tool)
    else:
        with (
            pytest.raises(library.ReplayError, match="with no hooked" if sent else "does not seem to run send"),
            session,
        ):
            agent(run_tool)
    assert mails == (sent or [])


@pytest.mark.parametrize(
    ("command", "is_python"),
    [
        ("python3.12 agent.py", True),
        ("uv run agent", True),
        ("./run.sh", True),
        ("node agent.mjs", False),
        ("node /home/python/agent.mjs", False),
    ],
)
def test_a_hook_is_offered_only_where_python_runs(command, is_python):
    Path("run.sh").write_text("#!/bin/sh\nexec python -m agent\n")
    assert may_be_python(command.split()) == is_python
