"""What a page shows of one turn."""

import base64
import html
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.importers import load_run
from replay.render.html import page_templates
from replay.render.html_text import LONGEST_SHOWN, shortened, text_block
from replay.render.run_page import RunView

from harness import DATA, HOSTILE, ROOT, message_list, needs_data, report

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(60))).decode()
SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()
URI = f"data:image/png;base64,{PNG}"


def shown(path, turn=1, macro="turn_body"):
    view, macros = RunView(load_run(str(path))), page_templates().get_template("parts/turn.html").module
    return str(getattr(macros, macro)(view, view.run.turns[turn - 1]) + macros.run_end(view))


def words_in(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page))


def with_class(name, page):
    return [html.unescape(text).rstrip("\n") for text in re.findall(f'<span class="{name}">([^<]*)', page)]


def one_call(args, result="ok"):
    return shown(message_list([[("tool", args, result)]]))


def saved(lines, name="log.jsonl"):
    Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return name


def and_imported(path):
    report(f"import {path} -o imported")
    return [path, *map(str, Path("imported").iterdir())]


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def recorded(exchanges):
    """Requests of OpenAI's chat API as a vcrpy cassette. Each is its messages, and its reply or None for a failure."""
    interactions = [
        {
            "request": {
                "method": "POST",
                "uri": "https://api.openai.com/v1/chat/completions",
                "headers": {},
                "body": json.dumps({"model": "scripted", "messages": messages}),
            },
            "response": {
                "status": {"code": 200 if reply else 400},
                "headers": {"content-type": ["application/json"]},
                "body": {"string": json.dumps({"choices": [{"message": assistant(reply)}]} if reply else {"error": 1})},
            },
        }
        for messages, reply in exchanges
    ]
    Path("wire.yaml").write_text(f"interactions: {json.dumps(interactions)}\nversion: 1\n")
    return and_imported("wire.yaml")[1]


@pytest.mark.parametrize("filler", ["x" * 50_000, "a line\n" * 9_000], ids=["one line", "many lines"])
def test_a_long_result_keeps_both_ends(filler):
    text = f"the start {filler} the error"
    for short in (shortened(text), words_in(one_call({}, text))):
        assert re.search(r"the start.*characters left out.*the error", short, re.DOTALL)
        assert len(short) < LONGEST_SHOWN + 500


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "\n", "bc\n"]), st.integers(0, 9_000)), max_size=6))
def test_every_character_is_shown_or_counted(runs):
    text = "".join(piece * times for piece, times in runs) + "."
    block = text_block(text)
    spans = [*block.start, *block.middle, *block.end]
    counted = sum(int(re.sub(r"\D", "", span.text)) for span in spans if span.classes == "gap")
    kept = [span.text for span in spans if not span.classes]
    assert 0 <= len(text) - counted - len("".join(kept)) <= 4  # a line break at each cut
    assert kept[-1].endswith(".")
    assert len("".join(kept)) <= LONGEST_SHOWN + 200


def test_an_empty_or_blank_result_says_so():
    assert "The result is empty." in one_call({}, "")
    assert "only white space" in one_call({}, "\n")
    assert "(empty result)" in report(f"show {message_list([[('tool', {}, '')]])} --turn 1").stdout


def test_a_failed_result_says_so():
    assert "FAILED" in words_in(one_call({}, "Error: no"))


def test_a_missing_result_says_so():
    unanswered = saved([user("Go."), assistant([{"type": "tool_use", "id": "a", "name": "tool", "input": {}}])])
    assert "No result was recorded." in shown(unanswered)


@pytest.mark.parametrize(
    "args",
    [
        {"old_string": "same\n-- was", "new_string": "same\n++ now"},
        {"command": "str_replace", "old_str": "-- was", "new_str": "++ now"},
        {"edits": [{"oldText": "-- was", "newText": "++ now"}]},
        "*** Begin Patch\n*** Update File: a\n@@\n--- was\n+++ now\n*** End Patch",
        {"patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- was\n+++ now"},
    ],
)
def test_an_edit_is_a_diff(args):
    page = one_call(args)
    assert (with_class("removed", page), with_class("added", page)) == (["--- was"], ["+++ now"])


def test_arguments_stand_by_name_and_keep_their_types():
    page = words_in(one_call({"code": 'say("a")\nstop()', "count": 5, "text": "5", "blank": ""}))
    assert page.split()[:10] == ["User", "Go.", "tool", "code", 'say("a")', "stop()", "count", "5", "text", '"5"']


def test_lines_inside_a_json_result_are_lines():
    assert "one\ntwo" in one_call({}, json.dumps({"output": "one\ntwo", "metadata": {"exit_code": 0}}))


def test_a_file_change_is_a_named_diff():
    page = shown(ROOT / "cassettes" / "perfectionist.jsonl", 2)
    assert re.search(r"Files changed\s+greet.py changed", words_in(page))
    assert with_class("added", page) == ["+# Polished, pass 1."]


def test_colours_become_classes_and_hide_nothing():
    page = one_call({}, "a\r\n\x1b[1;31mred\x1b[0m\x1b[K 10%\r99% \x1b[38;2;0;200;0mgreen\x1b[m \x1b[8msecret")
    assert (with_class("ansi-bold ansi-red", page), with_class("ansi-green", page)) == (["red"], ["green"])
    assert "a\nred 10%\\r99% green secret" in words_in(page)


