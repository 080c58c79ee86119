"""Any text that a turn shows is found by the run's search, by the list's and by `show --grep`."""

import json
import random
import shlex
from html.parser import HTMLParser
from pathlib import Path

import pytest

from replay.cassette.writer import CassetteWriter
from replay.importers import load_run
from replay.model.entries import Exchange, File, Header, Request, Response, Result, Snapshot
from replay.model.patterns import TimedPattern
from replay.model.run import Action, Run
from replay.model.turns import Aside, ServerCall, Setup, ToolCall, Turn
from replay.render.html import page_templates
from replay.render.html_text import pattern_for
from replay.render.run_page import RunView
from replay.render.search import find, first_hit, search

from harness import DATA, ROOT, as_json, message_list, needs_data, report
from ui import serving_ui

BETWEEN_WORDS = [" ", "  ", "\n", "\r\n", "\n\n\t", "\x1b[31m", "\x1b[0m ", "\x1b[K", "\x07", "\r", "\u202e", "\xa0"]
BETWEEN_WORDS += ["'", '"', "\\", "\\n", "<b>", "&amp;", "é", "😀", ".*", "(", "{3}", "\\u0027"]


class RecordedTexts(HTMLParser):
    """What a reader sees in each block of recorded text, each argument and each guard's line."""

    def __init__(self, page):
        super().__init__()
        self.texts, self._within, self._is_gap = [], None, False
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        kind = dict(attributes).get("class")
        self._is_gap = kind == "gap"
        if tag in ("pre", "dd", "dt") or (tag, kind) == ("p", "acted") or self._is_gap:
            self._within = self._within if self._is_gap else tag
            self.texts.append("")

    def handle_endtag(self, tag):
        self._is_gap = False
        if tag == self._within:
            self._within = None

    def handle_data(self, data):
        if self._within and not self._is_gap:
            self.texts[-1] += data


def shown_by(run, turn, sought=""):
    page = page_templates().from_string(
        '{% import "parts/turn.html" as full %}{% call showing(sought) %}{{ full.turn_body(view, turn) }}'
        "{{ full.run_end(view) }}{{ full.sent_to_model(view, turn) }}{% endcall %}"
    )
    return RecordedTexts(page.render(view=RunView(run), turn=turn, sought=sought)).texts


def made_up_run(chance):
    def text(most=12):
        return "".join(f"w{chance.randrange(10**6)}{chance.choice(BETWEEN_WORDS)}" for _ in range(most))

    def result():
        wrapped = json.dumps({"returncode": 1, "output": text()}).replace("'", "\\u0027")
        return chance.choice([text(), text(2200), wrapped, json.dumps([text(3)])])

    def arguments():
        edit = {"old_string": text(), "new_string": text()}
        return chance.choice([{"command": text()}, edit, {"edits": [edit]}, {"all": [text(2)] * 9, "n": "5"}, text()])

    writer = CassetteWriter(Path("made-up.jsonl"), Header(workspace="/project"), True)
    for number in (1, 2, 3):
        setup = Setup("scripted", text(), {"tool": {"description": text()}}, {"stop": [text(2)]})
        said = {"prompt": text(), "thinking": text(60), "asides": (Aside("added", text()),), "setup": setup}
        calls = (ToolCall("tool", arguments(), f"id{number}", number),)
        writer.write(Turn(number, 1, text(), calls, server_calls=(ServerCall("web", arguments()),), **said))
        writer.write(Result(number, 0, result()))
        writer.write(Action(number, "spiral", "advise", text(), call=0))
        writer.write(Snapshot(number, {"a.txt": File(text().encode())}))
    writer.close()
    return load_run("made-up.jsonl")


def assert_all_is_found(run, turns, chance):
    tried = 0
    for turn in turns:
        for text in shown_by(run, turn):
            start = chance.randrange(max(len(text) - 30, 1))
            if sought := " ".join(text[start : start + chance.randint(20, 60)].split()):
                found = list(find(run, sought))
                assert found, (turn.number, sought)
                assert first_hit(run, sought).turn == found[0].turn
                assert list(search(run, TimedPattern(pattern_for(sought).pattern, "--grep"))) == found
                tried += 1
    assert tried > 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_text_that_a_turn_shows_is_found(seed):
    chance = random.Random(seed)
    run = made_up_run(chance)
    assert_all_is_found(run, run.turns, chance)


