"""When tools are held with no hook named. Anthropic's tool runner stands for the frameworks."""

import importlib
import sys
from pathlib import Path

import anthropic
import pytest
from anthropic.lib.tools import _beta_functions

import replay as library
from replay.tools.inject.replay_hook import wrapping

from harness import ROOT, edit, lines_of, replay
from talk import agent, script

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TOOLS = '''
def read(path: str) -> str:
    """Read a file."""
    with open("ran", "a") as log: log.write("x")
    return "some text"
'''


@pytest.fixture(autouse=True)
def tools(model, monkeypatch):
    model.brain = script("a", "b")
    Path("my_tools.py").write_text(TOOLS)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(wrapping, "decorated", set())  # other tests leave theirs
    yield importlib.import_module("my_tools")
    del sys.modules["my_tools"]


def go():
    with anthropic.Anthropic() as client:
        tools = [anthropic.beta_tool(sys.modules["my_tools"].read)]
        messages = [{"role": "user", "content": "Go."}]
        client.beta.messages.tool_runner(model="any", max_tokens=9, tools=tools, messages=messages).until_done()


def runs():
    return len(Path("ran").read_text())


def hooked():
    return [line["function"] for line in lines_of("run.jsonl") if line["kind"] == "hook"]


def test_the_framework_is_held_and_then_left_as_it_was():
    code = _beta_functions.BetaFunctionTool.call.__code__
    with library.record("run.jsonl"):
        go()
    for options in ({}, {"hooks": "my_tools:read"}):
        with library.play("run.jsonl", **options):
            go()
    assert (hooked(), runs()) == (["read (Anthropic's tool runner)"], 2)
    assert _beta_functions.BetaFunctionTool.call.__code__ is code
    with pytest.raises(library.ReplayError, match="would run them again"), library.play("run.jsonl", hooks="none"):
        go()


@pytest.mark.parametrize(("hooks", "functions"), [("none", []), ("my_tools:read", ["read"]), ((), ["read"])])
def test_any_hook_turns_the_holding_of_a_framework_off(tools, hooks, functions):
    if not hooks:
        tools.read = library.tool(tools.read)
    with library.record("run.jsonl", hooks=hooks):
        go()
    assert hooked() == functions


def test_a_guard_added_to_the_users_tool_is_not_skipped(tools):
    with library.record("run.jsonl"):
        go()
    edit("my_tools.py", "    with open(", '    if path == "b": return "Not that one."\n    with open(')
    importlib.reload(tools)
    with pytest.raises(library.ReplayError, match=r"my_tools\.py has changed"), library.play("run.jsonl"):
        go()
    with pytest.raises(library.Diverged, match="Not that one"), library.play("run.jsonl", tools="dry-run"):
        go()
    assert runs() == 2
    with library.fork("run.jsonl", at=1, output="fork.jsonl"):  # nothing is held, so nothing is skipped
        go()
    assert runs() == 3


def test_a_version_that_is_not_known_is_held_with_a_warning(monkeypatch):
    monkeypatch.setattr(anthropic, "__version__", "99.0")
    with library.record("plain.jsonl"):
        agent()
    with pytest.warns(UserWarning, match="does not know .* 99.0"), library.record("run.jsonl"):
        go()
    assert len(hooked()) == 1


@pytest.mark.parametrize("change", ["moved", "other arguments"])
def test_a_dispatch_point_that_has_changed_is_recorded_past_and_never_played_past(monkeypatch, change):
    with library.record("before.jsonl"):
        go()
    kind = _beta_functions.BetaFunctionTool
    if change == "moved":
        monkeypatch.setattr(kind.__base__, "call", kind.call, raising=False)
        monkeypatch.delattr(kind, "call")
    else:
        monkeypatch.setattr(kind, "call", lambda tool, given: tool.func(**given))
    with pytest.warns(UserWarning, match="does not know"), library.record("run.jsonl"):
        go()
    with pytest.raises(library.ReplayError, match="would now run again"), library.play("before.jsonl"):
        go()
    assert (len(library.load("run.jsonl").turns), runs()) == (3, 4)


@pytest.mark.outside
def test_a_program_that_a_tool_starts_is_a_part_of_that_tool(model):
    model.brain = script("a")
    Path("inner.py").write_text("import anthropic, my_tools\nanthropic.beta_tool(my_tools.read).call({'path': 'x'})")
    starts = "import os; os.system('python inner.py'); "
    Path("agent.py").write_text(
        (ROOT / "tests/agents/tool_runner.py")
        .read_text()
        .replace('print("ran", path, file=sys', starts + "print(file=sys")
    )
    replay("record -o run.jsonl -- python agent.py")
    assert [line["args"] for line in lines_of("run.jsonl") if line["kind"] == "tool"] == [{"path": "a"}]
    assert runs() == 1
