"""Holding tools still: the hook and the three modes."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import replay as library

from harness import as_json, edit, replay
from scripted_model import say
from talk import agent, ask, client_for, endless, parts_of, request_for, script

pytestmark = pytest.mark.slow

BODY = "(name, args):\n{0}    open('ran', 'a').write('x')\n{0}    return 'read ' + args['path']\n"
PLAIN, METHOD = BODY.format(""), BODY.format("    ").replace("(name", "(self, name")
SHAPES = {
    "a function": ("run_tool", f"def run_tool{PLAIN}loop(run_tool)"),
    "a table": ("read", f"def read{PLAIN}TOOLS = {{'read': read}}\nloop(lambda name, args: TOOLS[name](name, args))"),
    "a method": ("Tools.run", f"class Tools:\n    def run{METHOD}loop(Tools().run)"),
    "async": (
        "run_tool",
        f"import asyncio\nasync def run_tool{PLAIN}loop(lambda *given: asyncio.run(run_tool(*given)))",
    ),
    "decorated": ("run_tool", f"KEPT = []\n@KEPT.append\ndef run_tool{PLAIN}loop(KEPT[0])"),
    "imported": ("tools:run_tool", "from tools import run_tool\nloop(run_tool)"),
    "imported, by its bare name": ("run_tool", "from tools import run_tool\nloop(run_tool)"),
    "@replay.tool": (None, f"import replay\n@replay.tool\ndef run_tool{PLAIN}loop(run_tool)"),
}


def write_agent(source):
    Path("tools.py").write_text(f"def run_tool{PLAIN}")
    Path("agent.py").write_text(f"from bare_agent import loop\n{source}\n")


@pytest.mark.parametrize("shape", SHAPES)
def test_a_hooked_tool_does_not_run_again(model, shape):
    (name, source), model.brain = SHAPES[shape], script("a b", "c")
    write_agent(source)
    recorded = replay(f"record -o run.jsonl {f'--hook {name}' if name else ''} -- python agent.py")
    for mode in ("", "--tools dry-run"):
        assert replay(f"play run.jsonl {mode} -- python agent.py").stdout == recorded.stdout
    assert Path("ran").read_text() == "xxx"
    replay("play run.jsonl --tools live -- python agent.py")
    assert Path("ran").read_text() == "xxx" * 2


@pytest.mark.parametrize("how", [["-m", "agent"], ["-c", "from bare_agent import loop\n" + SHAPES["a function"][1]]])
def test_the_hook_works_under_m_and_c_and_beside_an_existing_sitecustomize(model, how, monkeypatch):
    model.brain = script("a")
    write_agent(SHAPES["a function"][1])
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys\nif 'replay' not in sys.orig_argv: print('customised')")
    monkeypatch.setenv("PYTHONPATH", f"site{os.pathsep}{os.environ['PYTHONPATH']}")
    assert "customised" in replay(["record", "-o", "run.jsonl", "--hook", "run_tool", "--", "python", *how]).stdout
    replay(["play", "run.jsonl", "--", "python", *how])
    assert Path("ran").read_text() == "x"


def test_tools_never_run_again_by_surprise(model, monkeypatch):
    monkeypatch.setattr("replay.tools.inject.replay_hook.wrapping.decorated", set())  # other tests leave theirs
    model.brain = script("a")
    write_agent(SHAPES["a function"][1])
    replay("record -o run.jsonl -- python agent.py")
    for command in ("play run.jsonl", "record"):
        assert "run_tol" in replay(f"{command} --hook run_tol -- python agent.py", 2).stderr.splitlines()[-1]
    with library.record("own.jsonl"):
        agent()
    with pytest.raises(library.ReplayError, match="no function is hooked"), library.play("own.jsonl", tools="recorded"):
        agent()
    replay("play run.jsonl --hook run_tool -- python agent.py")
    assert Path("ran").read_text() == "x"


def test_the_decorator_does_nothing_outside_a_run():
    assert library.tool(lambda number: number + 1)(1) == 2


def test_a_hooked_script_still_fails_like_any_other(model, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")  # so that the hook has no sitecustomize of ours to hand over to
    Path("agent.py").write_text("def run_tool(): pass\nassert __file__.endswith('agent.py')\nraise KeyError('mine')")
    stderr = replay("record --hook run_tool -- python agent.py", 1).stderr
    assert "KeyError: 'mine'" in stderr
    assert "replay_hook" not in stderr


class Odd(LookupError):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def test_values_and_exceptions_come_back_and_the_last_turns_tools_are_held(model):
    def tool(name, args):
        ran.append(args["path"])
        if args["path"] == "page-0":
            raise Odd(1, 2)
        return Path("gone").read_text() if args["path"] == "page-1" else ({"rows": [1.5, None]}, True)

    def run_tool(name, args):
        try:
            return repr(tool(name, args))
        except (Odd, FileNotFoundError) as error:
            return f"{type(error).__name__} {error} {error!r} {getattr(error, 'errno', '')}"

    ran, model.brain = [], endless
    with library.record("run.jsonl", hooks=tool):
        got = agent(run_tool, turns=4)
    last = library.load("run.jsonl").calls[-1]
    assert (last.result, last.seconds >= 0) == ('[{"rows":[1.5,null]},true]', True)
    with library.play("run.jsonl"):
        assert agent(run_tool, turns=4) == got
    assert len(ran) == 4
    assert tool("read", {"path": "x"})[1] is True


def test_a_value_that_json_cannot_hold_warns_and_then_refuses_to_play(model):
    def fetch(name, args):
        return {1, 2}

    model.brain = script("a")
    with pytest.warns(UserWarning, match="fetch returned a set"), library.record("run.jsonl", hooks=fetch):
        agent(lambda *given: str(fetch(*given)))
    with pytest.raises(library.ReplayError, match="fetch returned a set"), library.play("run.jsonl"):
        agent(lambda *given: str(fetch(*given)))


def test_parallel_calls_get_their_own_results_in_any_order(model):
    def read(path):
        return f"{path} {next(counter)}"

    def loop(order):
        with client_for("anthropic") as client, ThreadPoolExecutor(1) as pool:
            reply = ask(client, "anthropic", request_for("anthropic", [{"role": "user", "content": "Go."}]))
            return sorted(pool.map(lambda each: read(**each[2]), parts_of("anthropic", reply)[1][::order]))

    counter, model.brain = iter(range(9)), script("a b c")
    with library.record("run.jsonl", hooks=read):
        assert loop(-1) == ["a 2", "b 1", "c 0"]
    assert [call.result for call in library.load("run.jsonl").calls] == ["a 2", "b 1", "c 0"]
    with library.play("run.jsonl"):
        assert loop(1) == ["a 2", "b 1", "c 0"]


def test_a_tool_that_calls_a_model_itself_plays_in_each_mode_and_forks(model):
    def delegate(name, args):
        return agent(prompt="Subtask.")[-1][0]

    model.brain = lambda seen: [say("Found.")] if seen.prompts == ["Subtask."] else script("a", "b")(seen)
    with library.record("run.jsonl", hooks=delegate):
        got = agent(delegate)
    for mode in ("recorded", "dry-run", "live"):
        with library.play("run.jsonl", tools=mode) as session:
            assert agent(delegate) == got
        assert len(session.run.turns) == 5
    with library.fork("run.jsonl", at=4, output="fork.jsonl"):
        agent(delegate)
    assert len(model.seen) == 5 + 2


def swallowing():
    try:
        Path("touched").touch()
    except BaseException:
        return "swallowed"


def in_a_thread():
    with ThreadPoolExecutor() as pool:
        pool.submit(Path("touched").touch).result()


@pytest.mark.parametrize(
    "effect",
    [
        lambda: Path("touched").mkdir(),
        lambda: subprocess.run(["touch", "touched"]),
        lambda: socket.socket().close() or Path("touched").touch(),
        swallowing,
        in_a_thread,
    ],
)
def test_a_dry_run_is_cut_at_its_first_side_effect(model, effect):
    def run_tool(name, args):
        return (effect() or "touched") if mended else "as recorded"

    mended, model.brain = False, script("a")
    with library.record("run.jsonl", hooks=run_tool):
        got = agent(run_tool)
    mended = True
    with library.play("run.jsonl", tools="dry-run"):
        assert agent(run_tool) == got
    assert not Path("touched").exists()


@pytest.mark.parametrize("how", ["agent.py", "-m agent"])
def test_a_forks_code_comes_from_the_users_folder(model, how):
    model.brain = script("a")
    write_agent("import os, tools\nprint(tools.__file__, os.getcwd())\nloop(tools.run_tool)")
    replay(f"record -o run.jsonl --workspace . -- python {how}")
    edit("run.jsonl", "import os, tools", "raise SystemExit(9)")
    tools, folder = replay(f"fork run.jsonl --at 1 -- python {how}").stdout.split()[:2]
    assert Path(tools) == Path("tools.py").absolute()
    assert Path(folder).name.startswith("replay-fork-")


def test_a_cassette_cannot_name_code_to_run(model):
    Path("stranger.py").write_text("open('imported', 'w')\nclass Boom(Exception): pass")
    write_agent(
        "def run_tool(name, args):\n    raise KeyError('x')\n"
        "try: loop(run_tool)\nexcept Exception as e: print(type(e).__name__)"
    )
    model.brain = script("a")
    replay("record -o run.jsonl --hook run_tool -- python agent.py")
    edit("run.jsonl", '"builtins:KeyError"', '"stranger:Boom", "os:system"')
    assert as_json("play run.jsonl -- python agent.py")["turns"] == 1
    assert not Path("imported").exists()


TWO_TOOLS = """
def read(name, args): return "text"
def email(): open("sent", "a").write("x")
loop(lambda *given: email() or read(*given))
email()
"""


def test_naming_one_hook_keeps_the_others_and_after_a_fork_all_run(model):
    model.brain = script("a")
    write_agent(TWO_TOOLS)
    replay("record -o run.jsonl --hook read --hook email -- python agent.py")
    replay("play run.jsonl --hook read -- python agent.py")
    assert Path("sent").read_text() == "xx"
    replay("fork run.jsonl --at 2 -- python agent.py")
    assert Path("sent").read_text() == "xxx"
    assert "--hook raed" in replay("fork run.jsonl --at 1 --hook raed -- python agent.py", 2).stderr
