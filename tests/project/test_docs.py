"""The commands in the docs run, and print what the docs show."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from harness import ROOT, copy_example

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def shell(command):
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    return subprocess.run(
        command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name)
def test_a_pages_console_blocks_print_what_they_show(model, page):
    for folder in ("cassettes", "examples"):
        shutil.copytree(ROOT / folder, folder)
    session = "".join(blocks(page, "console")).replace("\n\n$ ", "\n$ ")  # a blank line may set a command apart
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        done = shell(command)
        finds_a_difference = command.startswith("replay diff") or "Diverged at" in shown
        assert done.returncode == (1 if finds_a_difference else 0), done.stdout
        pattern = re.escape(shown).replace(re.escape("...\n"), "(?s:.*)")
        assert re.fullmatch(pattern, done.stdout), f"{command}\n{done.stdout}"


@pytest.mark.slow
def test_the_readmes_three_commands_find_guard_and_fork_the_spiral(model):
    copy_example("invoices")
    commands = blocks(PAGES[0], "sh")[1].splitlines()
    done = [shell(command) for command in commands]
    assert [each.returncode for each in done] == [0, 0, 0]
    assert "Spiral: " in done[0].stdout
    assert "refuses read_file" in done[1].stdout
    assert "Forked from " in done[2].stdout


# Each command of the demo, and lines that it must print, in their order.
DEMO = {
    "record -o spiral.jsonl --hook run_tool -- python agent.py": [
        "agent: Invoice 1042 from Contoso Freight, for $1,275.50, is 11 days overdue.",
        "6 turns, 7 tool calls (3 failed).",
    ],
    "show spiral.jsonl": ['Spiral: read_file(path="contoso.txt") 3 times, turns 2-4. The repeats took 2 turns'],
    "play spiral.jsonl --guard no-retry --guard repeat": ["no-retry first acts at turn 3.", "repeat never acts"],
    "fork spiral.jsonl --guard no-retry -o guarded.jsonl -- python agent.py": [
        'turn 3: no-retry refuses read_file(path="contoso.txt").',
        "Replayed 3 turns for free, and paid for 2 model calls",
        "5 turns, 6 tool calls (1 failed, 1 refused).",
    ],
    "diff spiral.jsonl guarded.jsonl": ["First difference at turn 3: a guard acted: no-retry refused a call"],
    "record -o healthy.jsonl -- python agent.py": ["3 turns, 4 tool calls."],
    "diff healthy.jsonl spiral.jsonl": ["First difference at turn 2: a tool began to fail"],
    "play spiral.jsonl -- python agent.py": ["agent.py has changed since it was recorded"],
    "play spiral.jsonl --tools dry-run -- python agent.py": [
        'Diverged at turn 3: the result of read_file(path="contoso.txt") changed',
        "ERROR: this call has already failed.",
    ],
}


@pytest.mark.slow
def test_the_demo_tells_its_story():
    told = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py", "invoices"], text=True)
    printed = dict(step.split("\n", 1) for step in told.split("\n$ replay ")[1:])
    assert list(printed) == list(DEMO)
    for command, lines in DEMO.items():
        assert re.search(".*".join(map(re.escape, lines)), printed[command], re.DOTALL), printed[command]
    assert "Traceback" not in told


@pytest.mark.slow
def test_the_demo_ends_with_a_guards_rescue_rate():
    told = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py", "parcels"], text=True)
    rescued, verdict = told.splitlines()[-2:]
    assert rescued == "Rescued 9 of 10 bad runs, and broke 0 of 2 good runs."
    assert verdict.startswith("The change helped")


def test_the_command_reference_is_current():
    assert runpy.run_path(ROOT / "docs" / "generate.py")["page"]() == (ROOT / "docs" / "commands.md").read_text()


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_to_a_heading_find_it():
    links = [
        (page, page.parent / (file or page.name), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text())
    ]
    assert links
    assert [(page.name, target.name, anchor) for page, target, anchor in links if anchor not in anchors(target)] == []
