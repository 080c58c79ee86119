"""Agents that write their calls in the text of a reply."""

import gzip
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis.text_calls import NOTATIONS, OwnNotation
from replay.importers.messages import export

from harness import DATA, ROOT, as_json, edit, needs_data, refusal, report
from scripted_model import say
from talk import every_way
from text_agent import BASH, FAILURE, REACT, assistant, block, history_of, text_agent, until_refused, user

CODE = "Write Python between <code> and </code>. It is answered by 'Observation:'."
CHAT = "You are a helpful assistant. Put commands in ```bash blocks."


def shell(command):
    return "no such file"


def log(system, *texts):
    messages = [{"role": "system", "content": system}, user("Go.")]
    messages += [(user if at % 2 else assistant)(text) for at, text in enumerate(texts)]
    Path("log.json").write_text(json.dumps(messages))
    return "log.json"


@every_way
def test_a_refused_call_in_text_is_hidden_and_the_refusal_is_the_next_message(model, api, stream):
    model.brain = until_refused(lambda command: [say(block(command))])
    with replay.record("run.jsonl", guards=["spiral"]):
        assert text_agent(api=api, stream=stream) == ["bad", "bad", "other"]
    told = [json.dumps(message) for message in history_of(model.seen[-1])]
    assert [message["role"] for message in history_of(model.seen[-1])] == ["user", *["assistant", "user"] * 4]
    assert "[Note: bash has failed in this way before" in told[4]
    assert "this call was refused" in told[6]
    run = replay.load("run.jsonl")
    assert [(each.args["command"], each.refused) for each in run.calls] == [
        *[("bad", False)] * 2,
        ("bad", True),
        ("other", False),
    ]
    assert [turn.prompt for turn in run.turns] == ["Go.", None, None, None, None]
    assert replay.actions(run, "spiral") == list(run.actions)
    with replay.play("run.jsonl", guards=["spiral"], tools="live"):
        assert text_agent(api=api, stream=stream) == ["bad", "bad", "other"]


def test_a_fork_goes_live_where_a_guard_acts_on_a_call_in_text(model):
    model.brain = until_refused(lambda command: [say(block(command))])
    with replay.record("run.jsonl"):
        assert len(text_agent()) == 7
    with pytest.raises(replay.ReplayError, match="would run them again"), replay.play("run.jsonl"):
        text_agent()
    model.brain = until_refused(lambda command: [say(block(command))])
    with replay.fork("run.jsonl", output="fork.jsonl", guards=["repeat=2"], tools="live"):
        assert text_agent() == ["bad", "bad", "other"]
    assert "turn 3: a guard acted" in report("diff run.jsonl fork.jsonl", 1).output


def test_a_divergence_names_the_call_in_text_whose_result_changed(model):
    model.brain = until_refused(lambda command: [say(block(command))], tries=1)
    with replay.record("run.jsonl"):
        text_agent()
    with pytest.raises(replay.Diverged, match=r"result of bash\(.*\) changed"), replay.play("run.jsonl", tools="live"):
        text_agent(answer=str)


def test_a_hook_first_named_at_play_says_why_it_doubles_the_agents_words(model):
    model.brain = until_refused(lambda command: [say(block(command))], tries=1)
    with replay.record("run.jsonl"):
        text_agent(answer=lambda command: f"Observation: {shell(command)}")
    with (
        pytest.warns(match="record again with the hook"),
        pytest.raises(replay.Diverged),
        replay.play("run.jsonl", hooks=[shell]),
    ):
        text_agent(answer=lambda command: f"Observation: {shell(command)}")


def test_an_export_keeps_calls_in_text_as_text():
    report(["import", log(BASH, block("ls"), "a"), "-o", "out"])
    run = replay.load("out/log.jsonl")
    assert export(replace(run, entries=())) == [user("Go."), assistant(block("ls")), user("a")]


def test_a_harness_is_known_by_its_answer_and_guards_count_its_first_call(model):
    model.brain = until_refused(lambda command: [say(block(command))])
    with replay.record("run.jsonl", guards=["repeat=2"]):
        assert text_agent(system="Fix it.") == ["bad", "bad", "other"]
    run = replay.load("run.jsonl")
    assert run.calls[0].result == FAILURE
    assert replay.actions(run, "repeat=2") == list(run.actions)


