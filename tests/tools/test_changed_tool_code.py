"""A play asks what to do when the code of a held tool has changed, and only then."""

import asyncio
import cProfile
import importlib
import json
import shutil
import sys
from pathlib import Path

import anthropic
import pytest

import replay as library
from replay.errors import ToolChanged
from replay.tools.inject.replay_hook.tool_code import ToolCode

from harness import edit
from scripted_model import call, say

TOOLS = '''
import asyncio, threading
from concurrent.futures import ThreadPoolExecutor
from shop import billing
from shop.limits import MOST

PROMPT = "Be brief."
API_KEY = "one"
POOL = ThreadPoolExecutor(1)

def refund(order):
    """Pays an order back."""
    return f"{billing.pay(order, API_KEY)} of {MOST:>3}"

def mail(order):
    return "sent"

TABLE = {"refund": refund, "mail": mail}

def by_table(name, args):
    if name not in TABLE:
        return "no such tool"
    return TABLE[name](**args)

def by_branch(name, args):
    if name == "mail":
        return mail(**args)
    elif name == "refund":
        return refund(**args)
    return "unknown"

def by_match(name, args):
    match name:
        case "mail":
            return mail(**args)
        case "refund":
            return refund(**args)

def by_lookup(name, args):
    return globals()[name](**args)

def in_a_pool(name, args):
    return POOL.submit(lambda: globals()[name](**args)).result()

def in_a_thread(name, args):
    results = []
    thread = threading.Thread(target=lambda: results.append(globals()[name](**args)))
    thread.start()
    thread.join()
    return results[0]

async def in_a_task(name, args):
    await asyncio.sleep(0)
    return await asyncio.create_task(asyncio.to_thread(globals()[name], **args))

def at_length(name, args):
    for number in range(300_000):
        abs(number)
    return refund(**args)

class Desk:
    GREETING = "Hello."
    def run(self, name, args):
        return refund(**args)
'''
BILLING = """
import functools
from . import limits

class Bank:
    FEE = 2
    def send(self, order):
        return f"paid {order} less {self.FEE + rate()}"
    def close(self):
        return "closed"

@functools.cache
def rate():
    return limits.RATE + 1

BANK = Bank()
rate()

def pay(order, key):
    from shop.audit import note
    note(order)
    return BANK.send(order)
"""
FILES = {
    "shop_tools.py": TOOLS,
    "shop/__init__.py": "",
    "shop/billing.py": BILLING,
    "shop/limits.py": "MOST = 100\nRATE = 7\nOTHER = 0\n",
    "shop/audit.py": "def note(order):\n    pass\n",
}
DISPATCHERS = ["by_table", "by_branch", "by_match", "by_lookup", "in_a_pool", "in_a_thread", "in_a_task", "Desk.run"]
HARMLESS = [
    ("shop_tools.py", "def refund(order):", "# Money.\ndef refund(\n    order: str,\n) -> str:  # back"),
    ("shop_tools.py", "Pays an order back.", "Refunds."),
    ("shop_tools.py", "Be brief.", "Be short."),
    ("shop_tools.py", "Hello.", "Hi."),
    ("shop_tools.py", '"one"', '"two"'),
    ("shop_tools.py", '"sent"', '"not sent"'),
    ("shop_tools.py", 'TABLE = {"refund"', "def track(order): ...\nTABLE = {'track': track, 'refund'"),
    (
        "shop_tools.py",
        '    elif name == "refund"',
        '    elif name == "track":\n        pass\n    elif (name == "refund")',
    ),
    ("shop_tools.py", '        case "mail"', '        case "track":\n            pass\n        case "mail"'),
    ("shop_tools.py", "import asyncio, threading", "import threading\nimport os, asyncio"),
    ("shop/billing.py", '"closed"', '"shut"'),
    ("shop/limits.py", "OTHER = 0", "OTHER = 1"),
]
HARMFUL = {
    "the tool": ("shop_tools.py", '    return f"{bill', '    assert order\n    return f"{bill'),
    "the table": ("shop_tools.py", '"refund": refund', '"refund": mail'),
    "an imported function": ("shop/billing.py", "    note(order)", "    raise OSError"),
    "a method": ("shop/billing.py", "paid {order}", "sent {order}"),
    "a class's value": ("shop/billing.py", "FEE = 2", "FEE = 3"),
    "a cached function": ("shop/billing.py", "RATE + 1", "RATE + 2"),
    "an imported value": ("shop/limits.py", "MOST = 100", "MOST = 10"),
    "a module's value": ("shop/limits.py", "RATE = 7", "RATE = 8"),
    "a late import": ("shop/audit.py", "pass", "raise OSError"),
    "a file that is no Python": ("shop/audit.py", "pass", "def ("),
}


def forget_the_shop():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("shop", "shop_tools")]:
        module = sys.modules.pop(name)
        if name == "shop_tools":
            module.POOL.shutdown()


@pytest.fixture(autouse=True)
def shop(model, monkeypatch):
    Path("shop").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    model.brain = lambda seen: [say("Done.")] if len(seen.body["messages"]) > 1 else [call("refund", order="A1")]
    yield
    forget_the_shop()


