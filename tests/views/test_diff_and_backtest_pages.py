"""What the pages of diff, backtest and bisect hold. How they look is tested in tests/browser."""

import html
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.commands.bisect.report import BisectReport
from replay.commands.bisect.search import Search
from replay.commands.diff.compare import compare
from replay.commands.diff.page import DiffView, Gap, passages
from replay.engine.matching import Masks
from replay.model.prices import totals
from replay.render.html import page_templates

from harness import SPIRAL, message_list, report
from talk import agent, ask, client_for, request_for, script


def page_of(command):
    report(f"{command} --html page.html --force", None)
    return Path("page.html").read_text().partition("<main>")[2].partition("</main>")[0]


def marked(page):
    return [html.unescape("|".join(re.findall(f"<{tag}[^>]*>(.*?)</{tag}>", page, re.S))) for tag in ("del", "ins")]


def diff_of(*calls):
    for name, call in zip("ab", calls, strict=True):
        message_list([[call]], name)
    return page_of("diff a b")


@pytest.mark.parametrize("filler", ["a line of output\n", "one line "])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_difference_anywhere_in_a_long_result_is_shown(filler, share):
    before, after = filler * int(5000 * share), filler * int(5000 * (1 - share))
    page = diff_of(*(("run", {}, f"{before}{word} {after}") for word in ("passed", "crashed")))
    assert marked(page) == ["passed", "crashed"]
    assert len(page) < 5000


def test_times_on_every_line_do_not_crowd_out_a_difference():
    logs = (f"took {n} ms\n" * 2000 + f"{word}\n" + f"took {n} ms\n" * 2000 for n, word in ((1, "up"), (2, "down")))
    assert marked(diff_of(*(("run", {}, log) for log in logs))) == ["up", "down"]


def test_a_difference_late_in_the_arguments_is_shown():
    assert marked(diff_of(*(("write", {"text": "x " * 500 + word}, "ok") for word in ("up", "down")))) == ["up", "down"]


def test_colour_escapes_show_only_where_nothing_else_differs():
    assert marked(diff_of(("run", {}, "\x1b[32mup"), ("run", {}, "\x1b[31mdown"))) == ["up", "down"]
    assert marked(diff_of(("run", {}, "\x1b[32m up"), ("run", {}, "\x1b[31m up"))) == ["32m", "31m"]


def test_differences_after_the_first_hundred_are_folded():
    for name in "ab":
        message_list([[("read", {"n": n}, name)] for n in range(130)], name)
    page = page_of("diff a b")
    assert "30 turns with more differences" in page
    assert page.count("<ins>b</ins>") == 130


def test_an_empty_result_is_not_a_missing_one():
    page = diff_of(("run", {}, ""), ("run", {}, "text"))
    assert ("(empty)" in page, "(no result)" in page) == (True, False)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda request: request.update(system="Ramble"), "Ramble"),
        (lambda request: request["messages"][0].update(content="Halt."), "Halt"),
        (lambda request: request["tools"][0].update(description="Peruses"), "Peruses"),
        (lambda request: request["tools"].append(request["tools"][0] | {"name": "erase"}), "erase"),
        (lambda request: request.update(model="other"), "other"),
        (lambda request: request.update(max_tokens=77), "77"),
    ],
)
def test_a_change_to_the_request_is_shown(model, change, shown):
    model.brain, request = script(), request_for("anthropic", [{"role": "user", "content": "Go."}])
    for name in "ab":
        with replay.record(name), client_for("anthropic") as client:
            ask(client, "anthropic", request)
        change(request)
    assert shown in marked(page_of("diff a b"))[1]


def test_what_a_guard_said_is_shown(model):
    model.brain = script("a", "b", "c")
    with replay.record("a"):
        agent()
    with pytest.raises(replay.Stopped), replay.record("b", guards="max-turns=2"):
        agent()
    assert replay.load("b").stop.message in html.unescape(re.sub("<.*?>", "", page_of("diff a b")))


TEXTS = st.lists(st.sampled_from(["a", "b", " ", "\n", "é", "long line " * 60])).map("".join)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(TEXTS, TEXTS, st.sampled_from([0, 10**9]))
def test_passages_leave_out_only_what_is_the_same(a, b, most_pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("replay.commands.diff.page.MOST_PAIRS", most_pairs)
        parts = passages(a, b, 10**9)
    for part in parts:
        if isinstance(part, Gap):
            assert a[: part.size] == b[: part.size]
            a, b = a[part.size :], b[part.size :]
            continue
        for piece in part:
            assert (a[: len(piece.a)], b[: len(piece.b)]) == piece
            a, b = a[len(piece.a) :], b[len(piece.b) :]
    assert a == b == ""


def test_too_many_differences_keep_both_ends():
    head, gap, tail = passages("first" + "x" * 9000 + "last", "y" * 9009, 100)
    assert (head[0].a[:5], gap, tail[-1].a[-4:]) == ("first", Gap(8909, same=False), "last")


def test_the_shared_parts_suit_a_strict_content_policy():
    run, other, search = replay.load(SPIRAL), replay.load(message_list(["Hi."])), Search([1, 2, 3])
    side_by_side = page_templates().get_template("parts/diff.html").module.side_by_side
    narrowing = page_templates().get_template("parts/bisect.html").module.narrowing
    parts = [side_by_side(DiffView(compare(run, other, Masks())), "/a/{}".format, "/b/{}".format)]
    for forks in ([], [(2, True), (3, False)] * 10):
        for fork in forks:
            search.add(*fork)
        parts.append(narrowing(BisectReport(run, search.answer(), search.by_turn(), 0, totals([], None), "forks")))
    expected = ('href="/b/1"', "no fork was judged", "Turn 2 doomed")
    for part, text in zip(parts, expected, strict=True):
        assert text in part
        assert not re.search(r"<script|\s(style|on\w+)=", part)


def failing_runs(count, turns):
    Path("runs").mkdir()
    for number in range(count):
        message_list([[("read", {}, "Error")]] * turns, f"runs/{number}.json")


def test_backtest_ticks_are_whole_and_evenly_spaced():
    failing_runs(1, 5)
    page = page_of("backtest runs --unsolved '*' --guard no-retry")
    assert re.findall(r">(\d+)</text>", re.search('<g class="up">.*?</g>', page, re.S)[0]) == ["0", "1", "2", "3"]


def test_the_backtest_page_and_the_terminal_head_their_columns_alike():
    failing_runs(1, 5)
    page = page_of("backtest runs --unsolved '*' --guard no-retry")
    for text in (page, report("backtest runs --unsolved '*'").stdout):
        assert re.search(r"acts on\W+(th\W+)*solved runs hit", text)


def test_a_backtest_page_lists_every_run_when_asked():
    failing_runs(25, 3)
    listed = [page_of(f"backtest runs --guard no-retry {flag}").count("</code> at turn") for flag in ("", "--list")]
    assert listed == [20, 25]
    assert report("backtest runs --guard no-retry --list --html other.html").stdout.count(" at turn ") == 25