def test_recorded_text_stays_text():
    args = {HOSTILE: HOSTILE, "lines": f"{HOSTILE}\n.", "old": HOSTILE, "new": "."}
    page = shown(message_list([[(HOSTILE, args, f"\x1b[31m{HOSTILE}")]]))
    assert words_in(page).count("<script>") == 6
    assert not re.search("<script|<img|style=|[\x1b\x07\u202e\x9b]", page)


@pytest.mark.parametrize(
    "messages",
    [
        [
            user([{"type": "image", "source": {"type": "base64", "media_type": "text/html", "data": PNG}}]),
            assistant("A"),
        ],
        [user([{"type": "image_url", "image_url": {"url": URI}}]), assistant("A")],
        [user([{"type": "input_image", "image_url": URI}]), assistant("A")],
        [
            {"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": PNG}}]},
            {"role": "model", "parts": [{"text": "A"}]},
        ],
    ],
)
def test_an_image_in_a_prompt_is_shown(messages):
    for path in and_imported(saved(messages)):
        assert re.findall('src="([^"]*)', shown(path)) == [URI]


def test_an_image_in_a_result_is_shown():
    page = one_call({}, [{"type": "image", "source": {"type": "base64", "data": PNG}}])
    assert re.findall('src="([^"]*)', page) == [URI]


@pytest.mark.parametrize("url", ["https://example.com/a.png", f"data:image/png;base64,{SVG}", f'{URI}" onload="x'])
def test_only_inline_raster_images_are_shown(url):
    page = shown(saved([user([{"type": "image_url", "image_url": {"url": url}}]), assistant("A")]))
    assert "<img" not in page
    assert "bytes were not recorded" in page


@pytest.fixture
def chat():
    """Three turns with an image, a system prompt that changes, and a last message that got no reply."""
    brief, kind = ({"role": "system", "content": text} for text in ("Be brief.", "Be kind."))
    history = [user([{"type": "image_url", "image_url": {"url": URI}}]), assistant("A"), user("Two")]
    history += [assistant("B"), {"role": "system", "content": "Hurry."}, user("Three"), assistant("C"), user("Bye")]
    steps = [(brief, 1, "A"), (brief, 3, "B"), (kind, 6, "C"), (kind, 8, None)]
    return recorded([([system, *history[:length]], reply) for system, length, reply in steps])


def test_a_system_prompt_is_shown_once_and_then_only_as_it_changes(chat):
    first, second, third = (shown(chat, turn) for turn in (1, 2, 3))
    assert "Be brief." in first
    assert "System" not in second
    assert (with_class("removed", third), with_class("added", third)) == (["-Be brief."], ["+Be kind."])


def test_a_cassettes_image_is_shown_with_its_turn(chat):
    assert URI in shown(chat, 1)


def test_a_message_after_the_last_turn_is_shown(chat):
    assert re.search(r"Three.*Hurry.*after the last turn\s*Bye", words_in(shown(chat, 3)), re.DOTALL)
    assert "Bye" in report(f"show {chat} --turn 3").stdout


def test_all_that_the_model_was_sent_is_shown_in_its_order(chat):
    sent = shown(chat, 3, "sent_to_model")
    assert re.search(r"Be kind.*A\s.*Two.*B\s.*Hurry.*Three", words_in(sent), re.DOTALL)
    assert URI in sent


def claude_code(message, **fields):
    return {"type": message["role"], "message": message, **fields}


def codex(message):
    return {"type": "response_item", "payload": {"type": "message", **message}}


STEPS = [("system", "Aside."), ("user", "Go."), ("agent", "A"), ("user", "Bye")]
LOGS = {
    "claude code": [
        claude_code(user("Go.")),
        claude_code(user("Aside."), isMeta=True),
        *map(claude_code, [assistant("A"), user("Bye")]),
    ],
    "codex": [
        {"type": "session_meta", "payload": {"base_instructions": {"text": "Aside."}}},
        *map(codex, [user("Go."), assistant("A"), user("Bye")]),
    ],
    "atif": [{"agent": {}, "steps": [{"source": source, "message": text} for source, text in STEPS]}],
    "messages": [user("Go."), {"role": "system", "content": "Aside."}, assistant("A"), user("Bye")],
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_shows_what_was_said_around_its_turns(name):
    for path in and_imported(saved(LOGS[name])):
        assert [turn.prompt for turn in load_run(path).turns] == ["Go."]
        for text in (words_in(shown(path)), report(f"show {path} --turn 1").stdout):
            assert re.search(r"Go\..*Aside\..*last turn.*Bye", text, re.DOTALL)
        assert "keeps no requests" in shown(path, macro="sent_to_model")


@needs_data
def test_a_real_slash_command_is_shown_with_its_prompt_and_cost():
    page = words_in(shown(next(DATA.glob("logs/claude-code-log/7acd*"))))
    assert "16,386 tokens in, 417 out $0.0677" in page
    assert re.search("/init.*Please analyze this codebase", page, re.DOTALL)


def test_a_long_history_keeps_its_start_and_its_end():
    history = [message for at in range(150) for message in (assistant(f"A{at}."), user(f"Q{at}."))]
    page = words_in(shown(recorded([([user("Task."), *history], "Done")]), macro="sent_to_model"))
    assert re.search(r"Task\..*97 messages left out.*--turn 1.*Q149\.", page, re.DOTALL)