@pytest.mark.parametrize(
    ("system", "text", "name", "args"),
    [
        (BASH, block("ls -l"), "bash", {"command": "ls -l"}),
        ("Write a ```bash block, and I will give you its output.", block("ls"), "bash", {"command": "ls"}),
        (BASH, "```bash\r\nls\r\n```", "bash", {"command": "ls"}),
        ("Use <mswea_bash_command>.", "<mswea_bash_command>ls</mswea_bash_command>", "bash", {"command": "ls"}),
        (BASH, "Not\n```sh\npwd\n```\nbut\n```bash\nls\n```", "bash", {"command": "ls"}),
        (CODE, "Thought: so.\n<code>\nprint(1)\n", "python_interpreter", {"code": "print(1)"}),
        (CODE, "<code>a</code> and <code>b</code>", "python_interpreter", {"code": "a\n\nb"}),
        (CODE, "```py\nprint(1)\n```", "python_interpreter", {"code": "print(1)"}),
        (CODE, '{"thought": "So.", "code": "print(1)"}', "python_interpreter", {"code": "print(1)"}),
        (REACT, "Thought: so.\nAction: search\nAction Input: cats", "search", {"input": "cats"}),
        (REACT, 'Action: Web Search\nAction Input: {"q": 1}\nObservation: made up', "Web Search", {"q": 1}),
        (REACT, "Thought 2: so.\nAction 2: Search[cats]", "Search", {"input": "cats"}),
        (REACT, "Action: wikipedia: France\nPAUSE", "wikipedia", {"input": "France"}),
        (REACT, 'Action:\n```json\n{"action": "add", "action_input": {"a": 1}}\n```', "add", {"a": 1}),
    ],
)
def test_a_call_is_found_in_each_notation(system, text, name, args):
    (turn,) = as_json(["show", log(system, text, "the result")])["turns"]
    assert [(each["name"], each["args"], each["result"]) for each in turn["calls"]] == [(name, args, "the result")]


@pytest.mark.parametrize(
    ("system", "text", "answer"),
    [
        (CHAT, block("ls"), "Thanks. And hidden files?"),
        (CHAT, block("ls"), "Error: it says command not found"),
        ("Write HTML.", "Use <code>ls</code>.", "Shorter."),
        ("Take minutes.", "Action: Bob: send the invoice", "Thanks."),
        (BASH, block("ls") + "\n" + block("pwd"), "Please give exactly one action."),
        (REACT, "Action: Finish[42]", "Thanks."),
        (REACT, 'Action:\n```\n{"action": "Final Answer", "action_input": "42"}\n```', "Thanks."),
    ],
)
def test_text_that_only_looks_like_a_call_is_none(system, text, answer):
    run = replay.load(log(system, text, answer, "Done."))
    assert run.calls == []
    assert run.turns[1].prompt == answer


@given(st.lists(st.sampled_from(["```", "bash", "\n", "<code>", "Action:", " Input:", "{", "}", "[", "]", "x", '"'])))
def test_any_text_gives_a_named_call_or_none(pieces):
    for notation in (*NOTATIONS, OwnNotation(r"(?P<name>x*)(\{.*)?")):
        found = notation.read("".join(pieces))
        assert found is None or (isinstance(found[0], str) and isinstance(found[1], dict))


@given(st.text("abc $'\n", min_size=1).map(str.strip).filter(bool))
def test_a_command_comes_out_as_it_went_in(command):
    assert OwnNotation("<run>(?P<command>.*?)</run>").read(f"So.\n<run>{command}</run>") == (
        "action",
        {"command": command},
    )
    assert [found[1] for each in NOTATIONS if (found := each.read(block(command)))] == [{"command": command}]


OWN_WAY = {"system": "Fix it.", "pattern": "RUN cat (.*)", "answer": lambda command: "no luck"}


@pytest.fixture
def recorded_with_patterns(model):
    model.brain = until_refused(lambda command: [say(f"RUN cat {command}\nThat is all.")], tries=3)
    with replay.record("run.jsonl", text_calls=r"^RUN (?P<name>\w+) (?P<path>.*)$", error_pattern="luck"):
        text_agent(**OWN_WAY)


def test_show_play_and_backtest_use_the_patterns_of_the_recording(recorded_with_patterns):
    assert 'cat(path="bad") FAILED no luck' in report("show run.jsonl").output
    assert as_json("play run.jsonl --guard no-retry")["actions"][0]["turn"] == 2
    assert as_json("backtest run.jsonl --guard no-retry")["results"][0]["first_turn"] == 2


def test_a_pattern_that_is_given_outranks_the_recordings(recorded_with_patterns):
    assert as_json("play run.jsonl --guard no-retry --error-pattern other")["actions"] == []


