"""Text survives a box on the page, and the command that the page shows for it."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay.importers import load_run
from replay.render.words import shell_word, visible
from replay.ui.fields import as_edited, to_edit

from harness import SPIRAL, copy_example, message_list
from scripted_model import decide
from ui import serving_ui

COLOURED = "\x1b[31mfailed\x1b[0m\r\nC:\\repo's \\x1b!\r\n"


@given(st.lists(st.sampled_from([*"\r\n\0\x1b\x85\u202e\udc80\u27ea\u27eb", "\\r", "\\x1b", "a"])).map("".join))
def test_text_comes_back_from_a_box_as_it_went_in(text):
    assert as_edited(visible(to_edit(text))) == text


@pytest.mark.parametrize("text", [COLOURED, "caf\udce9.jsonl", "é\u202e$HOME`id`", "\x017"])
def test_a_shown_word_is_the_same_word_to_the_shell(text):
    done = subprocess.run(["bash", "-c", f"printf %s {visible(shell_word(text))}"], capture_output=True)
    assert done.stdout == os.fsencode(text)


@pytest.mark.slow
def test_an_edit_changes_only_what_was_edited_and_so_does_its_command(model):
    model.brain = lambda seen: decide(seen.body)
    copy_example("invoices")
    shutil.copy(SPIRAL, "run.jsonl")
    message_list([[("test", {}, COLOURED)]])
    with serving_ui("run.jsonl messages.json") as ui:
        form = ui.get("run", path="messages.json", tab="change").body
        shown = html.unescape(re.search(r'name="result.0".*?>\n(.*?)</textarea>', form, re.DOTALL)[1])
        change = {"path": "run.jsonl", "turn": 4, "result_0": shown.replace("failed", "passed")}
        [command] = ui.post("fork", **change).commands
        ui.once_it_says("Ended.", ui.post("fork", **change, start="").goes_to)
    subprocess.run(["bash", "-c", f"{command} -o by-command.jsonl"], capture_output=True)
    for fork in (*Path("cassettes").iterdir(), "by-command.jsonl"):
        assert [edit.text for edit in load_run(str(fork)).edits] == [COLOURED.replace("failed", "passed")]