def run(session, hook, path="run.jsonl", **options):
    forget_the_shop()
    importlib.invalidate_caches()
    tools = importlib.import_module("shop_tools")
    tools.POOL.submit(int).result()  # its thread is older than the tool's run
    function = tools.Desk().run if hook == "Desk.run" else getattr(tools, hook)
    with session(path, hooks=f"shop_tools:{hook}", **options), anthropic.Anthropic() as client:
        messages = [{"role": "user", "content": "Refund A1."}]
        use = client.messages.create(model="claude-haiku-4-5", max_tokens=99, messages=messages).content[-1]
        result = function(use.name, use.input)
        result = asyncio.run(result) if asyncio.iscoroutine(result) else result
        answer = {"type": "tool_result", "tool_use_id": use.id, "content": result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
        client.messages.create(model="claude-haiku-4-5", max_tokens=99, messages=messages)
    return result


@pytest.mark.parametrize("hook", DISPATCHERS)
def test_only_a_change_in_what_the_tool_ran_is_asked_about(hook):
    recorded = run(library.record, hook)
    for change in HARMLESS:
        edit(*change)
    for name in FILES:
        Path(name).write_bytes(b"\xef\xbb\xbf" + Path(name).read_bytes().replace(b"\n", b"\r\n"))
    assert run(library.play, hook) == recorded
    assert "shop.audit" not in sys.modules
    edit(*HARMFUL["a method"])
    with pytest.raises(ToolChanged, match=r"^shop/billing\.py has changed .* refund \(in "):
        run(library.play, hook)


def test_each_kind_of_change_names_its_file():
    run(library.record, "by_table")
    for file, old, new in HARMFUL.values():
        edit(file, old, new)
        with pytest.raises(ToolChanged, match=f"^{file} has changed"):
            run(library.play, "by_table")
        Path(file).write_text(FILES[file])
    Path("shop/audit.py").unlink()
    with pytest.raises(ToolChanged, match=r"^shop/audit\.py has changed"):
        run(library.play, "by_table")


def test_a_result_that_was_kept_is_watched_from_then_on():
    run(library.record, "by_table")
    edit(*HARMFUL["a method"])
    run(library.play, "by_table", tools="recorded", output="kept.jsonl")
    assert run(library.play, "by_table", "kept.jsonl") == "paid A1 less 10 of 100"
    edit(*HARMFUL["a late import"])
    with pytest.raises(ToolChanged, match=r"^shop/audit\.py"):
        run(library.play, "by_table", "kept.jsonl")


def test_the_project_may_move(monkeypatch):
    recorded = run(library.record, "by_table")
    Path("moved").mkdir()
    for name in ("shop", "shop_tools.py"):
        shutil.move(name, "moved")
    monkeypatch.syspath_prepend("moved")
    assert run(library.play, "by_table") == recorded


def test_a_run_that_is_too_long_to_watch_counts_all_that_it_names():
    recorded = run(library.record, "at_length")
    assert run(library.play, "at_length") == recorded
    edit(*HARMFUL["a method"])
    with pytest.raises(ToolChanged, match=r"^shop/billing\.py"):
        run(library.play, "at_length")


def test_a_profiler_and_a_debugger_keep_working():
    traced, tracer = [], sys.gettrace()
    sys.settrace(lambda frame, event, _: traced.append(frame.f_code.co_name))
    try:
        with cProfile.Profile() as profile:
            run(library.record, "by_table")
    finally:
        sys.settrace(tracer)
    assert "pay" in traced
    assert "pay" in [getattr(each.code, "co_name", None) for each in profile.getstats()]
    assert sys.getprofile() is None
    edit(*HARMFUL["an imported function"])
    with pytest.raises(ToolChanged, match=r"^shop/billing\.py"):
        run(library.play, "by_table")


@pytest.mark.parametrize("name", ["../outside.py", "{folder}/outside.py", "link.py"])
def test_a_cassette_cannot_name_a_file_outside_the_project(name, tmp_path_factory):
    run(library.record, "by_table")
    folder = tmp_path_factory.mktemp("outside")
    (folder / "outside.py").write_text(FILES["shop/audit.py"])
    Path("link.py").symlink_to(folder / "outside.py")
    name = name.format(folder=folder).replace("..", f"../{folder.name}")
    lines = [json.loads(line) for line in Path("run.jsonl").read_text().splitlines()]
    next(line for line in lines if line["kind"] == "tool")["code"].append([name, "note", "0" * 12])
    Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(ToolChanged):
        run(library.play, "by_table")
    assert ToolCode([], ["shop_tools.py"], str(Path.cwd())).find(name) is None


def test_a_digest_is_the_same_in_every_python():
    run(library.record, "by_match")
    lines = map(json.loads, Path("run.jsonl").read_text().splitlines())
    assert next(line for line in lines if line["kind"] == "tool")["code"][0] == [
        "shop_tools.py",
        "by_match refund name=refund",
        "98494fbdd06c",
    ]