def test_a_fork_keeps_the_patterns_of_its_parent(model, recorded_with_patterns):
    model.brain = until_refused(lambda command: [say(f"RUN cat {command}")])
    with replay.fork("run.jsonl", output="fork.jsonl", guards=["no-retry"], tools="live"):
        assert text_agent(**OWN_WAY) == ["bad", "other"]
    assert [each.failed for each in replay.load("fork.jsonl").calls] == [True] * 3


@pytest.mark.parametrize(
    ("act", "tries", "options", "warns"),
    [
        (block, 1, {}, True),
        (str, 4, {}, True),
        (str, 1, {}, False),
        (block, 1, {"text_calls": "none"}, False),
        (block, 1, {"tools": "live"}, False),
    ],
)
def test_a_play_says_that_it_may_have_run_calls_that_it_cannot_see(model, recwarn, act, tries, options, warns):
    model.brain = until_refused(lambda command: [say(act(command))], tries)
    unknown = {"system": "Fix it.", "pattern": "bad", "answer": lambda command: "no luck"}
    with replay.record("run.jsonl", text_calls=options.get("text_calls")):
        text_agent(**unknown)
    with replay.play("run.jsonl", tools=options.get("tools")):
        assert len(text_agent(**unknown)) == tries
    assert any("it did so again" in str(each.message) for each in recwarn) == warns


def test_a_run_with_no_call_says_so():
    path = log("Fix it.", *["RUN ls", "nothing"] * 6)
    assert "No tool call was seen in 6 turns" in report(["show", path]).output


def test_every_command_takes_a_pattern_for_calls_in_a_log():
    path = log("Fix it.", *["RUN ls", "nothing"] * 9)
    assert "Spiral: " in report(["show", path, "--text-calls", "RUN (.*)"]).output
    assert as_json(["backtest", path, "--guard", "repeat", "--text-calls", "RUN (.*)"])["results"][0]["first_turn"] == 4
    report(["import", path, "-o", "out", "--text-calls", "RUN (.*)"])
    assert [each.result for each in replay.load("out/log.jsonl").calls] == ["nothing"] * 9
    report(["diff", path, "out/log.jsonl", "--text-calls", "RUN (.*)"])


def test_calls_in_text_can_be_turned_off():
    assert replay.load(log(BASH, block("ls"), "a"), text_calls="none").calls == []


def test_a_pattern_that_is_no_regular_expression_is_refused():
    assert "no regular expression" in refusal(["show", log("Fix it.", "RUN ls", "nothing"), "--text-calls", "("])


@pytest.mark.parametrize("option", ["text_calls", "error_pattern"])
@pytest.mark.parametrize(
    ("pattern", "cause"), [("(a|aa)+$", "takes too long"), ("(a{9999}){9999}", "over the limit"), ("(", "no regular")]
)
def test_a_remembered_pattern_cannot_hang_a_reader(model, monkeypatch, option, pattern, cause):
    monkeypatch.setattr("replay.model.patterns.SPARE_SECONDS", 0.05)
    model.brain = until_refused(lambda command: [say(block("a" * 80 + "!"))], tries=1)
    with replay.record("run.jsonl", **{option: "PATTERN"}):
        text_agent(answer=str)
    edit("run.jsonl", "PATTERN", pattern)
    assert re.search(f"run.jsonl, line 1: .*{cause}", refusal("show run.jsonl"))


def test_a_cassette_of_format_1_plays_with_its_calls_in_text(model):
    path = ROOT / "tests" / "samples" / "text-format-1.jsonl"
    with pytest.raises(replay.ReplayError, match="would run them again"), replay.play(path):
        text_agent()
    with replay.play(path, tools="live") as session:
        assert len(text_agent()) == 7
    assert (len(session.run.calls), model.seen) == (7, [])


@needs_data
def test_failures_in_real_runs_of_mini_swe_agent_are_found_from_the_text_alone():
    for path in sorted((DATA / "coding" / "swebench-mini").glob("*.gz"))[::30]:
        messages = json.loads(gzip.decompress(path.read_bytes()))["messages"]
        Path("log.json").write_text(json.dumps([{key: each[key] for key in ("role", "content")} for each in messages]))
        statuses = [re.match(r"<returncode>(-?\d+)", str(each["content"])) for each in messages]
        ran = [each for each in replay.load("log.json").calls if (each.result or "").startswith("<returncode>")]
        assert [each.went_wrong for each in ran] == [status[1] != "0" for status in statuses if status]
