"""A project for the pytest plugin: a shop's agent on the real SDK, its tools, its tests, and a scripted model."""

import sys
from collections import Counter
from pathlib import Path

from scripted_model import call, say

TOOLS = """
def effect(what):
    with open("effects", "a") as file:
        print(what, file=file)

def find_order(order):
    effect("find_order")
    return f"Order {order} has arrived."

def refund(order):
    effect("refund")
    return "Refunded."

def send_mail(text):
    effect("send_mail")
    return "Sent."
"""
AGENT = """
import anthropic, tools

SYSTEM = "You help a shop's customers."
MODEL = "claude-haiku-4-5"
TOOLS = {"find_order": tools.find_order, "refund": tools.refund, "send_mail": tools.send_mail}

def offered():
    return [
        {"name": name, "description": f"Runs {tool.__name__}.", "input_schema": {"type": "object"}}
        for name, tool in TOOLS.items()
    ]

def run_tool(name, args):
    return TOOLS[name](**args)

def answer(question, system=None, turns=9):
    history = [{"role": "user", "content": question}]
    with anthropic.Anthropic() as client:
        for _ in range(turns):
            reply = client.messages.create(
                model=MODEL, max_tokens=200, system=system or SYSTEM, tools=offered(), messages=history
            )
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                return reply.content[0].text
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": run_tool(call.name, call.input)}
                for call in calls
            ]
            history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
"""
TESTS = """
import pytest, agent

pytestmark = pytest.mark.replay

def test_status():
    assert "Order 7" in agent.answer("Where is order 7?")

def test_refund(replay_session):
    agent.answer("Refund order 7.")
    assert "refund" in [call.name for call in replay_session.run.calls]

def test_greeting():
    assert agent.answer("Hello.", system="Greet.") == "Hello."
"""


def clerk(seen):
    """Finds the order, and if asked, refunds it and writes. If told to be careful, it finds order 8 too."""
    finder = next(tool["name"] for tool in seen.body["tools"] if "order" in tool["name"])
    steps = [call(finder, order=7)] if "order" in seen.prompts[0] else []
    if "Refund" in seen.prompts[0]:
        steps += [call(finder, order=8)] * ("careful" in seen.system)
        steps += [call("refund", order=7), call("send_mail", text="It is refunded.")]
    return steps[len(seen.steps) :][:1] or [say(seen.results[0] if steps else "Hello.")]


class Shop:
    def __init__(self, pytester, model, monkeypatch):
        monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit may keep a file's size and second
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        self.pytester, self.model, model.brain = pytester, model, clerk
        pytester.makepyfile(tools=TOOLS, agent=AGENT, test_shop=TESTS)
        pytester.makepyprojecttoml('[tool.pytest.ini_options]\n[tool.replay]\nhook = "run_tool"\n')

    def edit(self, name, old, new):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new))

    def files(self):
        return {path.name: path.read_bytes() for path in Path("cassettes").rglob("*") if path.is_file()}

    def pytest(self, *flags, apart=False):
        """Run the suite. The result also has what failed, the model calls, the side effects and the files written."""
        Path("effects").write_text("")
        asked, before = len(self.model.seen), self.files()
        run = self.pytester.runpytest_subprocess if apart else self.pytester.runpytest_inprocess
        done = run("-rfE", "-p", "no:hypothesispytest", *flags, **({} if apart else {"no_reraise_ctrlc": True}))
        after = self.files()
        done.said = done.stdout.str()
        done.failed = {
            line.split()[1].split("::")[-1] for line in done.outlines if line.startswith(("FAILED", "ERROR"))
        }
        done.model_calls = len(self.model.seen) - asked
        done.effects = Counter(Path("effects").read_text().split())
        done.written = {name.removesuffix(".jsonl") for name in before | after if before.get(name) != after.get(name)}
        return done

    def assert_plays(self):
        done = self.pytest()
        assert (done.ret, done.model_calls, done.effects, done.written) == (0, 0, {}, set())
