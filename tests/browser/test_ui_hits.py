"""What the reader goes to is in view, and another tool's log grows, in headless Chromium."""

import json
from pathlib import Path

import pytest

from harness import message_list
from ui import chromium, serving_ui

pytestmark = pytest.mark.outside


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect(locator)


def reply(number):
    message = {"id": f"m{number}", "role": "assistant", "content": [{"type": "text", "text": f"Reply {number}."}]}
    return json.dumps({"type": "assistant", "uuid": f"u{number}", "message": message}) + "\n"


def test_hits_and_failures_come_into_view_and_a_log_grows():
    lines = [f"line {number}" for number in range(9000)]
    lines[3000], lines[5000], lines[7000] = "the first\nneedle", "KeyError: 'total'", "a later needle"
    calls = [("list", {"page": n}, "x\n" * 30) for n in range(3)] + [("bash", {}, "Exit code 1\n" + "\n".join(lines))]
    message_list([[("read", {}, "fine")], calls, "Done."], "long.json")
    Path("open.jsonl").write_text(reply(1))
    with serving_ui("long.json open.jsonl") as ui, chromium() as browser:
        page = browser.new_page(base_url=ui.url)
        for width in (1280, 700):
            page.set_viewport_size({"width": width, "height": 700})
            page.goto("run?path=long.json")
            page.keyboard.press("f")
            expect(page.locator("#pane mark")).to_have_text("KeyError: 'total'")
            expect(page.locator("#pane mark")).to_be_in_viewport()

            page.get_by_label("Search this run").fill("needle")
            expect(page.locator("[data-match]")).to_have_count(2)
            for key, nth in (("Enter", 0), ("n", 1), ("N", 0)):
                page.keyboard.press(key)
                expect(page.locator("#pane mark").nth(nth)).to_have_class("current")
                expect(page.locator("#pane mark.current")).to_be_in_viewport()

        page.goto("run?path=long.json&turn=2&find=first+needle")
        expect(page.locator("#pane mark")).to_be_in_viewport()

        page.goto("run?path=open.jsonl")
        with Path("open.jsonl").open("a") as log:
            log.write(reply(2))
        expect(page.locator("#timeline")).to_contain_text("Reply 2.")
