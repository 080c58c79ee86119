"""`replay ui` in Chromium, on a run that another command is recording. The model is scripted."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness import BARE_AGENT
from talk import script
from ui import chromium, serving_ui


@pytest.mark.outside
def test_a_watched_run_stays_at_its_newest_turn_when_it_ends(model):
    from playwright.sync_api import expect

    def waits_after_two_turns(seen):
        if len(seen.steps) == 2:
            may_end.wait(120)
        return script("a", "b", "c")(seen)

    may_end, model.brain = threading.Event(), waits_after_two_turns
    Path("cassettes").mkdir()
    record = [sys.executable, "-m", "replay", "record", "-o", "cassettes/run.jsonl", "--", sys.executable, BARE_AGENT]
    with serving_ui() as ui, chromium() as browser, subprocess.Popen(record, stdout=subprocess.DEVNULL):
        try:
            ui.once_it_says("Turn 2", "run", path="cassettes/run.jsonl")
            page = browser.new_page(base_url=ui.url)
            page.goto("run?path=cassettes/run.jsonl")
        finally:
            may_end.set()
        expect(page.locator("#pane:not([data-poll]) #tab-turn")).to_have_text("Turn 4", timeout=60_000)
