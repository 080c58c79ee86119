"""What a held tool gave comes back whole, from classes that are loaded already."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay as library
from replay.tools.inject.replay_hook.values import Flattened, Rebuilt

from harness import KEY, edit
from talk import agent, script

T = TypeVar("T")
made = []


class Colour(enum.StrEnum):
    RED = "red"


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: object

    def __post_init__(self):
        made.append(self)


class Page(pydantic.BaseModel, Generic[T], extra="allow"):
    item: T
    size: int = 0
    _seen: int = 0


class Submitted(Exception):
    code = None

    def __init__(self, *messages):
        self.messages, self.code = messages, 7
        super().__init__()


def again(value):
    flat = Flattened(value)
    return Rebuilt(*json.loads(json.dumps([flat.plain, flat.shapes], allow_nan=False))).value


KEYS = st.text(max_size=3) | st.integers() | st.just(Colour.RED) | st.dates() | st.binary(max_size=3)
LEAVES = st.one_of(
    *(KEYS, st.none(), st.booleans(), st.floats(allow_nan=False), st.datetimes(), st.timedeltas(), st.uuids()),
    st.datetimes(timezones=st.just(datetime.timezone(datetime.timedelta(hours=2), "EET"))),
    *(st.decimals(allow_nan=False), st.just(Path("a/b")), st.frozensets(KEYS, max_size=3)),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3), st.tuples(inner), st.dictionaries(KEYS, inner, max_size=3)),
        *(st.builds(Box, inner), st.builds(Pair, inner, inner), st.builds(Page, item=inner)),
        st.dictionaries(KEYS, inner, max_size=2).map(collections.OrderedDict),
    ),
    max_leaves=8,
)


@given(VALUES)
def test_a_value_is_equal_and_reads_the_same(value):
    made.clear()
    copy = again(value)
    assert (copy, repr(copy), str(copy), made) == (value, repr(value), str(value), [])


def test_a_model_keeps_its_extras_its_private_fields_and_what_was_set():
    page = Page[decimal.Decimal](item="1.50", owner=uuid.UUID(int=1), link=pydantic.AnyUrl("file:///a"))
    page._seen = 3
    copy = again(page)
    assert (type(copy), copy._seen) == (type(page), 3)
    assert copy.model_dump_json(exclude_unset=True) == page.model_dump_json(exclude_unset=True)


def caught(action):
    try:
        action()
    except Exception as error:
        return error


@pytest.mark.parametrize(
    ("error", "attribute"),
    [
        (Submitted({"role": "exit", "when": datetime.date(2025, 1, 2)}), "messages"),
        (Submitted(), "code"),
        (subprocess.CalledProcessError(1, ["make"], b"\xff"), "output"),
        (caught(lambda: b"\xff".decode()), "reason"),
        (caught(lambda: json.loads("{")), "pos"),
        (caught(Path("/no/such/file").read_text), "filename"),
        (caught(lambda: Page[int](item="x")), "title"),
        (ExceptionGroup("two", [KeyError("a"), OSError(2, "b")]), "message"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_exception_keeps_its_class_its_text_and_its_attributes(error, attribute):
    copy = again(error)
    assert (type(copy), str(copy), getattr(copy, attribute)) == (type(error), str(error), getattr(error, attribute))


def recorded(model, value):
    """Record a tool that gives this value. Returns what plays it, and gives what the tool then gave."""

    def fetch():
        return value

    def play():
        got = []
        with library.play("run.jsonl"):
            agent(lambda *_: got.append(fetch()) or "ok")
        return got[0]

    model.brain = script("a")
    with library.record("run.jsonl", hooks=fetch):
        agent(lambda *_: fetch() and "ok")
    return play


def test_a_value_goes_through_the_cassette_without_its_secrets(model):
    play = recorded(model, [Box(Page(item=Colour.RED)), Box(KEY.encode()), Submitted({"name": KEY})])
    assert KEY not in Path("run.jsonl").read_text()
    assert play()[0] == Box(Page(item=Colour.RED))


@pytest.mark.parametrize("name", ["stranger:Box", "subprocess:Popen", "os:system"])
def test_a_class_that_is_not_a_loaded_record_is_neither_imported_nor_made(model, name, monkeypatch):
    Path("stranger.py").write_text("class Box: pass")
    monkeypatch.syspath_prepend(".")
    play = recorded(model, Box("text"))
    edit("run.jsonl", f"{__name__}:Box", name)
    with pytest.warns(UserWarning, match=f"The class {name} is not loaded"):
        likeness = play()
    assert (likeness.content, likeness, "stranger" in sys.modules) == ("text", {"content": "text"}, False)


def test_a_damaged_shape_gets_a_message(model):
    play = recorded(model, Box(datetime.date(2025, 1, 2)))
    edit("run.jsonl", "2025-01-02", "soon")
    with pytest.raises(library.ReplayError, match=r"cannot be rebuilt .*soon"):
        play()
