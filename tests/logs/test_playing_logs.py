"""A log or a trace, played to the user's own agent, becomes a cassette and a test."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.commands.pasted_test import _literal
from replay.engine.log_matching import is_respelt

import bedrock_agent
from environments import FRAMEWORKS, INSTRUMENTED, python_with
from harness import HOSTILE, ROOT, edit, message_list, refusal
from harness import replay as run_replay
from talk import SCHEMA, agent, ask, both_ways, client_for, every_way, request_for, retrying

pytestmark = pytest.mark.filterwarnings("ignore:Not compared with the log", "ignore:The play ends here")
BAD, GOOD = ("read", {"path": "bad"}, "ERROR: try again"), ("read", {"path": "good"}, "some text")
SPIRAL = [[GOOD, BAD], [BAD], [BAD], "Done."]
TOOL = {"name": "read", "description": "Read a file.", "input_schema": SCHEMA}


def run_tool(name, args):
    raise AssertionError("a tool ran")


def log(turns=SPIRAL, without=0, **settings):
    """A list of Anthropic messages, which lacks its last few."""
    messages = json.loads(Path(message_list(turns)).read_text())
    Path("log.json").write_text(json.dumps({**settings, "messages": messages[: len(messages) - without]}))
    return "log.json"


def played(path, options=(), tool=run_tool, **agents_own):
    with replay.play(path, hooks=run_tool, **dict(options)) as session:
        got = agent(tool, **agents_own)
    return got, session


def steps(run):
    return [(turn.text, [(call.name, call.args, call.result) for call in turn.calls]) for turn in run.turns]


def check_round_trip(path, **agents_own):
    got, _ = played(path, {"output": "bug.jsonl"}, **agents_own)
    assert steps(replay.load("bug.jsonl")) == steps(replay.load(path))
    assert played("bug.jsonl", **agents_own)[0] == got
    return got


@every_way
def test_the_agent_gets_the_log_in_its_own_api_and_the_cassette_plays_exactly(api, stream):
    got = check_round_trip(log(system="Be brief.", tools=[TOOL]), api=api, stream=stream)
    assert [len(calls) for _, calls in got] == [2, 1, 1, 0]
    assert got[-1][0] == "Done."
    with pytest.raises(replay.Diverged, match="the model changed"):
        played("bug.jsonl", api=api, stream=stream, model="another")


@both_ways
def test_ollama_needs_no_ids(stream):
    check_round_trip(log(), api="ollama", stream=stream)


@pytest.mark.parametrize("way", [{"held": True}, {"refer": True}, {"trim": 2}], ids=["server", "references", "trimmed"])
def test_the_history_may_be_kept_in_any_way(way):
    check_round_trip(log([[GOOD], [BAD], [BAD], "Done."]), api="responses", **way)


def test_ids_that_repeat_are_made_unique():
    path = log()
    edit(path, "call_1_0", "call_2_0")
    ids = [call[0] for _, calls in check_round_trip(path) for call in calls]
    assert len(set(ids)) == 4


@pytest.mark.parametrize(
    ("settings", "agents_own", "reason"),
    [
        ({}, {"prompt": "Go. Now."}, "turn 1: the task changed"),
        ({"system": "Be kind."}, {}, "the system prompt changed"),
        ({"tools": [TOOL, {**TOOL, "name": "mail"}]}, {}, "the tool mail was removed"),
        ({"tools": [{**TOOL, "description": "Other."}]}, {}, "the description of the tool read changed"),
        ({"tools": [{**TOOL, "input_schema": {"properties": {"file": {}}}}]}, {}, "read changed, at parameters"),
        ({}, {"turns": 2}, "ended after 2 of the recording's 4 turns"),
        ({}, {"tool": lambda *call: run_tool(*call) + "!"}, r'turn 1: the result of read\(path="good"\) changed'),
    ],
    ids=["task", "system", "tools", "description", "parameters", "early", "result"],
)
def test_what_the_log_holds_is_compared(settings, agents_own, reason):
    with pytest.raises(replay.Diverged, match=reason):
        played(log(**settings), api="chat", **agents_own)


def test_masks_apply():
    path = log(system="Be kind.")
    played(path, {"ignore_fields": "system", "ignore": r"Go\.|Run\."}, prompt="Run.")


def test_what_the_log_lacks_is_named():
    with pytest.warns(UserWarning, match="Not compared with the log: the system prompt; the tool definitions; the mod"):
        played(log())


def test_a_question_beyond_a_finished_log_is_a_divergence():
    with pytest.raises(replay.Diverged, match="a model call that the log lacks"), replay.play(log(), hooks=run_tool):
        [agent(run_tool) for _ in range(2)]


def test_a_tool_that_nothing_holds_is_refused_before_the_agent_starts():
    with pytest.raises(replay.ReplayError, match=r"no hook holds.*read \(4 calls\)"), replay.play(log()):
        raise AssertionError("the block ran")


@pytest.mark.parametrize("name", ["submit", "mail"])
def test_a_call_that_a_cassette_would_trust_is_not_trusted_in_a_log(name):
    path = log([[(name, {}, "Error: down")]], without=name == "submit", tools=[TOOL])
    with pytest.raises(replay.ReplayError, match="no hook holds"), replay.play(path):
        raise AssertionError("the block ran")


@pytest.mark.parametrize(("without", "replies"), [(0, 4), (1, 3)], ids=["after its results", "in a call"])
def test_a_log_that_breaks_off_ends_the_play_there(without, replies):
    path = log(SPIRAL[:3], without)
    for _ in range(2):  # the second replaces the first
        with pytest.warns(UserWarning, match="the log breaks off after 3 turns"):
            got, _ = played(path, {"output": "bug.jsonl", "force": True})
    assert len(got) == replies
    assert "The recording ends here" in got[-1][0]
    assert not list(Path().glob("*.failed.jsonl"))
    assert played("bug.jsonl")[0] == got
    assert played("bug.jsonl", {"guards": "repeat=9", "expect": "quiet"})[0] == got
    played("bug.jsonl", {"guards": "no-retry", "expect": "acts"})
    played("bug.jsonl", {"expect": "ends-early"}, turns=2)


def test_an_agent_may_end_where_the_log_does():
    _, session = played(log(SPIRAL[:3]), turns=3)
    assert session.run.stop is None


def test_guards_see_a_failure_that_only_the_log_marks():
    path = log([[("read", {"path": "x"}, "nope")]] * 2 + ["Done."])
    edit(path, '"content": "nope"', '"content": "nope", "is_error": true')
    played(path, {"output": "bug.jsonl"}, api="chat")
    for source in (path, "bug.jsonl"):
        _, session = played(source, {"guards": "no-retry", "expect": "acts"}, api="chat")
        assert session.actions[0].turn == 2


def test_the_cassette_of_a_play_that_a_guard_ended_plays_with_that_guard():
    options = {"guards": "no-retry", "expect": "acts"}
    got, _ = played(log(), options | {"output": "bug.jsonl"})
    assert played("bug.jsonl", options)[0] == got


@pytest.mark.parametrize("wrap", [json.dumps, "<r>{}</r>".format], ids=["as JSON", "in tags"])
def test_an_agent_may_wrap_its_results(wrap):
    path = log([[("read", {"path": "x"}, wrap("text"))], "Done."])
    check_round_trip(path, tool=lambda *call: wrap(run_tool(*call)))


def test_a_request_that_is_no_model_call_gets_an_error():
    import anthropic

    def counting():
        with client_for("anthropic") as client, pytest.raises(anthropic.BadRequestError):
            client.messages.count_tokens(model="m", messages=[])
        agent()

    with pytest.warns(UserWarning, match="A log has only model calls"), replay.play(log(["Done."])):
        counting()


def declared(name, args) -> dict:
    raise AssertionError("a tool ran")


def written(name, args):
    return {"made": "now"}


def as_text(name, args):
    return json.dumps(written(name, args))


@pytest.mark.parametrize("spell", [json.dumps, str])
@pytest.mark.parametrize("hook", [declared, written, run_tool, as_text])
def test_a_held_function_gives_data_where_its_code_or_its_caller_shows_that(hook, spell):
    def tool(name, args):
        if hook is run_tool:
            result = run_tool(name, args)
            assert result["ok"] is False
            return spell(result)
        values.append(hook(name, args))
        return values[-1] if hook is as_text else spell(values[-1])

    values, path = [], log([[("read", {"path": "x"}, spell({"ok": False}))], "Done."])
    for source, output in ((path, "bug.jsonl"), ("bug.jsonl", None)):
        with replay.play(source, hooks=hook, output=output):
            agent(tool)
    assert values == {run_tool: [], as_text: [spell({"ok": False})] * 2}.get(hook, [{"ok": False}] * 2)


def test_later_messages_of_the_user_are_compared():
    def chat(second):
        history = [{"role": "user", "content": "Go."}]
        with replay.play(log(["One.", "Two."])), client_for("chat") as client:
            history += [ask(client, "chat", request_for("chat", history)).choices[0].message]
            return ask(client, "chat", request_for("chat", [*history, {"role": "user", "content": second}]))

    assert chat("Go on.").choices[0].message.content == "Two."
    with pytest.raises(replay.Diverged, match="turn 2: the user's message changed"):
        chat("Stop.")


def in_the_sandbox(path, **options):
    """The engine's side of a sandboxed play, which needs no namespaces."""
    session = replay.play(path, allow=["read", "bash"], **options)
    session._plan = session._plan._replace(sandboxed=True)
    return session


