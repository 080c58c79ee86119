"""`replay ui` in Chromium keeps what was typed, and the reader's place."""

import shutil
from pathlib import Path

import pytest

from harness import BARE_AGENT, SPIRAL, message_list
from talk import endless
from ui import chromium, serving_ui

pytestmark = pytest.mark.outside
NARROW = {"width": 700, "height": 600}


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect(locator)


def go_by_key(page, key, turn):
    page.keyboard.press(key)
    expect(page.locator("#tab-turn")).to_have_text(f"Turn {turn}")


def test_forms_keep_what_was_typed(model):
    model.brain = endless
    run = message_list([[("read", {"page": n}, "the same")] for n in (1, 2, 3)], "run.json")
    with serving_ui(f"{run} -- python {BARE_AGENT}") as ui, chromium() as browser:
        page = browser.new_page(base_url=ui.url)
        page.goto("run?path=run.json&tab=change")
        result, system = page.get_by_label("Result of call 1"), page.locator("[name=system]")
        result.fill("mine")
        system.fill("Be brief.")
        page.keyboard.press("Escape")
        go_by_key(page, "j", 2)
        expect(result).to_have_value("the same")
        expect(system).to_have_value("Be brief.")
        page.click("#tab-turn")
        go_by_key(page, "k", 1)
        page.click("#tab-change")
        expect(result).to_have_value("mine")
        page.reload()
        expect(result).to_have_value("mine")
        message_list([[("read", {"page": 1}, "another run's")]], "run.json")
        page.reload()
        expect(system).to_have_value("Be brief.")
        expect(result).to_have_value("another run's")

        page.goto("record")
        page.fill("[name=turns]", "1")
        page.click("[name=start]")
        page.get_by_label("refuse").check()
        page.get_by_label("What to tell the model").fill("Not that.")
        page.reload()
        expect(page.get_by_label("refuse")).to_be_checked()
        expect(page.get_by_label("What to tell the model")).to_have_value("Not that.")
        page.click("[name=step]")
        expect(page.get_by_label("refuse", exact=True).and_(page.locator(":checked"))).to_have_count(0)
        expect(page.locator("#debugger:focus-within")).to_be_visible()


def test_the_reader_keeps_their_place():
    Path("logs").mkdir()
    turns = [[("read", {"page": f"{n}.{at}"}, f"line {n}.{at}\n" * 30) for at in range(6)] for n in (1, 2, 3)]
    message_list(turns, "logs/tall.json")
    for number in range(30):
        shutil.copy(SPIRAL, f"logs/run-{number}.jsonl")
    with serving_ui("logs") as ui, chromium() as browser:
        page = browser.new_page(base_url=ui.url)
        page.goto("run?path=logs/tall.json")
        page.click("#timeline [data-turn='2']")
        expect(page.locator("#tab-turn")).to_have_text("Turn 2")
        page.keyboard.press("End")
        expect(page.locator("#pane .command")).to_be_in_viewport()

        page.set_viewport_size(NARROW)
        page.goto("run?path=logs/tall.json")
        page.locator("#pane .command").scroll_into_view_if_needed()
        go_by_key(page, "j", 2)
        expect(page.locator("#pane .step").first).to_be_in_viewport()

        page.goto("run?path=logs/run-0.jsonl&tab=guards")
        box = page.locator(".offer [type=checkbox]").nth(4)
        box.evaluate("box => box.scrollIntoView({block: 'end'})")
        box.check()
        expect(page.locator("#tried .callout").first).to_be_visible()
        assert box.bounding_box()["y"] + box.bounding_box()["height"] <= page.locator("#tried").bounding_box()["y"]

        page.goto("./?sort=name&order=up")
        page.get_by_label("Filter").select_option("spiral")
        expect(page.locator("#rows [role=status]")).to_have_text("30 of 31 runs in logs.")
        row = page.get_by_role("link", name="run-27.jsonl")
        for way_back in (page.go_back, lambda: page.keyboard.press("u")):
            row.click()
            expect(page.locator(".right:focus")).to_be_visible()
            page.wait_for_load_state()
            way_back()
            expect(row).to_be_focused()
            expect(row).to_be_in_viewport()
            expect(page.get_by_label("Filter")).to_have_value("spiral")
