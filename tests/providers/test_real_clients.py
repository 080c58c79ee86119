"""The real packages, with the model's address given in code. Each is recorded, is stopped by a guard, and plays.

To add a client, add a row. Its agent gets the addresses as arguments, makes its calls to each of them, and prints a
line for each call: the reply's text, or "refused".
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

import replay as package

import fake_bedrock
import fake_gemini
import fake_ollama
from environments import CLIENTS, NODE_CLIENTS, node_modules_with, python_with
from harness import ROOT, replay
from scripted_model import say, serving

pytestmark = pytest.mark.outside


class Row(NamedTuple):
    command: Callable[[], list]
    calls: int = 1  # to each address
    model: type = fake_gemini.Model


def python(name):
    """An entry of WAYS_TO_ASK in that agent."""
    return lambda: [python_with(*CLIENTS), ROOT / "tests" / "agents" / "with_clients.py", name]


def node(name):
    """An entry of waysToAsk in that agent, which must lie beside its packages."""

    def command():
        Path("node_modules").symlink_to(node_modules_with(*NODE_CLIENTS))
        return ["node", shutil.copy(ROOT / "tests" / "agents" / "with_node_clients.mjs", "."), name]

    return command


ROWS = {
    "anthropic": Row(python("anthropic"), calls=2),
    "openai": Row(python("openai"), calls=2),
    "google-genai": Row(python("google-genai"), calls=2),
    "boto3": Row(python("boto3"), model=fake_bedrock.Model),
    "AnthropicBedrock": Row(python("anthropic-bedrock"), model=fake_bedrock.Model),
    "LiteLLM": Row(python("litellm"), calls=6),
    "LlamaIndex": Row(python("llama-index")),
    "requests": Row(python("requests")),
    "aiohttp": Row(python("aiohttp")),
    "Ollama": Row(python("ollama"), model=fake_ollama.Model),
    "fetch": Row(node("fetch")),
    "Vercel AI SDK": Row(node("vercel")),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_client_is_recorded_stopped_and_played(name, internet):
    row = ROWS[name]
    model = row.model()
    model.brain = lambda seen: [say(f"Answer to: {seen.prompts[-1]}")]
    with serving(model) as on_loopback:
        command = ["--", *row.command(), internet.serve(model), on_loopback]
        calls = 2 * row.calls
        answers = [f"Answer to: Question {number}." for number in range(calls)]

        recorded = replay(["record", "-o", "run.jsonl", *command])
        assert recorded.stdout.splitlines()[:calls] == answers, recorded.stderr
        assert len(model.seen) == len(package.load("run.jsonl").turns) == calls
        assert not [header for seen in model.seen for header in seen.headers if "replay" in header or "proxy" in header]

        reached = list(internet.asked), len(model.seen), len(model.others)
        stopped = replay(["record", "-o", "stopped.jsonl", "--guard", "max-total-tokens=1", *command], status=3)
        first, *later = stopped.stdout.splitlines()[:calls]
        assert first.startswith("[replay] max-total-tokens=1 stopped this run")
        assert later == ["refused"] * (calls - 1)
        played = replay(["play", "run.jsonl", *command])
        assert played.stdout.splitlines()[:calls] == answers
        assert (internet.asked, len(model.seen), len(model.others)) == reached
