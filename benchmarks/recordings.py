"""The scripted model of the benchmarks, and cassettes of any length."""

import random
import sys
from collections.abc import Callable
from pathlib import Path

from agent import TOOLS, run_tool
from measuring import ROOT

from replay.engine.engine import Engine
from replay.engine.offline import serve_now
from replay.engine.plan import Plan
from replay.engine.ports import Incoming
from replay.engine.relay import JSON_HEADERS
from replay.model.entries import Ending, Header, Response
from replay.runner.proxied_run import Recording

sys.path.insert(0, str(ROOT / "examples"))
import scripted_model

BIG_RESULT = 50_000  # characters
NAMES = [
    "order",
    "invoice",
    "cache",
    "session",
    "parser",
    "token",
    "queue",
    "worker",
    "account",
    "schema",
    "client",
    "ledger",
    "route",
    "batch",
    "index",
]
LINES = {
    "log": (
        "2026-03-{day:02}T{clock}.{small:03}Z INFO  [{a}.{b}] handled GET /api/v2/{a}s/{big} in {small}ms",
        "2026-03-{day:02}T{clock}.{small:03}Z DEBUG [{a}] request_id={id:016x} pid={big} {b} size is {small}",
        "2026-03-{day:02}T{clock}.{small:03}Z WARN  [{b}] retrying the {a} of {c} {big}, attempt {day} of 30",
    ),
    "code": (
        "{big:6}\tdef {a}_{b}(self, {c}: int = {small}) -> list[str]:",
        '{big:6}\t    """Give the {a} that belongs to each {b}, or nothing if the {c} is closed."""',
        '{big:6}\t    if self._{a}s.get("{b}") is not None and len({c}s) > {day}:',
        "{big:6}\t        return [{a}.{b}_name for {a} in self.{c}s[:{small}]]",
    ),
    "tests": (
        "tests/{a}/test_{b}.py::test_{c}_keeps_its_{a}[{small}] PASSED [{day:3}%]",
        "src/{a}/{b}_{c}.py:{small}:{day}: DeprecationWarning: <{a}.{b} object at 0x7f{id:016x}> is old",
        "{id:016x} {day}.{small}s call     tests/{a}/test_{b}.py::test_{c}",
    ),
}


def big_result(turn: int, size: int = BIG_RESULT) -> str:
    """What a command might print: stretches of logs, code and test output. Each turn has its own, always the same."""
    chance, lines, length = random.Random(turn), [], 0
    while length < size:
        for form in chance.choices(chance.choice(list(LINES.values())), k=40):
            a, b, c = chance.choices(NAMES, k=3)
            id_ = chance.getrandbits(64)
            clock = f"{id_ % 24:02}:{id_ % 59:02}:{id_ % 53:02}"
            numbers = {"day": id_ % 29 + 1, "small": id_ % 997, "big": id_ % 99_991}
            lines.append(form.format(a=a, b=b, c=c, id=id_, clock=clock, **numbers))
            length += len(lines[-1]) + 1
    return "\n".join(lines)[:size]


def decide(request: dict) -> list[dict]:
    turn, turns = len(request["messages"]) // 2 + 1, int(request["messages"][0]["content"].split()[1])
    return [scripted_model.say("Done.") if turn >= turns else scripted_model.call("read", page=turn)]


def write_cassette(path: str, turns: int, output: Callable[[int], str] | None = None) -> None:
    """Through the engine, with no SDK, which would take minutes for 2,000 turns. `output` gives each turn's result."""
    recording = Recording(Header(), Path(path), force=False)
    engine, messages = Engine(Plan("record"), recording), [{"role": "user", "content": f"Take {turns} turns."}]
    for turn in range(turns):
        body = {"model": "claude-haiku-4-5", "max_tokens": 200, "tools": TOOLS, "messages": messages}
        reply = scripted_model.message(decide(body), 2200 * turn + 200)
        serve_now(engine, Incoming("anthropic", "POST /v1/messages", body), Response(200, JSON_HEADERS, reply))
        if turn + 1 < turns:
            call = reply["content"][0]
            text = output(turn + 1) if output else run_tool("read", call["input"])
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
            messages = [*messages, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    recording.write(Ending("finished"))
    recording.close(keep=True)