@pytest.mark.filterwarnings("ignore:allow=")
@pytest.mark.parametrize("api", ["anthropic", "chat", "responses", "ollama"])
@pytest.mark.slow
@pytest.mark.parametrize("turns", [SPIRAL, SPIRAL[:3]], ids=["whole", "broken off"])
def test_in_the_sandbox_the_logged_results_stand(api, turns):
    for source, output in ((log(turns), "bug.jsonl"), ("bug.jsonl", None)):
        with in_the_sandbox(source, output=output) as session:
            agent(lambda *call, said=source: f"no network for {said}", api)
        assert steps(session.run) == steps(replay.load("log.json"))


@pytest.mark.filterwarnings("ignore:allow=")
@both_ways
@pytest.mark.slow
@pytest.mark.parametrize("loop", [bedrock_agent.converse, bedrock_agent.claude])
def test_bedrocks_clients_take_the_replies(loop, stream):
    for source, output in ((log([[GOOD], [BAD], "Done."], tools=[{"name": "read"}]), "bug.jsonl"), ("bug.jsonl", None)):
        with in_the_sandbox(source, output=output) as session, bedrock_agent.CLIENTS:
            loop("https://bedrock.test", stream)
        assert steps(session.run) == steps(replay.load("log.json"))


@pytest.mark.filterwarnings("ignore:allow=")
@pytest.mark.parametrize("is_held", [True, False], ids=["hook", "sandbox"])
def test_an_agent_that_writes_its_calls_in_text(is_held):
    said = ["Go.", "```bash\nls\n```", "Observation: a.txt", "```bash\ncat a.txt\n```", "Observation: hello", "Done."]
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]
    Path("log.json").write_text(json.dumps(messages))

    def bash(command):
        return "something else"

    for source, output in (("log.json", "bug.jsonl"), ("bug.jsonl", None)):
        opened = replay.play(source, output=output, hooks=bash) if is_held else in_the_sandbox(source, output=output)
        with opened as session, client_for("chat") as client:
            history = messages[:1]
            while "bash" in (
                text := client.chat.completions.create(model="m", messages=history).choices[0].message.content
            ):
                told = f"Observation: {bash(text.splitlines()[1])}"
                history += [{"role": "assistant", "content": text}, {"role": "user", "content": told}]
        assert [call.result for call in session.run.calls] == said[2::2]


