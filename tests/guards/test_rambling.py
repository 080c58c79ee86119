"""A reply that repeats itself up to the output limit, and long honest replies that are cut off too."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis.anthropic import AnthropicStream
from replay.guards.rambling import Rambles
from replay.model.turns import ToolCall, Turn

from harness import ROOT, as_json, report

LINE = "Let me open the file now.\n"
DOUBTS = ["Wait, that is not right.", "Let me check the import again.", "Hmm, maybe it is the path.", "No, I saw that."]
PARAGRAPH = " ".join(f"The {thing} may be wrong, so I should look at the {thing} once more." for thing in "abcdefghij")


def cut(text):
    return text[:-9]


def lines(pattern, count=300):
    return cut("".join(pattern.format(n=n, square=n * n) for n in range(1, count + 1)))


def shuffled(choices, between):
    return cut(between.join(random.Random(1).choices(choices, k=400)))


RAMBLES = {
    "a line": (cut(LINE * 400), "Let me open the file now."),
    "cut at a line's end": (LINE * 400, "Let me open the file now."),
    "CRLF": (cut(LINE.replace("\n", "\r\n") * 400), "Let me open the file now."),
    "a low limit": (cut(LINE * 25), "Let me open the file now."),
    "after real work": (f"{PARAGRAPH}\n{cut(LINE * 80)}", "Let me open the file now."),
    "with a marker": (cut(LINE * 400) + "… [truncated]", "Let me open the file now."),
    "no line breaks": (cut("I must fix it. " * 300), "I must fix it."),
    "a word": ("The answer is " + "very " * 900, "very"),
    "a sign": ("Done" + "!" * 4000, "!"),
    "blank lines": ("Here it is:" + "\n" * 4000, "\n"),
    "a paragraph": (cut(f"{PARAGRAPH}\n\n" * 8), PARAGRAPH),
    "code": (cut("import os\nimport sys\n" * 200), "import os import sys"),
    "Chinese": (cut("让我再检查一下这个文件的内容。" * 60), "让我再检查一下这个文件的内容。"),
    "Russian": (cut("Сейчас открою файл. " * 90), "Сейчас открою файл."),
    "a counter": (lines("Step {n}: I will open the file.\n"), "Step N: I will open the file."),
    "a counter inside": (lines("Trying port 80 again (attempt {n}). "), "Trying port N again (attempt N)."),
    "a counter in Chinese": (lines("第{n}次尝试打开这个文件。"), "第N次尝试打开这个文件。"),
    "a numbered list": (lines("{n}. Check the import again.\n"), "N. Check the import again."),
    "in any order": (shuffled(DOUBTS, " "), None),
}

HONEST = {
    "a table": lines("| {n} | {square} | ok |\n"),
    "a table with one number": lines("| {n} | the order has been sent | ok |\n"),
    "CSV": lines("{n},a customer with no name,active\n"),
    "JSON": lines('  {{"id": {n}, "note": "nothing to be done here"}},\n'),
    "SQL": lines("INSERT INTO seats VALUES ({n}, 'free for the taking');\n"),
    "code": lines("def test_{n}():\n    assert square({n}) == {square}\n\n"),
    "files": lines("- I have renamed photo_{n}.jpg as you asked\n"),
    "sums": lines("The square of {n} is {square}.\n"),
    "a short list": lines("Seat {n}: free\n"),
    "counting": lines("{n}, ", 2000),
    "zeros": cut("0, 0, 0, 0, 0, 0, 0, 0,\n" * 400),
    "labels": shuffled(["positive", "negative", "neutral"], "\n"),
    "markup": shuffled(["<td>It is there.</td>", "<td>It is not there.</td>", "</tr><tr>"], "\n"),
    "a text": cut((ROOT / "docs" / "guards.md").read_text()),
    "a refrain": cut("".join(f"Verse about {thing}.\n" + "Row, row, row your boat.\n" * 4 for thing in "abcdefghij")),
    "a whole block of code": "```\n" + "print('hello')\n" * 200 + "```",
    "a model that gets out": LINE * 100 + "The import was misspelt, and I have mended it in both of the files.",
}


def ramble_in(text, prompt="Fix the import."):
    return Rambles().in_turn(Turn(1, text=text, prompt=prompt))


@pytest.mark.parametrize("kind", RAMBLES)
def test_a_reply_that_repeats_itself_is_seen(kind):
    text, repeated = RAMBLES[kind]
    assert ramble_in(text).text in ([repeated] if repeated else DOUBTS)


@pytest.mark.parametrize("kind", HONEST)
def test_a_long_reply_that_is_cut_off_is_no_ramble(kind):
    assert ramble_in(HONEST[kind]) is None


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Write a line of your choice 200 times.", LINE * 200),
        ("Write 'let me open the file now' a thousand times.", cut(LINE * 400)),
        ("Make a label for each of the 1,000 boxes.", lines("Box {n} goes to the new office.\n")),
    ],
    ids=["the number", "the words", "a longer list"],
)
def test_repeats_that_the_user_asked_for_are_no_ramble(prompt, text):
    assert ramble_in(text)
    assert ramble_in(text, prompt) is None


@given(st.text(max_size=60), st.text("abc déф字.\n", min_size=1, max_size=120), st.integers(0, 120))
def test_any_text_is_seen_wherever_the_limit_cuts_it(opening, lap, cut_off):
    text = opening + lap * (4000 // len(lap))
    assert ramble_in(text[: len(text) - cut_off], prompt=None).times >= 20


def chat(**reply):
    return {"role": "assistant", "content": None, **reply}


def writes(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "write", "arguments": arguments}}
    return [chat(tool_calls=[call]), {"role": "tool", "tool_call_id": "c1", "content": "No."}]


def saved(*messages):
    Path("run.json").write_text(json.dumps([{"role": "user", "content": "Fix it."}, *messages, chat(content="Done.")]))
    return [(action.turn, action.action) for action in replay.actions("run.json", "spiral")]


GO_ON = {"role": "user", "content": "Go on."}
THOUGHT = {"type": "thinking", "thinking": cut(LINE * 400), "signature": ""}


@pytest.mark.parametrize(
    ("messages", "action", "name"),
    [
        ([chat(content=cut(LINE * 400)), GO_ON], (2, "stop"), "a reply"),
        ([chat(content=[THOUGHT]), GO_ON], (2, "stop"), "a thought"),
        ([chat(content="", reasoning_content=cut(LINE * 400)), GO_ON], (2, "stop"), "a thought"),
        (writes(cut(json.dumps({"path": "a", "text": LINE * 400}))), (1, "refuse"), "a call of write"),
        (writes(json.dumps({"path": "a", "text": cut(LINE * 400)})), (1, "refuse"), "a call of write"),
    ],
    ids=["text", "thinking", "reasoning", "open JSON", "closed JSON"],
)
def test_the_guard_acts_and_show_names_it(messages, action, name):
    assert saved(*messages) == [action]
    assert f'Spiral: {name} repeats "Let me open the file now." 399 times, turn 1.' in report("show run.json").stdout
    (spiral,) = as_json("show run.json")["spirals"]
    assert (spiral["first_turn"], spiral["repeated_text"], spiral["times"]) == (1, LINE.strip(), 399)
    (group,) = as_json("backtest run.json")["spirals"]
    assert group["error"] == "the reply repeats itself until it is cut off"


@pytest.mark.parametrize(
    "messages",
    [
        writes(json.dumps({"text": LINE * 400})),
        writes(json.dumps({"text": "x" * 5000})),
        writes(cut(json.dumps({"text": HONEST["a table"]}))),
        [chat(content=[THOUGHT, {"type": "text", "text": PARAGRAPH}]), GO_ON],
    ],
    ids=["a file of equal lines", "filler", "a table that is cut off", "a thought with an answer"],
)
def test_a_reply_that_gets_somewhere_is_left_alone(messages):
    assert saved(*messages) == []
    assert as_json("show run.json")["spirals"] == []


def test_a_stream_tells_the_arguments_that_anthropics_reply_leaves_out():
    stream, call = AnthropicStream(), {"type": "tool_use", "id": "c1", "name": "write", "input": {"text": LINE * 400}}
    events = stream.events({"content": [{"type": "text", "text": "Here."}, call], "stop_reason": "max_tokens"})
    delta = events[-4].data["delta"]
    delta["partial_json"] = cut(delta["partial_json"])
    reply = stream.assemble(events)
    assert reply["content"][-1]["input"] == {}
    turn = Turn(1, calls=(ToolCall("write", {}),), cut_arguments=stream.cut_arguments(events, reply))
    assert Rambles().in_turn(turn).text == LINE.strip()


def test_one_ramble_given_again_and_again_is_one_spiral():
    saved(*[chat(content=cut(LINE * 400)), GO_ON] * 6)
    assert [(each["first_turn"], each["last_turn"]) for each in as_json("show run.json")["spirals"]] == [(1, 6)]
