"""What is not text still tells one result or prompt from another."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis.parts import text_of
from replay.guards.fingerprints import gist

from harness import ROOT, as_json, report
from scripted_model import call, say
from talk import APIS, agent, client_for

FORMAT_1 = ROOT / "tests" / "frozen" / "format-1-images.jsonl"  # six different screenshots, then an answer
BLOCKS = {
    "image": lambda data: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    "document": lambda data: {"type": "document", "source": {"type": "text", "data": data}},
    "image_url": lambda data: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
    "input_audio": lambda data: {"type": "input_audio", "input_audio": {"format": "wav", "data": data}},
    "file": lambda data: {"type": "file", "file": {"file_id": data}},
    "input_image": lambda data: {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
    "input_file": lambda data: {"type": "input_file", "file_data": data},
}
IMAGE = {"anthropic": BLOCKS["image"], "chat": BLOCKS["image_url"], "responses": BLOCKS["input_image"]}
every_api = pytest.mark.parametrize("api", APIS)


def watching(seen):
    return [call("read", path="screen")] if len(seen.steps) < 6 else [say("Done.")]


def camera(api, frames):
    frames = iter(frames)
    caption = {"type": "input_text" if api == "responses" else "text", "text": "The screen:"}
    return lambda name, args: [caption, IMAGE[api](next(frames))]


@every_api
def test_spiral_leaves_an_agent_whose_screenshots_change(model, api):
    model.brain = watching
    with replay.record("run.jsonl", guards="spiral"):
        agent(camera(api, "ABCDEF"), api)
    assert replay.load("run.jsonl").actions == ()
    assert as_json("show run.jsonl")["spirals"] == []


@every_api
def test_an_unchanged_screenshot_is_a_repeat(model, api):
    model.brain = lambda seen: [call("read", path="screen")]
    with pytest.raises(replay.Stopped), replay.record("run.jsonl", guards="spiral"):
        agent(camera(api, "A" * 8), api)
    actions = replay.load("run.jsonl").actions
    assert (actions[0].turn, actions[0].action) == (2, "advise")
    assert next(action.turn for action in actions if action.acts) == 9


@every_api
def test_diff_finds_the_screenshot_that_changed(model, api):
    model.brain = watching
    for name, frames in (("a", "ABCDEF"), ("again", "ABCDEF"), ("b", "ABXDEF")):
        with replay.record(f"{name}.jsonl"):
            agent(camera(api, frames), api)
    assert as_json("diff a.jsonl again.jsonl")["same"]
    found = as_json("diff a.jsonl b.jsonl", 1)
    assert (found["first_difference"], found["kind"]) == (3, "result")


def as_messages(block):
    return [{"role": "user", "content": [block]}, {"role": "assistant", "content": "I see."}]


def as_claude_code(block):
    return [{"type": message["role"], "message": message} for message in as_messages(block)]


def as_codex(block):
    return [{"type": "response_item", "payload": {"type": "message", **message}} for message in as_messages(block)]


def as_atif(block):
    steps = [{"source": "user", "message": [block]}, {"source": "agent", "message": "I see."}]
    return [{"agent": {}, "steps": steps}]


@pytest.mark.parametrize("kind", BLOCKS)
@pytest.mark.parametrize("log", [as_messages, as_claude_code, as_codex, as_atif])
def test_diff_finds_another_attachment_in_a_logs_prompt(log, kind):
    for name in "ab":
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, log(BLOCKS[kind](name)))))
    assert as_json("diff a.jsonl b.jsonl", 1)["kind"] == "prompt"


def test_a_cache_mark_does_not_make_an_image_another():
    image = BLOCKS["image"]("A")
    assert text_of([image]) == text_of([{"cache_control": {"type": "ephemeral"}, "text": None, **image}])


@given(st.text(), st.text(), st.sampled_from(["", "Taken at 12:00:01", "Done.\n[a note]"]))
def test_a_gist_follows_the_image_and_not_the_note_after_it(one, other, caption):
    a, b = (text_of([caption, BLOCKS["image"](data)]) for data in (one, other))
    assert (gist(a) == gist(b)) == (one == other)
    if "[" not in caption:
        assert gist(f"{a}\n\n[Try something else.]") == gist(a)


def test_a_computer_tools_screenshots_and_generated_images_are_told_apart(model):
    def drawing(seen):
        def answer(handler):
            drawn = {"type": "image_generation_call", "id": "ig_1", "result": str(len(model.seen))}
            handler.answer(200, json.dumps(handler.forms([])[0] | {"output": [drawn]}).encode())

        return answer

    model.brain = drawing
    with replay.record("run.jsonl"), client_for("responses") as client:
        for data in "AAB":
            screenshot = {"type": "computer_screenshot", "image_url": data}
            output = {"type": "computer_call_output", "call_id": "call_1", "output": screenshot}
            client.responses.create(model="gpt-5", input=[output])
    screens, drawings = zip(*(turn.attachments for turn in replay.load("run.jsonl").turns), strict=True)
    assert screens[0] == screens[1] != screens[2]
    assert len(set(drawings)) == 3


def test_a_format_1_cassette_gets_its_images_from_its_requests(model):
    model.brain = watching
    with replay.record("now.jsonl"):
        agent(camera("anthropic", "ABCDEF"))
    assert "[image]" in FORMAT_1.read_text()
    assert replay.actions(replay.load(FORMAT_1), "spiral") == []
    report(["diff", FORMAT_1, "now.jsonl"])


def test_a_format_1_cassette_with_images_plays():
    with replay.play(FORMAT_1, tools="live", guards="spiral", expect="quiet"):
        assert agent(camera("anthropic", "ABCDEF"))[-1] == ("Done.", [])