@pytest.mark.parametrize("is_held", [True, False], ids=["held", "run"])
def test_a_subagents_conversation_is_played_unless_its_tool_is_held(is_held):
    def tool(name, args):
        if name == "ask" and not is_held:
            return agent(tool, prompt=args["question"])[-1][0]
        return run_tool(name, args)

    path = ROOT / "tests" / "samples" / "langchain" / "runs.jsonl"
    options = {"ignore_fields": ["system", "tools"], "allow": "ask", "output": "bug.jsonl"}
    _, session = played(path, options, tool)
    assert len(session.run.conversations) == (1 if is_held else 2)
    assert steps(played("bug.jsonl", {"allow": "ask"}, tool)[1].run) == steps(session.run)


def test_a_log_with_no_reply_is_refused():
    with pytest.raises(replay.UsageError, match="has no reply of a model"):
        played(log([]))


def test_the_cassette_can_be_forked_with_the_agent(model):
    model.brain = retrying
    played(log([[BAD], [BAD], [BAD], "Done."]), {"output": "bug.jsonl"})
    with replay.fork("bug.jsonl", guards="no-retry", hooks=run_tool) as session:
        agent(lambda name, args: run_tool(name, args) if args["path"] == "bad" else "some text")
    assert [call.args["path"] for call in session.run.calls] == ["bad", "bad", "other"]


def test_with_no_agent_there_is_no_cassette():
    assert "-o needs your agent" in refusal(f"play {log()} -o bug.jsonl")


@pytest.mark.slow
@given(st.recursive(st.integers() | st.text(), lambda inner: st.dictionaries(st.text(), inner, min_size=2)))
def test_a_result_is_the_same_in_any_spelling(value):
    value = {"a": value, "b": True}
    for spelt in (
        json.dumps(value, indent=1),
        json.dumps(json.dumps(value)),
        json.dumps({"result": value}),
        str(value),
    ):
        assert is_respelt(json.dumps(value), spelt)
    assert not is_respelt(json.dumps(value), json.dumps(value | {"b": 1}))


