"""docs/python.md lists the Python API, and its example runs."""

import re

import replay

from harness import ROOT
from talk import agent, failing, retrying

PAGE = (ROOT / "docs" / "python.md").read_text()


def test_the_page_lists_every_public_name_and_no_other():
    listed = re.findall(r"^(?:\| )?`replay\.(\w+)", PAGE, re.MULTILINE)
    assert sorted(listed) == sorted(dir(replay))


def test_the_attributes_that_it_names_exist():
    table = PAGE.split("## What a run holds")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `replay\.(\w+)` \| (.*)", table, re.MULTILINE)
    assert rows
    for name, described in rows:
        kind = getattr(replay, name)
        assert set(re.findall(r"`([a-z_]+)`", described)) <= {*dir(kind), *kind.__annotations__}, name


def test_its_example_records_forks_and_compares(model, capsys):
    model.brain = retrying
    example = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    exec(example, {"replay": replay, "run_tool": failing, "run_agent": agent})
    result, actions, compared = capsys.readouterr().out.splitlines()
    assert result.startswith("ERROR: try again")
    assert "guard='no-retry', action='refuse'" in actions
    assert "a guard acted" in compared