def test_any_text_of_a_recorded_request_is_found():
    run = load_run(str(ROOT / "cassettes/invoices-spiral.jsonl"))
    assert_all_is_found(run, run.turns[:3], random.Random(0))
    assert [match.where for match in find(run, "a small firm's accounts")] == ["system"]


@pytest.mark.parametrize("lines", [60, 900, 9000])
def test_a_hit_is_never_left_out(lines):
    output = "".join(f"\x1b[32mline\x1b[0m {number} of the log\n" for number in range(lines))
    run = load_run(str(message_list([[("bash", {}, output)], "Done."])))
    for number in range(0, lines - 1, lines // 7):
        sought = f"line {number} of the log line {number + 1} "
        shown = shown_by(run, run.turns[0], sought)
        assert any(pattern_for(sought).search(text) for text in shown)
        assert sum(map(len, shown)) < 21_000


def test_a_hit_among_the_messages_of_a_long_request_is_never_left_out():
    messages = [{"role": ("user", "assistant")[at % 2], "content": f"Message {at}."} for at in range(301)]
    request = Request("anthropic", "POST /v1/messages", {}, None, messages)
    run = Run((Turn(1, text="Done.", exchange=Exchange(request, Response(200), 1, 1, {})),))
    assert [match.where for match in find(run, "Message 50.")] == ["sent"]
    assert "Message 50." not in shown_by(run, run.turns[0])
    assert "Message 50." in shown_by(run, run.turns[0], "message 50.")


def test_a_secret_that_escapes_had_split_is_not_shown(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "k9Xv2Lq8Zr4Tm7Wp&Hs3Yd6Nb1")
    results = (json.dumps({"output": f"{word}\nk9Xv2Lq8Zr4Tm7Wp&Hs3Yd6Nb1"}).replace("k9", "\\u006b9") for word in "ab")
    a, b = (message_list([[("bash", {}, each)], "Done."], f"{at}.json") for at, each in enumerate(results))
    printed = [report(["show", a, *more]).stdout for more in ([], ["--grep", "."], ["--grep", "k9Xv", "--json"])]
    printed += [report(["diff", a, b, "--html", "diff.html"], status=1).stdout, Path("diff.html").read_text()]
    assert [text for text in printed if "k9Xv2Lq8" in text] == []


def test_a_pattern_spans_lines_only_if_it_says_so():
    log = message_list([[("bash", {}, "one\ntwo\n")], "Done."])
    found = [as_json(["show", log, "--grep", each])["matches"] for each in (r"one\s+two", r"e\ntw", r"(?s)one.two")]
    assert [[match["line"] for match in each] for each in found] == [[], ["one\ntwo"], ["one\ntwo"]]


@pytest.mark.slow
def test_escaped_output_is_found_and_shown_as_it_reads():
    def log(module):
        output = json.dumps({"returncode": 1, "output": f"Traceback\nNo module named '{module}'\n"})
        return message_list([[("bash", {}, output.replace("'", "\\u0027"))], "Done."], f"{module}.json")

    a, b, sought = log("pandas"), log("numpy"), "traceback no module named 'pandas'"
    assert "'pandas'" in report(["show", a]).stdout
    assert "'pandas'" in report(["diff", a, b], status=1).stdout
    with serving_ui(f"{a} {b}") as ui:
        ui.once_it_says("turn 1: Traceback No module named 'pandas'", find=sought)
        page = ui.get("run", path=a, find=sought)
        compared = ui.get("compare", a=a, b=b).text
    assert "1 matching line" in page.text
    assert [match["turn"] for match in as_json(shlex.split(page.commands[0])[1:])["matches"]] == [1]
    assert ("'pandas'" in compared, "u0027" in compared) == (True, False)


@needs_data
@pytest.mark.slow
def test_any_text_of_a_real_run_is_found():
    run = load_run(f"{DATA}/coding/terminal-bench/runs.jsonl.gz#0")
    assert first_hit(run, "No module named 'pandas'").turn == 2
    assert_all_is_found(run, run.turns[:4], random.Random(0))