@given(st.text() | st.sampled_from([HOSTILE, "a'b", "a\\'", "\"'\\"]))
def test_any_text_stays_text_in_the_printed_test(text):
    spelt = _literal(text)
    assert spelt.isascii()
    assert spelt.isprintable()
    assert eval(spelt) == text


# The command

MAILING = """
import sys
from pathlib import Path

from talk import agent


def run_tool(name, args):
    Path("sent").write_text("a side effect")
    return "Sent."


agent(run_tool, api="chat", prompt=sys.argv[-1], turns=int(Path("patience").read_text()))
print("The agent is done.")
"""


def passes(test, status=0):
    Path("test_bug.py").write_text(test)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "test_bug.py"], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "held", [["--hook", "run_tool"], pytest.param([], marks=pytest.mark.outside)], ids=["hook", "sandbox"]
)
def test_the_printed_test_passes_as_it_is_and_fails_when_the_agent_changes(held):
    Path("agent.py").write_text(MAILING)
    Path("patience").write_text("9")
    output, command = "a \"b'ug\\.jsonl", ["python", "agent.py", HOSTILE, "{task}"]
    done = run_replay(["play", log(), "-o", output, *held, "--", *command])
    assert "Played 4 of 4 turns" in done.stderr
    assert "Not compared with the log: the system prompt" in done.stderr
    assert "\x1b" not in done.stdout
    assert steps(replay.load(output)) == steps(replay.load("log.json"))
    assert "1 passed" in passes(done.stdout)

    Path("patience").write_text("2")
    with pytest.raises(replay.Diverged, match="ended after 2"):
        replay.play_command(output, command)
    assert len(replay.play_command(output, command, expect="ends-early").run.turns) == 2
    edit("agent.py", 'print("The agent is done.")', "sys.exit(3)")
    with pytest.raises(replay.ReplayError, match="exit status was 3 and not 0"):
        replay.play_command(output, command, expect="ends-early")
    assert not Path("sent").exists()


@pytest.mark.slow
def test_a_play_that_diverges_prints_no_test():
    Path("agent.py").write_text(MAILING)
    Path("patience").write_text("9")
    done = run_replay(f"play {log()} -o bug.jsonl --hook run_tool -- python agent.py Other.", status=1)
    assert "Diverged at turn 1: the task changed" in done.stderr
    assert done.stdout == ""
    assert not Path("bug.jsonl").exists()


@pytest.mark.outside
def test_a_real_instrumentations_trace_is_a_passing_test_of_a_guard_in_two_commands(model):
    model.brain = retrying
    agent_command = [python_with(*INSTRUMENTED), ROOT / "tests" / "agents" / "traced.py", "pydantic_ai"]
    subprocess.run(agent_command, check=True)
    Path("otlp.json").rename("trace.json")
    model.brain = None  # any call would fail

    test = run_replay(["play", "trace.json", "-o", "bug.jsonl", "--guard", "no-retry", "--", *agent_command]).stdout
    assert "1 passed" in passes(test)

    assert 'expect="acts"' in test
    assert steps(replay.load("bug.jsonl")) == steps(replay.load("trace.json"))
    with pytest.raises(replay.ReplayError, match="a guard was expected to act"):
        replay.play_command("bug.jsonl", agent_command, guards="repeat=9", expect="acts")


@pytest.mark.outside
def test_a_program_that_the_agent_starts_beside_its_tools_stays_in_the_sandbox():
    Path("agent.py").write_text(f"{MAILING}\nimport os\nos.system('touch pushed')")
    Path("patience").write_text("9")
    command = ["python", "agent.py", "{task}"]
    replay.play_command(log(), command, hooks="run_tool", output="bug.jsonl")
    replay.play_command("bug.jsonl", command)
    assert not Path("pushed").exists()


@pytest.mark.outside
@pytest.mark.parametrize("way", ["plain", "stream"])
def test_a_frameworks_tools_are_held_and_geminis_sdk_takes_the_replies(way):
    command = [python_with(*FRAMEWORKS), ROOT / "tests" / "agents" / "with_genai.py", "gemini-2.5-flash", way]
    done = run_replay(["play", log(system="Be brief.", tools=[TOOL]), "-o", "bug.jsonl", "--", *command])
    assert "Done." in done.stderr
    assert "ran bad" not in done.stderr
    assert steps(replay.play_command("bug.jsonl", command).run) == steps(replay.load("log.json"))
