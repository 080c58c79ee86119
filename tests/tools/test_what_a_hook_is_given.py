"""Play compares the objects that a hooked function gets, and tells functions of one name apart."""

import dataclasses
import datetime
import decimal
import enum
import json
import tempfile
import threading
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import anthropic
import attrs
import pydantic
import pytest

import replay

from harness import as_json, lines_of
from talk import agent, script


def run_tool(name, args, extra=None):
    return "the same text"


@dataclasses.dataclass
class Limit:
    amount: object


@dataclasses.dataclass
class Floor:
    amount: object


@dataclasses.dataclass
class Swap:
    token: str


class Model(pydantic.BaseModel):
    amount: int


@attrs.define
class Attrs:
    amount: int


class Plain:
    def __init__(self, amount):
        self._amount = amount


class Size(enum.Enum):
    SMALL = 100
    HUGE = 999999


@dataclasses.dataclass
class Context:
    amount: int
    run: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)


@dataclasses.dataclass
class Order:
    amount: int
    bank: object = dataclasses.field(default_factory=anthropic.Anthropic)
    made: float = dataclasses.field(default_factory=time.time)
    number: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class Bank:
    def __init__(self, amount):
        self.amount, self.lock, self.opened, self.api_key = amount, threading.Lock(), time.time(), uuid.uuid4().hex
        self.folder, self.itself = Path(tempfile.mkdtemp()), self
        self.log = Path("logs", f"{uuid.uuid4()}-1.log")


KINDS = {
    "dataclass": Limit,
    "pydantic": lambda amount: Model(amount=amount),
    "attrs": Attrs,
    "plain object": Plain,
    "namespace": lambda amount: SimpleNamespace(amount=amount),
    "enum": Size,
    "set": lambda amount: {"a", "b", amount},
    "path": lambda amount: Path(tempfile.mkdtemp()) / f"{amount}.txt",
    "date": lambda amount: datetime.date(2026, 1, 1) + datetime.timedelta(amount),
    "decimal": decimal.Decimal,
    "bytes": lambda amount: b"%d" % amount,
    "keys that are no text": lambda amount: {(1, amount): True},
    "nested": lambda amount: {"all": [Limit(Attrs(Model(amount=amount)))]},
    "another class": lambda amount: (Limit if amount == 100 else Floor)(1),
    "a token that is a currency": lambda amount: Swap("USDC" if amount == 100 else "ETH"),
    "in a context": Context,
    "beside a client": Order,
    "in a service": Bank,
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_object_is_compared_by_what_it_holds(model, kind):
    def run(amount):
        return agent(lambda *given: run_tool(*given, KINDS[kind](amount)))

    model.brain = script("a")
    with replay.record("run.jsonl", hooks=run_tool):
        got = run(100)
    with replay.play("run.jsonl"):
        assert run(100) == got
    with pytest.raises(replay.Diverged, match=r"turn 1: .* other arguments: .*extra"), replay.play("run.jsonl"):
        run(999999)


def test_diff_compares_an_object(model):
    model.brain = script("a")
    for amount in (100, 999999):
        with replay.record(f"{amount}.jsonl", hooks=run_tool):
            agent(lambda *given: run_tool(*given, Limit(amount)))  # noqa: B023  # used at once
    assert as_json("diff 100.jsonl 999999.jsonl", 1)["kind"] == "tool-run"


def test_an_object_that_the_held_tool_would_have_changed_is_no_divergence(model):
    def spending(name, args, purse):
        purse.amount -= 1
        return "spent"

    def run():
        purse = Limit(100)
        return agent(lambda *given: spending(*given, purse))

    model.brain = script("a", "b")
    with replay.record("run.jsonl", hooks=spending):
        got = run()
    with replay.play("run.jsonl"):
        assert run() == got


def test_a_recording_that_holds_only_an_objects_class_still_plays(model):
    model.brain = script("a")
    with replay.record("run.jsonl", hooks=run_tool):
        got = agent(lambda *given: run_tool(*given, Limit(100)))
    lines = lines_of("run.jsonl")
    for line in (line for line in lines if line["kind"] == "tool"):
        line |= {"args": {"name": "read", "args": {"path": "a"}, "extra": "<Limit>"}, "context": [["extra"]]}
    Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with replay.play("run.jsonl"):
        assert agent(lambda *given: run_tool(*given, Limit(100))) == got


def tool_for(account, password="correct horse"):
    @replay.tool
    def pay(name, args):
        return account and password and "paid"

    return pay


def other_tool_for(account):
    @replay.tool
    def pay(name, args):
        return account and "paid"

    return pay


class Payer:
    def __init__(self, account):
        self.account, self.session, self.password = account, uuid.uuid4().hex, "correct horse"

    def pay(self, name, args):
        return "paid"


@pytest.mark.parametrize(
    ("make", "make_other", "hooks"),
    [
        (lambda: tool_for("test"), lambda: tool_for("live"), ()),
        (lambda: tool_for(Limit(1)), lambda: tool_for(Limit(2)), ()),
        (lambda: tool_for("test"), lambda: other_tool_for("test"), ()),
        (lambda: Payer("test").pay, lambda: Payer("live").pay, Payer.pay),
    ],
    ids=["another value", "another object", "another factory", "another instance"],
)
def test_another_function_of_the_same_name_is_a_divergence(model, make, make_other, hooks):
    model.brain = script("a")
    with replay.record("run.jsonl", hooks=hooks):
        got = agent(make())
    assert "correct horse" not in Path("run.jsonl").read_text()
    with replay.play("run.jsonl"):
        assert agent(make()) == got
    with pytest.raises(replay.Diverged, match="another function named"), replay.play("run.jsonl"):
        agent(make_other())
